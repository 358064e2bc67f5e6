//! bluebell's rows of `cargo xtask bench`, which runs this under the stand-in.
//!
//! Everything measured goes through the public safe API, from outside the crate.

mod broadcast;
mod bulk;
mod datagrams;
mod guard;
mod harness;
mod idle;
mod mailboxes;
mod message;
mod queues;
mod resumable;
mod rpc;
mod stand_in;
mod through_c;
mod zero_copy;

use anyhow::{Context, Result, bail};
use bluebell::DataPath;
use bluebell::mailbox::Arrival;

use harness::Harness;

struct Case {
    shape: &'static str,
    driver: &'static str,
    /// Operations in a run under callgrind. A timed run has `TIMED_FACTOR` times as many.
    counted: u64,
    run: fn(&mut Harness) -> Result<()>,
}

const TIMED_FACTOR: u64 = 20;

/// A driver whose name ends like this is the same code on the verbs path.
const VERBS: &str = "-verbs";

fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    let mut add = |shape, drivers: &[&'static str], counted, run| {
        cases.extend(drivers.iter().map(|&driver| Case { shape, driver, counted, run }));
    };
    let direct = &["bluebell"];
    let (set, resumable) = (&["bluebell-set"], &["bluebell-resumable"]);
    let both = &["bluebell", "bluebell-verbs"];
    let (buffers, any_length) = (&["bluebell-buffers"], &["bluebell-any-length"]);

    add("inline", both, 64_000, queues::inline::<true>);
    add("inline", any_length, 64_000, queues::inline::<false>);
    add("signaled", both, 64_000, queues::signaled::<true>);
    add("signaled", any_length, 64_000, queues::signaled::<false>);
    add("signaled", buffers, 64_000, queues::signaled_buffers);
    add("batch", both, 64_000, queues::batch::<true>);
    add("batch", any_length, 64_000, queues::batch::<false>);
    add("batch", buffers, 64_000, queues::batch_buffers);
    add("receive", both, 64_000, queues::receive);
    add("receive", buffers, 64_000, queues::receive_buffers);
    add("datagram", both, 64_000, datagrams::send);

    add("mailbox-stamped", both, 16_000, |h| mailboxes::one_way(h, Arrival::Stamped));
    add("mailbox-checksummed", both, 16_000, |h| mailboxes::one_way(h, Arrival::Checksummed));
    add("mailbox-immediate", both, 16_000, |h| mailboxes::one_way(h, Arrival::Immediate));
    add("mailbox-stamped", set, 16_000, |h| mailboxes::in_set(h, Arrival::Stamped));
    add("mailbox-immediate", set, 16_000, |h| mailboxes::in_set(h, Arrival::Immediate));
    add("mailbox-immediate", &["bluebell-c"], 16_000, through_c::one_way);
    add("peers-1", direct, 16_000, |h| mailboxes::fan_in(h, 1));
    add("peers-100", direct, 16_000, |h| mailboxes::fan_in(h, 100));
    add("peers-1024", direct, 16_000, |h| mailboxes::fan_in(h, 1024));
    add("mailbox-stamped", resumable, 16_000, |h| resumable::one_way(h, Arrival::Stamped));
    add("mailbox-immediate", resumable, 16_000, |h| resumable::one_way(h, Arrival::Immediate));
    add("broadcast-1", direct, 16_000, |h| broadcast::publish(h, 1));
    add("broadcast-101", direct, 4096, |h| broadcast::publish(h, 101));

    add("rpc-stamped", both, 16_000, |h| rpc::echo(h, Arrival::Stamped, 1));
    add("rpc-stamped-1024", direct, 16_000, |h| rpc::echo(h, Arrival::Stamped, 1024));
    add("rpc-immediate", both, 16_000, |h| rpc::echo(h, Arrival::Immediate, 1));
    add("rpc-immediate-1024", direct, 16_000, |h| rpc::echo(h, Arrival::Immediate, 1024));

    add("idle-10-message", direct, 16_000, |h| idle::message(h, 10));
    add("idle-1000-message", direct, 16_000, |h| idle::message(h, 1000));
    add("idle-10-call", direct, 16_000, |h| idle::call(h, 10));
    add("idle-1000-call", direct, 16_000, |h| idle::call(h, 1000));
    add("clients-10", direct, 16_000, |h| idle::call_in_crowd(h, 10));
    add("clients-10000", direct, 16_000, |h| idle::call_in_crowd(h, 10_000));

    add("zero-copy-64KiB", direct, 400, |h| zero_copy::read(h, 64 << 10));
    add("zero-copy-1MiB", direct, 16, |h| zero_copy::read(h, 1 << 20));
    add("zero-copy-64MiB", direct, 1, |h| zero_copy::read(h, 64 << 20));

    add("bulk-4KiB", direct, 1000, |h| bulk::write(h, 4 << 10));
    add("bulk-64KiB", direct, 400, |h| bulk::write(h, 64 << 10));
    add("bulk-1MiB", direct, 16, |h| bulk::write(h, 1 << 20));
    add("bulk-64MiB", direct, 1, |h| bulk::write(h, 64 << 20));
    cases
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [list] if list == "list" => {
            for Case { shape, driver, counted, .. } in cases() {
                let timed = counted * TIMED_FACTOR;
                println!(
                    r#"{{"shape":"{shape}","driver":"{driver}","counted":{counted},"timed":{timed}}}"#
                );
            }
            Ok(())
        }
        [driver, shape, mode] => {
            let case = cases().into_iter().find(|c| c.driver == driver && c.shape == shape);
            let case = case.with_context(|| format!("no row is named {shape}/{driver}"))?;
            let path = if driver.ends_with(VERBS) { DataPath::Verbs } else { DataPath::Direct };
            (case.run)(&mut Harness::new(path, mode.parse()?, case.counted)?)
        }
        _ => bail!("usage: bluebell-bench list | DRIVER SHAPE (check | guard | OPERATIONS)"),
    }
}
