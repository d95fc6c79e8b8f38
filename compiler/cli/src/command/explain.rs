//! `gk explain`.

use std::io::Write;

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use gk::plan::{Candidates, Plan, Planner, Preferences, Schedule, Target};

use super::scaled;
use crate::call::{self, Call, CallOptions};
use crate::data::describe;

const EXAMPLES: &str = "\
Examples:
  gk explain conv2d.gk input=f16:32x128x28x28:channels-last weight=128x128x3x3:channels-last padding=1
  gk explain conv2d.gk input=32x128x28x28 weight=128x128x3x3 --card a100 --tf32";

/// How many of the other plans are listed without `--all`.
const OTHERS: usize = 4;

/// Shows how a card would run an op, and why not in a faster way. Needs no GPU
#[derive(clap::Args)]
#[command(after_help = format!("{}\n\n{EXAMPLES}", call::VALUES))]
pub struct Explain {
    #[command(flatten)]
    call: CallOptions,
    /// The card to plan for
    #[arg(long, default_value = "h100", ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(Target::NAMED.iter().map(|(name, _)| name)))]
    card: String,
    /// List every plan that the tuner can choose from
    #[arg(long)]
    all: bool,
}

impl Explain {
    pub fn execute(self, out: &mut impl Write) -> Result<()> {
        let call = Call::new(&self.call)?;
        let named = Target::NAMED.iter().find(|(name, _)| name.eq_ignore_ascii_case(&self.card));
        let (card, target) = named.context("no card has this name")?;
        let (op, cuda) = (call.op(), call.program.cuda()?);
        writeln!(out, "{} on {card} (sm_{})", op.name, target.sm)?;
        for (id, tensor) in op.tensors.iter().enumerate() {
            let Some(layout) = call.prepared.layout(gk_ir::TensorId(id)) else { continue };
            writeln!(
                out,
                "  {}: {}, strides {:?}",
                tensor.name,
                describe(layout.dtype, &layout.shape),
                layout.strides
            )?;
        }

        for (position, launch) in call.prepared.launches().iter().enumerate() {
            let (bound, analysis) = call::analyse(op, launch)?;
            let bits = if analysis.narrow { 32 } else { 64 };
            writeln!(out, "\ngrid at {}, with {bits}-bit indices", op.cite(bound.grid.at))?;
            let candidates = |schedule| {
                let preferences = Preferences { schedule, tf32: self.call.tf32() };
                Planner::new(&cuda, target, preferences).candidates(&bound, &analysis)
            };
            let found = candidates(self.call.schedule.map(gk::Schedule::planned));
            for fresh in call.prepared.fresh().iter().filter(|fresh| fresh.first_launch == Some(position)) {
                if !launch.tensors.iter().zip(&found.covered).any(|pair| pair == (&fresh.tensor, &true)) {
                    let name = &op.tensors[fresh.tensor.0].name;
                    writeln!(out, "  `{name}` is filled first, as the stores are not proved to cover it")?;
                }
            }
            self.plans(found, candidates, out)?;
        }
        Ok(())
    }

    /// `candidates` plans a launch, with or without a forced schedule.
    fn plans(
        &self,
        found: Candidates,
        candidates: impl Fn(Option<Schedule>) -> Candidates,
        out: &mut impl Write,
    ) -> Result<()> {
        let Candidates { plans, form, ruled_out, slow, .. } = found;
        let Some((first, others)) = plans.split_first() else { return Ok(writeln!(out, "  it has no points")?) };
        let mut ruled_out: Vec<_> = ruled_out.into_iter().map(|(what, why)| (what, why.to_string())).collect();
        if let Some(form) = form {
            writeln!(out, "  form: `{form}`, which `gk emit --forms` prints")?;
        }
        if let Some(slow) = slow {
            writeln!(out, "  warning: {slow}")?;
        }
        writeln!(out, "  first choice: {}", summary(first))?;
        for kernel in &first.kernels {
            let (blocks, threads, shared) = (kernel.blocks, kernel.threads, scaled(kernel.shared_bytes.into(), "B"));
            writeln!(out, "    {}: {blocks} blocks of {threads} threads, {shared} of shared memory", kernel.name)?;
        }
        if first.scratch_bytes > 0 {
            writeln!(out, "    {} of scratch memory", scaled(first.scratch_bytes as f64, "B"))?;
        }

        // A schedule that applies has no reason from the planner, but may have lost on its estimate.
        for &schedule in Schedule::ALL.iter().rev().filter(|&&schedule| schedule > first.schedule) {
            if ruled_out.iter().all(|(what, _)| what != schedule.name()) {
                let best = candidates(Some(schedule)).plans.into_iter().find(|plan| plan.schedule == schedule);
                let why =
                    best.map_or("none of its tiles fits".into(), |best| format!("its best is {}", summary(&best)));
                ruled_out.push((schedule.name().into(), why));
            }
        }
        if !ruled_out.is_empty() {
            writeln!(out, "  ruled out:")?;
        }
        ruled_out.iter().try_for_each(|(what, why)| writeln!(out, "    {what}: {why}"))?;

        let shown = if self.all { others.len() } else { others.len().min(OTHERS) };
        if shown > 0 {
            writeln!(out, "  other plans for the tuner ({shown} of {}):", others.len())?;
        }
        Ok(others[..shown].iter().try_for_each(|plan| writeln!(out, "    {}", summary(plan)))?)
    }
}

fn summary(plan: &Plan) -> String {
    format!("{} (estimate {})", plan.label, scaled(plan.cost * 1e-6, "s"))
}
