//! Accesses to spill slots, as operations on the slots' cells.
//!
//! A slot has one cell for each machine word, holding that word as a load would see it. So an access of a whole word
//! is a move, and a narrower one is a shift and a mask that depend on the byte order.
//!
//! PowerPC converts a single float as it spills and reloads it. A slot that such an access names has one more cell,
//! which only they use, so that a value that is stored in one format and loaded in the other is undefined.

use cranelift_entity::EntityRef;
use fixedbitset::FixedBitSet;

use super::emitter::Emitter;
use super::{Op, Operator, low_bits, sign_extend};
use crate::semantics::Model;
use crate::target::Arch;
use crate::{Cell, Function, Inst, Operand, Slot, SlotData};

/// No register is wider than this, so a larger slot is not worth the cells.
const LARGEST_SLOT: u64 = 256;

/// How many cells each stack object has.
pub(super) fn cell_counts(function: &Function) -> impl Iterator<Item = u32> {
    let mut has_singles = FixedBitSet::new();
    if function.target.arch == Arch::Ppc64 && function.slots.values().any(SlotData::is_private) {
        let accesses = function.code().filter(|&inst| converts_single(function, inst));
        for operand in accesses.flat_map(|inst| function.operands(inst)) {
            if let Operand::Stack(slot) = operand {
                has_singles.grow_and_insert(slot.index());
            }
        }
    }
    function.slots.keys().map(move |slot| match word_count(function, slot) {
        0 => 0,
        words => words + u32::from(has_singles.contains(slot.index())),
    })
}

fn converts_single(function: &Function, inst: Inst) -> bool {
    function.opcode(inst).model.is_some_and(Model::converts_single)
}

fn word_count(function: &Function, slot: Slot) -> u32 {
    let slot = &function[slot];
    let has_cells = slot.is_private() && slot.size <= LARGEST_SLOT;
    let word = u32::from(function.target.pointer_bits / 8);
    if has_cells { (slot.size as u32 + word - 1) >> word.trailing_zeros() } else { 0 }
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

    /// The cell for a slot's single float, if it has one.
    #[inline]
    fn single_cell(&self, slot: Slot) -> Option<Cell> {
        let [first, end] = [0, 1].map(|next| self.program.homes[self.function.vregs.len() + slot.index() + next]);
        (end - first > word_count(self.function, slot)).then(|| Cell::from_u32(end - 1))
    }

    pub(super) fn load_spilled(&mut self, slot: Slot, offset: i64, bytes: u8) -> Cell {
        // This checks the bounds, whichever cell has the value.
        let loaded = self.load_bytes(slot, offset, bytes);
        match self.single_cell(slot) {
            Some(single) if converts_single(self.function, self.inst) => {
                self.misuses_spill_slot |= offset != 0;
                self.unary(Operator::Move, 32, single)
            }
            _ => loaded,
        }
    }

    pub(super) fn store_spilled(&mut self, slot: Slot, offset: i64, bytes: u8, value: Cell) {
        let Some(dst) = self.single_cell(slot) else { return self.store_bytes(slot, offset, bytes, value) };
        let is_single = converts_single(self.function, self.inst);
        self.misuses_spill_slot |= is_single && offset != 0;
        let (single, plain) = if is_single { (value, self.undefined()) } else { (self.undefined(), value) };
        self.store_bytes(slot, offset, bytes, plain);
        let args = [single, self.zero(), self.zero()];
        self.program.ops.push(Op::Compute { operator: Operator::Move, width: 32, dst, args });
    }

    fn load_bytes(&mut self, slot: Slot, offset: i64, bytes: u8) -> Cell {
        match self.piece(slot, offset, bytes) {
            Piece::Within { cell, shift, .. } => {
                let shifted = self.shifted(Operator::ShiftRight, cell, shift);
                self.unary(Operator::Move, 8 * bytes, shifted)
            }
            Piece::Halves(offsets) => {
                let [low, high] = offsets.map(|offset| self.load_bytes(slot, offset, bytes / 2));
                let high = self.shifted(Operator::ShiftLeft, high, 4 * bytes);
                self.binary(Operator::Or, 64, low, high)
            }
            Piece::Outside => {
                self.program.ops.push(Op::Unreachable);
                self.undefined()
            }
        }
    }

    fn store_bytes(&mut self, slot: Slot, offset: i64, bytes: u8, value: Cell) {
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
                self.store_bytes(slot, low, bytes / 2, value);
                let value = self.shifted(Operator::ShiftRight, value, 4 * bytes);
                return self.store_bytes(slot, high, bytes / 2, value);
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
