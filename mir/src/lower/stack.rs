//! Pairs the stack objects of two functions, so that each pair can have one address.

use cranelift_entity::{EntityRef, SecondaryMap};

use crate::{Function, Slot, SlotData};

/// For each stack object of `after`, the object of `before` that it is.
///
/// Ids mean nothing, since llc renumbers them. Fixed objects are paired by offset and size, and the others by size,
/// alignment and order. Spill slots have no partner.
pub fn pair_stack_objects(before: &Function, after: &Function) -> SecondaryMap<Slot, Option<Slot>> {
    let key = |slot: &SlotData| {
        if slot.is_fixed { (Some(slot.offset), slot.size, 0) } else { (None, slot.size, slot.alignment) }
    };
    let sorted = |function: &Function| {
        let visible = function.slots.iter().filter(|(_, slot)| !slot.is_private() && !slot.is_removed);
        let mut objects: Vec<_> = visible.map(|(id, slot)| (key(slot), id.index())).collect();
        objects.sort_unstable();
        objects
    };
    let mut partners = SecondaryMap::new();
    let mut candidates = sorted(before).into_iter().peekable();
    for (key, slot) in sorted(after) {
        while candidates.next_if(|candidate| candidate.0 < key).is_some() {}
        partners[Slot::new(slot)] = candidates.next_if(|candidate| candidate.0 == key).map(|found| Slot::new(found.1));
    }
    partners
}
