//! What each value of a run was computed from, back to the values of its input.

use rustc_hash::{FxHashMap, FxHashSet};
use spillcheck_interp::{Source, Step};
use spillcheck_mir::cfg::refill;
use spillcheck_mir::lower::{EdgeId, Op, Program};
use spillcheck_mir::{Cell, EntityRef};

/// A slice is cut off at this many values: those further back have little to do with the result.
const LARGEST_SLICE: usize = 96;

#[derive(Clone, Copy)]
pub(super) enum Node {
    /// An index into [`Provenance::sources`], and the operation that first used it, unless it is a register.
    Source(usize, Option<usize>),
    /// An operation and the nodes of its arguments. A load's are its base, its offset and what was stored there.
    Step(Step, [Option<u32>; 3]),
}

#[derive(Default)]
pub(super) struct Provenance {
    pub nodes: Vec<Node>,
    /// The values of the input, in the order of their first use.
    pub sources: Vec<(Source, u64)>,
    /// The node behind each cell, and behind the value at each address.
    cells: Vec<Option<u32>>,
    memory: FxHashMap<u64, u32>,
    /// The registers that have a value but have not been read.
    unread: FxHashMap<Cell, (Source, u64)>,
    /// The value that was just chosen for a load or a call.
    chosen: Option<u32>,
}

impl Provenance {
    pub fn start(&mut self, program: &Program, registers: impl Iterator<Item = (Cell, (Source, u64))>) {
        self.nodes.clear();
        self.sources.clear();
        self.memory.clear();
        self.unread.clear();
        self.unread.extend(registers);
        self.chosen = None;
        refill(&mut self.cells, program.cell_count(), None);
    }

    fn push(&mut self, node: Node) -> u32 {
        self.nodes.push(node);
        self.nodes.len() as u32 - 1
    }

    fn push_source(&mut self, source: (Source, u64), op: Option<usize>) -> u32 {
        self.sources.push(source);
        self.push(Node::Source(self.sources.len() - 1, op))
    }

    pub fn choose(&mut self, op: usize, source: Source, value: u64) {
        self.chosen = Some(self.push_source((source, value), Some(op)));
    }

    fn read(&mut self, program: &Program, cell: Cell) -> Option<u32> {
        if self.cells[cell.index()].is_none()
            && cell.as_u32() < program.temporaries.start
            && let Some(source) = self.unread.remove(&cell)
        {
            self.cells[cell.index()] = Some(self.push_source(source, None));
        }
        self.cells[cell.index()]
    }

    pub fn step(&mut self, program: &Program, step: Step) {
        let (dst, inputs) = match program.ops[step.op] {
            Op::Compute { dst, args, .. } => (Some(dst), args.map(|cell| self.read(program, cell))),
            Op::Load { dst, base, offset, .. } => {
                if let Some(chosen) = self.chosen.take() {
                    self.memory.insert(step.address(), chosen);
                }
                (
                    Some(dst),
                    [self.read(program, base), self.read(program, offset), self.memory.get(&step.address()).copied()],
                )
            }
            Op::Store { value, base, offset, .. } => {
                match self.read(program, value) {
                    Some(node) => self.memory.insert(step.address(), node),
                    None => self.memory.remove(&step.address()),
                };
                (None, [self.read(program, base), self.read(program, offset), None])
            }
            Op::Branch { condition: cell, .. }
            | Op::TrapIf { condition: cell }
            | Op::Indirect { address: cell, .. } => (None, [self.read(program, cell), None, None]),
            Op::Event(event) => return program.inputs(event).iter().for_each(|port| _ = self.read(program, port.cell)),
            Op::Jump(_) | Op::Unreachable => return,
        };
        let node = self.push(Node::Step(step, inputs));
        if let Some(dst) = dst {
            self.cells[dst.index()] = Some(node);
        }
    }

    pub fn output(&mut self, cell: Cell) {
        self.unread.remove(&cell);
        self.cells[cell.index()] = self.chosen.take();
    }

    pub fn edge(&mut self, program: &Program, edge: EdgeId) {
        let moved: smallvec::SmallVec<[_; 16]> =
            program.moves(edge).iter().map(|each| self.read(program, each.src)).collect();
        program.moves(edge).iter().zip(moved).for_each(|(each, node)| self.cells[each.dst.index()] = node);
    }

    /// The nodes behind `roots`, nearest first. `follows` says whether to go into an argument of a step.
    pub fn slice(&self, roots: impl IntoIterator<Item = u32>, follows: impl Fn(&Step, usize) -> bool) -> Vec<Node> {
        let mut found: Vec<u32> = roots.into_iter().collect();
        let mut seen: FxHashSet<u32> = found.iter().copied().collect();
        for at in 0..LARGEST_SLICE {
            let Some(&node) = found.get(at) else { break };
            if let Node::Step(step, inputs) = &self.nodes[node as usize] {
                let inputs = (0..3).filter(|&argument| follows(step, argument)).filter_map(|argument| inputs[argument]);
                found.extend(inputs.filter(|&input| seen.insert(input)));
            }
        }
        found.into_iter().map(|node| self.nodes[node as usize]).collect()
    }
}
