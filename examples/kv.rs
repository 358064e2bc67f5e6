//! A key-value store over RPC: calls, a stream, and a value large enough to be pulled by READ.
//!
//! ```text
//! cargo run --example kv                        # both ends, on the simulator
//! cargo run --example kv -- serve HOST:PORT     # until its clients have come and gone
//! cargo run --example kv -- client HOST:PORT
//! ```

use std::collections::BTreeMap;
use std::error::Error;
use std::net::ToSocketAddrs;
use std::time::Duration;
use std::{env, thread};

use bluebell::connect::{Endpoint, Listener};
use bluebell::rpc::{
    Client, Connection, Method, Request, RpcError, Server, StreamMethod, StreamResponder,
};
use bluebell::sim::Simulator;
use bluebell::{Device, Worker};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

bluebell::layout! {
    struct Range { first: u64, last: u64 }
}

const PUT: Method<(u64, [u8]), ()> = Method::new(0);
const GET: Method<u64, [u8]> = Method::new(1);
const SCAN: StreamMethod<Range, (u64, [u8])> = StreamMethod::new(2);

const NOT_FOUND: u32 = 1;
const TIMEOUT: Duration = Duration::from_secs(60);

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.as_slice() {
        [] => both_ends(),
        [role, address] if role == "serve" => {
            let worker = Device::open_default()?.worker()?;
            serve(&worker, Listener::bind(&worker, address.as_str())?)
        }
        [role, address] if role == "client" => {
            use_store(&Device::open_default()?, address.as_str())
        }
        _ => Err("usage: kv [serve HOST:PORT | client HOST:PORT]".into()),
    }
}

fn both_ends() -> Result<()> {
    let device = Simulator::new().device()?;
    let worker = device.worker()?;
    let listener = Listener::bind(&worker, "127.0.0.1:0")?;
    let address = listener.local_addr();
    let client = thread::spawn(move || use_store(&device, address));
    serve(&worker, listener)?;
    client.join().map_err(|_| "the client panicked")?
}

fn use_store(device: &Device, address: impl ToSocketAddrs) -> Result<()> {
    let worker = device.worker()?;
    let client = Client::new(Connection::connect(&worker, address)?);

    // All of these are in flight at once.
    let puts = (0..100).map(|key| client.call(PUT, (&key, &value(key, key * 90)), TIMEOUT));
    for put in puts.collect::<Vec<_>>() {
        put?.wait()?;
    }
    println!("put 100 values");

    let missing = client.call_and_wait(GET, &1000, TIMEOUT);
    assert_eq!(missing, Err(RpcError::Application(NOT_FOUND)));

    let mut scanned = 0;
    for entry in client.stream(SCAN, &Range { first: 10, last: 59 }, TIMEOUT)? {
        let (key, found) = entry?;
        assert!(key == 10 + scanned && found == value(key, key * 90));
        scanned += 1;
    }
    println!("scanned {scanned} values in order");

    let large = value(1000, 8 << 20);
    client.call_and_wait(PUT, (&1000, &large), TIMEOUT)?;
    assert!(client.call_and_wait(GET, &1000, TIMEOUT)? == large);
    println!("put and got {} bytes intact\n\n{}", large.len(), client.stats());
    Ok(client.close(TIMEOUT)?)
}

fn value(key: u64, len: u64) -> Vec<u8> {
    (0..len).map(|at| ((key + at) % 251) as u8).collect()
}

fn serve<'w>(worker: &'w Worker, mut listener: Listener<'w, Connection<'w>>) -> Result<()> {
    println!("listening on {}", listener.local_addr());
    let mut server = Server::new();
    server.serve(GET).serve(SCAN).serve_up_to(PUT, 64 << 20).discard_stale_requests(true);
    server.add(listener.accept(TIMEOUT)?);

    let mut store = Store::default();
    while !server.clients().is_empty() {
        if let Some(request) = server.try_request() {
            // A reply that cannot go is one client's trouble, not the server's.
            if let Err(error) = store.answer(request) {
                eprintln!("could not answer: {error}");
            }
            continue;
        }
        store.scans.retain_mut(|scan| scan.advance(&store.values));
        if let Some(connection) = listener.try_accept()? {
            server.add(connection);
        }
        if !server.clients().is_empty() {
            worker.wait_any(&[&listener, &server], TIMEOUT);
        }
    }
    println!("served {} requests", server.stats().requests);
    Ok(())
}

#[derive(Default)]
struct Store<'w> {
    values: BTreeMap<u64, Vec<u8>>,
    scans: Vec<Scan<'w>>,
}

impl<'w> Store<'w> {
    fn answer(&mut self, mut request: Request<'_, 'w>) -> Result<()> {
        if let Some(((key, value), responder)) = request.accept(PUT) {
            self.values.insert(key, value.into_owned());
            responder.reply(&())?;
        } else if let Some((key, responder)) = request.accept(GET) {
            match self.values.get(&key) {
                Some(value) => responder.reply(value)?,
                None => responder.fail(NOT_FOUND)?,
            }
        } else if let Some((range, responder)) = request.accept_stream(SCAN) {
            self.scans.push(Scan { rest: range, responder: Some(responder) });
        }
        Ok(())
    }
}

/// A scan goes only as fast as its client reads, so it is kept and resumed.
struct Scan<'w> {
    rest: Range,
    responder: Option<StreamResponder<'w, (u64, [u8])>>,
}

impl Scan<'_> {
    /// Sends what there is room for, and says whether to come back.
    fn advance(&mut self, values: &BTreeMap<u64, Vec<u8>>) -> bool {
        let Some(mut responder) = self.responder.take() else { return false };
        let Range { first, last } = self.rest;
        for (key, value) in values.range(first..).take_while(|(key, _)| **key <= last) {
            match responder.try_send((key, value)) {
                Ok(()) => {}
                Err(RpcError::Full) => {
                    (self.rest.first, self.responder) = (*key, Some(responder));
                    return true;
                }
                Err(_) => return false,
            }
        }
        // This fails only if the client has gone.
        let _ = responder.finish();
        false
    }
}
