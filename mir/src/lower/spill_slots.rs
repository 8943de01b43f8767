//! Accesses to spill slots, as operations on the slots' cells.
//!
//! A slot has one cell for each machine word, holding that word as a load would see it. So an access of a whole word
//! is a move, and a narrower one is a shift and a mask that depend on the byte order.

use cranelift_entity::EntityRef;

use super::emitter::Emitter;
use super::{Op, Operator, low_bits, sign_extend};
use crate::{Cell, Function, Slot};

/// No register is wider than this, so a larger slot is not worth the cells.
const LARGEST_SLOT: u64 = 256;

pub(super) fn cell_count(function: &Function, slot: Slot) -> u32 {
    let slot = &function[slot];
    let has_cells = slot.is_private() && slot.size <= LARGEST_SLOT;
    if has_cells { slot.size.div_ceil(u64::from(function.target.pointer_bits / 8)) as u32 } else { 0 }
}

enum Piece {
    Within {
        cell: Cell,
        shift: u8,
        is_whole: bool,
    },
    /// The access spans cells. These are the offsets of its low and its high half.
    Halves([i64; 2]),
    Outside,
}

impl Emitter<'_> {
    /// The slot and the offset in it, if an address lies in a spill slot.
    #[inline]
    pub(super) fn within_spill_slot(&mut self, base: Cell, offset: Cell) -> Option<(Slot, i64)> {
        let (slot, address) = self.spill_slot.filter(|&(_, address)| address == base || address == offset)?;
        let offset = self.as_int(if address == base { offset } else { base });
        self.misuses_spill_slot |= offset.is_none() || self.function[slot].size > LARGEST_SLOT;
        offset
            .filter(|_| !self.misuses_spill_slot)
            .map(|offset| (slot, sign_extend(offset, self.target().pointer_bits)))
    }

    #[inline]
    fn piece(&self, slot: Slot, offset: i64, bytes: u8) -> Piece {
        let (size, word, bytes) =
            (self.function[slot].size as i64, i64::from(self.target().pointer_bits / 8), i64::from(bytes));
        if offset < 0 || offset > size - bytes {
            return Piece::Outside;
        }
        let start = offset & -word;
        let (within, length) = (offset - start, word.min(size - start));
        if within + bytes > length {
            let second = offset + bytes / 2;
            return Piece::Halves(if self.target().is_big_endian { [second, offset] } else { [offset, second] });
        }
        let shift = 8 * if self.target().is_big_endian { length - within - bytes } else { within };
        let cell =
            self.program.homes[self.function.vregs.len() + slot.index()] + (start >> word.trailing_zeros()) as u32;
        Piece::Within { cell: Cell::from_u32(cell), shift: shift as u8, is_whole: bytes == length }
    }

    pub(super) fn load_spilled(&mut self, slot: Slot, offset: i64, bytes: u8) -> Cell {
        match self.piece(slot, offset, bytes) {
            Piece::Within { cell, shift, .. } => {
                let shifted = self.shifted(Operator::ShiftRight, cell, shift);
                self.unary(Operator::Move, 8 * bytes, shifted)
            }
            Piece::Halves(offsets) => {
                let [low, high] = offsets.map(|offset| self.load_spilled(slot, offset, bytes / 2));
                let high = self.shifted(Operator::ShiftLeft, high, 4 * bytes);
                self.binary(Operator::Or, 64, low, high)
            }
            Piece::Outside => {
                self.program.ops.push(Op::Unreachable);
                self.undefined()
            }
        }
    }

    pub(super) fn store_spilled(&mut self, slot: Slot, offset: i64, bytes: u8, value: Cell) {
        let op = match self.piece(slot, offset, bytes) {
            Piece::Within { cell, is_whole: true, .. } => Op::Compute {
                operator: Operator::Move,
                width: 8 * bytes,
                dst: cell,
                args: [value, self.zero(), self.zero()],
            },
            Piece::Within { cell, shift, .. } => {
                let args =
                    [self.shifted(Operator::ShiftLeft, value, shift), cell, self.int(low_bits(8 * bytes) << shift)];
                Op::Compute { operator: Operator::Merge, width: 64, dst: cell, args }
            }
            Piece::Halves([low, high]) => {
                self.store_spilled(slot, low, bytes / 2, value);
                let value = self.shifted(Operator::ShiftRight, value, 4 * bytes);
                return self.store_spilled(slot, high, bytes / 2, value);
            }
            Piece::Outside => Op::Unreachable,
        };
        self.program.ops.push(op);
    }

    #[inline]
    fn shifted(&mut self, direction: Operator, value: Cell, count: u8) -> Cell {
        if count == 0 {
            return value;
        }
        let count = self.int(count.into());
        self.binary(direction, 64, value, count)
    }
}
