//! The bytes of the control socket: lines, and the heartbeats between them.
//!
//! The kernel of a frozen process still acknowledges TCP, and its card still answers RDMA. Only the
//! process's own silence shows that it has stopped.

use std::io::{ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use socket2::Socket;

/// How often each end shows that it runs.
pub const BEAT_INTERVAL: Duration = Duration::from_millis(200);
/// Leaves time to notice and to say so within the 4 s that a peer is given.
const MAX_SILENCE: Duration = Duration::from_secs(3);
const BEAT: u8 = b' ';
const MAX_LINE: usize = 64 * 1024;

pub struct Stream {
    socket: Socket,
    received: Vec<u8>,
    /// Present once both ends have offered heartbeats.
    pulse: Option<Pulse>,
}

struct Pulse {
    sent: Instant,
    listened: Instant,
    silence: Duration,
}

impl Stream {
    pub fn new(socket: Socket) -> Self {
        Self { socket, received: Vec::new(), pulse: None }
    }

    pub fn start_heartbeats(&mut self) {
        let now = Instant::now();
        self.pulse = Some(Pulse { sent: now, listened: now, silence: Duration::ZERO });
    }

    pub fn has_heartbeats(&self) -> bool {
        self.pulse.is_some()
    }

    pub fn write(&mut self, line: &[u8], timeout: Duration) -> std::io::Result<()> {
        self.socket.set_write_timeout(Some(timeout))?;
        self.socket.write_all(line)
    }

    /// The first whole line that has come, with its line feed.
    pub fn line(&self) -> Option<&[u8]> {
        self.received.split_inclusive(|byte| *byte == b'\n').find(|line| line.ends_with(b"\n"))
    }

    pub fn consume_line(&mut self) {
        self.received.drain(..self.line().map_or(0, <[u8]>::len));
    }

    /// Sends a heartbeat if one is due, and takes in what has come. Waits for at most one interval.
    pub fn turn(&mut self, wait: Duration) -> anyhow::Result<()> {
        if let Some(pulse) = &mut self.pulse
            && pulse.sent.elapsed() >= BEAT_INTERVAL / 2
        {
            pulse.sent = Instant::now();
            // If the connection is lost, the read says so, after any last message.
            let _ = self.socket.send_with_flags(&[BEAT], libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL);
        }
        let has_heard = self.read(wait.min(BEAT_INTERVAL))?;
        let Some(pulse) = &mut self.pulse else { return Ok(()) };
        // A longer gap means that this process was stopped, which is no fault of the peer's.
        let listened = pulse.listened.elapsed().min(3 * BEAT_INTERVAL);
        pulse.listened = Instant::now();
        pulse.silence = if has_heard { Duration::ZERO } else { pulse.silence + listened };
        ensure!(
            pulse.silence < MAX_SILENCE,
            "the peer did not answer for {} s: it is frozen, or the network has failed",
            MAX_SILENCE.as_secs()
        );
        Ok(())
    }

    /// Says whether anything came.
    fn read(&mut self, wait: Duration) -> anyhow::Result<bool> {
        // To the kernel, a timeout of zero is none at all.
        let waits = wait.as_millis() > 0;
        self.socket
            .set_nonblocking(!waits)
            .and_then(|()| self.socket.set_read_timeout(waits.then_some(wait)))
            .context("cannot set up the socket")?;
        let mut bytes = [0; 4096];
        let read = self.socket.read(&mut bytes);
        self.socket.set_nonblocking(false).context("cannot set up the socket")?;
        match read {
            Ok(0) => bail!("the peer closed the connection"),
            Ok(len) => self.received.extend(&bytes[..len]),
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                return Ok(false);
            }
            Err(error) => return Err(error).context("lost the connection to the peer"),
        }
        self.received.drain(..self.received.iter().take_while(|byte| **byte == BEAT).count());
        ensure!(
            self.received.len() <= MAX_LINE,
            "the peer is not `bluebell perf`: its message is too long"
        );
        Ok(true)
    }
}
