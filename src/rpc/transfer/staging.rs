//! The registered memory that large payloads are copied through, and how long it is kept.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::time::Duration;

use super::budget::{Account, Budget};
use crate::connect::Link;
use crate::{Buffer, Instant, os};

const MEBIBYTE: usize = 1 << 20;

/// How often a connection that has memory of the budget's looks at whether it still should.
const REVIEW_PERIOD: Duration = Duration::from_millis(100);
/// Spares go back after so many reviews without a use.
const IDLE_REVIEWS: u8 = 10;
/// What a connection may keep spare for its pulls, besides its quarantine's worth.
const SPARE_FOR_PULLS: usize = 2 * MEBIBYTE;

pub(in crate::rpc) struct Staging {
    pub account: Account,
    /// Oldest first. They are kept because registering costs a system call.
    spares: VecDeque<Buffer>,
    spare_bytes: usize,
    most_spare: usize,
    /// The least that the kernel has refused to pin, which is not asked for again until the next review.
    refused: usize,
    idle_reviews: u8,
    next_review: Instant,
    /// Whether the budget is never exceeded: it is a server's, and the peer can do with pieces.
    keeps_to_budget: bool,
}

impl Staging {
    pub fn new(link: &Link, quarantine: usize) -> Self {
        let budget = Arc::<Budget>::default();
        budget.default_for(link.domain().device());
        Self {
            account: Account::new(budget),
            spares: VecDeque::new(),
            spare_bytes: 0,
            most_spare: quarantine.saturating_add(SPARE_FOR_PULLS),
            refused: usize::MAX,
            idle_reviews: 0,
            next_review: Instant::MAX,
            keeps_to_budget: false,
        }
    }

    /// Counts what it has against a server's budget from now on.
    pub fn join(&mut self, budget: &Arc<Budget>, peer_has_pieces: bool) {
        self.account.move_to(budget);
        self.keeps_to_budget = peer_has_pieces;
    }

    /// A buffer of `len` bytes. Unless the link needs windows, the peer can read it under its own key.
    pub fn take(&mut self, link: &Link, len: usize) -> Option<Buffer> {
        self.idle_reviews = 0;
        let size = size_class(len);
        let mut buffer = match self.spares.iter().rposition(|spare| spare.capacity() == size) {
            Some(found) => {
                self.spare_bytes -= size;
                self.spares.remove(found)?
            }
            None => self.register(link, size)?,
        };
        buffer.set_len(len).ok()?;
        Some(buffer)
    }

    fn register(&mut self, link: &Link, size: usize) -> Option<Buffer> {
        if self.keeps_to_budget && size > self.account.budget().limit() {
            return None;
        }
        while !self.account.can_pin(size) && self.drop_oldest() {}
        let is_allowed =
            size < self.refused && (!self.keeps_to_budget || self.account.can_pin(size));
        let register = || link.domain().lone_buffer(size, !link.needs_windows()).ok();
        let buffer = is_allowed.then(register).and_then(|buffer| {
            buffer.or_else(|| {
                // The spares may be what uses up the locked-memory limit.
                self.refused = size;
                (!self.spares.is_empty()).then(|| self.trim(0)).and_then(|()| register())
            })
        });
        match buffer {
            Some(_) => self.account.pin(size),
            None => self.account.report_shortage(),
        }
        buffer
    }

    /// Takes back a buffer that neither the device nor the peer will use any more.
    pub fn put(&mut self, buffer: Buffer) {
        (self.refused, self.idle_reviews) = (usize::MAX, 0);
        self.spare_bytes += buffer.capacity();
        self.spares.push_back(buffer);
        let is_needed = self.account.take_shortage() || !self.account.can_pin(0);
        self.trim(if is_needed { 0 } else { self.most_spare });
    }

    /// Has the kernel asked again, whatever it has refused before.
    pub fn forget_refusal(&mut self) {
        self.refused = usize::MAX;
    }

    fn trim(&mut self, bytes: usize) {
        while self.spare_bytes > bytes && self.drop_oldest() {}
    }

    fn drop_oldest(&mut self) -> bool {
        let size = self.spares.pop_front().map_or(0, |spare| spare.capacity());
        self.spare_bytes -= size;
        self.account.unpin(size);
        size > 0
    }

    #[inline]
    pub fn next_review(&self) -> Instant {
        self.next_review
    }

    /// Sets a time for the next review, if there is anything to review and none has been set.
    #[inline]
    pub fn plan_review(&mut self, link: &Link) {
        let has_any = self.spare_bytes > 0 || self.account.holds_any() || self.refused < usize::MAX;
        if has_any && self.next_review == Instant::MAX {
            self.next_review = link.worker().now() + REVIEW_PERIOD;
        }
    }

    /// Gives back what is idle or wanted elsewhere, and says whether the budget has more room now.
    pub fn review(&mut self) -> bool {
        (self.next_review, self.refused) = (Instant::MAX, usize::MAX);
        self.idle_reviews = self.idle_reviews.saturating_add(1);
        if self.account.take_shortage() || self.idle_reviews >= IDLE_REVIEWS {
            self.trim(0);
        }
        self.account.write_off_if_stuck()
    }

    /// For a connection that has ended, and has dropped the buffers that it took.
    pub fn clear(&mut self) {
        self.trim(0);
        self.account.clear();
        (self.next_review, self.refused) = (Instant::MAX, usize::MAX);
    }
}

/// Few enough sizes that a spare usually fits, and none that wastes much of a large payload's memory.
pub(super) fn size_class(len: usize) -> usize {
    if len <= MEBIBYTE {
        len.next_power_of_two().max(os::page_size())
    } else {
        len.next_multiple_of(MEBIBYTE)
    }
}
