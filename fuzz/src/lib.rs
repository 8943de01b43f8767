//! Generates, checks and minimizes LLVM MIR test cases.
//!
//! A [`Generator`] makes a function, a [`Subject`] changes it, and a [`Judge`] proves the result and runs both sides.
//! A [`Campaign`] does that on every core, and saves each [`finding`].

mod campaign;
mod compare;
pub mod finding;
mod fuzz_target;
mod generate;
mod inject;
mod judge;
pub mod llc;
mod mutate;
mod panics;
pub mod process;
pub mod reduce;
mod subject;

pub use campaign::{Campaign, CampaignError, Counts, Coverage, Group, Report, SubjectSource};
pub use fuzz_target::FuzzTarget;
pub use generate::{Generator, LARGEST_SIZE, SMALLEST_SIZE, Settings, Shapes, case_seed, input};
pub use inject::{FAULTS, Fault, UnknownFault};
pub use judge::{Checked, Judge, Problem, Unavailable};
pub use mutate::{Mutator, seed_from};
pub use subject::{Failure, StartError, Subject, SubjectSpec, Tool};
