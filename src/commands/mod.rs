//! One module for each command.

mod completions;

use crate::Status;

#[derive(clap::Subcommand)]
pub enum Command {
    Completions(completions::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<Status> {
        match self {
            Command::Completions(args) => completions::run(args),
        }
    }
}
