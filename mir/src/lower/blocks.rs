//! Lowers a whole function: gives registers and spill slots their cells, lowers each block, and turns PHIs into
//! moves on the edges.

use cranelift_entity::EntityRef;

use super::emitter::{Emitter, TEMPORARIES};
use super::{Constant, EdgeId, EventKind, Move, Op, Program, Unsupported, spill_slots};
use crate::{Block, Function, Inst, InstFlags, Opcode, Operand, Traits};

const NONE: u32 = u32::MAX;

/// Turns functions into programs, reusing its buffers.
#[derive(Default)]
pub struct Lowerer {
    /// The edges into each block, as linked lists.
    first_edge_in: Vec<u32>,
    next_edge_in: Vec<u32>,
    /// For each predecessor of the block whose PHIs are being lowered, where its moves start.
    first_move: Vec<u32>,
}

impl Program {
    /// Empties the program, for a function whose virtual registers and spill slots need `cells` cells.
    pub(super) fn reset(&mut self, function: &Function, cells: u32) {
        self.ops.clear();
        self.origins.clear();
        self.blocks.clear();
        self.edges.clear();
        self.events.clear();
        self.moves.clear();
        self.ports.clear();
        self.constants.clear();
        self.constants.extend([Constant::Int(0), Constant::Undefined]);
        let physical = function.target.cell_count() as u32;
        self.temporaries = physical..physical + TEMPORARIES;
        self.first_constant = self.temporaries.end + cells;
    }
}

impl Lowerer {
    pub fn lower(&mut self, function: &Function, program: &mut Program) -> Result<(), Unsupported> {
        if function.layout.is_empty() {
            return Err(Unsupported { construct: "a function without blocks".into(), inst: None });
        }
        assign_cells(function, program);
        program.blocks.resize(function.blocks.len(), 0..0);
        let mut emitter = Emitter::new(function, program, false);
        for (at, &block) in function.layout.iter().enumerate() {
            emitter.lower_block(block, function.layout.get(at + 1).copied())?;
        }
        if let Some(edge) = emitter.program.edges.values().find(|edge| emitter.program.block(edge.to).is_empty()) {
            let inst = function[edge.from].insts.last().copied();
            return Err(Unsupported { construct: "a branch to a deleted block".into(), inst });
        }
        self.lower_phis(&mut emitter)
    }

    fn lower_phis(&mut self, emitter: &mut Emitter) -> Result<(), Unsupported> {
        let function = emitter.function;
        for table in [&mut self.first_edge_in, &mut self.first_move] {
            table.clear();
            table.resize(function.blocks.len(), NONE);
        }
        self.next_edge_in.clear();
        for (id, edge) in &emitter.program.edges {
            self.next_edge_in.push(std::mem::replace(&mut self.first_edge_in[edge.to.index()], id.as_u32()));
        }
        for &block in &function.layout {
            let insts = &function[block].insts;
            let phis = &insts[..insts.iter().take_while(|&&inst| function[inst].opcode == Opcode::PHI).count()];
            if !phis.is_empty() {
                self.lower_block_phis(emitter, block, phis)?;
            }
        }
        Ok(())
    }

    fn lower_block_phis(&mut self, emitter: &mut Emitter, block: Block, phis: &[Inst]) -> Result<(), Unsupported> {
        let function = emitter.function;
        let malformed = |inst| Unsupported { construct: "a malformed PHI".into(), inst: Some(inst) };
        let start = emitter.program.moves.len();
        for &phi in phis {
            emitter.begin(phi);
            let place = emitter.register(0).and_then(|def| emitter.place(0, def)).map_err(|_| malformed(phi))?;
            let src = emitter.undefined();
            emitter.program.moves.extend(place.cells().map(|dst| Move { dst, src }));
        }
        let (program, mut edge) = (&mut *emitter.program, self.first_edge_in[block.index()]);
        let count = program.moves.len() - start;
        let mut is_first = true;
        while edge != NONE {
            let edge_data = &mut program.edges[EdgeId::from_u32(edge)];
            let first = &mut self.first_move[edge_data.from.index()];
            if *first == NONE || (*first as usize) < start {
                if !std::mem::take(&mut is_first) {
                    program.moves.extend_from_within(start..start + count);
                }
                *first = (program.moves.len() - count) as u32;
            }
            edge_data.moves = *first..*first + count as u32;
            edge = self.next_edge_in[edge as usize];
        }
        let mut position = 0;
        for &phi in phis {
            emitter.begin(phi);
            let lanes = emitter.lanes(0).map_err(|_| malformed(phi))?.len();
            for (at, operand) in function.operands(phi).iter().enumerate().skip(2) {
                let Operand::Block(from) = *operand else { continue };
                let first = self.first_move[from.index()];
                if first != NONE && first as usize >= start {
                    for lane in 0..lanes {
                        let src = emitter.read_lane(at - 1, lane).map_err(|_| malformed(phi))?;
                        emitter.program.moves[first as usize + position + lane].src = src;
                    }
                }
            }
            position += lanes;
        }
        Ok(())
    }
}

fn assign_cells(function: &Function, program: &mut Program) {
    let first = function.target.cell_count() as u32 + TEMPORARIES;
    let registers = function.vregs.values().map(|reg| function.target[reg.class].shape.lanes.len() as u32);
    let slots = spill_slots::cell_counts(function);
    let mut next = first;
    program.homes.clear();
    program.homes.extend(registers.chain(slots).chain([0]).map(|cells| {
        next += cells;
        next - cells
    }));
    // One more cell is the link word.
    program.reset(function, next - first + 1);
}

impl Emitter<'_> {
    fn lower_block(&mut self, block: Block, next: Option<Block>) -> Result<(), Unsupported> {
        let (function, start) = (self.function, self.program.ops.len() as u32);
        self.block = block;
        let insts = &function[block].insts;
        let landing_pad = function.successors(block).find(|&to| function[to].is_landing_pad);
        let thrower = landing_pad.and_then(|_| insts.iter().copied().rfind(|&inst| function.has(inst, Traits::CALL)));
        let phis = insts.iter().take_while(|&&inst| function[inst].opcode == Opcode::PHI).count();
        let mut has_ended = false;
        for (at, &inst) in insts.iter().enumerate().skip(phis) {
            self.lower_inst(inst, landing_pad.filter(|_| thrower == Some(inst)))?;
            let ops = &self.program.ops[self.first_op..];
            let follows_transfer = || at > 0 && function.has(insts[at - 1], Traits::TERMINATOR | Traits::CALL);
            if function[inst].flags.contains(InstFlags::BUNDLED)
                && !ops.is_empty()
                && follows_transfer()
                && function[insts[at - 1]].opcode != Opcode::BUNDLE
            {
                return Err(self.unsupported("a filled delay slot or a bundled call sequence"));
            }
            if has_ended {
                self.program.ops.truncate(self.first_op);
                continue;
            }
            if let Some(end) = ops.iter().position(|op| self.program.ends_block(op)) {
                self.program.ops.truncate(self.first_op + end + 1);
                has_ended = true;
            }
            self.program.origins.resize(self.program.ops.len(), Some(inst));
        }
        if !has_ended {
            let next =
                next.filter(|&next| function.successors(block).any(|to| to == next) && !function[next].is_landing_pad);
            let op = next.map_or(Op::Unreachable, |next| Op::Jump(self.edge_to(next)));
            self.program.ops.push(op);
            self.program.origins.push(None);
        }
        self.program.blocks[block.index()] = start..self.program.ops.len() as u32;
        Ok(())
    }

    #[inline]
    fn lower_inst(&mut self, inst: Inst, landing_pad: Option<Block>) -> Result<(), Unsupported> {
        self.begin(inst);
        if !self.lower_modelled() {
            let (opcode, data) = (self.function[inst].opcode, self.function.opcode(inst));
            let has = |traits| data.traits.intersects(traits);
            let writes = self.function.registers(inst).any(|operand| operand.is_def());
            if opcode == Opcode::BUNDLE || has(Traits::META) && !has(Traits::SIDE_EFFECTS) && !writes {
                self.restart();
                return Ok(());
            }
            let is_conditional_return = has(Traits::RETURN) && self.function.successors(self.block).len() > 0;
            let is_unknown_jump = has(Traits::BRANCH)
                && !has(Traits::RETURN)
                && self.operands.iter().all(|operand| operand.block().is_none());
            // Up to LLVM 15 its labels are block addresses.
            let is_old_asm_goto =
                opcode == Opcode::INLINEASM_BR && self.operands.iter().all(|operand| operand.block().is_none());
            if is_conditional_return || is_unknown_jump || opcode == Opcode::PHI || is_old_asm_goto {
                return Err(self.unsupported(&format!("control flow by `{}`", data.name)));
            }
            self.restart();
            if self.lower_event(landing_pad).is_err() {
                return Err(self.unsupported(&format!("`{}` with these operands", data.name)));
            }
        }
        if self.misuses_spill_slot {
            return Err(
                self.unsupported(&format!("a spill slot as the operand of `{}`", self.function.opcode(inst).name))
            );
        }
        Ok(())
    }

    /// Lowers the current instruction if it is a copy or its opcode has a model that knows these operands.
    #[inline]
    pub(super) fn lower_modelled(&mut self) -> bool {
        let lowered = match self.function.opcode(self.inst).model {
            Some(model) => Some(model.lower(self)),
            None => self.lower_copy(self.function[self.inst].opcode),
        };
        lowered.is_some_and(|result| result.and_then(|()| self.commit()).is_ok())
    }

    fn unsupported(&self, construct: &str) -> Unsupported {
        Unsupported { construct: construct.to_owned(), inst: Some(self.inst) }
    }
}

impl Program {
    #[inline]
    fn ends_block(&self, op: &Op) -> bool {
        match *op {
            Op::Jump(_) | Op::Indirect { .. } | Op::Unreachable => true,
            Op::Event(event) => self.events[event].kind == EventKind::Exit,
            _ => false,
        }
    }
}
