//! A relay READs a word from its peer and WRITEs it back elsewhere, without waiting in between.
//! Unfenced, the WRITE can overtake the READ and send what the buffer held before.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};
use bluebell::connect::{self, ConnectOptions, Connection, Endpoint};
use bluebell::sim::{Chaos, Simulator};
use bluebell::{Access, QueueOptions, op};

const ROUNDS: u64 = 200;

#[derive(Clone, Copy, PartialEq)]
enum Fence {
    None,
    OnTheWrite,
    Automatic,
    Chained,
}

pub(crate) fn main() -> Result<()> {
    for (name, fence) in [
        ("no fence", Fence::None),
        ("work.fenced()", Fence::OnTheWrite),
        ("auto_fence(true)", Fence::Automatic),
        ("read_then()", Fence::Chained),
    ] {
        let sim = Simulator::builder().stepped().chaos(Chaos::OVERTAKE | Chaos::DELAY).build();
        let overtaken = relay(&sim, fence)?;
        println!("{name:<17} the WRITE overtook the READ in {overtaken} of {ROUNDS} rounds");
        for finding in sim.take_findings() {
            println!("{:<17} the simulator's checker says: {}", "", finding.mistake);
        }
        ensure!((overtaken > 0) == (fence == Fence::None), "that was not expected");
    }
    Ok(())
}

/// Returns how often a stale word arrived.
fn relay(sim: &Simulator, fence: Fence) -> Result<u64> {
    let worker = sim.device()?.worker()?;
    let options =
        ConnectOptions::new().queue(QueueOptions::new().auto_fence(fence == Fence::Automatic));
    let end = (&worker, &options, &());
    let (mut relay, peer) = connect::pair_with::<Connection, Connection>(end, end)?;

    let source = peer.domain().region(8, Access::REMOTE_READ)?;
    let target = peer.domain().region(8, Access::REMOTE_WRITE)?;
    let buffer = relay.domain().region(8, Access::empty())?;
    let mut overtaken = 0;
    for round in 1..=ROUNDS {
        source.words()[0].store(round, Relaxed);
        let write = op::write(buffer.span(), target.remote());
        if fence == Fence::Chained {
            relay.read_then(source.remote(), write)?;
        } else {
            relay.post(op::read(buffer.span(), source.remote()))?;
            relay.post(if fence == Fence::OnTheWrite { write.fenced() } else { write })?;
        }
        sim.settle();
        overtaken += u64::from(target.words()[0].load(Relaxed) != round);
    }
    Ok(overtaken)
}
