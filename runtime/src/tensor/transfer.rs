//! Moves elements: to and from the host, between devices and between layouts.

use std::slice;
use std::sync::Arc;

use gk_ir::DType;

use super::{Element, Storage, Tensor, element, expect_count, row_major};
use crate::call::Check;
use crate::grid::Layout;
use crate::{Device, Error, Result, interrupt};

crate::ops!("src/tensor/copy.gk");

impl Tensor {
    /// Copies values, in row-major order, to a new tensor.
    pub fn from_slice<T: Element>(values: &[T], shape: &[usize], device: &Device) -> Result<Self> {
        let layout = row_major("from_slice", T::DTYPE, shape)?;
        expect_count("from_slice", "elements", values.len(), layout.element_count())?;
        Self::upload(element::as_bytes(values), layout, device)
    }

    /// Like [`Tensor::from_slice`], for a type known only at run time. The bytes are in the machine's order.
    pub fn from_bytes(bytes: &[u8], dtype: DType, shape: &[usize], device: &Device) -> Result<Self> {
        let layout = row_major("from_bytes", dtype, shape)?;
        expect_count("from_bytes", "bytes", bytes.len(), layout.byte_count())?;
        if dtype == DType::Bool {
            return Self::from_slice(&element::from_bytes::<bool>(bytes).collect::<Vec<_>>(), shape, device);
        }
        Self::upload(bytes, layout, device)
    }

    /// Copies the elements to the host, in row-major order, once the work queued on the device is done.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        Check::new("to_vec").dtype("tensor", self, T::DTYPE)?;
        self.contiguous()?.read("to_vec", |bytes| collect(bytes.len() / size_of::<T>(), element::from_bytes(bytes)))
    }

    /// Like [`Tensor::to_vec`], for a type known only at run time.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.contiguous()?.read("to_bytes", |bytes| collect(bytes.len(), bytes.iter().copied()))
    }

    /// The tensor on another device, with the same order of dimensions in memory.
    ///
    /// Nothing is copied if only the settings or the stream differ. The new stream then waits for the work that the
    /// old one has now. A stream that is being captured in a graph can lend only to another in the same capture.
    pub fn to(&self, device: &Device) -> Result<Self> {
        if self.device().card_id() != device.card_id() {
            let dense = self.dense_in(&self.0.layout.order())?;
            return dense.read("to", |bytes| Self::upload(bytes, dense.0.layout.clone(), device));
        }
        let storage = match (self.device().stream(), device.stream()) {
            (Some(home), Some(guest)) if home != guest => self.storage().lend(home, guest)?,
            _ => Arc::clone(self.storage()),
        };
        Ok(Self::new(storage, device.clone(), self.address(), self.0.layout.clone()))
    }

    /// The tensor with no gaps and its dimensions in this order.
    pub(super) fn dense_in(&self, order: &[usize]) -> Result<Self> {
        if self.0.layout.is_dense_in(order) {
            return Ok(self.clone());
        }
        let layout = super::layout::dense("tensor", self.dtype(), &self.0.layout.shape, order);
        let mut dense = Self::allocate(layout.map_err(|reason| reason.by("copy"))?, self.device())?;
        copy::into(&mut dense, self)?;
        Ok(dense)
    }

    /// A new tensor whose dense layout holds exactly these bytes.
    fn upload(bytes: &[u8], layout: Layout, device: &Device) -> Result<Self> {
        let tensor = Self::allocate(layout, device)?;
        // SAFETY: the memory is new, and as long as `bytes`.
        unsafe {
            match device.stream() {
                Some(stream) => stream.upload(tensor.address(), bytes)?,
                None => bytes.as_ptr().copy_to_nonoverlapping(tensor.address() as *mut u8, bytes.len()),
            }
        }
        Ok(tensor)
    }

    /// Shows `reader` the memory of a dense tensor.
    fn read<T>(&self, method: &str, reader: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        let length = self.0.layout.byte_count();
        if length == 0 {
            return reader(&[]);
        }
        let Some(stream) = self.device().stream() else {
            let _claim = self.claim("tensor", false).map_err(|reason| reason.by(method))?;
            // SAFETY: a dense tensor's elements are these bytes, and the claim keeps writers away.
            return reader(unsafe { slice::from_raw_parts(self.address() as *const u8, length) });
        };
        let mut bytes = collect(length, std::iter::repeat_n(0, length))?;
        // SAFETY: a dense tensor's elements are these bytes.
        unsafe { stream.download(self.address(), &mut bytes)? };
        reader(&bytes)
    }
}

/// Collects `count` values, with an error in place of an abort if there is no room.
fn collect<T>(count: usize, values: impl Iterator<Item = T>) -> Result<Vec<T>> {
    let mut all = Vec::new();
    let bytes = count * size_of::<T>();
    all.try_reserve_exact(count).map_err(|_| Error::OutOfMemory { device: Device::cpu().to_string(), bytes })?;
    all.extend(values);
    Ok(all)
}

/// Sets every element of a tensor to the bytes of `element`.
///
/// # Safety
/// `address` and `layout` must describe aligned memory of `device` that is free to be written.
pub(crate) unsafe fn fill(device: &Device, address: usize, layout: &Layout, element: &[u8]) -> Result<()> {
    let count = layout.element_count();
    if count == 0 {
        return Ok(());
    }
    if !layout.is_dense_in(&layout.order()) {
        let mut output = Tensor::new(Storage::kept_by(()), device.clone(), address, layout.clone());
        let value = Tensor::allocate(row_major("fill", layout.dtype, &[])?, device)?;
        // SAFETY: the memory is new, and has this layout.
        unsafe { fill(device, value.address(), value.as_ref(), element)? };
        let repeated = value.expand(output.shape())?;
        return copy::into(&mut output, &repeated);
    }
    // SAFETY: a dense tensor's elements follow one another from its address.
    unsafe {
        match device.stream() {
            Some(stream) => stream.fill(address, element, count)?,
            None => (0..count).for_each(|position| {
                if (position + 1) % (1 << 16) == 0 {
                    interrupt::poll();
                }
                let to = (address + position * element.len()) as *mut u8;
                element.as_ptr().copy_to_nonoverlapping(to, element.len());
            }),
        }
    }
    Ok(())
}
