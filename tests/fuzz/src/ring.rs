//! A mailbox's ring as its wire format describes it, for a forger to write and read.

use bluebell::Region;
use bluebell::mailbox::Arrival;
use bluebell_layouts::Layout;
use bluebell_layouts::mailbox::{
    CREDIT_MASK, ChecksummedHeader, Control, CreditWord, Framing, Header, IMMEDIATE_IS_CREDIT,
    MailboxKeys, checksum,
};

use crate::forger::Forger;

pub const MODES: [(Arrival, Framing); 3] = [
    (Arrival::Immediate, Framing::Immediate),
    (Arrival::Stamped, Framing::Stamped),
    (Arrival::Checksummed, Framing::Checksummed),
];

/// What the two ends agree on.
#[derive(Clone, Copy)]
pub struct Shape {
    pub line: usize,
    pub slots: usize,
    pub max_len: usize,
    /// Whether every message is `max_len` long, and takes one slot.
    pub is_typed: bool,
}

#[derive(Clone, Copy)]
pub struct Ring {
    pub shape: Shape,
    pub framing: Framing,
    /// Of the next record.
    pub position: u64,
}

impl Ring {
    pub fn new(shape: Shape, framing: Framing) -> Self {
        Self { shape, framing, position: 0 }
    }

    fn stride(&self) -> usize {
        let Shape { line, max_len, is_typed, .. } = self.shape;
        if is_typed { self.framing.footprint(max_len, line) } else { line }
    }

    pub fn slots_for(&self, len: usize) -> u64 {
        self.framing.footprint(len, self.shape.line).div_ceil(self.stride()) as u64
    }

    /// The control block, the ring and the overflow area.
    pub fn memory(&self) -> usize {
        let slots = self.shape.slots + self.slots_for(self.shape.max_len) as usize - 1;
        size_of::<Control>() + slots * self.stride()
    }

    pub fn offset(&self) -> usize {
        size_of::<Control>() + self.position as usize % self.shape.slots * self.stride()
    }

    pub fn lap(&self) -> u8 {
        (self.position / self.shape.slots as u64 % 255 + 1) as u8
    }

    /// The next record's bytes, which are consistent whatever `header` claims.
    pub fn frame(&self, epoch: u64, header: u64, payload: &[u8]) -> Vec<u8> {
        match self.framing {
            Framing::Immediate => [header.bytes(), payload].concat(),
            Framing::Checksummed => {
                let sum = checksum(epoch, self.position, header, payload);
                [header.bytes(), sum.bytes(), payload].concat()
            }
            Framing::Stamped => {
                let room = self.shape.line - size_of::<Header>();
                let unused = payload.len().max(1).next_multiple_of(room) - payload.len();
                let padded = [&vec![0; unused], payload].concat();
                padded.chunks(room).flat_map(|piece| [piece, header.bytes()].concat()).collect()
            }
        }
    }

    /// Takes the next record from a checksummed ring.
    fn take(&mut self, epoch: u64, memory: &Region) -> Option<Vec<u8>> {
        let mut words = [0u64; 2];
        memory.read(self.offset(), words.bytes_mut()).unwrap();
        let [header, sum] = words;
        if Header::lap_of(header) != self.lap() || Header::len_of(header) > self.shape.max_len {
            return None;
        }
        let mut payload = vec![0; Header::len_of(header)];
        memory.read(self.offset() + size_of::<ChecksummedHeader>(), &mut payload).unwrap();
        (checksum(epoch, self.position, header, &payload) == sum).then(|| {
            self.position += self.slots_for(payload.len());
            payload
        })
    }
}

/// The forger's end of a mailbox.
pub struct Wire<'w> {
    pub forger: Forger<'w>,
    pub outbound: Ring,
    pub inbound: Ring,
    theirs: MailboxKeys,
    reported: u64,
    updates: u8,
}

impl<'w> Wire<'w> {
    /// The forger receives checksummed records, for which it need not post receives.
    pub fn inbound(shape: Shape) -> Ring {
        Ring::new(shape, Framing::Checksummed)
    }

    pub fn keys(forger: &Forger<'_>) -> MailboxKeys {
        let (remote, framing) = (forger.memory.remote(), Framing::Checksummed as u32);
        MailboxKeys { address: remote.address(), key: remote.key(), framing }
    }

    pub fn new(forger: Forger<'w>, shape: Shape, theirs: MailboxKeys) -> Self {
        let outbound = Ring::new(shape, Framing::from_wire(theirs.framing).unwrap());
        Self { forger, outbound, inbound: Self::inbound(shape), theirs, reported: 0, updates: 0 }
    }

    pub fn epoch(&self) -> u64 {
        self.forger.transcript.epoch()
    }

    /// Writes as much of `bytes` as lies within the other end's memory.
    pub fn write(&mut self, offset: usize, bytes: &[u8], immediate: Option<u32>) {
        let bytes = &bytes[..bytes.len().min(self.outbound.memory() - offset)];
        self.forger.write(self.theirs.address + offset as u64, self.theirs.key, bytes, immediate);
    }

    pub fn header(&self, len: usize) -> u64 {
        Header::pack(len as u32, self.inbound.position, self.outbound.lap())
    }

    /// What announces one record, in the mode that needs that.
    pub fn announcement(&self) -> Option<u32> {
        (self.outbound.framing == Framing::Immediate).then_some(1)
    }

    pub fn send(&mut self, header: u64, payload: &[u8]) {
        let record = self.outbound.frame(self.epoch(), header, payload);
        self.write(self.outbound.offset(), &record, self.announcement());
        self.outbound.position += self.outbound.slots_for(payload.len());
    }

    /// Takes a record, and returns credit when it is due.
    pub fn receive(&mut self) -> Option<Vec<u8>> {
        let record = self.inbound.take(self.epoch(), &self.forger.memory)?;
        if self.inbound.position - self.reported >= self.inbound.shape.slots.div_ceil(4) as u64 {
            self.reported = self.inbound.position;
            self.grant(self.reported);
        }
        Some(record)
    }

    pub fn grant(&mut self, credit: u64) {
        self.updates = self.updates.wrapping_add(1);
        match self.announcement() {
            Some(_) => {
                self.write(0, &[], Some(IMMEDIATE_IS_CREDIT | (credit & CREDIT_MASK) as u32))
            }
            None => self.write(0, CreditWord::encode(credit, self.updates).bytes(), None),
        }
    }
}
