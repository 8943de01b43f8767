//! The value graph that both functions are turned into.
//!
//! A term stands for the value that its def gave the last time it ran. Terms come from a construction of strict SSA,
//! so wherever a term is used, all the leaves under it dominate that place and none has run again since the term was
//! computed. A value that is kept from an earlier iteration is a PHI, and never the term that once computed it.

use std::hash::BuildHasher;
use std::ops::{Index, Range};

use cranelift_entity::{EntityRef, PrimaryMap, entity_impl};
use rustc_hash::{FxBuildHasher, FxHashMap};
use spillcheck_mir::lower::{Address, Bits, Constant, EventId, Label, Object, Operator, Part, low_bits};
use spillcheck_mir::{Cell, Name};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Term(u32);
entity_impl!(Term, "term");

impl Term {
    pub const ZERO: Term = Term(0);
    pub const UNDEFINED: Term = Term(1);
}

/// The origin of a term that no operation made.
pub const NO_ORIGIN: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// The bits of its sample.
    Constant,
    /// What a physical register holds on entry.
    Input(Cell),
    /// An address that the linker or the frame decides, or a piece of text: an index for [`Terms::symbol`].
    Symbol(u32),
    Compute(Operator, u8),
    /// Its children are its values on the ways into its node.
    Phi,
    /// The read with this index in the memory model, of its child: an address, or an opaque instruction.
    Read(u32),
    /// An opaque instruction of one side applied to its children, which are the inputs of the event.
    Apply(u8, EventId),
    /// One result of its child, an opaque instruction.
    Output(Label),
    /// Its first child, a constant, in a place where a branch has shown that so many low bits of the second equal it.
    Equated(u8),
    /// What a call, an ordered event or an ordered load gives to both sides.
    Given,
}

/// How deep in the dominator tree the deepest leaf of a term is defined. Of two leaves that dominate one place, the
/// one with the higher level is the later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Level(u32);

impl Level {
    pub fn of_phis(rank: usize) -> Self {
        Level(2 * rank as u32)
    }

    pub fn of_body(rank: usize) -> Self {
        Level(2 * rank as u32 + 1)
    }

    /// The rank of the node, if this is the level of its PHIs.
    pub fn join(self) -> Option<usize> {
        (self.0 != 0 && self.0.is_multiple_of(2)).then_some(self.0 as usize / 2)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct TermData {
    pub kind: Kind,
    /// For a PHI or an application, the first two are the bounds of its children in the pool.
    pub args: [Term; 3],
    pub level: Level,
    /// The operation that made it, in the program of its side.
    pub origin: u32,
    /// Its value on one made-up execution, on which every join is entered by its first way. A claim that fails here
    /// cannot be proved, which prunes the search. No proof rests on a sample.
    pub sample: Bits,
    /// The bits that are always defined and zero.
    pub zeros: u64,
}

#[derive(Default)]
pub struct Terms {
    data: PrimaryMap<Term, TermData>,
    pool: Vec<Term>,
    symbols: Vec<Constant>,
    symbol_terms: FxHashMap<Constant, Term>,
    pub pointer_bits: u8,
    /// Every operation gets a term of its own: copies do not vanish and constants are not folded.
    pub is_literal: bool,
}

impl Terms {
    pub fn reset(&mut self, pointer_bits: u8, is_literal: bool) {
        self.data.clear();
        self.pool.clear();
        self.symbols.clear();
        self.symbol_terms.clear();
        self.pointer_bits = pointer_bits;
        self.is_literal = is_literal;
        self.constant(Bits::known(0), NO_ORIGIN);
        self.constant(Bits::UNDEFINED, NO_ORIGIN);
    }

    pub fn len(&self) -> usize {
        self.data.len()
    }

    #[inline]
    pub fn children(&self, term: Term) -> &[Term] {
        let data = &self.data[term];
        match data.kind {
            Kind::Compute(operator, _) => &data.args[..operator.arity()],
            Kind::Read(_) | Kind::Output(_) => &data.args[..1],
            Kind::Equated(_) => &data.args[..2],
            Kind::Phi | Kind::Apply(..) => &self.pool[data.args[0].index()..data.args[1].index()],
            Kind::Constant | Kind::Input(_) | Kind::Symbol(_) | Kind::Given => &[],
        }
    }

    /// The value of a constant whose bits are all defined.
    #[inline]
    pub fn int(&self, term: Term) -> Option<u64> {
        let data = &self.data[term];
        (matches!(data.kind, Kind::Constant) && data.sample.undefined == 0).then_some(data.sample.value)
    }

    /// Looks through the copies of whole cells that literal terms keep.
    pub fn uncopied(&self, mut term: Term) -> Term {
        while let Kind::Compute(operator, width) = self.data[term].kind
            && self.is_plain_copy(operator, width, self.data[term].args[0])
        {
            term = self.data[term].args[0];
        }
        term
    }

    pub fn symbol(&self, term: Term) -> Option<Constant> {
        if let Kind::Symbol(index) = self.data[term].kind { Some(self.symbols[index as usize]) } else { None }
    }

    #[inline]
    fn leaf(&mut self, kind: Kind, level: Level, origin: u32, sample: Bits, zeros: u64) -> Term {
        self.data.push(TermData { kind, args: [Term::ZERO; 3], level, origin, sample, zeros })
    }

    #[inline]
    pub fn constant(&mut self, bits: Bits, origin: u32) -> Term {
        self.leaf(Kind::Constant, Level::default(), origin, bits, !(bits.value | bits.undefined))
    }

    pub fn input(&mut self, cell: Cell) -> Term {
        self.leaf(Kind::Input(cell), Level::default(), NO_ORIGIN, Bits::known(scramble(cell.as_u32().into())), 0)
    }

    /// A new value of `bits` bits that nothing is known about.
    pub fn given(&mut self, bits: u8, level: Level, origin: u32) -> Term {
        let sample = Bits::known(scramble(!(self.data.len() as u64)) & low_bits(bits));
        self.leaf(Kind::Given, level, origin, sample, !low_bits(bits))
    }

    /// The term of a constant cell. Both sides get the same term for one symbol.
    #[inline]
    pub fn of_constant(&mut self, constant: Constant) -> Term {
        match constant {
            Constant::Int(0) => Term::ZERO,
            Constant::Int(value) => self.constant(Bits::known(value), NO_ORIGIN),
            Constant::Undefined => Term::UNDEFINED,
            _ => self.symbol_terms.get(&constant).copied().unwrap_or_else(|| self.new_symbol(constant)),
        }
    }

    fn new_symbol(&mut self, constant: Constant) -> Term {
        let pointer = low_bits(self.pointer_bits);
        let of_name = |name: Name| scramble(FxBuildHasher.hash_one(name.as_str()));
        let (sample, zeros) = match constant {
            Constant::Address(Address { object, offset, part }) => {
                let start = match object {
                    Object::Named(name) | Object::Pool(name) | Object::Block(name) => of_name(name),
                    Object::JumpTable(index) => scramble(u64::from(index) << 32),
                };
                let whole = start.wrapping_add(offset as u64) & pointer;
                match part {
                    Part::Whole => (whole, !pointer),
                    Part::High(split) => (whole.wrapping_sub(split.low(whole)) & pointer, !pointer),
                    Part::Low(split) => (split.low(whole) & pointer, !pointer),
                    Part::Other(name) => (scramble(whole ^ of_name(name)) & pointer, 0),
                }
            }
            Constant::Stack(slot) => (scramble(u64::from(slot.as_u32()) << 40 | 1 << 39) & pointer, !pointer),
            Constant::Text(name) => (of_name(name), 0),
            Constant::Int(_) | Constant::Undefined => (0, 0),
        };
        let kind = Kind::Symbol(self.symbols.len() as u32);
        self.symbols.push(constant);
        let term = self.leaf(kind, Level::default(), NO_ORIGIN, Bits::known(sample), zeros);
        self.symbol_terms.insert(constant, term);
        term
    }

    /// The result of an operation. A copy that changes no bit is its source, and constants are folded.
    #[inline(always)]
    pub fn compute(&mut self, operator: Operator, width: u8, args: [Term; 3], origin: u32) -> Term {
        if !self.is_literal && self.is_plain_copy(operator, width, args[0]) {
            return args[0];
        }
        let [a, b, c] = [&self.data[args[0]], &self.data[args[1]], &self.data[args[2]]];
        if !self.is_literal && matches!((a.kind, b.kind, c.kind), (Kind::Constant, Kind::Constant, Kind::Constant)) {
            return self.constant(operator.apply(width, [a.sample, b.sample, c.sample]), origin);
        }
        self.operation(operator, width, args, origin)
    }

    /// A term for an operation just as it is.
    #[inline(always)]
    pub fn operation(&mut self, operator: Operator, width: u8, args: [Term; 3], origin: u32) -> Term {
        let [a, b, c] = [&self.data[args[0]], &self.data[args[1]], &self.data[args[2]]];
        let sample = operator.apply(width, [a.sample, b.sample, c.sample]);
        let (level, zeros) = (a.level.max(b.level).max(c.level), zeros_of(operator, width, [a, b]));
        self.data.push(TermData { kind: Kind::Compute(operator, width), args, level, origin, sample, zeros })
    }

    #[inline]
    pub fn is_plain_copy(&self, operator: Operator, width: u8, source: Term) -> bool {
        matches!(operator, Operator::Move | Operator::Narrow) && self.data[source].zeros | low_bits(width) == u64::MAX
    }

    /// The low bits of a term.
    pub fn truncate(&mut self, term: Term, bits: u8, origin: u32) -> Term {
        self.compute(Operator::Move, bits, [term, Term::ZERO, Term::ZERO], origin)
    }

    /// Makes room in the pool for the children of PHIs.
    pub fn reserve_children(&mut self, count: usize) -> usize {
        self.pool.resize(self.pool.len() + count, Term::UNDEFINED);
        self.pool.len() - count
    }

    #[inline]
    pub fn set_child(&mut self, place: usize, child: Term) {
        self.pool[place] = child;
    }

    /// A PHI over reserved children, of which the one at `sampled` is known by now.
    pub fn phi(&mut self, children: Range<usize>, sampled: usize, level: Level) -> Term {
        let sample = self.data[self.pool[children.start + sampled]].sample;
        let args = [Term::new(children.start), Term::new(children.end), Term::ZERO];
        self.data.push(TermData { kind: Kind::Phi, args, level, origin: NO_ORIGIN, sample, zeros: 0 })
    }

    /// A read of `bits` bits. `level` is that of its place, unless what it reads never changes.
    pub fn read(&mut self, index: u32, source: Term, bits: u8, level: Level, origin: u32) -> Term {
        let data = &self.data[source];
        let sample = derived_sample(data.sample, 0).masked(low_bits(bits));
        let (args, level) = ([source, Term::ZERO, Term::ZERO], level.max(data.level));
        self.data.push(TermData { kind: Kind::Read(index), args, level, origin, sample, zeros: !low_bits(bits) })
    }

    /// An opaque instruction applied to its inputs, each with the bits of it that go into the sample.
    pub fn apply(&mut self, kind: Kind, inputs: impl Iterator<Item = (Term, u64)>, origin: u32) -> Term {
        let start = self.pool.len();
        let (mut level, mut sum) = (Level::default(), Bits::known(0));
        for (input, mask) in inputs {
            self.pool.push(input);
            level = level.max(self.data[input].level);
            // A sum does not mind commuted inputs, and an input without bits adds nothing.
            let Bits { value, undefined } = self.data[input].sample.masked(mask);
            sum.value = sum.value.wrapping_add(if mask == 0 { 0 } else { scramble(value) });
            sum.undefined |= undefined;
        }
        let args = [Term::new(start), Term::new(self.pool.len()), Term::ZERO];
        self.data.push(TermData { kind, args, level, origin, sample: derived_sample(sum, 1), zeros: 0 })
    }

    pub fn equated(&mut self, constant: Term, other: Term, width: u8, level: Level) -> Term {
        let TermData { sample, zeros, origin, .. } = self.data[constant];
        // The made-up execution need not obey the branch, so the sample must suit both terms.
        let Bits { value, undefined } = self.data[other].sample;
        let undefined = (sample.value ^ value | undefined) & low_bits(width) | sample.undefined;
        let (args, sample) = ([constant, other, Term::ZERO], Bits { value: sample.value & !undefined, undefined });
        self.data.push(TermData { kind: Kind::Equated(width), args, level, origin, sample, zeros })
    }

    pub fn output(&mut self, label: Label, source: Term, origin: u32) -> Term {
        let TermData { level, sample, .. } = self.data[source];
        let (args, sample) = ([source, Term::ZERO, Term::ZERO], derived_sample(sample, FxBuildHasher.hash_one(label)));
        self.data.push(TermData { kind: Kind::Output(label), args, level, origin, sample, zeros: 0 })
    }
}

impl Index<Term> for Terms {
    type Output = TermData;
    #[inline]
    fn index(&self, term: Term) -> &TermData {
        &self.data[term]
    }
}

/// The bits of a result that are defined and zero, whatever the arguments hold.
#[inline(always)]
fn zeros_of(operator: Operator, width: u8, [a, b]: [&TermData; 2]) -> u64 {
    use Operator::*;
    let above = !low_bits(width);
    match operator {
        Move => a.zeros | above,
        And => a.zeros | b.zeros | above,
        Or | Xor => a.zeros & b.zeros | above,
        Narrow => a.zeros,
        AnyExtend => a.zeros & !above,
        SignExtend => 0,
        Equal | NotEqual | LessUnsigned | LessSigned | Condition => !1,
        AddFlags | SubFlags => !15,
        _ => above,
    }
}

/// The sample of an unknown function of a value.
fn derived_sample(argument: Bits, salt: u64) -> Bits {
    if argument.undefined == 0 { Bits::known(scramble(argument.value ^ salt)) } else { Bits::UNDEFINED }
}

/// A cheap bijection whose results look random.
#[inline]
pub fn scramble(value: u64) -> u64 {
    let mixed = (value ^ value >> 31).wrapping_add(0x632b_e59b_d9b4_e019).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 29).wrapping_mul(0xd6e8_feb8_6659_fd93).rotate_left(27)
}
