//! The names that ops, `fn`s, gradients and `use` lines declare.

use std::ops::Range;

use super::index::Kind;
use super::resolver::{Namespace, Resolver};
use crate::program::{Program, Table};
use crate::source::{FileId, Span};
use crate::syntax::{Expr, ExprKind, Fresh, Function, Grad, GradKind, Name, Op, Param, ParamKind, TensorType};

impl<'a> Resolver<'a> {
    pub fn file(&mut self) {
        let (program, own) = (self.program, &self.program.files[0]);
        self.index.gradients = own.grads.values().map(|grad| self.grad_scope(grad)).collect();
        for file in own.uses.iter().filter(|used| used.0 != 0).map(|used| &program.files[used.0]).chain([own]) {
            for function in in_order(&file.functions, |function| &function.name) {
                let signature = function_signature(program, function);
                self.declare(&function.name, Kind::Function, signature, &self.everywhere());
            }
            for op in in_order(&file.ops, |op| &op.name) {
                self.declare(&op.name, Kind::Op, op_signature(program, op), &self.everywhere());
            }
        }
        for &(line, FileId(used)) in &own.use_lines {
            self.index.references.push((line.range(), self.index.symbols.len()));
            let start = Span { file: FileId(used), start: 0, end: 0 };
            self.add(program.text(line), Kind::File, format!("use {}", program.text(line)), Some(start), &[]);
        }
        self.in_function = true;
        for function in in_order(&own.functions, |function| &function.name) {
            self.function(function);
            self.end_item();
        }
        self.in_function = false;
        for op in in_order(&own.ops, |op| &op.name) {
            let grad = own.grads.get(&op.name.text);
            self.op(op, grad);
            grad.into_iter().for_each(|grad| self.grad(grad));
            self.end_item();
        }
    }

    /// From the keyword before an item's name to a mark that closes the item, which is the first at or after `from`.
    fn item_scope(&self, name: &Name, from: usize) -> Range<usize> {
        let text = self.text();
        let end = text[from..].find([';', '}']).map_or(text.len(), |distance| from + distance);
        text[..name.span.start].trim_end().len()..end
    }

    fn grad_scope(&self, grad: &Grad) -> Range<usize> {
        let from = match &grad.kind {
            GradKind::Lines { lines, .. } if let Some(last) = lines.last() => {
                let end = last.arguments.last().map_or(last.op.span, |argument| argument.span).end;
                self.item_scope(&grad.op, end).end + 1
            }
            _ => grad.op.span.end,
        };
        self.item_scope(&grad.op, from)
    }

    fn function(&mut self, Function { name, params, body, .. }: &'a Function) {
        let is_block = self.text()[body.span.start..].starts_with('{');
        let scope = [self.item_scope(name, body.span.end - usize::from(is_block))];
        self.index.items.extend(scope.clone());
        for (pattern, shape) in params {
            if let Some(TensorType { elem, dims, .. }) = shape {
                if elem.arguments.is_empty() && self.find(&elem.name, Namespace::Type).is_none() {
                    self.declare_typed("", &elem.name, Kind::Type, &scope);
                } else {
                    self.elem(elem);
                }
                self.sizes(dims, &scope);
            }
            for name in pattern.binders.iter().map(|binder| &binder.name) {
                match shape {
                    Some(shape) => {
                        let signature = format!("{}: {}", name.text, self.program.text(shape.span));
                        self.declare(name, Kind::Parameter, signature, &scope);
                    }
                    None => self.declare_typed("", name, Kind::Parameter, &scope),
                }
            }
        }
        self.statements(body, scope[0].end, &[]);
    }

    fn op(&mut self, op: &'a Op, grad: Option<&Grad>) {
        let mut scopes = vec![self.item_scope(&op.name, op.body.span.end - 1)];
        self.index.items.extend(scopes.clone());
        scopes.extend(grad.map(|grad| self.grad_scope(grad)));
        for (name, class) in &op.types {
            self.declare(name, Kind::Type, format!("{}: {}", name.text, class.text), &scopes);
        }
        // The shapes of outputs and of optional inputs can use the body's outermost `let`s, and so can the gradient.
        let mut sees_lets = scopes[1..].to_vec();
        sees_lets.extend(op.outputs.first().map(|first| first.name.span.start..op.body.span.start));
        for param in &op.params {
            match &param.kind {
                ParamKind::Tensor { ty, optional, .. } => {
                    self.elem(&ty.elem);
                    if *optional {
                        sees_lets.push(ty.span.range());
                        self.exprs(&ty.dims);
                    } else {
                        self.sizes(&ty.dims, &scopes);
                    }
                }
                ParamKind::Scalar(elem) => self.elem(elem),
                ParamKind::Tuple(parts) => {
                    parts.iter().for_each(|part| self.declare_typed("", part, Kind::Parameter, &scopes));
                }
                ParamKind::Axes(pack) => self.refer(pack, Namespace::Value),
            }
            self.exprs(&param.default);
            self.declare(&param.name, Kind::Parameter, param_signature(self.program, param), &scopes);
        }
        for output in &op.outputs {
            self.fresh(output);
            self.declare(&output.name, Kind::Parameter, fresh_signature(self.program, output), &scopes);
        }
        self.statements(&op.body, scopes[0].end, &sees_lets);
    }

    /// The first shape that has a name declares it, and the others use it.
    fn sizes(&mut self, dims: &'a [Expr], scopes: &[Range<usize>]) {
        for dim in dims {
            match &dim.kind {
                ExprKind::Name(name) | ExprKind::Spread(name)
                    if self.find(name, Namespace::Value).is_none_or(|id| self.index.symbols[id].span.is_none()) =>
                {
                    let signature = match dim.kind {
                        ExprKind::Spread(_) => format!("pack ..{}", name.text),
                        _ => format!("size {}: int", name.text),
                    };
                    self.declare(name, Kind::Size, signature, scopes);
                }
                _ => self.expr(dim),
            }
        }
    }

    fn grad(&mut self, grad: &'a Grad) {
        self.refer(&grad.op, Namespace::Op);
        match &grad.kind {
            GradKind::Derived => {}
            GradKind::Via(other) => self.refer(other, Namespace::Op),
            GradKind::Lines { upstream, lines } => {
                let scope = [self.grad_scope(grad)];
                upstream.iter().for_each(|name| self.declare_typed("", name, Kind::Parameter, &scope));
                for line in lines {
                    line.inputs.iter().for_each(|input| self.refer(input, Namespace::Value));
                    self.refer(&line.op, Namespace::Op);
                    self.exprs(&line.arguments);
                }
            }
        }
    }
}

fn in_order<T>(table: &Table<T>, name: fn(&T) -> &Name) -> Vec<&T> {
    let mut items: Vec<_> = table.values().collect();
    items.sort_by_key(|item| name(item).span);
    items
}

fn list(parts: impl Iterator<Item = String>) -> String {
    parts.collect::<Vec<_>>().join(", ")
}

fn function_signature(program: &Program, function: &Function) -> String {
    let params = function.params.iter().map(|(pattern, shape)| {
        program.text(shape.as_ref().map_or(pattern.span, |shape| pattern.span.to(shape.span))).trim().to_owned()
    });
    format!("fn {}({})", function.name.text, list(params))
}

fn op_signature(program: &Program, op: &Op) -> String {
    let private = if op.private { "private " } else { "" };
    let types = list(op.types.iter().map(|(name, class)| format!("{}: {}", name.text, class.text)));
    let types = if types.is_empty() { types } else { format!("<{types}>") };
    let params: String = op.params.iter().map(|param| format!("    {},\n", param_signature(program, param))).collect();
    let outputs = list(op.outputs.iter().map(|output| fresh_signature(program, output)));
    let outputs = match op.outputs.len() {
        0 => outputs,
        1 => format!(" -> {outputs}"),
        _ => format!(" -> ({outputs})"),
    };
    format!("{private}op {}{types}(\n{params}){outputs}", op.name.text)
}

fn param_signature(program: &Program, param: &Param) -> String {
    let ty = match &param.kind {
        ParamKind::Tensor { ty, optional, .. } => {
            format!("{}{}", program.text(ty.span), if *optional { "?" } else { "" })
        }
        ParamKind::Scalar(elem) => program.text(elem.span).to_owned(),
        ParamKind::Tuple(parts) => format!("({})", list(parts.iter().map(|part| part.text.clone()))),
        ParamKind::Axes(pack) => format!("axes of {}", pack.text),
    };
    let default = param.default.as_ref().map(|default| format!(" = {}", program.text(default.span)));
    format!("{}{}: {ty}{}", if param.updated { "mut " } else { "" }, param.name.text, default.unwrap_or_default())
}

pub fn fresh_signature(program: &Program, fresh: &Fresh) -> String {
    let like = fresh.like.as_ref().map(|like| format!(" like {}", like.text));
    format!("{}: {}{}", fresh.name.text, program.text(fresh.ty.span), like.unwrap_or_default())
}
