//! Makes room for a homeless value: at each of its uses, and throughout the loops that use it.
//!
//! Room is a hole in the interval of another value, between two of that one's uses. The victim keeps the rest and is
//! split later. Since it keeps a register at every use, that never needs another hole, and so allocation ends. Only a
//! hole through a whole loop may take uses with it, and each value makes those just once.

use std::ops::Range;

use spillcheck_mir::VReg;
use spillcheck_mir::cfg::Loop;

use super::banks::{Units, each_unit};
use super::values::Stage;
use super::{Allocation, MEMORY_COST};
use crate::PassError;
use crate::liveness::Use;
use crate::numbering::Point;

/// The distance to the next use of a value that the loop or function at hand does not use again.
const FAR: f32 = 1e6;
/// A hole reaches at most this many points to each side, which bounds the time that it takes to make.
const WIDEST_HOLE: Point = 4096;
/// A value gives up its register in a loop only to one that it costs at most this share of.
const LOOP_MARGIN: f32 = 0.5;

impl Allocation<'_> {
    pub(super) fn reserve_uses(&mut self, vreg: VReg) -> Result<(), PassError> {
        let mut previous = 0;
        for index in self.state.liveness.use_indices(vreg) {
            let found = self.state.liveness.all_uses[index];
            let range = self.range_of(found);
            let free = self.make_room(vreg, range.clone(), found.point)?;
            let preferred =
                [self.hint(vreg, found), previous].into_iter().map(|units| units & free).find(|&units| units != 0);
            let unit = self.first_choice(vreg, preferred.unwrap_or(free));
            self.hold(vreg, unit, range);
            previous = 1 << unit;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn free_over(&self, vreg: VReg, range: Range<Point>) -> Units {
        let (class, bank) = (self.class(vreg), self.bank(vreg));
        class.avoiding(
            bank.blocked(&bank.busy, class, range.start, range.end) | !bank.open | self.state.values[vreg].barred,
        )
    }

    /// Returns the registers that are free over the range of one use, which are never none.
    pub(super) fn make_room(&mut self, vreg: VReg, range: Range<Point>, point: Point) -> Result<Units, PassError> {
        loop {
            let free = self.free_over(vreg, range.clone());
            if free != 0 {
                return Ok(free);
            }
            let (class, bank) = (self.class(vreg), self.bank(vreg));
            let busy = bank.blocked(&bank.busy, class, range.start, range.end) | self.state.values[vreg].barred;
            if let Some(unit) = self.best_hole(vreg, range.clone(), false) {
                self.make_hole(vreg, unit, range.clone());
            } else if self.lift_limit(vreg, busy) {
            } else if let Some(unit) = self.best_hole(vreg, range.clone(), true) {
                self.make_hole(vreg, unit, range.clone());
            } else {
                return Err(self.out_of_registers(vreg, point));
            }
        }
    }

    /// The register whose occupants are furthest from their uses, for what their reloads cost. If they may be
    /// `displaced`, other operands of the instruction give up their registers, provided that they have more choice.
    fn best_hole(&self, vreg: VReg, range: Range<Point>, displaced: bool) -> Option<u8> {
        let (class, bank) = (self.class(vreg), self.bank(vreg));
        let fixed =
            bank.blocked(&bank.fixed, class, range.start, range.end) | !bank.open | self.state.values[vreg].barred;
        let choice = |vreg: VReg| (self.class(vreg).members & !self.state.values[vreg].barred).count_ones();
        let merit_of = |victim: VReg| match self.distance_to_uses(victim, range.clone()) {
            _ if self.state.values[victim].weight.is_infinite() => None,
            Some(distance) => Some(distance / self.cost_of_hole(victim)),
            None => (displaced && choice(victim) > choice(vreg)).then_some(0.0),
        };
        let merit = |unit: u8| {
            let mut least = f32::INFINITY;
            for part in each_unit(class.units(unit)) {
                for victim in bank.holders(part, range.start, range.end) {
                    least = least.min(merit_of(victim)?);
                }
            }
            Some((least.to_bits(), unit))
        };
        each_unit(class.avoiding(fixed)).filter_map(merit).max().map(|best| best.1)
    }

    fn cost_of_hole(&self, victim: VReg) -> f32 {
        let value = &self.state.values[victim];
        let needs_spill = value.stage == Stage::Whole && !value.is_recomputed;
        0.1 + value.reload_cost() + if needs_spill { MEMORY_COST } else { 0.0 }
    }

    /// The uses of a value before and after a range, unless it needs its register in the range.
    fn uses_around(&self, vreg: VReg, range: Range<Point>) -> Option<(&[Use], &[Use])> {
        let uses = self.state.liveness.uses(vreg);
        let (before, after) = uses.split_at(uses.partition_point(|found| found.end() <= range.start));
        after.first().is_none_or(|&next| self.range_of(next).start >= range.end).then_some((before, after))
    }

    /// How long a hole around a range could be.
    fn distance_to_uses(&self, vreg: VReg, range: Range<Point>) -> Option<f32> {
        let (before, after) = self.uses_around(vreg, range.clone())?;
        let Range { start, end } =
            self.numbering.node_at(range.start).in_loop.map_or(0..Point::MAX, |id| self.numbering.loop_points(id));
        let inside = |found: &&Use| (start..end).contains(&found.point);
        let first = || before.get(before.partition_point(|found| found.point < start));
        let ahead = match after.first().filter(inside) {
            Some(next) => (next.point + 2 - range.start) as f32,
            None => first()
                .filter(|_| end != Point::MAX)
                .map_or(FAR, |first| (end - range.start + first.point - start) as f32),
        };
        Some(
            ahead
                + 0.25
                    * before.last().filter(inside).map_or(range.start - start, |last| range.start - last.point) as f32,
        )
    }

    /// Frees a register over a range, and as far to each side as its occupants there have no use.
    fn make_hole(&mut self, vreg: VReg, unit: u8, range: Range<Point>) {
        let node = self.numbering.node_at(range.start);
        let bounds = node.in_loop.map_or(node.start..node.end, |id| self.numbering.loop_points(id));
        for (part, point) in
            each_unit(self.class(vreg).units(unit)).flat_map(|part| range.clone().map(move |point| (part, point)))
        {
            let Some(victim) = self.bank(vreg).holder(part, point) else { continue };
            let (low, high) =
                self.uses_around(victim, range.clone()).map_or((range.start, range.end), |(before, after)| {
                    let low = before.last().map_or(0, |last| last.end());
                    (
                        low.max(bounds.start),
                        after.first().map_or(bounds.end, |&next| self.range_of(next).start.min(bounds.end)),
                    )
                });
            let (start, end) =
                (low.max(point.saturating_sub(WIDEST_HOLE)), high.min(point + WIDEST_HOLE).max(point + 1));
            self.bank_mut(vreg).vacate(victim, 1 << part, start.min(point), end);
            self.make_homeless(victim);
        }
    }

    /// In each loop that reads a value and has no register for it, takes one from a value that the loop needs far
    /// less. Spill weights cannot tell: they make a long value light, however hot some of its uses are.
    pub(super) fn clear_loops(&mut self, vreg: VReg) {
        let mut done = 0..0;
        for index in self.state.liveness.use_indices(vreg) {
            let found = self.state.liveness.all_uses[index];
            let node = self.numbering.node_at(found.point);
            let Some(id) = node.in_loop.filter(|_| found.reads()) else { continue };
            let points = self.numbering.loop_points(id);
            let entry = self
                .numbering
                .loops
                .parent(id)
                .map_or(1.0, |outer| self.numbering.frequency(self.numbering.loops.header(outer)));
            if points != done && node.frequency * self.state.values[vreg].reload_cost() > 2.0 * MEMORY_COST * entry {
                self.clear_loop(vreg, id, entry);
                done = points;
            }
        }
    }

    fn clear_loop(&mut self, vreg: VReg, id: Loop, entry: f32) -> Option<()> {
        let points = self.numbering.loop_points(id);
        self.state.eviction_budget = self.state.eviction_budget.checked_sub(points.len() / 8)?;
        let (class, bank, segments) = (self.class(vreg), self.bank(vreg), self.state.liveness.segments(vreg));
        let (mut busy, mut fixed) = (0, 0);
        let within = segments[segments.partition_point(|segment| segment.end <= points.start)..].iter();
        for segment in within.take_while(|segment| segment.start < points.end) {
            let (start, end) = (segment.start.max(points.start), segment.end.min(points.end));
            busy |= bank.blocked(&bank.busy, class, start, end);
            fixed |= bank.blocked(&bank.fixed, class, start, end);
        }
        let unusable = !bank.open | self.state.values[vreg].barred;
        if !class.is_simple || class.avoiding(busy | unusable) != 0 {
            return None;
        }
        let most = LOOP_MARGIN * self.cost_within(vreg, points.clone(), f32::INFINITY)?;
        let cheaper = each_unit(class.avoiding(fixed | unusable)).filter_map(|unit| {
            let victim =
                bank.holder(unit, points.start).filter(|&victim| bank.holder(unit, points.end - 1) == Some(victim))?;
            let loss = self.cost_within(victim, points.clone(), most)? + entry * self.cost_of_hole(victim);
            self.state.values[victim].weight.is_finite().then_some((loss.to_bits(), unit, victim))
        });
        let (_, unit, victim) = cheaper.min()?;
        self.bank_mut(vreg).vacate(victim, 1 << unit, points.start, points.end);
        self.make_homeless(victim);
        Some(())
    }

    /// What it costs to have a value in a register only at its uses within a range, unless that is more than `most`.
    fn cost_within(&self, vreg: VReg, range: Range<Point>, most: f32) -> Option<f32> {
        let (uses, reload) = (self.state.liveness.uses(vreg), self.state.values[vreg].reload_cost());
        let later = uses[uses.partition_point(|found| found.point < range.start)..].iter();
        later.take_while(|found| found.point < range.end).try_fold(0.0, |cost, found| {
            let each = f32::from(found.reads()) * reload + f32::from(found.writes()) * MEMORY_COST;
            Some(cost + each * self.numbering.node_at(found.point).frequency).filter(|&cost| cost <= most)
        })
    }
}
