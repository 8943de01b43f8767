//! Branch and bound over the orders of a problem, from the top.
//!
//! A beginning is given up if its lower bound is no better than the best schedule so far, or if the same nodes were
//! already tried in an order that was at least as good in every respect. The budget counts beginnings, so the result
//! does not depend on the machine.

use std::cmp::Reverse;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::PressureCost;
use super::bounds::Bounds;
use super::list::ListScheduler;
use super::problem::{NodeId, NodeSet, Partial, Problem, Progress};
use crate::pressure::Pressure;

#[derive(Default)]
pub struct Search {
    /// The best order, and its cost.
    pub order: Vec<NodeId>,
    pub cost: i64,
    list: ListScheduler,
    bounds: Bounds,
    partial: Partial,
    budget: u32,
    /// No order costs less.
    floor: i64,
    /// The latest of the beginnings with each set of nodes.
    history: FxHashMap<NodeSet, usize>,
    beginnings: Vec<Beginning>,
    delays: Vec<(NodeId, u32)>,
    /// The nodes to try next, for all levels of the search.
    choices: Vec<(Preference, NodeId)>,
}

/// The price of the pressure, the cycle, and the tail.
type Preference = (i64, u32, Reverse<u32>);

/// All that the rest of a schedule depends on, besides which nodes are issued.
struct Beginning {
    cycle: u32,
    peak: Pressure,
    live_sum: i64,
    /// Its part of `delays`: the nodes that had to wait for a result, and until when.
    delays: Range<usize>,
    earlier: Option<usize>,
}

struct OutOfBudget;

impl Search {
    /// Finds a good order, and says whether it is proved to be the best. Without a budget it only runs the list
    /// scheduler.
    pub fn run(&mut self, problem: &Problem, budget: u32) -> bool {
        self.cost = self.list.run(problem, &mut self.order);
        self.partial.reset(problem);
        let ideal = problem.prices.of(&Progress { cycle: problem.nodes.len() as u32, ..self.partial.progress });
        if self.cost == ideal || budget == 0 {
            return self.cost == ideal;
        }
        self.bounds.compute(problem);
        self.floor = self.bounds.cost(problem, &self.partial);
        self.budget = budget;
        self.history.clear();
        self.beginnings.clear();
        self.delays.clear();
        self.choices.clear();
        self.extend(problem).is_ok()
    }

    /// Goes back to the original order if the best one is over the limits for longer in all, which a lower peak does
    /// not make up for. Gives the peak pressure of the order that stands.
    pub fn settle(&mut self, problem: &Problem) -> Pressure {
        if !self.order.is_sorted()
            && self.summed_excess(problem, |order, at| order[at]) > self.summed_excess(problem, |_, at| at)
        {
            self.order.sort_unstable();
        }
        self.partial.replay(problem, &self.order).peak
    }

    fn summed_excess(&mut self, problem: &Problem, node_at: impl Fn(&[NodeId], usize) -> NodeId) -> i64 {
        self.partial.reset(problem);
        let excess = (0..problem.nodes.len()).map(|at| {
            self.partial.issue(problem, node_at(&self.order, at));
            let missing = (self.partial.progress.latest - problem.prices.limit).max(Pressure::ZERO);
            i64::from(missing.dot(problem.prices.spill))
        });
        excess.sum()
    }

    /// Tries every completion of `self.partial`. The depth is at most `MAX_NODES`.
    fn extend(&mut self, problem: &Problem) -> Result<(), OutOfBudget> {
        let first = self.choices.len();
        self.push_choices(problem);
        let before = self.partial.progress;
        for at in first..self.choices.len() {
            if self.cost == self.floor {
                break;
            }
            self.partial.issue(problem, self.choices[at].1);
            if !self.is_dominated(problem) {
                self.budget = self.budget.checked_sub(1).ok_or(OutOfBudget)?;
                let bound = self.bounds.cost(problem, &self.partial);
                if bound < self.cost && self.partial.order.len() == problem.nodes.len() {
                    self.cost = bound;
                    self.order.clone_from(&self.partial.order);
                } else if bound < self.cost {
                    self.extend(problem)?;
                }
            }
            self.partial.retract(problem, before);
        }
        self.choices.truncate(first);
        Ok(())
    }

    fn push_choices(&mut self, problem: &Problem) {
        let first = self.choices.len();
        let left = (problem.nodes.len() - self.partial.order.len()) as u32;
        for node in (0..problem.nodes.len()).filter(|&node| !self.partial.issued.contains(node)) {
            let Some(start) = self.partial.start_of(problem, node) else { continue };
            let mut next = self.partial.preview(problem, node, start);
            next.peak = next.peak.max(self.bounds.peak);
            next.cycle = start + left.max(1 + self.bounds.tails[node]);
            if problem.prices.of(&next) < self.cost {
                self.choices.push(((problem.prices.of_pressure(&next), start, Reverse(self.bounds.tails[node])), node));
            }
        }
        self.choices[first..].sort_unstable();
    }

    /// Whether an earlier beginning with the same nodes makes this one needless. If not, this one is remembered.
    fn is_dominated(&mut self, problem: &Problem) -> bool {
        let Partial { issued, progress, .. } = &self.partial;
        let peak = progress.peak.max(self.bounds.peak);
        let earlier = self.history.get(issued).copied();
        let mut seen = std::iter::successors(earlier, |&at| self.beginnings[at].earlier).map(|at| &self.beginnings[at]);
        let dominates = |old: &Beginning| {
            // Whatever follows this beginning can follow the old one, at most this many cycles later.
            let delays = self.delays[old.delays.clone()].iter();
            let lateness = delays.map(|&(node, start)| i64::from(start) - i64::from(self.release(problem, node)));
            let lateness = lateness.fold(i64::from(old.cycle) - i64::from(progress.cycle), i64::max);
            let pressure = match problem.prices.kind {
                PressureCost::PeakExcess => problem.prices.of_peak(old.peak.max(peak)) - problem.prices.of_peak(peak),
                PressureCost::LiveRangeSum => old.live_sum - progress.live_sum,
            };
            lateness * i64::from(problem.prices.cycle) + pressure <= 0
        };
        if seen.any(dominates) {
            return true;
        }
        let first = self.delays.len();
        for node in (0..problem.nodes.len()).filter(|&node| !issued.contains(node)) {
            let start = self.release(problem, node);
            self.delays.extend((start > progress.cycle).then_some((node, start)));
        }
        self.history.insert(*issued, self.beginnings.len());
        let delays = first..self.delays.len();
        self.beginnings.push(Beginning { cycle: progress.cycle, peak, live_sum: progress.live_sum, delays, earlier });
        false
    }

    /// The first cycle at which the issued nodes let a node start.
    fn release(&self, problem: &Problem, node: NodeId) -> u32 {
        let issued = problem.nodes[node].after.iter().filter(|edge| self.partial.issued.contains(edge.0.into()));
        let ready = issued.map(|&(earlier, distance)| self.partial.cycles[usize::from(earlier)] + u32::from(distance));
        ready.fold(self.partial.progress.cycle, u32::max)
    }
}

#[cfg(test)]
mod tests;
