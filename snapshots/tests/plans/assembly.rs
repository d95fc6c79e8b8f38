//! Reads what the assembler made of wgmma kernels. The emulator cannot see a mistake of the assembler's.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::process::Command;
use std::{env, fs};

use gk::gpu::Compiler;
use gk::plan::{Kernel, Target};
use gk_snapshots::{Call, Specs, calls};
use rayon::prelude::*;

/// The groups of wgmma instructions that have not been waited for, oldest first.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Running {
    /// The registers that each writes.
    groups: Vec<BTreeSet<u32>>,
    /// Whether the last has yet to be committed.
    is_open: bool,
}

fn registers(instruction: &str) -> impl Iterator<Item = u32> {
    instruction.split(|c: char| !c.is_ascii_alphanumeric()).filter_map(|word| word.strip_prefix('R')?.parse().ok())
}

impl Running {
    /// Follows one instruction, and tells whether it uses a total that is not ready.
    fn step(&mut self, instruction: &str) -> bool {
        if let Some((_, shape)) = instruction.split_once("GMMA.64x") {
            let columns: u32 = shape.split_once('x').unwrap().0.parse().unwrap();
            let first = registers(instruction).next().unwrap();
            let earlier = self.groups.pop_if(|_| self.is_open).unwrap_or_default();
            self.groups.push(earlier.into_iter().chain(first..first + columns / 2).collect());
            self.is_open = !instruction.contains("gsb0");
        } else if let Some(pending) = instruction.strip_prefix("WARPGROUP.DEPBAR.LE gsb0, 0x") {
            self.groups.drain(..self.groups.len().saturating_sub(pending.parse().unwrap()));
        } else {
            return registers(instruction).any(|register| self.groups.iter().any(|group| group.contains(&register)));
        }
        false
    }
}

/// The instructions of a listing that use a total which, on some path to them, is still being summed.
fn early_uses(listing: &str) -> BTreeSet<&str> {
    let (mut code, mut labels) = (Vec::new(), HashMap::new());
    for line in listing.lines() {
        if let Some(label) = line.strip_suffix(':') {
            labels.insert(label, code.len());
        } else if let Some((_, instruction)) = line.strip_suffix(';').and_then(|line| line.split_once("*/")) {
            code.push(instruction.trim());
        }
    }
    assert!(code.iter().any(|instruction| instruction.contains("GMMA.64x")), "the listing has no wgmma");
    let (mut found, mut seen, mut pending) = (BTreeSet::new(), HashSet::new(), vec![(0, Running::default())]);
    while let Some((at, mut running)) = pending.pop() {
        let Some(&instruction) = code.get(at).filter(|_| seen.insert((at, running.clone()))) else { continue };
        found.extend(running.step(instruction).then_some(instruction));
        let target = instruction.split_once("`(").filter(|_| instruction.contains("BRA"));
        pending.extend(target.map(|(_, label)| (labels[label.trim_end_matches(')')], running.clone())));
        if !["BRA `", "EXIT", "BPT"].iter().any(|end| instruction.starts_with(end)) {
            pending.push((at + 1, running));
        }
    }
    found
}

fn listing(kernel: &Kernel) -> String {
    let (target, file) = (&Target::H100, tempfile::NamedTempFile::new().unwrap());
    let cubin = Compiler::get(target).unwrap().compile_cached(&kernel.name, &kernel.render(|_| false).0, target);
    fs::write(&file, &cubin.unwrap().image).unwrap();
    let program = env::var_os("NVDISASM").unwrap_or("nvdisasm".into());
    let output = Command::new(program).arg("-c").arg(file.path()).output().expect("NVDISASM should name nvdisasm");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_use_before_the_wait_is_found() {
    let listing = |first: &str, second: &str| {
        let lines = ["HGMMA.64x16x16.F32 R24, gdesc[UR8], R24, gsb0", "WARPGROUP.DEPBAR.LE gsb0, 0x1", first, second];
        lines.map(|line| format!("/*0*/ {line} ;\n")).concat()
    };
    let (wait, read) = ("WARPGROUP.DEPBAR.LE gsb0, 0x0", "F2FP.F16.F32.PACK_AB R7, R31, R30");
    assert_eq!(early_uses(&listing(read, wait)), [read].into());
    assert_eq!(early_uses(&listing(wait, read)), [].into());
}

/// It takes the plans in which no branch need lie between a wait and the use of its totals, and those that may unroll.
#[test]
#[ignore = "needs NVRTC, and nvdisasm on the path or in NVDISASM"]
fn nvrtc_reads_no_total_before_its_wait() {
    let check = |call: &Call<'_>| {
        let plans = call.plans(&Target::H100, None);
        let plans = plans.iter().flat_map(|plans| plans.iter().take(super::plans_wanted()));
        for plan in
            plans.filter(|plan| ["direct", "chain", "fold", "halo"].iter().any(|word| plan.label.contains(word)))
        {
            for kernel in plan.kernels.iter().filter(|kernel| kernel.name.ends_with("wgmma")) {
                assert_eq!(early_uses(&listing(kernel)), [].into(), "{}, {}", call.name, plan.label);
            }
        }
    };
    calls(&Specs::load()).par_iter().for_each(check);
}
