//! What a run is made of. In each choice the plainest comes first, so that a failure shrinks to it.

use bluebell::mailbox::Arrival;
use proptest::collection::vec;
use proptest::prelude::{Just, Strategy, prop_oneof};
use proptest::sample::select;
use proptest::{bool, num};

#[derive(Clone, Debug)]
pub struct Script {
    /// Decides the cards' timing, and the order of turns in the event loops.
    pub seed: u8,
    pub has_chaos: bool,
    /// Connections that are made first and never used. A worker may treat its later ones differently.
    pub idle: usize,
    pub links: Vec<Link>,
    pub steps: Vec<Step>,
}

/// A connection. Its first end is on the hub, the worker that all of them share.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub kind: Kind,
    pub arrival: Arrival,
    /// Whether its second end is on the hub too, and not on the other worker.
    pub loops_back: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Mailbox([Owner; 2]),
    Records([Owner; 2]),
    /// A mailbox that a listener and a dialer connect while the script runs.
    Dialled([Owner; 2]),
    Snapshot {
        hub_reads: bool,
    },
    /// Each end may call the other.
    Rpc([Option<(Caller, Answerer)>; 2]),
}

/// Who receives from a mailbox.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    /// The event loop, each time round.
    Loop,
    /// The event loop, when the worker names its token.
    Token,
    FanIn(usize),
}

/// How a client learns that a call has ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caller {
    TryTake,
    Tokens,
    Futures,
}

/// Which of its worker's servers answers a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Answerer {
    Loop(usize),
    Task(usize),
}

/// A number in a step is taken modulo how many there are to choose from.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// Gives a sender more to send. Only records and calls have a length.
    Give {
        flow: usize,
        count: usize,
        len: usize,
    },
    /// One call on one endpoint, fan-in, server or listener.
    Use {
        party: usize,
        how: Use,
    },
    Worker {
        on_hub: bool,
        how: Drive,
    },
    /// The cards take this many turns.
    Cards(usize),
    /// The event loops run until they rest. Every script also ends so.
    Rest,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Use {
    Receive,
    Send,
    /// A receive that blocks for some microseconds.
    Wait,
    CanSleep,
    TakeEvent,
    WaitEvent,
}

#[derive(Clone, Copy, Debug)]
pub enum Drive {
    Poll,
    /// The event is also shown to each fan-in.
    PollAndNotify,
    Wait,
    Arm,
}

pub fn any() -> impl Strategy<Value = Script> {
    let idle = select(&[0, 0, 0, 12]);
    (num::u8::ANY, bool::ANY, idle, vec(link(), 1..8), vec(step(), 0..60)).prop_map(
        |(seed, has_chaos, idle, links, steps)| Script { seed, has_chaos, idle, links, steps },
    )
}

fn link() -> impl Strategy<Value = Link> {
    let owners = || {
        let owner = || select(&[Owner::Loop, Owner::Token, Owner::FanIn(0), Owner::FanIn(1)]);
        [owner(), owner()]
    };
    let calls = || {
        let caller = select(&[Caller::TryTake, Caller::Tokens, Caller::Futures]);
        let servers = &[Answerer::Loop(0), Answerer::Loop(1), Answerer::Task(0), Answerer::Task(1)];
        proptest::option::weighted(0.7, (caller, select(servers)))
    };
    let kind = prop_oneof![
        3 => owners().prop_map(Kind::Mailbox),
        2 => owners().prop_map(Kind::Records),
        1 => bool::ANY.prop_map(|hub_reads| Kind::Snapshot { hub_reads }),
        5 => [calls(), calls()].prop_map(Kind::Rpc),
        1 => owners().prop_map(Kind::Dialled),
    ];
    // Seldom, since a worker with one polled mailbox never sleeps, and so cannot miss a wake-up.
    let arrival = prop_oneof![
        18 => Just(Arrival::Immediate),
        1 => Just(Arrival::Stamped),
        1 => Just(Arrival::Checksummed),
    ];
    (kind, arrival, bool::ANY).prop_map(|(kind, arrival, loops_back)| Link {
        kind,
        arrival,
        loops_back,
    })
}

fn step() -> impl Strategy<Value = Step> {
    // Bursts that fill a ring or every call's slot; calls that are eager, pulled, and pulled in pieces.
    let load = select(&[
        (1, 0),
        (1, 100),
        (3, 0),
        (1, 5000),
        (4, 20_000),
        (40, 4000),
        (150, 0),
        (1, 600_000),
    ]);
    let uses = &[
        Use::Receive,
        Use::Send,
        Use::Send,
        Use::Wait,
        Use::CanSleep,
        Use::TakeEvent,
        Use::WaitEvent,
    ];
    let drives = &[Drive::Poll, Drive::PollAndNotify, Drive::Wait, Drive::Arm];
    prop_oneof![
        4 => (0..16usize, load).prop_map(|(flow, (count, len))| Step::Give { flow, count, len }),
        10 => (0..24usize, select(uses)).prop_map(|(party, how)| Step::Use { party, how }),
        3 => (bool::weighted(0.7), select(drives)).prop_map(|(on_hub, how)| Step::Worker { on_hub, how }),
        3 => (1..50usize).prop_map(Step::Cards),
        1 => Just(Step::Rest),
    ]
}
