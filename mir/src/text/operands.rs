//! The operands of an instruction.

use cranelift_entity::EntityRef;

use super::cursor::Cursor;
use super::error::{ParseErrorKind, Parsed, construct, excerpt, mistake, syntax, unknown};

use super::scope::{GLOBAL_ISEL, Reader};
use crate::rules::AsmFlag;
use crate::{Name, Opcode, Operand, Reg, RegFlags, RegOperand, SubReg, Symbol, SymbolOperand};

/// Operands are numbered in 16 bits. A PHI has two for each predecessor.
const MAX_PHI_OPERANDS: usize = u16::MAX as usize;
/// The operands of other instructions are compared in pairs. Assembly that clobbers every register has about 300.
pub(super) const MAX_OPERANDS: usize = 1024;

/// The words that start an operand which is kept as text.
const TEXT_OPERANDS: [&str; 16] = [
    "half",
    "bfloat",
    "float",
    "double",
    "x86_fp80",
    "fp128",
    "ppc_fp128",
    "intrinsic",
    "intpred",
    "floatpred",
    "shufflemask",
    "dbg-instr-ref",
    "target-index",
    "liveout",
    "lanemask",
    "distinct",
];

const TRAILERS: [&str; 9] = [
    "debug-location",
    "debug-instr-number",
    "pre-instr-symbol",
    "post-instr-symbol",
    "heap-alloc-marker",
    "pcsections",
    "mmra",
    "cfi-type",
    "deactivation-symbol",
];

#[inline]
pub(super) fn register_flag(word: &str) -> Option<RegFlags> {
    Some(match word {
        "killed" => RegFlags::KILLED,
        "renamable" => RegFlags::RENAMABLE,
        "implicit" => RegFlags::IMPLICIT,
        "implicit-def" => RegFlags::IMPLICIT | RegFlags::DEF,
        "dead" => RegFlags::DEAD,
        "undef" => RegFlags::UNDEF,
        "def" => RegFlags::DEF,
        "early-clobber" => RegFlags::EARLY_CLOBBER,
        "internal" => RegFlags::INTERNAL,
        "debug-use" => RegFlags::DEBUG,
        _ => return None,
    })
}

#[inline]
fn ends_operands(cursor: &Cursor) -> bool {
    matches!(cursor.peek(), b'\n' | b':' | b'{' | b'}')
}

fn starts_trailer(mut cursor: Cursor) -> bool {
    TRAILERS.contains(&cursor.word())
}

impl<'a> Reader<'a> {
    /// Reads the operands after the opcode, and returns the trailer.
    pub(super) fn operand_list(&mut self, cursor: &mut Cursor<'a>, opcode: Opcode) -> Parsed<Option<Name>> {
        let data = &self.function.target[opcode];
        let is_asm = matches!(opcode, Opcode::INLINEASM | Opcode::INLINEASM_BR);
        let limit = if opcode == Opcode::PHI { MAX_PHI_OPERANDS } else { MAX_OPERANDS };
        let mut trailer = None;
        if data.name == "CFI_INSTRUCTION" {
            self.directive(cursor)?;
        }
        while !ends_operands(cursor) {
            let start = cursor.at;
            if self.operands.len() >= limit {
                return mistake(start, ParseErrorKind::Limit(format!("an instruction has over {limit} operands")));
            }
            if !self.operand(cursor)? {
                while cursor.balanced().map(|_| cursor.eat(","))? {}
                let text = cursor.since(start);
                trailer = Some(Name::new(text.split(" ;").next().unwrap_or(text).trim_end_matches([' ', '\t', ','])));
                break;
            }
            if is_asm {
                self.note_asm_class(cursor.since(start));
            }
            if !cursor.eat(",") {
                break;
            }
        }
        if data.traits.contains(crate::Traits::DEBUG) {
            let uses = self.operands.iter_mut().filter_map(Operand::reg_mut).filter(|operand| !operand.is_def());
            uses.for_each(|operand| operand.flags |= RegFlags::DEBUG);
        }
        Ok(trailer)
    }

    /// A CFI directive is one operand, although it has commas.
    fn directive(&mut self, cursor: &mut Cursor<'a>) -> Parsed<()> {
        let mut parts = vec![cursor.balanced()?];
        while cursor.eat(",") && !starts_trailer(*cursor) {
            parts.push(cursor.balanced()?);
        }
        self.operands.push(Operand::Text(Name::new(&parts.join(", "))));
        Ok(())
    }

    /// Learns from a flag's comment, as in `2359306 /* regdef:FPR64 */`, which class its number stands for.
    fn note_asm_class(&mut self, spelled: &str) {
        let Some(&Operand::Imm(flag)) = self.operands.last() else { return };
        let name = spelled.split_once(':').and_then(|(_, rest)| rest.split_whitespace().next());
        let class = name.and_then(|name| self.function.target.class(&name.to_ascii_lowercase()));
        if let (Some(id), Some(class)) = (AsmFlag(flag as u32).class_id(), class)
            && !self.source.asm_classes.iter().any(|known| known.0 == id)
        {
            self.source.asm_classes.push((id, class));
        }
    }

    /// Reads one operand. `false` if the trailer starts here instead.
    #[inline]
    fn operand(&mut self, cursor: &mut Cursor<'a>) -> Parsed<bool> {
        let operand = match cursor.peek() {
            b'%' if !cursor.peek_at(1).is_ascii_digit() => match self.percent_operand(cursor)? {
                Some(operand) => operand,
                None => return self.register(cursor, RegFlags::empty()).map(|()| true),
            },
            b'%' | b'$' | b'_' => return self.register(cursor, RegFlags::empty()).map(|()| true),
            b'0'..=b'9' | b'-' => Operand::Imm(cursor.integer()?),
            b'!' => Operand::Text(Name::new(cursor.balanced()?)),
            b'@' | b'&' | b'<' => self.symbol(cursor, None)?,
            _ => {
                let before = *cursor;
                let word = cursor.word();
                if let Some(flag) = register_flag(word) {
                    return self.register(cursor, flag).map(|()| true);
                }
                if TRAILERS.contains(&word) {
                    *cursor = before;
                    return Ok(false);
                }
                self.word_operand(cursor, before, word)?
            }
        };
        self.operands.push(operand);
        Ok(true)
    }

    #[inline]
    pub(super) fn register(&mut self, cursor: &mut Cursor<'a>, mut flags: RegFlags) -> Parsed<()> {
        while cursor.peek().is_ascii_lowercase() {
            let before = *cursor;
            flags |= register_flag(cursor.word()).map_or_else(|| before.expected("a register"), Ok)?;
        }
        let offset = cursor.at;
        let reg = if cursor.take("%") {
            Reg::Virt(self.take_vreg(cursor)?)
        } else if cursor.take("$") {
            self.physical(cursor.take_register_name(), offset)?.map_or(Reg::None, Reg::Phys)
        } else if cursor.take("_") {
            Reg::None
        } else {
            return cursor.expected("a register");
        };
        cursor.skip_spaces();
        let sub = if cursor.eat(".") { Some(self.sub_register(cursor)?) } else { None };
        if let Reg::Virt(reg) = reg {
            if cursor.peek() == b':' && cursor.peek_at(1) != b':' && cursor.eat(":") {
                let (offset, class) = (cursor.at, cursor.word());
                self.set_class(reg, class, offset)?;
            }
            let mention = &mut self.mentions[reg.index()];
            if mention.first_use == 0 {
                mention.first_use = offset as u32;
            }
            if flags.contains(RegFlags::DEF) {
                mention.defs = mention.defs.saturating_add(1 + u8::from(sub.is_some()));
            }
        } else if sub.is_some() {
            return syntax(offset, "only a virtual register takes a sub-register index");
        }
        if cursor.peek() == b'(' {
            self.tie_or_type(cursor, reg)?;
        }
        self.operands.push(Operand::Reg(RegOperand { reg, sub, flags }));
        Ok(())
    }

    fn tie_or_type(&mut self, cursor: &mut Cursor<'a>, reg: Reg) -> Parsed<()> {
        let offset = cursor.at;
        match cursor.parenthesized()?.strip_prefix("tied-def") {
            Some(def) => self.ties.push((self.operands.len(), def.trim().parse().unwrap_or(u32::MAX), offset)),
            // A type means nothing once the register has a class.
            None if reg.virt().is_some_and(|reg| self.mentions[reg.index()].has_class) => {}
            None => return construct(offset, GLOBAL_ISEL),
        }
        Ok(())
    }

    fn sub_register(&self, cursor: &mut Cursor<'a>) -> Parsed<SubReg> {
        let (offset, name) = (cursor.at, cursor.word());
        self.function.target.sub_register(name).map_or_else(|| unknown(offset, "sub-register index", name), Ok)
    }

    /// `None` for a named virtual register.
    fn percent_operand(&mut self, cursor: &mut Cursor<'a>) -> Parsed<Option<Operand>> {
        Ok(Some(if cursor.take("%bb.") {
            Operand::Block(self.block_use(cursor)?)
        } else if let Some(slot) = self.slot(cursor)? {
            Operand::Stack(slot)
        } else if cursor.take("%subreg.") {
            Operand::SubReg(self.sub_register(cursor)?)
        } else if cursor.looks_at("%const.") || cursor.looks_at("%jump-table.") {
            self.symbol(cursor, None)?
        } else {
            return Ok(None);
        }))
    }

    /// An operand that starts with `word`, which was taken at `before`.
    fn word_operand(&mut self, cursor: &mut Cursor<'a>, before: Cursor<'a>, word: &str) -> Parsed<Operand> {
        let target = self.function.target;
        if word == "target-flags" {
            let flags = cursor.parenthesized()?;
            let flags = match flags.contains(',') {
                true => Name::new(&flags.split(',').map(str::trim).collect::<Vec<_>>().join(", ")),
                false => Name::new(flags),
            };
            if cursor.looks_at("%bb.") || cursor.looks_at("%stack.") || cursor.peek() == b'$' {
                return construct(before.at, "target flags on an operand that is not a symbol");
            }
            if !matches!(cursor.peek(), b'0'..=b'9' | b'-') {
                return self.symbol(cursor, Some(flags));
            }
            return Ok(Operand::Text(Name::new(&format!("target-flags({flags}) {}", cursor.integer()?))));
        }
        if let Some(mask) = target.mask(word) {
            return Ok(Operand::Mask(mask));
        }
        *cursor = before;
        let is_typed_integer = word.strip_prefix(['i', 's', 'p']).is_some_and(|bits| bits.parse::<u32>().is_ok());
        match word {
            "blockaddress" => self.symbol(cursor, None),
            "CustomRegMask" => construct(cursor.at, "a custom register mask"),
            _ if word.starts_with("csr_") => construct(cursor.at, format!("the unknown mask `{}`", excerpt(word))),
            _ if is_typed_integer || TEXT_OPERANDS.contains(&word) => Ok(Operand::Text(Name::new(cursor.balanced()?))),
            _ => cursor.expected("an operand"),
        }
    }

    fn symbol(&mut self, cursor: &mut Cursor<'a>, flags: Option<Name>) -> Parsed<Operand> {
        let start = cursor.at;
        let symbol = if cursor.take("@") {
            Symbol::Global(Name::new(&cursor.name()?))
        } else if cursor.take("&") {
            Symbol::External(Name::new(&cursor.name()?))
        } else if cursor.take("%const.") {
            let index = self.constants.get(&cursor.named_id()?.0).copied();
            Symbol::Constant(index.map_or_else(|| unknown(start, "constant", cursor.since(start).trim_end()), Ok)?)
        } else if cursor.take("%jump-table.") {
            let index = self.jump_tables.get(&cursor.named_id()?.0).copied();
            Symbol::JumpTable(index.map_or_else(|| unknown(start, "jump table", cursor.since(start).trim_end()), Ok)?)
        } else if cursor.eat("blockaddress") {
            Symbol::BlockAddress(Name::new(cursor.parenthesized()?))
        } else if cursor.eat("<mcsymbol") {
            let name = Name::new(cursor.balanced()?);
            cursor.expect(">")?;
            Symbol::Label(name)
        } else {
            return cursor.expected("a symbol");
        };
        match i32::try_from(cursor.offset()?) {
            Ok(offset) => Ok(Operand::Symbol(SymbolOperand { symbol, offset, flags })),
            Err(_) => construct(start, "a symbol's offset of more than 32 bits"),
        }
    }
}
