//! The task by which a worker looks after a connection, whether or not the program touches it.

use super::Disconnected;
use super::close::Close;
use super::control::Control;
use super::keepalive::Keepalive;
use crate::queue::WorkQueues;
use crate::stats::trace;
use crate::worker::{Task, TaskHandle};
use crate::{Cause, Inline, Instant, PostError, RemoteSpan, op};
use alloc::rc::Rc;
use bluebell_layouts::handshake::Farewell;
use core::cell::Cell;
use core::time::Duration;

/// The peer's ready record raises no event, so it is looked for: often at first, and then less so.
const HANDSHAKE_PERIODS: (Duration, Duration) =
    (Duration::from_micros(200), Duration::from_millis(8));

/// A WRITE of a word or an immediate, which a protocol leaves for the worker to post.
#[derive(Clone, Copy)]
pub(crate) enum SmallWrite {
    Word(RemoteSpan, [u8; 8]),
    Immediate(RemoteSpan, u32),
}

/// The times that matter while the handshake lasts.
#[derive(Clone, Copy)]
struct Handshake {
    since: Instant,
    /// From then on it has to be polled whatever happens.
    until: Instant,
    next_beat: Instant,
}

pub(super) struct Watch {
    pub task: TaskHandle,
    pub queues: Rc<WorkQueues>,
    pub control: Control,
    pub keepalive: Keepalive,
    pub epoch: Cell<u64>,
    /// The messages consumed when a receive last found nothing.
    pub received: Cell<u64>,
    handshake: Cell<Option<Handshake>>,
    /// How many messages the peer sent before it closed.
    peer_sent: Cell<Option<u64>>,
    /// Whether its protocol has all that it needs from the peer, and owes it nothing.
    pub is_finished: Cell<bool>,
    end: Cell<Option<Disconnected>>,
    close: Cell<Close>,
    pub has_news_of_close: Cell<bool>,
    deferred: Cell<Option<SmallWrite>>,
}

impl Watch {
    pub fn new(
        task: TaskHandle,
        queues: Rc<WorkQueues>,
        control: Control,
        keepalive: Keepalive,
    ) -> Rc<Self> {
        let (epoch, received, handshake, peer_sent, end, deferred) = Default::default();
        let close = Cell::new(Close::Open);
        let watch = Rc::new(Self {
            task,
            queues,
            control,
            keepalive,
            epoch,
            received,
            handshake,
            peer_sent,
            end,
            close,
            is_finished: Cell::new(false),
            has_news_of_close: Cell::new(false),
            deferred,
        });
        watch.task.bind(&watch);
        watch
    }

    /// Announces the connection whenever its handshake can go on, and in any case from `until`.
    pub fn await_ready(&self, until: Instant) {
        let since = self.task.worker().now();
        let next_beat = since + self.keepalive.period();
        self.handshake.set(Some(Handshake { since, until, next_beat }));
        self.task.set_timer(Some(Instant::default()));
    }

    pub fn can_handshake_go_on(&self, now: Instant) -> bool {
        let is_late = self.handshake.get().is_none_or(|handshake| now >= handshake.until);
        is_late || self.control.ready().is_some() || !self.is_quiet()
    }

    pub fn start_keepalives(&self) {
        self.handshake.set(None);
        self.task.set_timer(Some(self.task.worker().now() + self.keepalive.period()));
    }

    /// Whether there is nothing to report. Every end fails the queue pair, so that covers them.
    #[inline(always)]
    pub fn is_quiet(&self) -> bool {
        !self.control.has_farewell() && !self.queues.has_failed()
    }

    pub fn peer_sent(&self) -> Option<u64> {
        self.peer_sent.get()
    }

    /// Why the connection has ended, if it has. Unsignaled work that fails shows only on the send
    /// queue, which a protocol need never poll, so its CQEs are taken in first.
    #[inline]
    pub fn check(&self) -> Result<(), Disconnected> {
        self.queues.send.reap();
        if self.is_quiet() { Ok(()) } else { self.end().map_or(Ok(()), Err) }
    }

    /// Why the connection has ended, if it has. The first answer stands.
    #[cold]
    pub fn end(&self) -> Option<Disconnected> {
        if self.end.get().is_some() {
            return self.end.get();
        }
        let farewell = self.control.farewell(self.epoch.get());
        let says = |flag| farewell.filter(|farewell| farewell.flags & flag != 0);
        if let Some(closed) = says(Farewell::CLOSED)
            && self.peer_sent.replace(Some(closed.sent)).is_none()
        {
            trace!(
                info,
                queue_pair = self.queues.number(),
                epoch = self.epoch.get(),
                "the peer has closed"
            );
            self.queues.readiness.announce();
        }
        let is_gone = says(Farewell::GONE).is_some();
        if is_gone {
            // A failure that came first is the better answer.
            self.queues.reap();
        }
        match self.queues.failure().map(|failure| (failure, failure.cause())) {
            Some((_, Cause::Aborted)) => self.stop(Disconnected::Aborted),
            None | Some((_, Cause::RetriesExceeded)) if is_gone => {
                self.lose_peer(Disconnected::PeerAborted);
            }
            Some((failure, Cause::RetriesExceeded)) => {
                self.lose_peer(Disconnected::Failed(failure))
            }
            Some((failure, _)) => self.stop(Disconnected::Failed(failure)),
            None => {}
        }
        self.end.get()
    }

    /// A peer that has closed is free to leave.
    fn lose_peer(&self, reason: Disconnected) {
        self.stop(if self.peer_sent.get().is_some() { Disconnected::Closed } else { reason });
    }

    /// Ends the connection, which flushes its work.
    pub fn stop(&self, reason: Disconnected) {
        if self.end.get().is_none() {
            let is_free_to_leave = self.is_finished.get() && reason != Disconnected::Aborted;
            let reason = if is_free_to_leave { Disconnected::Closed } else { reason };
            self.end.set(Some(reason));
            trace!(info, queue_pair = self.queues.number(), epoch = self.epoch.get(), %reason, "disconnected");
            self.task.worker().stop_pulse(self.keepalive.mutual_period(), self.task.key());
            // The queue pair is marked as failed even if the device refuses to stop it.
            let _ = self.queues.abort();
        }
    }

    pub fn close(&self) -> Close {
        self.close.get()
    }

    /// Begins to close after `sent` messages, unless it has begun, and says whether that is over. The
    /// worker carries it on from here.
    pub fn poll_close(&self, sent: u64) -> Result<bool, Disconnected> {
        if self.close.get() == Close::Open {
            self.close.set(Close::Begun { sent });
        }
        while self.close.get().is_under_way() {
            let close = self.close.get();
            let next = close.next(&self.control, &self.queues, self.epoch.get());
            self.close.set(match (next, self.check(), close.delivered()) {
                (Some(next), ..) => next,
                (None, Err(_), Some(sent)) => Close::Done { sent },
                (None, Err(end), None) => return Err(end),
                // The check may have taken in the very CQE that the step lacked.
                (None, Ok(()), _) => {
                    match close.next(&self.control, &self.queues, self.epoch.get()) {
                        Some(next) => next,
                        None => {
                            self.run_at_next_completion();
                            return Ok(false);
                        }
                    }
                }
            });
        }
        Ok(true)
    }

    pub fn defer(&self, write: SmallWrite) {
        self.deferred.set(Some(write));
        self.task.mark_due();
    }

    #[inline(always)]
    pub fn cancel_deferred(&self) -> bool {
        self.deferred.get().is_some() && self.deferred.take().is_some()
    }

    fn post_deferred(&self) {
        let send = &self.queues.send;
        let posted = match self.deferred.get() {
            None => return,
            Some(SmallWrite::Word(to, word)) => send.post_control(op::write(Inline(&word), to)),
            Some(SmallWrite::Immediate(to, value)) => {
                send.post_control(op::write((), to).immediate(value))
            }
        };
        match posted {
            Err(PostError::Full) => self.run_at_next_completion(),
            _ => self.deferred.set(None),
        }
    }

    fn run_at_next_completion(&self) {
        self.queues.readiness.set_task(Some(self.task.key()));
        self.queues.send.notify_on_completion();
    }

    fn on_handshake_timer(&self, mut handshake: Handshake, now: Instant) {
        if self.can_handshake_go_on(now) {
            self.queues.readiness.announce();
        }
        // A responder that has answered expects beats, however late this end is polled.
        if now >= handshake.next_beat && self.control.ready().is_some() {
            handshake.next_beat = now + self.keepalive.period();
            self.handshake.set(Some(handshake));
            self.keepalive.beat(&self.control, &self.queues);
        }
        let (shortest, longest) = HANDSHAKE_PERIODS;
        let next = now + ((now - handshake.since) / 8).clamp(shortest, longest);
        let times = [next, handshake.until, handshake.next_beat];
        self.task.set_timer(times.into_iter().filter(|&time| time > now).min());
    }
}

impl Task for Watch {
    fn run(&self) {
        self.queues.readiness.set_task(None);
        self.post_deferred();
        if self.close.get().is_under_way() && self.poll_close(0) != Ok(false) {
            self.has_news_of_close.set(true);
            self.queues.readiness.announce();
        }
    }

    fn on_timer(&self, now: Instant) {
        if let Some(handshake) = self.handshake.get() {
            return self.on_handshake_timer(handshake, now);
        }
        // A keepalive that failed shows only once its completion has been taken in.
        self.queues.reap();
        if !self.is_quiet() && self.end().is_some() {
            // After the end the timer is set only for the wait for a closed peer's last messages.
            if self.peer_sent.get().is_some_and(|sent| self.received.get() < sent) {
                self.queues.readiness.announce();
            }
            return;
        }
        let messages = self.received.get() + self.queues.receive.received();
        match self.keepalive.listen(&self.control, messages) {
            Ok(()) => self.keepalive.beat(&self.control, &self.queues),
            Err(timeout) => self.lose_peer(Disconnected::Silent { timeout }),
        }
        self.run();
        self.task.set_timer(Some(now + self.keepalive.period()));
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.queues.readiness.set_task(None);
    }
}
