//! Stages: what a grid does to one tensor, with no statements and no order.

use std::collections::BTreeSet;
use std::rc::Rc;

use gk_ir::{Dim, Elem, Expr, ExprKind, Location, Role, Tensor, TensorId, Type, VarId};

use super::Unsupported;
use super::graph::{FIRST_MARKER, Graph, element};
use crate::passes::draft::{Draft, Place};
use crate::passes::materialize::holder;

/// For each point of `coords` at which the guards hold, combines the product of the factors into an element.
#[derive(Clone)]
pub struct Stage {
    pub at: Location,
    pub coords: Vec<VarId>,
    pub guards: Vec<Expr>,
    pub place: Place,
    pub combine: Combine,
    /// One value, or the two of a `dot`.
    pub factors: Vec<Expr>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Combine {
    Store,
    Add,
    Max,
    Min,
}

/// A loop that carries variables from one turn to the next.
pub struct Loop {
    pub at: Location,
    /// The coordinates round it.
    pub coords: Vec<VarId>,
    pub turn: VarId,
    pub carried: Vec<Carried>,
}

pub struct Carried {
    /// Has the variable's value before each turn, and after the last.
    pub history: TensorId,
    /// The load from the history that stands for the variable within a turn.
    pub current: Expr,
    pub first: Expr,
    pub next: Expr,
}

/// How a scratch tensor is computed.
#[derive(Clone)]
pub enum Definition {
    /// Its subscripts are the stage's first coordinates.
    Reduction(Stage),
    History(Rc<Loop>),
    /// By the grids that the spec has for it.
    Written(Vec<Draft>),
}

/// What two copies of one reduction have in common.
#[derive(PartialEq, Eq, Hash)]
pub struct Key {
    combine: Combine,
    extents: [Vec<Expr>; 2],
    terms: [Vec<Expr>; 2],
}

impl Stage {
    pub fn values(&self) -> impl Iterator<Item = &Expr> {
        self.guards.iter().chain(&self.place.subscripts).chain(&self.factors)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.guards.iter_mut().chain(&mut self.place.subscripts).chain(&mut self.factors)
    }

    /// The coordinates that a reduction combines over.
    pub fn summed(&self) -> &[VarId] {
        &self.coords[self.place.subscripts.len()..]
    }

    /// The product of the factors, as an expression over values.
    pub fn term(&self) -> Expr {
        self.factors.iter().cloned().reduce(|a, b| a * b).unwrap_or(1.into())
    }
}

impl Loop {
    pub fn values(&self) -> impl Iterator<Item = &Expr> {
        self.carried.iter().flat_map(|carried| [&carried.first, &carried.next])
    }
}

impl Graph<'_> {
    /// Declares a scratch tensor, and does not allocate it.
    pub fn scratch(&mut self, name: &str, elem: Elem, dims: Vec<Dim>) -> TensorId {
        let role = Role::Fresh { like: None, fill: None };
        self.op.tensors.push(Tensor { name: name.to_owned(), elem, dims, role });
        TensorId(self.op.tensors.len() - 1)
    }

    /// The shape of a tensor with an element for each point of some coordinates.
    pub fn shape(&self, at: Location, coords: &[VarId]) -> Result<Vec<Dim>, Unsupported> {
        let dim = |&id: &VarId| match self.coordinate(id).ty {
            Type::Pack(pack) => Dim::Pack(pack),
            _ => Dim::Size(self.count(id)),
        };
        let dims: Vec<_> = coords.iter().map(dim).collect();
        match dims.iter().filter(|dim| matches!(dim, Dim::Pack(_))).count() {
            0 | 1 => Ok(dims),
            _ => Err(Unsupported::new(at, "this value depends on two packs", "name the dimensions of one of them")),
        }
    }

    pub fn points(&self, coords: &[VarId]) -> Vec<Expr> {
        coords.iter().map(|&id| self.at(id)).collect()
    }

    /// What a stage gives when it combines over its own coordinates alone, whatever its place. It is a load from a
    /// scratch tensor, which has a dimension for each other coordinate that the stage uses.
    pub fn reduce(&mut self, name: &str, stage: Stage) -> Result<Expr, Unsupported> {
        let used = self.coords_of(stage.guards.iter().chain(&stage.factors));
        let outer: Vec<_> = used.into_iter().filter(|id| !stage.coords.contains(id)).collect();
        let (at, ty, coords) = (stage.at, stage.term().ty, [&outer[..], &stage.coords].concat());

        let mut terms = [stage.guards.clone(), stage.factors.clone()];
        let marker = |(n, &id): (usize, &VarId)| (id, Expr::var(VarId(FIRST_MARKER + n), self.at(id).ty));
        let markers = coords.iter().enumerate().map(marker).collect();
        self.substitute(terms.iter_mut().flatten(), markers);
        let extents = [&outer, &stage.coords].map(|ids| ids.iter().map(|&id| self.extent(id)).collect());
        let key = Key { combine: stage.combine, extents, terms };

        let tensor = match self.reductions.get(&key) {
            Some(tensor) => *tensor,
            None => {
                let dims = self.shape(at, &outer)?;
                let exact =
                    if let ([], [only]) = (&stage.coords[..], &stage.factors[..]) { self.storage(only) } else { None };
                let tensor = self.scratch(name, exact.unwrap_or(holder(&ty)), dims);
                let place = element(tensor, self.points(&outer));
                let like = self.input_at(&place.subscripts, &stage.factors);
                self.op.tensors[tensor.0].role = Role::Fresh { like, fill: None };
                self.definitions.insert(tensor, Definition::Reduction(Stage { coords, place, ..stage }));
                self.reductions.insert(key, tensor);
                tensor
            }
        };
        let value = self.load(at, element(tensor, self.points(&outer)));
        Ok(self.restored(value, &ty))
    }

    /// A required input of several dimensions that some values load with these subscripts.
    fn input_at(&self, subscripts: &[Expr], values: &[Expr]) -> Option<TensorId> {
        self.reach(values).iter().find_map(|(_, operation)| {
            let place =
                self.source(operation).filter(|place| place.subscripts == subscripts && subscripts.len() > 1)?;
            Some(place.view.tensor).filter(|tensor| self.op.tensors[tensor.0].role == Role::Input { optional: false })
        })
    }

    /// A value as a load from scratch memory, so that it is computed only once.
    pub fn keep(&mut self, name: &str, at: Location, value: Expr) -> Result<Expr, Unsupported> {
        let (coords, guards, place) = (Vec::new(), Vec::new(), element(TensorId(0), Vec::new()));
        self.reduce(name, Stage { at, coords, guards, place, combine: Combine::Add, factors: vec![value] })
    }

    /// Makes each use of a reduction compute it, given a load of its results.
    pub fn inline(&mut self, load: &Expr) {
        if let Some(tensor) = self.source(load).map(|place| place.view.tensor)
            && let Some(Definition::Reduction(stage)) = self.definitions.get(&tensor)
        {
            self.inlined.insert(tensor, stage.clone());
        }
    }

    /// Whether each use of a tensor's element computes it again.
    pub fn is_recomputed(&self, tensor: TensorId) -> bool {
        // Otherwise it is another name for a tensor that is in memory.
        let computes = |stage: &Stage| stage.combine == Combine::Store || !stage.summed().is_empty();
        self.inlined.get(&tensor).is_some_and(computes)
    }

    /// The element type that a load or a cast holds a value to.
    pub fn storage(&self, value: &Expr) -> Option<Elem> {
        let operation = self.operation(value);
        match (&operation.kind, &operation.ty) {
            (ExprKind::Cast(_), Type::Value(elem)) => Some(elem.clone()),
            (ExprKind::Select(_, value, zero) | ExprKind::Select(_, zero, value), _) if zero.is_zero() => {
                self.storage(value)
            }
            (ExprKind::Load(_, Some(outside)), _) if !outside.is_zero() => None,
            _ => self.source(value).map(|place| self.op.tensors[place.view.tensor.0].elem.clone()),
        }
    }

    /// A value as a tensor can hold it.
    pub fn storable(&mut self, value: Expr) -> Expr {
        if value.ty == Type::Index { self.value(value.cast(Type::I64)) } else { value }
    }

    /// The opposite of [`Self::storable`], for a value that had this type.
    pub fn restored(&mut self, value: Expr, ty: &Type) -> Expr {
        if *ty == Type::Index { self.value(value.cast(Type::Index)) } else { value }
    }

    /// The tensors that a definition loads from.
    pub fn operands(&self, definition: &Definition) -> BTreeSet<TensorId> {
        match definition {
            Definition::Reduction(stage) => self.tensors_of(stage.values()),
            Definition::History(repeated) => self.tensors_of(repeated.values()),
            Definition::Written(drafts) => drafts.iter().flat_map(|draft| self.loaded(draft)).collect(),
        }
    }

    /// The tensors that a grid loads from.
    pub fn loaded(&self, draft: &Draft) -> BTreeSet<TensorId> {
        let mut found = BTreeSet::new();
        self.walk_body(&draft.body, &mut |expr| found.extend(self.source(expr).map(|place| place.view.tensor)));
        found
    }

    /// Some tensors, and all that they are computed from.
    pub fn ancestors(&self, tensors: BTreeSet<TensorId>) -> BTreeSet<TensorId> {
        let (mut found, mut pending) = (BTreeSet::new(), Vec::from_iter(tensors));
        while let Some(tensor) = pending.pop() {
            if found.insert(tensor) {
                pending.extend(self.definitions.get(&tensor).into_iter().flat_map(|own| self.operands(own)));
            }
        }
        found
    }
}
