//! Claims that some bits of a value of *after* refine those of a value of *before*, and the quick ways to settle one.

use spillcheck_mir::lower::{Label, Operator, Port, low_bits};

use super::terms::{Kind, Term, Terms};

/// Wherever both terms can be used, each bit of `mask` that is defined in `before` is defined and the same in `after`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Claim {
    pub before: Term,
    pub after: Term,
    pub mask: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Holds,
    Fails,
    /// It holds if this simpler claim does.
    Open(Claim),
}

impl Claim {
    #[inline]
    pub fn new(before: Term, after: Term, mask: u64) -> Self {
        Claim { before, after, mask }
    }

    /// Looks through copies and drops the bits that are known to agree.
    #[inline]
    pub fn settle(self, terms: &Terms) -> Status {
        let Claim { mut before, mut after, mut mask } = self;
        loop {
            let (old, new) = (&terms[before], &terms[after]);
            mask &= !(old.zeros & new.zeros);
            match old.kind {
                Kind::Constant => mask &= !old.sample.undefined,
                Kind::Compute(Operator::AnyExtend, width) => mask &= low_bits(width),
                Kind::Compute(Operator::Narrow, width) => mask &= low_bits(width) | !new.zeros,
                _ => {}
            }
            if mask == 0 || before == after {
                return Status::Holds;
            }
            if let Some(source) = copied_from(terms, after, mask) {
                after = source;
            } else if let Some(source) = copied_from(terms, before, mask) {
                before = source;
            } else if !new.sample.masked(mask).refines(old.sample.masked(mask)) {
                return Status::Fails;
            } else if matches!((old.kind, new.kind), (Kind::Constant, Kind::Constant)) {
                return Status::Holds;
            } else {
                return Status::Open(Claim { before, after, mask });
            }
        }
    }
}

/// The argument whose bits a term passes on unchanged under `mask`.
#[inline]
pub fn copied_from(terms: &Terms, term: Term, mask: u64) -> Option<Term> {
    let data = &terms[term];
    let Kind::Compute(operator, width) = data.kind else { return None };
    match operator {
        _ if mask & !low_bits(width) != 0 => None,
        Operator::Move | Operator::Narrow | Operator::AnyExtend | Operator::SignExtend => Some(data.args[0]),
        Operator::Merge => match terms.int(data.args[2])? & mask {
            0 => Some(data.args[1]),
            chosen => (chosen == mask).then_some(data.args[0]),
        },
        _ => None,
    }
}

/// The term that the bits of `mask` come from, through any number of copies.
pub fn original(terms: &Terms, mut term: Term, mask: u64) -> Term {
    while let Some(source) = copied_from(terms, term, mask) {
        term = source;
    }
    term
}

/// The term whose bits of `mask` were shifted up into a spill slot, if `term` shifts them down again.
pub fn unpacked(terms: &Terms, term: Term, mask: u64) -> Option<Term> {
    let Kind::Compute(Operator::ShiftRight, width) = terms[term].kind else { return None };
    let [slot, count, _] = terms[term].args;
    let count = terms.int(count).filter(|&count| count < width.into())?;
    let packed = &terms[original(terms, slot, mask << count)];
    let is_undone = packed.kind == Kind::Compute(Operator::ShiftLeft, width)
        && terms.int(packed.args[1]) == Some(count)
        && mask & !(low_bits(width) >> count) == 0;
    is_undone.then_some(packed.args[0])
}

/// The bits of each argument that the bits of `mask` in a result depend on, or a few more.
#[inline]
pub fn demands(terms: &Terms, operator: Operator, width: u8, args: [Term; 3], mask: u64) -> [u64; 3] {
    use Operator::*;
    let all = low_bits(width);
    let wanted = mask & all;
    match operator {
        Move | AnyExtend => [wanted, 0, 0],
        Narrow => [mask, 0, 0],
        SignExtend if wanted == mask => [wanted, 0, 0],
        Add | Sub | Mul if wanted >> 32 == 0 => [all & low_bits(32), all & low_bits(32), 0],
        And => match (terms.int(args[0]), terms.int(args[1])) {
            (_, Some(kept)) => [wanted & kept, wanted, 0],
            (Some(kept), None) => [wanted, wanted & kept, 0],
            (None, None) => [rounded(wanted) & all, rounded(wanted) & all, 0],
        },
        Or | Xor => [rounded(wanted) & all, rounded(wanted) & all, 0],
        ShiftLeft | ShiftRight | ShiftRightSigned | RotateLeft => {
            let moved = terms.int(args[1]).map(|count| count & all).filter(|&count| count < width.into());
            let source = moved.map_or(all, |count| match operator {
                ShiftLeft => wanted >> count,
                ShiftRight => wanted << count & all,
                ShiftRightSigned => wanted << count & all | 1 << (width - 1),
                _ => RotateLeft.value(width, [wanted, u64::from(width) - count, 0]),
            });
            [source, all, 0]
        }
        Merge => match terms.int(args[2]) {
            Some(chosen) => [wanted & chosen, wanted & !chosen, all],
            None => [rounded(wanted) & all; 3],
        },
        Select => [rounded(wanted) & all, rounded(wanted) & all, 1],
        AddFlags | SubFlags => [all, all, 1],
        Condition => [15, 0xffff, 0],
        SignExtend | LeadingZeros | CountOnes | ReverseBits | ReverseBytes => [all, 0, 0],
        Add | Sub | Mul | MulHighUnsigned | MulHighSigned | DivUnsigned | DivSigned => [all, all, 0],
        Equal | NotEqual | LessUnsigned | LessSigned => [all, all, 0],
    }
}

/// Widens a mask to the sizes that registers have, so that one pair of terms is not claimed under many masks.
#[inline]
pub fn rounded(mask: u64) -> u64 {
    let low = match mask as u32 {
        low @ 0..=1 => low,
        2..=0xff => 0xff,
        0x100..=0xffff => 0xffff,
        _ => u32::MAX,
    };
    u64::from(low) | if mask >> 32 == 0 { 0 } else { u64::MAX << 32 }
}

/// For each input of an event of *before*, the index of the input of *after* that must refine it. `None` if one is
/// missing, or if *after* has another that is more than a mark. The operands in `swapped` change places.
pub fn pair_ports(
    before: &[Port],
    after: &[Port],
    swapped: Option<[u16; 2]>,
    mut pair: impl FnMut(usize, usize),
) -> Option<()> {
    let operands = |ports: &[Port]| ports.iter().filter(|port| !matches!(port.label, Label::Fixed(_))).count();
    for (index, old) in before.iter().enumerate() {
        let label = match (old.label, swapped) {
            (Label::Operand { index, lane }, Some([first, second])) if index == first || index == second => {
                Label::Operand { index: first ^ second ^ index, lane }
            }
            (label, _) => label,
        };
        let fits = |new: &Port| {
            new.label == label && (new.bits == old.bits || new.bits > old.bits && matches!(label, Label::Fixed(_)))
        };
        pair(index, if after.get(index).is_some_and(fits) { index } else { after.iter().position(fits)? });
    }
    (operands(before) == operands(after)).then_some(())
}
