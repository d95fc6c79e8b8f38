//! Runs stages as a gather: a grid over the elements of their tensor, in which each adds up all that reaches it.

use std::collections::BTreeSet;

use gk_ir::{Binary, Dim, Expr, ExprKind, Reduction, Step, Stmt, Term, VarId};

use super::Unsupported;
use super::graph::Graph;
use super::solve::{Pivot, Solution};
use super::sort::Sorts;
use super::spell::Block;
use super::stage::{Combine, Stage};
use crate::passes::draft::{Draft, Place, axis};
use crate::passes::polynomial::Polynomial;

/// What an element holds before anything is added to it.
#[derive(Clone)]
pub enum Start {
    Literal(Expr),
    Stored,
}

impl Graph<'_> {
    /// The stages must all have one view. With no `start`, the elements start from zero.
    pub fn gather(&mut self, stages: &[Stage], start: Option<Start>) -> Result<(), Unsupported> {
        self.provide(self.tensors_of(stages.iter().flat_map(Stage::values)))?;
        let (at, (stages, element, place)) = (&stages[0].at, self.by_digits(stages));
        let [outer, inner] = [Pivot::Outermost, Pivot::Innermost]
            .map(|pivot| stages.iter().map(|stage| self.solve(stage, &element, pivot)).collect::<Vec<_>>());
        let [outer_terms, inner_terms] = [&outer, &inner].map(|solutions| self.terms(solutions));
        if outer_terms == inner_terms {
            return self.launch_gather(outer, &element, &place, start);
        }
        let [first, second] = [outer, inner]
            .map(|solutions| self.collect(|graph| graph.launch_gather(solutions, &element, &place, start.clone())));
        let is_shorter = Expr::binary(Binary::Le, outer_terms.expr(), inner_terms.expr());
        self.steps.push(Step::If(*at, is_shorter, first.0, second.0));
        first.1.and(second.1)
    }

    /// The coordinates of a gather, the element that they reach, and stages with one subscript for each of them. There is
    /// one for each dimension, or two where every stage has a subscript such as `g * C + c`, with `c in C`.
    fn by_digits(&mut self, stages: &[Stage]) -> (Vec<Stage>, Vec<VarId>, Place) {
        let (mut split, mut element, mut place) = (stages.to_vec(), Vec::new(), stages[0].place.clone());
        split.iter_mut().for_each(|stage| stage.place.subscripts.clear());
        for (position, dim) in self.op.tensors[place.view.tensor.0].dims.clone().into_iter().enumerate() {
            let subscripts = || stages.iter().map(|stage| &stage.place.subscripts[position]);
            let digits: Option<Vec<_>> = subscripts().map(|subscript| self.digits(subscript)).collect();
            let extents = |digits: &[VarId; 2]| digits.map(|id| self.extent(id));
            if let Some(digits) = digits.filter(|all| all.iter().all(|own| extents(own) == extents(&all[0]))) {
                split.iter_mut().zip(&digits).for_each(|(stage, own)| stage.place.subscripts.extend(self.points(own)));
                let [high, low] = digits[0].map(|id| self.twin(id));
                place.subscripts[position] = self.value(self.at(high) * self.extent(low) + self.at(low));
                element.extend([high, low]);
            } else {
                split.iter_mut().zip(subscripts()).for_each(|(stage, own)| stage.place.subscripts.push(own.clone()));
                let id = self.along_like(&place.subscripts[position], dim);
                place.subscripts[position] = self.at(id);
                element.push(id);
            }
        }
        (split, element, place)
    }

    /// The two coordinates of a subscript such as `g * C + c`, with `c in C`.
    pub(super) fn digits(&self, subscript: &Expr) -> Option<[VarId; 2]> {
        let [a, b] = Vec::from_iter(self.coords_of([subscript]))[..] else { return None };
        let joined = |&[high, low]: &[VarId; 2]| Polynomial::of(&(self.at(high) * self.extent(low) + self.at(low)));
        [[a, b], [b, a]].into_iter().find(|digits| joined(digits) == Polynomial::of(subscript))
    }

    /// A new coordinate along a dimension, which is named after a subscript of that, or else after its size.
    pub fn along_like(&mut self, subscript: &Expr, dim: Dim) -> VarId {
        match self.as_coordinate(subscript) {
            // A scratch tensor's size says that it is not negative, which hides that it is this extent.
            Some(id) if self.shape(self.op.at, &[id]).is_ok_and(|own| own[0] == dim) => self.twin(id),
            Some(id) => self.along(&self.coordinate(id).name.clone(), dim),
            None => {
                let size = dim.var().map_or("at".to_owned(), |size| self.op.vars[size.0].name.to_lowercase());
                self.along(&size, dim)
            }
        }
    }

    /// A new coordinate like another.
    pub fn twin(&mut self, id: VarId) -> VarId {
        let (name, extent) = (self.coordinate(id).name.clone(), self.extent(id));
        let dim = if let ExprKind::Volume(pack) = extent.kind { Dim::Pack(pack) } else { Dim::Size(extent) };
        self.along(&name, dim)
    }

    /// How many terms each element looks at. A `dot` skips those that a step rules out, by phases.
    fn terms(&self, solutions: &[Solution]) -> Polynomial {
        let extents =
            |stage: &Stage| stage.coords.iter().map(|&id| Polynomial::of(&self.extent(id))).collect::<Vec<_>>();
        let product = |Solution { stage, steps, .. }: &Solution| {
            let all = extents(stage).iter().fold(Polynomial::from(1), |a, b| a.times(b));
            let steps = steps.iter().filter(|_| stage.factors.len() == 2 && !stage.coords.is_empty());
            let divisors = steps.map(|step| Polynomial::apply(Binary::Max, &Polynomial::of(step), &1.into()));
            divisors.fold(all, |all, step| Polynomial::apply(Binary::CeilDiv, &all, &step))
        };
        solutions.iter().fold(0.into(), |sum: Polynomial, solution| sum.plus(&product(solution)))
    }

    fn launch_gather(
        &mut self,
        solutions: Vec<Solution>,
        element: &[VarId],
        place: &Place,
        start: Option<Start>,
    ) -> Result<(), Unsupported> {
        let (mut stages, mut sorts) = (Vec::new(), Sorts::default());
        for Solution { stage, unsolved, conditions, .. } in solutions {
            for condition in conditions {
                if !self.steps.contains(&condition) {
                    self.steps.push(condition);
                }
            }
            stages.push(self.sorted(stage, &unsolved, element, &mut sorts)?);
        }
        let at = stages[0].at;
        let mut block = Block::new(at);
        let axes = self.tiling(&stages, element).into_iter().filter(|(coords, _)| !coords.is_empty());
        let axes = axes.map(|(coords, blocked)| axis(self.declare(&mut block, &coords), blocked)).collect();

        let start = start.map(|start| match start {
            Start::Literal(value) => value,
            Start::Stored => self.load(at, place.clone()),
        });
        let dims = place.subscripts.iter().zip(self.op.tensors[place.view.tensor.0].dims.clone());
        let inside: Vec<_> = dims
            .filter_map(|(subscript, dim)| match dim {
                Dim::Size(size) if self.as_coordinate(subscript).is_none() => {
                    Some(Expr::binary(Binary::In, subscript.clone(), size))
                }
                _ => None,
            })
            .collect();
        stages.iter_mut().for_each(|stage| stage.guards.retain(|guard| !inside.contains(guard)));
        let totals: Vec<_> = stages.into_iter().map(|stage| self.total(&mut block, stage)).collect();
        let total = start.into_iter().chain(totals).reduce(|a, b| self.value(a + b)).unwrap_or(0.into());
        self.mask(&mut block, &inside, |graph, block| graph.store(block, place, total));
        self.launch(Draft { axes, ..Draft::new(at, Vec::new(), block.body) });
        Ok(())
    }

    /// The grid's axes. For a `dot`, those are the coordinates that both factors use, the rows and the columns.
    fn tiling(&self, stages: &[Stage], element: &[VarId]) -> Vec<(Vec<VarId>, bool)> {
        let is_dot = |stage: &&Stage| stage.factors.len() == 2 && !stage.coords.is_empty();
        let Some(dot) = stages.iter().rfind(is_dot) else { return vec![(element.into(), true)] };
        let [left, right] = [0, 1].map(|side| self.coords_of([&dot.factors[side]]));
        // One that is taken apart, as a channel is into its group and its place there, holds rows or columns too.
        let mut cut = BTreeSet::new();
        for (_, operation) in self.reach(&dot.factors) {
            self.walk(&operation, &mut |expr| {
                if let ExprKind::Binary(Binary::Rem, whole, _) = &expr.kind {
                    cut.extend(self.as_coordinate(whole));
                }
            });
        }
        let those = |test: &dyn Fn(&VarId) -> bool| element.iter().copied().filter(test).collect();
        vec![
            (those(&|id| left.contains(id) && right.contains(id) && !cut.contains(id)), false),
            (those(&|id| left.contains(id) && right.contains(id) && cut.contains(id)), true),
            (those(&|id| !right.contains(id)), true),
            (those(&|id| !left.contains(id) && right.contains(id)), true),
        ]
    }

    /// What a stage gives to an element, as a value. The reduction for it is added to the block.
    pub(super) fn total(&mut self, block: &mut Block, mut stage: Stage) -> Expr {
        let (mut guards, outside): (Vec<_>, Vec<_>) =
            std::mem::take(&mut stage.guards).into_iter().partition(|guard| self.depends_on(guard, &stage.coords));
        if stage.coords.is_empty() {
            let term = self.value(stage.term());
            let term = self.storable(term);
            return self.guarded(outside, term);
        }
        let mut limits = Vec::new();
        for &id in stage.coords.iter().filter(|_| stage.factors.len() == 1) {
            let limit = |guard: &Expr| match &guard.kind {
                ExprKind::Binary(Binary::Lt, a, b) if **a == self.at(id) && !self.depends_on(b, &stage.coords) => {
                    Some((**b).clone())
                }
                _ => None,
            };
            let own: Vec<_> = guards.iter().filter_map(limit).collect();
            guards.retain(|guard| limit(guard).is_none());
            let least = |extent| own.into_iter().fold(extent, |a, b| Expr::binary(Binary::Min, b, a));
            limits.push(self.coordinate(id).extent.clone().map(least).map(|extent| self.spell_one(block, extent)));
        }
        let mut inner = block.inner();
        inner.at = stage.at;
        let mut coords = self.declare(&mut inner, &stage.coords);
        for (extent, limit) in coords.iter_mut().map(|coord| &mut coord.extent).zip(limits) {
            *extent = limit;
        }
        let factors = self.guard_factors(&stage.factors, &guards);
        let mut factors = self.spell(&mut inner, &factors).into_iter();
        let (first, second) = (factors.next().unwrap_or(0.into()), factors.next());
        let term = match (stage.combine, second) {
            (_, Some(second)) => Term::Dot(first, second),
            (Combine::Max, _) => Term::Max(first),
            (Combine::Min, _) => Term::Min(first),
            _ => Term::Sum(first),
        };
        let total = self.op.declare("total", stage.term().ty, false);
        block.body.push(Stmt::Reduce(stage.at, total, Reduction { coords, body: inner.body, term }));
        let total = self.storable(self.var(total));
        self.guarded(outside, total)
    }

    /// Puts each guard on every factor that has its coordinates, so that neither brings in a NaN that it rules out.
    fn guard_factors(&mut self, factors: &[Expr], guards: &[Expr]) -> Vec<Expr> {
        let used: Vec<BTreeSet<_>> = factors.iter().map(|factor| self.coords_of([factor])).collect();
        let mut own = vec![Vec::new(); factors.len()];
        for guard in guards {
            let needed = self.coords_of([guard]);
            let lacking: Vec<_> = used.iter().map(|used| needed.difference(used).count()).collect();
            let nearest = (0..factors.len()).min_by_key(|&side| lacking[side]);
            let sides = (0..factors.len()).filter(|&side| lacking[side] == 0 || Some(side) == nearest);
            sides.for_each(|side| own[side].push(guard.clone()));
        }
        factors.iter().zip(own).map(|(factor, guards)| self.guarded(guards, factor.clone())).collect()
    }
}
