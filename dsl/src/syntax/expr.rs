//! Builds the tree of expressions.

use gk_ir::{Binary, Unary};

use super::item::elem;
use super::node::Node;
use super::parse::Rule;
use super::statement::{block, conditional, range};
use super::tree::*;

/// Builds an `expr`, or the shorter forms that follow `else` and `??`.
pub fn expr(mut node: Node) -> Expr {
    let first = term(&mut node);
    let mut next = node.maybe(Rule::operator).map(|sign| binary(sign.text()));
    chain(first, &mut node, &mut next, 0)
}

pub fn exprs(node: Node) -> Vec<Expr> {
    node.map(expr).collect()
}

/// Joins terms to `left` for as long as the `next` operator binds at least as tightly as `least`.
fn chain(mut left: Expr, node: &mut Node, next: &mut Option<Binary>, least: u8) -> Expr {
    while let Some(operator) = next.filter(|&operator| precedence(operator) >= least) {
        let first = term(node);
        *next = node.maybe(Rule::operator).map(|sign| binary(sign.text()));
        let right = chain(first, node, next, precedence(operator) + 1);
        left = Expr { span: left.span.to(right.span), kind: ExprKind::Binary(operator, left.into(), right.into()) };
    }
    left
}

pub fn binary(sign: &str) -> Binary {
    match sign {
        "||" => Binary::Or,
        "&&" => Binary::And,
        "==" => Binary::Eq,
        "!=" => Binary::Ne,
        "<" => Binary::Lt,
        "<=" => Binary::Le,
        ">" => Binary::Gt,
        ">=" => Binary::Ge,
        "in" => Binary::In,
        "+" => Binary::Add,
        "-" => Binary::Sub,
        "*" => Binary::Mul,
        "/" => Binary::Div,
        "&" => Binary::BitAnd,
        "|" => Binary::BitOr,
        "^" => Binary::BitXor,
        "<<" => Binary::Shl,
        ">>" => Binary::Shr,
        _ => Binary::Rem,
    }
}

fn precedence(operator: Binary) -> u8 {
    match operator {
        Binary::Or => 0,
        Binary::And => 1,
        Binary::BitOr => 3,
        Binary::BitXor => 4,
        Binary::BitAnd => 5,
        Binary::Shl | Binary::Shr => 6,
        Binary::Add | Binary::Sub => 7,
        Binary::Mul | Binary::Div | Binary::Rem => 8,
        _ => 2,
    }
}

/// An operand, with the signs before it and the casts after it.
fn term(node: &mut Node) -> Expr {
    let signs = node.each(Rule::negation, |sign| (sign.text(), sign.span));
    let mut value = operand(node.part());
    for (sign, span) in signs.into_iter().rev() {
        let (span, operand) = (span.to(value.span), value.into());
        let kind = match sign {
            "-" => ExprKind::Unary(Unary::Neg, operand),
            "!" => ExprKind::Unary(Unary::Not, operand),
            _ => ExprKind::Complement(operand),
        };
        value = Expr { span, kind };
    }
    for ty in node.each(Rule::cast, |mut cast| elem(cast.part())) {
        value = Expr { span: value.span.to(ty.span), kind: ExprKind::Cast(value.into(), ty) };
    }
    value
}

fn operand(mut node: Node) -> Expr {
    if node.rule == Rule::guarded {
        return guarded(node);
    }
    let load = guarded(node.part());
    match node.next().map(expr) {
        Some(absent) => Expr { span: load.span.to(absent.span), kind: ExprKind::OrAbsent(load.into(), absent.into()) },
        None => load,
    }
}

fn guarded(mut node: Node) -> Expr {
    let tensor = primary(node.part());
    let Some(subscripts) = node.next() else { return tensor };
    let (span, outside) = (tensor.span.to(subscripts.span), node.next().map(expr));
    Expr {
        span: outside.as_ref().map_or(span, |outside| span.to(outside.span)),
        kind: ExprKind::Index(Box::new(Index { tensor, subscripts: exprs(subscripts), outside, span })),
    }
}

fn primary(mut node: Node) -> Expr {
    let mut span = node.span;
    let kind = match node.rule {
        Rule::number => ExprKind::Number(node.text().to_owned()),
        Rule::spread => ExprKind::Spread(node.part().name()),
        Rule::list => ExprKind::List(exprs(node.part())),
        Rule::tuple => match <[Expr; 1]>::try_from(exprs(node)) {
            Ok([only]) => ExprKind::Paren(only.into()),
            Err(several) => ExprKind::Tuple(several),
        },
        Rule::conditional => {
            let (conditional, whole) = conditional(node);
            span = whole;
            ExprKind::If(conditional)
        }
        Rule::reduction => {
            let reducer = match node.part().text() {
                "dot" => Reducer::Dot,
                "sum" => Reducer::Sum,
                "max_of" => Reducer::Max,
                _ => Reducer::Min,
            };
            ExprKind::Reduce(reducer, node.part().map(range).collect(), block(node.part()))
        }
        _ => match (node.part().name(), node.next()) {
            (name, Some(mut field)) if field.rule == Rule::field => ExprKind::Field(name, field.part().name()),
            (name, Some(arguments)) => ExprKind::Call(name, exprs(arguments)),
            (name, None) => {
                span = name.span;
                ExprKind::Name(name)
            }
        },
    };
    Expr { kind, span }
}
