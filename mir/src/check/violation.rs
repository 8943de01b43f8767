//! What can be wrong with a function.

use crate::{Block, Function, Inst, Reg, RegFlags};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Violation {
    pub kind: ViolationKind,
    pub block: Option<Block>,
    /// For a false mark, the instruction that reads the register in spite of it.
    pub inst: Option<Inst>,
    pub operand: Option<usize>,
}

macro_rules! kinds {
    ($($kind:ident $name:literal $complaint:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum ViolationKind {
            $(#[doc = $complaint] $kind,)*
        }

        impl ViolationKind {
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }

            fn complaint(self) -> &'static str {
                match self {
                    $(Self::$kind => $complaint,)*
                }
            }
        }
    };
}

kinds! {
    Class "class" "is not in the register class that the instruction needs",
    Tied "tied" "is tied to a result, but is in another register",
    EarlyClobber "early-clobber" "shares a register with an early-clobber result",
    OverlappingResults "overlapping-results" "shares a register with another result",
    Reserved "reserved" "is a reserved register",
    FalseDead "false-dead" "is read, but its def is marked `dead`",
    FalseKill "false-kill" "is read after a use that is marked `killed`",

    Layout "layout" "has no blocks, or lists a block or an instruction twice",
    Successors "successors" "does not agree with the list of successors",
    Order "order" "is out of place: PHIs come first and terminators last",
    OperandCount "operand-count" "has the wrong number of operands for its opcode",
    OperandKind "operand-kind" "is the wrong kind of operand",
    MissingImplicit "missing-implicit" "lacks an implicit operand of its opcode",
    Dangling "dangling" "names something that the function does not have",
    SubRegister "sub-register" "names a part that its register does not have",
    Form "form" "is not allowed in the function's form",
    Phi "phi" "does not have one value for each predecessor",
    Redefined "redefined" "is defined more than once in SSA form",
    Undefined "undefined" "is read where it may have no def",
}

impl Violation {
    pub(super) fn at(kind: ViolationKind, block: Block, inst: Inst, operand: impl Into<Option<usize>>) -> Self {
        Violation { kind, block: Some(block), inst: Some(inst), operand: operand.into() }
    }

    /// The register that it is about.
    pub fn register(&self, function: &Function) -> Option<Reg> {
        Some(function.operands(self.inst?).get(self.operand?)?.reg()?.reg)
    }

    /// One sentence that quotes the instruction.
    pub fn describe(&self, function: &Function) -> String {
        let complaint = self.kind.complaint();
        let Some(inst) = self.inst else {
            let subject = self.block.map_or("the function".to_owned(), |block| function.show_block(block).to_string());
            return format!("{subject} {complaint}");
        };
        let shown = function.show_inst(inst);
        let subject = match (self.register(function), self.operand) {
            (Some(reg), _) => format!("{} in `{shown}`", function.show_reg(reg)),
            (None, Some(index)) => format!("operand {index} of `{shown}`"),
            (None, None) => format!("`{shown}`"),
        };
        match self.false_mark(function) {
            Some(marked) => format!("{subject} {complaint}, in `{}`", function.show_inst(marked)),
            None => format!("{subject} {complaint}"),
        }
    }

    /// The instruction with the false mark: the nearest one from which the read can be reached.
    pub fn false_mark(&self, function: &Function) -> Option<Inst> {
        let mark = match self.kind {
            ViolationKind::FalseDead => RegFlags::DEAD,
            ViolationKind::FalseKill => RegFlags::KILLED,
            _ => return None,
        };
        let (block, read, reg) = (self.block?, self.inst?, self.register(function)?);
        let is_same =
            |other: Reg| other.phys().zip(reg.phys()).map_or(other == reg, |(a, b)| function.target.overlap(a, b));
        let has = |inst, flag| function.registers(inst).any(|op| op.flags.contains(flag) && is_same(op.reg));
        let mut cfg = crate::cfg::Cfg::default();
        cfg.compute(function);
        let mut is_seen = cranelift_entity::EntitySet::new();
        let position = function[block].insts.iter().position(|&inst| inst == read)?;
        let mut pending = std::collections::VecDeque::from([(block, position)]);
        while let Some((block, end)) = pending.pop_front() {
            match function[block].insts[..end].iter().rfind(|&&inst| has(inst, mark) || has(inst, RegFlags::DEF)) {
                Some(&inst) if has(inst, mark) => return Some(inst),
                Some(_) => {}
                None => {
                    let unseen = cfg.predecessors(block).iter().filter(|&&above| is_seen.insert(above));
                    pending.extend(unseen.map(|&above| (above, function[above].insts.len())));
                }
            }
        }
        None
    }
}
