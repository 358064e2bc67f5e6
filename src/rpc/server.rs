//! The answering side.

use alloc::borrow::Cow;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::future::poll_fn;
use core::task::Poll;

use super::responder::Duty;
use super::session::Admitted;
use super::stats::RpcCounters;
use super::{AnyMethod, Client, Request, RpcStats};
use crate::Deadline;
use crate::mailbox::ShortRecord;
use crate::stats::{Reader, Source};

/// Takes requests from any number of connections, one from each in turn.
///
/// Each connection's requests are handed over in the order that they were made. A connection that
/// ends is dropped, and disturbs no other.
#[derive(Default)]
pub struct Server<'w> {
    peers: Vec<Client<'w>>,
    /// Whose turn it is.
    next: usize,
    /// By id.
    methods: Vec<AnyMethod>,
    /// Where the current request lies, unless it took the short path.
    buffer: Vec<u8>,
    short: Short,
    counters: Arc<RpcCounters>,
}

/// Where a request that took the short path lies. Its constant size saves bounds checks.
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
        self.methods[id] = AnyMethod { max_len: method.max_len.min(max_len), ..method };
        self
    }

    /// Answers on a [`Connection`](super::Connection) or a [`Client`], and gives a handle with which
    /// to call that peer or to end its connection. One that has a server already stays with it.
    pub fn add(&mut self, connection: impl Into<Client<'w>>) -> Client<'w> {
        let peer = connection.into();
        let mut session = peer.session.borrow_mut();
        if !session.is_served() {
            session.set_served(true);
            session.counters = self.counters.clone();
            self.buffer.resize(self.buffer.len().max(session.records.max_record()), 0);
            self.peers.push(peer.clone());
        }
        drop(session);
        peer
    }

    /// Polls each connection at most once, and gives the first request found. It never waits.
    #[inline(always)]
    pub fn try_request(&mut self) -> Option<Request<'_, 'w>> {
        let turn = self.turn();
        if let Some(peer) = self.peers.get(turn)
            && let Some((index, label, payload)) =
                { peer.session.borrow_mut().next_short_request(&self.methods, &mut self.short.0) }
        {
            self.next = turn + 1;
            let payload = Cow::Borrowed(self.short.0.get(payload).unwrap_or_default());
            return Some(Request::new(Duty { peer: peer.clone(), index }, label, payload));
        }
        let (peer, admitted) = self.find_request()?;
        Some(self.lend(peer, admitted))
    }

    /// Polls until there is a request, the deadline passes or no connection is left. It sleeps only
    /// if there is just one connection; with more, see [`can_sleep`](Self::can_sleep).
    pub fn wait_request(&mut self, deadline: impl Into<Deadline>) -> Option<Request<'_, 'w>> {
        let worker = self.peers.first()?.session.borrow().worker;
        let deadline = deadline.into().on(worker);
        loop {
            if let Some((peer, admitted)) = self.find_request() {
                return Some(self.lend(peer, admitted));
            }
            match self.peers.as_slice() {
                [] => return None,
                _ if worker.now() >= deadline => return None,
                [only] if !only.session.borrow().can_hand_over() => {
                    only.session.borrow().pause(deadline);
                }
                _ => worker.relax(),
            }
        }
    }

    /// [`Client::can_sleep`], for all its connections.
    pub fn can_sleep(&self) -> bool {
        // Each is asked, so that one more turn settles them all.
        self.peers.iter().filter(|peer| !peer.can_sleep()).count() == 0
    }

    /// Waits in a task for a request, or gives `None` once there is no connection.
    pub async fn request(&mut self) -> Option<Request<'_, 'w>> {
        let found = poll_fn(|context| {
            let found = self.find_request();
            if found.is_some() || self.peers.is_empty() {
                return Poll::Ready(found);
            }
            self.peers
                .iter()
                .for_each(|peer| peer.session.borrow_mut().wake_server(context.waker()));
            Poll::Pending
        });
        let (peer, admitted) = found.await?;
        Some(self.lend(peer, admitted))
    }

    /// The connections that were alive when last polled.
    pub fn clients(&self) -> &[Client<'w>] {
        &self.peers
    }

    /// The counts so far, over every connection since it was added.
    pub fn stats(&self) -> RpcStats {
        self.counters.read()
    }

    /// Reads [`stats`](Self::stats) from another thread.
    pub fn stats_reader(&self) -> Reader<RpcStats> {
        Reader::new(self.counters.clone())
    }

    #[inline(always)]
    fn turn(&self) -> usize {
        if self.next < self.peers.len() { self.next } else { 0 }
    }

    #[inline(never)]
    fn find_request(&mut self) -> Option<(Client<'w>, Admitted)> {
        for _ in 0..self.peers.len() {
            let turn = self.turn();
            let peer = self.peers.get(turn)?;
            self.next = turn + 1;
            let mut session = peer.session.borrow_mut();
            if let Some(admitted) = session.next_request(&self.methods, &mut self.buffer) {
                return Some((peer.clone(), admitted));
            }
            if session.failure.is_some() {
                drop(session);
                self.remove(turn);
            }
        }
        None
    }

    #[cold]
    fn remove(&mut self, turn: usize) {
        self.peers.remove(turn);
        self.next = turn;
    }

    #[inline(always)]
    fn lend(&self, peer: Client<'w>, admitted: Admitted) -> Request<'_, 'w> {
        let payload = match admitted.payload {
            Some(range) => Cow::Borrowed(self.buffer.get(range).unwrap_or_default()),
            None => Cow::Owned(peer.session.borrow_mut().take_pulled_request()),
        };
        Request::new(Duty { peer, index: admitted.index }, admitted.label, payload)
    }
}

impl Drop for Server<'_> {
    /// A connection that outlives its server refuses calls, instead of leaving them to time out.
    fn drop(&mut self) {
        for peer in &self.peers {
            if let Ok(mut session) = peer.session.try_borrow_mut() {
                session.set_served(false);
            }
        }
    }
}

impl core::fmt::Debug for Server<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Server").field("peers", &self.peers).finish_non_exhaustive()
    }
}
