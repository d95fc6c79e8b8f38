//! Element types, as a spec writes them and as a launch knows them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::TypeId;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum DType {
    /// One byte; zero is false.
    Bool,
    /// Unsigned 8-bit integer.
    U8,
    /// Signed 8-bit integer.
    I8,
    /// Signed 16-bit integer.
    I16,
    /// Signed 32-bit integer.
    I32,
    /// Signed 64-bit integer.
    I64,
    /// IEEE half precision.
    F16,
    /// The upper half of an `f32`.
    BF16,
    /// IEEE single precision.
    F32,
    /// IEEE double precision.
    F64,
    /// Two `f32`s. Ops can move it, but not compute with it.
    C64,
    /// Two `f64`s. Ops can move it, but not compute with it.
    C128,
}

impl DType {
    /// Every element type.
    pub const ALL: &[DType] = {
        use DType::*;
        &[Bool, U8, I8, I16, I32, I64, F16, BF16, F32, F64, C64, C128]
    };

    /// The bytes in one element.
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::I16 | Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::I64 | Self::F64 | Self::C64 => 8,
            Self::C128 => 16,
        }
    }

    /// The name that specs and messages use.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::U8 => "u8",
            Self::I8 => "i8",
            Self::I16 => "i16",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::C64 => "c64",
            Self::C128 => "c128",
        }
    }

    /// Whether this is one of the four real floating-point types.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether this is an integer type, which `bool` is not.
    pub const fn is_integer(self) -> bool {
        matches!(self, Self::U8 | Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// The type that values of this type are computed in.
    #[doc(hidden)]
    pub const fn acc(self) -> Self {
        match self {
            Self::F16 | Self::BF16 => Self::F32,
            other => other,
        }
    }

    /// A type of the same size whose values pass through registers bit for bit.
    #[doc(hidden)]
    pub const fn bits(self) -> Self {
        match self.size() {
            1 => Self::U8,
            2 => Self::I16,
            4 => Self::I32,
            8 => Self::I64,
            _ => Self::C128,
        }
    }

    /// PyTorch's common type for two real operands.
    #[doc(hidden)]
    pub fn promote(self, other: Self) -> Self {
        match (self.min(other), self.max(other)) {
            (Self::U8, Self::I8) => Self::I16,
            (Self::F16, Self::BF16) => Self::F32,
            (_, wider) => wider,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The element types that a type parameter accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Class {
    /// f16, bf16, f32 and f64.
    Float,
    /// The integer types.
    Integer,
    /// Floats, integers and `bool`.
    Number,
    /// Every type. Values can only be moved.
    Any,
}

impl Class {
    /// Whether `dtype` belongs to the class.
    pub fn accepts(self, dtype: DType) -> bool {
        match self {
            Self::Float => dtype.is_float(),
            Self::Integer => dtype.is_integer(),
            Self::Number => dtype.is_float() || dtype.is_integer() || dtype == DType::Bool,
            Self::Any => true,
        }
    }
}

/// An element type in terms of the op's type parameters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Elem {
    /// A named type, such as `i64`.
    Fixed(DType),
    /// A type parameter.
    Param(TypeId),
    /// `acc(T)`.
    Acc(Box<Elem>),
    /// `promote(A, B)`.
    Promote(Box<Elem>, Box<Elem>),
}

impl Elem {
    /// The type once each parameter has its value from `params`.
    pub fn resolve(&self, params: &[DType]) -> DType {
        match self {
            Self::Fixed(dtype) => *dtype,
            Self::Param(id) => params[id.0],
            Self::Acc(inner) => inner.resolve(params).acc(),
            Self::Promote(a, b) => a.resolve(params).promote(b.resolve(params)),
        }
    }
}

/// The type of a value. Values never have a 16-bit float type: only tensors do.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Type {
    /// An index integer: 64 bits, with division that rounds down.
    Index,
    /// A value held in `acc` of this element type.
    Value(Elem),
    /// One coordinate for each dimension of a pack. It can only be a subscript, at that pack's place in a tensor.
    Pack(crate::PackId),
}

impl Type {
    /// The type of conditions.
    pub const BOOL: Self = Self::Value(Elem::Fixed(DType::Bool));
    /// The type of `float` arguments.
    pub const FLOAT: Self = Self::Value(Elem::Fixed(DType::F64));
    /// 64-bit integers that wrap.
    pub const I64: Self = Self::Value(Elem::Fixed(DType::I64));
}
