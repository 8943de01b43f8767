//! Brings terms into a normal form, in which equal terms have one id.
//!
//! Each rewrite keeps the value and the undefined bits exactly, so it serves both sides alike. That is why `x + 0` is
//! not `x`: a sum spreads undefined bits upwards. A PHI that has one value on all its ways in is that value.

use cranelift_entity::{EntityRef, packed_option::PackedOption};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use spillcheck_mir::cfg::refill;
use spillcheck_mir::lower::{Address, Bits, Constant, Operator, Part, low_bits};

use super::claim::{demands, original};
use super::terms::{Kind, Level, NO_ORIGIN, Term, Terms};

/// How many operations over the PHIs of a join may be taken through it.
const MOST_PARTS: usize = 24;
/// How many PHIs are searched for the one value that they pass around.
const LARGEST_WEB: usize = 1024;
/// How many terms above a PHI are tried as that value.
const NEAREST_SOURCES: usize = 8;
/// How many operations deep two computations of that value may be apart.
const DEEPEST_COPY: u32 = 8;
/// How deep one rewrite may lead to another.
const REWRITE_DEPTH: u32 = 16;

pub type Parts = SmallVec<[Term; MOST_PARTS]>;

#[derive(Default)]
pub struct Normalizer {
    normal: Vec<PackedOption<Term>>,
    web: FxHashSet<Term>,
    frontier: Vec<Term>,
    operations: FxHashMap<(Operator, u8, [Term; 3]), Term>,
    constants: FxHashMap<Bits, Term>,
    stack: Vec<Term>,
    rewrites: bool,
    depth: u32,
}

impl Normalizer {
    /// Without `rewrites`, only terms that are built alike become one.
    pub fn reset(&mut self, rewrites: bool) {
        self.normal.clear();
        self.operations.clear();
        self.constants.clear();
        self.rewrites = rewrites;
    }

    fn known(&self, term: Term) -> Option<Term> {
        self.normal.get(term.index())?.expand()
    }

    fn note(&mut self, term: Term, normal: Term) {
        let needed = term.max(normal).index() + 1;
        if self.normal.len() < needed {
            self.normal.resize(needed, None.into());
        }
        self.normal[term.index()] = normal.into();
        self.normal[normal.index()] = normal.into();
    }

    pub fn normal(&mut self, terms: &mut Terms, root: Term) -> Term {
        self.stack.push(root);
        while let Some(&term) = self.stack.last() {
            if self.known(term).is_some() {
                self.stack.pop();
                continue;
            }
            let data = terms[term];
            let needs = match data.kind {
                Kind::Compute(operator, width) => {
                    let read = bits_read(operator, width);
                    [0, 1, 2].map(|at| {
                        let arg = if self.rewrites { original(terms, data.args[at], read[at]) } else { data.args[at] };
                        self.source(terms, arg, read[at])
                    })
                }
                Kind::Equated(_) => [data.args[0]; 3],
                Kind::Phi => match self.source(terms, term, u64::MAX) {
                    source if source == term => [Term::ZERO; 3],
                    source => [source; 3],
                },
                _ => [Term::ZERO; 3],
            };
            let ready = needs.map(|need| if need == Term::ZERO { Some(need) } else { self.known(need) });
            let [Some(a), Some(b), Some(c)] = ready else {
                self.stack.extend(needs.into_iter().filter(|&need| need != Term::ZERO));
                continue;
            };
            let normal = match data.kind {
                Kind::Compute(operator, width) => self.make(terms, operator, width, [a, b, c]),
                Kind::Phi if self.source(terms, term, u64::MAX) != term => a,
                Kind::Equated(_) => a,
                Kind::Constant => self.constant(terms, data.sample),
                _ => match terms.symbol(term) {
                    Some(Constant::Address(address)) if address.part == Part::Whole => self.whole(terms, address),
                    _ => term,
                },
            };
            self.note(term, normal);
        }
        self.known(root).expect("the loop ends with the root")
    }

    /// The one term that a PHI gets the bits of `mask` from, through any other PHIs and copies. Otherwise the term
    /// itself.
    pub fn source(&mut self, terms: &Terms, term: Term, mask: u64) -> Term {
        let mut term = term;
        while terms[term].kind == Kind::Phi {
            // The source may itself be a PHI. It lies on the way by which the join was first entered.
            let first_ways = std::iter::successors(Some(term), |&phi| {
                let earliest = terms.children(phi).iter().min().filter(|_| terms[phi].kind == Kind::Phi)?;
                Some(original(terms, *earliest, mask))
            });
            let Some(source) =
                first_ways.skip(1).take(NEAREST_SOURCES).find(|&source| self.is_only_source(terms, term, source, mask))
            else {
                break;
            };
            term = source;
        }
        term
    }

    fn is_only_source(&mut self, terms: &Terms, term: Term, source: Term, mask: u64) -> bool {
        self.web.clear();
        self.web.insert(term);
        refill(&mut self.frontier, 1, term);
        while let Some(phi) = self.frontier.pop() {
            for child in terms.children(phi).iter().map(|&child| original(terms, child, mask)) {
                if is_built_alike(terms, child, source, DEEPEST_COPY) {
                    continue;
                } else if terms[child].kind != Kind::Phi || self.web.len() > LARGEST_WEB {
                    return false;
                }
                self.frontier.extend(self.web.insert(child).then_some(child));
            }
        }
        true
    }

    /// For a right shift, the same shift of the part of a spill slot that the bits of `mask` come from.
    pub fn extracted(&mut self, terms: &mut Terms, term: Term, mask: u64) -> Option<Term> {
        let (kind, args) = (terms[term].kind, terms[term].args);
        let Kind::Compute(Operator::ShiftRight, width) = kind else { return None };
        let part = original(terms, args[0], demands(terms, Operator::ShiftRight, width, args, mask)[0]);
        (part != args[0]).then(|| self.make(terms, Operator::ShiftRight, width, [part, args[1], Term::ZERO]))
    }

    fn constant(&mut self, terms: &mut Terms, bits: Bits) -> Term {
        if bits == Bits::known(0) {
            return Term::ZERO;
        }
        let term = *self.constants.entry(bits).or_insert_with(|| terms.constant(bits, NO_ORIGIN));
        self.note(term, term);
        term
    }

    pub fn int(&mut self, terms: &mut Terms, value: u64) -> Term {
        self.constant(terms, Bits::known(value))
    }

    /// The address of an object plus an offset, as a sum.
    fn whole(&mut self, terms: &mut Terms, address: Address) -> Term {
        let start = terms.of_constant(Constant::Address(Address { offset: 0, part: Part::Whole, ..address }));
        self.note(start, start);
        match address.offset {
            0 => start,
            offset => self.with_int(terms, Operator::Add, terms.pointer_bits, start, offset as u64),
        }
    }

    fn unary(&mut self, terms: &mut Terms, operator: Operator, width: u8, arg: Term) -> Term {
        self.make(terms, operator, width, [arg, Term::ZERO, Term::ZERO])
    }

    fn with_int(&mut self, terms: &mut Terms, operator: Operator, width: u8, arg: Term, value: u64) -> Term {
        let value = self.int(terms, value);
        self.make(terms, operator, width, [arg, value, Term::ZERO])
    }

    /// The normal form of an operation on normal terms.
    pub fn make(&mut self, terms: &mut Terms, operator: Operator, width: u8, mut args: [Term; 3]) -> Term {
        if terms.is_plain_copy(operator, width, args[0]) {
            return args[0];
        }
        if self.rewrites {
            self.trim(terms, operator, width, &mut args);
            if args.iter().all(|&arg| matches!(terms[arg].kind, Kind::Constant)) {
                let bits = operator.apply(width, args.map(|arg| terms[arg].sample));
                return self.constant(terms, bits);
            }
            self.depth += 1;
            let rewritten = if self.depth < REWRITE_DEPTH { self.rewrite(terms, operator, width, args) } else { None };
            self.depth -= 1;
            if let Some(term) = rewritten {
                return term;
            }
        }
        let term = *self
            .operations
            .entry((operator, width, args))
            .or_insert_with(|| terms.operation(operator, width, args, NO_ORIGIN));
        self.note(term, term);
        term
    }

    /// Drops from the arguments what the operation does not read, and puts those that commute in order.
    fn trim(&mut self, terms: &mut Terms, operator: Operator, width: u8, args: &mut [Term; 3]) {
        for (arg, mask) in args.iter_mut().zip(bits_read(operator, width)).take(operator.arity()) {
            *arg = original(terms, *arg, mask);
            while let Some(part) = self.extracted(terms, *arg, mask) {
                *arg = original(terms, part, mask);
            }
            if matches!(terms[*arg].kind, Kind::Constant) {
                let bits = terms[*arg].sample.masked(mask);
                *arg = self.constant(terms, bits);
            }
        }
        let order = |term: Term| (matches!(terms[term].kind, Kind::Constant), term);
        if operator.is_commutative() && order(args[0]) > order(args[1]) {
            args.swap(0, 1);
        }
    }

    fn rewrite(&mut self, terms: &mut Terms, operator: Operator, width: u8, [a, b, _]: [Term; 3]) -> Option<Term> {
        use Operator::*;
        let (inner, [x, y, _]) = (terms[a].kind, terms[a].args);
        Some(match (operator, terms.int(b), inner) {
            (Move | Narrow, ..) if terms.is_plain_copy(operator, width, a) => a,
            (Narrow, _, Kind::Compute(Narrow, inner)) if inner <= width => a,
            (SignExtend, _, Kind::Compute(SignExtend, inner)) if inner <= width => a,
            (SignExtend, _, Kind::Compute(ShiftRightSigned, 64)) if matches!(terms[x].kind, Kind::Compute(SignExtend, inner) if inner <= width) => {
                a
            }
            (SignExtend, ..) if terms[a].zeros >> (width - 1) & 1 != 0 => self.unary(terms, Move, width, a),
            (Or | Xor | ShiftLeft | ShiftRight | ShiftRightSigned | RotateLeft, Some(0), _) => {
                self.unary(terms, Move, width, a)
            }
            (Or | And, ..) if a == b => self.unary(terms, Move, width, a),
            (And, Some(0), _) => Term::ZERO,
            (And, Some(mask), _) if mask & mask.wrapping_add(1) == 0 => {
                self.unary(terms, Move, mask.count_ones() as u8, a)
            }
            (Sub, Some(value), _) => self.with_int(terms, Add, width, a, value.wrapping_neg()),
            (Add, ..) => return self.rewrite_sum(terms, width, a, b),
            (NotEqual, ..) => {
                let equal = self.make(terms, Equal, width, [a, b, Term::ZERO]);
                self.with_int(terms, Xor, 1, equal, 1)
            }
            (Xor, Some(1), _) if width > 1 && terms[a].zeros | 1 == u64::MAX => self.with_int(terms, Xor, 1, a, 1),
            (Xor, Some(1), Kind::Compute(Condition, inner)) => {
                self.with_int(terms, Condition, inner, x, !terms.int(y)?)
            }
            (Xor, Some(value), Kind::Compute(Xor, inner)) if inner >= width => {
                self.with_int(terms, Xor, width, x, value ^ terms.int(y)?)
            }
            (ShiftRight, Some(count), Kind::Compute(ShiftLeft, inner))
                if inner == width && terms.int(y) == Some(count) && count < width.into() =>
            {
                self.unary(terms, Move, width - count as u8, x)
            }
            _ => return None,
        })
    }

    /// Gathers the constants of a sum at its top, and joins the two parts of an address.
    fn rewrite_sum(&mut self, terms: &mut Terms, width: u8, a: Term, b: Term) -> Option<Term> {
        use Operator::*;
        let displaced = |term: Term| match terms[term].kind {
            Kind::Compute(Add, inner) if inner >= width => Some((terms[term].args[0], terms.int(terms[term].args[1])?)),
            _ => None,
        };
        match (displaced(a), displaced(b), terms.int(b)) {
            (Some((base, first)), _, Some(second)) => {
                Some(self.with_int(terms, Add, width, base, first.wrapping_add(second)))
            }
            (None, _, Some(0)) => {
                let spreads_nothing =
                    matches!(terms[a].kind, Kind::Symbol(_) | Kind::Input(_) | Kind::Compute(Add | Sub | Mul, _));
                let is_wide_enough = !matches!(terms[a].kind, Kind::Compute(_, inner) if inner < width);
                (spreads_nothing && is_wide_enough).then(|| self.unary(terms, Move, width, a))
            }
            (None, None, _) => {
                let (Constant::Address(one), Constant::Address(other)) = (terms.symbol(a)?, terms.symbol(b)?) else {
                    return None;
                };
                let are_halves = matches!((one.part, other.part), (Part::High(p), Part::Low(q)) | (Part::Low(p), Part::High(q)) if p == q);
                let is_whole = are_halves
                    && (one.object, one.offset) == (other.object, other.offset)
                    && width == terms.pointer_bits;
                is_whole.then(|| self.whole(terms, one))
            }
            (first, second, _) => {
                let ((a, first), (b, second)) = (first.unwrap_or((a, 0)), second.unwrap_or((b, 0)));
                let sum = self.make(terms, Add, width, [a, b, Term::ZERO]);
                Some(self.with_int(terms, Add, width, sum, first.wrapping_add(second)))
            }
        }
    }

    /// The terms under `roots` that depend on the PHIs of `level`, each after its arguments. `None` if they are too
    /// many, if they are only PHIs, or if one is opaque.
    pub fn parts_at(&self, terms: &Terms, roots: [Term; 2], level: Level) -> Option<Parts> {
        let mut parts: Parts = roots.into_iter().filter(|&root| terms[root].level == level).collect();
        let mut next = 0;
        while let Some(&part) = parts.get(next) {
            next += 1;
            match terms[part].kind {
                Kind::Phi => {}
                Kind::Compute(..) if parts.len() < MOST_PARTS => {
                    for &arg in terms.children(part) {
                        if terms[arg].level == level && !parts.contains(&arg) {
                            parts.push(arg);
                        }
                    }
                }
                _ => return None,
            }
        }
        parts.sort_unstable();
        parts.iter().any(|&part| terms[part].kind != Kind::Phi).then_some(parts)
    }

    /// What `roots` will be, seen from the end of one way into the join of their `parts`.
    pub fn on_way(&mut self, terms: &mut Terms, roots: [Term; 2], parts: &Parts, way: usize) -> [Term; 2] {
        let mut images = Parts::new();
        let image = |images: &Parts, term: Term| parts.binary_search(&term).map_or(term, |index| images[index]);
        for &part in parts {
            let new = match terms[part].kind {
                Kind::Compute(operator, width) => {
                    let args = terms[part].args.map(|arg| image(&images, arg));
                    self.make(terms, operator, width, args)
                }
                _ => self.normal(terms, terms.children(part)[way]),
            };
            images.push(new);
        }
        roots.map(|root| image(&images, root))
    }
}

/// Whether two terms are the same operations on the same leaves, as a value and its recomputation are.
fn is_built_alike(terms: &Terms, one: Term, other: Term, depth: u32) -> bool {
    let (a, b) = (&terms[one], &terms[other]);
    one == other
        || match a.kind {
            Kind::Constant => b.kind == Kind::Constant && a.sample == b.sample,
            Kind::Compute(operator, width) if depth > 0 && (a.kind, a.sample) == (b.kind, b.sample) => {
                bits_read(operator, width).into_iter().enumerate().take(operator.arity()).all(|(at, mask)| {
                    let [one, other] = [a, b].map(|data| original(terms, data.args[at], mask));
                    is_built_alike(terms, one, other, depth - 1)
                })
            }
            _ => false,
        }
}

/// The bits of each argument that an operation looks at.
fn bits_read(operator: Operator, width: u8) -> [u64; 3] {
    let all = low_bits(width);
    match operator {
        Operator::Narrow => [u64::MAX, 0, 0],
        Operator::Condition => [15, 0xffff, 0],
        Operator::Merge => [all; 3],
        _ => [all, all, 1],
    }
}
