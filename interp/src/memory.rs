//! The memory of one run, as aligned words. Only written words are stored; every other one is a function of its
//! address, the seed and the number of calls that have overwritten it.

use rustc_hash::{FxHashMap, FxHashSet};
use spillcheck_mir::cfg::refill;
use spillcheck_mir::lower::{Bits, low_bits};

use crate::Input;
use crate::address_space::{AddressSpace, Region};
use crate::input::{mix, plausible};

const NEVER: u32 = u32::MAX;

/// A word that was written since the last call. Byte `n` of the word is at bits `8 * n`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Written {
    pub address: u64,
    pub old: Bits,
    pub new: Bits,
}

/// Who is looking at memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Viewer {
    /// It sees all but the stack objects that have not escaped, and the frame if that holds only its arguments.
    Callee {
        sees_frame: bool,
    },
    TailCallee,
    Caller,
}

#[derive(Default)]
pub(crate) struct Memory {
    words: FxHashMap<u64, Word>,
    /// The words that no call has been shown yet, with what they held before.
    unseen: Vec<(u64, Bits)>,
    /// The input's bytes, as values and masks.
    given: FxHashMap<u64, (u64, u64)>,
    /// Words that calls leave alone, because *before* says that they are invariant.
    pub pinned: FxHashSet<u64>,
    /// For each stack object, how many calls came before its address escaped. *After* keeps what *before* found, so
    /// that callees do the same on both sides.
    escapes: Vec<u32>,
    finds_escapes: bool,
    seed: u64,
    pub calls: u32,
    overwrites: u32,
    /// An unmodelled instruction may have written anywhere.
    is_unknown: bool,
    /// Counts the stores that changed something.
    pub changes: u64,
}

#[derive(Clone, Copy)]
struct Word {
    bits: Bits,
    is_unseen: bool,
}

impl Memory {
    pub fn start(&mut self, space: &AddressSpace, input: &Input, finds_escapes: bool) {
        self.words.clear();
        self.unseen.clear();
        self.given.clear();
        input.memory.iter().for_each(|&(address, byte)| self.give(address, byte));
        if finds_escapes || self.escapes.len() != space.objects.len() {
            refill(&mut self.escapes, space.objects.len(), NEVER);
        }
        (self.seed, self.finds_escapes, self.is_unknown) = (input.seed, finds_escapes, false);
        (self.calls, self.overwrites, self.changes) = (0, 0, 0);
    }

    pub fn give(&mut self, address: u64, byte: u8) {
        let ((value, mask), shift) = (self.given.entry(address & !7).or_default(), 8 * (address & 7));
        *value = *value & !(0xff << shift) | u64::from(byte) << shift;
        *mask |= 0xff << shift;
    }

    /// Whether these bytes come from the seed alone, so that an input could still choose them.
    pub fn is_open(&self, space: &AddressSpace, address: u64, bytes: u8) -> bool {
        (0..bytes.into()).map(|at| address.wrapping_add(at)).all(|address| {
            let (word, mask) = (address & !7, 0xff << (8 * (address & 7)));
            let unwritten = self.unwritten(space, word, space.region(word, self.seed));
            let is_stored =
                self.words.get(&word).is_some_and(|stored| stored.bits.masked(mask) != unwritten.masked(mask));
            let is_given =
                self.given.get(&word).is_some_and(|given| given.1 & mask != 0) || space.tables.contains_key(&word);
            unwritten.undefined == 0 && !is_stored && !is_given
        })
    }

    /// Makes a byte part of the input in the middle of a run.
    pub fn give_late(&mut self, address: u64, byte: u8) {
        self.give(address, byte);
        let (word, shift) = (address & !7, 8 * (address & 7));
        let stored = self.words.get_mut(&word).map(|stored| &mut stored.bits);
        for bits in stored.into_iter().chain(self.unseen.iter_mut().filter(|old| old.0 == word).map(|old| &mut old.1)) {
            bits.value = bits.value & !(0xff << shift) | u64::from(byte) << shift;
        }
    }

    #[inline]
    fn unwritten(&self, space: &AddressSpace, address: u64, region: Region) -> Bits {
        let overwrites = match region {
            Region::Constants => match space.tables.get(&address) {
                Some(&entries) => return Bits::known(entries),
                None => 0,
            },
            _ if self.is_unknown => return Bits::UNDEFINED,
            Region::Object(object) if self.escapes[object] >= self.calls || self.overwrites == 0 => {
                return Bits::UNDEFINED;
            }
            Region::Frame | Region::Incoming => 0,
            _ if self.pinned.contains(&address) => 0,
            _ => self.overwrites,
        };
        let random = mix(self.seed.wrapping_add(u64::from(overwrites) << 40), address);
        let seeded = if space.mask == u64::MAX {
            space.reordered(Bits::known(plausible(random)), 8).value
        } else {
            let half = |random: u64| space.reordered(Bits::known(plausible(random)), 4).value;
            half(random) | half(random.rotate_left(32)) << 32
        };
        Bits::known(self.given.get(&address).map_or(seeded, |&(value, mask)| seeded & !mask | value))
    }

    /// `None` is a fault.
    #[inline]
    pub fn load(&self, space: &AddressSpace, address: u64, bytes: u8) -> Option<Bits> {
        let shift = 8 * (address & 7) as u8;
        let low = self.word(space, address & !7)?;
        let mut bits = Bits { value: low.value >> shift, undefined: low.undefined >> shift };
        if shift + 8 * bytes > 64 {
            let high = self.word(space, (address | 7).wrapping_add(1) & space.mask)?;
            bits.value |= high.value << (64 - shift);
            bits.undefined |= high.undefined << (64 - shift);
        }
        Some(space.reordered(bits.masked(low_bits(8 * bytes)), bytes))
    }

    #[inline]
    fn word(&self, space: &AddressSpace, address: u64) -> Option<Bits> {
        if let Some(word) = self.words.get(&address) {
            return Some(word.bits);
        }
        let region = space.region(address, self.seed);
        (region != Region::Unmapped).then(|| self.unwritten(space, address, region))
    }

    /// `None` is a fault.
    #[inline]
    pub fn store(&mut self, space: &AddressSpace, address: u64, bytes: u8, value: Bits) -> Option<()> {
        let (shift, mask) = (8 * (address & 7) as u8, low_bits(8 * bytes));
        self.note_escape(space, value.value & mask);
        let Bits { value, undefined } = space.reordered(value.masked(mask), bytes);
        self.merge(space, address & !7, Bits { value: value << shift, undefined: undefined << shift }, mask << shift)?;
        if shift + 8 * bytes > 64 {
            let high = Bits { value: value >> (64 - shift), undefined: undefined >> (64 - shift) };
            self.merge(space, (address | 7).wrapping_add(1) & space.mask, high, mask >> (64 - shift))?;
        }
        Some(())
    }

    #[inline]
    fn merge(&mut self, space: &AddressSpace, address: u64, bits: Bits, mask: u64) -> Option<()> {
        let word = match self.words.get_mut(&address) {
            Some(word) => word,
            None => {
                let region = Some(space.region(address, self.seed))
                    .filter(|region| !matches!(region, Region::Unmapped | Region::Constants))?;
                let bits = self.unwritten(space, address, region);
                self.words.entry(address).or_insert(Word { bits, is_unseen: false })
            }
        };
        if !std::mem::replace(&mut word.is_unseen, true) {
            self.unseen.push((address, word.bits));
        }
        let kept = word.bits.masked(!mask);
        let new = Bits { value: kept.value | bits.value, undefined: kept.undefined | bits.undefined };
        self.changes += u64::from(new != word.bits);
        word.bits = new;
        Some(())
    }

    /// Notes that a value was stored or passed to a call. If it points into a stack object, callees can reach that.
    #[inline]
    pub fn note_escape(&mut self, space: &AddressSpace, value: u64) {
        if let Some(object) = space.object_at(value).filter(|_| self.finds_escapes) {
            self.escapes[object] = self.escapes[object].min(self.calls);
        }
    }

    /// Lists the words that have been written and that the viewer can see, unless an earlier viewer saw them.
    pub fn show(&mut self, space: &AddressSpace, viewer: Viewer, shown: &mut Vec<Written>) {
        self.unseen.retain(|&(address, old)| {
            let is_visible = match (space.region(address, self.seed), viewer) {
                (Region::Object(object), Viewer::Callee { .. }) => self.escapes[object] <= self.calls,
                (Region::Frame, Viewer::Callee { sees_frame }) => sees_frame,
                (Region::Incoming, Viewer::TailCallee) => true,
                (region, _) => region == Region::Ordinary,
            };
            if let Some(word) = self.words.get_mut(&address).filter(|_| is_visible) {
                word.is_unseen = false;
                shown.push(Written { address, old, new: word.bits });
            }
            !is_visible
        });
    }

    /// A call returns, having overwritten all that it could reach if `overwrites` says so.
    pub fn finish_call(&mut self, space: &AddressSpace, overwrites: bool) {
        if overwrites {
            self.words.retain(|address, _| match space.region(*address, self.seed) {
                Region::Object(object) => self.escapes[object] > self.calls,
                Region::Ordinary => self.pinned.contains(address),
                _ => true,
            });
            self.overwrites += 1;
        }
        self.calls += 1;
    }

    pub fn forget_everything(&mut self) {
        self.words.values_mut().for_each(|word| word.bits = Bits::UNDEFINED);
        self.unseen.iter_mut().for_each(|old| old.1 = Bits::UNDEFINED);
        self.is_unknown = true;
    }
}
