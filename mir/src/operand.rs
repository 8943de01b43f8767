//! The operands of an instruction, and the memory operands that describe its accesses.

use bitflags::bitflags;

use crate::{Block, Mask, Name, PhysReg, Slot, SubReg, VReg};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reg {
    /// `$noreg`
    None,
    Phys(PhysReg),
    Virt(VReg),
}

impl Reg {
    #[inline]
    pub fn virt(self) -> Option<VReg> {
        if let Reg::Virt(reg) = self { Some(reg) } else { None }
    }

    #[inline]
    pub fn phys(self) -> Option<PhysReg> {
        if let Reg::Phys(reg) = self { Some(reg) } else { None }
    }
}

impl From<VReg> for Reg {
    fn from(reg: VReg) -> Self {
        Reg::Virt(reg)
    }
}

impl From<PhysReg> for Reg {
    fn from(reg: PhysReg) -> Self {
        Reg::Phys(reg)
    }
}

bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct RegFlags: u16 {
        const DEF = 1 << 0;
        const IMPLICIT = 1 << 1;
        const DEAD = 1 << 2;
        const KILLED = 1 << 3;
        const UNDEF = 1 << 4;
        const EARLY_CLOBBER = 1 << 5;
        const RENAMABLE = 1 << 6;
        /// Reads a def from earlier in the same bundle.
        const INTERNAL = 1 << 7;
        const DEBUG = 1 << 8;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RegOperand {
    pub reg: Reg,
    pub sub: Option<SubReg>,
    pub flags: RegFlags,
}

impl RegOperand {
    #[inline]
    pub fn is_def(&self) -> bool {
        self.flags.contains(RegFlags::DEF)
    }

    #[inline]
    pub fn is_implicit(&self) -> bool {
        self.flags.contains(RegFlags::IMPLICIT)
    }

    /// Whether the register's old value matters: to a use, and to a def of one part that keeps the others.
    #[inline]
    pub fn reads(&self) -> bool {
        !self.flags.intersects(RegFlags::UNDEF | RegFlags::DEBUG) && (!self.is_def() || self.sub.is_some())
    }
}

/// Something that has an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Symbol {
    /// `@name`, without the sign, quotes or escapes.
    Global(Name),
    /// `&name`, likewise.
    External(Name),
    /// An index into [`Function::constants`](crate::Function::constants).
    Constant(u32),
    /// An index into [`Function::jump_tables`](crate::Function::jump_tables).
    JumpTable(u32),
    /// What stands in the parentheses of `blockaddress(@f, %ir-block.name)`.
    BlockAddress(Name),
    /// What stands after `mcsymbol` in `<mcsymbol name>`.
    Label(Name),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SymbolOperand {
    pub symbol: Symbol,
    pub offset: i32,
    /// What stands in the parentheses of `target-flags(...)`, with `, ` between flags.
    pub flags: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    Reg(RegOperand),
    Imm(i64),
    Block(Block),
    Stack(Slot),
    Symbol(SymbolOperand),
    Mask(Mask),
    /// `%subreg.name`
    SubReg(SubReg),
    /// Any other operand, as it is printed: metadata, a floating-point constant, a CFI directive, ...
    Text(Name),
}

impl Operand {
    #[inline]
    pub fn register(reg: impl Into<Reg>, flags: RegFlags) -> Self {
        Operand::Reg(RegOperand { reg: reg.into(), sub: None, flags })
    }

    #[inline]
    pub fn def(reg: impl Into<Reg>) -> Self {
        Self::register(reg, RegFlags::DEF)
    }

    #[inline]
    pub fn read(reg: impl Into<Reg>) -> Self {
        Self::register(reg, RegFlags::empty())
    }

    #[inline]
    pub fn reg(&self) -> Option<&RegOperand> {
        if let Operand::Reg(reg) = self { Some(reg) } else { None }
    }

    #[inline]
    pub fn reg_mut(&mut self) -> Option<&mut RegOperand> {
        if let Operand::Reg(reg) = self { Some(reg) } else { None }
    }

    #[inline]
    pub fn imm(&self) -> Option<i64> {
        if let Operand::Imm(value) = *self { Some(value) } else { None }
    }

    #[inline]
    pub fn block(&self) -> Option<Block> {
        if let Operand::Block(block) = *self { Some(block) } else { None }
    }
}

bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct MemFlags: u8 {
        const LOAD = 1 << 0;
        const STORE = 1 << 1;
        const VOLATILE = 1 << 2;
        const ATOMIC = 1 << 3;
        const INVARIANT = 1 << 4;
        const DEREFERENCEABLE = 1 << 5;
    }
}

/// What a memory operand says that it points into.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Pointee {
    #[default]
    Unknown,
    Stack(Slot),
    /// `stack`: the area for outgoing arguments.
    Arguments,
    /// The GOT, a call entry, a constant pool or a jump table.
    ReadOnly,
    Global(Name),
    /// `%ir.name`, without the prefix, or a constant expression with its backquotes.
    Value(Name),
}

/// What an instruction states about one of its accesses. Address and width never come from here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct MemOperand {
    pub flags: MemFlags,
    pub bytes: Option<u32>,
    pub pointee: Pointee,
    pub offset: i64,
    /// The numbers of the `!tbaa`, `!alias.scope` and `!noalias` nodes.
    pub tbaa: Option<u32>,
    pub scopes: Option<u32>,
    pub noalias: Option<u32>,
    /// What stood in the parentheses. Without it the operand is printed from the other fields.
    pub text: Option<Name>,
}
