//! An interpreter for LLVM MIR that tracks undefined bits and compares two runs.
//!
//! It executes the operations that [`spillcheck_mir::lower`] produces. Whatever an [`Input`] leaves open (registers,
//! memory, the results of calls) is a function of its seed, so any function can run without its program.
//!
//! ```
//! use spillcheck_interp::{Ending, Input, Machine, Side};
//! use spillcheck_mir::lower::{Lowered, Lowerer, Program};
//! use spillcheck_mir::{Module, Target, text::ParseOptions};
//!
//! let text = "---\nname: f\nbody: |\n  bb.0:\n    $v0 = ADDiu $a0, 1\n    RetRA implicit $v0\n";
//! let target = Target::named("mips")?;
//! let function = &Module::parse(text, ParseOptions { target: Some(target), ..Default::default() })?.functions[0];
//! let mut program = Program::default();
//! Lowerer::default().lower(function, &mut program)?;
//!
//! let mut machine = Machine::default();
//! let mut session = machine.load(Lowered { function, program: &program });
//! assert_eq!(session.run(Side::Before, &Input::parse("$a0=41", target)?).ending, Ending::Returned);
//! assert_eq!(session.outcome(Side::Before), "returns $v0 = 42");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod address_space;
mod compare;
mod describe;
mod execute;
mod facts;
mod input;
mod memory;
mod run;
mod session;
mod trace;

pub use address_space::DATA;
pub use compare::{Comparison, Difference, Excuse, Mismatch};
pub use describe::{Outcomes, show_bits};
pub use input::{BadInput, CallResult, Input};
pub use run::{Ending, Run};
pub use session::{Machine, Session, Side};
pub use trace::{Source, Step, Trace, TraceLine, Watcher};
