//! Ends an instruction: settles what its defs leave undefined, then performs the held-back writes as if at once.

use cranelift_entity::EntityRef;

use super::emitter::{Emitted, Emitter, Transfer, Unmodelled};
use super::{Op, Operator};
use crate::{Cell, Operand, Reg, RegFlags, RegOperand};

impl Emitter<'_> {
    #[inline]
    pub(super) fn commit(&mut self) -> Emitted {
        if let (&[(dst, value)], None) = (&self.writes[..], self.transfer)
            && self.has_one_plain_def(dst)
        {
            match self.program.ops[self.first_op..].last_mut().and_then(Op::result_mut) {
                Some(result) if *result == value => *result = dst,
                _ => self.move_cell(dst, value),
            }
        } else {
            self.undefine_unwritten_defs()?;
            self.perform_writes();
            self.perform_transfer();
        }
        if self.next_temporary > self.program.temporaries.end { Err(Unmodelled) } else { Ok(()) }
    }

    /// Whether the instruction's only def is a whole register with just this cell, as is usual.
    #[inline]
    fn has_one_plain_def(&self, cell: Cell) -> bool {
        let Some((Operand::Reg(def), others)) = self.operands.split_first() else { return false };
        def.sub.is_none()
            && !others.iter().any(|operand| operand.reg().is_some_and(RegOperand::is_def))
            && self.place(0, def).is_ok_and(|place| place.shape.lanes.len() == 1 && place.lane(0) == Some(cell))
    }

    fn undefine_unwritten_defs(&mut self) -> Emitted {
        let defs = self
            .operands
            .iter()
            .enumerate()
            .filter_map(|(at, operand)| Some((at, operand.reg().filter(|reg| reg.is_def())?)));
        for (index, def) in defs.clone() {
            if def.reg == Reg::None || self.is_zero_register(def) || def.is_implicit() && self.is_mark(def) {
                continue;
            }
            // `undef` on the def of a part gives up the other parts, unless the instruction defines them too.
            let gives_up_the_rest =
                def.flags.contains(RegFlags::UNDEF) && def.reg.virt().is_some() && !self.is_isolated;
            let operand = if gives_up_the_rest { &RegOperand { sub: None, ..*def } } else { def };
            for cell in self.place(index, operand)?.cells() {
                if !self.is_written(cell) {
                    self.writes.push((cell, self.undefined()));
                }
            }
        }
        Ok(())
    }

    fn is_written(&self, cell: Cell) -> bool {
        self.writes.iter().any(|write| write.0 == cell)
    }

    /// Whether an implicit operand only marks liveness: it is the stack pointer, or overlaps an operand that the opcode
    /// asks for, in the same direction or as the def of a register whose other parts live on.
    pub(super) fn is_mark(&self, implicit: &RegOperand) -> bool {
        let (target, signature) = (self.target(), self.function.opcode(self.inst).signature);
        let overlaps = |other: Reg| match (implicit.reg, other) {
            (Reg::Phys(a), Reg::Phys(b)) => target.overlap(a, b),
            (a, b) => a == b,
        };
        if implicit.is_def() && overlaps(target.conventions.stack_pointer.into()) {
            return true;
        }
        let listed = if implicit.is_def() { &signature.implicit_defs } else { &signature.implicit_uses };
        if implicit.reg.phys().is_some_and(|reg| listed.contains(&reg)) {
            return false;
        }
        let explicit = self.operands.iter().filter_map(Operand::reg).filter(|operand| !operand.is_implicit());
        let mut explicit = explicit.filter(|operand| operand.is_def() || !implicit.is_def());
        explicit.any(|operand| overlaps(operand.reg)) || listed.iter().any(|&reg| overlaps(reg.into()))
    }

    fn perform_writes(&mut self) {
        // A value that another write overwrites is saved first.
        for at in 0..self.writes.len() {
            let (dst, value) = self.writes[at];
            if value != dst && self.is_written(value) {
                self.writes[at].1 = self.unary(Operator::Move, 64, value);
            }
        }
        let mut transfer = self.transfer;
        if let Some(Transfer::Branch(cell, _) | Transfer::Indirect(cell)) = &mut transfer
            && self.is_written(*cell)
        {
            *cell = self.unary(Operator::Move, 64, *cell);
        }
        self.transfer = transfer;
        for at in 0..self.writes.len() {
            let (dst, value) = self.writes[at];
            if !self.write_in_place(dst, value) {
                self.move_cell(dst, value);
            }
        }
    }

    /// Makes the operation that computes `value` write `dst`, unless something still needs either cell.
    fn write_in_place(&mut self, dst: Cell, value: Cell) -> bool {
        let steers =
            matches!(self.transfer, Some(Transfer::Branch(cell, _) | Transfer::Indirect(cell)) if cell == value);
        let is_shared = self.writes.iter().filter(|write| write.1 == value || write.0 == dst).count() > 1;
        if steers || is_shared || !self.program.temporaries.contains(&value.as_u32()) {
            return false;
        }
        for op in self.program.ops[self.first_op..].iter_mut().rev() {
            if let Some(result) = op.result_mut().filter(|result| **result == value) {
                *result = dst;
                return true;
            }
            if op.may_read(dst) || op.may_read(value) {
                break;
            }
        }
        false
    }

    #[inline]
    pub(super) fn move_cell(&mut self, dst: Cell, value: Cell) {
        if dst != value {
            let args = [value, self.zero(), self.zero()];
            self.program.ops.push(Op::Compute { operator: Operator::Move, width: 64, dst, args });
        }
    }

    fn perform_transfer(&mut self) {
        let op = match self.transfer {
            None => return,
            Some(Transfer::Branch(condition, to)) => Op::Branch { condition, edge: self.edge_to(to) },
            Some(Transfer::Jump(to)) => Op::Jump(self.edge_to(to)),
            Some(Transfer::Indirect(address)) => {
                let (function, first) = (self.function, self.program.edges.next_key());
                if !self.is_isolated {
                    for to in function.successors(self.block).filter(|&to| !function[to].is_landing_pad) {
                        self.edge_to(to);
                    }
                }
                Op::Indirect { address, first, count: (self.program.edges.len() - first.index()) as u32 }
            }
        };
        self.program.ops.push(op);
    }
}

impl Op {
    #[inline]
    fn result_mut(&mut self) -> Option<&mut Cell> {
        match self {
            Op::Compute { dst, .. } | Op::Load { dst, .. } => Some(dst),
            _ => None,
        }
    }

    fn may_read(&self, cell: Cell) -> bool {
        match *self {
            Op::Compute { args, .. } => args.contains(&cell),
            Op::Load { base, offset, .. } => [base, offset].contains(&cell),
            Op::Store { value, base, offset, .. } => [value, base, offset].contains(&cell),
            Op::TrapIf { condition } => condition == cell,
            _ => true,
        }
    }
}
