//! Generates, checks and minimizes LLVM MIR test cases.

pub mod finding;
pub mod llc;
pub mod process;
mod subject;

pub use subject::{SubjectSpec, Tool};
