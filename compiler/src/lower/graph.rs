//! Values with no statements round them, so that they can be moved to any grid and to any coordinates.
//!
//! A value is an expression whose variables are the host's, or else *coordinates* and *nodes*, which are numbered apart
//! from the op's own. A node names one operation on other values, and equal operations share a node. Small index
//! arithmetic stays spelled out, where the solver and the passes can read it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::{Deref, DerefMut};

use gk_ir::{Binary, Dim, Elem, Expr, ExprKind, Location, Op, ParamKind, Step, TensorId, Type, Unary, VarId, View};

use super::stage::{Definition, Key, Stage};
use crate::passes::Recipe;
use crate::passes::draft::{Place, Rewriter, as_var};
use crate::passes::polynomial::Polynomial;

const FIRST_COORD: usize = usize::MAX / 4;
const FIRST_NODE: usize = usize::MAX / 4 * 2;
/// Variables from here up stand for nothing. They mark a place in a value, to be filled later.
pub const FIRST_MARKER: usize = usize::MAX / 4 * 3;

/// Index arithmetic of more operations than this gets a node.
const LARGEST_SPELLED: usize = 96;

/// What to put in the place of some variables.
pub type Values = HashMap<VarId, Expr>;

pub struct Graph<'a> {
    rewriter: Rewriter<'a>,
    coords: Vec<Coordinate>,
    nodes: Vec<Node>,
    numbers: HashMap<Expr, Expr>,
    /// How to compute each scratch tensor that values may load from. None is computed until a grid needs it.
    pub definitions: BTreeMap<TensorId, Definition>,
    /// The scratch tensors that are never stored. A load from one is spelled as this stage, whose first coordinates stand
    /// for the element.
    pub inlined: BTreeMap<TensorId, Stage>,
    pub(super) reductions: HashMap<Key, TensorId>,
    pub(super) provided: BTreeSet<TensorId>,
}

pub struct Coordinate {
    pub name: String,
    pub ty: Type,
    /// A host value, or `None` for the coordinates of a pack.
    pub extent: Option<Expr>,
}

pub struct Node {
    pub operation: Expr,
    /// What the spec calls it, if anything.
    pub name: Option<String>,
    coords: BTreeSet<VarId>,
}

impl<'a> Deref for Graph<'a> {
    type Target = Rewriter<'a>;

    fn deref(&self) -> &Rewriter<'a> {
        &self.rewriter
    }
}

impl DerefMut for Graph<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.rewriter
    }
}

impl<'a> Graph<'a> {
    /// `steps` are those that declare the op's host variables.
    pub fn new(op: &'a mut Op, steps: &[Step]) -> Self {
        let mut host = BTreeSet::new();
        for param in &op.params {
            match &param.kind {
                ParamKind::Tensor(id) => host.extend(op.tensors[id.0].dims.iter().filter_map(Dim::var)),
                scalars => host.extend(scalars.variables()),
            }
        }
        for step in steps {
            step.walk(&mut |step| host.extend(if let Step::Let(_, id, _) = step { Some(*id) } else { None }));
        }
        let (coords, nodes, numbers, definitions, inlined, reductions, provided) = Default::default();
        let rewriter = Rewriter::new(op, host, Recipe::default());
        Self { rewriter, coords, nodes, numbers, definitions, inlined, reductions, provided }
    }

    /// The steps that `build` adds, kept apart from those before.
    pub fn collect<T>(&mut self, build: impl FnOnce(&mut Self) -> T) -> (Vec<Step>, T) {
        let outer = std::mem::take(&mut self.steps);
        let result = build(self);
        (std::mem::replace(&mut self.steps, outer), result)
    }

    /// A new coordinate that runs along a dimension.
    pub fn along(&mut self, name: &str, dim: Dim) -> VarId {
        let (ty, extent) = match dim {
            Dim::Size(extent) => (Type::Index, Some(extent)),
            Dim::Pack(pack) => (Type::Pack(pack), None),
        };
        self.coords.push(Coordinate { name: name.to_owned(), ty, extent });
        VarId(FIRST_COORD + self.coords.len() - 1)
    }

    pub fn coordinate(&self, id: VarId) -> &Coordinate {
        &self.coords[id.0 - FIRST_COORD]
    }

    /// A coordinate as a value.
    pub fn at(&self, id: VarId) -> Expr {
        Expr::var(id, self.coordinate(id).ty.clone())
    }

    /// The coordinate that a value is, if it is one.
    pub fn as_coordinate(&self, value: &Expr) -> Option<VarId> {
        as_var(value).filter(|id| (FIRST_COORD..FIRST_NODE).contains(&id.0))
    }

    /// How many values a coordinate takes, if that is not negative.
    pub fn extent(&self, id: VarId) -> Expr {
        match self.coordinate(id) {
            Coordinate { ty: Type::Pack(pack), .. } => Expr { kind: ExprKind::Volume(*pack), ty: Type::Index },
            other => other.extent.clone().unwrap_or(0.into()),
        }
    }

    /// How many values a coordinate takes.
    pub fn count(&self, id: VarId) -> Expr {
        let extent = self.extent(id);
        match self.is_size(&extent) || self.coordinate(id).extent.is_none() {
            true => extent,
            false => Polynomial::apply(Binary::Max, &Polynomial::of(&extent), &0.into()).expr(),
        }
    }

    /// Whether an input has this size, which is therefore not negative.
    pub fn is_size(&self, extent: &Expr) -> bool {
        self.op.inputs().any(|input| self.op.tensors[input.0].dims.contains(&Dim::Size(extent.clone())))
    }

    pub fn node(&self, id: VarId) -> Option<&Node> {
        self.nodes.get(id.0.checked_sub(FIRST_NODE)?)
    }

    /// A value's outermost operation.
    pub fn operation<'e>(&'e self, value: &'e Expr) -> &'e Expr {
        as_var(value).and_then(|id| self.node(id)).map_or(value, |node| &node.operation)
    }

    /// Where a value is loaded from, if it is a load.
    pub fn source(&self, value: &Expr) -> Option<&Place> {
        if let ExprKind::Load(id, _) = self.operation(value).kind { Some(self.place(id)) } else { None }
    }

    /// Gives a node the name that the spec has for it.
    pub fn name(&mut self, value: &Expr, name: &str) {
        if let Some(node) = as_var(value).and_then(|id| self.nodes.get_mut(id.0.checked_sub(FIRST_NODE)?)) {
            node.name.get_or_insert_with(|| name.to_owned());
        }
    }

    /// The coordinates that some values depend on, in the order in which they were made.
    pub fn coords_of<'e>(&self, values: impl IntoIterator<Item = &'e Expr>) -> BTreeSet<VarId> {
        let mut found = BTreeSet::new();
        for id in values.into_iter().flat_map(|value| self.variables(value)) {
            match self.node(id) {
                Some(node) => found.extend(&node.coords),
                None => found.extend((FIRST_COORD..FIRST_NODE).contains(&id.0).then_some(id)),
            }
        }
        found
    }

    pub fn depends_on(&self, value: &Expr, coords: &[VarId]) -> bool {
        self.coords_of([value]).iter().any(|id| coords.contains(id))
    }

    /// The nodes behind some values, each after those that it uses.
    pub fn reach<'e>(&self, values: impl IntoIterator<Item = &'e Expr>) -> Vec<(VarId, Expr)> {
        let (mut found, mut pending) = (BTreeMap::new(), Vec::new());
        pending.extend(values.into_iter().flat_map(|value| self.variables(value)));
        while let Some(id) = pending.pop() {
            if let Some(node) = self.node(id).filter(|_| !found.contains_key(&id)) {
                found.insert(id, node.operation.clone());
                pending.extend(self.variables(&node.operation));
            }
        }
        found.into_iter().collect()
    }

    /// The tensors that some values load from.
    pub fn tensors_of<'e>(&self, values: impl IntoIterator<Item = &'e Expr>) -> BTreeSet<TensorId> {
        self.reach(values).iter().filter_map(|(_, operation)| Some(self.source(operation)?.view.tensor)).collect()
    }

    /// The value of an expression over other values.
    pub fn value(&mut self, expr: Expr) -> Expr {
        self.value_with(&expr, &Values::new())
    }

    /// The same, with values for some of its variables.
    pub fn value_with(&mut self, expr: &Expr, values: &Values) -> Expr {
        if let Some(value) = as_var(expr).and_then(|id| values.get(&id)) {
            return value.clone();
        }
        let mut expr = expr.clone();
        expr.children_mut().into_iter().for_each(|child| *child = self.value_with(child, values));
        if let ExprKind::Load(id, _) = &mut expr.kind {
            let (at, Place { view, subscripts }) = (self.location(*id), self.place(*id).clone());
            let subscripts = subscripts.iter().map(|subscript| self.value_with(subscript, values)).collect();
            *id = self.access(at, Place { view, subscripts });
        }
        let expr = self.folded(expr);
        self.share(expr)
    }

    /// Replaces coordinates, markers or nodes, however deep in some values they are.
    pub fn substitute<'e>(&mut self, targets: impl IntoIterator<Item = &'e mut Expr>, mut values: Values) {
        let targets: Vec<_> = targets.into_iter().collect();
        for (id, operation) in self.reach(targets.iter().map(|target| &**target)) {
            if !values.contains_key(&id) {
                let value = self.value_with(&operation, &values);
                if let Some(name) = self.node(id).and_then(|node| node.name.clone()) {
                    self.name(&value, &name);
                }
                values.insert(id, value);
            }
        }
        targets.into_iter().for_each(|target| *target = self.value_with(target, &values));
    }

    pub fn load(&mut self, at: Location, place: Place) -> Expr {
        let ty = held(&Type::Value(self.op.tensors[place.view.tensor.0].elem.clone()));
        let id = self.access(at, place);
        self.value(Expr { kind: ExprKind::Load(id, None), ty })
    }

    /// The conditions under which a place is inside its tensor.
    pub fn inside(&mut self, place: &Place) -> Vec<Expr> {
        let dims = self.op.tensors[place.view.tensor.0].dims.clone();
        let sizes = place.subscripts.iter().zip(dims).filter_map(|(subscript, dim)| match dim {
            Dim::Size(size) => Some(Expr::binary(Binary::In, subscript.clone(), size)),
            Dim::Pack(_) => None,
        });
        let condition = self.value(Expr::all(sizes).unwrap_or(Expr::int(1, Type::BOOL)));
        self.conjuncts(&condition)
    }

    /// `value` where the guards all hold, and zero elsewhere.
    pub fn guarded(&mut self, guards: impl IntoIterator<Item = Expr>, value: Expr) -> Expr {
        let Some(condition) = Expr::all(guards) else { return value };
        let ty = value.ty.clone();
        self.value(Expr::select(condition, value, Expr::int(0, ty.clone()), ty))
    }

    /// The conditions that `condition` is the conjunction of.
    pub fn conjuncts(&self, condition: &Expr) -> Vec<Expr> {
        match &condition.kind {
            ExprKind::Binary(Binary::And, a, b) => [self.conjuncts(a), self.conjuncts(b)].concat(),
            ExprKind::Int(1) => Vec::new(),
            _ => vec![condition.clone()],
        }
    }

    fn share(&mut self, expr: Expr) -> Expr {
        let mut size = 0;
        expr.walk(&mut |_| size += 1);
        let is_arithmetic = [Type::Index, Type::BOOL].contains(&expr.ty) && size <= LARGEST_SPELLED;
        if !matches!(expr.kind, ExprKind::Load(..)) && (size == 1 || is_arithmetic) {
            return expr;
        }
        if let Some(known) = self.numbers.get(&expr) {
            return known.clone();
        }
        let value = Expr::var(VarId(FIRST_NODE + self.nodes.len()), held(&expr.ty));
        self.nodes.push(Node { coords: self.coords_of([&expr]), operation: expr.clone(), name: None });
        self.numbers.insert(expr, value.clone());
        value
    }

    /// An operation in a simpler form, if its operands allow one.
    fn folded(&self, expr: Expr) -> Expr {
        use {Binary::*, ExprKind::Int};
        let truth = |holds: bool| Expr::int(holds.into(), Type::BOOL);
        let runs_over = |a: &Expr, b: &Expr| self.as_coordinate(a).is_some_and(|id| self.extent(id) == *b);
        // `g * (H / G) + r` is in `H` for all `g in G` and `r in H / G`.
        let divides_up = |a: &Expr, b: &Expr| {
            self.digits(a).is_some_and(|[high, low]| self.extent(low) == b.clone() / self.extent(high))
        };
        let simpler = match &expr.kind {
            ExprKind::Binary(Add | Sub | Mul, ..) | ExprKind::Unary(Unary::Neg, _) if expr.ty == Type::Index => {
                Some(Polynomial::of(&expr).expr())
            }
            ExprKind::Binary(operator @ (Div | Rem), a, b) if expr.ty == Type::Index && self.is_uniform(b) => {
                let (quotient, rest) = Polynomial::of(a).divide(&Polynomial::of(b));
                let rest = match rest.len() == 0 || runs_over(&rest.expr(), b) {
                    true => {
                        if *operator == Div {
                            0.into()
                        } else {
                            rest
                        }
                    }
                    false => Polynomial::apply(*operator, &rest, &Polynomial::of(b)),
                };
                Some(if *operator == Div { quotient.plus(&rest) } else { rest }.expr())
            }
            ExprKind::Binary(In | Lt, a, b) if runs_over(a, b) => Some(truth(true)),
            ExprKind::Binary(In, a, b) if divides_up(a, b) => Some(truth(true)),
            ExprKind::Binary(Eq, a, b) if a.ty == Type::Index => {
                Polynomial::of(a).minus(&Polynomial::of(b)).as_constant().map(|difference| truth(difference == 0))
            }
            ExprKind::Binary(operator @ (And | Or), a, b) => [(a, b), (b, a)].into_iter().find_map(|(one, other)| {
                let Int(known) = one.kind else { return None };
                Some(if (known != 0) == (*operator == And) { (**other).clone() } else { (**one).clone() })
            }),
            ExprKind::Unary(Unary::Position, a) if a.ty == Type::Index => Some((**a).clone()),
            ExprKind::Unary(Unary::Not, a) => match &a.kind {
                Int(known) => Some(truth(*known == 0)),
                ExprKind::Unary(Unary::Not, inner) => Some((**inner).clone()),
                _ => None,
            },
            ExprKind::Select(condition, a, b) => match condition.kind {
                Int(0) => Some((**b).clone()),
                _ => (condition.is_literal() || a == b).then(|| (**a).clone()),
            },
            _ => None,
        };
        simpler.unwrap_or(expr)
    }
}

/// The type that a variable has if it holds a value of this one.
pub fn held(ty: &Type) -> Type {
    match ty {
        Type::Value(Elem::Fixed(dtype)) => Type::Value(Elem::Fixed(dtype.acc())),
        Type::Value(Elem::Acc(inner)) => held(&Type::Value((**inner).clone())),
        other => other.clone(),
    }
}

/// An element of a tensor that is not mirrored.
pub fn element(tensor: TensorId, subscripts: Vec<Expr>) -> Place {
    Place { view: View { tensor, mirror: None }, subscripts }
}
