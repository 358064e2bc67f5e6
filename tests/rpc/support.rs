//! A client and a server on two simulated hosts.

use std::time::Duration;

use bluebell::Worker;
use bluebell::connect::{self, ConnectOptions};
use bluebell::rpc::{Client, Connection, Method, RpcOptions, Server};
use bluebell::sim::{CardOptions, Objects, Simulator};

pub const BYTES: Method<[u8], [u8]> = Method::new(0);
pub const WORDS: Method<[u64; 4], [u64; 4]> = Method::new(1);
/// Takes a seed and a length.
pub const READ: Method<[u64; 2], [u8]> = Method::new(2);
pub const TIMEOUT: Duration = Duration::from_secs(60);

pub fn workers(simulator: &Simulator) -> [Worker; 2] {
    [(); 2].map(|()| simulator.device().unwrap().worker().unwrap())
}

pub fn pair<'w>([near, far]: &'w [Worker; 2], options: &RpcOptions) -> (Client<'w>, Server<'w>) {
    let link = ConnectOptions::new();
    let (near, far) =
        connect::pair_with::<Connection, Connection>((near, &link, options), (far, &link, options))
            .unwrap();
    let mut server = Server::new();
    server.serve(BYTES).serve(WORDS).add(far);
    (Client::new(near), server)
}

/// A server's host, and one for all of its clients.
pub struct Site {
    pub simulator: Simulator,
    pub near: Worker,
    pub far: Worker,
}

impl Site {
    /// The server's card has these options, and the clients' the defaults.
    pub fn new(card: &CardOptions) -> Self {
        let simulator = Simulator::stepped(1);
        let near = simulator.device().unwrap().worker().unwrap();
        let far = simulator.add_card(card).unwrap().open().unwrap().worker().unwrap();
        Self { simulator, near, far }
    }

    /// What is alive on the server's card.
    pub fn objects(&self) -> Objects {
        self.simulator.card_of(self.far.device()).unwrap().objects()
    }

    /// A new client of `server`. It has no keepalives, so it can be left alone.
    pub fn join<'w>(&'w self, server: &mut Server<'w>, options: &RpcOptions) -> Client<'w> {
        let link = ConnectOptions::new().keepalive(None);
        self.join_with(server, [&link; 2], options)
    }

    /// The same, with the client's and the server's `links`.
    pub fn join_with<'w>(
        &'w self,
        server: &mut Server<'w>,
        [near, far]: [&ConnectOptions<'w>; 2],
        options: &RpcOptions,
    ) -> Client<'w> {
        let (near, far): (Connection, Connection) =
            connect::pair_with((&self.near, near, options), (&self.far, far, options)).unwrap();
        server.add(far);
        Client::new(near)
    }

    /// Lets the cards and the clock run until `attempt` gives something.
    #[track_caller]
    pub fn until<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> T {
        let end = self.simulator.now() + TIMEOUT / 2;
        loop {
            if let Some(found) = attempt() {
                return found;
            }
            assert!(self.simulator.now() < end, "it never happened");
            self.simulator.settle();
            self.simulator.advance(Duration::from_micros(100));
        }
    }
}

/// Bytes that differ with `seed` and repeat at no power of two.
pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..251).map(|at| (at * 7 + seed) as u8).collect();
    let mut bytes = period.repeat(len.div_ceil(period.len()));
    bytes.truncate(len);
    bytes
}

/// Answers every request that there is to `BYTES` with itself, and to `READ` with its pattern.
pub fn serve(server: &mut Server<'_>) {
    while let Some(mut request) = server.try_request() {
        if let Some((bytes, responder)) = request.accept(BYTES) {
            responder.reply(&bytes).unwrap();
        } else if let Some((words, responder)) = request.accept(WORDS) {
            responder.reply(&words).unwrap();
        } else if let Some(([seed, len], responder)) = request.accept(READ) {
            responder.reply(&pattern(seed as usize, len as usize)).unwrap();
        }
    }
}

pub fn new_server<'w>() -> Server<'w> {
    let mut server = Server::new();
    server.serve(BYTES).serve(WORDS).serve(READ);
    server
}
