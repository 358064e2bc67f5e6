//! A mailbox above connections.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::Cell;
use core::fmt;
use core::net::SocketAddr;
use core::time::Duration;
use std::net::ToSocketAddrs;

use super::calls::Calls;
use super::leg::{Leg, Stage};
use super::switch::Switch;
use super::{LinkOptions, LinkStats, Path, Unsettled};
use crate::connect::{ConnectError, ConnectOptions, Dialer, Disconnected, Listener, Protocol};
use crate::layout::Message;
use crate::mailbox::MailboxError;
use crate::queue::{Entry, Wakers};
use crate::stats::{Reader, Source as _};
use crate::worker::{Alarm, Attempt, Scope, Source, Status, Waitable, WorkerState, wait_on};
use crate::{Deadline, Error, Instant, Worker};

/// How long an idle end keeps back the acknowledgement of its last few messages.
const ACKNOWLEDGEMENT_DELAY: Duration = Duration::from_millis(10);

/// One end of a link that sends `S` and receives `R`, each a layout or a message set: once each and in order,
/// across any number of failures.
///
/// Only its waits wait. It dials, resumes and sends what was held up within its own calls, so call one
/// whenever it is [ready](crate::Waitable), or its token is named. [`poll`](Self::poll) does nothing else.
pub struct Link<'w, S: Message, R: Message = S> {
    switch: Switch<'w, S, R>,
    calls: Calls<'w, S, R>,
    /// The first tells the time. Each has an alarm, and they all ring together.
    workers: Vec<Rc<WorkerState>>,
    alarms: Vec<Alarm>,
    token: Option<u64>,
    acknowledge_at: Option<Instant>,
    /// Whether a send or a close waits, and whether it has yet to hear that it may go on.
    is_waiting: bool,
    has_news: Cell<bool>,
    worker: &'w Worker,
}

impl<'w, S: Message, R: Message> Link<'w, S, R> {
    /// A link that has no path yet. Deadlines are by this worker's clock.
    pub fn new(worker: &'w Worker, options: &LinkOptions) -> Result<Self, ConnectError> {
        Error::check_range(
            "capacity",
            options.capacity,
            1..=(1 << 32) / size_of::<Option<S>>().max(size_of::<R>()),
        )?;
        Path::<S, R>::terms(&options.mailbox, None)?;
        Ok(Self {
            switch: Switch::new(new_session(worker)?, options.capacity),
            calls: Calls::new(options),
            workers: [Rc::clone(worker.state())].into(),
            alarms: [Alarm::new(worker.state(), None)].into(),
            token: None,
            acknowledge_at: None,
            is_waiting: false,
            has_news: Cell::new(false),
            worker,
        })
    }

    /// Gives a new link the session that a fixture has.
    #[cfg(test)]
    pub(crate) fn in_session(mut self, session: [u64; 2]) -> Self {
        self.switch = Switch::new(session, self.capacity());
        self
    }

    /// Keeps a path from `worker`, of any device on this thread, to the link that listens at `address`.
    ///
    /// The options' [keepalive](ConnectOptions::keepalive) says how soon a silent failure is found. A call that
    /// fails is made again, and only [`last_error`](Self::last_error) tells of it.
    pub fn dial(
        &mut self,
        worker: &'w Worker,
        address: SocketAddr,
        options: &ConnectOptions<'w>,
    ) -> Result<(), ConnectError> {
        Dialer::<Path<S, R>>::check(worker, options, &self.calls.options.mailbox)?;
        let owner = self.owner_on(worker.state());
        self.calls.add(worker, address, options, owner);
        self.alarms[0].ring();
        Ok(())
    }

    /// Accepts paths on `address`, and gives that with its port. The first link to call is its peer.
    ///
    /// A new caller is turned away while the peer has a path, and is otherwise taken for the peer after a
    /// restart. A [pre-shared key](ConnectOptions::pre_shared_key) keeps others out.
    pub fn listen(
        &mut self,
        worker: &'w Worker,
        address: impl ToSocketAddrs,
        options: &ConnectOptions<'w>,
    ) -> Result<SocketAddr, ConnectError> {
        let listener = Listener::bind_with(worker, address, options, &self.calls.options.mailbox)?;
        listener.alarm().pass_on_to(&self.owner_on(worker.state()));
        let address = listener.local_addr();
        self.calls.listeners.push(listener);
        Ok(address)
    }

    /// Adds a path that was connected in any other way. It is not replaced when it fails.
    pub fn add(&mut self, path: Path<'w, S, R>) {
        self.adopt(path, None);
        self.alarms[0].ring();
    }

    fn adopt(&mut self, path: Path<'w, S, R>, call: Option<usize>) {
        let owner = self.owner_on(path.link().worker());
        path.link().readiness().set_token(None);
        path.link().readiness().set_owner(Some(owner));
        self.switch.add(path, call, self.worker.now());
    }

    /// What rings the link from this worker.
    fn owner_on(&mut self, worker: &Rc<WorkerState>) -> Entry {
        let index =
            self.workers.iter().position(|known| Rc::ptr_eq(known, worker)).unwrap_or_else(|| {
                self.alarms.push(self.alarms[0].twin_on(worker, self.token));
                self.workers.push(Rc::clone(worker));
                self.workers.len() - 1
            });
        self.alarms[index].trigger()
    }

    /// Takes `message`, and sends it as soon as there is a path with room.
    ///
    /// # Errors
    ///
    /// [`MailboxError::Full`] until the peer has first been met, and while [`capacity`](Self::capacity)
    /// messages are unacknowledged. [`MailboxError::PeerRestarted`] until [`start_over`](Self::start_over).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_send(&mut self, message: &S) -> Result<(), MailboxError> {
        let switch = &mut self.switch;
        if switch.backlog.next < switch.send_until
            && let Some(leg) = switch.legs.first_mut()
            && !leg.channel().link.ticker.is_due()
            && leg.path.mailbox.put(message).is_ok()
        {
            switch.backlog.push(message);
            return Ok(());
        }
        self.drive();
        self.enqueue(message)
    }

    #[inline(never)]
    fn enqueue(&mut self, message: &S) -> Result<(), MailboxError> {
        let switch = &mut self.switch;
        switch.check_output()?;
        let Some(dialect) =
            switch.dialect.as_ref().filter(|_| switch.backlog.next < switch.backlog.room_until())
        else {
            self.is_waiting = true;
            return Err(MailboxError::Full);
        };
        dialect.lacks(message).map_or(Ok(()), |tag| Err(MailboxError::PeerLacksKind { tag }))?;
        switch.backlog.push(message);
        switch.transmit();
        Ok(())
    }

    /// Takes the next message, if it has arrived.
    ///
    /// # Errors
    ///
    /// [`Disconnected::Closed`] after the last message of a peer that has closed, and
    /// [`MailboxError::PeerRestarted`] after the last that came from one that has restarted.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_recv(&mut self) -> Result<Option<R>, MailboxError> {
        if self.switch.can_receive
            && let Some(leg) = self.switch.legs.first_mut()
            && !leg.channel().link.ticker.is_due()
            && let Ok(Some(message)) = leg.path.mailbox.take()
        {
            return Ok(Some(message));
        }
        // A second variable, so that the first can stay in registers.
        let mut message = None;
        self.drive_and_dequeue(&mut message).map(|()| message)
    }

    #[inline(never)]
    fn drive_and_dequeue(&mut self, message: &mut Option<R>) -> Result<(), MailboxError> {
        self.drive();
        self.dequeue().map(|taken| *message = taken)
    }

    fn dequeue(&mut self) -> Result<Option<R>, MailboxError> {
        let switch = &mut self.switch;
        let message = switch
            .rescued
            .pop_front()
            .or_else(|| switch.carrier()?.path.mailbox.take().ok().flatten());
        message.map_or_else(|| switch.check_input().map(|()| None), |message| Ok(Some(message)))
    }

    /// As [`try_send`](Self::try_send), but waits for room until `deadline`.
    pub fn send(&mut self, message: &S, deadline: impl Into<Deadline>) -> Result<(), MailboxError> {
        match self.try_send(message) {
            Err(MailboxError::Full) => self.wait(deadline.into(), |link| link.enqueue(message)),
            outcome => outcome,
        }
    }

    /// As [`try_recv`](Self::try_recv), but waits until `deadline`, and then gives [`MailboxError::TimedOut`].
    pub fn recv(&mut self, deadline: impl Into<Deadline>) -> Result<R, MailboxError> {
        match self.try_recv()? {
            Some(message) => Ok(message),
            None => self.wait(deadline.into(), |link| link.dequeue()?.ok_or(MailboxError::Full)),
        }
    }

    /// Does the link's own work, and says whether a path carries its messages just now.
    pub fn poll(&mut self) -> Result<bool, MailboxError> {
        self.drive();
        self.switch.check_peer().map(|()| self.switch.carrier().is_some())
    }

    /// Ends this end's sending, and waits until the peer's link has every message, over whatever paths that
    /// takes. This end can still receive. After an error, [`start_over`](Self::start_over) gives those that
    /// it may lack.
    pub fn close(&mut self, deadline: impl Into<Deadline>) -> Result<(), MailboxError> {
        self.switch.is_closed = true;
        self.wait(deadline.into(), |link| link.is_closed()?.then_some(()).ok_or(MailboxError::Full))
    }

    /// [`close`](Self::close) without waiting. Call it until it says `true`.
    pub fn poll_close(&mut self) -> Result<bool, MailboxError> {
        self.switch.is_closed = true;
        self.drive();
        self.is_closed()
    }

    fn is_closed(&mut self) -> Result<bool, MailboxError> {
        self.is_waiting = !self.switch.is_settled();
        if !self.is_waiting {
            return Ok(true);
        }
        self.switch.check_peer()?;
        if self.switch.is_over() { Err(Disconnected::Closed.into()) } else { Ok(false) }
    }

    /// Gives up the peer, hands back what that has not acknowledged, and begins anew with the next link that
    /// it meets. Messages that have arrived can still be received.
    pub fn start_over(&mut self) -> Result<Unsettled<S>, Error> {
        let unsettled = self.switch.start_over(new_session(self.worker)?);
        self.alarms[0].ring();
        Ok(unsettled)
    }

    #[cold]
    #[inline(never)]
    fn drive(&mut self) {
        self.switch.legs.first_mut().into_iter().for_each(|leg| leg.channel().link.ticker.reset());
        self.workers.iter().for_each(|worker| worker.progress_with_kernel(worker.now()));
        self.look_after_paths();
    }

    fn look_after_paths(&mut self) {
        self.alarms[0].silence();
        let now = self.worker.now();
        let is_dialing = !self.switch.has_peer_restarted && !self.switch.is_over();
        while is_dialing
            && let Some((path, call)) =
                self.calls.poll(now, self.switch.has_path(), &self.switch.counters)
        {
            self.adopt(path, call);
        }
        self.switch.advance(now, self.calls.options.standby);
        // Only now, since tearing a path down takes the kernel longer than resuming takes the network.
        for mut leg in self.switch.legs.extract_if(.., |leg| leg.stage == Stage::Dead) {
            leg.channel().link.discard();
            leg.call.into_iter().for_each(|call| self.calls.hang_up(call, now));
        }
        let usable = self.switch.legs.iter().filter(|leg| leg.is_usable());
        usable.filter_map(|leg| leg.call).for_each(|call| self.calls.succeeded(call));
        self.acknowledge(now);

        let switch = &mut self.switch;
        let has_room =
            switch.dialect.is_some() && switch.backlog.next < switch.backlog.room_until();
        if self.is_waiting && if switch.is_closed { switch.is_settled() } else { has_room } {
            self.is_waiting = false;
            self.has_news.set(true);
            self.alarms[0].raise_event();
        }
        if switch.has_input() {
            self.alarms[0].raise_event();
        }
        let next_call = self.calls.next_call(switch.has_path()).filter(|_| is_dialing);
        let deadlines =
            switch.legs.iter().filter_map(Leg::deadline).filter(|&deadline| deadline > now);
        self.alarms[0].set(deadlines.chain(next_call).chain(self.acknowledge_at).min());
    }

    /// Credit is the acknowledgement, and by itself goes only after a quarter of a ring.
    fn acknowledge(&mut self, now: Instant) {
        let owing = self.switch.carrier().map(Leg::channel).filter(|channel| channel.owes_credit());
        self.acknowledge_at = owing.and_then(|channel| {
            let due = self.acknowledge_at.unwrap_or(now + ACKNOWLEDGEMENT_DELAY);
            if now >= due {
                channel.wake_peer();
            }
            (now < due).then_some(due)
        });
    }

    /// Repeats `step` while it gives `Full`.
    fn wait<T>(
        &mut self,
        deadline: Deadline,
        mut step: impl FnMut(&mut Self) -> Result<T, MailboxError>,
    ) -> Result<T, MailboxError> {
        let (deadline, count) = (deadline.on(self.worker.state()), self.workers.len());
        // A wait on one worker, which is most, allocates nothing.
        let (first, all) = (
            [Rc::clone(self.worker.state())],
            if count > 1 { self.workers.clone() } else { Vec::new() },
        );
        let attempt = || {
            self.look_after_paths();
            match step(self) {
                Err(MailboxError::Full)
                    if self.is_polled() || self.calls.has_work() || self.alarms[0].is_ringing() =>
                {
                    Attempt::Spin
                }
                Err(MailboxError::Full) if self.switch.has_path() => Attempt::Blocked,
                Err(MailboxError::Full) => Attempt::BlockedOnPeer,
                outcome => Attempt::Done(outcome),
            }
        };
        wait_on(if count > 1 { &all } else { &first }, Scope::Everything, deadline, attempt)
            .unwrap_or(Err(MailboxError::TimedOut))
    }

    fn is_polled(&self) -> bool {
        self.switch.legs.iter().any(|leg| leg.path.mailbox.channel.is_polled())
    }

    /// How many messages it keeps at most.
    pub fn capacity(&self) -> usize {
        self.switch.backlog.capacity()
    }

    /// How many it keeps now: those that the peer's link was not yet known to have, when it last looked.
    pub fn unacknowledged(&self) -> usize {
        (self.switch.backlog.next - self.switch.backlog.acknowledged) as usize
    }

    /// How many paths reach the peer: the one that carries the messages, and those that stand by.
    pub fn paths(&self) -> usize {
        self.switch.legs.iter().filter(|leg| leg.is_usable()).count()
    }

    /// Why a call last failed, which is the place to look if it never connects.
    pub fn last_error(&self) -> Option<&ConnectError> {
        self.calls.last_error.as_ref()
    }

    /// Has each of its workers give an [`Event::Ready`](crate::Event::Ready) with `token` when it has work.
    pub fn set_token(&mut self, token: u64) {
        self.token = Some(token);
        self.alarms.iter().for_each(|alarm| alarm.set_token(token));
        self.alarms[0].ring();
    }

    /// What has happened to its paths so far.
    pub fn stats(&self) -> LinkStats {
        self.switch.counters.read()
    }

    /// Gives the same as [`Self::stats`] on any thread.
    pub fn stats_reader(&self) -> Reader<LinkStats> {
        Reader::new(self.switch.counters.clone())
    }
}

fn new_session(worker: &Worker) -> Result<[u64; 2], Error> {
    Ok([worker.device().random()?, worker.device().random()?].map(u64::from_ne_bytes))
}

// Without this the worker's borrow would end at the link's last use.
impl<S: Message, R: Message> Drop for Link<'_, S, R> {
    fn drop(&mut self) {
        self.alarms.iter().for_each(Alarm::stop);
    }
}

impl<S: Message, R: Message> Waitable for Link<'_, S, R> {}

impl<S: Message, R: Message> Source for Link<'_, S, R> {
    fn status(&self) -> Status {
        let switch = &self.switch;
        let has_work = self.alarms[0].is_ringing()
            || self.calls.has_work()
            || switch.legs.iter().any(Leg::has_news);
        Status::of(
            has_work || switch.has_input() || switch.has_peer_restarted || self.has_news.take(),
            self.is_polled(),
        )
    }

    fn wakers(&self) -> &Wakers {
        self.alarms[0].wakers()
    }

    fn workers(&self) -> &[Rc<WorkerState>] {
        &self.workers
    }
}

impl<S: Message, R: Message> fmt::Debug for Link<'_, S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Link")
            .field("paths", &self.paths())
            .field("unacknowledged", &self.unacknowledged())
            .finish_non_exhaustive()
    }
}
