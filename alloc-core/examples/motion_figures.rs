//! Measures the pressure model and the motion passes on real SSA code:
//!
//!     cargo run --release -p spillcheck-alloc-core --example motion_figures -- D/*/licm.before.mir
//!
//! It prints the share of blocks whose best schedule is proved, and the rank correlation of the spill estimate with
//! what the allocator then produces.

use std::error::Error;

use spillcheck_alloc_core::{Options, Pass, Pipeline, PressureCost, PressureReport};
use spillcheck_mir::text::ParseOptions;
use spillcheck_mir::{Function, Module};

type Outcome = Result<(), Box<dyn Error>>;

fn main() -> Outcome {
    let mut functions = Vec::new();
    for path in std::env::args().skip(1) {
        let text = std::fs::read_to_string(&path).map_err(|error| format!("{path}: {error}"))?;
        functions.extend(Module::parse(&text, ParseOptions::default())?.functions);
    }
    println!("{} functions", functions.len());
    for function in &mut functions {
        Pipeline::default().run(function, &[Pass::Licm, Pass::Cse, Pass::Sink, Pass::Coalesce])?;
    }
    optimal_share(&functions, PressureCost::PeakExcess)?;
    optimal_share(&functions, PressureCost::LiveRangeSum)?;
    correlation(&functions)
}

fn optimal_share(functions: &[Function], sched_cost: PressureCost) -> Outcome {
    let mut pipeline = Pipeline::new(Options { sched_cost, sched_hot: 0.0, ..Options::default() });
    let mut blocks = Vec::new();
    for function in functions {
        blocks.extend(pipeline.run(&mut function.clone(), &[Pass::Sched])?.schedules);
    }
    for sizes in [2..=50, 11..=50, 51..=usize::MAX] {
        let chosen = || blocks.iter().filter(|block| sizes.contains(&block.instructions));
        let (proved, all) = (chosen().filter(|block| block.is_optimal).count(), chosen().count());
        let largest = chosen().map(|block| block.instructions).max().unwrap_or(0);
        let share = 100.0 * proved as f64 / all as f64;
        println!(
            "{sched_cost:?}: optimum proved in {proved} of {all} blocks of {} to {largest} instructions ({share:.1}%)",
            sizes.start()
        );
    }
    Ok(())
}

fn correlation(functions: &[Function]) -> Outcome {
    let mut pipeline = Pipeline::default();
    let (mut with_saves, mut without_saves) = (Vec::new(), Vec::new());
    for function in functions {
        let mut function = function.clone();
        pipeline.run(&mut function, &[Pass::Sched])?;
        let estimate = PressureReport::new(&function, &pipeline.options).estimate;
        let stats = pipeline.run(&mut function, &[Pass::Regalloc])?;
        with_saves.push((estimate.spills + estimate.saves, stats.weighted_spills));
        without_saves.push((estimate.spills, stats.weighted_slot_accesses));
    }
    for (name, mut pairs) in [("with", with_saves), ("without", without_saves)] {
        pairs.retain(|&pair| pair != (0.0, 0.0));
        println!(
            "rank correlation {name} callee-saved registers: {:.3} over {} functions",
            spearman(&pairs),
            pairs.len()
        );
    }
    Ok(())
}

/// Pearson's correlation of the ranks, where equal values share their mean rank.
fn spearman(pairs: &[(f64, f64)]) -> f64 {
    let centered_ranks = |values: Vec<f64>| -> Vec<f64> {
        let balance = |value: &f64| values.iter().map(|other| f64::from(value.total_cmp(other) as i8)).sum();
        values.iter().map(balance).collect()
    };
    let (a, b) = pairs.iter().copied().unzip();
    let (a, b) = (centered_ranks(a), centered_ranks(b));
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    dot(&a, &b) / (dot(&a, &a) * dot(&b, &b)).sqrt()
}
