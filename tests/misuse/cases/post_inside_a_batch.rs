use bluebell::{QueuePair, op};

fn post_past_the_batch(queue: &mut QueuePair) {
    let _ = queue.batch(|_| queue.post(op::send(())));
}

fn main() {}
