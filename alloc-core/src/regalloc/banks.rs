//! The target's registers as bits. Classes that overlap form a *bank* of at most 64 *units*, one for each cell that
//! decides interference. A register is named by its first unit, so a set of registers of one class is one word.

use spillcheck_mir::materialize::Materializer;
use spillcheck_mir::target::{CellSet, NarrowWrite};
use spillcheck_mir::{Cell, Class, EntityRef, Mask, PhysReg, Target};

pub(super) type Units = u64;

#[inline]
pub(super) fn each_unit(mut units: Units) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || {
        let unit = (units != 0).then(|| units.trailing_zeros() as u8);
        units &= units.wrapping_sub(1);
        unit
    })
}

pub(super) struct ClassUnits {
    pub class: Class,
    pub bank: usize,
    /// The first unit of each register that may be allocated.
    pub members: Units,
    /// Each register is one unit.
    pub is_simple: bool,
    /// Its registers have upper parts that a call can clobber on their own.
    pub is_wide: bool,
    /// The class whose code spills it.
    pub spill_class: Option<Class>,
    /// It is spilled as the whole register that it is the low half of, because code can observe the upper half.
    spills_whole_cell: bool,
    registers: [PhysReg; 64],
    units: [Units; 64],
}

impl ClassUnits {
    /// The registers that have none of these units.
    #[inline]
    pub fn avoiding(&self, busy: Units) -> Units {
        if self.is_simple {
            return self.members & !busy;
        }
        each_unit(self.members & !busy)
            .filter(|&unit| self.units(unit) & busy == 0)
            .fold(0, |free, unit| free | 1 << unit)
    }

    #[inline]
    pub fn units(&self, unit: u8) -> Units {
        self.units[usize::from(unit % 64)]
    }

    #[inline]
    pub fn register(&self, unit: u8) -> PhysReg {
        self.registers[usize::from(unit % 64)]
    }

    pub fn spilled_register(&self, target: &Target, unit: u8) -> PhysReg {
        let register = self.register(unit);
        if self.spills_whole_cell { target.cell_register(target[register].shape.lanes[0].cell) } else { register }
    }
}

/// What a call does to the units of one bank.
#[derive(Clone, Copy, Default)]
pub(super) struct Clobbers {
    pub whole: Units,
    pub upper: Units,
}

pub(super) struct Banks {
    pub target: &'static Target,
    pub materializer: Materializer,
    pub integer_bank: usize,
    /// By bank, the cell of each unit.
    cells: Vec<Vec<Cell>>,
    /// By cell, its bank and unit.
    places: Vec<Option<(u8, u8)>>,
    /// Each cell that lies above another, and that other.
    upper_cells: Vec<(Cell, Cell)>,
    /// By register, its bank and its units.
    registers: Vec<(u8, Units)>,
    /// The classes and masks that have been asked for, and by index where they are in these lists.
    classes: Vec<ClassUnits>,
    class_places: Vec<Option<u16>>,
    masks: Vec<Vec<Clobbers>>,
}

impl Banks {
    pub fn new(target: &'static Target) -> Self {
        let narrow = target.registers.values().filter(|reg| reg.shape.lanes.len() == 1);
        let mut upper_cells: Vec<_> =
            narrow.flat_map(|reg| reg.shape.rest.iter().map(|&cell| (cell, reg.shape.lanes[0].cell))).collect();
        upper_cells.sort_unstable();
        upper_cells.dedup();
        let cells = group_cells(target, &upper_cells.iter().map(|pair| pair.0).collect());
        let mut places = vec![None; target.cell_count()];
        for (bank, cells) in cells.iter().enumerate() {
            cells.iter().enumerate().for_each(|(unit, cell)| places[cell.index()] = Some((bank as u8, unit as u8)));
        }
        let units_of = |reg: &spillcheck_mir::target::RegData| {
            let places = reg.shape.lanes.iter().filter_map(|lane| places[lane.cell.index()]);
            places.fold((0, 0), |(_, units), (bank, unit)| (bank, units | 1 << unit))
        };
        let integer_bank = usize::from(units_of(&target[target[target.conventions.pointer_class].order[0]]).0);
        Banks {
            integer_bank,
            target,
            materializer: Materializer::new(target),
            registers: target.registers.values().map(units_of).collect(),
            classes: Vec::new(),
            class_places: vec![None; target.classes.len()],
            masks: vec![Vec::new(); target.masks.len()],
            cells,
            places,
            upper_cells,
        }
    }

    pub fn count(&self) -> usize {
        self.cells.len()
    }

    #[inline]
    pub fn units_in(&self, bank: usize, register: PhysReg) -> Units {
        let (own, units) = self.registers[register.index()];
        if usize::from(own) == bank { units } else { 0 }
    }

    pub fn all_units(&self, bank: usize) -> Units {
        Units::MAX >> (64 - self.cells[bank].len())
    }

    pub fn units_among(&self, bank: usize, cells: &CellSet) -> Units {
        self.cells[bank]
            .iter()
            .enumerate()
            .fold(0, |units, (unit, &cell)| units | Units::from(cells.contains(cell)) << unit)
    }

    #[inline]
    pub fn clobbers(&mut self, mask: Mask, bank: usize) -> Clobbers {
        if self.masks[mask.index()].is_empty() {
            let clobbered = &self.target[mask].clobbered;
            let below: CellSet = self
                .upper_cells
                .iter()
                .filter(|pair| clobbered.contains(pair.0) && self.is_next_above(**pair))
                .map(|pair| pair.1)
                .collect();
            let of_bank =
                |bank| Clobbers { whole: self.units_among(bank, clobbered), upper: self.units_among(bank, &below) };
            self.masks[mask.index()] = (0..self.count()).map(of_bank).collect();
        }
        self.masks[mask.index()][bank]
    }

    /// Cells further up belong only to scalable vectors, which have no spill code and so cannot be allocated.
    fn is_next_above(&self, (upper, low): (Cell, Cell)) -> bool {
        matches!(self.target[self.target.cell_register(upper)].shape.lanes[..], [first, _] if first.cell == low)
    }

    /// The index of a class for [`class`](Self::class), or `None` if it cannot be allocated.
    #[inline]
    pub fn class_index(&mut self, class: Class) -> Option<u16> {
        if self.class_places[class.index()].is_none() {
            self.classes.push(self.describe(class)?);
            self.class_places[class.index()] = Some(self.classes.len() as u16 - 1);
        }
        self.class_places[class.index()]
    }

    #[inline]
    pub fn class(&self, index: u16) -> &ClassUnits {
        &self.classes[usize::from(index)]
    }

    fn describe(&self, class: Class) -> Option<ClassUnits> {
        let (target, data) = (self.target, &self.target[class]);
        let is_ordinary = |reg: &PhysReg| !target[*reg].cells.intersects(&target.conventions.survive_calls);
        let order = data.order.iter().copied().filter(is_ordinary);
        let first = order.clone().next()?;
        let place = |reg: PhysReg| self.places[target[reg].shape.lanes.first()?.cell.index()];
        let bank = usize::from(place(first)?.0);
        let (mut members, mut registers, mut units) = (0, [first; 64], [0; 64]);
        for reg in order.clone() {
            let unit = place(reg).filter(|place| usize::from(place.0) == bank)?.1;
            members |= 1 << unit;
            (registers[usize::from(unit)], units[usize::from(unit)]) = (reg, self.units_in(bank, reg));
        }
        let (lanes, unit_count) = (&target[first].shape.lanes, self.units_in(bank, first).count_ones() as usize);
        if lanes.len() > 2 * unit_count {
            return None;
        }
        let spills_it = |other: &Class| {
            let other = &target[*other];
            other.spill_code.is_some()
                && other.spill_bytes == data.spill_bytes
                && order.clone().all(|reg| other.contains(reg))
        };
        let whole_cell = target.cell_register(lanes[0].cell);
        let spills_whole_cell =
            target.conventions.narrow_write == NarrowWrite::Carries && bank == self.integer_bank && whole_cell != first;
        let spill_class = match spills_whole_cell {
            true => Some(target.conventions.pointer_class),
            false => std::iter::once(class).chain(target.classes.keys()).find(spills_it),
        };
        let (is_simple, is_wide) = (unit_count == 1, lanes.len() > unit_count);
        Some(ClassUnits { class, bank, members, is_simple, is_wide, spill_class, spills_whole_cell, registers, units })
    }
}

/// Joins the cells of overlapping classes, small classes first, and leaves out a class that would make a bank too
/// large.
fn group_cells(target: &Target, upper_cells: &CellSet) -> Vec<Vec<Cell>> {
    let cells_of = |class: Class| {
        target[class]
            .order
            .iter()
            .flat_map(|&reg| &target[reg].shape.lanes)
            .map(|lane| lane.cell)
            .filter(|&cell| !upper_cells.contains(cell))
    };
    // Most classes lie within another of the same registers, and add nothing to it.
    let mut is_covered = fixedbitset::FixedBitSet::with_capacity(target.classes.len());
    let allocatable = target.classes.keys().filter(|&class| {
        let is_needed = target[class].is_allocatable && !is_covered.contains(class.index());
        if is_needed && target[class].order.len() == target[class].members.len() && target[class].members.len() <= 32 {
            is_covered.union_with(&target[class].subclasses);
        }
        is_needed
    });
    let mut classes: Vec<(usize, Class, CellSet)> =
        allocatable.map(|class| (target[class].order.len(), class, cells_of(class).collect())).collect();
    classes.sort_by_key(|&(size, class, _)| (size, std::cmp::Reverse(class)));
    // Each bank has the largest of its classes, whose order its units take.
    let mut banks: Vec<(CellSet, Class)> = Vec::new();
    for (_, class, cells) in classes {
        let joined = banks.iter().filter(|bank| bank.0.intersects(&cells)).fold(cells, |all, bank| all.union(&bank.0));
        if joined.iter().nth(64).is_none() && !cells.is_empty() {
            banks.retain(|bank| !bank.0.intersects(&cells));
            banks.push((joined, class));
        }
    }
    let in_order = |(mut left, class): (CellSet, Class)| {
        let all = cells_of(class).chain(left.iter());
        all.filter(|&cell| (left.contains(cell), left.remove(cell)).0).collect()
    };
    banks.into_iter().map(in_order).collect()
}
