//! Joins the two sides of copies into one register.
//!
//! Values are numbered by the def that made them, through copies. Two registers may be live at once if they hold the
//! same value there. A narrow register can become the low part of a wide one. A copy that stays, of a constant that one
//! instruction makes, becomes that instruction.

use rustc_hash::FxHashSet;
use spillcheck_mir::cfg::refill;
use spillcheck_mir::target::OperandKind;
use spillcheck_mir::{
    Class, EntityRef, Function, Inst, Opcode, Operand, Reg, RegFlags, RegOperand, SubReg, Target, Traits, VReg,
    materialize,
};

use super::classes::{Classes, is_low_part};
use super::live_sets::{LiveSet, LiveSets, ValueSegment};
use super::{copy_operands, unsupported_part};
use crate::PassError;
use crate::liveness::{Liveness, UseFlags};
use crate::numbering::{Numbering, Point};
use crate::union_find::UnionFind;

/// Sets of at least this many segments remember whom they could not join.
const LARGE_SET: usize = 32;

#[derive(Clone, Default)]
struct Member {
    /// The number of the value that its final def makes, and the part to which that def is confined.
    value: Option<(u32, Option<SubReg>)>,
    /// How many of its reads have been replaced by its def.
    replaced_reads: u32,
    /// These three are kept by the root of a set. Its narrow members are all the part `lane`.
    live: LiveSet,
    class: Option<Class>,
    lane: Option<SubReg>,
}

#[derive(Default)]
pub(super) struct Joiner {
    liveness: Liveness,
    members: Vec<Member>,
    sets: UnionFind,
    live_sets: LiveSets,
    /// The frequency and the point of each copy between virtual registers.
    candidates: Vec<(f32, Point)>,
    refused: FxHashSet<(usize, usize)>,
    is_deleted: Vec<bool>,
}

impl Joiner {
    /// Returns how many copies it has removed.
    pub fn run(
        &mut self,
        function: &mut Function,
        numbering: &Numbering,
        classes: &mut Classes,
    ) -> Result<u32, PassError> {
        self.liveness.find_uses(function, numbering);
        refill(&mut self.members, function.vregs.len(), Member::default());
        refill(&mut self.is_deleted, function.inst_capacity(), false);
        self.sets.reset(function.vregs.len());
        self.live_sets.clear();
        self.refused.clear();
        self.find_candidates(function, numbering);
        for at in 0..self.candidates.len() {
            self.try_join(function, copy_at(function, numbering, self.candidates[at].1), classes);
        }
        let removed = self.settle_copies(function, numbering);
        self.rename(function, numbering)?;
        Ok(removed)
    }

    fn find_candidates(&mut self, function: &Function, numbering: &Numbering) {
        self.candidates.clear();
        for &point in &self.liveness.copies {
            let Some((def, source)) = copy_at(function, numbering, point).filter(|(_, source)| source.reads()) else {
                continue;
            };
            if let (Reg::Virt(def), Reg::Virt(source)) = (def.reg, source.reg) {
                self.candidates.push((numbering.node_at(point).frequency, point));
                (self.members[def.index()].class, self.members[source.index()].class) =
                    (Some(function[def].class), Some(function[source].class));
            }
        }
        self.candidates.sort_unstable_by_key(|&(frequency, point)| (!frequency.to_bits(), point));
        let involved = self.liveness.vregs.len();
        // A register comes after those that its final def copies.
        for at in 0..involved {
            let vreg = self.liveness.vregs[at];
            if self.members[vreg.index()].class.is_some() {
                self.liveness.build(vreg, numbering, false);
                let def = self.liveness.final_def(vreg);
                self.members[vreg.index()].value = def.map(|def| {
                    (self.value_of_def(function, numbering, vreg, def), narrow_def(function, numbering, vreg, def))
                });
            }
        }
        for at in 0..involved {
            let vreg = self.liveness.vregs[at];
            if self.members[vreg.index()].class.is_some() {
                self.build_set(function, numbering, vreg);
            }
        }
    }

    /// Values are numbered by the def's place in the list of all uses.
    fn value_of_def(&self, function: &Function, numbering: &Numbering, vreg: VReg, point: Point) -> u32 {
        let copied = copy_at(function, numbering, point).and_then(|(def, source)| {
            let origin = source.reg.virt().filter(|_| source.reads())?;
            let (value, narrow) =
                self.members[origin.index()].value.filter(|_| self.liveness.final_def(origin) < Some(point))?;
            let is_all = (source.sub.is_none() || source.sub == narrow)
                && (def.sub.is_none() || narrow_def(function, numbering, vreg, point).is_some());
            is_all.then_some(value)
        });
        copied.unwrap_or_else(|| {
            (self.liveness.use_indices(vreg).start
                + self.liveness.uses(vreg).partition_point(|found| found.point < point)) as u32
        })
    }

    fn build_set(&mut self, function: &Function, numbering: &Numbering, vreg: VReg) {
        let unknown = (self.liveness.all_uses.len() + vreg.index()) as u32;
        let inherited = self.members[vreg.index()].value.map_or(unknown, |(value, _)| value);
        let mut live_sets = std::mem::take(&mut self.live_sets);
        let mut uses = self.liveness.uses(vreg).iter().peekable();
        let live = live_sets.add(self.liveness.segments(vreg).iter().map(|segment| {
            while uses.next_if(|found| found.end() <= segment.start).is_some() {}
            let value = match uses.peek().filter(|found| found.point == segment.start & !1) {
                Some(found) if found.writes() && segment.end >= found.end() => {
                    self.value_of_def(function, numbering, vreg, found.point)
                }
                Some(_) => unknown,
                None => inherited,
            };
            ValueSegment { start: segment.start, end: segment.end, value }
        }));
        self.live_sets = live_sets;
        self.members[vreg.index()].live = live;
    }

    /// The root of a register's set, and the part of it that an operand names.
    fn place(&mut self, function: &Function, vreg: VReg, sub: Option<SubReg>) -> Option<(usize, Option<SubReg>)> {
        let root = self.sets.find(vreg.index());
        let Member { class: Some(class), lane: lane @ Some(_), .. } = self.members[root] else {
            return Some((root, sub));
        };
        let is_narrow = width(function.target, function[vreg].class) < width(function.target, class);
        Some((root, function.target.compose(class, lane.filter(|_| is_narrow), sub)?))
    }

    fn try_join(
        &mut self,
        function: &Function,
        copy: Option<(RegOperand, RegOperand)>,
        classes: &mut Classes,
    ) -> Option<()> {
        let (def, source) = copy?;
        let (a, b) =
            (self.place(function, def.reg.virt()?, def.sub)?, self.place(function, source.reg.virt()?, source.sub)?);
        let ((wide, wide_sub), (other, other_sub)) = if a.1.is_some() { (a, b) } else { (b, a) };
        let (wide_set, other_set) = (&self.members[wide], &self.members[other]);
        let sub = wide_sub.filter(|_| other_sub.is_none());
        let lane = sub.or(wide_set.lane).or(other_set.lane);
        let lanes_agree = wide_set.lane.is_none_or(|_| wide_set.lane == lane)
            && other_set.lane.is_none_or(|_| sub.is_none() && other_set.lane == lane);
        if wide == other || !lanes_agree || other_sub.is_some() && other_sub != wide_sub {
            return None;
        }
        let class = classes.merge(function.target, wide_set.class?, sub, other_set.class?)?;
        let is_narrower = width(function.target, other_set.class?) < width(function.target, class);
        if sub.is_some_and(|sub| !is_low_part(function.target, class, sub) || !is_narrower) {
            return None;
        }
        let is_large = wide_set.live.len().min(other_set.live.len()) >= LARGE_SET;
        if is_large && !self.refused.insert((wide.min(other), wide.max(other)))
            || self.live_sets.interfere(&wide_set.live, &other_set.live)
        {
            return None;
        }
        let other_live = std::mem::take(&mut self.members[other].live);
        let set = &mut self.members[wide];
        (set.class, set.lane) = (Some(class), lane);
        self.live_sets.join(&mut set.live, other_live);
        self.sets.attach(wide, other);
        Some(())
    }

    /// Deletes the copies within a set, recomputes cheap constants, and deletes the constants that nothing reads.
    fn settle_copies(&mut self, function: &mut Function, numbering: &Numbering) -> u32 {
        let mut removed = 0;
        for at in 0..self.liveness.copies.len() {
            let point = self.liveness.copies[at];
            let Some(((def, source), inst)) = copy_at(function, numbering, point).zip(numbering.inst_at(point)) else {
                continue;
            };
            let Reg::Virt(origin) = source.reg else { continue };
            let mut place = |operand: RegOperand| self.place(function, operand.reg.virt()?, operand.sub);
            if source.reads() && place(def).is_some_and(|def| Some(def) == place(source)) {
                self.is_deleted[inst.index()] = true;
                removed += 1;
            } else if let Some(constant) = self.cheap_constant(function, numbering, origin, (def, source)) {
                let mut operands: smallvec::SmallVec<[Operand; 4]> = function.operands(constant).into();
                operands[0] = Operand::Reg(def);
                function[inst].opcode = function[constant].opcode;
                function.set_operands(inst, &operands);
                self.members[origin.index()].replaced_reads += 1;
                removed += 1;
            }
        }
        for &vreg in &self.liveness.vregs {
            let uses = self.liveness.uses(vreg);
            if uses.len() == 1 + self.members[vreg.index()].replaced_reads as usize
                && uses[0].flags - UseFlags::LAST == UseFlags::WRITES
            {
                let def = numbering.inst_at(uses[0].point);
                let def =
                    def.filter(|&def| function[def].opcode == Opcode::IMPLICIT_DEF || is_cheap_constant(function, def));
                def.into_iter().for_each(|def| self.is_deleted[def.index()] = true);
            }
        }
        removed
    }

    /// The one def of a copy's source, if it can take the copy's place.
    fn cheap_constant(
        &self,
        function: &Function,
        numbering: &Numbering,
        origin: VReg,
        (def, source): (RegOperand, RegOperand),
    ) -> Option<Inst> {
        let (first, others) = self.liveness.uses(origin).split_first()?;
        let constant =
            numbering.inst_at(first.point).filter(|&inst| first.writes() && is_cheap_constant(function, inst))?;
        let is_only_def = match self.members[origin.index()].class {
            Some(_) => self.liveness.final_def(origin) == Some(first.point),
            None => others.len() <= LARGE_SET && others.iter().all(|found| !found.writes()),
        };
        let target = function.target;
        let allowed = match function.operand_rule(constant, 0).kind {
            OperandKind::Reg(class) => class,
            OperandKind::Other => function[origin].class,
        };
        let fits = match def.reg {
            Reg::Phys(reg) => target[allowed].contains(reg),
            Reg::Virt(vreg) => def.sub.is_none() && target.is_subclass(function[vreg].class, allowed),
            Reg::None => false,
        };
        (is_only_def && fits && function.registers(constant).next()?.sub == source.sub && source.sub.is_none())
            .then_some(constant)
    }

    fn rename(&mut self, function: &mut Function, numbering: &Numbering) -> Result<(), PassError> {
        for &block in &numbering.order {
            function[block].insts.retain(|inst| !self.is_deleted[inst.index()]);
        }
        if self.candidates.is_empty() {
            return Ok(());
        }
        for &block in &numbering.order {
            for at in 0..function[block].insts.len() {
                let inst = function[block].insts[at];
                self.rename_operands(function, inst).ok_or_else(|| unsupported_part(function, inst))?;
            }
        }
        for &vreg in &self.liveness.vregs {
            if let Some(class) = self.members[vreg.index()].class {
                function[vreg].class = class;
            }
        }
        Ok(())
    }

    #[inline]
    fn rename_operands(&mut self, function: &mut Function, inst: Inst) -> Option<()> {
        for index in 0..function.operands(inst).len() {
            let Operand::Reg(RegOperand { reg: Reg::Virt(vreg), sub, mut flags }) = function.operands(inst)[index]
            else {
                continue;
            };
            if self.members[vreg.index()].class.is_some() {
                let (root, part) = self.place(function, vreg, sub)?;
                if flags.contains(RegFlags::DEF) && sub.is_none() && part.is_some() {
                    flags |= RegFlags::UNDEF;
                }
                flags -= RegFlags::KILLED | RegFlags::DEAD;
                function.operands_mut(inst)[index] =
                    Operand::Reg(RegOperand { reg: VReg::new(root).into(), sub: part, flags });
            }
        }
        Some(())
    }
}

#[inline]
fn copy_at(function: &Function, numbering: &Numbering, point: Point) -> Option<(RegOperand, RegOperand)> {
    copy_operands(function, numbering.inst_at(point)?)
}

/// The low part of a register that the instruction at a point writes, if it leaves the rest undefined.
fn narrow_def(function: &Function, numbering: &Numbering, vreg: VReg, point: Point) -> Option<SubReg> {
    let mut defs =
        function.registers(numbering.inst_at(point)?).filter(|operand| operand.is_def() && operand.reg == vreg.into());
    let def = defs.next().filter(|def| !def.reads() && defs.next().is_none())?;
    def.sub.filter(|&sub| is_low_part(function.target, function[vreg].class, sub))
}

/// The bits of a class's registers.
fn width(target: &Target, class: Class) -> u32 {
    let member = target[class].members.first().map(|&reg| &target[reg]);
    member.map_or(0, |reg| reg.shape.lanes.iter().map(|lane| u32::from(lane.bits)).sum())
}

/// Whether an instruction is as cheap as a copy, and reads no register but a zero register.
fn is_cheap_constant(function: &Function, inst: Inst) -> bool {
    let is_constant = |operand: &Operand| match operand {
        Operand::Reg(operand) => {
            !operand.is_def() && operand.reg.phys().is_some_and(|reg| function.target[reg].is_zero)
        }
        Operand::Imm(_) | Operand::Stack(_) | Operand::Symbol(_) => true,
        _ => false,
    };
    (function.opcode(inst).traits - Traits::COMMUTABLE).is_empty()
        && function
            .operands(inst)
            .split_first()
            .is_some_and(|(def, inputs)| def.reg().is_some_and(RegOperand::is_def) && inputs.iter().all(is_constant))
        && materialize::length(function, inst) == 1
}
