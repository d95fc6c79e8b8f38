//! Tests of the whole device. Most run on a fake driver, with plans made by hand.

mod bundles;
mod device;
pub(super) mod fake;
mod families;
mod launching;
mod nvrtc;
mod process;
mod streams;
mod tuning;

use std::path::Path;
use std::sync::LazyLock;

use gk_ir::{DType, GridId, Op};

use super::{Executable, GpuError, History, Settings, Stream, Tuning};
use crate::Schedule;
use crate::grid::{Binding, Bound, Layout};
use crate::plan::{Fragment, Kernel, Plan, Preferences, Size};

const SPEC: &str = "
op filter(input: f32[N, C, L], weight: f32[K, C], stride: int) -> output: f32[N, K, L] {
    grid block (n, l) in (N, L), block k in K {
        output[n, k, l] = dot c in C { input[n, c, l * stride] else 0, weight[k, c] };
    }
}
op copy(input: f32[N, L]) -> output: f32[N, L] {
    grid block (n, l) in (N, L) { output[n, l] = input[n, l]; }
}";

static OPS: LazyLock<Vec<Op>> =
    LazyLock::new(|| gk_dsl::compile(Path::new("test.gk"), SPEC, &gk_dsl::Disk::default()).unwrap().ops);

/// An op's grid on row-major tensors, with the integers of these names.
fn bind(op: usize, values: &[(&str, i64)]) -> Bound<'static> {
    let (op, grid) = (&OPS[op], &OPS[op].grids[0]);
    let value = |var: &gk_ir::VarId| values.iter().find(|(name, _)| *name == op.vars[var.0].name).unwrap().1;
    let layout = |view: &gk_ir::View| {
        let size = |dim: &_| match dim {
            gk_ir::Dim::Size(gk_ir::Expr { kind: gk_ir::ExprKind::Var(var), .. }) => value(var),
            other => panic!("{other:?}"),
        };
        let shape: Vec<_> = op.tensors[view.tensor.0].dims.iter().map(size).collect();
        let strides = (1..=shape.len()).map(|dim| shape[dim..].iter().product()).collect();
        Some(Layout { dtype: DType::F32, shape, strides, misalignment: 0 })
    };
    let (integers, layouts) = (grid.captures.iter().map(value).collect(), grid.views.iter().map(layout).collect());
    Bound::new(op, &Binding { grid: GridId(0), types: Vec::new(), packs: Vec::new(), integers, layouts }).unwrap()
}

fn filter(channels: i64, filters: i64, length: i64) -> Bound<'static> {
    bind(0, &[("N", 1), ("C", channels), ("K", filters), ("L", length), ("stride", 1)])
}

fn size(name: &str, value: i64) -> Size {
    Size { name: name.into(), value, witness: value }
}

fn kernel(text: &str, sizes: &[Size]) -> Kernel {
    let source = sizes.iter().cloned().map(Fragment::Size).chain([Fragment::Text(format!(" {text}"))]).collect();
    Kernel {
        name: "test".into(),
        source,
        blocks: 3,
        threads: 128,
        cluster: 1,
        shared_bytes: 0,
        maps: Vec::new(),
        wiring: None,
    }
}

fn plan(label: &str, cost: f64, kernels: Vec<Kernel>) -> Plan {
    Plan { label: label.into(), schedule: crate::plan::Schedule::Point, cost, scratch_bytes: 0, kernels }
}

/// Plans of one kernel each, labelled with its text.
fn plans(texts: &[&str]) -> Vec<Plan> {
    texts.iter().map(|text| plan(text, 20.0, vec![kernel(text, &[])])).collect()
}

fn executable(stream: &Stream, plans: Vec<Plan>, tuning: Tuning) -> Executable {
    let settings = Settings::new(Preferences::default(), tuning);
    Executable::from_plans(stream, &filter(4, 4, 100), plans, 0, "", settings, &History::new())
}

const ADDRESSES: [usize; 3] = [0x10000, 0x20000, 0x30000];

/// Launches on the fake driver, and gives the plan's label.
fn launch(executable: &Executable, stream: &Stream) -> Result<String, GpuError> {
    // SAFETY: the fake driver runs no kernel.
    unsafe { executable.launch(stream, &ADDRESSES, &[], None)? };
    Ok(executable.label().unwrap_or_default())
}
