//! The list of opcode families, and the options by which a row adapts one.

use bitflags::bitflags;

use super::lowering::Lowering;
use super::{Role, accumulator, addresses, arithmetic, bitfields, branches, conditions, memory};
use crate::lower::Emitted;

/// Opcodes that differ only in an operator, a width and some options.
#[derive(Debug)]
pub struct Family {
    pub name: &'static str,
    /// Its explicit operands and what it does with them.
    pub summary: &'static str,
    pub(super) role: Role,
    pub(super) lower: fn(&mut Lowering) -> Emitted,
}

macro_rules! families {
    ($($name:literal $role:ident $lower:path, $summary:literal;)*) => {
        impl Family {
            pub const ALL: &[Family] = &[$(Family { name: $name, summary: $summary, role: Role::$role, lower: $lower }),*];
        }
    };
}

families! {
    "binary" Compute arithmetic::binary, "`d, a, b`: an operator on a register and a register or an immediate";
    "load" Load memory::load, "`d, address`: reads memory, and zero-extends unless `to=` is given";
    "store" Store memory::store, "`a, address`: writes memory";
    "unary" Compute arithmetic::unary, "`d, a`: an operator on one register";
    "carrying" Compute arithmetic::carrying, "`d, a, b`: adds or subtracts, reading or writing a carry flag";
    "constant" Compute arithmetic::constant, "`d, value, shift`: an immediate, which is zero if there is none";
    "negate" Compute arithmetic::negate, "`d, a`: zero minus a register";
    "multiply-add" Compute arithmetic::multiply_add, "`d, a, b, c`: `c` plus or minus `a * b`";
    "multiply-words" Compute arithmetic::multiply_words, "`d, a, b`: the 64-bit product of two signed words";
    "divide" Compute arithmetic::divide, "`d, a, b`: a quotient or remainder, undefined on zero and on overflow";
    "shift-carry" Compute arithmetic::shift_with_carry, "`d, a, b`: shifts right; carries if a negative number loses ones";
    "sign-extend" Compute bitfields::sign_extend, "`d, a, shift`: sign-extends the low bits, then shifts left";
    "count-leading-signs" Compute bitfields::leading_signs, "`d, a`: how many bits after the sign bit equal it";
    "count-trailing-zeros" Compute bitfields::trailing_zeros, "`d, a`: how many low bits are zero";
    "per-word" Compute bitfields::per_word, "`d, a`: an operator on each 32-bit half";
    "swap-byte-pairs" Compute bitfields::swap_byte_pairs, "`d, a`: swaps the bytes of each halfword";
    "extract" Compute bitfields::extract, "`d, a, position, size`: a bit field, zero-extended";
    "insert" Compute bitfields::insert, "`d, a, position, size, old`: replaces a bit field";
    "insert-halfword" Compute bitfields::insert_halfword, "`d, old, value, shift`: replaces 16 bits";
    "bitfield-move" Compute bitfields::bitfield_move, "`d, a, immr, imms`: AArch64's bit-field moves";
    "funnel-shift" Compute bitfields::funnel_shift, "`d, high, low, count`: shifts a pair of registers right";
    "rotate-mask" Compute bitfields::rotate_and_mask, "`d, a, count, begin, end`: PowerPC's rotates under a mask";
    "move-if" Compute conditions::move_if, "`d, a, condition, old`: moves if a register is not zero or a flag is set";
    "select-bit" Compute conditions::select_on_bit, "`d, a, b, bit`: chooses by a condition bit";
    "select-flags" Compute conditions::select_on_flags, "`d, a, b, condition`: chooses by NZCV";
    "compare-if" Compute conditions::compare_if, "`a, b, nzcv, condition`: compares, or else sets given flags";
    "compare-field" Compute conditions::compare_into_field, "`d, a, b`: compares into a condition field";
    "read-field" Compute conditions::read_field, "`d, field`: a condition field at its place in the condition register";
    "multiply-wide" Compute accumulator::multiply, "`acc, a, b, old`: a double-width product, perhaps accumulated";
    "divide-wide" Compute accumulator::divide, "`acc, a, b`: quotient and remainder, undefined on zero";
    "join" Compute accumulator::join, "`d, low, high`: a register pair from its halves";
    "half" Compute accumulator::half, "`d, pair, index`: one half of a register pair";
    "move" Compute accumulator::move_lanes, "`d, a`: copies a register, where either may be implicit";
    "address" Address addresses::whole, "`d, symbol`: the address of a symbol";
    "address-page" Address addresses::page, "`d, symbol`: the 4 KiB page of a symbol";
    "address-toc" Address addresses::from_toc, "`d, toc, symbol`: an address, or its upper part, from the TOC pointer";
    "address-low" Address addresses::add_low, "`d, high, symbol`: completes an address";
    "jump-table-entry" Address addresses::jump_table_entry, "`d, scratch, table, index, id`: where a jump table leads";
    "load-unaligned" Load memory::load_unaligned, "`d, base, offset, old`: one end of an unaligned word";
    "store-unaligned" Store memory::store_unaligned, "`a, base, offset`: one end of an unaligned word";
    "jump" Jump branches::jump, "`block`: always goes there";
    "jump-indirect" IndirectJump branches::indirect, "`a`: goes to the address in a register, which may be implicit";
    "branch-compare" Branch branches::on_comparison, "`a, b, block`: branches on a comparison, with zero if there is no `b`";
    "branch-bit" Branch branches::on_bit, "`a, bit, block`: branches on one bit of a register";
    "branch-flag" Branch branches::on_flag, "`flag, block`: branches on a condition bit";
    "branch-flags" Branch branches::on_flags, "`condition, block`: branches on NZCV";
    "branch-field" Branch branches::on_field, "`predicate, field, block`: branches on a bit of a condition field";
    "branch-count" Branch branches::on_count, "`block`: decrements the count register and compares it with zero";
    "trap-compare" Trap branches::trap, "`a, b, code`: traps on a comparison";
    "marker" Marker branches::nothing, "changes no value";
}

macro_rules! options {
    ($($flag:ident = $bit:literal $word:literal $summary:literal;)*) => {
        bitflags! {
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
            pub(super) struct Options: u64 {
                $(#[doc = $summary] const $flag = 1 << $bit;)*
            }
        }

        impl Options {
            pub(super) fn named(word: &str) -> Option<Self> {
                match word {
                    $($word => Some(Self::$flag),)*
                    _ => None,
                }
            }
        }

        impl Family {
            /// The words that adapt a family, and what each does.
            pub const OPTIONS: &[(&str, &str)] = &[$(($word, $summary)),*];
        }
    };
}

options! {
    SWAP = 0 "swap" "The two sources change places.";
    NOT = 1 "not" "The result, or the condition, is inverted.";
    NOT_SOURCE = 2 "not-source" "The last source is inverted.";
    INCREMENT = 3 "increment" "One is added to the last source, after any inversion.";
    SIGNED = 4 "signed" "The sources are signed.";
    UPPER = 5 "upper" "The immediate is shifted left by 16, or the upper half or part is meant.";
    SHIFTED = 6 "shifted" "The next operand shifts the last source.";
    EXTENDED = 7 "extended" "The next operands extend and scale the last source or the index.";
    COUNT = 8 "count" "The shift count is taken modulo the width.";
    LONG_COUNT = 9 "long-count" "The shift count is taken modulo twice the width.";
    WORDS = 10 "words" "The sources, or the elements of a vector, are 32-bit words.";
    NZCV = 11 "nzcv" "It also sets AArch64's flags.";
    RECORD = 12 "record" "It also compares its 64-bit result with zero, into PowerPC's `$cr0`.";
    ANY_EXTEND = 13 "any-extend" "The bits of the result above the low 32 are undefined.";
    CARRY_IN = 14 "carry-in" "It reads the carry flag.";
    MINUS_ONE = 15 "minus-one" "The source that has no operand is -1, not 0.";
    REMAINDER = 16 "remainder" "It gives the remainder.";
    MERGE = 17 "merge" "The bits outside the field come from a first, tied source.";
    CLEAR_LEFT = 18 "clear-left" "The one mask operand is where the mask begins.";
    CLEAR_RIGHT = 19 "clear-right" "The one mask operand is where the mask ends.";
    FLAG = 20 "flag" "The condition is a flag, not a whole register.";
    OFFSET_FIRST = 21 "offset-first" "The offset or the symbol comes before the base.";
    INDEXED = 22 "indexed" "The offset is a register.";
    SCALED = 23 "scaled" "The offset counts in units of the width.";
    PRE = 24 "pre" "The address is written back to the base.";
    POST = 25 "post" "The access is at the base, which then moves by the offset.";
    PAIR = 26 "pair" "It accesses two registers, one after the other.";
    REVERSED = 27 "reversed" "The bytes are in the other order.";
    ASCENDING = 28 "ascending" "The first lane is at the lowest address in both byte orders.";
    VECTOR = 29 "vector" "The first lane is the most significant.";
    SINGLE = 30 "single" "It converts between a single float in memory and a double in the register.";
    ALIGNED = 31 "aligned" "The address is rounded down to a multiple of the size.";
}
