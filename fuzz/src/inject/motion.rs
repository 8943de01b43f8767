//! Faulty hoisting, merging, sinking and scheduling of code in SSA form.

use rustc_hash::FxHashMap;
use spillcheck_mir::lower::Meaning;
use spillcheck_mir::semantics::Role;
use spillcheck_mir::{Block, Function, Inst, Opcode, Operand, RegFlags, Traits};

use super::analysis::{Analysis, clear_marks, is_pure, placed, reads, reads_state, result, rewrite, role};
use super::analysis::{writes_memory, writes_state};

/// Moves each invariant instruction that is allowed out of its innermost loop, whose header comes first in `blocks`.
fn hoist(function: &mut Function, is_allowed: impl Fn(&Function, Inst, &[Block]) -> bool) {
    clear_marks(function);
    let mut analysis = Analysis::of(function);
    for (block, inst) in placed(function) {
        let Some(around) = analysis.loops.innermost(block) else { continue };
        let header = analysis.loops.header(around);
        let blocks: Vec<Block> = std::iter::once(header).chain(analysis.loops.blocks(around).iter().copied()).collect();
        let defs = reads(function, inst).filter_map(|operand| operand.reg.virt()).flat_map(|reg| &analysis.defs[reg]);
        let is_invariant =
            defs.filter_map(|&def| analysis.block_of[def]).all(|home| !analysis.loops.contains(around, home));
        if let Some(above) = analysis.dominators.parent(header)
            && is_invariant
            && result(function, inst).is_some()
            && !reads_state(function, inst)
            && is_allowed(function, inst, &blocks)
        {
            analysis.move_to(function, inst, above, function.first_terminator(above));
        }
    }
}

fn any_writes_memory(function: &Function, blocks: &[Block]) -> bool {
    blocks.iter().flat_map(|&block| &function[block].insts).any(|&inst| writes_memory(function, inst))
}

fn is_load(function: &Function, inst: Inst) -> bool {
    role(function, inst) == Some(Role::Load)
}

pub(super) fn hoist_over_flags(function: &mut Function) {
    hoist(function, |function, inst, _| role(function, inst) == Some(Role::Compute) && writes_state(function, inst));
}

pub(super) fn hoist_guarded_loads(function: &mut Function) {
    hoist(function, |function, inst, blocks| is_load(function, inst) && !any_writes_memory(function, blocks));
}

pub(super) fn hoist_past_stores(function: &mut Function) {
    hoist(function, |function, inst, blocks| {
        is_load(function, inst)
            && function[blocks[0]].insts.contains(&inst)
            && !any_writes_memory(function, &blocks[..1])
    });
}

/// Replaces each allowed instruction by a copy of an equal one that dominates it.
fn merge(function: &mut Function, keeps_promises: bool, is_allowed: impl Fn(&Function, Inst) -> bool) {
    let analysis = Analysis::of(function);
    let mut seen = FxHashMap::default();
    for (block, inst) in placed(function) {
        let Some(reg) = result(function, inst).filter(|_| is_allowed(function, inst)) else { continue };
        let mut operands = function.operands(inst)[1..].to_vec();
        operands.iter_mut().filter_map(Operand::reg_mut).for_each(|operand| operand.flags -= RegFlags::KILLED);
        let &mut (home, first, value) = seen.entry((function[inst].opcode, operands)).or_insert((block, inst, reg));
        if first != inst && analysis.dominators.dominates(home, block) {
            if !keeps_promises {
                function[first].flags = function[first].flags & function[inst].flags;
            }
            rewrite(function, inst, Opcode::COPY, Some(Operand::read(value)));
        }
    }
}

pub(super) fn merge_across_flags(function: &mut Function) {
    clear_marks(function);
    merge(function, false, |function, inst| role(function, inst) == Some(Role::Compute));
}

pub(super) fn merge_across_stores(function: &mut Function) {
    clear_marks(function);
    merge(function, false, is_load);
}

pub(super) fn merge_keeping_promises(function: &mut Function) {
    clear_marks(function);
    merge(function, true, is_pure);
}

pub(super) fn merge_keeping_kills(function: &mut Function) {
    merge(function, false, is_pure);
}

pub(super) fn sink_past_stores(function: &mut Function) {
    clear_marks(function);
    let mut analysis = Analysis::of(function);
    for (block, inst) in placed(function) {
        let Some(reg) = result(function, inst).filter(|_| is_load(function, inst)) else { continue };
        let users = &analysis.uses[reg];
        let is_used_in = |home| {
            users.iter().all(|&user| analysis.block_of[user] == Some(home) && function[user].opcode != Opcode::PHI)
        };
        let home =
            users.first().and_then(|&user| analysis.block_of[user]).filter(|&home| home != block && is_used_in(home));
        let mut rest = function[block].insts.iter().skip_while(|&&other| other != inst);
        if let Some(home) = home.filter(|_| !rest.any(|&later| writes_memory(function, later))) {
            let phis = function[home].insts.iter().take_while(|&&other| function[other].opcode == Opcode::PHI).count();
            analysis.move_to(function, inst, home, phis);
        }
    }
}

/// Moves each load above the store right before it, if the two have one base and different offsets.
pub(super) fn reorder_near_accesses(function: &mut Function) {
    clear_marks(function);
    let mut meaning = Meaning::default();
    let mut place = |function: &Function, inst: Inst| {
        let access = meaning.read(function, inst).then(|| meaning.access())??;
        access.index.is_none().then_some((function.operands(inst)[access.base?], access.offset))
    };
    for block in function.layout.clone() {
        for at in 1..function[block].insts.len() {
            let (store, load) = (function[block].insts[at - 1], function[block].insts[at]);
            let has_no_result = !function.registers(store).any(|operand| operand.is_def());
            if is_load(function, load)
                && function.has(store, Traits::STORE)
                && role(function, store).is_some()
                && has_no_result
                && let (Some(stored), Some(loaded)) = (place(function, store), place(function, load))
                && stored.0 == loaded.0
                && stored.1 != loaded.1
            {
                function[block].insts.swap(at - 1, at);
            }
        }
    }
}
