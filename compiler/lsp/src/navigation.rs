//! Hover, and go to definition.

use lsp_types::{
    GotoDefinitionParams, GotoDefinitionResponse, Hover, HoverContents, HoverParams, MarkupContent, MarkupKind,
};

use crate::workspace::{Cursor, Workspace};

pub fn hover(workspace: &Workspace, params: HoverParams) -> Option<Hover> {
    let Cursor { document, index, offset } = workspace.cursor(&params.text_document_position_params)?;
    let (name, symbol) = index.at(offset)?;
    let comment = if symbol.span.is_some() { &symbol.comment } else { "Built in." };
    let value = format!("```gk\n{}\n```\n{comment}", symbol.signature).trim_end().to_owned();
    let contents = HoverContents::Markup(MarkupContent { kind: MarkupKind::Markdown, value });
    Some(Hover { contents, range: Some(document.lines(&index.files[0]).range(name)) })
}

pub fn definition(workspace: &Workspace, params: GotoDefinitionParams) -> Option<GotoDefinitionResponse> {
    let Cursor { document, index, offset } = workspace.cursor(&params.text_document_position_params)?;
    let (_, symbol) = index.at(offset)?;
    workspace.locate(document, &index.files, symbol.span?).map(GotoDefinitionResponse::Scalar)
}
