//! Checks the syntax tree and lowers it to the IR, in one walk over each op.
//!
//! [`Checker`] holds the op so far. Each file here teaches it one part of the language.

mod access;
mod arguments;
mod array;
mod bits;
mod branch;
mod builtin;
mod convert;
mod exact;
mod expr;
mod grad;
mod grid;
mod host;
mod in_place;
mod inline;
mod module;
mod operator;
mod race;
mod scan;
mod scope;
mod signature;
mod statement;
pub mod survey;
mod tensor;
mod tune;
mod types;
mod uniform;
mod value;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use gk_ir::{Location, Op, Step, Stmt, TensorId, Tune, Type, VarId};
pub use module::module;

use crate::diagnostic::{Error, Errors, Reported};
use crate::limits;
use crate::program::Program;
use crate::source::{FileId, Span};
use crate::syntax::{self, Function};

/// A result whose error is already in the report.
type Checked<T> = Result<T, Reported>;

/// What the ops of a module share.
struct Context<'a> {
    program: &'a Program,
    errors: RefCell<Errors>,
    warnings: RefCell<Errors>,
    nodes: Cell<usize>,
    /// By the span of its name, each `fn` that has failed, so that it is not tried again.
    broken: RefCell<BTreeMap<Span, Reported>>,
    /// Recorded only for an editor.
    types: Option<RefCell<survey::Types>>,
}

/// Where the code being checked runs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Host,
    Grid,
    Formula(Formula),
}

/// A host expression that no statement can come before, so that its `let`s are substituted.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Formula {
    Default,
    Fill,
    Message,
    BlockSize,
    TuneCondition,
    GradArgument,
}

impl Formula {
    fn describe(self) -> &'static str {
        match self {
            Self::Default => "a default",
            Self::Fill => "a fill value",
            Self::Message => "a message",
            Self::BlockSize => "a block size",
            Self::TuneCondition => "a `where` clause",
            Self::GradArgument => "a `grad` line",
        }
    }
}

struct Checker<'a> {
    context: &'a Context<'a>,
    syntax: &'a syntax::Op,
    op: Op,
    /// The files of [`Op::files`].
    files: Vec<FileId>,
    /// By tensor, its declaration.
    declarations: Vec<Span>,
    /// The tensors that some grid so far stores to.
    stored: BTreeSet<TensorId>,
    /// The sizes that only optional inputs have, until a `let` defines them.
    optional_sizes: Vec<tensor::OptionalSize>,
    tunes: BTreeMap<VarId, Tune>,

    place: Place,
    scopes: scope::Scopes,
    /// The innermost block so far on the host, and in the grid.
    steps: Vec<Step>,
    stmts: Vec<Stmt>,
    accesses: access::Accesses,
    /// The first variable that the grid being checked declares. Those before it are the host's.
    first_local: VarId,
    /// The variables that hold the value of an `if` whose sides need statements.
    choices: BTreeSet<VarId>,
    /// The `fn`s being inlined, outermost first, each with its call.
    calls: Vec<(&'a Function, Span)>,

    depth: usize,
    nodes: usize,
    exhausted: Option<Reported>,
    /// How often this op has reported a mistake.
    mistakes: Cell<usize>,
}

impl<'a> Checker<'a> {
    fn new(context: &'a Context<'a>, syntax: &'a syntax::Op) -> Self {
        let Span { file, start, .. } = syntax.name.span;
        let source = &context.program.sources[file.0];
        let op = Op {
            name: syntax.name.text.clone(),
            doc: syntax.doc.clone(),
            private: syntax.private,
            at: Location { file: 0, line: source.line(start) as u32 },
            files: vec![source.name()],
            types: Vec::new(),
            packs: Vec::new(),
            tensors: Vec::new(),
            vars: Vec::new(),
            params: Vec::new(),
            outputs: Vec::new(),
            updated: Vec::new(),
            batch: None,
            steps: Vec::new(),
            grids: Vec::new(),
            forms: Vec::new(),
            grad: None,
        };
        Self {
            context,
            syntax,
            op,
            files: vec![file],
            declarations: Vec::new(),
            stored: BTreeSet::new(),
            optional_sizes: Vec::new(),
            tunes: BTreeMap::new(),
            place: Place::Host,
            scopes: scope::Scopes::default(),
            steps: Vec::new(),
            stmts: Vec::new(),
            accesses: access::Accesses::default(),
            first_local: VarId(0),
            choices: BTreeSet::new(),
            calls: Vec::new(),
            depth: 0,
            nodes: 0,
            exhausted: None,
            mistakes: Cell::new(0),
        }
    }

    fn report(&self, mut error: Error) -> Reported {
        if let Some((function, call)) = self.calls.first() {
            error = error.note(*call, format!("in this call of `{}`", function.name.text));
        }
        self.mistakes.set(self.mistakes.get() + 1);
        self.context.errors.borrow_mut().report(error)
    }

    fn fail<T>(&self, span: Span, message: impl Into<String>, hint: impl Into<String>) -> Checked<T> {
        Err(self.report(Error::new(span, message).hint(hint)))
    }

    fn warn(&self, span: Span, message: impl Into<String>, hint: impl Into<String>) {
        self.context.warnings.borrow_mut().report(Error::new(span, message).hint(hint));
    }

    fn text(&self, span: Span) -> &'a str {
        self.context.program.text(span)
    }

    fn location(&mut self, span: Span) -> Location {
        let source = &self.context.program.sources[span.file.0];
        let file = self.files.iter().position(|&file| file == span.file).unwrap_or_else(|| {
            self.files.push(span.file);
            self.op.files.push(source.name());
            self.files.len() - 1
        });
        Location { file, line: source.line(span.start) as u32 }
    }

    fn new_var(&mut self, name: &str, ty: Type, mutable: bool) -> VarId {
        self.op.declare(if name == "_" { "unused" } else { name }, ty, mutable)
    }

    fn at<T>(&mut self, place: Place, check: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.place, place);
        let result = check(self);
        self.place = outer;
        result
    }

    /// Counts work against the limits on size.
    fn spend(&mut self, nodes: usize) -> Checked<()> {
        self.context.errors.borrow().room()?;
        self.exhausted.map_or(Ok(()), Err)?;
        self.nodes += nodes;
        self.context.nodes.set(self.context.nodes.get() + nodes);
        if self.nodes > limits::OP_NODES {
            let message = format!("`{}` has more than {} expressions and statements", self.op.name, limits::OP_NODES);
            let error = Error::new(self.syntax.name.span, message).hint("each call of a `fn` counts in full");
            self.exhausted = Some(self.report(error));
        }
        self.exhausted.map_or(Ok(()), Err)
    }

    /// Checks one node of the tree, within the limits on size and depth.
    fn descend<T>(&mut self, span: Span, check: impl FnOnce(&mut Self) -> Checked<T>) -> Checked<T> {
        self.spend(1)?;
        if self.depth == limits::INLINED_DEPTH {
            let message = format!("expressions, statements and calls nest more than {} deep", limits::INLINED_DEPTH);
            let reported = self.report(Error::new(span, message).hint("name a part with `let`"));
            self.exhausted = Some(reported);
            return Err(reported);
        }
        self.depth += 1;
        let result = check(self);
        self.depth -= 1;
        result
    }

    fn limit_items(&self, count: usize, span: Span, items: &str) -> Checked<()> {
        if count > limits::ITEMS {
            return self.fail(span, format!("{count} {items} are too many"), format!("the limit is {}", limits::ITEMS));
        }
        Ok(())
    }

    fn limit_blocks(&self, depth: usize, span: Span) -> Checked<()> {
        if depth > limits::BLOCK_DEPTH {
            let message = format!("blocks nest more than {} deep", limits::BLOCK_DEPTH);
            return self.fail(span, message, "join conditions with `&&`, and loops with `,`");
        }
        Ok(())
    }
}

/// Gathers results, having checked all of them so that each reports its own mistakes.
fn all<T>(results: impl IntoIterator<Item = Checked<T>>) -> Checked<Vec<T>> {
    results.into_iter().collect::<Vec<_>>().into_iter().collect()
}
