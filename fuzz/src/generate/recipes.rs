//! The reader of `tables/*.recipes`, which hold all that the generator knows about one target in particular.
//!
//! | row | meaning |
//! |---|---|
//! | `bank CLASS [optional]` | Values of this class are made and used. The first bank is as wide as a pointer. Only some functions use an optional one. |
//! | `parts CLASS PART SUB...` | A value of the class is built from parts of class `PART`. |
//! | `views CLASS PART SUB...` | These parts of a value can be read. |
//! | `flags REG [once-allocatable]` | The flags, which may be live from one block to the next. An older LLVM forbids that in SSA form where it could allocate them. |
//! | `immediates OPCODE OPERAND SET` | Fewer values for an immediate than the opcode table allows. |
//! | `state REG...` | Other registers that one instruction sets for another. |
//! | `ambient REG...` | Registers that can always be read. |
//! | `PURPOSE[.coalesced] INST; ...` | One way to serve a [`Purpose`], perhaps only outside SSA form. |
//!
//! An instruction is spelled as in MIR, without its implicit operands. `%name.sub:class` is a register, whose class
//! is given once. The caller supplies `%in` and `%sum` and gets `%out`; `%any`, `%any2` and `%pointer` are drawn from
//! the values at hand. `any` is any legal immediate. `number`, `block` and `symbol:flag+flag` are the caller's.

use spillcheck_mir::semantics::Immediates;
use spillcheck_mir::{Class, Name, Opcode, Operand, PhysReg, RegFlags, SubReg, Target};

macro_rules! purposes {
    ($($(#[$doc:meta])* $variant:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Purpose { $($(#[$doc])* $variant,)* }
        pub(super) const PURPOSES: &[(&str, Purpose)] = &[$(($name, Purpose::$variant)),*];
    };
}

purposes! {
    Constant "constant",
    /// Extends, truncates or changes the bank.
    Convert "convert",
    /// A defined result from partly undefined operands.
    Undefined "undefined",
    /// A pure opcode without a model.
    Opaque "opaque",
    /// An opcode without a model that has side effects.
    Effect "effect",
    /// One instruction that may be marked `nsw` or `nuw`.
    Wrapping "wrapping",
    /// Makes `%out` depend on both `%sum` and `%in`.
    Mix "mix",
    /// Copies a state register into a value.
    Capture "capture",
    Number "number",
    /// Adds `number`, which is small and positive.
    Advance "advance",
    Decrement "decrement",
    IfZero "if-zero",
    IfNonzero "if-nonzero",
    /// One of 0, 16, 32 and 48.
    Index "index",
    /// Adds an index to a pointer.
    Offset "offset",
    /// A number above zero.
    Divisor "divisor",
    /// A value whose whole register is defined, and stays so through a spill.
    Extended "extended",
    Global "global",
    /// The address of a stack object.
    Local "local",
    /// Jumps through a table of four addresses.
    Switch "switch",
    CallStart "call-start",
    Call "call",
    CallEnd "call-end",
    Return "return",
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    In,
    Sum,
    Any,
    Pointer,
    Out,
    Temporary,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Word {
    /// An index into [`Recipe::registers`].
    Register {
        index: usize,
        sub: Option<SubReg>,
        flags: RegFlags,
    },
    Fixed(Operand),
    AnyImmediate(&'static Immediates),
    Number,
    Block,
    Symbol(Option<Name>),
    Mask,
}

#[derive(Debug)]
pub(super) struct Step {
    pub opcode: Opcode,
    pub words: Vec<Word>,
}

#[derive(Debug, Default)]
pub(super) struct Recipe {
    pub registers: Vec<(Source, Class)>,
    pub steps: Vec<Step>,
}

impl Recipe {
    pub fn parse(text: &str, target: &'static Target) -> Result<Self, String> {
        let mut parser = Parser { target, names: Vec::new(), recipe: Recipe::default() };
        text.split(';').try_for_each(|step| parser.step(step.trim()))?;
        Ok(parser.recipe)
    }

    pub fn reads(&self, reg: PhysReg) -> bool {
        let mut words = self.steps.iter().flat_map(|step| &step.words);
        words.any(|word| matches!(word, Word::Fixed(operand) if *operand == Operand::read(reg)))
    }

    pub fn class_of(&self, source: Source) -> Option<Class> {
        self.registers.iter().find(|register| register.0 == source).map(|register| register.1)
    }
}

pub(super) fn known<T>(found: Option<T>, name: &str) -> Result<T, String> {
    found.ok_or_else(|| format!("`{name}` is unknown"))
}

struct Parser<'a> {
    target: &'static Target,
    names: Vec<&'a str>,
    recipe: Recipe,
}

impl<'a> Parser<'a> {
    fn step(&mut self, text: &'a str) -> Result<(), String> {
        let (defs, rest) = text.split_once(" = ").unwrap_or(("", text));
        let (name, uses) = rest.split_once(' ').unwrap_or((rest, ""));
        let opcode = known(self.target.opcode(name), name)?;
        let mut words = Vec::new();
        for (list, flags) in [(defs, RegFlags::DEF), (uses, RegFlags::empty())] {
            for word in list.split(", ").filter(|word| !word.is_empty()) {
                words.push(self.word(word, flags, opcode, words.len())?);
            }
        }
        self.recipe.steps.push(Step { opcode, words });
        Ok(())
    }

    fn word(&mut self, word: &'a str, flags: RegFlags, opcode: Opcode, position: usize) -> Result<Word, String> {
        let target = self.target;
        if let Some(register) = word.strip_prefix('%') {
            return self.register(register, flags);
        }
        if let Some(name) = word.strip_prefix('$') {
            return Ok(Word::Fixed(Operand::register(known(target.register(name), name)?, flags)));
        }
        Ok(match word.split_once([':', '.']).unwrap_or((word, "")) {
            ("undef", rest) => self.word(rest, flags | RegFlags::UNDEF, opcode, position)?,
            ("implicit-def", rest) => self.word(rest, RegFlags::DEF | RegFlags::IMPLICIT, opcode, position)?,
            ("subreg", name) => Word::Fixed(Operand::SubReg(known(target.sub_register(name), name)?)),
            ("symbol", "") => Word::Symbol(None),
            ("symbol", flags) => Word::Symbol(Some(Name::new(&flags.replace('+', ", ")))),
            ("number", _) => Word::Number,
            ("block", _) => Word::Block,
            ("mask", _) => Word::Mask,
            ("any", _) => {
                let legal = target[opcode].model.and_then(|model| model.immediates.get(position)?.as_ref());
                Word::AnyImmediate(legal.ok_or_else(|| format!("operand {position} takes no immediate"))?)
            }
            _ => Word::Fixed(Operand::Imm(known(word.parse().ok(), word)?)),
        })
    }

    fn register(&mut self, text: &'a str, flags: RegFlags) -> Result<Word, String> {
        let (text, class) = text.split_once(':').unwrap_or((text, ""));
        let (name, sub) = match text.split_once('.') {
            Some((name, sub)) => (name, Some(known(self.target.sub_register(sub), sub)?)),
            None => (text, None),
        };
        let index = self.names.iter().position(|&earlier| earlier == name).unwrap_or(self.names.len());
        if index == self.names.len() {
            let source = match name {
                "in" => Source::In,
                "sum" => Source::Sum,
                "any" | "any2" => Source::Any,
                "pointer" => Source::Pointer,
                "out" => Source::Out,
                _ => Source::Temporary,
            };
            self.recipe.registers.push((source, known(self.target.class(class), class)?));
            self.names.push(name);
        }
        Ok(Word::Register { index, sub, flags })
    }
}
