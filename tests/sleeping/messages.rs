//! Ends that send and receive messages: plain connections, mailboxes, and a fan-in.

use bluebell::connect::{Connection, Disconnected, Endpoint};
use bluebell::mailbox::{FanIn, Mailbox, MailboxError, MailboxOptions, PeerId, Records};
use bluebell::{Event, Instant, PostError, op};

use crate::world::{End, HUB, Placed, World};

const MAX_RECORD: usize = 240;

/// What the kinds of endpoint have in common. `false` is a full queue, or an empty one.
pub trait Pipe<'w>: Endpoint<'w> + 'w {
    fn options(world: &World) -> Self::Options;
    fn start(&mut self) {}
    fn put(&mut self, size: usize) -> Result<bool, Disconnected>;
    fn get(&mut self) -> Result<bool, Disconnected>;
    fn may_sleep(&mut self) -> bool;
}

fn went(outcome: Result<bool, MailboxError>) -> Result<bool, Disconnected> {
    outcome.or_else(|error| match error {
        MailboxError::Full => Ok(false),
        MailboxError::Disconnected(end) => Err(end),
        error => panic!("{error}"),
    })
}

impl<'w> Pipe<'w> for Connection<'w> {
    fn options(_: &World) {}

    fn start(&mut self) {
        while self.post_recv((), 0).is_ok() {}
    }

    fn put(&mut self, size: usize) -> Result<bool, Disconnected> {
        while self.poll_send().is_some() {}
        let work = op::send(());
        match self.post(if size.is_multiple_of(5) { work.signaled(0) } else { work }) {
            Ok(_) => Ok(true),
            Err(rejected) if rejected.error == PostError::Full => Ok(false),
            Err(_) => Err(self.status().unwrap_err()),
        }
    }

    fn get(&mut self) -> Result<bool, Disconnected> {
        let got = self.try_recv()?.is_some();
        self.start();
        Ok(got)
    }

    fn may_sleep(&mut self) -> bool {
        true
    }
}

impl<'w> Pipe<'w> for Mailbox<'w, u64> {
    fn options(world: &World) -> MailboxOptions {
        MailboxOptions::new().slots(1 + world.below(9))
    }

    fn put(&mut self, size: usize) -> Result<bool, Disconnected> {
        went(match size % 4 {
            0 => self.try_send_batch(&[0; 3]).map(|_| true),
            _ => self.try_send(&0).map(|()| true),
        })
    }

    fn get(&mut self) -> Result<bool, Disconnected> {
        went(self.try_recv().map(|message| message.is_some()))
    }

    fn may_sleep(&mut self) -> bool {
        self.can_sleep()
    }
}

impl<'w> Pipe<'w> for Records<'w> {
    fn options(world: &World) -> MailboxOptions {
        MailboxOptions::new().max_record(MAX_RECORD).ring_bytes(512 << world.below(4))
    }

    fn put(&mut self, size: usize) -> Result<bool, Disconnected> {
        went(self.try_send(&[0; MAX_RECORD][..size]).map(|()| true))
    }

    fn get(&mut self) -> Result<bool, Disconnected> {
        went(self.try_recv().map(|record| record.is_some()))
    }

    fn may_sleep(&mut self) -> bool {
        self.can_sleep()
    }
}

/// The sizes of messages that one part of a program has to send, from a certain time on.
#[derive(Debug)]
struct Lane {
    from: Instant,
    has_begun: bool,
    sizes: Vec<usize>,
}

impl Lane {
    fn new(world: &World) -> Self {
        let longest = if world.one_in(2) { 20 } else { MAX_RECORD };
        let count = if world.one_in(4) { 0 } else { world.below(80) };
        let sizes = (0..count).map(|_| world.below(longest + 1)).collect();
        let from = if world.one_in(2) { world.now() } else { world.soon() };
        Self { from, has_begun: false, sizes }
    }

    fn alarm(&self) -> Instant {
        if self.has_begun { Instant::MAX } else { self.from }
    }

    fn send<'w>(&mut self, world: &World, pipe: &mut impl Pipe<'w>) {
        self.has_begun = self.from <= world.now();
        while let Some(&size) = self.sizes.last().filter(|_| self.has_begun) {
            world.jostle();
            match pipe.put(size) {
                Ok(true) => world.advance(),
                Ok(false) => return,
                Err(_) => self.sizes.clear(),
            }
            self.sizes.pop();
        }
    }
}

struct Talker<'w, P> {
    world: &'w World,
    pipe: P,
    token: u64,
    lanes: Vec<Lane>,
    is_closed: bool,
    has_heard_all: bool,
}

fn talker<'w, P: Pipe<'w>>(world: &'w World, host: usize, token: u64, mut pipe: P) -> Placed<'w> {
    pipe.set_token(token);
    pipe.start();
    // A queue pair tells of room only once, so it has one sender.
    let lanes = if size_of::<P::Options>() == 0 { 1 } else { 2 };
    let lanes = (0..lanes).map(|_| Lane::new(world)).collect();
    (host, Box::new(Talker { world, pipe, token, lanes, is_closed: false, has_heard_all: false }))
}

pub fn pairs<'w, P: Pipe<'w>>(world: &'w World) -> Vec<Placed<'w>> {
    let pairs = world.connect::<P>(&P::options(world)).into_iter().zip(1..);
    let ends = |([near, far], spoke): ([P; 2], usize)| {
        [talker(world, HUB, spoke as u64, near), talker(world, spoke, 0, far)]
    };
    pairs.flat_map(ends).collect()
}

impl<'w, P: Pipe<'w>> Talker<'w, P> {
    fn receive(&mut self) {
        while !self.has_heard_all {
            self.world.jostle();
            match self.pipe.get() {
                Ok(true) => self.world.advance(),
                Ok(false) => return,
                Err(_) => self.has_heard_all = true,
            }
        }
    }
}

impl<'w, P: Pipe<'w>> End for Talker<'w, P> {
    fn is_named(&mut self, event: Event) -> bool {
        event == Event::Ready(self.token)
    }

    fn turn(&mut self, forced: bool) -> bool {
        let world = self.world;
        for step in world.shuffled([0, 1, 2]) {
            match self.lanes.get_mut(step) {
                Some(lane) => lane.send(world, &mut self.pipe),
                None => self.receive(),
            }
        }
        if world.is_rough && !forced && world.one_in(40) {
            self.lanes.iter_mut().for_each(|lane| lane.sizes.clear());
            if world.one_in(2) {
                self.pipe.abort();
            }
        }
        if self.lanes.iter().all(|lane| lane.sizes.is_empty()) && !self.is_closed {
            let closed = self.pipe.poll_close();
            self.is_closed = closed != Ok(false);
        }
        world.jostle();
        self.pipe.may_sleep()
    }

    fn alarm(&self) -> Instant {
        self.lanes.iter().map(Lane::alarm).fold(Instant::MAX, Instant::min)
    }

    fn undone(&self) -> Option<String> {
        let Self { lanes, is_closed, has_heard_all, .. } = self;
        (!is_closed || !has_heard_all).then(|| format!("{is_closed} {has_heard_all} {lanes:?}"))
    }
}

struct Gatherer<'w> {
    world: &'w World,
    members: FanIn<'w, Records<'w>>,
    lanes: Vec<(PeerId, Lane)>,
}

pub fn fan_in(world: &World) -> Vec<Placed<'_>> {
    let mut hub = Gatherer { world, members: FanIn::new(&world.workers[HUB]), lanes: Vec::new() };
    let mut ends = Vec::new();
    for ([near, far], spoke) in world.connect(&Records::options(world)).into_iter().zip(1..) {
        hub.lanes.push((hub.members.insert(near), Lane::new(world)));
        ends.push(talker(world, spoke, 0, far));
    }
    ends.push((HUB, Box::new(hub)));
    ends
}

impl End for Gatherer<'_> {
    fn is_named(&mut self, event: Event) -> bool {
        self.members.notify(&event)
    }

    fn turn(&mut self, _: bool) -> bool {
        let world = self.world;
        self.lanes.retain_mut(|(peer, lane)| {
            let Some(member) = self.members.get_mut(*peer) else { return false };
            lane.send(world, member);
            !lane.sizes.is_empty()
        });
        loop {
            world.jostle();
            match self.members.try_recv() {
                Ok(Some(_)) => world.advance(),
                Ok(None) => return self.members.can_sleep(),
                Err(gone) => drop(self.members.remove(gone.peer)),
            }
        }
    }

    fn alarm(&self) -> Instant {
        self.lanes.iter().map(|(_, lane)| lane.alarm()).fold(Instant::MAX, Instant::min)
    }

    fn undone(&self) -> Option<String> {
        (!self.members.is_empty()).then(|| format!("{} {:?}", self.members.len(), self.lanes))
    }
}
