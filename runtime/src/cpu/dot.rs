//! Runs a grid around its `dot`, as matrix products.
//!
//! The coordinates that only one operand depends on are rows or columns, and those that both do are the batch. Each
//! operand is computed into a panel once for a whole tile of the other's coordinates, whatever its form.

use std::collections::BTreeSet;
use std::ops::Range;

use gk_ir::{DType, Expr, ExprKind, Reduction, Stmt, Term, VarId};

use super::arithmetic::Real;
use super::compile::Compiler;
use super::machine::{LANES, Machine, Register, Step};
use super::nest::{Nest, Space, count};

/// The terms of one panel. Sums of this many are added up in `f64`, which keeps the error of a long sum small.
const DEPTH: i64 = 256;
/// The fewest multiplications, for one point of the batch, that are worth setting up panels for.
const LEAST_WORK: i64 = 1024;
/// The fewest results, likewise.
const LEAST_RESULTS: i64 = 4;

/// A grid with a floating-point `dot` among its top-level statements.
pub(super) struct Product {
    batch: Space,
    rows: Operand,
    columns: Operand,
    /// The register that stands for the `dot` in `epilogue`.
    result: Register,
    /// The grid's other statements.
    epilogue: Vec<Step>,
}

/// One side of the `dot`.
struct Operand {
    /// Its rows or columns.
    space: Space,
    /// The statements before the `dot`, without their stores.
    prologue: Vec<Step>,
    nest: Nest,
    value: Register,
}

/// A float type that matrices can be multiplied in.
trait Gemm: Real {
    const GEMM: GemmFn<Self>;
}

type GemmFn<T> =
    unsafe fn(usize, usize, usize, T, *const T, isize, isize, *const T, isize, isize, T, *mut T, isize, isize);

impl Gemm for f32 {
    const GEMM: GemmFn<Self> = matrixmultiply::sgemm;
}

impl Gemm for f64 {
    const GEMM: GemmFn<Self> = matrixmultiply::dgemm;
}

impl Product {
    /// Compiles the grid around the first `dot` that gains from it, if there is one.
    pub fn new(compiler: &mut Compiler<'_>) -> Option<Self> {
        (0..compiler.bound.grid.body.len()).find_map(|position| Self::around(compiler, position))
    }

    fn around(compiler: &mut Compiler<'_>, position: usize) -> Option<Self> {
        let grid = &compiler.bound.grid;
        let (before, after) = (&grid.body[..position], &grid.body[position + 1..]);
        let Stmt::Reduce(_, var, dot @ Reduction { term: Term::Dot(left, right), .. }) = &grid.body[position] else {
            return None;
        };
        let dtype = Some(compiler.bound.dtype(&left.ty)).filter(|dtype| matches!(dtype, DType::F32 | DType::F64))?;
        let [batch, mut rows, mut columns] = split(compiler, dot, left, right);
        let points = |coords: &[VarId]| count(coords.iter().map(|&coord| compiler.most(coord)));
        let results = points(&rows).saturating_mul(points(&columns));
        let terms = count(dot.coords.iter().map(|coord| compiler.most(coord.var)));
        if results < LEAST_RESULTS || results.saturating_mul(terms) < LEAST_WORK {
            return None;
        }
        // The epilogue's lanes run along the columns, so those are the longer side.
        let (mut left, mut right) = (left, right);
        if points(&rows) > points(&columns) {
            (rows, columns, left, right) = (columns, rows, right, left);
        }

        let [batch, rows, columns] = [batch, rows, columns].map(|coords| compiler.space(coords));
        let [rows, columns] = [(rows, left), (columns, right)].map(|(space, operand)| {
            let (prologue, (nest, value)) = compiler.block(|compiler| {
                compiler.body(before);
                compiler.nest(&dot.coords, |inner| {
                    inner.body(&dot.body);
                    inner.expr(operand)
                })
            });
            Operand { space, prologue, nest, value }
        });
        let result = compiler.declare(*var, dtype.size());
        let coords = grid.coords().map(|coord| coord.var);
        let (epilogue, ()) = compiler.block(|compiler| compiler.point(coords, before.iter().chain(after)));
        Some(Self { batch, rows, columns, result, epilogue })
    }

    /// How many tiles the grid has.
    pub fn tasks(&self) -> i64 {
        self.batch.points() * self.rows.tiles() * self.columns.tiles()
    }

    pub fn run(&self, machine: &mut Machine<'_>, task: i64) {
        if self.result.width == size_of::<f32>() {
            self.tile::<f32>(machine, task)
        } else {
            self.tile::<f64>(machine, task)
        }
    }

    fn tile<T: Gemm>(&self, machine: &mut Machine<'_>, task: i64) {
        let (rest, columns) = (task / self.columns.tiles(), self.columns.tile(task % self.columns.tiles()));
        let (batch, rows) = (rest / self.rows.tiles(), self.rows.tile(rest % self.rows.tiles()));
        let (height, width) = ((rows.end - rows.start) as usize, (columns.end - columns.start) as usize);

        // The two sides share the coordinates' registers. Each ignores the other's, so both can be set at once.
        let lanes = height.max(width);
        self.batch.pin(machine, batch, lanes);
        self.rows.space.spread(machine, rows.start, lanes);
        self.columns.space.spread(machine, columns.start, lanes);
        machine.run(&self.rows.prologue, height);
        machine.run(&self.columns.prologue, width);

        let terms = self.rows.nest.points(machine, 0);
        let (mut left, mut right) = (Vec::<T>::new(), Vec::<T>::new());
        let (mut part, mut totals) = (vec![T::nearest(0.0); height * width], vec![0.0; height * width]);
        for first in (0..terms).step_by(DEPTH as usize) {
            let terms = first..terms.min(first.saturating_add(DEPTH));
            self.rows.pack(machine, height, &terms, &mut left);
            self.columns.pack(machine, width, &terms, &mut right);
            multiply(&left, &right, (terms.end - first) as usize, &mut part);
            totals.iter_mut().zip(&part).for_each(|(total, &part)| *total += part.into());
        }

        for (row, totals) in rows.zip(totals.chunks_exact(width)) {
            self.rows.space.pin(machine, row, width);
            machine.write(self.result).iter_mut().zip(totals).for_each(|(out, &total)| *out = T::nearest(total));
            machine.run(&self.epilogue, width);
        }
    }
}

impl Operand {
    fn tiles(&self) -> i64 {
        (self.space.points() - 1) / LANES as i64 + 1
    }

    /// Tiles differ in size by at most one.
    fn tile(&self, index: i64) -> Range<i64> {
        let (size, extra) = (self.space.points() / self.tiles(), self.space.points() % self.tiles());
        let start = |index: i64| index * size + index.min(extra);
        start(index)..start(index + 1)
    }

    /// Computes `terms` for each of the first lanes, one lane after another.
    fn pack<T: Real>(&self, machine: &mut Machine<'_>, lanes: usize, terms: &Range<i64>, panel: &mut Vec<T>) {
        panel.clear();
        self.nest.run(machine, (0..lanes).map(|lane| (lane, terms.clone())), |machine, segments| {
            let filled = segments.last().map_or(0, |segment| segment.lanes.end);
            panel.extend_from_slice(&machine.read(self.value)[..filled]);
        });
    }
}

/// Sets `product` to the dot product of each run of `depth` in `left` with each in `right`.
fn multiply<T: Gemm>(left: &[T], right: &[T], depth: usize, product: &mut [T]) {
    let (height, width) = (left.len() / depth, right.len() / depth);
    assert_eq!(product.len(), height * width);
    let (one, zero, run) = (T::nearest(1.0), T::nearest(0.0), depth as isize);
    let (left, right, product) = (left.as_ptr(), right.as_ptr(), product.as_mut_ptr());
    // SAFETY: the sizes and strides describe dense matrices that lie within the three slices.
    unsafe { T::GEMM(height, depth, width, one, left, run, 1, right, 1, run, zero, product, width as isize, 1) }
}

/// The grid's coordinates, as the batch, the rows of `left` and the columns of `right`.
fn split(compiler: &Compiler<'_>, dot: &Reduction, left: &Expr, right: &Expr) -> [Vec<VarId>; 3] {
    let (mut of_left, mut of_right) = (BTreeSet::new(), BTreeSet::new());
    let extents = dot.coords.iter().flat_map(|coord| &coord.extent);
    extents.clone().chain([left]).for_each(|expr| add_dependencies(compiler, expr, &mut of_left));
    extents.chain([right]).for_each(|expr| add_dependencies(compiler, expr, &mut of_right));
    let mut groups = [const { Vec::new() }; 3];
    for coord in compiler.bound.grid.coords() {
        let group = match (of_left.contains(&coord.var), of_right.contains(&coord.var)) {
            (true, true) => 0,
            (_, false) => 1,
            (false, true) => 2,
        };
        groups[group].push(coord.var);
    }
    groups
}

fn add_dependencies(compiler: &Compiler<'_>, expr: &Expr, coords: &mut BTreeSet<VarId>) {
    expr.walk(&mut |inner| match inner.kind {
        ExprKind::Var(var) => coords.extend(&compiler.analysis.dependencies[var.0]),
        ExprKind::Load(access, _) => {
            let subscripts = &compiler.bound.grid.accesses[access.0].subscripts;
            subscripts.iter().for_each(|subscript| add_dependencies(compiler, subscript, coords));
        }
        _ => {}
    });
}
