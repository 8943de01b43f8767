//! Generates, checks and minimizes LLVM MIR test cases.

pub mod finding;
mod generate;
pub mod llc;
pub mod process;
mod subject;

pub use generate::{Generator, LARGEST_SIZE, SMALLEST_SIZE, Settings, Shapes, case_seed, input};
pub use subject::{SubjectSpec, Tool};
