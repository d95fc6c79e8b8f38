//! Strided tensors.

mod element;
pub(crate) mod layout;
mod storage;
mod transfer;
mod view;

use std::fmt;
use std::sync::Arc;

#[cfg(feature = "cudarc")]
use cudarc::driver::{CudaSlice, DevicePtr};
pub use element::Element;
use gk_ir::DType;
pub(crate) use layout::MAX_RANK;
pub(crate) use storage::{Claim, Storage};
pub(crate) use transfer::fill;

use crate::grid::Layout;
use crate::{Device, Refusal, Result};

/// An array of any number of dimensions, with any strides, on a [`Device`].
///
/// Clones and views are cheap and share memory. Nothing changes that memory but an op that is given the tensor as its
/// output. On the CPU, such a call and another thread's use of the same memory cannot run at once: the later one fails.
///
/// ```
/// use gk::{Device, Tensor};
///
/// let matrix = Tensor::from_slice(&[1, 2, 3, 4, 5, 6], &[2, 3], &Device::best()?)?;
/// let corner = matrix.transpose(0, 1)?.narrow(0, 1, 2)?;
/// assert_eq!(corner.shape(), [2, 2]);
/// assert_eq!(corner.to_vec::<i32>()?, [2, 5, 3, 6]);
/// # Ok::<(), gk::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor(Arc<Inner>);

/// Every element of `layout`, counted from `address`, lies in `storage`.
struct Inner {
    storage: Arc<Storage>,
    device: Device,
    address: usize,
    layout: Layout,
    shape: Vec<usize>,
}

impl Tensor {
    fn new(storage: Arc<Storage>, device: Device, address: usize, mut layout: Layout) -> Self {
        layout.misalignment = (address % 16) as u8;
        let shape = layout.shape.iter().map(|&size| size as usize).collect();
        Self(Arc::new(Inner { storage, device, address, layout, shape }))
    }

    /// A tensor with a dense layout, whose elements the caller must write before anyone reads them.
    pub(crate) fn allocate(layout: Layout, device: &Device) -> Result<Self> {
        let (storage, address) = Storage::allocate(device, layout.byte_count())?;
        Ok(Self::new(storage, device.clone(), address, layout))
    }

    /// A row-major tensor of zeros.
    pub fn zeros(dtype: DType, shape: &[usize], device: &Device) -> Result<Self> {
        let tensor = Self::allocate(row_major("zeros", dtype, shape)?, device)?;
        if device.is_cuda() {
            // SAFETY: the memory is new, and has this layout.
            unsafe { fill(device, tensor.address(), tensor.as_ref(), &[0; 16][..dtype.size()])? };
        }
        Ok(tensor)
    }

    /// Views a cudarc buffer as a row-major tensor, with no copy. The tensor is on the buffer's stream.
    ///
    /// Pass an `Arc` and keep a clone of it to use the buffer yourself. gk orders its work by that stream alone, so
    /// another stream that uses the buffer must wait for that one.
    #[cfg(feature = "cudarc")]
    pub fn from_cudarc<T: Element>(buffer: impl Into<Arc<CudaSlice<T>>>, shape: &[usize]) -> Result<Self> {
        let buffer = buffer.into();
        let layout = row_major("from_cudarc", T::DTYPE, shape)?;
        expect_count("from_cudarc", "elements", buffer.len(), layout.element_count())?;
        let stream = crate::gpu::Stream::from_cudarc(Arc::clone(buffer.stream()))?;
        let address = buffer.device_ptr(buffer.stream()).0 as usize;
        check_address("from_cudarc", address, &layout)?;
        // What this thread has queued for the buffer must come before gk's work on it from any other.
        stream.enqueue(|| Ok(()))?;
        let device = Device::from_stream(stream.clone());
        Ok(Self::new(Storage::kept_by(storage::Foreign { buffer: Some(buffer), stream }), device, address, layout))
    }

    /// Views memory that something else owns. `address` is that of element `[0, 0, ..]`, and strides count elements.
    ///
    /// # Safety
    /// Every element must be initialised memory of `device`, and stay so until the tensor, its clones and its views
    /// are dropped and the work queued on them is done. While gk reads an element nothing else may write it, and while
    /// gk writes one, as a supplied output, nothing else may use it.
    pub unsafe fn from_raw(
        address: usize,
        dtype: DType,
        shape: &[usize],
        strides: &[i64],
        device: &Device,
    ) -> Result<Self> {
        let shape = layout::signed("tensor", shape).map_err(|reason| reason.by("from_raw"))?;
        let layout = Layout { dtype, shape, strides: strides.into(), misalignment: 0 };
        layout::validate(&layout, "tensor").map_err(|reason| reason.by("from_raw"))?;
        check_address("from_raw", address, &layout)?;
        Ok(Self::new(Storage::kept_by(()), device.clone(), address, layout))
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.0.layout.dtype
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// The step of each dimension, in elements.
    pub fn strides(&self) -> &[i64] {
        &self.0.layout.strides
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.0.shape.len()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.0.layout.element_count()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Where the tensor lives.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// The address of element `[0, 0, ..]` on its device.
    pub fn address(&self) -> usize {
        self.0.address
    }

    pub(crate) fn storage(&self) -> &Arc<Storage> {
        &self.0.storage
    }

    /// Whether one is a clone of the other.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Keeps other threads from racing with a use of host memory. A card's memory is never a Rust value.
    pub(crate) fn claim(&self, name: &str, write: bool) -> Result<Option<Claim>, Refusal> {
        if self.device().is_cuda() {
            return Ok(None);
        }
        self.0.storage.claim(write).map(Some).ok_or_else(|| Refusal::Busy { tensor: name.into() })
    }
}

#[doc(hidden)]
impl AsRef<Layout> for Tensor {
    fn as_ref(&self) -> &Layout {
        &self.0.layout
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({}{:?}, strides {:?}, on {})", self.dtype(), self.shape(), self.strides(), self.device())
    }
}

fn row_major(method: &str, dtype: DType, shape: &[usize]) -> Result<Layout> {
    layout::signed("tensor", shape)
        .and_then(|shape| layout::fresh("tensor", dtype, &shape, None))
        .map_err(|reason| reason.by(method))
}

pub(crate) fn expect_count(op: &str, what: &'static str, found: usize, expected: usize) -> Result<()> {
    if found == expected { Ok(()) } else { Err(Refusal::Count { what, found, expected }.by(op)) }
}

fn check_address(method: &str, address: usize, layout: &Layout) -> Result<()> {
    if !address.is_multiple_of(layout.dtype.size()) || address == 0 && layout.element_count() != 0 {
        return Err(Refusal::Address { address, dtype: layout.dtype }.by(method));
    }
    Ok(())
}
