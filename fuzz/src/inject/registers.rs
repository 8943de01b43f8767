//! Faulty coalescing, rematerialization, allocation and spilling.

use rustc_hash::{FxHashMap, FxHashSet};
use spillcheck_mir::lower::Meaning;
use spillcheck_mir::semantics::Role;
use spillcheck_mir::{Function, Inst, Mask, Opcode, Operand, Pointee, RegFlags, RegOperand, Slot, SlotKind};
use spillcheck_mir::{Traits, VReg};

use super::analysis::{Analysis, clear_marks, is_pure, placed, reads, result, rewrite, role};

/// Moves an instruction with a dead def up, above a live def of the same register.
pub(super) fn reorder_dead_defs(function: &mut Function) {
    let target = function.target;
    let overlap =
        |a: &RegOperand, b: &RegOperand| a.reg.phys().zip(b.reg.phys()).is_some_and(|(a, b)| target.overlap(a, b));
    for block in function.layout.clone() {
        for at in 1..function[block].insts.len() {
            let pair = [function[block].insts[at - 1], function[block].insts[at]];
            let counted = |inst| function.registers(inst).filter(|operand| !operand.flags.contains(RegFlags::DEAD));
            let conflict = |a: &RegOperand, b: &RegOperand| (a.is_def() || b.is_def()) && overlap(a, b);
            let is_ordered = counted(pair[0]).any(|a| counted(pair[1]).any(|b| conflict(a, b)));
            let is_affected = function.registers(pair[0]).any(|a| function.registers(pair[1]).any(|b| conflict(a, b)));
            if is_affected && !is_ordered && pair.iter().all(|&inst| role(function, inst) == Some(Role::Compute)) {
                function[block].insts.swap(at - 1, at);
            }
        }
    }
}

/// Makes a copy of each instruction that leaves small numbers as they are.
pub(super) fn drop_extensions(function: &mut Function) {
    let mut meaning = Meaning::default();
    for (_, inst) in placed(function) {
        let sources: Vec<RegOperand> = reads(function, inst).copied().collect();
        let width = |reg: VReg| function.target[function[reg].class].spill_bytes;
        if let (Some(reg), &[source @ RegOperand { sub: None, .. }]) = (result(function, inst), &sources[..])
            && source.reg.virt().is_some_and(|source| width(source) == width(reg))
            && is_pure(function, inst)
            && meaning.read(function, inst)
            && [0, 1, 0x55, 0x7f].into_iter().all(|number| meaning.constant(|_| Some(number)) == Some(number))
        {
            rewrite(function, inst, Opcode::COPY, Some(Operand::Reg(source)));
        }
    }
}

/// A PHI that reads an earlier PHI of its block sees that one's new value.
pub(super) fn serialize_phis(function: &mut Function) {
    clear_marks(function);
    let mut assigned = FxHashMap::default();
    for (block, phi) in
        placed(function).into_iter().filter(|&(_, inst)| function[inst].opcode == Opcode::PHI).collect::<Vec<_>>()
    {
        let Some(def) = result(function, phi) else { continue };
        for pair in function.operands_mut(phi)[1..].chunks_mut(2) {
            pair[0] = assigned.get(&(block, pair[0], pair[1])).copied().unwrap_or(pair[0]);
            assigned.insert((block, Operand::read(def), pair[1]), pair[0]);
        }
    }
}

pub(super) fn spread_undefined(function: &mut Function) {
    let analysis = Analysis::of(function);
    for (_, inst) in placed(function) {
        let defs = reads(function, inst).filter_map(|operand| operand.reg.virt()).flat_map(|reg| &analysis.defs[reg]);
        if defs.into_iter().any(|&def| function[def].opcode == Opcode::IMPLICIT_DEF) && is_pure(function, inst) {
            rewrite(function, inst, Opcode::IMPLICIT_DEF, None);
        }
    }
}

pub(super) fn widen_partial_defs(function: &mut Function) {
    for (_, inst) in placed(function) {
        let partial = function.registers_mut(inst).filter(|operand| operand.is_def() && operand.sub.is_some());
        partial.for_each(|operand| operand.flags |= RegFlags::UNDEF);
    }
}

/// Repeats the one def of a register right before its last use.
pub(super) fn recompute_at_uses(function: &mut Function) {
    clear_marks(function);
    let analysis = Analysis::of(function);
    for (_, def) in placed(function) {
        if let Some(reg) = result(function, def).filter(|&reg| is_pure(function, def) && analysis.defs[reg].len() == 1)
            && let Some(&user) = analysis.uses[reg].last().filter(|&&user| is_pure(function, user))
            && let Some(block) = analysis.block_of[user]
            && let Some(position) = function[block].insts.iter().position(|&inst| inst == user)
        {
            let again = function.clone_inst(def);
            function[block].insts.insert(position, again);
        }
    }
}

fn set_masks(function: &mut Function, mask: Mask) {
    for (_, inst) in placed(function) {
        let masks = function.operands_mut(inst).iter_mut().filter(|operand| matches!(operand, Operand::Mask(_)));
        masks.for_each(|operand| *operand = Operand::Mask(mask));
    }
}

pub(super) fn hide_call_clobbers(function: &mut Function) {
    let mildest = function.target.masks.iter().min_by_key(|(_, mask)| mask.clobbered.iter().count());
    mildest.into_iter().for_each(|(mask, _)| set_masks(function, mask));
}

pub(super) fn restore_call_clobbers(function: &mut Function) {
    set_masks(function, function.target.conventions.call_mask);
}

pub(super) fn forward_into_tied_uses(function: &mut Function) {
    for block in function.layout.clone() {
        for at in 1..function[block].insts.len() {
            let (copy, inst) = (function[block].insts[at - 1], function[block].insts[at]);
            if let &[Operand::Reg(copied), Operand::Reg(source)] = function.operands(copy)
                && function[copy].opcode == Opcode::COPY
                && let Some(tied) =
                    function.opcode(inst).signature.operands.iter().position(|rule| rule.tied_to.is_some())
                && let Some(operand) =
                    function.operands_mut(inst)[tied].reg_mut().filter(|operand| operand.reg == copied.reg)
            {
                operand.reg = source.reg;
                function.registers_mut(copy).for_each(|operand| operand.flags -= RegFlags::KILLED);
            }
        }
    }
}

fn spill_slot(function: &Function, inst: Inst) -> Option<Slot> {
    let mut slots = function
        .operands(inst)
        .iter()
        .filter_map(|operand| if let Operand::Stack(slot) = *operand { Some(slot) } else { None });
    slots.find(|&slot| function[slot].kind == SlotKind::Spill)
}

/// Gives a slot's accesses to one whose last access comes earlier in the code, as if there were no loops.
pub(super) fn share_slots(function: &mut Function) {
    let accesses: Vec<(Inst, Slot)> =
        function.code().filter_map(|inst| Some((inst, spill_slot(function, inst)?))).collect();
    let last: FxHashMap<Slot, usize> = accesses.iter().enumerate().map(|(at, &(_, slot))| (slot, at)).collect();
    let (mut free, mut homes) = (Vec::<Slot>::new(), FxHashMap::default());
    for (at, &(inst, slot)) in accesses.iter().enumerate() {
        let home = *homes.entry(slot).or_insert_with(|| {
            let fitting = free.iter().position(|&other| function[other].size == function[slot].size);
            fitting.map_or(slot, |index| free.swap_remove(index))
        });
        let operands = function.operands_mut(inst).iter_mut().filter(|operand| **operand == Operand::Stack(slot));
        operands.for_each(|operand| *operand = Operand::Stack(home));
        let mut memory = function.memory(inst).to_vec();
        memory.iter_mut().for_each(|access| (access.pointee, access.text) = (Pointee::Stack(home), None));
        function.set_memory(inst, &memory);
        if last[&slot] == at {
            free.push(home);
        }
    }
}

pub(super) fn drop_later_spills(function: &mut Function) {
    let mut written = FxHashSet::default();
    for (block, inst) in placed(function) {
        if function.has(inst, Traits::STORE) && spill_slot(function, inst).is_some_and(|slot| !written.insert(slot)) {
            function[block].insts.retain(|&other| other != inst);
        }
    }
}
