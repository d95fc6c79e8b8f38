//! Device memory: allocation in stream order, copies and fills.

use std::ptr;

use super::driver::Driver;
use super::sys::{
    CUmemAllocationHandleType, CUmemAllocationType, CUmemLocationType, CUmemPool_attribute, CUmemPoolProps,
    CUmemoryPool, CUresult,
};
use super::{GpuError, Stream, postponed};

/// gk's own pools on a card, so that the default pool's settings stay the application's.
pub(super) struct Pools {
    /// Keeps freed memory for the next allocation.
    lasting: CUmemoryPool,
    /// Gives freed memory back to the system at the next synchronisation.
    passing: CUmemoryPool,
}

impl Pools {
    pub fn new(driver: &Driver, ordinal: usize) -> Result<Self, GpuError> {
        let properties = CUmemPoolProps {
            allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            locationType: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
            locationId: ordinal as i32,
            rest: [0; 9],
        };
        let (mut lasting, mut passing, mut threshold) = (ptr::null_mut(), ptr::null_mut(), u64::MAX);
        // SAFETY: the pointers are to values of the types that the driver expects.
        unsafe {
            driver.cuMemPoolCreate(&mut lasting, &properties)?;
            driver.cuMemPoolCreate(&mut passing, &properties)?;
            let attribute = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
            driver.cuMemPoolSetAttribute(lasting, attribute, (&raw mut threshold).cast())?;
        }
        Ok(Self { lasting, passing })
    }
}

/// An allocation, aligned to 256 bytes and not cleared. Its stream can use it from the moment it is made, and it is
/// freed after the work that this stream has been given when it is dropped.
#[derive(Debug)]
pub struct Memory {
    stream: Stream,
    address: usize,
    bytes: usize,
    /// Whether a graph capture made it.
    captured: bool,
}

impl Memory {
    /// The address of its first byte, which is never zero.
    pub fn address(&self) -> usize {
        self.address
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The stream that it was allocated on.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let (card, stream) = (self.stream.card, &self.stream);
        let Ok(_current) = card.enter_relaxed() else { return };
        if !self.captured && stream.is_capturing().unwrap_or(false) {
            return postponed::postpone(Self { stream: stream.clone(), ..*self });
        }
        // SAFETY: the allocation is this value's alone, and the free is ordered after the stream's work.
        let _ = unsafe {
            match card.pools {
                Some(_) => stream.enqueue(|| card.driver.cuMemFreeAsync(self.address as u64, stream.raw())),
                None => stream.synchronize().and_then(|()| card.driver.cuMemFree_v2(self.address as u64)),
            }
        };
    }
}

impl Stream {
    /// Allocates memory. During a capture, the graph owns it.
    pub fn allocate(&self, bytes: usize) -> Result<Memory, GpuError> {
        self.allocate_from(self.card.pools.as_ref().map(|pools| pools.lasting), bytes)
    }

    /// Allocates memory that gk does not hold on to once it is freed.
    pub(super) fn allocate_briefly(&self, bytes: usize) -> Result<Memory, GpuError> {
        self.allocate_from(self.card.pools.as_ref().map(|pools| pools.passing), bytes)
    }

    fn allocate_from(&self, pool: Option<CUmemoryPool>, bytes: usize) -> Result<Memory, GpuError> {
        let _current = self.card.enter_relaxed()?;
        let captured = self.is_capturing()?;
        if !captured {
            postponed::retry();
        }
        let (driver, mut address) = (self.card.driver, 0);
        // SAFETY: the pool and the stream are alive, and `address` is writable.
        let result = unsafe {
            match pool {
                Some(pool) => {
                    self.enqueue(|| driver.cuMemAllocFromPoolAsync(&mut address, bytes.max(1), pool, self.raw()))
                }
                None if captured => Err(GpuError::Capturing),
                None => driver.cuMemAlloc_v2(&mut address, bytes.max(1)),
            }
        };
        match result {
            Ok(()) => Ok(Memory { stream: self.clone(), address: address as usize, bytes, captured }),
            Err(error) if error.is(CUresult::CUDA_ERROR_OUT_OF_MEMORY) => {
                Err(GpuError::OutOfMemory { ordinal: self.ordinal(), bytes })
            }
            Err(error) => Err(error),
        }
    }

    /// Copies from the host, after the stream's earlier work, and waits for the copy.
    ///
    /// # Safety
    /// The stream must be free to write `from.len()` bytes at `to`.
    pub unsafe fn upload(&self, to: usize, from: &[u8]) -> Result<(), GpuError> {
        // SAFETY: the caller vouches for `to`, and `from` is borrowed until the copy is done.
        self.copy(from.len(), |driver| unsafe {
            driver.cuMemcpyHtoDAsync_v2(to as u64, from.as_ptr().cast(), from.len(), self.raw())
        })
    }

    /// Copies to the host, after the stream's earlier work, and waits for the copy.
    ///
    /// # Safety
    /// The stream must be free to read `to.len()` bytes at `from`.
    pub unsafe fn download(&self, from: usize, to: &mut [u8]) -> Result<(), GpuError> {
        // SAFETY: the caller vouches for `from`, and `to` is borrowed until the copy is done.
        self.copy(to.len(), |driver| unsafe {
            driver.cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), from as u64, to.len(), self.raw())
        })
    }

    fn copy(&self, bytes: usize, start: impl FnOnce(&Driver) -> Result<(), GpuError>) -> Result<(), GpuError> {
        if bytes == 0 {
            return Ok(());
        }
        let _current = self.card.enter_relaxed()?;
        self.refuse_capture()?;
        self.enqueue(|| start(self.card.driver))?;
        self.synchronize()
    }

    /// Queues the writing of `count` copies of `element`, one after another.
    ///
    /// # Safety
    /// `element` must have 1, 2, 4, 8 or 16 bytes, `to` must be aligned for it, and the stream must be free to write
    /// all the copies.
    pub unsafe fn fill(&self, to: usize, element: &[u8], count: usize) -> Result<(), GpuError> {
        if count == 0 {
            return Ok(());
        }
        let (driver, to, size, stream) = (self.card.driver, to as u64, element.len(), self.raw());
        // SAFETY: the caller vouches for the memory, and each call stays inside it.
        self.enqueue(|| unsafe {
            match *element {
                [first, ..] if element.iter().all(|byte| *byte == first) => {
                    driver.cuMemsetD8Async(to, first, count * size, stream)
                }
                [a, b] => driver.cuMemsetD16Async(to, u16::from_le_bytes([a, b]), count, stream),
                [a, b, c, d] => driver.cuMemsetD32Async(to, u32::from_le_bytes([a, b, c, d]), count, stream),
                // The driver has no wider fill, so each word is a column of a matrix with a row for each element.
                _ => (to..).step_by(4).zip(element.as_chunks().0).try_for_each(|(column, word)| {
                    driver.cuMemsetD2D32Async(column, size, u32::from_le_bytes(*word), 1, count, stream)
                }),
            }
        })
    }
}
