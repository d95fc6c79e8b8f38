//! A bound grid as the schedules see it: slots, scopes and sites.

use std::collections::{HashMap, HashSet};

use gk_ir::{AccessId, Binary, Coord, DType, Expr, ExprKind, Stmt, Type, VarId, ViewId};
use half::{bf16, f16};

use super::linear::{Linear, Slot};
use super::strided::{Dim, Strided};
use super::tiling::Axis;
use super::{Buffer, Planner, Target, cdiv, product};
use crate::costs::Costs;
use crate::grid::{Analysis, Bound, Condition};

/// Sizes that index integers of 32 bits can hold, with room for a tile's tail.
pub const NARROW: i64 = (1 << 31) - (1 << 20);

#[derive(Clone)]
pub struct Problem<'a> {
    pub bound: &'a Bound<'a>,
    pub analysis: &'a Analysis,
    pub cuda: &'a str,
    pub target: &'a Target,
    pub costs: &'a Costs,
    pub promotes: bool,
    /// The label of the only plan that is wanted.
    pub sought: Option<&'a String>,
    pub slots: Vec<SlotInfo>,
    /// The grid, then each loop, reduction and nested grid in the order written.
    pub scopes: Vec<Scope<'a>>,
    /// By access.
    pub sites: Vec<Site>,
    pub shifts: Vec<Shift>,
    /// Whether index integers have 32 bits.
    pub narrow: bool,
    /// The scope of the grid's sweep.
    pub sweep: Option<usize>,
    /// The problem that this one is the [`Self::flattened`] form of.
    pub whole: Option<&'a Problem<'a>>,
    coordinates: HashMap<VarId, Slot>,
    /// The value of each `let`.
    lets: HashMap<VarId, &'a Expr>,
}

#[derive(Clone)]
pub struct SlotInfo {
    pub name: String,
    pub range: (i64, i64),
    /// Whether it is a coordinate that always has its whole range.
    fixed: bool,
    /// The slot that holds its extent, if it is a coordinate that does not.
    given: Option<Slot>,
    /// The sites of the loads that such an extent is computed from.
    pub sources: Vec<usize>,
    /// The coordinates that its extent, or as a shift its value, depends on.
    pub depends_on: Vec<Slot>,
    /// The coordinate and the divisor, if it is their quotient.
    pub quotient: Option<(Slot, i64)>,
}

#[derive(Clone)]
pub struct Scope<'a> {
    /// `None` for the grid.
    pub stmt: Option<&'a Stmt>,
    /// The scopes round it, the grid first.
    pub around: Vec<usize>,
    /// Its coordinates, outermost first.
    pub slots: Vec<Slot>,
    /// Whether it is directly in the grid's body, and its extents can be found before that body runs.
    pub at_top: bool,
}

#[derive(Clone)]
pub struct Site {
    pub view: ViewId,
    pub is_store: bool,
    pub condition: Condition,
    /// The scopes around it, outermost first, without the grid.
    pub scopes: Vec<usize>,
    /// A load's `else` value as the bits of an element, if it is a literal that one can hold.
    pub fill: Option<u64>,
    /// Its access map, if that is affine.
    pub strided: Option<Strided>,
    /// That of a load which is affine only in quotients of coordinates. Nothing but a footprint can use it.
    divided: Option<Strided>,
}

impl Site {
    /// The elements that a footprint can hold.
    pub fn memory(&self) -> Option<&Strided> {
        self.strided.as_ref().or(self.divided.as_ref())
    }
}

/// A slot for the part of a subscript that is not affine.
#[derive(Clone)]
pub struct Shift {
    pub slot: Slot,
    pub site: usize,
    pub dimension: usize,
    pub affine: Linear,
    /// The sites of the loads that it is computed from.
    pub sources: Vec<usize>,
}

/// Where a statement is.
#[derive(Clone, Default)]
struct Place {
    scopes: Vec<usize>,
    conditional: bool,
    /// Whether a `gk::Probe`, which passes masks but no other condition, can miss it.
    hidden: bool,
}

impl<'a> Problem<'a> {
    /// `None` if the grid, or its sweep, has no points.
    pub fn new(bound: &'a Bound<'a>, analysis: &'a Analysis, cuda: &'a str, planner: &Planner<'a>) -> Option<Self> {
        let site = |(access, map): (&gk_ir::Access, &crate::grid::AccessMap)| Site {
            view: access.view,
            is_store: map.is_store,
            condition: map.condition,
            scopes: Vec::new(),
            fill: None,
            strided: None,
            divided: None,
        };
        let mut problem = Self {
            bound,
            analysis,
            cuda,
            target: planner.target,
            costs: planner.costs,
            promotes: planner.promotes,
            sought: planner.familiar.first().filter(|_| planner.seeks),
            slots: Vec::new(),
            scopes: Vec::new(),
            sites: bound.grid.accesses.iter().zip(&analysis.accesses).map(site).collect(),
            shifts: Vec::new(),
            narrow: analysis.narrow,
            sweep: None,
            whole: None,
            coordinates: HashMap::new(),
            lets: HashMap::new(),
        };
        problem.add_scope(None, &bound.grid.coords().cloned().collect::<Vec<_>>(), false);
        if problem.points(0) == 0 {
            return None;
        }
        problem.add_statements(&bound.grid.body, &Place::default());
        problem.narrow &= (0..problem.scopes.len()).all(|scope| problem.points(scope) < NARROW);
        problem.sweep = problem.scopes.iter().position(|s| s.stmt.is_some_and(|s| bound.grid.sweep_at(s).is_some()));
        problem.sweep.is_none_or(|sweep| problem.points(sweep) > 0).then_some(problem)
    }

    fn add_slot(&mut self, name: String, range: (i64, i64), depends_on: &[VarId]) -> Slot {
        let depends_on = self.slots_of(depends_on);
        self.slots.push(SlotInfo {
            name,
            range,
            fixed: false,
            given: None,
            sources: Vec::new(),
            depends_on,
            quotient: None,
        });
        self.slots.len() - 1
    }

    /// Adds a coordinate that a schedule has of its own.
    pub fn add_coordinate(&mut self, extent: i64) -> Slot {
        let slot = self.add_slot(String::new(), (0, extent - 1), &[]);
        self.slots[slot].fixed = true;
        slot
    }

    fn add_scope(&mut self, stmt: Option<&'a Stmt>, coords: &[Coord], at_top: bool) {
        let mut scope = Scope { stmt, around: Vec::new(), slots: Vec::new(), at_top };
        for coord in coords {
            let name =
                self.bound.op.vars.get(coord.var.0).map_or(format!("d{}", scope.slots.len()), |v| v.name.clone());
            // A scope that never runs has no extents.
            let extent = self.analysis.extents[coord.var.0].as_ref();
            let (most, fixed) = extent.map_or((0, true), |extent| (extent.most, extent.fixed));
            let slot = self.add_slot(name, (0, most - 1), extent.map_or(&[], |extent| &extent.depends_on));
            self.slots[slot].fixed = fixed;
            if !fixed {
                self.slots[slot].given = Some(self.add_slot(String::new(), (0, most), &[]));
                // Only the point schedule can wait for a load to tell it an extent.
                let is_sum = matches!(stmt, Some(stmt @ Stmt::Reduce(..)) if !stmt.is_dot());
                let sources = coord.extent.as_ref().and_then(|extent| self.sources(extent));
                scope.at_top &= most < NARROW && sources.as_ref().is_some_and(|sources| is_sum || sources.is_empty());
                self.slots[slot].sources = sources.unwrap_or_default();
            }
            self.coordinates.insert(coord.var, slot);
            scope.slots.push(slot);
        }
        self.scopes.push(scope);
    }

    fn add_statements(&mut self, body: &'a [Stmt], place: &Place) {
        for stmt in body {
            let mut inner = place.clone();
            if stmt.is_scope() {
                inner.scopes.push(self.scopes.len());
                self.add_scope(Some(stmt), stmt.coords(), place.scopes.is_empty() && !place.conditional);
                self.scopes[inner.scopes[place.scopes.len()]].around = [&[0], &place.scopes[..]].concat();
            }
            stmt.coords().iter().flat_map(|coord| &coord.extent).for_each(|extent| self.add_expr(extent, place));
            match stmt {
                Stmt::Let(_, var, value) => {
                    self.add_expr(value, place);
                    if !self.bound.op.vars[var.0].mutable {
                        self.lets.insert(*var, value);
                    }
                }
                Stmt::Assign(_, _, value) => self.add_expr(value, place),
                Stmt::Store(_, id, value) => {
                    self.add_expr(value, place);
                    self.add_site(*id, place);
                }
                Stmt::If(_, condition, then, otherwise) => {
                    self.add_expr(condition, place);
                    inner.conditional = true;
                    inner.hidden |= !otherwise.is_empty();
                    self.add_statements(then, &inner);
                    self.add_statements(otherwise, &inner);
                }
                Stmt::For(_, _, body) | Stmt::Grid(_, _, body) => self.add_statements(body, &inner),
                Stmt::Reduce(_, _, reduction) => {
                    self.add_statements(&reduction.body, &inner);
                    reduction.term.exprs().into_iter().for_each(|term| self.add_expr(term, &inner));
                }
            }
        }
    }

    fn add_expr(&mut self, expr: &Expr, place: &Place) {
        let lazy = match &expr.kind {
            ExprKind::Load(id, fallback) => {
                self.add_site(*id, place);
                let dtype = self.sites[id.0].memory().map(|memory| memory.dtype);
                self.sites[id.0].fill = fallback.as_ref().zip(dtype).and_then(|(value, dtype)| bits_of(value, dtype));
                false
            }
            ExprKind::Select(condition, ..) => !matches!(condition.kind, ExprKind::Present(_)),
            kind => matches!(kind, ExprKind::Binary(Binary::And | Binary::Or, ..)),
        };
        for (i, child) in expr.children().into_iter().enumerate() {
            self.add_expr(child, &Place { hidden: place.hidden || lazy && i > 0, ..place.clone() });
        }
    }

    fn add_site(&mut self, id: AccessId, place: &Place) {
        let bound = self.bound;
        bound.grid.accesses[id.0].subscripts.iter().for_each(|subscript| self.add_expr(subscript, place));
        self.sites[id.0].scopes = place.scopes.clone();
        let memory = self.strided(id, place.hidden);
        let is_affine = self.analysis.accesses[id.0].indices.iter().all(|index| index.affine.is_some());
        let site = &mut self.sites[id.0];
        *if is_affine { &mut site.strided } else { &mut site.divided } = memory;
    }

    /// The slot for a subscript, if that is a coordinate divided by a positive number.
    fn add_quotient(&mut self, subscript: &Expr) -> Option<Slot> {
        let ExprKind::Binary(Binary::Div, dividend, divisor) = &self.resolve(subscript).kind else { return None };
        let ExprKind::Var(var) = self.resolve(dividend).kind else { return None };
        let divisor = self.bound.evaluate(self.resolve(divisor), &[], self.target.sm)?;
        let of = *self.coordinates.get(&var).filter(|_| (1..NARROW).contains(&divisor))?;
        let slot = self.add_slot(String::new(), (0, self.slots[of].range.1 / divisor), &[]);
        (self.slots[slot].fixed, self.slots[slot].quotient) = (true, Some((of, divisor)));
        Some(slot)
    }

    fn strided(&mut self, id: AccessId, hidden: bool) -> Option<Strided> {
        let (map, access) = (&self.analysis.accesses[id.0], &self.bound.grid.accesses[id.0]);
        let layout = &self.bound.views[access.view.0].as_ref().filter(|_| map.condition != Condition::Never)?.layout;
        let (mut dims, mut shifts) = (Vec::new(), Vec::new());
        for (dimension, index) in map.indices.iter().enumerate() {
            let Some(affine) = &index.affine else {
                let slot = self.add_quotient(Some(&access.subscripts[dimension]).filter(|_| !map.is_store)?)?;
                dims.push(Dim::new(
                    layout.shape[dimension],
                    layout.strides[dimension],
                    Linear::of(slot),
                    self.slots[slot].range,
                ));
                continue;
            };
            let terms = affine.terms.iter().map(|&(var, coefficient)| (self.coordinates[&var], coefficient));
            let mut linear = Linear { constant: affine.constant, terms: terms.collect() };
            let (size, mut range) = (layout.shape[dimension], index.range?);
            if let Some(shift) = &affine.shift {
                let sources = self.sources(&access.subscripts[dimension]).filter(|_| !hidden)?;
                let mut own = shift.range;
                if !sources.is_empty() {
                    // See `gk::LoadedShift`.
                    let (low, high) = linear.range(|slot| self.slots[slot].range);
                    let (least, most) = ((-1_i64).checked_sub(high)?, size.checked_sub(low)?);
                    own = (own.0.max(least).min(most), own.1.max(least).min(most));
                    range = (low.checked_add(own.0)?, high.checked_add(own.1)?);
                }
                let slot = self.add_slot(String::new(), own, &shift.depends_on);
                shifts.push(Shift { slot, site: id.0, dimension, affine: linear.clone(), sources });
                linear.terms.push((slot, 1));
            }
            dims.push(Dim::new(size, layout.strides[dimension], linear, range));
        }
        let (name, buffer) = (format!("access {}", id.0), Buffer::View(access.view));
        let strided = Strided::new(name, buffer, layout.dtype, layout.misalignment.into(), dims)?;
        self.shifts.extend(shifts);
        Some(strided)
    }

    /// Whether an expression follows from coordinates and captures alone.
    pub fn reads_nothing(&self, expr: &Expr) -> bool {
        self.sources(expr).is_some_and(|sites| sites.is_empty())
    }

    /// The sites of the loads that an expression follows from. `None` if it also needs a reduction or a `var`.
    pub fn sources(&self, expr: &Expr) -> Option<Vec<usize>> {
        let (mut sites, mut seen, mut pending) = (Vec::new(), HashSet::new(), vec![expr]);
        while let Some(expr) = pending.pop() {
            pending.extend(expr.children());
            match expr.kind {
                ExprKind::Load(id, _) => {
                    sites.push(id.0);
                    pending.extend(&self.bound.grid.accesses[id.0].subscripts);
                }
                ExprKind::Var(var)
                    if self.coordinates.contains_key(&var) || self.bound.grid.captures.contains(&var) => {}
                ExprKind::Var(var) if seen.insert(var) => pending.push(self.lets.get(&var)?),
                _ => {}
            }
        }
        Some(sites)
    }

    /// The expression behind a chain of `let`s, and of casts that change nothing at these types.
    pub fn resolve<'e>(&'e self, mut expr: &'e Expr) -> &'e Expr {
        loop {
            expr = match (&expr.kind, &expr.ty) {
                (ExprKind::Var(var), _) if self.lets.contains_key(var) => self.lets[var],
                (ExprKind::Cast(inner), Type::Value(to))
                    if self.dtype(&inner.ty) == Some(to.resolve(&self.bound.types)) =>
                {
                    inner
                }
                _ => return expr,
            };
        }
    }

    /// The coordinates that an expression depends on.
    pub fn dependencies(&self, expr: &Expr) -> Vec<Slot> {
        let mut slots = Vec::new();
        expr.walk(&mut |inner| match inner.kind {
            ExprKind::Var(var) => {
                slots.extend(self.coordinates.get(&var));
                slots.extend(self.slots_of(&self.analysis.dependencies[var.0]));
            }
            ExprKind::Load(id, _) => {
                slots.extend(self.bound.grid.accesses[id.0].subscripts.iter().flat_map(|e| self.dependencies(e)));
            }
            _ => {}
        });
        slots
    }

    pub fn slots_of(&self, vars: &[VarId]) -> Vec<Slot> {
        vars.iter().filter_map(|var| self.coordinates.get(var).copied()).collect()
    }

    /// The type that a value is held in; `None` for an index integer.
    pub fn dtype(&self, ty: &Type) -> Option<DType> {
        match ty {
            Type::Value(elem) => Some(elem.resolve(&self.bound.types).acc()),
            _ => None,
        }
    }

    /// A coordinate's greatest extent.
    pub fn extent(&self, slot: Slot) -> i64 {
        self.slots[slot].range.1 + 1
    }

    pub fn is_fixed(&self, slot: Slot) -> bool {
        self.slots[slot].fixed
    }

    pub fn axis(&self, slot: Slot) -> Axis {
        Axis { given: self.slots[slot].given, ..Axis::new(slot, self.extent(slot)) }
    }

    /// A scope's coordinates that are not always zero, innermost first.
    pub fn moving(&self, scope: usize) -> Vec<Slot> {
        let slots = self.scopes[scope].slots.iter().rev().copied();
        slots.filter(|&slot| self.extent(slot) != 1 || !self.is_fixed(slot)).collect()
    }

    /// The grid's coordinates that are in a `block`.
    pub fn blocked(&self) -> Vec<Slot> {
        let coords = self.bound.grid.axes.iter().filter(|axis| axis.blocked).flat_map(|axis| &axis.coords);
        self.slots_of(&coords.map(|coord| coord.var).collect::<Vec<_>>())
    }

    /// The most points that a scope has.
    pub fn points(&self, scope: usize) -> i64 {
        product(self.scopes[scope].slots.iter().map(|&slot| self.extent(slot)))
    }

    /// How many points a loop or a reduction is expected to have. One that runs from a loaded offset to another has a
    /// share of the most, as the points that choose those offsets divide a list between them.
    pub fn turns(&self, scope: usize) -> f64 {
        self.expected(scope, self.points(scope)).min(1 << 20) as f64
    }

    /// That share of `most`.
    pub fn expected(&self, scope: usize, most: i64) -> i64 {
        let Scope { stmt, slots, .. } = &self.scopes[scope];
        let is_span = |(coord, _): &(&Coord, _)| coord.extent.as_ref().is_some_and(|extent| self.spans_offsets(extent));
        let spans = stmt.map_or(&[][..], Stmt::coords).iter().zip(slots).filter(is_span);
        let sharers = spans.flat_map(|(_, &slot)| &self.slots[slot].depends_on).map(|&slot| self.extent(slot));
        cdiv(most, product(sharers).max(1))
    }

    /// Whether an extent is at most the difference of two elements of one tensor.
    fn spans_offsets(&self, extent: &Expr) -> bool {
        let view = |expr| {
            let mut expr = self.resolve(expr);
            while let ExprKind::Cast(inner) | ExprKind::Binary(Binary::Min | Binary::Max, inner, _) = &expr.kind {
                expr = self.resolve(inner);
            }
            if let ExprKind::Load(id, _) = expr.kind { Some(self.sites[id.0].view) } else { None }
        };
        let (mut seen, mut pending) = (HashSet::new(), vec![extent]);
        while let Some(expr) = pending.pop() {
            match &expr.kind {
                ExprKind::Var(var) if seen.insert(var) => pending.extend(self.lets.get(var)),
                ExprKind::Cast(_) | ExprKind::Binary(Binary::Min, ..) => pending.extend(expr.children()),
                ExprKind::Binary(Binary::Sub, end, start) if view(end).is_some() && view(end) == view(start) => {
                    return true;
                }
                _ => {}
            }
        }
        false
    }

    /// Whether a shift or an extent depends on this coordinate, so that no tile can span it.
    pub fn steers(&self, slot: Slot) -> bool {
        self.slots.iter().any(|info| info.depends_on.contains(&slot))
    }

    /// Whether it steers, and not by way of loads. Its neighbouring values then tend to reach neighbouring memory.
    pub fn is_phase(&self, slot: Slot) -> bool {
        let shifts = self.shifts.iter().filter(|shift| !shift.sources.is_empty()).map(|shift| &self.slots[shift.slot]);
        let mut loaded = shifts.chain(self.slots.iter().filter(|info| !info.sources.is_empty()));
        self.steers(slot) && loaded.all(|info| !info.depends_on.contains(&slot))
    }

    /// The sites that can run, with their numbers.
    pub fn live_sites(&self) -> impl Iterator<Item = (usize, &Site)> {
        self.sites.iter().enumerate().filter(|(_, site)| site.condition != Condition::Never)
    }

    pub fn has_stores(&self) -> bool {
        self.live_sites().any(|(_, site)| site.is_store)
    }

    /// Whether no other store of a point can reach a store's element, so that it can wait. Loads of it come first.
    pub fn stores_alone(&self, store: &Site) -> bool {
        let address = |site: &Site| {
            site.strided.as_ref().filter(|_| site.scopes.is_empty()).map(|memory| memory.address().sorted())
        };
        let own = address(store);
        let is_apart = |other: &Site| {
            own.as_ref().zip(address(other)).is_some_and(|(a, b)| a.terms == b.terms && a.constant != b.constant)
        };
        let rivals = self.live_sites().filter(|(_, site)| site.is_store && site.view == store.view && !is_apart(site));
        rivals.take(2).count() == 1
    }

    /// The bytes that a site moves to or from memory, if caches catch all its repeats.
    pub fn bytes(&self, site: &Site) -> f64 {
        let whole = |view: &crate::grid::BoundView| {
            product(view.layout.shape.iter().copied()) as f64 * view.layout.dtype.size() as f64
        };
        site.memory().map_or(self.bound.views[site.view.0].as_ref().map_or(0.0, whole), |s| s.bytes(self))
    }

    /// The most scratch memory that copies of operands may take: twice the size of the grid's tensors.
    pub fn room_for_copies(&self) -> i64 {
        let layouts = self.bound.views.iter().flatten().map(|view| &view.layout);
        let bytes = layouts.map(|layout| product(layout.shape.iter().copied().chain([2 * layout.dtype.size() as i64])));
        bytes.fold(0, i64::saturating_add)
    }

    /// For each block that has a `by`, its coordinates and the sizes that it may have.
    pub fn block_sizes(&self) -> Vec<(Vec<Slot>, Vec<i64>)> {
        let (bound, sm) = (self.bound, self.target.sm);
        let mut choices: Vec<Vec<(VarId, i64)>> = vec![Vec::new()];
        for tune in &bound.grid.tunes {
            let extended = |chosen: &Vec<_>| {
                tune.choices.iter().map(|&value| [chosen, &[(tune.var, value)][..]].concat()).collect::<Vec<_>>()
            };
            choices = choices.iter().flat_map(extended).collect();
        }
        let conditions = || bound.grid.tunes.iter().flat_map(|tune| &tune.condition);
        choices.retain(|chosen| conditions().all(|condition| bound.evaluate(condition, chosen, sm) == Some(1)));
        let block = |axis: &gk_ir::Axis| {
            let by = axis.by.as_ref()?;
            let sizes: Vec<_> = choices.iter().filter_map(|c| bound.evaluate(by, c, sm)).filter(|&s| s > 0).collect();
            let vars: Vec<_> = axis.coords.iter().map(|coord| coord.var).collect();
            (!sizes.is_empty()).then(|| (self.slots_of(&vars), sizes))
        };
        bound.grid.axes.iter().filter_map(block).collect()
    }
}

/// The bits of a literal as an element, if that holds it exactly.
fn bits_of(literal: &Expr, dtype: DType) -> Option<u64> {
    let value = match literal.kind {
        ExprKind::Int(value) if dtype.is_integer() => return Some(value as u64 & u64::MAX >> (64 - 8 * dtype.size())),
        ExprKind::Int(value) => value as f64,
        ExprKind::Float(bits) => f64::from_bits(bits),
        _ => return None,
    };
    let (bits, held) = match dtype {
        DType::F16 => (f16::from_f64(value).to_bits().into(), f16::from_f64(value).to_f64()),
        DType::BF16 => (bf16::from_f64(value).to_bits().into(), bf16::from_f64(value).to_f64()),
        DType::F32 => ((value as f32).to_bits().into(), f64::from(value as f32)),
        DType::F64 => (value.to_bits(), value),
        _ => return None,
    };
    (held == value).then_some(bits)
}

/// How many times slower to count a plan whose block has `size` points, when the spec asks for one of `wanted`.
/// Sizes that the schedule cannot have thereby give way to the nearest that it can.
pub fn size_penalty(size: i64, wanted: &[i64]) -> f64 {
    let distances = wanted.iter().map(|&wanted| (size as f64 / wanted as f64).log2().abs());
    1.0 + 8.0 * distances.reduce(f64::min).unwrap_or(0.0)
}
