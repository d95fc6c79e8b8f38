//! Builds the C++ types in which a plan states its constants.

use gk_ir::DType;

use super::kernel::literal;
use super::{Fragment, Size};

/// Source text with open sizes in it.
#[derive(Clone, Debug, Default)]
pub struct Code(pub Vec<Fragment>);

/// `Name<a, b, ..>`. Each argument is anything that converts to [`Code`]; `; rest` adds an iterator of more.
macro_rules! cpp {
    ($name:expr $(, $argument:expr)* $(; $rest:expr)?) => {{
        let arguments: Vec<$crate::code::Code> = vec![$($argument.into()),*];
        $crate::code::Code::template($name, arguments.into_iter()$(.chain($rest))?)
    }};
}
pub(crate) use cpp;

impl Code {
    pub fn template(name: &str, arguments: impl IntoIterator<Item = Code>) -> Self {
        let mut code = Self::from(format!("{name}<"));
        for (i, argument) in arguments.into_iter().enumerate() {
            code.push(if i > 0 { ", " } else { "" }).push(argument);
        }
        code.push(">");
        code
    }

    /// A size that can be passed as an argument instead.
    pub fn size(name: impl Into<String>, value: i64) -> Self {
        Self::count(name, value, value)
    }

    /// A size that follows from `witness`, which is what `name` stands for.
    pub fn count(name: impl Into<String>, value: i64, witness: i64) -> Self {
        Self(vec![Fragment::Size(Size { name: name.into(), value, witness })])
    }

    /// A size that is always compiled in.
    pub fn known(value: i64) -> Self {
        cpp!("Known", value)
    }

    pub fn push(&mut self, more: impl Into<Code>) -> &mut Self {
        for fragment in more.into().0 {
            match (self.0.last_mut(), fragment) {
                (Some(Fragment::Text(text)), Fragment::Text(more)) => text.push_str(&more),
                (_, fragment) => self.0.push(fragment),
            }
        }
        self
    }

    /// Adds a member type to a struct's body.
    pub fn using(&mut self, name: &str, ty: impl Into<Code>) -> &mut Self {
        self.push(format!("  using {name} = ")).push(ty).push(";\n")
    }

    /// Adds a constant to a struct's body.
    pub fn constant(&mut self, name: &str, value: impl Into<Code>) -> &mut Self {
        self.push(format!("  static constexpr auto {name} = ")).push(value).push(";\n")
    }
}

impl From<String> for Code {
    fn from(text: String) -> Self {
        Self(vec![Fragment::Text(text)])
    }
}

impl From<i64> for Code {
    fn from(value: i64) -> Self {
        literal(value).into()
    }
}

macro_rules! as_displayed {
    ($($ty:ty),*) => {$(
        impl From<$ty> for Code {
            fn from(value: $ty) -> Self {
                value.to_string().into()
            }
        }
    )*};
}
as_displayed!(&str, usize, bool, DType);
