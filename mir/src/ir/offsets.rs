//! A pointer as a base plus a constant plus multiples of integer values, and when two such cannot meet.
//!
//! All sums wrap at the pointer width, as `getelementptr` does.

use smallvec::SmallVec;

use super::Argument;
use super::tokens::{items, words};
use super::types::Parts;
use super::values::{Body, Source, Value, cast_operand};
use crate::Name;
use crate::lower::sign_extend;
use crate::text::unescape;

/// How many `getelementptr`s, and how many operations within one index, are looked through.
const MAX_STEPS: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Base {
    Global(Name),
    Value(Value),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Widening {
    Signed,
    Unsigned,
}

#[derive(Clone, Copy, Debug)]
struct Term {
    /// The value, and how it is brought to the pointer width.
    index: (Value, Widening),
    scale: i64,
    /// The least and the greatest that the widened value can be.
    range: (i64, i64),
    is_fixed: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Sum {
    base: Base,
    /// Whether the base has one value throughout a call of the function.
    is_fixed: bool,
    constant: i64,
    terms: SmallVec<[Term; 2]>,
    /// Every step that adds a term is `inbounds`, and every index is computed without overflow.
    is_exact: bool,
    /// Every step is `inbounds`, so the base points into the same object as the sum.
    is_in_bounds: bool,
}

impl Sum {
    pub fn of_global(name: Name) -> Self {
        Self::of(Base::Global(name))
    }

    fn of(base: Base) -> Self {
        Sum { base, is_fixed: true, constant: 0, terms: SmallVec::new(), is_exact: true, is_in_bounds: true }
    }

    /// How far into its object the pointer is at least.
    pub fn least_offset(&self) -> u64 {
        let never_subtracts = self.terms.iter().all(|term| term.scale >= 0 && term.range.0 >= 0);
        if self.is_in_bounds && self.is_exact && never_subtracts { self.constant.max(0) as u64 } else { 0 }
    }

    /// Whether two accesses, each with its offset from its sum and its size, have no byte in common. Unless they are
    /// made `at_once`, a value that a loop computes may differ between the two.
    pub fn is_apart(accesses: [(&Sum, i64, u32); 2], at_once: bool, pointer_bits: u8) -> bool {
        let [(a, a_offset, a_bytes), (b, b_offset, b_bytes)] = accesses;
        if a.base != b.base || !(at_once || a.is_fixed) {
            return false;
        }
        let mut terms: SmallVec<[Term; 4]> = a.terms.iter().copied().collect();
        for term in &b.terms {
            match terms.iter_mut().find(|other| other.index == term.index && (at_once || term.is_fixed)) {
                Some(other) => other.scale = other.scale.wrapping_sub(term.scale),
                None => terms.push(Term { scale: term.scale.wrapping_neg(), ..*term }),
            }
        }
        let distance = a.constant.wrapping_add(a_offset).wrapping_sub(b.constant).wrapping_sub(b_offset);
        let distance = i128::from(sign_extend(distance as u64, pointer_bits));
        let (a_bytes, b_bytes, space) = (i128::from(a_bytes), i128::from(b_bytes), 1i128 << pointer_bits);
        let is_exact = a.is_exact && b.is_exact;

        // The distance from `b` to `a` is known modulo the common divisor of the scales.
        let step =
            terms.iter().fold(if is_exact { 0 } else { space }, |step, term| gcd(step, i128::from(term.scale).abs()));
        let step = if step == 0 { space } else { step };
        if (b_bytes..=step - a_bytes).contains(&distance.rem_euclid(step)) {
            return true;
        }
        let (least, greatest) = terms.iter().fold((distance, distance), |(least, greatest), term| {
            let [low, high] = [term.range.0, term.range.1].map(|end| i128::from(end) * i128::from(term.scale));
            (least.saturating_add(low.min(high)), greatest.saturating_add(low.max(high)))
        });
        let cannot_wrap = is_exact || (least > -space / 2 && greatest < space / 2);
        cannot_wrap && (least >= b_bytes || greatest <= -a_bytes)
    }
}

fn gcd(mut a: i128, mut b: i128) -> i128 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

/// The width of the first integer type that is named.
fn width(text: &str) -> Option<u8> {
    words(text).find_map(|word| word.strip_prefix('i')?.parse().ok()).filter(|bits| (1..=64).contains(bits))
}

fn has_flag(operands: &str, flag: &str) -> bool {
    words(operands).take(3).any(|word| word == flag)
}

impl Body<'_> {
    pub(super) fn sum(self, pointer: &str) -> Option<Sum> {
        let mut sum = Sum::of(Base::Value(Value(0)));
        let mut operand = pointer;
        for step in 0.. {
            let value = match self.source(operand) {
                Source::Global(name) => return Some(Sum { base: Base::Global(Name::new(&unescape(name)?)), ..sum }),
                Source::Argument(value, _) => value,
                Source::Operation { value, opcode, operands } => {
                    let mut next = sum.clone();
                    let flagged = if value.is_some() { operands } else { operand };
                    next.is_in_bounds &= opcode == "bitcast" || has_flag(flagged, "inbounds");
                    let base = match opcode {
                        "bitcast" => Some(cast_operand(operands)),
                        "getelementptr" => self.add_element(&mut next, operands),
                        _ => None,
                    };
                    if let Some(base) = base.filter(|_| step < MAX_STEPS) {
                        (sum, operand) = (next, base);
                        continue;
                    }
                    value?
                }
                _ => return None,
            };
            return Some(Sum { base: Base::Value(value), is_fixed: self.values.is_fixed(value), ..sum });
        }
        None
    }

    /// Adds the indices of a `getelementptr`, and returns its pointer operand.
    fn add_element<'b>(self, sum: &mut Sum, operands: &'b str) -> Option<&'b str> {
        let mut parts = items(operands).take_while(|part| !part.starts_with('!'));
        let mut layout = self.ir.layout(words(parts.next()?).last()?, self.pointer_bits)?;
        let base = parts.next()?;
        let is_ascending = has_flag(operands, "nuw") && has_flag(operands, "inbounds");
        for (position, index) in parts.enumerate() {
            layout = match (&layout.parts, self.source(index)) {
                _ if position == 0 => layout,
                (Parts::Elements(element), _) => element.clone(),
                (Parts::Fields(fields), Source::Integer(field)) => {
                    let (offset, field) = fields.get(usize::try_from(field).ok()?)?;
                    sum.constant = sum.constant.wrapping_add(*offset as i64);
                    layout = field.clone();
                    continue;
                }
                _ => return None,
            };
            sum.is_exact &= has_flag(operands, "inbounds") || matches!(self.source(index), Source::Integer(_));
            self.add_index(sum, index, layout.size as i64, is_ascending)?;
        }
        Some(base)
    }

    /// Adds `scale` times an index, looking through arithmetic with constants.
    fn add_index(self, sum: &mut Sum, index: &str, mut scale: i64, is_ascending: bool) -> Option<()> {
        let mut bits = width(index)
            .filter(|&bits| bits <= self.pointer_bits || matches!(self.source(index), Source::Integer(_)))?;
        let (mut source, mut widening) = (self.source(index), Widening::Signed);
        let mut floor = if is_ascending { 0 } else { i64::MIN };
        for _ in 0..MAX_STEPS {
            let Source::Operation { opcode, operands, .. } = source else { break };
            let is_narrow = bits < self.pointer_bits;
            if opcode == "zext" || opcode == "sext" && widening == Widening::Signed {
                let Some(from) = width(operands) else { break };
                widening = if opcode == "zext" { Widening::Unsigned } else { widening };
                (source, bits) = (self.source(cast_operand(operands)), from);
                continue;
            }
            let mut parts = items(operands).map(|part| self.source(part));
            let (Some(left), Some(Source::Integer(right))) = (parts.next(), parts.next()) else { break };
            let is_unsigned = is_narrow && widening == Widening::Unsigned;
            let right = if is_unsigned { right & ((1 << bits) - 1) } else { sign_extend(right as u64, bits) };
            let never_wraps =
                has_flag(operands, if is_unsigned { "nuw" } else { "nsw" }) || has_flag(operands, "disjoint");
            match opcode {
                _ if is_narrow && !never_wraps => break,
                "add" => sum.constant = sum.constant.wrapping_add(right.wrapping_mul(scale)),
                "or" if never_wraps => sum.constant = sum.constant.wrapping_add(right.wrapping_mul(scale)),
                "sub" => sum.constant = sum.constant.wrapping_sub(right.wrapping_mul(scale)),
                "mul" => scale = scale.wrapping_mul(right),
                "shl" if (0..i64::from(bits) - 1).contains(&right) => scale = scale.wrapping_shl(right as u32),
                _ => break,
            }
            sum.is_exact &= never_wraps;
            (source, floor) = (left, i64::MIN);
        }
        let value = match source {
            Source::Integer(constant) if widening == Widening::Signed => {
                sum.constant = sum.constant.wrapping_add(sign_extend(constant as u64, bits).wrapping_mul(scale));
                return Some(());
            }
            Source::Argument(value, _) | Source::Operation { value: Some(value), .. } => value,
            _ => return None,
        };
        let (least, greatest) = self.range(source, bits, widening);
        let range = (least.max(floor), greatest);
        match sum.terms.iter_mut().find(|term| term.index == (value, widening)) {
            Some(term) => term.scale = term.scale.wrapping_add(scale),
            None => {
                sum.terms.push(Term { index: (value, widening), scale, range, is_fixed: self.values.is_fixed(value) })
            }
        }
        Some(())
    }

    /// The least and the greatest that a value of this width is after widening, from its own operation alone.
    fn range(self, source: Source, bits: u8, widening: Widening) -> (i64, i64) {
        let all_ones = u64::MAX >> (64 - bits);
        let largest = (all_ones >> 1) as i64;
        let bound = match source {
            Source::Argument(_, Argument { range: Some(range @ (0.., _)), .. }) => return range,
            Source::Operation { opcode, operands, .. } => {
                match (opcode, items(operands).nth(1).map(|right| self.source(right))) {
                    ("and", Some(Source::Integer(mask @ 0..))) => Some(mask),
                    ("urem", Some(Source::Integer(divisor @ 1..))) => Some(divisor - 1),
                    ("lshr", Some(Source::Integer(shift @ 1..64))) => Some((all_ones >> shift) as i64),
                    _ => None,
                }
            }
            _ => None,
        };
        match bound.filter(|&bound| bound <= largest) {
            Some(bound) => (0, bound),
            None if widening == Widening::Unsigned && bits < 64 => (0, all_ones as i64),
            None => (-largest - 1, largest),
        }
    }
}
