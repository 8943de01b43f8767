//! Drops the IR of a module, or the parts of it that the machine functions do not need.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use spillcheck_mir::ir::FunctionFacts;
use spillcheck_mir::text::ParseOptions;
use spillcheck_mir::{Function, MemFlags, MemOperand, Module, Pointee, Traits};

use super::details;

/// The linkages that only a definition may have.
const DEFINING_LINKAGES: [&str; 8] =
    ["internal", "private", "linkonce", "linkonce_odr", "weak", "weak_odr", "available_externally", "common"];

/// The module with stubs for IR, and with every mention of the IR taken out of its functions.
pub fn stripped(module: &Module) -> Option<Module> {
    let mut module = module.ir_text().filter(|_| module.unread.is_empty()).map(|_| module.clone())?;
    module.set_ir_text(None);
    module.functions.iter_mut().for_each(forget_ir);
    let options = ParseOptions { target: Some(module.target), ..Default::default() };
    Module::parse(&module.to_string(), options).is_ok().then_some(module)
}

fn forget_ir(function: &mut Function) {
    let mut facts = FunctionFacts::default();
    (facts.has_frame_pointer, facts.has_base_pointer) =
        (function.facts.has_frame_pointer, function.facts.has_base_pointer);
    facts.features.clone_from(&function.facts.features);
    function.facts = Arc::new(facts);
    details::drop_header(function);
    function.slots.values_mut().for_each(|slot| (slot.name, slot.other_keys) = (None, None));
    for block in function.layout.clone() {
        let code = function[block].insts.iter().copied().filter(|&inst| !function.has(inst, Traits::DEBUG)).collect();
        let data = &mut function[block];
        (data.insts, data.name, data.attributes) = (code, None, None);
    }
    for inst in function.code().collect::<Vec<_>>() {
        let without_ir = |access: &MemOperand| {
            let is_own = !matches!(access.pointee, Pointee::Value(_) | Pointee::ReadOnly);
            let (pointee, offset) = if is_own { (access.pointee, access.offset) } else { (Pointee::Unknown, 0) };
            MemOperand { flags: access.flags, bytes: access.bytes, pointee, offset, ..Default::default() }
        };
        // An access that states nothing counts as ordered, which is all that an atomic one needs.
        let memory = function.memory(inst).iter().filter(|access| !access.flags.contains(MemFlags::ATOMIC));
        function.set_memory(inst, &memory.map(without_ir).collect::<Vec<_>>());
        function[inst].trailer = None;
    }
}

/// The module with only those top-level entities of its IR that its machine functions lead to. A function that has no
/// machine code becomes a declaration.
pub fn pruned(mut module: Module) -> Module {
    let Some(ir) = module.ir_text() else { return module };
    let mut bare = module.clone();
    bare.set_ir_text(Some(""));
    let machine_code = bare.to_string();
    let names =
        module.functions.iter().map(|it| it.name.as_str()).chain(module.unread.iter().map(|it| it.name.as_str()));
    let defined: FxHashSet<&str> = names.collect();
    let has_machine_code =
        |name: &str| name.strip_prefix('@').is_some_and(|name| defined.contains(name.trim_matches('"')));

    let entities: Vec<(Option<&str>, String)> = split_entities(ir)
        .map(|text| {
            let name = name_of(text);
            let is_declared = text.starts_with("define ") && !name.is_some_and(has_machine_code);
            (name, if is_declared { declaration(text) } else { text.to_owned() })
        })
        .collect();
    let by_name: FxHashMap<&str, usize> =
        entities.iter().enumerate().filter_map(|(at, it)| Some((it.0?, at))).collect();
    let mentioned = |text| references(text).filter_map(|name| by_name.get(name).copied());
    let roots = (0..entities.len()).filter(|&at| entities[at].0.is_none_or(has_machine_code));
    let mut pending: Vec<usize> = roots.chain(mentioned(&machine_code)).collect();
    let mut is_kept = vec![false; entities.len()];
    while let Some(at) = pending.pop() {
        if !std::mem::replace(&mut is_kept[at], true) {
            pending.extend(mentioned(&entities[at].1));
        }
    }
    let kept = entities.iter().zip(is_kept).filter(|(_, is_kept)| *is_kept);
    let text: String = kept.flat_map(|(entity, _)| [&entity.1, "\n"]).collect();
    module.set_ir_text(Some(&text));
    module
}

/// Each line but the blank ones and the comments, with a function's body as part of its first line.
fn split_entities(mut ir: &str) -> impl Iterator<Item = &str> {
    let entities = std::iter::from_fn(move || {
        ir = Some(ir.trim_start()).filter(|rest| !rest.is_empty())?;
        let line = ir.lines().next()?;
        let has_body = line.starts_with("define ") && !line.trim_end().ends_with('}');
        let end = if has_body { ir.find("\n}").map_or(ir.len(), |at| at + 2) } else { line.len() };
        let entity;
        (entity, ir) = ir.split_at(end);
        Some(entity)
    });
    entities.filter(|entity| !entity.starts_with(';'))
}

/// The name that an entity defines, with its sigil. Those that nothing refers to by name have none, and always stay.
fn name_of(entity: &str) -> Option<&str> {
    let mut names = references(entity);
    if entity.starts_with("define ") || entity.starts_with("declare ") {
        return names.find(|name| name.starts_with('@'));
    }
    let is_named = entity.starts_with(['@', '%', '$', '!']) || entity.starts_with("attributes ");
    // A comdat may be named by its function alone, and the module's flags change the code.
    names
        .next()
        .filter(|name| is_named && !name.starts_with('$') && !["!llvm.module.flags", "!llvm.dbg.cu"].contains(name))
}

/// The words that begin with a sigil.
fn references(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices(['@', '%', '$', '!', '#']).map(move |(at, _)| {
        let rest = &text[at + 1..];
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._$-".contains(c);
        let length = match rest.strip_prefix('"') {
            Some(quoted) => quoted.find('"').map_or(0, |end| end + 2),
            None => rest.find(|c| !is_plain(c)).unwrap_or(rest.len()),
        };
        &text[at..at + 1 + length]
    })
}

fn declaration(definition: &str) -> String {
    let name = name_of(definition).unwrap_or("@");
    let (result, rest) = definition.split_once(name).unwrap_or((definition, ""));
    let mut depth = 0;
    let closes = |c: char| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ')' && depth == 0
    };
    let parameters = rest.split_inclusive(closes).next().unwrap_or_default();
    let is_local = result.split(' ').any(|word| ["internal", "private"].contains(&word));
    let words = result.split_whitespace().skip(1).filter(|word| !DEFINING_LINKAGES.contains(word));
    let words: Vec<&str> = ["declare"]
        .into_iter()
        .chain((is_local && !result.contains("dso_local")).then_some("dso_local"))
        .chain(words)
        .collect();
    format!("{} {name}{parameters}", words.join(" "))
}
