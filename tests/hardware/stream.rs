//! Messages of every shape through one queue pair, with every byte and their order checked.
//!
//! A message's shape and bytes follow from the stream's seed and its number, so the receiver knows
//! what must arrive. The stream moves in laps: the sender fills every slot and then waits for the
//! receiver to say that it has checked them.

use bluebell::{Access, Domain, Inline, QueueOptions, QueuePair, Region, RemoteSpan, Worker, op};
use fastrand::Rng;

use crate::end::End;

pub const SLOTS: usize = 32;
/// More than two packets at the largest MTU.
const SLOT_BYTES: usize = 9000;
/// Enough for WQEs of one to four blocks, the most that BlueFlame carries.
const MAX_INLINE: usize = 220;

#[derive(Clone, Copy, Debug)]
enum Carriage {
    Inline,
    Pointer,
    /// Two segments, the first of this length.
    Gather(usize),
}

struct Message {
    /// A SEND, or else a WRITE. Either has its number as immediate data.
    two_sided: bool,
    carriage: Carriage,
    bytes: Vec<u8>,
}

impl Message {
    fn new(seed: u64, number: u32) -> Self {
        let mut random = Rng::with_seed(seed << 32 | u64::from(number));
        let (carriage, len) = match random.u8(..8) {
            0..4 => (Carriage::Inline, random.usize(..=MAX_INLINE)),
            4 | 5 => (Carriage::Pointer, random.usize(..=256)),
            6 => (Carriage::Pointer, random.usize(..=SLOT_BYTES)),
            _ => (Carriage::Gather(random.usize(..=100)), random.usize(100..=1000)),
        };
        let mut bytes = vec![0; len];
        random.fill(&mut bytes);
        Self { two_sided: random.bool(), carriage, bytes }
    }
}

pub struct Stream<'w> {
    pub queue: QueuePair<'w>,
    slots: Region,
    theirs: RemoteSpan,
    seed: u64,
    next: u32,
}

impl<'w> Stream<'w> {
    pub fn new(end: &End, worker: &'w Worker, domain: &Domain) -> Self {
        let options = QueueOptions::new()
            .send_depth(2 * SLOTS)
            .receive_depth(SLOTS)
            .max_inline(MAX_INLINE)
            .max_segments(2);
        let mut queue = worker.queue_pair(domain, &options).unwrap();
        end.connect(&mut queue);
        let access = Access::REMOTE_WRITE | Access::REMOTE_READ;
        let slots = domain.region(SLOTS * SLOT_BYTES, access).unwrap();
        let theirs = end.swap_spans(slots.remote());
        // Each queue pair has other data, so that work which strays into another is noticed.
        let ours = u64::from(queue.address().qpn());
        let seed = ours + end.swap([ours])[0];
        Self { queue, slots, theirs, seed, next: 0 }
    }

    fn lap(&mut self) -> Vec<(u32, Message)> {
        let numbers = self.next..self.next + SLOTS as u32;
        self.next = numbers.end;
        numbers.map(|number| (number, Message::new(self.seed, number))).collect()
    }

    /// The receiver's first half of a lap.
    pub fn expect_lap(&mut self) {
        for slot in 0..SLOTS {
            let target = self.slots.span().slice(slot * SLOT_BYTES, SLOT_BYTES).unwrap();
            self.queue.post_recv(target, slot as u64).unwrap();
        }
    }

    /// Posts a lap, in a mixture of lone WQEs and batches. One completion follows.
    pub fn send_lap(&mut self) {
        let lap = self.lap();
        let mut random = Rng::with_seed(self.next.into());
        let mut rest = &lap[..];
        while !rest.is_empty() {
            let count = if random.bool() { 1 } else { random.usize(1..=rest.len().min(8)) };
            let (now, later) = rest.split_at(count);
            self.post(now);
            rest = later;
        }
        self.queue.flush(0).unwrap();
    }

    fn post(&mut self, messages: &[(u32, Message)]) {
        let (slots, theirs) = (&self.slots, self.theirs);
        // `$sink.$post` is a queue's `post` or a batch's `push`, and each payload has its own type.
        macro_rules! submit {
            ($sink:expr, $post:ident, $entry:expr) => {{
                let (number, message) = $entry;
                let (offset, len) = (offset_of(*number), message.bytes.len());
                slots.write(offset, &message.bytes).unwrap();
                let source = slots.span().slice(offset, len).unwrap();
                let target = theirs.slice(offset, len).unwrap();
                macro_rules! carry {
                    ($payload:expr) => {
                        if message.two_sided {
                            $sink.$post(op::send($payload).immediate(*number)).map(drop).unwrap()
                        } else {
                            $sink
                                .$post(op::write($payload, target).immediate(*number))
                                .map(drop)
                                .unwrap()
                        }
                    };
                }
                match message.carriage {
                    Carriage::Inline => carry!(Inline(&message.bytes[..])),
                    Carriage::Pointer => carry!(source),
                    Carriage::Gather(cut) => {
                        let halves = [source.slice(0, cut), source.slice(cut, len - cut)];
                        carry!(&halves.map(Result::unwrap)[..])
                    }
                }
            }};
        }
        match messages {
            [lone] => submit!(self.queue, post, lone),
            several => self
                .queue
                .batch(|batch| several.iter().for_each(|entry| submit!(batch, push, entry))),
        }
    }

    /// The receiver's second half of a lap.
    pub fn check_lap(&mut self, end: &End, worker: &Worker) {
        for (number, message) in self.lap() {
            let received = end.wait(worker, "a message", || self.queue.poll_recv());
            received.result().unwrap();
            assert_eq!(received.immediate(), Some(number), "a message came out of order");
            assert_eq!(received.len(), message.bytes.len(), "message {number}'s length is wrong");
            self.compare(number, &message, "arrived");
        }
    }

    /// Wipes the sender's slots, READs the last lap back from the receiver, and checks it.
    pub fn read_back(&mut self, end: &End, worker: &Worker) {
        self.slots.write(0, &vec![0; SLOTS * SLOT_BYTES]).unwrap();
        self.next -= SLOTS as u32;
        let lap = self.lap();
        for (number, message) in &lap {
            let (offset, len) = (offset_of(*number), message.bytes.len());
            let target = self.slots.span().slice(offset, len).unwrap();
            self.queue.post(op::read(target, self.theirs.slice(offset, len).unwrap())).unwrap();
        }
        self.queue.flush(0).unwrap();
        end.complete(worker, &mut self.queue);
        lap.iter().for_each(|(number, message)| self.compare(*number, message, "was read back"));
    }

    fn compare(&self, number: u32, message: &Message, how: &str) {
        let mut found = vec![0; message.bytes.len()];
        self.slots.read(offset_of(number), &mut found).unwrap();
        if let Some(at) = found.iter().zip(&message.bytes).position(|(a, b)| a != b) {
            let (len, carriage) = (found.len(), message.carriage);
            panic!(
                "byte {at} of message {number} ({len} bytes, {carriage:?}) is wrong as it {how}"
            );
        }
    }
}

fn offset_of(number: u32) -> usize {
    number as usize % SLOTS * SLOT_BYTES
}
