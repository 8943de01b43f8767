//! `spillcheck gen`

use std::path::PathBuf;

use spillcheck_fuzz::{Generator, Settings, case_seed};
use spillcheck_mir::{Form, Module, Target};

use crate::options::{Size, TargetOptions};
use crate::{Status, output};

/// Generate random functions that are valid, terminate and are well-defined
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spillcheck gen --target mips --seed 7 --size 20..40
  spillcheck gen --count 1000 --form allocated -o cases.mir

The target is aarch64 unless one is given. A function takes two pointers, a pointer that may be null, and integers.")]
pub struct Args {
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,

    /// How many functions
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    count: u64,

    /// Instructions in each function
    #[arg(long, value_name = "A..B", default_value_t = Size(Settings::default().size))]
    size: Size,

    #[arg(long, value_enum, default_value_t = FormName::Ssa)]
    form: FormName,

    /// Use only instructions whose meaning is modelled
    #[arg(long)]
    modelled_only: bool,

    #[arg(short, value_name = "OUT.mir", default_value = "-")]
    output: PathBuf,

    #[command(flatten)]
    target: TargetOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FormName {
    Ssa,
    Coalesced,
    Allocated,
}

pub fn run(args: Args) -> anyhow::Result<Status> {
    let target = args.target.resolve()?.map_or_else(|| Target::named("aarch64"), Ok)?;
    let form = match args.form {
        FormName::Ssa => Form::Ssa,
        FormName::Coalesced => Form::Coalesced,
        FormName::Allocated => Form::Allocated,
    };
    let settings = Settings { size: args.size.0, form, opaque: !args.modelled_only, ..Settings::default() };
    let mut generator = Generator::new(target);
    let functions = (0..args.count).map(|case| {
        let mut function = generator.from_seed(case_seed(args.seed, case), &settings);
        function.name = format!("f{case}");
        function
    });
    let mut module = Module::new(target, functions.collect());
    if let Some(triple) = args.target.triple() {
        module.triple = triple.to_owned();
    }
    output::write_file(&args.output, &module.to_string())?;
    Ok(Status::Clean)
}
