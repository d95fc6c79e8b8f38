//! Loads and stores. Each checks every subscript, so the device is safe whether or not an access was proved so.

use std::ptr;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering::Relaxed};

use bytemuck::Pod;
use gk_ir::{AccessId, DType, ViewId};
use half::{bf16, f16};

use super::builder::Builder;
use super::machine::{LANES, Machine, Register};
use crate::grid::BoundView;

/// The offset of a lane whose subscripts are outside the view. No element has it, since a view's span fits an `i64`.
const OUTSIDE: i64 = i64::MIN;

/// An access, with its subscripts in registers.
pub(super) struct Target {
    pub access: AccessId,
    pub view: ViewId,
    pub tensor: BoundView,
    pub subscripts: Vec<Register>,
}

impl Target {
    /// For each lane, the bytes from the tensor's element `[0, 0, ..]` to the one that it names, or [`OUTSIDE`].
    fn locate(&self, machine: &Machine<'_>, offsets: &mut [i64]) {
        let layout = &self.tensor.layout;
        // Each lane collects a sign bit from any subscript that is out of range.
        let mut strays = [0_i64; LANES];
        offsets.fill(self.tensor.offset);
        for ((&subscript, &size), &stride) in self.subscripts.iter().zip(&layout.shape).zip(&layout.strides) {
            let stride = stride.wrapping_mul(layout.dtype.size() as i64);
            for ((offset, stray), &index) in offsets.iter_mut().zip(&mut strays).zip(machine.read::<i64>(subscript)) {
                *offset = offset.wrapping_add(index.wrapping_mul(stride));
                *stray |= index | (size - 1).wrapping_sub(index);
            }
        }
        for (offset, stray) in offsets.iter_mut().zip(strays) {
            *offset = if stray < 0 { OUTSIDE } else { *offset };
        }
    }

    fn address(&self, machine: &Machine<'_>, offset: i64) -> usize {
        machine.launch.addresses[self.view.0].wrapping_add_signed(offset as isize)
    }
}

impl Builder {
    /// The element in each lane, or `otherwise` where there is none.
    pub fn load(&mut self, target: Target, otherwise: Register) -> Register {
        match target.tensor.layout.dtype {
            DType::Bool => self.load_as(target, otherwise, |byte: u8| i64::from(byte != 0)),
            DType::U8 => self.load_as(target, otherwise, |a: u8| i64::from(a)),
            DType::I8 => self.load_as(target, otherwise, |a: i8| i64::from(a)),
            DType::I16 => self.load_as(target, otherwise, |a: i16| i64::from(a)),
            DType::I32 => self.load_as(target, otherwise, |a: i32| i64::from(a)),
            DType::F16 => self.load_as(target, otherwise, |bits| f16::from_bits(bits).to_f32()),
            DType::BF16 => self.load_as(target, otherwise, |bits| bf16::from_bits(bits).to_f32()),
            DType::F32 => self.load_as(target, otherwise, |bits: u32| bits),
            DType::C128 => self.load_as(target, otherwise, |bits: [u64; 2]| bits),
            _ => self.load_as(target, otherwise, |bits: u64| bits),
        }
    }

    fn load_as<Stored: Pod, T: Pod>(
        &mut self,
        target: Target,
        otherwise: Register,
        widen: impl Fn(Stored) -> T + Send + Sync + 'static,
    ) -> Register {
        assert_eq!(size_of::<Stored>(), target.tensor.layout.dtype.size());
        let operands = [target.subscripts.as_slice(), &[otherwise]].concat();
        self.derive(&operands, move |machine, out: &mut [T]| {
            let offsets = &mut [0; LANES][..out.len()];
            target.locate(machine, offsets);
            let origin = ptr::with_exposed_provenance::<Stored>(target.address(machine, 0));
            for ((out, &offset), &otherwise) in out.iter_mut().zip(&*offsets).zip(machine.read(otherwise)) {
                *out = match offset {
                    OUTSIDE => otherwise,
                    // SAFETY: the offset is that of an element of the view, which the launch vouches for.
                    _ => widen(unsafe { origin.wrapping_byte_offset(offset as isize).read_unaligned() }),
                };
            }
        })
    }

    /// Stores `value` from the lanes in which `mask` is true. `point` tells the grid's points apart in checking mode.
    pub fn store(&mut self, target: Target, value: Register, mask: Register, point: Register) {
        let registers = [value, mask, point];
        match target.tensor.layout.dtype {
            DType::Bool | DType::U8 | DType::I8 => self.store_as(target, registers, |a: i64| a as u8),
            DType::I16 => self.store_as(target, registers, |a: i64| a as u16),
            DType::I32 => self.store_as(target, registers, |a: i64| a as u32),
            DType::F16 => self.store_as(target, registers, |a| f16::from_f32(a).to_bits()),
            DType::BF16 => self.store_as(target, registers, |a| bf16::from_f32(a).to_bits()),
            DType::F32 => self.store_as(target, registers, |bits: u32| bits),
            DType::C128 => self.store_as(target, registers, |bits: [u64; 2]| bits),
            _ => self.store_as(target, registers, |bits: u64| bits),
        }
    }

    fn store_as<T: Pod, Stored: Pod>(
        &mut self,
        target: Target,
        [value, mask, point]: [Register; 3],
        narrow: impl Fn(T) -> Stored + Send + Sync + 'static,
    ) {
        assert_eq!(size_of::<Stored>(), target.tensor.layout.dtype.size());
        self.push(move |machine, lanes| {
            let offsets = &mut [0; LANES][..lanes];
            target.locate(machine, offsets);
            let (values, mask, points) = (machine.read(value), machine.read::<i64>(mask), machine.read(point));
            for (lane, &offset) in offsets.iter().enumerate().filter(|&(lane, &at)| mask[lane] != 0 && at != OUTSIDE) {
                // SAFETY: the offset is that of an element of the view, which the launch vouches for.
                unsafe { put(target.address(machine, offset), narrow(values[lane])) };
                if let Some(ledger) = machine.launch.ledger {
                    ledger.record(target.access, target.view, offset, points[lane]);
                }
            }
        });
    }
}

/// Writes an element with atomic stores, so that a spec whose points collide causes no data race.
///
/// # Safety
/// `address` is valid for writes of a `T`, and all else that touches those bytes meanwhile is this function for `T`.
#[inline]
unsafe fn put<T: Pod>(address: usize, value: T) {
    let natural = size_of::<T>().min(size_of::<u64>());
    let piece = if address.is_multiple_of(natural) { natural } else { 1 };
    for (index, bytes) in bytemuck::bytes_of(&value).chunks_exact(piece).enumerate() {
        let place = ptr::with_exposed_provenance_mut::<u8>(address + index * piece);
        // SAFETY: `place` is within the element and aligned to `piece`, which is the same for each store to it.
        unsafe {
            match piece {
                8 => AtomicU64::from_ptr(place.cast()).store(bytemuck::pod_read_unaligned(bytes), Relaxed),
                4 => AtomicU32::from_ptr(place.cast()).store(bytemuck::pod_read_unaligned(bytes), Relaxed),
                2 => AtomicU16::from_ptr(place.cast()).store(bytemuck::pod_read_unaligned(bytes), Relaxed),
                _ => AtomicU8::from_ptr(place).store(bytes[0], Relaxed),
            }
        }
    }
}
