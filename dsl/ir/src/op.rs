//! Ops: signatures, host steps and gradients.

use serde::{Deserialize, Serialize};

use crate::{Class, Elem, Expr, Form, Grid, GridId, PackId, TensorId, Type, VarId};

/// One op, complete in itself but for the ops that its gradient names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Op {
    /// Its name.
    pub name: String,
    /// Its doc comment, without the slashes.
    pub doc: String,
    /// Whether it is `private`: there for `grad` lines to call, with no public launcher or binding.
    pub private: bool,
    /// Where it starts.
    pub at: Location,
    /// The names, without folders, of the spec files that its locations point into.
    pub files: Vec<String>,
    /// Its type parameters.
    pub types: Vec<TypeParam>,
    /// The names of its packs, such as the `D` of `T[..D]`. An input binds each.
    pub packs: Vec<String>,
    /// Every tensor that it names.
    pub tensors: Vec<Tensor>,
    /// Every scalar that it names, on the host and in grids. Names can repeat.
    pub vars: Vec<Var>,
    /// Its parameters, in order.
    pub params: Vec<Param>,
    /// Its results, in order.
    pub outputs: Vec<TensorId>,
    /// Its `mut` parameters: the inputs that it may change.
    pub updated: Vec<TensorId>,
    /// The size that is written `N?`: a batch that Python callers may leave out. It is the first size of the first
    /// parameter, of every output and of any other input that has it.
    pub batch: Option<VarId>,
    /// What a call does once the parameters are bound.
    pub steps: Vec<Step>,
    /// The grids that the steps launch, and after them those of the forms.
    pub grids: Vec<Grid>,
    /// The other ways to run its grids that the compiler has found.
    pub forms: Vec<Form>,
    /// Its gradient.
    pub grad: Option<Grad>,
}

/// A line of a spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Location {
    /// A position in [`Op::files`].
    pub file: usize,
    /// The line, counted from 1.
    pub line: u32,
}

/// `T: float`. The first input of this type binds it, and that input is not optional.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TypeParam {
    /// Its name.
    pub name: String,
    /// The types that it accepts.
    pub class: Class,
}

/// A named scalar.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Var {
    /// Its name in the spec: ASCII letters, digits and underscores.
    pub name: String,
    /// Its type. On the host that is an index integer, `bool` or `f64`.
    pub ty: Type,
    /// Whether it is a `var`.
    pub mutable: bool,
}

/// A named tensor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tensor {
    /// Its name.
    pub name: String,
    /// The type of its elements.
    pub elem: Elem,
    /// Its dimensions, of which at most one is a pack.
    pub dims: Vec<Dim>,
    /// Where it comes from.
    pub role: Role,
}

/// One item of a tensor's declared shape.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Dim {
    /// One dimension. In an input it is a literal or a variable: the first required input that has the variable binds
    /// it, and the others must agree. A variable that no required input has is in just one optional input, which binds
    /// it, to zero if that input is absent. In other tensors it is any host expression.
    Size(Expr),
    /// Any number of dimensions, bound in the same way.
    Pack(PackId),
}

/// Where a tensor comes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// The caller gives it.
    Input {
        /// Whether the caller may leave it out.
        optional: bool,
    },
    /// [`Step::Allocate`] makes it: an output if it is in [`Op::outputs`], and scratch otherwise.
    Fresh {
        /// The required input, of the same rank, whose dimension order it takes.
        like: Option<TensorId>,
        /// What the elements that no grid stores to hold: a literal, or zero if `None`.
        fill: Option<Expr>,
    },
    /// The gradient that flows into this output, in a `grad` block. It has the output's type and shape.
    Upstream(TensorId),
}

/// One of an op's parameters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Param {
    /// Its name.
    pub name: String,
    /// Its doc comment, which may be empty.
    pub doc: String,
    /// What it takes.
    pub kind: ParamKind,
    /// One value for each variable that it binds, in terms of earlier scalar parameters.
    pub default: Option<Vec<Expr>>,
}

/// What a parameter takes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ParamKind {
    /// A tensor.
    Tensor(TensorId),
    /// An `int`, `float` or `bool`, as the variable's type says.
    Scalar(VarId),
    /// Two or more integers, such as `stride: (sh, sw)`.
    Tuple(Vec<VarId>),
    /// `axes of D`: distinct dimensions of a pack, negative ones counted from its end. The variable, an index integer,
    /// has bit `d` set for dimension `d`. An empty pack accepts 0 or -1, and sets no bit.
    Axes(VarId, PackId),
}

/// A statement that runs on the host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    /// Binds a variable.
    Let(Location, VarId, Expr),
    /// `let` of a size that is already bound: the two must be equal.
    Check(Location, VarId, Expr),
    /// Refuses the call, with this message, unless the condition holds.
    Require(Location, Expr, Vec<Piece>),
    /// Makes an output or scratch tensor. An output is made once, outside any [`Step::If`], before the first launch.
    Allocate(TensorId),
    /// Runs a grid.
    Launch(GridId),
    /// Refuses the call unless a grid's accesses are proved safe. Other grids do its work.
    Prove(GridId),
    /// Condition, steps if true, steps if false.
    If(Location, Expr, Vec<Step>, Vec<Step>),
}

/// Part of a `require` message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Piece {
    /// Text, with its escapes resolved.
    Text(String),
    /// A `{value}`.
    Value(Expr),
}

/// How to differentiate an op.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Grad {
    /// Calls that give the inputs' gradients. Of two that give one, the first runs only if all of its own are wanted.
    Lines(Vec<GradLine>),
    /// The compiler replaces this by lines that it derives from the body of the op with this name: the op's own for
    /// `grad a;`, or that of a `b` with no `grad` block for `grad a = b;`.
    Derived(String),
    /// `grad a = b;`, where `b` has a `grad` block. When a gradient will be needed, the op of this name runs instead and
    /// supplies it. That op has the same parameters, and its first outputs are this op's.
    Via(String),
}

/// `d(inputs) = op(arguments);`
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GradLine {
    /// Where the spec has it.
    pub at: Location,
    /// The inputs whose gradients it gives.
    pub inputs: Vec<TensorId>,
    /// The op that has an output for each of them.
    pub op: String,
    /// One for each of that op's parameters.
    pub arguments: Vec<Argument>,
    /// Whether that op was derived from this op's own body, so that deriving another in its place changes no result.
    pub is_derived: bool,
}

/// An argument in a [`GradLine`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Argument {
    /// An input, an output or an upstream gradient.
    Tensor(TensorId),
    /// Host expressions, one for each variable that the parameter binds. They can use the `let`s outside any `if`.
    Scalars(Vec<Expr>),
    /// The parameter's default, or no tensor.
    Omitted,
}

impl ParamKind {
    /// The variables that a scalar parameter binds.
    pub fn variables(&self) -> &[VarId] {
        match self {
            Self::Tensor(_) => &[],
            Self::Scalar(id) | Self::Axes(id, _) => std::slice::from_ref(id),
            Self::Tuple(ids) => ids,
        }
    }
}

impl Step {
    /// Calls `visit` on this step and on all those inside it, in the order written.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Step)) {
        visit(self);
        if let Self::If(_, _, then, otherwise) = self {
            then.iter().chain(otherwise).for_each(|step| step.walk(visit));
        }
    }

    /// Whether this step, or any inside it, launches a grid.
    pub fn launches(&self) -> bool {
        let mut found = false;
        self.walk(&mut |inner| found |= matches!(inner, Self::Launch(_)));
        found
    }
}

impl Op {
    /// A location as `file:line`.
    pub fn cite(&self, at: Location) -> String {
        format!("{}:{}", self.files[at.file], at.line)
    }

    /// Whether values of a type are floats in every call.
    pub fn is_float(&self, ty: &Type) -> bool {
        matches!(ty, Type::Value(elem) if self.holds_floats(elem))
    }

    /// Whether an element type is a float in every call.
    pub fn holds_floats(&self, elem: &Elem) -> bool {
        match elem {
            Elem::Fixed(dtype) => dtype.is_float(),
            Elem::Param(id) => self.types[id.0].class == Class::Float,
            Elem::Acc(inner) => self.holds_floats(inner),
            Elem::Promote(a, b) => self.holds_floats(a) || self.holds_floats(b),
        }
    }

    /// Its tensor parameters, in order.
    pub fn inputs(&self) -> impl Iterator<Item = TensorId> {
        self.params.iter().filter_map(|param| if let ParamKind::Tensor(id) = param.kind { Some(id) } else { None })
    }

    /// The tensors that a call leaves its results in: the outputs, and then the `mut` parameters.
    pub fn results(&self) -> impl Iterator<Item = TensorId> {
        self.outputs.iter().chain(&self.updated).copied()
    }

    /// Whether any grid reaches a tensor's elements. If none does, the tensor lends only its type, shape and layout.
    pub fn reads(&self, tensor: TensorId) -> bool {
        self.grids.iter().any(|grid| grid.accesses.iter().any(|access| grid.views[access.view.0].tensor == tensor))
    }
}
