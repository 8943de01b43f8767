//! The target tables against LLVM itself: its descriptions, its verifier and its spill code.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use spillcheck_mir::target::{Arch, ClassData};
use spillcheck_mir::text::ParseOptions;
use spillcheck_mir::{Function, Module, Target};

fn run(command: &mut Command) -> Output {
    command.output().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"))
}

fn stdout_of(command: &mut Command) -> String {
    let output = run(command);
    assert!(output.status.success(), "{command:?}: {:.2000}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn with_llc<T>(mir: &str, start: impl FnOnce(&mut Command) -> T) -> T {
    let file = tempfile::Builder::new().suffix(".mir").tempfile().unwrap();
    fs::write(&file, mir).unwrap();
    start(Command::new("llc-22").arg(file.path()).args(["-o", "-"]))
}

/// Registers, classes, call masks, operands and traits all come from these tables.
#[test]
fn the_committed_facts_are_what_the_probe_prints() {
    let tables = Path::new(env!("CARGO_MANIFEST_DIR")).join("mir/tables");
    let (source, folder) = (fs::read_to_string(tables.join("probe.cpp")).unwrap(), tempfile::tempdir().unwrap());
    let flags = stdout_of(Command::new("llvm-config-22").args(["--cxxflags", "--ldflags", "--libs"]));
    let probe = folder.path().join("probe");
    stdout_of(
        Command::new("clang++-22").arg(tables.join("probe.cpp")).args(flags.split_whitespace()).arg("-o").arg(&probe),
    );

    // The probe's opening comment has the command for each table.
    let commands: Vec<_> = source.lines().filter_map(|line| line.split_once("./probe ")?.1.split_once(" > ")).collect();
    assert_eq!(commands.len(), Arch::ALL.len());
    for (arguments, table) in commands {
        let printed = stdout_of(Command::new(&probe).args(arguments.split(' ')));
        let committed = fs::read_to_string(tables.join(table)).unwrap();
        let difference = printed.lines().zip(committed.lines()).find(|(printed, committed)| printed != committed);
        assert!(printed == committed, "{table} is stale: {difference:?}");
    }
}

/// llc's verifier objects to reading a register that holds nothing, unless the register is reserved.
#[test]
fn llc_reserves_the_same_registers() {
    const FRAME_POINTER: &str = r#""frame-pointer"="all""#;
    const REALIGNED: &str = "stack:\n  - { id: 0, type: variable-sized, alignment: 256 }\n";
    let mips = r#""target-cpu"="mips32r2""#;
    let situations = [
        ("mips-linux-gnu", mips, ""),
        ("mipsel-linux-gnu", FRAME_POINTER, ""),
        ("mips-linux-gnu", r#""target-features"="+noabicalls""#, ""),
        ("mips-linux-gnu", mips, REALIGNED),
        ("aarch64-linux-gnu", "nounwind", ""),
        ("aarch64-linux-gnu", FRAME_POINTER, ""),
        ("aarch64-linux-gnu", r#""target-features"="+reserve-x3,+reserve-x18,+reserve-x28""#, ""),
        ("aarch64-linux-gnu", "nounwind", REALIGNED),
        ("aarch64-unknown-linux-android", "nounwind", ""),
        ("aarch64-pc-windows-msvc", "nounwind", ""),
        ("arm64-apple-macosx", "nounwind", ""),
        ("powerpc64le-linux-gnu", "nounwind", ""),
        ("powerpc64le-linux-gnu", FRAME_POINTER, ""),
        ("powerpc64le-linux-gnu", "nounwind", REALIGNED),
        ("powerpc64-linux-gnu", r#""target-cpu"="pwr8""#, ""),
    ];
    for (triple, attributes, frame) in situations {
        let target = Target::for_triple(triple).unwrap();
        let classes = match target.arch {
            Arch::Mips => ["gpr32", "afgr64", "acc64"],
            Arch::AArch64 => ["gpr64all", "fpr128", "ccr"],
            Arch::Ppc64 => ["g8rc", "vsrc", "crrc"],
        };
        let registers = classes.iter().flat_map(|name| &target[target.class(name).unwrap()].members);
        let alignment = if frame == REALIGNED { 256 } else { 1 };
        let frame = format!("frameInfo: {{ maxCallFrameSize: 0, maxAlignment: {alignment} }}\n{frame}");
        let start = format!(
            "--- |\n  target triple = \"{triple}\"\n  define void @f() #0 {{ unreachable }}\n  attributes #0 = {{ {attributes} }}\n...\n\
             ---\nname: f\ntracksRegLiveness: true\n{frame}body: |\n  bb.0:\n"
        );
        let reserved = Module::parse(&start, ParseOptions::default()).unwrap().functions[0].reserved();
        let [ours, avoided] = [reserved.cells, reserved.avoided].map(|cells| {
            let touching = registers.clone().map(|&reg| &target[reg]).filter(|reg| reg.cells.intersects(&cells));
            touching.map(|reg| reg.name).collect::<BTreeSet<_>>()
        });

        let reads: String =
            registers.clone().map(|&reg| format!("    KILL implicit ${}\n", target[reg].name)).collect();
        let complaints =
            with_llc(&(start + &reads), |llc| run(llc.args(["-run-pass=none", "--disable-symbolication"])).stderr);
        let complaints = String::from_utf8_lossy(&complaints);
        assert!(complaints.contains("Using an undefined physical register"), "{complaints}");
        let is_refused = |name: &&str| complaints.contains(&format!("- instruction: KILL implicit ${name}\n"));
        let theirs: BTreeSet<_> = registers.map(|&reg| target[reg].name).filter(|name| !is_refused(name)).collect();
        // Older versions of LLVM hand out the avoided registers.
        assert!(ours.is_subset(&theirs) && theirs.is_subset(&avoided), "{triple}, {attributes}: {ours:?}, {theirs:?}");
    }
}

/// llc's fast allocator spills every value that crosses from one block to another.
#[test]
fn llc_spills_each_class_with_the_same_opcodes() {
    let is_spillable = |target: &'static Target, class: &ClassData| {
        let reserved = Function::new("f", target).reserved().cells;
        class.spill_code.is_some() && class.order.iter().any(|&reg| !target[reg].cells.intersects(&reserved))
    };
    let [mips, aarch64, ppc64] = Target::all();
    for (target, options) in
        [(mips, "-mattr=+mips32r2,+dsp"), (mips, "-mattr=+mips32r5,+fp64,+msa"), (aarch64, "-O2"), (ppc64, "-O2")]
    {
        let needs_wide_floats = |class: &ClassData| class.name.starts_with("fgr64") || class.name.starts_with("msa");
        let is_available =
            |class: &&ClassData| is_spillable(target, class) && needs_wide_floats(class) == options.contains("fp64");
        let classes: Vec<_> = target.classes.values().filter(is_available).collect();
        assert!(classes.len() > 3);
        let mut mir = String::new();
        for (index, ClassData { name, .. }) in classes.iter().enumerate() {
            let body = format!(
                "  bb.0:\n    INLINEASM &\"\", 1, implicit-def %0:{name}\n  bb.1:\n    INLINEASM &\"\", 1, implicit %0\n"
            );
            write!(mir, "---\nname: f{index}\ntracksRegLiveness: true\nbody: |\n{body}...\n").unwrap();
        }
        let allocated =
            with_llc(&mir, |llc| stdout_of(llc.args(["-run-pass=regallocfast", "-mtriple", target.triple, options])));
        let module = Module::parse(&allocated, ParseOptions::default()).unwrap();
        assert_eq!(module.functions.len(), classes.len());
        for (class, function) in classes.iter().zip(&module.functions) {
            let accesses = function.code().filter(|&inst| !function.memory(inst).is_empty());
            let theirs: Vec<_> = accesses.map(|inst| function.opcode(inst).name).collect();
            let ours = class.spill_code.map(|code| vec![target[code.store].name, target[code.load].name]);
            assert_eq!(ours, Some(theirs), "{}", class.name);
            assert_eq!(
                function.slots.values().map(|slot| slot.size).max(),
                Some(class.spill_bytes.into()),
                "{}",
                class.name
            );
        }
    }
}
