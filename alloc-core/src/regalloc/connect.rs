//! Decides the code that connects the pieces of each split value, and deletes the defs that are no longer needed.
//!
//! A walk back from the reads finds the links that the value must cross. Where it comes to a register from outside
//! one, it is recomputed if the one def that reaches there allows, and otherwise reloaded. A deleted def stays in the
//! function as a recipe. Values go from the last def to the first, so an input that only deleted defs read goes too.

use spillcheck_mir::cfg::refill;
use spillcheck_mir::{Inst, VReg};

use super::Allocation;
use super::graph::{Link, NONE, Passage, Stop, StopKind};
use super::values::Stage;
use crate::liveness::UseFlags;
use crate::numbering::Point;

/// More than one def reaches a stop, or none on some path.
const MANY: u32 = NONE - 1;

#[derive(Clone, Copy, Debug)]
pub(super) struct Move {
    pub gap: Point,
    pub action: Action,
}

/// In the order in which they happen within a gap.
#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    Spill { vreg: VReg, unit: u8, is_last: bool },
    Copy { vreg: VReg, from: u8, to: u8 },
    Reload { vreg: VReg, unit: u8 },
    Recompute(Inst),
}

impl Allocation<'_> {
    pub(super) fn connect_pieces(&mut self) {
        let mut split = std::mem::take(&mut self.state.vreg_list);
        split.clear();
        split.extend(
            self.state.liveness.vregs.iter().rev().filter(|&&vreg| self.state.values[vreg].stage == Stage::Split),
        );
        for &vreg in &split {
            let is_reloaded = self.find_needed_links(vreg);
            let is_local_graph = self.state.values[vreg].is_local_graph;
            if is_reloaded && !is_local_graph {
                self.place_spills(vreg);
            }
            self.add_moves(vreg);
            if is_reloaded && is_local_graph {
                self.spill_after_defs(vreg);
            }
            self.delete_unneeded_defs(vreg);
        }
        self.state.vreg_list = split;
    }

    /// Returns whether any of them ends in a reload.
    fn find_needed_links(&mut self, vreg: VReg) -> bool {
        let (stops, links) = self.graph_of(vreg);
        let may_recompute = self.options.remat_depth > 0
            && (self.options.remat_after_split
                || self.state.graphs.links[links].iter().all(|link| link.unit.is_none()));
        let has_value_numbers = may_recompute && self.number_values(vreg);
        let mut pending = std::mem::take(&mut self.state.index_list);
        pending.clear();
        for at in stops {
            let stop = &self.state.graphs.stops[at];
            let points = self.state.liveness.all_uses[stop.use_indices()].iter().map(|found| found.point);
            let stays = |point: Point| match stop.kind {
                StopKind::Write => self.numbering.inst_at(point).is_some_and(|inst| self.repeat_cost(inst).is_none()),
                _ => !self.state.is_deleted[point as usize / 2],
            };
            if points.into_iter().any(stays) {
                self.state.graphs.stops[at].is_needed = true;
                pending.push(at as u32);
            }
        }
        let mut is_reloaded = false;
        while let Some(at) = pending.pop() {
            let Stop { first_in: mut next, unit, .. } = self.state.graphs.stops[at as usize];
            while let Some(mut link) = self.state.graphs.links.get(next as usize).copied() {
                if link.passage == Passage::Unused {
                    link.passage = match unit.filter(|_| link.unit.is_none()) {
                        Some(unit) if may_recompute && self.recompute_on(vreg, &link, unit, has_value_numbers) => {
                            Passage::Recomputed
                        }
                        Some(_) => Passage::Reloaded,
                        None => Passage::Used,
                    };
                    self.state.graphs.links[next as usize].passage = link.passage;
                    if link.passage == Passage::Reloaded
                        && !std::mem::replace(&mut is_reloaded, true)
                        && self.state.values[vreg].is_local_graph
                    {
                        // The graph may have no way back to the defs, which must now stay.
                        for def in self.graph_of(vreg).0 {
                            let stop = &mut self.state.graphs.stops[def];
                            pending.extend(
                                (stop.kind == StopKind::Write && !std::mem::replace(&mut stop.is_needed, true))
                                    .then_some(def as u32),
                            );
                        }
                    }
                }
                let is_reloaded_later = self.needs_slot(&link);
                let from = &mut self.state.graphs.stops[link.from as usize];
                let is_news = !from.is_needed || is_reloaded_later && !from.is_reloaded_later;
                if is_news && (is_reloaded_later || link.passage != Passage::Recomputed) {
                    (from.is_needed, from.is_reloaded_later) = (true, is_reloaded_later);
                    pending.push(link.from);
                }
                next = link.next_in;
            }
        }
        self.state.index_list = pending;
        is_reloaded
    }

    /// Whether a reload may come at or after the end of a link, with no def before it.
    #[inline]
    pub(super) fn needs_slot(&self, link: &Link) -> bool {
        let to = &self.state.graphs.stops[link.to as usize];
        link.passage == Passage::Reloaded || to.is_reloaded_later && to.kind != StopKind::Write
    }

    fn recompute_on(&mut self, vreg: VReg, link: &Link, unit: u8, has_value_numbers: bool) -> bool {
        let def = match has_value_numbers {
            true => Some(self.state.reaching_defs[link.from as usize - self.graph_of(vreg).0.start])
                .filter(|&def| def < MANY),
            false => self.state.liveness.reaching_def(vreg, link.end, self.numbering),
        };
        def.is_some_and(|def| self.recompute(vreg, def, link.end, unit))
    }

    /// For a register with defs in several places, of which one is a constant, finds the def that reaches each stop.
    fn number_values(&mut self, vreg: VReg) -> bool {
        let is_constant = |inst: Inst| {
            self.function
                .registers(inst)
                .skip(1)
                .all(|input| input.reg.virt().is_none_or(|input| self.state.values[input].recipe.is_some()))
        };
        let mut defs = self
            .state
            .liveness
            .uses(vreg)
            .iter()
            .filter(|found| found.writes())
            .filter_map(|found| self.numbering.inst_at(found.point));
        if self.state.liveness.final_def(vreg).is_some()
            || self.state.values[vreg].is_local_graph
            || !defs.any(|inst| is_constant(inst) && self.repeat_cost(inst).is_some())
        {
            return false;
        }
        let (stop_range, link_range) = self.graph_of(vreg);
        let (first, stops) = (stop_range.start, &self.state.graphs.stops[stop_range]);
        let defs = &mut self.state.reaching_defs;
        refill(defs, stops.len(), NONE);
        for (def, stop) in defs.iter_mut().zip(stops) {
            match stop.kind {
                StopKind::Write => *def = self.state.liveness.all_uses[stop.uses.start as usize].point,
                _ if stop.first_in == NONE || stop.kind == StopKind::Bundle && stop.uses.start == 0 => *def = MANY,
                _ => {}
            }
        }
        // Links are in the order of the code, so each sweep goes around one more loop. A deep nest is given up.
        for _ in 0..8 {
            let mut has_changed = false;
            for link in &self.state.graphs.links[link_range.clone()] {
                let (from, to) = (defs[link.from as usize - first], link.to as usize - first);
                if stops[to].kind != StopKind::Write && from != NONE && defs[to] != from && defs[to] != MANY {
                    (defs[to], has_changed) = (if defs[to] == NONE { from } else { MANY }, true);
                }
            }
            if !has_changed {
                return true;
            }
        }
        false
    }

    fn add_moves(&mut self, vreg: VReg) {
        let (stops, links) = self.graph_of(vreg);
        for index in stops.flat_map(|at| self.state.graphs.stops[at].use_indices()) {
            self.state.liveness.all_uses[index].flags |= UseFlags::LAST;
        }
        for at in links {
            let link = self.state.graphs.links[at];
            let (from, to) = (&self.state.graphs.stops[link.from as usize], &self.state.graphs.stops[link.to as usize]);
            if link.passage == Passage::Unused {
                continue;
            }
            if let Some(unit) = from.unit.filter(|_| link.unit.is_some() || link.is_spilled) {
                self.state.liveness.all_uses[from.use_indices()]
                    .iter_mut()
                    .for_each(|found| found.flags -= UseFlags::LAST);
                if from.kind == StopKind::Bundle {
                    self.state.live_ins.push((link.node, self.class(vreg).register(unit)));
                }
                if link.is_spilled {
                    self.state.moves.push(Move {
                        gap: link.first_gap(),
                        action: Action::Spill { vreg, unit, is_last: link.unit.is_none() },
                    });
                }
            } else if from.uses.len() > 1 {
                self.state.liveness.all_uses[from.use_indices()]
                    .iter_mut()
                    .for_each(|found| found.flags -= UseFlags::LAST);
            }
            for (gap, from, to) in [(link.first_gap(), from.unit, link.unit), (link.end, link.unit, to.unit)] {
                if let Some((from, to)) = from.zip(to).filter(|(from, to)| from != to) {
                    self.state.moves.push(Move { gap, action: Action::Copy { vreg, from, to } });
                }
            }
            if let (Passage::Reloaded, Some(unit)) = (link.passage, to.unit) {
                self.state.moves.push(Move { gap: link.end, action: Action::Reload { vreg, unit } });
            }
        }
    }

    fn delete_unneeded_defs(&mut self, vreg: VReg) {
        let mut doomed = std::mem::take(&mut self.state.index_list);
        let stops = self.state.graphs.stops[self.graph_of(vreg).0]
            .iter()
            .filter(|stop| stop.kind == StopKind::Write && !stop.is_needed);
        doomed.extend(stops.map(|stop| self.state.liveness.all_uses[stop.uses.start as usize].point));
        while let Some(point) = doomed.pop() {
            self.state.is_deleted[point as usize / 2] = true;
            let Some(inst) = self.numbering.inst_at(point) else { continue };
            for index in 1..self.function.operands(inst).len() {
                let operands = self.function.operands(inst);
                let named = |index: usize| operands[index].reg().and_then(|operand| operand.reg.virt());
                let Some(input) = named(index).filter(|&input| (0..index).all(|earlier| named(earlier) != Some(input)))
                else {
                    continue;
                };
                self.state.values[input].deleted_reads += 1;
                if self.is_unread(input) {
                    self.release(input);
                    self.state.values[input].stage = Stage::Gone;
                    doomed.extend(
                        self.state.liveness.uses(input).iter().filter(|found| found.writes()).map(|found| found.point),
                    );
                }
            }
        }
        self.state.index_list = doomed;
    }

    /// Whether a whole value is read only by deleted instructions and by its own defs, which can all go.
    fn is_unread(&self, vreg: VReg) -> bool {
        let (value, uses) = (&self.state.values[vreg], self.state.liveness.uses(vreg));
        let can_go = |point: Point| self.numbering.inst_at(point).is_some_and(|inst| self.repeat_cost(inst).is_some());
        // Counting first keeps this linear. A value with more defs than any constant needs just stays.
        let is_likely =
            value.stage == Stage::Whole && !value.is_pinned && value.deleted_reads as usize + 8 >= uses.len();
        is_likely
            && uses.iter().all(|found| {
                if found.writes() { can_go(found.point) } else { self.state.is_deleted[found.point as usize / 2] }
            })
    }
}
