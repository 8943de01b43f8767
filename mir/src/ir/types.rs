//! The sizes and field offsets of IR types.
//!
//! The three ABIs agree on everything but pointers, `i128`, `fp128` and vectors. Where the answer would depend on
//! the module's data layout there is none, and so no fact.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::IrModule;
use super::tokens::{around_brackets, items};

/// Types nest by name without limit; deeper ones than this have no layout here.
const MAX_DEPTH: u32 = 32;

#[derive(Clone, Debug)]
pub(super) struct Layout {
    /// With the padding up to the next element of an array.
    pub size: u64,
    /// `None` where it is the data layout's choice.
    alignment: Option<u64>,
    pub parts: Parts,
}

#[derive(Clone, Debug)]
pub(super) enum Parts {
    None,
    Elements(Arc<Layout>),
    Fields(Vec<(u64, Arc<Layout>)>),
}

/// By pointer size and spelling.
pub(super) type Layouts = FxHashMap<u8, FxHashMap<Box<str>, Option<Arc<Layout>>>>;

impl IrModule {
    pub(super) fn layout(&self, spelled: &str, pointer_bits: u8) -> Option<Arc<Layout>> {
        let mut layouts = self.layouts.lock().ok()?;
        Measurer { ir: self, pointer_bits, known: layouts.entry(pointer_bits).or_default() }.layout(spelled.trim(), 0)
    }
}

struct Measurer<'a> {
    ir: &'a IrModule,
    pointer_bits: u8,
    known: &'a mut FxHashMap<Box<str>, Option<Arc<Layout>>>,
}

impl Measurer<'_> {
    fn layout(&mut self, spelled: &str, depth: u32) -> Option<Arc<Layout>> {
        if let Some(known) = self.known.get(spelled) {
            return known.clone();
        }
        let layout = (depth < MAX_DEPTH).then(|| self.measure(spelled, depth + 1)).flatten().map(Arc::new);
        self.known.insert(spelled.into(), layout.clone());
        layout
    }

    fn measure(&mut self, spelled: &str, depth: u32) -> Option<Layout> {
        let scalar = |size: u64| Some(Layout { size, alignment: (size <= 8).then_some(size), parts: Parts::None });
        match spelled.as_bytes() {
            b"ptr" | [.., b'*'] => scalar(u64::from(self.pointer_bits / 8)),
            b"half" | b"bfloat" => scalar(2),
            b"float" => scalar(4),
            b"double" => scalar(8),
            b"i128" | b"fp128" | b"ppc_fp128" => scalar(16),
            [b'i', ..] => {
                scalar(spelled[1..].parse().ok().filter(|&bits: &u64| bits <= 64)?.div_ceil(8).next_power_of_two())
            }
            [b'%', ..] => self.layout(self.ir.type_definition(&spelled[1..])?, depth).map(Arc::unwrap_or_clone),
            [b'{', ..] => self.structure(spelled, false, depth),
            [b'<', b'{', ..] => self.structure(&spelled[1..], true, depth),
            [open @ (b'[' | b'<'), ..] => {
                let (count, spelled) = around_brackets(spelled, *open)?.1.split_once(" x ")?;
                let element = self.layout(spelled.trim(), depth)?;
                let size = element.size.checked_mul(count.trim().parse().ok()?)?;
                let is_plain_vector =
                    size.is_power_of_two() && ["i8", "i16", "i32", "i64", "float", "double", "ptr"].contains(&spelled);
                let alignment = element.alignment.filter(|_| *open == b'[');
                (*open == b'[' || is_plain_vector).then_some(Layout {
                    size,
                    alignment,
                    parts: Parts::Elements(element),
                })
            }
            _ => None,
        }
    }

    fn structure(&mut self, spelled: &str, is_packed: bool, depth: u32) -> Option<Layout> {
        let (mut size, mut alignment, mut fields) = (0u64, 1, Vec::new());
        for field in items(around_brackets(spelled, b'{')?.1) {
            let field = self.layout(field, depth)?;
            let field_alignment = if is_packed { 1 } else { field.alignment? };
            let offset = size.checked_next_multiple_of(field_alignment)?;
            size = offset.checked_add(field.size)?;
            alignment = alignment.max(field_alignment);
            fields.push((offset, field));
        }
        Some(Layout {
            size: size.checked_next_multiple_of(alignment)?,
            alignment: Some(alignment),
            parts: Parts::Fields(fields),
        })
    }
}
