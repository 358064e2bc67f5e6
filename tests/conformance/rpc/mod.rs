//! RPC. Both ends run on one thread, so each test decides the order in which things happen.

mod calls;
mod detached;
mod device_memory;
mod failure;
mod futures;
mod large;
mod receipts;
mod stale;
mod streams;
mod zero_copy;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bluebell::Worker;
use bluebell::connect::{ConnectError, ConnectOptions};
use bluebell::rpc::{
    Call, Client, Connection, Method, Payload, Responder, RpcError, RpcOptions, Server, Stale,
    StreamMethod, StreamResponder,
};

use crate::rig;

const ECHO: Method<[u8], [u8]> = Method::new(0);
const NUMBER: Method<u64, u64> = Method::new(1);
const FEED: StreamMethod<(), [u8]> = StreamMethod::new(2);

/// No passing test waits this long.
const LONG: Duration = Duration::from_secs(300);

/// A worker at each end.
struct Hosts {
    near: Worker,
    far: Worker,
}

impl Hosts {
    fn new() -> Self {
        let (near, far) = rig::devices();
        Self { near: near.worker().unwrap(), far: far.worker().unwrap() }
    }

    fn try_connect<'w>(
        &'w self,
        link: &ConnectOptions<'w>,
        [near, far]: [&RpcOptions; 2],
    ) -> Result<(Connection<'w>, Connection<'w>), ConnectError> {
        rig::pair_with((&self.near, link, near), (&self.far, link, far))
    }

    /// A new client of `server`.
    fn join<'w>(&'w self, server: &mut Server<'w>, options: &RpcOptions) -> Client<'w> {
        let link = ConnectOptions::new().keepalive(None).timeout(LONG);
        let (near, far) = self.try_connect(&link, [options; 2]).unwrap();
        server.add(far);
        Client::new(near)
    }

    fn pair(&self, options: &RpcOptions) -> (Client<'_>, Server<'_>) {
        let mut server = new_server();
        (self.join(&mut server, options), server)
    }
}

fn new_server<'w>() -> Server<'w> {
    let mut server = Server::new();
    server.serve(ECHO).serve(NUMBER).serve(FEED);
    server
}

#[track_caller]
fn until<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(start.elapsed() < LONG / 2, "it never happened");
        std::thread::yield_now();
    }
}

/// Answers a request, if there is one: `ECHO` with itself, and `NUMBER` with the next number.
fn serve_one(server: &mut Server<'_>) {
    let Some(mut request) = server.try_request() else { return };
    if let Some((bytes, responder)) = request.accept(ECHO) {
        responder.reply(&bytes).unwrap();
    } else if let Some((number, responder)) = request.accept(NUMBER) {
        responder.reply(&(number + 1)).unwrap();
    }
}

/// Serves until `call` ends.
#[track_caller]
fn finish<R: Payload + ?Sized>(
    server: &mut Server<'_>,
    call: Result<Call<'_, R>, RpcError>,
) -> Result<R::Owned, RpcError> {
    let mut call = call?;
    until(|| {
        serve_one(server);
        call.try_take()
    })
}

#[track_caller]
fn assert_alive(client: &Client<'_>, server: &mut Server<'_>) {
    let call = until(|| {
        serve_one(server);
        Some(client.call(NUMBER, &41, LONG)).filter(|call| !matches!(call, Err(RpcError::Full)))
    });
    assert_eq!(finish(server, call), Ok(42));
}

#[track_caller]
fn next_number<'w>(server: &mut Server<'w>) -> (u64, Responder<'w, u64>) {
    until(|| server.try_request().map(|mut request| request.accept(NUMBER).unwrap()))
}

#[track_caller]
fn next_echo<'w>(server: &mut Server<'w>) -> (Vec<u8>, Responder<'w, [u8]>) {
    until(|| {
        let (bytes, responder) = server.try_request()?.accept(ECHO).unwrap();
        Some((bytes.into_owned(), responder))
    })
}

#[track_caller]
fn next_feed<'w>(server: &mut Server<'w>) -> StreamResponder<'w, [u8]> {
    until(|| server.try_request().map(|mut request| request.accept_stream(FEED).unwrap().1))
}

/// Bytes that differ with `seed` and repeat at no power of two.
fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..251).map(|at| (at * 7 + seed) as u8).collect();
    let mut bytes = period.repeat(len.div_ceil(period.len()));
    bytes.truncate(len);
    bytes
}

type Discards = Arc<Mutex<Vec<(Stale, u64, Vec<u8>)>>>;

/// Notes the reason, tag and payload of everything discarded.
fn watch_discards(options: RpcOptions) -> (RpcOptions, Discards) {
    let discards = Discards::default();
    let log = discards.clone();
    let hooked = options.on_discard(move |stale| {
        log.lock().unwrap().push((stale.reason(), stale.tag(), stale.payload().to_vec()));
    });
    (hooked, discards)
}
