//! Proves or refutes that one LLVM MIR function does what another does.
//!
//! The [`prove`] module looks for a proof. Where it finds none, a search looks for an input on which the interpreter
//! shows a difference. Neither takes any hint from the pass that made the change.
//!
//! ```
//! use spillcheck_mir::{Module, Target, text::ParseOptions};
//! use spillcheck_verify::{Options, Verdict, Verifier};
//!
//! let options = ParseOptions { target: Some(Target::named("mips")?), ..Default::default() };
//! let function = |line: &str| {
//!     let text = format!("---\nname: f\nbody: |\n  bb.0:\n    {line}\n    RetRA implicit $v0\n");
//!     Module::parse(&text, options).map(|mut module| module.functions.remove(0))
//! };
//! let before = function("$v0 = ADDu $a0, $a0")?;
//! let mut verifier = Verifier::new(Options::default());
//! assert!(matches!(verifier.verify(&before, &function("$v0 = SLL $a0, 1")?), Verdict::Proved(_)));
//! assert!(matches!(verifier.verify(&before, &function("$v0 = SLL $a0, 2")?), Verdict::Refuted(_)));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod prove;
mod smt;
mod verdict;
mod witness;

pub use verdict::{Options, Refutation, Verdict, Verifier};
pub use witness::Witness;
