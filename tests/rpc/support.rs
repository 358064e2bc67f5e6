//! A client and a server on two simulated hosts.

use std::time::Duration;

use bluebell::Worker;
use bluebell::connect::{self, ConnectOptions};
use bluebell::rpc::{Client, Connection, Method, RpcOptions, Server};
use bluebell::sim::Simulator;

pub const BYTES: Method<[u8], [u8]> = Method::new(0);
pub const WORDS: Method<[u64; 4], [u64; 4]> = Method::new(1);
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
