//! The target-neutral opcodes that only move values: `COPY`, `KILL` and those that put registers together.

use cranelift_entity::EntityRef;

use super::Operator;
use super::emitter::{Emitted, Emitter, Place, Unmodelled};
use crate::target::NarrowWrite;
use crate::{Cell, Opcode, Operand, Reg, RegOperand, SubReg};

impl Emitter<'_> {
    /// Returns `None` for any other opcode.
    #[inline]
    pub(super) fn lower_copy(&mut self, opcode: Opcode) -> Option<Emitted> {
        Some(match opcode {
            Opcode::COPY => self.copy(None, 1),
            Opcode::IMPLICIT_DEF | Opcode::INIT_UNDEF => Ok(()),
            Opcode::KILL => self.kill(),
            Opcode::INSERT_SUBREG => self.insert(),
            Opcode::SUBREG_TO_REG => self.widen(),
            Opcode::EXTRACT_SUBREG => self.extract(),
            Opcode::REG_SEQUENCE => (1..self.operands.len().saturating_sub(1))
                .step_by(2)
                .try_for_each(|source| self.copy(Some(self.sub_register(source + 1)?), source)),
            _ => return None,
        })
    }

    fn sub_register(&self, index: usize) -> Emitted<SubReg> {
        if let Some(&Operand::SubReg(sub)) = self.operands.get(index) { Ok(sub) } else { Err(Unmodelled) }
    }

    /// The place of part `sub` of an operand, which may itself be a part.
    fn place_of_part(&self, index: usize, sub: Option<SubReg>) -> Emitted<Place> {
        let operand = self.register(index)?;
        let sub = match operand.reg {
            _ if sub.is_none() => operand.sub,
            _ if self.is_isolated => return Err(Unmodelled),
            Reg::Virt(reg) => self.target().compose(self.function[reg].class, operand.sub, sub).ok_or(Unmodelled)?,
            _ => sub,
        };
        self.place(index, &RegOperand { sub, ..*operand })
    }

    /// Copies operand `source` to part `sub` of the def.
    #[inline]
    fn copy(&mut self, sub: Option<SubReg>, source: usize) -> Emitted {
        let def = self.register(0)?;
        if self.is_zero_register(def) {
            return Ok(());
        }
        let (to, from) = (self.place_of_part(0, sub)?, self.lanes(source)?);
        if to.shape.lanes.len() != from.len() {
            return self.copy_unlike(to, source);
        }
        for (lane, cell) in to.cells().enumerate() {
            let value = self.read_lane(source, lane)?;
            let value = self.carried(value, to.shape.lanes[lane].bits.min(from[lane].bits));
            self.writes.push((cell, value));
        }
        // A `REG_SEQUENCE` may yet write those cells, and whatever it leaves is undefined anyway.
        if sub.is_none() && !to.shape.rest.is_empty() {
            let undefined = self.undefined();
            self.writes.extend(to.rest().map(|cell| (cell, undefined)));
        }
        Ok(())
    }

    /// Copies between a scalar register and a vector register that begins with it, which PowerPC allows.
    fn copy_unlike(&mut self, to: Place, source: usize) -> Emitted {
        let is_scalar_and_vector = to.shape.lanes.first().is_some_and(|lane| lane.bits >= 32)
            && self.lanes(source)?.first().is_some_and(|lane| lane.bits >= 32)
            && self.target().pointer_bits == 64;
        let (Some(cell), true) = (to.lane(0), is_scalar_and_vector) else { return Err(Unmodelled) };
        let value = self.read_lane(source, 0)?;
        self.writes.push((cell, value));
        Ok(())
    }

    /// What a copy of `bits` bits leaves in the whole cell.
    #[inline]
    fn carried(&mut self, value: Cell, bits: u8) -> Cell {
        let target = self.target();
        if bits >= target.pointer_bits || bits < 8 {
            return value;
        }
        let def = self.operands[0].reg().and_then(|def| def.reg.virt());
        let is_narrowed = target.conventions.narrow_write == NarrowWrite::Zeroes
            || def.is_some_and(|reg| target[self.function[reg].class].is_narrower_than_members);
        if is_narrowed { self.unary(Operator::Narrow, bits, value) } else { value }
    }

    /// `KILL` emits no code, so a physical register keeps its value.
    fn kill(&mut self) -> Emitted {
        for (index, operand) in self.operands.iter().enumerate() {
            match operand.reg().filter(|operand| operand.is_def()) {
                Some(def @ RegOperand { reg: Reg::Phys(_), .. }) => {
                    self.writes.extend(self.place(index, def)?.cells().map(|cell| (cell, cell)));
                }
                Some(_) if index == 0 && self.register(1).is_ok() => self.copy(None, 1)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn insert(&mut self) -> Emitted {
        self.copy(Some(self.sub_register(3)?), 2)?;
        for (lane, cell) in self.place_of_part(0, None)?.cells().enumerate() {
            if self.writes.iter().all(|write| write.0 != cell) {
                let value = self.read_lane(1, lane)?;
                self.writes.push((cell, value));
            }
        }
        Ok(())
    }

    /// `SUBREG_TO_REG 0` states that the other bits are zero, where instructions leave them so. It emits no code to
    /// make that true, so the bits that its source has above its width are defined only where they are zero.
    fn widen(&mut self) -> Emitted {
        let sub = Some(self.sub_register(3)?);
        if self.target().conventions.narrow_write != NarrowWrite::Zeroes || self.imm(1)? != 0 {
            return self.copy(sub, 2);
        }
        let to = self.place_of_part(0, sub)?;
        for (lane, cell) in to.cells().enumerate() {
            let value = self.read_lane(2, lane)?;
            let value = self.unary(Operator::Narrow, to.shape.lanes[lane].bits, value);
            self.writes.push((cell, value));
        }
        if to.rest().next().is_some() && self.is_copied_part(self.register(2)?.reg) {
            // The coalescer puts such a part back into the register that it came from, whose other lanes stay.
            let undefined = self.undefined();
            self.writes.extend(to.rest().map(|cell| (cell, undefined)));
        } else {
            self.write_rest(to);
        }
        Ok(())
    }

    fn is_copied_part(&self, reg: Reg) -> bool {
        let copies = self.function.code().filter(|&inst| self.function[inst].opcode == Opcode::COPY);
        let parts = copies.filter_map(|inst| match self.function.operands(inst) {
            [Operand::Reg(def), Operand::Reg(source), ..] if source.sub.is_some() => {
                def.reg.virt().map(EntityRef::index)
            }
            _ => None,
        });
        reg.virt().is_some_and(|reg| self.copied_parts.get_or_init(|| parts.collect()).contains(reg.index()))
    }

    fn extract(&mut self) -> Emitted {
        let from = self.place_of_part(1, Some(self.sub_register(2)?))?;
        for (lane, (to, value)) in self.place_of_part(0, None)?.cells().zip(from.cells()).enumerate() {
            let value = self.carried(value, from.shape.lanes[lane].bits);
            self.writes.push((to, value));
        }
        Ok(())
    }
}
