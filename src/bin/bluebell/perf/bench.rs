//! What each model has to do to be measured, and the bounded wait that they all use.

use std::time::{Duration, Instant};

use anyhow::ensure;
use bluebell::{Timestamp, Worker};

use super::control::{Control, RemoteKey};
use super::plan::Round;

/// Turns of a wait between looks at the clock.
const TURNS: u32 = 256;
/// A wait this long has spoiled its sample anyway, and can afford to look at the socket.
const SLOW: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Starts each operation, and holds the clock.
    Client,
    Listener,
}

/// One end of one case. Messages are numbered from 0 in each round.
pub trait Bench {
    /// The regions that the peer works on.
    fn keys(&self) -> Vec<RemoteKey> {
        Vec::new()
    }

    fn set_peer_keys(&mut self, _: &[RemoteKey]) -> anyhow::Result<()> {
        Ok(())
    }

    /// Gets ready for a round, before the clock starts.
    fn arm(&mut self, _: Round) -> anyhow::Result<()> {
        Ok(())
    }

    /// The client's part in one round trip.
    fn ping(&mut self, index: u64, watch: &mut Watch<'_>) -> anyhow::Result<()>;

    /// When the device ended the last round trip, if the queue pair has timestamps.
    fn timestamp(&self) -> Option<Timestamp> {
        None
    }

    /// The client's part in a stream, which ends when all of it has arrived.
    fn stream(&mut self, count: u64, batch: usize, watch: &mut Watch<'_>) -> anyhow::Result<()>;

    /// The listener's part in a round.
    fn serve(&mut self, round: Round, watch: &mut Watch<'_>) -> anyhow::Result<()>;

    /// Checks what a round has left in memory, after the clock has stopped.
    fn verify(&mut self, _: Round) -> anyhow::Result<()> {
        Ok(())
    }

    /// Something that the reader of the figures has to know.
    fn note(&self) -> Option<&'static str> {
        None
    }
}

/// Ends a wait when the peer stops or nothing moves.
pub struct Watch<'a> {
    pub worker: &'a Worker,
    pub control: &'a mut Control,
    pub stall: Duration,
}

impl Watch<'_> {
    /// How long one operation of this size may take on the slowest rig.
    pub fn stall_for(size: usize) -> Duration {
        Duration::from_secs(30) + Duration::from_micros(4 * size as u64)
    }

    /// Spins until `is_done` says so.
    #[inline]
    pub fn until(
        &mut self,
        mut is_done: impl FnMut() -> anyhow::Result<bool>,
    ) -> anyhow::Result<()> {
        // One-sided work goes on completing when the peer is frozen, so no wait need be a long one.
        if self.control.is_alarmed() {
            self.control.check()?;
        }
        let mut began = None;
        loop {
            for _ in 0..TURNS {
                if is_done()? {
                    return Ok(());
                }
                self.worker.relax();
            }
            self.look_up(*began.get_or_insert_with(Instant::now))?;
        }
    }

    #[cold]
    fn look_up(&mut self, began: Instant) -> anyhow::Result<()> {
        let waited = began.elapsed();
        ensure!(waited < self.stall, "nothing arrived whole for {} s", self.stall.as_secs());
        if waited > SLOW { self.control.check() } else { Ok(()) }
    }
}
