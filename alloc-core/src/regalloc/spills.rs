//! Places the spills of a value, once, after all registers are chosen.
//!
//! Every path from a def to a reload needs one spill, at a place where the value is in a register. A minimum cut finds
//! the coldest such places. So a spill that another dominates is dropped, several are merged into a colder one above
//! them, and among equally cold places a spill takes the first, which within a block is just after the def.

use spillcheck_mir::VReg;

use super::Allocation;
use super::banks::{Units, each_unit};
use super::connect::{Action, Move};
use super::graph::{Passage, StopKind};
use super::min_cut::End;
use crate::liveness::UseFlags;

const SPILLED: End = End::Source;
const UNSPILLED: End = End::Sink;

/// One spill after the def is better than several that run as often in all, whatever the rounding says.
const DEF_DISCOUNT: f32 = 0.99;

impl Allocation<'_> {
    /// Whether the spill code that needs integer registers finds two free everywhere.
    pub(super) fn has_scratch_for_spills(&self) -> bool {
        let bank = &self.state.occupancy[self.banks.integer_bank];
        if !bank.is_active {
            return true;
        }
        let spare = (self.integer_units() & !bank.callee_saved)
            | (bank.open & bank.callee_saved & bank.busy.over(0, self.numbering.point_count() as u32));
        self.state.moves.iter().all(|entry| {
            let (Action::Spill { vreg, unit, .. }
            | Action::Reload { vreg, unit }
            | Action::Copy { vreg, to: unit, .. }) = entry.action
            else {
                return true;
            };
            let busy = bank.busy.at(entry.gap) | bank.busy.at(entry.gap - 1) & !bank.fixed.at(entry.gap - 1);
            let cells = &self.target[self.class(vreg).register(unit)].cells;
            !cells.intersects(&self.target.conventions.spilled_with_scratch) || (spare & !busy).count_ones() >= 2
        })
    }

    /// Keeps two caller-saved integer registers from being allocated.
    pub(super) fn set_scratch_aside(&mut self) {
        let (all, bank) = (self.integer_units(), &mut self.state.occupancy[self.banks.integer_bank]);
        let caller_saved = all & !bank.callee_saved;
        let kept = each_unit(caller_saved)
            .take((caller_saved.count_ones() as usize).saturating_sub(2))
            .fold(!caller_saved, |kept, unit| kept | 1 << unit);
        (bank.usable, bank.open, bank.beyond_limit) = (bank.usable & kept, bank.open & kept, bank.beyond_limit & kept);
    }

    fn integer_units(&self) -> Units {
        let bank = &self.state.occupancy[self.banks.integer_bank];
        bank.usable | bank.beyond_limit
    }

    /// For a value whose graph has only the code near its uses.
    pub(super) fn spill_after_defs(&mut self, vreg: VReg) {
        for stop in self.state.graphs.stops[self.graph_of(vreg).0].iter().filter(|stop| stop.kind == StopKind::Write) {
            let final_def = self.state.liveness.final_def(vreg);
            let def = &mut self.state.liveness.all_uses[stop.uses.start as usize];
            if stop.is_reloaded_later || final_def.is_none_or(|last| last == def.point) {
                def.flags -= UseFlags::LAST;
                self.state
                    .moves
                    .push(Move { gap: def.end(), action: Action::Spill { vreg, unit: def.unit, is_last: false } });
            }
        }
    }

    pub(super) fn place_spills(&mut self, vreg: VReg) {
        let (stop_range, link_range) = self.graph_of(vreg);
        let mut cut = std::mem::take(&mut self.state.cut);
        cut.clear();
        for stop in &mut self.state.graphs.stops[stop_range.clone()] {
            stop.side = match stop.kind {
                StopKind::Write => UNSPILLED,
                _ if stop.unit.is_none() => SPILLED,
                _ if stop.is_reloaded_later && self.options.hoist_spills => cut.add_node(),
                _ => UNSPILLED,
            };
        }
        // The register of a last read is gone by the next gap, and terminators are followed by none.
        for at in link_range.clone() {
            let link = self.state.graphs.links[at];
            if link.unit.is_none()
                && self.state.graphs.stops[link.from as usize].kind == StopKind::Read
                && self.needs_slot(&link)
            {
                self.state.graphs.stops[link.from as usize].side = SPILLED;
            }
        }
        for link in self.state.graphs.links[link_range.clone()].iter().filter(|link| self.needs_slot(link)) {
            let (from, to) = (&self.state.graphs.stops[link.from as usize], &self.state.graphs.stops[link.to as usize]);
            let scale = if link.is_rigid {
                4.0
            } else if from.kind == StopKind::Write {
                DEF_DISCOUNT
            } else {
                1.0
            };
            cut.charge(
                if link.passage == Passage::Reloaded { SPILLED } else { to.side },
                from.side,
                scale * link.frequency,
                0.0,
            );
        }
        cut.solve();
        for stop in &mut self.state.graphs.stops[stop_range] {
            stop.side = if cut.is_on_sink_side(stop.side) { UNSPILLED } else { SPILLED };
        }
        self.state.cut = cut;
        // Backwards, so that a rigid link is seen before the one that leads to it.
        for at in link_range.rev() {
            let link = self.state.graphs.links[at];
            let is_spilled_at_end =
                link.passage == Passage::Reloaded || self.state.graphs.stops[link.to as usize].side == SPILLED;
            if self.needs_slot(&link)
                && is_spilled_at_end
                && self.state.graphs.stops[link.from as usize].side == UNSPILLED
            {
                match link.is_rigid {
                    true => self.state.graphs.stops[link.from as usize].side = SPILLED,
                    false => self.state.graphs.links[at].is_spilled = true,
                }
            }
        }
    }
}
