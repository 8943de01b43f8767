//! The constraints within one instruction: classes, ties, early clobbers and reserved registers.

use rustc_hash::FxHashMap;

use super::{Violation, ViolationKind as Kind};
use crate::target::{CellSet, OperandKind, OperandRule};
use crate::{Class, Form, Function, Inst, Operand, Reg, RegFlags, RegOperand, SubReg, Traits};

#[derive(Default)]
pub(super) struct Operands {
    /// Whether a part of every register of one class is in another. It holds for `target` alone.
    part_fits: FxHashMap<(Class, SubReg, Class), bool>,
    target: usize,
}

impl Operands {
    pub fn check(&mut self, function: &Function, reserved: &CellSet, found: &mut Vec<Violation>) {
        let target = std::ptr::from_ref(function.target).addr();
        if std::mem::replace(&mut self.target, target) != target {
            self.part_fits.clear();
        }
        for &block in &function.layout {
            for &inst in function[block].insts.iter().filter(|&&inst| !function.has(inst, Traits::DEBUG)) {
                self.instruction(function, inst, reserved, |kind, index| {
                    found.push(Violation::at(kind, block, inst, index))
                });
            }
        }
    }

    #[inline]
    fn instruction(
        &mut self,
        function: &Function,
        inst: Inst,
        reserved: &CellSet,
        mut report: impl FnMut(Kind, usize),
    ) {
        let (operands, rules) = (function.operands(inst), &function.opcode(inst).signature.operands);
        let is_asm = function.is_inline_asm(inst);
        let mut has_result = false;
        for (index, operand) in operands.iter().enumerate() {
            let Operand::Reg(operand) = operand else { continue };
            if operand.is_implicit() && !operand.flags.contains(RegFlags::EARLY_CLOBBER) {
                continue;
            }
            let rule = match rules.get(index) {
                Some(&rule) if !is_asm && !operand.is_implicit() => rule,
                _ => function.operand_rule(inst, index),
            };
            if !self.is_in_class(function, operand, rule) {
                report(Kind::Class, index);
            }
            if rule.tied_to.is_some_and(|def| !is_tied(function, operand, operands.get(usize::from(def)))) {
                report(Kind::Tied, index);
            }
            if operand.is_def() && (rule.is_early_clobber || operand.flags.contains(RegFlags::EARLY_CLOBBER)) {
                let is_untied = |&at: &usize| function.operand_rule(inst, at).tied_to.map(usize::from) != Some(index);
                overlapping(function, operands, operand, false)
                    .filter(is_untied)
                    .for_each(|at| report(Kind::EarlyClobber, at));
            }
            if operand.is_implicit() {
                continue;
            }
            if operand.is_def()
                && std::mem::replace(&mut has_result, true)
                && overlapping(function, &operands[..index], operand, true).next().is_some()
            {
                report(Kind::OverlappingResults, index);
            }
            if takes_reserved(function, operand, reserved) {
                report(Kind::Reserved, index);
            }
        }
    }

    #[inline]
    fn is_in_class(&mut self, function: &Function, operand: &RegOperand, rule: OperandRule) -> bool {
        let (target, OperandKind::Reg(needed)) = (function.target, rule.kind) else { return true };
        match (operand.reg, operand.sub) {
            (Reg::None, _) => true,
            (Reg::Phys(reg), _) => target[needed].contains(reg),
            (Reg::Virt(reg), None) => target.is_subclass(function[reg].class, needed),
            (Reg::Virt(reg), Some(sub)) => {
                *self.part_fits.entry((function[reg].class, sub, needed)).or_insert_with(|| {
                    let mut members = target[function[reg].class].members.iter();
                    members
                        .all(|&whole| target.part(whole, Some(sub)).is_some_and(|part| target[needed].contains(part)))
                })
            }
        }
    }
}

fn is_tied(function: &Function, operand: &RegOperand, def: Option<&Operand>) -> bool {
    def.and_then(Operand::reg).is_none_or(|def| {
        let is_free = function.form == Form::Ssa && (def.reg.virt().is_some() || operand.reg.virt().is_some());
        is_free || (def.reg, def.sub) == (operand.reg, operand.sub)
    })
}

/// Whether this is code between PHI elimination and two-address rewriting: it has virtual ties, and none is real.
pub(super) fn awaits_ties(function: &Function) -> bool {
    function.code().all(|inst| {
        function.operands(inst).iter().enumerate().all(|(index, operand)| {
            let def =
                function.operand_rule(inst, index).tied_to.map(|def| function.operands(inst).get(usize::from(def)));
            def.zip(operand.reg())
                .is_none_or(|(def, operand)| operand.reg.virt().is_some() && !is_tied(function, operand, def))
        })
    })
}

/// The explicit defs, or the explicit uses, that share storage with `def`. An `undef` use counts: it is still encoded.
fn overlapping<'a>(
    function: &'a Function,
    operands: &'a [Operand],
    def: &'a RegOperand,
    is_def: bool,
) -> impl Iterator<Item = usize> + 'a {
    let target = function.target;
    let overlaps = move |other: &RegOperand| match (def.reg, other.reg) {
        (Reg::Phys(a), Reg::Phys(b)) => target.overlap(a, b) && !target[a].is_zero,
        (Reg::Virt(a), Reg::Virt(b)) if a == b => {
            let lanes = |sub| target[function[a].class].shape_of(sub).map_or(&[][..], |shape| &shape.lanes);
            lanes(def.sub).iter().any(|lane| lanes(other.sub).iter().any(|other| other.cell == lane.cell))
        }
        _ => false,
    };
    let is_match = move |other: &RegOperand| other.is_def() == is_def && !other.is_implicit() && overlaps(other);
    (0..operands.len()).filter(move |&index| operands[index].reg().is_some_and(is_match))
}

/// Code may read any reserved register, discard a result into a zero register, and move the stack pointer.
#[inline]
fn takes_reserved(function: &Function, operand: &RegOperand, reserved: &CellSet) -> bool {
    let target = function.target;
    let Reg::Phys(reg) = operand.reg else { return false };
    let is_ordinary_write = || target[reg].is_zero || target.overlap(reg, target.conventions.stack_pointer);
    operand.flags.intersects(RegFlags::DEF | RegFlags::RENAMABLE)
        && target[reg].is_partly_in(reserved)
        && (operand.flags.contains(RegFlags::RENAMABLE) || !is_ordinary_write() && !function.has_prologue)
}
