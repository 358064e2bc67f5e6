//! The socket on which the two ends agree what to do next: one JSON message a line.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use serde::{Deserialize, Serialize};
use socket2::{Socket, TcpKeepalive};

use super::plan::{Case, Plan, Round};
use super::results::End;
use super::stream::{BEAT_INTERVAL, Stream};
use crate::output::printable;

pub const VERSION: u32 = 1;
/// How long a peer has to be found, and then to say who it is.
pub const GREETING_TIMEOUT: Duration = Duration::from_secs(4);
/// How long it has for a step that may register or clear the largest buffers.
pub const STEP_TIMEOUT: Duration = Duration::from_secs(120);

/// The address and key of a region that the peer may use.
pub type RemoteKey = (u64, u32);

/// In the order in which they are sent.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// Stands alone, so that every version can read it.
    BluebellPerf {
        version: u32,
    },
    Propose {
        plan: Plan,
        /// Whether this end offers heartbeats. The first release knows none, and leaves this out.
        #[serde(default)]
        heartbeats: bool,
    },
    Welcome {
        end: End,
        /// Whether both ends send heartbeats from here on.
        #[serde(default)]
        heartbeats: bool,
    },
    /// Starts a case with the blob of an `Offer`.
    Open {
        case: Case,
        offer: Vec<u8>,
    },
    Reply {
        blob: Vec<u8>,
    },
    /// From both: the regions for the peer's use, or why this case has to be skipped.
    Prepared(Result<Vec<RemoteKey>, String>),
    Start(Round),
    Ready,
    Finished,
    Verified,
    Close,
    Bye,
    /// From either, at any time.
    Failed {
        reason: String,
    },
}

/// The peer's own account of why it stopped.
#[derive(Debug, thiserror::Error)]
#[error("the peer stopped: {0}")]
pub struct PeerFailed(String);

pub struct Control {
    shared: Arc<Shared>,
    settled: bool,
}

/// What a [`Control`] shares with the thread that minds its socket while it is busy.
struct Shared {
    stream: Mutex<Stream>,
    /// The thread has seen a fault, which [`Control::check`] will find again.
    alarm: AtomicBool,
}

impl Control {
    pub fn pair() -> anyhow::Result<(Self, Self)> {
        let (left, right) = UnixStream::pair().context("cannot make a socket pair")?;
        Ok((Self::over(OwnedFd::from(left).into()), Self::over(OwnedFd::from(right).into())))
    }

    pub fn dial(address: &str) -> anyhow::Result<Self> {
        let deadline = Instant::now() + GREETING_TIMEOUT;
        let addresses = resolve(address)?;
        let mut error = io::Error::from(ErrorKind::TimedOut);
        // A listener that was started at the same moment may not be up yet.
        while let Some(left) =
            deadline.checked_duration_since(Instant::now()).filter(|left| left.as_millis() > 100)
        {
            for address in &addresses {
                match TcpStream::connect_timeout(address, left / addresses.len() as u32) {
                    Ok(stream) => return Self::over_tcp(stream),
                    Err(latest) => error = latest,
                }
            }
            thread::sleep(Duration::from_millis(50));
        }
        bail!("cannot reach {address}: {error}; is `bluebell perf --listen` running there?")
    }

    pub fn over_tcp(stream: TcpStream) -> anyhow::Result<Self> {
        let socket = Socket::from(stream);
        let probes =
            TcpKeepalive::new().with_time(GREETING_TIMEOUT).with_interval(Duration::from_secs(1));
        socket
            .set_tcp_nodelay(true)
            .and_then(|()| socket.set_tcp_keepalive(&probes))
            .context("cannot set up the socket")?;
        let control = Self::over(socket);
        // Started now, so that it does not inherit the core that the measuring thread is pinned to.
        let shared = Arc::downgrade(&control.shared);
        thread::Builder::new().spawn(move || mind(&shared)).context("cannot start a thread")?;
        Ok(control)
    }

    fn over(socket: Socket) -> Self {
        let shared = Shared { stream: Stream::new(socket).into(), alarm: false.into() };
        Self { shared: shared.into(), settled: false }
    }

    fn stream(&self) -> MutexGuard<'_, Stream> {
        self.shared.stream.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// From now on every wait fails soon after the peer freezes. Both ends must have agreed to it.
    pub fn start_heartbeats(&mut self) {
        self.stream().start_heartbeats();
    }

    /// Whether [`Self::check`] is known to fail. This costs one load.
    #[inline]
    pub fn is_alarmed(&self) -> bool {
        self.shared.alarm.load(Ordering::Relaxed)
    }

    pub fn send(&mut self, message: &Message) -> anyhow::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        let sent = self.stream().write(&line, STEP_TIMEOUT);
        // A peer that has gone has usually said why.
        sent.or_else(|error| {
            self.check().and(Err(error).context("lost the connection to the peer"))
        })
    }

    /// The next message, as `pick` reads it. `pick` gives `None` for one that is out of turn.
    pub fn expect<T>(
        &mut self,
        timeout: Duration,
        pick: impl FnOnce(Message) -> Option<T>,
    ) -> anyhow::Result<T> {
        let deadline = Instant::now() + timeout;
        let mut stream = self.stream();
        loop {
            if let Some(message) = peek(&stream)? {
                stream.consume_line();
                return pick(message).context("the peer sent a message out of turn");
            }
            let left = deadline.saturating_duration_since(Instant::now());
            anyhow::ensure!(
                left.as_millis() > 0,
                "the peer did not answer within {} s",
                timeout.as_secs()
            );
            stream.turn(left)?;
        }
    }

    /// Fails if the peer has failed, frozen or gone. This never waits, and leaves other messages for `expect`.
    pub fn check(&mut self) -> anyhow::Result<()> {
        check(&mut self.stream())
    }

    /// Tells the peer of the first failure here, or prefers the peer's account where it failed first.
    ///
    /// Call it before dropping a connection, or the peer would learn only of the abort.
    pub fn settle<T>(&mut self, outcome: anyhow::Result<T>) -> anyhow::Result<T> {
        outcome.map_err(|error| {
            if std::mem::replace(&mut self.settled, true) || error.is::<PeerFailed>() {
                return error;
            }
            match self.check() {
                Err(theirs) if theirs.is::<PeerFailed>() => theirs,
                _ => {
                    let _ = self.send(&Message::Failed { reason: format!("{error:#}") });
                    error
                }
            }
        })
    }
}

fn check(stream: &mut Stream) -> anyhow::Result<()> {
    let turned = stream.turn(Duration::ZERO);
    peek(stream).and(turned)
}

/// The first whole message.
fn peek(stream: &Stream) -> anyhow::Result<Option<Message>> {
    match stream.line().map(serde_json::from_slice).transpose() {
        Ok(Some(Message::Failed { reason })) => Err(PeerFailed(printable(&reason)).into()),
        Ok(message) => Ok(message),
        Err(_) => bail!("the peer is not `bluebell perf`: its message makes no sense"),
    }
}

/// Sends and hears heartbeats while the owner measures, registers memory or waits on its output.
fn mind(shared: &Weak<Shared>) {
    loop {
        thread::sleep(BEAT_INTERVAL);
        let Some(shared) = shared.upgrade() else { return };
        // An owner that holds the lock is on the socket, and does this itself.
        if let Ok(mut stream) = shared.stream.try_lock()
            && stream.has_heartbeats()
        {
            shared.alarm.store(check(&mut stream).is_err(), Ordering::Relaxed);
        }
    }
}

/// Looks a name up on a thread of its own, since the resolver takes no deadline.
pub fn resolve(address: &str) -> anyhow::Result<Vec<SocketAddr>> {
    let (sender, receiver) = mpsc::channel();
    let name = address.to_owned();
    thread::spawn(move || sender.send(name.to_socket_addrs().map(Vec::from_iter)));
    let found = receiver
        .recv_timeout(GREETING_TIMEOUT)
        .map_err(|_| anyhow!("the name server did not answer"));
    found.and_then(|found| Ok(found?)).with_context(|| format!("cannot resolve {address:?}"))
}
