//! The nodes of the syntax tree.

use gk_ir::{Binary, Unary};

use crate::source::Span;

#[derive(Debug)]
pub enum Item {
    /// `use "path";`, or `public use "path";`
    Use {
        path: Name,
        public: bool,
    },
    Function(Function),
    Op(Op),
    Grad(Grad),
}

#[derive(Debug)]
pub struct Name {
    pub text: String,
    pub span: Span,
}

/// `fn name(params) = expr;` or `fn name(params) { .. }`
#[derive(Debug)]
pub struct Function {
    pub name: Name,
    pub params: Vec<(Pattern, Option<TensorType>)>,
    pub body: Block,
}

#[derive(Debug)]
pub struct Op {
    pub doc: String,
    pub private: bool,
    pub name: Name,
    /// Each type parameter, with its class.
    pub types: Vec<(Name, Name)>,
    pub params: Vec<Param>,
    pub outputs: Vec<Fresh>,
    pub body: Block,
}

#[derive(Debug)]
pub struct Param {
    pub doc: String,
    /// Whether it is `mut`.
    pub updated: bool,
    pub name: Name,
    pub kind: ParamKind,
    pub default: Option<Expr>,
}

#[derive(Debug)]
pub enum ParamKind {
    /// With `batch`, its first size has a `?`.
    Tensor {
        ty: TensorType,
        optional: bool,
        batch: bool,
    },
    Scalar(Elem),
    Tuple(Vec<Name>),
    Axes(Name),
}

/// `T[N, ..D]`
#[derive(Debug)]
pub struct TensorType {
    pub elem: Elem,
    pub dims: Vec<Expr>,
    pub span: Span,
}

/// `f32`, `T` or `promote(A, B)`
#[derive(Debug)]
pub struct Elem {
    pub name: Name,
    pub arguments: Vec<Elem>,
    pub span: Span,
}

/// An output or a scratch tensor: `name: T[..] like input = fill`
#[derive(Debug)]
pub struct Fresh {
    pub name: Name,
    pub ty: TensorType,
    pub like: Option<Name>,
    pub fill: Option<Expr>,
}

#[derive(Debug)]
pub struct Grad {
    pub op: Name,
    pub kind: GradKind,
}

#[derive(Debug)]
pub enum GradKind {
    /// `grad op(upstream) { lines }`
    Lines { upstream: Vec<Name>, lines: Vec<GradLine> },
    /// `grad op = other;`
    Via(Name),
    /// `grad op;`
    Derived,
}

/// `d(inputs) = op(arguments);`
#[derive(Debug)]
pub struct GradLine {
    pub inputs: Vec<Name>,
    pub op: Name,
    pub arguments: Vec<Expr>,
}

/// `{ statements results }`
#[derive(Debug)]
pub struct Block {
    pub statements: Vec<Stmt>,
    /// The expressions at its end: two in a `dot`, one in any other block that has a value.
    pub results: Vec<Expr>,
    pub span: Span,
}

#[derive(Debug)]
pub struct Stmt {
    pub kind: StmtKind,
    /// Its first word, or the target of an assignment.
    pub head: Span,
}

#[derive(Debug)]
pub enum StmtKind {
    Declare(Declare),
    /// The target, the operator of `+=` and its kin, and the value.
    Assign(Expr, Option<Binary>, Expr),
    Require(Expr, Vec<Piece>),
    Tune(Tune),
    Scratch(Fresh),
    Grid(Vec<Axis>, Block),
    For(Vec<Range>, Block),
    Scan(Range, Block),
    Mask(Expr, Block),
    If(Box<Conditional>),
    /// A result that is not at the end of its block.
    Stray(Expr),
}

/// `let` or `var`
#[derive(Debug)]
pub struct Declare {
    pub mutable: bool,
    pub pattern: Pattern,
    pub ty: Option<Elem>,
    /// What is in the brackets after an array's type.
    pub sizes: Option<Vec<Expr>>,
    pub value: Expr,
}

/// `tune name in [choices] where condition;`
#[derive(Debug)]
pub struct Tune {
    pub name: Name,
    pub choices: Vec<Expr>,
    pub condition: Option<Expr>,
}

#[derive(Debug)]
pub enum Piece {
    Text(String),
    Value(Expr),
}

/// `block range by size`
#[derive(Debug)]
pub struct Axis {
    pub blocked: bool,
    pub range: Range,
    pub by: Option<Expr>,
}

/// `pattern in extent`
#[derive(Debug)]
pub struct Range {
    pub pattern: Pattern,
    pub extent: Expr,
}

/// One name, or several in parentheses.
#[derive(Debug)]
pub struct Pattern {
    pub binders: Vec<Binder>,
    pub span: Span,
}

/// `name` or `..name`
#[derive(Debug)]
pub struct Binder {
    pub name: Name,
    pub spread: bool,
}

/// `if condition { .. } else { .. }`. In an `else if`, the second block holds just the inner `if`, and shares its span.
#[derive(Debug)]
pub struct Conditional {
    pub condition: Expr,
    pub then: Block,
    pub otherwise: Option<Block>,
}

#[derive(Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

#[derive(Debug)]
pub enum ExprKind {
    /// The digits as written.
    Number(String),
    Name(Name),
    /// `..name`
    Spread(Name),
    /// `name.field`
    Field(Name, Name),
    Paren(Box<Expr>),
    Tuple(Vec<Expr>),
    List(Vec<Expr>),
    Unary(Unary, Box<Expr>),
    /// `~value`
    Complement(Box<Expr>),
    Binary(Binary, Box<Expr>, Box<Expr>),
    Cast(Box<Expr>, Elem),
    Call(Name, Vec<Expr>),
    Index(Box<Index>),
    /// `load ?? value`
    OrAbsent(Box<Expr>, Box<Expr>),
    If(Box<Conditional>),
    Reduce(Reducer, Vec<Range>, Block),
}

/// `tensor[subscripts] else outside`
#[derive(Debug)]
pub struct Index {
    pub tensor: Expr,
    pub subscripts: Vec<Expr>,
    pub outside: Option<Expr>,
    /// Up to the closing bracket.
    pub span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reducer {
    Dot,
    Sum,
    Max,
    Min,
}

impl Expr {
    /// The expression inside any parentheses.
    pub fn bare(&self) -> &Self {
        match &self.kind {
            ExprKind::Paren(inner) => inner.bare(),
            _ => self,
        }
    }
}
