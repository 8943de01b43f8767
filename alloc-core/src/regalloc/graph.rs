//! A value's interval as a graph, on which it is split and its pieces are connected.
//!
//! A *stop* is a place where the value must stay put: a use, or a *bundle*, which is all the block edges that touch one
//! another. A *link* is the straight run of code from one stop to the next. The value moves only on links, so no edge
//! ever needs code of its own.

use std::ops::Range;

use spillcheck_mir::VReg;

use super::Allocation;
use super::banks::Units;
use super::min_cut::End;
use crate::liveness::UseFlags;
use crate::numbering::{Numbering, Point};
use crate::union_find::UnionFind;

pub(super) const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StopKind {
    Bundle,
    Read,
    /// It may read the value too.
    Write,
}

#[derive(Clone, Debug)]
pub(super) struct Stop {
    pub kind: StopKind,
    /// The uses that it stands for: one, or all of those among a block's terminators. A bundle has its number here.
    pub uses: Range<u32>,
    /// The registers that are free at it, and the one that it was given.
    pub free: Units,
    pub unit: Option<u8>,
    pub side: End,
    /// The links that end here, chained by [`Link::next_in`].
    pub first_in: u32,
    /// The value must get here, and it must be in its stack slot by then for some reload to come.
    pub is_needed: bool,
    pub is_reloaded_later: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Passage {
    Unused,
    Used,
    Reloaded,
    Recomputed,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Link {
    pub from: u32,
    pub to: u32,
    pub next_in: u32,
    /// After a use that only reads, `start` is odd: the register of that use must last until the first gap.
    pub start: Point,
    pub end: Point,
    pub node: u32,
    pub frequency: f32,
    /// It leads from terminators to the end of their block, so it has no gap.
    pub is_rigid: bool,
    /// The registers that are free before the first gap and after it, and the one that the latter part was given.
    pub free_at_start: Units,
    pub free: Units,
    pub unit: Option<u8>,
    pub passage: Passage,
    pub is_spilled: bool,
}

impl Link {
    #[inline]
    pub fn first_gap(&self) -> Point {
        (self.start + 1) & !1
    }

    #[inline]
    pub fn is_blocked(&self) -> bool {
        self.free_at_start == 0 || self.free == 0
    }
}

/// The graphs of all split values.
#[derive(Default)]
pub(super) struct Graphs {
    pub stops: Vec<Stop>,
    pub links: Vec<Link>,
    /// Of the entry and the exit of each node.
    bundles: UnionFind,
    /// By bundle, its stop in some graph.
    bundle_stops: Vec<u32>,
}

impl Graphs {
    pub fn prepare(&mut self, numbering: &Numbering) {
        self.stops.clear();
        self.links.clear();
        self.bundles.reset(2 * numbering.nodes.len());
        self.bundle_stops.resize(2 * numbering.nodes.len(), NONE);
        for &(from, to) in &numbering.edges {
            let (exit, entry) = (self.bundles.find(2 * from as usize + 1), self.bundles.find(2 * to as usize));
            self.bundles.attach(exit.min(entry), exit.max(entry));
        }
    }

    #[inline]
    fn add_stop(&mut self, kind: StopKind, uses: Range<u32>, free: Units) -> u32 {
        self.stops.push(Stop {
            kind,
            uses,
            free,
            unit: None,
            side: End::Sink,
            first_in: NONE,
            is_needed: false,
            is_reloaded_later: false,
        });
        self.stops.len() as u32 - 1
    }

    #[inline]
    fn bundle_stop(&mut self, boundary: usize, first_stop: u32, free: Units) -> u32 {
        let bundle = self.bundles.find(boundary);
        let known = self.bundle_stops[bundle];
        match self.stops.get_mut(known as usize) {
            Some(stop)
                if known >= first_stop && stop.kind == StopKind::Bundle && stop.uses.start as usize == bundle =>
            {
                stop.free &= free
            }
            _ => self.bundle_stops[bundle] = self.add_stop(StopKind::Bundle, bundle as u32..bundle as u32, free),
        }
        self.bundle_stops[bundle]
    }
}

impl Stop {
    #[inline]
    pub fn use_indices(&self) -> Range<usize> {
        self.uses.start as usize..self.uses.end as usize
    }
}

impl Allocation<'_> {
    /// Builds the graph of a value that holds no register, after all other graphs.
    pub(super) fn build_graph(&mut self, vreg: VReg) {
        let mut graphs = std::mem::take(&mut self.state.graphs);
        let (first_stop, first_link) = (graphs.stops.len() as u32, graphs.links.len() as u32);
        let mut uses = self.state.liveness.use_indices(vreg);
        for segment in self.state.liveness.segments(vreg) {
            for index in self.numbering.node_index(segment.start)..=self.numbering.node_index(segment.end - 1) {
                let node = &self.numbering.nodes[index];
                let mut from = (segment.start <= node.start).then(|| {
                    (
                        graphs.bundle_stop(2 * index, first_stop, self.free_over(vreg, node.start..node.first_gap)),
                        node.first_gap,
                    )
                });
                while let Some(&found) = self.state.liveness.all_uses[uses.clone()]
                    .first()
                    .filter(|found| found.point < segment.end.min(node.end))
                {
                    let (at, start) = (uses.start as u32, found.start().min(node.last_gap));
                    let free = self.free_over(vreg, start..found.end());
                    uses.start += 1;
                    let stop = match from {
                        Some((stop, point)) if point > node.last_gap => {
                            (graphs.stops[stop as usize].uses.end, graphs.stops[stop as usize].free) = (at + 1, free);
                            stop
                        }
                        _ => {
                            let stop = graphs.add_stop(
                                if found.writes() { StopKind::Write } else { StopKind::Read },
                                at..at + 1,
                                free,
                            );
                            if let Some(from) = from.filter(|_| found.reads() || !found.writes()) {
                                self.add_link(&mut graphs, vreg, index, from, (stop, start));
                            }
                            stop
                        }
                    };
                    from = (!found.flags.contains(UseFlags::LAST)).then_some((stop, found.end()));
                }
                if let Some(from) = from {
                    let exit =
                        graphs.bundle_stop(2 * index + 1, first_stop, self.free_over(vreg, node.last_gap..node.end));
                    self.add_link(&mut graphs, vreg, index, from, (exit, node.last_gap));
                }
            }
        }
        let value = &mut self.state.values[vreg];
        (value.stops, value.links) = (first_stop..graphs.stops.len() as u32, first_link..graphs.links.len() as u32);
        self.state.graphs = graphs;
    }

    #[inline]
    fn add_link(
        &self,
        graphs: &mut Graphs,
        vreg: VReg,
        node: usize,
        (from, start): (u32, Point),
        (to, end): (u32, Point),
    ) {
        let (is_rigid, start) = (start > end, start.min(end));
        let free = |range: Range<Point>| if range.is_empty() { Units::MAX } else { self.free_over(vreg, range) };
        let first_gap = (start + 1) & !1;
        let link = Link {
            from,
            to,
            next_in: std::mem::replace(&mut graphs.stops[to as usize].first_in, graphs.links.len() as u32),
            start,
            end,
            node: node as u32,
            frequency: self.numbering.nodes[node].frequency,
            is_rigid,
            free_at_start: free(start..first_gap),
            free: free(first_gap..end),
            unit: None,
            passage: Passage::Unused,
            is_spilled: false,
        };
        graphs.links.push(link);
    }

    /// Where a value's stops and links are among those of all graphs.
    #[inline]
    pub(super) fn graph_of(&self, vreg: VReg) -> (Range<usize>, Range<usize>) {
        let widen = |range: &Range<u32>| range.start as usize..range.end as usize;
        (widen(&self.state.values[vreg].stops), widen(&self.state.values[vreg].links))
    }
}
