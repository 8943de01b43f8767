//! The source of every decision: the fuzzer's bytes while they last, and then a seeded stream.

use arbitrary::Unstructured;
use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};

/// Each decision takes two bytes, so that a mutation of the input changes one decision and leaves the others.
#[derive(Clone)]
pub(crate) struct Choices<'a> {
    bytes: &'a [u8],
    stream: SmallRng,
}

impl<'a> Choices<'a> {
    pub fn from_seed(seed: u64) -> Self {
        Choices { bytes: &[], stream: SmallRng::seed_from_u64(seed) }
    }

    /// Takes all that is left of the input.
    pub fn from_bytes(input: &mut Unstructured<'a>) -> Self {
        Choices { bytes: input.bytes(input.len()).unwrap_or_default(), ..Self::from_seed(0) }
    }

    #[inline]
    fn next(&mut self) -> u16 {
        let Some((&pair, rest)) = self.bytes.split_first_chunk() else { return (self.stream.next_u64() >> 48) as u16 };
        self.bytes = rest;
        u16::from_be_bytes(pair)
    }

    #[inline]
    pub fn word(&mut self) -> u64 {
        let Some((&word, rest)) = self.bytes.split_first_chunk() else { return self.stream.next_u64() };
        self.bytes = rest;
        u64::from_le_bytes(word)
    }

    /// A number in `0..count`, or 0 if there is none.
    #[inline]
    pub fn below(&mut self, count: usize) -> usize {
        ((u128::from(self.next()) * count as u128) >> 16) as usize
    }

    #[inline]
    pub fn between(&mut self, low: usize, high: usize) -> usize {
        low + self.below(high.saturating_sub(low).saturating_add(1))
    }

    #[inline]
    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    #[inline]
    pub fn percent(&mut self, chance: u8) -> bool {
        self.below(100) < chance.into()
    }

    #[inline]
    pub fn pick<'b, T>(&mut self, items: &'b [T]) -> Option<&'b T> {
        items.get(self.below(items.len()))
    }

    #[inline]
    pub fn among<T: Copy, const N: usize>(&mut self, items: [T; N]) -> T {
        items[self.below(N)]
    }

    /// The first item that is wanted, going round from a random place.
    #[inline]
    pub fn find<'b, T>(&mut self, items: &'b [T], is_wanted: impl Fn(&T) -> bool) -> Option<&'b T> {
        // Items that are not wanted come in runs, so going round at once would favour the one after each run.
        (0..4).filter_map(|_| self.pick(items)).find(|item| is_wanted(item)).or_else(|| {
            let (early, late) = items.split_at(self.below(items.len()));
            late.iter().chain(early).find(|item| is_wanted(item))
        })
    }
}
