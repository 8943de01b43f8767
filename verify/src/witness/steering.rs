//! Changes an input so that its run gets further: past a fault, toward the failing place, or out of a loop.

use rand::Rng;
use rand::seq::IndexedRandom;
use spillcheck_interp::{DATA, Side, Source, Step};
use spillcheck_mir::cfg::Cfg;
use spillcheck_mir::lower::{Lowered, Op, Operator};
use spillcheck_mir::{Block, EntityRef};

use super::Search;
use super::choices::{Asker, Choices};
use super::provenance::{Node, Provenance};
use crate::prove::Place;

const FAR: u32 = 1 << 20;

/// How many branches lie between each block of *before* and the places that a witness must visit.
pub(super) struct Map {
    goals: [Place; 2],
    distances: [Vec<u32>; 2],
    block_of_op: Vec<Block>,
}

impl Map {
    pub fn new(code: Lowered, goals: [Place; 2]) -> Self {
        let mut cfg = Cfg::default();
        cfg.compute(code.function);
        let distances = goals.map(|goal| {
            let (mut distances, mut pending) =
                (vec![FAR; cfg.block_capacity()], std::collections::VecDeque::from([(goal.block, 0)]));
            while let Some((block, distance)) = pending.pop_front() {
                if distances[block.index()] == FAR {
                    distances[block.index()] = distance;
                    pending.extend(cfg.predecessors(block).iter().map(|&previous| (previous, distance + 1)));
                }
            }
            distances
        });
        let mut block_of_op = vec![Block::new(0); code.program.ops.len()];
        code.function.layout.iter().for_each(|&block| block_of_op[code.program.block(block)].fill(block));
        Map { goals, distances, block_of_op }
    }

    /// How near a run came to the goals. The first counts for more, since the second usually lies behind it.
    pub fn distance(&self, visited: &[bool]) -> u32 {
        let nearest = |distances: &Vec<u32>| {
            distances.iter().zip(visited).filter(|block| *block.1).map(|block| *block.0).min().unwrap_or(FAR)
        };
        let [first, second] = self.distances.each_ref().map(nearest);
        1024 * first + second.min(1023)
    }
}

impl Search<'_> {
    /// Changes a value behind the address at which the last run faulted. Returns false if there is none.
    pub(super) fn repair_address(&mut self, choices: &mut Choices) -> bool {
        let (program, run) = (self.session.code(Side::Before).program, &self.chooser.provenance);
        let Some(&Node::Step(_, [base, offset, _])) = run.nodes.last() else { return false };
        let roots = || base.into_iter().chain(offset);
        let keeps_a_pointer = |step: &Step, argument| match program.ops[step.op] {
            Op::Load { .. } => argument == 2,
            Op::Compute {
                operator: Operator::Move | Operator::Add | Operator::Select | Operator::Or | Operator::And,
                ..
            } => argument < 2,
            Op::Compute { operator: Operator::Sub, .. } => argument == 0,
            _ => false,
        };
        let is_data = |step: &Step, argument| argument == 2 || !matches!(program.ops[step.op], Op::Load { .. });
        let is_pointer = |at: usize| run.sources[at].1.wrapping_sub(DATA) < DATA;
        let mut bases = sources(run, &run.slice(roots(), keeps_a_pointer));
        bases.retain(|&(at, _)| self.chooser.bits(run.sources[at].0) == self.chooser.target().pointer_bits);
        let mut indices = sources(run, &run.slice(roots(), is_data));
        indices.retain(|&(at, asker)| {
            run.sources[at].1 >= 8 && !(is_pointer(at) && self.chooser.pointers.contains(&asker))
        });

        if !bases.is_empty()
            && !bases.iter().any(|base| is_pointer(base.0))
            && (indices.is_empty() || self.rng.random_ratio(7, 8))
        {
            let known = bases.iter().find(|base| self.chooser.pointers.contains(&base.1));
            let &(at, asker) = known
                .unwrap_or(&bases[if self.rng.random_ratio(2, 3) { 0 } else { self.rng.random_range(0..bases.len()) }]);
            self.chooser.pointers.insert(asker);
            choices.values[at].1 = self.chooser.pointer();
        } else if let Some(&(at, asker)) = indices.choose(&mut self.rng) {
            self.chooser.pointers.remove(&asker);
            self.chooser.indices.insert(asker);
            choices.values[at].1 = self.rng.random_range(0..8);
        } else {
            return false;
        }
        true
    }

    /// Changes one value of the input that `run` came from.
    pub(super) fn mutate(&mut self, choices: &mut Choices, run: &Provenance, has_arrived: bool, has_ended: bool) {
        let program = self.session.code(Side::Before).program;
        let steps = || {
            run.nodes
                .iter()
                .enumerate()
                .filter_map(|(at, node)| if let Node::Step(step, _) = node { Some((at as u32, *step)) } else { None })
        };
        let branches: Vec<_> = steps()
            .filter(|(_, step)| {
                matches!(program.ops[step.op], Op::Branch { .. } | Op::Indirect { .. } | Op::TrapIf { .. })
            })
            .collect();
        let focus = if !has_arrived && self.rng.random_ratio(3, 4) {
            self.nearest_turn(&branches)
        } else if !has_ended && self.rng.random_ratio(3, 4) {
            // The last branches are those of the loop that does not end, or lead to whatever ended the run.
            let last =
                branches[branches.len().saturating_sub(1 << self.rng.random_range(0..6))..].choose(&mut self.rng);
            let same: Vec<_> =
                branches.iter().filter(|branch| Some(branch.1.op) == last.map(|last| last.1.op)).take(4).collect();
            same.choose(&mut self.rng).map(|branch| branch.0)
        } else if self.rng.random() {
            let at_goal = |step: &Step| {
                self.map.goals.iter().any(|goal| goal.inst.is_some() && goal.inst == program.origins[step.op])
            };
            steps()
                .filter(|(_, step)| at_goal(step))
                .map(|step| step.0)
                .collect::<Vec<_>>()
                .choose(&mut self.rng)
                .copied()
        } else {
            branches.choose(&mut self.rng).map(|branch| branch.0)
        };
        let follows_addresses = self.rng.random_ratio(1, 4);
        let slice = run.slice(focus, |step, argument| {
            follows_addresses || argument == 2 || !matches!(program.ops[step.op], Op::Load { .. })
        });
        let candidates = sources(run, &slice);
        let nearest = &candidates[..candidates.len().min(1 << self.rng.random_range(0..6))];
        let Some(at) = nearest
            .choose(&mut self.rng)
            .map(|source| source.0)
            .or_else(|| (!choices.values.is_empty()).then(|| self.rng.random_range(0..choices.values.len())))
        else {
            choices.seed = self.rng.random_range(0..1 << 16);
            return;
        };
        let comparisons: Vec<_> =
            slice.iter().filter_map(|node| compared(program.ops.as_slice(), node)).take(3).collect();
        let comparison = comparisons.choose(&mut self.rng).copied();
        choices.values[at].1 = self.changed(run.sources[at].1, comparison, choices);
    }

    /// A branch of the run whose other way leads nearest to the first goal that was missed.
    fn nearest_turn(&mut self, branches: &[(u32, Step)]) -> Option<u32> {
        let distance_of = |goal: usize, step: &Step| self.map.distances[goal][self.map.block_of_op[step.op].index()];
        let goal =
            usize::from(self.rng.random_ratio(1, 3) || branches.iter().any(|branch| distance_of(0, &branch.1) == 0));
        let slack = [0, 0, 0, 1, 2, 4][self.rng.random_range(0..6)];
        let least = branches.iter().map(|branch| distance_of(goal, &branch.1)).min()?;
        let near: Vec<_> =
            branches.iter().filter(|branch| distance_of(goal, &branch.1) <= least + slack).take(64).collect();
        near.choose(&mut self.rng).map(|branch| branch.0)
    }

    /// Another value for `old`, which may be behind one side of a comparison.
    fn changed(&mut self, old: u64, comparison: Option<[u64; 2]>, choices: &Choices) -> u64 {
        let nearby = [0, 0, 1, u64::MAX][self.rng.random_range(0..4)];
        match (comparison, self.rng.random_range(0..10)) {
            (Some([x, y]), 0..=4) => {
                let (from, to) = if x == old || y != old && self.rng.random_ratio(2, 3) { (x, y) } else { (y, x) };
                old.wrapping_add(to.wrapping_sub(from)).wrapping_add(nearby)
            }
            (Some([x, y]), 5) => {
                (if self.rng.random() { old ^ x ^ y } else { old.wrapping_add(x).wrapping_sub(y) }).wrapping_add(nearby)
            }
            (_, 6) => old ^ 1 << (self.rng.random_range(0..64) >> self.rng.random_range(0..4)),
            (_, 7) => choices.values.choose(&mut self.rng).map_or(0, |other| other.1),
            (_, 8) => self.rng.random_range(0..40),
            _ => self.chooser.number(),
        }
    }
}

/// The input's values in a slice: their indices, and who asked for them.
fn sources(run: &Provenance, slice: &[Node]) -> Vec<(usize, Asker)> {
    let asker = |source: Source, op: Option<usize>| op.map_or(Asker::Entry(source), Asker::Op);
    slice
        .iter()
        .filter_map(
            |node| if let Node::Source(at, op) = *node { Some((at, asker(run.sources[at].0, op))) } else { None },
        )
        .collect()
}

/// The two numbers that a step compares.
fn compared(ops: &[Op], node: &Node) -> Option<[u64; 2]> {
    use Operator::*;
    let Node::Step(Step { op, args: [a, b, _], .. }, _) = *node else { return None };
    let Op::Compute { operator, width, .. } = ops[op] else { return None };
    let pair = match operator {
        Equal | NotEqual | LessSigned | LessUnsigned | SubFlags | Xor => [a.value, b.value],
        AddFlags => [a.value, b.value.wrapping_neg()],
        _ => return None,
    };
    Some(pair.map(|value| value & spillcheck_mir::lower::low_bits(width)))
}
