//! A machine function: blocks of instructions, virtual registers and stack objects.
//!
//! Instructions and operands live in flat arenas. A block lists its instructions, so a pass moves or deletes one by
//! editing that list, and indices stay valid throughout.

use std::ops::{Index, IndexMut, Range};
use std::sync::Arc;

use bitflags::bitflags;
use cranelift_entity::PrimaryMap;
use smallvec::SmallVec;

use crate::ir::FunctionFacts;
use crate::target::{OpcodeData, Target, Traits};
use crate::text::Header;
use crate::{Block, Class, Inst, MemFlags, MemOperand, Name, Opcode, Operand, PhysReg, RegOperand, Slot, VReg};

bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct InstFlags: u32 {
        const FRAME_SETUP = 1 << 0;
        const FRAME_DESTROY = 1 << 1;
        const NNAN = 1 << 2;
        const NINF = 1 << 3;
        const NSZ = 1 << 4;
        const ARCP = 1 << 5;
        const CONTRACT = 1 << 6;
        const AFN = 1 << 7;
        const REASSOC = 1 << 8;
        const NUW = 1 << 9;
        const NSW = 1 << 10;
        const EXACT = 1 << 11;
        const NOFPEXCEPT = 1 << 12;
        const NOMERGE = 1 << 13;
        const UNPREDICTABLE = 1 << 14;
        const NOCONVERGENT = 1 << 15;
        const NNEG = 1 << 16;
        const DISJOINT = 1 << 17;
        const NUSW = 1 << 18;
        const SAMESIGN = 1 << 19;
        const INBOUNDS = 1 << 20;
        /// In one bundle with the instruction before it.
        const BUNDLED = 1 << 21;
    }
}

#[derive(Clone, Copy, Debug)]
pub struct InstData {
    pub opcode: Opcode,
    pub flags: InstFlags,
    /// What follows the operands and has no effect on values, such as `debug-location !7`.
    pub trailer: Option<Name>,
    /// The line of the file that it was read from, counted from 1. It is 0 for an instruction that was built.
    pub line: u32,
    operands: Span,
    memory: Span,
}

#[derive(Clone, Copy, Debug)]
struct Span {
    start: u32,
    len: u32,
}

impl Span {
    #[inline]
    fn range(self) -> Range<usize> {
        self.start as usize..self.start as usize + self.len as usize
    }

    #[inline]
    fn append<T: Copy>(pool: &mut Vec<T>, items: &[T]) -> Self {
        let start = pool.len() as u32;
        pool.extend_from_slice(items);
        Span { start, len: items.len() as u32 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Successor {
    pub block: Block,
    /// Out of 2^31. Where a block gives none, its successors are equally likely.
    pub probability: Option<u32>,
}

#[derive(Clone, Debug, Default)]
pub struct BlockData {
    pub insts: Vec<Inst>,
    /// Always complete: the reader infers the list where a file leaves it out.
    pub successors: SmallVec<[Successor; 2]>,
    pub live_ins: Vec<PhysReg>,
    /// The IR block's name, as in `bb.3.name`.
    pub name: Option<Name>,
    /// What stands in the parentheses after the label.
    pub attributes: Option<Name>,
    /// The IR block whose `blockaddress` leads here, as it is printed: `%ir-block.name`.
    pub address_taken: Option<Name>,
    pub is_landing_pad: bool,
    pub line: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct VRegData {
    pub class: Class,
    /// How the file spelled it after the `%`, for messages. Printing renumbers all registers.
    pub name: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotKind {
    Object,
    Spill,
    VariableSized,
}

#[derive(Clone, Debug)]
pub struct SlotData {
    /// The `N` of `%stack.N` or `%fixed-stack.N`. It never changes, since text that is passed through may use it.
    pub id: u32,
    pub kind: SlotKind,
    pub size: u64,
    pub alignment: u64,
    pub offset: i64,
    pub is_fixed: bool,
    pub is_immutable: bool,
    /// A removed object is not printed, and nothing may refer to it.
    pub is_removed: bool,
    /// The IR `alloca` that it stands for.
    pub name: Option<Name>,
    /// Its other keys, as they are printed.
    pub other_keys: Option<Name>,
}

#[derive(Clone, Debug)]
pub struct PoolConstant {
    /// The IR constant, such as `double 1.0`. It identifies the entry across files.
    pub value: Name,
    pub alignment: u64,
}

#[derive(Clone, Debug, Default)]
pub struct JumpTables {
    /// LLVM's name for the entries' encoding, such as `block-address` or `label-difference32`.
    pub kind: Option<Name>,
    pub tables: Vec<Vec<Block>>,
}

/// How far code generation has come, which decides the passes that may run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    Ssa,
    /// Virtual registers with any number of defs, no PHIs, and tied operands in one register.
    Coalesced,
    Allocated,
}

#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    pub target: &'static Target,
    pub form: Form,
    /// The blocks in the order of the code, the entry first. A block that is not listed is deleted.
    pub layout: Vec<Block>,
    pub blocks: PrimaryMap<Block, BlockData>,
    pub vregs: PrimaryMap<VReg, VRegData>,
    pub slots: PrimaryMap<Slot, SlotData>,
    pub constants: Vec<PoolConstant>,
    pub jump_tables: JumpTables,
    /// Whether live-in lists are claimed to be complete.
    pub tracks_liveness: bool,
    /// Whether the prologue has been inserted, so that callee-saved registers must come back unchanged.
    pub has_prologue: bool,
    /// What the IR module and `frameInfo` say about this function.
    pub facts: Arc<FunctionFacts>,
    /// The rest of its YAML document.
    pub header: Header,
    insts: PrimaryMap<Inst, InstData>,
    operands: Vec<Operand>,
    memory: Vec<MemOperand>,
}

impl Function {
    /// A function in SSA form with no blocks yet.
    pub fn new(name: impl Into<String>, target: &'static Target) -> Self {
        Function {
            name: name.into(),
            target,
            form: Form::Ssa,
            layout: Vec::new(),
            blocks: PrimaryMap::new(),
            vregs: PrimaryMap::new(),
            slots: PrimaryMap::new(),
            constants: Vec::new(),
            jump_tables: JumpTables::default(),
            tracks_liveness: true,
            has_prologue: false,
            facts: Arc::default(),
            header: Header::default(),
            insts: PrimaryMap::new(),
            operands: Vec::new(),
            memory: Vec::new(),
        }
    }

    /// Makes room for this many more instructions of ordinary size.
    pub fn reserve(&mut self, insts: usize) {
        self.insts.reserve(insts);
        self.operands.reserve(4 * insts);
    }

    /// A new block, which is not yet in the layout.
    pub fn new_block(&mut self) -> Block {
        self.blocks.push(BlockData::default())
    }

    #[inline]
    pub fn new_vreg(&mut self, class: Class) -> VReg {
        self.vregs.push(VRegData { class, name: None })
    }

    pub fn new_slot(&mut self, kind: SlotKind, size: u64, alignment: u64) -> Slot {
        // The reader adds objects in order of id, so the last one that is not fixed has the highest.
        let id = self.slots.values().rev().find(|slot| !slot.is_fixed).map_or(0, |slot| slot.id.saturating_add(1));
        self.slots.push(SlotData {
            id,
            kind,
            size,
            alignment,
            offset: 0,
            is_fixed: false,
            is_immutable: false,
            is_removed: false,
            name: None,
            other_keys: None,
        })
    }

    /// A new instruction, which is not yet in a block. Operands are in LLVM's order: explicit defs, explicit uses,
    /// then the implicit ones, which the caller supplies (see [`OpcodeData::implicit_operands`]).
    #[inline]
    pub fn new_inst(&mut self, opcode: Opcode, operands: &[Operand], memory: &[MemOperand]) -> Inst {
        let operands = Span::append(&mut self.operands, operands);
        let memory = Span::append(&mut self.memory, memory);
        self.insts.push(InstData { opcode, flags: InstFlags::empty(), trailer: None, line: 0, operands, memory })
    }

    /// A copy of an instruction with operands of its own, which is not yet in a block.
    pub fn clone_inst(&mut self, inst: Inst) -> Inst {
        let mut data = self.insts[inst];
        let start = self.operands.len() as u32;
        self.operands.extend_from_within(data.operands.range());
        data.operands.start = start;
        self.insts.push(data)
    }

    #[inline]
    pub fn operands(&self, inst: Inst) -> &[Operand] {
        &self.operands[self.insts[inst].operands.range()]
    }

    #[inline]
    pub fn operands_mut(&mut self, inst: Inst) -> &mut [Operand] {
        &mut self.operands[self.insts[inst].operands.range()]
    }

    pub fn set_operands(&mut self, inst: Inst, operands: &[Operand]) {
        self.insts[inst].operands = Span::append(&mut self.operands, operands);
    }

    pub fn push_operand(&mut self, inst: Inst, operand: Operand) {
        let span = &mut self.insts[inst].operands;
        if span.range().end != self.operands.len() {
            let start = self.operands.len() as u32;
            self.operands.extend_from_within(span.range());
            span.start = start;
        }
        self.operands.push(operand);
        span.len += 1;
    }

    #[inline]
    pub fn registers(&self, inst: Inst) -> impl Iterator<Item = &RegOperand> + Clone {
        self.operands(inst).iter().filter_map(Operand::reg)
    }

    #[inline]
    pub fn registers_mut(&mut self, inst: Inst) -> impl Iterator<Item = &mut RegOperand> {
        self.operands_mut(inst).iter_mut().filter_map(Operand::reg_mut)
    }

    #[inline]
    pub fn memory(&self, inst: Inst) -> &[MemOperand] {
        &self.memory[self.insts[inst].memory.range()]
    }

    pub fn set_memory(&mut self, inst: Inst, memory: &[MemOperand]) {
        self.insts[inst].memory = Span::append(&mut self.memory, memory);
    }

    /// The table row of an instruction's opcode.
    #[inline]
    pub fn opcode(&self, inst: Inst) -> &'static OpcodeData {
        &self.target[self.insts[inst].opcode]
    }

    /// Whether an instruction's opcode has any of these traits.
    #[inline]
    pub fn has(&self, inst: Inst, traits: Traits) -> bool {
        self.opcode(inst).traits.intersects(traits)
    }

    /// Whether an instruction makes a volatile or atomic access.
    #[inline]
    pub fn is_ordered_access(&self, inst: Inst) -> bool {
        self.memory(inst).iter().any(|access| access.flags.intersects(MemFlags::VOLATILE | MemFlags::ATOMIC))
    }

    #[inline]
    pub fn may_raise_fp_exception(&self, inst: Inst) -> bool {
        self.has(inst, Traits::FP_EXCEPTION) && !self[inst].flags.contains(InstFlags::NOFPEXCEPT)
    }

    /// One more than the highest instruction index: the size of a side table.
    #[inline]
    pub fn inst_capacity(&self) -> usize {
        self.insts.len()
    }

    /// The instructions that are in blocks, in the order of the code.
    pub fn code(&self) -> impl Iterator<Item = Inst> + Clone {
        self.layout.iter().flat_map(|&block| self.blocks[block].insts.iter().copied())
    }

    pub fn inst_count(&self) -> usize {
        self.layout.iter().map(|&block| self.blocks[block].insts.len()).sum()
    }

    #[inline]
    pub fn successors(&self, block: Block) -> impl DoubleEndedIterator<Item = Block> + ExactSizeIterator + Clone {
        self.blocks[block].successors.iter().map(|successor| successor.block)
    }

    /// The position in a block of its first terminator, or its length.
    pub fn first_terminator(&self, block: Block) -> usize {
        let insts = &self.blocks[block].insts;
        let tail = insts.iter().enumerate().rev().take_while(|&(_, &i)| self.has(i, Traits::TERMINATOR | Traits::META));
        tail.filter(|&(_, &inst)| self.has(inst, Traits::TERMINATOR)).last().map_or(insts.len(), |(at, _)| at)
    }
}

macro_rules! index_by {
    ($($field:ident[$key:ty] -> $value:ty;)*) => {$(
        impl Index<$key> for Function {
            type Output = $value;
            #[inline]
            fn index(&self, key: $key) -> &$value {
                &self.$field[key]
            }
        }
        impl IndexMut<$key> for Function {
            #[inline]
            fn index_mut(&mut self, key: $key) -> &mut $value {
                &mut self.$field[key]
            }
        }
    )*};
}

index_by! {
    insts[Inst] -> InstData;
    blocks[Block] -> BlockData;
    vregs[VReg] -> VRegData;
    slots[Slot] -> SlotData;
}
