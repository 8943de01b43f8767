//! Pressure along all points, as a segment tree: adding to a run of points and asking for its peak both take
//! logarithmic time, so one huge block costs no more than many small ones.

use std::ops::Range;

use super::{Point, Pressure};

#[derive(Default)]
pub struct Profile {
    leaves: usize,
    /// The peak below a node, with what was added to the node but without what was added to its ancestors.
    peak: Vec<Pressure>,
    /// What was added to all points below a node.
    added: Vec<Pressure>,
}

impl Profile {
    pub fn reset(&mut self, points: impl ExactSizeIterator<Item = Pressure>) {
        self.leaves = points.len().next_power_of_two();
        self.added.clear();
        self.added.resize(self.leaves, Pressure::ZERO);
        self.peak.clear();
        self.peak.resize(self.leaves, Pressure::LOWEST);
        self.peak.extend(points);
        self.peak.resize(2 * self.leaves, Pressure::LOWEST);
        (1..self.leaves).rev().for_each(|node| self.refresh(node));
    }

    fn refresh(&mut self, node: usize) {
        self.peak[node] = self.peak[2 * node].max(self.peak[2 * node + 1]) + self.added[node];
    }

    pub fn add(&mut self, points: Range<Point>, amount: Pressure) {
        self.add_below(1, 0..self.leaves as Point, &points, amount);
    }

    fn add_below(&mut self, node: usize, covered: Range<Point>, points: &Range<Point>, amount: Pressure) {
        if points.start <= covered.start && covered.end <= points.end {
            self.peak[node] += amount;
            if node < self.leaves {
                self.added[node] += amount;
            }
        } else if points.start < covered.end && covered.start < points.end {
            let middle = covered.start.midpoint(covered.end);
            self.add_below(2 * node, covered.start..middle, points, amount);
            self.add_below(2 * node + 1, middle..covered.end, points, amount);
            self.refresh(node);
        }
    }

    /// The peak of each set over some points.
    pub fn peak(&self, points: Range<Point>) -> Pressure {
        if points.is_empty() { Pressure::LOWEST } else { self.peak_below(1, 0..self.leaves as Point, &points) }
    }

    pub fn at(&self, point: Point) -> Pressure {
        self.peak(point..point + 1)
    }

    pub fn overall_peak(&self) -> Pressure {
        self.peak[1]
    }

    fn peak_below(&self, node: usize, covered: Range<Point>, points: &Range<Point>) -> Pressure {
        if points.start <= covered.start && covered.end <= points.end {
            return self.peak[node];
        }
        let middle = covered.start.midpoint(covered.end);
        let left = || self.peak_below(2 * node, covered.start..middle, points);
        let right = || self.peak_below(2 * node + 1, middle..covered.end, points);
        self.added[node]
            + match (points.start < middle, middle < points.end) {
                (true, true) => left().max(right()),
                (true, false) => left(),
                (false, _) => right(),
            }
    }
}
