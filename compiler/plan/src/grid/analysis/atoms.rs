//! Atoms: the coordinates, and the values that are not linear in them.
//!
//! Atoms with one definition are one atom, so a fact about an expression holds for its copies too. An atom never
//! changes: assigning to a `var` gives it another form.

use std::collections::BTreeSet;

use foldhash::HashMap;
use gk_ir::{Binary, DType, VarId, ViewId};

use super::form::{AtomId, Form};
use super::interval::Interval;

/// A set of coordinates.
pub(super) type Coords = BTreeSet<VarId>;

/// What an atom is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Node {
    /// A coordinate, and its extent.
    Coord(VarId, Form),
    Mul(Form, Form),
    Div(Form, Form),
    Rem(Form, Form),
    Gcd(Form, Form),
    /// An operation on bits, or random ones.
    Bits(Binary, Form, Form),
    /// Also the AND of two conditions.
    Min(Form, Form),
    Abs(Form),
    /// 1 if the form is at least zero, else 0.
    NonNegative(Form),
    Select(Form, Form, Form),
    /// Any value of the type, but the same one wherever the operands are the same.
    Opaque(Source, DType, Vec<Form>),
    /// A value that is not known to equal any other.
    Unknown,
}

/// Where an opaque value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Source {
    Load(ViewId),
    /// A conversion that can change the value.
    Cast,
    /// Arithmetic whose exact result has no small form.
    Wrapping(Binary),
}

pub(super) struct Atom {
    pub node: Node,
    pub depends_on: Coords,
    /// The unblocked coordinates whose values, once fixed, can narrow its range.
    pub pivots: Coords,
    /// Whether it comes from something that a launch does not know, such as a tensor's elements.
    pub is_data: bool,
}

/// Every atom of a grid.
#[derive(Default)]
pub(super) struct Atoms {
    pub list: Vec<Atom>,
    /// By atom, the values that it can take, whatever the masks.
    pub ranges: Vec<Interval>,
    /// The grid's unblocked coordinates.
    pub unblocked: Coords,
    ids: HashMap<Node, AtomId>,
}

impl Node {
    fn operands(&self) -> Vec<&Form> {
        match self {
            Self::Coord(_, a) | Self::Abs(a) | Self::NonNegative(a) => vec![a],
            Self::Mul(a, b) | Self::Div(a, b) | Self::Rem(a, b) | Self::Gcd(a, b) | Self::Min(a, b) => vec![a, b],
            Self::Bits(_, a, b) => vec![a, b],
            Self::Select(a, b, c) => vec![a, b, c],
            Self::Opaque(_, _, operands) => operands.iter().collect(),
            Self::Unknown => Vec::new(),
        }
    }

    /// The values that it can take, given those of the atoms before it.
    pub fn range(&self, ranges: &[Interval]) -> Interval {
        let of = |form: &Form| form.range(ranges);
        match self {
            Self::Coord(_, extent) => Interval::new(0, of(extent).most.clamp(1, i64::MAX.into()) - 1),
            Self::Mul(a, b) if a == b => of(a).abs().mul(of(a).abs()),
            Self::Mul(a, b) => of(a).mul(of(b)),
            Self::Div(a, b) => of(a).div(of(b)),
            Self::Rem(a, b) => of(a).rem(of(b)),
            Self::Gcd(a, b) => of(a).gcd(of(b)),
            Self::Bits(operator, a, b) => of(a).bits(*operator, of(b)),
            Self::Min(a, b) => of(a).min(of(b)),
            Self::Abs(a) => of(a).abs(),
            Self::NonNegative(a) => Interval::new((of(a).least >= 0).into(), (of(a).most >= 0).into()),
            Self::Select(condition, a, b) => match of(condition).value() {
                Some(0) => of(b),
                Some(_) => of(a),
                None => of(a).hull(of(b)),
            },
            Self::Opaque(_, dtype, _) => Interval::of(*dtype),
            Self::Unknown => Interval::ALL,
        }
    }
}

impl Atoms {
    pub fn new(unblocked: Coords) -> Self {
        Self { unblocked, ..Self::default() }
    }

    pub fn node(&self, atom: AtomId) -> &Node {
        &self.list[atom.0].node
    }

    /// A range that is quick to find, and that can be too wide where atoms are related.
    pub fn estimate(&self, form: &Form) -> Interval {
        form.range(&self.ranges)
    }

    pub fn is_data(&self, form: &Form) -> bool {
        form.atoms().any(|atom| self.list[atom.0].is_data)
    }

    /// The coordinates that any of `forms` depends on.
    pub fn dependencies<'f>(&self, forms: impl IntoIterator<Item = &'f Form>) -> Coords {
        self.gather(forms, |atom| &atom.depends_on)
    }

    /// The unblocked coordinates that a function of `forms` has to be tried at, to find its exact range.
    pub fn pivots_of_function(&self, forms: &[&Form]) -> Coords {
        let mut pivots = self.gather(forms.iter().copied(), |atom| &atom.pivots);
        if !self.unblocked.is_empty() {
            pivots.extend(self.dependencies(forms.iter().copied()).intersection(&self.unblocked));
        }
        pivots
    }

    pub fn gather<'f>(&self, forms: impl IntoIterator<Item = &'f Form>, set: impl Fn(&Atom) -> &Coords) -> Coords {
        let mut all = Coords::new();
        forms.into_iter().flat_map(Form::atoms).for_each(|atom| all.extend(set(&self.list[atom.0])));
        all
    }

    /// A value of which nothing is known but its range and what it depends on.
    pub fn unknown(&mut self, range: Interval, depends_on: Coords) -> Form {
        Form::atom(self.push(Atom { node: Node::Unknown, depends_on, pivots: Coords::new(), is_data: true }, range))
    }

    /// The value that `node` defines: a constant if it has only one value, and otherwise its atom.
    pub fn define(&mut self, node: Node) -> Form {
        if let Some(&atom) = self.ids.get(&node) {
            return Form::atom(atom);
        }
        let range = node.range(&self.ranges);
        if let Some((value, _)) = range.ends().filter(|(least, most)| least == most) {
            return Form::constant(value);
        }
        let operands = node.operands();
        let (depends_on, pivots, is_data) = match node {
            Node::Coord(var, _) => (Coords::from([var]), self.pivots_of_function(&operands), false),
            Node::Opaque(..) => (self.dependencies(operands), Coords::new(), true),
            _ => {
                let is_data = operands.iter().any(|operand| self.is_data(operand));
                (self.dependencies(operands.iter().copied()), self.pivots_of_function(&operands), is_data)
            }
        };
        let atom = self.push(Atom { node: node.clone(), depends_on, pivots, is_data }, range);
        self.ids.insert(node, atom);
        Form::atom(atom)
    }

    fn push(&mut self, atom: Atom, range: Interval) -> AtomId {
        self.list.push(atom);
        self.ranges.push(range);
        AtomId(self.list.len() - 1)
    }
}
