//! Live intervals of virtual registers, in code with any number of defs to a register.
//!
//! One pass lists each register's uses. Its interval then comes from a walk up from the reads to the defs, so the
//! time is that of the blocks in which it is live. A def of one part of a register reads the other parts.

use std::ops::Range;

use spillcheck_mir::cfg::refill;
use spillcheck_mir::{EntityRef, Function, Opcode, Operand, Reg, RegFlags, Traits, VReg};

use crate::numbering::{Numbering, Point};

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct UseFlags: u8 {
        const READS = 1 << 0;
        const WRITES = 1 << 1;
        /// Needs its register at the even point: to read it, as an `undef` use or as an early clobber.
        const EARLY = 1 << 2;
        const EARLY_CLOBBER = 1 << 3;
        /// The register is not live after the instruction.
        const LAST = 1 << 4;
    }
}

/// All that one instruction does with one register.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Use {
    /// The instruction's even point.
    pub point: Point,
    pub flags: UseFlags,
    /// Where the allocator has put the register for this instruction.
    pub unit: u8,
    /// If the instruction is a copy, its other side.
    pub partner: Reg,
}

impl Use {
    #[inline]
    pub fn reads(self) -> bool {
        self.flags.contains(UseFlags::READS)
    }

    #[inline]
    pub fn writes(self) -> bool {
        self.flags.contains(UseFlags::WRITES)
    }

    #[inline]
    pub fn start(self) -> Point {
        self.point + Point::from(!self.flags.contains(UseFlags::EARLY))
    }

    #[inline]
    pub fn end(self) -> Point {
        self.point + 1 + Point::from(self.writes())
    }

    #[inline]
    fn write_start(self) -> Point {
        self.point + Point::from(!self.flags.contains(UseFlags::EARLY_CLOBBER))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    pub start: Point,
    pub end: Point,
}

#[derive(Clone, Copy, Debug, Default)]
struct Interval {
    first_use: u32,
    use_count: u32,
    first_segment: u32,
    segment_count: u32,
    /// See [`Liveness::final_def`].
    final_def: Option<Point>,
}

const LIVE_IN: u8 = 1;
const LIVE_OUT: u8 = 2;
const WRITTEN: u8 = 4;

#[derive(Default)]
pub(crate) struct Liveness {
    /// The registers that the code names, in the order in which it first does.
    pub vregs: Vec<VReg>,
    /// The instructions that name a physical register or a call mask, by even point.
    pub fixed_points: Vec<Point>,
    /// The same for copies.
    pub copies: Vec<Point>,
    /// The uses of all registers: by register, then by point.
    pub all_uses: Vec<Use>,
    intervals: Vec<Interval>,
    segments: Vec<Segment>,
    found: Vec<(VReg, Use)>,
    /// For the register at hand: what is known of each node, a bit for those of which anything is, and a work list.
    marks: Vec<u8>,
    marked: Vec<u64>,
    pending: Vec<u32>,
}

impl Liveness {
    /// Lists the uses. Intervals are empty until [`build`](Self::build) is called for them.
    pub fn find_uses(&mut self, function: &Function, numbering: &Numbering) {
        refill(&mut self.intervals, function.vregs.len(), Interval::default());
        refill(&mut self.marks, numbering.nodes.len(), 0);
        refill(&mut self.marked, numbering.nodes.len().div_ceil(64), 0);
        self.vregs.clear();
        self.fixed_points.clear();
        self.copies.clear();
        self.segments.clear();
        self.found.clear();
        for node in &numbering.nodes {
            for (point, inst) in numbering.insts_of(node) {
                if !(numbering.has_debug_info && function.has(inst, Traits::DEBUG)) {
                    self.note_operands(function.operands(inst), function[inst].opcode == Opcode::COPY, point);
                }
            }
        }
        let mut next = 0;
        for vreg in &self.vregs {
            let interval = &mut self.intervals[vreg.index()];
            interval.first_use = next;
            next += std::mem::take(&mut interval.use_count);
        }
        self.all_uses.resize(self.found.len(), Use { point: 0, flags: UseFlags::empty(), unit: 0, partner: Reg::None });
        for &(vreg, found) in &self.found {
            let interval = &mut self.intervals[vreg.index()];
            self.all_uses[(interval.first_use + interval.use_count) as usize] = found;
            interval.use_count += 1;
        }
    }

    #[inline]
    fn note_operands(&mut self, operands: &[Operand], is_copy: bool, point: Point) {
        let (first, mut is_fixed) = (self.found.len() as u32, false);
        for operand in operands {
            let Operand::Reg(operand) = operand else {
                is_fixed |= matches!(operand, Operand::Mask(_));
                continue;
            };
            let Reg::Virt(vreg) = operand.reg else {
                is_fixed = true;
                continue;
            };
            let mut flags = if operand.is_def() { UseFlags::WRITES } else { UseFlags::EARLY };
            if operand.reads() {
                flags |= UseFlags::READS | UseFlags::EARLY;
            }
            if operand.flags.contains(RegFlags::EARLY_CLOBBER) {
                flags |= UseFlags::EARLY_CLOBBER | UseFlags::EARLY;
            }
            // Until the uses are sorted, `first_use` is the register's latest entry in `found`.
            let interval = &mut self.intervals[vreg.index()];
            if interval.use_count == 0 {
                self.vregs.push(vreg);
            } else if interval.first_use >= first {
                self.found[interval.first_use as usize].1.flags |= flags;
                continue;
            }
            interval.first_use = self.found.len() as u32;
            interval.use_count += 1;
            self.found.push((vreg, Use { point, flags, unit: 0, partner: Reg::None }));
        }
        if is_fixed {
            self.fixed_points.push(point);
        }
        if is_copy {
            self.copies.push(point);
            if let [Operand::Reg(def), Operand::Reg(source), ..] = operands {
                for (vreg, found) in self.found[first as usize..].iter_mut().filter(|_| def.reg != source.reg) {
                    found.partner = if def.reg == Reg::Virt(*vreg) { source.reg } else { def.reg };
                }
            }
        }
    }

    /// Where a register's uses are in `all_uses`.
    #[inline]
    pub fn use_indices(&self, vreg: VReg) -> Range<usize> {
        let Interval { first_use, use_count, .. } = self.intervals[vreg.index()];
        first_use as usize..(first_use + use_count) as usize
    }

    #[inline]
    pub fn uses(&self, vreg: VReg) -> &[Use] {
        &self.all_uses[self.use_indices(vreg)]
    }

    #[inline]
    pub fn segments(&self, vreg: VReg) -> &[Segment] {
        let Interval { first_segment, segment_count, .. } = self.intervals[vreg.index()];
        &self.segments[first_segment as usize..][..segment_count as usize]
    }

    /// The last def of a register whose defs are all in one node and come before every read on every path. That def
    /// numbers the value which the register has everywhere but between its defs.
    #[inline]
    pub fn final_def(&self, vreg: VReg) -> Option<Point> {
        self.intervals[vreg.index()].final_def
    }

    /// The one def whose value a register has in the gap `point`, if that can be told without a search.
    pub fn reaching_def(&self, vreg: VReg, point: Point, numbering: &Numbering) -> Option<Point> {
        let final_def = self.final_def(vreg);
        if final_def.is_some_and(|def| def < point) {
            return final_def;
        }
        let (uses, node_start) = (self.uses(vreg), numbering.node_at(point).start);
        let earlier = uses[..uses.partition_point(|found| found.point < point)].iter().rev();
        // A longer search would be quadratic in a huge block.
        earlier
            .take(8)
            .take_while(|found| found.point > node_start)
            .find(|found| found.writes())
            .map(|found| found.point)
    }

    /// Computes a register's interval. Unless they are `joined`, its segments also end at each def and each node.
    pub fn build(&mut self, vreg: VReg, numbering: &Numbering, joined: bool) {
        let (indices, first_segment) = (self.use_indices(vreg), self.segments.len());
        let (first, last) = (self.all_uses[indices.start], self.all_uses[indices.end - 1]);
        let mut builder = Builder { segments: &mut self.segments, first_segment, joined };
        let final_def = if !first.reads() && numbering.node_index(first.point) == numbering.node_index(last.point) {
            builder.add_node(&mut self.all_uses[indices], None, None)
        } else {
            let words = self.mark_live_nodes(indices.clone(), numbering);
            self.add_marked_nodes(indices, words, numbering, joined)
        };
        let interval = &mut self.intervals[vreg.index()];
        interval.first_segment = first_segment as u32;
        interval.segment_count = (self.segments.len() - first_segment) as u32;
        interval.final_def = final_def;
    }

    /// Returns the words of `marked` that it has set bits in.
    fn mark_live_nodes(&mut self, indices: Range<usize>, numbering: &Numbering) -> Range<usize> {
        let (mut low, mut high) = (usize::MAX, 0);
        let mut touch = |node: usize| {
            self.marked[node / 64] |= 1 << (node % 64);
            (low, high) = (low.min(node), high.max(node));
        };
        for found in &self.all_uses[indices] {
            let node = numbering.node_index(found.point);
            touch(node);
            if found.reads() && self.marks[node] == 0 {
                self.marks[node] = LIVE_IN;
                self.pending.push(node as u32);
            }
            if found.writes() {
                self.marks[node] |= WRITTEN;
            }
        }
        while let Some(node) = self.pending.pop() {
            for &earlier in numbering.predecessors(node as usize) {
                let mark = &mut self.marks[earlier as usize];
                if *mark == 0 {
                    *mark = LIVE_IN;
                    touch(earlier as usize);
                    self.pending.push(earlier);
                }
                *mark |= LIVE_OUT;
            }
        }
        low / 64..high / 64 + 1
    }

    /// Returns the final def.
    fn add_marked_nodes(
        &mut self,
        indices: Range<usize>,
        words: Range<usize>,
        numbering: &Numbering,
        joined: bool,
    ) -> Option<Point> {
        let first_segment = self.segments.len();
        let mut builder = Builder { segments: &mut self.segments, first_segment, joined };
        let mut uses = &mut self.all_uses[indices];
        let (mut final_def, mut is_settled) = (None, self.marks[0] & LIVE_IN == 0);
        for word in words {
            let mut bits = std::mem::take(&mut self.marked[word]);
            while bits != 0 {
                let index = 64 * word + bits.trailing_zeros() as usize;
                bits &= bits - 1;
                let (node, mark) = (&numbering.nodes[index], std::mem::take(&mut self.marks[index]));
                let count = uses.iter().take_while(|found| found.point < node.end).count();
                if count == 0 {
                    builder.push(node.start, node.end);
                    continue;
                }
                let here;
                (here, uses) = uses.split_at_mut(count);
                let entry = (mark & LIVE_IN != 0).then_some(node.start);
                if let Some(def) = builder.add_node(here, entry, (mark & LIVE_OUT != 0).then_some(node.end)) {
                    is_settled &= final_def.is_none() && entry.is_none();
                    final_def = Some(def);
                }
            }
        }
        final_def.filter(|_| is_settled)
    }
}

struct Builder<'a> {
    segments: &'a mut Vec<Segment>,
    first_segment: usize,
    joined: bool,
}

impl Builder<'_> {
    #[inline]
    fn push(&mut self, start: Point, end: Point) {
        match self.segments[self.first_segment..].last_mut() {
            Some(last) if self.joined && last.end == start => last.end = end,
            _ if start < end => self.segments.push(Segment { start, end }),
            _ => {}
        }
    }

    /// Adds the segments within one node, given where they meet its edges, and returns its last def.
    #[inline]
    fn add_node(&mut self, uses: &mut [Use], entry: Option<Point>, exit: Option<Point>) -> Option<Point> {
        let mut is_live = exit.is_some();
        for found in uses.iter_mut().rev() {
            found.flags.set(UseFlags::LAST, !is_live);
            is_live = found.reads() || is_live && !found.writes();
        }
        let (mut open, mut last_def) = (entry, None);
        for found in uses {
            let mut start = open.unwrap_or(found.start());
            if found.writes() {
                self.push(start, found.write_start());
                (start, last_def) = (found.write_start(), Some(found.point));
            }
            open = Some(start);
            if found.flags.contains(UseFlags::LAST) {
                self.push(start, found.end());
                open = None;
            }
        }
        if let Some((start, end)) = open.zip(exit) {
            self.push(start, end);
        }
        last_def
    }
}
