//! A session as its handles and its worker share it, and the one place that says who is to hear of it.
//!
//! Fast paths borrow the session directly and change nothing that anyone else waits for. Every other
//! use goes through [`Shared::with`], which ends by working out from the session's state who has
//! something to do: the worker, a server, a future or the program.

use alloc::rc::Rc;
use alloc::sync::Arc;
use core::cell::{Cell, RefCell, RefMut};
use core::ops::Deref;
use core::{fmt, mem, slice};

use super::RpcError;
use super::callee::{Admission, Service};
use super::session::Session;
use super::transfer::Budget;
use crate::Instant;
use crate::queue::{Entry, ReadyList, Wakers, WorkQueues};
use crate::work::unlikely;
use crate::worker::{
    Attempt, Lease, Polled, RemoteMark, Scope, Status, Task, TaskHandle, WorkerState, wait_on,
};

/// What every handle to a connection holds.
#[derive(Clone)]
pub(super) struct Handle<'w> {
    shared: Rc<Shared>,
    _lease: Lease<'w>,
}

/// The session is never borrowed while the program's wakers or hooks run, so borrowing cannot fail.
pub(super) struct Shared {
    session: RefCell<Session>,
    /// The deadline for which `task`'s timer is set.
    deadline: Cell<Instant>,
    /// Whether it is in a polled mode, and the worker is not polling it.
    is_dormant: Cell<bool>,
    task: TaskHandle,
    queues: Rc<WorkQueues>,
    server: RefCell<Option<Membership>>,
    /// Whether anything has happened since the program last asked if it may sleep.
    has_news: Cell<bool>,
    /// The mailbox's traffic at that time, which shows what the fast paths have done since.
    traffic: Cell<u64>,
    room: Cell<Room>,
}

/// A connection's place in a server.
pub(super) struct Membership {
    pub entry: Entry,
    pub commons: Rc<Commons>,
}

/// What a server's connections share.
#[derive(Default)]
pub(super) struct Commons {
    pub budget: Arc<Budget>,
    /// The connections that wait for room in it, longest first, by their keys in the server.
    pub starved: ReadyList,
    /// Whether anything has happened since the program last asked.
    pub any: Cell<bool>,
    /// Whether an item or a call that was answered "full", or an empty pool, is worth trying again.
    pub room: Cell<bool>,
    /// The server's thread, once its connections are on several workers. If it is forgotten those can
    /// move apart, and must then leave what they share to the ones that stayed. Only the server sets it.
    pub thread: Cell<Option<usize>>,
}

impl Commons {
    /// Whether a connection that waits for room can have it.
    #[inline]
    pub fn can_grant(&self) -> bool {
        !self.starved.is_empty() && self.budget.has_room()
    }
}

impl Membership {
    fn is_on_this_thread(&self) -> bool {
        self.commons.thread.get().is_none_or(|thread| thread == crate::os::thread_id())
    }
}

/// What became of a call that was answered "full".
#[derive(Clone, Copy, PartialEq, Eq)]
enum Room {
    NotAwaited,
    Awaited,
    MayHaveCome,
}

impl Handle<'_> {
    /// Makes the session one of its worker's tasks.
    pub fn new(session: Session) -> Self {
        let link = &session.wire.channel.link;
        let (task, queues) = (TaskHandle::new(link.worker()), Rc::clone(link.queues()));
        queues.readiness.set_owner(Some(task.entry()));
        let shared = Rc::new(Shared {
            session: session.into(),
            deadline: Instant::MAX.into(),
            is_dormant: Cell::new(true),
            task,
            queues,
            server: RefCell::default(),
            has_news: Cell::new(true),
            traffic: Cell::new(0),
            room: Cell::new(Room::NotAwaited),
        });
        shared.task.bind(&shared);
        Self { shared, _lease: Lease::default() }
    }

    pub fn is(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.shared, &other.shared)
    }
}

impl Deref for Handle<'_> {
    type Target = Shared;

    #[inline(always)]
    fn deref(&self) -> &Shared {
        &self.shared
    }
}

impl Shared {
    /// For a question, or a fast path.
    #[inline(always)]
    pub fn borrow(&self) -> RefMut<'_, Session> {
        self.session.borrow_mut()
    }

    /// Makes progress on the worker if that is due.
    #[inline]
    pub fn tick(&self) {
        drop(self.borrow_after_tick());
    }

    /// [`borrow`](Self::borrow), after making progress on the worker if that is due.
    #[inline(always)]
    pub fn borrow_after_tick(&self) -> RefMut<'_, Session> {
        let session = self.borrow();
        if !session.wire.channel.link.ticker.is_due() {
            return session;
        }
        unlikely();
        drop(session);
        self.progress();
        self.borrow()
    }

    #[inline(always)]
    pub fn worker(&self) -> &Rc<WorkerState> {
        self.task.worker()
    }

    pub fn workers(&self) -> &[Rc<WorkerState>] {
        slice::from_ref(self.worker())
    }

    /// The wakers that are woken whenever anything happens on the connection.
    pub fn wakers(&self) -> &Wakers {
        &self.queues.readiness.wakers
    }

    /// What a caller that polls this connection has no need of the worker for.
    pub fn polled(&self) -> Polled<'_> {
        Polled { cq: self.queues.receive.exclusive_cq(), task: Some(self.task.key()) }
    }

    #[cold]
    #[inline(never)]
    pub fn progress(&self) {
        self.progress_at(self.worker().now());
    }

    #[inline]
    fn progress_at(&self, now: Instant) {
        self.borrow().wire.channel.link.ticker.reset();
        self.worker().progress(now, self.polled());
    }

    /// Uses the session, and then runs the hook and the wakers if that calls for them.
    #[inline]
    pub fn with<T>(&self, action: impl FnOnce(&mut Session) -> T) -> T {
        let outcome = self.with_quietly(action);
        self.run_callbacks();
        outcome
    }

    /// As [`with`](Self::with), but leaves the hook to the worker's next turn. This is for an outcome
    /// that would be lost if the hook panicked.
    #[inline]
    pub fn with_quietly<T>(&self, action: impl FnOnce(&mut Session) -> T) -> T {
        let mut session = self.borrow();
        let outcome = action(&mut session);
        self.settle(&mut session);
        outcome
    }

    /// As [`with`](Self::with), for the general path of an answer. It also ticks.
    pub fn answer<T>(&self, action: impl FnOnce(&mut Session) -> T) -> T {
        let outcome = self.with(action);
        self.tick();
        outcome
    }

    /// For a handle that is being dropped. That must not panic, whatever is borrowed.
    pub fn with_unless_borrowed(&self, action: impl FnOnce(&mut Session)) {
        if self.session.try_borrow_mut().is_ok() {
            self.with(action);
        }
    }

    /// Handles what has arrived until `done`. If that is not reached, it makes progress on the worker.
    #[inline]
    pub fn poll_until(&self, done: impl Fn(&Session) -> bool) {
        let now = self.with(|session| {
            if session.callee.service() == Service::Undecided {
                session.callee.set_service(&mut session.wire, Service::Unserved);
            }
            session.receive_until(&done);
            if done(session) {
                session.keep_time_now_and_then();
                return None;
            }
            let now = self.worker().now();
            session.keep_time(now);
            Some(now)
        });
        if let Some(now) = now {
            self.progress_at(now);
        }
    }

    /// Polls unless this call has something to take already, and says whether it has now.
    #[inline]
    pub fn poll_call(&self, index: usize) -> bool {
        let has_news = |session: &Session| session.caller.has_news(index);
        if !has_news(&self.borrow()) {
            self.poll_until(has_news);
        }
        has_news(&self.borrow())
    }

    pub fn poll(&self) {
        self.poll_until(|_| false);
    }

    /// Tries to `send`, and if there is no room polls and tries again: stale replies and releases may
    /// be waiting, with nothing left to poll for them.
    pub fn send_or_poll<T>(
        &self,
        mut send: impl FnMut(&mut Session) -> Result<T, RpcError>,
    ) -> Result<T, RpcError> {
        let mut sent = self.with_quietly(&mut send);
        if sent.is_err() {
            self.poll();
        }
        if matches!(sent, Err(RpcError::Full)) {
            sent = self.with_quietly(&mut send);
        }
        if matches!(sent, Err(RpcError::Full)) {
            let mut session = self.borrow();
            session.wire.counters.stalls.add(1);
            // The fast paths make room without telling anyone.
            session.wire.needs_upkeep = true;
            self.room.set(Room::Awaited);
        }
        sent
    }

    /// Repeats `attempt`, which polls this connection, until it gives something or `deadline` passes.
    pub fn wait<T>(&self, deadline: Instant, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
        let is_polled = self.is_polled();
        attempt().or_else(|| {
            wait_on(self.workers(), Scope::Endpoints(self.polled()), deadline, || match attempt() {
                None if is_polled => Attempt::Spin,
                outcome => outcome.into(),
            })
        })
    }

    pub fn is_polled(&self) -> bool {
        self.borrow().wire.channel.is_polled()
    }

    pub fn status(&self, is_ready: impl FnOnce(&Session) -> bool) -> Status {
        let session = self.borrow();
        Status::of(is_ready(&session), session.wire.channel.is_polled())
    }

    /// Whether a call that was answered "full" is worth trying again. It says so once.
    pub fn take_news_of_room(&self) -> bool {
        let has_come = self.room.get() == Room::MayHaveCome;
        if has_come {
            self.room.set(Room::NotAwaited);
        }
        has_come
    }

    /// Whether anything has happened since this was last asked.
    pub fn take_news(&self) -> bool {
        let traffic = self.borrow().wire.channel.traffic();
        self.has_news.take() | (self.traffic.replace(traffic) != traffic)
    }

    #[inline(always)]
    pub fn is_dormant(&self) -> bool {
        self.is_dormant.get()
    }

    /// For a call that the fast path has just started: the worker may have to set its timer earlier, or
    /// begin to poll for the reply.
    #[cold]
    #[inline(never)]
    pub fn expect_reply(&self, session: &mut Session, index: usize, deadline: Instant) {
        session.caller.watch(index, deadline);
        if deadline < self.deadline.get() || self.is_dormant.get() {
            self.set_timer(session);
        }
    }

    pub fn set_server(&self, membership: Option<Membership>) {
        let service = if membership.is_some() { Service::Served } else { Service::Unserved };
        if let Some(Membership { commons, .. }) = &membership {
            let wire = &mut self.borrow().wire;
            wire.staging.join(&commons.budget, wire.has_pieces);
        }
        self.server.replace(membership);
        self.with_quietly(|session| session.callee.set_service(&mut session.wire, service));
    }

    /// Takes a connection that has ended off its server's list for good.
    pub fn leave_server(&self) {
        self.server.replace(None);
    }

    /// The means for another thread to say that it has answered the call in a slot.
    pub fn remote_mark(&self, index: usize) -> RemoteMark {
        self.task.remote_mark(index as u32)
    }

    /// Gives the connection a turn at its server.
    pub fn mark_for_server(&self) {
        self.server.borrow().iter().for_each(|server| server.entry.list.mark(server.entry.key));
    }

    /// Whether a server's turn might find a request, or the connection's end.
    #[inline]
    pub fn has_work_for_server(session: &Session) -> bool {
        let channel = &session.wire.channel;
        session.can_hand_over() || session.wire.failure.is_some() || channel.has_input()
    }

    /// Takes back the connection's event, for its server, unless it may be meant for another.
    #[inline]
    pub fn withdraw_event(&self, session: &Session) {
        if !session.caller.has_calls()
            && !session.callee.gives_receipts
            && self.room.get() == Room::NotAwaited
        {
            self.queues.readiness.withdraw_event();
        }
    }

    /// Whether the worker has to take in its messages. A server's are left in the ring while nothing
    /// depends on them, so that its requests take the fast path.
    fn is_driven_by_worker(session: &Session) -> bool {
        session.is_busy()
            || (session.callee.service() == Service::Unserved && session.wire.failure.is_none())
    }

    #[inline(never)]
    fn settle(&self, session: &mut Session) {
        session.upkeep();
        session.advance_close();
        if session.wire.channel.take_news_for_sender() {
            session.wire.has_news = true;
            // Whatever is owed tries again, and so asks to be told again.
            self.task.mark_due();
        }
        let (server, worker) = (self.server.borrow(), self.worker());
        let server = server.as_ref().filter(|server| server.is_on_this_thread());
        if let (Some(server), Admission::Wanted) = (server, session.callee.admission) {
            let Commons { starved, budget, .. } = &*server.commons;
            starved.mark(server.entry.key);
            budget.set_waiting(starved.len());
            session.callee.admission = Admission::Queued;
        }
        let has_returned_buffer = mem::take(&mut session.wire.has_returned_buffer);
        if mem::take(&mut session.wire.has_news) || has_returned_buffer {
            self.has_news.set(true);
            server.iter().for_each(|server| server.commons.any.set(true));
            if let Some(server) = server.filter(|server| server.commons.can_grant()) {
                worker.lists.wake_later(&server.entry.list.wakers);
            }
            if self.room.get() == Room::Awaited || has_returned_buffer {
                self.room.set(Room::MayHaveCome);
                if let Some(server) = server {
                    server.commons.room.set(true);
                    worker.lists.wake_later(&server.entry.list.wakers);
                }
            }
            self.queues.readiness.wake_later();
            // Whoever polled, the news may be for another: a second call, a receipt or the server.
            self.queues.readiness.raise_event();
        }
        session.wire.needs_upkeep |= self.room.get() == Room::Awaited;

        let channel = &session.wire.channel;
        let is_driven = Self::is_driven_by_worker(session);
        if let Some(server) = server
            && Self::has_work_for_server(session)
        {
            worker.lists.mark(&server.entry);
        }
        if !session.wire.discards.is_empty() || (is_driven && channel.has_input()) {
            self.task.mark_due();
        }
        self.set_timer(session);
    }

    #[inline(never)]
    fn set_timer(&self, session: &Session) {
        let deadline = session.next_timer();
        if self.deadline.replace(deadline) != deadline {
            self.task.set_timer((deadline != Instant::MAX).then_some(deadline));
        }
        let is_polled = session.wire.channel.is_polled();
        if is_polled && session.is_busy() {
            self.task.poll_again();
        } else if is_polled {
            self.task.stop_polling();
        }
        self.is_dormant.set(is_polled && !session.is_busy());
    }

    #[inline]
    fn run_callbacks(&self) {
        if !self.borrow().wire.discards.is_empty() {
            self.run_hook();
        }
        let lists = &self.worker().lists;
        if lists.has_woken() {
            lists.wake();
        }
    }

    #[cold]
    fn run_hook(&self) {
        self.worker().run_hooks(|| {
            let next = || self.borrow().wire.discards.pop();
            while let Some((hook, discard)) = next() {
                hook(&discard.lend());
                self.borrow().wire.discards.recycle(discard);
            }
        });
    }

    fn run_as_worker(&self, action: impl FnOnce(&mut Session)) {
        let mut session = self.borrow();
        action(&mut session);
        self.settle(&mut session);
        drop(session);
        self.run_callbacks();
    }
}

impl Task for Shared {
    fn run(&self) {
        self.run_as_worker(|session| {
            if Self::is_driven_by_worker(session) {
                session.receive_until(|_| false);
            }
        });
    }

    fn on_timer(&self, now: Instant) {
        self.deadline.set(Instant::MAX);
        self.run_as_worker(|session| session.on_timer(now));
    }

    fn on_remote_mark(&self, slot: u32) {
        self.run_as_worker(|session| {
            session.callee.send_detached(&mut session.wire, slot as usize)
        });
    }
}

impl fmt::Debug for Handle<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.session.fmt(f)
    }
}
