//! Bounds on a spec, so that no input can exhaust the time, memory or stack of any stage.

/// Bytes in one file.
pub const FILE_BYTES: usize = 1 << 20;
/// Characters in a name or a number.
pub const WORD_BYTES: usize = 100;
/// Files in one module.
pub const FILES: usize = 256;
/// Errors in one report.
pub const ERRORS: usize = 20;

/// Brackets, blocks and chained operators around any point of the text.
pub const SYNTAX_DEPTH: usize = 100;
/// Expressions and statements around any point of an op, once its `fn`s are inlined.
pub const INLINED_DEPTH: usize = 64;
/// The height of an expression in the IR. With [`BLOCK_DEPTH`] and [`TYPE_PARAMS`], it keeps an op's JSON within the
/// 128 levels that `serde_json` reads.
pub const EXPR_DEPTH: usize = 24;
/// Blocks inside one another, in a grid or on the host.
pub const BLOCK_DEPTH: usize = 8;
/// Type parameters of one op.
pub const TYPE_PARAMS: usize = 4;
/// Items in a shape or a tuple, and coordinates in one loop, reduction or grid.
pub const ITEMS: usize = 16;
/// Elements of an array.
pub const ARRAY_LENGTH: usize = 64;

/// Expressions and statements in one op, once its `fn`s are inlined.
pub const OP_NODES: usize = 20_000;
/// The same, in all the ops of a module.
pub const MODULE_NODES: usize = 1_000_000;

/// Combinations of `tune` choices in one grid.
pub const TUNE_CHOICES: usize = 64;
/// Points in one block.
pub const BLOCK_SIZE: i64 = 1 << 16;

pub fn file_too_large() -> String {
    format!("it is larger than the limit of {FILE_BYTES} bytes")
}
