//! Two hosts with two cards each, and a resumable link between them whose every message is checked.

use std::time::Duration;

use bluebell::Worker;
use bluebell::connect::ConnectOptions;
use bluebell::mailbox::MailboxError;
use bluebell::resumable::{Link, LinkOptions};
use bluebell::sim::{Card, CardOptions, Chaos, Simulator};
use fastrand::Rng;

pub type Words = [u64; 4];

pub fn words(number: u64) -> Words {
    [number, !number, number.wrapping_mul(0x9e37_79b9_7f4a_7c15), 7]
}

/// The near host has the first two cards.
pub struct Rails {
    pub sim: Simulator,
    pub cards: [Card; 4],
    pub workers: [Worker; 4],
}

impl Rails {
    pub fn new(seed: u64) -> Self {
        let sim = Simulator::stepped(seed);
        let cards = [(); 4].map(|()| sim.add_card(&CardOptions::new()).unwrap());
        let workers = cards.each_ref().map(|card| card.open().unwrap().worker().unwrap());
        Self { sim, cards, workers }
    }

    pub fn brisk<'w>() -> ConnectOptions<'w> {
        ConnectOptions::new()
            .keepalive(Some(Duration::from_millis(2)))
            .timeout(Duration::from_millis(20))
    }

    /// The near end, which dials, and the far one.
    pub fn link<'w>(
        &'w self,
        options: &LinkOptions,
        connect: &ConnectOptions<'w>,
    ) -> [Link<'w, Words>; 2] {
        let [mut near, mut far] =
            [0, 2].map(|card| Link::new(&self.workers[card], options).unwrap());
        for rail in 0..2 {
            let address = far.listen(&self.workers[2 + rail], "127.0.0.1:0", connect).unwrap();
            near.dial(&self.workers[rail], address, connect).unwrap();
        }
        [near, far]
    }
}

pub struct Traffic<'w> {
    rails: &'w Rails,
    pub ends: [Link<'w, Words>; 2],
    pub sent: [u64; 2],
    pub received: [u64; 2],
    /// Each end sends this many.
    pub total: u64,
    random: Rng,
}

impl<'w> Traffic<'w> {
    pub fn new(rails: &'w Rails, ends: [Link<'w, Words>; 2], total: u64, seed: u64) -> Self {
        Self { rails, ends, sent: [0; 2], received: [0; 2], total, random: Rng::with_seed(seed) }
    }

    /// Each end sends and receives a few, and the clock moves on.
    pub fn turn(&mut self) {
        for (index, end) in self.ends.iter_mut().enumerate() {
            for _ in 0..self.random.u64(..48).min(self.total - self.sent[index]) {
                match end.try_send(&words(self.sent[index])) {
                    Ok(()) => self.sent[index] += 1,
                    Err(MailboxError::Full) => break,
                    Err(error) => panic!("end {index} of a link could not send: {error}"),
                }
            }
            assert!(end.unacknowledged() <= end.capacity());
            for _ in 0..self.random.u64(1..64) {
                let Some(message) = end.try_recv().unwrap() else { break };
                assert_eq!(message, words(self.received[index]), "at end {index} of a link");
                self.received[index] += 1;
            }
        }
        self.rails.sim.advance(Duration::from_micros(self.random.u64(2..60)));
    }

    /// Now and then breaks or mends something, and more often while the link has no path.
    pub fn meddle(&mut self) {
        let is_down = self.ends[0].paths() < 2;
        if self.random.u32(..if is_down { 40 } else { 60 }) != 0 {
            return;
        }
        let card = &self.rails.cards[self.random.usize(..4)];
        match self.random.u8(..if is_down { 12 } else { 4 }) {
            0 => card.set_port_active(false),
            1 => card.set_link_cut(1, true).unwrap(),
            2 => card.fail_work(self.random.u64(..8), bluebell::sim::Syndrome::RetriesExceeded),
            3 => self.rails.sim.set_chaos(if self.random.bool() {
                Chaos::all()
            } else {
                Chaos::empty()
            }),
            _ => {
                card.set_port_active(true);
                card.set_link_cut(1, false).unwrap();
            }
        }
    }
}
