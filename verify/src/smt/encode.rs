//! Writes a question as SMT-LIB. Node `n` is two 64-bit vectors, as in [`Bits`]: `vn`, and `un` for its undefined bits.
//! The formulas mirror [`Operator::apply`], and a test holds them to it.

use std::fmt::Write;

use cranelift_entity::EntityRef;
use spillcheck_mir::lower::{Bits, Operator, low_bits};

use super::{Node, Query, Refinement, Value};

const ZERO: &str = "#x0000000000000000";

/// The name of the free value behind a variable.
pub fn variable(value: Value) -> String {
    format!("x{}", value.index())
}

/// A script that is unsatisfiable if the question's conclusion follows. It lacks only the `(check-sat)`.
pub fn script(query: &Query) -> String {
    let mut out = String::from("; unsat: after refines before. vN is a value, and uN marks its undefined bits.\n");
    let mut line = |text: String| _ = writeln!(out, "{text}");
    for (value, node) in &query.nodes {
        let (raw, undefined) = match *node {
            Node::Constant(Bits { value, undefined }) => (hex(value), hex(undefined)),
            Node::Variable { zeros, is_defined, .. } => {
                let mut free = |name: String| {
                    line(format!("(declare-const {name} (_ BitVec 64))"));
                    masked(&name, !zeros)
                };
                (free(variable(value)), if is_defined { ZERO.into() } else { free(format!("y{}", value.index())) })
            }
            Node::Operation(operator, width, args) => {
                let [values, undefined] = ['v', 'u'].map(|prefix| args.map(|arg| format!("{prefix}{}", arg.index())));
                let [values, undefined] = [&values, &undefined].map(|names| names.each_ref().map(String::as_str));
                (result(operator, width, values), undefined_bits(operator, width, values, undefined))
            }
        };
        let index = value.index();
        line(format!("(define-fun u{index} () (_ BitVec 64) {undefined})"));
        line(format!("(define-fun v{index} () (_ BitVec 64) (bvand {raw} (bvnot u{index})))"));
    }
    query.assumptions.iter().for_each(|assumption| line(format!("(assert {})", refinement(assumption))));
    line(format!("(assert (not {}))", refinement(&query.conclusion)));
    out
}

fn refinement(&Refinement { before, after, mask }: &Refinement) -> String {
    let (old, new) = (before.index(), after.index());
    format!("(= {ZERO} (bvand (bvor (bvxor v{old} v{new}) u{new}) (bvnot u{old}) {}))", hex(mask))
}

fn hex(value: u64) -> String {
    format!("#x{value:016x}")
}

fn masked(value: &str, mask: u64) -> String {
    format!("(bvand {value} {})", hex(mask))
}

fn bits(value: &str, high: u8, low: u8) -> String {
    format!("((_ extract {high} {low}) {value})")
}

fn is_set(value: &str, bit: u8) -> String {
    format!("(= #b1 {})", bits(value, bit, bit))
}

fn widened(value: &str, by: u8) -> String {
    format!("((_ zero_extend {by}) {value})")
}

fn joined(operator: &str, parts: impl Iterator<Item = String>) -> String {
    parts.reduce(|all, part| format!("({operator} {all} {part})")).unwrap_or_default()
}

/// Mirrors [`Operator::value`].
fn result(operator: Operator, width: u8, [a, b, c]: [&str; 3]) -> String {
    use Operator::*;
    let (x, y) = (bits(a, width - 1, 0), bits(b, width - 1, 0));
    let number = |value: u8| format!("(_ bv{value} {width})");
    let binary = |name: &str| format!("({name} {x} {y})");
    let high_half = |extend: &str| {
        bits(&format!("(bvmul ((_ {extend} {width}) {x}) ((_ {extend} {width}) {y}))"), 2 * width - 1, width)
    };
    let quotient = |name: &str| format!("(ite (= {y} {0}) {0} {1})", number(0), binary(name));
    let truth = |name: &str| format!("(ite {} {} {})", binary(name), number(1), number(0));
    let narrow = match operator {
        SignExtend => return format!("((_ sign_extend {}) {x})", 64 - width),
        AddFlags => return flags(width, &x, &y, c),
        SubFlags => return flags(width, &x, &format!("(bvnot {y})"), c),
        Condition => return masked(&format!("(bvlshr {b} {})", masked(a, 15)), 1),
        Move | Narrow | AnyExtend => x.clone(),
        Add => binary("bvadd"),
        Sub => binary("bvsub"),
        Mul => binary("bvmul"),
        MulHighUnsigned => high_half("zero_extend"),
        MulHighSigned => high_half("sign_extend"),
        DivUnsigned => quotient("bvudiv"),
        DivSigned => quotient("bvsdiv"),
        And => binary("bvand"),
        Or => binary("bvor"),
        Xor => binary("bvxor"),
        ShiftLeft => binary("bvshl"),
        ShiftRight => binary("bvlshr"),
        ShiftRightSigned => binary("bvashr"),
        RotateLeft => {
            let count = format!("(bvurem {y} {})", number(width));
            format!("(bvor (bvshl {x} {count}) (bvlshr {x} (bvsub {} {count})))", number(width))
        }
        Merge => bits(&format!("(bvor (bvand {a} {c}) (bvand {b} (bvnot {c})))"), width - 1, 0),
        LeadingZeros => (0..width)
            .fold(number(width), |lower, bit| format!("(ite {} {} {lower})", is_set(a, bit), number(width - 1 - bit))),
        CountOnes => joined("bvadd", (0..width).map(|bit| widened(&bits(a, bit, bit), width - 1))),
        ReverseBits => joined("concat", (0..width).map(|bit| bits(a, bit, bit))),
        ReverseBytes => joined("concat", (0..width / 8).map(|byte| bits(a, 8 * byte + 7, 8 * byte))),
        Equal => truth("="),
        NotEqual => truth("distinct"),
        LessUnsigned => truth("bvult"),
        LessSigned => truth("bvslt"),
        Select => format!("(ite {} {x} {y})", is_set(c, 0)),
    };
    widened(&narrow, 64 - width)
}

/// The negative, zero, carry and overflow flags of a sum of two narrow values and bit 0 of `carry`.
fn flags(width: u8, x: &str, y: &str, carry: &str) -> String {
    let wide = format!("(bvadd {} {} {})", widened(x, 1), widened(y, 1), widened(&bits(carry, 0, 0), width));
    let (sum, top) = (bits("wide", width - 1, 0), width - 1);
    let four = [
        bits("wide", top, top),
        format!("(ite (= {sum} (_ bv0 {width})) #b1 #b0)"),
        bits("wide", width, width),
        bits(&format!("(bvand (bvxor {x} {sum}) (bvxor {y} {sum}))"), top, top),
    ];
    format!("(let ((wide {wide})) {})", widened(&joined("concat", four.into_iter()), 60))
}

fn undefined_bits(operator: Operator, width: u8, [a, b, c]: [&str; 3], [ua, ub, uc]: [&str; 3]) -> String {
    use Operator::*;
    let mask = low_bits(width);
    let either = masked(&format!("(bvor {ua} {ub})"), mask);
    let unless = |undefined: &str, result: u64, otherwise: &str| {
        format!("(ite (= {undefined} {ZERO}) {otherwise} {})", hex(result))
    };
    let all_if = |undefined: &str, result: u64| unless(undefined, result, ZERO);
    let moved_like_the_value = || result(operator, width, [ua, b, ZERO]);
    match operator {
        Move | SignExtend | ReverseBits | ReverseBytes => moved_like_the_value(),
        Narrow => format!("(bvor {ua} {})", masked(a, !mask)),
        AnyExtend => format!("(bvor {ua} {})", hex(!mask)),
        Add | Sub | Mul => masked(&format!("(bvor {either} (bvneg {either}))"), mask),
        MulHighUnsigned | MulHighSigned | DivUnsigned | DivSigned => all_if(&either, mask),
        And => format!("(bvand {either} (bvor {a} {ua}) (bvor {b} {ub}))"),
        Or => format!("(bvand {either} (bvnot {a}) (bvnot {b}))"),
        Xor => either,
        ShiftLeft | ShiftRight | ShiftRightSigned | RotateLeft => {
            unless(&masked(ub, mask), mask, &moved_like_the_value())
        }
        Merge => masked(&format!("(bvor {uc} (bvand {ua} {c}) (bvand {ub} (bvnot {c})))"), mask),
        LeadingZeros | CountOnes => all_if(&masked(ua, mask), low_bits(width.ilog2() as u8 + 1)),
        Equal | NotEqual | LessUnsigned | LessSigned => all_if(&either, 1),
        Select => unless(&masked(uc, 1), mask, &result(operator, width, [ua, ub, c])),
        AddFlags | SubFlags => all_if(&format!("(bvor {either} {})", masked(uc, 1)), 15),
        Condition => all_if(&format!("(bvor {} {})", masked(ua, 15), masked(ub, 0xffff)), 1),
    }
}
