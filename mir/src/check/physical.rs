//! Physical registers along control flow: reads of what is not defined, or of what a mark has declared dead.
//!
//! As in LLVM, a read is fine if any part of the register is live, since a tuple may be partly undefined.

use cranelift_entity::EntityRef;

use super::{Violation, ViolationKind as Kind};
use crate::cfg::{Cfg, refill};
use crate::target::{CellSet, RegData};
use crate::{
    Block, Cell, Function, Inst, InstFlags, Mask, Opcode, Operand, PhysReg, Reg, RegFlags, RegOperand, Traits,
};

/// Each block must define what it reads, or list it as live-in.
pub(super) fn check_defs(function: &Function, written: &mut Written) -> Result<(), Violation> {
    // After the prologue, callee-saved registers are live without being listed.
    if !function.tracks_liveness || function.has_prologue {
        return Ok(());
    }
    let (target, reserved) = (function.target, function.reserved().avoided);
    let mut first = None;
    for &block in &function.layout {
        let mut defined = reserved;
        function[block].live_ins.iter().flat_map(|&reg| target[reg].each_cell()).for_each(|cell| defined.insert(cell));
        for &inst in &function[block].insts {
            let mask = written.collect(function, inst, |index, reg, _| {
                let is_undefined = !target[reg].is_partly_in(&defined) && is_real_read(function, inst, reg);
                first = first.or(is_undefined.then(|| Violation::at(Kind::Undefined, block, inst, index)));
            });
            if let Some(mask) = mask {
                defined = defined.without(&target[mask].clobbered).union(&reserved);
            }
            written.0.iter().for_each(|&(cell, _)| defined.insert(cell));
        }
    }
    first.map_or(Ok(()), Err)
}

/// The cells that one instruction writes, each with whether its def is marked `dead`.
#[derive(Default)]
pub(super) struct Written(Vec<(Cell, bool)>);

impl Written {
    /// Passes each physical register that is read to `read`, with its operand's index, and returns the call mask.
    #[inline]
    fn collect(
        &mut self,
        function: &Function,
        inst: Inst,
        mut read: impl FnMut(usize, PhysReg, RegFlags),
    ) -> Option<Mask> {
        let mut mask = None;
        self.0.clear();
        for (index, operand) in function.operands(inst).iter().enumerate() {
            match *operand {
                Operand::Reg(operand @ RegOperand { reg: Reg::Phys(reg), flags, .. }) => {
                    if operand.is_def() {
                        for cell in function.target[reg].each_cell() {
                            self.0.push((cell, flags.contains(RegFlags::DEAD)));
                        }
                    } else if operand.reads() {
                        read(index, reg, flags);
                    }
                }
                Operand::Mask(clobbers) => mask = Some(clobbers),
                _ => {}
            }
        }
        mask
    }
}

/// An implicit use of a wider register answers for its parts, and a bundle's members run at once.
#[cold]
fn is_real_read(function: &Function, inst: Inst, reg: PhysReg) -> bool {
    let cells = &function.target[reg].cells;
    let is_wider = |other: PhysReg| {
        cells.without(&function.target[other].cells).is_empty() && *cells != function.target[other].cells
    };
    let mut implicit_uses = function.registers(inst).filter(|operand| operand.is_implicit() && !operand.is_def());
    !cells.is_empty()
        && !function[inst].flags.contains(InstFlags::BUNDLED)
        && function[inst].opcode != Opcode::BUNDLE
        && !function.has(inst, Traits::DEBUG)
        && !implicit_uses.any(|operand| operand.reg.phys().is_some_and(is_wider))
}

/// The cells whose last mention had a mark.
#[derive(Clone, Copy, Default, PartialEq)]
struct Gone {
    all: CellSet,
    /// Those of `all` where the mark was `dead`.
    dead: CellSet,
}

impl Gone {
    #[inline]
    fn violation(&self, reg: &RegData) -> Option<Kind> {
        let kind = || if reg.is_partly_in(&self.dead) { Kind::FalseDead } else { Kind::FalseKill };
        reg.each_cell().all(|cell| self.all.contains(cell)).then(kind)
    }

    /// With what was gone at the start of a block added to what is gone at its end.
    fn with(&self, earlier: &Gone, written: &CellSet) -> Gone {
        Gone {
            all: self.all.union(&earlier.all.without(written)),
            dead: self.dead.union(&earlier.dead.without(written)),
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Summary {
    at_entry: Gone,
    at_exit: Gone,
    written: CellSet,
}

#[derive(Default)]
pub(super) struct Marks {
    blocks: Vec<Summary>,
    /// The first read in each block of each register that comes from before the block.
    exposed: Vec<(Block, Inst, usize, PhysReg)>,
    written: Written,
    killed: Vec<PhysReg>,
}

impl Marks {
    pub fn check(&mut self, function: &Function, cfg: &Cfg, reserved: &CellSet, found: &mut Vec<Violation>) {
        refill(&mut self.blocks, function.blocks.len(), Summary::default());
        self.exposed.clear();
        for &block in cfg.reverse_postorder() {
            self.scan(function, block, reserved, found);
        }
        let mut has_changed = self.exposed.iter().any(|read| !cfg.predecessors(read.0).is_empty());
        while std::mem::take(&mut has_changed) {
            for &block in cfg.reverse_postorder() {
                // The unwinder sets the registers that a landing pad reads.
                let above = cfg.predecessors(block).iter().filter(|_| !function[block].is_landing_pad);
                let at_entry = above.fold(Gone::default(), |all, from| {
                    all.with(&self.blocks[from.index()].at_exit, &CellSet::default())
                });
                let summary = &mut self.blocks[block.index()];
                let at_exit = summary.at_exit.with(&at_entry, &summary.written);
                has_changed |= at_exit != summary.at_exit;
                (summary.at_entry, summary.at_exit) = (at_entry, at_exit);
            }
        }
        for &(block, inst, index, reg) in &self.exposed {
            let kind = self.blocks[block.index()].at_entry.violation(&function.target[reg]);
            found.extend(
                kind.filter(|_| is_real_read(function, inst, reg)).map(|kind| Violation::at(kind, block, inst, index)),
            );
        }
    }

    fn scan(&mut self, function: &Function, block: Block, reserved: &CellSet, found: &mut Vec<Violation>) {
        let (target, insts) = (function.target, &function[block].insts);
        let (mut gone, mut written, mut known) = (Gone::default(), CellSet::default(), *reserved);
        let is_bundled =
            |at: usize| insts.get(at).is_some_and(|&inst| function[inst].flags.contains(InstFlags::BUNDLED));
        for (position, &inst) in insts.iter().enumerate() {
            let mask = self.written.collect(function, inst, |index, reg, flags| {
                if let Some(kind) = gone.violation(&target[reg]).filter(|_| is_real_read(function, inst, reg)) {
                    found.push(Violation::at(kind, block, inst, index));
                } else if !target[reg].is_partly_in(&known) {
                    self.exposed.push((block, inst, index, reg));
                    target[reg].each_cell().for_each(|cell| known.insert(cell));
                }
                if flags.contains(RegFlags::KILLED) {
                    self.killed.push(reg);
                }
            });
            let can_go = |cell| !reserved.contains(cell) && !is_bundled(position) && !is_bundled(position + 1);
            while let Some(reg) = self.killed.pop() {
                target[reg].each_cell().filter(|&cell| can_go(cell)).for_each(|cell| gone.all.insert(cell));
            }
            if let Some(clobbered) = mask.map(|mask| &target[mask].clobbered) {
                (written, known) = (written.union(clobbered), known.union(clobbered));
                gone = Gone { all: gone.all.without(clobbered), dead: gone.dead.without(clobbered) };
            }
            for &(cell, is_dead) in &self.written.0 {
                written.insert(cell);
                known.insert(cell);
                // A live def of the same cell overrides `dead`, as in `dead $w0 = ..., implicit-def $x0`.
                if is_dead && can_go(cell) && !self.written.0.contains(&(cell, false)) {
                    gone.all.insert(cell);
                    gone.dead.insert(cell);
                } else {
                    gone.all.remove(cell);
                    gone.dead.remove(cell);
                }
            }
        }
        self.blocks[block.index()] = Summary { at_entry: Gone::default(), at_exit: gone, written };
    }
}
