//! A function lowered to target-neutral operations on cells. The executor runs this form and the prover turns it
//! into terms, so neither knows an opcode, a register or a spill slot.
//!
//! Physical registers, virtual registers and spill slots are all cells, so a copy, a spill and a reload are all moves.
//! On entry the cells of physical registers hold the input, and every other cell is undefined.

use std::ops::Range;

use cranelift_entity::{EntityRef, PrimaryMap, entity_impl};

use super::Operator;
use crate::{Block, Cell, Function, Inst, Mask, Name, Opcode, Slot, Symbol};

/// One way from a block to a successor.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct EdgeId(u32);
entity_impl!(EdgeId, "edge");

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct EventId(u32);
entity_impl!(EventId, "event");

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    /// Writes all of `dst`. Arguments that the operator does not take are [`Program::zero`].
    Compute {
        operator: Operator,
        width: u8,
        dst: Cell,
        args: [Cell; 3],
    },
    /// Reads 1, 2, 4 or 8 bytes at `base + offset`, which wraps at the pointer width, and zero-extends them.
    /// A volatile or atomic access is `ordered`.
    Load {
        bytes: u8,
        ordered: bool,
        dst: Cell,
        base: Cell,
        offset: Cell,
    },
    Store {
        bytes: u8,
        ordered: bool,
        value: Cell,
        base: Cell,
        offset: Cell,
    },
    Event(EventId),
    /// Ends the run with a trap if bit 0 of `condition` is set.
    TrapIf {
        condition: Cell,
    },
    /// Takes the edge if bit 0 of `condition` is set, and otherwise goes on to the next operation.
    Branch {
        condition: Cell,
        edge: EdgeId,
    },
    Jump(EdgeId),
    /// Jumps to the block at `address`, by one of the `count` edges from `first` on.
    Indirect {
        address: Cell,
        first: EdgeId,
        count: u32,
    },
    /// Control must not get here: the end of a block without successors, or an access outside a spill slot.
    Unreachable,
}

/// The contents of a cell that no operation writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Constant {
    Int(u64),
    Undefined,
    /// The address of a stack object that is not a spill slot.
    Stack(Slot),
    Address(Address),
    /// An operand without a value of its own, such as an assembly string. Only events take these.
    Text(Name),
}

/// A part of the address `object + offset`, which the linker decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub object: Object,
    pub offset: i32,
    pub part: Part,
}

/// A symbol in a form that means the same in two files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Object {
    /// A global, an external symbol or a label.
    Named(Name),
    /// The constant-pool entry with this value.
    Pool(Name),
    JumpTable(u32),
    /// The block that is taken for this text of a `blockaddress`.
    Block(Name),
}

impl Object {
    pub fn of(symbol: Symbol, function: &Function) -> Option<Self> {
        Some(match symbol {
            Symbol::Global(name) | Symbol::External(name) | Symbol::Label(name) => Object::Named(name),
            Symbol::Constant(index) => Object::Pool(function.constants.get(index as usize)?.value),
            Symbol::JumpTable(index) => Object::JumpTable(index),
            Symbol::BlockAddress(name) => Object::Block(name),
        })
    }
}

/// `High(split)` and `Low(split)` of one address add up to `Whole`, at the pointer width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    Whole,
    High(Split),
    Low(Split),
    /// A number that depends on the address in a way that is not modelled. The name tells such ways apart.
    Other(Name),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Split {
    /// The low part is the low 16 bits, sign-extended.
    Signed16,
    /// The low part is the low 12 bits.
    Page,
}

impl Split {
    pub fn low(self, address: u64) -> u64 {
        match self {
            Split::Signed16 => address as i16 as u64,
            Split::Page => address & 0xfff,
        }
    }
}

/// An instruction that is known only by what goes in and what comes out.
///
/// It reads all inputs, then makes the cells that `clobbers` does not preserve undefined, then writes the outputs,
/// zero-extended. Outputs with one `label` are equal in two events of one opcode with equal inputs, provided that the
/// events see the same memory (unless they are pure) and stand at the same place among the ordered ones.
#[derive(Clone, Debug)]
pub struct Event {
    pub kind: EventKind,
    pub opcode: Opcode,
    pub inputs: Range<u32>,
    pub outputs: Range<u32>,
    pub clobbers: Option<Mask>,
    /// Its opcode stores, or it is inline assembly with a memory output or clobber.
    pub stores: bool,
    /// It may raise a floating-point exception that the program can see.
    pub raises: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    /// An opaque function of its inputs.
    Pure,
    /// An opaque function of its inputs and of memory, which may fault.
    Reads,
    /// An opaque instruction that keeps its place among calls and ordered accesses, and may read and write memory.
    Ordered,
    Call,
    /// A return, a tail call or a trap. It ends the run.
    Exit,
}

/// The low `bits` bits of a cell that an event reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    pub cell: Cell,
    pub bits: u8,
    pub label: Label,
}

/// What a port is to its instruction, whichever register it was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Label {
    /// One lane of an explicit operand. For a block operand, whether the instruction goes there.
    Operand { index: u16, lane: u8 },
    /// One cell of a physical register that the opcode or the calling convention fixes.
    Fixed(Cell),
    /// Whether a call unwinds to the landing pad of its block.
    Unwinds,
    /// The [link word](Program::link_word) that a call reads. The prologue may yet take over saving it, which MIR does
    /// not record, so a proof needs it kept and no witness rests on it.
    LinkWord,
}

impl Label {
    /// The number of a call's mask, wherever that stands among the operands.
    pub const MASK: Label = Label::Operand { index: u16::MAX, lane: 0 };
}

#[derive(Clone, Debug)]
pub struct Edge {
    pub from: Block,
    pub to: Block,
    /// The PHIs of `to`, as moves of whole cells that all happen at once.
    pub moves: Range<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    pub dst: Cell,
    pub src: Cell,
}

/// A construct that the operations cannot express. A program that has one proves nothing and does not run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{construct} is not supported")]
pub struct Unsupported {
    pub construct: String,
    pub inst: Option<Inst>,
}

/// Cells are numbered in this order: physical registers, temporaries, virtual registers, spill slots, constants.
#[derive(Clone, Debug, Default)]
pub struct Program {
    pub ops: Vec<Op>,
    /// For each operation, the instruction that it came from. A fall-through has none.
    pub origins: Vec<Option<Inst>>,
    /// The operations of each block, by block index. The last never goes on to the next.
    pub blocks: Vec<Range<u32>>,
    pub edges: PrimaryMap<EdgeId, Edge>,
    pub events: PrimaryMap<EventId, Event>,
    /// The contents of the cells from `first_constant` on.
    pub constants: Vec<Constant>,
    /// Cells that carry a value only within one instruction. The cells below them are the physical registers.
    pub temporaries: Range<u32>,
    pub first_constant: u32,
    pub(super) moves: Vec<Move>,
    pub(super) ports: Vec<Port>,
    /// The first cell of each virtual register and then of each stack object, and one entry to end the last.
    pub(super) homes: Vec<u32>,
}

impl Program {
    pub fn cell_count(&self) -> usize {
        self.first_constant as usize + self.constants.len()
    }

    /// A cell that holds 0.
    #[inline]
    pub fn zero(&self) -> Cell {
        Cell::from_u32(self.first_constant)
    }

    /// The cell of the stack word in which PowerPC saves the TOC pointer. It follows those of the spill slots.
    pub fn link_word(&self) -> Cell {
        Cell::from_u32(self.first_constant - 1)
    }

    /// A cell whose bits are all undefined.
    #[inline]
    pub fn undefined(&self) -> Cell {
        Cell::from_u32(self.first_constant + 1)
    }

    #[inline]
    pub fn constant(&self, cell: Cell) -> Option<Constant> {
        cell.index().checked_sub(self.first_constant as usize).map(|index| self.constants[index])
    }

    #[inline]
    pub fn block(&self, block: Block) -> Range<usize> {
        widen(&self.blocks[block.index()])
    }

    #[inline]
    pub fn moves(&self, edge: EdgeId) -> &[Move] {
        &self.moves[widen(&self.edges[edge].moves)]
    }

    #[inline]
    pub fn inputs(&self, event: EventId) -> &[Port] {
        &self.ports[widen(&self.events[event].inputs)]
    }

    #[inline]
    pub fn outputs(&self, event: EventId) -> &[Port] {
        &self.ports[widen(&self.events[event].outputs)]
    }

    /// What a cell is a part of.
    pub fn owner(&self, cell: Cell, function: &Function) -> Owner {
        let index = cell.as_u32();
        if index < self.temporaries.start {
            return Owner::Phys(function.target.cell_register(cell));
        }
        if index < self.temporaries.end || index >= self.link_word().as_u32() {
            return Owner::None;
        }
        let home = self.homes.partition_point(|&first| first <= index) - 1;
        match home.checked_sub(function.vregs.len()) {
            None => Owner::Virt(crate::VReg::new(home)),
            Some(slot) => Owner::Spill(Slot::new(slot)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// A temporary or a constant.
    None,
    Phys(crate::PhysReg),
    Virt(crate::VReg),
    Spill(Slot),
}

/// A function together with its operations.
#[derive(Clone, Copy)]
pub struct Lowered<'a> {
    pub function: &'a Function,
    pub program: &'a Program,
}

#[inline]
fn widen(range: &Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}
