//! A shared queue that is never used again is still dropped, and that touches its worker.

use bluebell::{Domain, QueueOptions, Worker};

fn completion_queue(worker: Worker) {
    let _queue = worker.completion_queue(1);
    drop(worker);
}

fn shared_receive_queue(worker: Worker, domain: &Domain) {
    let _queue = worker.shared_receive_queue(domain, 1, 1);
    drop(worker);
}

fn options(worker: Worker) {
    let _options = QueueOptions::new().completion_queue(&worker.completion_queue(1).unwrap());
    drop(worker);
}

fn main() {}
