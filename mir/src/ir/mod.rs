//! The facts that a function's IR and frame information state.
//!
//! The IR is never parsed as a whole. One pass over its lines finds where each definition is (`index`), and a
//! definition is read when something first asks about it.

mod alias;
mod escapes;
mod facts;
mod globals;
mod index;
mod metadata;
mod objects;
mod offsets;
mod tokens;
mod types;
mod values;

pub use alias::FactKind;
pub use facts::FunctionFacts;
pub(crate) use globals::STUB_GLOBAL;
pub use globals::{Argument, Extension, Global};
pub(crate) use index::IrModule;
