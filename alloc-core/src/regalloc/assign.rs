//! Gives whole intervals their registers.
//!
//! Long intervals go first, and then the short ones in the order of the code, which packs those tightly. One that
//! finds no free register evicts lighter intervals. A callee-saved register is opened only when it saves more than
//! its save and restore cost, for one interval or for several together.

use std::ops::Range;

use spillcheck_mir::VReg;

use super::banks::{Units, each_unit};
use super::occupancy::chunks;
use super::values::Stage;
use super::{Allocation, MEMORY_COST};
use crate::PassError;

/// An interval within one block goes among the long ones if it has more points than this.
const LONG_INTERVAL: u32 = 256;
const HUGE_INTERVAL: u32 = 1024;
/// Across calls a callee-saved register also costs copies, and keeps the prologue from moving past an early return.
/// Elsewhere it wins a tie, since the pieces of other values will use it too.
const PRICE_ACROSS_CALLS: f32 = 1.4;
const PRICE_ELSEWHERE: f32 = 0.95;
/// An interval evicts only those that are this much lighter, which bounds the chains of evictions.
const EVICTION_MARGIN: f32 = 0.95;

impl Allocation<'_> {
    pub(super) fn assign_whole_values(&mut self) -> Result<(), PassError> {
        let mut short = std::mem::take(&mut self.state.vreg_list);
        short.clear();
        for at in 0..self.state.liveness.vregs.len() {
            let vreg = self.state.liveness.vregs[at];
            let (value, segments) = (&self.state.values[vreg], self.state.liveness.segments(vreg));
            let is_local = segments[segments.len() - 1].end < self.numbering.node_at(segments[0].start).end;
            if is_local && value.length <= LONG_INTERVAL && !value.has_fixed_hint && value.weight.is_finite() {
                short.push(vreg);
            } else {
                self.enqueue(vreg);
            }
        }
        let mut next_short = short.iter().copied();
        while let Some(vreg) = self.state.queue.pop().map(|entry| entry.1).or_else(|| next_short.next()) {
            self.assign(vreg)?;
        }
        self.state.vreg_list = short;
        self.house_homeless_values();
        Ok(())
    }

    fn enqueue(&mut self, vreg: VReg) {
        let value = &mut self.state.values[vreg];
        value.stage = Stage::Waiting;
        let priority = u64::from(value.weight.is_infinite()) << 33
            | u64::from(value.has_fixed_hint) << 32
            | u64::from(value.length);
        self.state.queue.push((priority, vreg));
    }

    #[inline]
    fn assign(&mut self, vreg: VReg) -> Result<(), PassError> {
        let (class, busy) = (self.class(vreg), self.busy_during(vreg));
        let free = class.avoiding(busy | !self.bank(vreg).open);
        if free != 0 {
            self.give_home(vreg, self.choose(vreg, free, self.state.liveness.use_indices(vreg)));
            return Ok(());
        }
        let unopened = class.avoiding(busy | !self.bank(vreg).usable);
        if unopened != 0 && self.is_worth_saving_for(vreg) {
            self.give_home(vreg, unopened.trailing_zeros() as u8);
        } else if let Some(unit) = self.cheapest_eviction(vreg) {
            self.evict(vreg, unit);
            self.give_home(vreg, unit);
        } else if self.state.values[vreg].weight.is_finite() {
            self.make_homeless(vreg);
        } else if self.lift_limit(vreg, busy) {
            self.enqueue(vreg);
        } else {
            return Err(self.out_of_registers(vreg, self.state.liveness.uses(vreg)[0].point));
        }
        Ok(())
    }

    /// Makes one more register usable for a value, in spite of the limit on their number.
    pub(super) fn lift_limit(&mut self, vreg: VReg, busy: Units) -> bool {
        let (class, bank) = (self.class(vreg), self.bank_mut(vreg));
        let Some(unit) = each_unit(class.avoiding(busy | !(bank.usable | bank.beyond_limit)))
            .find(|&unit| class.units(unit) & !bank.open != 0)
        else {
            return false;
        };
        bank.usable |= class.units(unit);
        bank.open |= class.units(unit);
        true
    }

    /// Picks the free register that most copies among some uses ask for, or else the first caller-saved one.
    #[inline]
    pub(super) fn choose(&self, vreg: VReg, free: Units, uses: Range<usize>) -> u8 {
        let hinted = if self.state.values[vreg].has_copies { self.best_hint(vreg, free, uses) } else { None };
        hinted.map_or_else(|| self.first_choice(vreg, free), |(unit, _)| unit)
    }

    #[inline]
    pub(super) fn first_choice(&self, vreg: VReg, free: Units) -> u8 {
        let caller_saved = free & !self.bank(vreg).callee_saved;
        let unnamed = caller_saved & !self.bank(vreg).named;
        [unnamed, caller_saved].into_iter().find(|&units| units != 0).unwrap_or(free).trailing_zeros() as u8
    }

    /// The register, and how often the copies that it would remove run.
    pub(super) fn best_hint(&self, vreg: VReg, free: Units, uses: impl Iterator<Item = usize>) -> Option<(u8, f32)> {
        let mut gains = smallvec::SmallVec::<[(u8, f32); 4]>::new();
        for found in uses.map(|index| self.state.liveness.all_uses[index]) {
            let Some(unit) = each_unit(self.hint(vreg, found) & free).next() else { continue };
            let frequency = self.numbering.node_at(found.point).frequency;
            match gains.iter_mut().find(|gain| gain.0 == unit) {
                Some(gain) => gain.1 += frequency,
                None => gains.push((unit, frequency)),
            }
        }
        gains.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))
    }

    fn is_worth_saving_for(&mut self, vreg: VReg) -> bool {
        let value = &self.state.values[vreg];
        let price = self.price_of_saving(vreg);
        value.weight.is_infinite() || value.spill_cost >= price && self.split_cost(vreg) >= price
    }

    /// What a value must gain to be given a callee-saved register that nothing else uses.
    pub(super) fn price_of_saving(&self, vreg: VReg) -> f32 {
        self.state.saving_cost * if self.crossed_calls(vreg) > 0.0 { PRICE_ACROSS_CALLS } else { PRICE_ELSEWHERE }
    }

    /// What a value would cost without a callee-saved register. Splitting it just to see is slow, so that is done
    /// only if spilling it at every call would be too dear, and it is not huge.
    fn split_cost(&mut self, vreg: VReg) -> f32 {
        let value = &self.state.values[vreg];
        if let Some(known) = value.split_cost {
            return known;
        }
        let calls = self.crossed_calls(vreg);
        if calls == 0.0 {
            return value.spill_cost;
        }
        let defs = self.state.liveness.uses(vreg).iter().filter(|found| found.writes() && !value.is_recomputed);
        let defs: f32 = defs.map(|found| self.numbering.node_at(found.point).frequency).sum();
        let around_calls = value.reload_cost() * calls + MEMORY_COST * calls.min(defs);
        let bound = around_calls.min(value.spill_cost);
        let cost = if bound >= self.state.saving_cost && value.length <= HUGE_INTERVAL {
            self.cost_of_splitting(vreg)
        } else {
            bound
        };
        self.state.values[vreg].split_cost = Some(cost);
        cost
    }

    /// The register whose heaviest occupant in a value's interval is lightest, if that is lighter than the value.
    fn cheapest_eviction(&mut self, vreg: VReg) -> Option<u8> {
        let value = &self.state.values[vreg];
        let (mut limit, length, barred) = (EVICTION_MARGIN * value.weight, value.length, value.barred);
        if length > LONG_INTERVAL && limit.is_finite() {
            self.state.eviction_budget = self.state.eviction_budget.checked_sub(length as usize)?;
        }
        let (class, bank, segments) = (self.class(vreg), self.bank(vreg), self.state.liveness.segments(vreg));
        let fixed = segments.iter().fold(barred | !bank.open, |fixed, segment| {
            fixed | bank.blocked(&bank.fixed, class, segment.start, segment.end)
        });

        let mut best = None;
        'registers: for unit in each_unit(class.avoiding(fixed)) {
            let mut heaviest = 0.0f32;
            for part in each_unit(class.units(unit)) {
                for (chunk, wanted) in segments.iter().flat_map(|segment| chunks(segment.start, segment.end)) {
                    for (victim, _) in bank.tenants(part, chunk).filter(|tenant| tenant.1 & wanted != 0) {
                        heaviest = heaviest.max(self.state.values[victim].weight);
                        if heaviest >= limit {
                            continue 'registers;
                        }
                    }
                }
            }
            (best, limit) = (Some(unit), heaviest);
        }
        best
    }

    fn evict(&mut self, vreg: VReg, unit: u8) {
        let mut victims = smallvec::SmallVec::<[VReg; 8]>::new();
        for part in each_unit(self.class(vreg).units(unit)) {
            for segment in self.state.liveness.segments(vreg) {
                victims.extend(self.bank(vreg).holders(part, segment.start, segment.end));
            }
        }
        for victim in victims {
            if self.state.values[victim].stage == Stage::Whole {
                self.release(victim);
                self.enqueue(victim);
            }
        }
    }

    /// Gives the homeless what later evictions have left free, and the callee-saved registers that they are worth
    /// together.
    fn house_homeless_values(&mut self) {
        let mut homeless = std::mem::take(&mut self.state.vreg_list);
        homeless.clear();
        homeless.extend(std::iter::from_fn(|| self.state.homeless.pop()).map(|entry| entry.1));
        let mut unopened = Vec::new();
        for &vreg in &homeless {
            let (class, bank, busy) = (self.class(vreg), self.bank(vreg), self.busy_during(vreg));
            let free = class.avoiding(busy | !bank.open);
            if free != 0 {
                self.give_home(vreg, self.choose(vreg, free, self.state.liveness.use_indices(vreg)));
            } else if class.avoiding(busy | !bank.usable) != 0 {
                unopened.push((self.split_cost(vreg), vreg));
            }
        }
        unopened.sort_by(|a, b| b.0.total_cmp(&a.0));
        while let Some(&(_, first)) = unopened.first() {
            let is_opened = self.share_saved_register(first, &unopened);
            unopened.retain(|&(_, vreg)| {
                self.state.values[vreg].stage == Stage::Homeless
                    && (is_opened || self.class(vreg).bank != self.class(first).bank)
            });
        }
        for &vreg in homeless.iter().filter(|&&vreg| self.state.values[vreg].stage == Stage::Homeless) {
            self.state.homeless.push((self.state.values[vreg].weight.to_bits(), vreg));
        }
        self.state.vreg_list = homeless;
    }

    /// Packs values into an unopened register that suits `first`, and undoes that if they do not pay for it.
    fn share_saved_register(&mut self, first: VReg, candidates: &[(f32, VReg)]) -> bool {
        let (class, open) = (self.class(first), self.bank(first).open);
        let Some(unit) = each_unit(class.avoiding(self.busy_during(first) | !self.bank(first).usable)).next() else {
            return false;
        };
        let mut gain = 0.0;
        for &(cost, vreg) in candidates {
            if self.class(vreg).bank == class.bank
                && self.class(vreg).avoiding(self.busy_during(vreg) | !class.units(unit)) >> unit & 1 != 0
            {
                self.give_home(vreg, unit);
                gain += cost;
            }
        }
        if gain >= self.price_of_saving(first) {
            return true;
        }
        for &(_, vreg) in candidates {
            self.release(vreg);
            self.state.values[vreg].stage = Stage::Homeless;
        }
        self.bank_mut(first).open = open;
        false
    }

    /// Moves whole values to the registers of their copies' other sides, now that all of those are known.
    pub(super) fn follow_broken_hints(&mut self) {
        for at in 0..self.state.liveness.vregs.len() {
            let vreg = self.state.liveness.vregs[at];
            let value = &self.state.values[vreg];
            let Some(home) = value.home.filter(|_| value.has_copies) else { continue };
            let uses = self.state.liveness.use_indices(vreg);
            if self.state.liveness.uses(vreg).iter().all(|&found| self.hint(vreg, found) & !(1 << home) == 0) {
                continue;
            }
            let free = self.class(vreg).avoiding(self.busy_during(vreg) | !self.bank(vreg).open);
            if let Some((unit, _)) = self.best_hint(vreg, free | 1 << home, uses).filter(|&(unit, _)| unit != home) {
                self.release(vreg);
                self.give_home(vreg, unit);
            }
        }
    }
}
