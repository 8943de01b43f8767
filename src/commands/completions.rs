//! `spillcheck completions`

use std::io::Write;

use clap::CommandFactory;

use crate::{Cli, Status, output};

/// Print a completion script for a shell
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  spillcheck completions bash > ~/.local/share/bash-completion/completions/spillcheck"
)]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: Args) -> anyhow::Result<Status> {
    // The generator panics on a failed write, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "spillcheck", &mut script);
    output::stdout().write_all(&script)?;
    Ok(Status::Clean)
}
