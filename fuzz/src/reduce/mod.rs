//! Shrinks a failing module to a few instructions that fail in the same way and are still a well-defined program.
//!
//! Other functions and the IR go first. Then each kind of [`Edit`] is applied to all the places that it fits, then to
//! halves of them, and so on down to single places; big cuts come first and details last. An edit is followed by the
//! repairs that keep the function well formed. The [`Oracle`] sees a candidate only if it is smaller than the best so
//! far, is new, and uses no undefined value when it is run.

mod command;
mod delete;
mod details;
mod edit;
mod flow;
mod folder;
mod guard;
mod ir;
mod repair;
mod screen;
mod subject;

use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::{FxBuildHasher, FxHashSet};
use spillcheck_interp::Input;
use spillcheck_mir::{Function, Module};

pub use command::{TestCommand, TestError};
use edit::{Edit, Size};
pub use folder::{Shrinkage, reduce_finding, with_report};
use guard::Guard;
pub use ir::pruned;
pub use subject::{ReduceError, SubjectOracle};

/// Says which candidates still fail in the way that the original did.
pub trait Oracle {
    type Error;

    /// The index of the first candidate that does.
    fn first_failing(&mut self, candidates: &[Module]) -> Result<Option<usize>, Self::Error>;

    /// How many candidates are worth sending at once.
    fn batch_size(&self) -> usize {
        1
    }

    /// An input that shows the failure of the last candidate that failed. The edits follow what it makes the code do.
    fn witness(&self) -> Option<Input> {
        None
    }

    /// Asked before each batch. The reduction then ends with the best that it has.
    fn should_stop(&self) -> bool {
        false
    }
}

pub struct Reduction {
    pub module: Module,
    /// How many candidates the oracle was given.
    pub tests: usize,
}

/// Reduces a module that fails. `improved` is called with each new best.
///
/// ```
/// use std::convert::Infallible;
///
/// use spillcheck_fuzz::reduce::{Oracle, reduce};
/// use spillcheck_fuzz::{Generator, Settings};
/// use spillcheck_mir::{Module, Target, Traits};
///
/// struct HasLoad;
///
/// impl Oracle for HasLoad {
///     type Error = Infallible;
///
///     fn first_failing(&mut self, candidates: &[Module]) -> Result<Option<usize>, Self::Error> {
///         let functions = candidates.iter().map(|module| &module.functions[0]);
///         Ok(functions.map(|f| f.code().any(|inst| f.has(inst, Traits::LOAD))).position(|fails| fails))
///     }
/// }
///
/// let target = Target::named("mips")?;
/// let function = Generator::new(target).from_seed(1, &Settings { size: 200..=200, ..Default::default() });
/// let reduced = reduce(Module::new(target, vec![function]), &mut HasLoad, |_, _| Ok::<_, Infallible>(()))?;
/// assert!(reduced.module.functions[0].inst_count() <= 4);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn reduce<O: Oracle, E: From<O::Error>>(
    module: Module,
    oracle: &mut O,
    mut improved: impl FnMut(&O, &Module) -> Result<(), E>,
) -> Result<Reduction, E> {
    let mut reducer = Reducer {
        best: module,
        oracle,
        improved: &mut improved,
        guard: Guard::default(),
        tested: FxHashSet::default(),
        tests: 0,
    };
    reducer.drop_functions()?;
    reducer.drop_ir()?;
    for index in 0..reducer.best.functions.len() {
        reducer.shrink_function(index)?;
    }
    reducer.drop_ir()?;
    reducer.try_whole(details::renumbered(&reducer.best))?;
    Ok(Reduction { module: reducer.best, tests: reducer.tests })
}

struct Reducer<'a, O, E> {
    best: Module,
    oracle: &'a mut O,
    improved: &'a mut dyn FnMut(&O, &Module) -> Result<(), E>,
    guard: Guard,
    /// The fingerprints of the candidates that did not fail.
    tested: FxHashSet<u64>,
    tests: usize,
}

impl<O: Oracle, E: From<O::Error>> Reducer<'_, O, E> {
    fn drop_functions(&mut self) -> Result<(), E> {
        let names = |module: &Module| -> Vec<String> {
            let read = module.functions.iter().map(|function| function.name.clone());
            read.chain(module.unread.iter().map(|unread| unread.name.clone())).collect()
        };
        let all = names(&self.best);
        let without = |_: &mut Guard, best: &Module, dropped: &[String]| {
            let dropped: FxHashSet<&String> = dropped.iter().collect();
            let mut module = best.clone();
            module.functions.retain(|function| !dropped.contains(&function.name));
            module.unread.retain(|unread| !dropped.contains(&unread.name));
            (!names(&module).is_empty()).then(|| ir::pruned(module))
        };
        self.sweep(all, usize::MAX, without, |_, _| {})
    }

    fn drop_ir(&mut self) -> Result<(), E> {
        if !self.try_whole(ir::stripped(&self.best))? && self.best.ir_text().is_some() {
            let pruned = ir::pruned(self.best.clone());
            self.try_whole((pruned.ir_text() != self.best.ir_text()).then_some(pruned))?;
        }
        Ok(())
    }

    fn shrink_function(&mut self, index: usize) -> Result<(), E> {
        if !self.guard.start(&self.best.functions[index], self.oracle.witness()) {
            return Ok(());
        }
        // Cleaning up after each edit saves many tests, but a failure may need the dead code or the empty block.
        let tidied = edit::tidied(&self.best.functions[index]);
        let is_tidy = Size::of(&tidied) == Size::of(&self.best.functions[index]);
        let tidied = self.guard.admits(&tidied).then(|| with_function(&self.best, index, tidied));
        let may_tidy = is_tidy || self.try_whole(tidied)?;
        self.guard.follow(&self.best.functions[index], self.oracle.witness());
        let count = |best: &Module| best.functions[index].inst_count();
        for tidies in [true, false].into_iter().filter(|&tidies| may_tidy || !tidies) {
            loop {
                let before = count(&self.best);
                let edits = if tidies || !may_tidy { Edit::CUTS } else { Edit::UNTIDY_CUTS };
                edits.iter().try_for_each(|&edit| self.apply_everywhere(index, edit, tidies))?;
                if count(&self.best) >= before {
                    break;
                }
            }
        }
        Edit::DETAILS.iter().try_for_each(|&edit| self.apply_everywhere(index, edit, false))
    }

    fn apply_everywhere(&mut self, index: usize, edit: Edit, tidies: bool) -> Result<(), E> {
        let places = edit.places(&self.best.functions[index], &self.guard.seen);
        let edited = |guard: &mut Guard, best: &Module, places: &[edit::Place]| {
            let old = &best.functions[index];
            let new = edit.apply(old, places, &guard.seen, tidies)?;
            (Size::of(&new) < Size::of(old) && guard.admits(&new)).then(|| with_function(best, index, new))
        };
        let follow = |reducer: &mut Self, places: &mut Vec<edit::Place>| {
            let function = &reducer.best.functions[index];
            reducer.guard.follow(function, reducer.oracle.witness());
            let left: FxHashSet<_> = edit.places(function, &reducer.guard.seen).into_iter().collect();
            places.retain(|place| left.contains(place));
        };
        self.sweep(places, edit.largest_run(), edited, follow)
    }

    /// Offers runs of places to `make`, from the last run to the first and from long runs to single places. After a
    /// success, `refresh` drops the places that went with it.
    fn sweep<P: Clone>(
        &mut self,
        mut places: Vec<P>,
        largest_run: usize,
        make: impl Fn(&mut Guard, &Module, &[P]) -> Option<Module>,
        refresh: impl Fn(&mut Self, &mut Vec<P>),
    ) -> Result<(), E> {
        let mut length = places.len().min(largest_run);
        while length > 0 {
            // The places of the runs that were refused, last first.
            let mut refused: Vec<P> = Vec::new();
            while !places.is_empty() && !self.oracle.should_stop() {
                let (mut runs, mut candidates, mut end) = (Vec::<Range<usize>>::new(), Vec::new(), places.len());
                while end > 0 && candidates.len() < self.oracle.batch_size() && !self.oracle.should_stop() {
                    let run = end.saturating_sub(length)..end;
                    end = run.start;
                    if let Some(candidate) = make(&mut self.guard, &self.best, &places[run.clone()]) {
                        runs.push(run);
                        candidates.push(candidate);
                    }
                }
                let kept = self.test(candidates)?.map(|at| runs[at].clone());
                refused.extend(places.drain(kept.as_ref().map_or(end, |run| run.end)..).rev());
                if let Some(run) = kept {
                    places.truncate(run.start);
                    refresh(self, &mut places);
                }
            }
            places = refused.into_iter().rev().collect();
            refresh(self, &mut places);
            length = if length == 1 { 0 } else { length.min(places.len()).div_ceil(2) };
        }
        Ok(())
    }

    fn try_whole(&mut self, candidate: Option<Module>) -> Result<bool, E> {
        Ok(!self.oracle.should_stop() && self.test(candidate.into_iter().collect())?.is_some())
    }

    /// Makes the first candidate that fails the best, and says which that was.
    fn test(&mut self, candidates: Vec<Module>) -> Result<Option<usize>, E> {
        let (mut fresh, mut keys) = (Vec::new(), Vec::new());
        for (at, candidate) in candidates.into_iter().enumerate() {
            let key = fingerprint(&candidate);
            if !self.tested.contains(&key) && keys.iter().all(|&(_, other)| other != key) {
                keys.push((at, key));
                fresh.push(candidate);
            }
        }
        if fresh.is_empty() {
            return Ok(None);
        }
        self.tests += fresh.len();
        let first = self.oracle.first_failing(&fresh)?;
        self.tested.extend(keys[..first.unwrap_or(keys.len())].iter().map(|&(_, key)| key));
        let Some(first) = first else { return Ok(None) };
        self.best = fresh.swap_remove(first);
        (self.improved)(self.oracle, &self.best)?;
        Ok(Some(keys[first].0))
    }
}

fn with_function(module: &Module, index: usize, function: Function) -> Module {
    let mut changed = module.clone();
    changed.functions[index] = function;
    changed
}

fn fingerprint(module: &Module) -> u64 {
    let functions: Vec<String> = module.functions.iter().map(Function::to_string).collect();
    let unread: Vec<&str> = module.unread.iter().map(|unread| unread.name.as_str()).collect();
    FxBuildHasher.hash_one((functions, unread, module.ir_text()))
}
