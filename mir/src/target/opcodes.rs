//! What the tables say about an opcode: its operands, its effects and, if it is modelled, its meaning.

use bitflags::bitflags;

use crate::semantics::Model;
use crate::{Class, Opcode, Operand, PhysReg, RegFlags};

bitflags! {
    /// The properties of LLVM's instruction descriptions that matter here.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Traits: u16 {
        const LOAD = 1 << 0;
        const STORE = 1 << 1;
        const SIDE_EFFECTS = 1 << 2;
        const CALL = 1 << 3;
        const RETURN = 1 << 4;
        const BRANCH = 1 << 5;
        const INDIRECT = 1 << 6;
        const TERMINATOR = 1 << 7;
        /// Control never goes on to the next instruction.
        const BARRIER = 1 << 8;
        const VARIADIC = 1 << 9;
        const COMMUTABLE = 1 << 10;
        /// Emits no code: debug information, labels, `IMPLICIT_DEF`, `KILL`, ...
        const META = 1 << 11;
        /// Raises floating-point exceptions, unless the instruction is marked `nofpexcept`.
        const FP_EXCEPTION = 1 << 12;
        const NOT_DUPLICABLE = 1 << 13;
        /// Debug information, whose register operands keep nothing alive.
        const DEBUG = 1 << 14;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperandKind {
    /// A register of this class. An address's base may be a stack object instead.
    Reg(Class),
    /// Anything else: an immediate, a symbol, a block, or a register of no fixed class.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OperandRule {
    pub kind: OperandKind,
    /// For a use, the def that must be in the same register.
    pub tied_to: Option<u8>,
    pub is_early_clobber: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Signature {
    /// How many of the explicit operands are defs. They come first.
    pub defs: usize,
    pub operands: Vec<OperandRule>,
    pub implicit_defs: Vec<PhysReg>,
    pub implicit_uses: Vec<PhysReg>,
}

#[derive(Clone, Debug)]
pub struct OpcodeData {
    pub name: &'static str,
    pub traits: Traits,
    pub signature: &'static Signature,
    /// `None` for an opaque opcode.
    pub model: Option<&'static Model>,
    /// Cycles until the result can be used.
    pub latency: u8,
}

impl OpcodeData {
    /// The implicit operands that every instruction with this opcode has, in LLVM's order.
    pub fn implicit_operands(&self) -> impl Iterator<Item = Operand> + use<> {
        let Signature { implicit_defs, implicit_uses, .. } = self.signature;
        let defs = implicit_defs.iter().map(|&reg| Operand::register(reg, RegFlags::DEF | RegFlags::IMPLICIT));
        defs.chain(implicit_uses.iter().map(|&reg| Operand::register(reg, RegFlags::IMPLICIT)))
    }
}

macro_rules! common_opcodes {
    ($($name:ident = $index:literal,)*) => {
        /// The opcodes that all targets share have the same index in each, so they can be matched on.
        impl Opcode {
            $(pub const $name: Opcode = Opcode($index);)*
            pub(super) const COMMON: &[&str] = &[$(stringify!($name)),*];
        }
    };
}

common_opcodes! {
    PHI = 0,
    COPY = 1,
    IMPLICIT_DEF = 2,
    INIT_UNDEF = 3,
    KILL = 4,
    INSERT_SUBREG = 5,
    EXTRACT_SUBREG = 6,
    SUBREG_TO_REG = 7,
    REG_SEQUENCE = 8,
    INLINEASM = 9,
    INLINEASM_BR = 10,
    BUNDLE = 11,
    EH_LABEL = 12,
    LIFETIME_START = 13,
    LIFETIME_END = 14,
}
