use bluebell::{Buffer, QueuePair, RemoteSpan, op};

fn peek_while_the_device_writes(queue: &mut QueuePair, buffer: Buffer, source: RemoteSpan) -> u8 {
    let ticket = queue.post(op::read(buffer, source));
    std::mem::forget(ticket);
    buffer[0]
}

fn main() {}
