//! Reductions. Terms are combined pairwise, which keeps the error of a long sum small, in an order fixed by the sizes.

use std::ops::Add;

use bytemuck::Pod;
use gk_ir::{DType, Term};

use super::arithmetic::{Real, greatest, least};
use super::builder::Builder;
use super::machine::{LANES, Register};
use super::nest::Nest;

/// A reduction's body, the inner register that it leaves each term in, and the outer lanes that it runs for.
pub(super) struct Terms {
    pub nest: Nest,
    pub term: Register,
    pub mask: Register,
}

impl Builder {
    pub fn reduce(&mut self, kind: &Term, dtype: DType, terms: Terms) -> Register {
        let (lowest, highest) = match dtype {
            DType::F32 => return self.reduce_real::<f32>(kind, terms),
            DType::F64 => return self.reduce_real::<f64>(kind, terms),
            DType::Bool => (0, 1),
            DType::U8 => (0, u8::MAX.into()),
            _ => (i64::MIN >> (64 - 8 * dtype.size()), i64::MAX >> (64 - 8 * dtype.size())),
        };
        match kind {
            Term::Max(_) => self.fold(terms, lowest, i64::max),
            Term::Min(_) => self.fold(terms, highest, i64::min),
            Term::Sum(_) | Term::Dot(..) => {
                let total = self.fold(terms, 0, i64::wrapping_add);
                self.wrap(total, dtype)
            }
        }
    }

    fn reduce_real<T: Real + PartialOrd + Add<Output = T>>(&mut self, kind: &Term, terms: Terms) -> Register {
        match kind {
            Term::Max(_) => self.fold(terms, T::nearest(f64::NEG_INFINITY), greatest),
            Term::Min(_) => self.fold(terms, T::nearest(f64::INFINITY), least),
            Term::Sum(_) | Term::Dot(..) => self.fold(terms, T::nearest(0.0), T::add),
        }
    }

    fn fold<T: Pod + Send + Sync>(
        &mut self,
        Terms { nest, term, mask }: Terms,
        identity: T,
        combine: impl Fn(T, T) -> T + Copy + Send + Sync + 'static,
    ) -> Register {
        let result = self.register(size_of::<T>());
        self.push(move |machine, lanes| {
            machine.write(result)[..lanes].fill(identity);
            let (mut values, mut cascade) = ([identity; LANES], Cascade { partials: Vec::new(), count: 0 });
            nest.run_masked(machine, mask, lanes, |machine, segments| {
                values.copy_from_slice(machine.read(term));
                for segment in segments {
                    let partial = fold_halves(&mut values[segment.lanes.clone()], combine);
                    if segment.is_last {
                        machine.write(result)[segment.outer] = combine(identity, cascade.finish(partial, combine));
                    } else {
                        cascade.push(partial, combine);
                    }
                }
            });
        });
        result
    }
}

/// Combines one or more values, by folding the upper half onto the lower until one is left.
#[inline]
fn fold_halves<T: Copy>(mut values: &mut [T], combine: impl Fn(T, T) -> T) -> T {
    while values.len() > 1 {
        let (lower, upper) = values.split_at_mut(values.len().div_ceil(2));
        lower.iter_mut().zip(upper).for_each(|(a, b)| *a = combine(*a, *b));
        values = lower;
    }
    values[0]
}

/// Combines a stream of values pairwise, as a binary counter carries.
struct Cascade<T> {
    partials: Vec<T>,
    count: u64,
}

impl<T: Copy> Cascade<T> {
    fn push(&mut self, value: T, combine: impl Fn(T, T) -> T) {
        let kept = self.partials.len() - self.count.trailing_ones() as usize;
        let carried = self.partials.drain(kept..).rev().fold(value, combine);
        self.partials.push(carried);
        self.count += 1;
    }

    fn finish(&mut self, last: T, combine: impl Fn(T, T) -> T) -> T {
        self.count = 0;
        self.partials.drain(..).rev().fold(last, combine)
    }
}
