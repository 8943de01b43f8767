//! What a family works with: one instruction's operands, its row's parameters, and short ways to emit operations.
//!
//! Every read sees the state before the instruction, so a family may write its results in any order.

use super::family::Options;
use super::{Addressing, Model, conditions};
use crate::lower::{Emitted, Emitter, Operator, Part, Unmodelled, low_bits};
use crate::target::{Signature, Target};
use crate::{Cell, Function, Operand, PhysReg, SymbolOperand};

/// One lane of a register that an instruction writes.
#[derive(Clone, Copy)]
pub(super) enum Output {
    Operand(usize, usize),
    /// By its place among the implicit defs of the opcode's signature.
    Implicit(usize, usize),
}

pub(super) struct Lowering<'a, 'f> {
    model: &'a Model,
    emitter: &'a mut Emitter<'f>,
    options: Options,
}

/// The row and the instruction.
impl<'a, 'f> Lowering<'a, 'f> {
    pub fn new(model: &'a Model, emitter: &'a mut Emitter<'f>) -> Self {
        Lowering { model, emitter, options: model.options }
    }

    /// Whether the row has all of these options.
    pub fn has(&self, options: Options) -> bool {
        self.options.contains(options)
    }

    /// Overrides `any-extend`, for an instruction whose upper half LLVM counts on.
    pub fn keep_upper_half(&mut self) {
        self.options.remove(Options::ANY_EXTEND);
    }

    pub fn operator(&self) -> Operator {
        self.model.operator
    }

    pub fn width(&self) -> u8 {
        self.model.width
    }

    pub fn extended_width(&self) -> Option<u8> {
        self.model.extended_width
    }

    pub fn access(&self) -> Emitted<&'a Addressing> {
        self.model.access.as_ref().ok_or(Unmodelled)
    }

    pub fn signature(&self) -> &'static Signature {
        self.model.signature
    }

    /// How many explicit operands the opcode has.
    pub fn operand_count(&self) -> usize {
        self.model.immediates.len()
    }

    pub fn target(&self) -> &'static Target {
        self.emitter.target()
    }

    pub fn function(&self) -> &'f Function {
        self.emitter.function()
    }

    pub fn pointer_bits(&self) -> u8 {
        self.target().pointer_bits
    }

    pub fn operand(&self, index: usize) -> Option<&'f Operand> {
        self.emitter.operands().get(index)
    }

    pub fn is_imm(&self, index: usize) -> bool {
        matches!(self.operand(index), Some(Operand::Imm(_)))
    }

    pub fn symbol(&self, index: usize) -> Emitted<&'f SymbolOperand> {
        if let Some(Operand::Symbol(symbol)) = self.operand(index) { Ok(symbol) } else { Err(Unmodelled) }
    }

    pub fn is_symbol(&self, index: usize) -> bool {
        self.symbol(index).is_ok()
    }

    pub fn physical(&self, index: usize) -> Option<PhysReg> {
        self.operand(index)?.reg()?.reg.phys()
    }

    pub fn lane_count(&self, index: usize) -> Emitted<usize> {
        Ok(self.emitter.lanes(index)?.len())
    }

    /// The number that an immediate stands for, if it is legal.
    #[inline]
    pub fn imm(&self, index: usize) -> Emitted<i64> {
        let legal = self.model.immediates.get(index).and_then(Option::as_ref).ok_or(Unmodelled)?;
        legal.decode(self.emitter.imm(index)?).ok_or(Unmodelled)
    }

    /// An immediate that is added to a base. From a stack object it may reach anywhere, since it is encoded later.
    #[inline]
    pub fn offset(&self, base: usize, index: usize) -> Emitted<i64> {
        if let Some(Operand::Stack(_)) = self.operand(base) { self.emitter.imm(index) } else { self.imm(index) }
    }
}

/// Cells to read.
impl Lowering<'_, '_> {
    /// The whole first cell of a register, or the address of a stack object.
    #[inline]
    pub fn source(&mut self, index: usize) -> Emitted<Cell> {
        self.emitter.read(index)
    }

    /// A source, or a legal immediate at the row's width.
    #[inline]
    pub fn value(&mut self, index: usize) -> Emitted<Cell> {
        if self.is_imm(index) { Ok(self.word(self.imm(index)?)) } else { self.source(index) }
    }

    #[inline]
    pub fn lane(&mut self, index: usize, lane: usize) -> Emitted<Cell> {
        self.emitter.read_lane(index, lane)
    }

    pub fn implicit_use(&self, nth: usize, lane: usize) -> Emitted<Cell> {
        self.emitter.read_implicit(nth, lane)
    }

    pub fn fixed(&self, reg: PhysReg) -> Emitted<Cell> {
        self.emitter.read_fixed(reg, 0)
    }

    pub fn address(&mut self, index: usize, part: Part) -> Emitted<Cell> {
        self.emitter.address(index, part)
    }

    pub fn undefined(&self) -> Cell {
        self.emitter.undefined()
    }

    #[inline]
    pub fn int(&mut self, value: u64) -> Cell {
        self.emitter.int(value)
    }

    pub fn as_int(&self, cell: Cell) -> Option<u64> {
        self.emitter.as_int(cell)
    }

    /// A number cut to the row's width.
    #[inline]
    pub fn word(&mut self, value: i64) -> Cell {
        self.int(value as u64 & low_bits(self.width()))
    }

    #[inline]
    pub fn pointer(&mut self, value: i64) -> Cell {
        self.int(value as u64 & low_bits(self.pointer_bits()))
    }
}

/// Operations.
impl Lowering<'_, '_> {
    #[inline]
    pub fn op<const N: usize>(&mut self, operator: Operator, width: u8, args: [Cell; N]) -> Cell {
        let [a, b, c] = std::array::from_fn(|at| args.get(at).copied().unwrap_or(self.emitter.zero()));
        self.emitter.ternary(operator, width, a, b, c)
    }

    #[inline]
    pub fn op_imm(&mut self, operator: Operator, width: u8, a: Cell, b: i64) -> Cell {
        let b = self.int(b as u64 & low_bits(width));
        self.emitter.binary(operator, width, a, b)
    }

    pub fn not(&mut self, a: Cell) -> Cell {
        self.op_imm(Operator::Xor, self.width(), a, -1)
    }

    /// The low `bits` bits, extended to 64.
    pub fn extend(&mut self, a: Cell, bits: u8, is_signed: bool) -> Cell {
        self.emitter.unary(if is_signed { Operator::SignExtend } else { Operator::Move }, bits, a)
    }

    /// A count of 0 leaves the cell as it is, with its bits above the width.
    pub fn shift_left(&mut self, width: u8, a: Cell, count: i64) -> Cell {
        if count == 0 { a } else { self.op_imm(Operator::ShiftLeft, width, a, count) }
    }

    #[inline]
    pub fn load(&mut self, bytes: u8, base: Cell, offset: Cell) -> Cell {
        self.emitter.load(bytes, base, offset)
    }

    #[inline]
    pub fn store(&mut self, bytes: u8, value: Cell, base: Cell, offset: Cell) {
        self.emitter.store(bytes, value, base, offset);
    }

    #[inline]
    pub fn write(&mut self, output: Output, value: Cell) -> Emitted {
        match output {
            Output::Operand(index, lane) => self.emitter.write_lane(index, lane, value),
            Output::Implicit(nth, lane) => self.emitter.write_implicit(nth, lane, value),
        }
    }

    #[inline]
    pub fn set<const N: usize>(&mut self, output: Output, operator: Operator, width: u8, args: [Cell; N]) -> Emitted {
        let value = self.op(operator, width, args);
        self.write(output, value)
    }

    /// Writes operand 0, as the options `record` and `any-extend` say.
    #[inline]
    pub fn result<const N: usize>(&mut self, operator: Operator, width: u8, args: [Cell; N]) -> Emitted {
        let mut value = self.op(operator, width, args);
        if self.has(Options::RECORD) {
            let (field, zero) = (self.signature().implicit_defs.len().checked_sub(1).ok_or(Unmodelled)?, self.int(0));
            conditions::set_field(self, |lane| Output::Implicit(field, lane), 64, true, [value, zero])?;
        }
        if self.has(Options::ANY_EXTEND) {
            value = self.emitter.unary(Operator::AnyExtend, 32, value);
        }
        self.emitter.write(0, value)
    }

    pub fn branch(&mut self, condition: Cell) -> Emitted {
        self.emitter.branch(condition, self.operand_count().wrapping_sub(1))
    }

    pub fn jump(&mut self) -> Emitted {
        self.emitter.jump(0)
    }

    pub fn jump_to_address(&mut self, address: Cell) {
        self.emitter.jump_indirect(address);
    }

    pub fn trap_if(&mut self, condition: Cell) {
        self.emitter.trap_if(condition);
    }
}
