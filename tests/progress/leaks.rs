//! Forgetting a handle frees its workers to move, so it must leave nothing that two of them share.

use std::time::{Duration, Instant};
use std::{mem, thread};

use bluebell::connect::{self, ConnectOptions};
use bluebell::mailbox::Arrival;
use bluebell::rpc::{Client, Connection, RpcOptions};
use bluebell::sim::Simulator;

use crate::support::{ECHO, LONG, server, workers};

/// Each connection has a request waiting and a call out, so every poll of its worker marks it on its
/// server's list. A list that the two threads share shows as a panic in its `RefCell`.
#[test]
fn the_workers_of_a_forgotten_server_share_nothing() {
    let sim = Simulator::stepped(1);
    let [first, second, far] = workers(&sim);
    let (link, options) = (ConnectOptions::new(), RpcOptions::new().arrival(Arrival::Checksummed));
    let mut server = server();
    for near in [&first, &second] {
        let (ours, theirs): (Connection, Connection) =
            connect::pair_with((near, &link, &options), (&far, &link, &options)).unwrap();
        for client in [server.add(ours), Client::new(theirs)] {
            mem::forget(client.call(ECHO, &0, LONG).unwrap());
        }
    }
    sim.settle();
    mem::forget(server);

    let until = Instant::now() + Duration::from_millis(300);
    let threads = [first, second].map(|worker| {
        thread::spawn(move || {
            while Instant::now() < until {
                worker.poll();
            }
        })
    });
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}
