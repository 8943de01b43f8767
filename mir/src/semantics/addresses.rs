//! Symbols as operands, and the families that build their addresses.
//!
//! A symbol's target flags say which part of its address is meant. A load from AArch64's GOT or PowerPC's TOC is taken
//! to yield the address itself, but as its base register plus the low part, so that a wrong base gives a wrong result.

use std::sync::LazyLock;

use super::family::Options;
use super::lowering::Lowering;
use crate::lower::Operator::*;
use crate::lower::{Emitted, Part, Split, Unmodelled};
use crate::{Cell, Name};

const TOC_POINTER: &str = "x2";

/// What some target flags select.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Selected {
    Part(Part),
    /// The low part of the address of the symbol's GOT entry.
    GotEntry,
}

static FLAGS: LazyLock<[(Name, Selected); 11]> = LazyLock::new(|| {
    [
        ("mips-abs-hi", Selected::Part(Part::High(Split::Signed16))),
        ("mips-abs-lo", Selected::Part(Part::Low(Split::Signed16))),
        ("ppc-ha", Selected::Part(Part::High(Split::Signed16))),
        ("ppc-lo", Selected::Part(Part::Low(Split::Signed16))),
        ("ppc-toc-lo", Selected::Part(Part::Low(Split::Signed16))),
        ("aarch64-page", Selected::Part(Part::High(Split::Page))),
        ("aarch64-pageoff, aarch64-nc", Selected::Part(Part::Low(Split::Page))),
        ("aarch64-pageoff", Selected::Part(Part::Low(Split::Page))),
        ("aarch64-page, aarch64-got", Selected::Part(Part::High(Split::Page))),
        ("aarch64-pageoff, aarch64-got, aarch64-nc", Selected::GotEntry),
        ("aarch64-got", Selected::Part(Part::Whole)),
    ]
    .map(|(flags, selected)| (Name::new(flags), selected))
});

fn selected(l: &Lowering, index: usize) -> Emitted<Selected> {
    let Some(flags) = l.symbol(index)?.flags else { return Ok(Selected::Part(Part::Whole)) };
    Ok(FLAGS.iter().find(|known| known.0 == flags).map_or(Selected::Part(Part::Other(flags)), |known| known.1))
}

/// A symbol where an instruction adds a small immediate.
pub(super) fn low_part(l: &mut Lowering, index: usize) -> Emitted<Cell> {
    match selected(l, index)? {
        Selected::Part(part @ (Part::Low(_) | Part::Other(_))) => l.address(index, part),
        _ => Err(Unmodelled),
    }
}

/// A symbol where an instruction shifts an immediate into the upper bits.
pub(super) fn high_part(l: &mut Lowering, index: usize) -> Emitted<Cell> {
    match selected(l, index)? {
        Selected::Part(part @ Part::High(_)) => l.address(index, part),
        Selected::Part(part @ Part::Other(_)) => {
            let number = l.address(index, part)?;
            Ok(l.shift_left(l.width(), number, 16))
        }
        _ => Err(Unmodelled),
    }
}

/// What to add to the base of a load in place of loading, if its offset is that of a GOT entry.
pub(super) fn got_entry(l: &mut Lowering, index: usize) -> Emitted<Option<Cell>> {
    (selected(l, index)? == Selected::GotEntry).then(|| l.address(index, Part::Low(Split::Page))).transpose()
}

/// From one symbol, or from its high and its low part.
pub(super) fn whole(l: &mut Lowering) -> Emitted {
    let width = l.width();
    let address = match selected(l, 1)? {
        Selected::Part(part @ (Part::Whole | Part::Other(_))) if l.operand_count() == 2 => l.address(1, part)?,
        Selected::Part(part @ Part::High(split)) => {
            let (high, low) = (l.symbol(1)?, l.symbol(2)?);
            let is_same = (high.symbol, high.offset) == (low.symbol, low.offset);
            if !is_same || selected(l, 2)? != Selected::Part(Part::Low(split)) {
                let parts = [l.address(1, part)?, low_part(l, 2)?];
                return l.result(Add, width, parts);
            }
            l.address(1, Part::Whole)?
        }
        _ => return Err(Unmodelled),
    };
    l.result(Move, width, [address])
}

pub(super) fn page(l: &mut Lowering) -> Emitted {
    let page = high_part(l, 1)?;
    l.result(Move, l.width(), [page])
}

/// The operands of the base and of the symbol, in an instruction whose opcode alone says which part it takes.
fn toc_operands(l: &Lowering) -> Emitted<(usize, usize)> {
    let (base, symbol) = if l.has(Options::OFFSET_FIRST) { (2, 1) } else { (1, 2) };
    let is_plain = matches!(selected(l, symbol)?, Selected::Part(Part::Whole | Part::Low(Split::Signed16)));
    // LLVM prints an offset only with the upper part.
    let drops_offset = l.symbol(symbol)?.offset != 0 && !l.has(Options::UPPER);
    if is_plain && !drops_offset { Ok((base, symbol)) } else { Err(Unmodelled) }
}

pub(super) fn from_toc(l: &mut Lowering) -> Emitted {
    let (width, (base, symbol)) = (l.width(), toc_operands(l)?);
    let address = l.address(symbol, if l.has(Options::UPPER) { Part::High(Split::Signed16) } else { Part::Whole })?;
    if l.physical(base).is_some_and(|reg| l.target()[reg].name == TOC_POINTER) {
        return l.result(Move, width, [address]);
    }
    let sources = [l.source(base)?, l.fixed(l.target().register(TOC_POINTER).ok_or(Unmodelled)?)?];
    let error = l.op(Sub, width, sources);
    l.result(Add, width, [address, error])
}

pub(super) fn add_low(l: &mut Lowering) -> Emitted {
    let (base, symbol) = toc_operands(l)?;
    let parts = [l.source(base)?, l.address(symbol, Part::Low(Split::Signed16))?];
    l.result(Add, l.width(), parts)
}

/// The entries are read as the table's kind describes them. The emitted table is encoded otherwise, but leads to the
/// same blocks.
pub(super) fn jump_table_entry(l: &mut Lowering) -> Emitted {
    static ABSOLUTE: LazyLock<Name> = LazyLock::new(|| Name::new("block-address"));
    let (width, is_absolute) = (l.width(), l.function().jump_tables.kind == Some(*ABSOLUTE));
    let bytes = if is_absolute { l.pointer_bits() / 8 } else { 4 };
    let (table, index) = (l.source(2)?, l.source(3)?);
    let offset = l.shift_left(width, index, bytes.ilog2().into());
    let entry = l.load(bytes, table, offset);
    if is_absolute {
        return l.result(Move, width, [entry]);
    }
    let distance = l.extend(entry, 32, true);
    l.result(Add, width, [table, distance])
}
