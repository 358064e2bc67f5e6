//! A peer that speaks the handshake by hand, and so is free to write whatever it likes afterwards.

use std::mem::offset_of;
use std::time::Duration;

use bluebell::connect::{ConnectOptions, Endpoint, Offer};
use bluebell::route::Address;
use bluebell::sim::{Objects, Simulator};
use bluebell::{
    Access, Gid, GidType, Mtu, QueueOptions, QueuePair, Region, RemoteSpan, Worker, op,
};
use bluebell_layouts::Layout;
use bluebell_layouts::broadcast::BroadcastTerms;
use bluebell_layouts::handshake::{
    ControlKey, ControlPage, Farewell, Header, Introduction, MAGIC, QueueAddress, Ready, TAG_LEN,
    VERSION, message,
};
use bluebell_layouts::snapshot::SnapshotTerms;
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

use crate::Input;

pub const MAILBOX: u8 = 2;
pub const SNAPSHOT: u8 = 3;
pub const RPC: u8 = 4;
const BROADCAST: u8 = 5;

/// Of a handshake, and of keepalives where there are any.
pub const TIMEOUT: Duration = Duration::from_millis(100);

const READY: usize = offset_of!(ControlPage, ready);

/// Runs `scene` on a new card, on which it must break no rule and leave nothing.
pub fn on_a_card<T>(scene: impl FnOnce(&Simulator, &Worker) -> T) -> T {
    let sim = Simulator::stepped(0);
    let device = sim.device().unwrap();
    let card = sim.card_of(&device).unwrap();
    let outcome = scene(&sim, &device.worker().unwrap());
    drop(device);
    assert_eq!(sim.take_findings(), []);
    assert_eq!(card.objects(), Objects::default());
    outcome
}

/// A handshake so far.
#[derive(Default)]
pub struct Transcript {
    key: Vec<u8>,
    last_tag: [u8; TAG_LEN],
}

impl Transcript {
    pub fn use_key(&mut self, key: Option<&[u8]>) {
        self.key = key.map_or(Vec::new(), |key| Sha256::digest(key).to_vec());
    }

    pub fn epoch(&self) -> u64 {
        u64::split_from(&self.last_tag).unwrap().0.max(1)
    }

    fn tag(&self, bytes: &[u8]) -> [u8; TAG_LEN] {
        let mac = Hmac::<Sha256>::new_from_slice(&self.key).unwrap();
        mac.chain_update(self.last_tag).chain_update(bytes).finalize().into_bytes().into()
    }

    /// A message as far as its tag.
    pub fn frame(&self, message: u8, body: &[u8]) -> Vec<u8> {
        let len = (size_of::<Header>() + body.len() + TAG_LEN) as u32;
        let keyed = u8::from(!self.key.is_empty());
        [Header { magic: MAGIC, version: VERSION, message, keyed, len }.bytes(), body].concat()
    }

    pub fn seal(&mut self, frame: &[u8]) -> Vec<u8> {
        self.last_tag = self.tag(frame);
        [frame, &self.last_tag].concat()
    }

    /// Takes in a message from the other end, and gives its type and body.
    pub fn follow<'a>(&mut self, message: &'a [u8]) -> (u8, &'a [u8]) {
        let (header, rest) = Header::split_from(message).unwrap();
        assert_eq!(header.len as usize, message.len());
        let (body, tag) = rest.split_last_chunk().unwrap();
        self.last_tag = *tag;
        (header.message, body)
    }

    pub fn seal_ready(&self, ready: &mut Ready, from_initiator: bool) {
        let role = if from_initiator { b"initiator" } else { b"responder" };
        ready.tag = self.tag(&[role, &ready.bytes()[..offset_of!(Ready, tag)]].concat());
    }
}

/// The terms that go with those in the body of a hello.
pub fn matching_terms(hello: &[u8]) -> (u8, Vec<u8>) {
    let (theirs, rest) = Introduction::split_from(hello).unwrap();
    let mut terms = rest[..theirs.terms_len.into()].to_vec();
    if theirs.protocol == SNAPSHOT {
        terms[offset_of!(SnapshotTerms, publishes)] ^= 1;
    }
    if theirs.protocol == BROADCAST {
        terms[offset_of!(BroadcastTerms, publishes)] ^= 1;
        terms[offset_of!(BroadcastTerms, longest)] ^= size_of::<u64>() as u8;
    }
    (theirs.protocol, terms)
}

pub struct Forger<'w> {
    queue: QueuePair<'w>,
    sim: Simulator,
    control: Region,
    staging: Region,
    their_control: ControlKey,
    pub transcript: Transcript,
    /// What the other end may read and write.
    pub memory: Region,
}

impl<'w> Forger<'w> {
    pub fn new(sim: &Simulator, worker: &'w Worker, memory: usize) -> Self {
        let domain = worker.device().domain().unwrap();
        let options = QueueOptions::new().send_depth(32).receive_depth(0);
        Self {
            queue: worker.queue_pair(&domain, &options).unwrap(),
            sim: sim.clone(),
            control: domain.region(size_of::<ControlPage>(), Access::REMOTE_WRITE).unwrap(),
            staging: domain.region(4096, Access::empty()).unwrap(),
            their_control: ControlKey::zeroed(),
            transcript: Transcript::default(),
            memory: domain.region(memory, Access::REMOTE_WRITE | Access::REMOTE_READ).unwrap(),
        }
    }

    /// Connects by the rules to a new endpoint, and gives that and its keys.
    pub fn connect<E: Endpoint<'w>, Keys: Layout>(
        &mut self,
        options: &E::Options,
        keys: &[u8],
    ) -> (E, Keys) {
        let link = ConnectOptions::new().keepalive(None);
        let offer = Offer::<E>::new(self.queue.worker(), &link, options).unwrap();
        let (_, hello) = self.transcript.follow(offer.blob());
        self.meet(hello);
        let (protocol, terms) = matching_terms(hello);
        let welcome = self.introduction(protocol, &terms, b"");
        let welcome = self.transcript.seal(&self.transcript.frame(message::WELCOME, &welcome));
        let connecting = offer.finish(&welcome).unwrap();
        self.sim.settle();
        let theirs = self.their_ready().unwrap();
        let mut ready = self.ready(keys);
        self.transcript.seal_ready(&mut ready, false);
        self.send_ready(ready.bytes());
        (connecting.wait().unwrap(), Keys::split_from(&theirs.body).unwrap().0)
    }

    /// The body of a hello or a welcome.
    pub fn introduction(&self, protocol: u8, terms: &[u8], text: &[u8]) -> Vec<u8> {
        let ours = self.queue.address();
        let address = QueueAddress {
            gid: ours.gid().0,
            qpn: ours.qpn(),
            psn: ours.psn(),
            mtu: 4096,
            read_depth: ours.read_depth(),
            fabric: 3,
            ..Layout::zeroed()
        };
        let fixed = Introduction {
            address,
            control: self.control_key(),
            protocol,
            terms_len: terms.len() as u16,
            text_len: text.len() as u16,
            ..Layout::zeroed()
        };
        [fixed.bytes(), terms, text].concat()
    }

    /// Connects the queue pair to the one in the other end's introduction.
    pub fn meet(&mut self, introduction: &[u8]) {
        let (Introduction { address, control, .. }, _) =
            Introduction::split_from(introduction).unwrap();
        let peer = Address::new(address.qpn, address.psn)
            .with_gid(Gid(address.gid), GidType::RoceV2)
            .with_mtu(Mtu::Bytes4096)
            .with_read_depth(address.read_depth);
        // A spoiled hello may have led the other end to an address that this one cannot reach.
        let _ = self.queue.connect(&peer);
        self.their_control = control;
    }

    fn control_key(&self) -> ControlKey {
        let remote = self.control.remote();
        ControlKey { address: remote.address(), key: remote.key(), reserved: 0 }
    }

    /// A ready record, still without its tag.
    pub fn ready(&self, keys: &[u8]) -> Ready {
        let (control, body_len) = (self.control_key(), keys.len() as u16);
        let mut ready = Ready { control, body_len, ..Layout::zeroed() };
        ready.body[..keys.len()].copy_from_slice(keys);
        ready
    }

    pub fn their_ready(&mut self) -> Option<Ready> {
        let mut ready = Ready::zeroed();
        self.control.read(READY, ready.bytes_mut()).unwrap();
        (ready != Ready::zeroed()).then(|| {
            self.their_control = ready.control;
            ready
        })
    }

    pub fn send_ready(&mut self, ready: &[u8]) {
        self.write_control(READY, ready);
    }

    /// Writes a farewell that is mostly whole, with any count and flags.
    pub fn say_farewell(&mut self, input: &mut Input<'_>) {
        let sent = input.below(4) as u64;
        let farewell = Farewell::new(self.transcript.epoch(), input.near(sent), input.any());
        let mut bytes = farewell.bytes().to_vec();
        input.spoil(&mut bytes);
        self.write_control(offset_of!(ControlPage, farewell), &bytes);
    }

    fn write_control(&mut self, offset: usize, bytes: &[u8]) {
        let ControlKey { address, key, .. } = self.their_control;
        self.write(address + offset as u64, key, bytes, None);
    }

    /// WRITEs and lets the card run. Once the other end has stopped answering, nothing happens.
    pub fn write(&mut self, address: u64, key: u32, bytes: &[u8], immediate: Option<u32>) {
        let bytes = &bytes[..bytes.len().min(self.staging.len())];
        self.staging.write(0, bytes).unwrap();
        let source = self.staging.span().slice(0, bytes.len()).unwrap();
        let work = op::write(source, RemoteSpan::new(address, bytes.len(), key));
        let _ = match immediate {
            Some(immediate) => self.queue.post(work.immediate(immediate)).is_ok(),
            None => self.queue.post(work).is_ok(),
        };
        self.sim.settle();
        while self.queue.poll_send().is_some() {}
    }
}
