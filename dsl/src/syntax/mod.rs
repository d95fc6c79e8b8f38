//! The syntax tree, and the parser that makes it.
//!
//! The tree keeps parentheses and the span of every node, so a formatter can find each literal's spelling and each
//! comment in the text between nodes.

mod complaint;
mod expr;
mod item;
mod node;
mod parse;
mod statement;
mod tree;

pub use parse::parse;
pub use tree::*;
