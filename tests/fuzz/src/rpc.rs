//! RPC headers, through a real session that both calls and serves.
//!
//! The application gets only what was sent to that very call, and each request at most once. The
//! victim answers no request twice and uses no tag twice. Every call ends by its deadline.

use std::task::Poll;
use std::time::Duration;

use bluebell::rpc::{
    Call, Client, Connection, Level, Method, Receipt, Responder, RpcError, RpcOptions, Server,
    Stream, StreamMethod, StreamResponder,
};
use bluebell::sim::Simulator;
use bluebell_layouts::Layout;
use bluebell_layouts::rpc::{Excess, Header, Label, Offer, RpcKeys, SLOT_BITS, flag, kind};

use crate::forger::{Forger, on_a_card};
use crate::ring::{MODES, Shape, Wire};
use crate::{Input, Tally};

const BYTES: Method<[u8], [u8]> = Method::new(0);
const NUMBER: Method<u64, u64> = Method::new(1);
const FEED: StreamMethod<[u8], [u8]> = StreamMethod::new(2);

const CALLS: usize = 6;
const EAGER: usize = 64;
const RING: usize = 1024;
const LARGE: usize = 600;
const LONGEST_CALL: Duration = Duration::from_millis(255);
/// Fills the memory that the forger offers.
const OFFERED: u8 = 0xa5;
const SHAPE: Shape =
    Shape { line: 64, slots: RING / 64, max_len: size_of::<Header>() + RING / 4, is_typed: false };

pub fn run(input: &mut Input<'_>) -> Tally {
    on_a_card(|sim, worker| {
        let options = RpcOptions::new().calls(CALLS).ring_bytes(RING).eager_limit(EAGER);
        let options = options.max_payload(LARGE).stream_window(0).quarantine(2 * LARGE);
        let options = options.arrival(input.pick(&MODES).0);
        let options = if input.rarely() { options.generations(3) } else { options };
        let ring = Wire::inbound(SHAPE).memory();
        let mut forger = Forger::new(sim, worker, ring + LARGE);
        forger.memory.write(ring, &[OFFERED; LARGE]).unwrap();
        let keys = RpcKeys { clock: input.near(0), mailbox: Wire::keys(&forger) };
        let (connection, theirs) = forger.connect::<Connection, RpcKeys>(&options, keys.bytes());
        let mut server = Server::new();
        server.serve_up_to(BYTES, LARGE / 2).serve(NUMBER).serve(FEED);
        let mut scene = Scene {
            sim,
            victim: server.add(connection),
            server,
            wire: Wire::new(forger, SHAPE, theirs.mailbox),
            pending: Vec::new(),
            held: Vec::new(),
            sent: Vec::new(),
            heard: Vec::new(),
            requests: Vec::new(),
            generation: 0,
            is_reading: true,
            tally: Tally::default(),
        };
        // These also teach the forger each method's label.
        (0..3).for_each(|method| scene.call(&mut Input::new(&[u8::MAX, method])));
        scene.listen();
        let mut acts_after_the_end = 0;
        while !input.is_empty() && acts_after_the_end < 8 {
            scene.act(input);
            acts_after_the_end += scene.victim.stats().connections_ended;
        }
        scene.finish()
    })
}

enum Pending<'w> {
    Bytes(Call<'w, [u8]>),
    Number(Call<'w, u64>),
    Feed(Stream<'w, [u8]>),
}

enum Held<'w> {
    Bytes(Responder<'w, [u8]>),
    Number(Responder<'w, u64>),
    Feed(StreamResponder<'w, [u8]>),
    Receipt(Receipt<'w>),
}

/// A message of the forger's, with the payload that it stands for.
struct Sent {
    header: Header,
    payload: Vec<u8>,
    is_delivered: bool,
}

struct Scene<'a, 'w> {
    sim: &'a Simulator,
    victim: Client<'w>,
    server: Server<'w>,
    wire: Wire<'w>,
    pending: Vec<Pending<'w>>,
    held: Vec<Held<'w>>,
    sent: Vec<Sent>,
    /// The victim's messages.
    heard: Vec<Header>,
    /// Those that are requests.
    requests: Vec<Header>,
    generation: u64,
    is_reading: bool,
    tally: Tally,
}

fn kind_of(header: &Header) -> u8 {
    Label::unpack(header.label).kind
}

fn is_last_answer(header: &Header) -> bool {
    matches!(kind_of(header), kind::REPLY | kind::FAILURE | kind::END)
}

fn payload(input: &mut Input<'_>) -> Vec<u8> {
    let len = if input.rarely() { input.below(LARGE + 8) } else { input.below(EAGER + 1) };
    input.payload(len)
}

impl Scene<'_, '_> {
    fn act(&mut self, input: &mut Input<'_>) {
        match input.below(24) {
            0..3 => self.request(input),
            3..6 => self.answer(input),
            6 => self.notice(input),
            7..10 => self.call(input),
            10..13 => self.take(input),
            13..16 => self.accept(),
            16..19 => self.respond(input),
            19 => drop(self.victim.poll()),
            20 => drop(self.victim.next_finished()),
            21 => self.sim.advance(Duration::from_millis(input.below(64) as u64)),
            22 => self.is_reading = !self.is_reading,
            _ if input.rarely() => drop(self.victim.poll_close()),
            _ => {}
        }
        self.listen();
    }

    /// Reads what the victim has sent, unless the forger is letting its ring fill.
    fn listen(&mut self) {
        self.sim.settle();
        while self.is_reading
            && let Some(record) = self.wire.receive()
        {
            let (header, body) = Header::split_from(&record).expect("a whole header");
            assert!(body.len() <= EAGER);
            if kind_of(&header) == kind::REQUEST {
                assert!(self.requests.iter().all(|it| it.tag != header.tag), "a tag came twice");
                self.requests.push(header);
            } else if is_last_answer(&header) {
                let is_asked = |it: &Header| kind_of(it) == kind::REQUEST && it.tag == header.tag;
                assert!(self.sent.iter().any(|sent| is_asked(&sent.header)), "nobody asked");
                let is_same = |it: &Header| is_last_answer(it) && it.tag == header.tag;
                assert!(!self.heard.iter().any(is_same), "a request was answered twice");
            }
            self.heard.push(header);
        }
    }

    fn request(&mut self, input: &mut Input<'_>) {
        self.generation += 1;
        let slot = (self.generation + input.near(0) % 8) % CALLS as u64;
        let label = Label::unpack(input.pick(&self.requests[..3]).label);
        let deadline = (self.sim.now() + LONGEST_CALL).as_nanos();
        self.send(self.generation << SLOT_BITS | slot, deadline, label, input);
    }

    fn answer(&mut self, input: &mut Input<'_>) {
        let Header { tag, label, .. } =
            input.pick(&self.requests[self.requests.len().max(8) - 8..]);
        let is_item = |it: &&Sent| it.header.tag == tag && kind_of(&it.header) == kind::ITEM;
        let value = self.sent.iter().filter(is_item).count() as u32;
        let label = match (input.below(8), Label::unpack(label).flags & flag::STREAM != 0) {
            (5, _) => Label { subject: input.below(7) as u16, ..Label::of(kind::FAILURE) },
            (6, _) => Label::of(kind::REQUEST_RELEASED),
            (7, true) => Label { value, ..Label::of(kind::END) },
            (_, true) => Label { value, ..Label::of(kind::ITEM) },
            (choice, false) => {
                let flags = [0, 0, flag::TELL_DELIVERED, flag::TELL_MATCHED][choice % 4];
                Label { flags, ..Label::of(kind::REPLY) }
            }
        };
        self.send(tag, self.wire.epoch(), label, input);
    }

    fn notice(&mut self, input: &mut Input<'_>) {
        let requests = self.sent.iter().rev().filter(|it| kind_of(&it.header) == kind::REQUEST);
        let tag = requests.map(|it| it.header.tag).nth(input.below(CALLS)).unwrap_or(0);
        let kinds = [kind::CANCEL, kind::REPLY_RELEASED, kind::VERDICT, kind::CREDIT, kind::CLOCK];
        let mut label = Label::of(input.pick(&kinds));
        match label.kind {
            kind::VERDICT => label.subject = input.below(3) as u16,
            kind::CREDIT => label.value = input.below(256) as u32,
            _ => {}
        }
        self.send(tag, self.wire.epoch(), label, input);
    }

    /// Sends such a message with a body that suits it, or something close.
    fn send(&mut self, tag: u64, context: u64, mut label: Label, input: &mut Input<'_>) {
        let memory = self.wire.forger.memory.remote();
        let offered = memory.address() + (memory.len() - LARGE) as u64;
        let mut body = match label.kind {
            kind::REQUEST | kind::REPLY | kind::ITEM if input.flag() => input.payload(8),
            kind::REQUEST | kind::REPLY | kind::ITEM => payload(input),
            kind::FAILURE if input.rarely() => input.any::<Excess>().bytes().to_vec(),
            _ => Vec::new(),
        };
        if body.len() > EAGER {
            label.flags |= flag::LARGE;
            let offer = Offer { address: offered, len: body.len() as u32, key: memory.key() };
            body = offer.bytes().to_vec();
        }
        let mut record = [Header { tag, context, label: label.pack() }.bytes(), &body].concat();
        input.spoil(&mut record);
        record.truncate(SHAPE.max_len);

        if let Some((header, body)) = Header::split_from(&record) {
            let is_large = Label::unpack(header.label).flags & flag::LARGE != 0;
            let payload = match Offer::split_from(body).filter(|_| is_large) {
                // The ring changes, so there is no saying what a READ of it should bring.
                Some((offer, _)) if (memory.address()..offered).contains(&offer.address) => return,
                Some((offer, _)) => vec![OFFERED; LARGE.min(offer.len as usize)],
                None => body.to_vec(),
            };
            self.sent.push(Sent { header, payload, is_delivered: false });
        }
        self.wire.send(self.wire.header(record.len()), &record);
        // The forger does not follow credit, so it has the victim empty the ring in good time.
        if self.wire.outbound.position % 8 < self.wire.outbound.slots_for(record.len()) {
            let _ = self.victim.poll();
        }
    }

    fn call(&mut self, input: &mut Input<'_>) {
        let timeout = Duration::from_millis(input.any::<u8>().into());
        let started = match input.below(3) {
            0 => self.victim.call(BYTES, &payload(input), timeout).map(Pending::Bytes),
            1 => self.victim.call(NUMBER, &input.any(), timeout).map(Pending::Number),
            _ => self.victim.stream(FEED, &payload(input), timeout).map(Pending::Feed),
        };
        self.pending.extend(started.ok());
    }

    /// Checks that the application was given what an earlier message held, for the first time.
    fn deliver(&mut self, kind: u8, tag: Option<u64>, payload: &[u8]) {
        let epoch = self.wire.epoch();
        let sent = self.sent.iter_mut().find(|Sent { header, payload: sent, is_delivered }| {
            let is_current = kind == kind::REQUEST || header.context == epoch;
            let is_addressed = kind_of(header) == kind && tag.is_none_or(|tag| tag == header.tag);
            is_current && is_addressed && sent == payload && !is_delivered
        });
        sent.expect("the application got something that was not sent to it").is_delivered = true;
        self.tally.accepted += 1;
    }

    fn take(&mut self, input: &mut Input<'_>) {
        if !self.pending.is_empty() {
            let pending = self.pending.swap_remove(input.below(self.pending.len()));
            let rest = self.poll(pending).filter(|_| !input.rarely());
            self.pending.extend(rest);
        }
    }

    /// Hands the call back unless it has ended.
    fn poll<'w>(&mut self, mut pending: Pending<'w>) -> Option<Pending<'w>> {
        let (tag, outcome) = match &mut pending {
            Pending::Bytes(call) => (call.tag(), call.try_take()),
            Pending::Number(call) => {
                (call.tag(), call.try_take().map(|reply| Ok(reply?.bytes().to_vec())))
            }
            Pending::Feed(stream) => match stream.try_next() {
                Poll::Ready(Some(Ok(item))) => {
                    self.deliver(kind::ITEM, None, &item);
                    return Some(pending);
                }
                Poll::Ready(_) => return None,
                Poll::Pending => (None, None),
            },
        };
        match outcome {
            None => return Some(pending),
            Some(Ok(reply)) => self.deliver(kind::REPLY, tag, &reply),
            Some(Err(error)) => {
                assert!(!matches!(error, RpcError::Full | RpcError::Ended), "{error}")
            }
        }
        None
    }

    fn accept(&mut self) {
        let Some(mut request) = self.server.try_request() else { return };
        let accepted = None
            .or_else(|| request.accept(BYTES).map(|(it, to)| (it.to_vec(), Held::Bytes(to))))
            .or_else(|| request.accept_stream(FEED).map(|(it, to)| (it.to_vec(), Held::Feed(to))))
            .or_else(|| {
                request.accept(NUMBER).map(|(it, to)| (it.bytes().to_vec(), Held::Number(to)))
            });
        drop(request);
        if let Some((payload, held)) = accepted {
            assert!(payload.len() <= LARGE / 2 || !matches!(held, Held::Bytes(_)));
            self.deliver(kind::REQUEST, None, &payload);
            self.held.push(held);
        }
    }

    fn respond(&mut self, input: &mut Input<'_>) {
        if self.held.is_empty() {
            return;
        }
        let held = self.held.swap_remove(input.below(self.held.len()));
        let rest = match (held, input.below(8)) {
            (_, 7) => None,
            (Held::Bytes(to), 6) => to.fail(input.any()).ok().and(None),
            (Held::Bytes(to), 5) => {
                let _ = (to.deadline(), to.is_cancelled(), to.has_room(LARGE));
                Some(Held::Bytes(to))
            }
            (Held::Bytes(to), 2..5) => {
                let level = input.pick(&[Level::Transmitted, Level::Delivered, Level::Matched]);
                to.reply_with_receipt(&payload(input), level).ok().map(Held::Receipt)
            }
            (Held::Bytes(to), _) => to.reply(&payload(input)).ok().and(None),
            (Held::Number(to), _) => to.reply(&0).ok().and(None),
            (Held::Feed(to), 6) => to.finish().ok().and(None),
            (Held::Feed(mut to), _) => {
                let _ = to.try_send(&payload(input));
                Some(Held::Feed(to))
            }
            (Held::Receipt(it), _) => it.outcome().is_none().then_some(Held::Receipt(it)),
        };
        self.held.extend(rest);
    }

    fn finish(mut self) -> Tally {
        self.is_reading = true;
        self.sim.advance(2 * LONGEST_CALL);
        for pending in std::mem::take(&mut self.pending) {
            let turns = 0..self.sent.len() + 100;
            let rest = turns.into_iter().try_fold(pending, |pending, _| {
                self.listen();
                self.poll(pending)
            });
            assert!(rest.is_none(), "a call outlived its deadline");
        }
        self.held.clear();
        self.listen();
        self.victim.abort();
        let stats = self.victim.stats();
        let ended = stats.calls_answered
            + stats.calls_failed
            + stats.calls_timed_out
            + stats.calls_cancelled
            + stats.calls_lost;
        assert_eq!(stats.calls, ended);
        assert_eq!(stats.bytes_exposed, stats.bytes_released);
        Tally { refused: stats.protocol_errors as usize, ..self.tally }
    }
}
