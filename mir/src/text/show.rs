//! Instructions and operands as text.

use std::fmt::{self, Display, Formatter, Write};

use cranelift_entity::EntityRef;

use super::body::INST_FLAGS;
use super::cursor::is_word;
use crate::rules::asm_groups;
use crate::{Block, Function, Inst, MemFlags, MemOperand, Operand, Pointee, Reg, RegFlags, RegOperand, Slot};
use crate::{Symbol, SymbolOperand, Traits};

/// Displays whatever its closure writes.
pub(super) struct Shown<F>(F);

pub(super) fn shown<F: Fn(&mut Formatter) -> fmt::Result>(write: F) -> Shown<F> {
    Shown(write)
}

impl<F: Fn(&mut Formatter) -> fmt::Result> Display for Shown<F> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        self.0(out)
    }
}

/// A global's or a symbol's name, in quotes if it needs them.
pub(super) fn quoted(name: &str) -> impl Display {
    shown(move |out| {
        let is_number = name.bytes().all(|byte| byte.is_ascii_digit());
        if is_word(name) && (is_number || !name.starts_with(|c: char| c.is_ascii_digit())) {
            return out.write_str(name);
        }
        out.write_char('"')?;
        for byte in name.bytes() {
            match byte {
                b' '..=b'~' if byte != b'"' && byte != b'\\' => out.write_char(byte.into())?,
                _ => write!(out, "\\{byte:02X}")?,
            }
        }
        out.write_char('"')
    })
}

/// These spell things as the file that the function was read from did, for messages.
impl Function {
    pub fn show_inst(&self, inst: Inst) -> impl Display {
        shown(move |out| Printer::for_message(self).inst(out, inst))
    }

    pub fn show_operand(&self, operand: &Operand) -> impl Display {
        shown(move |out| Printer::for_message(self).operand(out, operand))
    }

    pub fn show_reg(&self, reg: Reg) -> impl Display {
        shown(move |out| Printer::for_message(self).reg(out, reg))
    }

    pub fn show_block(&self, block: Block) -> impl Display {
        shown(move |out| write!(out, "%bb.{}", self.header.block_number(block)))
    }

    pub fn show_slot(&self, slot: Slot) -> impl Display {
        shown(move |out| match self.slots.get(slot) {
            Some(data) => write!(out, "%{}stack.{}", if data.is_fixed { "fixed-" } else { "" }, data.id),
            None => write!(out, "%{slot}"),
        })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Printer<'a> {
    pub function: &'a Function,
    /// A file numbers virtual registers by index, so that new ones cannot collide with the names of old ones.
    pub uses_names: bool,
}

impl<'a> Printer<'a> {
    fn for_message(function: &'a Function) -> Self {
        Printer { function, uses_names: true }
    }

    pub fn inst(self, out: &mut Formatter, inst: Inst) -> fmt::Result {
        let function = self.function;
        let (data, operands) = (&function[inst], function.operands(inst));
        let leading = operands.iter().map_while(Operand::reg).take_while(|reg| reg.is_def() && !reg.is_implicit());
        let def_count = leading.clone().count();
        for (index, def) in leading.enumerate() {
            self.register(out, def, RegFlags::DEF)?;
            if let Some(data) = def.reg.virt().and_then(|reg| function.vregs.get(reg)) {
                out.write_char(':')?;
                out.write_str(function.target[data.class].name)?;
            }
            out.write_str(if index + 1 < def_count { ", " } else { " = " })?;
        }
        for (name, _) in INST_FLAGS.iter().filter(|flag| data.flags.contains(flag.1)) {
            write!(out, "{name} ")?;
        }
        out.write_str(function.target[function.header.spelled(data.opcode)].name)?;
        let mut separator = " ";
        for (index, operand) in operands.iter().enumerate().skip(def_count) {
            out.write_str(std::mem::replace(&mut separator, ", "))?;
            match operand {
                Operand::Reg(reg) if function.has(inst, Traits::DEBUG) => self.register(out, reg, RegFlags::DEBUG)?,
                _ => self.operand(out, operand)?,
            }
            if function.is_inline_asm(inst) {
                self.asm_note(out, inst, index)?;
            }
        }
        if let Some(trailer) = data.trailer {
            write!(out, "{separator}{trailer}")?;
        }
        for (index, access) in function.memory(inst).iter().enumerate() {
            out.write_str(if index == 0 { " :: (" } else { ", (" })?;
            self.access(out, access)?;
            out.write_char(')')?;
        }
        Ok(())
    }

    /// llc does not take ties from the flags, and the comment tells a later reading which class a flag means.
    fn asm_note(self, out: &mut Formatter, inst: Inst, index: usize) -> fmt::Result {
        let function = self.function;
        if let Some(def) = function.operand_rule(inst, index).tied_to {
            return write!(out, "(tied-def {def})");
        }
        let Some((_, flag)) = asm_groups(function.operands(inst)).find(|group| group.0 == index) else { return Ok(()) };
        match (flag.register_kind(), flag.class_id().and_then(|id| function.asm_class(id))) {
            (Some(kind), Some(class)) => write!(out, " /* {kind}:{} */", function.target[class].name),
            _ => Ok(()),
        }
    }

    fn operand(self, out: &mut Formatter, operand: &Operand) -> fmt::Result {
        let function = self.function;
        match *operand {
            Operand::Reg(ref reg) => self.register(out, reg, RegFlags::empty()),
            Operand::Imm(value) => value.fmt(out),
            Operand::Block(block) => function.show_block(block).fmt(out),
            Operand::Stack(slot) => function.show_slot(slot).fmt(out),
            Operand::Symbol(ref symbol) => write_symbol(out, symbol),
            Operand::Mask(mask) => out.write_str(function.target[mask].name),
            Operand::SubReg(sub) => write!(out, "%subreg.{}", function.target[sub]),
            Operand::Text(text) => text.fmt(out),
        }
    }

    /// The `implied` flags go without saying.
    fn register(self, out: &mut Formatter, operand: &RegOperand, implied: RegFlags) -> fmt::Result {
        const MARKS: [(&str, RegFlags); 7] = [
            ("internal ", RegFlags::INTERNAL),
            ("dead ", RegFlags::DEAD),
            ("killed ", RegFlags::KILLED),
            ("undef ", RegFlags::UNDEF),
            ("early-clobber ", RegFlags::EARLY_CLOBBER),
            ("renamable ", RegFlags::RENAMABLE),
            ("debug-use ", RegFlags::DEBUG),
        ];
        let mut flags = operand.flags - implied;
        if operand.reg.phys().is_none() {
            flags -= RegFlags::RENAMABLE;
        }
        out.write_str(match (flags.contains(RegFlags::IMPLICIT), flags.contains(RegFlags::DEF)) {
            (true, true) => "implicit-def ",
            (true, false) => "implicit ",
            (false, true) => "def ",
            (false, false) => "",
        })?;
        MARKS.iter().filter(|mark| flags.contains(mark.1)).try_for_each(|mark| out.write_str(mark.0))?;
        self.reg(out, operand.reg)?;
        operand.sub.map_or(Ok(()), |sub| write!(out, ".{}", self.function.target[sub]))
    }

    pub fn reg(self, out: &mut Formatter, reg: Reg) -> fmt::Result {
        match reg {
            Reg::None => out.write_str("$noreg"),
            Reg::Phys(reg) => out.write_char('$').and_then(|()| out.write_str(self.function.target[reg].name)),
            Reg::Virt(reg) => match self.function.vregs.get(reg).and_then(|data| data.name).filter(|_| self.uses_names)
            {
                Some(name) => write!(out, "%{name}"),
                None => write!(out, "%{}", reg.index()),
            },
        }
    }

    fn access(self, out: &mut Formatter, access: &MemOperand) -> fmt::Result {
        const WORDS: [(&str, MemFlags); 6] = [
            ("volatile ", MemFlags::VOLATILE),
            ("dereferenceable ", MemFlags::DEREFERENCEABLE),
            ("invariant ", MemFlags::INVARIANT),
            ("load ", MemFlags::LOAD),
            ("store ", MemFlags::STORE),
            ("monotonic ", MemFlags::ATOMIC),
        ];
        if let Some(text) = access.text {
            return text.fmt(out);
        }
        WORDS.iter().filter(|word| access.flags.contains(word.1)).try_for_each(|word| out.write_str(word.0))?;
        match access.bytes {
            Some(bytes) => write!(out, "(s{})", 8 * u64::from(bytes))?,
            None => out.write_str("unknown-size")?,
        }
        let preposition = match (access.flags.contains(MemFlags::LOAD), access.flags.contains(MemFlags::STORE)) {
            (true, true) => "on",
            (true, false) => "from",
            (false, _) => "into",
        };
        match access.pointee {
            Pointee::Unknown => {}
            Pointee::Stack(slot) => write!(out, " {preposition} {}", self.function.show_slot(slot))?,
            Pointee::Arguments => write!(out, " {preposition} stack")?,
            Pointee::ReadOnly => write!(out, " {preposition} constant-pool")?,
            Pointee::Global(name) => write!(out, " {preposition} @{}", quoted(name.as_str()))?,
            Pointee::Value(name) if name.as_str().starts_with('`') => write!(out, " {preposition} {name}")?,
            Pointee::Value(name) => write!(out, " {preposition} %ir.{name}")?,
        }
        if access.pointee != Pointee::Unknown {
            write_offset(out, access.offset)?;
        }
        for (name, node) in [("tbaa", access.tbaa), ("alias.scope", access.scopes), ("noalias", access.noalias)] {
            node.map_or(Ok(()), |node| write!(out, ", !{name} !{node}"))?;
        }
        Ok(())
    }
}

fn write_symbol(out: &mut Formatter, operand: &SymbolOperand) -> fmt::Result {
    if let Some(flags) = operand.flags {
        write!(out, "target-flags({flags}) ")?;
    }
    match operand.symbol {
        Symbol::Global(name) => write!(out, "@{}", quoted(name.as_str()))?,
        Symbol::External(name) => write!(out, "&{}", quoted(name.as_str()))?,
        Symbol::Constant(index) => write!(out, "%const.{index}")?,
        Symbol::JumpTable(index) => write!(out, "%jump-table.{index}")?,
        Symbol::BlockAddress(text) => write!(out, "blockaddress({text})")?,
        Symbol::Label(name) => write!(out, "<mcsymbol {name}>")?,
    }
    write_offset(out, operand.offset.into())
}

fn write_offset(out: &mut Formatter, offset: i64) -> fmt::Result {
    match offset {
        0 => Ok(()),
        1.. => write!(out, " + {offset}"),
        _ => write!(out, " - {}", offset.unsigned_abs()),
    }
}
