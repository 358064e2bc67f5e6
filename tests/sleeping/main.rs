//! Event loops that sleep whenever the manual lets them, on the stepped simulator.
//!
//! A test that polls everything all the time cannot see a lost wake-up. Here an end runs only when
//! its worker names it, its own deadline comes, or it was told that it cannot sleep.
//!
//! `BLUEBELL_SEED` replays one run, and `BLUEBELL_SEEDS` says how many to make.

mod calls;
mod messages;
#[path = "../common/task.rs"]
mod task;
mod world;

use bluebell::connect::Connection;
use bluebell::mailbox::{Mailbox, Records};

use world::for_each_seed;

#[test]
fn plain_connections() {
    for_each_seed(|world| world.run(messages::pairs::<Connection>(world)));
}

#[test]
fn typed_mailboxes() {
    for_each_seed(|world| world.run(messages::pairs::<Mailbox<u64>>(world)));
}

#[test]
fn records() {
    for_each_seed(|world| world.run(messages::pairs::<Records>(world)));
}

#[test]
fn a_fan_in() {
    for_each_seed(|world| world.run(messages::fan_in(world)));
}

#[test]
fn calls_in_event_loops() {
    for_each_seed(|world| world.run(calls::ends(world, || false)));
}

#[test]
fn calls_in_tasks_and_event_loops() {
    for_each_seed(|world| world.run(calls::ends(world, || !world.one_in(3))));
}
