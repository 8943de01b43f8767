//! Lower bounds on what any completion of a partial schedule costs.

use std::cmp::Reverse;

use super::PressureCost;
use super::problem::{NodeId, NodeSet, Partial, Problem, Progress};
use crate::pressure::Pressure;

#[derive(Default)]
pub struct Bounds {
    /// For each node, the least number of cycles from its issue to the last one.
    pub tails: Vec<u32>,
    /// A pressure that every order reaches.
    pub peak: Pressure,
    /// For each node that is left, the earliest cycle.
    starts: Vec<u32>,
    descendants: Vec<NodeSet>,
    /// The nodes by descending tail, and the place of each in that list.
    by_tail: Vec<NodeId>,
    ranks: Vec<usize>,
    /// For each value, its def if that is a node, and its uses.
    mentions: Vec<(Option<NodeId>, NodeSet)>,
    releases: Vec<(u32, u16)>,
}

impl Bounds {
    pub fn compute(&mut self, problem: &Problem) {
        let count = problem.nodes.len();
        self.starts.resize(count, 0);
        self.tails.clear();
        self.tails.resize(count, 0);
        self.descendants.clear();
        self.descendants.resize(count, NodeSet::default());
        self.by_tail.clear();
        for (node, data) in problem.nodes.iter().enumerate().rev() {
            // Its descendants issue one at a time, at best in the order of their own tails.
            let below = self.by_tail.iter().filter(|&&other| self.descendants[node].contains(other));
            let tail =
                (1..).zip(below).map(|(place, &other)| place + self.tails[other]).fold(self.tails[node], u32::max);
            self.tails[node] = tail;
            self.by_tail.insert(self.by_tail.partition_point(|&other| self.tails[other] > tail), node);
            let mut reached = self.descendants[node];
            reached.insert(node);
            for &(earlier, distance) in &data.after {
                let earlier = usize::from(earlier);
                self.descendants[earlier].add_all(reached);
                self.tails[earlier] = self.tails[earlier].max(tail + u32::from(distance));
            }
        }
        self.ranks.resize(count, 0);
        self.by_tail.iter().enumerate().for_each(|(rank, &node)| self.ranks[node] = rank);
        self.find_peak(problem);
    }

    /// A value is live after a node in every order if its def cannot come later and one of its uses must.
    fn find_peak(&mut self, problem: &Problem) {
        self.mentions.clear();
        self.mentions.resize(problem.values.len(), Default::default());
        for (node, data) in problem.nodes.iter().enumerate() {
            data.defs.iter().for_each(|&value| self.mentions[usize::from(value)].0 = Some(node));
            data.uses.iter().for_each(|&value| self.mentions[usize::from(value)].1.insert(node));
        }
        let values = || problem.values.iter().zip(&self.mentions);
        let sum = |is_counted: &dyn Fn(bool, Option<NodeId>, &NodeSet) -> bool| {
            let counted = values().filter(|(value, (def, uses))| is_counted(value.is_live_out, *def, uses));
            counted.fold(Pressure::ZERO, |sum, (value, _)| sum + value.weight)
        };
        let through = problem.entry - sum(&|_, def, _| def.is_none());
        let mut peak = problem.entry.max(through + sum(&|is_live_out, _, _| is_live_out));
        for (node, below) in self.descendants.iter().enumerate() {
            let is_live = |is_live_out: bool, def: Option<NodeId>, uses: &NodeSet| {
                let is_defined = def.is_none_or(|def| self.descendants[def].contains(node));
                def == Some(node) || is_defined && (is_live_out || uses.intersects(below))
            };
            peak = peak.max(through + sum(&is_live));
        }
        self.peak = peak;
    }

    /// No schedule that begins this way costs less.
    pub fn cost(&mut self, problem: &Problem, partial: &Partial) -> i64 {
        let mut bound = Progress { cycle: self.length(problem, partial), ..partial.progress };
        match problem.prices.kind {
            PressureCost::PeakExcess => bound.peak = bound.peak.max(self.peak),
            PressureCost::LiveRangeSum => bound.live_sum += self.live_sum(problem, partial),
        }
        problem.prices.of(&bound)
    }

    /// Keeps only each node's earliest cycle and its tail. Of the nodes that may start, issuing the one with the
    /// longest tail solves that relaxed problem exactly (Jackson's rule).
    fn length(&mut self, problem: &Problem, partial: &Partial) -> u32 {
        let mut cycle = partial.progress.cycle;
        self.releases.clear();
        for (node, data) in problem.nodes.iter().enumerate().filter(|&(node, _)| !partial.issued.contains(node)) {
            let after = data.after.iter().map(|&(earlier, distance)| {
                let earlier = usize::from(earlier);
                let cycles = if partial.issued.contains(earlier) { &partial.cycles } else { &self.starts };
                cycles[earlier] + u32::from(distance)
            });
            self.starts[node] = after.fold(cycle, u32::max);
            self.releases.push((self.starts[node], self.ranks[node] as u16));
        }
        self.releases.sort_unstable_by_key(|release| Reverse(release.0));
        let (mut released, mut length) = (NodeSet::default(), cycle);
        loop {
            while let Some((_, rank)) = self.releases.pop_if(|release| release.0 <= cycle) {
                released.insert(rank.into());
            }
            match (released.first(), self.releases.last()) {
                (Some(rank), _) => {
                    released.remove(rank);
                    cycle += 1;
                    length = length.max(cycle + self.tails[self.by_tail[rank]]);
                }
                (None, Some(&(start, _))) => cycle = start,
                (None, None) => return length,
            }
        }
    }

    /// Each value stays live for at least as many points as it has uses left.
    fn live_sum(&self, problem: &Problem, partial: &Partial) -> i64 {
        let points_left = (problem.nodes.len() - partial.order.len()) as i64;
        let mut sum = points_left * i64::from(partial.progress.live.dot(problem.prices.live));
        for ((value, &(def, _)), &uses_left) in problem.values.iter().zip(&self.mentions).zip(&partial.uses_left) {
            let uses_left = i64::from(uses_left);
            let points = if def.is_some_and(|def| !partial.issued.contains(def)) {
                (uses_left + i64::from(value.is_live_out)).max(1)
            } else if uses_left > 0 && !value.is_live_out {
                uses_left - 1 - points_left
            } else {
                0
            };
            sum += points * i64::from(value.weight.dot(problem.prices.live));
        }
        sum
    }
}
