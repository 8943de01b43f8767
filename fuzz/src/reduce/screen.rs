//! A quick test of whether a candidate shows one known problem.
//!
//! A [`Judge`](crate::Judge) tries everything on a case, and a wrong one is the slowest to try. A reduction knows what
//! it is looking for, so this uses only the one means that showed it: a run, a constraint or the prover.

use spillcheck_interp::{Comparison, Ending, Input, Machine, Side};
use spillcheck_mir::Function;
use spillcheck_mir::check::Checker;
use spillcheck_mir::lower::{Lowered, Lowerer, Program};
use spillcheck_verify::prove::{Options, Prover};

use crate::Problem;
use crate::finding::Kind;
use crate::generate::fill_input;
use crate::judge::PROVER_DISAGREES;

/// How many fresh inputs are tried where the last witness no longer shows a difference.
const INPUTS: u64 = 24;

pub struct Screen {
    checker: Checker,
    lowerer: Lowerer,
    programs: [Program; 2],
    machine: Machine,
    prover: Prover,
    /// Whether the witness makes *after* fault. A wrong value and a new fault are not the same failure.
    faults: Option<bool>,
}

impl Screen {
    pub fn new() -> Self {
        let (checker, lowerer, programs, machine) = Default::default();
        Screen { checker, lowerer, programs, machine, prover: Prover::new(Options::default()), faults: None }
    }

    /// Whether there is a quick test for a problem.
    pub fn knows(problem: &Problem) -> bool {
        matches!(problem.kind, Kind::Miscompile | Kind::Unproved | Kind::Promise) && problem.cause != PROVER_DISAGREES
    }

    /// Whether the pair still has the problem. If so, the problem's witness becomes one for this pair.
    pub fn shows(&mut self, problem: &mut Problem, before: &Function, after: &Function) -> bool {
        if self.checker.well_formed(after).is_err() {
            return false;
        }
        let broken = self.checker.newly_broken(before, after);
        if broken.is_some() || problem.kind == Kind::Miscompile && problem.witness.is_none() {
            return problem.kind == Kind::Miscompile && broken.is_some_and(|it| it.kind.name() == problem.cause);
        }
        let [old, new] = &mut self.programs;
        if self.lowerer.lower(before, old).and_then(|()| self.lowerer.lower(after, new)).is_err() {
            return problem.kind == Kind::Unproved && problem.cause == "unsupported";
        }
        let (before, after) = (Lowered { function: before, program: old }, Lowered { function: after, program: new });
        let Some(witness) = problem.witness.as_deref_mut() else {
            return match self.prover.prove(before, after) {
                Ok(proof) => problem.kind == Kind::Promise && !proof.promises.is_empty(),
                Err(gap) => problem.kind == Kind::Unproved && gap.reason.to_string() == problem.cause,
            };
        };
        let mut session = self.machine.load_pair(before, after);
        session.set_step_limit(10_000 + 200 * before.function.inst_count() as u64);
        let mut input: Input = witness.clone();
        for index in 0..=INPUTS {
            if let Comparison::Differs(_) = session.compare(&input) {
                let faults = matches!(session.last_run(Side::After).ending, Ending::Fault(_));
                if *self.faults.get_or_insert(faults) == faults {
                    *witness = input;
                    return true;
                }
            }
            input = Input::default();
            fill_input(&mut input, before.function.target, 0, index);
        }
        false
    }
}
