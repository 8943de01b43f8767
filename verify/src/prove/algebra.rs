//! Hands a claim to the solver, as a question about the few operations at the top of its two terms.
//!
//! What lies below those becomes variables. A part of *after* that looks like a part of *before* is replaced by it,
//! and the claim that it refines that part becomes a premise. Since every operator is monotone, the replacement can
//! only make *after* less defined.

use rustc_hash::FxHashMap;
use spillcheck_mir::lower::{Address, Bits, Constant, Object, Operator, Part, Split, low_bits};

use super::claim::{Claim, Status, demands};
use super::rules::Rules;
use super::search::Goals;
use super::terms::{Kind, Term, Terms};
use super::{AFTER, BEFORE};
use crate::smt::{Answer, Node, Query, Refinement, Value};

/// How many operations of each side a question may have.
const MOST_OPERATIONS: usize = 16;
/// How many inputs a guess is tried on before its premises are taken up, and before z3 is.
const FIRST_TRIALS: usize = 16;
const LAST_TRIALS: usize = 512;

impl Rules<'_> {
    /// Guesses the premises of a question that is worth asking.
    pub fn solve(&mut self, claim: Claim, cuts_parts: bool, goals: &Goals, premises: &mut Vec<Claim>) -> Option<()> {
        let has_hard_top = [claim.before, claim.after].iter().any(|&term| is_hard(self.terms, term));
        if !self.is_computed(claim) || has_hard_top && !self.solver_only || !self.spend(MOST_OPERATIONS * FIRST_TRIALS)
        {
            return None;
        }
        let terms = &*self.terms;
        let candidates = top(terms, claim.before, u64::MAX, |term, _| !is_hard(terms, term));
        let mut is_hopeless = false;
        top(terms, claim.after, claim.mask, |after, mask| {
            let is_leaf = !matches!(terms[after].kind, Kind::Compute(..)) || is_hard(terms, after);
            let is_shared =
                matches!(terms[after].kind, Kind::Constant | Kind::Symbol(_)) || candidates.contains(&after);
            if !is_leaf && !cuts_parts || is_shared && is_leaf {
                return !is_leaf;
            }
            // A premise about both roots would be the claim itself.
            let pairs = candidates.iter().map(|&before| Claim { before, after, mask });
            let pairs = pairs.filter(|pair| (pair.before, after) != (claim.before, claim.after));
            let scored = pairs.filter_map(|pair| Some((likeness(terms, goals, pair)?, pair)));
            let best =
                scored.filter(|&(likeness, _)| is_leaf || likeness.is_same_kind).max_by_key(|&(likeness, _)| likeness);
            premises.extend(best.map(|(_, pair)| pair));
            // A leaf that has been shown to differ from its likely partner would have to cancel out.
            let has_failed = |&before| matches!(Claim { before, after, mask }.settle(terms), Status::Open(pair) if goals.has_failed(pair));
            is_hopeless |= is_leaf && best.is_none() && candidates.iter().any(has_failed);
            best.is_none() && !is_leaf
        });
        (!is_hopeless && !query(terms, claim, premises).fails_a_trial(FIRST_TRIALS)).then_some(())
    }

    /// Whether the solver finds that a claim follows from the premises.
    pub fn follows_from(&mut self, claim: Claim, premises: &[Claim]) -> bool {
        let query = query(self.terms, claim, premises);
        !query.fails_a_trial(LAST_TRIALS) && self.solver.ask(&query) == Answer::Valid
    }
}

/// Whether a term is a product or a quotient that z3 would choke on. Those are matched by structure alone.
fn is_hard(terms: &Terms, term: Term) -> bool {
    use Operator::*;
    let is_constant = |arg: &Term| terms[*arg].kind == Kind::Constant;
    matches!(terms[term].kind, Kind::Compute(Mul | MulHighUnsigned | MulHighSigned | DivUnsigned | DivSigned, _))
        && !terms.children(term).iter().all(is_constant)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Likeness {
    is_settled: bool,
    is_assumed: bool,
    is_same_kind: bool,
    is_same_level: bool,
}

fn likeness(terms: &Terms, goals: &Goals, pair: Claim) -> Option<Likeness> {
    let (old, new) = (&terms[pair.before], &terms[pair.after]);
    let is_same_kind = match (old.kind, new.kind) {
        (Kind::Read(_), Kind::Read(_)) => true,
        (old, new) => old == new,
    };
    let (is_settled, is_assumed) = match pair.settle(terms) {
        Status::Holds => (true, true),
        Status::Open(claim) if !goals.has_failed(claim) => (false, goals.is_assumed(claim)),
        _ => return None,
    };
    let is_useless = matches!(old.kind, Kind::Constant) && old.sample.undefined != 0;
    (!is_useless).then_some(Likeness { is_settled, is_assumed, is_same_kind, is_same_level: old.level == new.level })
}

/// The terms at the top of `root`, each before its arguments. `opens` gets each with the bits of it that matter, and
/// says whether to look into it.
fn top(terms: &Terms, root: Term, mask: u64, mut opens: impl FnMut(Term, u64) -> bool) -> Vec<Term> {
    let mut waiting = std::collections::BTreeMap::from([(root, mask)]);
    let (mut found, mut opened) = (Vec::new(), 0);
    while let Some((term, mask)) = waiting.pop_last() {
        found.push(term);
        if let (true, Kind::Compute(operator, width)) =
            (opens(term, mask) && opened < MOST_OPERATIONS, terms[term].kind)
        {
            opened += 1;
            for (&arg, mask) in terms.children(term).iter().zip(demands(terms, operator, width, terms[term].args, mask))
            {
                *waiting.entry(arg).or_default() |= mask;
            }
        }
    }
    found
}

/// The question whether a claim follows from the premises.
pub fn query(terms: &Terms, claim: Claim, premises: &[Claim]) -> Query {
    let (query, variables, objects, values) = Default::default();
    let mut translation = Translation { terms, query, variables, objects, values };
    let is_constant = |term: Term| matches!(terms[term].kind, Kind::Constant);
    translation.add(BEFORE, claim.before, |term| premises.iter().all(|premise| premise.before != term));
    for premise in premises {
        let [before, after] =
            [(BEFORE, premise.before), (AFTER, premise.after)].map(|(side, term)| translation.value(side, term));
        if is_constant(premise.after) {
            translation.query.assumptions.push(Refinement { before, after, mask: premise.mask });
        } else {
            let mask = translation.query.int(premise.mask);
            let replaced = translation.query.add(Node::Operation(Operator::Merge, 64, [before, after, mask]));
            translation.values[AFTER].insert(premise.after, replaced);
        }
    }
    translation.add(AFTER, claim.after, |term| premises.iter().all(|premise| premise.after != term));
    let [before, after] =
        [(BEFORE, claim.before), (AFTER, claim.after)].map(|(side, term)| translation.value(side, term));
    translation.query.conclusion = Refinement { before, after, mask: claim.mask };
    translation.query
}

struct Translation<'a> {
    terms: &'a Terms,
    query: Query,
    variables: FxHashMap<Term, Value>,
    objects: FxHashMap<Object, Value>,
    values: [FxHashMap<Term, Value>; 2],
}

impl Translation<'_> {
    /// Translates the operations at the top of a term.
    fn add(&mut self, side: usize, root: Term, opens: impl Fn(Term) -> bool) {
        let terms = self.terms;
        let opens = |term| opens(term) && (term == root || !is_hard(terms, term));
        let found = top(terms, root, u64::MAX, |term, _| opens(term));
        let is_open = |term: &Term| matches!(terms[*term].kind, Kind::Compute(..)) && opens(*term);
        let opened: Vec<Term> = found.into_iter().filter(is_open).take(MOST_OPERATIONS).collect();
        for &term in opened.iter().rev() {
            if let Kind::Compute(operator, width) = terms[term].kind {
                let args = terms[term].args.map(|arg| self.value(side, arg));
                let value = self.query.add(Node::Operation(operator, width, args));
                self.values[side].insert(term, value);
            }
        }
    }

    fn value(&mut self, side: usize, term: Term) -> Value {
        if let Some(&value) = self.values[side].get(&term).or(self.variables.get(&term)) {
            return value;
        }
        let data = &self.terms[term];
        let value = match (data.kind, self.terms.symbol(term)) {
            (Kind::Constant, _) => self.query.add(Node::Constant(data.sample)),
            (_, Some(Constant::Address(address))) if !matches!(address.part, Part::Other(_)) => self.address(address),
            (kind, _) => {
                let register = if let Kind::Input(cell) = kind { Some(cell) } else { None };
                let is_defined = matches!(kind, Kind::Input(_) | Kind::Symbol(_));
                self.query.add(Node::Variable { zeros: data.zeros, is_defined, register })
            }
        };
        self.variables.insert(term, value);
        value
    }

    fn address(&mut self, Address { object, offset, part }: Address) -> Value {
        let (width, query) = (self.terms.pointer_bits, &mut self.query);
        let unknown = Node::Variable { zeros: !low_bits(width), is_defined: true, register: None };
        let start = *self.objects.entry(object).or_insert_with(|| query.add(unknown));
        let (zero, offset) = (query.add(Node::Constant(Bits::known(0))), query.int(offset as u64));
        let mut operation = |operator, width, a, b| query.add(Node::Operation(operator, width, [a, b, zero]));
        let whole = operation(Operator::Add, width, start, offset);
        let (Part::High(split) | Part::Low(split)) = part else { return whole };
        let low = match split {
            Split::Signed16 => operation(Operator::SignExtend, 16, whole, zero),
            Split::Page => operation(Operator::Move, 12, whole, zero),
        };
        if part == Part::Low(split) {
            operation(Operator::Move, width, low, zero)
        } else {
            operation(Operator::Sub, width, whole, low)
        }
    }
}
