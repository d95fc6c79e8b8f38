//! The CUDA driver's functions, all looked up at once.
//!
//! cudarc's are not used, since they panic on a missing library or symbol, and some need a driver as new as the
//! toolkit that the program was built beside.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use libloading::Library;
use once_cell::race::OnceBox;

use super::GpuError;
use super::sys::*;
use crate::fork;

const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
const OLDEST_VERSION: i32 = 12000;

/// The [`fork::generation`] that initialised the driver, or [`NEVER`].
static INITIALISED_IN: AtomicU64 = AtomicU64::new(NEVER);
const NEVER: u64 = u64::MAX;

/// Fails in a child of a process that had used a card. Neither the driver's state nor gk's locks survive a fork.
#[inline]
pub(crate) fn refuse_fork() -> Result<(), GpuError> {
    if [NEVER, fork::generation()].contains(&INITIALISED_IN.load(Relaxed)) { Ok(()) } else { Err(GpuError::Forked) }
}

macro_rules! functions {
    ($($name:ident($($argument:ident: $ty:ty),*);)*) => {
        /// The loaded driver. Each method is the C function of its name, and has its requirements.
        #[allow(non_snake_case)]
        pub(super) struct Driver {
            /// The newest CUDA that it supports, such as 13000.
            pub version: i32,
            $($name: unsafe extern "C" fn($($ty),*) -> u32,)*
            describe: unsafe extern "C" fn(u32, *mut *const c_char) -> u32,
            _library: Library,
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Driver {
            fn look_up(library: Library, version: i32) -> Result<Self, libloading::Error> {
                // SAFETY: the signatures are those of cuda.h, and the library lives as long as the pointers.
                unsafe {
                    let describe = *library.get("cuGetErrorString")?;
                    Ok(Self { version, describe, $($name: *library.get(stringify!($name))?,)* _library: library })
                }
            }

            $(
                #[inline]
                pub unsafe fn $name(&self, $($argument: $ty),*) -> Result<(), GpuError> {
                    // SAFETY: the caller meets the function's requirements.
                    match unsafe { (self.$name)($($argument),*) } {
                        0 => Ok(()),
                        code => Err(self.error(stringify!($name), code)),
                    }
                }
            )*
        }
    };
}

functions! {
    cuInit(flags: c_uint);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetName(name: *mut c_char, capacity: c_int, device: CUdevice);
    cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuCtxGetCurrent(context: *mut CUcontext);
    cuCtxPushCurrent_v2(context: CUcontext);
    cuCtxPopCurrent_v2(context: *mut CUcontext);
    cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode);
    cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamSynchronize(stream: CUstream);
    cuStreamIsCapturing(stream: CUstream, status: *mut CUstreamCaptureStatus);
    cuStreamGetCaptureInfo_v2(
        stream: CUstream, status: *mut CUstreamCaptureStatus, id: *mut u64, graph: *mut c_void, nodes: *mut c_void,
        node_count: *mut usize
    );
    cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
    cuEventCreate(event: *mut CUevent, flags: c_uint);
    cuEventDestroy_v2(event: CUevent);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventSynchronize(event: CUevent);
    cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);
    cuMemPoolCreate(pool: *mut CUmemoryPool, properties: *const CUmemPoolProps);
    cuMemPoolSetAttribute(pool: CUmemoryPool, attribute: CUmemPool_attribute, value: *mut c_void);
    cuMemAllocFromPoolAsync(address: *mut CUdeviceptr, bytes: usize, pool: CUmemoryPool, stream: CUstream);
    cuMemFreeAsync(address: CUdeviceptr, stream: CUstream);
    cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    cuMemFree_v2(address: CUdeviceptr);
    cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);
    cuMemsetD8Async(to: CUdeviceptr, value: u8, count: usize, stream: CUstream);
    cuMemsetD16Async(to: CUdeviceptr, value: u16, count: usize, stream: CUstream);
    cuMemsetD32Async(to: CUdeviceptr, value: u32, count: usize, stream: CUstream);
    cuMemsetD2D32Async(to: CUdeviceptr, pitch: usize, value: u32, width: usize, height: usize, stream: CUstream);
    cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    cuModuleUnload(module: CUmodule);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuFuncGetAttribute(value: *mut c_int, attribute: CUfunction_attribute, function: CUfunction);
    cuFuncSetAttribute(function: CUfunction, attribute: CUfunction_attribute, value: c_int);
    cuLaunchKernelEx(
        config: *const CUlaunchConfig, function: CUfunction, parameters: *mut *mut c_void, extra: *mut *mut c_void
    );
    cuTensorMapEncodeTiled(
        map: *mut CUtensorMap, dtype: CUtensorMapDataType, rank: u32, address: *mut c_void, sizes: *const u64,
        strides: *const u64, tile: *const u32, steps: *const u32, interleave: CUtensorMapInterleave,
        swizzle: CUtensorMapSwizzle, promotion: CUtensorMapL2promotion, fill: CUtensorMapFloatOOBfill
    );
    cuTensorMapEncodeIm2col(
        map: *mut CUtensorMap, dtype: CUtensorMapDataType, rank: u32, address: *mut c_void, sizes: *const u64,
        strides: *const u64, lower: *const c_int, upper: *const c_int, channels: u32, pixels: u32, steps: *const u32,
        interleave: CUtensorMapInterleave, swizzle: CUtensorMapSwizzle, promotion: CUtensorMapL2promotion,
        fill: CUtensorMapFloatOOBfill
    );
    cuTensorMapReplaceAddress(map: *mut CUtensorMap, address: *mut c_void);
}

impl Driver {
    /// The driver, loaded but not initialised.
    pub fn get() -> Result<&'static Self, GpuError> {
        static DRIVER: OnceBox<Result<Driver, GpuError>> = OnceBox::new();
        DRIVER.get_or_init(|| Box::new(Self::load())).as_ref().map_err(Clone::clone)
    }

    fn load() -> Result<Self, GpuError> {
        let missing = |error| GpuError::NoDriver { reason: loader_message(&error) };
        let mut version = 0;
        // SAFETY: the library is NVIDIA's, in every version of which this function has this signature.
        let library = unsafe {
            let library = Library::new(LIBRARY).map_err(missing)?;
            library.get::<unsafe extern "C" fn(*mut c_int) -> u32>("cuDriverGetVersion").map_err(missing)?(
                &mut version,
            );
            library
        };
        match version {
            0 => Err(GpuError::NoDriver { reason: format!("{LIBRARY} is a toolkit's stub") }),
            ..OLDEST_VERSION => Err(GpuError::OldDriver { version }),
            _ => Self::look_up(library, version).map_err(missing),
        }
    }

    /// Initialises the driver, and counts its cards.
    pub fn cards(&self) -> Result<usize, GpuError> {
        refuse_fork()?;
        INITIALISED_IN.store(fork::generation(), Relaxed);
        let mut count = 0;
        // SAFETY: the flags must be zero, and `count` is writable.
        match unsafe { self.cuInit(0).and_then(|()| self.cuDeviceGetCount(&mut count)) } {
            // With no card there is nothing for a fork to spoil, and a child's `Device::best` is the CPU too.
            Err(error) if error.is(CUresult::CUDA_ERROR_NO_DEVICE) => {
                INITIALISED_IN.store(NEVER, Relaxed);
                Ok(0)
            }
            result => result.map(|()| count as usize),
        }
    }

    #[cold]
    fn error(&self, call: &'static str, code: u32) -> GpuError {
        let mut text = ptr::null();
        // SAFETY: the driver gives null or a static string.
        let description = unsafe {
            (self.describe)(code, &mut text);
            if text.is_null() { "unknown error".into() } else { CStr::from_ptr(text).to_string_lossy().into_owned() }
        };
        GpuError::Driver { call, code, description }
    }
}

impl GpuError {
    /// Whether the driver gave this result.
    pub(super) fn is(&self, result: CUresult) -> bool {
        matches!(self, Self::Driver { code, .. } if *code == result as u32)
    }
}

/// What the system's loader said, which libloading keeps in the error's source.
pub(super) fn loader_message(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}
