//! Decides which ops a module holds, and checks them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gk_ir::Op;

use super::{Checker, Context};
use crate::diagnostic::{Diagnostics, Error};
use crate::program::Program;
use crate::syntax::{self, Grad, GradKind};
use crate::{Module, limits};

/// The IR of the program's own ops, of the op `named` if any file has it, and of those that their gradients need.
pub fn module(program: &Program, named: Option<&str>) -> Result<Module, Diagnostics> {
    let (errors, warnings, nodes, broken) = Default::default();
    let context = Context { program, errors, warnings, nodes, broken, types: None };
    let ops = check_ops(&context, named);
    context.errors.take().finish(&program.sources)?;
    Ok(Module { ops, files: program.paths(), warnings: context.warnings.take().into_warnings(&program.sources) })
}

pub(super) fn check_ops<'a>(context: &'a Context<'a>, named: Option<&str>) -> Vec<Op> {
    report_orphan_grads(context);
    let mut checkers = Vec::new();
    for op in needed_ops(context.program, named) {
        let mut checker = Checker::new(context, op);
        checker.signature();
        checker.body();
        checker.batch();
        checkers.push(checker);
        if is_too_large(context, op) {
            return Vec::new();
        }
    }

    // Gradients come second, since they can call any op, their own included.
    let callable = checkers.iter().filter(|checker| checker.has_whole_signature());
    let callees: BTreeMap<_, _> = callable.map(|checker| (checker.syntax.name.span, checker.op.clone())).collect();
    for checker in checkers.iter_mut().filter(|checker| checker.has_whole_signature()) {
        checker.op.grad = grad_of(context.program, checker.syntax).and_then(|grad| checker.grad(grad, &callees).ok());
        checker.op.private |= checker.syntax.name.span.file.0 >= context.program.roots;
        if is_too_large(context, checker.syntax) {
            return Vec::new();
        }
    }
    distinct(context, checkers)
}

pub fn grad_of<'a>(program: &'a Program, op: &syntax::Op) -> Option<&'a Grad> {
    program.files[op.name.span.file.0].grads.get(&op.name.text)
}

fn needed_ops<'a>(program: &'a Program, named: Option<&str>) -> Vec<&'a syntax::Op> {
    let mut ops: Vec<_> = program.files[..program.roots].iter().flat_map(|file| file.ops.values()).collect();
    let nearest = named.and_then(|name| program.files.iter().find_map(|file| file.ops.get(name)));
    ops.extend(nearest.filter(|op| op.name.span.file.0 >= program.roots));
    ops.sort_by_key(|op| op.name.span);
    let mut seen: BTreeSet<_> = ops.iter().map(|op| op.name.span).collect();
    let mut next = 0;
    while let Some(op) = ops.get(next) {
        let called = match grad_of(program, op).map(|grad| &grad.kind) {
            Some(GradKind::Lines { lines, .. }) => lines.iter().map(|line| &line.op).collect(),
            Some(GradKind::Via(other)) => vec![other],
            Some(GradKind::Derived) | None => Vec::new(),
        };
        let called = called.into_iter().filter_map(|name| program.find::<syntax::Op>(name).ok().flatten());
        ops.extend(called.filter(|op| seen.insert(op.name.span)));
        next += 1;
    }
    ops
}

fn report_orphan_grads(context: &Context) {
    for file in &context.program.files {
        let mut orphans: Vec<_> = file.grads.values().filter(|grad| !file.ops.contains_key(&grad.op.text)).collect();
        orphans.sort_by_key(|grad| grad.op.span);
        for Grad { op, .. } in orphans.into_iter().take(limits::ERRORS) {
            let error = Error::new(op.span, format!("this file has no op `{}`", op.text))
                .hint("a gradient goes in the file of its op")
                .suggest(&op.text, file.ops.keys().map(String::as_str));
            context.errors.borrow_mut().report(error);
        }
    }
}

fn is_too_large(context: &Context, last: &syntax::Op) -> bool {
    let too_large = context.nodes.get() > limits::MODULE_NODES;
    if too_large {
        let message = format!("the module has more than {} expressions and statements", limits::MODULE_NODES);
        context.errors.borrow_mut().report(Error::new(last.name.span, message).hint("compile fewer ops together"));
    }
    too_large
}

/// Drops exact repeats, which come from reaching one spec both on disk and in the library.
fn distinct(context: &Context, checkers: Vec<Checker>) -> Vec<Op> {
    let (mut ops, mut positions) = (Vec::<Op>::new(), HashMap::new());
    for Checker { op, syntax, .. } in checkers {
        let name = &syntax.name;
        let (position, first) = *positions.entry(&name.text).or_insert((ops.len(), name.span));
        match ops.get(position) {
            None => ops.push(op),
            Some(earlier) if *earlier == (Op { private: earlier.private, ..op }) => {}
            Some(_) => {
                let error = Error::new(name.span, format!("the module has two ops named `{}`", name.text));
                context.errors.borrow_mut().report(error.hint("rename one").note(first, "the other is here"));
            }
        }
    }
    ops
}
