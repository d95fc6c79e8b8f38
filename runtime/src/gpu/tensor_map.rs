//! Encodes the descriptors that the TMA unit reads.

use std::ffi::c_void;

use gk_ir::DType;

use super::GpuError;
use super::driver::Driver;
use super::sys::{
    CUtensorMapDataType, CUtensorMapFloatOOBfill, CUtensorMapInterleave, CUtensorMapL2promotion, CUtensorMapSwizzle,
};
use crate::plan::{MapKind, TensorMap};

/// A `CUtensorMap`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(C, align(128))]
pub(super) struct Descriptor(pub [u64; 16]);

/// Makes a map's descriptor for any address. Its methods need a current context.
pub(super) struct Encoder {
    pub map: TensorMap,
    dtype: CUtensorMapDataType,
    /// A descriptor that only needs its address replaced, which is quicker than encoding.
    template: Option<Descriptor>,
    /// Drivers up to 13.1 wrongly set bit 85 for a tensor under 128 KiB. Blackwell heeds it, and Hopper ignores it.
    clears_bit_85: bool,
}

impl Encoder {
    /// Checks a map of `kernel` by encoding it at `address`.
    pub fn new(driver: &Driver, kernel: &str, map: &TensorMap, address: usize) -> Result<Self, GpuError> {
        let refuse = |why: &dyn std::fmt::Display| GpuError::Unlaunchable {
            kernel: kernel.into(),
            reason: format!("{why}, for {map:?}"),
        };
        let rank = map.sizes.len();
        let shape_fits = match &map.kind {
            MapKind::Box(tile) => tile.len() == rank,
            MapKind::Window { lower, upper, .. } => lower.len() + 2 == rank && upper.len() + 2 == rank,
        };
        if !shape_fits || map.strides.len() + 1 != rank || map.steps.len() != rank {
            return Err(refuse(&"the lists disagree about the rank"));
        }
        let dtype = data_type(map.dtype).ok_or_else(|| refuse(&"TMA has no such type"))?;
        let clears_bit_85 = driver.version <= 13010 && span(map) < 128 << 10;
        let mut encoder = Self { map: map.clone(), dtype, template: None, clears_bit_85 };
        let template = encoder.encode(driver, address).map_err(|error| refuse(&error))?;
        // Descriptors are opaque, so the shortcut is only taken if it is seen to give the same bits.
        if let (Ok(moved), Ok(encoded)) =
            (replace(driver, template, address + 256), encoder.encode(driver, address + 256))
            && moved == encoded
        {
            encoder.template = Some(template);
        }
        Ok(encoder)
    }

    /// The descriptor of the map whose first element is at `address`.
    #[inline]
    pub fn at(&self, driver: &Driver, address: usize) -> Result<Descriptor, GpuError> {
        let mut descriptor = match self.template {
            Some(template) => replace(driver, template, address)?,
            None => self.encode(driver, address)?,
        };
        if self.clears_bit_85 {
            descriptor.0[1] &= !(1 << 21);
        }
        Ok(descriptor)
    }

    fn encode(&self, driver: &Driver, address: usize) -> Result<Descriptor, GpuError> {
        let mut descriptor = Descriptor::default();
        let (out, address, rank) = ((&raw mut descriptor).cast(), address as *mut c_void, self.map.sizes.len() as u32);
        let (sizes, strides, steps) = (self.map.sizes.as_ptr(), self.map.strides.as_ptr(), self.map.steps.as_ptr());
        let interleave = CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE;
        let swizzle = match self.map.swizzled {
            true => CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B,
            false => CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_NONE,
        };
        let promotion = CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
        let zero_fill = CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
        // SAFETY: `new` checked the length of each list, and the descriptor has the size and alignment of the driver's.
        #[rustfmt::skip]
        let result = unsafe {
            match &self.map.kind {
                MapKind::Box(tile) => driver.cuTensorMapEncodeTiled(
                    out, self.dtype, rank, address, sizes, strides, tile.as_ptr(),
                    steps, interleave, swizzle, promotion, zero_fill,
                ),
                MapKind::Window { lower, upper, channels, pixels } => driver.cuTensorMapEncodeIm2col(
                    out, self.dtype, rank, address, sizes, strides, lower.as_ptr(), upper.as_ptr(), *channels, *pixels,
                    steps, interleave, swizzle, promotion, zero_fill,
                ),
            }
        };
        result.map(|()| descriptor)
    }
}

#[inline]
fn replace(driver: &Driver, mut descriptor: Descriptor, address: usize) -> Result<Descriptor, GpuError> {
    // SAFETY: the driver encoded this descriptor.
    unsafe { driver.cuTensorMapReplaceAddress((&raw mut descriptor).cast(), address as *mut c_void)? };
    Ok(descriptor)
}

/// The bytes from the start of a map's first element to the end of its last.
fn span(map: &TensorMap) -> u64 {
    let element = map.dtype.size() as u64;
    let dimensions = map.sizes.iter().zip([&element].into_iter().chain(&map.strides));
    dimensions.fold(element, |span, (size, stride)| span.saturating_add(size.saturating_sub(1).saturating_mul(*stride)))
}

fn data_type(dtype: DType) -> Option<CUtensorMapDataType> {
    use CUtensorMapDataType::*;
    Some(match (dtype, dtype.size()) {
        (DType::F16, _) => CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
        (DType::BF16, _) => CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
        (DType::F32, _) => CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
        (DType::F64, _) => CU_TENSOR_MAP_DATA_TYPE_FLOAT64,
        (_, 1) => CU_TENSOR_MAP_DATA_TYPE_UINT8,
        (_, 2) => CU_TENSOR_MAP_DATA_TYPE_UINT16,
        (_, 4) => CU_TENSOR_MAP_DATA_TYPE_UINT32,
        (_, 8) => CU_TENSOR_MAP_DATA_TYPE_UINT64,
        _ => return None,
    })
}
