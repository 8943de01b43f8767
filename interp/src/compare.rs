//! Compares the runs of two functions on one input.
//!
//! Both sides first run at full speed. Only if they differ do they run again, strictly, to see whether the difference
//! is a witness: whether *before* kept every fact that it states, and nothing rests on a guess.

use rustc_hash::FxHashMap;
use spillcheck_mir::Traits;
use spillcheck_mir::lower::{Bits, EventKind, Label, Op};

use crate::facts::{self, Accesses};
use crate::memory::Written;
use crate::{Ending, Input, Session, Side, Watcher};

/// How often the set of invariant addresses may grow before the input is given up.
const MOST_PINNINGS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Same,
    DoesNotCount(Excuse),
    Differs(Difference),
}

/// Why an input shows nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Excuse {
    /// *Before* ended like this.
    Before(Ending),
    /// The input breaks a fact that *before* states.
    BrokenFact,
    /// The difference rests on an unmodelled instruction, or on a result that breaks its own flag.
    Guess,
    /// *After* did not end, but was not seen to repeat itself.
    SlowAfter,
}

/// The first thing that *after* does otherwise than *before*.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Difference {
    pub mismatch: Mismatch,
    /// How many observations agreed.
    pub(crate) agreed: usize,
    /// The operation on each side at which it shows.
    pub ops: [usize; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    /// An operand of a call, a return or an ordered access.
    Value { label: Label, expected: Bits, held: Bits },
    /// An aligned word that a callee or the caller can see, with byte `n` at bits `8 * n`.
    Memory { address: u64, expected: Bits, held: Bits },
    /// One side makes a call or an access, or ends, where the other does something else.
    Behaviour,
}

impl Session<'_> {
    pub fn compare(&mut self, input: &Input) -> Comparison {
        self.execute(Side::Before, input, &mut (), self.machine.step_limit, false);
        match self.finish_comparison(input, &mut (), false) {
            Comparison::Differs(_) | Comparison::DoesNotCount(Excuse::SlowAfter) => {
                let comparison = self.confirm(input);
                self.machine.memory.pinned.clear();
                comparison
            }
            other => other,
        }
    }

    /// Runs *after* and compares it with the last run of *before*.
    fn finish_comparison(&mut self, input: &Input, watcher: &mut impl Watcher, is_strict: bool) -> Comparison {
        let before = self.last_run(Side::Before);
        if !matches!(before.ending, Ending::Returned | Ending::Trapped | Ending::NeverReturns) {
            return Comparison::DoesNotCount(Excuse::Before(before.ending));
        }
        let step_limit = 8 * before.steps + 4 * self.code(Side::After).program.ops.len() as u64 + 1000;
        self.execute(Side::After, input, watcher, step_limit, is_strict);
        self.first_difference(input)
    }

    fn confirm(&mut self, input: &Input) -> Comparison {
        let (before, step_limit) = (self.code(Side::Before), self.machine.step_limit);
        let settled = (0..MOST_PINNINGS).find_map(|_| {
            let mut accesses = Accesses::new(before);
            self.execute(Side::Before, input, &mut accesses, step_limit, false);
            let pinned = &mut self.machine.memory.pinned;
            let known = pinned.len();
            pinned.extend(accesses.invariant_words());
            (pinned.len() == known).then_some(accesses)
        });
        if !settled.is_some_and(|accesses| accesses.keep_apart()) {
            return Comparison::DoesNotCount(Excuse::BrokenFact);
        }
        let guessed = self.finish_comparison(input, &mut (), false);
        if !matches!(guessed, Comparison::Differs(_) | Comparison::DoesNotCount(Excuse::SlowAfter)) {
            return guessed;
        }
        let was_undefined = matches!(guessed, Comparison::Differs(difference) if self.is_undefined(&difference));

        self.execute(Side::Before, input, &mut Silent, step_limit, true);
        let difference = match self.finish_comparison(input, &mut Silent, true) {
            Comparison::Differs(difference) => difference,
            slow @ Comparison::DoesNotCount(Excuse::SlowAfter) => return slow,
            _ => return Comparison::DoesNotCount(Excuse::Guess),
        };
        let after = self.last_run(Side::After);
        let stopped_early = difference.agreed == after.observations.len();
        if after.has_guessed
            && (self.is_undefined(&difference) && !was_undefined
                || stopped_early && after.ending == Ending::NeverReturns)
        {
            Comparison::DoesNotCount(Excuse::Guess)
        } else if stopped_early
            && matches!(after.ending, Ending::Fault(_))
            && facts::excuse_fault(before, self.code(Side::After), after.last_op)
        {
            Comparison::DoesNotCount(Excuse::BrokenFact)
        } else {
            Comparison::Differs(difference)
        }
    }

    /// Whether *after* differs only by leaving something undefined.
    fn is_undefined(&self, difference: &Difference) -> bool {
        let after = self.last_run(Side::After);
        match difference.mismatch {
            Mismatch::Value { expected, held, .. } | Mismatch::Memory { expected, held, .. } => {
                (expected.value ^ held.value) & !(expected.undefined | held.undefined) == 0
            }
            Mismatch::Behaviour => after.ending == Ending::Undefined && difference.agreed == after.observations.len(),
        }
    }

    fn first_difference(&self, input: &Input) -> Comparison {
        let [before, after] = &self.machine.runs;
        let differs = |agreed: usize, mismatch| {
            let ops = [before, after]
                .map(|run| run.observations.get(agreed).map_or(run.last_op, |observation| observation.op));
            Comparison::Differs(Difference { mismatch, agreed, ops })
        };
        let mut views = Views::default();
        for (index, (old, new)) in before.observations.iter().zip(&after.observations).enumerate() {
            let written = [&before.written[old.written.clone()], &after.written[new.written.clone()]];
            if !self.are_alike(old.op, new.op) {
                return differs(index, Mismatch::Behaviour);
            }
            if let Some(mismatch) = self.compare_values(index).or_else(|| views.compare(written)) {
                return differs(index, mismatch);
            }
            if !input.calls_keep_memory && matches!(self.code(Side::Before).program.ops[old.op], Op::Event(_)) {
                views.0.clear();
            }
        }
        let (expected, made) = (before.observations.len(), after.observations.len());
        if before.ending == Ending::NeverReturns && made >= expected
            || (before.ending, expected) == (after.ending, made)
        {
            Comparison::Same
        } else if after.ending == Ending::StepLimit && made <= expected {
            Comparison::DoesNotCount(Excuse::SlowAfter)
        } else {
            differs(expected.min(made), Mismatch::Behaviour)
        }
    }

    /// Whether two observations are of one kind. Which opcode makes a call or a return is not observable.
    fn are_alike(&self, old: usize, new: usize) -> bool {
        let kind = |side: Side, op: usize| {
            let code = self.code(side);
            match code.program.ops[op] {
                Op::Event(event) => {
                    let event = &code.program.events[event];
                    (event.kind, code.function.target[event.opcode].traits.contains(Traits::CALL).into())
                }
                Op::Load { bytes, .. } => (EventKind::Reads, bytes),
                Op::Store { bytes, .. } => (EventKind::Ordered, bytes),
                _ => (EventKind::Pure, 0),
            }
        };
        kind(Side::Before, old) == kind(Side::After, new)
    }

    /// An operand that only one side lists says nothing about what the machine holds, and neither does a call's mask.
    fn compare_values(&self, index: usize) -> Option<Mismatch> {
        let held = self.observed(Side::After, index);
        if self.observed(Side::Before, index).eq(held.clone()) {
            return None;
        }
        self.observed(Side::Before, index).filter(|value| value.0 != Label::MASK).find_map(|(label, expected)| {
            let held = held.clone().find(|value| value.0 == label)?.1;
            (!held.refines(expected)).then_some(Mismatch::Value { label, expected, held })
        })
    }
}

/// The words that the two sides may hold differently, although *after* refined *before* at each earlier look.
#[derive(Default)]
struct Views(FxHashMap<u64, [Bits; 2]>);

impl Views {
    fn compare(&mut self, written: [&[Written]; 2]) -> Option<Mismatch> {
        if written[0] == written[1] && self.0.is_empty() {
            return None;
        }
        for (side, words) in written.into_iter().enumerate() {
            words.iter().for_each(|word| self.0.entry(word.address).or_insert([word.old; 2])[side] = word.new);
        }
        written.into_iter().flatten().find_map(|&Written { address, .. }| {
            let [expected, held] = self.0[&address];
            (!held.refines(expected)).then_some(Mismatch::Memory { address, expected, held })
        })
    }
}

/// Makes a run a watched one, as a strict run must be, without recording anything.
struct Silent;

impl Watcher for Silent {}
