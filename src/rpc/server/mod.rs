//! The answering side.

mod connections;

use alloc::borrow::Cow;
use alloc::rc::Rc;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::Cell;
use core::future::poll_fn;
use core::task::Poll;

use self::connections::Connections;
use super::callee::{Admitted, Payload, Service};
use super::method::{Manner, saturate};
use super::responder::OpenCall;
use super::stats::RpcCounters;
use super::{AnyMethod, BytePayload, Client, Method, Request, RpcStats};
use crate::Deadline;
use crate::mailbox::ShortRecord;
use crate::queue::Wakers;
use crate::stats::{Reader, Source as _};
use crate::worker::{Attempt, Source, Status, Waitable, WorkerState};

/// Takes requests from any number of connections, one from each in turn.
///
/// Each connection's requests are handed over in the order that they were made. A connection that
/// ends is dropped, and disturbs no other. Those in immediate mode cost nothing while they are idle.
#[derive(Default)]
pub struct Server<'w> {
    connections: Connections<'w>,
    /// By id.
    methods: Vec<AnyMethod>,
    general: General,
    short: Short,
    discards_stale: bool,
    counters: Arc<RpcCounters>,
    /// The requests and calls counted when it was last asked if it may sleep.
    traffic: Cell<u64>,
}

/// Where a request that took the fast path lies. Its constant size saves bounds checks.
struct Short(ShortRecord);

impl Default for Short {
    fn default() -> Self {
        Self([0; _])
    }
}

impl<'w> Server<'w> {
    /// A server with no methods and no connections.
    pub fn new() -> Self {
        Self::default()
    }

    /// Serves `method`, in place of any other with its id. A call to a method that is not served,
    /// or with other types, fails before the application sees it or its payload is pulled.
    pub fn serve(&mut self, method: impl Into<AnyMethod>) -> &mut Self {
        self.serve_up_to(method, usize::MAX)
    }

    /// As [`serve`](Self::serve), and refuses requests longer than `max_len` bytes.
    pub fn serve_up_to(&mut self, method: impl Into<AnyMethod>, max_len: usize) -> &mut Self {
        let method = method.into();
        let id = usize::from(method.id());
        if self.methods.len() <= id {
            self.methods.resize(id + 1, AnyMethod::UNSERVED);
        }
        self.methods[id] = AnyMethod { max_len: method.max_len.min(saturate(max_len)), ..method };
        self.methods[id].manner.set(Manner::IF_FRESH, self.discards_stale);
        self
    }

    /// Serves `method` so that its requests' bytes land in buffers of the application's. Each is handed
    /// over twice: in its connection's order for [`Request::accept_head`], and once its bytes have
    /// landed for [`Request::accept_filled`].
    ///
    /// This turns on [`discard_stale_requests`](Self::discard_stale_requests), whose check is made both
    /// times.
    pub fn serve_head_first<Q: BytePayload + ?Sized, R: super::Payload + ?Sized>(
        &mut self,
        method: Method<Q, R>,
    ) -> &mut Self {
        let (method, head_len) =
            (AnyMethod::from(method), Q::HEAD_LEN.try_into().unwrap_or(u16::MAX));
        self.serve(AnyMethod { head_len, manner: method.manner | Manner::HEAD_FIRST, ..method })
            .discard_stale_requests(true)
    }

    /// The memory that all its connections may use for copies of large payloads. The default is a quarter
    /// of the locked-memory limit, and at most 2 GiB.
    ///
    /// Once that much is on its way, requests that may add to it wait, and their connections take turns
    /// as room comes. No reply fails for want of it: one that cannot be pinned goes through the ring.
    pub fn memory_budget(&mut self, bytes: usize) -> &mut Self {
        self.connections.budget().set_limit(bytes);
        self
    }

    /// The bytes that its connections pin, with what they have of the budget.
    pub fn pinned_bytes(&self) -> usize {
        self.clients().iter().map(Client::pinned_bytes).sum()
    }

    /// Whether to discard, and count as `requests_stale`, a request whose deadline has passed, that has
    /// been cancelled, or whose connection is known to be lost. It is off by default. Turn it on if a
    /// caller may retry a write, or a server that stalled may apply the first try after a later one.
    ///
    /// The check is made as the request is handed over, and costs a reading of the clock. A request
    /// can go stale a moment later, so a handler that waits asks
    /// [`is_cancelled`](super::Responder::is_cancelled) again before it acts.
    pub fn discard_stale_requests(&mut self, discard: bool) -> &mut Self {
        self.discards_stale = discard;
        let served = self.methods.iter_mut().filter(|method| **method != AnyMethod::UNSERVED);
        served.for_each(|method| method.manner.set(Manner::IF_FRESH, discard));
        for peer in self.clients() {
            peer.session.borrow().callee.discards_stale = discard;
        }
        self
    }

    /// Answers on a [`Connection`](super::Connection) or a [`Client`], and gives a handle with which
    /// to call that peer or to end its connection. One that has a server already stays with it.
    pub fn add(&mut self, connection: impl Into<Client<'w>>) -> Client<'w> {
        let peer = connection.into();
        let mut session = peer.session.borrow();
        if session.callee.service() != Service::Served {
            session.wire.counters = self.counters.clone();
            session.callee.discards_stale = self.discards_stale;
            self.general.0.resize(self.general.0.len().max(session.wire.channel.max_record()), 0);
            drop(session);
            self.connections.add(peer.clone());
        } else {
            drop(session);
        }
        peer
    }

    /// Gives the next request, from the next connection in turn that has one. It never waits.
    #[inline(always)]
    pub fn try_request(&mut self) -> Option<Request<'_, 'w>> {
        // Asked once, and not again after the request is taken, which measures slower.
        let only = self.connections.only();
        if let Some(peer) = only.or_else(|| self.connections.next_of_many()) {
            let short = peer
                .session
                .borrow_after_tick()
                .next_short_request(&self.methods, &mut self.short.0);
            if let Some((index, label, payload)) = short {
                if only.is_none() {
                    self.connections.end_turn();
                }
                let peer = peer.clone();
                let call = OpenCall { peer, index };
                return Some(Request::new(call, label, Cow::Borrowed(payload)));
            }
        }
        let found = self.general.poll(&mut self.connections, &self.methods)?;
        Some(self.general.lend(found))
    }

    /// Waits until there is a request, the deadline passes or no connection is left.
    /// [`Worker::wait_any`](crate::Worker::wait_any) waits for a listener as well.
    pub fn wait_request(&mut self, deadline: impl Into<Deadline>) -> Option<Request<'_, 'w>> {
        let deadline = deadline.into();
        self.connections.next_in_turn().inspect(|peer| peer.session.tick());
        let found = self.find_request().or_else(|| {
            self.connections.waiter().wait(deadline, || match self.find_request() {
                None if self.connections.clients().is_empty() => Attempt::Done(None),
                None if self.connections.any_ready() => Attempt::Spin,
                None => Attempt::Blocked,
                found => Attempt::Done(found),
            })?
        })?;
        Some(self.general.lend(found))
    }

    /// [`Client::can_sleep`], for all its connections.
    pub fn can_sleep(&self) -> bool {
        let traffic = self.counters.requests.get() + self.counters.calls.get();
        self.connections.can_sleep() & (self.traffic.replace(traffic) == traffic)
    }

    /// Waits in a task for a request, or gives `None` once there is no connection.
    pub async fn request(&mut self) -> Option<Request<'_, 'w>> {
        let found = poll_fn(|context| {
            self.connections.next_in_turn().inspect(|peer| peer.session.tick());
            let found = self.general.poll(&mut self.connections, &self.methods);
            if found.is_some() || self.connections.clients().is_empty() {
                return Poll::Ready(found);
            }
            self.connections.wake_later(context.waker());
            Poll::Pending
        });
        let found = found.await?;
        Some(self.general.lend(found))
    }

    /// The connections that were alive when last polled.
    pub fn clients(&self) -> &[Client<'w>] {
        self.connections.clients()
    }

    /// The counts so far, over every connection since it was added.
    pub fn stats(&self) -> RpcStats {
        self.counters.read()
    }

    /// Reads [`stats`](Self::stats) from another thread.
    pub fn stats_reader(&self) -> Reader<RpcStats> {
        Reader::new(self.counters.clone())
    }

    fn find_request(&mut self) -> Option<(Client<'w>, Admitted)> {
        self.general.find(&mut self.connections, &self.methods)
    }
}

/// Where a request lies that did not take the fast path.
#[derive(Default)]
struct General(Vec<u8>);

impl General {
    /// Finds a request, and drives the workers if there is none.
    #[inline(never)]
    fn poll<'w>(
        &mut self,
        connections: &mut Connections<'w>,
        methods: &[AnyMethod],
    ) -> Option<(Client<'w>, Admitted)> {
        self.find(connections, methods).or_else(|| {
            connections.progress();
            None
        })
    }

    fn find<'w>(
        &mut self,
        connections: &mut Connections<'w>,
        methods: &[AnyMethod],
    ) -> Option<(Client<'w>, Admitted)> {
        connections.take_turns(|session| session.next_request(methods, &mut self.0))
    }

    #[inline(always)]
    fn lend<'w>(&self, (peer, admitted): (Client<'w>, Admitted)) -> Request<'_, 'w> {
        let Admitted { index, label, payload } = admitted;
        let payload = match payload {
            Payload::Lent(range) => Cow::Borrowed(self.0.get(range).unwrap_or_default()),
            Payload::Pulled(bytes) => Cow::Owned(bytes),
        };
        Request::new(OpenCall { peer, index }, label, payload)
    }
}

impl Drop for Server<'_> {
    /// A connection that outlives its server refuses calls, instead of leaving them to time out.
    fn drop(&mut self) {
        self.clients().iter().for_each(|peer| peer.session.set_server(None));
    }
}

impl Waitable for Server<'_> {}

impl Source for Server<'_> {
    fn status(&self) -> Status {
        if self.connections.take_news_of_room() { Status::Ready } else { self.connections.status() }
    }

    fn wakers(&self) -> &Wakers {
        self.connections.wakers()
    }

    fn workers(&self) -> &[Rc<WorkerState>] {
        self.connections.workers()
    }
}

impl core::fmt::Debug for Server<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Server").field("peers", &self.clients()).finish_non_exhaustive()
    }
}
