//! Putting a group's datagrams in order, and finding which are missing. Anyone can send one.

use core::ops::Range;

use bluebell_layouts::Layout;
use bluebell_layouts::broadcast::{DatagramHead, kind};

use super::history::History;
use super::stats::SubscriberCounters;
use crate::Error;

/// The most messages that are kept while an earlier one is recovered, and the most bytes of them.
const WINDOW: (usize, usize) = (4096, 4 << 20);

pub(super) struct Sequence {
    session: u64,
    longest: usize,
    pub held: History,
    /// Messages before this one have been published.
    known: u64,
    /// Those before this one have come, or have been asked for.
    covered: u64,
}

impl Sequence {
    pub fn new(session: u64, longest: usize) -> Result<Self, Error> {
        let held = History::new((WINDOW.1 / longest.max(1)).clamp(1, WINDOW.0), longest)?;
        Ok(Self { session, longest, held, known: 0, covered: 0 })
    }

    /// Keeps a datagram's message if it is news to one who needs `next`. `fits` judges a tag and a length.
    pub fn admit(
        &mut self,
        datagram: &[u8],
        next: u64,
        fits: impl Fn(u16, usize) -> bool,
        counters: &SubscriberCounters,
    ) {
        let Some((head, body)) = DatagramHead::split_from(datagram) else {
            let is_ours = datagram.starts_with(self.session.bytes());
            return if is_ours { &counters.truncated } else { &counters.foreign }.add(1);
        };
        let (number, is_whole) = (head.number, head.len as usize == body.len());
        match head.kind {
            _ if head.session != self.session => counters.foreign.add(1),
            kind::LATEST if is_whole => self.learn(number),
            kind::MESSAGE
                if is_whole && body.len() <= self.longest && fits(head.tag, body.len()) =>
            {
                if number < next || self.held.get(number).is_some() {
                    return counters.duplicates.add(1);
                }
                if number - next < self.held.capacity() {
                    counters.reordered.add((number < self.known).into());
                    self.held.put(number, head.tag, body);
                } else {
                    counters.overruns.add(1);
                }
                self.learn(number.saturating_add(1));
            }
            _ => counters.truncated.add(1),
        }
    }

    pub fn learn(&mut self, published: u64) {
        self.known = self.known.max(published);
    }

    /// The publisher says that there are fewer than a datagram claimed.
    pub fn correct(&mut self, published: u64) {
        (self.known, self.covered) = (published, self.covered.min(published));
    }

    /// The first messages from `next` on that have neither come nor been asked for.
    pub fn missing(&mut self, next: u64) -> Option<Range<u64>> {
        self.covered = self.covered.max(next);
        while self.covered < self.known && self.held.get(self.covered).is_some() {
            self.covered += 1;
        }
        (self.covered < self.known)
            .then(|| self.covered..self.first_held(self.covered..self.known, next))
    }

    pub fn asked(&mut self, until: u64) {
        self.covered = until;
    }

    /// The first of `numbers` that is held by one who needs `next`, or their end.
    pub fn first_held(&self, numbers: Range<u64>, next: u64) -> u64 {
        let mut within = numbers.start..numbers.end.min(next.saturating_add(self.held.capacity()));
        within.find(|&number| self.held.get(number).is_some()).unwrap_or(numbers.end)
    }
}
