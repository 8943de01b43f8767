//! A function's `body`: labels, the lists that follow them, and instructions.

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;

use super::cursor::Cursor;
use super::documents::Key;
use super::error::{Parsed, construct, duplicate, excerpt, syntax, unknown};
use super::operands::{MAX_OPERANDS, register_flag};
use super::renamed;
use super::scope::{GLOBAL_ISEL, Reader};
use crate::{Block, BlockData, Function, Inst, InstFlags, Name, Opcode, Operand, RegFlags, Successor, Traits};

/// In the order in which llc prints them.
pub(super) const INST_FLAGS: [(&str, InstFlags); 21] = [
    ("frame-setup", InstFlags::FRAME_SETUP),
    ("frame-destroy", InstFlags::FRAME_DESTROY),
    ("nnan", InstFlags::NNAN),
    ("ninf", InstFlags::NINF),
    ("nsz", InstFlags::NSZ),
    ("arcp", InstFlags::ARCP),
    ("contract", InstFlags::CONTRACT),
    ("afn", InstFlags::AFN),
    ("reassoc", InstFlags::REASSOC),
    ("nuw", InstFlags::NUW),
    ("nsw", InstFlags::NSW),
    ("exact", InstFlags::EXACT),
    ("nofpexcept", InstFlags::NOFPEXCEPT),
    ("nomerge", InstFlags::NOMERGE),
    ("unpredictable", InstFlags::UNPREDICTABLE),
    ("noconvergent", InstFlags::NOCONVERGENT),
    ("nneg", InstFlags::NNEG),
    ("disjoint", InstFlags::DISJOINT),
    ("nusw", InstFlags::NUSW),
    ("samesign", InstFlags::SAMESIGN),
    ("inbounds", InstFlags::INBOUNDS),
];

const CERTAIN: u64 = 1 << 31;

impl<'a> Reader<'a> {
    pub(super) fn read_body(&mut self, file: &'a str, key: Key<'a>) -> Parsed<()> {
        let mut cursor = Cursor::new(&file[..key.end()], key.end() - key.value().len());
        cursor.skip_spaces();
        if cursor.peek() != b'|' {
            return match key.value().trim() {
                "" | "''" | "\"\"" => Ok(()),
                _ => cursor.expected("`|` and then the blocks"),
            };
        }
        cursor.skip_line();
        self.function.reserve(key.text.len() / 48);
        let (mut line, mut block, mut in_bundle) = (key.line, None, false);
        let mut has_successors = Vec::new();
        while !cursor.is_done() {
            match (cursor.peek(), block) {
                (b'\n', _) => {
                    line += 1;
                    cursor.at += 1;
                    cursor.skip_spaces();
                }
                (b'#', _) => cursor.skip_line(),
                (b'b', _) if !in_bundle && cursor.looks_at("bb.") => {
                    block = Some(self.label(&mut cursor, line)?);
                    has_successors.push(false);
                }
                (_, None) => return cursor.expected("a block's label, such as `bb.0:`"),
                (b's', Some(block)) if cursor.eat("successors") => {
                    self.successors(&mut cursor, block)?;
                    has_successors[block.index()] = true;
                }
                (b'l', Some(block)) if cursor.eat("liveins") => self.block_live_ins(&mut cursor, block)?,
                (b'}', _) if in_bundle => in_bundle = !cursor.eat("}"),
                (_, Some(block)) => {
                    let inst = self.instruction(&mut cursor)?;
                    self.function[inst].line = line;
                    self.function[inst].flags.set(InstFlags::BUNDLED, in_bundle);
                    self.function[block].insts.push(inst);
                    match cursor.peek() {
                        b'\n' => {}
                        b'}' if in_bundle => {}
                        b'{' if !in_bundle => in_bundle = cursor.eat("{"),
                        _ => return cursor.expected("`,` or the end of the instruction"),
                    }
                }
            }
        }
        if in_bundle {
            return syntax(key.end().saturating_sub(1), "a bundle is never closed");
        }
        self.resolve_blocks()?;
        complete_successors(&mut self.function, &has_successors);
        Ok(())
    }

    fn label(&mut self, cursor: &mut Cursor<'a>, line: u32) -> Parsed<Block> {
        let offset = cursor.at;
        cursor.take("bb.");
        let (number, name) = cursor.named_id()?;
        let mut data = BlockData { name: name.map(Name::new), line, ..BlockData::default() };
        if cursor.peek() == b'(' {
            let attributes = cursor.parenthesized()?;
            data.attributes = Some(Name::new(attributes));
            let mut ir_block = name;
            for attribute in attributes.split(',').map(str::trim) {
                match attribute.strip_prefix("ir-block-address-taken") {
                    Some(taken) => data.address_taken = Some(Name::new(taken.trim())),
                    None if attribute.starts_with("%ir-block.") => ir_block = attribute.strip_prefix("%ir-block."),
                    // Up to LLVM 15 the attribute does not name the IR block.
                    None if attribute == "address-taken" => {
                        data.address_taken = ir_block.map(|name| Name::new(&format!("%ir-block.{name}")))
                    }
                    None => data.is_landing_pad |= attribute == "landing-pad",
                }
            }
        }
        cursor.expect(":")?;
        self.labels.push((number, offset));
        let block = self.function.blocks.push(data);
        self.function.layout.push(block);
        Ok(block)
    }

    fn successors(&mut self, cursor: &mut Cursor<'a>, block: Block) -> Parsed<()> {
        cursor.expect(":")?;
        while cursor.peek() != b'\n' {
            if !cursor.take("%bb.") {
                return cursor.expected("a block");
            }
            let mut successor = Successor { block: self.block_use(cursor)?, probability: None };
            if cursor.eat("(") {
                let (offset, word) = (cursor.at, cursor.word());
                let number = word.strip_prefix("0x").map_or_else(|| word.parse(), |hex| u32::from_str_radix(hex, 16));
                successor.probability = Some(number.or_else(|_| syntax(offset, "expected a 32-bit probability"))?);
                cursor.expect(")")?;
            }
            self.function[block].successors.push(successor);
            if cursor.peek() != b'\n' {
                cursor.expect(",")?;
            }
        }
        Ok(())
    }

    fn block_live_ins(&mut self, cursor: &mut Cursor<'a>, block: Block) -> Parsed<()> {
        cursor.expect(":")?;
        while cursor.peek() != b'\n' {
            let offset = cursor.at;
            if !cursor.take("$") {
                return cursor.expected("a physical register");
            }
            let reg = self.physical(cursor.word(), offset)?;
            self.function[block].live_ins.extend(reg);
            // A lane mask is dropped: that all of the register may be live is still true.
            if cursor.eat(":") {
                cursor.word();
            }
            if cursor.peek() != b'\n' {
                cursor.expect(",")?;
            }
        }
        Ok(())
    }

    fn instruction(&mut self, cursor: &mut Cursor<'a>) -> Parsed<Inst> {
        self.operands.clear();
        self.memory.clear();
        self.ties.clear();
        let mut ahead = *cursor;
        let starts_with_def = matches!(cursor.peek(), b'%' | b'$' | b'_')
            || cursor.peek().is_ascii_lowercase() && register_flag(ahead.word()).is_some();
        if starts_with_def {
            self.register(cursor, RegFlags::DEF)?;
            while self.operands.len() < MAX_OPERANDS && cursor.eat(",") {
                self.register(cursor, RegFlags::DEF)?;
            }
            cursor.expect("=")?;
        }
        let (flags, mut opcode) = self.flags_and_opcode(cursor)?;
        if let Some(current) = renamed::opcode(&self.function, opcode, self.operands.first()) {
            self.source.old_opcode = Some((current, opcode));
            opcode = current;
        }
        let trailer = self.operand_list(cursor, opcode)?;
        if cursor.eat("::") {
            self.memory_operand(cursor)?;
            while cursor.eat(",") && cursor.peek() != b'\n' {
                self.memory_operand(cursor)?;
            }
        }
        let inst = self.function.new_inst(opcode, &self.operands, &self.memory);
        self.function[inst].flags = flags;
        self.function[inst].trailer = trailer;
        self.function.has_prologue |= flags.contains(InstFlags::FRAME_SETUP);
        for &(index, def, offset) in &self.ties {
            if self.function.operand_rule(inst, index).tied_to.map(u32::from) != Some(def) {
                return construct(offset, format!("a `tied-def` on {}", self.function.opcode(inst).name));
            }
        }
        Ok(inst)
    }

    fn flags_and_opcode(&self, cursor: &mut Cursor<'a>) -> Parsed<(InstFlags, Opcode)> {
        let target = self.function.target;
        let mut flags = InstFlags::empty();
        loop {
            if !cursor.peek().is_ascii_alphabetic() {
                return cursor.expected("an instruction");
            }
            let (offset, word) = (cursor.at, cursor.word());
            if word.starts_with("G_") {
                return construct(offset, GLOBAL_ISEL);
            }
            if let Some(opcode) = target.opcode(word) {
                return Ok((flags, opcode));
            }
            if let Some(&(_, flag)) = INST_FLAGS.iter().find(|flag| flag.0 == word) {
                flags |= flag;
            } else if word.bytes().any(|byte| byte.is_ascii_uppercase()) {
                return construct(offset, format!("the unknown opcode `{}`", excerpt(word)));
            } else {
                return unknown(offset, "opcode or flag", word);
            }
        }
    }

    /// Turns the numbers that stand in for blocks into indices.
    fn resolve_blocks(&mut self) -> Parsed<()> {
        let is_dense = self.labels.iter().enumerate().all(|(index, label)| label.0 as usize == index);
        if is_dense && self.block_uses.iter().all(|used| (used.0 as usize) < self.labels.len()) {
            return Ok(());
        }
        let mut blocks = FxHashMap::default();
        for (index, &(number, offset)) in self.labels.iter().enumerate() {
            if blocks.insert(number, Block::new(index)).is_some() {
                return duplicate(offset, "block", format_args!("bb.{number}"));
            }
        }
        if let Some(&(number, offset)) = self.block_uses.iter().find(|used| !blocks.contains_key(&used.0)) {
            return unknown(offset, "block", format_args!("%bb.{number}"));
        }
        let resolve = |block: &mut Block| *block = blocks[&block.as_u32()];
        self.function.jump_tables.tables.iter_mut().flatten().for_each(resolve);
        for data in self.function.blocks.values_mut() {
            data.successors.iter_mut().for_each(|successor| resolve(&mut successor.block));
        }
        for inst in (0..self.function.inst_capacity()).map(Inst::new) {
            for operand in self.function.operands_mut(inst) {
                if let Operand::Block(block) = operand {
                    resolve(block);
                }
            }
        }
        self.source.block_numbers = self.labels.iter().map(|label| label.0).collect();
        self.source.highest_block_number = self.labels.iter().map(|label| label.0).max().unwrap_or(0);
        Ok(())
    }
}

/// Infers the lists that the text leaves out, and scales the weights of the others.
fn complete_successors(function: &mut Function, is_given: &[bool]) {
    let mut listed_by = vec![usize::MAX; is_given.len()];
    for (index, &given) in is_given.iter().enumerate() {
        let block = Block::new(index);
        if given {
            scale_probabilities(&mut function[block].successors);
            continue;
        }
        let insts = function[block].insts.iter().filter(|&&inst| function[inst].opcode != Opcode::PHI);
        let named = insts.flat_map(|&inst| function.operands(inst)).filter_map(Operand::block);
        let next = (index + 1 < is_given.len() && !ends_in_barrier(function, block)).then(|| Block::new(index + 1));
        let distinct = named.chain(next).filter(|to| std::mem::replace(&mut listed_by[to.index()], index) != index);
        function[block].successors = distinct.map(|block| Successor { block, probability: None }).collect();
    }
}

/// Whether the last instruction, or one in the last bundle, is a barrier.
pub(super) fn ends_in_barrier(function: &Function, block: Block) -> bool {
    for &inst in function[block].insts.iter().rev().filter(|&&inst| !function.has(inst, Traits::DEBUG)) {
        if function.has(inst, Traits::BARRIER) {
            return true;
        }
        if !function[inst].flags.contains(InstFlags::BUNDLED) {
            break;
        }
    }
    false
}

fn scale_probabilities(successors: &mut [Successor]) {
    let weight = |successor: &Successor| u64::from(successor.probability.unwrap_or(0));
    let total: u64 = successors.iter().map(weight).sum();
    // llc's own probabilities miss the total by rounding, and stay as they are.
    let is_scaled = total.abs_diff(CERTAIN) <= successors.len() as u64;
    for successor in successors {
        let scaled = (weight(successor) * CERTAIN).checked_div(if is_scaled { CERTAIN } else { total });
        successor.probability = scaled.map(|scaled| scaled as u32);
    }
}
