//! What a peer writes into a mailbox, in each arrival mode, through the real receiver.
//!
//! While the peer keeps the rules, every record arrives whole, once and in order, both ways. After
//! that a record still has an agreed length, a checksummed one is still one that was sealed, the
//! victim still writes only within the peer's ring, and a violation is final.

use std::collections::VecDeque;
use std::time::Duration;

use bluebell::connect::{Disconnected, Endpoint};
use bluebell::mailbox::{Mailbox, MailboxError, MailboxOptions, Records};
use bluebell::sim::Simulator;
use bluebell::{Cause, Worker};
use bluebell_layouts::Layout;
use bluebell_layouts::mailbox::{Framing, Header};

use crate::forger::{Forger, on_a_card};
use crate::ring::{MODES, Shape, Wire};
use crate::{Input, Tally};

trait Victim {
    fn receive(&mut self, input: &mut Input<'_>) -> Result<Option<Vec<u8>>, MailboxError>;

    fn send(&mut self, records: &[Vec<u8>]) -> Result<usize, MailboxError>;
}

impl Victim for Records<'_> {
    fn receive(&mut self, input: &mut Input<'_>) -> Result<Option<Vec<u8>>, MailboxError> {
        if input.rarely() {
            let mut buffer = vec![0; input.below(256)];
            match self.try_recv_into(&mut buffer) {
                Err(MailboxError::BufferTooSmall { len }) => assert!(len > buffer.len()),
                outcome => return Ok(outcome?.map(|len| buffer[..len].to_vec())),
            }
        }
        Ok(self.try_recv()?.map(<[u8]>::to_vec))
    }

    fn send(&mut self, records: &[Vec<u8>]) -> Result<usize, MailboxError> {
        match records {
            [only] => self.try_send(only).map(|()| 1),
            _ => self.try_send_batch(records),
        }
    }
}

impl<T: Layout> Victim for Mailbox<'_, T> {
    fn receive(&mut self, _: &mut Input<'_>) -> Result<Option<Vec<u8>>, MailboxError> {
        Ok(self.try_recv()?.map(|message| message.bytes().to_vec()))
    }

    fn send(&mut self, records: &[Vec<u8>]) -> Result<usize, MailboxError> {
        let typed: Vec<_> = records.iter().map(|bytes| T::split_from(bytes).unwrap().0).collect();
        match &typed[..] {
            [only] => self.try_send(only).map(|()| 1),
            _ => self.try_send_batch(&typed),
        }
    }
}

pub fn run(input: &mut Input<'_>) -> Tally {
    on_a_card(|sim, worker| {
        let options = MailboxOptions::new().arrival(input.pick(&MODES).0);
        let slots = 1 + input.below(20);
        let typed = |max_len| Shape { line: 64, slots, max_len, is_typed: true };
        let slotted = options.clone().slots(slots);
        match input.below(6) {
            3 => play::<Mailbox<[u8; 13]>>(sim, worker, &slotted, typed(13), input),
            4 => play::<Mailbox<[u8; 56]>>(sim, worker, &slotted, typed(56), input),
            5 => play::<Mailbox<[u8; 150]>>(sim, worker, &slotted, typed(150), input),
            _ => {
                let (line, slots) = (input.pick(&[64, 128]), slots + 3);
                let max_len = input.below(slots * line / 2);
                let options = options.line(line).ring_bytes(slots * line).max_record(max_len);
                let shape = Shape { line, slots, max_len, is_typed: false };
                play::<Records>(sim, worker, &options, shape, input)
            }
        }
    })
}

fn play<'w, V: Victim + Endpoint<'w, Options = MailboxOptions>>(
    sim: &Simulator,
    worker: &'w Worker,
    options: &MailboxOptions,
    shape: Shape,
    input: &mut Input<'_>,
) -> Tally {
    let mut forger = Forger::new(sim, worker, Wire::inbound(shape).memory());
    let keys = Wire::keys(&forger);
    let (mut victim, theirs) = forger.connect::<V, _>(options, keys.bytes());
    let mut scene = Scene {
        sim,
        victim: &mut victim,
        wire: Wire::new(forger, shape, theirs),
        shape,
        is_honest: true,
        sealed: Vec::new(),
        to_victim: VecDeque::new(),
        to_forger: VecDeque::new(),
        released: 0,
        violation: None,
        tally: Tally::default(),
    };
    while !input.is_empty() && scene.tally.refused < 4 {
        scene.act(input);
    }
    while scene.receive(input) && scene.is_honest {}
    let Scene { is_honest, violation, tally, .. } = scene;
    assert!(victim.status().is_ok() || !is_honest);
    assert!(victim.status().is_err() || violation.is_none());
    tally
}

struct Scene<'a, 'w> {
    sim: &'a Simulator,
    victim: &'a mut dyn Victim,
    wire: Wire<'w>,
    shape: Shape,
    is_honest: bool,
    sealed: Vec<Vec<u8>>,
    to_victim: VecDeque<Vec<u8>>,
    to_forger: VecDeque<Vec<u8>>,
    /// The slots that the victim has released.
    released: u64,
    violation: Option<MailboxError>,
    tally: Tally,
}

impl Scene<'_, '_> {
    fn act(&mut self, input: &mut Input<'_>) {
        match input.below(16) {
            0..3 => self.send_honestly(input),
            3..6 => drop(self.receive(input)),
            6..9 => self.victim_sends(input),
            9 | 10 => self.forger_receives(),
            11 => self.send_in_two_parts(input),
            // Enough, with a small ring, to wrap the lap counter.
            12 => (0..input.below(100)).for_each(|_| {
                self.send_honestly(&mut Input::new(&[]));
                self.receive(&mut Input::new(&[]));
            }),
            13 => self.sim.advance(Duration::from_secs(16)),
            _ => self.misbehave(input),
        }
    }

    fn payload(&self, input: &mut Input<'_>) -> Vec<u8> {
        let Shape { max_len, is_typed, .. } = self.shape;
        let len = if is_typed { max_len } else { input.below(max_len + 1) };
        input.payload(len)
    }

    /// A payload for which there is room, noted as sent.
    fn next_payload(&mut self, input: &mut Input<'_>) -> Option<Vec<u8>> {
        let (payload, ring) = (self.payload(input), self.wire.outbound);
        let end = ring.position + ring.slots_for(payload.len());
        (end <= self.released + self.shape.slots as u64).then(|| {
            self.sealed.push(payload.clone());
            self.to_victim.push_back(payload.clone());
            payload
        })
    }

    fn send_honestly(&mut self, input: &mut Input<'_>) {
        if let Some(payload) = self.next_payload(input) {
            self.wire.send(self.wire.header(payload.len()), &payload);
        }
    }

    /// Places a record in an order that its mode allows, and has the victim poll half way.
    fn send_in_two_parts(&mut self, input: &mut Input<'_>) {
        let Some(payload) = self.next_payload(input) else { return };
        let ring = self.wire.outbound;
        let record = ring.frame(self.wire.epoch(), self.wire.header(payload.len()), &payload);
        let (mut cut, is_backwards) = (input.below(record.len()), input.flag());
        if is_backwards && ring.framing == Framing::Stamped {
            cut -= cut % self.shape.line;
        }
        let mut parts = [(ring.offset(), &record[..cut]), (ring.offset() + cut, &record[cut..])];
        parts.rotate_left(is_backwards.into());
        self.wire.write(parts[0].0, parts[0].1, None);
        while !self.to_victim.is_empty() && self.poll(input) {}
        // What the slot already held may have completed it.
        if !self.to_victim.is_empty() {
            self.wire.write(parts[1].0, parts[1].1, self.wire.announcement());
        }
        self.wire.outbound.position += ring.slots_for(payload.len());
    }

    fn misbehave(&mut self, input: &mut Input<'_>) {
        self.is_honest = false;
        let (ring, payload) = (self.wire.outbound, self.payload(input));
        let header = Header::pack(
            input.near(payload.len() as u64) as u32,
            input.near(self.wire.inbound.position),
            input.near(ring.lap().into()) as u8,
        );
        match input.below(8) {
            0..3 => {
                self.wire.send(header, &payload);
                self.sealed.push(payload);
            }
            3 => self.wire.write(input.below(ring.memory() / 8) * 8, header.bytes(), None),
            4 => {
                let (offset, len) = (input.below(ring.memory()), input.below(32));
                self.wire.write(offset, input.bytes(len), None);
            }
            5 => self.wire.grant(input.any::<u8>().into()),
            6 => {
                let small = input.below(24) as u64;
                self.wire.write(0, &[], Some(input.near(small) as u32));
            }
            _ => self.wire.forger.say_farewell(input),
        }
    }

    /// Polls, when all that was sent is in place.
    fn receive(&mut self, input: &mut Input<'_>) -> bool {
        let is_received = self.poll(input);
        assert!(is_received || self.to_victim.is_empty() || !self.is_honest, "a record is lost");
        is_received
    }

    fn poll(&mut self, input: &mut Input<'_>) -> bool {
        let outcome = self.victim.receive(input);
        self.sim.settle();
        let Some(Some(record)) = self.judge(outcome) else { return false };
        let Shape { max_len, is_typed, .. } = self.shape;
        assert!(record.len() == max_len || record.len() < max_len && !is_typed);
        if self.wire.outbound.framing == Framing::Checksummed {
            assert!(self.sealed.contains(&record), "nobody sealed {record:?}");
        }
        self.released += self.wire.outbound.slots_for(record.len());
        assert!(self.to_victim.pop_front() == Some(record) || !self.is_honest, "a wrong record");
        self.tally.accepted += 1;
        true
    }

    fn victim_sends(&mut self, input: &mut Input<'_>) {
        let records: Vec<_> = (0..=input.below(3)).map(|_| self.payload(input)).collect();
        let outcome = self.victim.send(&records);
        self.sim.settle();
        if let Some(violation) = self.violation {
            assert_eq!(outcome, Err(violation));
        }
        if outcome == Err(MailboxError::Full) {
            assert!(!self.to_forger.is_empty() || !self.is_honest, "an empty ring is full");
        } else if let Some(sent) = self.judge(outcome) {
            self.to_forger.extend(records.into_iter().take(sent));
        }
    }

    fn forger_receives(&mut self) {
        let record = self.wire.receive();
        assert!(record == self.to_forger.pop_front() || !self.is_honest, "the victim sent wrongly");
    }

    fn judge<T>(&mut self, outcome: Result<T, MailboxError>) -> Option<T> {
        let error = match outcome {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        assert!(!self.is_honest, "{error}");
        match error {
            MailboxError::Protocol(_) => assert_eq!(*self.violation.get_or_insert(error), error),
            MailboxError::Disconnected(Disconnected::Closed | Disconnected::PeerAborted) => {}
            // Such as for a farewell that runs off the end of the control page.
            MailboxError::Disconnected(Disconnected::Failed(it))
                if it.cause() == Cause::Stopped => {}
            _ => panic!("{error}"),
        }
        self.tally.refused += 1;
        None
    }
}
