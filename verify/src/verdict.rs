//! From a pair of functions to a verdict: the machine's constraints, then a proof, then the search for a witness.

use rustc_hash::FxHashSet;
use spillcheck_interp::Machine;
use spillcheck_mir::check::{Checker, Violation};
use spillcheck_mir::lower::{Lowered, Lowerer, Program};
use spillcheck_mir::{Block, EntityRef, Function, Inst, Operand, Traits};

use crate::prove::{self, Gap, Place, Proof, Prover, Reason};
use crate::witness::{self, Witness};

#[derive(Clone, Debug)]
pub struct Options {
    pub prover: prove::Options,
    /// How many operations the search for a witness may execute, for one pair.
    pub search_steps: u64,
}

impl Default for Options {
    fn default() -> Self {
        Options { prover: prove::Options::default(), search_steps: 8_000_000 }
    }
}

#[derive(Clone, Debug)]
pub enum Verdict {
    Proved(Proof),
    Refuted(Refutation),
    Unproved(Box<Gap>),
}

#[derive(Clone, Debug)]
pub enum Refutation {
    /// An input on which the two differ, and the place where the proof failed.
    Witness(Box<Witness>, Box<Gap>),
    /// A constraint that *after* breaks and *before* keeps.
    Constraint(Violation),
}

impl Verdict {
    pub fn name(&self) -> &'static str {
        match self {
            Verdict::Proved(_) => "proved",
            Verdict::Refuted(_) => "refuted",
            Verdict::Unproved(_) => "unproved",
        }
    }
}

/// Judges pairs of functions, one after the other. Make one in each thread and keep it.
pub struct Verifier {
    search_steps: u64,
    prover: Prover,
    checker: Checker,
    machine: Machine,
    lowerer: Lowerer,
    programs: [Program; 2],
}

impl Verifier {
    pub fn new(options: Options) -> Self {
        Verifier {
            search_steps: options.search_steps,
            prover: Prover::new(options.prover),
            checker: Checker::default(),
            machine: Machine::default(),
            lowerer: Lowerer::default(),
            programs: Default::default(),
        }
    }

    pub fn verify(&mut self, before: &Function, after: &Function) -> Verdict {
        if before.has_prologue != after.has_prologue {
            return Verdict::Unproved(unsupported(
                "prologue insertion is not supported".into(),
                [before, after],
                [None; 2],
            ));
        }
        let broken = self.checker.newly_broken(before, after);
        let mut programs = std::mem::take(&mut self.programs);
        let [old, new] = &mut programs;
        let lowered = match self.lowerer.lower(before, old) {
            Ok(()) => self.lowerer.lower(after, new).map_err(|error| (error.to_string(), [None, error.inst])),
            Err(error) => Err((error.to_string(), [error.inst, None])),
        };
        let verdict = match lowered {
            Ok(()) => self
                .verify_lowered(Lowered { function: before, program: old }, Lowered { function: after, program: new }),
            Err((message, insts)) => Verdict::Unproved(unsupported(message, [before, after], insts)),
        };
        self.programs = programs;
        match (verdict, broken) {
            (refuted @ Verdict::Refuted(_), _) => refuted,
            (_, Some(violation)) => Verdict::Refuted(Refutation::Constraint(violation)),
            (Verdict::Proved(proof), None) => match self.checker.well_formed(after) {
                // Later passes rely on what such code gets wrong, such as its lists of live registers.
                Err(violation) if self.checker.well_formed(before).is_ok() => {
                    let message = format!("it is not well formed: {}", violation.describe(after));
                    Verdict::Unproved(unsupported(message, [before, after], [None, violation.inst]))
                }
                _ => Verdict::Proved(proof),
            },
            (unproved, None) => unproved,
        }
    }

    /// Compares what the two do, for a caller that has checked [`Checker::check`] of both itself.
    pub fn verify_lowered(&mut self, before: Lowered, after: Lowered) -> Verdict {
        match self.prover.prove(before, after) {
            Ok(_)
                if before.function.header.exposes_returns_twice()
                    && slot_rewrites(after.function) > slot_rewrites(before.function) =>
            {
                let message =
                    "a spill slot is written in more than one place, and a `longjmp` may come back to its old value";
                Verdict::Unproved(unsupported(message.into(), [before.function, after.function], [None; 2]))
            }
            Ok(proof) => Verdict::Proved(proof),
            Err(gap) => match witness::search(self.machine.load_pair(before, after), &gap, self.search_steps) {
                Some(witness) => Verdict::Refuted(Refutation::Witness(Box::new(witness), gap)),
                None => Verdict::Unproved(gap),
            },
        }
    }

    /// Why a file for [`prove::Options::emit_smt`] could not be written, if that has happened since the last call.
    pub fn take_emit_error(&mut self) -> Option<String> {
        self.prover.take_emit_error()
    }
}

/// How many spills go to a slot that another spill has written too. The prover takes each call to return once, so it
/// would let a slot be reused after its last reload.
fn slot_rewrites(function: &Function) -> usize {
    let stores = function.code().filter(|&inst| function.has(inst, Traits::STORE));
    let mut written = FxHashSet::default();
    let is_rewrite = |operand: &&Operand| match **operand {
        Operand::Stack(slot) => function[slot].is_private() && !written.insert(slot),
        _ => false,
    };
    stores.flat_map(|inst| function.operands(inst)).filter(is_rewrite).count()
}

fn unsupported(message: String, functions: [&Function; 2], insts: [Option<Inst>; 2]) -> Box<Gap> {
    let [before, after] = [0, 1].map(|side| {
        let (function, inst) = (functions[side], insts[side]);
        let mut blocks = function.layout.iter().copied();
        Place {
            block: blocks
                .find(|&block| inst.is_none_or(|inst| function[block].insts.contains(&inst)))
                .unwrap_or(Block::new(0)),
            inst,
        }
    });
    Box::new(Gap { reason: Reason::Unsupported, message, before, after, parting: None, suggested: Vec::new() })
}
