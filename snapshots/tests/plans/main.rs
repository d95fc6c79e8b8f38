//! The plans for the benchmark's layers. A lost fast path shows as a diff, and a plan that NVRTC refuses as a failure.
//!
//! With `GK_LAYERS` set to words of a name and `-- --nocapture`, the tests take only those launches and list what they
//! find. `GK_LAYER_PLANS` is then how many plans of each to take, and `GK_SOURCE_DIR` keeps their sources and cubins.

// Clippy does not count a test's helpers as tests.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod assembly;
mod growth;

use std::env;
use std::fmt::Write;
use std::path::Path;

use gk::gpu::Compiler;
use gk::grid::{Analysis, Bound};
use gk::plan::{self, Plan, Planner, Schedule, Target};
use gk_snapshots::{Call, Specs, calls};
use rayon::prelude::*;

fn plans_wanted() -> usize {
    env::var("GK_LAYER_PLANS").map_or(1, |count| count.parse().unwrap())
}

#[test]
fn default_plans() {
    let specs = Specs::load();
    let describe = |call: &Call<'_>| {
        let mut text = String::new();
        for plan in call.plans(&Target::H100, None).iter().flat_map(|plans| plans.iter().take(plans_wanted())) {
            let cost =
                if env::var_os("GK_LAYERS").is_some() { format!(" ({:.1} us)", plan.cost) } else { String::new() };
            writeln!(text, "{}: {}{cost}", call.name, plan.label).unwrap();
        }
        text
    };
    let text: String = calls(&specs).par_iter().map(describe).collect();
    if env::var_os("GK_LAYERS").is_some() {
        return print!("{text}");
    }
    insta::with_settings!({ snapshot_path => "../../plans", prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!("h100", text);
    });
}

/// Each kernel's launch and constants, in one snapshot for each family of the benchmark.
#[test]
fn whole_default_plans() {
    let specs = Specs::load();
    let describe = |call: &Call<'_>| {
        let mut text = String::new();
        for plan in call.plans(&Target::H100, None).iter().filter_map(|plans| plans.first()) {
            writeln!(text, "{}: {}, {} bytes of scratch", call.name, plan.label, plan.scratch_bytes).unwrap();
            plan.kernels.iter().for_each(|kernel| text += &constants(kernel));
        }
        (call.name.split('/').next().unwrap().to_owned(), text)
    };
    let texts: Vec<_> = calls(&specs).par_iter().map(describe).collect();
    for family in texts.chunk_by(|a, b| a.0 == b.0).filter(|_| env::var_os("GK_LAYERS").is_none()) {
        let text: Vec<_> = family.iter().map(|(_, text)| text.as_str()).collect();
        insta::with_settings!({ snapshot_path => "../../plans/h100", prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(family[0].0.as_str(), text.join("\n"));
        });
    }
}

fn constants(kernel: &plan::Kernel) -> String {
    let plan::Kernel { name, blocks, threads, shared_bytes, .. } = kernel;
    let mut text = format!("  {name}: {blocks} blocks, {threads} threads, {shared_bytes} shared bytes\n");
    for map in &kernel.maps {
        writeln!(text, "    map: {:?} by {:?} in steps {:?}, {:?}", map.sizes, map.strides, map.steps, map.kind)
            .unwrap();
    }
    // `Known<3>` becomes `3`.
    let source = kernel.render(|_| false).0;
    let source: String = source
        .split("Known<")
        .map(|part| match part.starts_with('#') {
            true => part.to_owned(),
            false => part.replacen('>', "", 1),
        })
        .collect();
    let lines = source.lines().skip_while(|line| *line != "struct Plan {").filter(|line| line.starts_with("  "));
    for line in lines.map(|line| line.trim().trim_start_matches("using ").trim_start_matches("static constexpr auto "))
    {
        writeln!(text, "    {}", line.trim_end_matches(';')).unwrap();
    }
    text
}

#[test]
fn scratch_memory_is_at_most_twice_the_tensors_unless_a_sum_is_split() {
    let specs = Specs::load();
    calls(&specs).par_iter().for_each(|call| {
        for (launch, plans) in call.prepared.launches().iter().zip(call.plans(&Target::H100, None)) {
            let tensors: usize = launch.binding.layouts.iter().flatten().map(|layout| layout.byte_count()).sum();
            for plan in plans.iter().filter(|plan| !plan.label.contains("split")) {
                // A factor's limbs take three times its size, and more with its padding.
                let most = if plan.label.contains("limbs") { 4 } else { 2 };
                assert!(plan.scratch_bytes <= most * tensors, "{}: {}", call.name, plan.label);
            }
        }
    });
}

#[test]
fn a_label_gives_the_same_kernels_without_planning_other_forms() {
    let specs = Specs::load();
    let mut calls = calls(&specs);
    calls.retain(|call| call.name.starts_with("dot/") || call.name.contains("float32/"));
    assert!(!calls.is_empty());
    let form = |plan: &Plan| plan.label.split_once(": ").map(|(form, _)| form.to_owned());
    let sources = |plan: &Plan| plan.kernels.iter().map(|kernel| kernel.render(|_| false)).collect::<Vec<_>>();
    calls.par_iter().for_each(|call| {
        let cuda = call.program.cuda().unwrap();
        let planner = Planner::new(&cuda, &Target::H100, call.preferences);
        for (launch, plans) in call.prepared.launches().iter().zip(call.plans(&Target::H100, None)) {
            let bound = Bound::new(call.prepared.op(), &launch.binding).unwrap();
            for plan in plans.iter().take(6) {
                let found = planner.candidates_with(&plan.label, &bound, &Analysis::new(&bound).unwrap()).plans;
                let same = found.iter().find(|other| other.label == plan.label);
                assert!(same.map(sources) == Some(sources(plan)), "{}: {}", call.name, plan.label);
                assert!(found.iter().all(|other| form(other) == form(plan)), "{}: {}", call.name, plan.label);
            }
        }
    });
}

/// What is wrong with a plan's kernels.
fn faults(call: &Call<'_>, plan: &Plan, target: &Target, spills_allowed: bool) -> Vec<String> {
    let fault = |kernel: &plan::Kernel| {
        let what = format!("{} on sm_{}, {}, {}", call.name, target.sm, plan.label, kernel.name);
        let cubin =
            match Compiler::get(target).unwrap().compile_cached(&kernel.name, &kernel.render(|_| false).0, target) {
                Ok(cubin) => cubin,
                Err(why) => return Some(format!("{what}: {why}")),
            };
        println!("{what}: {} registers, {} bytes of stack", cubin.registers, cubin.stack_bytes);
        if let Some(folder) = env::var_os("GK_SOURCE_DIR") {
            let name = what.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            std::fs::write(Path::new(&folder).join(format!("{name}.cubin")), &cubin.image).unwrap();
            std::fs::write(Path::new(&folder).join(format!("{name}.cu")), kernel.render(|_| false).0).unwrap();
        }
        // CUDA's sine and cosine have an array on the stack, which only arguments above 100,000 use.
        let source = kernel.render(|_| false).0;
        let usual = if source.contains("gk::sin(") || source.contains("gk::cos(") { 32 } else { 0 };
        let spills = cubin.spill_bytes > 0 || cubin.stack_bytes > usual;
        let slow = cubin.log.contains("Performance Loss") || spills && !spills_allowed;
        slow.then(|| format!("{what}: {}", cubin.log))
    };
    plan.kernels.iter().filter_map(fault).collect()
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_the_default_plans_without_spills() {
    let specs = Specs::load();
    let check = |call: &Call<'_>| {
        let plans = call.plans(&Target::H100, None);
        let plans = plans.iter().flat_map(|plans| plans.iter().take(plans_wanted()));
        plans.flat_map(|plan| faults(call, plan, &Target::H100, false)).collect::<Vec<_>>()
    };
    let faults: Vec<_> = calls(&specs).par_iter().flat_map(check).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_every_schedule_of_every_op_for_every_card() {
    let specs = Specs::load();
    let mut calls = calls(&specs);
    calls.retain(|call| !call.name.contains("stem") && !call.name.contains("variants"));
    calls.sort_by_key(|call| call.prepared.op().name.clone());
    calls.dedup_by_key(|call| call.prepared.op().name.clone());
    let targets = Target::NAMED.iter().map(|(_, target)| target);
    let jobs: Vec<_> = targets.flat_map(|target| calls.iter().map(move |call| (call, target))).collect();
    let check = |&(call, target): &(&Call<'_>, &Target)| {
        let first = |&schedule: &Schedule| {
            let plans = call.plans(target, Some(schedule)).into_iter().filter_map(|plans| plans.into_iter().next());
            plans.filter(move |plan| plan.schedule == schedule)
        };
        Schedule::ALL.iter().flat_map(first).flat_map(|plan| faults(call, &plan, target, true)).collect::<Vec<_>>()
    };
    let faults: Vec<_> = jobs.par_iter().flat_map(check).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
