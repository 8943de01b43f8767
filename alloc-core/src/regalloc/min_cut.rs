//! A minimum cut, which splits nodes into a source side and the smallest possible sink side.
//!
//! Each round labels the nodes with their distance to the sink, and then pushes all excess downhill in one sweep. The
//! number of rounds is bounded, so the time is linear. Its users can do with any cut, and nearly always get a minimum.

use spillcheck_mir::cfg::refill;

const NONE: u32 = u32::MAX;
const ROUNDS: usize = 24;

/// A node, or something that is on one side whatever the cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    Source,
    Sink,
    Node(u32),
}

#[derive(Clone, Copy)]
struct Node {
    /// What it can still draw from the source, or if negative what it can still send to the sink.
    excess: f32,
    first_arc: u32,
}

/// Arcs come in pairs, each the reverse of the other.
#[derive(Clone, Copy)]
struct Arc {
    to: u32,
    next: u32,
    capacity: f32,
}

#[derive(Default)]
pub(super) struct MinCut {
    nodes: Vec<Node>,
    arcs: Vec<Arc>,
    distances: Vec<u32>,
    queue: Vec<u32>,
}

impl MinCut {
    pub fn clear(&mut self) {
        self.nodes.clear();
        self.arcs.clear();
    }

    #[inline]
    pub fn add_node(&mut self) -> End {
        self.nodes.push(Node { excess: 0.0, first_arc: NONE });
        End::Node(self.nodes.len() as u32 - 1)
    }

    /// Charges `forward` if only `a` is on the source side, and `backward` if only `b` is.
    #[inline(always)]
    pub fn charge(&mut self, a: End, b: End, forward: f32, backward: f32) {
        match (a, b) {
            (End::Source, End::Node(b)) => self.nodes[b as usize].excess += forward,
            (End::Sink, End::Node(b)) => self.nodes[b as usize].excess -= backward,
            (End::Node(a), End::Source) => self.nodes[a as usize].excess += backward,
            (End::Node(a), End::Sink) => self.nodes[a as usize].excess -= forward,
            (End::Node(a), End::Node(b)) if a != b => {
                let latest = self.nodes[a as usize].first_arc as usize;
                if self.arcs.get(latest).is_some_and(|arc| arc.to == b) {
                    self.arcs[latest].capacity += forward;
                    self.arcs[latest ^ 1].capacity += backward;
                    return;
                }
                for (from, to, capacity) in [(a, b, forward), (b, a, backward)] {
                    let next = std::mem::replace(&mut self.nodes[from as usize].first_arc, self.arcs.len() as u32);
                    self.arcs.push(Arc { to, next, capacity });
                }
            }
            _ => {}
        }
    }

    pub fn solve(&mut self) {
        for _ in 0..ROUNDS {
            if !self.label() {
                return;
            }
            self.push_downhill();
        }
        self.label();
    }

    #[inline]
    pub fn is_on_sink_side(&self, end: End) -> bool {
        match end {
            End::Node(node) => self.distances[node as usize] != NONE,
            fixed => fixed == End::Sink,
        }
    }

    /// Returns whether any excess can reach the sink.
    fn label(&mut self) -> bool {
        refill(&mut self.distances, self.nodes.len(), NONE);
        self.queue.clear();
        for (index, _) in self.nodes.iter().enumerate().filter(|(_, node)| node.excess < 0.0) {
            self.distances[index] = 0;
            self.queue.push(index as u32);
        }
        let (mut done, mut has_work) = (0, false);
        while let Some(&node) = self.queue.get(done) {
            let Node { excess, first_arc: mut at } = self.nodes[node as usize];
            has_work |= excess > 0.0;
            while let Some(&Arc { to, next, .. }) = self.arcs.get(at as usize) {
                if self.distances[to as usize] == NONE && self.arcs[at as usize ^ 1].capacity > 0.0 {
                    self.distances[to as usize] = self.distances[node as usize] + 1;
                    self.queue.push(to);
                }
                at = next;
            }
            done += 1;
        }
        has_work
    }

    fn push_downhill(&mut self) {
        for &node in self.queue.iter().rev() {
            let Node { mut excess, first_arc: mut at } = self.nodes[node as usize];
            while let Some(&Arc { to, next, capacity }) = self.arcs.get(at as usize).filter(|_| excess > 0.0) {
                if self.distances[to as usize] < self.distances[node as usize] {
                    let amount = excess.min(capacity);
                    self.arcs[at as usize].capacity -= amount;
                    self.arcs[at as usize ^ 1].capacity += amount;
                    self.nodes[to as usize].excess += amount;
                    excess -= amount;
                }
                at = next;
            }
            self.nodes[node as usize].excess = excess;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_cheapest_of_all_cuts() {
        let mut state = 1u64;
        let mut random = |below: u64| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 33) % below
        };
        let mut cut = MinCut::default();
        for _ in 0..500 {
            cut.clear();
            let ends: Vec<End> = (0..7).map(|_| cut.add_node()).chain([End::Source, End::Sink]).collect();
            let arcs: Vec<_> =
                (0..20).map(|_| (random(9) as usize, random(9) as usize, random(9) as f32, random(3) as f32)).collect();
            arcs.iter().for_each(|&(a, b, forward, backward)| cut.charge(ends[a], ends[b], forward, backward));
            cut.solve();
            let cost = |sink_side: usize| -> u32 {
                let charged = |&(a, b, forward, backward): &(usize, usize, f32, f32)| match (
                    sink_side >> a & 1,
                    sink_side >> b & 1,
                ) {
                    (0, 1) => forward as u32,
                    (1, 0) => backward as u32,
                    _ => 0,
                };
                arcs.iter().map(charged).sum()
            };
            let found = (0..9).map(|at| usize::from(cut.is_on_sink_side(ends[at])) << at).sum();
            assert_eq!(Some(found), (256..384).min_by_key(|&side| (cost(side), side.count_ones())));
        }
    }
}
