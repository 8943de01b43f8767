//! Register allocation, code motion and scheduling on LLVM MIR.
//!
//! A [`Pipeline`] runs a list of [`Pass`]es on a function. It owns every buffer, so keep one for many functions.
//!
//! ```
//! use spillcheck_alloc_core::{Options, Pass, Pipeline};
//! use spillcheck_mir::{Form, Module};
//!
//! let text = "# RUN: llc -mtriple=mips
//! ---
//! name: answer
//! tracksRegLiveness: true
//! body: |
//!   bb.0:
//!     %0:gpr32 = LUi 4660
//!     %1:gpr32 = ORi %0, 42
//!     $v0 = COPY %1
//!     RetRA implicit $v0
//! ...";
//! let function = &mut Module::parse(text, Default::default())?.functions[0];
//! let stats = Pipeline::new(Options::default()).run(function, &[Pass::Regalloc])?;
//! assert_eq!((function.form, function.inst_count(), stats.spills), (Form::Allocated, 3, 0));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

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
