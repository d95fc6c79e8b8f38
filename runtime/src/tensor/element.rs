//! The Rust types that elements have on the host.

use gk_ir::DType;
use half::{bf16, f16};

/// A Rust type that matches a [`DType`]. A complex number is an array of its real and imaginary parts.
pub trait Element: Copy + Default + Send + Sync + sealed::Sealed + 'static {
    /// The type of a tensor of these.
    const DTYPE: DType;
}

mod sealed {
    /// Its types have no padding and, `bool` aside, no invalid bit patterns.
    pub trait Sealed {}
}

macro_rules! elements {
    ($($ty:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $ty {}
        impl Element for $ty {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements! {
    bool => Bool, u8 => U8, i8 => I8, i16 => I16, i32 => I32, i64 => I64,
    f16 => F16, bf16 => BF16, f32 => F32, f64 => F64, [f32; 2] => C64, [f64; 2] => C128
}

pub(super) fn as_bytes<T: Element>(values: &[T]) -> &[u8] {
    // SAFETY: elements have no padding.
    unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) }
}

/// Elements from their bytes. Any byte but zero is a true `bool`.
pub(super) fn from_bytes<T: Element>(bytes: &[u8]) -> impl Iterator<Item = T> {
    bytes.chunks_exact(size_of::<T>()).map(|element| {
        let truth = [element[0].min(1)];
        let element = if T::DTYPE == DType::Bool { &truth } else { element };
        // SAFETY: these are as many bytes as an element has, and they are a valid one.
        unsafe { element.as_ptr().cast::<T>().read_unaligned() }
    })
}
