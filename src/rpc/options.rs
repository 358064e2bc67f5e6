//! The settings of an RPC connection.

use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::ops::RangeInclusive;

use bluebell_layouts::rpc::{Header, ITEM_OVERHEAD, LAST_GENERATION, Limits, VERSION};

use super::versions::Declared;
use super::{Discard, Method, Payload, StreamMethod};
use crate::MemoryOptions;
use crate::connect::{Capabilities, ConnectError};
use crate::mailbox::{Arrival, MailboxOptions};

/// The longest payload: 1 GiB of data, and 1 MiB for whatever describes it.
pub const MAX_PAYLOAD: usize = (1 << 30) + (1 << 20);

/// The most calls that can be in flight in one direction of a connection.
pub const MAX_CALLS: usize = 1 << 14;

/// The largest ring of a mailbox with 64-byte lines.
const MAX_RING_BYTES: usize = 64 << 20;

/// Enough for any body that the protocol itself sends.
pub(super) const MIN_EAGER: usize = 32;

/// A 4 KiB block and its header.
const DEFAULT_EAGER: usize = 4096 + 256;
/// What the default ring has for each call. With 128 calls it then has a slot for each receive.
const RING_BYTES_PER_CALL: usize = 248;

/// The defaults of format version 1.
const V1_EAGER: usize = 4096;
const V1_RING_BYTES: usize = 128 << 10;

pub(super) const DEFAULT_QUARANTINE: usize = 16 << 20;

pub(super) type Hook = Arc<dyn Fn(&Discard<'_>) + Send + Sync>;

/// The settings of a [`Connection`](super::Connection).
///
/// Where the ends differ on `calls`, `eager_limit`, `max_payload`, `stream_window` or `ring_bytes`, the
/// smaller holds for both. A value out of range fails the connection with a message that gives the range.
#[derive(Clone)]
#[must_use]
pub struct RpcOptions {
    mailbox: MailboxOptions,
    ring_bytes: Option<usize>,
    calls: usize,
    eager_limit: Option<usize>,
    max_payload: usize,
    stream_window: usize,
    pub(super) quarantine: Option<usize>,
    pub(super) generations: u64,
    /// The bytes of requests that may wait for room in the ring, once its size has been agreed.
    pub(super) backlog: usize,
    pub(super) hook: Option<Hook>,
    /// By id.
    pub(super) methods: Vec<Declared>,
}

impl RpcOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self {
            mailbox: MailboxOptions::new(),
            ring_bytes: None,
            calls: 128,
            eager_limit: None,
            max_payload: MAX_PAYLOAD,
            stream_window: 64 << 10,
            quarantine: None,
            generations: LAST_GENERATION,
            backlog: 0,
            hook: None,
            methods: Vec::new(),
        }
    }

    /// Declares `method` to the peer, whichever end calls it, so that its layouts can gain fields.
    ///
    /// Its calls then travel in the newest versions that both ends have declared, or in the first if the peer
    /// has declared none. A change that is not compatible fails the connection, and names the field. Without
    /// this, both ends need the very same types, and a call fails with
    /// [`WrongType`](super::RpcError::WrongType) if they differ.
    pub fn method<Q: Payload + ?Sized, R: Payload + ?Sized>(self, method: Method<Q, R>) -> Self {
        self.declare(Declared::new::<Q, R>(method.id()))
    }

    /// As [`method`](Self::method), for a stream.
    pub fn stream_method<Q: Payload + ?Sized, R: Payload + ?Sized>(
        self,
        method: StreamMethod<Q, R>,
    ) -> Self {
        self.declare(Declared::new::<Q, R>(method.id()))
    }

    pub(super) fn declare(mut self, method: Declared) -> Self {
        match self.methods.binary_search_by_key(&method.id, |it| it.id) {
            Ok(index) => self.methods[index] = method,
            Err(index) => self.methods.insert(index, method),
        }
        self
    }

    /// How many calls can be in flight each way, up to [`MAX_CALLS`]. The default is 128.
    pub fn calls(self, calls: usize) -> Self {
        Self { calls, ..self }
    }

    /// The longest payload that travels in its message; longer ones are pulled by READ. From 32
    /// bytes to a quarter of the ring. The default is 4,352, for a 4 KiB block and its header, or that
    /// quarter if it is less.
    pub fn eager_limit(self, bytes: usize) -> Self {
        Self { eager_limit: Some(bytes), ..self }
    }

    /// The longest payload of all. The default is [`MAX_PAYLOAD`], which is also the most.
    pub fn max_payload(self, bytes: usize) -> Self {
        Self { max_payload: bytes, ..self }
    }

    /// How far a stream may run ahead of its consumer. The default is 64 KiB. It is raised if need
    /// be to hold two of the longest eager items.
    pub fn stream_window(self, bytes: usize) -> Self {
        Self { stream_window: bytes, ..self }
    }

    /// Once the peer can read this many bytes of large requests, no more are offered until it
    /// releases some; and the same for replies. The default is 16 MiB, or for replies half of the
    /// [budget](super::Server::memory_budget) if that is less, of which one payload takes at most half.
    pub fn quarantine(self, bytes: usize) -> Self {
        Self { quarantine: Some(bytes), ..self }
    }

    /// How many calls each slot carries before it is retired. The default, 2^48 - 1, is the most.
    /// Lower it to rehearse [`RpcError::TagsExhausted`](super::RpcError::TagsExhausted).
    pub fn generations(self, generations: u64) -> Self {
        Self { generations, ..self }
    }

    /// Runs `hook` on each stale reply, within whichever call on the worker discarded it or the next.
    ///
    /// The hook may use any client. A panic in it unwinds through that call, and loses no message and
    /// no connection.
    pub fn on_discard(self, hook: impl Fn(&Discard<'_>) + Send + Sync + 'static) -> Self {
        Self { hook: Some(Arc::new(hook)), ..self }
    }

    /// The size of the mailbox's ring, from 1 KiB to 64 MiB. The default follows from `calls` and
    /// `eager_limit`, and is 31 KiB with theirs.
    ///
    /// A peer of the first release needs the same size as its own, and by default gets its 128 KiB. An end
    /// that dials makes its queues large enough for that, unless this is set.
    pub fn ring_bytes(self, bytes: usize) -> Self {
        Self { ring_bytes: Some(bytes), ..self }
    }

    /// How this end detects messages: see [`MailboxOptions::arrival`].
    pub fn arrival(self, arrival: Arrival) -> Self {
        Self { mailbox: self.mailbox.arrival(arrival), ..self }
    }

    /// See [`MailboxOptions::fallback`].
    pub fn fallback(self, arrival: Arrival) -> Self {
        Self { mailbox: self.mailbox.fallback(arrival), ..self }
    }

    /// See [`MailboxOptions::vouch_for_order`].
    pub fn vouch_for_order(self, vouch: bool) -> Self {
        Self { mailbox: self.mailbox.vouch_for_order(vouch), ..self }
    }

    /// See [`MailboxOptions::memory`].
    pub fn memory(self, memory: MemoryOptions) -> Self {
        Self { mailbox: self.mailbox.memory(memory), ..self }
    }

    /// The ring that this end proposes. One that does not know what is `shared` proposes version 1's.
    fn ring(&self, shared: Option<Capabilities>) -> usize {
        let needed = || {
            let eager = self.eager(shared).saturating_mul(4);
            let needed = eager.max(self.calls.saturating_mul(RING_BYTES_PER_CALL));
            needed.clamp(1024, V1_RING_BYTES).next_multiple_of(64)
        };
        let may_differ = shared.is_some_and(|shared| shared.has(Capabilities::SIZES));
        self.ring_bytes.unwrap_or_else(|| if may_differ { needed() } else { V1_RING_BYTES })
    }

    fn eager(&self, shared: Option<Capabilities>) -> usize {
        let is_v1 = shared.is_some_and(|shared| !shared.has(Capabilities::SIZES));
        let quarter = self.ring_bytes.unwrap_or(V1_RING_BYTES) / 4;
        self.eager_limit.unwrap_or(quarter.min(if is_v1 { V1_EAGER } else { DEFAULT_EAGER }))
    }

    /// For a connection whose ring has `ring_bytes`. It takes as long a burst as the ring that version 1
    /// would have had.
    pub(super) fn agreed(&self, ring_bytes: usize, shared: Capabilities) -> Self {
        let may_be_leaner = self.has_default_ring() || ring_bytes < self.ring(None);
        let is_leaner = may_be_leaner && shared.has(Capabilities::SIZES);
        Self { backlog: if is_leaner { self.ring(None) } else { 0 }, ..self.clone() }
    }

    pub(super) fn has_default_ring(&self) -> bool {
        self.ring_bytes.is_none()
    }

    /// Records are sized by the ring, so that the ends need not agree on the eager limit.
    pub(super) fn mailbox(&self, shared: Option<Capabilities>) -> MailboxOptions {
        let ring_bytes = self.ring(shared);
        self.mailbox.clone().ring_bytes(ring_bytes).max_record(size_of::<Header>() + ring_bytes / 4)
    }

    /// What this end proposes.
    pub(super) fn limits(&self, shared: Option<Capabilities>) -> Result<Limits, ConnectError> {
        within("generations", self.generations, 1..=LAST_GENERATION)?;
        within("quarantine", self.quarantine.unwrap_or(DEFAULT_QUARANTINE), 1..=usize::MAX)?;
        let ring_bytes = within("ring_bytes", self.ring(None), 1024..=MAX_RING_BYTES)?;
        let eager = within("eager_limit", self.eager(shared), MIN_EAGER..=ring_bytes / 4)?;
        let window = within("stream_window", self.stream_window, 0..=1 << 28)?;
        Ok(Limits {
            version: VERSION,
            calls: within("calls", self.calls, 1..=MAX_CALLS)? as u16,
            eager: eager as u32,
            payload: within("max_payload", self.max_payload, MIN_EAGER..=MAX_PAYLOAD)? as u32,
            stream_window: window.max(2 * (eager + ITEM_OVERHEAD)) as u32,
        })
    }
}

fn within<T>(name: &str, value: T, range: RangeInclusive<T>) -> Result<T, ConnectError>
where
    T: PartialOrd + fmt::Display,
{
    if range.contains(&value) {
        return Ok(value);
    }
    let (least, most) = range.into_inner();
    let reason = format!("the RPC option `{name}` is {value}, but must be from {least} to {most}");
    Err(ConnectError::unsupported(reason))
}

/// The limits that hold between two ends.
pub(super) fn settle(ours: &Limits, theirs: &Limits) -> Result<Limits, ConnectError> {
    if ours.version != theirs.version {
        return Err(ConnectError::mismatch("RPC version", ours.version, theirs.version));
    }
    let payload = ours.payload.min(theirs.payload);
    let limits = Limits {
        version: ours.version,
        calls: ours.calls.min(theirs.calls),
        eager: ours.eager.min(theirs.eager).min(payload),
        payload,
        stream_window: ours.stream_window.min(theirs.stream_window),
    };
    let (eager, window) = (limits.eager as usize, limits.stream_window as usize);
    if limits.calls == 0 || eager < MIN_EAGER || window < 2 * (eager + ITEM_OVERHEAD) {
        return Err(ConnectError::unsupported(format!("the peer's {theirs:?} are unusable")));
    }
    Ok(limits)
}

impl Default for RpcOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for RpcOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RpcOptions")
            .field("mailbox", &self.mailbox)
            .field("ring_bytes", &self.ring_bytes)
            .field("calls", &self.calls)
            .field("eager_limit", &self.eager_limit)
            .field("max_payload", &self.max_payload)
            .field("stream_window", &self.stream_window)
            .field("quarantine", &self.quarantine)
            .finish_non_exhaustive()
    }
}
