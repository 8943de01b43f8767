//! The operators that all instructions are made of: their values, and which bits of a result are undefined.
//!
//! An operator works at a width of 1 to 64 bits. Unless its description says otherwise, it reads that many low bits
//! of each argument and zero-extends its result. The rules for undefined bits are monotone: defining more bits of an
//! argument never changes a bit of the result that was already defined.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Operator {
    /// `a`
    Move,
    /// `a`, but above the width only the bits that are zero in `a` are defined. This is a copy that may either
    /// become an instruction that zero-extends or vanish.
    Narrow,
    /// `a`, with all bits above the width undefined.
    AnyExtend,
    /// `a` sign-extended from the width to 64 bits.
    SignExtend,
    Add,
    Sub,
    Mul,
    /// The upper half of the double-width product.
    MulHighUnsigned,
    MulHighSigned,
    /// Division by zero gives 0, and the most negative number over -1 gives itself.
    DivUnsigned,
    DivSigned,
    And,
    Or,
    Xor,
    /// Shifts by `b`. A count of the width or more shifts everything out.
    ShiftLeft,
    ShiftRight,
    ShiftRightSigned,
    /// Rotates by `b` modulo the width.
    RotateLeft,
    /// The bits of `a` where `c` is set, and of `b` elsewhere.
    Merge,
    LeadingZeros,
    CountOnes,
    ReverseBits,
    /// The width is a multiple of 8.
    ReverseBytes,
    /// 1 or 0.
    Equal,
    NotEqual,
    LessUnsigned,
    LessSigned,
    /// `a` if bit 0 of `c` is set, else `b`.
    Select,
    /// The negative, zero, carry and overflow flags of `a + b + (c & 1)`, as bits 3 to 0.
    AddFlags,
    /// The same for `a + !b + (c & 1)`.
    SubFlags,
    /// Bit number `a` of the 16-bit truth table `b`: a condition on four flags. The width is ignored.
    Condition,
}

/// 64 bits, of which those set in `undefined` have no value. They are zero in `value`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Bits {
    pub value: u64,
    pub undefined: u64,
}

impl Bits {
    pub const UNDEFINED: Bits = Bits { value: 0, undefined: u64::MAX };

    #[inline]
    pub const fn known(value: u64) -> Self {
        Bits { value, undefined: 0 }
    }

    #[inline]
    pub const fn masked(self, mask: u64) -> Self {
        Bits { value: self.value & mask, undefined: self.undefined & mask }
    }

    /// Whether every bit that is defined in `earlier` is defined and the same here.
    #[inline]
    pub const fn refines(self, earlier: Bits) -> bool {
        ((self.value ^ earlier.value) | self.undefined) & !earlier.undefined == 0
    }

    #[inline]
    const fn zeros(self) -> u64 {
        !(self.value | self.undefined)
    }
}

/// A mask of the low `width` bits, for a width of 1 to 64.
#[inline]
pub const fn low_bits(width: u8) -> u64 {
    u64::MAX >> ((64 - width) & 63)
}

#[inline]
pub const fn sign_extend(value: u64, width: u8) -> i64 {
    let unused = (64 - width) & 63;
    (value << unused) as i64 >> unused
}

impl Operator {
    pub fn arity(self) -> usize {
        use Operator::*;
        match self {
            Move | Narrow | AnyExtend | SignExtend | LeadingZeros | CountOnes | ReverseBits | ReverseBytes => 1,
            Merge | Select | AddFlags | SubFlags => 3,
            _ => 2,
        }
    }

    /// Whether the first two arguments can change places.
    pub fn is_commutative(self) -> bool {
        use Operator::*;
        matches!(self, Add | Mul | MulHighUnsigned | MulHighSigned | And | Or | Xor | Equal | NotEqual | AddFlags)
    }

    /// The result for defined arguments, with zeros for the bits that `Narrow` and `AnyExtend` leave undefined.
    #[inline(always)]
    pub fn value(self, width: u8, [a, b, c]: [u64; 3]) -> u64 {
        use Operator::*;
        let mask = low_bits(width);
        let (x, y, size) = (a & mask, b & mask, u64::from(width));
        let signed = |value| sign_extend(value, width);
        let result = match self {
            SignExtend => return signed(a) as u64,
            AddFlags => return add_flags(width, x, y, c & 1),
            SubFlags => return add_flags(width, x, !y & mask, c & 1),
            Condition => return b >> (a & 15) & 1,
            Move | Narrow | AnyExtend => a,
            Add => a.wrapping_add(b),
            Sub => a.wrapping_sub(b),
            Mul => a.wrapping_mul(b),
            MulHighUnsigned => ((u128::from(x) * u128::from(y)) >> width) as u64,
            MulHighSigned => ((i128::from(signed(a)) * i128::from(signed(b))) >> width) as u64,
            DivUnsigned => x.checked_div(y).unwrap_or(0),
            DivSigned if y == 0 => 0,
            DivSigned => signed(a).wrapping_div(signed(b)) as u64,
            And => a & b,
            Or => a | b,
            Xor => a ^ b,
            ShiftLeft | ShiftRight if y >= size => 0,
            ShiftLeft => a << y,
            ShiftRight => x >> y,
            ShiftRightSigned => (signed(a) >> y.min(63)) as u64,
            RotateLeft => match if y < size { y } else { y % size } {
                0 => x,
                count => x << count | x >> (size - count),
            },
            Merge => a & c | b & !c,
            LeadingZeros => u64::from(x.leading_zeros()) - (64 - size),
            CountOnes => x.count_ones().into(),
            ReverseBits => x.reverse_bits() >> (64 - size),
            ReverseBytes => x.swap_bytes() >> (64 - size),
            Equal => (x == y).into(),
            NotEqual => (x != y).into(),
            LessUnsigned => (x < y).into(),
            LessSigned => (signed(a) < signed(b)).into(),
            Select if c & 1 != 0 => a,
            Select => b,
        };
        result & mask
    }

    #[inline(always)]
    pub fn apply(self, width: u8, args: [Bits; 3]) -> Bits {
        let [a, b, c] = args;
        let value = self.value(width, [a.value, b.value, c.value]);
        let may_add_undefined_bits = matches!(self, Operator::Narrow | Operator::AnyExtend);
        if a.undefined | b.undefined | c.undefined == 0 && !may_add_undefined_bits {
            return Bits::known(value);
        }
        let undefined = self.undefined_bits(width, args);
        Bits { value: value & !undefined, undefined }
    }

    fn undefined_bits(self, width: u8, [a, b, c]: [Bits; 3]) -> u64 {
        use Operator::*;
        let mask = low_bits(width);
        let either = (a.undefined | b.undefined) & mask;
        let all_if = |undefined: u64, result: u64| if undefined != 0 { result } else { 0 };
        let moved_like_the_value = || self.value(width, [a.undefined, b.value, 0]);
        match self {
            Move | SignExtend | ReverseBits | ReverseBytes => moved_like_the_value(),
            Narrow => a.undefined | a.value & !mask,
            AnyExtend => a.undefined | !mask,
            // Carries only travel upwards.
            Add | Sub | Mul => (either | either.wrapping_neg()) & mask,
            MulHighUnsigned | MulHighSigned | DivUnsigned | DivSigned => all_if(either, mask),
            And => either & !a.zeros() & !b.zeros(),
            Or => either & !a.value & !b.value,
            Xor => either,
            ShiftLeft | ShiftRight | ShiftRightSigned | RotateLeft if b.undefined & mask != 0 => mask,
            ShiftLeft | ShiftRight | ShiftRightSigned | RotateLeft => moved_like_the_value(),
            Merge => (c.undefined | a.undefined & c.value | b.undefined & !c.value) & mask,
            LeadingZeros | CountOnes => all_if(a.undefined & mask, low_bits(width.ilog2() as u8 + 1)),
            Equal | NotEqual | LessUnsigned | LessSigned => all_if(either, 1),
            Select if c.undefined & 1 != 0 => mask,
            Select => self.value(width, [a.undefined, b.undefined, c.value]),
            AddFlags | SubFlags => all_if(either | c.undefined & 1, 15),
            Condition => all_if(a.undefined & 15 | b.undefined & 0xffff, 1),
        }
    }
}

#[inline]
fn add_flags(width: u8, x: u64, y: u64, carry: u64) -> u64 {
    let wide = u128::from(x) + u128::from(y) + u128::from(carry);
    let sum = wide as u64 & low_bits(width);
    let sign = |value: u64| value >> (width - 1) & 1;
    sign(sum) << 3 | u64::from(sum == 0) << 2 | ((wide >> width) as u64) << 1 | sign((x ^ sum) & (y ^ sum))
}
