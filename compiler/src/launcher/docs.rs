//! A spec's doc comments as Rust's.

use gk_ir::{Dim, ExprKind, ParamKind, TensorId};
use proc_macro2::{Ident, TokenStream};
use quote::quote;

use super::Launcher;

/// Doc attributes for some Markdown, in which rustdoc will find nothing to run as a test.
pub(super) fn attributes(markdown: &str) -> TokenStream {
    let lines = lines(markdown).into_iter().map(|line| if line.is_empty() { line } else { format!(" {line}") });
    quote!(#(#[doc = #lines])*)
}

/// Marks each fenced block as text, and leaves no way to start a code block elsewhere, as in a list or by indenting.
fn lines(markdown: &str) -> Vec<String> {
    let mut fenced = false;
    let mut lines = Vec::new();
    for line in markdown.trim().split(['\n', '\r']) {
        lines.push(if line.trim_start().starts_with("```") || line.trim_start().starts_with("~~~") {
            fenced = !fenced;
            if fenced { "```text" } else { "```" }.into()
        } else if fenced {
            line.trim_end().into()
        } else {
            let indent = if line.starts_with(' ') && !line.trim().is_empty() { "  " } else { "" };
            let words = line.split_whitespace().collect::<Vec<_>>().join(" ");
            format!("{indent}{}", words.replace("```", r"\`\`\`").replace("~~~", r"\~\~\~"))
        });
    }
    lines.extend(fenced.then(|| "```".into()));
    lines
}

impl Launcher<'_> {
    /// The Markdown of the op's function: the spec's own, then its arguments and results.
    pub(super) fn documentation(&self) -> String {
        let op = self.op;
        let mut sections = vec![lines(&op.doc).join("\n"), format!("Compiled from `{}`.", op.cite(op.at))];
        let item = |name: &Ident, tensor: Option<TensorId>, doc: &str| {
            let shape = tensor.map_or(String::new(), |tensor| format!(" `[{}]`", self.describe_shape(tensor)));
            let doc = doc.split_whitespace().collect::<Vec<_>>().join(" ");
            format!("- `{name}`{shape}{}{doc}\n", if doc.is_empty() { "" } else { ": " })
        };
        let mut arguments = String::new();
        for (param, name) in self.params().filter(|(param, _)| param.default.is_none()) {
            let tensor = if let ParamKind::Tensor(tensor) = param.kind { Some(tensor) } else { None };
            arguments += &item(name, tensor, &param.doc);
        }
        if self.has_options() {
            let options = self.params().filter(|(param, _)| param.default.is_some());
            let options: Vec<_> = options.map(|(_, name)| format!("`{name}`")).collect();
            arguments += &format!("- `options`: {}\n", options.join(", "));
        }
        if self.leading_input().is_none() {
            arguments += "- `device`: Where the op runs.\n";
        }
        let results: String = op.outputs.iter().map(|&id| item(&self.names.tensors[id.0], Some(id), "")).collect();
        sections.push(format!("# Arguments\n{}", arguments.trim_end()));
        sections.extend((!results.is_empty()).then(|| format!("# Results\n{results}")));
        sections.join("\n\n")
    }

    /// A declared shape, with `_` for a size that is a formula.
    fn describe_shape(&self, tensor: TensorId) -> String {
        let describe = |dim: &Dim| match dim {
            Dim::Pack(pack) => format!("..{}", self.op.packs[pack.0]),
            Dim::Size(size) => match size.kind {
                ExprKind::Var(var) => self.op.vars[var.0].name.clone(),
                ExprKind::Int(size) => size.to_string(),
                _ => "_".into(),
            },
        };
        self.op.tensors[tensor.0].dims.iter().map(describe).collect::<Vec<_>>().join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::lines;

    #[test]
    fn no_code_block_is_left_for_rustdoc_to_run() {
        let markdown = "Adds.\n\n    indented\n\n> ```\n-     listed\n~~~rust\n    kept";
        let expected = ["Adds.", "", "  indented", "", r"> \`\`\`", "- listed", "```text", "    kept", "```"];
        assert_eq!(lines(markdown), expected);
    }
}
