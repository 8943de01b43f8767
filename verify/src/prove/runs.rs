//! Cuts a program into runs: straight lines of operations from a join or a decision to the next one.
//!
//! A run goes on through a jump to a block that has no other way in, so where a pass cut or joined blocks makes no
//! difference to the runs.

use std::ops::Range;

use cranelift_entity::{EntityRef, PrimaryMap, entity_impl};
use spillcheck_mir::Block;
use spillcheck_mir::lower::{EdgeId, EventKind, Lowered, Op, Program};

use super::{Place, widen};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RunId(u32);
entity_impl!(RunId, "run");

#[derive(Clone, Debug)]
pub enum Piece {
    Ops(Range<u32>),
    Moves(EdgeId),
}

#[derive(Clone, Debug)]
pub enum Ending {
    Jump(RunId),
    Branch {
        taken: RunId,
        other: RunId,
    },
    /// A range of [`Runs::targets`].
    Indirect(Range<u32>),
    Exit,
    Unreachable,
}

#[derive(Clone, Debug)]
pub struct Run {
    pieces: Range<u32>,
    pub ending: Ending,
    /// The index of its last operation.
    pub last: u32,
    /// How many stores, ordered accesses, traps and ordered events it has.
    pub effects: u32,
    /// How many edges lead to it.
    pub entries: u32,
}

impl Run {
    /// Where it leads, if nothing in it can be observed and it decides nothing.
    pub fn silent_jump(&self) -> Option<RunId> {
        if let (Ending::Jump(next), 0) = (&self.ending, self.effects) { Some(next).copied() } else { None }
    }
}

#[derive(Clone, Copy)]
enum Start {
    Op(u32),
    /// The moves of an edge that a branch takes.
    Edge {
        edge: EdgeId,
        branch: u32,
    },
}

#[derive(Default)]
pub struct Runs {
    pub runs: PrimaryMap<RunId, Run>,
    pieces: Vec<Piece>,
    /// The successors of indirect jumps, with the block that each one names.
    targets: Vec<(Block, RunId)>,
    /// For each block, how many edges of reachable blocks lead to it. The way into the function counts as one.
    entries: Vec<u32>,
    run_of_block: Vec<Option<RunId>>,
    /// Where each run starts, and how many edges lead there.
    starts: Vec<(Start, u32)>,
    blocks_to_visit: Vec<Block>,
}

impl Runs {
    pub const ENTRY: RunId = RunId(0);

    pub fn compute(&mut self, program: &Program, entry: Block) {
        self.count_entries(program, entry);
        self.runs.clear();
        self.pieces.clear();
        self.targets.clear();
        self.starts.clear();
        self.run_of_block.clear();
        self.run_of_block.resize(program.blocks.len(), None);
        self.at_block(program, entry);
        while let Some(&(start, entries)) = self.starts.get(self.runs.len()) {
            let run = self.trace(program, start, entries);
            self.runs.push(run);
        }
    }

    pub fn pieces(&self, run: RunId) -> &[Piece] {
        &self.pieces[widen(&self.runs[run].pieces)]
    }

    pub fn targets(&self, range: &Range<u32>) -> &[(Block, RunId)] {
        &self.targets[widen(range)]
    }

    /// The run where something is next observed or decided, unless that is far away.
    pub fn next_loud(&self, run: RunId) -> &Run {
        let chain = std::iter::successors(Some(run), |&run| self.runs[run].silent_jump());
        &self.runs[chain.take(16).last().unwrap_or(run)]
    }

    fn count_entries(&mut self, program: &Program, entry: Block) {
        self.entries.clear();
        self.entries.resize(program.blocks.len(), 0);
        self.entries[entry.index()] = 1;
        self.blocks_to_visit.push(entry);
        while let Some(block) = self.blocks_to_visit.pop() {
            for op in &program.ops[program.block(block)] {
                let (first, count) = match *op {
                    Op::Branch { edge, .. } | Op::Jump(edge) => (edge, 1),
                    Op::Indirect { first, count, .. } => (first, count),
                    _ => continue,
                };
                for edge in edges(first, count) {
                    let to = program.edges[edge].to;
                    self.entries[to.index()] += 1;
                    if self.entries[to.index()] == 1 {
                        self.blocks_to_visit.push(to);
                    }
                }
            }
        }
    }

    fn start(&mut self, start: Start, entries: u32) -> RunId {
        self.starts.push((start, entries));
        RunId::new(self.starts.len() - 1)
    }

    fn at_block(&mut self, program: &Program, block: Block) -> RunId {
        let index = block.index();
        let known = self.run_of_block[index];
        let run = known.unwrap_or_else(|| self.start(Start::Op(program.blocks[index].start), self.entries[index]));
        self.run_of_block[index] = Some(run);
        run
    }

    fn along(&mut self, program: &Program, edge: EdgeId, branch: u32) -> RunId {
        if program.moves(edge).is_empty() {
            self.at_block(program, program.edges[edge].to)
        } else {
            self.start(Start::Edge { edge, branch }, 1)
        }
    }

    fn trace(&mut self, program: &Program, mut start: Start, entries: u32) -> Run {
        let first_piece = self.pieces.len() as u32;
        let mut effects = 0;
        let (ending, last) = loop {
            let first = match start {
                Start::Op(first) => first,
                Start::Edge { edge, branch } => {
                    if !program.moves(edge).is_empty() {
                        self.pieces.push(Piece::Moves(edge));
                    }
                    let to = program.edges[edge].to;
                    if self.entries[to.index()] > 1 {
                        break (Ending::Jump(self.at_block(program, to)), branch);
                    }
                    program.blocks[to.index()].start
                }
            };
            let last = last_of_line(program, first, &mut effects);
            self.pieces.push(Piece::Ops(first..last + 1));
            let ending = match program.ops[last as usize] {
                Op::Jump(edge) => {
                    start = Start::Edge { edge, branch: last };
                    continue;
                }
                Op::Branch { edge, .. } => {
                    Ending::Branch { taken: self.along(program, edge, last), other: self.past(program, last) }
                }
                Op::Indirect { first, count, .. } => {
                    let start = self.targets.len() as u32;
                    for edge in edges(first, count) {
                        let run = self.along(program, edge, last);
                        self.targets.push((program.edges[edge].to, run));
                    }
                    Ending::Indirect(start..self.targets.len() as u32)
                }
                Op::Event(_) => Ending::Exit,
                _ => Ending::Unreachable,
            };
            break (ending, last);
        };
        Run { pieces: first_piece..self.pieces.len() as u32, ending, last, effects, entries }
    }

    /// The run that follows a branch that is not taken.
    fn past(&mut self, program: &Program, branch: u32) -> RunId {
        match program.ops[branch as usize + 1] {
            Op::Jump(edge) => self.along(program, edge, branch + 1),
            _ => self.start(Start::Op(branch + 1), 1),
        }
    }
}

fn edges(first: EdgeId, count: u32) -> impl Iterator<Item = EdgeId> {
    (first.index()..first.index() + count as usize).map(EdgeId::new)
}

/// The first operation from `first` on that may not go on to the next. Adds the effects up to there to `effects`.
fn last_of_line(program: &Program, first: u32, effects: &mut u32) -> u32 {
    let length = program.ops[first as usize..].iter().position(|op| match *op {
        Op::Compute { .. } | Op::Load { ordered: false, .. } => false,
        Op::Load { .. } | Op::Store { .. } | Op::TrapIf { .. } => {
            *effects += 1;
            false
        }
        Op::Event(event) => {
            let kind = program.events[event].kind;
            *effects += u32::from(!matches!(kind, EventKind::Pure | EventKind::Reads) || program.events[event].raises);
            kind == EventKind::Exit
        }
        Op::Branch { .. } | Op::Jump(_) | Op::Indirect { .. } | Op::Unreachable => true,
    });
    first + length.expect("the last operation of a block never goes on") as u32
}

/// The block and the instruction of an operation.
pub fn place_of(side: Lowered, op: u32) -> Place {
    let block = side.program.blocks.iter().position(|ops| ops.contains(&op)).unwrap_or(0);
    Place { block: Block::new(block), inst: side.program.origins.get(op as usize).copied().flatten() }
}
