//! Register allocation, code motion and scheduling on LLVM MIR.
//!
//! A [`Pipeline`] runs a list of [`Pass`]es on a function. It owns every buffer, so keep one for many functions.

mod options;
mod pass;
mod pipeline;
mod stats;

pub use options::Options;
pub use pass::{Pass, PassError, UnknownPass};
pub use pipeline::Pipeline;
pub use stats::Stats;
