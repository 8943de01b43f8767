//! The control-flow analyses against their definitions, on seeded random graphs.

use rand::{Rng, SeedableRng, rngs::SmallRng};
use spillcheck_mir::cfg::{Cfg, Dominators, Frequencies, Loops};
use spillcheck_mir::{Block, EntityRef, Function, Successor, Target};

fn graph(successors: &[Vec<usize>]) -> Function {
    let mut function = Function::new("f", Target::all()[0]);
    for targets in successors {
        let block = function.new_block();
        function.layout.push(block);
        function[block].successors =
            targets.iter().map(|&to| Successor { block: Block::new(to), probability: None }).collect();
    }
    function
}

fn random_graphs() -> impl Iterator<Item = Function> {
    let mut rng = SmallRng::seed_from_u64(1);
    (0..500).map(move |_| {
        let size = rng.random_range(1..12);
        graph(
            &(0..size)
                .map(|_| (0..rng.random_range(0..4)).map(|_| rng.random_range(0..size)).collect())
                .collect::<Vec<_>>(),
        )
    })
}

/// The blocks on the paths from `start` that stay clear of `avoided`.
fn reachable(function: &Function, start: Block, avoided: Option<Block>) -> Vec<Block> {
    let (mut seen, mut pending) = (Vec::new(), vec![start]);
    while let Some(block) = pending.pop() {
        if Some(block) != avoided && !seen.contains(&block) {
            seen.push(block);
            pending.extend(function.successors(block));
        }
    }
    seen
}

fn analyse(function: &Function) -> (Cfg, Dominators, Loops) {
    let (mut cfg, mut dominators, mut loops) = <(Cfg, Dominators, Loops)>::default();
    cfg.compute(function);
    dominators.compute(&cfg);
    loops.compute(&cfg, &dominators);
    (cfg, dominators, loops)
}

#[test]
fn a_dominator_is_on_every_path() {
    for function in random_graphs() {
        let (cfg, dominators, _) = analyse(&function);
        let mut post = Dominators::default();
        post.compute_post(&cfg);
        let exits =
            |from, avoided| reachable(&function, from, avoided).iter().any(|&block| cfg.successors(block).is_empty());
        for (&a, &b) in cfg.reverse_postorder().iter().flat_map(|a| cfg.reverse_postorder().iter().map(move |b| (a, b)))
        {
            assert_eq!(dominators.dominates(a, b), !reachable(&function, Block::new(0), Some(a)).contains(&b));
            assert_eq!(post.dominates(a, b), exits(b, None) && !exits(b, Some(a)));
        }
    }
}

#[test]
fn a_loop_is_the_blocks_that_reach_a_latch_without_the_header() {
    for function in random_graphs() {
        let (cfg, dominators, loops) = analyse(&function);
        for id in loops.iter() {
            let header = loops.header(id);
            let is_latch =
                |block: &Block| dominators.dominates(header, *block) && cfg.successors(*block).contains(&header);
            for &block in cfg.reverse_postorder() {
                let expected = block == header || reachable(&function, block, Some(header)).iter().any(is_latch);
                assert_eq!(loops.contains(id, block), expected);
                assert_eq!(loops.blocks(id).contains(&block), expected);
            }
        }
    }
}

#[test]
fn frequencies_multiply_in_nests_and_go_round_irreducible_cycles() {
    let nest = [vec![1], vec![2], vec![2, 3], vec![1, 4], vec![]];
    let irreducible = [vec![1, 2], vec![2, 3], vec![1, 3], vec![]];
    for (edges, expected) in [(&nest[..], &[1.0, 2.0, 4.0, 2.0, 1.0][..]), (&irreducible, &[1.0, 1.0, 1.0, 1.0])] {
        let function = graph(edges);
        let ((cfg, _, loops), mut frequencies) = (analyse(&function), Frequencies::default());
        frequencies.compute(&function, &cfg, &loops);
        for (&block, expected) in function.layout.iter().zip(expected) {
            assert!((frequencies.of(block) - expected).abs() < 0.01, "{block} of {edges:?}: {}", frequencies.of(block));
        }
    }
}
