//! From a file to a [`Module`]: the target, the IR, and each function's document in turn.

use std::borrow::Cow;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::documents::{self, Document, Key};
use super::error::{
    Cause, ParseError, ParseErrorKind, Parsed, Stop, construct, count_lines, duplicate, mistake, syntax,
};
use super::scope::Reader;
use super::yaml::Node;
use crate::ir::{FunctionFacts, IrModule};
use crate::target::{Arch, UnsupportedTarget};
use crate::{Form, Function, Module, Opcode, Target, Unread};

/// Places in a file are kept in 32 bits.
pub const MAX_FILE_BYTES: usize = 1 << 30;

#[derive(Clone, Copy, Default)]
pub struct ParseOptions<'a> {
    /// Wins over what the file names.
    pub target: Option<&'static Target>,
    /// The full triple that `target` was chosen by, for a file that names none.
    pub triple: Option<&'a str>,
    /// For a file that names no target.
    pub fallback: Option<&'static Target>,
    /// Read only this function, and drop the others.
    pub function: Option<&'a str>,
    /// A module that may have the same IR, which is then examined only once for both.
    pub like: Option<&'a Module>,
}

/// The keys that are printed from a function's fields. `callSites` and `calledGlobals` are dropped: they name
/// instructions by position, and serve only debug information and import tables.
const INTERPRETED_KEYS: [&str; 14] = [
    "name",
    "body",
    "registers",
    "liveins",
    "stack",
    "fixedStack",
    "constants",
    "jumpTable",
    "tracksRegLiveness",
    "isSSA",
    "noPhis",
    "noVRegs",
    "callSites",
    "calledGlobals",
];

impl Module {
    /// Reads a MIR file.
    ///
    /// ```
    /// use spillcheck_mir::{Module, text::ParseOptions};
    ///
    /// let text = "# RUN: llc -mtriple=aarch64
    /// name: twice
    /// body: |
    ///   bb.0:
    ///     liveins: $w0
    ///     $w0 = ADDWrr $w0, $w0
    ///     RET_ReallyLR implicit $w0
    /// ";
    /// let module = Module::parse(text, ParseOptions::default())?;
    /// assert_eq!(module.functions[0].inst_count(), 2);
    /// # Ok::<(), spillcheck_mir::text::ParseError>(())
    /// ```
    pub fn parse(text: &str, options: ParseOptions) -> Result<Module, ParseError> {
        if text.len() > MAX_FILE_BYTES {
            return Err(ParseError::in_file(ParseErrorKind::Limit("the file is larger than 1 GiB".into())));
        }
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let text = match memchr::memchr(b'\r', text.as_bytes()) {
            Some(_) => Cow::Owned(text.replace("\r\n", "\n").replace('\r', "\n")),
            None => Cow::Borrowed(text),
        };
        let located = |stop: Box<Stop>| {
            let kind = match stop.cause {
                Cause::Mistake(kind) => kind,
                Cause::Construct(name) => ParseErrorKind::Syntax(name),
            };
            ParseError::at(&text, stop.offset, kind)
        };
        let found = documents::split(&text).map_err(located)?;
        if found.ir.is_none() && !found.functions.iter().any(|document| document.get("name").is_some()) {
            return Err(ParseError::in_file(ParseErrorKind::NotMir));
        }
        let (target, triple) = choose_target(&text, options)?;
        if options.target.is_none() {
            let options = ["mcpu", "mattr"].into_iter().filter_map(|name| documents::run_option(&text, name));
            let subtarget = options.flat_map(|value| value.split(',')).map(|name| name.trim_start_matches('+'));
            refuse_relatives(target, subtarget, 0).map_err(located)?;
        }
        let ir = found.ir.map(documents::unindent).map(|ir| match options.like.and_then(|like| like.ir.as_ref()) {
            Some(known) if known.text() == ir => Arc::clone(known),
            _ => Arc::new(IrModule::new(ir)),
        });
        let mut module = Module { target, triple, functions: Vec::new(), unread: Vec::new(), ir };
        module.read_functions(&text, &found.functions, options.function).map_err(located)?;
        Ok(module)
    }

    fn read_functions(&mut self, text: &str, documents: &[Document], only: Option<&str>) -> Parsed<()> {
        let mut names = FxHashSet::default();
        for document in documents {
            let range = document.range();
            let Some(key) = document.get("name") else { return syntax(range.start, "this function has no `name`") };
            let name = Node::parse(key)?.text;
            if !names.insert(name.clone()) {
                return duplicate(key.offset, "function", name);
            }
            if only.is_some_and(|only| only != name) {
                continue;
            }
            match self.read_function(text, document, &name).map_err(|stop| *stop) {
                Ok(function) => self.functions.push(function),
                Err(Stop { offset, cause: Cause::Mistake(kind) }) => return mistake(offset, kind),
                Err(Stop { offset, cause: Cause::Construct(construct) }) => self.unread.push(Unread {
                    name: name.into_owned(),
                    construct,
                    line: document.keys[0].line
                        + count_lines(&text.as_bytes()[range.start..offset.clamp(range.start, range.end)]),
                    text: text[range].to_owned(),
                    position: self.functions.len(),
                }),
            }
        }
        Ok(())
    }

    fn read_function<'a>(&self, text: &'a str, document: &Document<'a>, name: &str) -> Parsed<Function> {
        let mut reader = Reader::new(Function::new(name, self.target), document.range().len());
        let mut seen = FxHashSet::default();
        for &key in &document.keys {
            if !seen.insert(key.name) {
                return duplicate(key.offset, "key", key.name);
            }
            match key.name {
                "registers" => reader.read_registers(key)?,
                "constants" => reader.read_constants(key)?,
                "jumpTable" => reader.read_jump_tables(key)?,
                _ if INTERPRETED_KEYS.contains(&key.name) => {}
                _ => pass_through(&mut reader.source.other_keys, key, document.indent),
            }
        }
        document.get("fixedStack").map(|key| reader.read_slots(key, true)).transpose()?;
        document.get("stack").map(|key| reader.read_slots(key, false)).transpose()?;
        document.get("body").map(|key| reader.read_body(text, key)).transpose()?;
        document.get("liveins").map(|key| reader.read_live_ins(key)).transpose()?;
        reader.resolve_hints()?;
        reader.check_classes()?;
        if reader.function.layout.is_empty() {
            return construct(document.range().start, "a function without blocks");
        }

        let flag = |name| document.get(name).map(|key| Node::parse(key).map(|value| value.is_true())).transpose();
        let (is_ssa, has_no_vregs) = (flag("isSSA")?, flag("noVRegs")?);
        let form = reader.form(is_ssa, has_no_vregs);
        let Reader { mut function, mut source, .. } = reader;
        let frame = Frame(document.get("frameInfo").map_or("", |key| key.value()));
        source.line = document.keys[0].line;
        source.has_frame_info = document.get("frameInfo").is_some();
        source.implied_form = (is_ssa.is_none() && has_no_vregs.is_none()).then_some(form);
        function.form = form;
        function.tracks_liveness = flag("tracksRegLiveness")?.unwrap_or(false);
        function.has_prologue |=
            frame.has("isCalleeSavedInfoValid") || frame.number("stackSize").is_some_and(|size| size > 0);
        // Every llc prints `failedISel`, and only those that know the form's keys print `isSSA`.
        function.header.omits_form = document.get("failedISel").is_some() && is_ssa.is_none();
        function.header.source = Some(Arc::new(source));
        let nodes = document.get("machineMetadataNodes").map(Node::parse).transpose()?;
        let nodes = nodes.iter().flat_map(|list| &list.items).map(|node| &*node.text);
        function.facts = Arc::new(FunctionFacts::read(&function, self, frame, nodes));
        let subtarget = function.facts.cpu.iter().chain(&function.facts.features).map(|name| name.as_str());
        refuse_relatives(self.target, subtarget, document.range().start)?;
        Ok(function)
    }
}

fn choose_target(text: &str, options: ParseOptions) -> Result<(&'static Target, String), ParseError> {
    let named = documents::find_triple(text);
    let found = named.map(|triple| (Target::for_triple(triple), triple));
    match (options.target, found, options.fallback) {
        (Some(target), Some((Ok(own), triple)), _) if options.triple.is_none() && own.triple == target.triple => {
            Ok((target, triple.to_owned()))
        }
        (Some(target), ..) | (None, None, Some(target)) => {
            Ok((target, options.triple.unwrap_or(target.triple).to_owned()))
        }
        (None, Some((Ok(target), triple)), _) => Ok((target, triple.to_owned())),
        (None, Some((Err(error), triple)), _) => {
            let offset = triple.as_ptr().addr() - text.as_ptr().addr();
            Err(ParseError::at(text, offset, ParseErrorKind::UnsupportedTarget(error)))
        }
        (None, None, None) => Err(ParseError::in_file(ParseErrorKind::NoTarget)),
    }
}

/// Some CPUs and features make another machine of a triple that is supported.
fn refuse_relatives<'a>(target: &Target, mut subtarget: impl Iterator<Item = &'a str>, offset: usize) -> Parsed<()> {
    let is_relative = |name: &&str| match target.arch {
        Arch::Mips => {
            ["mips3", "mips4", "mips5", "mips32r6", "micromips", "mips16", "i6400", "i6500"].contains(name)
                || name.starts_with("mips64")
                || name.starts_with("octeon")
        }
        Arch::Ppc64 => *name == "spe",
        Arch::AArch64 => false,
    };
    match subtarget.find(is_relative).filter(|_| !target.is_described) {
        Some(name) => mistake(offset, ParseErrorKind::UnsupportedTarget(UnsupportedTarget(name.to_owned()))),
        None => Ok(()),
    }
}

fn pass_through(kept: &mut String, key: Key, indent: usize) {
    for line in key.text.lines().map(str::trim_end).filter(|line| !line.is_empty() && !line.starts_with('#')) {
        kept.push_str(&line[line.bytes().take(indent).take_while(|&byte| byte == b' ').count()..]);
        kept.push('\n');
    }
}

impl Reader<'_> {
    fn form(&self, is_ssa: Option<bool>, has_no_vregs: Option<bool>) -> Form {
        let function = &self.function;
        let has_vregs = self.mentions.iter().any(|mention| mention.first_use != 0);
        let starts = function.blocks.values().filter_map(|block| block.insts.first());
        let has_phis = starts.into_iter().any(|&inst| function[inst].opcode == Opcode::PHI);
        if !has_vregs && has_no_vregs.unwrap_or(is_ssa != Some(true)) {
            Form::Allocated
        } else if has_phis || is_ssa != Some(false) && self.mentions.iter().all(|mention| mention.defs <= 1) {
            Form::Ssa
        } else {
            Form::Coalesced
        }
    }
}

/// The text of `frameInfo`, which is a flat mapping of words and numbers.
#[derive(Clone, Copy)]
pub(crate) struct Frame<'a>(&'a str);

impl<'a> Frame<'a> {
    fn get(self, key: &str) -> Option<&'a str> {
        let value = self.0.split_once(key)?.1.trim_start().strip_prefix(':')?;
        value.trim_start().split(|c: char| !c.is_ascii_alphanumeric()).next()
    }

    pub fn has(self, key: &str) -> bool {
        self.get(key) == Some("true")
    }

    pub fn number(self, key: &str) -> Option<u64> {
        self.get(key)?.parse().ok()
    }
}
