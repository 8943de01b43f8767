//! Decides whether a subject's output is right: is it well-formed, does it keep the machine's constraints, can it be
//! proved, and does it run as the input does?
//!
//! Proved cases run too. Each run is then a test of the prover against the interpreter.

use spillcheck_interp::{Comparison, Input, Machine, Outcomes, Session, Side};
use spillcheck_mir::check::{Checker, Violation};
use spillcheck_mir::lower::{Lowered, Lowerer, Program};
use spillcheck_mir::{EntityRef, Function, InstFlags};
use spillcheck_verify::prove::{self, Proof, Prover, Reason};
use spillcheck_verify::{Options, Refutation, Verdict, Verifier};

use crate::finding::Kind;
use crate::generate::fill_input;
use crate::{Failure, Subject};

/// The cause of a finding that shows a bug in the prover or in the interpreter.
pub(crate) const PROVER_DISAGREES: &str = "proved, but a run differs";

/// Every case runs on at least this many inputs, if so many count.
const LEAST_RUNS: u32 = 4;
/// How many inputs are tried at most.
const MOST_INPUTS: u64 = 12;
const MOST_INPUTS_UNPROVED: u64 = 32;
/// A campaign has more cases where this one came from, so it searches less than `verify` does.
const SEARCH_STEPS: u64 = 400_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub kind: Kind,
    /// A few words that stay the same while the case is reduced.
    pub cause: String,
    pub message: String,
    /// An input that shows a miscompile.
    pub witness: Option<Box<Input>>,
}

impl Problem {
    fn new(kind: Kind, cause: impl ToString, message: impl Into<String>) -> Self {
        Problem { kind, cause: cause.to_string(), message: message.into(), witness: None }
    }

    /// From a text whose first line is the cause.
    pub(crate) fn from_text(kind: Kind, text: &str) -> Self {
        let (cause, message) = text.split_once('\n').unwrap_or((text, text));
        Problem::new(kind, cause, message)
    }
}

/// What came of one case.
#[derive(Debug, Default)]
pub struct Checked {
    pub after: Option<Function>,
    pub problem: Option<Problem>,
    /// Why the subject would not take the case.
    pub refusal: Option<String>,
    pub is_interrupted: bool,
    pub is_proved: bool,
    /// How many inputs ran on both sides, and how many blocks of the case they reached.
    pub runs: u32,
    pub blocks_reached: u32,
}

/// The subject would not start.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(pub String);

/// A subject, and all that it takes to check its output. Keep one for many cases.
pub struct Judge {
    subject: Box<dyn Subject>,
    checker: Checker,
    lowerer: Lowerer,
    programs: [Program; 2],
    /// Has no solver, which would spend long on code that a run shows to be wrong at once.
    quick_prover: Prover,
    /// Whether such code goes to the solver all the same, to test that it is not proved.
    pub(crate) distrusts_solver: bool,
    /// For what is neither proved nor shown to be wrong by then.
    verifier: Verifier,
    machine: Machine,
    runner: Runner,
}

impl Judge {
    pub fn new(subject: Box<dyn Subject>) -> Self {
        Judge {
            subject,
            checker: Checker::default(),
            lowerer: Lowerer::default(),
            programs: Default::default(),
            quick_prover: Prover::new(prove::Options { solver_rlimit: 0, ..Default::default() }),
            distrusts_solver: false,
            verifier: Verifier::new(Options { search_steps: SEARCH_STEPS, ..Options::default() }),
            machine: Machine::default(),
            runner: Runner::default(),
        }
    }

    pub fn subject(&self) -> &dyn Subject {
        &*self.subject
    }

    pub(crate) fn subject_mut(&mut self) -> &mut dyn Subject {
        &mut *self.subject
    }

    /// Sends a well-formed function through the subject, and checks the result.
    pub fn check(&mut self, before: &Function, variant: u64) -> Result<Checked, Unavailable> {
        Ok(self.check_all(std::slice::from_ref(before), variant)?.pop().unwrap_or_default())
    }

    /// The same for functions of one target and one form, which go to the subject together.
    pub fn check_all(&mut self, functions: &[Function], variant: u64) -> Result<Vec<Checked>, Unavailable> {
        let outputs = self.subject.transform_all(functions, variant);
        self.judge_all(functions, outputs)
    }

    pub(crate) fn judge_all(
        &mut self,
        functions: &[Function],
        outputs: Vec<Result<Function, Failure>>,
    ) -> Result<Vec<Checked>, Unavailable> {
        functions.iter().zip(outputs).map(|(before, output)| self.judge(before, output)).collect()
    }

    /// Checks what the subject made of a function.
    pub fn judge(&mut self, before: &Function, output: Result<Function, Failure>) -> Result<Checked, Unavailable> {
        let mut checked = Checked::default();
        match output {
            Ok(after) => {
                checked.problem = self.examine(before, &after, &mut checked).err();
                checked.after = Some(after);
            }
            Err(Failure::Crash(text)) => checked.problem = Some(Problem::from_text(Kind::Crash, &text)),
            Err(Failure::Invalid(text)) => checked.problem = Some(Problem::from_text(Kind::Invalid, &text)),
            Err(Failure::Hang) => checked.problem = Some(Problem::new(Kind::Hang, "timeout", "it did not end in time")),
            Err(Failure::Refused(text)) => checked.refusal = Some(text),
            Err(Failure::Interrupted) => checked.is_interrupted = true,
            Err(Failure::Unavailable(text)) => return Err(Unavailable(text)),
        }
        Ok(checked)
    }

    fn examine(&mut self, before: &Function, after: &Function, checked: &mut Checked) -> Result<(), Problem> {
        if let Err(violation) = self.checker.well_formed(after) {
            return Err(Problem::new(Kind::Invalid, violation.kind.name(), violation.describe(after)));
        }
        let broken = self.checker.newly_broken(before, after).map(|violation| constraint(&violation, after));
        for (function, program) in [before, after].into_iter().zip(&mut self.programs) {
            if let Err(unsupported) = self.lowerer.lower(function, program) {
                return Err(
                    broken.unwrap_or_else(|| Problem::new(Kind::Unproved, "unsupported", unsupported.to_string()))
                );
            }
        }
        let before = Lowered { function: before, program: &self.programs[0] };
        let after = Lowered { function: after, program: &self.programs[1] };
        let proof = self.quick_prover.prove(before, after);
        let difference = self.runner.run(&mut self.machine.load_pair(before, after), proof.is_ok(), checked);
        let verdict = match proof {
            Ok(proof) => Verdict::Proved(proof),
            Err(gap) if (difference.is_some() || broken.is_some()) && !self.distrusts_solver => Verdict::Unproved(gap),
            Err(_) => self.verifier.verify_lowered(before, after),
        };
        let (gap, difference) = match verdict {
            Verdict::Proved(proof) => {
                let disagreement =
                    difference.map(|difference| Problem { cause: PROVER_DISAGREES.into(), ..difference });
                disagreement.or(broken).map_or(Ok(()), Err)?;
                checked.is_proved = true;
                return broken_promise(&proof, after.function).map_or(Ok(()), Err);
            }
            Verdict::Refuted(Refutation::Witness(witness, gap)) => {
                (gap, Some(miscompile(&witness.outcomes, &witness.input, before.function)))
            }
            Verdict::Refuted(Refutation::Constraint(violation)) => return Err(constraint(&violation, after.function)),
            Verdict::Unproved(gap) => (gap, difference),
        };
        Err(match (difference, broken) {
            (Some(difference), Some(broken)) => Problem { cause: broken.cause, ..difference },
            (Some(difference), None) => Problem { cause: cause_of_difference(gap.reason).into(), ..difference },
            (None, Some(broken)) => broken,
            (None, None) => Problem::new(Kind::Unproved, gap.reason, gap.message),
        })
    }
}

fn constraint(violation: &Violation, after: &Function) -> Problem {
    Problem::new(Kind::Miscompile, violation.kind.name(), violation.describe(after))
}

fn cause_of_difference(reason: Reason) -> &'static str {
    match reason {
        Reason::PossibleAliasing => "reordered access",
        Reason::Speculation => "speculation",
        Reason::Mismatch | Reason::SolverLimit | Reason::Unsupported => "wrong value",
    }
}

/// Its cause is left open.
fn miscompile(outcomes: &Outcomes, input: &Input, function: &Function) -> Problem {
    let message = format!("before {}\nafter  {}\non {}", outcomes.before, outcomes.after, input.show(function.target));
    Problem { witness: Some(input.clone().into()), ..Problem::new(Kind::Miscompile, "", message) }
}

fn broken_promise(proof: &Proof, after: &Function) -> Option<Problem> {
    let promise = proof.promises.first()?;
    let names: Vec<String> = InstFlags::iter_names(&promise.flags).map(|(name, _)| name.to_lowercase()).collect();
    let message = format!("`{}` stands for a value that had no `{}`", after.show_inst(promise.after), names.join(" "));
    Some(Problem::new(Kind::Promise, "gained flag", message))
}

#[derive(Default)]
struct Runner {
    input: Input,
    is_reached: Vec<bool>,
}

impl Runner {
    /// Runs both sides until enough inputs have counted and the latest reached no new block.
    fn run(&mut self, session: &mut Session, is_proved: bool, checked: &mut Checked) -> Option<Problem> {
        let before = session.code(Side::Before).function;
        session.set_step_limit(10_000 + 200 * before.inst_capacity() as u64);
        spillcheck_mir::cfg::refill(&mut self.is_reached, before.blocks.len(), false);
        // The inputs depend on nothing but the function, so a saved case runs as it first did.
        let seed = before.inst_count() as u64;
        for index in 0..if is_proved { MOST_INPUTS } else { MOST_INPUTS_UNPROVED } {
            fill_input(&mut self.input, before.target, seed, index);
            match session.compare(&self.input) {
                Comparison::Same => checked.runs += 1,
                Comparison::DoesNotCount(_) => continue,
                Comparison::Differs(difference) => {
                    checked.runs += 1;
                    return Some(miscompile(&session.describe(&difference), &self.input, before));
                }
            }
            let (visited, known) = (&session.last_run(Side::Before).visited, checked.blocks_reached);
            for block in before.layout.iter().map(|block| block.index()).filter(|&block| visited[block]) {
                checked.blocks_reached += u32::from(!std::mem::replace(&mut self.is_reached[block], true));
            }
            let is_covered = checked.blocks_reached == known || checked.blocks_reached as usize == before.layout.len();
            if is_proved && checked.runs >= LEAST_RUNS && is_covered {
                break;
            }
        }
        None
    }
}
