use std::time::Duration;

use bluebell::Worker;
use bluebell::connect;
use bluebell::mailbox::Mailbox;
use bluebell::rpc::{Client, Connection, Method, Server};
use bluebell::sim::Simulator;

/// No test means to reach this deadline.
pub const LONG: Duration = Duration::from_secs(60);

/// Its reply is the request.
pub const ECHO: Method<u64, u64> = Method::new(1);
/// Its reply is as many bytes as the request says.
pub const FETCH: Method<u64, [u8]> = Method::new(2);

/// Workers, each on a card of its own.
pub fn workers<const N: usize>(sim: &Simulator) -> [Worker; N] {
    std::array::from_fn(|_| sim.device().unwrap().worker().unwrap())
}

pub fn mailboxes<'w>(near: &'w Worker, far: &'w Worker) -> (Mailbox<'w, u64>, Mailbox<'w, u64>) {
    connect::pair(near, far).unwrap()
}

pub fn server<'w>() -> Server<'w> {
    let mut server = Server::new();
    server.serve(ECHO).serve(FETCH);
    server
}

/// A client on `near`, whose other end is on `far` and is added to `server`.
pub fn client<'w>(near: &'w Worker, far: &'w Worker, server: &mut Server<'w>) -> Client<'w> {
    let (ours, theirs): (Connection, Connection) = connect::pair(near, far).unwrap();
    server.add(theirs);
    Client::new(ours)
}

/// Answers the requests that have arrived, and says how many there were.
pub fn answer(server: &mut Server) -> usize {
    let mut answered = 0;
    while let Some(mut request) = server.try_request() {
        if let Some((number, responder)) = request.accept(ECHO) {
            responder.reply(&number).unwrap();
        } else if let Some((len, responder)) = request.accept(FETCH) {
            responder.reply(&pattern(len, len as usize)).unwrap();
        }
        answered += 1;
    }
    answered
}

/// Bytes that differ with their place and with `seed`.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    (0..len as u64).map(|index| ((index + seed) % 251) as u8).collect()
}
