//! Collects registers and steps.

use bytemuck::Pod;

use super::machine::{Machine, Register, Setup, Step, with_bits};

/// A program in the making.
#[derive(Default)]
pub(super) struct Builder {
    pub setup: Setup,
    /// The steps of the current block.
    pub steps: Vec<Step>,
}

impl Builder {
    /// A register that steps will write to.
    pub fn register(&mut self, width: usize) -> Register {
        self.setup.widths.push(width);
        Register { index: self.setup.widths.len() - 1, width, is_constant: false }
    }

    pub fn push(&mut self, step: impl Fn(&mut Machine<'_>, usize) + Send + Sync + 'static) {
        self.steps.push(Box::new(step));
    }

    /// A new register, which `compute` fills from `operands`. If they are all constant it does so once for each run.
    pub fn derive<T: Pod>(
        &mut self,
        operands: &[Register],
        compute: impl Fn(&Machine<'_>, &mut [T]) + Send + Sync + 'static,
    ) -> Register {
        let is_constant = operands.iter().all(|operand| operand.is_constant);
        let target = Register { is_constant, ..self.register(size_of::<T>()) };
        let steps = if is_constant { &mut self.setup.steps } else { &mut self.steps };
        steps.push(Box::new(move |machine, lanes| machine.compute(target, lanes, &compute)));
        target
    }

    pub fn constant<T: Pod + Send + Sync>(&mut self, value: T) -> Register {
        self.derive(&[], move |_, out| out.fill(value))
    }

    pub fn map<A: Pod, T: Pod>(&mut self, a: Register, apply: impl Fn(A) -> T + Send + Sync + 'static) -> Register {
        self.derive(&[a], move |machine, out| {
            for (out, &a) in out.iter_mut().zip(machine.read(a)) {
                *out = apply(a);
            }
        })
    }

    pub fn zip<A: Pod, T: Pod>(
        &mut self,
        a: Register,
        b: Register,
        apply: impl Fn(A, A) -> T + Send + Sync + 'static,
    ) -> Register {
        self.derive(&[a, b], move |machine, out| {
            for ((out, &a), &b) in out.iter_mut().zip(machine.read(a)).zip(machine.read(b)) {
                *out = apply(a, b);
            }
        })
    }

    /// `a` where `condition` is true, and `b` elsewhere.
    pub fn select(&mut self, condition: Register, a: Register, b: Register) -> Register {
        with_bits!(a, Bits => self.derive(&[condition, a, b], move |machine, out: &mut [Bits]| {
            out.copy_from_slice(&machine.read(b)[..out.len()]);
            blend(out, machine.read(condition), machine.read(a));
        }))
    }

    /// A register that can be assigned to, and that starts as a copy of `source`.
    pub fn copy(&mut self, source: Register) -> Register {
        let source = Register { is_constant: false, ..source };
        with_bits!(source, Bits => self.map(source, |bits: Bits| bits))
    }

    /// Overwrites the lanes of `target` in which `mask` is true.
    pub fn assign(&mut self, target: Register, mask: Register, source: Register) {
        with_bits!(target, Bits => self.push(move |machine, lanes| {
            machine.compute(target, lanes, |machine, out: &mut [Bits]| {
                blend(out, machine.read(mask), machine.read(source));
            });
        }));
    }
}

fn blend<T: Copy>(out: &mut [T], mask: &[i64], source: &[T]) {
    for ((out, &active), &value) in out.iter_mut().zip(mask).zip(source) {
        *out = std::hint::select_unpredictable(active != 0, value, *out);
    }
}
