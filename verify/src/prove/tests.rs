//! Holds the rewrites, the known zeros and the demanded bits to the meaning of the operators.

use cranelift_entity::EntityRef;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use spillcheck_mir::Name;
use spillcheck_mir::lower::Operator::{self, *};
use spillcheck_mir::lower::{Address, Bits, Constant, Object, Part, Split};

use super::algebra::query;
use super::claim::{Claim, demands, unpacked};
use super::normalize::Normalizer;
use super::terms::{Kind, Level, NO_ORIGIN, Term, Terms};
use crate::smt::tests::{OPERATORS, random_bits};
use crate::smt::{Answer, Solver};

/// Builds terms just as they are written.
struct Bench {
    terms: Terms,
    normalizer: Normalizer,
}

impl Bench {
    fn new(pointer_bits: u8) -> Self {
        let mut bench = Bench { terms: Terms::default(), normalizer: Normalizer::default() };
        bench.terms.reset(pointer_bits, true);
        bench.normalizer.reset(true);
        bench
    }

    fn unknown(&mut self) -> Term {
        self.terms.given(64, Level::default(), NO_ORIGIN)
    }

    fn op(&mut self, operator: Operator, width: u8, given: &[Term]) -> Term {
        let args = [0, 1, 2].map(|at| given.get(at).copied().unwrap_or(Term::ZERO));
        self.terms.operation(operator, width, args, NO_ORIGIN)
    }

    /// Reads prefix notation: `Add32 x 5` is a sum at 32 bits, and `hi+4` the high part of an address plus 4.
    fn parse<'a>(&mut self, words: &mut impl Iterator<Item = &'a str>, [x, y]: [Term; 2]) -> Term {
        let word = words.next().unwrap();
        let name = word.trim_end_matches(|letter: char| letter.is_ascii_digit());
        let number = word[name.len()..].parse::<u64>().unwrap_or(0);
        let part = match name {
            "x" => return x,
            "y" => return y,
            "" => return self.terms.of_constant(Constant::Int(number)),
            "-" => return self.terms.of_constant(Constant::Int(number.wrapping_neg())),
            "whole+" => Part::Whole,
            "hi+" => Part::High(Split::Signed16),
            "lo+" => Part::Low(Split::Signed16),
            "page+" => Part::High(Split::Page),
            "pageoff+" => Part::Low(Split::Page),
            _ => {
                let operator = OPERATORS.into_iter().find(|operator| format!("{operator:?}") == name).unwrap();
                let args: Vec<Term> = (0..operator.arity()).map(|_| self.parse(words, [x, y])).collect();
                return self.op(operator, number as u8, &args);
            }
        };
        self.terms.of_constant(Constant::Address(Address {
            object: Object::Named(Name::new("g")),
            offset: number as i32,
            part,
        }))
    }

    fn read(pointer_bits: u8, texts: [&str; 2]) -> (Self, [Term; 2]) {
        let mut bench = Bench::new(pointer_bits);
        let unknowns = [bench.unknown(), bench.unknown()];
        let terms = texts.map(|text| bench.parse(&mut text.split(' '), unknowns));
        (bench, terms)
    }

    fn normal(&mut self, term: Term) -> Term {
        self.normalizer.normal(&mut self.terms, term)
    }

    fn both_ways(&self, one: Term, other: Term) -> [crate::smt::Query; 2] {
        [(one, other), (other, one)].map(|(before, after)| query(&self.terms, Claim::new(before, after, u64::MAX), &[]))
    }
}

/// Each rewrite, as two ways to write a term that must get one normal form.
const REWRITES: &[[&str; 2]] = &[
    ["Or32 ShiftLeft32 4660 16 22136", "305419896"],
    ["Move64 x", "x"],
    ["Move32 Add32 x y", "Add32 x y"],
    ["Narrow32 Add32 x y", "Add32 x y"],
    ["Narrow32 Narrow16 x", "Narrow16 x"],
    ["Move16 Move32 x", "Move16 x"],
    ["Mul32 Narrow32 x SignExtend32 y", "Mul32 x y"],
    ["Mul32 AnyExtend32 x y", "Mul32 y x"],
    ["Move32 Merge64 x y 4294967295", "Move32 x"],
    ["Move16 Merge64 x y 4294901760", "Move16 y"],
    ["Move8 ShiftRight64 Merge64 ShiftLeft64 x 8 y 65280 8", "Move8 x"],
    ["Xor8 x 257", "Xor8 1 x"],
    ["SignExtend32 SignExtend16 x", "SignExtend16 x"],
    ["SignExtend32 ShiftRightSigned64 SignExtend32 x y", "ShiftRightSigned64 SignExtend32 x y"],
    ["SignExtend32 Move16 x", "Move16 x"],
    ["Or32 x 0", "Move32 x"],
    ["Xor32 x 0", "Move32 x"],
    ["ShiftLeft32 x 0", "Move32 x"],
    ["ShiftRight32 x 0", "Move32 x"],
    ["ShiftRightSigned32 x 0", "Move32 x"],
    ["RotateLeft32 x 0", "Move32 x"],
    ["Or64 x x", "x"],
    ["And32 x x", "Move32 x"],
    ["And64 x 0", "0"],
    ["And64 x 4095", "Move12 x"],
    ["And64 x -1", "x"],
    ["Sub32 x 5", "Add32 x -5"],
    ["Add32 Add64 x 5 7", "Add32 x 12"],
    ["Add64 Add64 x 5 y", "Add64 Add64 y x 5"],
    ["Add16 Add16 x 5 Add16 y -5", "Add16 x y"],
    ["Add32 Sub64 x y 0", "Move32 Sub64 x y"],
    ["Add64 whole+0 0", "whole+0"],
    ["whole+8", "Add64 whole+0 8"],
    ["Add64 hi+4 lo+4", "whole+4"],
    ["Add64 pageoff+0 page+0", "whole+0"],
    ["NotEqual32 x y", "Xor1 Equal32 y x 1"],
    ["Xor64 Xor64 Equal32 x y 1 1", "Equal32 x y"],
    ["Xor1 Condition1 x 61680 1", "Condition1 x 3855"],
    ["Xor32 Xor64 x 5 6", "Xor32 x 3"],
    ["ShiftRight64 ShiftLeft64 x 32 32", "Move32 x"],
];

/// Terms that look as if a rewrite applied, and differ.
const LOOKALIKES: &[[&str; 2]] = &[
    ["Add64 x 0", "x"],
    ["Add64 Add32 x 5 7", "Add64 x 12"],
    ["Add64 Add32 x y 0", "Add32 x y"],
    ["Narrow16 Narrow32 x", "Narrow32 x"],
    ["SignExtend16 SignExtend32 x", "SignExtend32 x"],
    ["Add64 hi+4 lo+0", "whole+4"],
    ["Add64 hi+0 pageoff+0", "whole+0"],
    ["Xor64 Xor32 x 5 6", "Xor64 x 3"],
    ["ShiftRight64 ShiftLeft32 x 16 16", "Move48 x"],
];

#[test]
fn z3_confirms_every_rewrite() {
    let mut solver = Solver::new(u32::MAX, None);
    let narrow = [(32, ["Add32 hi+4 lo+4", "whole+4"])];
    for (pointer_bits, texts) in REWRITES.iter().map(|&texts| (64, texts)).chain(narrow) {
        let (mut bench, terms) = Bench::read(pointer_bits, texts);
        let normal = terms.map(|term| bench.normal(term));
        assert_eq!(normal[0], normal[1], "{texts:?}");
        for question in
            terms.into_iter().filter(|&term| term != normal[0]).flat_map(|term| bench.both_ways(term, normal[0]))
        {
            assert_eq!(solver.ask(&question), Answer::Valid, "{texts:?}");
        }
    }
}

#[test]
fn terms_that_differ_keep_different_normal_forms() {
    let mut solver = Solver::new(u32::MAX, None);
    for &texts in LOOKALIKES {
        let (mut bench, [one, other]) = Bench::read(64, texts);
        assert_ne!(bench.normal(one), bench.normal(other), "{texts:?}");
        assert!(bench.both_ways(one, other).iter().any(|question| solver.ask(question) != Answer::Valid), "{texts:?}");
    }
}

/// The value of every term, for random unknowns.
fn evaluate(terms: &Terms, random: &mut SmallRng) -> Vec<Bits> {
    let mut values: Vec<Bits> = Vec::new();
    for data in (0..terms.len()).map(|index| &terms[Term::new(index)]) {
        values.push(match data.kind {
            Kind::Constant => data.sample,
            Kind::Compute(operator, width) => operator.apply(width, data.args.map(|arg| values[arg.index()])),
            _ => random_bits(random, 32),
        });
    }
    values
}

fn random_operation(random: &mut SmallRng) -> (Operator, u8) {
    let rewritten = [Move, Narrow, SignExtend, Add, Add, Sub, And, Or, Xor, ShiftLeft, ShiftRight, Merge];
    let operators = if random.random_bool(0.7) { &rewritten[..] } else { &OPERATORS };
    let operator = operators[random.random_range(..operators.len())];
    (operator, [1, 8, 16, 32, 32, 64, 64][random.random_range(usize::from(operator == ReverseBytes)..7)])
}

#[test]
fn random_terms_keep_their_meaning_in_normal_form() {
    let (mut random, mut changed) = (SmallRng::seed_from_u64(2), 0);
    for round in 0..20_000 {
        let mut bench = Bench::new(64);
        let mut recent = vec![bench.unknown(), bench.unknown()];
        for _ in 0..4 {
            let (operator, width) = random_operation(&mut random);
            let mut arg = |at: usize| match random.random_range(0..4) {
                0 | 1 if at > 0 => {
                    let constants = [0, 1, 8, 16, 32, 0xff, 0xffff_ffff, u64::MAX << 32, u64::MAX, random.random()];
                    bench.terms.of_constant(Constant::Int(constants[random.random_range(..constants.len())]))
                }
                0 => recent[random.random_range(..recent.len())],
                _ => recent[recent.len() - 1],
            };
            let args: Vec<Term> = (0..operator.arity()).map(&mut arg).collect();
            recent.push(bench.op(operator, width, &args));
        }
        let (term, count) = (recent[recent.len() - 1], bench.terms.len());
        let normal = bench.normal(term);
        changed += usize::from(bench.terms.len() != count + 4);
        assert_eq!(bench.normal(normal), normal);
        for _ in 0..16 {
            let values = evaluate(&bench.terms, &mut random);
            assert_eq!(values[term.index()], values[normal.index()], "round {round}");
            assert_eq!(values[term.index()].masked(bench.terms[term].zeros), Bits::known(0), "round {round}");
        }
    }
    assert!(changed > 10_000, "{changed}");
}

#[test]
fn bits_that_are_not_demanded_do_not_matter() {
    let mut random = SmallRng::seed_from_u64(3);
    for _ in 0..100_000 {
        let ((operator, width), mut bench) = (random_operation(&mut random), Bench::new(64));
        let values =
            [0, 1, 2].map(|at| if at < operator.arity() { random_bits(&mut random, width) } else { Bits::known(0) });
        let args =
            values.map(|bits| if random.random() { bench.terms.constant(bits, NO_ORIGIN) } else { bench.unknown() });
        let mask = [1, 0xff, 0xffff_ffff, u64::MAX << 32, u64::MAX, random.random()][random.random_range(0..6)];
        let demanded = demands(&bench.terms, operator, width, args, mask);
        let refined = [0, 1, 2].map(|at| {
            let (kept, noise) = (demanded[at] & !values[at].undefined, random_bits(&mut random, 64));
            Bits { value: values[at].value & kept | noise.value & !kept, undefined: noise.undefined & !kept }
        });
        let refined = [0, 1, 2].map(|at| if at < operator.arity() { refined[at] } else { values[at] });
        let [old, new] = [values, refined].map(|args| operator.apply(width, args).masked(mask));
        assert!(new.refines(old), "{operator:?} at {width} under {mask:#x}: {values:x?} and {refined:x?}");
    }
}

#[test]
fn a_lane_is_unpacked_just_where_z3_finds_it_unchanged() {
    let mut solver = Solver::new(u32::MAX, None);
    for (text, mask, is_unchanged) in [
        ("ShiftRight64 Merge64 ShiftLeft64 x 8 y 65280 8", 0xff, true),
        ("ShiftRight64 Merge64 y Merge64 ShiftLeft64 x 8 y 65280 255 8", 1, true),
        ("ShiftRight32 ShiftLeft32 x 8 8", 0xff_ffff, true),
        ("ShiftRight64 Merge64 ShiftLeft64 x 8 y 65280 8", 0x1ff, false),
        ("ShiftRight64 Merge64 ShiftLeft64 x 7 y 65280 8", 1, false),
        ("ShiftRight32 ShiftLeft32 x 8 8", 1 << 24, false),
        ("ShiftRight64 ShiftLeft64 x 8 8", 1 << 56, false),
        ("ShiftRight64 ShiftLeft32 x 8 8", 1 << 24, false),
        ("ShiftRight64 ShiftLeft64 x 64 64", 1, false),
        ("ShiftRight64 ShiftLeft64 x y y", 1, false),
    ] {
        let (bench, [lane, reloaded]) = Bench::read(64, ["x", text]);
        assert_eq!(unpacked(&bench.terms, reloaded, mask), is_unchanged.then_some(lane), "{text}");
        let answer = solver.ask(&query(&bench.terms, Claim::new(lane, reloaded, mask), &[]));
        assert_eq!(answer == Answer::Valid, is_unchanged, "{text}");
    }
}
