//! What an audit shows a person: each failure, and then a table by stage.

use std::io::{self, Write};

use super::{Audit, NOT_RUN, Row};
use crate::Status;

const MOST_WARNINGS: usize = 10;
const WIDTH: usize = 110;

pub fn print(out: &mut impl Write, audits: &[Audit]) -> io::Result<()> {
    let rows = || audits.iter().flat_map(|audit| &audit.rows);
    let warnings = || rows().flat_map(|row| row.report.warnings.iter().map(move |warning| (row, warning)));
    for (row, warning) in warnings().take(MOST_WARNINGS) {
        let place = warning.after.as_ref().map_or(String::new(), |after| format!(": {}", after.text));
        writeln!(out, "warning: {}: {}{place}", subject(row), warning.message)?;
    }
    match warnings().count() {
        0 => {}
        count @ ..=MOST_WARNINGS => writeln!(out, "{count} in all\n")?,
        count => writeln!(out, "{count} in all, which --json lists\n")?,
    }
    // Refutations come last, where they are seen.
    for status in [Status::Unproved, Status::Finding] {
        for row in rows().filter(|row| row.status() == status) {
            match &*row.diagnostic {
                "" => writeln!(out, "{}: {}: {}", row.report.verdict, subject(row), row.report.headline())?,
                diagnostic => write!(out, "{}\n{diagnostic}", subject(row))?,
            }
        }
    }
    print_stages(out, &rows().collect::<Vec<_>>())?;
    let unchecked = distinct(audits.iter().flat_map(|audit| &audit.unchecked).map(String::as_str));
    writeln!(out, "\nPasses not checked, besides instruction selection and all before it:")?;
    print_wrapped(out, &unchecked)
}

fn subject(row: &Row) -> String {
    format!("{}: {} ({}): {}", row.file, row.stage, row.pass, row.report.function).replace(char::is_control, "?")
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = std::collections::HashSet::new();
    names.filter(|&name| seen.insert(name)).collect()
}

fn print_stages(out: &mut impl Write, rows: &[&Row]) -> io::Result<()> {
    let stages = distinct(rows.iter().map(|row| &*row.stage));
    let width = stages.iter().map(|stage| stage.len() + 2).max().unwrap_or(0).max("stage".len());
    writeln!(out, "{:width$}  changed   proved  refuted unproved  passes", "stage")?;
    for stage in stages {
        let of_stage = || rows.iter().filter(|row| row.stage == stage);
        let count = |verdict| of_stage().filter(|row| row.report.verdict == verdict).count();
        let name = if of_stage().any(|row| row.between) { format!("({stage})") } else { stage.to_owned() };
        let Some(first) = of_stage().filter(|row| row.report.verdict != NOT_RUN).min_by_key(|row| row.dir.is_some())
        else {
            writeln!(out, "{name:width$}  {NOT_RUN}")?;
            continue;
        };
        let changed = of_stage().filter(|row| row.changed).count();
        let [proved, refuted, unproved] = ["proved", "refuted", "unproved"].map(count);
        write!(out, "{name:width$} {changed:8} {proved:8} {refuted:8} {unproved:8}  {}", first.pass)?;
        match count(NOT_RUN) {
            0 => writeln!(out)?,
            absent => writeln!(out, "; {NOT_RUN} on {absent}")?,
        }
    }
    if rows.iter().any(|row| row.between && row.report.status() == Status::Unproved) {
        writeln!(out, "\nIn the spans in parentheses, `unproved` does not change the exit status.")?;
    }
    Ok(())
}

fn print_wrapped(out: &mut impl Write, words: &[&str]) -> io::Result<()> {
    let mut line = String::from(" ");
    for word in words {
        if line.len() + word.len() >= WIDTH {
            writeln!(out, "{}", std::mem::replace(&mut line, " ".into()))?;
        }
        line.extend([" ", word]);
    }
    writeln!(out, "{line}")
}
