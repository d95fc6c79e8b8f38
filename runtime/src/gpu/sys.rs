//! The types of `cuda.h` that gk uses, under their names there.
//!
//! cudarc has them too, but which ones depends on the CUDA version that it was built for, and gk must build without it.
#![allow(non_camel_case_types, non_snake_case)]

use std::ffi::{c_int, c_uint, c_void};

pub type CUdevice = c_int;
pub type CUdeviceptr = u64;
pub type CUcontext = *mut c_void;
pub type CUstream = *mut c_void;
pub type CUevent = *mut c_void;
pub type CUmemoryPool = *mut c_void;
pub type CUmodule = *mut c_void;
pub type CUfunction = *mut c_void;

/// Defines enums with some of their values. One that the driver writes must have them all.
macro_rules! enums {
    ($($name:ident { $($variant:ident = $value:literal,)* })*) => {
        $(
            #[derive(Clone, Copy, PartialEq, Eq)]
            #[repr(u32)]
            #[allow(dead_code, reason = "the driver makes some of the values")]
            pub enum $name { $($variant = $value,)* }
        )*

        #[test]
        #[cfg(feature = "cudarc")]
        fn the_values_are_those_of_cudarc() {
            use cudarc::driver::sys;
            $($(
                // SAFETY: each of cudarc's types is an enum or a struct that is one `u32`.
                let theirs = unsafe { std::mem::transmute::<sys::$name, u32>(sys::$name::$variant) };
                assert_eq!(theirs, $value, stringify!($variant));
            )*)*
        }
    };
}

enums! {
    CUresult {
        CUDA_ERROR_INVALID_VALUE = 1,
        CUDA_ERROR_OUT_OF_MEMORY = 2,
        CUDA_ERROR_NO_DEVICE = 100,
        CUDA_ERROR_INVALID_IMAGE = 200,
        CUDA_ERROR_NO_BINARY_FOR_GPU = 209,
        CUDA_ERROR_INVALID_SOURCE = 300,
        CUDA_ERROR_NOT_FOUND = 500,
        CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES = 701,
        CUDA_ERROR_NOT_SUPPORTED = 801,
        CUDA_ERROR_INVALID_CLUSTER_SIZE = 912,
    }
    CUdevice_attribute {
        CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
        CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE = 38,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
        CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR = 81,
        CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
        CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED = 115,
    }
    CUstream_flags {
        CU_STREAM_NON_BLOCKING = 1,
    }
    CUstreamCaptureMode {
        CU_STREAM_CAPTURE_MODE_GLOBAL = 0,
        CU_STREAM_CAPTURE_MODE_THREAD_LOCAL = 1,
        CU_STREAM_CAPTURE_MODE_RELAXED = 2,
    }
    CUstreamCaptureStatus {
        CU_STREAM_CAPTURE_STATUS_NONE = 0,
        CU_STREAM_CAPTURE_STATUS_ACTIVE = 1,
        CU_STREAM_CAPTURE_STATUS_INVALIDATED = 2,
    }
    CUevent_flags {
        CU_EVENT_DEFAULT = 0,
        CU_EVENT_DISABLE_TIMING = 2,
    }
    CUmemAllocationType {
        CU_MEM_ALLOCATION_TYPE_PINNED = 1,
    }
    CUmemAllocationHandleType {
        CU_MEM_HANDLE_TYPE_NONE = 0,
    }
    CUmemLocationType {
        CU_MEM_LOCATION_TYPE_DEVICE = 1,
    }
    CUmemPool_attribute {
        CU_MEMPOOL_ATTR_RELEASE_THRESHOLD = 4,
    }
    CUfunction_attribute {
        CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 0,
        CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
        CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14,
    }
    CUlaunchAttributeID {
        CU_LAUNCH_ATTRIBUTE_IGNORE = 0,
        CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION = 4,
        CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
    }
    CUtensorMapDataType {
        CU_TENSOR_MAP_DATA_TYPE_UINT8 = 0,
        CU_TENSOR_MAP_DATA_TYPE_UINT16 = 1,
        CU_TENSOR_MAP_DATA_TYPE_UINT32 = 2,
        CU_TENSOR_MAP_DATA_TYPE_UINT64 = 4,
        CU_TENSOR_MAP_DATA_TYPE_FLOAT16 = 6,
        CU_TENSOR_MAP_DATA_TYPE_FLOAT32 = 7,
        CU_TENSOR_MAP_DATA_TYPE_FLOAT64 = 8,
        CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 = 9,
        CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 = 11,
    }
    CUtensorMapInterleave {
        CU_TENSOR_MAP_INTERLEAVE_NONE = 0,
    }
    CUtensorMapSwizzle {
        CU_TENSOR_MAP_SWIZZLE_NONE = 0, CU_TENSOR_MAP_SWIZZLE_128B = 3,
    }
    CUtensorMapL2promotion {
        CU_TENSOR_MAP_L2_PROMOTION_L2_128B = 2,
    }
    CUtensorMapFloatOOBfill {
        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE = 0,
    }
}

#[repr(C, align(64))]
pub struct CUtensorMap([u64; 16]);

#[repr(C)]
pub struct CUmemPoolProps {
    pub allocType: CUmemAllocationType,
    pub handleTypes: CUmemAllocationHandleType,
    pub locationType: CUmemLocationType,
    pub locationId: c_int,
    /// Zeros leave all else at its default.
    pub rest: [u64; 9],
}

#[repr(C, align(8))]
pub struct CUlaunchAttribute {
    pub id: CUlaunchAttributeID,
    pub pad: u32,
    /// A union, of which gk uses only members that are one or three integers.
    pub value: [c_uint; 16],
}

#[repr(C)]
pub struct CUlaunchConfig {
    pub gridDim: [c_uint; 3],
    pub blockDim: [c_uint; 3],
    pub sharedMemBytes: c_uint,
    pub hStream: CUstream,
    pub attrs: *mut CUlaunchAttribute,
    pub numAttrs: c_uint,
}

#[test]
#[cfg(feature = "cudarc")]
fn the_layouts_are_those_of_cudarc() {
    use std::mem::offset_of;

    use cudarc::driver::sys;

    assert_eq!(size_of::<CUtensorMap>(), size_of::<sys::CUtensorMap>());
    assert_eq!(size_of::<CUmemPoolProps>(), size_of::<sys::CUmemPoolProps>());
    assert_eq!(offset_of!(CUmemPoolProps, locationType), offset_of!(sys::CUmemPoolProps, location));
    assert_eq!(size_of::<CUlaunchAttribute>(), size_of::<sys::CUlaunchAttribute>());
    assert_eq!(offset_of!(CUlaunchAttribute, value), offset_of!(sys::CUlaunchAttribute, value));
    assert_eq!(size_of::<CUlaunchConfig>(), size_of::<sys::CUlaunchConfig>());
    assert_eq!(offset_of!(CUlaunchConfig, hStream), offset_of!(sys::CUlaunchConfig, hStream));
}
