//! The prover: shows, with no hints and for any number of loop iterations, that *after* does what *before* does.
//!
//! 1. [`product`] walks both control-flow graphs in step and makes one graph of them.
//! 2. [`build`] turns both sides into terms over that graph, in which copies, spills and reloads vanish, and lists the
//!    pairs of values that can be observed.
//! 3. [`search`] shows each pair equal by induction, with the [`rules`]: structure first, then normal forms, and z3
//!    only for what is left.
//! 4. [`motion`] checks that reordered accesses are apart and that no load was moved to where it can fault.
//!
//! `docs/proofs.md` says what a proof assumes.

mod algebra;
mod build;
mod claim;
mod conditions;
mod exceptions;
mod explain;
mod graph;
mod memory;
mod motion;
mod normalize;
mod outcome;
mod phis;
mod product;
mod rules;
mod runs;
mod search;
mod terms;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::path::PathBuf;

use rustc_hash::FxHashSet;
use spillcheck_mir::Form;
use spillcheck_mir::lower::{Address, Constant, Lowered, Object};

use crate::smt::{Solver, Usage};
use build::{Builder, Obligation, Observable};
use memory::Memory;
use motion::Walks;
use normalize::Normalizer;
pub use outcome::{Facts, Gap, Parting, Place, Promise, Proof, Reason};
use product::Product;
use rules::Rules;
use runs::place_of;
use search::Search;
use terms::{Kind, Terms};

const BEFORE: usize = 0;
const AFTER: usize = 1;
type Sides<'a> = [Lowered<'a>; 2];

/// The steps that one proof may take: so many, and so many more for each operation of the two functions.
const STEPS: usize = 1_000_000;
const STEPS_PER_OP: usize = 200;
/// The same for the questions to the solver, with so many operations to one question.
const QUERIES: u32 = 256;
const OPS_PER_QUERY: u32 = 16;
/// How many terms are searched for the reason why an observable is undefined.
const MOST_CAUSES: usize = 256;
const OUT_OF_STEPS: &str = "the proof takes more steps than its budget allows";

#[derive(Clone, Debug)]
pub struct Options {
    /// How much work z3 may do on one question. Unlike time, this repeats exactly. With 0 it is never asked.
    pub solver_rlimit: u32,
    /// A directory for the questions to the solver, as standalone SMT-LIB files.
    pub emit_smt: Option<PathBuf>,
    /// Folds no constant and rewrites no term, and has the solver confirm each step that looks into an operation.
    pub solver_only: bool,
}

impl Default for Options {
    fn default() -> Self {
        Options { solver_rlimit: 500_000, emit_smt: None, solver_only: false }
    }
}

/// Proves pairs of functions, one after the other, reusing its buffers and the solver's answers.
pub struct Prover {
    solver_only: bool,
    product: Product,
    builder: Builder,
    terms: Terms,
    memory: Memory,
    normalizer: Normalizer,
    walks: Walks,
    search: Search,
    solver: Solver,
}

#[derive(Clone, Copy)]
struct Mode {
    /// Takes two branches that test differently to have changed their ways round.
    may_invert: bool,
    /// Uses what branches tell about the values that they test.
    uses_conditions: bool,
    /// Takes up only the obligation with this index, with a term for each copy, to tell where its value came from.
    explains: Option<usize>,
}

struct Failure {
    gap: Box<Gap>,
    /// The index of the obligation that could not be discharged, if that is what went wrong.
    obligation: Option<usize>,
}

impl From<Box<Gap>> for Failure {
    fn from(gap: Box<Gap>) -> Self {
        Failure { gap, obligation: None }
    }
}

impl Prover {
    pub fn new(options: Options) -> Self {
        Prover {
            solver_only: options.solver_only,
            product: Product::default(),
            builder: Builder::default(),
            terms: Terms::default(),
            memory: Memory::default(),
            normalizer: Normalizer::default(),
            walks: Walks::default(),
            search: Search::default(),
            solver: Solver::new(options.solver_rlimit, options.emit_smt),
        }
    }

    pub fn prove(&mut self, before: Lowered, after: Lowered) -> Result<Proof, Box<Gap>> {
        // Only passes over allocated code are known to use conditions, and looking for those blurs the samples.
        let uses_conditions = before.function.form == Form::Allocated;
        let (sides, mut mode) = ([before, after], Mode { may_invert: true, uses_conditions, explains: None });
        let mut failure = match self.attempt(sides, mode) {
            Ok(proof) => return Ok(proof),
            Err(failure) => failure,
        };
        let has_inversions = self.product.has_inversions;
        if failure.obligation.is_some()
            && !uses_conditions
            && after.function.form == Form::Allocated
            && let Ok(proof) = self.attempt(sides, Mode { uses_conditions: true, ..mode })
        {
            return Ok(proof);
        }
        // Where the guess of an inversion broke the shape, the other guess tells more.
        if has_inversions {
            let straight = Mode { may_invert: false, ..mode };
            match self.attempt(sides, straight) {
                Ok(proof) => return Ok(proof),
                Err(other) if other.obligation.is_some() && failure.obligation.is_none() => {
                    (failure, mode) = (other, straight)
                }
                Err(_) => {}
            }
        }
        if let Some(index) = failure.obligation.filter(|_| failure.gap.reason != Reason::SolverLimit)
            && let Err(Failure { gap, obligation: Some(_) }) =
                self.attempt(sides, Mode { explains: Some(index), ..mode })
        {
            failure.gap.parting = gap.parting;
        }
        Err(failure.gap)
    }

    /// Why a file for `emit_smt` could not be written, if that has happened since the last call.
    pub fn take_emit_error(&mut self) -> Option<String> {
        self.solver.emit_error.take()
    }

    fn attempt(&mut self, sides: Sides, mode: Mode) -> Result<Proof, Failure> {
        let Prover { product, builder, terms, memory, normalizer, walks, search, solver, .. } = self;
        let (target, solver_only) = (sides[BEFORE].function.target, self.solver_only);
        product.compute(sides, mode.may_invert)?;
        terms.reset(target.pointer_bits, mode.explains.is_some() || solver_only);
        builder.uses_conditions = mode.uses_conditions;
        builder.build(sides, product, terms, memory)?;

        normalizer.reset(!solver_only);
        walks.reset();
        search.reset(terms.len());
        solver.allowance = match mode.explains {
            Some(_) if solver.usage.confirmed == 0 => 0,
            _ if solver_only => u32::MAX,
            _ => QUERIES + op_count(sides) as u32 / OPS_PER_QUERY,
        };
        solver.usage = Usage::default();
        let (facts, budget) = (Facts::default(), step_budget(sides));
        let mut rules = Rules { sides, product, memory, terms, normalizer, walks, solver, solver_only, facts, budget };
        let mut rests_on_undefined = builder.goes_past_unreachable;
        let obligations = builder.obligations.iter().enumerate();
        for (index, obligation) in obligations.filter(|&(index, _)| mode.explains.is_none_or(|only| only == index)) {
            rules.discharge(search, obligation).map_err(|gap| Failure { gap, obligation: Some(index) })?;
            rests_on_undefined |= rules.is_undefined_in_before_only(obligation);
        }
        rules.check_motion(search)?;
        let (facts, solver_queries) = (rules.facts, rules.solver.usage.queries);
        Ok(Proof { facts, solver_queries, rests_on_undefined, promises: search.promises() })
    }
}

impl Rules<'_> {
    fn gap(&self, reason: Reason, message: &str, ops: [u32; 2]) -> Box<Gap> {
        let (reason, message) = if self.budget == 0 { (Reason::SolverLimit, OUT_OF_STEPS) } else { (reason, message) };
        Gap::new(reason, message, [BEFORE, AFTER].map(|side| place_of(self.sides[side], ops[side])))
    }

    #[inline]
    fn discharge(&mut self, search: &mut Search, obligation: &Obligation) -> Result<(), Box<Gap>> {
        let give_ups = self.solver.usage.give_ups;
        if search.prove(self, obligation.claim) {
            return self.check_tables(obligation);
        }
        if self.budget == 0 {
            return Err(self.gap(Reason::SolverLimit, OUT_OF_STEPS, obligation.ops));
        }
        let mut gap = self.explain(obligation, &search.goals);
        if self.solver.usage.give_ups > give_ups && gap.reason == Reason::Mismatch {
            gap.reason = Reason::SolverLimit;
            gap.message = format!("the solver could not tell whether {}", gap.message);
        }
        let target = self.sides[BEFORE].function.target;
        gap.suggested
            .extend(self.solver.usage.counterexample.iter().map(|&(cell, value)| (target.cell_register(cell), value)));
        Err(gap)
    }

    /// Checks that an indirect jump does not go through a table whose entries were not all paired.
    #[inline]
    fn check_tables(&mut self, obligation: &Obligation) -> Result<(), Box<Gap>> {
        let foreign = &self.product.foreign_tables;
        let Observable::Target(node) = obligation.observable else { return Ok(()) };
        if !foreign.iter().any(|entry| entry.0 == node) {
            return Ok(());
        }
        let (mut pending, mut seen, mut tables) = (vec![obligation.claim.before], FxHashSet::default(), Vec::new());
        while let Some(term) = pending.pop() {
            if let Some(Constant::Address(Address { object: Object::JumpTable(table), .. })) = self.terms.symbol(term) {
                tables.push(table);
            }
            pending.extend(self.terms.children(term).iter().filter(|&&child| seen.insert(child)));
        }
        if tables.is_empty() || tables.iter().any(|&table| foreign.contains(&(node, table))) {
            return Err(self.gap(Reason::Mismatch, "the entries of a jump table differ", obligation.ops));
        }
        Ok(())
    }

    fn check_motion(&mut self, search: &mut Search) -> Result<(), Box<Gap>> {
        if let Some(ops) = self.clashing_stores() {
            return Err(self.gap(Reason::PossibleAliasing, "two stores that may overlap have changed places", ops));
        }
        // The address of a load whose value is used has been settled by now. The rest are guesses, not worth z3's time.
        if !self.solver_only {
            self.solver.allowance = 0;
        }
        let (memory, product) = (self.memory, self.product);
        for read in memory.reads.iter().filter(|read| read.side as usize == AFTER) {
            let mut cursor = 0;
            let mut is_safe = false;
            while !is_safe && let Some(claim) = self.vouch_for(read, &mut cursor) {
                is_safe = search.prove(self, claim);
            }
            if !is_safe {
                let run = product.nodes[memory.regions[read.region as usize].node].runs[BEFORE];
                let message = "after has a load that may fault where before does not load from that address";
                return Err(self.gap(
                    Reason::Speculation,
                    message,
                    [product.sides[BEFORE].runs[run].last, read.access.op],
                ));
            }
        }
        Ok(())
    }

    /// Whether an observable is undefined on every way to it in *before*, and not so in *after*.
    #[inline]
    fn is_undefined_in_before_only(&self, obligation: &Obligation) -> bool {
        let claim = obligation.claim;
        let is_undefined = |term| {
            let (mut causes, mut seen) = (vec![term], FxHashSet::default());
            while let Some(cause) = causes.pop() {
                if matches!(self.terms[cause].kind, Kind::Phi | Kind::Equated(_)) || seen.len() > MOST_CAUSES {
                    return false;
                }
                let undefined =
                    self.terms.children(cause).iter().filter(|&&child| self.terms[child].sample.undefined != 0);
                causes.extend(undefined.filter(|&&child| seen.insert(child)));
            }
            true
        };
        let undefined_bits = |term| self.terms[term].sample.undefined & claim.mask;
        undefined_bits(claim.before) == claim.mask
            && undefined_bits(claim.after) != claim.mask
            && is_undefined(claim.before)
    }
}

fn op_count(sides: Sides) -> usize {
    sides.iter().map(|side| side.program.ops.len()).sum()
}

fn step_budget(sides: Sides) -> usize {
    STEPS + STEPS_PER_OP * op_count(sides)
}

#[inline]
fn widen(range: &Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}
