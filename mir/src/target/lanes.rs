//! Derives each register's lanes from LLVM's sub-register lists and sizes.
//!
//! A register without sub-registers gets a cell. One that merely extends a single sub-register widens that lane if it
//! fits in a machine word or stays a scalar, and otherwise gets one more cell. Any other register is the lanes of its
//! parts, in order.

use cranelift_entity::{EntityRef, PrimaryMap, SecondaryMap};
use smallvec::SmallVec;

use super::{ClassData, Lane, RegData, Shape};
use crate::{Cell, PhysReg};

/// Whether a register name fits a pattern, in which one `*` may stand for a number.
pub(super) fn matches(pattern: &str, name: &str) -> bool {
    let Some((prefix, suffix)) = pattern.split_once('*') else { return pattern == name };
    let number = name.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(suffix));
    number.is_some_and(|number| !number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit()))
}

/// Fills in the shapes, and returns for each cell the smallest register that has all of it.
pub(super) fn assign(
    registers: &mut PrimaryMap<PhysReg, RegData>,
    sizes: &[u32],
    word_bits: u8,
) -> PrimaryMap<Cell, PhysReg> {
    let mut owners = PrimaryMap::new();
    let mut cells_above: SecondaryMap<Cell, SmallVec<[Cell; 2]>> = SecondaryMap::new();
    let mut parts_first: Vec<PhysReg> = registers.keys().collect();
    parts_first.sort_by_key(|&reg| registers[reg].parts.len());
    for reg in parts_first {
        let size = sizes[reg.index()];
        let mut lanes = lanes_of_parts(registers, reg);
        let extends = |&part: &PhysReg| registers[part].shape.lanes == lanes && size > sizes[part.index()];
        if lanes.is_empty() {
            let bits = if size == 0 { word_bits } else { size.min(64) as u8 };
            lanes.push(Lane { cell: owners.push(reg), bits });
        } else if registers[reg].parts.first().map(|part| &part.1).is_some_and(extends) {
            if let ([lane], ..=64) = (&mut lanes[..], size) {
                let bits = word_bits.min(size as u8);
                if bits > lane.bits {
                    (lane.bits, owners[lane.cell]) = (bits, reg);
                }
            } else {
                let cell = owners.push(reg);
                lanes.iter().for_each(|lane| cells_above[lane.cell].push(cell));
                lanes.push(Lane { cell, bits: 64 });
            }
        }
        registers[reg].cells = lanes.iter().map(|lane| lane.cell).collect();
        registers[reg].shape.lanes = lanes;
    }
    for RegData { shape, cells, .. } in registers.values_mut() {
        for &cell in shape.lanes.iter().flat_map(|lane| &cells_above[lane.cell]) {
            if !cells.contains(cell) && !shape.rest.contains(&cell) {
                shape.rest.push(cell);
            }
        }
    }
    owners
}

fn lanes_of_parts(registers: &PrimaryMap<PhysReg, RegData>, reg: PhysReg) -> SmallVec<[Lane; 2]> {
    let mut lanes = SmallVec::<[Lane; 2]>::new();
    for &lane in registers[reg].parts.iter().flat_map(|part| &registers[part.1].shape.lanes) {
        match lanes.iter_mut().find(|known| known.cell == lane.cell) {
            Some(known) => known.bits = known.bits.max(lane.bits),
            None => lanes.push(lane),
        }
    }
    lanes
}

/// Gives a class the shapes of its first member, with the cells renumbered from 0.
pub(super) fn mirror(class: &mut ClassData, registers: &PrimaryMap<PhysReg, RegData>) {
    let Some(whole) = class.members.first().map(|&reg| &registers[reg]) else { return };
    let renumber = |cell: Cell| whole.shape.lanes.iter().position(|lane| lane.cell == cell).map(Cell::new);
    let mirrored = |shape: &Shape| Shape {
        lanes: shape
            .lanes
            .iter()
            .filter_map(|lane| Some(Lane { cell: renumber(lane.cell)?, bits: lane.bits }))
            .collect(),
        rest: shape.rest.iter().filter_map(|&cell| renumber(cell)).collect(),
    };
    class.shape = mirrored(&whole.shape);
    class.parts = whole.parts.iter().map(|&(sub, part)| (sub, mirrored(&registers[part].shape))).collect();
    if let ([Lane { bits: bits @ 64, .. }], 4) = (&mut class.shape.lanes[..], class.spill_bytes) {
        (*bits, class.is_narrower_than_members) = (32, true);
    }
}
