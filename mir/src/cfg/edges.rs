//! Edits of the control-flow graph.

use smallvec::SmallVec;

use crate::{Block, Function, Inst, Opcode, Operand, Successor, Traits};

impl Function {
    /// Whether control can run off the end of a block into the next one of the layout.
    pub fn falls_through(&self, block: Block) -> bool {
        let last = self[block].insts.iter().rfind(|&&inst| !self.has(inst, Traits::META));
        !last.is_some_and(|&inst| self.has(inst, Traits::BARRIER)) && !self[block].successors.is_empty()
    }

    /// An unconditional branch, which is not yet in a block.
    pub fn new_jump(&mut self, to: Block) -> Inst {
        let opcode = self.target.conventions.jump;
        let mut operands: SmallVec<[Operand; 3]> =
            [Operand::Block(to)].into_iter().chain(self.target[opcode].implicit_operands()).collect();
        operands
            .iter_mut()
            .filter_map(Operand::reg_mut)
            .filter(|reg| reg.is_def())
            .for_each(|reg| reg.flags |= crate::RegFlags::DEAD);
        self.new_inst(opcode, &operands, &[])
    }

    /// Whether a block can be put on this edge: not after an indirect branch, nor before a landing pad.
    pub fn can_split_edge(&self, from: Block, to: Block) -> bool {
        let terminators = &self[from].insts[self.first_terminator(from)..];
        let is_fixed = |&inst: &Inst| self.has(inst, Traits::INDIRECT) || self[inst].opcode == Opcode::INLINEASM_BR;
        !self[to].is_landing_pad && !terminators.iter().any(is_fixed)
    }

    /// Puts a new block on an edge and returns it, or `None` if the edge [cannot be split](Self::can_split_edge).
    ///
    /// The block follows `from` if the edge was a fall-through or `from` has none; otherwise it goes last. It ends in a
    /// jump unless it falls into `to`. The time is linear in the number of blocks, but only a few cycles for each.
    pub fn split_edge(&mut self, from: Block, to: Block) -> Option<Block> {
        let position = self.layout.iter().position(|&block| block == from).filter(|_| self.can_split_edge(from, to))?;
        let is_next = self.layout.get(position + 1) == Some(&to);
        let place = if is_next || !self.falls_through(from) { position + 1 } else { self.layout.len() };
        let middle = self.new_block();
        self.layout.insert(place, middle);
        if !is_next {
            let jump = self.new_jump(to);
            self[middle].insts.push(jump);
        }
        self[middle].successors.push(Successor { block: to, probability: Some(1 << 31) });
        self[middle].live_ins = self[to].live_ins.clone();
        self[from]
            .successors
            .iter_mut()
            .filter(|successor| successor.block == to)
            .for_each(|successor| successor.block = middle);
        for at in self.first_terminator(from)..self[from].insts.len() {
            self.replace_block_operand(self[from].insts[at], to, middle);
        }
        for at in 0..self[to].insts.len() {
            let inst = self[to].insts[at];
            if self[inst].opcode != Opcode::PHI {
                break;
            }
            self.replace_block_operand(inst, from, middle);
        }
        Some(middle)
    }

    pub fn replace_block_operand(&mut self, inst: Inst, old: Block, new: Block) {
        self.operands_mut(inst)
            .iter_mut()
            .filter(|operand| operand.block() == Some(old))
            .for_each(|operand| *operand = Operand::Block(new));
    }
}
