//! What is under test: anything that maps a function to a function that should do the same.

mod builtin;
mod command;
mod external;
mod llc;
mod spec;

use spillcheck_alloc_core::Stats;
use spillcheck_mir::{Form, Function, Opcode, Target};

pub(crate) use builtin::vary_options;
pub use spec::{StartError, SubjectSpec, Tool};

use crate::{Settings, panics};

/// Why a subject gave no function back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The first line says what duplicates have in common.
    Crash(String),
    Hang,
    /// What it wrote cannot be read.
    Invalid(String),
    /// It does not take this input, which is no finding.
    Refused(String),
    /// It would not start, which ends the campaign.
    Unavailable(String),
    /// It was stopped from outside.
    Interrupted,
}

/// A pass, or several, to be fuzzed. Only [`transform`](Self::transform) is required.
///
/// ```
/// use spillcheck_fuzz::{Failure, Generator, Judge, Settings, Subject, finding::Kind};
/// use spillcheck_mir::{Function, Target, Traits};
///
/// struct DeleteStores;
///
/// impl Subject for DeleteStores {
///     fn transform(&mut self, function: &mut Function, _variant: u64) -> Result<(), Failure> {
///         for block in function.layout.clone() {
///             let mut insts = std::mem::take(&mut function[block].insts);
///             insts.retain(|&inst| !function.has(inst, Traits::STORE));
///             function[block].insts = insts;
///         }
///         Ok(())
///     }
/// }
///
/// let mut generator = Generator::new(Target::named("mips")?);
/// let mut judge = Judge::new(Box::new(DeleteStores));
/// let mut problems = (0..20).filter_map(|seed| judge.check(&generator.from_seed(seed, &Settings::default()), 0).ok()?.problem);
/// assert!(problems.any(|problem| problem.kind == Kind::Miscompile));
/// # Ok::<(), spillcheck_mir::target::UnsupportedTarget>(())
/// ```
pub trait Subject {
    /// Changes a function in place. A panic is a crash.
    ///
    /// `variant` is a seed for the subject's own options, such as how many registers it may use; 0 stands for its
    /// defaults. The same function and variant must give the same result.
    fn transform(&mut self, function: &mut Function, variant: u64) -> Result<(), Failure>;

    /// The forms of code that it takes. There is at least one.
    fn forms(&self) -> &[Form] {
        &[Form::Ssa]
    }

    /// Narrows or widens what is generated for it.
    fn adjust(&self, _settings: &mut Settings) {}

    /// The opcodes that it does not know. This is asked once for each target, and an error ends the campaign.
    fn rejected_opcodes(&mut self, _target: &'static Target) -> Result<Vec<Opcode>, String> {
        Ok(Vec::new())
    }

    /// How many functions it is best given at once.
    fn batch_size(&self) -> usize {
        1
    }

    /// One result for each function. They all have one target and one form.
    fn transform_all(&mut self, functions: &[Function], variant: u64) -> Vec<Result<Function, Failure>> {
        let transform = |before: &Function| {
            let mut after = before.clone();
            panics::catch(|| self.transform(&mut after, variant)).unwrap_or_else(|text| Err(Failure::Crash(text)))?;
            Ok(after)
        };
        functions.iter().map(transform).collect()
    }

    /// What it did to the latest function, if it keeps count.
    fn stats(&self) -> Option<&Stats> {
        None
    }

    /// A function as a file that the subject reads.
    fn print(&self, function: &Function, _variant: u64) -> String {
        function.to_mir()
    }
}
