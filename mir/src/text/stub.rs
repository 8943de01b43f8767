//! The least IR that lets llc read machine functions. It has no pointer types, so every version takes it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};

use super::show::{quoted, shown};
use crate::ir::STUB_GLOBAL;
use crate::{Function, Module, Operand, Pointee, Symbol, SymbolOperand, Traits};

pub(super) fn stub_ir(module: &Module) -> String {
    shown(|out| {
        let defined: BTreeSet<&str> = module.functions.iter().map(|function| &*function.name).collect();
        for (name, is_called) in globals(module).into_iter().filter(|global| !defined.contains(global.0)) {
            let (name, size, alignment) = (quoted(name), STUB_GLOBAL.size.unwrap_or(0), STUB_GLOBAL.alignment);
            match is_called {
                true => writeln!(out, "declare dso_local void @{name}()")?,
                false => writeln!(out, "@{name} = external dso_local global [{size} x i8], align {alignment}")?,
            }
        }
        module.functions.iter().try_for_each(|function| define(out, function))?;
        module.unread.iter().try_for_each(|kept| writeln!(out, "define void @{}() {{ ret void }}", quoted(&kept.name)))
    })
    .to_string()
}

/// Each global that the code names, and whether it is called.
fn globals(module: &Module) -> BTreeMap<&'static str, bool> {
    let mut globals = BTreeMap::new();
    for (function, inst) in module.functions.iter().flat_map(|function| function.code().map(move |i| (function, i))) {
        for operand in function.operands(inst) {
            if let Operand::Symbol(SymbolOperand { symbol: Symbol::Global(name), .. }) = operand {
                *globals.entry(name.as_str()).or_default() |= function.has(inst, Traits::CALL);
            }
        }
        for access in function.memory(inst) {
            if let Pointee::Global(name) = access.pointee {
                globals.entry(name.as_str()).or_default();
            }
        }
    }
    globals
}

fn define(out: &mut impl Write, function: &Function) -> fmt::Result {
    write!(out, "define dso_local void @{}() nounwind", quoted(&function.name))?;
    if !function.facts.features.is_empty() {
        let features: Vec<String> = function.facts.features.iter().map(|feature| format!("+{feature}")).collect();
        write!(out, " \"target-features\"=\"{}\"", features.join(","))?;
    }
    let allocas: BTreeSet<&str> = function.slots.values().filter_map(|slot| Some(slot.name?.as_str())).collect();
    let blocks = function.layout.iter().map(|&block| &function[block]).flat_map(|data| {
        let taken = data.address_taken.and_then(|taken| taken.as_str().strip_prefix("%ir-block."));
        taken.into_iter().chain(data.name.map(|name| name.as_str()))
    });
    let blocks: BTreeSet<&str> = blocks.collect();
    if allocas.is_empty() && blocks.is_empty() {
        return out.write_str(" { ret void }\n");
    }
    out.write_str(" {\n")?;
    allocas.iter().try_for_each(|name| writeln!(out, "  %{} = alloca i8", quoted(name)))?;
    out.write_str("  ret void\n")?;
    blocks.iter().try_for_each(|name| writeln!(out, "{name}:\n  ret void"))?;
    out.write_str("}\n")
}
