//! The features of one function. Each function leaves many out, so that the rest come often and close together.

use smallvec::SmallVec;
use spillcheck_mir::Form;

use super::Settings;
use super::choices::Choices;
use super::pools::{Banks, NOT_SSA, Pools};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Statement {
    Compute,
    Flags,
    Constant,
    Convert,
    Copy,
    Parts,
    Duplicate,
    WrappingTwins,
    Undefined,
    Opaque,
    Load,
    Pointer,
    Address,
    Store,
    Call,
    Effect,
    Clobber,
    Trap,
    If,
    Switch,
    Guard,
    Leave,
    Loop,
    Retry,
}

/// Each statement with the share of functions that have it, in percent, and its highest weight in one that does.
const STATEMENTS: [(Statement, u8, usize); 24] = {
    use Statement::*;
    [
        (Compute, 100, 24),
        (Flags, 50, 10),
        (Constant, 80, 8),
        (Convert, 50, 6),
        (Copy, 50, 6),
        (Parts, 40, 12),
        (Duplicate, 50, 8),
        (WrappingTwins, 10, 2),
        (Undefined, 15, 2),
        (Opaque, 15, 3),
        (Load, 85, 12),
        (Pointer, 40, 3),
        (Address, 35, 2),
        (Store, 70, 8),
        (Call, 40, 3),
        (Effect, 8, 2),
        (Clobber, 10, 1),
        (Trap, 5, 1),
        (If, 70, 4),
        (Switch, 10, 1),
        (Guard, 40, 4),
        (Leave, 40, 2),
        (Loop, 85, 4),
        (Retry, 20, 2),
    ]
};

/// Chances are in percent.
pub(super) struct Mix {
    /// Each statement as often as its weight says.
    pub statements: SmallVec<[Statement; 160]>,
    present: u32,
    pub banks: Banks,
    /// How many values wait for a use before operands are drawn from among them.
    pub pressure: usize,
    /// How far back among the values of a bank an operand is drawn from.
    pub reach: usize,
    /// The part of each pool of opcodes that is drawn from, in 256ths: its start and its length.
    pub window: (usize, usize),
    /// A statement in a loop takes only values from outside it.
    pub invariant: u8,
    /// A loop has no stores and no calls.
    pub quiet_loop: u8,
    pub side_entry: u8,
    pub live_flags: u8,
    pub volatile: u8,
    /// Outside SSA form, a result goes into a register that already has a value.
    pub overwrite: u8,
    /// An access is close to others: how many bytes they spread over.
    pub spread: i64,
    pub most_phis: usize,
    pub has_marks: bool,
    pub has_probabilities: bool,
}

impl Mix {
    pub fn choose(choices: &mut Choices, pools: &Pools, settings: &Settings, size: usize) -> Self {
        let (mut statements, mut present) = (SmallVec::new(), 0);
        for (statement, chance, weight) in STATEMENTS {
            let is_opaque = matches!(statement, Statement::Opaque | Statement::Effect | Statement::Clobber);
            if choices.percent(chance) && (settings.opaque || !is_opaque) {
                statements.extend(std::iter::repeat_n(statement, choices.between(weight.div_ceil(4), weight)));
                present |= 1 << statement as u32;
            }
        }
        let optional = choices.among([0, 0, 40, 80]);
        let mut banks = if settings.form == Form::Ssa { 0 } else { NOT_SSA };
        for (bank, data) in pools.banks.iter().enumerate() {
            let is_built = data.parts.as_ref().is_some_and(|parts| parts.is_built && banks >> parts.bank & 1 != 0);
            let chance = if is_built && present >> Statement::Parts as u32 & 1 != 0 { 60 } else { optional };
            let can_be_made = is_built || !data.producers.is_empty();
            let spill_code = pools.target[data.class].spill_code;
            let can_be_allocated =
                settings.unspillable || spill_code.is_some_and(|code| pools.target[code.store].model.is_some());
            if !data.is_optional
                || choices.percent(chance) && can_be_made && can_be_allocated && !settings.integers_only
            {
                banks |= 1 << bank;
            }
        }
        let keeps_flags_local = settings.older_llvm && settings.form == Form::Ssa && pools.flags_were_allocatable;
        Mix {
            statements,
            present,
            banks,
            pressure: choices.among([2, 4, 8, 16, 28, 40]).min(size / 4),
            reach: choices.among([3, 8, 24, 64]),
            window: (choices.below(256), choices.among([8, 32, 256, 256])),
            invariant: choices.among([0, 15, 50]),
            quiet_loop: choices.among([0, 50, 100]),
            side_entry: choices.among([0, 0, 30, 80]),
            live_flags: if pools.has_flags && !keeps_flags_local { choices.among([0, 0, 30, 90]) } else { 0 },
            volatile: choices.among([0, 0, 0, 20]),
            overwrite: if settings.form == Form::Ssa { 0 } else { choices.among([5, 30, 70]) },
            spread: choices.among([1, 16, 16, 64]),
            most_phis: choices.among([1, 2, 3, 5]),
            has_marks: choices.one_in(3),
            has_probabilities: choices.one_in(3),
        }
    }

    pub fn has(&self, statement: Statement) -> bool {
        self.present >> statement as u32 & 1 != 0
    }

    #[inline]
    pub fn allows(&self, banks: Banks) -> bool {
        banks & !self.banks == 0
    }
}
