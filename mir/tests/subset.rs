//! `docs/subset.md` is printed from the tables. Run this test with `SPILLCHECK_BLESS=1` to bring it up to date.

use std::fmt::Write;

use spillcheck_mir::Target;
use spillcheck_mir::semantics::Family;

const INTRODUCTION: &str = "\
# The modelled subset

<!-- Printed by mir/tests/subset.rs. Do not edit. -->

These opcodes have an exact meaning. So do calls, returns and the target-neutral opcodes such as `COPY`, `PHI` and
`INSERT_SUBREG`. Every other opcode is opaque: a function of its inputs if LLVM says that it is pure, and an ordered
event if not. An instruction with an illegal immediate is opaque too. [targets.md](targets.md) says how to add to this.
";

fn page() -> Result<String, std::fmt::Error> {
    let mut page = INTRODUCTION.to_owned();
    for target in Target::all() {
        let modelled: Vec<_> =
            target.opcodes.values().filter_map(|data| Some((data.name, data.model?.family.name))).collect();
        writeln!(page, "\n## {} ({} opcodes)\n\n| family | opcodes |\n|---|---|", target.arch.name(), modelled.len())?;
        for family in Family::ALL {
            let mut names: Vec<_> = modelled.iter().filter(|row| row.1 == family.name).map(|row| row.0).collect();
            names.sort_unstable();
            if !names.is_empty() {
                writeln!(page, "| `{}` | `{}` |", family.name, names.join("` `"))?;
            }
        }
    }
    writeln!(page, "\n## Families\n\nEach entry starts with the explicit operands, of which `d` is the result.\n")?;
    writeln!(page, "| family | operands and meaning |\n|---|---|")?;
    for family in Family::ALL {
        writeln!(page, "| `{}` | {} |", family.name, family.summary)?;
    }
    let operators: Vec<_> = Family::OPERATORS.iter().map(|operator| operator.0).collect();
    writeln!(page, "\n## Operators\n\n`{}`\n\n## Options\n\n| option | effect |\n|---|---|", operators.join("` `"))?;
    for (word, summary) in Family::OPTIONS {
        writeln!(page, "| `{word}` | {summary} |")?;
    }
    Ok(page)
}

#[test]
fn the_page_lists_what_the_tables_hold() {
    let (path, page) = (concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/subset.md"), page().unwrap());
    if std::env::var_os("SPILLCHECK_BLESS").is_some() {
        std::fs::write(path, &page).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page, "docs/subset.md is stale; test with SPILLCHECK_BLESS=1");
}
