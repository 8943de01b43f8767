//! Lowering: from instructions to a few target-neutral operations on cells.

mod operator;
mod program;

pub use operator::{Bits, Operator, low_bits, sign_extend};
pub use program::*;

pub(crate) struct Emitter;
pub(crate) struct Unmodelled;
