//! Reading and printing: MIR as people write it, as editors save it, as llc prints it, and broken.

use std::io::Write;
use std::process::{Command, Stdio};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use spillcheck_mir::check::Checker;
use spillcheck_mir::text::{ParseError, ParseErrorKind, ParseOptions};
use spillcheck_mir::{Form, InstFlags, Module, Name, Operand, Symbol, Target};

const WRITTEN: &str = include_str!("data/written.mir");

fn parse(text: &str) -> Result<Module, ParseError> {
    Module::parse(text, ParseOptions::default())
}

fn with_body(body: &str) -> String {
    format!("# RUN: llc -mtriple=aarch64\nname: f\nbody: |\n  bb.0:\n    {body}\n")
}

fn tool(command: &str, input: &str) -> String {
    let mut words = command.split_whitespace();
    let mut child = Command::new(words.next().unwrap());
    child.args(words).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = child.spawn().unwrap_or_else(|error| panic!("cannot run {command}: {error}"));
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{command} failed");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn written_mir_is_read() {
    let module = parse(WRITTEN).unwrap();
    let function = module.function("señor").unwrap();
    let [entry, middle, exit] = function.layout[..] else { panic!("expected three blocks") };
    assert_eq!(function.form, Form::Ssa);
    assert_eq!(function.successors(entry).collect::<Vec<_>>(), [exit, middle]);
    assert_eq!(function[middle].successors[0].probability, Some(1 << 31));
    assert_eq!(function.jump_tables.tables, [[middle, exit]]);

    let insts = &function[entry].insts;
    let load = "%4000000000:gpr32 = LDRWui %pointer, 1 :: (load 4 from %ir.p + 4)";
    assert_eq!((function.show_inst(insts[1]).to_string().as_str(), function[insts[1]].line), (load, 32));
    assert_eq!((function.memory(insts[1])[0].bytes, function.memory(insts[1])[0].offset), (Some(4), 4));
    let Operand::Symbol(global) = function.operands(insts[2])[1] else { panic!("expected a symbol") };
    assert_eq!((global.symbol, global.offset), (Symbol::Global(Name::new("café")), 4));
    assert_eq!(function.operand_rule(insts[6], 5).tied_to, Some(3));
    assert!(function.vregs.len() < 10);

    let bundled = module.function("bundled").unwrap();
    let flags: Vec<bool> = bundled.code().map(|inst| bundled[inst].flags.contains(InstFlags::BUNDLED)).collect();
    assert_eq!((bundled.form, &flags[..]), (Form::Allocated, &[false, true, false][..]));
}

#[test]
fn a_function_that_cannot_be_held_is_named_and_printed_back() {
    let module = parse(WRITTEN).unwrap();
    let [unread] = &module.unread[..] else { panic!("expected one unread function") };
    assert_eq!((&*unread.name, unread.line), ("generic", 51));
    assert!(unread.construct.contains("GlobalISel"));
    let printed = module.to_string();
    assert_eq!(parse(&printed).unwrap().to_string(), printed);
    assert!(
        tool("llc-22 -x mir -run-pass=none -o -", &printed.replace("DBG_VALUE", "; ")).contains("G_CONSTANT i32 1")
    );

    let module = parse(&with_body("$x0 = NEWxyz $x1")).unwrap();
    assert_eq!(module.unread[0].construct, "the unknown opcode `NEWxyz`");
}

#[test]
fn editors_change_nothing() {
    let clean = parse(WRITTEN).unwrap();
    let printed = |module: &Module| module.functions.iter().map(ToString::to_string).collect::<String>();
    let variants = [
        WRITTEN.replace('\n', "\r\n"),
        WRITTEN.replace('\n', "\r"),
        WRITTEN.replace('\n', " \t\n"),
        WRITTEN.replace('\n', "\n\n"),
        format!("\u{feff}{WRITTEN}"),
        WRITTEN.trim_end().to_owned(),
    ];
    for variant in variants {
        assert_eq!(printed(&parse(&variant).unwrap()), printed(&clean));
    }
}

#[test]
fn mistakes_have_a_place_and_a_cause() {
    let cases = [
        ("$x0 = COPY $x77", 16, "unknown register `$x77`"),
        ("B %bb.4", 7, "unknown block `%bb.4`"),
        ("%0:gpr99 = COPY $x0", 8, "unknown register class `gpr99`"),
        ("$x0 = COPY %3", 16, "%3 has no register class"),
        ("$x0 = ADDXri %stack.0, 0, 0", 18, "unknown stack object `%stack.0`"),
        ("$x0 = COPY $x1 $x2", 20, "expected `,` or the end of the instruction, found `$x2`"),
        ("$x0 = MOVi64imm 18446744073709551616", 21, "this number does not fit in 64 bits"),
        ("BL @\"open", 9, "this quote is never closed"),
    ];
    for (body, column, cause) in cases {
        let error = parse(&with_body(body)).unwrap_err();
        assert_eq!((error.line, error.column, error.to_string().as_str()), (5, column, cause));
    }
    for text in ["", "int main() {}", "define void @f() {\n  ret void\n}", "colour: red"] {
        assert_eq!(parse(text).unwrap_err().kind, ParseErrorKind::NotMir);
    }
    let twice = format!("{0}---\n{0}", with_body("RET_ReallyLR"));
    assert_eq!(parse(&twice).unwrap_err().to_string(), "function `f` is defined twice");
}

#[test]
fn the_target_comes_from_the_option_then_the_file_then_the_fallback() {
    let [mips, aarch64] = ["mips", "aarch64"].map(|name| Target::named(name).unwrap());
    let (named, unnamed) = (with_body(""), "name: f\nbody: |\n  bb.0:\n");
    let arch = |text, target, fallback| {
        Module::parse(text, ParseOptions { target, fallback, ..Default::default() }).map(|module| module.target.arch)
    };
    assert_eq!(arch(&named, Some(mips), None), Ok(mips.arch));
    assert_eq!(arch(&named, None, Some(mips)), Ok(aarch64.arch));
    assert_eq!(arch(unnamed, None, Some(mips)), Ok(mips.arch));
    assert_eq!(arch(unnamed, None, None).unwrap_err().kind, ParseErrorKind::NoTarget);
    assert!(parse(&named.replace("aarch64", "riscv64")).unwrap_err().to_string().contains("`riscv64`"));
}

#[test]
fn near_relatives_of_a_target_are_refused_by_name() {
    let with_attributes = |attributes: &str| {
        let ir = format!(
            "--- |\n  target triple = \"mips-linux-gnu\"\n  define void @f() {attributes} {{\n  ret void\n  }}"
        );
        parse(&format!("{ir}\n---\nname: f\nbody: |\n  bb.0:\n"))
    };
    assert!(with_attributes(r#""target-cpu"="mips32r2""#).is_ok());
    assert!(with_attributes(r#""target-cpu"="mips32r6""#).unwrap_err().to_string().contains("mips32r6"));
    assert!(with_attributes(r#""target-features"="+micromips""#).unwrap_err().to_string().contains("micromips"));
    let run = "# RUN: llc -march=mips -mcpu=mips64r2\nname: f\nbody: |\n  bb.0:\n";
    assert!(parse(run).unwrap_err().to_string().contains("mips64r2"));
}

#[test]
fn limits_are_refused_and_numbers_size_nothing() {
    let nested = format!("{}stack: {}", with_body(""), "[".repeat(100_000));
    let wide = with_body(&format!("KILL {}", "$x0, ".repeat(70_000)));
    assert!(parse(&nested).is_err());
    assert!(matches!(parse(&wide).unwrap_err().kind, ParseErrorKind::Limit(_)));
    let huge =
        with_body("B %bb.4000000000\n  bb.4000000000:") + "stack: [{ id: 4000000000, size: 1152921504606846976 }]";
    assert_eq!(parse(&huge).unwrap().functions[0].blocks.len(), 2);
}

#[test]
fn an_opcode_of_an_older_llvm_is_read_as_todays_and_printed_as_it_was() {
    let text = "# RUN: llc -mtriple=ppc64le\nname: f\nbody: |\n  bb.0:\n    $x3 = ADDItocL $x3, @g\n";
    let function = &parse(text).unwrap().functions[0];
    assert_eq!(function.opcode(function.code().next().unwrap()).name, "ADDItocL8");
    assert!(function.to_string().contains("$x3 = ADDItocL $x3, @g"));
}

fn compile(triple: &str, flags: &str, pass: &str) -> String {
    let command = format!("clang-22 --target={triple} {flags} -S -mllvm -stop-after={pass} -x c++ - -o -");
    tool(&command, include_str!("data/constructs.cpp"))
}

/// llc cannot read back PowerPC code that uses the TOC pointer, so that is only read and checked.
#[test]
fn llc_makes_the_same_code_from_what_is_printed() {
    let stages = [("-O0", "regallocfast"), ("-O3 -fPIC", "machine-sink"), ("-Os -g -fno-pic", "virtregrewriter")];
    for triple in ["aarch64-linux-gnu", "mips-linux-gnu", "powerpc64le-linux-gnu"] {
        for (flags, pass) in stages {
            let text = compile(triple, flags, pass);
            let module = parse(&text).unwrap();
            assert_eq!((module.functions.len(), module.unread.len()), (11, 0), "{triple} {flags}");
            for function in &module.functions {
                let checked = Checker::default().check(function).map_err(|violation| violation.describe(function));
                assert_eq!(checked, Ok(()), "{triple} {flags}");
            }
            let printed = module.to_string();
            assert_eq!(parse(&printed).unwrap().to_string(), printed);
            if !triple.starts_with("powerpc") {
                let options = if flags == "-O0" { "-O0" } else { "-O2 -emit-call-site-info" };
                let reprint = |mir: &str| {
                    tool(&format!("llc-22 -x mir {options} -start-after={pass} -stop-before=funclet-layout -o -"), mir)
                };
                assert!(reprint(&printed) == reprint(&without_call_sites(&text)), "{triple} {flags}");
            }
        }
    }
}

/// llc prints that key in a form that it cannot read.
fn without_call_sites(text: &str) -> String {
    let mut is_inside = false;
    let mut keeps = |line: &&str| {
        is_inside = line.starts_with("callSites:") || is_inside && line.starts_with(' ');
        !is_inside
    };
    text.split_inclusive('\n').filter(|line| keeps(line)).collect()
}

/// `SPILLCHECK_MUTATIONS` sets the number of cases, which is also the seed, for a longer run.
#[test]
fn no_mutation_of_a_file_panics() {
    let cases = std::env::var("SPILLCHECK_MUTATIONS").map_or(3000, |count| count.parse().unwrap());
    let compiled = parse(&compile("aarch64-linux-gnu", "-O2", "machine-sink")).unwrap();
    let mut seeds: Vec<String> = compiled.functions.iter().map(|function| function.to_mir()).collect();
    seeds.extend(std::iter::repeat_n(WRITTEN.to_owned(), seeds.len()));
    let mut random = SmallRng::seed_from_u64(cases as u64);
    let mut below = |limit: usize| random.random_range(0..limit.max(1));
    let pieces =
        ["\n", " ", "\"", "`", "(", ")", "{", "}", "[", "<", ",", ":", "%", "é", "0", "-", "4294967295", "\n---\n"];
    let (mut read, mut checker) = (0, Checker::default());
    for _ in 0..cases {
        let mut bytes = seeds[below(seeds.len())].clone().into_bytes();
        for _ in 0..=below(3) {
            let (at, from) = (below(bytes.len()), below(bytes.len()));
            let replacement = match below(3) {
                0 => bytes[from..(from + below(40)).min(bytes.len())].to_vec(),
                1 => pieces[below(pieces.len())].into(),
                _ => Vec::new(),
            };
            bytes.splice(at..(at + below(4) * below(4)).min(bytes.len()), replacement);
        }
        let Ok(module) = parse(&String::from_utf8_lossy(&bytes)) else { continue };
        read += 1;
        assert!(module.to_string().starts_with("--- |"));
        for function in &module.functions {
            let _ = checker.check(function).map_err(|violation| violation.describe(function));
            checker.constraints(function);
            let accesses: Vec<_> = function.code().flat_map(|inst| function.memory(inst)).take(12).collect();
            for (a, b) in accesses.iter().flat_map(|a| accesses.iter().map(move |b| (a, b))) {
                assert_eq!(function.stated_apart(a, b).is_some(), function.stated_apart(b, a).is_some());
            }
        }
    }
    assert!(read > cases / 10 && read < cases, "{read} of {cases} mutations were read");
}
