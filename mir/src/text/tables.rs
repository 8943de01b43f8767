//! The tables of a function's document: registers, live-ins, stack objects, constants and jump tables.

use std::fmt::Write;

use super::cursor::Cursor;
use super::documents::Key;
use super::error::{Parsed, construct, duplicate, syntax, unknown};
use super::scope::Reader;
use super::yaml::{Node, Scalar};
use crate::{Block, Name, PoolConstant, Reg, SlotData, SlotKind};

impl<'a> Reader<'a> {
    pub(super) fn read_registers(&mut self, key: Key<'a>) -> Parsed<()> {
        if self.read_printed_registers(key).is_some() {
            return Ok(());
        }
        self.pending_hints.clear();
        for entry in &Node::parse(key)?.items {
            let (id, class) = (entry.require("id")?.number()?, entry.require("class")?);
            let hint = entry.get("preferred-register").map_or("", |hint| &hint.text);
            self.declare_register(id, &class.text, hint, class.offset)?;
        }
        Ok(())
    }

    /// This table is a third of a file, so its rows skip the YAML parser if they are laid out just as llc prints them.
    fn read_printed_registers(&mut self, key: Key<'a>) -> Option<()> {
        let mut cursor = Cursor::new(key.text, 0);
        cursor.take("registers:\n").then_some(())?;
        while !cursor.is_done() {
            cursor.take("  - { id: ").then_some(())?;
            let id = cursor.take_id().ok()?;
            cursor.take(", class: ").then_some(())?;
            let class = cursor.take_register_name();
            let mut hint = "";
            if !cursor.take(", preferred-register: ''") && cursor.take(", preferred-register: ") {
                (cursor.peek() == b'\'').then_some(())?;
                hint = cursor.take_quoted().ok()?.trim_matches('\'');
            }
            let endings = [", flags: [  ] }\n", " }\n", ", \n      flags: [  ] }\n"];
            endings.iter().any(|ending| cursor.take(ending)).then_some(())?;
            self.declare_register(id, class, hint, key.offset).ok()?;
        }
        Some(())
    }

    fn declare_register(&mut self, id: u32, class: &str, hint: &str, offset: usize) -> Parsed<()> {
        let reg = self.numbered_vreg(id);
        self.set_class(reg, class, offset)?;
        if !hint.is_empty() {
            // A hint may name a later register, which must not be numbered before its turn.
            self.pending_hints.push((reg, hint.to_owned(), offset));
        }
        Ok(())
    }

    pub(super) fn resolve_hints(&mut self) -> Parsed<()> {
        for (reg, hint, offset) in std::mem::take(&mut self.pending_hints) {
            let hint = self.table_register(&hint, offset)?;
            self.source.hints.extend((hint != Reg::None).then_some((reg, hint)));
        }
        self.source.hints.sort_unstable();
        self.source.hints.dedup_by_key(|hint| hint.0);
        Ok(())
    }

    pub(super) fn read_live_ins(&mut self, key: Key<'a>) -> Parsed<()> {
        for entry in &Node::parse(key)?.items {
            let name = entry.require("reg")?;
            let Reg::Phys(reg) = self.table_register(&name.text, name.offset)? else {
                return syntax(name.offset, "expected a physical register");
            };
            let copy = entry.get("virtual-reg").map(|copy| self.table_register(&copy.text, copy.offset)).transpose()?;
            self.source.live_ins.push((reg, copy.and_then(Reg::virt)));
        }
        Ok(())
    }

    pub(super) fn read_slots(&mut self, key: Key<'a>, is_fixed: bool) -> Parsed<()> {
        let table = Node::parse(key)?;
        let rows = table.items.iter().map(|entry| Ok((slot_row(entry, is_fixed)?, entry)));
        let mut rows = rows.collect::<Parsed<Vec<_>>>()?;
        rows.sort_by_key(|row| row.0.id);
        for (data, entry) in rows {
            self.function.has_prologue |= entry.get("callee-saved-register").is_some();
            let id = data.id;
            if self.slots.insert((is_fixed, id), self.function.slots.push(data)).is_some() {
                return duplicate(entry.offset, "stack object", id);
            }
        }
        Ok(())
    }

    pub(super) fn read_constants(&mut self, key: Key<'a>) -> Parsed<()> {
        for entry in &Node::parse(key)?.items {
            if entry.get("isTargetSpecific").is_some_and(Node::is_true) {
                return construct(entry.offset, "a target-specific constant");
            }
            let id = entry.require("id")?.number()?;
            if self.constants.insert(id, self.function.constants.len() as u32).is_some() {
                return duplicate(entry.offset, "constant", id);
            }
            let value = Name::new(&entry.require("value")?.text);
            self.function.constants.push(PoolConstant { value, alignment: alignment(entry)? });
        }
        Ok(())
    }

    pub(super) fn read_jump_tables(&mut self, key: Key<'a>) -> Parsed<()> {
        let tables = Node::parse(key)?;
        self.function.jump_tables.kind = tables.get("kind").map(|kind| Name::new(&kind.text));
        for entry in tables.get("entries").map_or(&[][..], |entries| &entries.items) {
            let id = entry.require("id")?.number()?;
            if self.jump_tables.insert(id, self.function.jump_tables.tables.len() as u32).is_some() {
                return duplicate(entry.offset, "jump table", id);
            }
            let mut blocks = Vec::new();
            for block in entry.get("blocks").map_or(&[][..], |blocks| &blocks.items) {
                let mut cursor = Cursor::new(&block.text, 0);
                let Some(Ok(number)) = cursor.take("%bb.").then(|| cursor.take_id()) else {
                    return unknown(block.offset, "block", &block.text);
                };
                self.block_uses.push((number, block.offset));
                blocks.push(Block::from_u32(number));
            }
            self.function.jump_tables.tables.push(blocks);
        }
        Ok(())
    }
}

fn alignment(entry: &Node) -> Parsed<u64> {
    match entry.number_or("alignment", 1u64)?.max(1) {
        alignment if alignment.is_power_of_two() => Ok(alignment),
        alignment => syntax(entry.offset, format!("the alignment {alignment} is not a power of two")),
    }
}

fn slot_row(entry: &Node, is_fixed: bool) -> Parsed<SlotData> {
    let kind = match entry.get("type").map_or("default", |kind| &kind.text) {
        "default" => SlotKind::Object,
        "spill-slot" => SlotKind::Spill,
        "variable-sized" => SlotKind::VariableSized,
        other => return unknown(entry.offset, "type of stack object", other),
    };
    let mut other_keys = String::new();
    for (key, value) in entry.entries() {
        let is_field = ["id", "name", "type", "offset", "size", "alignment", "isImmutable"].contains(&key);
        let is_default =
            matches!((key, &*value.text), (_, "") | ("stack-id", "default") | ("callee-saved-restored", "true"));
        if !is_field && !is_default {
            let separator = if other_keys.is_empty() { "" } else { ", " };
            let _ = write!(other_keys, "{separator}{}: {}", Scalar(key), Scalar(&value.text));
        }
    }
    Ok(SlotData {
        id: entry.require("id")?.number()?,
        kind,
        size: entry.number_or("size", 0)?,
        alignment: alignment(entry)?,
        offset: entry.number_or("offset", 0)?,
        is_fixed,
        is_immutable: entry.get("isImmutable").is_some_and(Node::is_true),
        is_removed: false,
        name: entry.get("name").map(|name| Name::new(&name.text)),
        other_keys: (!other_keys.is_empty()).then(|| Name::new(&other_keys)),
    })
}
