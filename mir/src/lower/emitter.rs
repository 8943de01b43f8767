//! What an opcode family is written against: it reads one instruction's operands and emits operations.
//!
//! All reads see the state before the instruction. Writes are held back until the instruction ends, and then each is
//! folded into the operation that computed its value where that is safe, so most instructions become one operation.

use std::cell::OnceCell;

use cranelift_entity::EntityRef;
use fixedbitset::FixedBitSet;
use smallvec::SmallVec;

use super::{Address, Constant, Edge, EdgeId, Object, Op, Operator, Part, Program};
use crate::target::{Lane, NarrowWrite, Shape};
use crate::{Block, Cell, Function, Inst, Operand, PhysReg, Reg, RegFlags, RegOperand, Slot, SlotKind, Target};

/// How many temporaries one instruction may use.
pub(super) const TEMPORARIES: u32 = 96;

/// How many cells each operand has when an instruction is lowered on its own.
pub(super) const CELLS_PER_OPERAND: u32 = 16;

/// The family has no meaning for these operands, so the instruction is treated as opaque.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Unmodelled;

pub(crate) type Emitted<T = ()> = Result<T, Unmodelled>;

/// Where a register operand's lanes are.
#[derive(Clone, Copy)]
pub(super) struct Place {
    first_cell: u32,
    pub shape: &'static Shape,
    /// Lanes are numbered in order from the first cell, whatever the shape says.
    is_packed: bool,
}

impl Place {
    #[inline]
    pub fn lane(&self, lane: usize) -> Option<Cell> {
        let cell = self.shape.lanes.get(lane)?.cell;
        Some(Cell::from_u32(self.first_cell + if self.is_packed { lane as u32 } else { cell.as_u32() }))
    }

    pub fn cells(self) -> impl Iterator<Item = Cell> {
        (0..self.shape.lanes.len()).filter_map(move |lane| self.lane(lane))
    }

    pub fn rest(self) -> impl Iterator<Item = Cell> {
        self.shape
            .rest
            .iter()
            .filter(move |_| !self.is_packed)
            .map(move |cell| Cell::from_u32(self.first_cell + cell.as_u32()))
    }
}

#[derive(Clone, Copy)]
pub(super) enum Transfer {
    Branch(Cell, Block),
    Jump(Block),
    Indirect(Cell),
}

pub(crate) struct Emitter<'a> {
    pub(super) function: &'a Function,
    pub(super) program: &'a mut Program,
    pub(super) block: Block,
    pub(super) inst: Inst,
    pub(super) operands: &'a [Operand],
    /// Whether operands get cells of their own, in place of their registers' cells.
    pub(super) is_isolated: bool,
    pub(super) first_op: usize,
    pub(super) next_temporary: u32,
    pub(super) writes: SmallVec<[(Cell, Cell); 8]>,
    pub(super) transfer: Option<Transfer>,
    /// The spill slot that the instruction names, and the cell that stands for its address.
    pub(super) spill_slot: Option<(Slot, Cell)>,
    /// The instruction did something with a spill slot that cells cannot express.
    pub(super) misuses_spill_slot: bool,
    /// Where the function keeps its [link word](Program::link_word), if it has one.
    pub(super) link_offset: OnceCell<Option<u64>>,
    /// The virtual registers that are copies of a part of another.
    pub(super) copied_parts: OnceCell<FixedBitSet>,
}

impl<'a> Emitter<'a> {
    #[inline]
    pub fn target(&self) -> &'static Target {
        self.function.target
    }

    pub fn function(&self) -> &'a Function {
        self.function
    }

    #[inline]
    pub fn operands(&self) -> &'a [Operand] {
        self.operands
    }

    #[inline]
    pub fn imm(&self, index: usize) -> Emitted<i64> {
        self.operands.get(index).and_then(Operand::imm).ok_or(Unmodelled)
    }

    /// A part of the address that a symbol operand names.
    pub fn address(&mut self, index: usize, part: Part) -> Emitted<Cell> {
        let Some(Operand::Symbol(symbol)) = self.operands.get(index) else { return Err(Unmodelled) };
        let object = Object::of(symbol.symbol, self.function).ok_or(Unmodelled)?;
        Ok(self.constant(Constant::Address(Address { object, offset: symbol.offset, part })))
    }

    /// The lanes of a register operand. Only their number and their `bits` mean anything to a family.
    pub fn lanes(&self, index: usize) -> Emitted<&'static [Lane]> {
        Ok(&self.place(index, self.register(index)?)?.shape.lanes)
    }

    /// The first lane of a register, an immediate, or the address of a stack object. The cell of a narrow register
    /// has other bits above it, so an operation on it must have the right width.
    #[inline]
    pub fn read(&mut self, index: usize) -> Emitted<Cell> {
        match self.operands.get(index) {
            Some(Operand::Reg(_)) => self.read_lane(index, 0),
            Some(&Operand::Imm(value)) => Ok(self.int(value as u64)),
            Some(&Operand::Stack(slot)) => Ok(self.stack_address(index, slot)),
            _ => Err(Unmodelled),
        }
    }

    #[inline]
    pub fn read_lane(&mut self, index: usize, lane: usize) -> Emitted<Cell> {
        let operand = self.register(index)?;
        match operand.reg {
            Reg::Phys(reg) if self.target()[reg].is_zero => Ok(self.zero()),
            _ if operand.flags.contains(RegFlags::UNDEF) => Ok(self.undefined()),
            _ => self.place(index, operand)?.lane(lane).ok_or(Unmodelled),
        }
    }

    /// Gives the whole cell of a def's first lane this value. The other cells of a wider register follow the target's
    /// [`NarrowWrite`], and a lane of a def that is never written becomes undefined.
    #[inline]
    pub fn write(&mut self, index: usize, value: Cell) -> Emitted {
        self.write_lane(index, 0, value)
    }

    #[inline]
    pub fn write_lane(&mut self, index: usize, lane: usize, value: Cell) -> Emitted {
        let operand = self.register(index)?;
        if !operand.is_def() {
            return Err(Unmodelled);
        }
        if !self.is_zero_register(operand) {
            let place = self.place(index, operand)?;
            self.writes.push((place.lane(lane).ok_or(Unmodelled)?, value));
            if lane == 0 && !place.shape.rest.is_empty() {
                self.write_rest(place);
            }
        }
        Ok(())
    }

    /// A lane of the `nth` register that the opcode's signature lists as an implicit use.
    pub fn read_implicit(&self, nth: usize, lane: usize) -> Emitted<Cell> {
        let reg = *self.function.opcode(self.inst).signature.implicit_uses.get(nth).ok_or(Unmodelled)?;
        self.read_fixed(reg, lane)
    }

    /// Writes a lane of the `nth` register that the opcode's signature lists as an implicit def.
    pub fn write_implicit(&mut self, nth: usize, lane: usize, value: Cell) -> Emitted {
        let reg = *self.function.opcode(self.inst).signature.implicit_defs.get(nth).ok_or(Unmodelled)?;
        self.write_fixed(reg, lane, value)
    }

    pub fn read_fixed(&self, reg: PhysReg, lane: usize) -> Emitted<Cell> {
        Ok(self.target()[reg].shape.lanes.get(lane).ok_or(Unmodelled)?.cell)
    }

    pub fn write_fixed(&mut self, reg: PhysReg, lane: usize, value: Cell) -> Emitted {
        self.writes.push((self.read_fixed(reg, lane)?, value));
        Ok(())
    }

    #[inline]
    pub fn zero(&self) -> Cell {
        self.program.zero()
    }

    #[inline]
    pub fn undefined(&self) -> Cell {
        self.program.undefined()
    }

    #[inline]
    pub fn int(&mut self, value: u64) -> Cell {
        if value == 0 { self.zero() } else { self.constant(Constant::Int(value)) }
    }

    #[inline]
    pub fn constant(&mut self, constant: Constant) -> Cell {
        self.program.constants.push(constant);
        Cell::new(self.program.cell_count() - 1)
    }

    /// The number that a cell holds, if it is a constant one.
    #[inline]
    pub fn as_int(&self, cell: Cell) -> Option<u64> {
        if let Some(Constant::Int(value)) = self.program.constant(cell) { Some(value) } else { None }
    }

    #[inline]
    pub fn unary(&mut self, operator: Operator, width: u8, a: Cell) -> Cell {
        self.ternary(operator, width, a, self.zero(), self.zero())
    }

    #[inline]
    pub fn binary(&mut self, operator: Operator, width: u8, a: Cell, b: Cell) -> Cell {
        self.ternary(operator, width, a, b, self.zero())
    }

    #[inline]
    pub fn ternary(&mut self, operator: Operator, width: u8, a: Cell, b: Cell, c: Cell) -> Cell {
        let (dst, args) = (self.temporary(), [a, b, c]);
        if let Some((_, address)) = self.spill_slot {
            self.misuses_spill_slot |= args.contains(&address);
        }
        self.program.ops.push(Op::Compute { operator, width, dst, args });
        dst
    }

    /// Reads 1, 2, 4 or 8 bytes, zero-extended. Pass a base operand as it was read and put all arithmetic into the
    /// offset, since the base may be a spill slot.
    #[inline]
    pub fn load(&mut self, bytes: u8, base: Cell, offset: Cell) -> Cell {
        if let Some((slot, offset)) = self.within_spill_slot(base, offset) {
            return self.load_spilled(slot, offset, bytes);
        }
        if let Some(word) = self.as_link_word(bytes, base, offset) {
            return self.unary(Operator::Move, 64, word);
        }
        let (dst, ordered) = (self.temporary(), self.function.is_ordered_access(self.inst));
        self.program.ops.push(Op::Load { bytes, ordered, dst, base, offset });
        dst
    }

    #[inline]
    pub fn store(&mut self, bytes: u8, value: Cell, base: Cell, offset: Cell) {
        self.misuses_spill_slot |= self.spill_slot.is_some_and(|(_, address)| address == value);
        if let Some((slot, offset)) = self.within_spill_slot(base, offset) {
            return self.store_spilled(slot, offset, bytes, value);
        }
        if let Some(word) = self.as_link_word(bytes, base, offset) {
            return self.move_cell(word, value);
        }
        let ordered = self.function.is_ordered_access(self.inst);
        self.program.ops.push(Op::Store { bytes, ordered, value, base, offset });
    }

    pub fn trap_if(&mut self, condition: Cell) {
        self.program.ops.push(Op::TrapIf { condition });
    }

    /// Once the writes are done, goes to a block operand if bit 0 of `condition` is set.
    pub fn branch(&mut self, condition: Cell, index: usize) -> Emitted {
        self.transfer = Some(Transfer::Branch(condition, self.block_operand(index)?));
        Ok(())
    }

    pub fn jump(&mut self, index: usize) -> Emitted {
        self.transfer = Some(Transfer::Jump(self.block_operand(index)?));
        Ok(())
    }

    pub fn jump_indirect(&mut self, address: Cell) {
        self.transfer = Some(Transfer::Indirect(address));
    }
}

impl<'a> Emitter<'a> {
    pub(super) fn new(function: &'a Function, program: &'a mut Program, is_isolated: bool) -> Self {
        Emitter {
            function,
            program,
            block: Block::new(0),
            inst: Inst::new(0),
            operands: &[],
            is_isolated,
            first_op: 0,
            next_temporary: 0,
            writes: SmallVec::new(),
            transfer: None,
            spill_slot: None,
            misuses_spill_slot: false,
            link_offset: OnceCell::new(),
            copied_parts: OnceCell::new(),
        }
    }

    #[inline]
    pub(super) fn begin(&mut self, inst: Inst) {
        (self.inst, self.operands, self.first_op) = (inst, self.function.operands(inst), self.program.ops.len());
        self.restart();
    }

    /// Forgets what has been emitted for the instruction.
    #[inline]
    pub(super) fn restart(&mut self) {
        self.program.ops.truncate(self.first_op);
        self.next_temporary = self.program.temporaries.start;
        self.writes.clear();
        (self.transfer, self.spill_slot, self.misuses_spill_slot) = (None, None, false);
    }

    #[inline]
    pub(super) fn register(&self, index: usize) -> Emitted<&'a RegOperand> {
        self.operands.get(index).and_then(Operand::reg).ok_or(Unmodelled)
    }

    fn block_operand(&self, index: usize) -> Emitted<Block> {
        self.operands.get(index).and_then(Operand::block).ok_or(Unmodelled)
    }

    #[inline]
    pub(super) fn is_zero_register(&self, operand: &RegOperand) -> bool {
        operand.reg.phys().is_some_and(|reg| self.target()[reg].is_zero)
    }

    #[inline(always)]
    pub(super) fn place(&self, index: usize, operand: &RegOperand) -> Emitted<Place> {
        let (first_cell, shape) = match (operand.reg, operand.sub, self.is_isolated) {
            (Reg::Phys(reg), None, false) => (0, &self.target()[reg].shape),
            (Reg::Virt(reg), None, false) => {
                (self.program.homes[reg.index()], &self.target()[self.function[reg].class].shape)
            }
            _ => return self.unusual_place(index, operand),
        };
        Ok(Place { first_cell, shape, is_packed: false })
    }

    #[inline(never)]
    fn unusual_place(&self, index: usize, operand: &RegOperand) -> Emitted<Place> {
        let target = self.target();
        let shape = match operand.reg {
            Reg::None => None,
            Reg::Phys(reg) => target.part(reg, operand.sub).map(|reg| &target[reg].shape),
            Reg::Virt(reg) => target[self.function[reg].class].shape_of(operand.sub),
        };
        let is_packed = self.is_isolated && !(operand.is_implicit() && operand.reg.phys().is_some());
        let first_cell = match operand.reg {
            _ if is_packed => self.operand_cell(index).as_u32(),
            Reg::Virt(reg) => self.program.homes[reg.index()],
            _ => 0,
        };
        Ok(Place { first_cell, shape: shape.ok_or(Unmodelled)?, is_packed })
    }

    pub(super) fn operand_cell(&self, index: usize) -> Cell {
        Cell::from_u32(self.program.temporaries.end + index as u32 * CELLS_PER_OPERAND)
    }

    fn stack_address(&mut self, index: usize, slot: Slot) -> Cell {
        if self.is_isolated {
            return self.operand_cell(index);
        }
        if !self.function[slot].is_private() {
            return self.constant(Constant::Stack(slot));
        }
        match self.spill_slot {
            Some((known, address)) => {
                self.misuses_spill_slot |= known != slot;
                address
            }
            None => {
                let address = self.constant(Constant::Undefined);
                self.spill_slot.insert((slot, address)).1
            }
        }
    }

    pub(super) fn write_rest(&mut self, place: Place) {
        let value = match self.target().conventions.narrow_write {
            NarrowWrite::Zeroes => self.zero(),
            NarrowWrite::Carries => self.undefined(),
        };
        self.writes.extend(place.rest().map(|cell| (cell, value)));
    }

    #[inline]
    pub(super) fn temporary(&mut self) -> Cell {
        self.next_temporary += 1;
        Cell::from_u32(self.next_temporary - 1)
    }

    pub(super) fn edge_to(&mut self, to: Block) -> EdgeId {
        self.program.edges.push(Edge { from: self.block, to, moves: 0..0 })
    }
}

impl crate::SlotData {
    /// Whether it is a spill slot that only this function's spills and reloads can reach.
    #[inline]
    pub fn is_private(&self) -> bool {
        self.kind == SlotKind::Spill && !self.is_fixed
    }
}
