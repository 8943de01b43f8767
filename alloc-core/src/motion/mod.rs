//! What `licm`, `cse`, `sink` and `sched` share: which instructions may move, and what a move is worth.

mod memory;
mod numbering;

use spillcheck_mir::{Block, Function, Inst, InstFlags, MemFlags, Opcode, Traits};

pub use memory::{Accesses, Runs};
pub use numbering::Numbering;

use crate::pressure::{CellEffects, Effect, Model, Point, Pressure, virtual_defs, virtual_uses};

/// How many ordinary instructions a spill or a reload is worth.
pub const SPILL_WEIGHT: f32 = 2.0;

/// What a trial saves in all, in instructions. A missing register and a callee-saved one each cost a store and a load.
pub fn profit(effect: &Effect) -> f32 {
    effect.gain - 2.0 * SPILL_WEIGHT * (effect.overflow - effect.relief + effect.callee_saved as f32)
}

/// What an instruction does besides writing registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Behavior {
    Pure,
    /// It reads memory that never changes, and so may only fault.
    InvariantLoad,
    Load,
    Store,
    /// Nothing that touches memory crosses it: a call, a volatile access, a trap, a label, ...
    Barrier,
    /// Control flow and PHIs, which have their places in a block.
    Structure,
}

impl Behavior {
    pub fn of(function: &Function, inst: Inst) -> Self {
        let (data, memory) = (&function[inst], function.memory(inst));
        let is_marker = function.has(inst, Traits::META)
            && !function.has(inst, Traits::DEBUG)
            && data.opcode != Opcode::IMPLICIT_DEF;
        let is_frame_code = data.flags.intersects(InstFlags::FRAME_SETUP | InstFlags::FRAME_DESTROY);
        let is_grouped = [Opcode::INLINEASM, Opcode::INLINEASM_BR, Opcode::BUNDLE].contains(&data.opcode)
            || data.flags.contains(InstFlags::BUNDLED);
        if function.has(inst, Traits::CALL | Traits::SIDE_EFFECTS) && !function.has(inst, Traits::BRANCH)
            || is_marker
            || function.may_raise_fp_exception(inst)
            || is_frame_code
            || is_grouped
            || function.is_ordered_access(inst)
        {
            Behavior::Barrier
        } else if data.opcode == Opcode::PHI || function.has(inst, Traits::TERMINATOR | Traits::BRANCH) {
            Behavior::Structure
        } else if function.has(inst, Traits::STORE) || memory.iter().any(|it| it.flags.contains(MemFlags::STORE)) {
            Behavior::Store
        } else if !memory.is_empty() && memory.iter().all(|access| function.is_invariant(access)) {
            Behavior::InvariantLoad
        } else if function.has(inst, Traits::LOAD) || !memory.is_empty() {
            Behavior::Load
        } else {
            Behavior::Pure
        }
    }

    pub fn writes_memory(self) -> bool {
        matches!(self, Behavior::Store | Behavior::Barrier)
    }
}

/// Whether an instruction of SSA code matters only through its virtual registers, and depends only on its virtual
/// operands and on memory. Such an instruction can move, or go when its results are unused.
pub fn is_movable(function: &Function, model: &Model, inst: Inst) -> bool {
    let Model { points, values, sets, .. } = model;
    let mut defs = virtual_defs(function, inst).peekable();
    if !points.is_present(inst) || defs.peek().is_none() || defs.any(|reg| values[reg].is_pinned) {
        return false;
    }
    let cells = CellEffects::of(function, inst);
    let constant_cells = sets.reserved.cells.without(&points.written_cells);
    let needed_cells = points.at(points.sites[inst].home).live_cells.union(&sets.reserved.cells);
    matches!(Behavior::of(function, inst), Behavior::Pure | Behavior::InvariantLoad | Behavior::Load)
        && !function.has(inst, Traits::NOT_DUPLICABLE)
        && cells.read.without(&constant_cells).is_empty()
        && !cells.written.intersects(&needed_cells)
        && function.registers(inst).all(|operand| !operand.is_def() || operand.sub.is_none())
}

/// Whether the physical registers that an instruction overwrites in passing, such as flags, are free at a point.
pub fn may_clobber_at(function: &Function, model: &Model, inst: Inst, point: Point) -> bool {
    let written = CellEffects::of(function, inst).written;
    let weight = model.sets.weight_of_cells(&written);
    !written.intersects(&model.points.at(point).live_cells)
        && (weight == Pressure::ZERO || !weight.overlaps(model.excess.at(point) + weight))
}

/// Whether nothing uses the results of a movable instruction.
pub fn is_dead(function: &Function, model: &Model, inst: Inst) -> bool {
    virtual_defs(function, inst).all(|reg| model.values[reg].uses == 0) && is_movable(function, model, inst)
}

/// The instructions that now define the operands of this one.
pub fn operand_defs<'a>(function: &'a Function, model: &'a Model, inst: Inst) -> impl Iterator<Item = Inst> + 'a {
    virtual_uses(function, inst).filter_map(|reg| model.values[model.values.resolve(reg)].def)
}

/// Replaces an instruction by an equal one, and removes those that only it needed.
pub fn merge(function: &Function, model: &mut Model, inst: Inst, leader: Inst) {
    model.replace(function, inst, leader);
    let mut pending: smallvec::SmallVec<[Inst; 8]> = operand_defs(function, model, inst).collect();
    while let Some(def) = pending.pop() {
        if is_dead(function, model, def) {
            model.remove(function, def);
            pending.extend(operand_defs(function, model, def));
        }
    }
}

/// The executed copies that it takes to get an instruction's result where it is wanted, if it is computed elsewhere.
/// A value that only goes to a PHI, a tied operand or an argument would be computed right into that register.
pub fn copy_penalty(function: &Function, model: &Model, inst: Inst) -> f32 {
    let is_only_copied = virtual_defs(function, inst).all(|reg| !model.values[reg].is_used_in_place);
    let frequency = model.points.frequency_at(model.points.sites[inst].point);
    if is_only_copied { model.cost(function, inst) * frequency } else { 0.0 }
}

/// Puts an empty block on each edge that allows it, and says whether any did.
pub fn split_edges(function: &mut Function, edges: &[(Block, Block)]) -> bool {
    edges.iter().filter(|&&(from, to)| function.split_edge(from, to).is_some()).count() > 0
}
