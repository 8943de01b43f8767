//! Prints what share of the instructions in some MIR files is modelled, and the opcodes of the rest.
//!
//!     cargo run -p spillcheck-mir --example coverage -- FILE.mir...

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{Write, stdout};

use spillcheck_mir::lower::{EventKind, Lowerer, Program};
use spillcheck_mir::text::ParseOptions;
use spillcheck_mir::{Module, Traits};

fn main() -> Result<(), Box<dyn Error>> {
    let (mut lowerer, mut program) = (Lowerer::default(), Program::default());
    let (mut total, mut opaque) = (0, BTreeMap::<&str, usize>::new());
    for path in std::env::args().skip(1) {
        let module = Module::parse(&std::fs::read_to_string(&path)?, ParseOptions::default());
        let Ok(module) = module.inspect_err(|error| eprintln!("{path}: {error}")) else { continue };
        for function in &module.functions {
            let count = function.code().filter(|&inst| !function.has(inst, Traits::DEBUG)).count();
            total += count;
            if lowerer.lower(function, &mut program).is_err() {
                *opaque.entry("(in unsupported functions)").or_default() += count;
                continue;
            }
            for event in
                program.events.values().filter(|event| !matches!(event.kind, EventKind::Call | EventKind::Exit))
            {
                *opaque.entry(function.target[event.opcode].name).or_default() += 1;
            }
        }
    }
    let modelled = total - opaque.values().sum::<usize>();
    writeln!(
        stdout(),
        "{modelled} of {total} instructions are modelled ({:.2}%)",
        100.0 * modelled as f64 / total.max(1) as f64
    )?;
    Ok(opaque.iter().try_for_each(|(name, count)| writeln!(stdout(), "{count:8} {name}"))?)
}
