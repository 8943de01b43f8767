//! Whether a function is well formed, and whether it keeps the machine's constraints.
//!
//! A constraint is something that no run can show: an operand's class, a tie, an early clobber, a reserved register,
//! and the `dead` and `killed` marks that later passes trust. The rules are those of LLVM's machine verifier where it
//! has one, so that LLVM's own output passes.

mod operands;
mod physical;
mod ssa;
mod structure;
mod violation;
mod virtuals;

pub use violation::{Violation, ViolationKind};

use crate::cfg::Cfg;
use crate::target::CellSet;
use crate::{Form, Function, Opcode, Reg, RegFlags};

/// Owns the buffers of the checks, so keep one for many functions.
///
/// ```
/// use spillcheck_mir::check::{Checker, ViolationKind};
/// use spillcheck_mir::{Module, text::ParseOptions};
///
/// let text = "# RUN: llc -mtriple=aarch64
/// name: square
/// body: |
///   bb.0:
///     $w1 = ADDWrr killed $w0, $w2
///     RET_ReallyLR implicit $w0
/// ";
/// let module = Module::parse(text, ParseOptions::default())?;
/// let violation = Checker::default().check(&module.functions[0]).unwrap_err();
/// assert_eq!(violation.kind, ViolationKind::FalseKill);
/// # Ok::<(), spillcheck_mir::text::ParseError>(())
/// ```
#[derive(Default)]
pub struct Checker {
    cfg: Cfg,
    structure: structure::Structure,
    ssa: ssa::Ssa,
    operands: operands::Operands,
    physical: physical::Marks,
    written: physical::Written,
    virtuals: virtuals::Flow,
    found: Vec<Violation>,
}

impl Checker {
    /// The first mistake in the structure, the operands, the PHIs, or the defs that reach a use.
    pub fn well_formed(&mut self, function: &Function) -> Result<(), Violation> {
        self.structure.check(function)?;
        self.cfg.compute(function);
        match function.form {
            Form::Ssa => self.ssa.check(function, &self.cfg)?,
            Form::Coalesced => self.virtuals.check_defs(function, &self.cfg)?,
            Form::Allocated => {}
        }
        physical::check_defs(function, &mut self.written)
    }

    /// Every constraint that the function breaks. Writing to a reserved register counts, although a program that
    /// binds a variable to one does so by right.
    pub fn constraints(&mut self, function: &Function) -> &[Violation] {
        self.cfg.compute(function);
        self.find_constraints(function, &function.reserved().cells);
        &self.found
    }

    /// The first thing that llc's verifier, or a later pass, would have reason to object to.
    pub fn check(&mut self, function: &Function) -> Result<(), Violation> {
        self.well_formed(function)?;
        self.find_constraints(function, &function.reserved().cells);
        let is_allocated = |violation: &Violation| {
            let operand =
                violation.inst.zip(violation.operand).and_then(|(inst, at)| function.operands(inst)[at].reg());
            operand.is_some_and(|operand| operand.flags.contains(RegFlags::RENAMABLE))
        };
        let mut found = self.found.iter().copied();
        found.find(|violation| violation.kind != ViolationKind::Reserved || is_allocated(violation)).map_or(Ok(()), Err)
    }

    /// A constraint that `after` breaks and `before` keeps. What is reserved is read from `before` alone.
    pub fn newly_broken(&mut self, before: &Function, after: &Function) -> Option<Violation> {
        let reserved = before.reserved().cells;
        self.cfg.compute(after);
        self.find_constraints(after, &reserved);
        if self.found.is_empty() {
            return None;
        }
        let candidates = std::mem::take(&mut self.found);
        self.cfg.compute(before);
        self.find_constraints(before, &reserved);
        let excused: rustc_hash::FxHashSet<_> = self.found.iter().map(|violation| topic(violation, before)).collect();
        // PHIs are eliminated one pass before ties are made real, and a prologue writes the frame's registers.
        let awaits_ties = before.form == Form::Ssa && operands::awaits_ties(after);
        candidates.into_iter().find(|violation| match violation.kind {
            ViolationKind::Tied if awaits_ties => false,
            ViolationKind::Reserved if after.has_prologue && !before.has_prologue => false,
            _ => !excused.contains(&topic(violation, after)),
        })
    }

    fn find_constraints(&mut self, function: &Function, reserved: &CellSet) {
        self.found.clear();
        self.operands.check(function, reserved, &mut self.found);
        self.physical.check(function, &self.cfg, reserved, &mut self.found);
        if function.form != Form::Allocated {
            self.virtuals.check_marks(function, &self.cfg, &mut self.found);
        }
    }
}

/// What a violation in one function must share with one in another to be the same fault, carried through a pass.
/// Passes move marks and turn one kind into the other, so any false mark excuses all others.
fn topic(violation: &Violation, function: &Function) -> (ViolationKind, Option<Opcode>, Option<crate::Cell>) {
    match violation.kind {
        ViolationKind::FalseDead | ViolationKind::FalseKill => (ViolationKind::FalseKill, None, None),
        ViolationKind::Reserved => {
            let reg = violation.register(function).and_then(Reg::phys);
            (violation.kind, None, reg.and_then(|reg| function.target[reg].cells.iter().next()))
        }
        kind => (kind, violation.inst.map(|inst| function[inst].opcode), None),
    }
}
