//! The floating-point exceptions that a `strictfp` function raises. Their flags are sticky, so the order does not
//! matter, but between two barriers both sides must run the same instructions on the same operands.

use super::build::{Obligation, Observable};
use super::claim::{Claim, Status};
use super::terms::{Term, Terms};

/// An instruction that may raise one.
#[derive(Clone, Copy)]
pub struct Raiser {
    /// How many of the node's barriers come before it.
    pub region: usize,
    pub opcode: spillcheck_mir::Opcode,
    pub application: Term,
    pub op: u32,
}

/// Pairs the raisers of one node and empties the lists. The error is the operation of each side where they part.
pub fn pair_raisers(
    raisers: &mut [Vec<Raiser>; 2],
    terms: &Terms,
    obligations: &mut Vec<Obligation>,
) -> Result<(), [Option<u32>; 2]> {
    let [before, after] = raisers;
    for (at, old) in before.iter().enumerate() {
        let claim = |new: &Raiser| Claim::new(old.application, new.application, u64::MAX);
        // This only guesses the pair, which is then an obligation like any other.
        let is_likely = |new: &Raiser| new.opcode == old.opcode && claim(new).settle(terms) != Status::Fails;
        let Some(distance) = after[at..].iter().take_while(|new| new.region == old.region).position(is_likely) else {
            return Err([Some(old.op), after.get(at).map(|new| new.op)]);
        };
        after[at..=at + distance].rotate_right(1);
        let ops = [old.op, after[at].op];
        obligations.push(Obligation { claim: claim(&after[at]), observable: Observable::Exception, ops });
    }
    if let Some(extra) = after.get(before.len()) {
        return Err([None, Some(extra.op)]);
    }
    before.clear();
    after.clear();
    Ok(())
}
