//! Turns any string of bytes into a valid, terminating, well-defined function.
//!
//! A function is a run of random statements, some of which nest. Instructions come from the target's opcode table, so
//! an opcode that gets a model is generated with no change here. The few sequences that differ from target to target,
//! such as calls and counted loops, are recipes in `tables/`.

mod builder;
mod choices;
mod control;
mod inputs;
mod labels;
mod marks;
mod memory;
mod mix;
mod parts;
mod pools;
mod recipes;
mod shapes;
mod statements;
mod values;

use std::ops::RangeInclusive;

use arbitrary::Unstructured;
use spillcheck_alloc_core::{Options, Pass, Pipeline};
use spillcheck_mir::{Form, Function, Opcode, Target};

use builder::{Builder, State};
pub(crate) use choices::Choices;
pub(crate) use inputs::fill_input;
pub use inputs::input;
use labels::LabelData;
use mix::Mix;
use pools::{Pools, WORD};
pub use shapes::Shapes;
use values::{Value, Values};

/// No function has fewer instructions.
pub const SMALLEST_SIZE: usize = 3;
pub const LARGEST_SIZE: usize = 1_000_000;

/// The seed of one case of a campaign. Neighbouring seeds have no cases in common.
pub fn case_seed(seed: u64, case: u64) -> u64 {
    Choices::from_seed(seed).word().wrapping_add(case)
}

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// The number of instructions.
    pub size: RangeInclusive<usize>,
    pub form: Form,
    /// Whether to use opcodes without a model, and inline assembly. A real machine gives them other results than the
    /// interpreter does.
    pub opaque: bool,
    /// Whether to use register classes that have no modelled spill code.
    pub unspillable: bool,
    /// Whether to keep to the integer and condition registers.
    pub integers_only: bool,
    /// Whether to leave out what the verifiers before LLVM 22 may reject.
    pub older_llvm: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            size: 20..=200,
            form: Form::Ssa,
            opaque: true,
            unspillable: false,
            integers_only: false,
            older_llvm: false,
        }
    }
}

/// Makes functions for one target. It holds tables and buffers, so keep one for many functions.
///
/// ```
/// use spillcheck_fuzz::{Generator, Settings};
/// use spillcheck_mir::Target;
///
/// let mut generator = Generator::new(Target::for_triple("mips")?);
/// let function = generator.from_seed(1, &Settings { size: 30..=40, ..Settings::default() });
/// assert!((30..=40).contains(&function.inst_count()));
/// # Ok::<(), spillcheck_mir::target::UnsupportedTarget>(())
/// ```
pub struct Generator {
    pools: Pools,
    values: Values,
    labels: Vec<LabelData>,
    allocator: Pipeline,
    shapes: Shapes,
}

impl Generator {
    pub fn new(target: &'static Target) -> Self {
        Self::without(target, &[])
    }

    /// A generator that avoids some opcodes, such as those that an older LLVM does not have.
    pub fn without(target: &'static Target, opcodes: &[Opcode]) -> Self {
        Generator {
            pools: Pools::new(target, opcodes),
            values: Values::default(),
            labels: Vec::new(),
            allocator: Pipeline::new(Options::default()),
            shapes: Shapes::empty(),
        }
    }

    pub fn from_seed(&mut self, seed: u64, settings: &Settings) -> Function {
        self.generate(Choices::from_seed(seed), settings)
    }

    /// Takes all of the bytes. Where they run out, a fixed stream of random ones follows.
    pub fn from_bytes(&mut self, bytes: &mut Unstructured, settings: &Settings) -> Function {
        self.generate(Choices::from_bytes(bytes), settings)
    }

    /// The shapes in the latest function.
    pub fn shapes(&self) -> Shapes {
        self.shapes
    }

    /// The opcodes of the target that can come up, in order.
    pub fn opcodes(&self) -> Vec<Opcode> {
        let mut opcodes: Vec<_> = self.pools.opcodes().collect();
        opcodes.sort();
        opcodes.dedup();
        opcodes
    }

    fn generate(&mut self, mut choices: Choices, settings: &Settings) -> Function {
        let most = (*settings.size.end()).clamp(SMALLEST_SIZE, LARGEST_SIZE);
        let least = (*settings.size.start()).min(most);
        // Closing the open constructs takes a few instructions more than planned.
        let mut goal = choices.between(least, most - (most - least) / 16);
        let mut padded = least;
        let options = (settings.form == Form::Allocated).then(|| crate::subject::vary_options(choices.word()));
        loop {
            let mut function = self.build(choices.clone(), settings, goal, padded);
            let mut is_done = true;
            if let Some(options) = &options {
                self.allocator.options = options.clone();
                is_done = self.allocator.run(&mut function, &[Pass::Regalloc]).is_ok();
            }
            let count = function.inst_count();
            if is_done && count < least && padded < 2 * most {
                padded += least - count;
            } else if is_done && count <= most || goal == 0 {
                return function;
            } else {
                goal = goal.saturating_sub(count.saturating_sub(most).max(1 + goal / 32));
                padded = padded.min(least);
            }
        }
    }

    fn build(&mut self, mut choices: Choices, settings: &Settings, goal: usize, least: usize) -> Function {
        let mut function = Function::new("f", self.pools.target);
        function.form = settings.form.min(Form::Coalesced);
        function.reserve(goal + goal / 4);
        function.vregs.reserve(goal);
        function.blocks.reserve(goal / 6);
        self.values.clear();
        self.labels.clear();
        let settings =
            &Settings { unspillable: settings.unspillable && settings.form != Form::Allocated, ..settings.clone() };
        let mut builder = Builder {
            pools: &self.pools,
            mix: Mix::choose(&mut choices, &self.pools, settings, goal),
            choices,
            shapes: Shapes::empty(),
            block: function.new_block(),
            sum: Value::new(WORD, function.new_vreg(self.pools.banks[WORD].class)),
            function,
            values: &mut self.values,
            labels: &mut self.labels,
            state: [State::Undefined; 4],
            objects: Default::default(),
            frames: Vec::new(),
            depth: 0,
            scope: Default::default(),
            ceiling: None,
            undefined: spillcheck_mir::Reg::None,
        };
        builder.build(goal, least);
        if builder.mix.has_marks {
            marks::add_marks(&mut builder.function);
            builder.shapes |= Shapes::LIVENESS_MARKS;
        }
        self.shapes = builder.shapes;
        builder.function
    }
}
