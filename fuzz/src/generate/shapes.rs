//! The shapes of code that expose known kinds of fault, for a campaign's report of what it exercised.

use bitflags::bitflags;

bitflags! {
    /// The shapes that a generated function has.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Shapes: u64 {
        const FLAGS_ACROSS_EDGE = 1 << 0;
        const FLAGS_INTO_LOOP = 1 << 1;
        const CALL_IN_LOOP = 1 << 2;
        const CLOBBER = 1 << 3;
        const DUPLICATE = 1 << 4;
        const ZERO_DESTINATION = 1 << 5;
        const IRREDUCIBLE_CYCLE = 1 << 6;
        const CONDITIONAL_STORE = 1 << 7;
        const DISTANT_LOAD = 1 << 8;
        const VOLATILE_ACCESS = 1 << 9;
        const INDEXED_ACCESS = 1 << 10;
        const UPDATING_ACCESS = 1 << 11;
        const STACK_OBJECT = 1 << 12;
        const GLOBAL = 1 << 13;
        const INVARIANT_LOAD = 1 << 14;
        const NESTED_LOOP = 1 << 15;
        const SEVERAL_EXITS = 1 << 16;
        const GUARDED_LOAD = 1 << 17;
        const RETRY_LOOP = 1 << 18;
        const WRAPPING_TWINS = 1 << 19;
        const SUB_REGISTER_DEF = 1 << 20;
        const REGISTER_PAIR = 1 << 21;
        const TIED_OPERAND = 1 << 22;
        const EXTENSION = 1 << 23;
        const HIGH_PRESSURE = 1 << 24;
        const SELF_LOOP = 1 << 25;
        const SWAPPING_PHIS = 1 << 26;
        const CRITICAL_EDGE = 1 << 27;
        const INDIRECT_EDGE = 1 << 28;
        const CONSTANT_SEQUENCE = 1 << 29;
        const REDEFINITION = 1 << 30;
        const LIVENESS_MARKS = 1 << 31;
        const UNDEFINED_VALUE = 1 << 32;
        const EARLY_CLOBBER = 1 << 33;
        const LOOP_INVARIANT = 1 << 34;
    }
}

impl Shapes {
    /// The names of the shapes in the set, such as `self-loop`.
    pub fn names(self) -> impl Iterator<Item = String> {
        self.iter_names().map(|(name, _)| name.to_lowercase().replace('_', "-"))
    }
}
