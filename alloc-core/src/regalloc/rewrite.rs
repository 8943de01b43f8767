//! Changes the code: gives spilled values their stack slots, inserts the moves, puts physical registers in the place of
//! virtual ones, and writes the live-in lists and the `killed` and `dead` marks.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use smallvec::SmallVec;
use spillcheck_mir::cfg::refill;
use spillcheck_mir::{
    Block, Class, EntityRef, Inst, Opcode, Operand, Reg, RegFlags, RegOperand, Slot, SlotKind, Traits, VReg,
};

use super::connect::{Action, Move};
use super::values::Stage;
use super::{Allocation, MEMORY_COST};
use crate::liveness::UseFlags;
use crate::numbering::{NodeKind, Point};

/// Stack slots, each with the point from which it is free.
type SlotPool = BinaryHeap<Reverse<(Point, Slot)>>;

#[derive(Default)]
pub(super) struct Buffers {
    /// By virtual register: its stack slot, and its first use that has not been rewritten.
    slots: Vec<Option<Slot>>,
    next_uses: Vec<u32>,
    /// By size.
    shared_slots: Vec<(u32, SlotPool)>,
    /// The instructions for edges, each with its node.
    edge_code: Vec<(usize, Inst)>,
    /// By node, the block that it begins.
    blocks: Vec<Option<Block>>,
    insts: Vec<Inst>,
    /// How often the node at hand runs.
    frequency: f64,
}

impl Allocation<'_> {
    pub(super) fn rewrite(&mut self) {
        let mut moves = std::mem::take(&mut self.state.moves);
        moves.sort_by_key(|entry| 4 * u64::from(entry.gap) + entry.action.rank());
        self.share_slots(&moves);
        let rewriter = &mut self.state.rewriter;
        rewriter.next_uses.clear();
        rewriter
            .next_uses
            .extend(self.function.vregs.keys().map(|vreg| self.state.liveness.use_indices(vreg).start as u32));
        rewriter.blocks.clear();
        let mut left = &moves[..];
        for node in &self.numbering.nodes {
            self.state.rewriter.frequency = node.frequency.into();
            self.state.rewriter.insts.clear();
            for point in (node.start + 2..node.end).step_by(2) {
                if left.first().is_some_and(|entry| entry.gap == point) {
                    let here;
                    (here, left) = left.split_at(left.iter().take_while(|entry| entry.gap == point).count());
                    self.emit_moves(here);
                }
                if let Some(inst) = self.numbering.inst_at(point).filter(|_| !self.state.is_deleted[point as usize / 2])
                {
                    self.rewrite_inst(inst, point);
                }
            }
            let insts = &self.state.rewriter.insts;
            match node.kind {
                NodeKind::Head => self.function[node.block].insts.clone_from(insts),
                NodeKind::Rest => self.function[node.block].insts.extend(insts),
                NodeKind::Edge(_) => self
                    .state
                    .rewriter
                    .edge_code
                    .extend(insts.iter().map(|&inst| (self.state.rewriter.blocks.len(), inst))),
            }
            self.state.rewriter.blocks.push((node.kind == NodeKind::Head).then_some(node.block));
        }
        self.state.moves = moves;
        self.split_edges();
        self.write_live_ins();
        self.count_saved_registers();
    }

    /// Values whose intervals do not overlap, holes aside, share a slot.
    fn share_slots(&mut self, moves: &[Move]) {
        let mut spilled = std::mem::take(&mut self.state.vreg_list);
        spilled.clear();
        spilled.extend(
            moves
                .iter()
                .filter_map(|entry| if let Action::Reload { vreg, .. } = entry.action { Some(vreg) } else { None }),
        );
        spilled.sort_unstable_by_key(|&vreg| (self.state.liveness.segments(vreg)[0].start, vreg));
        spilled.dedup();
        refill(&mut self.state.rewriter.slots, self.function.vregs.len(), None);
        let mut pools = std::mem::take(&mut self.state.rewriter.shared_slots);
        pools.iter_mut().for_each(|pool| pool.1.clear());
        let returns_twice = spilled.len() > 1 && self.function.header.exposes_returns_twice();
        for &vreg in &spilled {
            let (class, segments) = (self.spill_class(vreg), self.state.liveness.segments(vreg));
            let (bytes, start, end) =
                (self.target[class].spill_bytes, segments[0].start, segments[segments.len() - 1].end);
            let pool = pools.iter().position(|pool| pool.0 == bytes).unwrap_or_else(|| {
                pools.push((bytes, BinaryHeap::new()));
                pools.len() - 1
            });
            let pool = &mut pools[pool].1;
            let is_free = |Reverse((free_from, slot)): &Reverse<(Point, Slot)>| {
                *free_from <= start && self.function[*slot].alignment >= self.target[class].spill_alignment.into()
            };
            let reused = if pool.peek().is_some_and(is_free) { pool.pop().map(|entry| entry.0.1) } else { None };
            let slot = reused.unwrap_or_else(|| self.new_slot(class));
            // A `longjmp` can come back to where a value was live.
            let free_from = if returns_twice { Point::MAX } else { end };
            pool.push(Reverse((free_from, slot)));
            self.state.rewriter.slots[vreg.index()] = Some(slot);
        }
        (self.state.rewriter.shared_slots, self.state.vreg_list) = (pools, spilled);
    }

    /// A value that has none is never split.
    fn spill_class(&self, vreg: VReg) -> Class {
        self.class(vreg).spill_class.unwrap_or(self.class(vreg).class)
    }

    fn new_slot(&mut self, class: Class) -> Slot {
        self.stats.spill_slots += 1;
        self.function.new_slot(
            SlotKind::Spill,
            self.target[class].spill_bytes.into(),
            self.target[class].spill_alignment.into(),
        )
    }

    fn emit(&mut self, inst: Inst, cost: f32) {
        self.stats.weighted_cost += f64::from(cost) * self.state.rewriter.frequency;
        self.state.rewriter.insts.push(inst);
    }

    fn emit_moves(&mut self, moves: &[Move]) {
        let mut copies = SmallVec::<[(VReg, u8, u8); 8]>::new();
        for entry in moves {
            if entry.action.rank() > 1 && !copies.is_empty() {
                self.emit_copies(&mut copies);
            }
            match entry.action {
                Action::Spill { vreg, unit, is_last } => {
                    self.emit_access(
                        vreg,
                        unit,
                        if is_last { RegFlags::KILLED } else { RegFlags::empty() },
                        self.state.rewriter.slots[vreg.index()],
                    );
                }
                Action::Copy { vreg, from, to } => copies.push((vreg, from, to)),
                Action::Reload { vreg, unit } => {
                    self.emit_access(vreg, unit, RegFlags::DEF, self.state.rewriter.slots[vreg.index()])
                }
                Action::Recompute(inst) => {
                    self.emit(inst, if self.function.has(inst, Traits::META) { 0.0 } else { 1.0 })
                }
            }
        }
        self.emit_copies(&mut copies);
    }

    fn emit_access(&mut self, vreg: VReg, unit: u8, flags: RegFlags, slot: Option<Slot>) {
        let reg = self.class(vreg).spilled_register(self.target, unit).into();
        let (class, value) =
            (self.spill_class(vreg), RegOperand { reg, sub: None, flags: flags | RegFlags::RENAMABLE });
        if let Some(inst) = slot.and_then(|slot| self.function.new_slot_access(class, value, slot)) {
            *(if value.is_def() { &mut self.stats.reloads } else { &mut self.stats.spills }) += 1;
            self.stats.weighted_spills += self.state.rewriter.frequency;
            self.stats.weighted_slot_accesses += self.state.rewriter.frequency;
            self.emit(inst, MEMORY_COST);
        }
    }

    /// Orders copies that are meant to happen at once. One of each cycle goes through the stack.
    fn emit_copies(&mut self, copies: &mut SmallVec<[(VReg, u8, u8); 8]>) {
        let mut parked = SmallVec::<[(VReg, u8, Slot); 2]>::new();
        while !copies.is_empty() {
            let overwrites = |&(vreg, _, to): &(VReg, u8, u8), &(other, from, _): &(VReg, u8, u8)| {
                vreg != other
                    && self.class(vreg).bank == self.class(other).bank
                    && self.class(vreg).units(to) & self.class(other).units(from) != 0
            };
            let ready = copies.iter().position(|copy| !copies.iter().any(|other| overwrites(copy, other)));
            let (vreg, from, to) = copies.remove(ready.unwrap_or(0));
            if ready.is_some() {
                let (to, from) = (self.class(vreg).register(to), self.class(vreg).register(from));
                let operands = [
                    Operand::register(to, RegFlags::DEF | RegFlags::RENAMABLE),
                    Operand::register(from, RegFlags::RENAMABLE | RegFlags::KILLED),
                ];
                let inst = self.function.new_inst(Opcode::COPY, &operands, &[]);
                self.stats.copies += 1;
                self.emit(inst, 1.0);
            } else {
                let slot = self.new_slot(self.spill_class(vreg));
                self.emit_access(vreg, from, RegFlags::KILLED, Some(slot));
                parked.push((vreg, to, slot));
            }
        }
        parked.into_iter().for_each(|(vreg, to, slot)| self.emit_access(vreg, to, RegFlags::DEF, Some(slot)));
    }

    #[inline]
    fn rewrite_inst(&mut self, inst: Inst, point: Point) {
        if self.numbering.has_debug_info && self.function.has(inst, Traits::DEBUG) {
            self.rewrite_debug_operands(inst, point);
            return self.state.rewriter.insts.push(inst);
        }
        let is_kept = self.assign_operands(inst, |this, vreg| {
            let (next, uses) = (&mut this.state.rewriter.next_uses[vreg.index()], &this.state.liveness.all_uses);
            while uses[*next as usize].point < point {
                *next += 1;
            }
            let found = uses[*next as usize];
            (this.state.values[vreg].home.unwrap_or(found.unit), found.flags.contains(UseFlags::LAST))
        });
        if is_kept && self.function[inst].opcode == Opcode::COPY {
            self.stats.copies += 1;
            self.emit(inst, 1.0);
        } else if is_kept {
            self.state.rewriter.insts.push(inst);
        }
    }

    /// Debug information follows a value only where that has one register throughout.
    fn rewrite_debug_operands(&mut self, inst: Inst, point: Point) {
        for index in 0..self.function.operands(inst).len() {
            let Operand::Reg(operand @ RegOperand { reg: Reg::Virt(vreg), .. }) = self.function.operands(inst)[index]
            else {
                continue;
            };
            let unit = self.state.values[vreg].home.filter(|&unit| self.bank(vreg).holder(unit, point) == Some(vreg));
            let reg = unit.and_then(|unit| self.target.part(self.class(vreg).register(unit), operand.sub));
            self.function.operands_mut(inst)[index] =
                Operand::register(reg.map_or(Reg::None, Reg::Phys), operand.flags & RegFlags::DEBUG);
        }
    }

    /// Replaces virtual registers, given each one's unit and whether it is dead after the instruction. Returns false
    /// for a copy that has become needless.
    #[inline]
    pub(super) fn assign_operands(
        &mut self,
        inst: Inst,
        mut locate: impl FnMut(&mut Self, VReg) -> (u8, bool),
    ) -> bool {
        let mut marks = SmallVec::<[Operand; 2]>::new();
        for index in 0..self.function.operands(inst).len() {
            let Operand::Reg(operand @ RegOperand { reg: Reg::Virt(vreg), .. }) = self.function.operands(inst)[index]
            else {
                continue;
            };
            let (unit, is_last) = locate(self, vreg);
            let whole = self.class(vreg).register(unit);
            let mut flags = (operand.flags - (RegFlags::KILLED | RegFlags::DEAD)) | RegFlags::RENAMABLE;
            if is_last && (operand.is_def() || operand.reads()) {
                flags |= if operand.is_def() { RegFlags::DEAD } else { RegFlags::KILLED };
            }
            if operand.sub.is_some() && operand.is_def() {
                // A def of a part also defines the whole, and keeps the other parts alive.
                marks.extend(operand.reads().then_some(Operand::register(whole, RegFlags::IMPLICIT)));
                marks.push(Operand::register(whole, RegFlags::IMPLICIT | flags & (RegFlags::DEF | RegFlags::DEAD)));
                flags -= RegFlags::UNDEF;
            }
            let reg = self.target.part(whole, operand.sub).unwrap_or(whole);
            self.function.operands_mut(inst)[index] = Operand::register(reg, flags);
        }
        marks.into_iter().for_each(|mark| self.function.push_operand(inst, mark));
        let (Opcode::COPY, &[Operand::Reg(def), Operand::Reg(source), ref marks @ ..]) =
            (self.function[inst].opcode, self.function.operands(inst))
        else {
            return true;
        };
        if def.reg == source.reg && marks.is_empty() && source.reads() {
            return false;
        }
        if def.reg == source.reg {
            self.function[inst].opcode = Opcode::KILL;
        }
        true
    }

    /// Makes blocks of the edges that have got code.
    fn split_edges(&mut self) {
        let code = std::mem::take(&mut self.state.rewriter.edge_code);
        for insts in code.chunk_by(|a, b| a.0 == b.0) {
            let node = &self.numbering.nodes[insts[0].0];
            let NodeKind::Edge(to) = node.kind else { continue };
            // Only edges that can be split have nodes.
            let Some(block) = self.function.split_edge(node.block, to) else { continue };
            self.function[block].insts.splice(0..0, insts.iter().map(|entry| entry.1));
            self.state.rewriter.blocks[insts[0].0] = Some(block);
        }
    }

    fn write_live_ins(&mut self) {
        let (state, nodes) = (&mut *self.state, &self.numbering.nodes);
        for &vreg in state.liveness.vregs.iter().filter(|&&vreg| state.values[vreg].stage == Stage::Whole) {
            let value = &state.values[vreg];
            for segment in state.liveness.segments(vreg) {
                let entered = self.numbering.node_index(segment.start)
                    + usize::from(self.numbering.node_at(segment.start).start < segment.start);
                let live_in = (entered..nodes.len()).take_while(|&node| nodes[node].start < segment.end);
                state.live_ins.extend(
                    live_in.filter_map(|node| Some((node as u32, self.banks.class(value.class).register(value.home?)))),
                );
            }
        }
        let counts = &mut state.index_list;
        refill(counts, nodes.len(), 0);
        state.live_ins.iter().for_each(|&(node, _)| counts[node as usize] += 1);
        for (block, &count) in state.rewriter.blocks.iter().zip(counts.iter()) {
            block.iter().for_each(|&block| self.function[block].live_ins.reserve(count as usize));
        }
        for &(node, register) in &state.live_ins {
            let Some(block) = state.rewriter.blocks[node as usize] else { continue };
            self.function[block].live_ins.push(register);
        }
    }

    fn count_saved_registers(&mut self) {
        for bank in self.state.occupancy.iter().filter(|bank| bank.is_active) {
            let end = self.numbering.point_count() as Point;
            let count = (bank.busy.over(0, end) & !bank.fixed.over(0, end) & bank.callee_saved).count_ones();
            self.stats.callee_saved += count;
            self.stats.weighted_spills += f64::from(count as f32 * self.state.saving_cost / MEMORY_COST);
            self.stats.weighted_cost += f64::from(count as f32 * self.state.saving_cost);
        }
    }
}

impl Action {
    fn rank(&self) -> u64 {
        match self {
            Action::Spill { .. } => 0,
            Action::Copy { .. } => 1,
            Action::Reload { .. } => 2,
            Action::Recompute(_) => 3,
        }
    }
}
