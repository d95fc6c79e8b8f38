//! Name resolution on the syntax tree alone.
//!
//! The checker cannot do this for an editor: it never enters a `fn` that nothing calls, and it gives up on an
//! expression at the first mistake. It only supplies the types.

use std::collections::HashMap;
use std::ops::Range;

use super::index::{Index, Kind, Symbol};
use crate::check::survey::{self, Types};
use crate::diagnostic::{Error, Errors};
use crate::program::Program;
use crate::source::{FileId, Span};
use crate::syntax::{Function, Name};

/// What the place of a name says that it is. Each has names of its own: `flip` is both an op and a function.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Namespace {
    Value,
    Type,
    Function,
    Op,
}

impl Namespace {
    fn has(self, symbol: &Symbol) -> bool {
        match (self, symbol.kind) {
            (Self::Op, kind) => kind == Kind::Op,
            (Self::Function, kind) => kind == Kind::Function,
            (_, Kind::Op | Kind::Function | Kind::File) => false,
            (Self::Type, kind) => kind != Kind::Constant,
            (Self::Value, kind) => kind != Kind::Type || symbol.span.is_some(),
        }
    }
}

/// Builds the index of a program's first file.
pub struct Resolver<'a> {
    pub program: &'a Program,
    types: &'a Types,
    pub index: Index,
    /// The unknown names in `fn`s.
    pub unknown: Errors,
    /// Whether the present item is a `fn`.
    pub in_function: bool,
    /// The positions of the symbols that have each name.
    named: HashMap<String, Vec<usize>>,
    /// The names that the present item uses. They wait for its end, since an output's size can be a later `let`.
    pending: Vec<(&'a Name, Namespace)>,
}

impl<'a> Resolver<'a> {
    pub fn run(program: &'a Program, types: &'a Types) -> Self {
        let (index, unknown, named, pending) = Default::default();
        let mut resolver = Self { program, types, index, unknown, in_function: false, named, pending };
        resolver.built_in(survey::built_in_types(), Kind::Type);
        resolver.built_in(survey::built_in_functions(), Kind::Function);
        resolver.built_in(survey::CONSTANTS, Kind::Constant);
        resolver.file();
        resolver
    }

    pub fn text(&self) -> &'a str {
        &self.program.sources[0].text
    }

    pub fn everywhere(&self) -> [Range<usize>; 1] {
        [Range { start: 0, end: self.text().len() }]
    }

    fn built_in(&mut self, names: impl IntoIterator<Item = &'static str>, kind: Kind) {
        for name in names {
            self.add(name, kind, name.to_owned(), None, &self.everywhere());
        }
    }

    pub fn add(&mut self, name: &str, kind: Kind, signature: String, span: Option<Span>, scopes: &[Range<usize>]) {
        let (name, scopes) = (name.to_owned(), scopes.to_vec());
        self.named.entry(name.clone()).or_default().push(self.index.symbols.len());
        self.index.symbols.push(Symbol { name, kind, signature, comment: String::new(), span, scopes });
    }

    pub fn declare(&mut self, name: &Name, kind: Kind, signature: String, scopes: &[Range<usize>]) {
        if name.text != "_" {
            let own = (name.span.file == FileId(0)).then(|| (name.span.range(), self.index.symbols.len()));
            self.index.references.extend(own);
            self.add(&name.text, kind, signature, Some(name.span), scopes);
        }
    }

    /// Declares a name whose signature is some words, the name, and the types that the checker found for it.
    pub fn declare_typed(&mut self, words: &str, name: &Name, kind: Kind, scopes: &[Range<usize>]) {
        let types: Vec<&str> = self.types.get(&name.span).into_iter().flatten().map(String::as_str).collect();
        let colon = if types.is_empty() { "" } else { ": " };
        self.declare(name, kind, format!("{words}{}{colon}{}", name.text, types.join(" or ")), scopes);
    }

    pub fn refer(&mut self, name: &'a Name, namespace: Namespace) {
        self.pending.push((name, namespace));
    }

    /// The innermost symbol so far that a name can mean where it stands.
    pub fn find(&self, name: &Name, namespace: Namespace) -> Option<usize> {
        let fits = |symbol: &Symbol| namespace.has(symbol) && symbol.is_visible(name.span.start);
        self.named.get(&name.text)?.iter().rev().copied().find(|&id| fits(&self.index.symbols[id]))
    }

    /// Resolves the names that an item has used.
    pub fn end_item(&mut self) {
        for (name, namespace) in std::mem::take(&mut self.pending) {
            let found = self.find(name, namespace);
            if found.is_none() && self.in_function && !self.unknown.is_full() {
                self.unknown.report(self.unknown_name(name, namespace));
            }
            // A call looks like a value until its bracket is typed.
            let found = found.or_else(|| self.find(name, Namespace::Function));
            self.index.references.extend(found.map(|id| (name.span.range(), id)));
        }
    }

    fn unknown_name(&self, name: &Name, namespace: Namespace) -> Error {
        let error = |what| Error::new(name.span, format!("unknown {what} `{}`", name.text));
        let error = match namespace {
            Namespace::Function => return self.program.unknown::<Function>(name, survey::built_in_functions()),
            Namespace::Type => error("type"),
            Namespace::Value | Namespace::Op => error("name").hint("a `fn` sees only its parameters"),
        };
        let known = self.index.in_scope(name.span.start).filter(|symbol| namespace.has(symbol));
        error.suggest(&name.text, known.map(|symbol| symbol.name.as_str()))
    }
}
