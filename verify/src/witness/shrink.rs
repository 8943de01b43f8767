//! Shrinks a witness toward zero: first whole runs of values at once, then each value by itself.

use spillcheck_interp::{Comparison, DATA, Input};

use super::Search;
use super::choices::Choices;

const MOST_ROUNDS: usize = 4;

impl Search<'_> {
    pub(super) fn shrink(&mut self, mut best: Choices) -> Input {
        self.try_instead(&mut best, |choices| choices.calls_keep_memory = true);
        self.try_instead(&mut best, |choices| choices.seed = 0);
        for _ in 0..MOST_ROUNDS {
            let start = best.values.clone();
            let mut span = best.values.len();
            while span > 1 {
                for first in (0..best.values.len()).step_by(span) {
                    self.try_instead(&mut best, |choices| {
                        choices
                            .values
                            .iter_mut()
                            .skip(first)
                            .take(span)
                            .filter(|value| !is_pointer(value.1))
                            .for_each(|value| value.1 = 0);
                    });
                }
                span /= 2;
            }
            let mut at = 0;
            while at < best.values.len() {
                self.shrink_value(&mut best, at);
                at += 1;
            }
            if best.values == start {
                break;
            }
        }
        best.input(self.chooser.target())
    }

    fn shrink_value(&mut self, best: &mut Choices, at: usize) {
        let (source, old) = best.values[at];
        let mut try_value = |best: &mut Choices, new: u64| {
            let is_smaller = best.values.get(at).is_some_and(|value| value.0 == source && new < value.1);
            is_smaller && self.try_instead(best, |choices| choices.values[at].1 = new)
        };
        if [0, 1, 2].into_iter().any(|new| try_value(best, new)) || is_pointer(old) {
            return;
        }
        let mut value = old;
        for bit in (0..64).rev() {
            for new in [value >> 1, value & !(1 << bit)] {
                if value >> bit & 1 != 0 && try_value(best, new) {
                    value = new;
                }
            }
        }
    }

    /// Keeps an edit if the functions still differ and the input gets no longer.
    fn try_instead(&mut self, best: &mut Choices, edit: impl FnOnce(&mut Choices)) -> bool {
        if self.budget == 0 {
            return false;
        }
        let mut candidate = best.clone();
        edit(&mut candidate);
        if (&candidate.values, candidate.seed, candidate.calls_keep_memory)
            == (&best.values, best.seed, best.calls_keep_memory)
        {
            return false;
        }
        let is_better = super::counts(self.run(&mut candidate))
            && candidate.values.len() <= best.values.len()
            && matches!(self.compare(&candidate.input(self.chooser.target())), Comparison::Differs(_));
        if is_better {
            *best = candidate;
        }
        is_better
    }
}

fn is_pointer(value: u64) -> bool {
    (DATA..2 * DATA).contains(&value)
}
