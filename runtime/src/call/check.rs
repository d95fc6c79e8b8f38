//! Binds an op's types and sizes to its arguments, and refuses those that do not fit.

use gk_ir::{Class, DType};

use super::Int;
use super::scope::refusal;
use crate::grid::Layout;
use crate::tensor::MAX_RANK;
use crate::{Error, Refusal, Result, Tensor};

/// The checks of one op. They need no device and no addresses.
#[derive(Clone, Copy, Debug)]
pub struct Check<'a> {
    op: &'a str,
}

impl<'a> Check<'a> {
    /// Checks whose errors name `op`.
    pub const fn new(op: &'a str) -> Self {
        Self { op }
    }

    pub(crate) fn refuse(self, reason: Refusal) -> Error {
        reason.by(self.op)
    }

    fn ensure(self, holds: bool, reason: impl FnOnce() -> Refusal) -> Result<()> {
        if holds { Ok(()) } else { Err(self.refuse(reason())) }
    }

    /// The type of a tensor that binds a type parameter.
    pub fn class(self, name: &str, tensor: impl AsRef<Layout>, expected: Class) -> Result<DType> {
        let found = tensor.as_ref().dtype;
        self.ensure(expected.accepts(found), || Refusal::Class { tensor: name.into(), found, expected })?;
        Ok(found)
    }

    /// Checks a tensor's type.
    pub fn dtype(self, name: &str, tensor: impl AsRef<Layout>, expected: DType) -> Result<()> {
        let found = tensor.as_ref().dtype;
        self.ensure(found == expected, || Refusal::Type { tensor: name.into(), found, expected })
    }

    /// Checks that a tensor has `expected` dimensions, or more if it has a pack.
    pub(super) fn rank(self, name: &str, shape: &[i64], expected: usize, or_more: bool) -> Result<()> {
        let rank = shape.len();
        self.ensure(rank <= MAX_RANK, || Refusal::TooManyDimensions { tensor: name.into(), rank })?;
        self.ensure(rank == expected || or_more && rank > expected, || Refusal::Rank {
            tensor: name.into(),
            shape: shape.into(),
            expected,
            or_more,
        })
    }

    /// The sizes of a tensor that has no pack.
    pub fn sizes<const RANK: usize>(self, name: &str, tensor: impl AsRef<Layout>) -> Result<[i64; RANK]> {
        let shape = &tensor.as_ref().shape;
        self.rank(name, shape, RANK, false)?;
        Ok(std::array::from_fn(|dim| shape[dim]))
    }

    /// The sizes of a tensor before its pack, in it, and after it.
    pub fn sizes_with_pack<'t, const BEFORE: usize, const AFTER: usize>(
        self,
        name: &str,
        tensor: &'t impl AsRef<Layout>,
    ) -> Result<([i64; BEFORE], &'t [i64], [i64; AFTER])> {
        let shape = &tensor.as_ref().shape;
        self.rank(name, shape, BEFORE + AFTER, true)?;
        let end = shape.len() - AFTER;
        Ok((std::array::from_fn(|dim| shape[dim]), &shape[BEFORE..end], std::array::from_fn(|dim| shape[end + dim])))
    }

    /// Checks one of a tensor's sizes against a literal, or against the variable called `declared`.
    pub fn size(self, name: &str, found: i64, declared: Option<&str>, expected: i64) -> Result<()> {
        self.ensure(found == expected, || {
            let declared = declared.map_or_else(String::new, |variable| format!("{variable} = "));
            Refusal::Size { tensor: name.into(), found, declared, expected }
        })
    }

    /// Checks some of a tensor's sizes.
    pub fn pack(self, name: &str, found: &[i64], expected: &[i64]) -> Result<()> {
        self.ensure(found == expected, || Refusal::Shape {
            tensor: name.into(),
            found: found.into(),
            expected: expected.into(),
        })
    }

    /// Checks a tensor's type and shape.
    pub fn tensor(self, name: &str, tensor: impl AsRef<Layout>, dtype: DType, shape: &[i64]) -> Result<()> {
        self.dtype(name, &tensor, dtype)?;
        self.pack(name, &tensor.as_ref().shape, shape)
    }

    /// Checks that what a `grad` line computed has the type and shape of its input.
    pub fn gradient(self, name: &str, input: &Tensor, gradient: Tensor) -> Result<Tensor> {
        self.tensor(name, &gradient, input.dtype(), &input.as_ref().shape).map(|()| gradient)
    }

    /// Checks a `let` of a size that is already bound.
    pub fn equal(self, at: &str, size: &str, found: i64, expected: i64) -> Result<()> {
        self.ensure(found == expected, || Refusal::Inconsistent { size: size.into(), found, expected, at: at.into() })
    }

    /// The error for a `require` that does not hold.
    pub fn unmet(self, at: &str, message: String) -> Error {
        self.refuse(Refusal::Requirement { message, at: at.into() })
    }

    /// An optional argument that this call needs.
    pub fn given<T>(self, name: &str, argument: Option<T>) -> Result<T> {
        argument.ok_or_else(|| self.refuse(Refusal::Missing { argument: name.into() }))
    }

    /// The value of a formula.
    pub fn value(self, formula: Int) -> Result<i64> {
        formula.get().map_err(|fault| self.refuse(refusal(fault)))
    }

    /// One bit for each of some distinct dimensions, of which negative ones count from the end.
    pub fn axes(self, name: &str, axes: &[i64], rank: usize) -> Result<i64> {
        // As in PyTorch, a tensor of no dimensions accepts what a tensor of one does.
        let count = rank.max(1) as i64;
        let mut mask = 0;
        for &axis in axes {
            self.ensure((-count..count).contains(&axis), || Refusal::AxisRange { argument: name.into(), axis, rank })?;
            let axis = axis.rem_euclid(count) as usize;
            self.ensure(mask & 1 << axis == 0, || Refusal::AxisTwice { argument: name.into(), axis })?;
            mask |= 1 << axis;
        }
        Ok(if rank == 0 { 0 } else { mask })
    }
}

/// A spec's `require`, in a launcher: returns an error with the formatted message unless the condition holds.
#[doc(hidden)]
#[macro_export]
macro_rules! __require {
    ($check:ident, $at:literal, $condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($check.unmet($at, ::std::format!($($message)+)));
        }
    };
}

/// The dimensions that [`Check::axes`] has set a bit for.
pub fn axes_of(mask: i64) -> Vec<i64> {
    (0..i64::from(i64::BITS)).filter(|axis| mask >> axis & 1 == 1).collect()
}
