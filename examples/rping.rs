//! Talks to rdma-core's `rping`, as its client or as its server, on a plain queue pair.
//!
//! ```text
//! rping -s -C 3 &        cargo run --example rping -- call 192.0.2.7:7174 3
//! cargo run --example rping -- serve 192.0.2.7:7174 &        rping -c -a 192.0.2.7 -V -C 3
//! ```
//!
//! In each round the client names a buffer, which the server READs, and then another, to which the server
//! WRITEs the same text. The server says after each that it is done.

use std::error::Error;
use std::net::SocketAddr;
use std::time::Duration;

use bluebell::connect::cm;
use bluebell::{Access, Buffer, Inline, QueueOptions, QueuePair, RemoteSpan, bulk, op};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PATIENCE: Duration = Duration::from_secs(60);
/// Every message is a buffer's address, key and length, big-endian.
const MESSAGE: usize = 16;
/// What `rping` has room for by default.
const TEXT: usize = 64;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (address, rounds): (SocketAddr, Option<u32>) = match &arguments[..] {
        [role, address] if role == "serve" => (address.parse()?, None),
        [role, address, rounds] if role == "call" => (address.parse()?, Some(rounds.parse()?)),
        _ => return Err("usage: rping (serve ADDRESS | call ADDRESS ROUNDS)".into()),
    };
    let device = cm::device_for(address, PATIENCE)?;
    let (worker, domain) = (device.worker()?, device.domain()?);
    let mut queue = worker.queue_pair(&domain, &QueueOptions::new())?;
    queue.post_recv(domain.pool(1, MESSAGE)?.take().ok_or("the pool is empty")?, 0)?;
    if let Some(rounds) = rounds {
        let mut connection = cm::Connecting::start(queue, address, &[], PATIENCE)?.wait()?;
        return (0..rounds).try_for_each(|round| ping(&mut connection, round));
    }
    let mut listener = cm::Listener::bind(&worker, address)?;
    println!("listening on {}", listener.local_addr());
    let mut connection = listener.request(PATIENCE)?.accept(queue, &[], PATIENCE)?.wait()?;
    while let Some(source) = next_buffer(&mut connection)? {
        pong(&mut connection, source)?;
    }
    Ok(())
}

fn ping(queue: &mut QueuePair<'_>, round: u32) -> Result<()> {
    let mut text = format!("bluebell says {round}").into_bytes();
    text.resize(TEXT, 0);
    let source = queue.domain().adopt(text.clone(), Access::REMOTE_READ)?;
    let sink = queue.domain().region(TEXT, Access::REMOTE_WRITE)?;
    for buffer in [source.remote(), sink.remote()] {
        let (address, key, len) = (buffer.address(), buffer.key(), buffer.len() as u32);
        let message = [&address.to_be_bytes()[..], &key.to_be_bytes(), &len.to_be_bytes()].concat();
        queue.post(op::send(Inline(&message)))?;
        next_buffer(queue)?.ok_or("the server has gone")?;
    }
    let mut echo = [0; TEXT];
    sink.read(0, &mut echo)?;
    if echo[..] != text {
        return Err("the server sent back another text".into());
    }
    println!("round {round} came back");
    Ok(())
}

fn pong(queue: &mut QueuePair<'_>, source: RemoteSpan) -> Result<()> {
    let text = queue.domain().region(source.len().min(1 << 16), Access::LOCAL)?;
    bulk::read(queue, text.span(), source, PATIENCE)?;
    queue.post(op::send(Inline(&[0; MESSAGE])))?;
    let sink = next_buffer(queue)?.ok_or("the client has gone")?;
    bulk::write(queue, text.span(), sink, PATIENCE)?;
    queue.post(op::send(Inline(&[0; MESSAGE])))?;
    Ok(())
}

/// The buffer that the peer's next message names, or `None` once it has disconnected.
fn next_buffer(queue: &mut QueuePair<'_>) -> Result<Option<RemoteSpan>> {
    let (worker, deadline) = (queue.worker(), queue.worker().now() + PATIENCE);
    while worker.now() < deadline {
        match queue.poll_recv() {
            Some(received) if received.result().is_err() => return Ok(None),
            Some(received) => {
                let message: Buffer = received.into_buffer().ok_or("a receive without a buffer")?;
                let bytes = u128::from_be_bytes((*message).try_into()?);
                queue.post_recv(message, 0)?;
                let (address, key, len) =
                    ((bytes >> 64) as u64, (bytes >> 32) as u32, bytes as u32);
                return Ok(Some(RemoteSpan::new(address, len as usize, key)));
            }
            None => _ = (worker.wait(deadline), worker.poll()),
        }
    }
    Err("the peer is silent".into())
}
