//! Loads and stores, in every addressing mode and for every register bank.
//!
//! A register of several lanes is one access for each lane.

use super::family::Options;
use super::lowering::{Lowering, Output};
use super::{Role, addresses};
use crate::lower::Operator::*;
use crate::lower::{Emitted, Unmodelled};
use crate::target::{Signature, TableError};
use crate::{Cell, Operand};

/// Which operands of a load or a store are what.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Addressing {
    pub base: usize,
    pub offset: Offset,
    pub update: Update,
    /// The size of the whole access.
    pub bytes: u8,
    /// The first operand that is loaded or stored.
    pub value: usize,
    /// How many are: one or two.
    pub values: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offset {
    None,
    Immediate {
        operand: usize,
        scale: u8,
    },
    /// On AArch64 two immediates follow: whether a 32-bit index is signed, and whether the index is scaled.
    Index {
        operand: usize,
    },
}

/// Whether the def that is tied to the base gets the base plus the offset, and if so, when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Update {
    None,
    Before,
    After,
}

impl Addressing {
    pub(super) fn new(role: Role, width: u16, options: Options, signature: &Signature) -> Result<Self, TableError> {
        let has = |option| options.contains(option);
        let bytes = (width / 8) as u8;
        let values = 1 + usize::from(has(Options::PAIR));
        let address = signature.defs + if role == Role::Store { values } else { 0 };
        let (base, operand) = if has(Options::OFFSET_FIRST) { (address + 1, address) } else { (address, address + 1) };
        let missing = || TableError("it has too few operands for an address".into());
        let updated = signature.operands.get(base).ok_or_else(missing)?.tied_to;
        let update = match (has(Options::PRE), has(Options::POST), updated) {
            (false, false, None) => Update::None,
            (true, false, Some(_)) => Update::Before,
            (false, true, Some(_)) => Update::After,
            _ => {
                return Err(TableError("it needs one of `pre` and `post` exactly if its base is tied to a def".into()));
            }
        };
        let offset = match () {
            _ if operand >= signature.operands.len() => Offset::None,
            _ if has(Options::INDEXED) => Offset::Index { operand },
            _ => Offset::Immediate { operand, scale: if has(Options::SCALED) { bytes } else { 1 } },
        };
        let value = if role == Role::Store { signature.defs } else { usize::from(updated == Some(0)) };
        Ok(Addressing { base, offset, update, bytes: bytes * values as u8, value, values })
    }
}

/// A base and what is added to it.
#[derive(Clone, Copy)]
struct Place {
    base: Cell,
    offset: Displacement,
}

#[derive(Clone, Copy)]
enum Displacement {
    Known(i64),
    In(Cell),
}

impl Place {
    #[inline]
    fn of(l: &mut Lowering, access: &Addressing) -> Emitted<Self> {
        let base = l.source(access.base)?;
        let offset = match access.offset {
            Offset::None => Displacement::Known(0),
            Offset::Immediate { operand, .. } if l.is_symbol(operand) => {
                Displacement::In(addresses::low_part(l, operand)?)
            }
            Offset::Immediate { operand, scale } => {
                Displacement::Known(l.offset(access.base, operand)?.wrapping_mul(scale.into()))
            }
            Offset::Index { operand } if l.has(Options::EXTENDED) => {
                let mut index = l.source(operand)?;
                if l.has(Options::WORDS) {
                    index = l.extend(index, 32, l.imm(operand + 1)? != 0);
                }
                let shift = if l.imm(operand + 2)? == 0 { 0 } else { access.bytes.ilog2() };
                Displacement::In(l.shift_left(l.pointer_bits(), index, shift.into()))
            }
            Offset::Index { operand } => {
                // PowerPC's spill code has a number for the base and the slot for the index.
                let index = l.source(operand)?;
                match l.as_int(base) {
                    Some(number) => return Ok(Place { base: index, offset: Displacement::Known(number as i64) }),
                    None => Displacement::In(index),
                }
            }
        };
        Ok(Place { base, offset })
    }

    #[inline]
    fn offset(self, l: &mut Lowering, further: u8) -> Cell {
        match self.offset {
            Displacement::Known(offset) => l.pointer(offset.wrapping_add(further.into())),
            Displacement::In(cell) => cell,
        }
    }

    fn sum(self, l: &mut Lowering) -> Cell {
        let offset = self.offset(l, 0);
        l.op(Add, l.pointer_bits(), [self.base, offset])
    }

    /// Where the first byte is. If there are several pieces, their offsets are known numbers.
    #[inline]
    fn accessed(self, l: &mut Lowering, access: &Addressing, has_pieces: bool) -> Self {
        let at = |base| Place { base, offset: Displacement::Known(0) };
        match self.offset {
            _ if access.update == Update::After => at(self.base),
            _ if l.has(Options::ALIGNED) && !self.is_aligned_in_stack_object(l, access) => {
                let (address, mask) = (self.sum(l), l.pointer(-i64::from(access.bytes)));
                at(l.op(And, l.pointer_bits(), [address, mask]))
            }
            Displacement::In(_) if has_pieces => at(self.sum(l)),
            _ => self,
        }
    }

    fn is_aligned_in_stack_object(self, l: &Lowering, access: &Addressing) -> bool {
        let (Offset::Index { operand }, Displacement::Known(offset)) = (access.offset, self.offset) else {
            return false;
        };
        let Some(&Operand::Stack(slot)) = l.operand(operand) else { return false };
        (l.function()[slot].alignment | offset as u64).is_multiple_of(access.bytes.into())
    }

    #[inline]
    fn write_back(self, l: &mut Lowering, access: &Addressing) -> Emitted {
        if let Some(updated) = l.signature().operands[access.base].tied_to {
            let (dst, offset) = (Output::Operand(updated.into(), 0), self.offset(l, 0));
            l.set(dst, Add, l.pointer_bits(), [self.base, offset])?;
        }
        Ok(())
    }
}

/// One lane of one value, and where it lies within the access.
struct Piece {
    operand: usize,
    lane: usize,
    at: u8,
}

/// The size of each piece, and the pieces in the order of their addresses.
#[inline]
fn pieces(l: &Lowering, access: &Addressing) -> Emitted<(u8, impl ExactSizeIterator<Item = Piece> + use<>)> {
    let (first, lanes) = (access.value, l.lane_count(access.value)?);
    let count = lanes * access.values;
    let bytes = usize::from(access.bytes).checked_div(count).filter(|bytes| [1, 2, 4, 8].contains(bytes));
    let bytes = bytes.ok_or(Unmodelled)? as u8;
    let descends = !l.has(Options::ASCENDING) && l.target().is_big_endian != l.has(Options::VECTOR);
    let piece = move |index: usize| {
        let (value, lane) = if lanes == 1 { (index, 0) } else { (index / lanes, index % lanes) };
        Piece { operand: first + value, lane: if descends { lanes - 1 - lane } else { lane }, at: index as u8 * bytes }
    };
    Ok((bytes, (0..count).map(piece)))
}

/// What a piece becomes on its way to or from memory. Words in ascending order change places in little-endian lanes.
#[inline]
fn rearranged(l: &mut Lowering, bytes: u8, piece: Cell) -> Cell {
    if l.has(Options::REVERSED) {
        l.op(ReverseBytes, 8 * bytes, [piece])
    } else if l.has(Options::ASCENDING | Options::WORDS) && !l.target().is_big_endian {
        l.op_imm(RotateLeft, 64, piece, 32)
    } else {
        piece
    }
}

pub(super) fn load(l: &mut Lowering) -> Emitted {
    let access = l.access()?;
    if let Offset::Immediate { operand, .. } = access.offset
        && l.is_symbol(operand)
        && access.bytes == 8
        && let Some(low) = addresses::got_entry(l, operand)?
    {
        let base = l.source(access.base)?;
        return l.result(Add, 64, [base, low]);
    }
    let ((bytes, pieces), place) = (pieces(l, access)?, Place::of(l, access)?);
    let accessed = place.accessed(l, access, pieces.len() > 1);
    for Piece { operand, lane, at } in pieces {
        let offset = accessed.offset(l, at);
        let loaded = l.load(bytes, accessed.base, offset);
        let mut value = rearranged(l, bytes, loaded);
        if let Some(width) = l.extended_width() {
            value = l.extend(value, 8 * bytes, true);
            value = if width < 64 { l.extend(value, width, false) } else { value };
        }
        l.write(Output::Operand(operand, lane), value)?;
    }
    place.write_back(l, access)
}

pub(super) fn store(l: &mut Lowering) -> Emitted {
    let access = l.access()?;
    let ((bytes, pieces), place) = (pieces(l, access)?, Place::of(l, access)?);
    let accessed = place.accessed(l, access, pieces.len() > 1);
    for Piece { operand, lane, at } in pieces {
        let value = l.lane(operand, lane)?;
        let (value, offset) = (rearranged(l, bytes, value), accessed.offset(l, at));
        l.store(bytes, value, accessed.base, offset);
    }
    place.write_back(l, access)
}

/// The aligned word that holds the address, its contents, and how many bits lie between the addressed byte and the
/// word's upper end (for `upper`) or its lower end.
fn enclosing_word(l: &mut Lowering) -> Emitted<[Cell; 3]> {
    let access = l.access()?;
    let address = Place::of(l, access)?.sum(l);
    let (aligned, zero) = (l.op_imm(And, l.pointer_bits(), address, -4), l.int(0));
    let contents = l.load(4, aligned, zero);
    let byte = if l.has(Options::UPPER) == l.target().is_big_endian { address } else { l.op_imm(Xor, 32, address, 3) };
    let bits = l.shift_left(5, byte, 3);
    Ok([aligned, contents, bits])
}

pub(super) fn load_unaligned(l: &mut Lowering) -> Emitted {
    let ([_, contents, bits], ones) = (enclosing_word(l)?, l.word(-1));
    let shift = if l.has(Options::UPPER) { ShiftLeft } else { ShiftRight };
    let sources = [l.op(shift, 32, [contents, bits]), l.source(3)?, l.op(shift, 32, [ones, bits])];
    l.result(Merge, 32, sources)
}

/// The bytes that the instruction leaves alone are stored back as they were.
pub(super) fn store_unaligned(l: &mut Lowering) -> Emitted {
    let ([aligned, contents, bits], value, ones, zero) = (enclosing_word(l)?, l.source(0)?, l.word(-1), l.int(0));
    let shift = if l.has(Options::UPPER) { ShiftRight } else { ShiftLeft };
    let sources = [l.op(shift, 32, [value, bits]), contents, l.op(shift, 32, [ones, bits])];
    let merged = l.op(Merge, 32, sources);
    l.store(4, merged, aligned, zero);
    Ok(())
}
