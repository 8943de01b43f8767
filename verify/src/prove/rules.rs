//! The ways to show a claim from other claims, cheapest first.

use spillcheck_mir::lower::{EventId, Operator, low_bits};
use spillcheck_mir::{InstFlags, Traits};

use super::claim::{Claim, demands, pair_ports, rounded, unpacked};
use super::memory::Memory;
use super::motion::Walks;
use super::normalize::Normalizer;
use super::product::Product;
use super::search::Goals;
use super::terms::{Kind, Level, Term, Terms};
use super::{AFTER, BEFORE, Facts, Promise, Sides};
use crate::smt::Solver;

/// How often one line of reasoning may take a computed term round a loop.
const LAPS: u8 = 4;
/// How many steps above the place where two terms part the solver is still asked. Without this limit, one true
/// difference would send it every term that is computed from there.
const SOLVER_REACH: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// Take a copy that keeps only some bits apart.
    Split,
    /// The same operation on arguments that refine each other.
    Alike,
    Commuted,
    /// A bitwise operation on zeros, or a narrow copy of which *after* has cleared the rest.
    Zero,
    /// Put for a constant the value that a branch has shown to equal it.
    Equate,
    /// Show the claim about a PHI on each way into its join.
    Join,
    /// Take a lane out of a spill slot as it was put in. Unlike `Extract`, this leaves the lane as it was built, so
    /// that it can still be matched with *before*'s without normal forms.
    Unpack,
    Normalize,
    /// Find the part of a spill slot that a shift brings down.
    Extract,
    /// Take the same constant off two sums.
    Offset,
    /// Show the claim about terms that are computed from PHIs on each way into their join. Where one of them is
    /// little more than a PHI, this comes before the solver.
    Substitute {
        is_early: bool,
    },
    /// Ask the solver, taking for granted the pairs of parts that look alike, or only the pairs of leaves.
    Solve {
        cuts_parts: bool,
    },
}

/// The solver has two tries of each kind, since it pairs the parts anew when one of its pairs has failed.
const WAYS: [Way; 16] = [
    Way::Split,
    Way::Alike,
    Way::Commuted,
    Way::Zero,
    Way::Equate,
    Way::Join,
    Way::Unpack,
    Way::Normalize,
    Way::Extract,
    Way::Offset,
    Way::Substitute { is_early: true },
    Way::Solve { cuts_parts: true },
    Way::Solve { cuts_parts: true },
    Way::Solve { cuts_parts: false },
    Way::Solve { cuts_parts: false },
    Way::Substitute { is_early: false },
];

/// How far the search for a way to show one claim has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attempt {
    next: u8,
    laps: u8,
    /// The length of the longest chain of failed goals that this one has rested on.
    pub distance: u8,
}

pub struct Step {
    /// Where the premises start.
    pub first_attempt: Attempt,
    pub promise: Option<Promise>,
    /// The solver has yet to confirm that the claim follows from the premises.
    pub needs_solver: bool,
}

/// Everything that the rules read and note.
pub struct Rules<'a> {
    pub sides: Sides<'a>,
    pub product: &'a Product,
    pub memory: &'a Memory,
    pub terms: &'a mut Terms,
    pub normalizer: &'a mut Normalizer,
    pub walks: &'a mut Walks,
    pub solver: &'a mut Solver,
    /// The solver confirms every step that looks into an operation.
    pub solver_only: bool,
    pub facts: Facts,
    /// How many steps are left.
    pub budget: usize,
}

impl Rules<'_> {
    /// Returns false once the budget is spent.
    #[inline]
    pub fn spend(&mut self, steps: usize) -> bool {
        self.budget = self.budget.saturating_sub(steps);
        self.budget > 0
    }

    /// Adds the premises of the next way that applies to a claim.
    #[inline]
    pub fn next_way(
        &mut self,
        claim: Claim,
        attempt: &mut Attempt,
        goals: &Goals,
        premises: &mut Vec<Claim>,
    ) -> Option<Step> {
        while let Some(&way) = WAYS.get(attempt.next as usize) {
            attempt.next += 1;
            if matches!(way, Way::Solve { .. }) && attempt.distance > SOLVER_REACH {
                continue;
            }
            if self.premises(way, claim, goals, premises).is_some() && self.spend(1 + premises.len()) {
                let laps = attempt.laps
                    + u8::from(matches!(way, Way::Substitute { .. }) && self.grows_round_a_loop(claim, premises));
                let looks_inside = matches!(
                    way,
                    Way::Split | Way::Alike | Way::Commuted | Way::Zero | Way::Unpack | Way::Extract | Way::Offset
                );
                let needs_solver =
                    matches!(way, Way::Solve { .. }) || self.solver_only && looks_inside && self.is_computed(claim);
                if laps <= LAPS {
                    // The other ways are tried on the normal forms.
                    if way == Way::Normalize {
                        attempt.next = WAYS.len() as u8;
                    }
                    let promise = matches!(way, Way::Alike | Way::Commuted).then(|| self.promise(claim)).flatten();
                    return Some(Step { first_attempt: Attempt { laps, ..Attempt::default() }, promise, needs_solver });
                }
            }
            premises.clear();
        }
        None
    }

    /// Adds claims from which `claim` follows. `None` if the way does not apply.
    #[inline]
    pub fn premises(&mut self, way: Way, claim: Claim, goals: &Goals, premises: &mut Vec<Claim>) -> Option<()> {
        match way {
            Way::Split => self.split(claim, premises),
            Way::Alike => self.alike(claim, false, premises),
            Way::Commuted => self.alike(claim, true, premises),
            Way::Zero => self.zero(claim, premises),
            Way::Equate => {
                let Kind::Equated(width) = self.terms[claim.before].kind else { return None };
                let ([constant, other, _], low) = (self.terms[claim.before].args, low_bits(width));
                let parts = [(other, claim.mask & low), (constant, claim.mask & !low)];
                premises.extend(parts.map(|(before, mask)| Claim::new(before, claim.after, mask)));
                Some(())
            }
            Way::Unpack => {
                premises.push(Claim { after: unpacked(self.terms, claim.after, claim.mask)?, ..claim });
                Some(())
            }
            Way::Extract => {
                let [before, after] = [claim.before, claim.after]
                    .map(|term| self.normalizer.extracted(self.terms, term, claim.mask).unwrap_or(term));
                premises.push(Claim { before, after, ..claim });
                (premises[0] != claim).then_some(())
            }
            Way::Join => self.join(claim, premises),
            Way::Normalize => {
                let [before, after] = [claim.before, claim.after].map(|term| {
                    let source = self.normalizer.source(self.terms, term, claim.mask);
                    self.normalizer.normal(self.terms, source)
                });
                premises.push(Claim { before, after, ..claim });
                (premises[0] != claim).then_some(())
            }
            Way::Offset => self.offset(claim, premises),
            Way::Substitute { is_early } if is_early == self.plain_sides(claim).contains(&true) => {
                self.substitute(claim, premises)
            }
            Way::Substitute { .. } => None,
            Way::Solve { cuts_parts } => self.solve(claim, cuts_parts, goals, premises),
        }
    }

    #[inline]
    fn level(&self, claim: Claim) -> Level {
        self.terms[claim.before].level.max(self.terms[claim.after].level)
    }

    /// For each side, whether it takes no more from the deepest join than a PHI or a part of a spill slot.
    fn plain_sides(&self, claim: Claim) -> [bool; 2] {
        [claim.before, claim.after].map(|term| match self.terms[term].kind {
            Kind::Compute(Operator::ShiftRight, _) if self.terms[self.terms[term].args[0]].kind == Kind::Phi => true,
            kind => self.terms[term].level < self.level(claim) || kind == Kind::Phi,
        })
    }

    /// Whether a substitution has gone round a loop with a term that may be new each time.
    fn grows_round_a_loop(&self, claim: Claim, premises: &[Claim]) -> bool {
        self.plain_sides(claim).contains(&false)
            && premises.iter().any(|&premise| self.level(premise) >= self.level(claim))
    }

    pub fn is_computed(&self, claim: Claim) -> bool {
        [claim.before, claim.after].iter().any(|&term| matches!(self.terms[term].kind, Kind::Compute(..)))
    }

    #[inline]
    fn split(&self, Claim { before, after, mask }: Claim, premises: &mut Vec<Claim>) -> Option<()> {
        let (old, new) = (&self.terms[before], &self.terms[after]);
        if let Kind::Compute(Operator::Narrow, width) = new.kind {
            premises.extend([
                Claim::new(before, new.args[0], mask),
                Claim::new(before, Term::ZERO, mask & !low_bits(width)),
            ]);
        } else if let Some(parts) = self.parts(after) {
            premises.extend(parts.map(|(part, bits)| Claim::new(before, part, mask & bits)));
        } else if let Kind::Compute(Operator::Narrow, _) | Kind::Equated(_) = old.kind {
            premises.push(Claim::new(old.args[0], after, mask));
        } else {
            premises.extend(self.parts(before)?.map(|(part, bits)| Claim::new(part, after, mask & bits)));
        }
        Some(())
    }

    /// The terms that a term takes its bits from, each with those bits.
    #[inline]
    fn parts(&self, term: Term) -> Option<[(Term, u64); 3]> {
        let data = &self.terms[term];
        let Kind::Compute(operator, width) = data.kind else { return None };
        let (low, [first, second, chooser]) = (low_bits(width), data.args);
        let (chosen, rest) = match operator {
            Operator::Move => (low, Term::ZERO),
            Operator::AnyExtend => (low, Term::UNDEFINED),
            Operator::Merge => (self.terms.int(chooser)?, Term::ZERO),
            _ => return None,
        };
        Some([(first, low & chosen), (second, low & !chosen), (rest, !low)])
    }

    #[inline]
    fn alike(&mut self, claim: Claim, is_commuted: bool, premises: &mut Vec<Claim>) -> Option<()> {
        use Operator::*;
        let (old, new) = (&self.terms[claim.before], &self.terms[claim.after]);
        let (old_args, mut new_args) = (old.args, new.args);
        match (old.kind, new.kind) {
            (Kind::Compute(operator, width), Kind::Compute(new_operator, new_width)) if operator == new_operator => {
                // The low bits of these results depend on the low bits of the arguments alone.
                let narrowest = width.min(new_width);
                let may_differ = matches!(operator, Add | Sub | Mul | And | Or | Xor | Select)
                    && claim.mask & !low_bits(narrowest) == 0;
                if width != new_width && !may_differ || is_commuted && !operator.is_commutative() {
                    return None;
                }
                if is_commuted {
                    new_args.swap(0, 1);
                }
                let masks = demands(self.terms, operator, narrowest, old_args, claim.mask);
                for index in 0..3 {
                    if masks[index] != 0 {
                        premises.push(Claim::new(old_args[index], new_args[index], masks[index]));
                    }
                }
            }
            (Kind::Read(old_index), Kind::Read(new_index)) if !is_commuted => {
                let (old, new) = (&self.memory.reads[old_index as usize], &self.memory.reads[new_index as usize]);
                if old.access.bytes != new.access.bytes || (old.side, new.side) != (BEFORE as u8, AFTER as u8) {
                    return None;
                }
                self.check_same_bytes(old, new).ok()?;
                premises.push(Claim::new(old_args[0], new_args[0], u64::MAX));
            }
            (Kind::Output(label), Kind::Output(new_label)) if label == new_label && !is_commuted => {
                premises.push(Claim::new(old_args[0], new_args[0], u64::MAX));
            }
            (Kind::Apply(0, old), Kind::Apply(1, new)) => {
                self.same_application(claim, [old, new], is_commuted, premises)?
            }
            _ => return None,
        }
        Some(())
    }

    fn same_application(
        &self,
        claim: Claim,
        [old, new]: [EventId; 2],
        is_commuted: bool,
        premises: &mut Vec<Claim>,
    ) -> Option<()> {
        let [before, after] = self.sides.map(|side| side.program);
        let event = &before.events[old];
        if (event.opcode, event.kind) != (after.events[new].opcode, after.events[new].kind) {
            return None;
        }
        let swapped = if is_commuted {
            // LLVM commutes the first two sources, or the two after an accumulator.
            let opcode = &self.sides[BEFORE].function.target[event.opcode];
            let (defs, operands) = (opcode.signature.defs, &opcode.signature.operands);
            let first = (defs + usize::from(operands.get(defs)?.tied_to.is_some() && operands.len() > defs + 2)) as u16;
            Some(opcode.traits.contains(Traits::COMMUTABLE).then_some([first, first + 1])?)
        } else {
            None
        };
        let (ports, expected, held) =
            (before.inputs(old), self.terms.children(claim.before), self.terms.children(claim.after));
        pair_ports(ports, after.inputs(new), swapped, |old, new| {
            premises.push(Claim::new(expected[old], held[new], low_bits(ports[old].bits)));
        })
    }

    fn zero(&self, Claim { before, after, mask }: Claim, premises: &mut Vec<Claim>) -> Option<()> {
        let old = &self.terms[before];
        let Kind::Compute(operator, width) = old.kind else { return None };
        let low = low_bits(width);
        match operator {
            Operator::Narrow => premises
                .extend([Claim::new(old.args[0], after, mask & low), Claim::new(Term::ZERO, after, mask & !low)]),
            Operator::Or | Operator::Xor | Operator::And | Operator::Select if mask & !self.terms[after].zeros == 0 => {
                premises.extend(old.args[..2].iter().map(|&arg| Claim::new(arg, Term::ZERO, mask & low)));
            }
            _ => return None,
        }
        Some(())
    }

    /// Applies where each term is a PHI of the deepest join, or is settled before that join.
    #[inline]
    fn join(&self, claim: Claim, premises: &mut Vec<Claim>) -> Option<()> {
        let level = self.level(claim);
        level.join()?;
        let ways_in = |term: Term| match &self.terms[term] {
            data if data.level < level => Some(None),
            data => matches!(data.kind, Kind::Phi).then(|| Some(self.terms.children(term))),
        };
        match (ways_in(claim.before)?, ways_in(claim.after)?) {
            (Some(old), Some(new)) => {
                let mask = rounded(claim.mask);
                premises.extend(old.iter().zip(new).map(|(&before, &after)| Claim { before, after, mask }));
            }
            (Some(old), None) => premises.extend(old.iter().map(|&before| Claim { before, ..claim })),
            (None, new) => premises.extend(new?.iter().map(|&after| Claim { after, ..claim })),
        }
        Some(())
    }

    fn offset(&mut self, claim: Claim, premises: &mut Vec<Claim>) -> Option<()> {
        let (old, new) = (self.terms[claim.before], self.terms[claim.after]);
        let Kind::Compute(Operator::Add, width) = new.kind else { return None };
        if old.kind != new.kind {
            return None;
        }
        let distance = self.terms.int(old.args[1])?.wrapping_sub(self.terms.int(new.args[1])?);
        let distance = self.normalizer.int(self.terms, distance);
        let before = self.normalizer.make(self.terms, Operator::Add, width, [old.args[0], distance, Term::ZERO]);
        premises.push(Claim::new(
            before,
            new.args[0],
            demands(self.terms, Operator::Add, width, new.args, claim.mask)[0],
        ));
        Some(())
    }

    fn substitute(&mut self, claim: Claim, premises: &mut Vec<Claim>) -> Option<()> {
        let level = self.level(claim);
        let graph = &self.product.graph;
        let ways = graph.predecessors(graph.by_rank()[level.join()?]).len();
        let parts = self.normalizer.parts_at(self.terms, [claim.before, claim.after], level)?;
        if !self.spend(ways * parts.len()) {
            return None;
        }
        for way in 0..ways {
            let [before, after] = self.normalizer.on_way(self.terms, [claim.before, claim.after], &parts, way);
            premises.push(Claim { before, after, ..claim });
        }
        Some(())
    }

    /// The flags that *after* has on an operation and *before* does not.
    #[inline]
    fn promise(&self, claim: Claim) -> Option<Promise> {
        let origin =
            |side: usize, term: Term| *self.sides[side].program.origins.get(self.terms[term].origin as usize)?;
        let (after, promising) = (origin(AFTER, claim.after)?, InstFlags::NSW | InstFlags::NUW | InstFlags::EXACT);
        let new = &self.sides[AFTER].function[after];
        if !new.flags.intersects(promising) {
            return None;
        }
        let before = origin(BEFORE, claim.before)?;
        let old = &self.sides[BEFORE].function[before];
        let flags = new.flags & (promising - old.flags);
        (old.opcode == new.opcode && !flags.is_empty()).then_some(Promise { flags, before, after })
    }
}
