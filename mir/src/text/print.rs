//! Modules and functions as files that llc reads.

use std::fmt::{self, Display, Formatter};

use cranelift_entity::EntityRef;
use fixedbitset::FixedBitSet;

use super::body::ends_in_barrier;
use super::documents::ir_triple;
use super::show::{Printer, shown};
use super::stub::stub_ir;
use super::yaml::Scalar;
use crate::{Block, Form, Function, InstFlags, Module, Opcode, Operand, Reg, SlotData, SlotKind, Traits, VReg};

impl Display for Module {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        out.write_str("--- |\n")?;
        let stubs = if self.ir.is_none() { stub_ir(self) } else { String::new() };
        let ir = self.ir_text().unwrap_or(&stubs);
        if ir_triple(ir).is_none() {
            writeln!(out, "  target triple = \"{}\"", self.triple.replace(['"', '\\', '\n'], ""))?;
        }
        for line in ir.trim_start().lines() {
            ["  ", line, "\n"].iter().try_for_each(|part| out.write_str(part))?;
        }
        out.write_str("...\n")?;
        let mut unread = self.unread.iter().peekable();
        for position in 0..=self.functions.len() {
            while let Some(kept) = unread.next_if(|kept| kept.position.min(self.functions.len()) <= position) {
                writeln!(out, "---\n{}\n...", kept.text.trim_end())?;
            }
            self.functions.get(position).map_or(Ok(()), |function| function.fmt(out))?;
        }
        Ok(())
    }
}

/// One YAML document.
impl Display for Function {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let printer = Printer { function: self, uses_names: false };
        writeln!(out, "---\nname:            {}", Scalar(&self.name))?;
        if self.tracks_liveness {
            out.write_str("tracksRegLiveness: true\n")?;
        }
        let mut named = FixedBitSet::with_capacity(self.vregs.len());
        let vregs = self.code().flat_map(|inst| self.registers(inst)).filter_map(|operand| operand.reg.virt());
        named.extend(vregs.map(VReg::index).filter(|&index| index < self.vregs.len()));
        printer.form(out, &named)?;
        printer.register_tables(out, &named)?;
        printer.frame(out)?;
        printer.pools(out)?;
        out.write_str("body:             |\n")?;
        for (position, &block) in self.layout.iter().enumerate() {
            out.write_str(if position == 0 { "" } else { "\n" })?;
            printer.label(out, block)?;
            printer.block_lists(out, block)?;
            printer.instructions(out, block)?;
        }
        out.write_str("...\n")
    }
}

fn joined<T: Display>(items: impl Iterator<Item = T> + Clone) -> impl Display {
    shown(move |out| {
        items.clone().enumerate().try_for_each(|(at, item)| write!(out, "{}{item}", if at == 0 { "" } else { ", " }))
    })
}

impl Printer<'_> {
    fn form(self, out: &mut Formatter, named: &FixedBitSet) -> fmt::Result {
        let Function { header, form, .. } = self.function;
        let implied = header.source.as_ref().map_or(Some(Form::Ssa), |source| source.implied_form);
        if header.omits_form || implied == Some(*form) {
            return Ok(());
        }
        let (is_ssa, has_no_vregs) = (*form == Form::Ssa, *form == Form::Allocated && named.is_clear());
        let has_no_phis = !is_ssa && self.function.code().all(|inst| self.function[inst].opcode != Opcode::PHI);
        writeln!(out, "noPhis:          {has_no_phis}\nisSSA:           {is_ssa}\nnoVRegs:         {has_no_vregs}")
    }

    fn register_tables(self, out: &mut Formatter, named: &FixedBitSet) -> fmt::Result {
        let function = self.function;
        let is_named = |reg: Reg| reg.virt().is_none_or(|reg| named.contains(reg.index()));
        let spelled = |reg: Reg| shown(move |out| self.reg(out, reg));
        let hints = function.header.hints();
        out.write_str(if named.is_clear() { "" } else { "registers:\n" })?;
        for reg in named.ones().map(VReg::new) {
            write!(out, "  - {{ id: {}, class: {}", reg.index(), function.target[function[reg].class].name)?;
            let hint = hints.binary_search_by_key(&reg, |hint| hint.0).ok().map(|at| hints[at].1);
            if let Some(hint) = hint.filter(|&hint| is_named(hint)) {
                write!(out, ", preferred-register: '{}'", spelled(hint))?;
            }
            out.write_str(" }\n")?;
        }
        out.write_str(if function.header.live_ins().is_empty() { "" } else { "liveins:\n" })?;
        for &(reg, copy) in function.header.live_ins() {
            write!(out, "  - {{ reg: '{}'", spelled(reg.into()))?;
            if let Some(copy) = copy.map(Reg::Virt).filter(|&copy| is_named(copy)) {
                write!(out, ", virtual-reg: '{}'", spelled(copy))?;
            }
            out.write_str(" }\n")?;
        }
        Ok(())
    }

    fn frame(self, out: &mut Formatter) -> fmt::Result {
        let function = self.function;
        let source = function.header.source.as_deref();
        out.write_str(source.map_or("", |source| &source.other_keys))?;
        let is_call = |inst| function.has(inst, Traits::CALL) && !function.has(inst, Traits::RETURN);
        if !source.is_some_and(|source| source.has_frame_info) {
            let has_calls = function.code().any(is_call);
            writeln!(out, "frameInfo:\n  adjustsStack:    {has_calls}\n  hasCalls:        {has_calls}")?;
            // Without a size, llc would reserve AArch64's frame pointer. It computes the real one with the prologue.
            if !function.facts.has_frame_pointer {
                out.write_str("  maxCallFrameSize: 0\n")?;
            }
        }
        for (key, is_fixed) in [("fixedStack:\n", true), ("stack:\n", false)] {
            let slots = function.slots.values().filter(|slot| slot.is_fixed == is_fixed && !slot.is_removed);
            for (position, slot) in slots.enumerate() {
                out.write_str(if position == 0 { key } else { "" })?;
                write_slot(out, slot)?;
            }
        }
        Ok(())
    }

    fn pools(self, out: &mut Formatter) -> fmt::Result {
        let Function { constants, jump_tables, .. } = self.function;
        out.write_str(if constants.is_empty() { "" } else { "constants:\n" })?;
        for (id, constant) in constants.iter().enumerate() {
            let (value, alignment) = (Scalar(constant.value.as_str()), constant.alignment);
            writeln!(out, "  - id:              {id}\n    value:           {value}")?;
            // 1 stands for none given, where llc takes the alignment of the type.
            if alignment > 1 {
                writeln!(out, "    alignment:       {alignment}")?;
            }
        }
        if !jump_tables.tables.is_empty() {
            let kind = Scalar(jump_tables.kind.map_or("block-address", |kind| kind.as_str()));
            writeln!(out, "jumpTable:\n  kind:            {kind}\n  entries:")?;
        }
        for (id, table) in jump_tables.tables.iter().enumerate() {
            let blocks = joined(table.iter().map(|&block| format!("'{}'", self.function.show_block(block))));
            writeln!(out, "    - id:              {id}\n      blocks:          [ {blocks} ]")?;
        }
        Ok(())
    }

    fn label(self, out: &mut Formatter, block: Block) -> fmt::Result {
        let data = &self.function[block];
        write!(out, "  bb.{}", self.function.header.block_number(block))?;
        if let Some(name) = data.name {
            write!(out, ".{name}")?;
        }
        match (data.attributes, data.address_taken) {
            (Some(attributes), _) => write!(out, " ({attributes})")?,
            (None, Some(taken)) => write!(out, " (ir-block-address-taken {taken})")?,
            (None, None) if data.is_landing_pad => out.write_str(" (landing-pad)")?,
            (None, None) => {}
        }
        out.write_str(":\n")
    }

    fn block_lists(self, out: &mut Formatter, block: Block) -> fmt::Result {
        let (function, data) = (self.function, &self.function[block]);
        let names_block = |&inst| function.operands(inst).iter().any(|operand| matches!(operand, Operand::Block(_)));
        if !data.successors.is_empty() {
            let has_probabilities = data.successors.iter().all(|successor| successor.probability.is_some());
            let successors = data.successors.iter().map(|successor| {
                shown(move |out| match successor.probability.filter(|_| has_probabilities) {
                    Some(probability) => write!(out, "{}({probability:#010x})", function.show_block(successor.block)),
                    None => function.show_block(successor.block).fmt(out),
                })
            });
            writeln!(out, "    successors: {}", joined(successors))?;
        } else if !ends_in_barrier(function, block) || data.insts.iter().any(names_block) {
            // Without a list, llc would infer one.
            out.write_str("    successors:\n")?;
        }
        if !data.live_ins.is_empty() {
            writeln!(out, "    liveins: {}", joined(data.live_ins.iter().map(|&reg| function.show_reg(reg.into()))))?;
        }
        Ok(())
    }

    fn instructions(self, out: &mut Formatter, block: Block) -> fmt::Result {
        let insts = &self.function[block].insts;
        let is_bundled = |at: usize| {
            at > 0 && insts.get(at).is_some_and(|&inst| self.function[inst].flags.contains(InstFlags::BUNDLED))
        };
        for (at, &inst) in insts.iter().enumerate() {
            out.write_str(if is_bundled(at) { "      " } else { "    " })?;
            self.inst(out, inst)?;
            out.write_str(match (is_bundled(at), is_bundled(at + 1)) {
                (false, true) => " {\n",
                (true, false) => "\n    }\n",
                _ => "\n",
            })?;
        }
        Ok(())
    }
}

fn write_slot(out: &mut Formatter, slot: &SlotData) -> fmt::Result {
    write!(out, "  - {{ id: {}", slot.id)?;
    if let Some(name) = slot.name {
        write!(out, ", name: {}", Scalar(name.as_str()))?;
    }
    match slot.kind {
        SlotKind::Object => write!(out, ", type: default, offset: {}, size: {}", slot.offset, slot.size)?,
        SlotKind::Spill => write!(out, ", type: spill-slot, offset: {}, size: {}", slot.offset, slot.size)?,
        SlotKind::VariableSized => write!(out, ", type: variable-sized, offset: {}", slot.offset)?,
    }
    write!(out, ", alignment: {}", slot.alignment)?;
    if slot.is_immutable && slot.is_fixed && slot.kind == SlotKind::Object {
        out.write_str(", isImmutable: true")?;
    }
    if let Some(other_keys) = slot.other_keys {
        write!(out, ", {other_keys}")?;
    }
    out.write_str(" }\n")
}
