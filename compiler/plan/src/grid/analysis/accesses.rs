//! Proves each access safe, and writes its map.

use gk_ir::{AccessId, Location, ViewId};

use super::Pass;
use super::atoms::{Atoms, Node};
use super::form::Form;
use super::interval::Interval;
use super::place::Place;
use super::prover::Prover;
use crate::grid::{Affine, Condition, GridError, IndexMap, Shift, packs};

/// A store that can run.
pub(super) struct Site {
    pub at: Location,
    pub view: ViewId,
    pub subscripts: Vec<Form>,
    pub place: Place,
}

impl Pass<'_> {
    /// Follows an access, and gives its subscripts.
    pub(super) fn access(&mut self, id: AccessId, needs_proof: bool) -> Vec<Form> {
        let bound = self.bound;
        let access = &bound.grid.accesses[id.0];
        let outer = std::mem::replace(&mut self.at, access.at);
        let subscripts: Vec<_> = access.subscripts.iter().map(|subscript| self.expr(subscript)).collect();
        self.at = outer;
        let tensor = || bound.view_name(access.view).to_owned();
        let Some(shape) = bound.views[access.view.0].as_ref().map(|view| &view.layout.shape) else {
            self.fail(access.at, |at| GridError::Absent { at, tensor: tensor() });
            return subscripts;
        };

        let is_store = self.found.accesses[id.0].is_store;
        let indices: Vec<_> = subscripts.iter().map(|subscript| self.index_map(subscript)).collect();
        let is_masked = self.place.facts().next().is_some();
        let may_be_inside = is_masked
            && self.place.guards.iter().all(|guard| guard.is_mask)
            && indices.iter().all(|index| index.range.is_some())
            && runs_wherever_inside(&self.atoms, &self.place, &subscripts, shape);
        let escape = (needs_proof || may_be_inside).then(|| self.find_escape(&subscripts, &indices, shape)).flatten();
        if let Some((position, reach)) = escape.filter(|_| needs_proof) {
            let (dimension, size) = (self.declared_dimension(access.view, position), shape[position]);
            let reach = reach.ends().filter(|&ends| ends != (i64::MIN, i64::MAX));
            self.fail(access.at, |at| GridError::OutOfRange { at, tensor: tensor(), dimension, reach, size, is_store });
        }

        let map = &mut self.found.accesses[id.0];
        map.indices = indices;
        map.condition = match (is_masked, may_be_inside && escape.is_none()) {
            (false, _) => Condition::Always,
            (true, true) => Condition::Inside,
            (true, false) => Condition::Sometimes,
        };
        if is_store {
            let (subscripts, place) = (subscripts.clone(), self.place.clone());
            self.stores.push(Site { at: access.at, view: access.view, subscripts, place });
        }
        subscripts
    }

    /// The first subscript that is not proved to be in range where the guards hold, and its range there.
    fn find_escape(&self, subscripts: &[Form], indices: &[IndexMap], shape: &[i64]) -> Option<(usize, Interval)> {
        let mut doubtful = (0..shape.len())
            .filter(|&dim| !indices[dim].range.is_some_and(|(least, most)| 0 <= least && most < shape[dim]));
        doubtful.find_map(|dim| {
            let wanted = Interval::new(0, i128::from(shape[dim]) - 1);
            let range = Prover::new(&self.atoms, &self.place, self.place.facts()).range(&subscripts[dim], wanted);
            (!wanted.contains(range)).then_some((dim, range))
        })
    }

    /// The position of a subscript as the spec writes it, where a pack takes one place.
    fn declared_dimension(&self, view: ViewId, position: usize) -> usize {
        let tensor = &self.bound.op.tensors[self.bound.grid.views[view.0].tensor.0];
        let rank = self.bound.views[view.0].as_ref().map_or(0, |view| view.layout.shape.len());
        match packs::place(tensor) {
            Some((start, _)) if position >= start => (position + tensor.dims.len()).saturating_sub(rank).max(start),
            _ => position,
        }
    }

    fn index_map(&self, subscript: &Form) -> IndexMap {
        IndexMap { affine: self.affine(subscript), range: self.place.range(&self.atoms, subscript).ends() }
    }

    fn affine(&self, subscript: &Form) -> Option<Affine> {
        let atoms = &self.atoms;
        let mut affine = Affine { constant: subscript.constant.try_into().ok()?, ..Affine::default() };
        for &(atom, coefficient) in &subscript.terms {
            if let Node::Coord(var, _) = atoms.node(atom) {
                affine.terms.push((*var, coefficient.try_into().ok()?));
            }
        }
        affine.terms.sort_unstable();

        let rest = subscript.part(|atom, _| !matches!(atoms.node(atom), Node::Coord(..)));
        let depends_on = atoms.dependencies([&rest]);
        if !depends_on.is_subset(&atoms.unblocked) {
            return None;
        }
        match self.place.range(atoms, &rest).ends()? {
            (least, most) if least == most => affine.constant = affine.constant.checked_add(least)?,
            range => affine.shift = Some(Shift { range, depends_on: Vec::from_iter(depends_on) }),
        }
        Some(affine)
    }
}

/// Whether the guards of `place` hold at every point where `subscripts` are inside `shape`.
pub(super) fn runs_wherever_inside(atoms: &Atoms, place: &Place, subscripts: &[Form], shape: &[i64]) -> bool {
    let margins = subscripts
        .iter()
        .zip(shape)
        .flat_map(|(subscript, &size)| [subscript.clone(), Form::constant(size).minus(subscript).offset(-1)]);
    let inside: Vec<_> = margins.filter(|margin| atoms.estimate(margin).least < 0).collect();
    let mut prover = Prover::new(atoms, place, &inside);
    place.facts().all(|fact| inside.contains(fact) || prover.proves(fact))
}

/// Replaces two stores to one element, in the two branches of a condition, by one store outside it.
pub(super) fn join_branches(stores: &mut Vec<Site>) {
    for store in std::mem::take(stores) {
        let mut joined = store;
        joined.place.guards.retain(|guard| !guard.facts.is_empty());
        while let Some(twin) = stores.iter().position(|other| other.is_opposite(&joined)) {
            stores.remove(twin);
            joined.place.guards.pop();
        }
        stores.push(joined);
    }
}

impl Site {
    fn is_opposite(&self, other: &Self) -> bool {
        let (Some((last, outer)), Some((other_last, other_outer))) =
            (self.place.guards.split_last(), other.place.guards.split_last())
        else {
            return false;
        };
        (self.view, &self.subscripts, &self.place.coords, outer)
            == (other.view, &other.subscripts, &other.place.coords, other_outer)
            && last.condition == other_last.condition.not()
    }
}
