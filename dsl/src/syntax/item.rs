//! Builds the tree of items.

use super::expr::{expr, exprs};
use super::node::Node;
use super::parse::Rule;
use super::statement::{block, pattern};
use super::tree::*;

pub fn item(mut node: Node) -> Item {
    let mut node = node.part();
    match node.rule {
        Rule::import => {
            let (public, path) = (node.maybe(Rule::public).is_some(), node.part());
            Item::Use { path: Name { text: path.text().trim_matches('"').to_owned(), span: path.span }, public }
        }
        Rule::function => Item::Function(function(node)),
        Rule::op => Item::Op(op(node)),
        _ => Item::Grad(grad(node)),
    }
}

fn function(mut node: Node) -> Function {
    let name = node.part().name();
    let params = node.part().each(Rule::fn_param, |mut param| {
        (pattern(param.part()), param.maybe(Rule::elem).map(|ty| tensor_type(elem(ty), param.part())))
    });
    let body = match node.maybe(Rule::expr).map(expr) {
        Some(value) => Block { statements: Vec::new(), span: value.span, results: vec![value] },
        None => block(node.part()),
    };
    Function { name, params, body }
}

fn op(mut node: Node) -> Op {
    let type_param = |mut param: Node| (param.part().name(), param.part().name());
    Op {
        doc: node.doc(),
        private: node.maybe(Rule::private).is_some(),
        name: node.part().name(),
        types: node.maybe(Rule::type_params).into_iter().flatten().map(type_param).collect(),
        params: node.part().map(param).collect(),
        outputs: node.maybe(Rule::outputs).into_iter().flatten().map(fresh).collect(),
        body: block(node.part()),
    }
}

fn param(mut node: Node) -> Param {
    let (updated, name) = (node.maybe(Rule::updated).is_some(), node.part().name());
    let mut ty = node.part();
    let kind = match (ty.rule, node.maybe(Rule::shape)) {
        (Rule::names, _) => ParamKind::Tuple(ty.map(Node::name).collect()),
        (Rule::axes, _) => ParamKind::Axes(ty.part().name()),
        (_, None) => ParamKind::Scalar(elem(ty)),
        (_, Some(mut shape)) => {
            let (elem, first) = (elem(ty), shape.maybe(Rule::expr).map(expr));
            let (span, batch) = (elem.span.to(shape.span), shape.maybe(Rule::question).is_some());
            let ty = TensorType { span, elem, dims: first.into_iter().chain(shape.map(expr)).collect() };
            ParamKind::Tensor { ty, optional: node.maybe(Rule::question).is_some(), batch }
        }
    };
    Param { doc: node.doc(), updated, name, kind, default: node.next().map(expr) }
}

pub fn fresh(mut node: Node) -> Fresh {
    Fresh {
        name: node.part().name(),
        ty: tensor_type(elem(node.part()), node.part()),
        like: node.maybe(Rule::name).map(Node::name),
        fill: node.next().map(expr),
    }
}

fn tensor_type(elem: Elem, dims: Node) -> TensorType {
    TensorType { span: elem.span.to(dims.span), elem, dims: exprs(dims) }
}

pub fn elem(mut node: Node) -> Elem {
    let name = node.part().name();
    let arguments = node.each(Rule::elem, elem);
    Elem { span: if arguments.is_empty() { name.span } else { node.span }, name, arguments }
}

fn grad(mut node: Node) -> Grad {
    let op = node.part().name();
    let line = |mut line: Node| GradLine {
        inputs: line.part().map(Node::name).collect(),
        op: line.part().name(),
        arguments: exprs(line.part()),
    };
    let kind = match node.maybe(Rule::names) {
        Some(names) => GradKind::Lines { upstream: names.map(Node::name).collect(), lines: node.map(line).collect() },
        None => node.next().map_or(GradKind::Derived, |other| GradKind::Via(other.name())),
    };
    Grad { op, kind }
}
