//! One run: links between two hosts, random steps on them, and what must hold once all is quiet.

use crate::host::{BUFFERS, Host, pattern};
use crate::model::{Effect, Op, Sends};
use crate::work::{Dice, Poster, Via};
use bluebell::route::RouteOptions;
use bluebell::sim::{Chaos, Simulator};
use bluebell::{Event, PostError, QueueOptions, QueuePair};
use std::collections::BTreeMap;
use std::time::Duration;

/// End `n` is on host `n % 2`, and its peer is end `n ^ 1`.
const ENDS: usize = 4;
const STEPS: usize = 300;

#[derive(Clone, Copy, PartialEq)]
pub enum Polling {
    AtRandom,
    WhenNamed,
}

struct End<'h> {
    queue: QueuePair<'h>,
    sends: Sends,
    arrived: Vec<u32>,
    /// Whether the run has given its link a reason to fail.
    is_harmed: bool,
}

struct World<'h> {
    sim: &'h Simulator,
    hosts: &'h [Host; 2],
    options: [QueueOptions<'h>; 2],
    shares_receives: [bool; 2],
    ends: BTreeMap<usize, End<'h>>,
    /// The ids and buffers of each receive queue. A shared one is at the place of its first end.
    receives: [BTreeMap<u64, *const u8>; ENDS],
    dice: Dice,
    polling: Polling,
    signal_period: u8,
    has_dead_card: bool,
}

pub fn run(seed: u64, polling: Polling) {
    let mut dice = Dice { rng: fastrand::Rng::with_seed(seed), next_id: 0, next_offset: 0 };
    let chaos = if dice.rng.bool() { Chaos::all() } else { Chaos::empty() };
    let sim = &Simulator::builder().stepped().seed(seed).chaos(chaos).build();
    let hosts = &[Host::new(sim), Host::new(sim)];
    let shares_receives = [dice.one_in(3), dice.one_in(3)];
    let mut world = World {
        sim,
        hosts,
        options: [0, 1].map(|side| options(&hosts[side], shares_receives[side], &mut dice)),
        shares_receives,
        ends: BTreeMap::new(),
        receives: Default::default(),
        signal_period: dice.rng.choice([0, 1, 3, 10]).unwrap(),
        dice,
        polling,
        has_dead_card: false,
    };
    (0..ENDS).step_by(2).for_each(|end| world.link(end));
    (0..STEPS).for_each(|_| world.step());
    world.finish();
    sim.settle();
    for host in hosts {
        host.reclaim();
        assert_eq!(std::iter::from_fn(|| host.take()).count(), BUFFERS);
    }
    assert_eq!(sim.take_findings(), []);
}

fn options<'h>(host: &'h Host, shares_receives: bool, dice: &mut Dice) -> QueueOptions<'h> {
    let depth = dice.rng.usize(1..=9);
    let mut options = QueueOptions::new()
        .send_depth(dice.rng.usize(1..=9))
        .receive_depth(depth)
        .max_inline(dice.rng.choice([0, 60, 128, 220]).unwrap())
        .auto_fence(dice.one_in(4))
        .route(RouteOptions::new().ack_timeout(Duration::from_micros(200)).retries(1));
    if shares_receives {
        let queue = host.worker.shared_receive_queue(&host.domain, depth, 1).unwrap();
        options = options.shared_receive_queue(&queue);
    }
    if dice.rng.bool() {
        let capacity = (options.completions_needed() * ENDS / 2).max(depth);
        options = options.completion_queue(&host.worker.completion_queue(capacity).unwrap());
    }
    options
}

impl<'h> World<'h> {
    fn end(&mut self, end: usize) -> &mut End<'h> {
        self.ends.get_mut(&end).unwrap()
    }

    fn receives(&mut self, end: usize) -> &mut BTreeMap<u64, *const u8> {
        &mut self.receives[if self.shares_receives[end % 2] { end % 2 } else { end }]
    }

    fn live_ends(&self) -> Vec<usize> {
        self.ends.keys().copied().collect()
    }

    fn link(&mut self, end: usize) {
        for end in [end, end ^ 1] {
            let host = &self.hosts[end % 2];
            let mut queue = host.worker.queue_pair(&host.domain, &self.options[end % 2]).unwrap();
            queue.set_token(end as u64);
            let (sends, arrived) = Default::default();
            self.ends.insert(end, End { queue, sends, arrived, is_harmed: false });
        }
        for end in [end, end ^ 1] {
            let address = self.end(end ^ 1).queue.address();
            self.end(end).queue.connect(&address).unwrap();
        }
    }

    fn harm(&mut self, end: usize) {
        self.ends.range_mut(end & !1..=end | 1).for_each(|(_, end)| end.is_harmed = true);
    }

    fn drop_end(&mut self, end: usize) {
        self.harm(end);
        let Some(End { sends, .. }) = self.ends.remove(&end) else { return };
        let mut held = sends.outstanding.iter().filter(|op| op.buffer.is_some()).count();
        if !self.shares_receives[end % 2] {
            held += std::mem::take(self.receives(end)).len();
        }
        assert_eq!(self.hosts[end % 2].reclaim(), held);
    }

    fn step(&mut self) {
        let end = self.dice.rng.usize(..ENDS);
        let is_over = self.ends.get(&end).is_none_or(|end| end.is_harmed);
        if is_over && !self.has_dead_card && self.dice.one_in(12) {
            self.drop_end(end);
            self.drop_end(end ^ 1);
            return self.link(end);
        }
        if !self.ends.contains_key(&end) {
            return;
        }
        let at_random = self.polling == Polling::AtRandom;
        match self.dice.rng.u8(..100) {
            0..40 => _ = self.post(end, false),
            40..45 => self.flush(end),
            45..55 => _ = self.post_recv(end),
            55..67 if at_random => _ = self.poll_send(end),
            67..75 if at_random => _ = self.poll_recv(end),
            55..80 => _ = self.serve_event(end % 2),
            80..94 => (0..self.dice.rng.u8(1..8)).for_each(|_| _ = self.sim.step()),
            94..96 => self.sim.settle(),
            96 => self.come_to_rest(),
            _ => self.break_something(end),
        }
    }

    fn break_something(&mut self, end: usize) {
        self.harm(end);
        match self.dice.rng.u8(..25) {
            0..10 => _ = self.post(end, true),
            10..18 => self.end(end).queue.abort().unwrap(),
            18..24 => self.drop_end(end),
            _ => {
                self.hosts[end % 2].card.kill();
                self.has_dead_card = true;
                (0..ENDS).for_each(|end| self.harm(end));
            }
        }
    }

    fn post(&mut self, end: usize, bad_key: bool) -> Result<(), PostError> {
        let (way, effect) = (self.dice.rng.u8(..8), self.dice.effect());
        let End { queue, sends, .. } = self.ends.get_mut(&end).unwrap();
        let (host, peer) = (&self.hosts[end % 2], &self.hosts[1 - end % 2]);
        let (dice, signal_period) = (&mut self.dice, self.signal_period);
        let max_inline = queue.limits().max_inline;
        let mut poster = Poster { dice, sends, host, peer, max_inline, signal_period, bad_key };
        let result = match way {
            0 => queue.batch(|batch| poster.batch(batch)),
            1 => queue.merging_batch(|batch| poster.batch(batch)),
            2 => poster.post(Via::Chain(queue), effect),
            _ => poster.post(Via::Post(queue), effect),
        };
        result.inspect_err(|&error| self.refused(end, error))
    }

    fn refused(&mut self, end: usize, error: PostError) {
        match error {
            PostError::Full => self.end(end).sends.awaits_room = true,
            _ => assert!(error == PostError::Failed && self.end(end).is_harmed, "{error:?}"),
        }
    }

    fn flush(&mut self, end: usize) {
        let id = self.dice.id();
        let End { queue, sends, .. } = self.end(end);
        match queue.flush(id) {
            Ok(ticket) => {
                sends.posted(Op { ticket: Some(ticket), id: Some(id), ..Op::default() });
                sends.newest_is_flush = true;
            }
            Err(PostError::Full) if !sends.newest_is_flush => panic!("one flush always fits"),
            Err(error) => self.refused(end, error),
        }
    }

    fn post_recv(&mut self, end: usize) -> bool {
        let (id, host) = (self.dice.id(), &self.hosts[end % 2]);
        let is_full = self.receives(end).len() == self.end(end).queue.limits().receive_depth;
        let buffer = host.take().unwrap();
        let address = buffer.as_ptr();
        if let Err(rejected) = self.end(end).queue.post_recv(buffer, id) {
            assert!(if rejected.error == PostError::Full {
                is_full
            } else {
                self.end(end).is_harmed
            });
            host.give_back(rejected.payload);
            return false;
        }
        assert!(!is_full);
        self.receives(end).insert(id, address);
        true
    }

    fn poll_send(&mut self, end: usize) -> bool {
        let (host, peer) = (&self.hosts[end % 2], &self.hosts[1 - end % 2]);
        let End { queue, sends, is_harmed, .. } = self.end(end);
        let Some(completion) = queue.poll_send() else { return false };
        assert!(completion.result().is_ok() || *is_harmed, "{completion:?}");
        sends.completed(completion, host, peer);
        true
    }

    fn poll_recv(&mut self, end: usize) -> bool {
        let Some(received) = self.end(end).queue.poll_recv() else { return false };
        let (id, result, immediate) = (received.id(), received.result(), received.immediate());
        let is_oldest = self.receives(end).keys().next() == Some(&id);
        assert!(is_oldest || self.shares_receives[end % 2], "receive {id} is out of order");
        assert!(result.is_ok() || self.end(end).is_harmed, "{received:?}");
        let buffer = received.into_buffer().unwrap();
        assert_eq!(self.receives(end).remove(&id), Some(buffer.as_ptr()));
        if result.is_ok() {
            let at = immediate.unwrap() as usize;
            assert_eq!(*buffer, pattern(&(at..at + buffer.len())));
            self.end(end).arrived.extend(immediate);
        }
        self.hosts[end % 2].give_back(buffer);
        true
    }

    fn drain(&mut self, end: usize) -> bool {
        let mut polls = [Self::poll_send, Self::poll_recv];
        self.dice.rng.shuffle(&mut polls);
        polls.map(|poll| (0..).take_while(|_| poll(self, end)).count()) != [0, 0]
    }

    fn serve_event(&mut self, side: usize) -> bool {
        let event = self.hosts[side].worker.poll();
        if let Some(Event::Ready(end)) = event {
            self.end(end as usize).sends.awaits_room = false;
            self.drain(end as usize);
        }
        event.is_some()
    }

    /// Runs until nothing has happened for longer than any timeout, and checks what is left.
    fn come_to_rest(&mut self) {
        let (mut turns, mut quiet_turns) = (0, 0);
        while quiet_turns < 3 {
            turns += 1;
            assert!(turns < 1000, "the worker never stops naming a queue pair");
            let mut is_busy = self.serve_event(0) | self.serve_event(1);
            for end in self.live_ends() {
                is_busy |= self.polling == Polling::AtRandom && self.drain(end);
                is_busy |= self.post_recv(end);
            }
            quiet_turns = if is_busy { 0 } else { quiet_turns + 1 };
            if !is_busy {
                self.sim.advance(Duration::from_millis(2));
            }
        }
        for end in self.live_ends() {
            let End { queue, sends, arrived, .. } = &self.ends[&end];
            let has_failed = queue.failure().is_some();
            let is_owed = |op: &&Op| has_failed || op.id.is_some();
            assert_eq!(sends.outstanding.iter().find(is_owed).map(|op| format!("{op:?}")), None);
            assert!(!sends.awaits_room || self.polling == Polling::AtRandom, "room was not news");
            if let Some(End { sends, .. }) = self.ends.get(&(end ^ 1)) {
                assert!(sends.messages.starts_with(arrived), "a message is lost or repeated");
                assert!(arrived.len() >= sends.acknowledged_messages, "a SEND did not land");
            }
            assert!(!has_failed || self.shares_receives[end % 2] || self.receives(end).is_empty());
            assert!(!self.drain(end), "a completion was not named");
            self.check_room(end);
        }
    }

    /// A queue at rest takes its largest unit of work.
    fn check_room(&mut self, end: usize) {
        let End { queue, sends, .. } = self.ends.get_mut(&end).unwrap();
        let (dice, host, peer) = (&mut self.dice, &self.hosts[end % 2], &self.hosts[1 - end % 2]);
        let mut poster =
            Poster { dice, sends, host, peer, max_inline: 0, signal_period: 0, bad_key: false };
        assert_ne!(poster.post(Via::Chain(queue), Effect::Write), Err(PostError::Full));
    }

    fn finish(mut self) {
        self.come_to_rest();
        self.live_ends().into_iter().for_each(|end| self.flush(end));
        self.come_to_rest();
    }
}
