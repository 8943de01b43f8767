//! The record of a run: how it ended and what the outside could observe on the way.

use std::ops::Range;

use spillcheck_mir::cfg::refill;
use spillcheck_mir::lower::Bits;

use crate::memory::Written;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    /// By a return or a tail call.
    #[default]
    Returned,
    Trapped,
    /// It ran off the end of a block after a call or an unmodelled instruction, which therefore does not return.
    NeverReturns,
    /// An access to this unmapped address, or a store to a constant there.
    Fault(u64),
    /// An undefined value decided a branch or an address.
    Undefined,
    Unreachable,
    /// An indirect branch to something that is not a successor.
    BadJump,
    StepLimit,
    /// Its whole state came round again, so it will never end.
    Repeats,
}

/// A call, a return, or a volatile or atomic access.
#[derive(Clone, Debug)]
pub(crate) struct Observation {
    pub op: usize,
    /// An event's inputs, or an access's address and then the value stored.
    pub values: Range<usize>,
    pub written: Range<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Run {
    pub ending: Ending,
    /// The index of the operation at which it ended.
    pub last_op: usize,
    /// How many operations ran.
    pub steps: u64,
    /// By block index.
    pub visited: Vec<bool>,
    /// Some call, return or ordered access had an operand with undefined bits.
    pub observes_undefined: bool,
    /// It ran an unmodelled instruction, whose results were made up.
    pub has_guessed: bool,
    pub(crate) observations: Vec<Observation>,
    pub(crate) values: Vec<Bits>,
    pub(crate) written: Vec<Written>,
}

impl Run {
    pub(crate) fn start(&mut self, blocks: usize) {
        refill(&mut self.visited, blocks, false);
        self.observations.clear();
        self.values.clear();
        self.written.clear();
        (self.steps, self.observes_undefined, self.has_guessed) = (0, false, false);
    }

    /// Records an observation of all the values and words that were added since the last one.
    pub(crate) fn observe(&mut self, op: usize) {
        let (values, written) = self.observations.last().map_or((0, 0), |last| (last.values.end, last.written.end));
        self.observes_undefined |= self.values[values..].iter().any(|bits| bits.undefined != 0);
        self.observations.push(Observation {
            op,
            values: values..self.values.len(),
            written: written..self.written.len(),
        });
    }
}
