//! Writes the kernels of a point plan.

use gk_ir::{Stmt, Term};

use super::layout::{Layout, Phase};
use super::shape::{Shape, Stage};
use crate::code::{Code, cpp};
use crate::linear::Linear;
use crate::problem::Problem;
use crate::repack::Repack;
use crate::source::Draft;
use crate::{Kernel, Plan, Schedule, cdiv, round_up};

impl Layout {
    pub fn plan(&self, problem: &Problem<'_>, shape: &Shape, cost: f64) -> Plan {
        let repacks: Vec<_> = shape.repacks.iter().filter(|_| self.repacked).map(|(_, repack)| repack).collect();
        let copies: i64 = repacks.iter().map(|repack| repack.bytes()).sum();
        let mut kernels: Vec<_> = Repack::kernel(problem, &repacks).into_iter().collect();
        let mut scratch_bytes = copies;
        if self.splits == 1 {
            kernels.push(self.kernel(problem, shape, "WHOLE", copies));
        } else {
            kernels.push(self.kernel(problem, shape, "PART", copies));
            kernels.push(
                Self::finishing(problem, shape, self.splits, self.repacked).kernel(problem, shape, "FINISH", copies),
            );
            scratch_bytes = end_of_parts(problem, shape, self.splits, copies);
        }
        Plan {
            label: self.label(problem),
            schedule: Schedule::Point,
            cost,
            scratch_bytes: scratch_bytes as usize,
            kernels,
        }
    }

    /// `start` is where the splits' totals lie in the scratch memory, in bytes.
    pub fn kernel(&self, problem: &Problem<'_>, shape: &Shape, role: &str, start: i64) -> Kernel {
        let cache = |phase: &Phase| cpp!("Cache"; phase.accesses.iter().flat_map(|a| &a.footprint).map(|f| f.code()));
        let stage = |(stage, phase): (&Stage, &Phase)| {
            let (value, how) = match problem.scopes[stage.scope].stmt {
                Some(Stmt::Reduce(_, var, reduction)) => (
                    problem.dtype(&problem.bound.op.vars[var.0].ty).map_or("Index".into(), Code::from),
                    match reduction.term {
                        Term::Sum(_) | Term::Dot(..) => "Sum",
                        Term::Max(_) => "Extreme<true>",
                        Term::Min(_) => "Extreme<false>",
                    },
                ),
                _ if problem.is_scan(stage.scope) => ("Grid::Totals".into(), "Join"),
                Some(Stmt::For(..)) => ("Grid::Totals".into(), "Merge"),
                _ => ("bool".into(), "void"),
            };
            cpp!("Stage", stage.scope, value, how, phase.steps.code(), cache(phase), phase.unroll())
        };
        let scopes: Vec<_> = shape.stages.iter().map(|stage| stage.scope).collect();
        let mut plan = Code::default();
        plan.using("Points", self.points.code())
            .using("Probe", problem.probe(&scopes))
            .using("Stages", cpp!("List"; shape.stages.iter().zip(&self.phases).map(stage)))
            .using("Cache", cache(&self.phases[scopes.len()]))
            .constant("THREADS", self.threads)
            .constant("TEAM", self.team)
            .constant("ACROSS", self.across)
            .constant("ROLE", format!("Role::{role}"));
        if role != "WHOLE" {
            plan.using("Splits", Code::size("count of splits", self.splits))
                .using("Parts", parts(problem, shape, start));
        } else {
            plan.using("Splits", Code::known(1));
        }
        problem.kernel(Draft {
            purpose: if role == "FINISH" { "finish" } else { "point" },
            header: "point",
            unrolled: shape.unrolled.clone(),
            plan,
            entry: cpp!("run_point", "Grid", "Plan"; self.dealt.iter().map(|&slot| slot.into())),
            blocks: self.blocks() / if role == "FINISH" { self.splits } else { 1 },
            threads: self.threads,
            resident: 1,
            shared_bytes: self.shared_bytes(),
            ..Draft::default()
        })
    }
}

/// The `gk::Parts` of the only stage, which follow the first `start` bytes of the scratch memory.
pub fn parts(problem: &Problem<'_>, shape: &Shape, start: i64) -> Code {
    let (mut place, mut stride) = (Linear::constant(cdiv(start, value_bytes(problem, shape))), 1);
    for &slot in &shape.order {
        place.terms.push((slot, stride));
        stride *= problem.extent(slot);
    }
    cpp!("Parts", place.code("part"), Code::size("part stride", stride))
}

/// The scratch memory up to the end of those parts.
pub fn end_of_parts(problem: &Problem<'_>, shape: &Shape, splits: i64, start: i64) -> i64 {
    let size = value_bytes(problem, shape);
    round_up((cdiv(start, size) + splits * problem.points(0)) * size, 256)
}

/// The size of the only stage's value.
fn value_bytes(problem: &Problem<'_>, shape: &Shape) -> i64 {
    let Some(Stmt::Reduce(_, var, _)) = problem.scopes[shape.stages[0].scope].stmt else {
        return problem.totals_size().1;
    };
    problem
        .dtype(&problem.bound.op.vars[var.0].ty)
        .map_or(if problem.narrow { 4 } else { 8 }, |dtype| dtype.size() as i64)
}
