//! What LLVM's descriptions leave to code: the calling convention, the reserved registers and how to spill. These
//! are the rows of `mir/tables/*.conventions`.

use cranelift_entity::EntityRef;

use super::{CellSet, TableError, Target};
use crate::{Class, Function, Inst, Mask, MemFlags, MemOperand, Name, Opcode, Operand, PhysReg, Pointee};
use crate::{RegOperand, Slot};

/// What happens to the rest of a register when a narrower one within it is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NarrowWrite {
    /// An instruction zeroes the rest. A copy may or may not become an instruction.
    Zeroes,
    /// Instructions and copies work on the whole cell, and the other cells become undefined.
    Carries,
}

/// How to move a register of some class to and from a stack slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpillCode {
    pub store: Opcode,
    pub load: Opcode,
    address: SlotAddress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SlotAddress {
    SlotOffset,
    OffsetSlot,
    Slot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Condition {
    FramePointer,
    BasePointer,
    /// The function names the register, or has inline assembly.
    Named,
    Feature(Name),
}

#[derive(Clone, Debug)]
pub struct Conventions {
    pub narrow_write: NarrowWrite,
    pub stack_pointer: PhysReg,
    pub link_register: PhysReg,
    /// The class of pointers and pointer-sized integers.
    pub pointer_class: Class,
    /// The integer argument and result registers, at the pointer width.
    pub arguments: Vec<PhysReg>,
    pub results: Vec<PhysReg>,
    /// The mask of an ordinary call. What it preserves is callee-saved.
    pub call_mask: Mask,
    /// An unconditional branch, whose one explicit operand is the block.
    pub jump: Opcode,
    /// How many callee-saved registers one instruction of the prologue saves.
    pub saved_at_once: u8,
    /// The cells of registers whose spill code takes up to two integer registers when it is expanded. MIR does not
    /// record that such code is there, so llc has no slot with which to free any.
    pub spilled_with_scratch: CellSet,
    /// Cells that every call preserves, whatever its mask and its operands say.
    pub survive_calls: CellSet,
    reserved: CellSet,
    reserved_if: Vec<(Condition, CellSet)>,
    avoided: CellSet,
}

/// The registers that one function may not be given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reserved {
    /// Allocating one of these is wrong.
    pub cells: CellSet,
    /// These, and those that only some subtargets or options reserve. An allocator does well to leave them all alone.
    pub avoided: CellSet,
}

impl Conventions {
    /// The state before any row is read.
    pub(super) fn blank() -> Self {
        Conventions {
            narrow_write: NarrowWrite::Carries,
            stack_pointer: PhysReg::new(0),
            link_register: PhysReg::new(0),
            pointer_class: Class::new(0),
            arguments: Vec::new(),
            results: Vec::new(),
            call_mask: Mask::new(0),
            jump: Opcode::new(0),
            saved_at_once: 1,
            spilled_with_scratch: CellSet::default(),
            survive_calls: CellSet::default(),
            reserved: CellSet::default(),
            reserved_if: Vec::new(),
            avoided: CellSet::default(),
        }
    }
}

impl Function {
    pub fn reserved(&self) -> Reserved {
        let Conventions { reserved, reserved_if, avoided, .. } = &self.target.conventions;
        let holding = reserved_if.iter().filter(|(condition, cells)| match *condition {
            Condition::FramePointer => self.facts.has_frame_pointer,
            Condition::BasePointer => self.facts.has_base_pointer,
            Condition::Feature(feature) => self.facts.features.contains(&feature),
            Condition::Named => self.code().any(|inst| self.depends_on(inst, cells)),
        });
        let cells = holding.fold(*reserved, |all, (_, cells)| all.union(cells));
        Reserved { cells, avoided: cells.union(avoided) }
    }

    fn depends_on(&self, inst: Inst, cells: &CellSet) -> bool {
        // An allocator marks the registers that it hands out as renamable.
        let is_fixed = |operand: &&RegOperand| !operand.flags.contains(crate::RegFlags::RENAMABLE);
        let is_given = |operand: &&RegOperand| self.form != crate::Form::Allocated || !operand.is_implicit();
        let mut named = self
            .registers(inst)
            .filter(is_fixed)
            .filter(|operand| is_given(operand) || self.has(inst, super::Traits::CALL));
        self[inst].opcode == Opcode::INLINEASM
            || named.any(|operand| operand.reg.phys().is_some_and(|reg| self.target[reg].cells.intersects(cells)))
    }

    /// A new instruction that stores `value` in a slot if it is a use, or loads it from there if it is a def.
    /// `None` if registers of the class cannot be spilled.
    pub fn new_slot_access(&mut self, class: Class, value: RegOperand, slot: Slot) -> Option<Inst> {
        let class = &self.target[class];
        let code = class.spill_code?;
        let (opcode, flags) = if value.is_def() { (code.load, MemFlags::LOAD) } else { (code.store, MemFlags::STORE) };
        let access =
            MemOperand { flags, bytes: Some(class.spill_bytes), pointee: Pointee::Stack(slot), ..Default::default() };
        let (value, slot, zero) = (Operand::Reg(value), Operand::Stack(slot), Operand::Imm(0));
        Some(match code.address {
            SlotAddress::SlotOffset => self.new_inst(opcode, &[value, slot, zero], &[access]),
            SlotAddress::OffsetSlot => self.new_inst(opcode, &[value, zero, slot], &[access]),
            SlotAddress::Slot => self.new_inst(opcode, &[value, slot], &[access]),
        })
    }
}

impl Target {
    /// Applies one row, which is a keyword and its words.
    pub(crate) fn add_convention(&mut self, row: &str) -> Result<(), TableError> {
        let words: Vec<&str> = row.split_whitespace().collect();
        match words[..] {
            ["narrow-write", "zeroes"] => self.conventions.narrow_write = NarrowWrite::Zeroes,
            ["narrow-write", "carries"] => self.conventions.narrow_write = NarrowWrite::Carries,
            ["spilled-with-scratch", ref names @ ..] => {
                self.conventions.spilled_with_scratch = self.cells_named(names)?
            }
            ["saves-in-pairs"] => self.conventions.saved_at_once = 2,
            ["stack-pointer", name] => self.conventions.stack_pointer = known(self.register(name), name)?,
            ["link-register", name] => self.conventions.link_register = known(self.register(name), name)?,
            ["pointer-class", name] => self.conventions.pointer_class = known(self.class(name), name)?,
            ["call-mask", name] => self.conventions.call_mask = known(self.mask(name), name)?,
            ["jump", name] => self.conventions.jump = known(self.opcode(name), name)?,
            ["arguments", ref names @ ..] => self.conventions.arguments = self.registers_named(names)?,
            ["results", ref names @ ..] => self.conventions.results = self.registers_named(names)?,
            ["zero", ref names @ ..] => {
                self.registers_named(names)?.into_iter().for_each(|reg| self.registers[reg].is_zero = true);
            }
            ["reserved", ref names @ ..] => {
                self.conventions.reserved = self.conventions.reserved.union(&self.cells_named(names)?);
            }
            ["avoided", ref names @ ..] => {
                self.conventions.avoided = self.conventions.avoided.union(&self.cells_named(names)?);
            }
            ["reserved-if", condition, ref names @ ..] => {
                let condition = match condition {
                    "frame-pointer" => Condition::FramePointer,
                    "base-pointer" => Condition::BasePointer,
                    "named" => Condition::Named,
                    other => Condition::Feature(Name::new(known(other.strip_prefix('+'), other)?)),
                };
                let cells = self.cells_named(names)?;
                self.conventions.reserved_if.push((condition, cells));
            }
            ["survive-calls", ref names @ ..] => {
                let cells = self.cells_named(names)?;
                self.conventions.survive_calls = self.conventions.survive_calls.union(&cells);
                self.masks.values_mut().for_each(|mask| mask.clobbered = mask.clobbered.without(&cells));
            }
            ["spill", class, store, load, address] => self.add_spill_code(class, [store, load], address)?,
            // These decide the lanes, so they are read before the registers are built.
            ["bits", ..] => {}
            _ => return Err(TableError(format!("`{row}` is not a convention"))),
        }
        Ok(())
    }

    fn add_spill_code(&mut self, class: &str, [store, load]: [&str; 2], address: &str) -> Result<(), TableError> {
        let address = match address {
            "slot,0" => SlotAddress::SlotOffset,
            "0,slot" => SlotAddress::OffsetSlot,
            "slot" => SlotAddress::Slot,
            other => return known(None, other),
        };
        let code =
            SpillCode { store: known(self.opcode(store), store)?, load: known(self.opcode(load), load)?, address };
        let class = known(self.class(class), class)?;
        self.classes[class].spill_code = Some(code);
        let subclasses = self[class].subclasses.clone();
        for class in subclasses.ones().map(Class::new) {
            self.classes[class].spill_code.get_or_insert(code);
        }
        Ok(())
    }

    /// In a name, `*` stands for a number.
    fn registers_named(&self, names: &[&str]) -> Result<Vec<PhysReg>, TableError> {
        let mut found = Vec::new();
        for &name in names {
            if name.contains('*') {
                found.extend(
                    self.registers.iter().filter(|(_, reg)| super::lanes::matches(name, reg.name)).map(|(reg, _)| reg),
                );
            } else {
                found.push(known(self.register(name), name)?);
            }
        }
        Ok(found)
    }

    fn cells_named(&self, names: &[&str]) -> Result<CellSet, TableError> {
        Ok(self.registers_named(names)?.iter().flat_map(|&reg| self[reg].cells.iter()).collect())
    }
}

pub(super) fn known<T>(found: Option<T>, name: &str) -> Result<T, TableError> {
    found.ok_or_else(|| TableError(format!("`{name}` is unknown")))
}
