//! Why a grid cannot run.

/// A mistake in a spec that shows only once the sizes are known. Each `at` is the spec's `file:line`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum GridError {
    /// An access with no `else` could not be proved to stay inside its tensor.
    #[error(
        "{at}: the index for dimension {dimension} of `{tensor}` {}, but its size is {size}; {}",
        describe_reach(*reach),
        if *is_store { "put the store inside a `mask`" } else { "give the load an `else` value, or put it inside a `mask`" }
    )]
    OutOfRange {
        /// The access.
        at: String,
        /// The tensor's name.
        tensor: String,
        /// Which of the access's subscripts, counted from 0.
        dimension: usize,
        /// The least and greatest value that the subscript may take, if they are known.
        reach: Option<(i64, i64)>,
        /// The size of the dimension.
        size: i64,
        /// Whether the access is a store.
        is_store: bool,
    },
    /// An optional tensor was left out, and a load of it can run.
    #[error("{at}: `{tensor}` is read here, but was not given; use `?? value` for a tensor that can be absent")]
    Absent {
        /// The load.
        at: String,
        /// The tensor's name.
        tensor: String,
    },
    /// An index integer can leave 64 bits.
    #[error("{at}: index arithmetic can overflow 64 bits at these sizes")]
    Overflow {
        /// The statement.
        at: String,
    },
    /// An integer divisor is zero at every point.
    #[error("{at}: division by zero")]
    DivisionByZero {
        /// The statement.
        at: String,
    },
    /// Two points of a grid are certain to store to one element.
    #[error(
        "{at}: points with different values of `{coordinate}` store to the same element of `{tensor}`; \
         give each point its own element, or combine the values with `sum` or `+=`"
    )]
    Race {
        /// The store.
        at: String,
        /// The tensor's name.
        tensor: String,
        /// A coordinate in which the two points differ.
        coordinate: String,
    },
    /// The CPU device's checking mode saw two points store to one element.
    #[error("{at}: `{tensor}{index:?}` is written by two points of the grid")]
    WrittenTwice {
        /// One of the two stores.
        at: String,
        /// The tensor's name.
        tensor: String,
        /// The element.
        index: Vec<i64>,
    },
    /// A launch does not fit its grid. Launchers check their arguments first, so no call of one leads here.
    #[error("{at}: the launch does not fit the grid's {what}")]
    Mismatch {
        /// The grid.
        at: String,
        /// The part that does not fit.
        what: String,
    },
}

fn describe_reach(reach: Option<(i64, i64)>) -> String {
    match reach {
        Some((least, most)) if least == most => format!("is {least}"),
        Some((least, most)) => format!("can run from {least} to {most}"),
        None => "can take any value".to_owned(),
    }
}
