//! A minimal driver whose every step can be left out or got wrong.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use bluebell_sim::*;

pub const WRITE: u8 = 0x08;
pub const SEND: u8 = 0x0a;
pub const READ: u8 = 0x10;
pub const SIGNALED: u8 = 0x08;
pub const SOLICITED: u8 = 0x02;
pub const FENCED: u8 = 0x80;
pub const QKEY: u32 = 0x1111;

pub const CQ_RECORD: u64 = 0x100;
pub const QP_RECORD: u64 = 0x140;
pub const CQ_RING: u64 = 0x1000;
pub const SEND_RING: u64 = 0x4000;
pub const RECEIVE_RING: u64 = 0x6000;
pub const DATA: u64 = 0x8000;
/// Entries in each ring.
pub const DEPTH: u16 = 16;

/// A program's memory, in which an address is an index, and the writes to it in their order.
pub struct Memory(Mutex<Vec<u8>>, Mutex<Vec<Extent>>);

impl AddressSpace for Memory {
    fn read(&self, extents: &[Extent], mut into: &mut [u8]) -> Result<(), Errno> {
        let memory = self.0.lock().unwrap();
        for &Extent { address, len } in extents {
            let bytes = memory.get(address as usize..address as usize + len).ok_or(Errno::FAULT)?;
            into.split_off_mut(..len).unwrap().copy_from_slice(bytes);
        }
        Ok(())
    }

    fn write(&self, extents: &[Extent], mut from: &[u8]) -> Result<(), Errno> {
        self.1.lock().unwrap().extend(extents);
        let mut memory = self.0.lock().unwrap();
        for &Extent { address, len } in extents {
            let bytes =
                memory.get_mut(address as usize..address as usize + len).ok_or(Errno::FAULT)?;
            bytes.copy_from_slice(from.split_off(..len).unwrap());
        }
        Ok(())
    }

    fn is_cheap(&self) -> bool {
        true
    }
}

#[derive(Default)]
pub struct Events(Mutex<Vec<Event>>);

impl EventSink for Events {
    fn deliver(&self, event: Event) {
        self.0.lock().unwrap().push(event);
    }
}

/// One context with one of everything.
pub struct End {
    pub context: Context,
    pub init: QpInit,
    pub qpn: u32,
    pub key: u32,
    pub producer: u16,
    pub half: usize,
    memory: Arc<Memory>,
    page: Arc<HeapPage>,
    events: Arc<Events>,
    consumer: u32,
    receives: u16,
}

pub fn stepped(seed: u64) -> Fabric {
    Fabric::new(Config { seed, stepped: true, ..Config::default() }).unwrap()
}

/// Two ends on two cards, connected.
pub fn pair(fabric: &Fabric, transport: Transport) -> (End, End) {
    let (a, b) = (End::new(fabric, 0, transport, |_| {}), End::new(fabric, 1, transport, |_| {}));
    a.connect(&b, |_| {});
    b.connect(&a, |_| {});
    (a, b)
}

pub fn pointer(len: u32, key: u32, address: u64) -> Vec<u8> {
    [&len.to_be_bytes()[..], &key.to_be_bytes(), &address.to_be_bytes()].concat()
}

pub fn remote(address: u64, key: u32) -> Vec<u8> {
    [&address.to_be_bytes()[..], &key.to_be_bytes(), &[0; 4]].concat()
}

pub fn address_vector(qkey: u32, qpn: u32, lid: u16) -> Vec<u8> {
    let mut vector = vec![0; 48];
    vector[..4].copy_from_slice(&qkey.to_be_bytes());
    vector[8..12].copy_from_slice(&(1 << 31 | qpn).to_be_bytes());
    vector[14..16].copy_from_slice(&lid.to_be_bytes());
    vector
}

pub fn inline(payload: &[u8]) -> Vec<u8> {
    let mut segment = [&(1 << 31 | payload.len() as u32).to_be_bytes()[..], payload].concat();
    segment.resize(segment.len().next_multiple_of(16), 0);
    segment
}

impl End {
    pub fn new(fabric: &Fabric, index: u8, transport: Transport, adjust: fn(&mut QpInit)) -> Self {
        Self::on(fabric, CardConfig::new(index, LinkLayer::InfiniBand), transport, adjust)
    }

    pub fn on(
        fabric: &Fabric,
        card: CardConfig,
        transport: Transport,
        adjust: fn(&mut QpInit),
    ) -> Self {
        let card = fabric.add_card(card);
        let memory = Arc::new(Memory(vec![0; 0x1_0000].into(), Mutex::default()));
        let events = Arc::<Events>::default();
        let context = fabric.open(card, memory.clone(), events.clone()).unwrap();
        let page = Arc::<HeapPage>::default();
        let (uar, pd) = (context.add_uar(page.clone()).unwrap(), context.create_pd().unwrap());
        // It goes on past the end of the memory, as a region does whose pages were unmapped.
        let access = Access::all() - Access::RELAXED_ORDERING;
        let region = MrInit { pd, address: DATA, len: 0x1_0000, iova: DATA, access };
        let (key, entries) = (context.register(&region).unwrap(), DEPTH.into());
        memory.0.lock().unwrap()[CQ_RING as usize..][..64 * DEPTH as usize].fill(0xf0);
        let (ring, record) = (CQ_RING, CQ_RECORD);
        let cq =
            CqInit { ring, entries, entry_size: 64, record, uar, ignore_overrun: false, cookie: 7 };
        let cq = context.create_cq(&cq).unwrap();
        let mut init = QpInit {
            transport,
            pd,
            send_cq: cq,
            receive_cq: cq,
            send_ring: SEND_RING,
            send_blocks: entries,
            receives: Receives::Ring { ring: RECEIVE_RING, entries, stride: 16 },
            record: QP_RECORD,
            uar,
            user_index: None,
            scatter_receives: false,
            scatter_responses: false,
            cookie: 9,
        };
        adjust(&mut init);
        let qpn = context.create_qp(&init).unwrap();
        let end = Self {
            context,
            init,
            qpn,
            key,
            producer: 0,
            half: 0,
            memory,
            page,
            events,
            consumer: 0,
            receives: 0,
        };
        let rights = if transport == Transport::Ud { QpMask::QKEY } else { QpMask::ACCESS };
        let new = QpAttributes {
            state: QpState::Init,
            port: 1,
            qkey: QKEY,
            access,
            ..Default::default()
        };
        end.modify(&new, QpMask::PKEY_INDEX | QpMask::PORT | rights).unwrap();
        end
    }

    /// Another context on the same card.
    pub fn open_again(&self) -> Context {
        self.context
            .fabric()
            .open(self.context.card(), self.memory.clone(), self.events.clone())
            .unwrap()
    }

    pub fn lid(&self) -> u16 {
        self.context.fabric().card(self.context.card()).ports[0].lid
    }

    pub fn modify(&self, new: &QpAttributes, mask: QpMask) -> Result<(), Errno> {
        self.context.modify_qp(self.qpn, new, mask | QpMask::STATE)
    }

    pub fn state(&self) -> QpState {
        self.context.query_qp(self.qpn).unwrap().state
    }

    pub fn connect(&self, peer: &Self, adjust: fn(&mut QpAttributes)) {
        use QpMask as M;
        let mut new = QpAttributes {
            path: Path { port: 1, lid: peer.lid(), ..Path::default() },
            mtu: 1024,
            peer_qpn: peer.qpn,
            timeout: 10,
            retry_count: 3,
            min_rnr_timer: 12,
            initiator_depth: 4,
            responder_depth: 4,
            ..QpAttributes::default()
        };
        adjust(&mut new);
        let connected = M::PATH | M::MTU | M::PEER_QPN | M::RECEIVE_PSN;
        let retries = M::TIMEOUT | M::RETRY_COUNT | M::RNR_RETRY | M::INITIATOR_DEPTH;
        let (receiving, sending) = match self.init.transport {
            Transport::Rc => (connected | M::RESPONDER_DEPTH | M::MIN_RNR_TIMER, retries),
            Transport::Uc => (connected, M::empty()),
            Transport::Ud => (M::empty(), M::empty()),
        };
        self.modify(&QpAttributes { state: QpState::Rtr, ..new }, receiving).unwrap();
        self.modify(&QpAttributes { state: QpState::Rts, ..new }, sending | M::SEND_PSN).unwrap();
    }

    pub fn store(&self, address: u64, bytes: &[u8]) {
        self.memory.write(&[Extent { address, len: bytes.len() }], bytes).unwrap();
    }

    pub fn load(&self, address: u64, len: usize) -> Vec<u8> {
        self.memory.0.lock().unwrap()[address as usize..][..len].to_vec()
    }

    /// Each copy that has been made into the data, the earliest first.
    pub fn copies(&self) -> Vec<Extent> {
        self.memory.1.lock().unwrap().iter().copied().filter(|it| it.address >= DATA).collect()
    }

    /// The queue's next WQE, padded to whole blocks.
    pub fn wqe(&self, opcode: u8, flags: u8, segments: &[Vec<u8>]) -> Vec<u8> {
        let mut wqe = [vec![0; 16], segments.concat()].concat();
        let control = self.qpn << 8 | (wqe.len() / 16) as u32;
        wqe[1..3].copy_from_slice(&self.producer.to_be_bytes());
        wqe[4..8].copy_from_slice(&control.to_be_bytes());
        (wqe[3], wqe[11]) = (opcode, flags);
        wqe.resize(wqe.len().next_multiple_of(64), 0);
        wqe
    }

    /// A signaled WRITE of `payload`, inline, to the start of the peer's data.
    pub fn write_to(&self, peer: &Self, payload: &[u8]) -> Vec<u8> {
        self.wqe(WRITE, SIGNALED, &[remote(DATA, peer.key), inline(payload)])
    }

    pub fn put_in_ring(&mut self, wqe: &[u8]) {
        for block in wqe.chunks(64) {
            self.store(SEND_RING + u64::from(self.producer % DEPTH) * 64, block);
            self.producer = self.producer.wrapping_add(1);
        }
    }

    pub fn write_record(&self) {
        self.store(QP_RECORD + 4, &u32::from(self.producer).to_be_bytes());
    }

    /// Stores `bytes` in the register's current half, and moves on to the other.
    pub fn ring(&mut self, bytes: &[u8]) {
        let half = &self.page.words()[(FIRST_REGISTER + self.half * REGISTER_HALF) / 8..];
        for (word, bytes) in half.iter().zip(bytes.as_chunks().0) {
            word.store(u64::from_ne_bytes(*bytes), Ordering::Release);
        }
        self.half ^= 1;
    }

    /// Posts `wqe`, with `doorbell` as what goes to the register.
    pub fn post_with(&mut self, wqe: &[u8], doorbell: &[u8]) {
        self.put_in_ring(wqe);
        self.write_record();
        self.ring(doorbell);
    }

    pub fn post(&mut self, wqe: Vec<u8>) {
        self.post_with(&wqe, &wqe);
    }

    pub fn post_receive(&mut self, len: u32, address: u64) {
        let entry = RECEIVE_RING + u64::from(self.receives % DEPTH) * 16;
        self.store(entry, &pointer(len, self.key, address));
        self.receives += 1;
        self.store(QP_RECORD, &u32::from(self.receives).to_be_bytes());
    }

    pub fn poll(&mut self) -> Option<Vec<u8>> {
        let cqe = self.load(CQ_RING + u64::from(self.consumer % u32::from(DEPTH)) * 64, 64);
        let owner = self.consumer / u32::from(DEPTH) % 2;
        (cqe[63] >> 4 != 15 && u32::from(cqe[63] & 1) == owner).then(|| {
            self.consumer += 1;
            self.store(CQ_RECORD, &self.consumer.to_be_bytes());
            cqe
        })
    }

    /// Settles, then gives each new CQE's syndrome, or 0 for a success.
    pub fn syndromes(&mut self) -> Vec<u8> {
        self.context.fabric().settle();
        let syndrome = |cqe: Vec<u8>| if cqe[63] >> 4 >= 13 { cqe[55] } else { 0 };
        std::iter::from_fn(|| self.poll()).map(syndrome).collect()
    }

    pub fn arm(&self, events_so_far: u32, solicited_only: bool) {
        let word = (events_so_far & 3) << 28 | u32::from(solicited_only) << 24 | self.consumer;
        self.store(CQ_RECORD + 4, &word.to_be_bytes());
        let doorbell = u64::from(word) << 32 | u64::from(self.init.send_cq);
        self.page.words()[4].store(doorbell.to_be(), Ordering::Release);
    }

    /// Settles, then takes the events: `None` for a completion event.
    pub fn events(&self) -> Vec<Option<AsyncKind>> {
        self.context.fabric().settle();
        let kind = |event| if let Event::Async { kind, .. } = event { Some(kind) } else { None };
        self.events.0.lock().unwrap().drain(..).map(kind).collect()
    }
}
