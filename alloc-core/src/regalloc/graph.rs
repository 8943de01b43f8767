//! A value's interval as a graph, on which it is split and its pieces are connected.
//!
//! A *stop* is a place where the value must stay put: a use, or a *bundle*, which is all the block edges that touch one
//! another. A *link* is the straight run of code from one stop to the next. The value moves only on links, so no edge
//! ever needs code of its own.

use std::ops::Range;

use spillcheck_mir::VReg;

use super::banks::{ClassUnits, Units};
use super::min_cut::End;
use super::occupancy::Occupancy;
use super::{Allocation, State};
use crate::liveness::{Use, UseFlags};
use crate::numbering::{Node, Numbering, Point};
use crate::union_find::UnionFind;

pub(super) const NONE: u32 = u32::MAX;

/// The points from which a recomputed value is sparse, and the points for each use from which another may or must be.
const LONG_INTERVAL: u32 = 256;
const SPARSE: usize = 256;
const VAST: usize = 2048;
/// The graph of a sparse value has the loops around its uses up to this many blocks, and this many nodes before each.
const SMALL_LOOP: usize = 48;
const APPROACH: usize = 3;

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
    /// Where the graph that is being built begins.
    first_stop: u32,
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
        self.bundles.flatten();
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

    #[inline(always)]
    fn bundle_stop(&mut self, boundary: usize, free: Units) -> u32 {
        let bundle = self.bundles.parent(boundary);
        let known = self.bundle_stops[bundle];
        match self.stops.get_mut(known as usize) {
            Some(stop)
                if known >= self.first_stop && stop.kind == StopKind::Bundle && stop.uses.start as usize == bundle =>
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

/// Tells which registers a value could have.
struct Probe<'a> {
    bank: &'a Occupancy,
    class: &'a ClassUnits,
    unusable: Units,
}

impl Probe<'_> {
    #[inline(always)]
    fn free(&self, start: Point, end: Point) -> Units {
        self.class.avoiding(self.bank.blocked(&self.bank.busy, self.class, start, end) | self.unusable)
    }
}

impl Graphs {
    /// Adds what a node has of one segment. `from` is the entry's stop, if the value is live there.
    #[inline]
    fn add_node(
        &mut self,
        probe: &Probe,
        (index, node): (usize, &Node),
        mut from: Option<(u32, Point)>,
        uses: &[Use],
        first_use: usize,
    ) {
        for (at, found) in (first_use as u32..).zip(uses) {
            let start = found.start().min(node.last_gap);
            let free = probe.free(start, found.end());
            let stop = match from {
                Some((stop, point)) if point > node.last_gap => {
                    (self.stops[stop as usize].uses.end, self.stops[stop as usize].free) = (at + 1, free);
                    stop
                }
                _ => {
                    let stop =
                        self.add_stop(if found.writes() { StopKind::Write } else { StopKind::Read }, at..at + 1, free);
                    if let Some(from) = from.filter(|_| found.reads() || !found.writes()) {
                        self.add_link(probe, (index, node), from, (stop, start));
                    }
                    stop
                }
            };
            from = (!found.flags.contains(UseFlags::LAST)).then_some((stop, found.end()));
        }
        if let Some(from) = from {
            let exit = self.bundle_stop(2 * index + 1, probe.free(node.last_gap, node.end));
            self.add_link(probe, (index, node), from, (exit, node.last_gap));
        }
    }

    #[inline(always)]
    fn add_link(
        &mut self,
        probe: &Probe,
        (index, node): (usize, &Node),
        (from, start): (u32, Point),
        (to, end): (u32, Point),
    ) {
        let (is_rigid, start) = (start > end, start.min(end));
        let link = Link {
            from,
            to,
            next_in: std::mem::replace(&mut self.stops[to as usize].first_in, self.links.len() as u32),
            start,
            end,
            node: index as u32,
            frequency: node.frequency,
            is_rigid,
            free_at_start: if start % 2 == 0 { Units::MAX } else { probe.free(start, start + 1) },
            free: probe.free((start + 1) & !1, end),
            unit: None,
            passage: Passage::Unused,
            is_spilled: false,
        };
        self.links.push(link);
    }
}

impl Allocation<'_> {
    /// Builds the graph of a value that holds no register, after all other graphs.
    pub(super) fn build_graph(&mut self, vreg: VReg) {
        let is_local = self.find_windows(vreg);
        let (class, nodes) = (self.class(vreg), &self.numbering.nodes);
        let State { graphs, liveness, occupancy, values, windows, .. } = &mut *self.state;
        let probe =
            Probe { bank: &occupancy[class.bank], class, unusable: !occupancy[class.bank].open | values[vreg].barred };
        let first_link = graphs.links.len() as u32;
        graphs.first_stop = graphs.stops.len() as u32;
        let (mut uses, mut later_windows) = (liveness.use_indices(vreg), &windows[..]);
        let is_seen = |node: &u32| {
            windows
                .get(windows.partition_point(|window| window.end <= *node as usize))
                .is_some_and(|window| window.start <= *node as usize)
        };
        for segment in liveness.segments(vreg) {
            let (first, end) =
                (self.numbering.node_index(segment.start), self.numbering.node_index(segment.end - 1) + 1);
            later_windows = &later_windows[later_windows.iter().take_while(|window| window.end <= first).count()..];
            for window in later_windows.iter().take_while(|window| window.start < end) {
                for (index, node) in nodes.iter().enumerate().take(end.min(window.end)).skip(first.max(window.start)) {
                    let entry = (segment.start <= node.start).then(|| {
                        let comes_from_afar = is_local && !self.numbering.predecessors(index).iter().all(is_seen);
                        (
                            graphs.bundle_stop(
                                2 * index,
                                if comes_from_afar { 0 } else { probe.free(node.start, node.first_gap) },
                            ),
                            node.first_gap,
                        )
                    });
                    let later = &liveness.all_uses[uses.clone()];
                    let count = later.iter().take_while(|found| found.point < segment.end.min(node.end)).count();
                    graphs.add_node(&probe, (index, node), entry, &later[..count], uses.start);
                    uses.start += count;
                }
            }
        }
        let value = &mut values[vreg];
        (value.stops, value.links) =
            (graphs.first_stop..graphs.stops.len() as u32, first_link..graphs.links.len() as u32);
        value.is_local_graph = is_local;
    }

    /// Whether a value is long and needs no way from its defs to its uses: it is recomputed, or it has few uses and is
    /// best spilled at its def because of the calls that it crosses, or it is so vast that nothing better is
    /// affordable.
    fn is_sparse(&self, vreg: VReg) -> bool {
        let (value, liveness) = (&self.state.values[vreg], &self.state.liveness);
        let points_per_use = value.length as usize / liveness.uses(vreg).len();
        if value.is_recomputed {
            return value.length >= LONG_INTERVAL && self.options.remat_after_split;
        }
        let crosses_calls = |def| self.crossed_calls(vreg) >= self.numbering.node_at(def).frequency;
        points_per_use >= VAST
            || points_per_use >= SPARSE
                && self.options.hoist_spills
                && liveness.final_def(vreg).is_some_and(crosses_calls)
    }

    /// Lists the runs of nodes that a value's graph covers. For a sparse value those are the loops around its uses and
    /// the nodes just before them.
    fn find_windows(&mut self, vreg: VReg) -> bool {
        let is_local = self.is_sparse(vreg);
        let State { liveness, windows, .. } = &mut *self.state;
        windows.clear();
        if !is_local {
            windows.push(0..self.numbering.nodes.len());
            return false;
        }
        for found in liveness.uses(vreg) {
            let node = self.numbering.node_index(found.point);
            let around =
                std::iter::successors(self.numbering.nodes[node].in_loop, |&id| self.numbering.loops.parent(id));
            let small = around.take_while(|&id| self.numbering.loops.blocks(id).len() <= SMALL_LOOP).last();
            let points = small.map_or(found.point..found.point + 1, |id| self.numbering.loop_points(id));
            let window = self.numbering.node_index(points.start).saturating_sub(APPROACH)
                ..self.numbering.node_index(points.end - 1) + 1;
            match windows.last_mut() {
                Some(last) if last.end >= window.start => last.end = last.end.max(window.end),
                _ => windows.push(window),
            }
        }
        true
    }

    /// Where a value's stops and links are among those of all graphs.
    #[inline]
    pub(super) fn graph_of(&self, vreg: VReg) -> (Range<usize>, Range<usize>) {
        let widen = |range: &Range<u32>| range.start as usize..range.end as usize;
        (widen(&self.state.values[vreg].stops), widen(&self.state.values[vreg].links))
    }
}
