//! Who is in which unit of a bank at each point.
//!
//! A point has one word of busy units, so one pass over a range tells of all registers at once which are free.

use std::ops::Range;

use spillcheck_mir::cfg::refill;
use spillcheck_mir::{EntityRef, Function, Operand, RegFlags, VReg};

use super::banks::{Banks, ClassUnits, Units, each_unit};
use crate::PassError;
use crate::numbering::{Node, NodeKind, Numbering, Point};

const CHUNK: usize = 64;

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

    #[inline]
    pub fn over(&self, start: Point, end: Point) -> Units {
        let (start, end) = (start as usize, end as usize);
        let (first, last) = (start.div_ceil(CHUNK), end / CHUNK);
        if first >= last {
            return union(&self.points[start..end]);
        }
        union(&self.points[start..first * CHUNK])
            | union(&self.chunks[first..last])
            | union(&self.points[last * CHUNK..end])
    }

    #[inline]
    fn add(&mut self, range: Range<usize>, units: Units) {
        if units != 0 && !range.is_empty() {
            self.chunks[range.start / CHUNK..=(range.end - 1) / CHUNK].iter_mut().for_each(|chunk| *chunk |= units);
            self.points[range].iter_mut().for_each(|point| *point |= units);
        }
    }

    fn refresh_chunks(&mut self, range: Range<usize>) {
        for chunk in range.start / CHUNK..range.end.div_ceil(CHUNK) {
            self.chunks[chunk] = union(&self.points[chunk * CHUNK..][..CHUNK]);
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
    /// The units that the code itself names or clobbers. They are busy too.
    pub fixed: Track,
    pub busy: Track,
    /// The units in which a new owner may begin at each point.
    pub starts: Vec<Units>,
    /// By unit and point. It is stale where the unit is fixed or not busy.
    owners: Vec<u32>,
    stride: usize,
    /// The calls, last first, and the units whose upper parts any of them clobbers.
    calls: Vec<Point>,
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
        self.stride = numbering.point_count().next_multiple_of(CHUNK);
        refill(&mut self.fixed.points, self.stride, 0);
        refill(&mut self.fixed.chunks, self.stride / CHUNK, 0);
        refill(&mut self.starts, self.stride, 0);
        if self.owners.len() < 64 * self.stride {
            // Zeroed pages cost nothing until they are touched.
            self.owners = vec![0; (64 * self.stride).next_power_of_two()];
        }
        self.calls.clear();
        (self.is_active, self.clobbered_above, self.open) = (true, 0, 0);
        let (mut live, mut continues) = (0, false);
        for node in numbering.nodes.iter().rev() {
            if !continues {
                live = self.live_after(bank, banks, function, node);
            }
            let mut end = node.end as usize;
            while let Some((&point, earlier)) = fixed_points.split_last().filter(|(point, _)| **point >= node.start) {
                self.fixed.add(point as usize + 1..end, live);
                let operands = numbering.inst_at(point).map_or(&[][..], |inst| function.operands(inst));
                live = self.step_back(bank, banks, operands, point, live);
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
    fn step_back(&mut self, bank: usize, banks: &mut Banks, operands: &[Operand], point: Point, live: Units) -> Units {
        let (mut early, mut read, mut written, mut clobbered) = (0, 0, 0, 0);
        for operand in operands {
            match *operand {
                Operand::Mask(mask) => {
                    let clobbers = banks.clobbers(mask, bank);
                    clobbered |= clobbers.whole;
                    self.clobbered_above |= clobbers.upper;
                    self.calls.push(point + 1);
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
        self.fixed.add(point + 1..point + 2, written | clobbered);
        self.fixed.add(point..point + 1, early);
        live & !written | read
    }

    /// The units that a register of a class cannot have over a range, on account of one of the two tracks.
    #[inline]
    pub fn blocked(&self, track: &Track, class: &ClassUnits, start: Point, end: Point) -> Units {
        let has_call =
            || self.calls.get(self.calls.partition_point(|&call| call >= end)).is_some_and(|&call| call >= start);
        track.over(start, end) | if class.is_wide && has_call() { self.clobbered_above } else { 0 }
    }

    /// Only for a unit that is busy and not fixed.
    #[inline]
    pub fn owner(&self, unit: u8, point: Point) -> VReg {
        VReg::new(self.owners[usize::from(unit) * self.stride + point as usize] as usize)
    }

    #[inline]
    pub fn holder(&self, unit: u8, point: Point) -> Option<VReg> {
        ((self.busy.at(point) & !self.fixed.at(point)) >> unit & 1 != 0).then(|| self.owner(unit, point))
    }

    #[inline]
    pub fn occupy(&mut self, vreg: VReg, units: Units, start: Point, end: Point) {
        let range = start as usize..end as usize;
        self.starts[range.start] |= units;
        self.busy.add(range.clone(), units);
        for unit in each_unit(units) {
            self.owners[usize::from(unit) * self.stride..][range.clone()].fill(vreg.index() as u32);
        }
    }

    /// Frees what a register still has of a range that it was given.
    pub fn vacate(&mut self, vreg: VReg, units: Units, start: Point, end: Point) {
        let range = start as usize..end as usize;
        for unit in each_unit(units) {
            let owners = &self.owners[usize::from(unit) * self.stride..][range.clone()];
            for (busy, &owner) in self.busy.points[range.clone()].iter_mut().zip(owners) {
                *busy &= if owner == vreg.index() as u32 { !(1 << unit) } else { !0 };
            }
        }
        if let Some(next) = self.starts.get_mut(range.end) {
            *next |= units;
        }
        self.busy.refresh_chunks(range);
    }
}
