//! Reads the words of one table row, which may come in any order:
//!
//! ```text
//! FAMILY OPERATOR WIDTH OPTION... to=WIDTH imm=SET,SET... latency=CYCLES !CAVEAT +TRAIT -TRAIT
//! ```
//!
//! `imm=` has one set for each operand that has no register class, with `_` for a block or a symbol. A row without a
//! family leaves the opcode as it is, but for its latency and traits.

use super::family::Options;
use super::{Addressing, Caveats, Family, Immediates, Model, Role};
use crate::Opcode;
use crate::lower::Operator;
use crate::target::{OperandKind, Signature, TableError, Target, Traits};

pub(crate) fn apply_row(target: &mut Target, opcode: Opcode, row: &str) -> Result<(), TableError> {
    let data = &mut target.opcodes[opcode];
    let mut parameters = Parameters::default();
    for word in row.split_ascii_whitespace() {
        match word.as_bytes()[0] {
            b'+' => data.traits.insert(Traits::parse(&word[1..])?),
            b'-' => data.traits.remove(Traits::parse(&word[1..])?),
            _ => match word.strip_prefix("latency=") {
                Some(cycles) => data.latency = cycles.parse().map_err(|_| unknown(cycles, "a latency of 0 to 255"))?,
                None => parameters.add(word)?,
            },
        }
    }
    if let Some(model) = parameters.into_model(data.signature, target.pointer_bits)? {
        data.model = Some(Box::leak(Box::new(model)));
    }
    Ok(())
}

#[derive(Default)]
struct Parameters<'a> {
    first_word: Option<&'a str>,
    family: Option<&'static Family>,
    operator: Option<Operator>,
    width: Option<u16>,
    extended_width: Option<u16>,
    options: Options,
    caveats: Caveats,
    immediates: &'a str,
}

impl<'a> Parameters<'a> {
    fn add(&mut self, word: &'a str) -> Result<(), TableError> {
        self.first_word.get_or_insert(word);
        if word.starts_with(|first: char| first.is_ascii_digit()) {
            self.width = Some(width_named(word)?);
        } else if let Some(sets) = word.strip_prefix("imm=") {
            self.immediates = sets;
        } else if let Some(width) = word.strip_prefix("to=") {
            self.extended_width = Some(width_named(width)?);
        } else if let Some(caveat) = word.strip_prefix('!') {
            self.caveats |= caveat_named(caveat)?;
        } else if let Some(option) = Options::named(word) {
            self.options |= option;
        } else if let Some(&(_, operator)) = Family::OPERATORS.iter().find(|(name, _)| *name == word) {
            self.operator = Some(operator);
        } else {
            let family = Family::ALL.iter().find(|family| family.name == word);
            let family = family.ok_or_else(|| unknown(word, "a family, an operator or an option"))?;
            if let Some(other) = self.family.replace(family) {
                return Err(TableError(format!("`{}` and `{word}` are both families", other.name)));
            }
        }
        Ok(())
    }

    fn into_model(self, signature: &'static Signature, pointer_bits: u8) -> Result<Option<Model>, TableError> {
        let Some(family) = self.family else {
            return self.first_word.map_or(Ok(None), |word| Err(TableError(format!("`{word}` needs a family"))));
        };
        if family.needs_operator() && self.operator.is_none() {
            return Err(TableError(format!("`{}` needs an operator, such as `add`", family.name)));
        }
        let width = self.width.unwrap_or(pointer_bits.into());
        let is_access = matches!(family.role, Role::Load | Role::Store);
        if is_access && width < 8 || !is_access && width > 64 || self.extended_width > Some(64) {
            return Err(TableError(format!("`{}` cannot work on that many bits", family.name)));
        }
        Ok(Some(Model {
            family,
            role: family.role,
            immediates: immediates_by_operand(self.immediates, signature)?,
            access: is_access.then(|| Addressing::new(family.role, width, self.options, signature)).transpose()?,
            caveats: self.caveats,
            signature,
            operator: self.operator.unwrap_or(Operator::Move),
            width: width.min(64) as u8,
            extended_width: self.extended_width.map(|width| width as u8),
            options: self.options,
        }))
    }
}

fn immediates_by_operand(text: &str, signature: &Signature) -> Result<Vec<Option<Immediates>>, TableError> {
    let mut sets = text.split_terminator(',');
    let mut next = || sets.next().filter(|&set| set != "_").map(str::parse).transpose();
    let operands =
        signature.operands.iter().map(|rule| if rule.kind == OperandKind::Other { next() } else { Ok(None) });
    let immediates = operands.collect::<Result<_, _>>()?;
    match sets.next() {
        Some(extra) => Err(TableError(format!("no operand is left for the immediates `{extra}`"))),
        None => Ok(immediates),
    }
}

impl Family {
    /// The others take none, or take the lack of one for a plain move.
    fn needs_operator(&self) -> bool {
        const NAMES: &str = "binary carrying multiply-add divide divide-wide per-word compare-if branch-compare \
                             branch-bit branch-count trap-compare";
        NAMES.split(' ').any(|name| name == self.name)
    }

    /// The operators that a row may name.
    pub const OPERATORS: &[(&str, Operator)] = &[
        ("add", Operator::Add),
        ("sub", Operator::Sub),
        ("and", Operator::And),
        ("or", Operator::Or),
        ("xor", Operator::Xor),
        ("mul", Operator::Mul),
        ("umulh", Operator::MulHighUnsigned),
        ("smulh", Operator::MulHighSigned),
        ("udiv", Operator::DivUnsigned),
        ("sdiv", Operator::DivSigned),
        ("shl", Operator::ShiftLeft),
        ("lshr", Operator::ShiftRight),
        ("ashr", Operator::ShiftRightSigned),
        ("rotr", Operator::RotateLeft),
        ("eq", Operator::Equal),
        ("ne", Operator::NotEqual),
        ("ult", Operator::LessUnsigned),
        ("slt", Operator::LessSigned),
        ("clz", Operator::LeadingZeros),
        ("popcount", Operator::CountOnes),
        ("bitreverse", Operator::ReverseBits),
        ("bswap", Operator::ReverseBytes),
    ];
}

fn width_named(word: &str) -> Result<u16, TableError> {
    let width = word.parse().ok().filter(|width| [1, 8, 16, 32, 64, 128, 192, 256, 384, 512].contains(width));
    width.ok_or_else(|| unknown(word, "the width of a register"))
}

fn caveat_named(word: &str) -> Result<Caveats, TableError> {
    match word {
        "divides" => Ok(Caveats::DIVIDES),
        "upper-half" => Ok(Caveats::UPPER_HALF),
        "special" => Ok(Caveats::SPECIAL),
        "extension" => Ok(Caveats::EXTENSION),
        _ => Err(unknown(word, "`divides`, `upper-half`, `special` or `extension`")),
    }
}

fn unknown(word: &str, expected: &str) -> TableError {
    TableError(format!("`{word}` is not {expected}"))
}
