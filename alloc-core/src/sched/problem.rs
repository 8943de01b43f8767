//! A scheduling problem, free of MIR: a graph of instructions, the values that they use, and the prices.
//!
//! The machine issues one instruction a cycle, in order, and stalls until its operands are ready. The cost of an order
//! is its length in cycles plus a price for its register pressure.

use smallvec::SmallVec;

use super::PressureCost;
use crate::pressure::Pressure;

/// The most instructions in one problem. Longer runs of them are scheduled piece by piece.
pub const MAX_NODES: usize = 256;

/// Nodes are numbered in their original order, so every edge goes to a higher number.
pub type NodeId = usize;

#[derive(Clone, Default)]
pub struct Node {
    /// The nodes that must come before it, each with the least number of cycles between the two.
    pub after: SmallVec<[(u16, u16); 6]>,
    /// The values that it reads, each once.
    pub uses: SmallVec<[u16; 4]>,
    pub defs: SmallVec<[u16; 2]>,
}

#[derive(Clone, Copy, Default)]
pub struct Value {
    pub weight: Pressure,
    pub uses: u16,
    pub is_live_out: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Prices {
    pub kind: PressureCost,
    pub cycle: i32,
    /// Each unit of the peak above `limit` costs `spill`.
    pub limit: Pressure,
    pub spill: Pressure,
    /// Each unit of the peak between `free` and `limit` costs `save`, since it takes one more callee-saved register.
    pub free: Pressure,
    pub save: Pressure,
    /// What a unit costs at each point at which it is live, for [`PressureCost::LiveRangeSum`].
    pub live: Pressure,
}

impl Prices {
    #[inline]
    pub fn of_peak(&self, peak: Pressure) -> i64 {
        let saved = (peak.min(self.limit) - self.free).max(Pressure::ZERO);
        i64::from((peak - self.limit).max(Pressure::ZERO).dot(self.spill) + saved.dot(self.save))
    }

    #[inline]
    pub fn of_pressure(&self, progress: &Progress) -> i64 {
        match self.kind {
            PressureCost::PeakExcess => self.of_peak(progress.peak),
            PressureCost::LiveRangeSum => progress.live_sum,
        }
    }

    /// The cost of a schedule, or of its beginning.
    #[inline]
    pub fn of(&self, progress: &Progress) -> i64 {
        i64::from(progress.cycle) * i64::from(self.cycle) + self.of_pressure(progress)
    }
}

#[derive(Clone, Default)]
pub struct Problem {
    pub nodes: Vec<Node>,
    pub values: Vec<Value>,
    /// All that is live before the first node, also the values that no node mentions.
    pub entry: Pressure,
    pub prices: Prices,
}

/// The totals of the nodes that have been issued.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// The first cycle that is free.
    pub cycle: u32,
    pub live: Pressure,
    /// The pressure just after the last node, with the values that it defines and nothing uses.
    pub latest: Pressure,
    pub peak: Pressure,
    pub live_sum: i64,
}

/// A schedule that is being built from the top.
#[derive(Default)]
pub struct Partial {
    pub order: Vec<NodeId>,
    pub issued: NodeSet,
    /// The cycle of each issued node.
    pub cycles: Vec<u32>,
    /// The uses that each value still has.
    pub uses_left: Vec<u16>,
    pub progress: Progress,
}

impl Partial {
    pub fn reset(&mut self, problem: &Problem) {
        self.order.clear();
        self.issued = NodeSet::default();
        self.cycles.resize(problem.nodes.len(), 0);
        self.uses_left.clear();
        self.uses_left.extend(problem.values.iter().map(|value| value.uses));
        let entry = problem.entry;
        self.progress = Progress { cycle: 0, live: entry, latest: entry, peak: entry, live_sum: 0 };
    }

    /// The cycle at which a node would issue next, or `None` if it has to wait for another.
    #[inline]
    pub fn start_of(&self, problem: &Problem, node: NodeId) -> Option<u32> {
        problem.nodes[node].after.iter().try_fold(self.progress.cycle, |start, &(earlier, distance)| {
            let earlier = usize::from(earlier);
            self.issued.contains(earlier).then(|| start.max(self.cycles[earlier] + u32::from(distance)))
        })
    }

    /// The totals if a node were issued next, at that cycle.
    #[inline]
    pub fn preview(&self, problem: &Problem, node: NodeId, start: u32) -> Progress {
        let mut live = self.progress.live;
        for &used in &problem.nodes[node].uses {
            let value = &problem.values[usize::from(used)];
            if self.uses_left[usize::from(used)] == 1 && !value.is_live_out {
                live -= value.weight;
            }
        }
        let mut latest = live;
        for value in problem.nodes[node].defs.iter().map(|&def| &problem.values[usize::from(def)]) {
            latest += value.weight;
            if value.uses > 0 || value.is_live_out {
                live += value.weight;
            }
        }
        let live_sum = self.progress.live_sum + i64::from(latest.dot(problem.prices.live));
        Progress { cycle: start + 1, live, latest, peak: self.progress.peak.max(latest), live_sum }
    }

    #[inline]
    pub fn issue(&mut self, problem: &Problem, node: NodeId) {
        let start = self.start_of(problem, node).expect("a node is issued after those that it depends on");
        self.progress = self.preview(problem, node, start);
        self.order.push(node);
        self.issued.insert(node);
        self.cycles[node] = start;
        problem.nodes[node].uses.iter().for_each(|&used| self.uses_left[usize::from(used)] -= 1);
    }

    /// Takes back the last node, given the totals from before it.
    #[inline]
    pub fn retract(&mut self, problem: &Problem, before: Progress) {
        let Some(node) = self.order.pop() else { return };
        self.issued.remove(node);
        problem.nodes[node].uses.iter().for_each(|&used| self.uses_left[usize::from(used)] += 1);
        self.progress = before;
    }

    /// Issues a whole order.
    pub fn replay(&mut self, problem: &Problem, order: &[NodeId]) -> Progress {
        self.reset(problem);
        order.iter().for_each(|&node| self.issue(problem, node));
        self.progress
    }
}

/// A set of nodes that is cheap to copy and to hash.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct NodeSet([u64; MAX_NODES / 64]);

impl NodeSet {
    #[inline]
    pub fn contains(&self, node: NodeId) -> bool {
        self.0[node / 64] >> (node % 64) & 1 != 0
    }

    #[inline]
    pub fn insert(&mut self, node: NodeId) {
        self.0[node / 64] |= 1 << (node % 64);
    }

    #[inline]
    pub fn remove(&mut self, node: NodeId) {
        self.0[node / 64] &= !(1 << (node % 64));
    }

    #[inline]
    pub fn add_all(&mut self, other: NodeSet) {
        self.0.iter_mut().zip(other.0).for_each(|(word, other)| *word |= other);
    }

    #[inline]
    pub fn intersects(&self, other: &NodeSet) -> bool {
        self.0.iter().zip(other.0).any(|(word, other)| word & other != 0)
    }

    #[inline]
    pub fn first(&self) -> Option<NodeId> {
        let at = self.0.iter().position(|&word| word != 0)?;
        Some(64 * at + self.0[at].trailing_zeros() as usize)
    }
}
