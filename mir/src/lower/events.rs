//! Calls, returns and opaque instructions, as events: everything that they read goes in and everything that they
//! write comes out.

use super::emitter::{Emitted, Emitter, Unmodelled};
use super::{Constant, Event, EventKind, Label, Op, Part, Port};
use crate::target::{Lane, NarrowWrite, OperandKind};
use crate::{Block, Cell, Operand, PhysReg, Reg, RegOperand, Traits};
use cranelift_entity::EntityRef;
use smallvec::SmallVec;

/// The bits of an `INLINEASM`'s second operand.
const ASM_SIDE_EFFECTS: i64 = 1;
const ASM_LOADS: i64 = 8;
const ASM_STORES: i64 = 16;

impl Emitter<'_> {
    /// `landing_pad` is where the instruction goes if it throws.
    pub(super) fn lower_event(&mut self, landing_pad: Option<Block>) -> Emitted {
        let (kind, opcode) = (self.event_kind(), self.function[self.inst].opcode);
        let clobbers =
            self.operands.iter().find_map(|operand| if let Operand::Mask(mask) = *operand { Some(mask) } else { None });
        let first_input = self.program.ports.len() as u32;
        self.add_inputs(kind)?;
        let first_output = self.program.ports.len() as u32;
        if kind != EventKind::Exit {
            self.add_outputs(kind)?;
        }
        if let (Some(pad), Some(mask)) = (landing_pad, clobbers) {
            // The unwinder passes the exception in registers that the call clobbers.
            let clobbered = &self.target()[mask].clobbered;
            for &reg in
                self.function[pad].live_ins.iter().filter(|&&reg| self.function.target[reg].cells.intersects(clobbered))
            {
                self.add_fixed_output(reg, first_output as usize);
            }
        }
        // One more result for each place that it can go to says whether it does.
        let is_jump = self.function.has(self.inst, Traits::BRANCH) && self.function.has(self.inst, Traits::BARRIER);
        let named =
            self.operands.iter().enumerate().filter_map(|(index, operand)| {
                Some((Label::Operand { index: index as u16, lane: 0 }, operand.block()?))
            });
        let mut branches = SmallVec::<[(Cell, Block); 2]>::new();
        for (label, to) in named.chain(landing_pad.map(|pad| (Label::Unwinds, pad))) {
            let cell = self.temporary();
            self.program.ports.push(Port { cell, bits: 1, label });
            branches.push((cell, to));
        }
        let outputs = first_output..self.program.ports.len() as u32;
        let stores = self.function.has(self.inst, Traits::STORE) || self.asm_properties() & ASM_STORES != 0;
        let raises = self.function.facts.is_strict_fp && self.function.may_raise_fp_exception(self.inst);
        let event = Event { kind, opcode, inputs: first_input..first_output, outputs, clobbers, stores, raises };
        let event = self.program.events.push(event);
        self.program.ops.push(Op::Event(event));
        self.misuses_spill_slot |= self.spill_slot.is_some();
        self.commit()?;
        for (condition, to) in branches {
            let edge = self.edge_to(to);
            self.program.ops.push(if is_jump { Op::Jump(edge) } else { Op::Branch { condition, edge } });
        }
        Ok(())
    }

    fn asm_properties(&self) -> i64 {
        if self.function.is_inline_asm(self.inst) { self.imm(1).unwrap_or(ASM_SIDE_EFFECTS | ASM_STORES) } else { 0 }
    }

    fn event_kind(&self) -> EventKind {
        let has = |traits| self.function.has(self.inst, traits);
        let asm = self.asm_properties();
        let touches_memory = has(Traits::LOAD) || asm & ASM_LOADS != 0;
        if has(Traits::RETURN) {
            EventKind::Exit
        } else if has(Traits::CALL) {
            EventKind::Call
        } else if has(Traits::STORE | Traits::SIDE_EFFECTS)
            || asm & (ASM_SIDE_EFFECTS | ASM_STORES) != 0
            || touches_memory && self.function.is_ordered_access(self.inst)
        {
            EventKind::Ordered
        } else if touches_memory {
            EventKind::Reads
        } else {
            EventKind::Pure
        }
    }

    fn add_inputs(&mut self, kind: EventKind) -> Emitted {
        let (conventions, first) = (&self.target().conventions, self.program.ports.len());
        let leaves = matches!(kind, EventKind::Call | EventKind::Exit);
        for (index, operand) in self.operands.iter().enumerate() {
            let constant = match *operand {
                Operand::Reg(reg) if reg.is_def() => continue,
                Operand::Reg(RegOperand { reg: Reg::None, .. }) => self.zero(),
                Operand::Reg(reg) => {
                    let is_return_address = kind == EventKind::Exit && reg.reg == conventions.link_register.into();
                    let is_mark = reg.is_implicit()
                        && if leaves { is_return_address && !self.function.has_prologue } else { self.is_mark(&reg) };
                    if !is_mark {
                        self.add_register_input(index, &reg)?;
                    }
                    continue;
                }
                Operand::Block(_)
                    if self.function.has(self.inst, Traits::BRANCH) || self.function.is_inline_asm(self.inst) =>
                {
                    continue;
                }
                Operand::Block(_) => return Err(Unmodelled),
                Operand::Imm(_) | Operand::Stack(_) => self.read(index)?,
                Operand::Symbol(symbol) => self.address(index, symbol.flags.map_or(Part::Whole, Part::Other))?,
                Operand::Mask(mask) => self.int(mask.index() as u64),
                Operand::SubReg(sub) => self.int(sub.index() as u64),
                Operand::Text(text) if text.as_str().starts_with("CustomRegMask") => return Err(Unmodelled),
                // Metadata is numbered anew in each file.
                Operand::Text(text) if text.as_str().starts_with(['!', '<']) => continue,
                Operand::Text(text) => self.constant(Constant::Text(text)),
            };
            let label = if let Operand::Mask(_) = operand {
                Label::MASK
            } else {
                Label::Operand { index: index as u16, lane: 0 }
            };
            self.program.ports.push(Port { cell: constant, bits: 64, label });
        }
        if leaves {
            self.add_link_input();
            self.add_fixed_input(conventions.stack_pointer, first);
        }
        if kind == EventKind::Exit && self.function.has_prologue {
            let clobbered = &self.target()[conventions.call_mask].clobbered;
            for cell in (0..self.target().cell_count()).map(Cell::new).filter(|&cell| !clobbered.contains(cell)) {
                self.add_fixed_input(self.target().cell_register(cell), first);
            }
        }
        Ok(())
    }

    fn add_register_input(&mut self, index: usize, operand: &RegOperand) -> Emitted {
        let place = self.place(index, operand)?;
        for (lane, storage) in place.shape.lanes.iter().enumerate() {
            let port = Port {
                cell: self.read_lane(index, lane)?,
                bits: self.bits(index, storage),
                label: label(index, operand, lane, storage),
            };
            self.program.ports.push(port);
        }
        Ok(())
    }

    fn add_fixed_input(&mut self, reg: PhysReg, first: usize) {
        for &Lane { cell, bits } in &self.target()[reg].shape.lanes {
            if !self.has_port(first, Label::Fixed(cell)) {
                self.program.ports.push(Port { cell, bits, label: Label::Fixed(cell) });
            }
        }
    }

    fn has_port(&self, first: usize, label: Label) -> bool {
        self.program.ports[first..].iter().any(|port| port.label == label)
    }

    fn add_outputs(&mut self, kind: EventKind) -> Emitted {
        let (target, first) = (self.target(), self.program.ports.len());
        let signature = self.function.opcode(self.inst).signature;
        // Nothing says what a callee or inline assembly leaves above a narrow result.
        let zero_extends = target.conventions.narrow_write == NarrowWrite::Zeroes
            && kind != EventKind::Call
            && !self.function.is_inline_asm(self.inst);
        for (index, operand) in self.operands.iter().enumerate() {
            let Some(def) =
                operand.reg().filter(|def| def.is_def() && def.reg != Reg::None && !self.is_zero_register(def))
            else {
                continue;
            };
            if let (true, Reg::Phys(reg)) = (def.is_implicit(), def.reg) {
                let moves_the_stack = kind != EventKind::Call && signature.implicit_defs.contains(&reg);
                let survives =
                    kind == EventKind::Call && target[reg].cells.intersects(&target.conventions.survive_calls);
                if survives {
                    self.writes.extend(target[reg].cells.iter().map(|cell| (cell, cell)));
                } else if moves_the_stack || !self.is_mark(def) {
                    self.add_fixed_output(reg, first);
                }
                continue;
            }
            if def.is_implicit() && self.is_mark(def) {
                continue;
            }
            let place = self.place(index, def)?;
            for ((lane, storage), cell) in place.shape.lanes.iter().enumerate().zip(place.cells()) {
                let bits = self.bits(index, storage);
                let is_exact = zero_extends || bits < 8 || self.class_bits(index).is_some();
                let bits = if is_exact { bits } else { bits.max(target.pointer_bits) };
                self.program.ports.push(Port { cell, bits, label: label(index, def, lane, storage) });
                self.writes.push((cell, cell));
            }
            if zero_extends {
                self.write_rest(place);
            } else {
                let undefined = self.undefined();
                self.writes.extend(place.rest().map(|cell| (cell, undefined)));
            }
        }
        Ok(())
    }

    fn add_fixed_output(&mut self, reg: PhysReg, first: usize) {
        let target = self.target();
        for &Lane { cell, bits } in &target[reg].shape.lanes {
            if !self.has_port(first, Label::Fixed(cell)) {
                let bits = if bits < 8 { bits } else { bits.max(target.pointer_bits) };
                self.program.ports.push(Port { cell, bits, label: Label::Fixed(cell) });
                self.writes.push((cell, cell));
            }
        }
    }

    /// How many bits of a lane an operand has.
    fn bits(&self, index: usize, lane: &Lane) -> u8 {
        // Where the opcode names no class, a virtual register must count as the physical one that it will become.
        let vreg = self.operands[index].reg().and_then(|operand| operand.reg.virt());
        let is_narrowed = vreg.is_some_and(|reg| self.target()[self.function[reg].class].is_narrower_than_members);
        self.class_bits(index).unwrap_or(if is_narrowed { 64 } else { lane.bits })
    }

    /// The width of an operand's values, where its class fills less than a register.
    fn class_bits(&self, index: usize) -> Option<u8> {
        let OperandKind::Reg(class) = self.function.opcode(self.inst).signature.operands.get(index)?.kind else {
            return None;
        };
        let class = &self.target()[class];
        class.shape.lanes.first().filter(|_| class.is_narrower_than_members).map(|lane| lane.bits)
    }
}

fn label(index: usize, operand: &RegOperand, lane: usize, storage: &Lane) -> Label {
    if operand.is_implicit() && operand.reg.phys().is_some() {
        Label::Fixed(storage.cell)
    } else {
        Label::Operand { index: index as u16, lane: lane as u8 }
    }
}
