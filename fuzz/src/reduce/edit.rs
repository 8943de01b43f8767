//! The kinds of edit, the order in which they are tried, and what it means for a function to be smaller.

use spillcheck_mir::{Block, Function, Inst, InstFlags, Opcode, Operand, Pointee, RegFlags, Traits};

use super::delete::{self, StandIn};
use super::flow::{self, Choice};
use super::guard::Seen;
use super::{details, repair};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit {
    /// Gives a value to a register that `IMPLICIT_DEF` leaves undefined.
    Define,
    /// Runs all blocks one after the other, as one block.
    Straighten,
    /// Keeps one successor of a block.
    Fold(Choice),
    /// Joins a block to its only predecessor, or leads its predecessors past it if it is empty.
    Merge,
    Delete(StandIn),
    /// Returns one value and nothing else.
    Return,
    /// Deletes the markers around calls.
    DropMarkers,
    /// Deletes a jump to the next block.
    DropJump,
    /// Deletes the arguments and results that calls and returns name.
    DropImplicit,
    /// Drops the flags of an instruction and all that its memory operands state.
    Plain,
    /// Moves an immediate to the legal value nearest zero, or if `false` halfway there.
    Immediate(bool),
    /// Drops unused stack objects and constants, `killed` marks, branch weights and the keys of the document.
    Trim(details::Trim),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Function,
    Block(Block),
    Inst(Inst),
    Operand(Inst, usize),
}

impl Edit {
    /// Repeated for as long as they remove instructions.
    pub const CUTS: &[Edit] = &[
        Edit::Define,
        Edit::Fold(Choice::OnlyTaken),
        Edit::Straighten,
        Edit::Fold(Choice::LastTaken),
        Edit::Return,
        Edit::Delete(StandIn::Argument),
        Edit::DropMarkers,
        Edit::Fold(Choice::Nth(0)),
        Edit::Fold(Choice::Nth(1)),
        Edit::Merge,
        Edit::Delete(StandIn::Operand(0)),
        Edit::Delete(StandIn::Operand(1)),
        Edit::Delete(StandIn::Observed),
        Edit::Delete(StandIn::Earlier),
        Edit::DropImplicit,
        Edit::DropJump,
    ];

    /// Those that may get further if what they leave dead stays.
    pub const UNTIDY_CUTS: &[Edit] = &[Edit::Delete(StandIn::Operand(0)), Edit::Fold(Choice::LastTaken)];

    pub const DETAILS: &[Edit] = &[
        Edit::Trim(details::Trim::Objects),
        Edit::Trim(details::Trim::Marks),
        Edit::Trim(details::Trim::Weights),
        Edit::Trim(details::Trim::Header),
        Edit::Plain,
        Edit::Immediate(true),
        Edit::Immediate(false),
    ];

    /// How many places it takes at once.
    pub fn largest_run(self) -> usize {
        match self {
            // Neighbours that were each needed are seldom needless together.
            Edit::Return | Edit::Immediate(false) => 1,
            Edit::Delete(StandIn::Operand(1..) | StandIn::Observed | StandIn::Earlier) => 1,
            _ => usize::MAX,
        }
    }

    pub fn places(self, function: &Function, seen: &Seen) -> Vec<Place> {
        let blocks = |fits: &dyn Fn(Block) -> bool| {
            function.layout.iter().copied().filter(|&block| fits(block)).map(Place::Block).collect()
        };
        let insts = |fits: &dyn Fn(Inst) -> bool| function.code().filter(|&inst| fits(inst)).map(Place::Inst).collect();
        match self {
            Edit::Straighten | Edit::DropMarkers | Edit::Trim(_) => vec![Place::Function],
            Edit::Define => insts(&|inst| function[inst].opcode == Opcode::IMPLICIT_DEF),
            Edit::Fold(choice) => blocks(&|block| choice.successor(function, block, seen).is_some()),
            Edit::Merge | Edit::DropJump => blocks(&|_| true),
            Edit::Delete(stand_in) => insts(&|inst| stand_in.fits(function, inst, seen)),
            // The last places are tried first, and the earliest value that still shows the failure cuts the most.
            Edit::Return if seen.has_witness => {
                let mut places: Vec<Place> = insts(&|inst| delete::result_register(function, inst).is_some());
                places.reverse();
                places
            }
            Edit::Return => Vec::new(),
            Edit::DropImplicit => insts(&|inst| function.has(inst, Traits::CALL | Traits::RETURN)),
            Edit::Plain => insts(&|inst| ornaments(function, inst) > 0),
            Edit::Immediate(_) => {
                let operands =
                    function.code().flat_map(|inst| (0..function.operands(inst).len()).map(move |at| (inst, at)));
                let fitting =
                    operands.filter(|&(inst, at)| details::simpler_immediate(function, inst, at, true).is_some());
                fitting.map(|(inst, at)| Place::Operand(inst, at)).collect()
            }
        }
    }

    /// The function with the edit made at all these places and with its repairs, or `None` if that cannot be done.
    pub fn apply(self, function: &Function, places: &[Place], seen: &Seen, tidies: bool) -> Option<Function> {
        let mut function = function.clone();
        let blocks =
            places.iter().filter_map(|place| if let Place::Block(block) = *place { Some(block) } else { None });
        let mut insts =
            places.iter().filter_map(|place| if let Place::Inst(inst) = *place { Some(inst) } else { None });
        match self {
            Edit::Define => delete::delete(&mut function, insts, StandIn::Argument, seen),
            Edit::Straighten => flow::straighten(&mut function)?,
            Edit::Fold(choice) => flow::fold(&mut function, blocks, choice, seen),
            Edit::Merge => flow::merge(&mut function, blocks),
            Edit::Delete(stand_in) => delete::delete(&mut function, insts, stand_in, seen),
            Edit::Return => delete::return_result(&mut function, insts.next()?)?,
            Edit::DropMarkers => repair::drop_markers(&mut function, true),
            Edit::DropJump => flow::drop_jumps(&mut function, blocks),
            Edit::DropImplicit => insts.for_each(|inst| repair::retain_optional_uses(&mut function, inst, |_| false)),
            Edit::Plain => insts.for_each(|inst| details::make_plain(&mut function, inst)),
            Edit::Immediate(is_bold) => {
                for place in places {
                    let Place::Operand(inst, at) = *place else { continue };
                    let value = details::simpler_immediate(&function, inst, at, is_bold)?;
                    function.operands_mut(inst)[at] = Operand::Imm(value);
                }
            }
            Edit::Trim(trim) => trim.apply(&mut function),
        }
        if tidies {
            function = tidied(&function);
        }
        repair::repair(&mut function);
        Some(function)
    }
}

/// The function without dead code, empty blocks and needless jumps.
pub fn tidied(function: &Function) -> Function {
    let mut function = function.clone();
    repair::delete_dead_code(&mut function);
    let layout = function.layout.clone();
    flow::merge(&mut function, layout.iter().copied());
    flow::drop_jumps(&mut function, layout.iter().copied());
    repair::repair(&mut function);
    function
}

/// Every edit that is kept makes this smaller, so a reduction ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size {
    undefined: usize,
    instructions: usize,
    blocks: usize,
    edges: usize,
    operands: usize,
    /// All that a reader has to look at besides.
    ornaments: usize,
    immediate_bits: u32,
}

impl Size {
    pub fn of(function: &Function) -> Self {
        let mut size = Size { blocks: function.layout.len(), ..Size::default() };
        for &block in &function.layout {
            size.edges += function[block].successors.len();
            size.ornaments += function[block].successors.iter().filter(|edge| edge.probability.is_some()).count();
        }
        size.ornaments += function.slots.values().filter(|slot| !slot.is_removed).count()
            + function.constants.len()
            + usize::from(function.header.line() > 0);
        for inst in function.code() {
            let immediates = function.operands(inst).iter().filter_map(Operand::imm);
            size.undefined += usize::from(function[inst].opcode == Opcode::IMPLICIT_DEF);
            size.instructions += 1;
            size.operands += function.operands(inst).len();
            size.ornaments += ornaments(function, inst);
            size.ornaments += function.registers(inst).filter(|it| it.flags.contains(RegFlags::KILLED)).count();
            size.immediate_bits +=
                immediates.map(|value| u64::BITS - value.unsigned_abs().leading_zeros()).sum::<u32>();
        }
        size
    }
}

/// What [`Edit::Plain`] takes from an instruction.
fn ornaments(function: &Function, inst: Inst) -> usize {
    let states = function.memory(inst).iter().filter(|access| {
        let is_spill =
            matches!(access.pointee, Pointee::Stack(slot) if function[slot].kind == spillcheck_mir::SlotKind::Spill);
        !is_spill && details::plain_access(access) != spillcheck_mir::MemOperand { text: None, ..**access }
    });
    let flags = function[inst].flags - details::NEEDED_FLAGS;
    states.count() + usize::from(flags != InstFlags::empty()) + usize::from(function[inst].trailer.is_some())
}
