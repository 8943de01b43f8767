//! Edits of control flow.

use rustc_hash::FxHashSet;
use smallvec::smallvec;
use spillcheck_mir::cfg::Cfg;
use spillcheck_mir::semantics::Role;
use spillcheck_mir::{Block, Function, Inst, Opcode, Operand, Successor, Traits};

use super::guard::Seen;
use super::repair;

/// Which successor of a branch stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    /// The only one that it went to, which cuts the blocks that did not run.
    OnlyTaken,
    /// The one that it went to last, which makes a loop run once.
    LastTaken,
    Nth(usize),
}

impl Choice {
    pub fn successor(self, function: &Function, block: Block, seen: &Seen) -> Option<Block> {
        let chosen = match self {
            Choice::OnlyTaken => seen.exits.get(&block).filter(|exit| !exit.1 && seen.has_witness)?.0,
            Choice::LastTaken => seen.exits.get(&block).filter(|exit| exit.1)?.0,
            Choice::Nth(index) => function.successors(block).nth(index)?,
        };
        (function.successors(block).len() > 1).then_some(chosen)
    }
}

pub fn fold(function: &mut Function, blocks: impl Iterator<Item = Block>, choice: Choice, seen: &Seen) {
    for block in blocks {
        if let Some(kept) = choice.successor(function, block, seen) {
            jump_to(function, block, kept);
        }
    }
    drop_unreachable(function);
}

fn jump_to(function: &mut Function, block: Block, to: Block) {
    let (end, jump) = (function.first_terminator(block), function.new_jump(to));
    function[block].insts.splice(end.., [jump]);
    function[block].successors = smallvec![Successor { block: to, probability: None }];
}

/// Also drops what PHIs and jump tables say of edges that are gone.
pub fn drop_unreachable(function: &mut Function) {
    let mut cfg = Cfg::default();
    cfg.compute(function);
    function.layout.retain(|&block| cfg.is_reachable(block));
    for block in function.layout.clone() {
        for phi in phis(function, block) {
            let operands = function.operands(phi);
            let is_edge = |from: Block| cfg.is_reachable(from) && cfg.successors(from).contains(&block);
            let pairs = operands[1..].chunks(2).filter(|pair| pair[1].block().is_some_and(is_edge));
            let kept: Vec<Operand> = operands[..1].iter().chain(pairs.flatten()).copied().collect();
            if kept.len() < operands.len() {
                function.set_operands(phi, &kept);
            }
        }
    }
    if let Some(&last) = function.layout.last() {
        let entries = function.jump_tables.tables.iter_mut().flatten();
        entries.filter(|entry| !cfg.is_reachable(**entry)).for_each(|entry| *entry = last);
    }
}

fn phis(function: &Function, block: Block) -> Vec<Inst> {
    function[block].insts.iter().copied().take_while(|&inst| function[inst].opcode == Opcode::PHI).collect()
}

/// Turns each PHI into a copy of its value from the first predecessor that `is_chosen`.
fn resolve_phis(function: &mut Function, block: Block, is_chosen: impl Fn(Block) -> bool) {
    for phi in phis(function, block) {
        let operands = function.operands(phi);
        if let Some(pair) = operands[1..].chunks(2).find(|pair| pair[1].block().is_some_and(&is_chosen)) {
            let copy = [operands[0], pair[0]];
            function.set_operands(phi, &copy);
            function[phi].opcode = Opcode::COPY;
        }
    }
}

/// Reverse postorder has a def before each use that it reaches, so the blocks can run in that order.
pub fn straighten(function: &mut Function) -> Option<()> {
    let mut cfg = Cfg::default();
    cfg.compute(function);
    let (&entry, _) = cfg.reverse_postorder().split_first().filter(|_| function.layout.len() > 1)?;
    let exit = function.code().find(|&inst| function.has(inst, Traits::RETURN) && !function.has(inst, Traits::CALL))?;
    let mut insts = Vec::new();
    for &block in cfg.reverse_postorder() {
        resolve_phis(function, block, |from| cfg.position(from) < cfg.position(block));
        insts.extend(&function[block].insts[..function.first_terminator(block)]);
    }
    insts.push(exit);
    function[entry].insts = insts;
    function[entry].successors.clear();
    drop_unreachable(function);
    Some(())
}

/// The one successor of a block that ends in a plain jump or in nothing.
fn only_successor(function: &Function, block: Block) -> Option<Block> {
    let is_jump = |&inst: &Inst| function.opcode(inst).model.is_some_and(|model| model.role == Role::Jump);
    let [Successor { block: next, .. }] = function[block].successors[..] else { return None };
    (next != block && function[block].insts[function.first_terminator(block)..].iter().all(is_jump)).then_some(next)
}

pub fn merge(function: &mut Function, blocks: impl Iterator<Item = Block>) {
    let mut cfg = Cfg::default();
    cfg.compute(function);
    let mut predecessors: Vec<Vec<Block>> = function.blocks.keys().map(|it| cfg.predecessors(it).to_vec()).collect();
    let in_tables: FxHashSet<Block> = function.jump_tables.tables.iter().flatten().copied().collect();
    let made_explicit = add_jumps(function);
    for block in blocks {
        let data = &function[block];
        let is_fixed = data.address_taken.is_some() || data.is_landing_pad || block == function.layout[0];
        let [from] = predecessors[block.as_u32() as usize][..] else { continue };
        let is_empty = function.first_terminator(block) == 0 && !in_tables.contains(&block);
        let is_new_edge = |next: &Block| function.successors(from).all(|other| other != *next);
        if is_fixed || from == block {
            continue;
        } else if only_successor(function, from).is_some() {
            resolve_phis(function, block, |_| true);
            let (end, insts) = (function.first_terminator(from), std::mem::take(&mut function[block].insts));
            function[from].insts.splice(end.., insts);
            function[from].successors = function[block].successors.clone();
        } else if let Some(next) = only_successor(function, block).filter(|next| is_empty && is_new_edge(next)) {
            function[from].successors.iter_mut().filter(|edge| edge.block == block).for_each(|edge| edge.block = next);
            for index in function.first_terminator(from)..function[from].insts.len() {
                function.replace_block_operand(function[from].insts[index], block, next);
            }
        } else {
            continue;
        }
        for next in std::mem::take(&mut function[block].successors).into_iter().map(|edge| edge.block) {
            predecessors[next.as_u32() as usize].iter_mut().filter(|it| **it == block).for_each(|it| *it = from);
            phis(function, next).into_iter().for_each(|phi| function.replace_block_operand(phi, block, from));
        }
    }
    drop_unreachable(function);
    let layout = function.layout.clone().into_iter();
    let had_no_jump: Vec<Block> =
        layout.filter(|&block| function[block].insts.last().is_some_and(|last| made_explicit.contains(last))).collect();
    drop_jumps(function, had_no_jump.into_iter());
}

/// Ends each block that falls through with a jump, so that blocks can go without changing where others lead.
fn add_jumps(function: &mut Function) -> FxHashSet<Inst> {
    let mut jumps = FxHashSet::default();
    for pair in function.layout.clone().windows(2) {
        if function.falls_through(pair[0]) && function.successors(pair[0]).any(|next| next == pair[1]) {
            let jump = function.new_jump(pair[1]);
            function[pair[0]].insts.push(jump);
            jumps.insert(jump);
        }
    }
    jumps
}

pub fn drop_jumps(function: &mut Function, blocks: impl Iterator<Item = Block>) {
    let chosen: FxHashSet<Block> = blocks.collect();
    for pair in function.layout.clone().windows(2).filter(|pair| chosen.contains(&pair[0])) {
        let goes_to_next = |&inst: &Inst| {
            repair::role(function, inst) == Some(Role::Jump)
                && function.operands(inst).contains(&Operand::Block(pair[1]))
        };
        if function[pair[0]].insts.last().is_some_and(goes_to_next) {
            function[pair[0]].insts.pop();
        }
    }
}
