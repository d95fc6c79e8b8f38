//! What can be passed to an op.

use candle_core::{Tensor, Var};
use gk::call::Value;

/// A tensor, a number, a `bool`, or a list of integers for a tuple or for axes. `None` leaves a parameter out.
#[derive(Clone, Debug)]
pub struct Argument(pub(crate) Given);

#[derive(Clone, Debug)]
pub(crate) enum Given {
    Tensor(Tensor),
    Other(Value),
}

impl Given {
    pub const OMITTED: Self = Self::Other(Value::Omitted);

    pub fn tensor(&self) -> Option<&Tensor> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }
}

/// No op accepts a size that large, so it is refused rather than wrapped.
fn signed(size: usize) -> i64 {
    size.try_into().unwrap_or(i64::MAX)
}

macro_rules! conversions {
    ($($name:ident: $type:ty => $given:expr;)*) => {$(
        impl From<$type> for Argument {
            fn from($name: $type) -> Self {
                Self($given)
            }
        }
    )*};
}

conversions! {
    tensor: &Tensor => Given::Tensor(tensor.clone());
    var: &Var => Given::Tensor(var.as_tensor().clone());
    value: i32 => Given::Other(Value::Int(value.into()));
    value: i64 => Given::Other(Value::Int(value));
    value: usize => Given::Other(Value::Int(signed(value)));
    value: f32 => Given::Other(Value::Float(value.into()));
    value: f64 => Given::Other(Value::Float(value));
    value: bool => Given::Other(Value::Bool(value));
    values: &[i64] => Given::Other(Value::Ints(values.into()));
    pair: (usize, usize) => Given::Other(Value::Ints(vec![signed(pair.0), signed(pair.1)]));
}

impl<const N: usize> From<[i64; N]> for Argument {
    fn from(values: [i64; N]) -> Self {
        values[..].into()
    }
}

impl<T: Into<Argument>> From<Option<T>> for Argument {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self(Given::OMITTED), Into::into)
    }
}
