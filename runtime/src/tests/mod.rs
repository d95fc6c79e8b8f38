//! Tests of binding, analysis and the CPU device, from small specs.

mod binding;
mod coverage;
mod cpu;
mod maps;
mod proof;
mod random;

use std::path::Path;

use gk_ir::{DType, Op, VarId};

use crate::call::{Program, Value};
use crate::grid::{AccessMap, Analysis, Binding, Bound, Extent, GridError, Layout};

/// An op, and the binding of the last grid that some arguments launch.
struct Launch {
    op: Op,
    binding: Binding,
}

fn compile(spec: &str) -> Op {
    let compiled = gk_dsl::compile(Path::new("test.gk"), spec, &gk_dsl::Disk::default());
    compiled.unwrap_or_else(|mistakes| panic!("{mistakes}\n{spec}")).ops.swap_remove(0)
}

/// An op of the op library.
fn shipped(file: &str, name: &str) -> Op {
    let module = gk_dsl::compile_file(format!("{}/../ops/{file}.gk", env!("CARGO_MANIFEST_DIR"))).unwrap();
    module.ops.into_iter().find(|op| op.name == name).unwrap()
}

fn strided(dtype: DType, shape: &[i64], strides: &[i64]) -> Value {
    Value::Tensor(Layout { dtype, shape: shape.to_vec(), strides: strides.to_vec(), misalignment: 0 })
}

fn dense(dtype: DType, shape: &[i64]) -> Value {
    let strides: Vec<_> = (1..=shape.len()).map(|inner| shape[inner..].iter().product()).collect();
    strided(dtype, shape, &strides)
}

fn floats(shape: &[i64]) -> Value {
    dense(DType::F32, shape)
}

impl Launch {
    /// The last launch of a call.
    fn new(op: &Op, arguments: &[Value]) -> Self {
        Self::all(op, arguments).pop().unwrap()
    }

    fn all(op: &Op, arguments: &[Value]) -> Vec<Self> {
        let prepared = Program::new(op.clone(), vec![String::new(); op.grids.len()]).prepare(arguments).unwrap();
        prepared.launches().iter().map(|launch| Self { op: op.clone(), binding: launch.binding.clone() }).collect()
    }

    /// A grid, on line 2, over `x` and `ids` of 10 elements, an absent `extra`, `y` of 10, and `zero`.
    fn of_grid(grid: &str) -> Self {
        let signature = "op test(x: f32[N], ids: i64[N], bytes: u8[N], extra: f32[N]?, zero: int = 0) -> y: f32[N]";
        let arguments = [floats(&[10]), dense(DType::I64, &[10]), dense(DType::U8, &[10])];
        Self::new(&compile(&format!("{signature} {{\n{grid}\n}}")), &arguments)
    }

    fn bound(&self) -> Bound<'_> {
        Bound::new(&self.op, &self.binding).unwrap()
    }

    fn try_analysis(&self) -> Result<Analysis, GridError> {
        Analysis::new(&self.bound())
    }

    fn analysis(&self) -> Analysis {
        self.try_analysis().unwrap_or_else(|error| panic!("{error}"))
    }

    /// The grid's first variable of this name.
    fn var(&self, name: &str) -> VarId {
        let grid = &self.op.grids[self.binding.grid.0];
        let mut declared: Vec<_> = grid.coords().map(|coord| coord.var).collect();
        for stmt in grid.statements() {
            declared.extend(stmt.coords().iter().map(|coord| coord.var));
            if let gk_ir::Stmt::Let(_, var, _) | gk_ir::Stmt::Reduce(_, var, _) = stmt {
                declared.push(*var);
            }
        }
        declared.into_iter().find(|var| self.op.vars[var.0].name == name).unwrap()
    }

    fn names(&self, vars: &[VarId]) -> String {
        let mut names: Vec<_> = vars.iter().map(|&var| self.bound().var_name(var)).collect();
        names.sort_unstable();
        names.join(" ")
    }

    fn extent(&self, name: &str) -> Extent {
        self.analysis().extents[self.var(name).0].clone().unwrap()
    }

    fn dependencies(&self, name: &str) -> String {
        self.names(&self.analysis().dependencies[self.var(name).0])
    }

    /// The first access to a tensor.
    fn access(&self, tensor: &str) -> AccessMap {
        let bound = self.bound();
        let position = bound.grid.accesses.iter().position(|access| bound.view_name(access.view) == tensor);
        self.analysis().accesses.swap_remove(position.unwrap())
    }

    /// Each subscript of the first access to a tensor, as its terms, constant, shift and range.
    fn subscripts(&self, tensor: &str) -> Vec<String> {
        let describe = |index: &crate::grid::IndexMap| {
            let mut parts = Vec::new();
            if let Some(affine) = &index.affine {
                parts.extend(affine.terms.iter().map(|&(var, factor)| format!("{factor}{}", self.names(&[var]))));
                parts.extend((affine.constant != 0 || parts.is_empty()).then(|| affine.constant.to_string()));
                parts.extend(
                    affine.shift.iter().map(|shift| format!("{}:{:?}", self.names(&shift.depends_on), shift.range)),
                );
            }
            format!("[{}] {:?}", parts.join(" "), index.range.unwrap_or((i64::MIN, i64::MAX)))
        };
        self.access(tensor).indices.iter().map(describe).collect()
    }

    fn covers(&self, tensor: &str) -> bool {
        let bound = self.bound();
        let mut views = self.analysis().covered.into_iter().enumerate();
        views.any(|(view, covered)| covered && bound.view_name(gk_ir::ViewId(view)) == tensor)
    }
}
