//! Runs `opt` on each file of `corpus/passes`, as the directives in its leading comments say.
//!
//! - `# OPT: ARGUMENTS` starts a run. Its result must be proved by `verify` and accepted by llc's verifier, and its
//!   code must be what `NAME.out` records. `UPDATE_EXPECT=1` rewrites that file.
//! - `# STATS: spills=0 remats=0,2` gives counts that the run must report. `remats` is by length.
//! - `# ERROR: TEXT` says that the run must fail with this in its message.
//!
//! Directives are never rewritten, so they hold what a test is about.

use std::path::Path;
use std::process::{Command, Output};
use std::{env, fs};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/corpus/passes");

fn spillcheck<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Output {
    Command::new(env!("CARGO_BIN_EXE_spillcheck")).args(arguments).output().unwrap()
}

fn text(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}

/// The bodies of a file's functions, without the marks that every allocated register has.
fn bodies(mir: &str) -> String {
    let lines = mir.split("\nbody:").skip(1).flat_map(|body| body.lines().skip(1).take_while(|&line| line != "..."));
    lines.filter(|line| !line.trim().is_empty()).map(|line| line.replace("renamable ", "") + "\n").collect()
}

fn check_stats(expected: &str, stats: &serde_json::Value) -> Result<(), String> {
    for (name, wanted) in expected.split_whitespace().map(|pair| pair.split_once('=').unwrap()) {
        let found = stats[name].to_string();
        let found = found.trim_matches(['[', ']']).trim_end_matches(",0");
        if found != wanted {
            return Err(format!("{name} is {found}, not {wanted}"));
        }
    }
    Ok(())
}

/// Returns the code that one run makes.
fn run(input: &str, section: &str) -> Result<String, String> {
    let directive = |name: &str| section.lines().find_map(|line| line.strip_prefix(name));
    let result = tempfile::NamedTempFile::new().unwrap();
    let (path, arguments) = (result.path().to_str().unwrap(), section.lines().next().unwrap().split_whitespace());
    let opt = spillcheck(["opt", input, "-o", path, "--json"].into_iter().chain(arguments));
    if let Some(message) = directive("# ERROR: ") {
        let is_expected = opt.status.code() == Some(2) && text(&opt).contains(message);
        return if is_expected { Ok(String::new()) } else { Err(format!("no error `{message}`: {}", text(&opt))) };
    }
    let stats = serde_json::from_slice(&opt.stdout).map_err(|_| text(&opt))?;
    let code = bodies(&fs::read_to_string(path).unwrap());
    check_stats(directive("# STATS: ").unwrap_or_default(), &stats).map_err(|error| format!("{error}\n{code}"))?;
    let llc = Command::new("llc-22").args(["-x", "mir", "-run-pass=none", "-o", "/dev/null", path]).output();
    for check in [spillcheck(["verify", input, path]), llc.expect("the tests need llc-22")] {
        if !check.status.success() {
            return Err(format!("{}\n{code}", text(&check)));
        }
    }
    Ok(code)
}

fn check_file(path: &Path) -> Result<(), String> {
    let (source, mut code) = (fs::read_to_string(path).unwrap(), String::new());
    for section in source.split("# OPT: ").skip(1) {
        let heading = format!("# {}\n", section.lines().next().unwrap());
        let result = run(path.to_str().unwrap(), section).map_err(|error| format!("{heading}{error}"))?;
        code.extend([heading, result]);
    }
    let recorded = path.with_extension("out");
    if env::var_os("UPDATE_EXPECT").is_some() {
        fs::write(&recorded, &code).unwrap();
    }
    match fs::read_to_string(&recorded) {
        Ok(expected) if expected == code && !code.is_empty() => Ok(()),
        _ => Err(format!("the code is not that of {}; UPDATE_EXPECT=1 records it\n{code}", recorded.display())),
    }
}

#[test]
fn every_file_gives_what_it_expects() {
    let mut files: Vec<_> = fs::read_dir(FOLDER).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.retain(|path| path.extension().is_some_and(|extension| extension == "mir"));
    files.sort();
    assert!(!files.is_empty());
    let failures: Vec<_> =
        files.iter().filter_map(|path| Some(format!("{}: {}", path.display(), check_file(path).err()?))).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
