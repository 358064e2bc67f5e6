//! Hosts on threads of their own exchange checked messages while the cards misbehave and crash.
//!
//! Every [`host`] keeps connections of every kind to every other. Each connection has a [`ledger`]
//! that both ends can see, and each end plays one of the [`roles`]. The main thread changes the
//! chaos, kills and freezes hosts, and watches the [`memory`]. Any fault is a panic, which ends the process.

mod host;
mod ledger;
mod memory;
mod outlasting;
mod roles;
mod world;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use bluebell::sim::{Chaos, Objects, Sabotage};
use clap::{Parser, ValueEnum};

use crate::memory::Watch;
use crate::world::{HOSTS, STEADY_HOSTS, World};

/// The most messages between one kill and the next.
const KILL_INTERVAL: u64 = 500_000;

/// In a shorter run the allocator's pools are still filling half way through.
const WARM: u64 = 10_000_000;

/// Checks every message among many peers, under chaos, kills and reconnections
#[derive(Debug, Parser)]
#[command(name = "cargo xtask soak", bin_name = "cargo xtask soak")]
struct Args {
    /// Stop after this long; 60 if neither limit is given
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: Option<u64>,
    /// Stop after this many messages have been received
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    messages: Option<u64>,
    /// Decides the payloads and the faults, though not how the threads interleave
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Break a promise, to see the run fail
    #[arg(long, value_name = "FAULT")]
    plant: Option<Fault>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Fault {
    /// The cards flip a bit now and then
    Corrupt,
    /// The cards do not place a message now and then
    Drop,
    /// The cards break their promise of order now and then
    Misorder,
    /// Memory is lost for each message
    Leak,
}

fn main() {
    let args = Args::parse();
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(1);
    }));

    let (world, inboxes) = World::new(args.seed);
    let (start, heap_at_start) = (Instant::now(), memory::heap());
    let watch = thread::scope(|scope| {
        for (index, inbox) in inboxes.into_iter().enumerate() {
            let world = &world;
            scope.spawn(move || host::run(world, index, &inbox));
        }
        scope.spawn(|| outlasting::run(&world));
        let watch = supervise(&world, &args);
        world.is_stopping.store(true, SeqCst);
        watch
    });

    assert_eq!(world.sim.take_findings(), []);
    for host in &world.hosts {
        assert_eq!(host.card.objects(), Objects::default(), "a card's objects leaked");
    }
    println!("{}seconds: {:.1}", world.totals, start.elapsed().as_secs_f64());
    if world.totals.messages() >= WARM {
        watch.check_flat();
    } else {
        println!("memory's growth is judged only in a run of {WARM} messages");
    }
    memory::check_returned(heap_at_start);
    println!("No message was torn, lost or repeated, and no memory leaked.");
}

/// Makes trouble until a limit is reached.
fn supervise(world: &World, args: &Args) -> Watch {
    let seconds = args.seconds.or(args.messages.is_none().then_some(60));
    let kill_interval = args.messages.map_or(KILL_INTERVAL, |all| KILL_INTERVAL.min(all / 5));
    let mut random = fastrand::Rng::with_seed(args.seed);
    let (start, mut watch, mut last_kill) = (Instant::now(), Watch::default(), 0);
    let sabotage = match args.plant {
        Some(Fault::Corrupt) => Some(Sabotage::Corrupt),
        Some(Fault::Drop) => Some(Sabotage::Drop),
        Some(Fault::Misorder) => Some(Sabotage::Misorder),
        Some(Fault::Leak) | None => None,
    };
    world.sim.sabotage(sabotage, 1000);
    let mut leaked = 0;
    loop {
        let messages = world.totals.messages();
        let by_count = args.messages.map_or(0.0, |all| messages as f64 / all as f64);
        let by_time = seconds.map_or(0.0, |all| start.elapsed().as_secs_f64() / all as f64);
        let progress = by_count.max(by_time);
        if progress >= 1.0 {
            return watch;
        }
        watch.sample(progress);
        assert_eq!(world.sim.take_findings(), []);

        // Cutting into bytes is by far the dearest liberty, so it is taken a quarter of the time.
        let grain = [Chaos::all(), Chaos::all() - Chaos::BYTES, Chaos::all() - Chaos::BYTES];
        let any = Chaos::from_bits_truncate(random.u32(..)) - Chaos::BYTES;
        world.sim.set_chaos(grain.get(random.usize(..4)).copied().unwrap_or(any));
        if messages > last_kill + kill_interval {
            last_kill = messages;
            world.hosts[random.usize(STEADY_HOSTS..HOSTS)].kill();
            world.hosts[random.usize(..HOSTS)].is_to_freeze.store(true, Relaxed);
            world.totals.kills.fetch_add(1, Relaxed);
        }
        if args.plant == Some(Fault::Leak) {
            std::hint::black_box(vec![1u8; 64 * (messages - leaked) as usize].leak());
            leaked = messages;
        }
        thread::sleep(Duration::from_millis(5));
    }
}
