//! Splits a value to fit the holes that the others have left.
//!
//! A minimum cut through its graph decides at which bundles it is in a register, so it leaves and returns at the
//! coldest places around a call, a loop or a crowded region. Then links join stops into pieces, hottest first, for as
//! long as some register is free in all of a piece. A link that cannot join costs a copy.

use std::ops::Range;

use spillcheck_mir::VReg;

use super::banks::{Units, each_unit};
use super::graph::{Graphs, Link, NONE, StopKind};
use super::min_cut::End;
use super::values::{Stage, Value};
use super::{Allocation, MEMORY_COST, State};
use crate::PassError;
use crate::liveness::UseFlags;
use crate::numbering::Point;
use crate::union_find::UnionFind;

const IN_MEMORY: End = End::Source;
const IN_REGISTER: End = End::Sink;

/// Whose register a link has after its first gap.
#[derive(Clone, Copy)]
enum Lodging {
    With(u32),
    Alone,
}

#[derive(Default)]
pub(super) struct Buffers {
    /// Of the stops of the value at hand, counted from its first.
    pieces: UnionFind,
    /// The links that stay in a register, each with a key by which the hottest sorts first.
    kept: Vec<(u32, u32)>,
    lodgings: Vec<(u32, Lodging)>,
    /// The uses that are copies, by piece.
    copies: Vec<(usize, usize)>,
}

impl Allocation<'_> {
    pub(super) fn split_homeless_values(&mut self) -> Result<(), PassError> {
        let mut homeless = std::mem::take(&mut self.state.vreg_list);
        homeless.clear();
        homeless.extend(self.state.homeless.iter().map(|entry| entry.1));
        homeless.sort_unstable_by_key(|&vreg| self.state.liveness.uses(vreg)[0].point);
        homeless.iter().try_for_each(|&vreg| self.reserve_uses(vreg))?;
        self.state.vreg_list = homeless;
        while let Some((_, vreg)) = self.state.homeless.pop() {
            self.split(vreg)?;
        }
        Ok(())
    }

    /// What a value that holds no register would cost if it were split now.
    pub(super) fn cost_of_splitting(&mut self, vreg: VReg) -> f32 {
        self.build_graph(vreg);
        let cost = self.choose_regions(vreg);
        self.discard_graph(vreg);
        cost
    }

    fn discard_graph(&mut self, vreg: VReg) {
        let (stops, links) = self.graph_of(vreg);
        self.state.graphs.stops.truncate(stops.start);
        self.state.graphs.links.truncate(links.start);
    }

    fn split(&mut self, vreg: VReg) -> Result<(), PassError> {
        self.release(vreg);
        if !std::mem::replace(&mut self.state.values[vreg].has_been_split, true) {
            self.clear_loops(vreg);
        }
        self.build_graph(vreg);
        if self.make_missing_room(vreg)? {
            self.discard_graph(vreg);
            self.build_graph(vreg);
        }
        let cost = self.choose_regions(vreg);
        let bank = self.bank(vreg);
        if self.class(vreg).avoiding(bank.open | !bank.usable) != 0 && cost >= self.price_of_saving(vreg) {
            let free = self.class(vreg).avoiding(self.busy_during(vreg) | !bank.usable);
            if free != 0 {
                self.discard_graph(vreg);
                self.give_home(vreg, self.first_choice(vreg, free));
                return Ok(());
            }
        }
        self.form_pieces(vreg);
        self.choose_registers(vreg);
        self.occupy_pieces(vreg);
        self.state.values[vreg].stage = Stage::Split;
        Ok(())
    }

    /// A use lacks a register only if it was displaced by another operand, or is an `undef` use by a terminator.
    fn make_missing_room(&mut self, vreg: VReg) -> Result<bool, PassError> {
        let mut was_missing = false;
        for at in self.graph_of(vreg).0 {
            let stop = &self.state.graphs.stops[at];
            if stop.free == 0 && stop.kind != StopKind::Bundle {
                let last = self.state.liveness.all_uses[stop.uses.end as usize - 1];
                self.make_room(vreg, self.range_of(last), last.point)?;
                was_missing = true;
            }
        }
        Ok(was_missing)
    }

    /// Sets the side of each stop, and returns what the reloads and spills will cost.
    fn choose_regions(&mut self, vreg: VReg) -> f32 {
        let (stop_range, link_range) = self.graph_of(vreg);
        let State { graphs: Graphs { stops, links, .. }, cut, values, .. } = &mut *self.state;
        let Value { is_recomputed, is_local_graph, .. } = values[vreg];
        let (links, reload) = (&links[link_range], values[vreg].reload_cost());
        cut.clear();
        for stop in stops[stop_range.clone()].iter_mut().filter(|stop| stop.kind == StopKind::Bundle) {
            stop.side = if stop.free == 0 { IN_MEMORY } else { cut.add_node() };
        }
        let is_def = |link: &Link| stops[link.from as usize].kind == StopKind::Write;
        let (mut defs, mut blocked) = (f32::MIN_POSITIVE, 0.0f32);
        for link in links {
            defs += if is_def(link) { link.frequency } else { 0.0 };
            blocked += if link.is_blocked() { link.frequency } else { 0.0 };
        }
        // Spills can always be made right after the defs, so together they cost no more than that.
        let spill = if is_recomputed || is_local_graph { 0.0 } else { MEMORY_COST * defs / blocked.max(defs) };
        for link in links {
            let (from, to) = (stops[link.from as usize].side, stops[link.to as usize].side);
            // Keeping the def of a value that can be recomputed costs what recomputing it there would.
            if link.is_blocked() || is_recomputed && is_def(link) {
                cut.charge(IN_MEMORY, to, link.frequency * reload, 0.0);
                cut.charge(IN_MEMORY, from, link.frequency * spill, 0.0);
            } else {
                cut.charge(from, to, link.frequency * reload, link.frequency * spill);
            }
        }
        cut.solve();
        for stop in &mut stops[stop_range] {
            stop.side = if cut.is_on_sink_side(stop.side) { IN_REGISTER } else { IN_MEMORY };
        }
        let (mut reloads, mut exits, mut dropped_defs) = (0.0, 0.0, 0.0);
        for link in links {
            let (from, to) = (&stops[link.from as usize], &stops[link.to as usize]);
            if link.is_blocked() || from.side != to.side {
                reloads += if to.side == IN_REGISTER { link.frequency } else { 0.0 };
                exits += if from.side == IN_REGISTER { link.frequency } else { 0.0 };
                dropped_defs += if from.kind == StopKind::Write { link.frequency } else { 0.0 };
            }
        }
        if is_recomputed {
            reload * (reloads - dropped_defs).max(0.0)
        } else {
            reload * reloads + MEMORY_COST * if is_local_graph { defs } else { defs.min(exits) }
        }
    }

    /// Leaves the registers that a piece may have in the `free` of its root.
    fn form_pieces(&mut self, vreg: VReg) {
        let (stop_range, link_range) = self.graph_of(vreg);
        let State {
            graphs: Graphs { stops, links, .. }, splitter: Buffers { pieces, kept, lodgings, .. }, values, ..
        } = &mut *self.state;
        let (first, stops) = (stop_range.start as u32, &mut stops[stop_range]);
        let prefers_copies = values[vreg].reload_cost() > 1.0;
        pieces.reset(stops.len());
        lodgings.clear();
        kept.clear();
        let mut common =
            stops.iter().filter(|stop| stop.side == IN_REGISTER).fold(Units::MAX, |common, stop| common & stop.free);
        for at in link_range {
            let link = &links[at];
            if !link.is_blocked()
                && [link.from, link.to].iter().all(|&stop| stops[(stop - first) as usize].side == IN_REGISTER)
            {
                kept.push((if link.is_rigid { 0 } else { !link.frequency.to_bits() }, at as u32));
                common &= link.free_at_start & link.free;
            }
        }
        if common == 0 {
            kept.sort_unstable();
        }
        for &(_, at) in kept.iter() {
            let link = &links[at as usize];
            let (from, to) = (pieces.find((link.from - first) as usize), pieces.find((link.to - first) as usize));
            let (leaving, arriving) = (stops[from].free & link.free_at_start, stops[to].free & link.free);
            let lodging = if leaving & arriving != 0 {
                pieces.attach(from, to);
                stops[from].free = leaving & arriving;
                Lodging::With(from as u32)
            } else if leaving == 0 || !prefers_copies {
                continue;
            } else if leaving & link.free != 0 {
                stops[from].free = leaving & link.free;
                Lodging::With(from as u32)
            } else if arriving != 0 && from != to {
                (stops[from].free, stops[to].free) = (leaving, arriving);
                Lodging::With(to as u32)
            } else {
                stops[from].free = leaving;
                Lodging::Alone
            };
            lodgings.push((at, lodging));
        }
    }

    fn choose_registers(&mut self, vreg: VReg) {
        let stop_range = self.graph_of(vreg).0;
        let first = stop_range.start;
        let mut buffers = std::mem::take(&mut self.state.splitter);
        buffers.copies.clear();
        for at in stop_range.clone().filter(|_| self.state.values[vreg].has_copies) {
            let copies = self.state.graphs.stops[at]
                .use_indices()
                .filter(|&index| self.hint(vreg, self.state.liveness.all_uses[index]) != 0);
            buffers.copies.extend(copies.map(|index| (first + buffers.pieces.find(at - first), index)));
        }
        buffers.copies.sort_unstable();
        for copies in buffers.copies.chunk_by(|a, b| a.0 == b.0) {
            let hint =
                self.best_hint(vreg, self.state.graphs.stops[copies[0].0].free, copies.iter().map(|copy| copy.1));
            self.state.graphs.stops[copies[0].0].unit = hint.map(|(unit, _)| unit);
        }
        for at in stop_range {
            let root = first + buffers.pieces.find(at - first);
            if self.state.graphs.stops[at].side == IN_REGISTER {
                let stop = &self.state.graphs.stops[root];
                let unit = stop.unit.unwrap_or_else(|| self.first_choice(vreg, stop.free));
                self.state.graphs.stops[at].unit = Some(unit);
            }
        }
        let Graphs { stops, links, .. } = &mut self.state.graphs;
        for &(at, lodging) in &buffers.lodgings {
            let link = &mut links[at as usize];
            link.unit = match lodging {
                Lodging::With(stop) => stops[first + stop as usize].unit,
                Lodging::Alone => each_unit(link.free).next(),
            };
        }
        self.state.splitter = buffers;
    }

    fn occupy_pieces(&mut self, vreg: VReg) {
        let (stop_range, link_range) = self.graph_of(vreg);
        // Links are in the order of the code, so most ranges go on where the one before them ends.
        let mut run = (0, 0..0);
        let mut add = |this: &mut Self, unit: u8, range: Range<Point>| {
            if run.0 == unit && run.1.end >= range.start {
                run.1.end = run.1.end.max(range.end);
            } else {
                let (unit, range) = std::mem::replace(&mut run, (unit, range));
                this.hold(vreg, unit, range);
            }
        };
        for at in link_range {
            let link = self.state.graphs.links[at];
            let (from, to) = (&self.state.graphs.stops[link.from as usize], &self.state.graphs.stops[link.to as usize]);
            if from.unit.is_none() && to.unit.is_none() {
                continue;
            }
            let node = &self.numbering.nodes[link.node as usize];
            let uses = &self.state.liveness.all_uses;
            let start = if from.kind == StopKind::Bundle {
                node.start
            } else {
                uses[from.uses.start as usize].start().min(node.last_gap)
            };
            let end = if to.kind == StopKind::Bundle { node.end } else { uses[to.uses.end as usize - 1].end() };
            let gap = if link.unit.is_some() { link.first_gap() } else { link.start };
            for (unit, range) in [(from.unit, start..gap), (link.unit, gap..link.end), (to.unit, link.end..end)] {
                unit.into_iter().for_each(|unit| add(self, unit, range.clone()));
            }
        }
        self.hold(vreg, run.0, run.1);
        for at in stop_range {
            let stop = self.state.graphs.stops[at].clone();
            if let Some((last, unit)) = stop.use_indices().last().zip(stop.unit) {
                let found = self.state.liveness.all_uses[last];
                if stop.first_in == NONE && (found.flags.contains(UseFlags::LAST) || !found.writes()) {
                    self.hold(vreg, unit, self.range_of(found));
                }
                self.state.liveness.all_uses[stop.use_indices()].iter_mut().for_each(|found| found.unit = unit);
            }
        }
    }
}
