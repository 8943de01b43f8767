//! The legal values of immediate operands: how a table spells them, how to check one and how to choose one.

use std::str::FromStr;

use crate::lower::low_bits;
use crate::target::TableError;

/// The values that an immediate operand may have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Immediates {
    /// `min`, `min + step`, ..., `max`.
    Range {
        min: i64,
        max: i64,
        step: i64,
    },
    List(Vec<i64>),
    /// A field of 16 bits. LLVM spells the same bits as a signed number in some places and an unsigned one in others.
    Halfword {
        is_signed: bool,
    },
    /// The position or the size of a bit field in a 32-bit word. The two together must not exceed the word.
    Field {
        min: i64,
    },
    /// AArch64's `kind << 6 | count`, with one of the first `kinds` of `lsl`, `lsr`, `asr` and `ror`.
    Shift {
        kinds: u8,
        width: u8,
    },
    /// AArch64's encoding of a repeated, rotated run of ones.
    Bitmask {
        width: u8,
    },
}

impl Immediates {
    pub fn contains(&self, value: i64) -> bool {
        self.decode(value).is_some()
    }

    /// The number that a legal immediate stands for.
    #[inline]
    pub(super) fn decode(&self, value: i64) -> Option<i64> {
        let is_legal = match *self {
            Immediates::Range { min, max, step } => {
                (min..=max).contains(&value) && (step == 1 || value.abs_diff(min) % step as u64 == 0)
            }
            Immediates::List(ref values) => values.contains(&value),
            Immediates::Field { min } => (min..32 + min).contains(&value),
            Immediates::Shift { kinds, width } => {
                (0..kinds.into()).contains(&(value >> 6)) && value & 63 < width.into()
            }
            Immediates::Halfword { is_signed } => {
                let meant = if is_signed { i64::from(value as i16) } else { i64::from(value as u16) };
                return (-0x8000..=0xffff).contains(&value).then_some(meant);
            }
            Immediates::Bitmask { width } => return decode_bitmask(value, width).map(|mask| mask as i64),
        };
        is_legal.then_some(value)
    }

    /// A value that is legal whatever the instruction's other immediates are. One time in four it is at or next to a
    /// limit of the range or zero.
    pub fn pick(&self, entropy: u64) -> i64 {
        match *self {
            Immediates::Range { min, max, step } => pick_in_range(min, max, step, entropy),
            Immediates::List(ref values) => values[(entropy % values.len() as u64) as usize],
            Immediates::Halfword { is_signed: true } => pick_in_range(-0x8000, 0x7fff, 1, entropy),
            Immediates::Halfword { is_signed: false } => pick_in_range(0, 0xffff, 1, entropy),
            Immediates::Field { min } => pick_in_range(min, 16, 1, entropy),
            Immediates::Shift { kinds, width } => {
                let kinds = u64::from(kinds);
                ((entropy % kinds) as i64) << 6 | pick_in_range(0, i64::from(width) - 1, 1, entropy / kinds)
            }
            Immediates::Bitmask { width } => {
                let size = u64::from(width) >> (entropy % u64::from(width.ilog2()));
                let (rotation, ones) = ((entropy >> 8) % size, (entropy >> 16) % (size - 1));
                ((size & 64) << 6 | rotation << 6 | !(2 * size - 1) & 63 | ones) as i64
            }
        }
    }
}

fn pick_in_range(min: i64, max: i64, step: i64, entropy: u64) -> i64 {
    let last = max.abs_diff(min) / step as u64;
    let index = if entropy & 3 == 0 {
        let zero = 0.clamp(min, max).abs_diff(min) / step as u64;
        [zero, zero.saturating_add(1), zero.saturating_sub(1), 0, last][(entropy >> 2) as usize % 5].min(last)
    } else {
        last.checked_add(1).map_or(entropy, |count| entropy.rotate_right(2) % count)
    };
    min.wrapping_add(index.wrapping_mul(step as u64) as i64)
}

/// The encoding is `N:immr:imms`. The highest set bit of `N:!imms` gives the size of the repeated element.
fn decode_bitmask(encoding: i64, width: u8) -> Option<u64> {
    let encoding = u32::try_from(encoding).ok().filter(|&bits| bits < 1 << 13)?;
    let size = 1u32 << (encoding >> 6 & 64 | !encoding & 63).checked_ilog2()?;
    let (rotation, ones) = (encoding >> 6 & (size - 1), (encoding & (size - 1)) + 1);
    if size > width.into() || ones == size {
        return None;
    }
    let repeated = low_bits(ones as u8) * (u64::MAX / low_bits(size as u8));
    Some(repeated.rotate_right(rotation) & low_bits(width))
}

impl FromStr for Immediates {
    type Err = TableError;

    fn from_str(text: &str) -> Result<Self, TableError> {
        parse(text).ok_or_else(|| {
            TableError(format!("`{text}` is not a set of immediates, such as `s16`, `0..31`, `0..60:4` or `0/12`"))
        })
    }
}

fn parse(text: &str) -> Option<Immediates> {
    Some(match text {
        "s16" => Immediates::Halfword { is_signed: true },
        "u16" => Immediates::Halfword { is_signed: false },
        "any" => Immediates::Range { min: i64::MIN, max: i64::MAX, step: 1 },
        "position" => Immediates::Field { min: 0 },
        "size" => Immediates::Field { min: 1 },
        "shift32" => Immediates::Shift { kinds: 3, width: 32 },
        "shift64" => Immediates::Shift { kinds: 3, width: 64 },
        "rotate32" => Immediates::Shift { kinds: 4, width: 32 },
        "rotate64" => Immediates::Shift { kinds: 4, width: 64 },
        "bitmask32" => Immediates::Bitmask { width: 32 },
        "bitmask64" => Immediates::Bitmask { width: 64 },
        // AArch64's `kind << 3 | count`. Kinds 3 and 7 take all of a 64-bit register.
        "extend32" => Immediates::List((0..64).filter(|code| code >> 3 & 3 != 3 && code & 7 <= 4).collect()),
        "extend64" => Immediates::List((0..64).filter(|code| code >> 3 & 3 == 3 && code & 7 <= 4).collect()),
        // PowerPC's `bit << 5 | sense`, where the low two bits of the sense are a hint.
        "predicate" => {
            Immediates::List((0..128).filter(|code| matches!(code & 31, 4 | 6 | 7 | 12 | 14 | 15)).collect())
        }
        _ => match text.split_once("..") {
            None => Immediates::List(text.split('/').map(|value| value.parse().ok()).collect::<Option<_>>()?),
            Some((min, rest)) => {
                let (max, step) = rest.split_once(':').unwrap_or((rest, "1"));
                let (min, max, step) = (min.parse().ok()?, max.parse().ok()?, step.parse().ok()?);
                return (min <= max && step > 0).then_some(Immediates::Range { min, max, step });
            }
        },
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_pick_is_legal() {
        let sets =
            "s16 u16 any position size shift32 rotate64 bitmask32 bitmask64 extend32 predicate 0..0 3..9:4 -8..-2 0/12";
        for text in sets.split(' ') {
            let set: Immediates = text.parse().unwrap();
            for entropy in (0..2000u64).map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15)).chain([u64::MAX]) {
                assert!(set.contains(set.pick(entropy)), "{text} with {entropy}");
            }
        }
    }

    #[test]
    fn there_are_as_many_bitmasks_as_the_architecture_has() {
        let count = |width| (-1..9000).filter_map(|code| decode_bitmask(code, width)).collect::<BTreeSet<_>>().len();
        assert_eq!((count(32), count(64)), (1302, 5334));
    }

    #[test]
    fn malformed_sets_are_refused() {
        for text in ["", "5..1", "0..8:0", "1/x", "s17"] {
            assert!(text.parse::<Immediates>().is_err(), "{text}");
        }
    }
}
