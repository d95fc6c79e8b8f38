//! Compiles a grid's statements and expressions to steps.

use std::cmp::Reverse;
use std::collections::HashMap;

use gk_ir::{AccessId, Binary, Coord, DType, Expr, ExprKind, Reduction, Stmt, Term, Type, Unary, VarId};

use super::arithmetic::width;
use super::builder::Builder;
use super::machine::{Machine, Register, Step};
use super::memory::Target;
use super::nest::{Nest, Space};
use super::reduce::Terms;
use crate::grid::{Analysis, Bound, Condition};

pub(super) struct Compiler<'a> {
    pub bound: &'a Bound<'a>,
    pub analysis: &'a Analysis,
    pub builder: Builder,
    /// By variable, its register and the depth of the nest that it is declared in.
    vars: HashMap<VarId, (Register, usize)>,
    /// For each nest around the current statement, the outer registers that it copies, with their copies.
    imports: Vec<Vec<(Register, Register)>>,
    /// The lanes that the current statement runs in.
    mask: Register,
    /// The name of the current point, and the depth of its grid. `None` in code that is run only for its values.
    point: Option<(Register, usize)>,
    all_lanes: Register,
}

impl<'a> Compiler<'a> {
    pub fn new(bound: &'a Bound<'a>, analysis: &'a Analysis) -> Self {
        let (mut builder, mut vars) = (Builder::default(), HashMap::new());
        let (floats, integers): (Vec<VarId>, _) =
            bound.grid.captures.iter().partition(|var| bound.op.vars[var.0].ty == Type::FLOAT);
        for (slot, var) in floats.into_iter().enumerate() {
            vars.insert(var, (builder.derive(&[], move |machine, out| out.fill(machine.launch.floats[slot])), 0));
        }
        for var in integers {
            vars.insert(var, (builder.constant(bound.integers[var.0].unwrap_or(0)), 0));
        }
        let all_lanes = builder.constant(1_i64);
        Self { bound, analysis, builder, vars, imports: Vec::new(), mask: all_lanes, point: None, all_lanes }
    }

    /// A coordinate's greatest extent.
    pub fn most(&self, coord: VarId) -> i64 {
        self.analysis.extents[coord.0].as_ref().map_or(0, |extent| extent.most)
    }

    /// Gives registers to some of the grid's own coordinates.
    pub fn space(&mut self, coords: impl IntoIterator<Item = VarId>) -> Space {
        let mut coords: Vec<_> = coords.into_iter().collect();
        coords.sort_by_cached_key(|&coord| Reverse(self.stride(coord)));
        Space {
            coords: coords.into_iter().map(|coord| (self.declare(coord, size_of::<i64>()), self.most(coord))).collect(),
        }
    }

    /// How far a coordinate moves in memory, in the first store that it moves, or else the first load.
    fn stride(&self, coord: VarId) -> u64 {
        let accesses = self.analysis.accesses.iter().zip(&self.bound.grid.accesses);
        let moves = accesses.filter_map(|(map, access)| {
            let strides = &self.bound.views[access.view.0].as_ref()?.layout.strides;
            let steps = map.indices.iter().zip(strides).filter_map(|(index, stride)| {
                let (_, coefficient) = index.affine.as_ref()?.terms.iter().find(|(var, _)| *var == coord)?;
                Some(coefficient.saturating_mul(*stride).unsigned_abs())
            });
            Some((!map.is_store, steps.max()?))
        });
        moves.min_by_key(|&(is_load, _)| is_load).map_or(u64::MAX, |(_, stride)| stride)
    }

    /// Gives `var` a register for the caller to fill.
    pub fn declare(&mut self, var: VarId, width: usize) -> Register {
        let register = self.builder.register(width);
        self.bind(var, register);
        register
    }

    pub fn bind(&mut self, var: VarId, register: Register) {
        self.vars.insert(var, (register, self.imports.len()));
    }

    /// The steps that `compile` emits, and what it returns.
    pub fn block<T>(&mut self, compile: impl FnOnce(&mut Self) -> T) -> (Vec<Step>, T) {
        let outer = std::mem::take(&mut self.builder.steps);
        let result = compile(self);
        (std::mem::replace(&mut self.builder.steps, outer), result)
    }

    /// Compiles the statements that a point with these coordinates runs. Stores take effect only in here.
    pub fn point<'s>(&mut self, coords: impl IntoIterator<Item = VarId>, body: impl IntoIterator<Item = &'s Stmt>) {
        let outer = self.point;
        let parent = outer.map_or(self.all_lanes, |parent| self.import(parent));
        let coords = coords.into_iter().map(|coord| self.var(coord)).collect();
        self.point = Some((self.builder.name_point(parent, coords), self.imports.len()));
        self.body(body);
        self.point = outer;
    }

    pub fn body<'s>(&mut self, body: impl IntoIterator<Item = &'s Stmt>) {
        for stmt in body {
            match stmt {
                Stmt::Let(_, var, value) => {
                    let value = self.expr(value);
                    let register = if self.is_mutable(*var) { self.builder.copy(value) } else { value };
                    self.bind(*var, register);
                }
                Stmt::Assign(_, var, value) => {
                    let value = self.expr(value);
                    self.builder.assign(self.vars[var].0, self.mask, value);
                }
                Stmt::Store(_, access, value) => self.store(*access, value),
                Stmt::If(_, condition, then, otherwise) => {
                    let condition = self.expr(condition);
                    self.branch(condition, then);
                    if !otherwise.is_empty() {
                        let opposite = self.builder.unary(Unary::Not, DType::Bool, condition);
                        self.branch(opposite, otherwise);
                    }
                }
                Stmt::For(_, coords, body) => {
                    let coords = self.extents(coords);
                    self.ordered_loop(&coords, body);
                }
                Stmt::Grid(_, coords, body) if self.point.is_some() => {
                    let (nest, ()) = self.nest(coords, |inner| inner.point(coords.iter().map(|coord| coord.var), body));
                    let mask = self.mask;
                    self.builder.push(move |machine, lanes| nest.run_masked(machine, mask, lanes, |_, _| {}));
                }
                Stmt::Grid(..) => {}
                Stmt::Reduce(_, var, reduction) => self.reduction(*var, reduction),
            }
        }
    }

    /// Compiles a block that runs in the current lanes in which `condition` is true, and gives those lanes.
    fn masked(&mut self, condition: Register, compile: impl FnOnce(&mut Self)) -> (Vec<Step>, Register) {
        let outer = self.mask;
        self.mask = self.builder.binary(Binary::And, DType::Bool, outer, condition);
        let (steps, ()) = self.block(compile);
        (steps, std::mem::replace(&mut self.mask, outer))
    }

    fn branch(&mut self, condition: Register, body: &[Stmt]) {
        let (steps, mask) = self.masked(condition, |inner| inner.body(body));
        self.builder.push(move |machine, lanes| {
            if machine.any(mask, lanes) {
                machine.run(&steps, lanes);
            }
        });
    }

    /// All lanes step together, until each is past its own extent.
    fn ordered_loop(&mut self, coords: &[(VarId, Register)], body: &[Stmt]) {
        let Some((&(var, extent), inner_coords)) = coords.split_first() else { return self.body(body) };
        let counter = self.declare(var, size_of::<i64>());
        let (test, (steps, mask)) = self.block(|this| {
            let is_within = this.builder.binary(Binary::Lt, DType::I64, counter, extent);
            this.masked(is_within, |inner| inner.ordered_loop(inner_coords, body))
        });
        self.builder.push(move |machine: &mut Machine<'_>, lanes| {
            for step in 0_i64.. {
                machine.write(counter)[..lanes].fill(step);
                machine.run(&test, lanes);
                if !machine.any(mask, lanes) {
                    break;
                }
                machine.run(&steps, lanes);
            }
        });
    }

    fn extents(&mut self, coords: &[Coord]) -> Vec<(VarId, Register)> {
        coords.iter().filter_map(|coord| Some((coord.var, self.expr(coord.extent.as_ref()?)))).collect()
    }

    /// Compiles the body of a reduction or nested grid.
    pub fn nest<T>(&mut self, coords: &[Coord], compile: impl FnOnce(&mut Self) -> T) -> (Nest, T) {
        let mut extents = self.extents(coords);
        extents.sort_by_cached_key(|&(coord, _)| Reverse(self.stride(coord)));
        self.imports.push(Vec::new());
        let coords =
            extents.into_iter().map(|(coord, extent)| (self.declare(coord, size_of::<i64>()), extent)).collect();
        let outer_mask = std::mem::replace(&mut self.mask, self.all_lanes);
        let (body, result) = self.block(compile);
        self.mask = outer_mask;
        (Nest { coords, imports: self.imports.pop().unwrap_or_default(), body }, result)
    }

    fn reduction(&mut self, var: VarId, Reduction { coords, body, term: kind }: &Reduction) {
        let dtype = self.bound.dtype(&self.bound.op.vars[var.0].ty);
        let (nest, term) = self.nest(coords, |inner| {
            inner.body(body);
            match kind {
                Term::Sum(term) | Term::Max(term) | Term::Min(term) => inner.expr(term),
                Term::Dot(left, right) => inner.binary(Binary::Mul, left, right),
            }
        });
        let result = self.builder.reduce(kind, dtype, Terms { nest, term, mask: self.mask });
        self.bind(var, result);
    }

    fn store(&mut self, access: AccessId, value: &Expr) {
        if let Some(point) = self.point
            && let Some(target) = self.target(access)
        {
            let (value, point) = (self.expr(value), self.import(point));
            self.builder.store(target, value, self.mask, point);
        }
    }

    /// `None` for an access that never runs.
    fn target(&mut self, access: AccessId) -> Option<Target> {
        let gk_ir::Access { view, subscripts, .. } = &self.bound.grid.accesses[access.0];
        let runs = self.analysis.accesses[access.0].condition != Condition::Never;
        let tensor =
            self.bound.views[view.0].clone().filter(|view| runs && view.layout.shape.len() == subscripts.len())?;
        Some(Target {
            access,
            view: *view,
            tensor,
            subscripts: subscripts.iter().map(|index| self.expr(index)).collect(),
        })
    }

    /// Both sides of a choice are computed, as nothing in an expression has an effect or can fail.
    pub fn expr(&mut self, expr: &Expr) -> Register {
        let dtype = self.bound.dtype(&expr.ty);
        match &expr.kind {
            ExprKind::Int(value) => self.builder.whole_number(*value, dtype),
            ExprKind::Float(bits) => {
                let value = self.builder.constant(f64::from_bits(*bits));
                self.builder.cast(value, DType::F64, dtype)
            }
            ExprKind::Present(_) | ExprKind::Volume(_) | ExprKind::TargetSm => {
                self.builder.constant(self.bound.evaluate(expr, &[], 0).unwrap_or(0))
            }
            ExprKind::Var(var) => self.var(*var),
            ExprKind::Unary(op, a) => {
                let operand = self.expr(a);
                self.builder.unary(*op, self.bound.dtype(&a.ty), operand)
            }
            ExprKind::Binary(op, a, b) => self.binary(*op, a, b),
            ExprKind::Select(condition, a, b) => {
                let (condition, a, b) = (self.expr(condition), self.expr(a), self.expr(b));
                self.builder.select(condition, a, b)
            }
            ExprKind::Cast(a) => {
                let named = if let Type::Value(elem) = &expr.ty { elem.resolve(&self.bound.types) } else { dtype };
                let operand = self.expr(a);
                self.builder.cast(operand, self.bound.dtype(&a.ty), named)
            }
            ExprKind::Load(access, otherwise) => {
                let otherwise = match otherwise {
                    Some(otherwise) => self.expr(otherwise),
                    None => Register { is_constant: true, ..self.builder.register(width(dtype)) },
                };
                self.target(*access).map_or(otherwise, |target| self.builder.load(target, otherwise))
            }
        }
    }

    fn binary(&mut self, op: Binary, left: &Expr, right: &Expr) -> Register {
        // Strides, dilations and paddings are usually neutral, and a step saved here is saved for every term.
        let neutral = match op {
            Binary::Add | Binary::Sub => Some(0),
            Binary::Mul | Binary::Div => Some(1),
            _ => None,
        };
        let a = self.expr(left);
        if left.ty == Type::Index && neutral.is_some() && self.bound.evaluate(right, &[], 0) == neutral {
            return a;
        }
        let b = self.expr(right);
        self.builder.binary(op, self.bound.dtype(&left.ty), a, b)
    }

    /// A `var` is read into a copy, which a later assignment leaves alone.
    fn var(&mut self, var: VarId) -> Register {
        let register = self.import(self.vars[&var]);
        if self.is_mutable(var) { self.builder.copy(register) } else { register }
    }

    fn is_mutable(&self, var: VarId) -> bool {
        self.bound.op.vars.get(var.0).is_some_and(|var| var.mutable)
    }

    /// The copy, in the current nest, of a register from the nest at `depth`.
    fn import(&mut self, (mut register, depth): (Register, usize)) -> Register {
        if register.is_constant {
            return register;
        }
        for imports in &mut self.imports[depth..] {
            let known = imports.iter().find(|(outer, _)| *outer == register).map(|&(_, inner)| inner);
            register = known.unwrap_or_else(|| {
                let inner = self.builder.register(register.width);
                imports.push((register, inner));
                inner
            });
        }
        register
    }
}
