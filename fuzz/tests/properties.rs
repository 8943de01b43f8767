//! The bodies of the libFuzzer targets, on their seeds and on seeded random bytes.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use spillcheck_fuzz::FuzzTarget;

const LONGEST: usize = 2048;

fn check(target: FuzzTarget) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(target.name());
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let seeds: Vec<Vec<u8>> = paths.iter().map(|path| fs::read(path).unwrap()).collect();
    seeds.iter().for_each(|seed| target.assert_holds(seed));

    let mut random = SmallRng::seed_from_u64(1);
    for seed in seeds.iter().cycle().take(150) {
        let mut bytes = seed.clone();
        for _ in 0..random.random_range(1..4) {
            let (to, from) = (random.random_range(0..bytes.len()), random.random_range(0..bytes.len()));
            bytes[to] = bytes[from];
        }
        target.assert_holds(&bytes);
    }
}

/// bolero has no fixed seed, so it adds only a few inputs to those above. `cargo bolero` runs these for longer.
macro_rules! properties {
    ($($name:ident $target:expr;)*) => {$(
        #[test]
        fn $name() {
            check($target);
            static RUNS: AtomicUsize = AtomicUsize::new(0);
            bolero::check!().with_max_len(LONGEST).with_iterations(10).for_each(|bytes: &[u8]| {
                RUNS.fetch_add(1, Ordering::Relaxed);
                $target.assert_holds(bytes);
            });
            assert!(RUNS.load(Ordering::Relaxed) > 0);
        }
    )*};
}

properties! {
    allocator FuzzTarget::Allocator;
    pipeline FuzzTarget::Pipeline;
    prover FuzzTarget::Prover;
    reader FuzzTarget::Reader;
}
