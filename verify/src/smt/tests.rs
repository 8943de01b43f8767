//! z3 against the interpreter, on every operator and on seeded operands.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use spillcheck_mir::lower::Operator::{self, *};
use spillcheck_mir::lower::{Bits, low_bits};

use super::{Answer, Node, Query, Refinement, Solver};

#[rustfmt::skip]
pub const OPERATORS: [Operator; 31] = [
    Move, Narrow, AnyExtend, SignExtend, Add, Sub, Mul, MulHighUnsigned, MulHighSigned, DivUnsigned, DivSigned, And, Or,
    Xor, ShiftLeft, ShiftRight, ShiftRightSigned, RotateLeft, Merge, LeadingZeros, CountOnes, ReverseBits, ReverseBytes,
    Equal, NotEqual, LessUnsigned, LessSigned, Select, AddFlags, SubFlags, Condition,
];

/// Leans to the values at which operators change their behaviour, and has undefined bits one time in three.
pub fn random_bits(random: &mut SmallRng, width: u8) -> Bits {
    let value = match random.random_range(0..6) {
        0 => random.random_range(0..3),
        1 => random.random_range(0..130),
        2 => (1u64 << (width - 1)).wrapping_sub(random.random_range(0..2)),
        3 => u64::MAX - random.random_range(0..2),
        _ => random.random(),
    };
    let undefined = match random.random_range(0..9) {
        0 => 1 << random.random_range(0..64),
        1 => !low_bits(random.random_range(1..=64)),
        2 => random.random::<u64>() & random.random::<u64>(),
        _ => 0,
    };
    Bits { value: value & !undefined, undefined }
}

/// A question whose assumptions say that each operation gives the stated result, and whose conclusion is false. So it
/// is invalid exactly if z3 agrees with all of them.
fn agreement(cases: &[(Operator, u8, [Bits; 3], Bits)]) -> Query {
    let mut query = Query::default();
    for &(operator, width, args, result) in cases {
        let args = args.map(|bits| query.add(Node::Constant(bits)));
        let (computed, stated) = (query.add(Node::Operation(operator, width, args)), query.add(Node::Constant(result)));
        let both_ways = [(computed, stated), (stated, computed)];
        query.assumptions.extend(both_ways.map(|(before, after)| Refinement { before, after, mask: u64::MAX }));
    }
    query.conclusion = Refinement { before: query.int(0), after: query.int(1), mask: 1 };
    query
}

#[test]
fn z3_evaluates_every_operator_as_the_executor_does() {
    let (mut random, mut solver) = (SmallRng::seed_from_u64(1), Solver::new(u32::MAX, None));
    for (index, operator) in OPERATORS.into_iter().enumerate() {
        assert_eq!(operator as usize, index, "the list has every operator");
        let widths = [1, 5, 8, 16, 32, 33, 64].into_iter().filter(|width| operator != ReverseBytes || width % 8 == 0);
        let mut cases = Vec::new();
        for width in widths.flat_map(|width| [width; 24]) {
            let args = [0, 1, 2]
                .map(|at| if at < operator.arity() { random_bits(&mut random, width) } else { Bits::known(0) });
            cases.push((operator, width, args, operator.apply(width, args)));
        }
        if solver.ask(&agreement(&cases)) != Answer::Invalid(Vec::new()) {
            let culprit = cases.iter().find(|&&case| solver.ask(&agreement(&[case])) == Answer::Valid);
            panic!("z3 disagrees on {culprit:x?}");
        }
    }
}

#[test]
fn the_agreement_test_sees_a_wrong_value_and_a_wrong_undefined_bit() {
    let mut solver = Solver::new(u32::MAX, None);
    let args = [Bits::known(2), Bits::known(3), Bits::known(0)];
    for wrong in [Bits::known(6), Bits { value: 5, undefined: 1 << 40 }] {
        assert_eq!(solver.ask(&agreement(&[(Add, 64, args, wrong)])), Answer::Valid);
    }
}

/// Whether `x * y` is never one given number.
fn factoring() -> Query {
    let mut query = Query::default();
    let factor = Node::Variable { zeros: !low_bits(32), is_defined: true, register: None };
    let (x, y, zero, product) =
        (query.add(factor), query.add(factor), query.int(0), query.int(4_294_967_291 * 3_000_000_019));
    let computed = query.add(Node::Operation(Mul, 64, [x, y, zero]));
    let is_equal = query.add(Node::Operation(Equal, 64, [computed, product, zero]));
    query.conclusion = Refinement { before: zero, after: is_equal, mask: 1 };
    query
}

#[test]
fn a_hard_question_ends_at_the_limit_and_uses_up_the_allowance() {
    let mut solver = Solver::new(20_000, None);
    solver.allowance = 200;
    for _ in 0..3 {
        assert_eq!(solver.ask(&factoring()), Answer::Unknown);
    }
    assert_eq!((solver.usage.queries, solver.usage.give_ups), (2, 3));
}

#[test]
fn an_emitted_question_stands_alone() {
    let directory = tempfile::tempdir().unwrap();
    let mut solver = Solver::new(1000, Some(directory.path().join("queries")));
    solver.ask(&agreement(&[(Add, 8, [Bits::known(1); 3], Bits::known(3))]));
    let files: Vec<_> = std::fs::read_dir(directory.path().join("queries")).unwrap().collect();
    let [Ok(file)] = &files[..] else { panic!("{files:?}") };
    let text = std::fs::read_to_string(file.path()).unwrap();
    let fresh = z3::Solver::new();
    fresh.from_string(text.strip_suffix("(check-sat)\n").unwrap());
    assert_eq!(fresh.check(), z3::SatResult::Unsat);

    let mut blocked = Solver::new(1000, Some(file.path()));
    blocked.ask(&factoring());
    assert!(blocked.emit_error.unwrap().starts_with("cannot write"));
}

#[test]
fn a_question_that_would_blow_up_when_flattened_is_not_asked() {
    let (mut query, mut solver) = (factoring(), Solver::new(u32::MAX, None));
    let Refinement { before: zero, after: mut power, .. } = query.conclusion;
    for _ in 0..60 {
        power = query.add(Node::Operation(Mul, 64, [power, power, zero]));
    }
    query.conclusion.after = power;
    assert_eq!((solver.ask(&query), solver.usage.queries), (Answer::Unknown, 0));
}
