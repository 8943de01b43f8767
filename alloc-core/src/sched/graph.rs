//! Turns a run of instructions into a scheduling problem.
//!
//! Each def starts a new value, so code that has left SSA form is handled like SSA code with edges that keep a def
//! behind the earlier uses of its register. Physical registers are followed cell by cell.

use std::ops::Range;

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;
use spillcheck_mir::target::CellSet;
use spillcheck_mir::{Cell, Function, Inst, RegFlags, VReg};

use super::problem::{Node, Problem, Value};
use crate::motion::{Accesses, Behavior, Runs};
use crate::pressure::{CellEffects, Model, Point, Pressure, virtual_defs};

#[derive(Default)]
pub struct GraphBuilder {
    registers: SecondaryMap<VReg, Storage>,
    cells: SecondaryMap<Cell, Storage>,
    /// The earlier accesses to memory.
    earlier: Vec<Access>,
    pub accesses: Accesses,
    stamp: u32,
}

/// What has happened to a register or a cell in the region with this stamp.
#[derive(Clone, Default)]
struct Storage {
    stamp: u32,
    /// The last def whose result may be read, and the nodes that have read it.
    writer: Option<u16>,
    readers: SmallVec<[u16; 4]>,
    /// The defs since then that nothing reads. They need no order among themselves, so flags that are set in passing
    /// do not chain a block together.
    clobbers: SmallVec<[u16; 4]>,
    value: Option<u16>,
}

#[derive(Clone, Copy)]
struct Access {
    node: u16,
    is_store: bool,
    /// The def in the region that its base register comes from.
    base_writer: Option<u16>,
}

/// The state of one call of [`GraphBuilder::build`].
struct Region<'a> {
    function: &'a Function,
    model: &'a Model,
    insts: &'a [Inst],
    points: Range<Point>,
    problem: &'a mut Problem,
    node: Node,
}

impl GraphBuilder {
    /// Fills in the nodes and values for some instructions, whose points lie in the given range.
    pub fn build(
        &mut self,
        function: &Function,
        model: &Model,
        insts: &[Inst],
        points: Range<Point>,
        problem: &mut Problem,
    ) {
        self.stamp = self.stamp.checked_add(1).unwrap_or_else(|| {
            *self = Self::default();
            1
        });
        self.earlier.clear();
        problem.nodes.clear();
        problem.values.clear();
        let mut region = Region { function, model, insts, points, problem, node: Node::default() };
        for &inst in insts {
            self.add_access(&mut region, inst);
            self.add_registers(&mut region, inst);
            self.add_cells(&mut region, inst);
            region.problem.nodes.push(std::mem::take(&mut region.node));
        }
        region.problem.entry = model.pressure_after(region.points.start - 1);
    }

    fn add_registers(&mut self, region: &mut Region, inst: Inst) {
        let (function, values) = (region.function, &region.model.values);
        let last = region.points.end - 1;
        for operand in function.registers(inst).filter(|it| it.reads() || !it.flags.contains(RegFlags::DEF)) {
            let Some(reg) = operand.reg.virt() else { continue };
            region.order_read(self.registers[reg].fresh(self.stamp));
            if operand.reads() {
                let root = values[reg].root;
                let storage = self.registers[root].fresh(self.stamp);
                region.use_value(storage, values[root].weight, region.model.is_live_after(root, last));
            }
        }
        for reg in virtual_defs(function, inst) {
            let storage = self.registers[reg].fresh(self.stamp);
            region.order_write(storage, true);
            if values[reg].root == reg {
                region.define_value(storage, values[reg].weight, region.model.is_live_after(reg, last));
            }
        }
    }

    fn add_cells(&mut self, region: &mut Region, inst: Inst) {
        let Model { points, sets, .. } = region.model;
        let effects = CellEffects::of(region.function, inst);
        let weight = |cell: Cell| sets.weight_of_cells(&CellSet::from_iter([cell]));
        let live_out = &points.at(region.points.end - 1).live_cells;
        let needed = points.at(points.sites[inst].point).live_cells.union(&sets.reserved.cells);
        for cell in effects.read.iter() {
            let storage = self.cells[cell].fresh(self.stamp);
            region.order_read(storage);
            region.use_value(storage, weight(cell), live_out.contains(cell));
        }
        for cell in effects.written.iter() {
            let storage = self.cells[cell].fresh(self.stamp);
            region.order_write(storage, needed.contains(cell));
            region.define_value(storage, weight(cell), live_out.contains(cell));
        }
    }

    fn add_access(&mut self, region: &mut Region, inst: Inst) {
        let behavior = Behavior::of(region.function, inst);
        if !matches!(behavior, Behavior::Load | Behavior::Store) {
            return;
        }
        let base = self.accesses.base_register(region.function, inst);
        let base_writer = base.and_then(|reg| self.registers[reg].fresh(self.stamp).writer);
        let access = Access { node: region.index(), is_store: behavior == Behavior::Store, base_writer };
        for earlier in self.earlier.iter().filter(|earlier| earlier.is_store || access.is_store) {
            let runs = Runs::InBlock { has_same_base: earlier.base_writer == base_writer };
            if !self.accesses.are_apart(region.function, region.insts[usize::from(earlier.node)], inst, runs) {
                region.add_edge(earlier.node, 1);
            }
        }
        self.earlier.push(access);
    }
}

impl Storage {
    fn fresh(&mut self, stamp: u32) -> &mut Self {
        if self.stamp != stamp {
            *self = Storage { stamp, ..Storage::default() };
        }
        self
    }
}

impl Region<'_> {
    /// The number of the node that is being built.
    fn index(&self) -> u16 {
        self.problem.nodes.len() as u16
    }

    fn add_edge(&mut self, earlier: u16, distance: u16) {
        let is_itself = earlier == self.index();
        match self.node.after.iter_mut().find(|edge| edge.0 == earlier) {
            Some(edge) => edge.1 = edge.1.max(distance),
            None if is_itself => {}
            None => self.node.after.push((earlier, distance)),
        }
    }

    fn order_read(&mut self, storage: &mut Storage) {
        if let Some(writer) = storage.writer {
            self.add_edge(writer, self.function.opcode(self.insts[usize::from(writer)]).latency.max(1).into());
        }
        storage.readers.push(self.index());
    }

    fn order_write(&mut self, storage: &mut Storage, may_be_read: bool) {
        storage.writer.iter().chain(&storage.readers).for_each(|&earlier| self.add_edge(earlier, 1));
        if may_be_read {
            storage.clobbers.drain(..).for_each(|earlier| self.add_edge(earlier, 1));
            storage.readers.clear();
            storage.writer = Some(self.index());
        } else {
            storage.clobbers.push(self.index());
        }
    }

    /// A value counts as live-out as its storage does, until a later def takes its place.
    fn new_value(&mut self, weight: Pressure, is_live_out: bool) -> u16 {
        self.problem.values.push(Value { weight, uses: 0, is_live_out });
        self.problem.values.len() as u16 - 1
    }

    fn use_value(&mut self, storage: &mut Storage, weight: Pressure, is_live_out: bool) {
        if weight != Pressure::ZERO {
            let value = *storage.value.get_or_insert_with(|| self.new_value(weight, is_live_out));
            if !self.node.uses.contains(&value) {
                self.node.uses.push(value);
                self.problem.values[usize::from(value)].uses += 1;
            }
        }
    }

    fn define_value(&mut self, storage: &mut Storage, weight: Pressure, is_live_out: bool) {
        if weight != Pressure::ZERO {
            let value = self.new_value(weight, is_live_out);
            self.node.defs.push(value);
            if let Some(old) = storage.value.replace(value) {
                self.problem.values[usize::from(old)].is_live_out = false;
            }
        }
    }
}
