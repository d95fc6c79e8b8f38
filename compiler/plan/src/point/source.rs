//! Writes the kernels of a point plan.

use gk_ir::{Stmt, Term};

use super::layout::{Layout, Phase};
use super::shape::{Shape, Stage};
use crate::code::{Code, cpp};
use crate::linear::Linear;
use crate::problem::Problem;
use crate::repack::Repack;
use crate::source::Draft;
use crate::tiling::Tiling;
use crate::{Kernel, Plan, Schedule, power_of_two, round_up};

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
            kernels.push(self.finisher(problem, shape).kernel(problem, shape, "FINISH", copies));
            scratch_bytes += round_up(self.splits * problem.points(0) * value_bytes(problem, &shape.stages[0]), 256);
        }
        Plan {
            label: self.label(problem),
            schedule: Schedule::Point,
            cost,
            scratch_bytes: scratch_bytes as usize,
            kernels,
        }
    }

    /// The layout that adds the splits up: a team for each point.
    fn finisher(&self, problem: &Problem<'_>, shape: &Shape) -> Self {
        let points = Tiling::untiled(shape.order.iter().map(|&slot| problem.axis(slot)));
        let (team, across) = (power_of_two(self.splits / 4).min(32), power_of_two(points.count()).min(8));
        let stage = Phase { steps: Tiling::default(), accesses: Vec::new() };
        let rest = Phase::new(problem, shape, self.repacked, &points, Tiling::default(), None);
        Self { points, team, across, threads: (team * across).max(128), phases: vec![stage, rest], ..*self }
    }

    /// `start` is where the splits' totals lie in the scratch memory, in bytes.
    fn kernel(&self, problem: &Problem<'_>, shape: &Shape, role: &str, start: i64) -> Kernel {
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
        if self.splits > 1 {
            let mut part = Linear::constant(start / value_bytes(problem, &shape.stages[0]));
            let mut stride = 1;
            for &slot in &shape.order {
                part.terms.push((slot, stride));
                stride *= problem.extent(slot);
            }
            plan.using("Splits", Code::size("count of splits", self.splits))
                .using("Part", part.code("part"))
                .using("PartStride", Code::size("part stride", stride));
        } else {
            plan.using("Splits", Code::known(1));
        }
        problem.kernel(Draft {
            purpose: if role == "FINISH" { "finish" } else { "point" },
            header: "point",
            unrolled: shape.unrolled.clone(),
            plan,
            entry: "run_point<Grid, Plan>".into(),
            blocks: self.blocks() / if role == "FINISH" { self.splits } else { 1 },
            threads: self.threads,
            resident: 1,
            shared_bytes: self.shared_bytes(),
            ..Draft::default()
        })
    }
}

/// The size of a reduction's value.
fn value_bytes(problem: &Problem<'_>, stage: &Stage) -> i64 {
    let dtype = match problem.scopes[stage.scope].stmt {
        Some(Stmt::Reduce(_, var, _)) => problem.dtype(&problem.bound.op.vars[var.0].ty),
        _ => None,
    };
    dtype.map_or(if problem.narrow { 4 } else { 8 }, |dtype| dtype.size() as i64)
}
