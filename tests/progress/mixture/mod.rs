//! Random mixtures of endpoints on one worker, driven through random public calls.
//!
//! Whenever a script lets the event loops run until they rest, every message, call and value that was
//! given to a sender must have arrived once and in order, and every worker that can sleep must be
//! asleep. A sleeper wakes only if its descriptor turns readable or its next timer is due, and a
//! future is polled only when it has been woken.
//!
//! `PROPTEST_CASES` says how many scripts to try, and `BLUEBELL_SEED` picks others.

mod calls;
mod flow;
mod messages;
mod scene;
mod script;
mod snapshots;

use proptest::test_runner::{Config, RngSeed, TestRunner};

use scene::Sleep;

fn check(sleep: Sleep) {
    let seed = std::env::var("BLUEBELL_SEED").map_or(0, |seed| seed.parse().unwrap());
    let config = Config {
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters: 4000,
        max_shrink_time: 60_000,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&script::any(), |script| {
        scene::play(&script, sleep);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn loops_that_ask_every_endpoint_before_they_sleep_miss_nothing() {
    check(Sleep::AskingEveryEndpoint);
}

#[test]
fn loops_that_ask_only_the_worker_miss_nothing() {
    check(Sleep::AskingTheWorker);
}
