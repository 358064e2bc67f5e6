//! What a peer could send that bluebell itself never would.

mod endings;
mod first_release;
mod isolation;
mod overtaken;
mod pieces;

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::time::Duration;

use bluebell_layouts::Layout;
use bluebell_layouts::rpc::{Header, Label, Offer, SLOT_BITS, flag, kind};

use crate::connect::{self, ConnectOptions, Link, Protocol};
use crate::rpc::{
    Client, Connection, Method, RpcError, RpcOptions, Server, StreamMethod, Violation,
};
use crate::worker::WorkerState;
use crate::{Access, Cause, Completion, Inline, Region, RemoteSpan, Worker, op};

const NUMBER: Method<u64, u64> = Method::new(0);
const BYTES: Method<[u8], [u8]> = Method::new(1);
const FEED: StreamMethod<(), [u8]> = StreamMethod::new(2);
const LONG: Duration = Duration::from_secs(1);
const EAGER: usize = 64;
const FIRST_TAG: u64 = 1 << SLOT_BITS;

fn worker() -> Worker {
    crate::sim::Simulator::stepped(6).device().unwrap().worker().unwrap()
}

/// One end of a connection, and the raw mailbox at the other.
struct Forger<'w>(Connection<'w>);

fn pair(worker: &Worker) -> (Client<'_>, Forger<'_>) {
    let options = RpcOptions::new().calls(4).ring_bytes(4096).eager_limit(EAGER).stream_window(0);
    pair_with(worker, &options.max_payload(1 << 20))
}

fn pair_with<'w>(worker: &'w Worker, options: &RpcOptions) -> (Client<'w>, Forger<'w>) {
    let end = (worker, &ConnectOptions::new().keepalive(None), options);
    let (near, far) = connect::pair_with::<Connection, Connection>(end, end).unwrap();
    (Client::new(near), Forger(far))
}

impl Forger<'_> {
    fn record(&self, tag: u64, label: Label, body: &[u8]) -> Vec<u8> {
        [self.0.session.wire.header(tag, label).bytes(), body].concat()
    }

    fn send(&mut self, tag: u64, label: Label, body: &[u8]) {
        let record = self.record(tag, label, body);
        self.0.session.wire.channel.send(&record, &[]).unwrap();
    }

    /// `len` sevens, and the offer of them.
    fn sevens(&self, len: u32) -> (Region, Offer) {
        let source = self.0.link().domain().region(len as usize, Access::REMOTE_READ).unwrap();
        source.write(0, &[7].repeat(len as usize)).unwrap();
        let offer = Offer { address: source.remote().address(), len, key: source.remote().key() };
        (source, offer)
    }

    /// Offers 1,000 of those, for the first tag.
    fn offer(&mut self, label: Label) -> Region {
        let (source, offer) = self.sevens(1000);
        self.send(FIRST_TAG, Label { flags: label.flags | flag::LARGE, ..label }, offer.bytes());
        source
    }

    fn next_label(&mut self) -> Label {
        Label::unpack(self.receive().0.label)
    }

    fn receive(&mut self) -> (Header, Vec<u8>) {
        let (channel, mut buffer) = (&mut self.0.session.wire.channel, [0; 2048]);
        let worker = channel.link.worker().clone();
        let record =
            &until(&worker, || channel.receive(&mut buffer).unwrap().map(|at| buffer[at].to_vec()));
        Header::split_from(record).map(|(header, body)| (header, body.to_vec())).unwrap()
    }

    fn read(&mut self, remote: RemoteSpan) -> Result<Vec<u8>, Cause> {
        let link = self.0.link();
        let buffer = link.domain().pool(1, remote.len()).unwrap().take().unwrap();
        link.queues().send.post(op::read(buffer, remote).signaled(0)).unwrap();
        let completion = next_requested(link);
        let outcome = completion.result().map_err(|failure| failure.cause());
        outcome.map(|()| completion.into_buffers().next().unwrap().to_vec())
    }

    /// Writes zeros to the first word of `remote`.
    fn write(&mut self, remote: RemoteSpan) -> Result<(), Cause> {
        let (link, word) = (self.0.link(), remote.slice(0, 8).unwrap());
        link.queues().send.post(op::write(Inline(&[0; 8]), word).signaled(0)).unwrap();
        next_requested(link).result().map_err(|failure| failure.cause())
    }
}

fn until<T>(worker: &Rc<WorkerState>, mut attempt: impl FnMut() -> Option<T>) -> T {
    worker.wait(worker.now() + LONG, || attempt().into()).expect("it never happened")
}

/// A failure comes after a completion with no id, for the unsignaled work before it.
fn next_requested(link: &Link) -> Completion {
    until(link.worker(), || {
        link.queues().poll_send().filter(|completion| completion.id().is_some())
    })
}

#[test]
fn a_reply_has_to_match_the_epoch_and_the_whole_tag() {
    let worker = worker();
    let (client, mut forger) = pair(&worker);
    let reply = Label::of(kind::REPLY);
    let call = client.call(NUMBER, &0, LONG).unwrap();
    let tag = call.tag().unwrap();

    let foreign = Header { tag, context: client.epoch() ^ 1, label: reply.pack() };
    forger.0.session.wire.send(&foreign, [&[], 1u64.bytes()]).unwrap();
    for never_used in [tag + 1, tag + 4, tag + FIRST_TAG, tag | 1 << 63] {
        forger.send(never_used, reply, 2u64.bytes());
    }
    forger.send(tag, reply, 3u64.bytes());
    forger.send(tag, reply, 4u64.bytes());
    assert_eq!(call.wait(), Ok(3));

    // The same slot, a generation on.
    let next = client.call(NUMBER, &0, LONG).unwrap();
    forger.send(tag + FIRST_TAG, reply, 5u64.bytes());
    forger.send(tag + FIRST_TAG, reply, 6u64.bytes());
    until(worker.state(), || client.poll().ok().filter(|()| client.stats().stale_duplicate == 2));
    assert_eq!(next.wait(), Ok(5));
    assert_eq!((client.stats().stale_old_connection, client.stats().stale_unknown), (1, 4));
}

#[test]
fn a_typed_payload_of_the_wrong_length_fails_only_its_call() {
    let worker = worker();
    let (client, mut forger) = pair(&worker);
    let mut server = Server::new();
    server.serve(NUMBER).add(client.clone());
    forger.send(FIRST_TAG, Label::unpack(NUMBER.label()), &[0; 7]);
    assert!(server.wait_request(LONG).unwrap().accept(NUMBER).is_none());
    let refusal = Label::unpack(forger.receive().0.label);
    assert_eq!(
        (refusal.kind, refusal.subject),
        (kind::FAILURE, bluebell_layouts::rpc::cause::WRONG_TYPE)
    );

    for (len, outcome) in [(7, Err(RpcError::WrongType)), (9, Err(RpcError::WrongType)), (8, Ok(0))]
    {
        let call = client.call(NUMBER, &0, LONG).unwrap();
        forger.send(call.tag().unwrap(), Label::of(kind::REPLY), &[0; 9][..len]);
        assert_eq!(call.wait(), outcome);
    }
}

#[test]
fn a_typed_item_of_the_wrong_length_cancels_only_its_stream() {
    let worker = worker();
    let (client, mut forger) = pair(&worker);
    let stream = client.stream(StreamMethod::<(), u64>::new(3), &(), LONG).unwrap();
    for (value, item) in (0..).zip([&[0; 8][..], &[0; 7], &[0; 8]]) {
        forger.send(FIRST_TAG, Label { value, ..Label::of(kind::ITEM) }, item);
    }
    assert!(stream.eq([Ok(0), Err(RpcError::WrongType)]));
    client.poll().unwrap();
    let mut kinds = core::iter::repeat_with(|| Label::unpack(forger.receive().0.label).kind);
    assert!(kinds.any(|kind| kind == kind::CANCEL));

    forger.send(FIRST_TAG, Label { value: 3, ..Label::of(kind::END) }, &[]);
    let calls = [(); 4].map(|()| until(worker.state(), || client.call(NUMBER, &0, LONG).ok()));
    assert_eq!((client.stats().calls_failed, client.poll()), (1, Ok(())));
    drop(calls);
}

#[test]
fn each_malformed_message_ends_its_own_connection_and_no_other() {
    let request = Label::unpack(BYTES.label());
    let flagged = |label, flags| Label { flags, ..label };
    let item = |value| Label { value, ..Label::of(kind::ITEM) };
    let huge = Offer { address: 0, len: u32::MAX, key: 0 };
    let (call, stream) = (FIRST_TAG, FIRST_TAG + 1);
    let asked = (FIRST_TAG, request, &[][..]);
    type Message<'a> = (u64, Label, &'a [u8]);
    let cases: &[(&[Message<'_>], Violation)] = &[
        (&[(call, Label::of(0), &[])], Violation::Label),
        (&[(call, Label::of(200), &[])], Violation::Label),
        (&[(call, flagged(request, 0x80), &[])], Violation::Label),
        (&[(call, flagged(Label::of(kind::REPLY), flag::STREAM), &[])], Violation::Label),
        (&[(call, Label::of(kind::FAILURE), &[])], Violation::Label),
        (&[(call, request, &[0; EAGER + 1])], Violation::Length),
        (&[(call, Label::of(kind::REPLY), &[0; EAGER + 1])], Violation::Length),
        (&[(call, flagged(request, flag::LARGE), &[0; 15])], Violation::Length),
        (&[(call, flagged(request, flag::LARGE), huge.bytes())], Violation::Length),
        (&[(call, flagged(Label::of(kind::REPLY), flag::LARGE), huge.bytes())], Violation::Length),
        (&[(FIRST_TAG + 4, request, &[])], Violation::Tag),
        (&[(0, request, &[])], Violation::Tag),
        (&[asked, (2 * FIRST_TAG, request, &[])], Violation::Tag),
        (&[(FIRST_TAG, Label { subject: 99, ..request }, &[]), asked], Violation::Tag),
        (&[(call, Label::of(kind::CANCEL), &[])], Violation::State),
        (&[asked, (call, Label::of(kind::REPLY_RELEASED), &[])], Violation::State),
        (&[asked, (call, Label::of(kind::VERDICT), &[])], Violation::State),
        (&[(call, item(0), &[])], Violation::State),
        (&[(stream, Label::of(kind::REPLY), &[])], Violation::State),
        (&[asked, (call, Label { value: 1, ..Label::of(kind::CREDIT) }, &[])], Violation::Window),
        (&[(stream, item(1), &[])], Violation::Window),
        (&[(stream, item(0), &[]), (stream, Label::of(kind::END), &[])], Violation::Window),
        (&[0, 1, 2].map(|n| (stream, item(n), &[0; EAGER][..])), Violation::Window),
    ];

    let worker = worker();
    let mut server = Server::new();
    let (bystander, mut its_peer) = pair(&worker);
    server.serve(BYTES).serve(NUMBER).add(bystander);
    for (number, (messages, violation)) in cases.iter().enumerate() {
        let (victim, mut forger) = pair(&worker);
        server.add(victim.clone());
        let pending = (victim.call(BYTES, &[], LONG), victim.stream(FEED, &(), LONG));
        messages.iter().for_each(|(tag, label, body)| forger.send(*tag, *label, body));
        let mut held = Vec::new();
        until(worker.state(), || {
            let accepted = server.try_request().and_then(|mut request| request.accept(BYTES));
            held.extend(accepted.map(|(_, responder)| responder));
            (server.clients().len() == 1).then_some(())
        });
        assert_eq!(pending.0.unwrap().wait(), Err(RpcError::Protocol(*violation)), "case {number}");
    }
    assert_eq!(server.stats().protocol_errors, cases.len() as u64);

    its_peer.send(FIRST_TAG, Label::unpack(NUMBER.label()), 7u64.bytes());
    assert_eq!(server.wait_request(LONG).unwrap().accept(NUMBER).unwrap().0, 7);
}

#[test]
fn a_tag_that_has_been_answered_is_not_served_again() {
    let worker = worker();
    let (victim, mut forger) = pair(&worker);
    let mut server = Server::new();
    server.serve(NUMBER).add(victim.clone());
    forger.send(FIRST_TAG, Label::unpack(NUMBER.label()), 7u64.bytes());
    server.wait_request(LONG).unwrap().accept(NUMBER).unwrap().1.reply(&8).unwrap();
    forger.send(FIRST_TAG, Label::unpack(NUMBER.label()), 7u64.bytes());
    assert!(server.wait_request(LONG).is_none());
    assert_eq!(victim.poll(), Err(RpcError::Protocol(Violation::Tag)));
}

#[test]
fn an_item_may_not_ask_for_a_receipt() {
    let worker = worker();
    let (client, mut forger) = pair(&worker);
    let mut stream = client.stream(FEED, &(), LONG).unwrap();
    forger.send(FIRST_TAG, Label { flags: flag::TELL_MATCHED, ..Label::of(kind::ITEM) }, &[]);
    assert_eq!(stream.next(), Some(Err(RpcError::Protocol(Violation::Label))));
}

#[test]
fn no_label_passes_for_a_method_that_is_not_served() {
    let worker = worker();
    for label in [0, u64::MAX] {
        let (victim, mut forger) = pair(&worker);
        let mut server = Server::new();
        server.serve(Method::<(), ()>::new(u16::MAX)).add(victim.clone());
        forger.send(FIRST_TAG, Label::unpack(label), &[]);
        assert!(server.wait_request(LONG).is_none());
        assert_eq!(victim.poll(), Err(RpcError::Protocol(Violation::Label)));
    }
}

#[test]
fn random_messages_never_panic_or_hang() {
    let worker = worker();
    let mut random = fastrand::Rng::with_seed(6);
    let mut survived = 0;
    for _ in 0..300 {
        let (victim, mut forger) = pair(&worker);
        let mut server = Server::new();
        server.serve(BYTES).serve(FEED).add(victim.clone());
        let (_source, offer) = forger.sevens(100);
        let mut calls = [&[][..], &[0; 100]].map(|bytes| victim.call(BYTES, bytes, LONG).ok());
        let mut stream = victim.stream(FEED, &(), LONG).unwrap();
        for _ in 0..30 {
            let mut label = match random.u8(..4) {
                0 => Label::unpack(BYTES.label()),
                _ => Label { subject: random.u16(1..3), ..Label::of(random.u8(1..14)) },
            };
            label.flags = if random.u8(..3) == 0 { 1 << random.u8(..5) } else { 0 };
            label.flags |= if label.flags == flag::IN_PIECES { flag::LARGE } else { 0 };
            let body = if label.flags & flag::LARGE != 0 { offer.bytes() } else { &[] };
            let mut record =
                forger.record(random.u64(1..3) * FIRST_TAG + random.u64(..4), label, body);
            if random.u8(..30) == 0 {
                record.truncate(random.usize(..record.len()));
            }
            if forger.0.session.wire.channel.send(&record, &[]).is_err() || victim.poll().is_err() {
                break;
            }
            worker.relax();
            if let Some((_, responder)) = server.try_request().and_then(|mut r| r.accept(BYTES)) {
                let _ = responder.reply(&[0; 100][..random.usize(..100)]);
            }
            calls[random.usize(..2)]
                .take_if(|call| call.try_take().is_some() || random.u8(..9) == 0);
            let _ = stream.try_next();
            survived += 1;
        }
        drop((calls, stream));
        let stats = victim.stats();
        let ended =
            stats.calls_answered + stats.calls_failed + stats.calls_cancelled + stats.calls_lost;
        assert_eq!((stats.calls, ended), (3, 3));
    }
    assert!(survived > 600, "only {survived} messages were tried");
}

#[test]
fn a_large_payload_can_be_read_by_its_peer_alone_and_written_by_none() {
    let worker = worker();
    for is_write in [true, false] {
        let (client, mut peer) = pair(&worker);
        let (_other, mut stranger) = pair(&worker);
        let _call = client.call(BYTES, &[7; 1000], LONG).unwrap();
        let (offer, _) = Offer::split_from(&peer.receive().1).unwrap();
        let remote = RemoteSpan::new(offer.address, 8, offer.key);

        assert_eq!(peer.read(remote), Ok([7; 8].to_vec()));
        if is_write {
            assert_eq!(peer.write(remote), Err(Cause::RemoteAccess));
        } else {
            assert_eq!(stranger.read(remote), Err(Cause::RemoteAccess));
        }
    }
}

#[test]
fn the_worker_leaves_an_idle_servers_requests_in_the_ring_for_its_fast_path() {
    let worker = worker();
    let (served, mut forger) = pair(&worker);
    let mut server = Server::new();
    server.serve(NUMBER).add(served.clone());
    forger.send(FIRST_TAG, Label::unpack(NUMBER.label()), 7u64.bytes());
    worker.wait(Duration::from_millis(1));
    assert!(served.session.borrow().wire.channel.has_input());
    assert_eq!(server.try_request().unwrap().accept(NUMBER).unwrap().0, 7);
}

#[test]
fn only_a_layout_past_its_first_version_pays_for_versions() {
    use crate::rpc::payload::has_versions;
    crate::layout! { struct Grown { first: u64, #[since(2)] second: u64 } }
    let pays = [has_versions::<[u8]>(), has_versions::<u64>(), has_versions::<Grown>()];
    assert_eq!(pays, [false, false, true]);
}
