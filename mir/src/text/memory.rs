//! Memory operands, such as `(dereferenceable load (s32) from %ir.p + 4, !tbaa !3)`.

use super::cursor::Cursor;
use super::error::Parsed;
use super::scope::Reader;
use crate::{MemFlags, MemOperand, Name, Pointee};

impl<'a> Reader<'a> {
    pub(super) fn memory_operand(&mut self, cursor: &mut Cursor<'a>) -> Parsed<()> {
        cursor.expect("(")?;
        let start = cursor.at;
        let mut access = MemOperand { flags: flags(cursor)?, ..MemOperand::default() };
        access.bytes = self.size(cursor)?;
        if cursor.eat("from") || cursor.eat("into") || cursor.eat("on") {
            access.pointee = self.pointee(cursor)?;
            access.offset = cursor.offset()?;
        }
        while cursor.eat(",") {
            let field = if cursor.eat("!tbaa") {
                Some(&mut access.tbaa)
            } else if cursor.eat("!alias.scope") {
                Some(&mut access.scopes)
            } else if cursor.looks_at("!noalias ") && cursor.eat("!noalias") {
                Some(&mut access.noalias)
            } else {
                None
            };
            let value = cursor.balanced()?;
            if let Some(field) = field {
                *field = value.strip_prefix('!').and_then(|number| number.parse().ok());
            }
        }
        access.text = Some(Name::new(cursor.since(start).trim_end()));
        self.memory.push(access);
        cursor.expect(")")
    }

    /// A type in parentheses, `unknown-size`, or a number of bytes as LLVM 12 printed it.
    fn size(&self, cursor: &mut Cursor<'a>) -> Parsed<Option<u32>> {
        if cursor.peek().is_ascii_digit() {
            return Ok(cursor.integer()?.try_into().ok());
        }
        if cursor.eat("unknown-size") {
            return Ok(None);
        }
        let spelled = cursor.parenthesized()?;
        let (count, element) = match spelled.strip_prefix('<').and_then(|vector| vector.split_once('x')) {
            Some((count, element)) => (count.trim().parse().ok(), element.trim_matches([' ', '>'])),
            None => (Some(1u32), spelled),
        };
        let bits = match element.split_at_checked(1) {
            Some(("p", _)) => Some(self.function.target.pointer_bits.into()),
            Some((_, bits)) => bits.parse::<u32>().ok(),
            None => return cursor.expected("a type"),
        };
        Ok(count.zip(bits).and_then(|(count, bits)| count.checked_mul(bits)).map(|bits| bits.div_ceil(8)))
    }

    fn pointee(&self, cursor: &mut Cursor<'a>) -> Parsed<Pointee> {
        if cursor.take("%ir.") {
            return Ok(Pointee::Value(Name::new(cursor.spelled_name()?)));
        }
        if let Some(slot) = self.slot(cursor)? {
            return Ok(Pointee::Stack(slot));
        }
        if cursor.take("@") {
            return Ok(Pointee::Global(Name::new(&cursor.name()?)));
        }
        if cursor.peek() == b'`' {
            let expression = Name::new(cursor.take_quoted()?);
            cursor.skip_spaces();
            return Ok(Pointee::Value(expression));
        }
        let before = *cursor;
        match cursor.word() {
            "stack" => Ok(Pointee::Arguments),
            "got" | "constant-pool" | "jump-table" => Ok(Pointee::ReadOnly),
            "call-entry" if cursor.take("@") || cursor.take("&") => cursor.spelled_name().map(|_| Pointee::ReadOnly),
            "custom" => cursor.spelled_name().map(|_| Pointee::Unknown),
            "unknown-address" => Ok(Pointee::Unknown),
            _ => before.expected("what is accessed"),
        }
    }
}

/// The words before the size.
fn flags(cursor: &mut Cursor) -> Parsed<MemFlags> {
    let mut flags = MemFlags::empty();
    while !matches!(cursor.peek(), b'(' | b'0'..=b'9') && !cursor.looks_at("unknown-size") {
        // A target's own flag.
        if cursor.peek() == b'"' {
            cursor.spelled_name()?;
            continue;
        }
        let before = *cursor;
        flags |= match cursor.word() {
            "load" => MemFlags::LOAD,
            "store" => MemFlags::STORE,
            "dereferenceable" => MemFlags::DEREFERENCEABLE,
            "invariant" => MemFlags::INVARIANT,
            "volatile" => MemFlags::VOLATILE,
            "unordered" | "monotonic" | "acquire" | "release" | "acq_rel" | "seq_cst" => MemFlags::ATOMIC,
            "non-temporal" => MemFlags::empty(),
            "syncscope" => cursor.parenthesized().map(|_| MemFlags::empty())?,
            _ => return before.expected("`load`, `store` or a size"),
        };
    }
    if flags.intersects(MemFlags::LOAD | MemFlags::STORE) { Ok(flags) } else { cursor.expected("`load` or `store`") }
}
