//! The search for an input on which two functions differ.
//!
//! *Before* runs under a watcher that chooses each input value when it is first used, and records what every result
//! was computed from. A run that faults is repaired by making a pointer of the value behind the address. A run that
//! misses the place where the proof failed is steered there by changing a value behind a branch, toward the number that
//! the branch compares it with. Whatever is found is shrunk toward zero, and always replayed.

mod choices;
mod provenance;
mod shrink;
mod steering;

use std::cmp::Reverse;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use spillcheck_interp::{Comparison, Difference, Ending, Input, Outcomes, Session, Side, Source};
use spillcheck_mir::Inst;

use crate::prove::Gap;
use choices::{Choices, Chooser};
use provenance::Provenance;
use steering::Map;

/// Most runs that are of any use are short, so the limit starts low and grows only now and then.
const STEP_LIMITS: [u64; 8] = [2_000, 6_000, 2_000, 20_000, 2_000, 6_000, 6_000, LONG_RUN];
const LONG_RUN: u64 = 100_000;
const MOST_REPAIRS: usize = 24;
/// After this many tries without progress the search starts afresh.
const PATIENCE: usize = 60;
/// What a run costs apart from its steps, in steps.
const RUN_COST: u64 = 200;

/// An input on which the interpreter has shown two functions to differ.
#[derive(Clone, Debug)]
pub struct Witness {
    pub input: Input,
    pub difference: Difference,
    pub outcomes: Outcomes,
    /// The instruction of *before* and of *after* at which the difference shows.
    pub places: [Option<Inst>; 2],
}

/// Lower is better: the distance from the failing place, and whether the input does not count.
type Score = (u32, bool);

struct Search<'a> {
    session: Session<'a>,
    map: Map,
    chooser: Chooser<'a>,
    rng: SmallRng,
    budget: u64,
    /// The input that came nearest to the failing place among those that reached the step limit, and ran longest.
    unfinished: Option<((u32, Reverse<u64>), Choices)>,
}

pub(crate) fn search(session: Session, gap: &Gap, steps: u64) -> Option<Witness> {
    let before = session.code(Side::Before);
    let goals = [gap.parting.as_ref().map_or(gap.before, |parting| parting.before), gap.before];
    let chooser = Chooser::new(before, session.physical_reads(Side::Before));
    // A small function has few paths, and needs no long search.
    let budget = steps.min(steps / 8 + steps / 400 * before.program.ops.len() as u64);
    let mut search = Search {
        map: Map::new(before, goals),
        chooser,
        session,
        rng: SmallRng::seed_from_u64(0),
        budget,
        unfinished: None,
    };
    let choices = (0..).map_while(|round| (search.budget > 0).then(|| search.climb(round, gap))).flatten().next();

    let input = match choices {
        Some(choices) => {
            search.session.set_step_limit(LONG_RUN);
            search.budget = steps / 2;
            search.shrink(choices)
        }
        // A loop with a fixed trip count cannot be cut short, so the most promising endless run gets to go on.
        None => {
            search.session.set_step_limit(steps);
            search.unfinished?.1.input(before.function.target)
        }
    };
    let Comparison::Differs(difference) = search.session.compare(&input) else { return None };
    let places = [Side::Before, Side::After].map(|side| search.session.place(&difference, side));
    Some(Witness { outcomes: search.session.describe(&difference), input, difference, places })
}

impl Search<'_> {
    /// Starts from a fresh input and improves it until it shows a difference or stops getting better.
    fn climb(&mut self, round: usize, gap: &Gap) -> Option<Choices> {
        let floor = 2 * self.session.code(Side::Before).program.ops.len() as u64;
        self.session.set_step_limit(STEP_LIMITS[round % STEP_LIMITS.len()].max(floor.min(LONG_RUN)));
        self.chooser.change_style(&mut self.rng);
        let mut next = Choices { seed: round as u64, calls_keep_memory: round % 4 != 2, values: Vec::new() };
        if round < 2 {
            next.values.extend(gap.suggested.iter().map(|&(register, value)| (Source::Register(register), value)));
        }
        let (mut best, mut best_score, mut best_run) = (next.clone(), (u32::MAX, true), Provenance::default());
        let (mut best_ending, mut fruitless) = (Ending::Returned, 0);
        while self.budget > 0 && fruitless < if round < 8 { 2 } else { PATIENCE } {
            let ending = self.run_and_repair(&mut next);
            let distance = self.map.distance(&self.session.last_run(Side::Before).visited);
            let promise = (distance, Reverse(self.session.last_run(Side::Before).steps));
            if ending == Ending::StepLimit && self.unfinished.as_ref().is_none_or(|known| promise < known.0) {
                self.unfinished = Some((promise, next.clone()));
            }
            let comparison = counts(ending).then(|| self.compare(&next.input(self.chooser.target())));
            if let Some(Comparison::Differs(_)) = comparison {
                return Some(next);
            }
            let score: Score = (distance, comparison != Some(Comparison::Same));
            fruitless = if score < best_score { 0 } else { fruitless + 1 };
            if score <= best_score {
                (best, best_score, best_ending) = (next, score, ending);
                std::mem::swap(&mut best_run, &mut self.chooser.provenance);
            }
            next = best.clone();
            for _ in 0..self.rng.random_range(1..=2) {
                self.mutate(&mut next, &best_run, best_score.0 == 0, counts(best_ending));
            }
        }
        None
    }

    /// Runs *before*, and leaves in `choices` just the values that it used.
    fn run(&mut self, choices: &mut Choices) -> Ending {
        let input = self.chooser.start(choices);
        let run = self.session.watch(Side::Before, &input, &mut self.chooser);
        self.budget = self.budget.saturating_sub(run.steps + RUN_COST + run.visited.len() as u64);
        choices.values.clone_from(&self.chooser.provenance.sources);
        run.ending
    }

    fn run_and_repair(&mut self, choices: &mut Choices) -> Ending {
        let mut ending = self.run(choices);
        for _ in 0..MOST_REPAIRS {
            if !matches!(ending, Ending::Fault(_)) || !self.repair_address(choices) {
                break;
            }
            ending = self.run(choices);
        }
        ending
    }

    fn compare(&mut self, input: &Input) -> Comparison {
        let comparison = self.session.compare(input);
        let steps = self.session.last_run(Side::Before).steps + self.session.last_run(Side::After).steps;
        // Confirming a difference takes several more runs, which are slower ones.
        let cost = if comparison == Comparison::Same { steps / 2 } else { 4 * steps };
        self.budget = self.budget.saturating_sub(cost + RUN_COST);
        comparison
    }
}

fn counts(ending: Ending) -> bool {
    matches!(ending, Ending::Returned | Ending::Trapped | Ending::NeverReturns)
}
