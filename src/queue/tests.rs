//! What a queue pair's queues say of themselves.

use crate::sim::Simulator;
use crate::{QueueOptions, RemoteSpan, op};

#[test]
fn a_completion_of_either_side_is_news_until_it_is_polled_and_so_is_a_failure() {
    let sim = Simulator::stepped(1);
    let device = sim.device().unwrap();
    let (worker, domain) = (device.worker().unwrap(), device.domain().unwrap());
    let mut queue = worker.queue_pair(&domain, &QueueOptions::new()).unwrap();
    queue.connect(&queue.address()).unwrap();
    let take_in = || {
        sim.settle();
        while worker.poll().is_some() {}
    };

    queue.post(op::write((), RemoteSpan::EMPTY).signaled(0)).unwrap();
    take_in();
    assert!(queue.queues().has_news());
    assert!(queue.poll_send().is_some() && !queue.queues().has_news());

    queue.post_recv((), 0).unwrap();
    queue.post(op::send(())).unwrap();
    take_in();
    assert!(queue.queues().has_news());
    assert!(queue.poll_recv().is_some() && !queue.queues().has_news());

    queue.abort().unwrap();
    while queue.poll_send().is_some() {}
    assert!(queue.queues().has_news());
}

#[test]
fn a_queue_pair_is_gone_only_once_it_has_been_closed() {
    let device = Simulator::stepped(1).device().unwrap();
    let (worker, domain) = (device.worker().unwrap(), device.domain().unwrap());
    let queue = worker.queue_pair(&domain, &QueueOptions::new()).unwrap();
    assert!(!queue.queues().is_gone());
    queue.queues().close();
    assert!(queue.queues().is_gone());
}

#[test]
fn a_shared_receive_queue_counts_for_none_of_its_queue_pairs() {
    let device = Simulator::stepped(1).device().unwrap();
    let (worker, domain) = (device.worker().unwrap(), device.domain().unwrap());
    let pinned_with = |depth| {
        let shared = worker.shared_receive_queue(&domain, depth, 1).unwrap();
        let options = QueueOptions::new().shared_receive_queue(&shared);
        worker.queue_pair(&domain, &options).unwrap().queues().pinned_bytes()
    };
    assert_eq!(pinned_with(16), pinned_with(4096));
}
