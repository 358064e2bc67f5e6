//! A million calls under chaos, with random timeouts, cancels, restarts and sizes.
//!
//! Each call has a number. It travels in the request, and decides every byte of the answer.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use bluebell::connect::{self, ConnectOptions};
use bluebell::mailbox::Arrival;
use bluebell::rpc::{
    Call, Client, Connection, Level, Method, Responder, RpcError, RpcOptions, RpcStats, Server,
    Stream, StreamMethod, StreamResponder,
};
use bluebell::sim::{Chaos, Simulator};
use bluebell::{Instant, Worker};
use fastrand::Rng;

use crate::heap;

type Numbered = (u64, [u8]);

const ASK: Method<Numbered, Numbered> = Method::new(0);
const LIST: StreamMethod<Numbered, Numbered> = StreamMethod::new(1);

const CALLS: u64 = 1_000_000;
const CLIENTS: usize = 3;
const WINDOW: usize = 24;
const ITEMS: u64 = 5;

/// The payload that `seed` stands for: mostly short, and now and then pulled.
fn payload(noise: &[u8], seed: u64) -> &[u8] {
    let mut random = Rng::with_seed(seed);
    let longest = match random.u32(..2000) {
        0 => 20_000,
        1..40 => 600,
        40..300 => 200,
        _ => 24,
    };
    &noise[random.usize(..1000)..][..random.usize(..=longest)]
}

/// Which payload of a call: its request, or its reply or one of its items.
fn seed(number: u64, part: u64) -> u64 {
    number * 16 + part
}

enum Pending<'w> {
    Call(Call<'w, Numbered>),
    /// With the count of items so far.
    Stream(Stream<'w, Numbered>, u64),
}

struct Caller<'w> {
    client: Client<'w>,
    pending: Vec<(u64, Pending<'w>)>,
}

enum Held<'w> {
    Call(Responder<'w, Numbered>),
    Stream(StreamResponder<'w, Numbered>, u64),
}

struct World<'w> {
    workers: [&'w Worker; 2],
    random: Rng,
    noise: &'w [u8],
    callers: Vec<Caller<'w>>,
    server: Server<'w>,
    held: Vec<(u64, Held<'w>)>,
    /// For each call, how many times it ran and how many times it ended.
    ran: Vec<u8>,
    ended: Vec<u8>,
    started: u64,
    outcomes: HashMap<&'static str, u64>,
    /// Of the clients that have gone.
    past_stats: RpcStats,
}

impl<'w> World<'w> {
    fn connect(&mut self) -> Caller<'w> {
        let link = ConnectOptions::new().keepalive(Some(Duration::from_secs(1)));
        let [near, far] = [(); 2].map(|()| {
            let modes = [Arrival::Immediate, Arrival::Stamped, Arrival::Checksummed];
            let options = RpcOptions::new().calls(WINDOW).ring_bytes(2048).eager_limit(256);
            let options = options.stream_window(0).quarantine(16 << 10);
            options.arrival(self.random.choice(modes).unwrap()).fallback(Arrival::Immediate)
        });
        let ends = ((self.workers[0], &link, &near), (self.workers[1], &link, &far));
        let (near, far) = connect::pair_with::<Connection, Connection>(ends.0, ends.1).unwrap();
        self.server.add(far);
        Caller { client: Client::new(near), pending: Vec::with_capacity(WINDOW) }
    }

    fn start_call(&mut self, who: usize) -> bool {
        let (number, caller) = (self.started, &mut self.callers[who]);
        let request = (&number, payload(self.noise, seed(number, 0)));
        let longest = if self.random.u8(..5) == 0 { 10 } else { 5000 };
        let timeout = Duration::from_micros(self.random.u64(..longest));
        let started = match self.random.u8(..100) {
            0 => caller
                .client
                .stream(LIST, request, timeout)
                .map(|stream| Pending::Stream(stream, 0)),
            _ => caller.client.call(ASK, request, timeout).map(Pending::Call),
        };
        match started {
            Ok(pending) => caller.pending.push((number, pending)),
            Err(RpcError::Full | RpcError::Disconnected(_)) => return false,
            Err(error) => panic!("call {number} could not start: {error}"),
        }
        self.started += 1;
        true
    }

    fn check(&self, (got, bytes): (u64, Vec<u8>), number: u64, part: u64) {
        assert_eq!(got, number, "a reply reached the wrong call");
        assert!(bytes == payload(self.noise, seed(number, part)), "call {number} got wrong bytes");
    }

    /// Polls or cancels a call, and hands it back if it goes on.
    fn advance(&mut self, number: u64, pending: Pending<'w>) -> Option<Pending<'w>> {
        let cancel = self.random.u8(..40) == 0;
        let outcome = match pending {
            Pending::Call(call) if cancel && self.random.bool() => {
                call.cancel().map(|reply| self.check(reply, number, 1))
            }
            _ if cancel => Err(RpcError::Cancelled),
            Pending::Call(mut call) => match call.try_take() {
                Some(outcome) => outcome.map(|reply| self.check(reply, number, 1)),
                None => return Some(Pending::Call(call)),
            },
            Pending::Stream(mut stream, items) => match stream.try_next() {
                Poll::Pending => return Some(Pending::Stream(stream, items)),
                Poll::Ready(Some(Ok(item))) => {
                    self.check(item, number, items + 1);
                    return Some(Pending::Stream(stream, items + 1));
                }
                Poll::Ready(Some(Err(error))) => Err(error),
                Poll::Ready(None) => {
                    assert_eq!(items, ITEMS);
                    Ok(())
                }
            },
        };
        let name = match outcome {
            Ok(()) => "answered",
            Err(RpcError::TimedOut) => "timed out",
            Err(RpcError::Cancelled) => "cancelled",
            Err(RpcError::Disconnected(_)) => "lost",
            Err(RpcError::Unanswered | RpcError::Overloaded) => "failed",
            Err(RpcError::Application(code)) if u64::from(code) == number => "failed",
            Err(error) => panic!("call {number} ended with: {error}"),
        };
        *self.outcomes.entry(name).or_default() += 1;
        self.ended[number as usize] += 1;
        None
    }

    fn poll_calls(&mut self, who: usize) {
        let mut pending = std::mem::take(&mut self.callers[who].pending);
        for _ in 0..pending.len() {
            let (number, call) = pending.swap_remove(self.random.usize(..pending.len()));
            pending.extend(self.advance(number, call).map(|call| (number, call)));
        }
        self.callers[who].pending = pending;
    }

    fn take_request(&mut self) -> bool {
        let Some(mut request) = self.server.try_request() else { return false };
        let ((number, bytes), held) = match request.accept(ASK) {
            Some((payload, responder)) => (payload, Held::Call(responder)),
            None => request.accept_stream(LIST).map(|(p, r)| (p, Held::Stream(r, 0))).unwrap(),
        };
        assert!(bytes == payload(self.noise, seed(number, 0)), "request {number} has wrong bytes");
        self.ran[number as usize] += 1;
        self.held.push((number, held));
        true
    }

    /// Answers a request somehow, and hands it back if there is more to do.
    fn answer(&mut self, number: u64, held: Held<'w>) -> Option<Held<'w>> {
        let reply = |part| (&number, payload(self.noise, seed(number, part)));
        let sent = match (held, self.random.u8(..100)) {
            (_, 0) => Ok(()),
            (Held::Call(responder), 1) => responder.fail(number as u32),
            (Held::Call(responder), 2..5) => {
                let level =
                    self.random.choice([Level::Transmitted, Level::Delivered, Level::Matched]);
                responder.reply_with_receipt(reply(1), level.unwrap()).map(drop)
            }
            (Held::Call(responder), _) => responder.reply(reply(1)),
            (Held::Stream(responder, ITEMS), _) => responder.finish(),
            (Held::Stream(mut responder, items), _) => match responder.try_send(reply(items + 1)) {
                Ok(()) => return Some(Held::Stream(responder, items + 1)),
                Err(RpcError::Full) => return Some(Held::Stream(responder, items)),
                Err(error) => Err(error),
            },
        };
        match sent {
            Ok(())
            | Err(RpcError::Disconnected(_) | RpcError::Cancelled | RpcError::Overloaded) => None,
            Err(error) => panic!("call {number} could not be answered: {error}"),
        }
    }

    fn serve(&mut self) {
        while self.random.u8(..60) != 0 && self.take_request() {}
        for _ in 0..self.random.usize(..=self.held.len()) {
            let (number, held) = self.held.swap_remove(self.random.usize(..self.held.len()));
            let rest = self.answer(number, held);
            self.held.extend(rest.map(|held| (number, held)));
        }
    }

    /// Replaces a client whose connection has ended. The server keeps its requests.
    fn restart(&mut self, who: usize) {
        while !self.callers[who].pending.is_empty() {
            self.poll_calls(who);
        }
        self.past_stats = self.past_stats + self.callers[who].client.stats();
        self.callers[who] = self.connect();
    }

    fn turn(&mut self) {
        for who in 0..CLIENTS {
            while self.started < CALLS && self.random.u8(..20) != 0 && self.start_call(who) {}
            self.poll_calls(who);
            match self.random.u32(..2000) {
                0 => self.callers[who].client.abort(),
                1 => self.server.clients().iter().take(1).for_each(Client::abort),
                _ => {}
            }
            if let Err(error) = self.callers[who].client.poll() {
                assert!(matches!(error, RpcError::Disconnected(_)), "{error}");
                self.restart(who);
            }
        }
        self.serve();
    }
}

#[test]
fn a_million_calls_each_end_once_with_their_own_reply_in_flat_memory() {
    let seed = std::env::var("BLUEBELL_SEED").map_or(6, |seed| seed.parse().unwrap());
    let simulator = Simulator::builder().stepped().seed(seed).chaos(Chaos::all()).build();
    let nanos = Arc::new(AtomicU64::new(0));
    let workers = [(); 2].map(|()| {
        let (device, nanos) = (simulator.device().unwrap(), nanos.clone());
        device.worker_with_clock(move || Instant::from_nanos(nanos.load(Relaxed))).unwrap()
    });
    let mut random = Rng::with_seed(seed);
    let noise: Vec<u8> = (0..21_000).map(|_| random.u8(..)).collect();
    let mut world = World {
        workers: workers.each_ref(),
        random,
        noise: &noise,
        callers: Vec::new(),
        server: Server::new(),
        held: Vec::with_capacity(1000),
        ran: vec![0; CALLS as usize],
        ended: vec![0; CALLS as usize],
        started: 0,
        outcomes: HashMap::new(),
        past_stats: RpcStats::default(),
    };
    world.server.serve(ASK).serve(LIST);
    world.callers = (0..CLIENTS).map(|_| world.connect()).collect();

    // The least is compared, since the most depends on how many restarts happen to overlap.
    let mut least_heap = [isize::MAX; 10];
    let mut turns = 0;
    while world.started < CALLS || world.callers.iter().any(|caller| !caller.pending.is_empty()) {
        world.turn();
        (0..world.random.u8(..200)).take_while(|_| simulator.step()).for_each(drop);
        nanos.fetch_add(1000, Relaxed);
        let tenth = &mut least_heap[(world.started * 10 / (CALLS + 1)) as usize];
        *tenth = heap::live_bytes().min(*tenth);
        turns += 1;
        assert!(turns < CALLS, "stuck after {} calls", world.started);
    }
    let stats = world.past_stats + world.callers.iter().map(|caller| caller.client.stats()).sum();
    let served = world.server.stats();
    println!("{:?}\n{least_heap:?}\n{stats}\n{served}", world.outcomes);

    assert!(world.ended.iter().all(|times| *times == 1));
    assert!(world.ran.iter().all(|times| *times <= 1));
    let counted = [
        ("answered", stats.calls_answered),
        ("failed", stats.calls_failed),
        ("timed out", stats.calls_timed_out),
        ("cancelled", stats.calls_cancelled),
        ("lost", stats.calls_lost),
    ];
    assert_eq!(counted.iter().map(|(_, count)| count).sum::<u64>(), CALLS);
    assert!(counted.iter().all(|(name, _)| world.outcomes[name] > 1000));
    assert_eq!(stats.calls_answered, world.outcomes["answered"]);
    assert!(stats.calls_answered > CALLS / 2);

    assert_eq!([stats.stale_duplicate, stats.stale_unknown, served.protocol_errors], [0; 3]);
    let exercised = [
        stats.stale_timed_out,
        stats.stale_cancelled,
        stats.items_received,
        stats.bytes_pulled,
        served.stale_old_connection,
        served.replies_held,
        served.connections_ended,
        served.bytes_pulled,
    ];
    assert!(exercised.iter().all(|count| *count > 50), "{exercised:?}");
    assert!(least_heap[9] - least_heap[1] < 64 << 10, "the heap grew: {least_heap:?}");

    // Once all is quiet, every slot and every byte in quarantine has come back.
    world.held.clear();
    for _ in 0..1000 {
        while world.server.try_request().is_some() {}
        world.callers.retain(|caller| caller.client.poll().is_ok());
        simulator.settle();
    }
    let served = world.server.stats();
    assert_eq!(served.bytes_exposed, served.bytes_released);
    for Caller { client, .. } in world.callers.iter().filter(|caller| caller.client.poll().is_ok())
    {
        assert_eq!(client.stats().bytes_exposed, client.stats().bytes_released);
        let window = [(); WINDOW].map(|()| client.call(ASK, (&0, &[]), Duration::MAX));
        assert!(window.iter().all(Result::is_ok));
    }
    assert_eq!(simulator.take_findings(), []);
}
