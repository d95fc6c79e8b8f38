//! The machine that a compiled grid runs on: registers with one lane for each point of a tile.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::Pod;

use super::check::Ledger;
use crate::interrupt;

/// The most points in a tile. A register of them is small enough that a tile's registers stay in cache.
pub(super) const LANES: usize = 256;

/// How many blocks of steps a machine runs between two looks at whether it should stop.
const BLOCKS_PER_POLL: u32 = 64;

/// A position in a machine's registers. Integers and `bool`s are held as `i64`, and floats in their `acc` type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Register {
    pub index: usize,
    /// The bytes of one lane: 4, 8 or 16.
    pub width: usize,
    /// Whether it holds one value in all lanes, from the start of a run to its end.
    pub is_constant: bool,
}

/// One operation on the first so many lanes. Steps compute in every lane, active or not, so none may fail.
pub(super) type Step = Box<dyn Fn(&mut Machine<'_>, usize) + Send + Sync>;

/// What one run gives to all its machines.
#[derive(Clone, Copy)]
pub(super) struct Launch<'a> {
    /// By view, the address of its tensor. Whoever makes a launch vouches for these.
    pub addresses: &'a [usize],
    pub floats: &'a [f64],
    /// Present in checking mode.
    pub ledger: Option<&'a Ledger>,
    /// Set when the thread that made the call has been interrupted.
    pub stopped: &'a AtomicBool,
}

/// What a machine needs before its first tile.
#[derive(Default)]
pub(super) struct Setup {
    /// By register, its width.
    pub widths: Vec<usize>,
    /// The steps that fill the constant registers.
    pub steps: Vec<Step>,
}

/// One thread's state.
pub(super) struct Machine<'a> {
    registers: Vec<Vec<u64>>,
    pub launch: Launch<'a>,
    blocks_run: u32,
}

/// Evaluates `$body` with `$bits` as a type that moves one lane of `$register`.
macro_rules! with_bits {
    ($register:expr, $bits:ident => $body:expr) => {
        match $register.width {
            4 => {
                type $bits = u32;
                $body
            }
            8 => {
                type $bits = u64;
                $body
            }
            _ => {
                type $bits = [u64; 2];
                $body
            }
        }
    };
}
pub(super) use with_bits;

impl<'a> Machine<'a> {
    pub fn new(setup: &Setup, launch: Launch<'a>) -> Self {
        let registers = setup.widths.iter().map(|width| vec![0; LANES * width / size_of::<u64>()]).collect();
        let mut machine = Self { registers, launch, blocks_run: 0 };
        machine.run(&setup.steps, LANES);
        machine
    }

    /// Runs a block of steps. Every loop over tiles or terms comes through here, so this is where a call is stopped.
    pub fn run(&mut self, steps: &[Step], lanes: usize) {
        self.blocks_run = (self.blocks_run + 1) % BLOCKS_PER_POLL;
        if self.blocks_run == 0 {
            if self.launch.stopped.load(Relaxed) {
                interrupt::unwind();
            }
            interrupt::poll();
        }
        steps.iter().for_each(|step| step(self, lanes));
    }

    pub fn read<T: Pod>(&self, register: Register) -> &[T] {
        bytemuck::cast_slice(&self.registers[register.index])
    }

    pub fn write<T: Pod>(&mut self, register: Register) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.registers[register.index])
    }

    /// Lets `compute` write the first lanes of `target` while it reads the other registers.
    #[inline]
    pub fn compute<T: Pod>(&mut self, target: Register, lanes: usize, compute: impl FnOnce(&Self, &mut [T])) {
        let mut words = std::mem::take(&mut self.registers[target.index]);
        compute(self, &mut bytemuck::cast_slice_mut(&mut words)[..lanes]);
        self.registers[target.index] = words;
    }

    /// Whether `mask` is true in any of the first lanes.
    pub fn any(&self, mask: Register, lanes: usize) -> bool {
        self.read::<i64>(mask)[..lanes].iter().any(|&active| active != 0)
    }
}
