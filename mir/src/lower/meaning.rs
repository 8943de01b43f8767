//! The operations of a single instruction, from which passes and generators read constants and addresses.

use smallvec::SmallVec;

use super::emitter::{CELLS_PER_OPERAND, Emitter};
use super::{Address, Bits, Constant, Op, Operator, Program, low_bits, sign_extend};
use crate::{Cell, Function, Inst};

/// One instruction, lowered so that each explicit operand has cells of its own. It reuses its buffers.
#[derive(Default)]
pub struct Meaning {
    program: Program,
    pointer_bits: u8,
}

/// The bytes that an instruction loads or stores: `base + index + symbol + offset`, and `bytes` from there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access {
    /// The index of a register or stack-object operand. There is none if the zero register is the base.
    pub base: Option<usize>,
    pub index: Option<ScaledIndex>,
    pub symbol: Option<Address>,
    pub offset: i64,
    pub bytes: u32,
}

/// The low `bits` bits of a register operand, extended and multiplied by `scale`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScaledIndex {
    pub operand: usize,
    pub bits: u8,
    pub is_signed: bool,
    pub scale: u64,
}

impl Meaning {
    /// Returns false for a call, a return, a PHI or an opaque instruction.
    pub fn read(&mut self, function: &Function, inst: Inst) -> bool {
        self.pointer_bits = function.target.pointer_bits;
        self.program.reset(function, function.operands(inst).len() as u32 * CELLS_PER_OPERAND);
        let mut emitter = Emitter::new(function, &mut self.program, true);
        emitter.begin(inst);
        let is_modelled = emitter.lower_modelled();
        if !is_modelled {
            emitter.restart();
        }
        is_modelled
    }

    pub fn ops(&self) -> &[Op] {
        &self.program.ops
    }

    /// The contents of a cell that is a constant.
    pub fn constant_in(&self, cell: Cell) -> Option<Constant> {
        self.program.constant(cell)
    }

    /// The operand and the lane that a cell stands for. Cells of implicit physical registers are the target's own.
    pub fn operand_of(&self, cell: Cell) -> Option<(usize, usize)> {
        let offset = cell
            .as_u32()
            .checked_sub(self.program.temporaries.end)
            .filter(|_| cell.as_u32() < self.program.first_constant)?;
        Some(((offset / CELLS_PER_OPERAND) as usize, (offset % CELLS_PER_OPERAND) as usize))
    }

    /// The first lane of operand 0 after the instruction, given the first lanes of the operands that it reads.
    /// `None` if that depends on anything else.
    pub fn result(&self, mut operand: impl FnMut(usize) -> Option<Bits>) -> Option<Bits> {
        let mut written = SmallVec::<[(Cell, Option<Bits>); 8]>::new();
        let last_write =
            |written: &[(Cell, Option<Bits>)], cell| written.iter().rfind(|write| write.0 == cell).map(|write| write.1);
        for op in &self.program.ops {
            let write = match *op {
                Op::Compute { operator, width, dst, args } => {
                    let [a, b, c] = args.map(|cell| match (last_write(&written, cell), self.program.constant(cell)) {
                        (Some(value), _) => value,
                        (_, Some(Constant::Int(value))) => Some(Bits::known(value)),
                        (_, Some(Constant::Undefined)) => Some(Bits::UNDEFINED),
                        _ => self.operand_of(cell).filter(|&(_, lane)| lane == 0).and_then(|(index, _)| operand(index)),
                    });
                    (dst, a.zip(b).zip(c).map(|((a, b), c)| operator.apply(width, [a, b, c])))
                }
                Op::Load { dst, .. } => (dst, None),
                _ => continue,
            };
            written.push(write);
        }
        last_write(&written, Cell::from_u32(self.program.temporaries.end)).flatten()
    }

    /// Like [`result`](Self::result), for operands and a result of which every bit is defined.
    pub fn constant(&self, mut operand: impl FnMut(usize) -> Option<u64>) -> Option<u64> {
        self.result(|index| operand(index).map(Bits::known)).filter(|bits| bits.undefined == 0).map(|bits| bits.value)
    }

    /// All that the instruction loads and stores, if that is one range at an address of a simple form.
    pub fn access(&self) -> Option<Access> {
        let mut whole: Option<Access> = None;
        for (at, op) in self.program.ops.iter().enumerate() {
            let (Op::Load { bytes, base, offset, .. } | Op::Store { bytes, base, offset, .. }) = *op else { continue };
            let mut part = Access { bytes: bytes.into(), ..Access::default() };
            self.add_term(&mut part, base, at)?;
            self.add_term(&mut part, offset, at)?;
            part.offset = sign_extend(part.offset as u64, self.pointer_bits);
            if let Some(known) = whole {
                if (known.base, known.index, known.symbol) != (part.base, part.index, part.symbol) {
                    return None;
                }
                let end = known.offset.checked_add(known.bytes.into())?.max(part.offset.checked_add(bytes.into())?);
                part.offset = part.offset.min(known.offset);
                part.bytes = u32::try_from(end.checked_sub(part.offset)?).ok()?;
            }
            whole = Some(part);
        }
        whole
    }

    /// The operation before `end` that computes a cell.
    fn definition(&self, cell: Cell, end: usize) -> Option<(usize, Operator, u8, [Cell; 3])> {
        self.program.ops[..end].iter().enumerate().rev().find_map(|(at, op)| match *op {
            Op::Compute { operator, width, dst, args } if dst == cell => Some((at, operator, width, args)),
            _ => None,
        })
    }

    fn add_term(&self, access: &mut Access, cell: Cell, end: usize) -> Option<()> {
        match (self.program.constant(cell), self.definition(cell, end)) {
            (Some(Constant::Int(value)), _) => access.offset = access.offset.wrapping_add(value as i64),
            (Some(Constant::Address(address)), _) if access.symbol.is_none() => access.symbol = Some(address),
            (Some(_), _) => return None,
            (_, Some((at, Operator::Add, width, [a, b, _]))) if width >= self.pointer_bits => {
                self.add_term(access, a, at)?;
                self.add_term(access, b, at)?;
            }
            (_, None) if access.base.is_none() => access.base = Some(self.operand_of(cell)?.0),
            _ if access.index.is_none() => access.index = Some(self.scaled_index(cell, end)?),
            _ => return None,
        }
        Some(())
    }

    fn scaled_index(&self, cell: Cell, end: usize) -> Option<ScaledIndex> {
        let Some((at, operator, width, [a, b, _])) = self.definition(cell, end) else {
            return Some(ScaledIndex {
                operand: self.operand_of(cell)?.0,
                bits: self.pointer_bits,
                is_signed: false,
                scale: 1,
            });
        };
        let inner = self.scaled_index(a, at)?;
        let is_plain = inner.scale == 1 && width <= inner.bits;
        match (operator, self.program.constant(b)) {
            (Operator::ShiftLeft, Some(Constant::Int(count @ ..64))) if width >= self.pointer_bits => {
                Some(ScaledIndex { scale: inner.scale << count & low_bits(width), ..inner })
            }
            (Operator::Move, _) if is_plain => Some(ScaledIndex { bits: width, is_signed: false, ..inner }),
            (Operator::SignExtend, _) if is_plain => Some(ScaledIndex { bits: width, is_signed: true, ..inner }),
            _ => None,
        }
    }
}
