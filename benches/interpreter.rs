//! The interpreter against Unicorn's C API on fresh code: AArch64 functions of 100 instructions, of which 1,000 run and
//! a fifth are loads and stores, on 8 inputs each. Our time includes lowering, as Unicorn's includes translation. The
//! two must agree on every result.

mod shared;

use std::fmt::Write;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rand::{Rng, SeedableRng, rngs::SmallRng};
use spillcheck_interp::{DATA, Input, Machine, Side};
use spillcheck_mir::lower::{Lowered, Lowerer, Program};
use spillcheck_mir::{Module, Target, text::ParseOptions};

const FUNCTIONS: usize = 4000;
const INSTRUCTIONS: usize = 100;
const INPUTS: u64 = 8;
const REGISTERS: u64 = 8;

fn function(name: usize, rng: &mut SmallRng) -> String {
    let mut text = format!("---\nname: f{name}\nbody: |\n  bb.0:\n    $x9 = MOVZXi 10, 0\n  bb.1:\n");
    for at in 0..INSTRUCTIONS - 4 {
        let [d, a, b] = [(); 3].map(|()| rng.random_range(0..REGISTERS));
        let line = match (at % 10, rng.random_range(0..6)) {
            (0, _) => format!("$x{d} = LDRXui $x8, {a}"),
            (5, _) => format!("STRXui $x{d}, $x8, {a}"),
            (_, 0) => format!("$x{d} = ADDXrs $x{a}, $x{b}, 0"),
            (_, 1) => format!("$x{d} = EORXrs $x{a}, $x{b}, {}", rng.random_range(0..8)),
            (_, 2) => format!("$w{d} = SUBWrs $w{a}, $w{b}, 0"),
            (_, 3) => format!("$x{d} = MADDXrrr $x{a}, $x{b}, $x{d}"),
            (_, 4) => format!("$x{d} = ADDXri $x{a}, {}, 0", rng.random_range(1..4096)),
            _ => format!("$x{d} = UBFMXri $x{a}, {}, 63", rng.random_range(1..16)),
        };
        let _ = writeln!(text, "    {line}");
    }
    text + "    $x9 = SUBXri $x9, 1, 0\n    CBNZX $x9, %bb.1\n  bb.2:\n    RET undef $lr, implicit $x0\n...\n"
}

fn ours(module: &Module) -> Result<u64> {
    let register = |number| module.target.register(&format!("x{number}")).context("no such register");
    let input = |index: u64| {
        let value = |number| if number == REGISTERS { DATA } else { index * 1000 + number };
        let registers = (0..=REGISTERS).map(|number| Ok((register(number)?, value(number)))).collect::<Result<_>>()?;
        Ok(Input { registers, memory: (DATA..DATA + 64).map(|address| (address, 0)).collect(), ..Input::default() })
    };
    let inputs: Vec<Input> = (0..INPUTS).map(input).collect::<Result<_>>()?;
    let (mut lowerer, mut program, mut machine, mut checksum) =
        (Lowerer::default(), Program::default(), Machine::default(), 0_u64);
    for function in &module.functions {
        lowerer.lower(function, &mut program)?;
        let mut session = machine.load(Lowered { function, program: &program });
        for input in &inputs {
            session.run(Side::Before, input);
            checksum = checksum
                .wrapping_mul(31)
                .wrapping_add(session.results(Side::Before).next().context("no result")?.value);
        }
    }
    Ok(checksum)
}

fn unicorn(text: &str) -> Result<(u64, f64)> {
    let folder = tempfile::tempdir()?;
    let run = |program: &str, arguments: &[&str]| -> Result<String> {
        let output =
            Command::new(program).args(arguments).current_dir(&folder).output().with_context(|| program.to_owned())?;
        ensure!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    };
    std::fs::write(folder.path().join("f.mir"), text)?;
    run("llc-22", &["-mtriple=aarch64", "-O0", "-start-after=livedebugvalues", "-filetype=obj", "f.mir", "-o", "f.o"])?;
    run("llvm-objcopy-22", &["-O", "binary", "--only-section=.text", "f.o", "f.bin"])?;
    run("cc", &["-O2", concat!(env!("CARGO_MANIFEST_DIR"), "/benches/unicorn.c"), "-lunicorn", "-o", "unicorn"])?;
    let program = folder.path().join("unicorn");
    let printed = run(&program.to_string_lossy(), &["f.bin", &(4 * INSTRUCTIONS).to_string(), &INPUTS.to_string()])?;
    let (seconds, checksum) = printed.trim().split_once(' ').context("unexpected output")?;
    Ok((checksum.parse()?, seconds.parse()?))
}

fn main() -> Result<()> {
    let mut rng = SmallRng::seed_from_u64(1);
    let text: String = (0..FUNCTIONS).map(|name| function(name, &mut rng)).collect();
    let module = Module::parse(&text, ParseOptions { target: Some(Target::named("aarch64")?), ..Default::default() })?;
    let (their_checksum, their_seconds) = unicorn(&text)?;
    let (our_checksum, our_seconds) = shared::timed(|| ours(&module));
    ensure!(our_checksum? == their_checksum, "the results differ from Unicorn's");
    let [ours, theirs] = [our_seconds, their_seconds].map(|seconds| FUNCTIONS as f64 / seconds);
    println!("functions a CPU second: spillcheck {ours:.0}, Unicorn {theirs:.0} ({:.1}x)", ours / theirs);
    Ok(())
}
