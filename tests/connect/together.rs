//! One worker with a lobby, a fan-in of sets, a zero-copy server and a feed, all with default options.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use bluebell::connect::{ConnectOptions, Endpoint, Listener, Lobby};
use bluebell::mailbox::{FanIn, Messages};
use bluebell::rpc::{self, Client, Method, Server};
use bluebell::sim::Simulator;
use bluebell::snapshot::{Feed, Publisher, Subscriber};

const LONG: Duration = Duration::from_secs(60);
const ROUNDS: u64 = 50;
const LOAD: Method<u64, [u8]> = Method::new(0);

bluebell::layout! {
    struct Total { sum: u64 }
    struct NewTotal { sum: u64, #[since(2)] count: u64 }
    enum Change { Add(u64) = 1, Nothing(()) = 2 }
}

#[test]
fn each_kind_of_endpoint_is_served_beside_the_others_by_one_wait() {
    let simulator = Simulator::new();
    let [device, theirs] = [(); 2].map(|()| simulator.device().unwrap());
    let (worker, is_done) = (device.worker().unwrap(), AtomicBool::new(false));
    let mut total = NewTotal { sum: 0, count: 0 };
    let mut publisher = Publisher::new(&device.domain().unwrap(), &total).unwrap();
    let mut feeds = Listener::<Feed<NewTotal>>::bind_with(
        &worker,
        "127.0.0.1:0",
        &ConnectOptions::new(),
        &publisher.feed_options(),
    )
    .unwrap();
    let mut callers = Listener::<rpc::Connection>::bind(&worker, "127.0.0.1:0").unwrap();
    let mut lobby = Lobby::<Messages<Change>>::new(&worker).unwrap();
    let (door, addresses) = (lobby.door(), [feeds.local_addr(), callers.local_addr()]);
    thread::scope(|scope| {
        scope.spawn(|| {
            let worker = device.worker().unwrap();
            let mut listener = Listener::<Messages<Change>>::bind(&worker, "127.0.0.1:0").unwrap();
            let (address, theirs, is_done) = (listener.local_addr(), &theirs, &is_done);
            scope.spawn(move || {
                let worker = theirs.worker().unwrap();
                let mut changes = Messages::<Change>::connect(&worker, address).unwrap();
                let mut totals = Subscriber::<Total>::connect(&worker, addresses[0]).unwrap();
                let client = Client::new(Endpoint::connect(&worker, addresses[1]).unwrap());
                let mut pool = client.domain().pool(1, 1 << 16).unwrap();
                for round in 1..=ROUNDS {
                    let block =
                        client.call(LOAD, &round, LONG).unwrap().read_into(pool.take().unwrap());
                    changes.send(&Change::Add(round), LONG).unwrap();
                    assert_eq!(changes.recv(LONG), Ok(Change::Nothing(())));
                    assert_eq!(totals.read(LONG).unwrap().value.sum, round * (round + 1) / 2);
                    assert!(*block.wait().unwrap() == [round as u8; 1 << 16]);
                }
                is_done.store(true, Relaxed);
            });
            door.send(listener.hand_over(LONG).unwrap()).unwrap();
        });

        let (mut peers, mut server, mut open) =
            (FanIn::<Messages<Change>>::new(&worker), Server::new(), Vec::new());
        server.serve(LOAD);
        let end = worker.now() + LONG;
        while !is_done.load(Relaxed) && worker.now() < end {
            open.extend(feeds.try_accept().unwrap());
            callers.try_accept().unwrap().map(|caller| server.add(caller));
            lobby.try_accept().map(|peer| peers.insert(peer));
            while let Ok(Some((peer, Change::Add(amount)))) = peers.try_recv() {
                total = NewTotal { sum: total.sum + amount, count: total.count + 1 };
                publisher.publish(&total);
                peers.get_mut(peer).unwrap().try_send(&Change::Nothing(())).unwrap();
            }
            while let Some((round, responder)) =
                server.try_request().and_then(|mut it| it.accept(LOAD))
            {
                let mut block =
                    responder.client().domain().pool(1, 1 << 16).unwrap().take().unwrap();
                let responder = responder.detach();
                scope.spawn(move || {
                    block.fill(round as u8);
                    responder.reply_from(block);
                });
            }
            // Long enough to fail the test if a wake-up were lost at every round.
            worker.wait_any(&[&feeds, &callers, &lobby, &peers, &server], Duration::from_secs(2));
        }
        assert_eq!((total.count, server.stats().bytes_copied), (ROUNDS, 0));
    });
}
