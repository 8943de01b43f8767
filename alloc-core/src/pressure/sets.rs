//! The pressure sets of a function, derived from the register classes that it uses.
//!
//! A set is the units of a class, less the reserved ones. A class counts against every set that has all of its
//! units, with the number of units in one register as its weight.

use std::cmp::Reverse;

use cranelift_entity::SecondaryMap;
use spillcheck_mir::target::{CellSet, Reserved};
use spillcheck_mir::{Class, Function, PhysReg, Target};

use super::{MAX_SETS, Pressure, virtual_defs};

/// A class that lacks at most this many units of a set, as `g8rc_nox0` does, is not worth a set of its own.
const NEGLIGIBLE_UNITS: usize = 2;

pub struct PressureSet {
    /// The name of the largest class in it.
    pub name: &'static str,
    /// The units in one register of that class.
    pub width: i32,
    /// Whether it lies in no other set.
    pub is_bank: bool,
    units: CellSet,
}

#[derive(Default)]
pub struct PressureSets {
    pub sets: Vec<PressureSet>,
    /// The allocatable units of each set.
    pub limit: Pressure,
    /// Those of them that survive a call.
    pub preserved: Pressure,
    pub reserved: Reserved,
    all_units: CellSet,
    weights: SecondaryMap<Class, Pressure>,
    classes: Vec<ClassUnits>,
}

struct ClassUnits {
    class: Class,
    units: CellSet,
    count: usize,
    width: i32,
}

impl PressureSets {
    pub fn compute(&mut self, function: &Function, register_limit: Option<usize>) {
        let target = function.target;
        self.reserved = function.reserved();
        self.collect_classes(function);
        self.sets.clear();
        for class in &self.classes {
            let around = || self.sets.iter().filter(|set| class.units.without(&set.units).is_empty());
            let is_covered = around().any(|set| count(&set.units) <= class.count + NEGLIGIBLE_UNITS);
            if !is_covered && self.sets.len() < MAX_SETS {
                let (name, is_bank) = (target[class.class].name, around().next().is_none());
                self.sets.push(PressureSet { name, width: class.width, is_bank, units: class.units });
            }
        }
        self.all_units = self.sets.iter().fold(CellSet::default(), |all, set| all.union(&set.units));
        self.weights.clear();
        for class in &self.classes {
            let weight = self.each(|set| if class.units.without(&set.units).is_empty() { class.width } else { 0 });
            self.weights[class.class] = weight;
        }
        let conventions = &target.conventions;
        let lost = target[conventions.call_mask].clobbered.union(&target[conventions.link_register].cells);
        let allowed = register_limit.map_or(i32::MAX, |limit| limit.min(CellSet::CAPACITY) as i32);
        self.limit = self.each(|set| (count(&set.units) as i32).min(allowed.saturating_mul(set.width)));
        self.preserved = self.each(|set| count(&set.units.without(&lost)) as i32).min(self.limit);
    }

    /// Lists the classes in use, largest first. That of pointers is always there, for physical registers to count in.
    fn collect_classes(&mut self, function: &Function) {
        let target = function.target;
        let pointers = target.conventions.pointer_class;
        self.classes.clear();
        let named = function.code().flat_map(|inst| virtual_defs(function, inst));
        for class in named.map(|reg| function[reg].class).chain([pointers]) {
            if self.classes.iter().all(|known| known.class != class) {
                let usable = |reg: &&PhysReg| !target[**reg].cells.intersects(&self.reserved.avoided);
                let mut members = target[class].order.iter().filter(usable).map(|&reg| units_of(target, reg));
                let first = members.next().unwrap_or_default();
                let units = members.fold(first, |all, units| all.union(&units));
                self.classes.push(ClassUnits { class, units, count: count(&units), width: count(&first) as i32 });
            }
        }
        self.classes.retain(|class| class.count > 0);
        self.classes.sort_by_key(|it| {
            (Reverse(it.count), it.class != pointers, Reverse((it.width, target[it.class].spill_bytes)), it.class)
        });
    }

    fn each(&self, entry: impl Fn(&PressureSet) -> i32) -> Pressure {
        Pressure::from_fn(|index| self.sets.get(index).map_or(0, &entry))
    }

    /// What one virtual register of a class adds. It is zero for a class that the function does not use.
    #[inline]
    pub fn weight(&self, class: Class) -> Pressure {
        self.weights[class]
    }

    /// What these cells of physical registers add.
    #[inline]
    pub fn weight_of_cells(&self, cells: &CellSet) -> Pressure {
        if !cells.intersects(&self.all_units) {
            return Pressure::ZERO;
        }
        self.each(|set| count(&set.units.intersection(cells)) as i32)
    }

    /// The callee-saved units in use, where `excess` is the function's peak less the limit at that point.
    pub fn saved_units(&self, excess: Pressure) -> Pressure {
        (excess + self.preserved).max(Pressure::ZERO).min(self.preserved)
    }

    /// The same as a number of registers.
    pub fn saved_registers(&self, excess: Pressure) -> i32 {
        let units = self.saved_units(excess);
        let banks = self.sets.iter().enumerate().filter(|(_, set)| set.is_bank);
        banks.map(|(index, set)| (units[index] + set.width - 1) / set.width).sum()
    }
}

/// The cells of a register, but for those that cannot be used on their own: the top of `$q0` always goes with `$d0`.
fn units_of(target: &Target, reg: PhysReg) -> CellSet {
    let parts = target[reg].parts.iter().map(|part| &target[part.1]);
    let inseparable = parts.flat_map(|part| part.shape.rest.iter().copied()).collect();
    let units = target[reg].cells.without(&inseparable);
    if units.is_empty() { target[reg].cells } else { units }
}

fn count(cells: &CellSet) -> usize {
    cells.iter().count()
}
