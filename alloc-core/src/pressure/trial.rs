//! Tentative edits to the model of a function in SSA form.
//!
//! A trial is any number of [`Model::relocate`], [`Model::replace`] and [`Model::remove`], ended by
//! [`Model::keep_if`]. Every change is logged, so that a trial that does not pay leaves no trace.

use std::ops::Range;

use spillcheck_mir::{Function, Inst, Opcode, Reg, RegFlags, Traits, VReg};

use super::values::Register;
use super::{Model, Point, Pressure, Site, Status, virtual_defs, virtual_uses};

/// A trial takes time in proportion to the ranges that it touches, so on a huge function all of them together could
/// take quadratic time. A pass stops after this many steps, and this many more for each point.
const BASE_EFFORT: usize = 4_000_000;
const EFFORT_PER_POINT: usize = 300;
/// The steps that it counts as to ask for the peak of one block.
const EFFORT_PER_QUERY: usize = 8;

/// What a trial changes. Frequencies are relative to the function's entry.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Effect {
    /// The executed instructions that it saves.
    pub gain: f32,
    /// How many more registers are missing, times the frequency, in the block where that is worst. Each set is judged
    /// on its own, and these are added: room in one set never makes up for a lack in another.
    pub overflow: f32,
    /// Likewise, how many fewer are missing.
    pub relief: f32,
    /// How many more callee-saved registers the function needs.
    pub callee_saved: i32,
    /// Whether the live ranges of some set get longer in total.
    pub lengthens: bool,
}

#[derive(Default)]
pub(super) struct Trial {
    old_sites: Vec<(Inst, Site)>,
    old_registers: Vec<(VReg, Register)>,
    touched: Vec<VReg>,
    gain: f32,
    /// The points at which the change of pressure steps up or down.
    steps: Vec<(Point, Pressure)>,
    changes: Vec<(Range<Point>, Pressure)>,
    is_anything_kept: bool,
    order: Vec<(Site, Inst)>,
}

impl Trial {
    pub fn reset(&mut self) {
        self.is_anything_kept = false;
    }
}

impl Model {
    /// The instructions that this one becomes once copies are coalesced.
    pub fn cost(&self, function: &Function, inst: Inst) -> f32 {
        let is_copy = [Opcode::COPY, Opcode::INSERT_SUBREG, Opcode::SUBREG_TO_REG, Opcode::REG_SEQUENCE]
            .contains(&function[inst].opcode);
        let bank = |reg: VReg| self.sets.weight(self.values[reg].class);
        let stays_in_bank = || {
            virtual_defs(function, inst).all(|def| virtual_uses(function, inst).all(|it| bank(def).overlaps(bank(it))))
        };
        if function.has(inst, Traits::META) || is_copy && stays_in_bank() { 0.0 } else { 1.0 }
    }

    pub fn spend(&mut self, steps: usize) {
        self.values.effort += steps;
    }

    pub fn has_effort_left(&self) -> bool {
        self.values.effort < BASE_EFFORT + EFFORT_PER_POINT * self.points.len()
    }

    /// Moves an instruction to just after a point.
    pub fn relocate(&mut self, function: &Function, inst: Inst, point: Point) {
        self.set_site(function, inst, point, Status::Moved);
        self.trial.gain -= self.cost(function, inst) * self.points.frequency_at(point);
    }

    /// Takes out an instruction whose results have no uses.
    pub fn remove(&mut self, function: &Function, inst: Inst) {
        self.set_site(function, inst, self.points.sites[inst].point, Status::Removed);
        for reg in virtual_uses(function, inst) {
            self.edit(self.values.resolve(reg)).uses -= 1;
        }
    }

    /// Whether the results of `inst` and of `leader` have classes in common that are not much smaller.
    pub fn can_replace(&self, function: &Function, inst: Inst, leader: Inst) -> bool {
        virtual_defs(function, inst).zip(virtual_defs(function, leader)).all(|(old, new)| {
            let (old, new) = (&self.values[old], &self.values[new]);
            let is_alike = self.sets.weight(old.class) == self.sets.weight(new.class);
            is_alike && function.target.common_subclass(old.class, new.class).is_some()
        })
    }

    /// Takes out `inst`, and gives its uses the results of `leader`, which computes the same and dominates them.
    pub fn replace(&mut self, function: &Function, inst: Inst, leader: Inst) {
        self.remove(function, inst);
        for (old, new) in virtual_defs(function, inst).zip(virtual_defs(function, leader)) {
            let Register { class, uses, .. } = self.values[old];
            let kept = self.edit(new);
            kept.uses += uses;
            kept.class = function.target.common_subclass(kept.class, class).unwrap_or(kept.class);
            self.edit(old).replacement = Some(new);
            self.join(old, self.values[new].root);
        }
    }

    /// Makes the value of `old` a part of that of `root`.
    fn join(&mut self, old: VReg, root: VReg) {
        self.trial.touched.push(root);
        if self.values[old].root != old {
            return;
        }
        let mut member = old;
        while self.values[member].root == old {
            self.edit(member).root = root;
            member = self.values[member].next;
        }
        let Register { next, is_used_in_place, .. } = self.values[old];
        let kept = self.edit(root);
        kept.is_used_in_place |= is_used_in_place;
        self.edit(old).next = std::mem::replace(&mut kept.next, next);
    }

    fn set_site(&mut self, function: &Function, inst: Inst, point: Point, status: Status) {
        let old = self.points.sites[inst];
        self.trial.old_sites.push((inst, old));
        self.trial.gain += self.cost(function, inst) * self.points.frequency_at(old.point);
        self.points.sites[inst] = Site { point, status, ..old };
        let named = function.registers(inst).filter_map(|operand| operand.reg.virt());
        self.trial.touched.extend(named.map(|reg| self.values[reg].root));
    }

    fn edit(&mut self, reg: VReg) -> &mut Register {
        self.trial.old_registers.push((reg, self.values[reg]));
        &mut self.values[reg]
    }

    /// Ends a trial: keeps its edits if `pays` says so of their effect, and otherwise undoes them.
    pub fn keep_if(&mut self, pays: impl FnOnce(&Effect) -> bool) -> bool {
        let interval_count = self.values.intervals.len();
        self.find_changes();
        let is_kept = pays(&self.measure());
        let trial = &mut self.trial;
        if is_kept {
            trial.changes.iter().for_each(|(points, change)| self.excess.add(points.clone(), *change));
            trial.is_anything_kept = true;
        } else {
            trial.old_sites.iter().rev().for_each(|&(inst, site)| self.points.sites[inst] = site);
            trial.old_registers.iter().rev().for_each(|&(reg, register)| self.values[reg] = register);
            self.values.intervals.truncate(interval_count);
        }
        trial.old_sites.clear();
        trial.old_registers.clear();
        trial.gain = 0.0;
        is_kept
    }

    /// Finds the touched ranges again, and from them the runs of points whose pressure changes.
    fn find_changes(&mut self) {
        self.trial.touched.sort_unstable();
        self.trial.touched.dedup();
        self.trial.steps.clear();
        while let Some(reg) = self.trial.touched.pop() {
            let weight = self.values[reg].weight;
            self.note_range(reg, -weight);
            self.edit(reg).range = self.values.find_range(reg, &self.points);
            self.note_range(reg, weight);
        }
        self.trial.steps.sort_unstable_by_key(|step| step.0);
        self.trial.changes.clear();
        let mut change = Pressure::ZERO;
        for pair in self.trial.steps.windows(2) {
            change += pair[0].1;
            if change != Pressure::ZERO && pair[0].0 < pair[1].0 {
                self.trial.changes.push((pair[0].0..pair[1].0, change));
            }
        }
    }

    fn note_range(&mut self, reg: VReg, weight: Pressure) {
        self.trial.steps.extend(self.values.range(reg).iter().flat_map(|it| [(it.start, weight), (it.end, -weight)]));
    }

    fn measure(&mut self) -> Effect {
        let (mut overflow, mut relief) = ([0f32; super::MAX_SETS], [0f32; super::MAX_SETS]);
        let mut lengths = [0i64; super::MAX_SETS];
        let (mut peak, mut covered) = (Pressure::LOWEST, 0);
        for (points, change) in &self.trial.changes {
            let before = self.excess.peak(points.clone());
            peak = peak.max(self.excess.peak(covered..points.start)).max(before + *change);
            covered = points.end;
            (0..super::MAX_SETS).for_each(|set| lengths[set] += i64::from(change[set]) * points.len() as i64);
            if !before.max(before + *change).exceeds(Pressure::ZERO) {
                continue;
            }
            for (block, piece) in self.points.by_block(points.clone()) {
                self.values.effort += EFFORT_PER_QUERY;
                let before = self.excess.peak(piece);
                let missing = (before + *change).max(Pressure::ZERO) - before.max(Pressure::ZERO);
                for (index, set) in self.sets.sets.iter().enumerate() {
                    let weighted = missing[index] as f32 / set.width as f32 * self.points.frequency(block);
                    overflow[index] = overflow[index].max(weighted);
                    relief[index] = relief[index].max(-weighted);
                }
            }
        }
        peak = peak.max(self.excess.peak(covered..self.points.len() as Point));
        Effect {
            gain: self.trial.gain,
            overflow: overflow.iter().sum(),
            relief: relief.iter().sum(),
            callee_saved: self.sets.saved_registers(peak) - self.sets.saved_registers(self.excess.overall_peak()),
            lengthens: lengths.iter().any(|&length| length > 0),
        }
    }

    /// Writes the kept edits to the function, after which the model must be computed anew.
    pub fn commit(&mut self, function: &mut Function) {
        if !self.trial.is_anything_kept {
            return;
        }
        let mut order = std::mem::take(&mut self.trial.order);
        order.clear();
        for &block in self.points.cfg.reverse_postorder() {
            let present = function[block].insts.drain(..).filter(|&inst| self.points.is_present(inst));
            order.extend(present.map(|inst| (self.points.sites[inst], inst)));
        }
        order.sort_unstable();
        for &(site, inst) in &order {
            function[self.points.at(site.point).block].insts.push(inst);
            self.rewrite_operands(function, inst);
        }
        function.vregs.iter_mut().for_each(|(reg, data)| data.class = self.values[reg].class);
        self.trial.order = order;
    }

    fn rewrite_operands(&self, function: &mut Function, inst: Inst) {
        let is_debug = function.has(inst, Traits::DEBUG);
        for operand in function.registers_mut(inst) {
            let Some(reg) = operand.reg.virt().map(|reg| self.values.resolve(reg)) else { continue };
            operand.reg = reg.into();
            operand.flags.remove(RegFlags::KILLED);
            if self.values[reg].uses > 0 {
                operand.flags.remove(RegFlags::DEAD);
            }
            if is_debug && !self.values[reg].def.is_some_and(|def| self.comes_before(def, inst)) {
                (operand.reg, operand.sub) = (Reg::None, None);
            }
        }
    }

    /// Whether every path to `later` passes `earlier`.
    pub fn comes_before(&self, earlier: Inst, later: Inst) -> bool {
        let points = &self.points;
        points.is_present(earlier)
            && points.sites[earlier] < points.sites[later]
            && points.dominators.dominates(points.block_of(earlier), points.block_of(later))
    }
}
