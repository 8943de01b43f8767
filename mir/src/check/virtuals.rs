//! Virtual registers along control flow: reads of what is not defined, or of what a mark has declared dead.
//!
//! One scan notes how each block leaves the registers that it mentions. Then a walk goes up from each read whose value
//! comes from another block, so the work is the size of the live ranges, not blocks times registers.

use cranelift_entity::EntityRef;

use super::{Violation, ViolationKind as Kind};
use crate::cfg::{Cfg, Lists, refill};
use crate::{Block, Function, Inst, InstFlags, Opcode, RegFlags, VReg};

/// What reading a register would be, after its last def or kill. `None` is a good read.
type State = Option<Kind>;

#[derive(Clone, Copy)]
enum Note {
    Leaves(Block, State),
    /// The operand reads the value that `start` begins with, or for a PHI, that it ends with.
    Reads {
        start: Block,
        block: Block,
        inst: Inst,
        index: u32,
    },
}

#[derive(Default)]
pub(super) struct Flow {
    is_followed: Vec<bool>,
    /// By register: the block that last defined or killed it, and the note of that.
    latest: Vec<Option<(Block, u32)>>,
    notes: Vec<(usize, Note)>,
    by_register: Lists<Note>,
    /// By block: the last register that it was found to leave in some state, and the last that a walk came up to it
    /// for.
    leaves: Vec<Option<(VReg, State)>>,
    visited: Vec<Option<VReg>>,
    pending: Vec<Block>,
}

impl Flow {
    pub fn check_defs(&mut self, function: &Function, cfg: &Cfg) -> Result<(), Violation> {
        refill(&mut self.is_followed, function.vregs.len(), true);
        let mut found = Vec::new();
        self.scan(function, cfg, RegFlags::empty(), &mut found);
        self.walk(function, cfg, Some(Kind::Undefined), &mut found);
        found.first().copied().map_or(Ok(()), Err)
    }

    pub fn check_marks(&mut self, function: &Function, cfg: &Cfg, found: &mut Vec<Violation>) {
        let marks = RegFlags::DEAD | RegFlags::KILLED;
        refill(&mut self.is_followed, function.vregs.len(), false);
        let mut has_marks = false;
        for operand in function.code().flat_map(|inst| function.registers(inst)) {
            if let Some(reg) = operand.reg.virt().filter(|_| operand.flags.intersects(marks)) {
                (self.is_followed[reg.index()], has_marks) = (true, true);
            }
        }
        if has_marks {
            self.scan(function, cfg, marks, found);
            self.walk(function, cfg, None, found);
        }
    }

    fn scan(&mut self, function: &Function, cfg: &Cfg, marks: RegFlags, found: &mut Vec<Violation>) {
        refill(&mut self.latest, function.vregs.len(), None);
        self.notes.clear();
        for &block in cfg.reverse_postorder() {
            for &inst in &function[block].insts {
                self.note_reads(function, block, inst, found);
                let data = &function[inst];
                let has_own_marks = data.opcode != Opcode::BUNDLE && !data.flags.contains(InstFlags::BUNDLED);
                let marks = if has_own_marks { marks } else { RegFlags::empty() };
                let registers = function.registers(inst).filter_map(|operand| Some((operand, operand.reg.virt()?)));
                // Kills come first and live defs last, since a later one overrides. A dead part says nothing of the
                // rest.
                for (operand, reg) in registers.clone().filter(|(operand, _)| operand.flags.intersects(marks)) {
                    match operand.is_def() {
                        true if operand.sub.is_none() => self.leave(reg, block, Some(Kind::FalseDead)),
                        false if data.opcode != Opcode::PHI && operand.reads() => {
                            self.leave(reg, block, Some(Kind::FalseKill))
                        }
                        _ => {}
                    }
                }
                for (operand, reg) in registers.filter(|(operand, _)| operand.is_def()) {
                    if operand.sub.is_some() || !operand.flags.intersects(marks) {
                        self.leave(reg, block, None);
                    }
                }
            }
        }
    }

    fn note_reads(&mut self, function: &Function, block: Block, inst: Inst, found: &mut Vec<Violation>) {
        let operands = function.operands(inst);
        for (index, operand) in operands.iter().enumerate() {
            let Some(reg) = operand.reg().filter(|operand| operand.reads()).and_then(|operand| operand.reg.virt())
            else {
                continue;
            };
            if !self.is_followed[reg.index()] {
                continue;
            }
            let from =
                operands.get(index + 1).filter(|_| function[inst].opcode == Opcode::PHI).and_then(|next| next.block());
            match self.latest[reg.index()].filter(|latest| latest.0 == block && from.is_none()) {
                Some((_, note)) => {
                    if let Note::Leaves(_, Some(kind)) = self.notes[note as usize].1 {
                        found.push(Violation::at(kind, block, inst, index));
                    }
                }
                None => {
                    let read = Note::Reads { start: from.unwrap_or(block), block, inst, index: index as u32 };
                    self.notes.push((reg.index(), read));
                }
            }
        }
    }

    fn leave(&mut self, reg: VReg, block: Block, state: State) {
        let note = (reg.index(), Note::Leaves(block, state));
        match self.latest[reg.index()] {
            _ if !self.is_followed[reg.index()] => {}
            Some((home, at)) if home == block => self.notes[at as usize] = note,
            _ => {
                self.latest[reg.index()] = Some((block, self.notes.len() as u32));
                self.notes.push(note);
            }
        }
    }

    /// `at_entry` is what it is to read a register that nothing has mentioned since the function began.
    fn walk(&mut self, function: &Function, cfg: &Cfg, at_entry: State, found: &mut Vec<Violation>) {
        let mut by_register = std::mem::take(&mut self.by_register);
        by_register.fill(function.vregs.len(), self.notes.iter().copied());
        refill(&mut self.leaves, function.blocks.len(), None);
        refill(&mut self.visited, function.blocks.len(), None);
        for reg in function.vregs.keys() {
            let notes = by_register.get(reg.index()).iter();
            for note in notes.clone() {
                if let Note::Leaves(block, state) = *note {
                    self.leaves[block.index()] = Some((reg, state));
                }
            }
            for note in notes {
                let Note::Reads { start, block, inst, index } = *note else { continue };
                let is_phi = function[inst].opcode == Opcode::PHI;
                self.pending.clear();
                self.pending.extend_from_slice(if is_phi {
                    std::slice::from_ref(&start)
                } else {
                    cfg.predecessors(start)
                });
                let starts_at_entry = at_entry.filter(|_| !is_phi && start == function.layout[0]);
                if let Some(kind) = starts_at_entry.or_else(|| self.climb(function, cfg, reg, at_entry)) {
                    found.push(Violation::at(kind, block, inst, index as usize));
                    break;
                }
            }
        }
        self.by_register = by_register;
    }

    /// The first bad state in which a pending block, or one above it, leaves the register.
    fn climb(&mut self, function: &Function, cfg: &Cfg, reg: VReg, at_entry: State) -> State {
        while let Some(block) = self.pending.pop() {
            if self.visited[block.index()].replace(reg) == Some(reg) {
                continue;
            }
            match self.leaves[block.index()] {
                Some((left, state)) if left == reg && state.is_some() => return state,
                Some((left, _)) if left == reg => {}
                _ if block == function.layout[0] && at_entry.is_some() => return at_entry,
                _ => self.pending.extend_from_slice(cfg.predecessors(block)),
            }
        }
        None
    }
}
