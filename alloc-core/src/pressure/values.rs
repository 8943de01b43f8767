//! The values of a function and their live ranges.
//!
//! In SSA form a register and its copies are one value, since coalescing will put them in one register: the copies'
//! uses count as uses of the *root*. In other forms each virtual register is a value.

use std::ops::Range;

use cranelift_entity::SecondaryMap;
use spillcheck_mir::{Block, Class, Form, Function, Inst, Opcode, Operand, Reg, RegFlags, RegOperand, Traits, VReg};

use super::{Point, Points, Pressure, PressureSets, Site, Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Use,
    /// Read by a PHI, at the end of this predecessor.
    Incoming(Block),
    Def,
    /// Written before the instruction has read its operands.
    EarlyDef,
}

#[derive(Clone, Copy)]
pub struct Mention {
    pub inst: Inst,
    pub role: Role,
}

#[derive(Clone, Copy)]
pub struct Register {
    pub class: Class,
    /// Its def, in SSA form.
    pub def: Option<Inst>,
    pub root: VReg,
    /// The next register of the same value. They form a ring.
    pub next: VReg,
    /// The register that takes over its uses.
    pub replacement: Option<VReg>,
    pub uses: u32,
    /// It is named where the model does not see it: by an `undef` operand or in unreachable code.
    pub is_pinned: bool,
    /// For a root: some use takes it in any register, where a PHI, a tied operand or an argument would copy it.
    pub is_used_in_place: bool,
    /// For a root: what it adds where it is live.
    pub weight: Pressure,
    /// For a root: its part of [`Values::intervals`].
    pub(super) range: (u32, u32),
}

#[derive(Default)]
pub struct Values {
    pub(super) registers: Vec<Register>,
    /// The live ranges, each sorted and with no two intervals touching.
    pub(super) intervals: Vec<Range<Point>>,
    /// The steps taken so far in finding ranges.
    pub(super) effort: usize,
    /// The defs that nothing used when the ranges were first computed, sorted.
    pub(super) dead_defs: Vec<(VReg, Point)>,
    dead_points: Vec<Point>,
    mentions: Vec<Mention>,
    first_mention: Vec<u32>,
    events: Vec<(Site, Role)>,
    pieces: Vec<Range<Point>>,
    pending: Vec<Block>,
    marks: SecondaryMap<Block, Marks>,
    stamp: u32,
}

/// Each is set for the value at hand if it equals the current stamp.
#[derive(Clone, Copy, Default)]
struct Marks {
    mentioned: u32,
    defined: u32,
    live_in: u32,
    live_out: u32,
}

impl Values {
    pub fn compute(&mut self, function: &Function, points: &Points, sets: &PressureSets) {
        self.registers.clear();
        self.registers.extend(function.vregs.iter().map(|(reg, data)| Register {
            class: data.class,
            def: None,
            root: reg,
            next: reg,
            replacement: None,
            uses: 0,
            is_pinned: false,
            is_used_in_place: false,
            weight: sets.weight(data.class),
            range: (0, 0),
        }));
        self.collect_mentions(function, points);
        if function.form == Form::Ssa {
            let blocks = points.order().iter();
            blocks.flat_map(|&block| &function[block].insts).for_each(|&inst| self.classify(function, sets, inst));
        }
        self.intervals.clear();
        self.marks.clear();
        self.stamp = 0;
        self.dead_defs.clear();
        for reg in function.vregs.keys() {
            self[reg].range = self.find_range(reg, points);
            self.dead_points.sort_unstable();
            self.dead_defs.extend(self.dead_points.iter().map(|&point| (reg, point)));
        }
        self.effort = 0;
    }

    /// Sorts all mentions by register, with a counting sort.
    fn collect_mentions(&mut self, function: &Function, points: &Points) {
        self.first_mention.clear();
        self.first_mention.resize(self.registers.len() + 2, 0);
        for_each_mention(function, points, |reg, mention| match mention {
            Some(_) => self.first_mention[reg.as_u32() as usize + 2] += 1,
            None => self[reg].is_pinned = true,
        });
        for at in 1..self.first_mention.len() {
            self.first_mention[at] += self.first_mention[at - 1];
        }
        let total = self.first_mention[self.registers.len() + 1] as usize;
        self.mentions.resize(total, Mention { inst: Inst::from_u32(0), role: Role::Use });
        for_each_mention(function, points, |reg, mention| {
            let Some(mention) = mention else { return };
            let next = &mut self.first_mention[reg.as_u32() as usize + 1];
            self.mentions[*next as usize] = mention;
            *next += 1;
            match mention.role {
                Role::Def | Role::EarlyDef => self[reg].def = Some(mention.inst),
                Role::Use | Role::Incoming(_) => self[reg].uses += 1,
            }
        });
    }

    /// Joins a copy to the value that it copies, or else notes how the instruction uses its operands.
    fn classify(&mut self, function: &Function, sets: &PressureSets, inst: Inst) {
        let (opcode, operands) = (function[inst].opcode, function.operands(inst));
        let reg_at = |index: usize| operands.get(index).and_then(Operand::reg).map(|operand| operand.reg);
        let def = operands.first().and_then(Operand::reg).filter(|it| it.is_def()).and_then(|it| it.reg.virt());
        let is_undefined = |reg: VReg| self[reg].def.is_some_and(|def| function[def].opcode == Opcode::IMPLICIT_DEF);
        let source = match opcode {
            Opcode::COPY => reg_at(1),
            Opcode::SUBREG_TO_REG => reg_at(2),
            Opcode::INSERT_SUBREG if reg_at(1).and_then(Reg::virt).is_some_and(is_undefined) => reg_at(2),
            _ => None,
        };
        match (def, source) {
            (Some(def), _) if opcode == Opcode::IMPLICIT_DEF => self[def].weight = Pressure::ZERO,
            (Some(def), Some(Reg::Phys(source))) if function.target[source].is_zero => {
                self[def].weight = Pressure::ZERO;
            }
            (Some(def), Some(Reg::Virt(source))) if sets.weight(self[source].class) == self[def].weight => {
                self[def].root = self[source].root;
                self[def].next = std::mem::replace(&mut self[source].next, def);
            }
            (None, Some(_)) => {}
            _ if opcode == Opcode::PHI => {}
            _ => {
                let rules = &function.opcode(inst).signature.operands;
                for (index, operand) in operands.iter().enumerate() {
                    let is_tied = rules.get(index).is_some_and(|rule| rule.tied_to.is_some());
                    if let Some(reg) = operand.reg().filter(|it| it.reads() && !is_tied).and_then(|it| it.reg.virt()) {
                        let root = self[reg].root;
                        self[root].is_used_in_place = true;
                    }
                }
            }
        }
    }

    /// The defs and uses of one register as they were at first, in the order of the code.
    #[inline]
    pub fn mentions(&self, reg: VReg) -> &[Mention] {
        let index = reg.as_u32() as usize;
        &self.mentions[self.first_mention[index] as usize..self.first_mention[index + 1] as usize]
    }

    /// The registers that hold a value, its root first.
    pub fn family(&self, root: VReg) -> impl Iterator<Item = VReg> {
        std::iter::successors(Some(root), move |&reg| Some(self[reg].next).filter(|&next| next != root))
    }

    /// The register that now stands for this one.
    #[inline]
    pub fn resolve(&self, reg: VReg) -> VReg {
        std::iter::successors(Some(reg), |&reg| self[reg].replacement).last().unwrap_or(reg)
    }

    /// Where a root is live.
    #[inline]
    pub fn range(&self, root: VReg) -> &[Range<Point>] {
        let (start, end) = self[root].range;
        &self.intervals[start as usize..end as usize]
    }

    pub fn is_live(&self, root: VReg, point: Point) -> bool {
        let range = self.range(root);
        range.get(range.partition_point(|interval| interval.end <= point)).is_some_and(|it| it.start <= point)
    }

    /// Appends the range of a value as the instructions now stand, and says where it is in `intervals`.
    pub(super) fn find_range(&mut self, root: VReg, points: &Points) -> (u32, u32) {
        let start = self.intervals.len();
        self.dead_points.clear();
        if self[root].root == root && self[root].weight != Pressure::ZERO {
            self.collect_events(root, points);
            self.pieces.clear();
            self.spread_liveness(points);
            self.cover_mentions(points);
            self.effort += self.pieces.len();
            self.pieces.sort_unstable_by_key(|piece| piece.start);
            for piece in self.pieces.iter().filter(|piece| !piece.is_empty()) {
                match self.intervals[start..].last_mut() {
                    Some(last) if piece.start <= last.end => last.end = last.end.max(piece.end),
                    _ => self.intervals.push(piece.clone()),
                }
            }
        }
        (start as u32, self.intervals.len() as u32)
    }

    fn collect_events(&mut self, root: VReg, points: &Points) {
        let mut events = std::mem::take(&mut self.events);
        events.clear();
        let mut seen = 0;
        for reg in self.family(root) {
            seen += self.mentions(reg).len();
            for &Mention { inst, role } in self.mentions(reg).iter().filter(|it| points.is_present(it.inst)) {
                let site = points.sites[inst];
                match role {
                    Role::Use => events.push((site, role)),
                    Role::Incoming(block) => {
                        let point = points.span(block).end - 1;
                        events.push((Site { point, status: Status::Moved, home: Point::MAX }, role));
                    }
                    Role::Def | Role::EarlyDef => events.extend((reg == root).then_some((site, role))),
                }
            }
        }
        events.sort_unstable();
        self.events = events;
        self.effort += seen;
    }

    /// Walks back from the uses to the defs, and covers the blocks on the way that do not mention the value.
    fn spread_liveness(&mut self, points: &Points) {
        self.stamp += 1;
        let stamp = self.stamp;
        for &(site, role) in &self.events {
            let block = points.at(site.point).block;
            let marks = &mut self.marks[block];
            if matches!(role, Role::Def | Role::EarlyDef) {
                marks.defined = stamp;
            } else if marks.mentioned != stamp {
                marks.live_in = stamp;
                self.pending.push(block);
            }
            marks.mentioned = stamp;
        }
        while let Some(block) = self.pending.pop() {
            for &earlier in points.cfg.predecessors(block) {
                let marks = &mut self.marks[earlier];
                marks.live_out = stamp;
                if marks.defined != stamp && marks.live_in != stamp && points.cfg.is_reachable(earlier) {
                    marks.live_in = stamp;
                    self.pending.push(earlier);
                    self.pieces.extend((marks.mentioned != stamp).then(|| points.span(earlier)));
                }
            }
        }
    }

    fn cover_mentions(&mut self, points: &Points) {
        let block_of = |event: &(Site, Role)| points.at(event.0.point).block;
        for events in self.events.chunk_by(|a, b| block_of(a) == block_of(b)) {
            let block = block_of(&events[0]);
            let span = points.span(block);
            let mut live_until = (self.marks[block].live_out == self.stamp).then_some(span.end);
            for &(Site { point, status, .. }, role) in events.iter().rev() {
                let is_at_home = status == Status::AtHome;
                match role {
                    Role::Incoming(_) => live_until = Some(span.end),
                    Role::Use => {
                        live_until
                            .get_or_insert(point - Point::from(is_at_home && points.at(point - 1).is_across_call));
                    }
                    Role::Def | Role::EarlyDef => {
                        let start = point - Point::from(is_at_home && role == Role::EarlyDef);
                        self.dead_points.extend(live_until.is_none().then_some(point));
                        self.pieces.push(start..live_until.take().unwrap_or(point + 1));
                    }
                }
            }
            self.pieces.extend(live_until.map(|end| span.start..end));
        }
    }
}

/// Visits every virtual register that is named outside debug information, with `None` where it is out of sight.
fn for_each_mention(function: &Function, points: &Points, mut visit: impl FnMut(VReg, Option<Mention>)) {
    for inst in function.code().filter(|&inst| !function.has(inst, Traits::DEBUG)) {
        let operands = function.operands(inst);
        for (index, operand) in operands.iter().enumerate() {
            let Operand::Reg(operand @ RegOperand { reg: Reg::Virt(reg), .. }) = *operand else { continue };
            let is_incoming = function[inst].opcode == Opcode::PHI && !operand.is_def();
            let from = operands.get(index + 1).and_then(Operand::block).filter(|_| is_incoming);
            let is_reachable = points.is_present(inst) && from.is_none_or(|block| points.cfg.is_reachable(block));
            if !is_reachable || !(operand.reads() || operand.is_def()) {
                visit(reg, None);
                continue;
            }
            if operand.reads() {
                visit(reg, Some(Mention { inst, role: from.map_or(Role::Use, Role::Incoming) }));
            }
            if operand.is_def() {
                let is_early = operand.flags.contains(RegFlags::EARLY_CLOBBER);
                visit(reg, Some(Mention { inst, role: if is_early { Role::EarlyDef } else { Role::Def } }));
            }
        }
    }
}

impl std::ops::Index<VReg> for Values {
    type Output = Register;
    #[inline]
    fn index(&self, reg: VReg) -> &Register {
        &self.registers[reg.as_u32() as usize]
    }
}

impl std::ops::IndexMut<VReg> for Values {
    #[inline]
    fn index_mut(&mut self, reg: VReg) -> &mut Register {
        &mut self.registers[reg.as_u32() as usize]
    }
}

/// The virtual registers that an instruction reads.
pub fn virtual_uses(function: &Function, inst: Inst) -> impl Iterator<Item = VReg> + Clone {
    function.registers(inst).filter(|operand| operand.reads()).filter_map(|operand| operand.reg.virt())
}

/// The virtual registers that an instruction writes.
pub fn virtual_defs(function: &Function, inst: Inst) -> impl Iterator<Item = VReg> + Clone {
    function.registers(inst).filter(|operand| operand.is_def()).filter_map(|operand| operand.reg.virt())
}
