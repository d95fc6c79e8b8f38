//! Grids and reductions, and the coordinates that they and loops run over.

use gk_ir::{Axis, Coord, Expr, Grid, GridId, Reduction, Step, Stmt, Term, Type, VarId};

use super::access::Accesses;
use super::convert::Unified;
use super::operator::Domain;
use super::scope::{Fence, Role};
use super::value::{Scalar, Value};
use super::{Checked, Checker, Place, all, race};
use crate::diagnostic::Error;
use crate::source::Span;
use crate::syntax::{self, Binder, Block, Range, Reducer};

impl Checker<'_> {
    pub fn grid(&mut self, axes: &[syntax::Axis], body: &Block, head: Span) -> Checked<()> {
        self.require_effects(head, "a grid")?;
        let mistakes = self.mistakes.get();
        self.first_local = VarId(self.op.vars.len());
        let sizes = all(axes.iter().map(|axis| self.block_size(axis)));
        let (coords, body, ()) = self.over(axes.iter().map(|axis| &axis.range), None, |checker| checker.block(body));
        let Accesses { views, list: accesses, mut spans, stores, additions, scans, .. } =
            std::mem::take(&mut self.accesses);
        self.stored.extend(stores.into_keys());

        let (mut coords, sizes) = (coords?.into_iter(), sizes?);
        let tunes = self.tunes_of(&sizes, head)?;
        let axes = axes.iter().zip(sizes).map(|(axis, by)| Axis {
            coords: coords.by_ref().take(axis.range.pattern.binders.len()).collect(),
            blocked: axis.blocked,
            by,
        });
        let at = self.location(head);
        let (axes, captures, accumulated) = (axes.collect(), Vec::new(), Vec::new());
        let mut grid =
            Grid { at, axes, tunes, captures, views, accumulated, scans, regrouped: None, sweep: None, accesses, body };
        if self.mistakes.get() == mistakes {
            self.make_integers_exact(&mut grid);
            self.check_updates(&mut grid, &additions, &mut spans);
            self.pass_integers(&mut grid);
            self.hoist_floats(&mut grid);
        } else {
            grid.accumulated = additions.iter().map(|&id| grid.tensor(id)).collect();
        }
        grid.find_captures();
        for (access, coord) in race::ignored_coordinates(&grid, &self.op.vars) {
            let name = &self.op.vars[coord.0].name;
            let error = Error::new(spans[access.0], format!("every value of `{name}` stores to the same element"));
            self.report(
                error.hint(format!("use `{name}` in a subscript, reduce over it with `sum`, or add with `+=`")),
            );
        }
        self.steps.push(Step::Launch(GridId(self.op.grids.len())));
        self.op.grids.push(grid);
        Ok(())
    }

    pub fn nested_grid(&mut self, axes: &[syntax::Axis], body: &Block, head: Span) -> Checked<()> {
        self.require_effects(head, "a grid")?;
        let ranges = axes.iter().map(|axis| &axis.range);
        let (coords, body, ()) = self.over(ranges, Some(Fence::Grid), |checker| checker.block(body));
        if let Some(by) = axes.iter().find_map(|axis| axis.by.as_ref()) {
            return self.fail(by.span, "a nested grid has no block size", "remove `by` and this size");
        }
        let at = self.location(head);
        self.push_block(Stmt::Grid(at, coords?, body), head)
    }

    /// Declares a variable for the reduction, ahead of the statement that it is in.
    pub fn reduction(&mut self, reducer: Reducer, ranges: &[Range], body: &Block, span: Span) -> Checked<Scalar> {
        self.require_grid(span, "a reduction")?;
        if let Some(range) = self.over_array(ranges) {
            return self.unrolled_reduction(reducer, range, body);
        }
        let (coords, body, term) =
            self.over(ranges.iter(), Some(Fence::Expression), |checker| checker.term(reducer, body));
        let (coords, (term, ty, adaptive)) = (coords?, term?);
        self.require_domain(&ty, Domain::Numbers, span)?;
        let name = match reducer {
            Reducer::Dot | Reducer::Sum => "total",
            Reducer::Max => "greatest",
            Reducer::Min => "least",
        };
        let (at, id) = (self.location(span), self.new_var(name, ty.clone(), false));
        self.push_block(Stmt::Reduce(at, id, Reduction { coords, body, term }), span)?;
        Ok(Scalar::held_in(id, ty, adaptive))
    }

    /// A reduction's term, its type, and whether that adapts.
    pub fn term(&mut self, reducer: Reducer, body: &Block) -> Checked<(Term, Type, bool)> {
        let combine = match reducer {
            Reducer::Sum => Term::Sum,
            Reducer::Max => Term::Max,
            Reducer::Min => Term::Min,
            Reducer::Dot => {
                let [a, b] = self.results(body, "a `dot` ends in its two factors, with a comma between them")?;
                let (left, right) = (self.scalar(a), self.scalar(b));
                let Unified { left, right, ty, adaptive } = self.unify((left?, a.span), (right?, b.span))?;
                return Ok((Term::Dot(left, right), ty, adaptive));
            }
        };
        let [term] = self.results(body, "a reduction ends in its term, with no `;`")?;
        let Scalar { expr, adaptive } = self.scalar(term)?;
        let ty = self.type_of(&expr);
        Ok((combine(expr), ty, adaptive))
    }

    /// Checks the extents where it stands, and then `inside` in a grid block that has the coordinates.
    pub fn over<'b, T>(
        &mut self,
        ranges: impl Iterator<Item = &'b Range> + Clone,
        fence: Option<Fence>,
        inside: impl FnOnce(&mut Self) -> T,
    ) -> (Checked<Vec<Coord>>, Vec<Stmt>, T) {
        let binders: Vec<&Binder> = ranges.clone().flat_map(|range| &range.pattern.binders).collect();
        let known = self.scopes.too_early.len();
        let why = "an extent cannot use the coordinates beside it; nest another loop or grid";
        self.scopes.too_early.extend(binders.iter().map(|binder| (binder.name.text.clone(), why)));
        let mut extents = Vec::new();
        for Range { pattern, extent } in ranges {
            let value = self.expr(extent);
            extents.extend(self.destructure(pattern, value, extent.span).into_iter().map(|part| (part, extent.span)));
        }
        self.scopes.too_early.truncate(known);

        let few = binders.last().map_or(Ok(()), |last| self.limit_items(binders.len(), last.name.span, "coordinates"));
        self.scoped(fence, |checker| {
            let pairs = binders.into_iter().zip(extents);
            let coords = all(pairs.map(|(binder, (extent, span))| checker.coordinate(binder, few.and(extent), span)));
            let (body, result) = checker.at(Place::Grid, |checker| checker.collect_stmts(inside));
            (coords, body, result)
        })
    }

    fn coordinate(&mut self, binder: &Binder, extent: Checked<Value>, span: Span) -> Checked<Coord> {
        let name = &binder.name;
        let declared = extent.and_then(|extent| match (binder.spread, extent) {
            (true, Value::Pack(pack)) => {
                let id = self.new_var(&name.text, Type::Pack(pack), false);
                Ok((Coord { var: id, extent: None }, Value::PackCoord(id, pack)))
            }
            (true, other) => {
                let message =
                    format!("`..{}` runs over a pack, but its extent is {}", name.text, self.describe(&other));
                self.fail(name.span, message, "remove the `..`")
            }
            (false, Value::Pack(pack)) => {
                let message = format!("`{}` is a pack of any number of sizes", self.op.packs[pack.0]);
                self.fail(name.span, message, format!("write `..{}`", name.text))
            }
            (false, extent) => {
                let extent = self.convert(self.as_scalar(extent, span)?, &Type::Index, span)?;
                let id = self.new_var(&name.text, Type::Index, false);
                Ok((Coord { var: id, extent: Some(extent) }, Expr::var(id, Type::Index).into()))
            }
        });
        self.declare(name, declared.clone().map(|(_, value)| value), Role::Plain);
        declared.map(|(coord, _)| coord)
    }
}
