//! One worker, and many peers.

use crate::support::{Host, try_pair, wait};
use bluebell::connect::{ConnectOptions, Endpoint};
use bluebell::sim::{Chaos, Simulator};
use bluebell::{Event, Inline, QueueOptions, op};
use std::time::Duration;

const PEERS: usize = 1024;
const MESSAGES_EACH: usize = 8;
const RECEIVES: usize = 256;

#[test]
fn one_worker_serves_1024_peers_that_all_send_in_random_order() {
    let sim = Simulator::builder().stepped().seed(3).chaos(Chaos::all()).build();
    let (server, clients) = (Host::new(&sim), Host::new(&sim));
    let (worker, domain) = (&server.worker, server.worker.device().domain().unwrap());
    let small = QueueOptions::new().send_depth(MESSAGES_EACH).receive_depth(0).max_inline(16);
    let capacity = PEERS * small.completions_needed();
    let receives = worker.shared_receive_queue(&domain, RECEIVES, 1).unwrap();
    let mut pool = domain.pool(RECEIVES, 16).unwrap();
    while let Some(buffer) = pool.take() {
        receives.post_recv(buffer, 0).unwrap();
    }
    let [ours, theirs] = [worker, &clients.worker]
        .map(|worker| small.clone().completion_queue(&worker.completion_queue(capacity).unwrap()));
    let serving = ConnectOptions::new().queue(ours.shared_receive_queue(&receives));
    let calling = ConnectOptions::new().queue(theirs);
    let (mut senders, mut served): (Vec<_>, Vec<_>) = (0..PEERS)
        .map(|_| try_pair((&clients.worker, &calling), (worker, &serving)).unwrap())
        .unzip();
    (0..).zip(&mut served).for_each(|(token, connection)| connection.set_token(token));
    assert_eq!(server.card.objects().completion_queues, 2);

    let mut order: Vec<_> = (0..PEERS * MESSAGES_EACH).map(|index| index % PEERS).collect();
    fastrand::Rng::with_seed(3).shuffle(&mut order);
    let (mut sent, mut received) = (vec![0; PEERS], vec![0; PEERS]);
    let message = |peer: usize, number: usize| format!("{peer}:{number}");
    wait(worker, || {
        // More at once than there are receives.
        for peer in order.split_off(order.len().saturating_sub(300)) {
            senders[peer].post(op::send(Inline(message(peer, sent[peer]).as_bytes()))).unwrap();
            sent[peer] += 1;
        }
        sim.advance(Duration::from_millis(1));
        while let Some(Event::Ready(token)) = worker.poll() {
            let peer = token as usize;
            while let Some(arrival) = served[peer].try_recv().unwrap() {
                let buffer = arrival.into_buffer().unwrap();
                assert_eq!(*buffer, *message(peer, received[peer]).as_bytes());
                received[peer] += 1;
                receives.post_recv(buffer, 0).unwrap();
            }
        }
        received.iter().all(|&count| count == MESSAGES_EACH).then_some(())
    });

    // Idle, they all outlive the keepalive timeout.
    for _ in 0..12 {
        sim.advance(Duration::from_millis(1250));
        assert_eq!(worker.poll(), None);
        while clients.worker.poll().is_some() {}
    }
    assert!(served.iter_mut().chain(&mut senders).all(|end| end.status().is_ok()));
    assert_eq!(sim.take_findings(), []);
}
