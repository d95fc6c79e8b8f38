//! The syntax tree, and the parser that makes it.

mod complaint;
mod expr;
mod item;
mod node;
mod parse;
mod repair;
mod statement;
mod token;
mod tree;

pub use parse::{Rule, parse};
pub use repair::Repaired;
pub use token::{Token, tokens};
pub use tree::*;
