//! Physical registers along control flow: reads of what is not defined, or of what a mark has declared dead.
//!
//! As in LLVM, a read is fine if any part of the register is live, since a tuple may be partly undefined.

use cranelift_entity::EntityRef;

use super::{Violation, ViolationKind as Kind};
use crate::cfg::{Cfg, refill};
use crate::target::CellSet;
use crate::{Block, Function, Inst, InstFlags, Opcode, Operand, PhysReg, Reg, RegFlags, Traits};

/// Each block must define what it reads, or list it as live-in.
pub(super) fn check_defs(function: &Function) -> Result<(), Violation> {
    // After the prologue, callee-saved registers are live without being listed.
    if !function.tracks_liveness || function.has_prologue {
        return Ok(());
    }
    let (target, reserved) = (function.target, function.reserved().avoided);
    for &block in &function.layout {
        let mut defined = function[block].live_ins.iter().fold(reserved, |all, &reg| all.union(&target[reg].cells));
        for &inst in &function[block].insts {
            let (mut written, mut mask) = (CellSet::default(), None);
            for (index, operand) in function.operands(inst).iter().enumerate() {
                match *operand {
                    Operand::Mask(clobbers) => mask = Some(clobbers),
                    Operand::Reg(operand) => match operand.reg {
                        Reg::Phys(reg) if operand.is_def() => written = written.union(&target[reg].cells),
                        Reg::Phys(reg)
                            if operand.reads()
                                && !target[reg].cells.intersects(&defined)
                                && is_real_read(function, inst, reg) =>
                        {
                            return Err(Violation::at(Kind::Undefined, block, inst, index));
                        }
                        _ => {}
                    },
                    _ => {}
                }
            }
            if let Some(mask) = mask {
                defined = defined.without(&target[mask].clobbered).union(&reserved);
            }
            defined = defined.union(&written);
        }
    }
    Ok(())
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
    fn violation(&self, cells: &CellSet) -> Option<Kind> {
        let kind = || if cells.intersects(&self.dead) { Kind::FalseDead } else { Kind::FalseKill };
        cells.without(&self.all).is_empty().then(kind)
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
            let kind = self.blocks[block.index()].at_entry.violation(&function.target[reg].cells);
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
            let [mut killed, mut dead, mut live, mut clobbered] = [CellSet::default(); 4];
            let mut has_effect = false;
            for (index, operand) in function.operands(inst).iter().enumerate() {
                if let Operand::Mask(mask) = *operand {
                    (clobbered, has_effect) = (target[mask].clobbered, true);
                }
                let Some((operand, reg)) = operand.reg().and_then(|operand| Some((operand, operand.reg.phys()?)))
                else {
                    continue;
                };
                let cells = &target[reg].cells;
                has_effect = true;
                if operand.is_def() {
                    let set = if operand.flags.contains(RegFlags::DEAD) { &mut dead } else { &mut live };
                    *set = set.union(cells);
                } else if operand.reads() {
                    if let Some(kind) = gone.violation(cells).filter(|_| is_real_read(function, inst, reg)) {
                        found.push(Violation::at(kind, block, inst, index));
                    } else if !cells.intersects(&known) {
                        self.exposed.push((block, inst, index, reg));
                        known = known.union(cells);
                    }
                    if operand.flags.contains(RegFlags::KILLED) {
                        killed = killed.union(cells);
                    }
                }
            }
            if has_effect {
                let changed = dead.union(&live).union(&clobbered);
                (written, known) = (written.union(&changed), known.union(&changed));
                gone = Gone { all: gone.all.without(&changed), dead: gone.dead.without(&changed) };
                if !is_bundled(position) && !is_bundled(position + 1) {
                    // A live def of the same cell overrides `dead`, as in `dead $w0 = ..., implicit-def $x0`.
                    let dead = dead.without(&live).without(reserved);
                    let killed = killed.without(&changed).without(reserved);
                    gone = Gone { all: gone.all.union(&killed).union(&dead), dead: gone.dead.union(&dead) };
                }
            }
        }
        self.blocks[block.index()] = Summary { at_entry: Gone::default(), at_exit: gone, written };
    }
}
