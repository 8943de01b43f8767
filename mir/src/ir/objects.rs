//! The objects that a pointer may point into, found through `getelementptr`, casts, `phi` and `select`.

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::tokens::{items, words};
use super::values::{Body, Source, Value, derived_from};
use super::{Argument, Global};
use crate::Name;
use crate::text::unescape;

/// How many values one search looks at. LLVM's own gives up sooner.
const MAX_STEPS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Object {
    Global(Name, Global),
    /// With its size, if that is fixed.
    Alloca(Value, Option<u64>),
    /// The `noalias` result of a call, such as `malloc`'s.
    Allocation(Value),
    NoaliasArgument(Value),
    /// Another argument, or an alias of a global: anything but what the function itself creates.
    Foreign,
    /// A pointer that was loaded, returned or made from an integer: anything whose address has escaped by this place.
    Escaped(usize),
}

pub(super) type Objects = SmallVec<[Object; 1]>;

impl Object {
    pub fn of_global(name: Name, global: Option<Global>) -> Self {
        global.filter(|global| !global.is_alias).map_or(Object::Foreign, |global| Object::Global(name, global))
    }

    /// The value that stands for an object which nothing outside the function can reach, unless it escapes.
    pub fn local(self) -> Option<Value> {
        match self {
            Object::Alloca(value, _) | Object::Allocation(value) | Object::NoaliasArgument(value) => Some(value),
            _ => None,
        }
    }

    pub fn size(self) -> Option<u64> {
        match self {
            Object::Global(_, global) => global.size,
            Object::Alloca(_, size) => size,
            _ => None,
        }
    }
}

impl Body<'_> {
    /// `None` if the pointer may come from somewhere that is not understood.
    pub(super) fn objects(self, pointer: &str) -> Option<Objects> {
        let (mut objects, mut seen) = (Objects::new(), FxHashSet::default());
        let mut pending = vec![(pointer, false)];
        for _ in 0..MAX_STEPS {
            let Some((operand, is_choice)) = pending.pop() else { return Some(objects).filter(|all| !all.is_empty()) };
            let object = match self.source(operand) {
                Source::Argument(value, Argument { is_noalias: true, .. }) => Object::NoaliasArgument(value),
                Source::Argument(..) => Object::Foreign,
                Source::Global(name) => {
                    let name = Name::new(&unescape(name)?);
                    Object::of_global(name, self.ir.global(name, self.pointer_bits))
                }
                Source::Operation { value: Some(value), .. } if !seen.insert(value) => continue,
                Source::Operation { value, opcode, operands } => match derived_from(opcode, operands) {
                    Some(from) => {
                        pending.extend(from.into_iter().map(|from| (from, opcode == "phi" || opcode == "select")));
                        continue;
                    }
                    None => self.created(value?, opcode, operands)?,
                },
                // Nothing is accessed through a null pointer, but one with an offset is an integer in disguise.
                Source::Nothing if is_choice => continue,
                _ => return None,
            };
            if !objects.contains(&object) {
                objects.push(object);
            }
        }
        None
    }

    fn created(self, value: Value, opcode: &str, operands: &str) -> Option<Object> {
        match opcode {
            "alloca" => {
                let mut parts = items(operands);
                let layout = self.ir.layout(parts.next()?, self.pointer_bits);
                let is_single = parts.all(|part| part.starts_with("align") || part.starts_with('!'));
                Some(Object::Alloca(value, layout.filter(|_| is_single).map(|layout| layout.size)))
            }
            "load" | "inttoptr" => Some(Object::Escaped(self.values.computed_by(value))),
            // Some intrinsics return their argument without letting it escape.
            "call" | "invoke" if operands.contains("@llvm.") => None,
            "call" | "invoke" => {
                let declared = self.callee(operands).map_or("", |callee| callee.result);
                let is_fresh = words(operands).chain(words(declared)).any(|word| word == "noalias");
                Some(if is_fresh { Object::Allocation(value) } else { Object::Escaped(self.values.computed_by(value)) })
            }
            _ => None,
        }
    }
}
