//! Runs stages as a gather: a grid over the elements of their tensor, in which each adds up all that reaches it.

use std::collections::BTreeSet;

use gk_ir::{Binary, Expr, ExprKind, Reduction, Step, Stmt, Term, VarId};

use super::Unsupported;
use super::graph::Graph;
use super::solve::{Pivot, Solution};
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
        let Stage { at, place, .. } = &stages[0];
        let dims = self.op.tensors[place.view.tensor.0].dims.clone();
        let along = |(subscript, dim)| match self.as_coordinate(subscript) {
            // A scratch tensor's size says that it is not negative, which hides that it is this extent.
            Some(id) if self.shape(*at, &[id]).is_ok_and(|own| own[0] == dim) => self.twin(id),
            Some(id) => self.along(&self.coordinate(id).name.clone(), dim),
            None => {
                let size = dim.var().map_or("at".to_owned(), |size| self.op.vars[size.0].name.to_lowercase());
                self.along(&size, dim)
            }
        };
        let element: Vec<_> = place.subscripts.iter().zip(dims).map(along).collect();

        let [outer, inner] = [Pivot::Outermost, Pivot::Innermost]
            .map(|pivot| stages.iter().map(|stage| self.solve(stage, &element, pivot)).collect::<Vec<_>>());
        let [outer_terms, inner_terms] = [&outer, &inner].map(|solutions| self.terms(solutions));
        if outer_terms == inner_terms {
            return self.launch_gather(outer, &element, start);
        }
        let [first, second] = [outer, inner]
            .map(|solutions| self.collect(|graph| graph.launch_gather(solutions, &element, start.clone())));
        let is_shorter = Expr::binary(Binary::Le, outer_terms.expr(), inner_terms.expr());
        self.steps.push(Step::If(*at, is_shorter, first.0, second.0));
        first.1.and(second.1)
    }

    /// A new coordinate like another.
    pub fn twin(&mut self, id: VarId) -> VarId {
        let (name, extent) = (self.coordinate(id).name.clone(), self.extent(id));
        let dim =
            if let ExprKind::Volume(pack) = extent.kind { gk_ir::Dim::Pack(pack) } else { gk_ir::Dim::Size(extent) };
        self.along(&name, dim)
    }

    /// How many terms each element looks at.
    fn terms(&self, solutions: &[Solution]) -> Polynomial {
        let extents =
            |stage: &Stage| stage.coords.iter().map(|&id| Polynomial::of(&self.extent(id))).collect::<Vec<_>>();
        let product =
            |solution: &Solution| extents(&solution.stage).iter().fold(Polynomial::from(1), |a, b| a.times(b));
        solutions.iter().fold(0.into(), |sum: Polynomial, solution| sum.plus(&product(solution)))
    }

    fn launch_gather(
        &mut self,
        solutions: Vec<Solution>,
        element: &[VarId],
        start: Option<Start>,
    ) -> Result<(), Unsupported> {
        let mut stages = Vec::new();
        for Solution { stage, unsolved, conditions, .. } in solutions {
            for condition in conditions {
                if !self.steps.contains(&condition) {
                    self.steps.push(condition);
                }
            }
            stages.push(if unsolved.is_empty() { stage } else { self.sorted(stage, &unsolved, element)? });
        }
        let (at, place) = (stages[0].at, Place { view: stages[0].place.view, subscripts: self.points(element) });
        let mut block = Block::new(at);
        let axes = self.tiling(&stages, element).into_iter().filter(|(coords, _)| !coords.is_empty());
        let axes = axes.map(|(coords, blocked)| axis(self.declare(&mut block, &coords), blocked)).collect();

        let start = start.map(|start| match start {
            Start::Literal(value) => value,
            Start::Stored => self.load(at, place.clone()),
        });
        let totals: Vec<_> = stages.into_iter().map(|stage| self.total(&mut block, stage)).collect();
        let total = start.into_iter().chain(totals).reduce(|a, b| self.value(a + b)).unwrap_or(0.into());
        self.store(&mut block, &place, total);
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
    fn total(&mut self, block: &mut Block, mut stage: Stage) -> Expr {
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
            let extent = own.into_iter().fold(self.extent(id), |a, b| Expr::binary(Binary::Min, b, a));
            limits.push(self.spell_one(block, extent));
        }
        let mut inner = block.inner();
        inner.at = stage.at;
        let mut coords = self.declare(&mut inner, &stage.coords);
        for (extent, limit) in coords.iter_mut().map(|coord| &mut coord.extent).zip(limits) {
            *extent = extent.is_some().then_some(limit);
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
