//! Random programs on small queues, checked against what `docs/queues.md` promises.

mod host;
mod model;
mod work;
mod world;

use std::panic::catch_unwind;

const SEEDS: u64 = 600;

fn for_each_seed(polling: world::Polling) {
    for seed in 0..SEEDS {
        assert!(catch_unwind(|| world::run(seed, polling)).is_ok(), "seed {seed}");
    }
}

#[test]
fn a_program_that_polls_at_random_gets_everything_back_once() {
    for_each_seed(world::Polling::AtRandom);
}

#[test]
fn a_program_that_polls_only_what_is_named_misses_nothing_and_comes_to_rest() {
    for_each_seed(world::Polling::WhenNamed);
}
