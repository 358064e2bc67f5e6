//! A broadcast's records, requests and datagrams, and a resumable link's notes.
//!
//! A subscriber's numbers never repeat or skip untold. Whatever one subscriber asks, another gets everything.
//! A link resumes only from a place that it has reached, and a stranger changes nothing.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use bluebell::broadcast::{
    Delivery, Feed, Publisher, PublisherOptions, Subscriber, SubscriberOptions,
};
use bluebell::connect::{self, ConnectOptions};
use bluebell::mailbox::MailboxOptions;
use bluebell::resumable::{Link, LinkOptions, Path};
use bluebell::sim::Simulator;
use bluebell::ud::DatagramOptions;
use bluebell::{Gid, Inline, Worker, op};
use bluebell_layouts::Layout;
use bluebell_layouts::broadcast::{
    BroadcastKeys, BroadcastRequest, DatagramHead, RecordHead, kind, request,
};
use bluebell_layouts::mailbox::{Control, Framing, Header, MailboxKeys};
use bluebell_layouts::resumable::{Note, PathKeys};

use crate::forger::{Forger, on_a_card};
use crate::{Input, Tally};

const GROUP: IpAddr = IpAddr::V4(Ipv4Addr::new(239, 0, 0, 1));
const SESSION: u64 = 77;
const LONG: Duration = Duration::from_secs(1);
const MEMORY: usize = 1 << 15;
/// Where the forger keeps the note that it is sent.
const NOTE: usize = MEMORY - 128;

pub fn run(input: &mut Input<'_>) -> Tally {
    let scene = input.pick(&[
        subscriber as fn(&mut Input<'_>, &Simulator, &Worker) -> Tally,
        publisher,
        link,
    ]);
    on_a_card(|sim, worker| scene(input, sim, worker))
}

/// The forger's ring is polled, so that it needs no receives.
fn ring(forger: &Forger<'_>) -> MailboxKeys {
    let remote = forger.memory.remote();
    MailboxKeys {
        address: remote.address(),
        key: remote.key(),
        framing: Framing::Checksummed as u32,
    }
}

/// Writes a short record into a slot of the victim's first lap.
fn write(forger: &mut Forger<'_>, ring: &MailboxKeys, slot: u64, record: &[u8]) {
    let record = &record[..record.len().min(48)];
    let bytes = [Header::pack(record.len() as u32, 0, 1).bytes(), record].concat();
    forger.write(ring.address + size_of::<Control>() as u64 + 64 * slot, ring.key, &bytes, Some(1));
}

fn subscriber(input: &mut Input<'_>, sim: &Simulator, worker: &Worker) -> Tally {
    let mut forger = Forger::new(sim, worker, MEMORY);
    let keys =
        BroadcastKeys { ring: ring(&forger), session: SESSION, next: 0, group: Gid::from(GROUP).0 };
    let options = SubscriberOptions::new().max_snapshot(100);
    let (mut victim, theirs) =
        forger.connect::<Subscriber<u64>, BroadcastKeys>(&options, keys.bytes());
    let mut queue = worker
        .datagram_queue(
            &worker.device().domain().unwrap(),
            &DatagramOptions::new().receive_depth(0),
        )
        .unwrap();
    let group = queue.join_as_sender(GROUP, LONG).unwrap();
    if input.flag() {
        victim.join_group(&DatagramOptions::new().receive_depth(4), LONG).unwrap();
    }
    let (mut next, mut tally, mut slot) = (None::<u64>, Tally::default(), 0);
    while !input.is_empty() && slot < 256 {
        let number = input.near(next.unwrap_or(0));
        let usual = if next.is_none() { kind::START } else { kind::MESSAGE };
        let kind = if input.rarely() { input.below(7) as u16 } else { usual };
        if next.is_some() && input.flag() {
            let head = DatagramHead {
                session: input.near(SESSION),
                number: number.wrapping_add(input.below(3) as u64),
                len: 8,
                tag: 0,
                kind,
            };
            let mut datagram = [head.bytes(), head.number.bytes()].concat();
            input.spoil(&mut datagram);
            queue.post(&group, op::send(Inline(&datagram[..datagram.len().min(100)]))).unwrap();
            sim.settle();
        } else {
            let mut record =
                [RecordHead { number: number as u32, tag: 0, kind }.bytes(), number.bytes()]
                    .concat();
            input.spoil(&mut record);
            write(&mut forger, &theirs.ring, slot, &record);
            slot += 1;
        }
        loop {
            let numbers = match victim.try_recv() {
                Ok(None) => break,
                Ok(Some(Delivery::Message { number, .. })) => number..number.wrapping_add(1),
                Ok(Some(Delivery::Gap(numbers))) => numbers,
                Ok(Some(_)) => continue,
                Err(_) => return Tally { refused: 1, ..tally },
            };
            assert!(next.is_none_or(|next| next == numbers.start) && numbers.start != numbers.end);
            (next, tally.accepted) = (Some(numbers.end), tally.accepted + 1);
        }
        assert!(next.is_none() || next == victim.position().map(|position| position.next));
        next = victim.position().map(|position| position.next);
    }
    tally
}

fn publisher(input: &mut Input<'_>, sim: &Simulator, worker: &Worker) -> Tally {
    let mut victim = Publisher::<u64>::new(worker, &PublisherOptions::new().history(16)).unwrap();
    let quiet = ConnectOptions::new().keepalive(None);
    let (mut honest, feed): (Subscriber<u64>, _) = connect::pair_with(
        (worker, &quiet, &SubscriberOptions::new()),
        (worker, &quiet, &victim.feed_options()),
    )
    .unwrap();
    victim.add(feed).unwrap();
    let mut forger = Forger::new(sim, worker, MEMORY);
    let keys = BroadcastKeys {
        ring: ring(&forger),
        session: victim.position().session,
        next: input.near(0),
        group: [0; _],
    };
    let (feed, theirs) =
        forger.connect::<Feed<u64>, BroadcastKeys>(&victim.feed_options(), keys.bytes());
    let mut tally = Tally { refused: victim.add(feed).is_err().into(), accepted: 0 };
    for slot in 0..32 {
        let next = victim.position().next;
        let kind = input.near(if slot == 0 { request::JOINED } else { request::RECOVER });
        let mut record =
            BroadcastRequest { kind, from: input.near(next / 2), until: input.near(next) }
                .bytes()
                .to_vec();
        input.spoil(&mut record);
        write(&mut forger, &theirs.ring, slot, &record);
        for number in next..next + input.below(8) as u64 {
            assert_eq!(victim.try_publish(&number), Ok(number));
            assert_eq!(honest.recv(LONG), Ok(Delivery::Message { number, message: number }));
        }
        tally.refused += usize::from(victim.next_departure().is_some());
    }
    Tally { accepted: victim.stats().recoveries as usize, ..tally }
}

fn link(input: &mut Input<'_>, sim: &Simulator, worker: &Worker) -> Tally {
    let mut victim = Link::<u64>::new(worker, &LinkOptions::new()).unwrap();
    let (own, mut peer, mut sent, mut generation) =
        (input.pick(&[[1, 1], [u64::MAX; 2]]), [0; 2], 0, 0);
    let mut forgers = Vec::new();
    while !input.is_empty() && forgers.len() < 4 {
        let mut forger = Forger::new(sim, worker, MEMORY);
        let remote = forger.memory.remote();
        let keys = PathKeys {
            ring: ring(&forger),
            note_address: remote.address() + NOTE as u64,
            note_key: remote.key(),
            reserved: 0,
        };
        let (path, theirs) =
            forger.connect::<Path<u64>, PathKeys>(&MailboxOptions::new(), keys.bytes());
        victim.add(path);
        for _ in 0..=input.below(4) {
            let mut heard = Note::zeroed();
            let _ = victim.poll();
            sim.settle();
            forger.memory.read(NOTE, heard.bytes_mut()).unwrap();
            peer = if heard.verdict == 0 { heard.session } else { peer };
            generation = if own < peer { generation + 1 } else { heard.generation };
            let note = Note {
                session: own.map(|word| input.near(word)),
                peer: peer.map(|word| input.near(word)),
                generation: input.near(generation),
                lost: input.near(0),
                received: input.near(sent / 2 + sent % 2),
                closed: input.near(0),
                verdict: input.near(0),
                check: 0,
            };
            let mut bytes = note.sealed(forger.transcript.epoch()).bytes().to_vec();
            let is_whole = !input.spoil(&mut bytes);
            let (before, had_peer) = (victim.stats().switches, victim.paths() > 0);
            forger.write(
                theirs.note_address,
                theirs.note_key,
                &bytes[..bytes.len().min(size_of::<Note>())],
                None,
            );
            let _ = victim.poll();
            let is_wrong = note.received > sent
                || note.verdict != 0
                || (had_peer && note.peer != peer && note.peer != [0; 2]);
            assert!(
                !(is_whole && is_wrong) || victim.stats().switches == before,
                "{note:?} was taken"
            );
            sent += (0..input.below(4)).filter(|_| victim.try_send(&0).is_ok()).count() as u64;
            assert!(victim.unacknowledged() as u64 <= sent);
        }
        forgers.push(forger);
    }
    let (stats, unsettled) = (victim.stats(), victim.start_over().unwrap());
    assert!((unsettled.in_doubt.len() + unsettled.unsent.len()) as u64 <= sent);
    Tally { accepted: stats.switches as usize, refused: stats.paths_refused as usize }
}
