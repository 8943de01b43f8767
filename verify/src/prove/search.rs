//! Finds the largest set of claims that support each other.
//!
//! A goal is taken to hold from the moment that it is raised, so a claim about the PHIs of a loop can rest on itself
//! one iteration earlier: that is the induction. When a goal runs out of ways to be shown it fails for good, and each
//! goal that rested on it goes on to its own next way. Nothing is ever undone, so the work is linear in the goals
//! raised. A cycle of goals always passes through a join, where time steps back, since every other rule leads to
//! smaller terms.

use std::num::NonZeroU32;

use cranelift_entity::{EntityRef, PrimaryMap, entity_impl, packed_option::PackedOption};
use rustc_hash::FxHashMap;

use super::Promise;
use super::claim::{Claim, Status};
use super::rules::{Attempt, Rules};

#[derive(Clone, Copy, PartialEq, Eq)]
struct GoalId(u32);
entity_impl!(GoalId);

#[derive(Clone, Copy, PartialEq, Eq)]
struct LinkId(u32);
entity_impl!(LinkId);

#[derive(Clone, Copy)]
struct Goal {
    claim: Claim,
    /// The next way to try.
    attempt: Attempt,
    /// Its place in the order of failures.
    failure: Option<NonZeroU32>,
    /// Whether it waits for its turn, and so rests on nothing.
    is_pending: bool,
    dependents: PackedOption<LinkId>,
}

impl Goal {
    fn rests_on(&self, attempt: Attempt) -> bool {
        self.attempt == attempt && self.failure.is_none() && !self.is_pending
    }
}

/// A step for the solver to confirm. It waits until nothing else is left to do, since its premises often fail.
struct Question {
    goal: GoalId,
    attempt: Attempt,
    premises: Vec<Claim>,
}

/// Says that a goal rests on another, for as long as it has not gone on to another way.
#[derive(Clone, Copy)]
struct Link {
    goal: GoalId,
    attempt: Attempt,
    next: PackedOption<LinkId>,
}

/// The goals that have been raised.
#[derive(Default)]
pub struct Goals {
    goals: PrimaryMap<GoalId, Goal>,
    /// Most terms of *after* are in one claim only, which is found without hashing.
    first: Vec<PackedOption<GoalId>>,
    others: FxHashMap<Claim, GoalId>,
}

impl Goals {
    #[inline]
    fn find(&self, claim: Claim) -> Option<GoalId> {
        let first = self.first.get(claim.after.index())?.expand()?;
        if self.goals[first].claim == claim { Some(first) } else { self.others.get(&claim).copied() }
    }

    #[inline]
    fn raise(&mut self, claim: Claim, attempt: Attempt) -> GoalId {
        let goal = self.goals.push(Goal { claim, attempt, failure: None, is_pending: true, dependents: None.into() });
        if self.first.len() <= claim.after.index() {
            self.first.resize(claim.after.index() + 1, None.into());
        }
        match &mut self.first[claim.after.index()] {
            first if first.is_none() => *first = goal.into(),
            _ => _ = self.others.insert(claim, goal),
        }
        goal
    }

    /// Whether a settled claim has been tried in every way.
    pub fn has_failed(&self, claim: Claim) -> bool {
        self.failure(claim).is_some()
    }

    /// For a settled claim that has failed, its place in the order of failures. A cause fails before its effects.
    pub fn failure(&self, claim: Claim) -> Option<u32> {
        self.goals[self.find(claim)?].failure.map(NonZeroU32::get)
    }

    /// Whether a settled claim has been raised and has not failed so far.
    pub fn is_assumed(&self, claim: Claim) -> bool {
        self.find(claim).is_some_and(|goal| self.goals[goal].failure.is_none())
    }
}

#[derive(Default)]
pub struct Search {
    pub goals: Goals,
    links: PrimaryMap<LinkId, Link>,
    pending: Vec<GoalId>,
    questions: Vec<Question>,
    premises: Vec<Claim>,
    failures: u32,
    promises: Vec<(GoalId, Attempt, Promise)>,
}

impl Search {
    pub fn reset(&mut self, terms: usize) {
        self.goals.goals.clear();
        self.goals.first.clear();
        self.goals.first.resize(terms, None.into());
        self.goals.others.clear();
        self.links.clear();
        self.failures = 0;
        self.pending.clear();
        self.promises.clear();
    }

    /// Whether a claim can be shown. Once the budget is spent, no new one can.
    #[inline]
    pub fn prove(&mut self, rules: &mut Rules, claim: Claim) -> bool {
        let claim = match claim.settle(rules.terms) {
            Status::Open(claim) => claim,
            settled => return settled == Status::Holds,
        };
        let root = self.goals.find(claim).unwrap_or_else(|| {
            let goal = self.goals.raise(claim, Attempt::default());
            self.pending.push(goal);
            goal
        });
        loop {
            while let Some(goal) = self.pending.pop() {
                self.advance(rules, goal);
            }
            let Some(Question { goal, attempt, premises }) = self.questions.pop() else { break };
            let data = &mut self.goals.goals[goal];
            if data.rests_on(attempt) && !rules.follows_from(data.claim, &premises) {
                data.is_pending = true;
                self.pending.push(goal);
            }
        }
        self.goals.goals[root].failure.is_none()
    }

    /// The promises that were noted on the ways that the proof takes in the end.
    pub fn promises(&self) -> Vec<Promise> {
        let standing = self.promises.iter().filter(|&&(goal, attempt, _)| self.goals.goals[goal].rests_on(attempt));
        let mut promises: Vec<Promise> = standing.map(|&(_, _, promise)| promise).collect();
        promises.sort_by_key(|promise| (promise.after, promise.before));
        promises.dedup();
        promises
    }

    /// Rests a goal on the premises of its next way that is not known to fail.
    fn advance(&mut self, rules: &mut Rules, id: GoalId) {
        let Goal { claim, mut attempt, .. } = self.goals.goals[id];
        self.goals.goals[id].is_pending = false;
        loop {
            self.premises.clear();
            let Some(step) = rules.next_way(claim, &mut attempt, &self.goals, &mut self.premises) else {
                return self.fail(id, attempt);
            };
            let stated = step.needs_solver.then(|| self.premises.clone());
            if !self.settle_premises(rules, &mut attempt) {
                continue;
            }
            self.questions.extend(stated.map(|premises| Question { goal: id, attempt, premises }));
            self.goals.goals[id].attempt = attempt;
            self.promises.extend(step.promise.map(|promise| (id, attempt, promise)));
            for &premise in &self.premises {
                let goal = self.goals.find(premise).unwrap_or_else(|| {
                    let goal = self.goals.raise(premise, step.first_attempt);
                    self.pending.push(goal);
                    goal
                });
                let next = self.goals.goals[goal].dependents;
                self.goals.goals[goal].dependents = self.links.push(Link { goal: id, attempt, next }).into();
            }
            return;
        }
    }

    /// Keeps the premises that are open. Returns false if one fails.
    #[inline]
    fn settle_premises(&mut self, rules: &Rules, attempt: &mut Attempt) -> bool {
        let mut kept = 0;
        for index in 0..self.premises.len() {
            match self.premises[index].settle(rules.terms) {
                Status::Holds => {}
                Status::Fails => return false,
                Status::Open(claim) => {
                    let goal = self.goals.find(claim).map(|goal| &self.goals.goals[goal]);
                    if let Some(failed) = goal.filter(|goal| goal.failure.is_some()) {
                        attempt.distance = attempt.distance.max(failed.attempt.distance.saturating_add(1));
                        return false;
                    }
                    self.premises[kept] = claim;
                    kept += 1;
                }
            }
        }
        self.premises.truncate(kept);
        true
    }

    fn fail(&mut self, id: GoalId, attempt: Attempt) {
        let goal = &mut self.goals.goals[id];
        self.failures += 1;
        (goal.failure, goal.attempt) = (NonZeroU32::new(self.failures), attempt);
        let mut next = goal.dependents;
        while let Some(link) = next.expand().map(|link| self.links[link]) {
            let dependent = &mut self.goals.goals[link.goal];
            if dependent.rests_on(link.attempt) {
                dependent.is_pending = true;
                dependent.attempt.distance = dependent.attempt.distance.max(attempt.distance.saturating_add(1));
                self.pending.push(link.goal);
            }
            next = link.next;
        }
    }
}
