//! What the allocator knows of each virtual register, and how one takes and gives up physical ones.

use std::ops::Range;

use spillcheck_mir::cfg::refill;
use spillcheck_mir::{EntityRef, Function, Reg, VReg};

use super::banks::{Banks, Units, each_unit};
use super::recipes::Recipe;
use super::{Allocation, MEMORY_COST, State};
use crate::liveness::Use;
use crate::numbering::{Numbering, Point};
use crate::{Options, PassError};

/// Added to every interval's length, so that short ones are weighed more by their uses than by their length.
const LENGTH_BIAS: f32 = 20.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Stage {
    #[default]
    Waiting,
    /// It has one register for all of its interval.
    Whole,
    /// It waits to be split, and may hold registers here and there.
    Homeless,
    Split,
    /// Nothing reads it any more, and its defs are deleted.
    Gone,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Value {
    /// See [`Banks::class`].
    pub class: u16,
    pub bank: u8,
    pub stage: Stage,
    /// The register that it was given for all of its interval, in which others may have made holes since.
    pub home: Option<u8>,
    pub has_fixed_hint: bool,
    pub has_copies: bool,
    pub has_been_split: bool,
    /// Its graph has only the code near its uses.
    pub is_local_graph: bool,
    /// It is recomputed rather than spilled.
    pub is_recomputed: bool,
    /// A recomputation reads it.
    pub is_pinned: bool,
    pub recipe: Option<Recipe>,
    /// What it costs to have it in a register only at its uses, and that for each point of its interval.
    pub spill_cost: f32,
    pub weight: f32,
    /// What splitting it was found to cost, when that was weighed against a callee-saved register.
    pub split_cost: Option<f32>,
    pub length: u32,
    pub deleted_reads: u32,
    /// The units in which its recipe could not run.
    pub barred: Units,
    /// The latest of the ranges that it holds apart from `home`.
    pub last_hold: Option<u32>,
    /// Its graph, once it is split.
    pub stops: Range<u32>,
    pub links: Range<u32>,
}

impl Value {
    pub fn reload_cost(&self) -> f32 {
        self.recipe.filter(|_| self.is_recomputed).map_or(MEMORY_COST, |recipe| recipe.cost)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Hold {
    start: Point,
    end: Point,
    unit: u8,
    previous: Option<u32>,
}

impl State {
    /// Computes the intervals, and what is busy in each bank that they need.
    pub(super) fn prepare(
        &mut self,
        function: &Function,
        numbering: &Numbering,
        banks: &mut Banks,
        options: &Options,
    ) -> Result<(), PassError> {
        self.liveness.find_uses(function, numbering);
        self.values.clear();
        self.values.resize(function.vregs.len());
        self.occupancy.resize_with(self.occupancy.len().max(banks.count()), Default::default);
        self.occupancy.iter_mut().for_each(|bank| bank.is_active = false);
        let conventions = &function.target.conventions;
        let avoided = function.reserved().avoided.union(&conventions.survive_calls);
        self.recipes.prepare();
        for at in 0..self.liveness.vregs.len() {
            let vreg = self.liveness.vregs[at];
            self.liveness.build(vreg, numbering, true);
            let class = banks.class_index(function[vreg].class).ok_or_else(|| PassError::Unsupported {
                construct: format!("allocating a register of class `{}`", function.target[function[vreg].class].name),
                inst: numbering.inst_at(self.liveness.uses(vreg)[0].point),
            })?;
            let bank = banks.class(class).bank;
            (self.values[vreg].class, self.values[vreg].bank) = (class, bank as u8);
            let occupancy = &mut self.occupancy[bank];
            if !occupancy.is_active {
                occupancy.usable = banks.units_among(bank, &avoided) ^ banks.all_units(bank);
                occupancy.callee_saved = !banks.clobbers(conventions.call_mask, bank).whole;
                occupancy.activate(bank, banks, (function, numbering, &self.liveness.fixed_points))?;
                let members = banks.class(class).members & occupancy.usable;
                let allowed = options
                    .register_limit
                    .map_or(Units::MAX, |limit| first_units(members, occupancy.callee_saved, limit));
                occupancy.beyond_limit = if banks.class(class).is_simple { occupancy.usable & !allowed } else { 0 };
                occupancy.usable &= !occupancy.beyond_limit;
                occupancy.open &= occupancy.usable;
            }
        }
        self.queue.clear();
        self.homeless.clear();
        self.holds.clear();
        self.moves.clear();
        self.live_ins.clear();
        self.graphs.prepare(numbering);
        refill(&mut self.is_deleted, numbering.point_count() / 2, false);
        self.eviction_budget = 256 * numbering.point_count();
        self.saving_cost = 2.0 * MEMORY_COST / f32::from(conventions.saved_at_once);
        Ok(())
    }
}

/// `limit` of the units, of which a third are callee-saved.
fn first_units(units: Units, callee_saved: Units, limit: usize) -> Units {
    let saved = each_unit(units & callee_saved).take(limit / 3);
    saved
        .chain(each_unit(units & !callee_saved))
        .chain(each_unit(units & callee_saved).skip(limit / 3))
        .take(limit)
        .fold(0, |all, unit| all | 1 << unit)
}

impl Allocation<'_> {
    pub(super) fn weigh_values(&mut self) {
        for at in 0..self.state.liveness.vregs.len() {
            let vreg = self.state.liveness.vregs[at];
            self.find_recipe(vreg);
            self.weigh(vreg);
        }
    }

    #[inline]
    fn weigh(&mut self, vreg: VReg) {
        let (mut reads, mut writes, mut has_copies, mut has_fixed_hint) = (0.0, 0.0, false, false);
        let mut can_split = self.class(vreg).spill_class.is_some();
        for &found in self.state.liveness.uses(vreg) {
            let node = self.numbering.node_at(found.point);
            reads += if found.reads() { node.frequency } else { 0.0 };
            writes += if found.writes() { node.frequency } else { 0.0 };
            // No spill can follow a terminator.
            can_split &= !found.writes() || found.point < node.last_gap;
            has_copies |= found.partner != Reg::None;
            has_fixed_hint |= found.partner.phys().is_some_and(|reg| !self.target[reg].is_zero);
        }
        let length = self.state.liveness.segments(vreg).iter().map(|segment| segment.end - segment.start).sum();
        let value = &mut self.state.values[vreg];
        value.spill_cost = MEMORY_COST * (reads + writes);
        if let Some(recipe) = value.recipe.filter(|recipe| recipe.length <= self.options.remat_depth) {
            let cost = recipe.cost * reads;
            value.is_recomputed = cost <= value.spill_cost + recipe.cost * writes;
            value.spill_cost =
                if value.is_recomputed { (cost - recipe.cost * writes).max(0.1 * cost) } else { value.spill_cost };
        }
        value.weight = if can_split { value.spill_cost / (length as f32 + LENGTH_BIAS) } else { f32::INFINITY };
        (value.length, value.has_copies, value.has_fixed_hint) = (length, has_copies, has_fixed_hint);
    }

    /// The registers that would make a use a copy of a register to itself.
    #[inline]
    pub(super) fn hint(&self, vreg: VReg, found: Use) -> Units {
        let bank = || self.state.values[vreg].bank;
        match found.partner {
            Reg::Phys(reg) => self.banks.units_in(bank().into(), reg),
            Reg::Virt(other) if self.state.values[other].bank == bank() => match self.state.values[other] {
                Value { home: Some(unit), .. } => 1 << unit,
                Value { stage: Stage::Split, .. } => {
                    let uses = self.state.liveness.uses(other);
                    1 << uses[uses.partition_point(|other| other.point < found.point)].unit
                }
                _ => 0,
            },
            _ => 0,
        }
    }

    /// The points at which a use needs a register. Nothing can be inserted among terminators.
    #[inline]
    pub(super) fn range_of(&self, found: Use) -> Range<Point> {
        found.start().min(self.numbering.node_at(found.point).last_gap)..found.end()
    }

    /// How often the calls in a value's interval run.
    pub(super) fn crossed_calls(&self, vreg: VReg) -> f32 {
        let segments = self.state.liveness.segments(vreg).iter();
        segments.map(|segment| self.bank(vreg).call_frequency(segment.start, segment.end)).sum()
    }

    /// The units that someone has somewhere in a value's interval.
    #[inline]
    pub(super) fn busy_during(&self, vreg: VReg) -> Units {
        let (class, bank) = (self.class(vreg), self.bank(vreg));
        let segments = self.state.liveness.segments(vreg).iter();
        segments.fold(self.state.values[vreg].barred, |busy, segment| {
            busy | bank.blocked(&bank.busy, class, segment.start, segment.end)
        })
    }

    #[inline]
    pub(super) fn give_home(&mut self, vreg: VReg, unit: u8) {
        let class = self.class(vreg);
        let State { liveness, occupancy, values, .. } = &mut *self.state;
        let bank = &mut occupancy[class.bank];
        bank.open |= class.units(unit);
        liveness
            .segments(vreg)
            .iter()
            .for_each(|segment| bank.occupy(vreg, class.units(unit), segment.start, segment.end));
        (values[vreg].stage, values[vreg].home) = (Stage::Whole, Some(unit));
    }

    pub(super) fn hold(&mut self, vreg: VReg, unit: u8, Range { start, end }: Range<Point>) {
        if start >= end {
            return;
        }
        let units = self.class(vreg).units(unit);
        self.bank_mut(vreg).occupy(vreg, units, start, end);
        let State { holds, values, .. } = &mut *self.state;
        match values[vreg].last_hold.map(|last| &mut holds[last as usize]) {
            Some(last) if last.unit == unit && last.end == start => last.end = end,
            _ => holds.push(Hold { start, end, unit, previous: values[vreg].last_hold.replace(holds.len() as u32) }),
        }
    }

    /// Takes every register away from a value.
    pub(super) fn release(&mut self, vreg: VReg) {
        let class = self.class(vreg);
        let State { liveness, occupancy, values, holds, .. } = &mut *self.state;
        let (bank, value) = (&mut occupancy[class.bank], &mut values[vreg]);
        if let Some(unit) = value.home.take() {
            liveness
                .segments(vreg)
                .iter()
                .for_each(|segment| bank.vacate(vreg, class.units(unit), segment.start, segment.end));
        }
        while let Some(hold) = value.last_hold.map(|last| holds[last as usize]) {
            bank.vacate(vreg, class.units(hold.unit), hold.start, hold.end);
            value.last_hold = hold.previous;
        }
    }

    /// Queues a value to be split. It keeps what it has until then.
    pub(super) fn make_homeless(&mut self, vreg: VReg) {
        let value = &mut self.state.values[vreg];
        if std::mem::replace(&mut value.stage, Stage::Homeless) != Stage::Homeless {
            self.state.homeless.push((value.weight.to_bits(), vreg));
        }
    }

    pub(super) fn out_of_registers(&self, vreg: VReg, point: Point) -> PassError {
        let inst = self.numbering.inst_at(point).unwrap_or(spillcheck_mir::Inst::new(0));
        PassError::OutOfRegisters {
            class: self.target[self.function[vreg].class].name,
            opcode: self.function.opcode(inst).name,
            inst,
        }
    }
}
