//! What a function's document says beyond what [`Function`](crate::Function) has fields for.

use std::sync::Arc;

use cranelift_entity::EntityRef;

use crate::{Block, Class, Form, Opcode, PhysReg, Reg, VReg};

/// The rest of a function's YAML document. It is empty for a function that was built, and cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Header {
    pub(super) source: Option<Arc<Source>>,
    /// Never print `isSSA`, `noPhis` and `noVRegs`, which an llc before version 20 rejects.
    pub omits_form: bool,
}

#[derive(Debug, Default)]
pub(super) struct Source {
    pub line: u32,
    /// The keys that are passed through, as they are printed.
    pub other_keys: String,
    pub has_frame_info: bool,
    /// The form that llc works out by itself from the text, if the text does not state one.
    pub implied_form: Option<Form>,
    pub live_ins: Vec<(PhysReg, Option<VReg>)>,
    /// Sorted by register.
    pub hints: Vec<(VReg, Reg)>,
    /// The number of each block's label, unless all equal their index.
    pub block_numbers: Vec<u32>,
    pub highest_block_number: u32,
    /// The classes that inline assembly's flags stand for. LLVM versions number them differently.
    pub asm_classes: Vec<(u16, Class)>,
    /// An opcode, and the one whose name the file gave it.
    pub old_opcode: Option<(Opcode, Opcode)>,
}

impl Header {
    /// The line of the document's first key, or 0 for a function that was built.
    pub fn line(&self) -> u32 {
        self.source.as_ref().map_or(0, |source| source.line)
    }

    /// Whether the function calls `setjmp` or the like.
    pub fn exposes_returns_twice(&self) -> bool {
        let mut lines = self.source.iter().flat_map(|source| source.other_keys.lines());
        lines.any(|line| line.strip_prefix("exposesReturnsTwice:").is_some_and(|value| value.trim() == "true"))
    }

    /// The `preferred-register` of the virtual registers that have one.
    pub fn hints(&self) -> &[(VReg, Reg)] {
        self.source.as_ref().map_or(&[], |source| &source.hints)
    }

    /// The function's `liveins`: argument registers, each with the virtual register that it is first copied to.
    pub fn live_ins(&self) -> &[(PhysReg, Option<VReg>)] {
        self.source.as_ref().map_or(&[], |source| &source.live_ins)
    }

    /// A block keeps the number that it was read with, since keys that are passed through may use it.
    pub(super) fn block_number(&self, block: Block) -> u64 {
        let Some(source) = self.source.as_ref().filter(|source| !source.block_numbers.is_empty()) else {
            return block.index() as u64;
        };
        let past_the_end =
            || u64::from(source.highest_block_number) + (1 + block.index() - source.block_numbers.len()) as u64;
        source.block_numbers.get(block.index()).map_or_else(past_the_end, |&number| number.into())
    }

    /// The opcode whose name the llc that printed this function knows.
    pub(super) fn spelled(&self, opcode: Opcode) -> Opcode {
        let renamed = self.source.as_ref().and_then(|source| source.old_opcode);
        renamed.filter(|renamed| renamed.0 == opcode).map_or(opcode, |renamed| renamed.1)
    }

    pub(crate) fn asm_class(&self, id: u16) -> Option<Class> {
        self.source.as_ref()?.asm_classes.iter().find(|known| known.0 == id).map(|known| known.1)
    }
}
