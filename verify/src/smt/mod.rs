//! The one layer over z3: questions about operations on 64-bit values with undefined bits.
//!
//! A question becomes a standalone SMT-LIB script. That text is what z3 reads, what `--emit-smt` saves and what the
//! cache is keyed by. Most false claims fail on almost any input, so a question can first be tried on a few.

mod encode;
#[cfg(test)]
pub mod tests;

use std::hash::BuildHasher;
use std::path::PathBuf;

use cranelift_entity::{PrimaryMap, entity_impl};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rustc_hash::{FxBuildHasher, FxHashMap};
use spillcheck_mir::Cell;
use spillcheck_mir::lower::{Bits, Operator};

/// How many answers the cache keeps before it starts afresh.
const CACHE_SIZE: usize = 1 << 14;
/// The most nodes that a question may have once its shared parts are spelled out. z3 flattens sums and products
/// without counting that work against its limit.
const LARGEST_TREE: u32 = 4096;
/// A backstop for other such work. The limit on counted work ends a question long before.
const TIMEOUT_MILLISECONDS: u32 = 20_000;
const QUESTIONS_IN_ONE_CONTEXT: u32 = 100;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Value(u32);
entity_impl!(Value);

#[derive(Clone, Copy)]
pub enum Node {
    Constant(Bits),
    /// Anything whose `zeros` are zero. `register` is the cell whose value on entry it is, if any.
    Variable {
        zeros: u64,
        is_defined: bool,
        register: Option<Cell>,
    },
    Operation(Operator, u8, [Value; 3]),
}

/// The bits of `mask` in `after` refine those in `before`.
#[derive(Clone, Copy, Default)]
pub struct Refinement {
    pub before: Value,
    pub after: Value,
    pub mask: u64,
}

/// Whether the conclusion holds wherever the assumptions do. A node comes after its arguments.
#[derive(Clone, Default)]
pub struct Query {
    pub nodes: PrimaryMap<Value, Node>,
    pub assumptions: Vec<Refinement>,
    pub conclusion: Refinement,
}

impl Query {
    pub fn add(&mut self, node: Node) -> Value {
        self.nodes.push(node)
    }

    pub fn int(&mut self, value: u64) -> Value {
        self.add(Node::Constant(Bits::known(value)))
    }

    /// Whether one of so many fixed inputs is a counterexample.
    pub fn fails_a_trial(&self, trials: usize) -> bool {
        let mut random = SmallRng::seed_from_u64(0);
        let mut constants = vec![0, 1, u64::MAX];
        constants.extend(
            self.nodes
                .values()
                .filter_map(|node| if let Node::Constant(bits) = node { Some(bits.value) } else { None }),
        );
        // Comparisons hardly ever tell two random numbers apart, so most trials stay near boundaries.
        let mut pick = |trial: usize| {
            let (near, bit) = (random.random_range(-1..=1), 1u64 << random.random_range(0..64));
            match (trial % 4, random.random_range(0..3)) {
                (0, _) | (2, 0) => Bits::known(random.random()),
                (1, 0) => Bits { value: random.random(), undefined: bit },
                (_, 1) => Bits::known(bit.wrapping_add_signed(near)),
                _ => Bits::known(constants[random.random_range(..constants.len())].wrapping_add_signed(near)),
            }
        };
        (0..trials).any(|trial| self.fails_on(|| pick(trial)))
    }

    fn fails_on(&self, mut variable: impl FnMut() -> Bits) -> bool {
        let mut values: PrimaryMap<Value, Bits> = PrimaryMap::with_capacity(self.nodes.len());
        for node in self.nodes.values() {
            values.push(match *node {
                Node::Constant(bits) => bits,
                Node::Variable { zeros, is_defined, .. } => {
                    let Bits { value, undefined } = variable().masked(!zeros);
                    if is_defined { Bits::known(value) } else { Bits { value: value & !undefined, undefined } }
                }
                Node::Operation(operator, width, args) => operator.apply(width, args.map(|arg| values[arg])),
            });
        }
        let holds = |&Refinement { before, after, mask }: &Refinement| {
            values[after].masked(mask).refines(values[before].masked(mask))
        };
        self.assumptions.iter().all(holds) && !holds(&self.conclusion)
    }

    fn tree_size(&self) -> u32 {
        let mut sizes: PrimaryMap<Value, u32> = PrimaryMap::with_capacity(self.nodes.len());
        for node in self.nodes.values() {
            let args = if let Node::Operation(operator, _, args) = node { &args[..operator.arity()] } else { &[] };
            sizes.push(args.iter().fold(1, |size: u32, &arg| size.saturating_add(sizes[arg])));
        }
        sizes.values().copied().max().unwrap_or(0)
    }

    fn registers(&self) -> impl Iterator<Item = (Value, Cell)> {
        self.nodes.iter().filter_map(|(value, node)| match *node {
            Node::Variable { register, .. } => Some((value, register?)),
            _ => None,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Valid,
    /// With the values of the variables that stand for registers, in their order.
    Invalid(Vec<u64>),
    Unknown,
}

impl Answer {
    fn cost(&self) -> u32 {
        match self {
            Answer::Valid => 1,
            Answer::Invalid(_) => 64,
            Answer::Unknown => 128,
        }
    }
}

/// What the solver has done for one function.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    pub queries: u32,
    /// How many of them were valid.
    pub confirmed: u32,
    /// How many questions it gave up on or was not asked any more.
    pub give_ups: u32,
    /// The registers of the first counterexample.
    pub counterexample: Vec<(Cell, u64)>,
}

/// z3 is not started until a question needs it.
pub struct Solver {
    pub usage: Usage,
    pub emit_error: Option<String>,
    /// How many more questions may be asked. Those that lead nowhere count for several.
    pub allowance: u32,
    rlimit: u32,
    emit_directory: Option<PathBuf>,
    answers: FxHashMap<String, Answer>,
}

impl Solver {
    pub fn new(rlimit: u32, emit_directory: Option<PathBuf>) -> Self {
        Solver {
            usage: Usage::default(),
            emit_error: None,
            allowance: u32::MAX,
            rlimit,
            emit_directory,
            answers: FxHashMap::default(),
        }
    }

    pub fn ask(&mut self, query: &Query) -> Answer {
        if query.tree_size() > LARGEST_TREE || self.allowance == 0 || self.rlimit == 0 {
            self.usage.give_ups += 1;
            return Answer::Unknown;
        }
        let script = encode::script(query);
        let answer = self.answers.get(&script).cloned().unwrap_or_else(|| {
            self.emit(&script);
            let answer = check_in_young_context(&script, query, self.rlimit);
            if self.answers.len() == CACHE_SIZE {
                self.answers.clear();
            }
            self.answers.insert(script, answer.clone());
            answer
        });
        // An answer from the cache costs the same, so that no verdict depends on what was proved earlier.
        self.usage.queries += 1;
        self.usage.confirmed += u32::from(answer == Answer::Valid);
        self.usage.give_ups += u32::from(answer == Answer::Unknown);
        self.allowance = self.allowance.saturating_sub(answer.cost());
        if let (Answer::Invalid(values), true) = (&answer, self.usage.counterexample.is_empty()) {
            self.usage.counterexample.extend(query.registers().map(|(_, cell)| cell).zip(values.iter().copied()));
        }
        answer
    }

    /// Saves a script under a name that its text decides, so that threads need not agree on numbers.
    fn emit(&mut self, script: &str) {
        let Some(directory) = &self.emit_directory else { return };
        let path = directory.join(format!("{:016x}.smt2", FxBuildHasher.hash_one(script)));
        let save = || {
            std::fs::create_dir_all(directory)?;
            let mut file = tempfile::NamedTempFile::new_in(directory)?;
            std::io::Write::write_all(&mut file, format!("{script}(check-sat)\n").as_bytes())?;
            file.persist(&path).map(drop).map_err(|failure| failure.error)
        };
        if let Err(error) = save() {
            self.emit_error.get_or_insert_with(|| format!("cannot write {}: {error}", path.display()));
        }
    }
}

/// A z3 context grows with every question, and each later one pays for that in time and memory. A new context costs
/// as much as a few questions, so only the first of a thread share one.
fn check_in_young_context(script: &str, query: &Query, rlimit: u32) -> Answer {
    thread_local!(static ASKED: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });
    if ASKED.replace(ASKED.get().saturating_add(1)) < QUESTIONS_IN_ONE_CONTEXT {
        check(script, query, rlimit)
    } else {
        z3::with_z3_config(&z3::Config::new(), || check(script, query, rlimit))
    }
}

fn check(script: &str, query: &Query, rlimit: u32) -> Answer {
    let Some(solver) = z3::Solver::new_for_logic("QF_BV") else { return Answer::Unknown };
    let mut params = z3::Params::new();
    params.set_u32("rlimit", rlimit.max(1));
    params.set_u32("timeout", TIMEOUT_MILLISECONDS);
    solver.set_params(&params);
    solver.from_string(script);
    match solver.check() {
        z3::SatResult::Unsat => Answer::Valid,
        z3::SatResult::Unknown => Answer::Unknown,
        z3::SatResult::Sat => {
            let model = solver.get_model();
            let value_of =
                |value| model.as_ref()?.eval(&z3::ast::BV::new_const(encode::variable(value), 64), true)?.as_u64();
            Answer::Invalid(query.registers().map(|(value, _)| value_of(value).unwrap_or(0)).collect())
        }
    }
}
