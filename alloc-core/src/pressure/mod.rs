//! Register pressure: how many registers of each kind the code needs at each point, against how many there are.
//!
//! Everything that is live counts: values that only pass through a block, and physical registers. The [`Model`] keeps
//! the *excess* at each point, which is the pressure less the limit there. The limit is the number of allocatable
//! registers, and across a call the number of preserved ones. So one peak answers two questions: above zero something
//! must be spilled, and up to zero it tells how many callee-saved registers are needed.
//!
//! The passes edit the model instead of the function. They make a few moves, ask for their effect, and keep or undo
//! them; only the live ranges that a move touches are found again. At the end they write the result back.

mod estimate;
mod points;
mod profile;
mod report;
mod sets;
mod trial;
mod values;
mod vector;

use spillcheck_mir::cfg::refill;
use spillcheck_mir::{Function, VReg};

pub use estimate::SpillEstimate;
pub(crate) use points::{CellEffects, Point, Points, Site, Status};
pub use report::{BlockPressure, PointPressure, PressureReport, SetLimits};
pub(crate) use sets::{PressureSet, PressureSets};
pub(crate) use trial::Effect;
pub(crate) use values::{Role, Values, virtual_defs, virtual_uses};
pub(crate) use vector::{MAX_SETS, Pressure};

use crate::Options;

#[derive(Default)]
pub(crate) struct Model {
    pub sets: PressureSets,
    pub points: Points,
    pub values: Values,
    pub excess: profile::Profile,
    trial: trial::Trial,
    steps: Vec<Pressure>,
    /// What the defs that nothing uses add at each point.
    dead: Vec<Pressure>,
}

impl Model {
    pub fn compute(&mut self, function: &Function, options: &Options) {
        self.sets.compute(function, options.register_limit);
        self.points.compute(function);
        self.values.compute(function, &self.points, &self.sets);
        self.trial.reset();
        self.compute_excess(function);
    }

    fn compute_excess(&mut self, function: &Function) {
        let mut steps = std::mem::take(&mut self.steps);
        refill(&mut steps, self.points.len() + 1, Pressure::ZERO);
        let mut cover = |start: Point, end: Point, weight: Pressure| {
            steps[start as usize] += weight;
            steps[end as usize] -= weight;
        };
        for reg in function.vregs.keys() {
            self.values.range(reg).iter().for_each(|it| cover(it.start, it.end, self.values[reg].weight));
        }
        refill(&mut self.dead, self.points.len(), Pressure::ZERO);
        for &(reg, point) in &self.values.dead_defs {
            self.dead[point as usize] += self.values[reg].weight;
        }
        for inst in function.code().filter(|&inst| self.points.is_present(inst)) {
            let point = self.points.sites[inst].point;
            let dead = CellEffects::of(function, inst).defined.without(&self.points.at(point).live_cells);
            let weight = self.sets.weight_of_cells(&dead);
            cover(point, point + 1, weight);
            self.dead[point as usize] += weight;
        }
        let mut live = Pressure::ZERO;
        for (point, step) in (0..).zip(&mut steps[..self.points.len()]) {
            live += *step;
            *step = live + self.sets.weight_of_cells(&self.points.at(point).live_cells) - self.limit_at(point);
        }
        self.excess.reset(steps[..self.points.len()].iter().copied());
        self.steps = steps;
    }

    pub fn limit_at(&self, point: Point) -> Pressure {
        if self.points.at(point).is_across_call { self.sets.preserved } else { self.sets.limit }
    }

    /// Whether a value is still needed after a point. One that is defined there and never used is not.
    pub fn is_live_after(&self, root: VReg, point: Point) -> bool {
        self.values.is_live(root, point) && self.values.dead_defs.binary_search(&(root, point)).is_err()
    }

    /// The pressure of all that is still needed after a point.
    pub fn pressure_after(&self, point: Point) -> Pressure {
        self.pressure_at(point) - self.dead[point as usize]
    }

    pub fn pressure_at(&self, point: Point) -> Pressure {
        self.excess.at(point) + self.limit_at(point)
    }
}
