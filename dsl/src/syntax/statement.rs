//! Builds the tree of blocks and statements.

use super::expr::{binary, expr, exprs};
use super::item::{elem, fresh};
use super::node::Node;
use super::parse::Rule;
use super::tree::*;
use crate::source::Span;

pub fn block(node: Node) -> Block {
    let mut block = Block { statements: Vec::new(), results: Vec::new(), span: node.span };
    for mut line in node {
        let stray = |value: Expr| Stmt { head: value.span, kind: StmtKind::Stray(value) };
        block.statements.extend(block.results.drain(..).map(stray));
        let mut line = line.part();
        match line.rule {
            Rule::branch => add_conditional(&mut block, line.part()),
            Rule::plain => {
                let first = expr(line.part());
                match line.maybe(Rule::assign) {
                    Some(sign) => {
                        let operator = sign.text().strip_suffix('=').filter(|sign| !sign.is_empty()).map(binary);
                        let head = first.span;
                        block
                            .statements
                            .push(Stmt { kind: StmtKind::Assign(first, operator, expr(line.part())), head });
                    }
                    None => block.results.push(first),
                }
            }
            _ => block.statements.push(statement(&mut line)),
        }
        block.results.extend(line.map(expr));
    }
    block
}

/// An `if` is its block's result if its own first block has one, and a statement otherwise.
fn add_conditional(block: &mut Block, node: Node) {
    let head = first_word(&node);
    let (conditional, span) = conditional(node);
    if conditional.then.results.is_empty() {
        block.statements.push(Stmt { kind: StmtKind::If(conditional), head });
    } else {
        block.results.push(Expr { kind: ExprKind::If(conditional), span });
    }
}

pub fn conditional(mut node: Node) -> (Box<Conditional>, Span) {
    let (condition, then) = (expr(node.part()), block(node.part()));
    let otherwise = node.next().map(|part| match part.rule {
        Rule::block => block(part),
        _ => {
            let mut chained = Block { statements: Vec::new(), results: Vec::new(), span: part.span };
            add_conditional(&mut chained, part);
            chained
        }
    });
    let span = node.span.to(otherwise.as_ref().unwrap_or(&then).span);
    (Box::new(Conditional { condition, then, otherwise }), span)
}

fn first_word(node: &Node) -> Span {
    Span { end: node.span.start + node.text().bytes().take_while(u8::is_ascii_alphabetic).count(), ..node.span }
}

fn statement(node: &mut Node) -> Stmt {
    let kind = match node.rule {
        Rule::declare => StmtKind::Declare(Declare {
            mutable: node.maybe(Rule::mutable).is_some(),
            pattern: pattern(node.part()),
            ty: node.maybe(Rule::elem).map(elem),
            sizes: node.maybe(Rule::subscripts).map(exprs),
            value: expr(node.part()),
        }),
        Rule::require => StmtKind::Require(expr(node.part()), message(node.part())),
        Rule::tune => StmtKind::Tune(Tune {
            name: node.part().name(),
            choices: exprs(node.part()),
            condition: node.next().map(expr),
        }),
        Rule::scratch => StmtKind::Scratch(fresh(node.part())),
        Rule::grid => StmtKind::Grid(node.each(Rule::axis, axis), block(node.part())),
        Rule::for_loop => StmtKind::For(node.part().map(range).collect(), block(node.part())),
        Rule::scan => StmtKind::Scan(range(node.part()), block(node.part())),
        _ => StmtKind::Mask(expr(node.part()), block(node.part())),
    };
    Stmt { kind, head: first_word(node) }
}

fn message(node: Node) -> Vec<Piece> {
    let mut pieces = Vec::new();
    for mut part in node {
        let text = match (part.rule, part.text()) {
            (Rule::hole, _) => {
                pieces.push(Piece::Value(expr(part.part())));
                continue;
            }
            (Rule::escape, "\\n") => "\n",
            (Rule::escape, "\\t") => "\t",
            (Rule::escape, escape) => &escape[1..],
            (_, text) => text,
        };
        match pieces.last_mut() {
            Some(Piece::Text(before)) => before.push_str(text),
            _ => pieces.push(Piece::Text(text.to_owned())),
        }
    }
    pieces
}

fn axis(mut node: Node) -> Axis {
    Axis { blocked: node.maybe(Rule::blocked).is_some(), range: range(node.part()), by: node.next().map(expr) }
}

pub fn range(mut node: Node) -> Range {
    Range { pattern: pattern(node.part()), extent: expr(node.part()) }
}

pub fn pattern(mut node: Node) -> Pattern {
    let binder = |mut node: Node| Binder { spread: node.maybe(Rule::dots).is_some(), name: node.part().name() };
    let binders = match node.maybe(Rule::binders) {
        Some(several) => several.map(binder).collect(),
        None => vec![binder(node.part())],
    };
    Pattern { binders, span: node.span }
}
