//! What the prover hands back: a proof with what it rests on, or the place where it fails.

use std::fmt;

use spillcheck_mir::ir::FactKind;
use spillcheck_mir::{Block, Inst, InstFlags, PhysReg};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Proof {
    pub facts: Facts,
    /// How many questions went to the solver, those that its cache answered included.
    pub solver_queries: u32,
    /// Something observable matches only because it is undefined in *before*.
    pub rests_on_undefined: bool,
    pub promises: Vec<Promise>,
}

/// The kinds of fact about memory that a proof takes from *before* on trust, in the order of their first use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Facts(Vec<&'static str>);

impl Facts {
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn add(&mut self, kind: FactKind) {
        self.add_name(kind.name());
    }

    pub(super) fn add_dereferenceable(&mut self) {
        self.add_name("dereferenceable");
    }

    fn add_name(&mut self, name: &'static str) {
        if !self.0.contains(&name) {
            self.0.push(name);
        }
    }
}

/// A value that *after* computes with `nsw`, `nuw` or `exact`, where a use in *before* got it without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Promise {
    pub flags: InstFlags,
    pub before: Inst,
    pub after: Inst,
}

/// Why there is no proof.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    pub reason: Reason,
    /// One sentence on what differs.
    pub message: String,
    /// The observable that does not match.
    pub before: Place,
    pub after: Place,
    pub parting: Option<Parting>,
    /// Values of registers on entry for which the solver saw the two values differ.
    pub suggested: Vec<(PhysReg, u64)>,
}

impl Gap {
    pub(super) fn new(reason: Reason, message: impl Into<String>, [before, after]: [Place; 2]) -> Box<Self> {
        Box::new(Gap { reason, message: message.into(), before, after, parting: None, suggested: Vec::new() })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Mismatch,
    PossibleAliasing,
    Speculation,
    SolverLimit,
    Unsupported,
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Reason::Mismatch => "mismatch",
            Reason::PossibleAliasing => "possible aliasing",
            Reason::Speculation => "speculation",
            Reason::SolverLimit => "solver limit",
            Reason::Unsupported => "unsupported",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub block: Block,
    pub inst: Option<Inst>,
}

/// The deepest place where the two values part.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parting {
    pub expected: String,
    pub held: String,
    /// The instructions that read the two values.
    pub before: Place,
    pub after: Place,
    /// The way of each value from its reader back to its def: copies, reloads, spills, and last the def.
    pub expected_from: Vec<Inst>,
    pub held_from: Vec<Inst>,
}
