//! The list scheduler, which gives the search its first schedule and is all that cold blocks get.
//!
//! It works in two steps. From the bottom up it finds an order with low pressure, and takes that or the original one,
//! whichever is lower. Then from the top down it fills stalls by taking nodes out of turn, but only where the peak of
//! that order leaves room for their results.

use std::cmp::Reverse;

use super::PressureCost;
use super::problem::{NodeId, Partial, Problem};
use crate::pressure::Pressure;

/// How far ahead in the order a node may be taken from.
const WINDOW: usize = 32;

#[derive(Default)]
pub struct ListScheduler {
    /// For each node, the least number of cycles from its issue to the last one.
    tails: Vec<u32>,
    partial: Partial,
    frugal: Vec<NodeId>,
    /// The nodes that are left, in the low-pressure order, each with a bound on the pressure after it.
    queue: Vec<(NodeId, Pressure)>,
    waiting_for: Vec<u16>,
    ready: Vec<NodeId>,
    is_live: Vec<bool>,
}

impl ListScheduler {
    /// Leaves the cheapest order in `best`, the original one on a tie, and gives its cost.
    pub fn run(&mut self, problem: &Problem, best: &mut Vec<NodeId>) -> i64 {
        let prices = &problem.prices;
        self.find_tails(problem);
        best.clear();
        best.extend(0..problem.nodes.len());
        let original = self.partial.replay(problem, best);
        let mut cost = prices.of(&original);
        let is_frugal_lower = prices.of_pressure(&original) > 0 && {
            self.order_frugally(problem, original.peak);
            prices.of_pressure(&self.partial.replay(problem, &self.frugal)) < prices.of_pressure(&original)
        };
        self.fill_queue(problem, if is_frugal_lower { None } else { Some(best) });
        let mut consider = |partial: &Partial| {
            if prices.of(&partial.progress) < cost {
                cost = prices.of(&partial.progress);
                best.clone_from(&partial.order);
            }
        };
        consider(&self.partial);
        self.fill_stalls(problem);
        consider(&self.partial);
        cost
    }

    fn find_tails(&mut self, problem: &Problem) {
        self.tails.clear();
        self.tails.resize(problem.nodes.len(), 0);
        for (node, data) in problem.nodes.iter().enumerate().rev() {
            for &(earlier, distance) in &data.after {
                let tail = self.tails[node] + u32::from(distance);
                self.tails[usize::from(earlier)] = self.tails[usize::from(earlier)].max(tail);
            }
        }
    }

    /// Goes up from the end, always with the node that leaves the least live in the sets that are short of registers.
    fn order_frugally(&mut self, problem: &Problem, peak: Pressure) {
        let prices = &problem.prices;
        let scarcity = Pressure::from_fn(|set| match prices.kind {
            PressureCost::PeakExcess => i32::from(peak[set] > prices.free[set]) * prices.spill[set],
            PressureCost::LiveRangeSum => prices.live[set],
        });
        self.waiting_for.clear();
        self.waiting_for.resize(problem.nodes.len(), 0);
        problem.nodes.iter().flat_map(|node| &node.after).for_each(|edge| self.waiting_for[usize::from(edge.0)] += 1);
        self.ready.clear();
        self.ready.extend((0..problem.nodes.len()).filter(|&node| self.waiting_for[node] == 0));
        self.is_live.clear();
        self.is_live.extend(problem.values.iter().map(|value| value.is_live_out));
        self.frugal.clear();
        while let Some(at) = self.most_frugal(problem, scarcity) {
            let node = self.ready.swap_remove(at);
            self.frugal.push(node);
            problem.nodes[node].uses.iter().for_each(|&used| self.is_live[usize::from(used)] = true);
            for earlier in problem.nodes[node].after.iter().map(|edge| usize::from(edge.0)) {
                self.waiting_for[earlier] -= 1;
                self.ready.extend((self.waiting_for[earlier] == 0).then_some(earlier));
            }
        }
        self.frugal.reverse();
    }

    /// Among nodes that all make more live, the original order decides: it tends to finish one expression at a time.
    fn most_frugal(&self, problem: &Problem, scarcity: Pressure) -> Option<usize> {
        let weigh = |values: &[u16], is_live: bool| -> i32 {
            let chosen = values.iter().map(|&value| usize::from(value)).filter(|&value| self.is_live[value] == is_live);
            chosen.map(|value| problem.values[value].weight.dot(scarcity)).sum()
        };
        (0..self.ready.len()).min_by_key(|&at| {
            let node = &problem.nodes[self.ready[at]];
            ((weigh(&node.uses, false) - weigh(&node.defs, true)).min(1), Reverse(self.ready[at]))
        })
    }

    /// Issues the given order, or else the frugal one, and notes the pressure along it.
    fn fill_queue(&mut self, problem: &Problem, order: Option<&[NodeId]>) {
        self.partial.reset(problem);
        self.queue.clear();
        for &node in order.unwrap_or(&self.frugal) {
            self.partial.issue(problem, node);
            self.queue.push((node, self.partial.progress.latest));
        }
    }

    /// Empties the queue into `self.partial`.
    fn fill_stalls(&mut self, problem: &Problem) {
        let ceiling = self.partial.progress.peak.max(problem.prices.free);
        self.partial.reset(problem);
        while let Some(at) = self.most_urgent(problem, ceiling) {
            let (node, _) = self.queue.remove(at);
            let before = self.partial.progress.live;
            self.partial.issue(problem, node);
            self.queue[..at].iter_mut().for_each(|overtaken| overtaken.1 += self.partial.progress.live - before);
        }
    }

    /// The place in the queue of the node that can start first and has the longest tail, among those that fit.
    fn most_urgent(&self, problem: &Problem, ceiling: Pressure) -> Option<usize> {
        let mut overtaken = Pressure::LOWEST;
        let choices = self.queue.iter().take(WINDOW).enumerate().filter_map(|(at, &(node, pressure))| {
            let highest = overtaken;
            overtaken = overtaken.max(pressure);
            let start = self.partial.start_of(problem, node)?;
            let next = self.partial.preview(problem, node, start);
            let needed = (highest + next.live - self.partial.progress.live).max(next.latest);
            (at == 0 || !needed.exceeds(ceiling)).then_some((start, Reverse(self.tails[node]), at))
        });
        choices.min().map(|choice| choice.2)
    }
}
