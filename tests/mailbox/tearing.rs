//! No mailbox tears, loses, repeats or reorders, and the harness that says so can tell.

use bluebell::connect::{Connection, Endpoint};
use bluebell::layout::Layout;
use bluebell::mailbox::{Arrival, Mailbox, MailboxError, MailboxOptions, Records};
use bluebell::sim::Grain;
use bluebell::{Access, Inline, Placement, Region, RemoteSpan, op};

use crate::harness::{End, Fault, every_order, stream};
use crate::support::Hosts;

fn taken(outcome: Result<usize, MailboxError>) -> usize {
    if outcome == Err(MailboxError::Full) { 0 } else { outcome.unwrap() }
}

impl End for Records<'_> {
    fn send(&mut self, messages: &[Vec<u8>]) -> usize {
        taken(match messages {
            [message] => {
                let split =
                    message.first().map_or(0, |&byte| usize::from(byte) % (message.len() + 1));
                self.try_send_parts(&message[..split], &message[split..]).map(|()| 1)
            }
            _ => self.try_send_batch(messages),
        })
    }

    fn receive(&mut self) -> Option<Vec<u8>> {
        self.try_recv().unwrap().map(Vec::from)
    }
}

impl<T: Layout> End for Mailbox<'_, T> {
    fn send(&mut self, messages: &[Vec<u8>]) -> usize {
        let messages: Vec<T> =
            messages.iter().map(|bytes| T::split_from(bytes).unwrap().0).collect();
        taken(match &messages[..] {
            [message] => self.try_send(message).map(|()| 1),
            _ => self.try_send_batch(&messages),
        })
    }

    fn receive(&mut self) -> Option<Vec<u8>> {
        self.try_recv().unwrap().map(|message| message.bytes().into())
    }
}

/// The weakest promise under which `arrival` is allowed.
fn weakest(arrival: Arrival) -> Placement {
    if arrival == Arrival::Stamped { Placement::Within128Bytes } else { Placement::Unordered }
}

fn small_ring(arrival: Arrival) -> MailboxOptions {
    MailboxOptions::new().arrival(arrival).ring_bytes(23 * 128).max_record(400)
}

#[test]
fn records_are_whole_in_every_order_of_their_lines() {
    let hosts = Hosts::promising(Placement::Unordered);
    for &arrival in Arrival::ALL {
        // Lines move whole here, which is all that stamps need.
        let options = small_ring(arrival).vouch_for_order(true);
        let (mut sender, mut receiver) = hosts.pair::<Records>(&options);
        for (len, orders) in
            [(0, 1), (48, 1), (100, 2), (160, 6), (220, 24), (270, 120), (330, 720)]
        {
            let runs = every_order(&hosts.sim, (&mut sender, &mut receiver), &[len], Grain::Line);
            assert_eq!(runs, Ok(orders), "{arrival}, {len} bytes");
        }
    }
}

#[test]
fn a_batch_is_whole_and_in_order_in_every_order_of_its_lines() {
    let hosts = Hosts::promising(Placement::Unordered);
    for &arrival in Arrival::ALL {
        let options = MailboxOptions::new().arrival(arrival).vouch_for_order(true).slots(12);
        let (mut sender, mut receiver) = hosts.pair::<Mailbox<[u8; 100]>>(&options);
        let runs = every_order(&hosts.sim, (&mut sender, &mut receiver), &[100; 3], Grain::Line);
        assert_eq!(runs, Ok(720), "{arrival}");
    }
}

#[test]
fn small_messages_are_whole_in_every_order_of_their_words() {
    for (arrival, orders) in [(Arrival::Immediate, 120), (Arrival::Checksummed, 720)] {
        let hosts = Hosts::promising(Placement::Unordered);
        let options = MailboxOptions::new().arrival(arrival).slots(3);
        let (mut sender, mut receiver) = hosts.pair::<Mailbox<[u64; 4]>>(&options);
        let runs = every_order(&hosts.sim, (&mut sender, &mut receiver), &[32], Grain::Word);
        assert_eq!(runs, Ok(orders), "{arrival}");
    }
}

#[test]
fn stamped_records_are_whole_in_every_order_that_the_card_allows_within_lines() {
    let hosts = Hosts::promising(Placement::Within128Bytes);
    let (mut sender, mut receiver) = hosts.pair::<Records>(&small_ring(Arrival::Stamped).line(128));
    // One block has one order. Blocks of 4 and 16 words interleave in C(20, 4) ways.
    for (len, grain, orders) in
        [(33, Grain::Byte, 1), (120, Grain::Byte, 1), (144, Grain::Word, 4845)]
    {
        let runs = every_order(&hosts.sim, (&mut sender, &mut receiver), &[len], grain);
        assert_eq!(runs, Ok(orders), "{len} bytes");
    }
}

#[test]
fn a_late_byte_that_was_there_already_does_not_bring_back_an_old_lap() {
    const SLOTS: usize = 8;
    const FIRST_LAP: u8 = 1;
    let hosts = Hosts::promising(Placement::Unordered);
    let options = small_ring(Arrival::Checksummed).ring_bytes(SLOTS * 64).max_record(100);
    for late in 0..16 + 100 {
        let (mut sender, mut receiver) = hosts.pair::<Records>(&options);
        let pass_short = |sender: &mut Records, receiver: &mut Records, count| {
            for _ in 0..count {
                sender.send(b"", hosts.deadline()).unwrap();
                assert_eq!(receiver.recv(hosts.deadline()), Ok(&b""[..]));
                assert_eq!(receiver.try_recv(), Ok(None), "byte {late} was late");
            }
            hosts.sim.settle();
        };
        pass_short(&mut sender, &mut receiver, SLOTS);

        // Two slots, so that payload covers the lap byte of the second.
        let record = vec![FIRST_LAP; 100];
        hosts.sim.hold(Grain::Byte);
        sender.try_send(&record).unwrap();
        for piece in hosts.sim.pieces().iter().filter(|piece| piece.bytes.start != late) {
            assert!(hosts.sim.move_piece(piece));
        }
        let early = receiver.receive();
        hosts.sim.release();
        hosts.sim.settle();
        assert_eq!(early.or_else(|| receiver.receive()), Some(record));
        pass_short(&mut sender, &mut receiver, SLOTS);
    }
}

#[test]
fn vouching_for_a_card_that_keeps_no_order_does_tear() {
    let hosts = Hosts::promising(Placement::Unordered);
    let (mut sender, mut receiver) =
        hosts.pair::<Records>(&small_ring(Arrival::Stamped).vouch_for_order(true));
    let runs = every_order(&hosts.sim, (&mut sender, &mut receiver), &[24], Grain::Word);
    assert_eq!(runs, Err(Fault::Wrong));
}

fn typed_under_chaos<T: Layout>(arrival: Arrival, slots: usize, count: usize, seed: u64) {
    let hosts = Hosts::chaotic(weakest(arrival), seed);
    let (mut near, mut far) =
        hosts.pair::<Mailbox<T>>(&MailboxOptions::new().arrival(arrival).slots(slots));
    let verdict = stream(&hosts.sim, [&mut near, &mut far], (count, 160), seed, |_| size_of::<T>());
    assert_eq!(verdict, Ok(()), "{arrival}, {slots} slots, seed {seed}");
}

fn records_under_chaos(options: &MailboxOptions, arrival: Arrival, count: usize, seed: u64) {
    let hosts = Hosts::chaotic(weakest(arrival), seed);
    let (mut near, mut far) = hosts.pair::<Records>(options);
    let longest = near.max_record();
    let len = |random: &mut fastrand::Rng| {
        let most = if random.u8(..8) == 0 { longest } else { longest.min(64) };
        random.usize(..=most)
    };
    let verdict = stream(&hosts.sim, [&mut near, &mut far], (count, 160), seed, len);
    assert_eq!(verdict, Ok(()), "{options:?}, seed {seed}");
    if arrival != Arrival::Immediate {
        assert!(far.stats().incomplete_polls > 0, "no message was ever seen half placed");
    }
}

bluebell::layout! {
    struct Wide where line = 128, slot = 384 { words: [u64; 17] }
}

fn a_million_under_chaos(arrival: Arrival) {
    typed_under_chaos::<[u64; 4]>(arrival, 64, 590_000, 1);
    typed_under_chaos::<[u8; 13]>(arrival, 1, 20_000, 2);
    typed_under_chaos::<[u8; 56]>(arrival, 7, 30_000, 3);
    typed_under_chaos::<Wide>(arrival, 5, 10_000, 4);
    records_under_chaos(&small_ring(arrival), arrival, 300_000, 5);
    records_under_chaos(&small_ring(arrival).line(128).max_record(1400), arrival, 50_000, 6);
}

#[test]
fn a_million_immediate_messages_survive_chaos() {
    a_million_under_chaos(Arrival::Immediate);
}

#[test]
fn a_million_stamped_messages_survive_chaos() {
    a_million_under_chaos(Arrival::Stamped);
}

#[test]
fn a_million_checksummed_messages_survive_chaos() {
    a_million_under_chaos(Arrival::Checksummed);
}

/// The popular mistake: one slot, whose last byte changes with each message.
struct LastByte<'w> {
    connection: Connection<'w>,
    slot: Region,
    peer: RemoteSpan,
    sent: u8,
    received: u8,
}

const LAST_BYTE_LEN: usize = 127;

impl<'w> LastByte<'w> {
    fn pair(hosts: &'w Hosts) -> [Self; 2] {
        let quiet = bluebell::connect::ConnectOptions::new().keepalive(None);
        let options = quiet.queue(bluebell::QueueOptions::new().max_inline(128));
        let (near, far): (Connection, Connection) =
            bluebell::connect::pair_with((&hosts.near, &options, &()), (&hosts.far, &options, &()))
                .unwrap();
        // The byte after the slot returns the credit.
        let [near_slot, far_slot] =
            [&near, &far].map(|end| end.domain().region(129, Access::REMOTE_WRITE).unwrap());
        let (to_near, to_far) = (near_slot.remote(), far_slot.remote());
        [(near, near_slot, to_far), (far, far_slot, to_near)].map(|(connection, slot, peer)| Self {
            connection,
            slot,
            peer,
            sent: 0,
            received: 0,
        })
    }

    fn byte(&self, offset: usize) -> u8 {
        let mut byte = [0];
        self.slot.read(offset, &mut byte).unwrap();
        byte[0]
    }
}

impl End for LastByte<'_> {
    fn send(&mut self, messages: &[Vec<u8>]) -> usize {
        if self.byte(128) != self.sent {
            return 0;
        }
        self.sent = self.sent.wrapping_add(1);
        let frame = [&messages[0][..], &[self.sent]].concat();
        self.connection.post(op::write(Inline(&frame), self.peer)).unwrap();
        1
    }

    fn receive(&mut self) -> Option<Vec<u8>> {
        self.received = Some(self.byte(LAST_BYTE_LEN)).filter(|&flag| flag != self.received)?;
        let mut message = vec![0; LAST_BYTE_LEN];
        self.slot.read(0, &mut message).unwrap();
        let credit = self.peer.slice(128, 1).unwrap();
        self.connection.post(op::write(Inline(&[self.received]), credit)).unwrap();
        Some(message)
    }
}

#[test]
fn the_harness_catches_last_byte_polling_unless_the_card_keeps_order() {
    for (placement, verdict) in
        [(Placement::WholeMessage, Ok(())), (Placement::Unordered, Err(Fault::Wrong))]
    {
        let hosts = Hosts::promising(placement);
        let [mut sender, mut receiver] = LastByte::pair(&hosts);
        let ordered =
            every_order(&hosts.sim, (&mut sender, &mut receiver), &[LAST_BYTE_LEN], Grain::Line);
        assert_eq!(ordered.map(drop), verdict);

        let hosts = Hosts::chaotic(placement, 1);
        let [mut sender, mut receiver] = LastByte::pair(&hosts);
        assert_eq!(
            stream(&hosts.sim, [&mut sender, &mut receiver], (1000, 0), 1, |_| LAST_BYTE_LEN),
            verdict
        );
    }
}
