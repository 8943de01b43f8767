//! The class of a register that takes the place of two.

use rustc_hash::FxHashMap;
use spillcheck_mir::{Class, SubReg, Target};

/// Merging does not narrow a register to a class with fewer members than this, which would make it hard to allocate.
const SMALL_CLASS: usize = 6;

#[derive(Default)]
pub(super) struct Classes {
    target: Option<&'static Target>,
    with_part: FxHashMap<(Class, SubReg, Class), Option<Class>>,
}

impl Classes {
    pub fn prepare(&mut self, target: &'static Target) {
        if !self.target.is_some_and(|known| std::ptr::eq(known, target)) {
            *self = Classes { target: Some(target), ..Classes::default() };
        }
    }

    /// The class of a register of class `whole` whose part `sub` is also of class `part`.
    pub fn merge(&mut self, target: &Target, whole: Class, sub: Option<SubReg>, part: Class) -> Option<Class> {
        let merged = match sub {
            None if whole == part => return Some(whole),
            None => target.common_subclass(whole, part),
            Some(sub) => {
                *self.with_part.entry((whole, sub, part)).or_insert_with(|| target.class_with_part(whole, sub, part))
            }
        }?;
        let size = |class: Class| target[class].order.len();
        let is_roomy = size(merged) >= SMALL_CLASS.min(size(whole).max(size(part)));
        (target[merged].is_allocatable && is_roomy).then_some(merged)
    }
}

/// Whether a sub-register is the low end of its register, so that a def of it alone can stand for a def of the whole.
pub(super) fn is_low_part(target: &Target, class: Class, sub: SubReg) -> bool {
    let class = &target[class];
    class
        .shape_of(Some(sub))
        .is_some_and(|part| part.lanes.len() == 1 && part.lanes[0].cell == class.shape.lanes[0].cell)
}
