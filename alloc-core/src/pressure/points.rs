//! Program points, and the physical registers that are live at each.
//!
//! Reachable blocks are numbered in reverse postorder, with those of a loop together. Each has a point at its start and
//! one after every instruction. A call has one more before that, at which only what lives across it counts.

use std::ops::Range;

use cranelift_entity::SecondaryMap;
use spillcheck_mir::cfg::{Cfg, Dominators, Frequencies, Loops};
use spillcheck_mir::target::CellSet;
use spillcheck_mir::{Block, Function, Inst, Opcode, Operand, Traits};

pub type Point = u32;

/// Where an instruction is. Sites order instructions as the code does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Site {
    /// The point after it. Moving an instruction makes no new point: it shares that of the one that it now follows.
    pub point: Point,
    pub status: Status,
    /// Its point before any move. Defs come before their uses in this order.
    pub home: Point,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    AtHome,
    Moved,
    Removed,
    #[default]
    Unreachable,
}

#[derive(Clone, Copy)]
pub struct PointData {
    pub block: Block,
    pub is_across_call: bool,
    pub live_cells: CellSet,
}

#[derive(Default)]
pub struct Points {
    pub cfg: Cfg,
    pub dominators: Dominators,
    pub loops: Loops,
    pub frequencies: Frequencies,
    pub sites: SecondaryMap<Inst, Site>,
    /// The cells that do not hold one value throughout the function.
    pub written_cells: CellSet,
    pub(super) points: Vec<PointData>,
    spans: SecondaryMap<Block, Range<Point>>,
    flows: SecondaryMap<Block, CellFlow>,
}

#[derive(Clone, Copy, Default)]
struct CellFlow {
    live_in: CellSet,
    overwritten: CellSet,
}

/// The cells of physical registers that an instruction reads and writes.
#[derive(Clone, Copy, Default)]
pub struct CellEffects {
    pub read: CellSet,
    /// By its operands.
    pub defined: CellSet,
    /// By its operands or its mask.
    pub written: CellSet,
}

impl CellEffects {
    pub fn of(function: &Function, inst: Inst) -> Self {
        let target = function.target;
        let mut effects = CellEffects::default();
        for operand in function.operands(inst) {
            if let Operand::Mask(mask) = *operand {
                effects.written = effects.written.union(&target[mask].clobbered);
            }
            let Some(operand) = operand.reg() else { continue };
            let Some(reg) = operand.reg.phys().map(|reg| &target[reg]).filter(|reg| !reg.is_zero) else { continue };
            if operand.is_def() {
                effects.defined = effects.defined.union(&reg.cells);
                effects.written = effects.written.union(&reg.cells);
                reg.shape.rest.iter().for_each(|&cell| effects.written.insert(cell));
            } else if operand.reads() && !function.has(inst, Traits::DEBUG) {
                effects.read = effects.read.union(&reg.cells);
            }
        }
        if function.has(inst, Traits::CALL) {
            effects.written = effects.written.without(&target.conventions.survive_calls);
        }
        effects
    }
}

impl Points {
    pub fn compute(&mut self, function: &Function) {
        self.cfg.compute(function);
        self.dominators.compute(&self.cfg);
        self.loops.compute(&self.cfg, &self.dominators);
        self.frequencies.compute(function, &self.cfg, &self.loops);
        self.number(function);
        self.find_live_in_cells(function);
        self.find_live_cells(function);
    }

    fn number(&mut self, function: &Function) {
        self.points.clear();
        self.spans.clear();
        self.sites.clear();
        self.sites.resize(function.inst_capacity());
        for &block in self.loops.nested_order() {
            let plain = PointData { block, is_across_call: false, live_cells: CellSet::default() };
            let start = self.points.len() as Point;
            self.points.push(plain);
            for &inst in &function[block].insts {
                if function.has(inst, Traits::CALL) && !function.has(inst, Traits::RETURN) {
                    self.points.push(PointData { is_across_call: true, ..plain });
                }
                let point = self.points.len() as Point;
                self.sites[inst] = Site { point, status: Status::AtHome, home: point };
                self.points.push(plain);
            }
            self.spans[block] = start..self.points.len() as Point;
        }
    }

    /// A register that a block lists as live-in counts as live there even if nothing reads it.
    fn find_live_in_cells(&mut self, function: &Function) {
        self.flows.clear();
        self.written_cells = CellSet::default();
        for &block in self.cfg.reverse_postorder() {
            let mut flow = CellFlow::default();
            for &inst in function[block].insts.iter().rev() {
                let effects = CellEffects::of(function, inst);
                flow.live_in = flow.live_in.without(&effects.written).union(&effects.read);
                flow.overwritten = flow.overwritten.union(&effects.written);
            }
            for &reg in &function[block].live_ins {
                flow.live_in = flow.live_in.union(&function.target[reg].cells);
            }
            self.written_cells = self.written_cells.union(&flow.overwritten);
            self.flows[block] = flow;
        }
        let mut pending = self.cfg.reverse_postorder().to_vec();
        while let Some(block) = pending.pop() {
            let CellFlow { live_in, overwritten } = self.flows[block];
            let grown = live_in.union(&self.live_out_cells(function, block).without(&overwritten));
            if grown != live_in {
                self.flows[block].live_in = grown;
                pending.extend(self.cfg.predecessors(block));
            }
        }
    }

    fn live_out_cells(&self, function: &Function, block: Block) -> CellSet {
        function.successors(block).fold(CellSet::default(), |live, next| live.union(&self.flows[next].live_in))
    }

    fn find_live_cells(&mut self, function: &Function) {
        for &block in self.cfg.reverse_postorder() {
            let mut live = self.live_out_cells(function, block);
            for &inst in function[block].insts.iter().rev() {
                let point = self.sites[inst].point as usize;
                self.points[point].live_cells = live;
                let effects = CellEffects::of(function, inst);
                live = live.without(&effects.written);
                self.points[point - 1].live_cells = live;
                live = live.union(&effects.read);
            }
            self.points[self.spans[block].start as usize].live_cells = live;
        }
    }

    /// The reachable blocks in the order of their points.
    pub fn order(&self) -> &[Block] {
        self.loops.nested_order()
    }

    pub fn len(&self) -> usize {
        self.points.len()
    }

    #[inline]
    pub fn at(&self, point: Point) -> &PointData {
        &self.points[point as usize]
    }

    /// The points of a block.
    #[inline]
    pub fn span(&self, block: Block) -> Range<Point> {
        self.spans[block].clone()
    }

    /// The block that an instruction is in now.
    #[inline]
    pub fn block_of(&self, inst: Inst) -> Block {
        self.at(self.sites[inst].point).block
    }

    #[inline]
    pub fn is_present(&self, inst: Inst) -> bool {
        matches!(self.sites[inst].status, Status::AtHome | Status::Moved)
    }

    #[inline]
    pub fn frequency(&self, block: Block) -> f32 {
        self.frequencies.of(block)
    }

    #[inline]
    pub fn frequency_at(&self, point: Point) -> f32 {
        self.frequency(self.at(point).block)
    }

    /// The point at which an instruction has not yet read its operands.
    #[inline]
    pub fn before(&self, inst: Inst) -> Point {
        match self.sites[inst] {
            Site { point, status: Status::Moved, .. } => point,
            Site { point, .. } => point - 1 - Point::from(self.at(point - 1).is_across_call),
        }
    }

    /// The first point of a block at which an instruction may be put.
    pub fn top(&self, function: &Function, block: Block) -> Point {
        let phis = function[block].insts.iter().take_while(|&&inst| function[inst].opcode == Opcode::PHI);
        phis.last().map_or(self.spans[block].start, |&inst| self.sites[inst].home)
    }

    /// The last such point. There is none that all successors see if an edge leaves from the middle of the block.
    pub fn bottom(&self, function: &Function, block: Block) -> Option<Point> {
        let insts = &function[block].insts;
        let leaves_early = function.successors(block).any(|next| function[next].is_landing_pad)
            || insts.iter().any(|&inst| function[inst].opcode == Opcode::INLINEASM_BR);
        let last = insts[..function.first_terminator(block)].last();
        (!leaves_early).then(|| last.map_or(self.spans[block].start, |&inst| self.sites[inst].home))
    }

    /// Cuts a run of points at the ends of blocks.
    pub fn by_block(&self, mut points: Range<Point>) -> impl Iterator<Item = (Block, Range<Point>)> {
        std::iter::from_fn(move || {
            let block = self.at(points.clone().next()?).block;
            let piece = points.start..points.end.min(self.spans[block].end);
            points.start = piece.end;
            Some((block, piece))
        })
    }
}
