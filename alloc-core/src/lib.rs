//! Register allocation, code motion and scheduling on LLVM MIR.
//!
//! A [`Pipeline`] runs a list of [`Pass`]es on a function. It owns every buffer, so keep one for many functions.

mod coalesce;
mod cse;
mod licm;
mod liveness;
mod motion;
mod numbering;
mod options;
mod pass;
mod pipeline;
mod pressure;
mod regalloc;
mod sched;
mod sink;
mod stats;
mod union_find;

pub use options::Options;
pub use pass::{Pass, PassError, UnknownPass};
pub use pipeline::Pipeline;
pub use pressure::{BlockPressure, PointPressure, PressureReport, SetLimits, SpillEstimate};
pub use sched::{BlockSchedule, PressureCost};
pub use stats::Stats;
