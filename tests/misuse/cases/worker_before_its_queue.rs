use bluebell::{Domain, QueueOptions, Worker};

fn move_the_worker_away(worker: Worker, domain: &Domain) {
    let queue = worker.queue_pair(domain, &QueueOptions::new());
    std::thread::spawn(move || drop(worker));
    drop(queue);
}

fn main() {}
