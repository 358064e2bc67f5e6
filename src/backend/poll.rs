//! A send queue's completions: a fast path for the next one in order, and the taking in of any other.
#![allow(unsafe_code)]

use super::completion::{CqRing, Cqe, Ring, Side, WorkCompletion};
use super::details::Log;
use super::in_flight::InFlight;
use super::send::Sender;
use crate::work::unlikely;
use crate::{Completion, Ticket};
use alloc::rc::Rc;
use bluebell_mlx5::cqe::{Kind, QueueWord};
use core::cell::Cell;
use core::mem::MaybeUninit;

/// What the fast path of a poll found.
pub(crate) enum Poll<T> {
    Empty,
    Done(T),
    /// The fast path does not apply. Verbs cannot look at a CQE without taking it, so there may be
    /// one for the caller to deliver.
    Other(Option<Cqe>),
}

/// Where to look for a send queue's next completion.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    /// In the mlx5 ring. Only on the direct path.
    Ring,
    /// In the verbs completion queue.
    Verbs,
    /// First among the CQEs that have been taken in.
    Backlog,
}

/// A send queue's link to its completion queue.
pub(super) struct SendCq {
    pub ring: Rc<CqRing>,
    next: Cell<Next>,
    /// What `next` is while nothing waits and nothing has failed.
    usual: Next,
    timestamps: Option<Rc<Log>>,
    qpn: u32,
    /// The same, as an mlx5 CQE carries it.
    queue_word: QueueWord,
    /// Whether the next CQE is news even if it gives the caller no completion, as after "full".
    wants_notice: Cell<bool>,
    /// Whether such a CQE has come since a wait last asked.
    has_notice: Cell<bool>,
}

impl SendCq {
    /// `positions` is the most that can be outstanding.
    pub fn new(ring: Rc<CqRing>, qpn: u32, queue_word: QueueWord, positions: usize) -> Self {
        let (wants_notice, has_notice) = Default::default();
        let usual = match ring.queue {
            Ring::Direct(_) => Next::Ring,
            Ring::Verbs(_) => Next::Verbs,
            Ring::Detailed(_) => Next::Backlog,
        };
        let (next, timestamps) =
            (Next::Backlog.into(), ring.detailed().map(|it| it.log(qpn, positions)));
        Self { ring, next, usual, timestamps, qpn, queue_word, wants_notice, has_notice }
    }

    pub fn notify_on_completion(&self) {
        self.wants_notice.set(true);
    }
}

/// The completions of a [`Sender`].
#[derive(Clone, Copy)]
pub(crate) struct Completions<'s> {
    cq: &'s SendCq,
    in_flight: &'s InFlight,
}

impl Sender {
    #[inline(always)]
    pub fn completions(&self) -> Completions<'_> {
        Completions { cq: &self.cq, in_flight: &self.in_flight }
    }
}

impl Completions<'_> {
    /// Fast path: takes the next CQE if it is the success of this queue's oldest signaled work, and
    /// the caller asked for it.
    #[inline(always)]
    pub fn poll(self) -> Poll<Completion> {
        let Self { cq, in_flight } = self;
        if cq.next.get() == Next::Ring {
            let Ring::Direct(ring) = &cq.ring.queue else {
                // SAFETY: `new` makes `Ring` usual only for a direct queue.
                unsafe { core::hint::unreachable_unchecked() }
            };
            if let Ok(entry) = ring.peek_expecting(Kind::REQUESTER, Kind::REQUESTER) {
                let Some(entry) = entry else { return Poll::Empty };
                let (cqe, mark) = (entry.cqe(), in_flight.oldest_mark());
                if cqe.queue.same_queue(cq.queue_word) && mark.is_awaited(cqe.wqe_counter.get()) {
                    entry.consume();
                    // SAFETY: no CQE is in the backlog, so this is the oldest mark's.
                    return Poll::Done(unsafe { in_flight.complete_awaited(mark) });
                }
            }
        }
        unlikely();
        if let Ring::Verbs(queue) = cq.ring.queue
            && cq.next.get() == Next::Verbs
        {
            let mut room = MaybeUninit::uninit();
            let Some(polled) = WorkCompletion::next(queue, &mut room) else { return Poll::Empty };
            let mark = in_flight.oldest_mark();
            if polled.is_success_of(cq.qpn) && mark.is_awaited(polled.decode(Side::Sends).counter) {
                // SAFETY: as above.
                return Poll::Done(unsafe { in_flight.complete_awaited(mark) });
            }
            return Poll::Other(Some(polled.decode_cold(Side::Sends)));
        }
        Poll::Other(None)
    }

    /// Takes in one of this queue's CQEs. `false` if it is a success that fits no signaled work.
    #[inline(always)]
    pub fn take_in(self, Cqe { qpn, counter, arrival }: Cqe) -> bool {
        debug_assert_eq!(qpn, self.cq.qpn);
        let is_expected = match arrival.failure {
            Some(failure) => {
                self.in_flight.failed(counter, failure);
                true
            }
            None => self.in_flight.succeeded(counter),
        };
        if self.in_flight.retire_unwanted() {
            self.bypass_ring();
        }
        is_expected
    }

    /// Whether a CQE that was taken in may have a completion for the caller.
    #[inline(always)]
    pub fn has_backlog(self) -> bool {
        self.in_flight.has_backlog()
    }

    /// Keeps polls off the fast path until the next call of [`Self::next_taken_in`].
    #[inline(always)]
    pub fn bypass_ring(self) {
        self.cq.next.set(Next::Backlog);
    }

    /// The next completion among the CQEs that were taken in. Once there are no more, polls take the
    /// fast path again unless the queue `has_failed`.
    #[inline(always)]
    pub fn next_taken_in(self, has_failed: bool) -> Option<Completion> {
        let Self { cq, in_flight } = self;
        let completion =
            in_flight.next_completion(|counter| cq.timestamps.as_ref()?.of_send(counter));
        cq.next.set(if in_flight.retire_unwanted() || has_failed {
            Next::Backlog
        } else {
            cq.usual
        });
        completion
    }

    /// For a failed queue: ends the work that succeeded with no completion to show for it.
    pub fn last(self) -> Option<Completion> {
        self.in_flight.last_completion()
    }

    /// Whether there is work that may have succeeded without a CQE, and no later work to show it.
    pub fn has_silent_tail(self) -> bool {
        self.in_flight.has_silent_tail()
    }

    /// Whether signaled work has succeeded, by the CQEs taken in so far.
    pub fn has_succeeded(self, ticket: Ticket) -> bool {
        self.in_flight.has_succeeded(ticket)
    }

    /// Makes the next CQE news, even if it gives the caller no completion.
    pub fn notify_on_next(self) {
        self.cq.notify_on_completion();
    }

    /// Whether that was asked for, and no CQE has come since.
    pub fn awaits_notice(self) -> bool {
        self.cq.wants_notice.get()
    }

    /// Whether [`notify_on_next`](Self::notify_on_next) was asked for since the last call.
    #[inline(always)]
    pub fn take_notice(self) -> bool {
        let is_wanted = self.cq.wants_notice.take();
        if is_wanted {
            self.cq.has_notice.set(true);
        }
        is_wanted
    }

    /// Whether a CQE has answered [`notify_on_next`](Self::notify_on_next). It says so once.
    pub fn take_news_of_notice(self) -> bool {
        self.cq.has_notice.take()
    }
}
