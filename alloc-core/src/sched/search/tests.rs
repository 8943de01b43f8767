//! The search against exhaustive enumeration, on seeded random blocks.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::sched::problem::{Node, Prices, Value};

/// A block whose nodes use live-in values and earlier results, in two sets that are both short of registers.
fn random_problem(rng: &mut SmallRng, kind: PressureCost) -> Problem {
    let in_sets = |a, b| Pressure::from_fn(|set| [a, b].get(set).copied().unwrap_or(0));
    let new_value = |rng: &mut SmallRng| Value {
        weight: [in_sets(1, 0), in_sets(1, 0), in_sets(2, 0), in_sets(1, 1), in_sets(0, 1)][rng.random_range(0..5)],
        uses: 0,
        is_live_out: rng.random_bool(0.2),
    };
    let live_in = rng.random_range(1..4);
    let mut values: Vec<Value> = (0..live_in).map(|_| new_value(rng)).collect();
    let mut defs: Vec<Option<(u16, u16)>> = vec![None; live_in];
    let mut nodes = Vec::new();
    for index in 0..rng.random_range(2..=10) {
        let mut node = Node::default();
        for _ in 0..rng.random_range(0..=3) {
            let used = rng.random_range(0..values.len());
            if !node.uses.contains(&(used as u16)) {
                node.uses.push(used as u16);
                node.after.extend(defs[used]);
                values[used].uses += 1;
            }
        }
        if index > 0 && rng.random_bool(0.3) {
            node.after.push((rng.random_range(0..index), 1));
        }
        for _ in 0..[0, 1, 1, 1, 1, 2][rng.random_range(0..6)] {
            node.defs.push(values.len() as u16);
            values.push(new_value(rng));
            defs.push(Some((index, [1, 1, 2, 3, 6][rng.random_range(0..5)])));
        }
        nodes.push(node);
    }
    values[..live_in].iter_mut().for_each(|value| value.is_live_out |= value.uses == 0);
    let entry = values[..live_in].iter().fold(in_sets(rng.random_range(0..3), 0), |sum, value| sum + value.weight);
    let limit = in_sets(rng.random_range(3..9), rng.random_range(1..4));
    let free = limit - in_sets(rng.random_range(0..3), 0);
    let (cycle, spill, save, live) = (rng.random_range(1..6), in_sets(7, 5), in_sets(2, 1), in_sets(1, 2));
    Problem { nodes, values, entry, prices: Prices { kind, cycle, limit, spill, free, save, live } }
}

/// The cost of an order, straight from the definitions.
fn cost_of(problem: &Problem, order: &[NodeId]) -> i64 {
    let Problem { nodes, values, entry, prices } = problem;
    let (mut cycles, mut length) = ([None; 10], 0);
    let (mut born, mut last_use) = ([None; 32], [0; 32]);
    for (place, &node) in order.iter().enumerate() {
        let ready =
            nodes[node].after.iter().map(|&(earlier, gap)| cycles[earlier as usize].unwrap_or(1000) + gap as i32);
        let cycle = ready.fold(length, i32::max);
        (cycles[node], length) = (Some(cycle), cycle + 1);
        nodes[node].defs.iter().for_each(|&value| born[value as usize] = Some(place));
        nodes[node].uses.iter().for_each(|&value| last_use[value as usize] = place);
    }
    let mut live = [*entry; 10];
    for (index, value) in values.iter().enumerate() {
        let end = if value.is_live_out { order.len() } else { last_use[index] };
        match born[index] {
            Some(start) => live[start..end.max(start + 1)].iter_mut().for_each(|sum| *sum += value.weight),
            None => live[end..].iter_mut().for_each(|sum| *sum -= value.weight),
        }
    }
    let pressure = (0..2).map(|set| {
        let live = live[..order.len()].iter().map(|sum| sum[set]);
        if prices.kind == PressureCost::LiveRangeSum {
            return live.sum::<i32>() * prices.live[set];
        }
        let paid = prices.free[set]..live.fold(entry[set], i32::max);
        paid.map(|unit| if unit < prices.limit[set] { prices.save[set] } else { prices.spill[set] }).sum()
    });
    (length * prices.cycle + pressure.sum::<i32>()).into()
}

fn exhaustive(problem: &Problem, order: &mut Vec<NodeId>) -> i64 {
    if order.len() == problem.nodes.len() {
        return cost_of(problem, order);
    }
    let mut best = i64::MAX;
    for (node, data) in problem.nodes.iter().enumerate() {
        if !order.contains(&node) && data.after.iter().all(|edge| order.contains(&edge.0.into())) {
            order.push(node);
            best = best.min(exhaustive(problem, order));
            order.pop();
        }
    }
    best
}

#[test]
fn search_equals_exhaustive_search() {
    let (mut rng, mut search) = (SmallRng::seed_from_u64(5), Search::default());
    for kind in [PressureCost::PeakExcess, PressureCost::LiveRangeSum] {
        let mut improved = 0;
        for case in 0..2000 {
            let problem = random_problem(&mut rng, kind);
            let best = exhaustive(&problem, &mut Vec::new());
            let is_proved = search.run(&problem, 0);
            assert_eq!(cost_of(&problem, &search.order), search.cost, "{kind:?} {case}");
            assert!(!is_proved || search.cost == best, "{kind:?} {case}");
            improved += u32::from(search.cost > best);

            assert!(search.run(&problem, crate::Options::default().sched_budget), "{kind:?} {case}");
            assert_eq!((search.cost, cost_of(&problem, &search.order)), (best, best), "{kind:?} {case}");
        }
        assert!(improved > 100, "the list scheduler leaves the search only {improved} blocks to improve");
    }
}

#[test]
fn a_search_that_runs_out_of_budget_claims_no_optimum() {
    let (mut rng, mut search) = (SmallRng::seed_from_u64(6), Search::default());
    let mut cut_short = 0;
    for _ in 0..300 {
        let problem = random_problem(&mut rng, PressureCost::PeakExcess);
        let is_proved = search.run(&problem, 3);
        assert!(!is_proved || search.cost == exhaustive(&problem, &mut Vec::new()));
        assert_eq!(cost_of(&problem, &search.order), search.cost);
        cut_short += u32::from(!is_proved);
    }
    assert!(cut_short > 10);
}
