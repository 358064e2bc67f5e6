//! Going round the queues of a page, for those whose doorbell was overwritten before it was seen.

/// Records read in one step for each page, which bounds how long a step takes.
const BATCH: usize = 64;
/// The newest queues, which are read after every doorbell: during set-up, the lost ones are theirs.
const NEWEST: usize = 16;
/// Nanoseconds of rest for each queue of a round that found nothing: many times what it cost.
const REST: u64 = 16_000;

/// The queues that share a page, and those whose records are still to be read.
#[derive(Default)]
pub struct Sweep {
    queues: Vec<u32>,
    /// How many are left, and the place of the next.
    due: usize,
    cursor: usize,
    /// Records read since one had news, or since the last rest.
    fruitless: usize,
    rests_until: u64,
    are_newest_due: bool,
}

impl Sweep {
    pub fn queues(&self) -> &[u32] {
        &self.queues
    }

    pub fn join(&mut self, number: u32) {
        self.queues.push(number);
        self.restart();
    }

    pub fn leave(&mut self, number: u32) {
        self.queues.retain(|other| *other != number);
        self.restart();
    }

    fn restart(&mut self) {
        if self.due > 0 {
            self.start();
        }
    }

    /// Makes all of them due. It goes on from where it was, so that none waits for ever.
    pub fn start(&mut self) {
        (self.due, self.are_newest_due) = (self.queues.len(), self.queues.len() > BATCH);
    }

    pub fn cancel(&mut self) {
        self.due = 0;
    }

    /// The next few to read: the newest if they are due, or else more of the round unless it rests.
    pub fn next_batch(&mut self, now: u64) -> Vec<u32> {
        if std::mem::take(&mut self.are_newest_due) {
            return self.newest().into();
        }
        self.take(if now < self.rests_until { 0 } else { BATCH })
    }

    fn newest(&self) -> &[u32] {
        &self.queues[self.queues.len().saturating_sub(NEWEST)..]
    }

    /// Paces the reading of records that are costly to reach. If every doorbell cost a whole round,
    /// setting up many queues one by one would take quadratic time. Rounds that find doorbells
    /// follow each other at once.
    pub fn pace(&mut self, batch: &[u32], found_any: bool, now: u64) {
        if batch != self.newest() {
            self.fruitless = if found_any { 0 } else { self.fruitless + batch.len() };
        }
        if self.queues.len() > BATCH && self.fruitless >= self.queues.len() {
            (self.fruitless, self.rests_until) = (0, now + REST * self.queues.len() as u64);
        }
    }

    /// Takes up to `most` of those that are due.
    pub fn take(&mut self, most: usize) -> Vec<u32> {
        let count = self.due.min(most);
        self.due -= count;
        let next = |_| {
            self.cursor = self.cursor % self.queues.len() + 1;
            self.queues[self.cursor - 1]
        };
        (0..count).map(next).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_queue_gets_its_turn_however_often_doorbells_ring_and_queues_leave() {
        let mut sweep = Sweep::default();
        (0..10).for_each(|number| sweep.join(number));
        assert_eq!(sweep.take(4), []);
        let mut ring = || {
            sweep.start();
            sweep.take(4)
        };
        assert_eq!([ring(), ring(), ring()].concat(), [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 1]);
        sweep.leave(0);
        assert_eq!(sweep.take(usize::MAX), [3, 4, 5, 6, 7, 8, 9, 1, 2]);
        assert_eq!(sweep.take(4), []);
    }

    #[test]
    fn rounds_that_find_nothing_cost_the_same_however_many_queues_there_are() {
        // A doorbell every 100 µs for a second, and a step every microsecond.
        let records_read = |queues: u32, finds: bool| {
            let (mut sweep, mut read) = (Sweep::default(), 0);
            (0..queues).for_each(|number| sweep.join(number));
            for now in (0..1_000_000_000).step_by(1000) {
                if now % 100_000 == 0 {
                    sweep.start();
                }
                let batch = sweep.next_batch(now);
                sweep.pace(&batch, finds, now);
                read += batch.len();
            }
            read
        };
        for queues in [200, 4000] {
            assert!((200_000..230_000).contains(&records_read(queues, false)), "{queues}");
        }
        assert_eq!(records_read(200, true), (200 + NEWEST) * 10_000);
    }
}
