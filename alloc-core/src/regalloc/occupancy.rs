//! Who is in which unit of a bank at each point.
//!
//! A point has one word of busy units, so one pass over a range tells of all registers at once which are free.

use std::ops::Range;

use spillcheck_mir::cfg::refill;
use spillcheck_mir::{Function, Operand, RegFlags, VReg};

use super::banks::{Banks, ClassUnits, Units, each_unit};
use crate::PassError;
use crate::numbering::{Node, NodeKind, Numbering, Point};

const CHUNK: usize = 64;
const NONE: u32 = u32::MAX;

/// A set of the points of one chunk.
type Points = u64;

/// The points of one chunk at which a value holds one unit.
#[derive(Clone, Copy)]
struct Tenancy {
    points: Points,
    vreg: VReg,
    next: u32,
}

/// A set of units for each point, and the union for each chunk of points.
#[derive(Default)]
pub(super) struct Track {
    points: Vec<Units>,
    chunks: Vec<Units>,
}

impl Track {
    #[inline]
    pub fn at(&self, point: Point) -> Units {
        self.points[point as usize]
    }

    #[inline(always)]
    pub fn over(&self, start: Point, end: Point) -> Units {
        let (start, end) = (start as usize, end as usize);
        match self.points[start..end] {
            [] => 0,
            [only] => only,
            [first, second] => first | second,
            ref points if points.len() < 2 * CHUNK => union(points),
            _ => self.over_chunks(start, end),
        }
    }

    fn over_chunks(&self, start: usize, end: usize) -> Units {
        let (first, last) = (start.div_ceil(CHUNK), end / CHUNK);
        union(&self.points[start..first * CHUNK])
            | union(&self.chunks[first..last])
            | union(&self.points[last * CHUNK..end])
    }

    #[inline]
    fn add(&mut self, range: Range<usize>, units: Units) {
        if units != 0 && !range.is_empty() {
            self.chunks[range.start / CHUNK..range.end.div_ceil(CHUNK)].iter_mut().for_each(|chunk| *chunk |= units);
            self.points[range].iter_mut().for_each(|point| *point |= units);
        }
    }
}

#[inline]
fn union(sets: &[Units]) -> Units {
    sets.iter().fold(0, |all, units| all | units)
}

#[derive(Default)]
pub(super) struct Occupancy {
    pub is_active: bool,
    /// The units that may be given out, and those of them that cost nothing more: the caller-saved ones, and the
    /// callee-saved ones that the function saves anyway.
    pub usable: Units,
    pub open: Units,
    /// Held back by a limit on the number of registers, which gives way where it must.
    pub beyond_limit: Units,
    pub callee_saved: Units,
    /// The units that the code names, and so are wanted by those who are copied to or from them.
    pub named: Units,
    /// The units that the code itself names or clobbers. They are busy too.
    pub fixed: Track,
    pub busy: Track,
    /// By chunk and unit, a list of those who hold it.
    first_tenancies: Vec<[u32; 64]>,
    tenancies: Vec<Tenancy>,
    /// The calls, last first, each with how often it and the later ones run.
    calls: Vec<(Point, f64)>,
    /// The units whose upper parts any call clobbers.
    clobbered_above: Units,
}

impl Occupancy {
    /// Starts from what the code does with physical registers.
    pub fn activate(
        &mut self,
        bank: usize,
        banks: &mut Banks,
        code: (&Function, &Numbering, &[Point]),
    ) -> Result<(), PassError> {
        let (function, numbering, mut fixed_points) = code;
        let chunks = numbering.point_count().div_ceil(CHUNK);
        refill(&mut self.fixed.points, chunks * CHUNK, 0);
        refill(&mut self.fixed.chunks, chunks, 0);
        refill(&mut self.first_tenancies, chunks, [NONE; 64]);
        self.tenancies.clear();
        self.calls.clear();
        (self.is_active, self.clobbered_above, self.open, self.named) = (true, 0, 0, 0);
        let (mut live, mut continues) = (0, false);
        for node in numbering.nodes.iter().rev() {
            if !continues {
                live = self.live_after(bank, banks, function, node);
            }
            let mut end = node.end as usize;
            while let Some((&point, earlier)) = fixed_points.split_last().filter(|(point, _)| **point >= node.start) {
                self.fixed.add(point as usize + 1..end, live);
                let operands = numbering.inst_at(point).map_or(&[][..], |inst| function.operands(inst));
                live = self.step_back(bank, banks, operands, (point, node.frequency), live);
                (fixed_points, end) = (earlier, point as usize + 1);
            }
            self.fixed.add(node.start as usize..end, live);
            continues = node.kind == NodeKind::Rest;
            if !function.tracks_liveness && node.kind == NodeKind::Head && node.start > 0 {
                let listed = function[node.block].live_ins.iter().fold(0, |all, &reg| all | banks.units_in(bank, reg));
                if live & !listed & self.usable != 0 {
                    let construct =
                        "a physical register that is live into a block without being in its `liveins`".to_owned();
                    return Err(PassError::Unsupported {
                        construct,
                        inst: function[node.block].insts.first().copied(),
                    });
                }
            }
        }
        self.busy.points.clone_from(&self.fixed.points);
        self.busy.chunks.clone_from(&self.fixed.chunks);
        self.open = self.usable & (self.open | !self.callee_saved);
        Ok(())
    }

    fn live_after(&mut self, bank: usize, banks: &Banks, function: &Function, node: &Node) -> Units {
        let units = |all: Units, reg: &_| all | banks.units_in(bank, *reg);
        if let NodeKind::Edge(to) = node.kind {
            let jump = &function.target[function.target.conventions.jump];
            self.fixed
                .add(node.end as usize - 1..node.end as usize, jump.signature.implicit_defs.iter().fold(0, units));
            return function[to].live_ins.iter().fold(0, units);
        }
        // The unwinder sets what is live into a landing pad.
        function
            .successors(node.block)
            .filter(|&to| !function[to].is_landing_pad)
            .flat_map(|to| &function[to].live_ins)
            .fold(0, units)
    }

    /// Marks what an instruction writes, and returns the units that are live before it.
    #[inline]
    fn step_back(
        &mut self,
        bank: usize,
        banks: &mut Banks,
        operands: &[Operand],
        (point, frequency): (Point, f32),
        live: Units,
    ) -> Units {
        let (mut early, mut read, mut written, mut clobbered) = (0, 0, 0, 0);
        for operand in operands {
            match *operand {
                Operand::Mask(mask) => {
                    let clobbers = banks.clobbers(mask, bank);
                    clobbered |= clobbers.whole;
                    self.clobbered_above |= clobbers.upper;
                    self.calls.push((point + 1, f64::from(frequency) + self.calls.last().map_or(0.0, |later| later.1)));
                }
                Operand::Reg(operand) => {
                    let units = operand.reg.phys().map_or(0, |reg| banks.units_in(bank, reg));
                    *(if operand.is_def() {
                        &mut written
                    } else if operand.reads() {
                        &mut read
                    } else {
                        &mut early
                    }) |= units;
                    early |= if operand.flags.contains(RegFlags::EARLY_CLOBBER) { units } else { 0 };
                }
                _ => {}
            }
        }
        let point = point as usize;
        self.open |= written;
        self.named |= written | read;
        self.fixed.add(point + 1..point + 2, written | clobbered);
        self.fixed.add(point..point + 1, early);
        live & !written | read
    }

    /// The units that a register of a class cannot have over a range, on account of one of the two tracks.
    #[inline(always)]
    pub fn blocked(&self, track: &Track, class: &ClassUnits, start: Point, end: Point) -> Units {
        track.over(start, end)
            | if class.is_wide && self.calls_from(start) > self.calls_from(end) { self.clobbered_above } else { 0 }
    }

    fn calls_from(&self, point: Point) -> usize {
        self.calls.partition_point(|call| call.0 >= point)
    }

    /// How often the calls in a range run.
    pub fn call_frequency(&self, start: Point, end: Point) -> f32 {
        let from = |point| self.calls[..self.calls_from(point)].last().map_or(0.0, |call| call.1);
        (from(start) - from(end)) as f32
    }

    /// The values that hold a unit in a chunk, each with the points at which it does.
    #[inline]
    pub fn tenants(&self, unit: u8, chunk: usize) -> impl Iterator<Item = (VReg, Points)> {
        let first = self.tenancies.get(self.first_tenancies[chunk][usize::from(unit % 64)] as usize);
        std::iter::successors(first, |tenancy| self.tenancies.get(tenancy.next as usize))
            .map(|tenancy| (tenancy.vreg, tenancy.points))
    }

    /// The values that hold a unit somewhere in a range. One may come more than once.
    #[inline]
    pub fn holders(&self, unit: u8, start: Point, end: Point) -> impl Iterator<Item = VReg> {
        chunks(start, end).flat_map(move |(chunk, wanted)| {
            self.tenants(unit, chunk).filter(move |tenant| tenant.1 & wanted != 0).map(|tenant| tenant.0)
        })
    }

    #[inline]
    pub fn holder(&self, unit: u8, point: Point) -> Option<VReg> {
        self.tenants(unit, point as usize / CHUNK)
            .find(|tenant| tenant.1 >> (point as usize % CHUNK) & 1 != 0)
            .map(|tenant| tenant.0)
    }

    #[inline]
    pub fn occupy(&mut self, vreg: VReg, units: Units, start: Point, end: Point) {
        self.busy.add(start as usize..end as usize, units);
        for (chunk, points) in chunks(start, end) {
            for unit in each_unit(units) {
                let first = &mut self.first_tenancies[chunk][usize::from(unit % 64)];
                match self.tenancies.get_mut(*first as usize) {
                    Some(latest) if latest.vreg == vreg => latest.points |= points,
                    _ => self.tenancies.push(Tenancy {
                        points,
                        vreg,
                        next: std::mem::replace(first, self.tenancies.len() as u32),
                    }),
                }
            }
        }
    }

    /// Frees what a value has of some units in a range.
    pub fn vacate(&mut self, vreg: VReg, units: Units, start: Point, end: Point) {
        for (chunk, wanted) in chunks(start, end) {
            for unit in each_unit(units) {
                let mut freed = self.end_tenancies(vreg, unit, chunk, wanted);
                let points = &mut self.busy.points[chunk * CHUNK..][..CHUNK];
                while freed != 0 {
                    let first = freed.trailing_zeros() as usize;
                    let count = (freed >> first).trailing_ones() as usize;
                    points[first..first + count].iter_mut().for_each(|busy| *busy &= !(1 << unit));
                    freed &= freed.wrapping_add(1 << first);
                }
                if self.first_tenancies[chunk][usize::from(unit % 64)] == NONE {
                    self.busy.chunks[chunk] &= !(1 << unit) | self.fixed.chunks[chunk];
                }
            }
        }
    }

    /// Returns the points that the value had.
    #[inline]
    fn end_tenancies(&mut self, vreg: VReg, unit: u8, chunk: usize, wanted: Points) -> Points {
        let first = &mut self.first_tenancies[chunk][usize::from(unit % 64)];
        let (mut freed, mut previous, mut at) = (0, NONE, *first);
        while let Some(tenancy) = self.tenancies.get_mut(at as usize) {
            if tenancy.vreg == vreg {
                freed |= tenancy.points & wanted;
                tenancy.points &= !wanted;
            }
            let Tenancy { points, next, .. } = *tenancy;
            match self.tenancies.get_mut(previous as usize) {
                _ if points != 0 => previous = at,
                Some(previous) => previous.next = next,
                None => *first = next,
            }
            at = next;
        }
        freed
    }
}

/// The chunks that a range, which is not empty, has points in.
#[inline]
pub(super) fn chunks(start: Point, end: Point) -> impl Iterator<Item = (usize, Points)> {
    let (start, last) = (start as usize, end as usize - 1);
    (start / CHUNK..last / CHUNK + 1).map(move |chunk| {
        let (low, high) = (start.saturating_sub(chunk * CHUNK), (last - chunk * CHUNK).min(CHUNK - 1));
        (chunk, Points::MAX << low & Points::MAX >> (CHUNK - 1 - high))
    })
}
