//! What a branch tells about values on one of its ways. LLVM uses this to delete `x = 0` after `if (x == 0)`.

use smallvec::{SmallVec, smallvec};
use spillcheck_mir::lower::{Operator, low_bits};

use super::terms::{Kind, NO_ORIGIN, Term, Terms};

/// The low `width` bits of `term` are `value`.
#[derive(Clone, Copy)]
pub struct Equation {
    pub term: Term,
    pub width: u8,
    pub value: u64,
}

pub type Equations = SmallVec<[Equation; 2]>;

/// The flag values in which the zero flag is set, as a truth table.
const ZERO_FLAG: u64 = 0xf0f0;

/// What holds where bit 0 of `condition` is defined and equal to `is_set`.
pub fn implied_by(terms: &mut Terms, condition: Term, is_set: bool) -> Option<Equations> {
    let test = terms[terms.uncopied(condition)];
    let Kind::Compute(operator, width) = test.kind else { return None };
    let [first, second, _] = test.args.map(|arg| terms.uncopied(arg));
    match (operator, is_set) {
        (Operator::Equal, true) | (Operator::NotEqual, false) => {
            Some(smallvec![Equation { term: first, width, value: terms.int(second)? & low_bits(width) }])
        }
        (Operator::Condition, _) => {
            let table = if is_set { terms.int(second)? } else { !terms.int(second)? };
            (table & 0xffff & !ZERO_FLAG == 0).then(|| of_zero_flag(terms, first))?
        }
        _ => None,
    }
}

fn of_zero_flag(terms: &mut Terms, flags: Term) -> Option<Equations> {
    let ([a, b, carry], kind) = (terms[flags].args.map(|arg| terms.uncopied(arg)), terms[flags].kind);
    let (operator, width, solution) = match (kind, terms.int(carry)? & 1) {
        (Kind::Compute(Operator::SubFlags, width), 1) => (Operator::Sub, width, terms.int(b)),
        (Kind::Compute(Operator::AddFlags, width), 0) => (Operator::Add, width, terms.int(b).map(u64::wrapping_neg)),
        _ => return None,
    };
    let result = Equation { term: terms.operation(operator, width, [a, b, Term::ZERO], NO_ORIGIN), width, value: 0 };
    let operand = solution.map(|value| Equation { term: a, width, value: value & low_bits(width) });
    Some(operand.into_iter().chain([result]).collect())
}
