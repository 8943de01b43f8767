//! Where things are. Both functions of a pair share one address space, so that a symbol, a stack object or a jump
//! table's entry has one address in both.
//!
//! Each kind of thing has a zone of 256 MiB. On 64-bit targets the zones lie above 4 GiB, so that a truncated address
//! is a wrong one; only [`DATA`] is the same everywhere.

use rustc_hash::FxHashMap;
use spillcheck_mir::cfg::refill;
use spillcheck_mir::lower::{Address, Bits, Constant, Object, Part, low_bits, pair_stack_objects};
use spillcheck_mir::{Block, EntityRef, Function, Name, Slot};

use crate::Side;
use crate::input::mix;

/// The start of 256 MiB that are always mapped, for pointers in inputs.
pub const DATA: u64 = 0x1000_0000;

const ZONE_BITS: u32 = 28;
const CODE: u64 = 3;
const GLOBALS: u64 = 4;
const CONSTANTS: u64 = 5;
const OBJECTS: u64 = 6;
const FRAME: u64 = 7;
/// Nothing is mapped this close to zero, on either side.
const NULL_GUARD: u64 = 1 << 16;
/// No object takes more room than this, whatever size it states.
const LARGEST_OBJECT: u64 = 1 << 22;
const GAP: u64 = 1 << 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Region {
    Unmapped,
    Ordinary,
    Constants,
    /// The stack object with this index in [`AddressSpace::objects`].
    Object(usize),
    /// Around the stack pointer: outgoing arguments, and after prologue insertion the whole frame.
    Frame,
    /// Fixed stack objects, which the caller owns.
    Incoming,
}

#[derive(Default)]
pub(crate) struct AddressSpace {
    pub mask: u64,
    pub is_big_endian: bool,
    /// What is added to the address of every zone.
    high: u64,
    has_prologue: bool,
    /// The start and the end of each stack object, in order.
    pub objects: Vec<(u64, u64)>,
    slots: [Vec<u64>; 2],
    pub symbols: FxHashMap<Object, u64>,
    next_global: u64,
    next_constant: u64,
    /// The words of the jump tables.
    pub tables: FxHashMap<u64, u64>,
    /// For each address in the code zone, in steps of 4, the block that it is on each side.
    labels: Vec<[Option<Block>; 2]>,
    /// The first labels are the blocks whose address is taken.
    taken_labels: usize,
}

impl AddressSpace {
    pub fn lay_out(&mut self, functions: [&Function; 2]) {
        let target = functions[0].target;
        (self.mask, self.is_big_endian) = (low_bits(target.pointer_bits), target.is_big_endian);
        self.high = if target.pointer_bits > 32 { 0x7f << 32 } else { 0 };
        self.has_prologue = functions[0].has_prologue;
        (self.next_global, self.next_constant) = (self.zone(GLOBALS), self.zone(CONSTANTS));
        self.symbols.clear();
        self.tables.clear();
        self.labels.clear();
        self.place_stack_objects(functions);
        self.place_taken_blocks(functions);
        self.place_jump_tables(functions);
    }

    fn zone(&self, zone: u64) -> u64 {
        self.high | zone << ZONE_BITS
    }

    pub fn stack_pointer(&self) -> u64 {
        self.zone(FRAME) + (1 << (ZONE_BITS - 1))
    }

    /// Until there is a prologue, the frame has no size, so the caller's objects lie far above.
    fn incoming(&self) -> u64 {
        self.stack_pointer() + if self.has_prologue { 0 } else { 2 * LARGEST_OBJECT }
    }

    fn place_stack_objects(&mut self, functions: [&Function; 2]) {
        self.objects.clear();
        let has_objects = functions[1].slots.values().any(|slot| !slot.is_private());
        let partners = if has_objects { pair_stack_objects(functions[0], functions[1]) } else { Default::default() };
        for (side, function) in functions.into_iter().enumerate() {
            refill(&mut self.slots[side], function.slots.len(), 0);
            for (slot, data) in function.slots.iter().filter(|(_, data)| !data.is_private()) {
                self.slots[side][slot.index()] = match partners[slot].filter(|_| side == 1) {
                    Some(partner) => self.slots[0][partner.index()],
                    None if data.is_fixed => self.incoming().wrapping_add(data.offset as u64),
                    None => {
                        let start =
                            self.objects.last().map_or(self.zone(OBJECTS), |last| last.1).next_multiple_of(GAP) + GAP;
                        self.objects.push((start, start + data.size.clamp(1, LARGEST_OBJECT)));
                        start
                    }
                };
            }
        }
    }

    fn place_taken_blocks(&mut self, functions: [&Function; 2]) {
        for (side, function) in functions.into_iter().enumerate() {
            for (block, name) in
                function.layout.iter().filter_map(|&block| Some((block, function[block].address_taken?)))
            {
                let next = self.zone(CODE) + 4 * self.labels.len() as u64;
                let index = (*self.symbols.entry(Object::Block(name)).or_insert(next) - self.zone(CODE)) as usize / 4;
                self.labels.resize(self.labels.len().max(index + 1), [None; 2]);
                self.labels[index][side] = Some(block);
            }
            if side == 0 {
                self.taken_labels = self.labels.len();
            }
        }
    }

    fn place_jump_tables(&mut self, [before, after]: [&Function; 2]) {
        for (index, blocks) in before.jump_tables.tables.iter().enumerate() {
            let is_absolute = before.jump_tables.kind.is_some_and(|kind| kind.as_str() == "block-address");
            let bytes = if is_absolute { u64::from(before.target.pointer_bits / 8) } else { 4 };
            let table = place(&mut self.next_constant, bytes * blocks.len() as u64, 8);
            self.symbols.insert(Object::JumpTable(index as u32), table);
            for (entry, &block) in blocks.iter().enumerate() {
                let label = self.zone(CODE) + 4 * self.labels.len() as u64;
                let partner = after.jump_tables.tables.get(index).and_then(|blocks| blocks.get(entry));
                self.labels.push([Some(block), partner.copied()]);
                let value = Bits::known(if is_absolute { label } else { label.wrapping_sub(table) });
                let (address, value) = (table + bytes * entry as u64, self.reordered(value, bytes as u8).value);
                *self.tables.entry(address & !7).or_default() |= value << (8 * (address & 7));
            }
        }
    }

    /// Converts between a value of this many bytes and its bytes in the order of their addresses.
    #[inline]
    pub fn reordered(&self, bits: Bits, bytes: u8) -> Bits {
        if !self.is_big_endian {
            return bits.masked(low_bits(8 * bytes));
        }
        let swap = |word: u64| word.swap_bytes() >> (64 - 8 * bytes);
        Bits { value: swap(bits.value), undefined: swap(bits.undefined) }
    }

    /// The contents of a constant cell of one side. Symbols get their addresses as they are first seen.
    #[inline]
    pub fn resolve(&mut self, constant: Constant, side: Side, before: &Function) -> Bits {
        match constant {
            Constant::Int(value) => Bits::known(value),
            Constant::Undefined => Bits::UNDEFINED,
            Constant::Stack(slot) => Bits::known(self.slots[side as usize][slot.index()] & self.mask),
            Constant::Address(address) => Bits::known(self.part_of(address, before) & self.mask),
            Constant::Text(text) => Bits::known(hash_of(text)),
        }
    }

    fn part_of(&mut self, Address { object, offset, part }: Address, before: &Function) -> u64 {
        let whole = self.address_of(object, before).wrapping_add(offset as u64);
        match part {
            Part::Whole => whole,
            Part::High(split) => whole.wrapping_sub(split.low(whole)),
            Part::Low(split) => split.low(whole),
            Part::Other(name) => mix(whole, hash_of(name)) & 0x7ff8,
        }
    }

    fn address_of(&mut self, object: Object, before: &Function) -> u64 {
        let object = match object {
            // A block knows only the last part of `blockaddress(@f, %ir-block.name)`.
            Object::Block(text) => Object::Block(Name::new(text.as_str().rsplit(", ").next().unwrap_or_default())),
            other => other,
        };
        *self.symbols.entry(object).or_insert_with(|| {
            let global = if let Object::Named(name) = object { before.global(name) } else { None };
            let is_constant = matches!(object, Object::Pool(_)) || global.is_some_and(|global| global.is_constant);
            let next = if is_constant { &mut self.next_constant } else { &mut self.next_global };
            place(
                next,
                global.and_then(|global| global.size).unwrap_or(GAP),
                global.map_or(1, |global| global.alignment),
            )
        })
    }

    /// The symbol or the stack object of *before* that an address lies in, and the offset in it.
    pub fn locate(&self, address: u64) -> Option<(Result<Object, Slot>, u64)> {
        let symbols = self.symbols.iter().map(|(&object, &start)| (Ok(object), start));
        let slots = self.slots[0].iter().enumerate().map(|(slot, &start)| (Err(Slot::new(slot)), start));
        let below = symbols.chain(slots).filter(|&(_, start)| start != 0 && start <= address && address - start < GAP);
        below.max_by_key(|&(_, start)| start).map(|(thing, start)| (thing, address - start))
    }

    /// The block at a code address. Tables of block addresses lie in memory whose contents are not known, so any
    /// other address stands for one of the blocks whose address is taken, the same one on both sides.
    pub fn block_at(&self, address: u64, side: Side) -> Option<Block> {
        let offset = address.wrapping_sub(self.zone(CODE));
        let known =
            usize::try_from(offset / 4).ok().filter(|&index| offset.is_multiple_of(4) && index < self.labels.len());
        let index = known.or_else(|| (mix(address, 0) as usize).checked_rem(self.taken_labels))?;
        self.labels[index][side as usize]
    }

    #[inline]
    pub fn region(&self, address: u64, seed: u64) -> Region {
        if address >> ZONE_BITS == DATA >> ZONE_BITS {
            return Region::Ordinary;
        }
        match (address ^ self.high) >> ZONE_BITS {
            GLOBALS => Region::Ordinary,
            CONSTANTS => Region::Constants,
            OBJECTS => self.object_at(address).map_or(Region::Unmapped, Region::Object),
            FRAME if address >= self.incoming() - if self.has_prologue { 0 } else { GAP } => Region::Incoming,
            FRAME => Region::Frame,
            CODE => Region::Unmapped,
            _ if address.wrapping_add(NULL_GUARD) & self.mask < 2 * NULL_GUARD => Region::Unmapped,
            _ if mix(address >> 20, seed).is_multiple_of(16) => Region::Unmapped,
            _ => Region::Ordinary,
        }
    }

    /// The stack object that an address lies in, or in the same aligned 16 bytes as.
    #[inline]
    pub fn object_at(&self, address: u64) -> Option<usize> {
        if (address ^ self.high) >> ZONE_BITS != OBJECTS {
            return None;
        }
        let index = self.objects.partition_point(|object| object.0 <= address).checked_sub(1)?;
        (address < self.objects[index].1.next_multiple_of(16)).then_some(index)
    }
}

/// Takes room for a symbol. The odd step makes the low bits of addresses vary, so that their parts all matter.
fn place(next: &mut u64, size: u64, alignment: u64) -> u64 {
    let start = (*next + 0x8a40).next_multiple_of(alignment.clamp(64, GAP));
    *next = start + size.min(LARGEST_OBJECT);
    start
}

fn hash_of(name: Name) -> u64 {
    name.as_str().bytes().fold(0, |hash, byte| mix(hash, byte.into()))
}
