//! A mailbox made of a flag, a length and data, polled by READ, tears however carefully its writer
//! orders its stores. A snapshot of the same bytes does not.

use std::time::Duration;

use anyhow::{Result, ensure};
use bluebell::connect::{self, ConnectOptions, Connection, Endpoint};
use bluebell::layout::Layout;
use bluebell::sim::{Chaos, Simulator};
use bluebell::snapshot::{Feed, Publisher, Subscriber, SubscriberOptions};
use bluebell::{Access, Worker, op};

const READS: u32 = 2000;

bluebell::layout! {
    struct Message { flag: u8, len: u8, data: [u8; 128] }
}

impl Message {
    /// Every byte of a message repeats its length, so a mixture of two is plain to see.
    fn numbered(number: u32) -> Self {
        let len = 65 + (number % 64) as u8;
        Self { flag: 1, len, data: [len; 128] }
    }

    fn is_torn(&self) -> bool {
        self.data.iter().any(|&byte| byte != self.len)
    }
}

pub(crate) fn main() -> Result<()> {
    // The card fetches the lines of a READ in any order, as a real one may.
    let sim = Simulator::builder().stepped().chaos(Chaos::LINES | Chaos::DELAY).build();
    let worker = sim.device()?.worker()?;

    let torn = naive(&worker)?;
    println!("flag, length and data: {torn} of {READS} messages were torn");
    ensure!(torn > 0, "expected the naive mailbox to tear");

    let (torn, discarded) = snapshot(&worker)?;
    println!(
        "bluebell's snapshot:   {torn} of {READS} messages were torn ({discarded} READs were retried)"
    );
    ensure!(torn == 0 && discarded > 0, "expected collisions, and none to get through");
    Ok(())
}

/// Lets the card work, with the writer updating on every eleventh turn, until `poll` has seen enough
/// messages. Returns how many were torn.
fn race(
    worker: &Worker,
    mut write: impl FnMut(&Message) -> Result<()>,
    mut poll: impl FnMut() -> Result<Option<Message>>,
) -> Result<u32> {
    let (mut turn, mut seen, mut torn) = (0, 0, 0);
    let deadline = worker.now() + Duration::from_secs(60);
    while seen < READS {
        ensure!(worker.now() < deadline, "the reader made no progress");
        if turn % 11 == 0 {
            write(&Message::numbered(turn))?;
        }
        turn += 1;
        worker.relax();
        if let Some(message) = poll()? {
            if message.is_torn() && torn == 0 {
                let Message { flag, len, data: [first, .., last] } = message;
                println!(
                    "torn: flag {flag}, length {len}, data from message {first} and from message {last}"
                );
            }
            (seen, torn) = (seen + 1, torn + u32::from(message.is_torn()));
        }
    }
    Ok(torn)
}

fn naive(worker: &Worker) -> Result<u32> {
    let (mut reader, writer) = connect::pair::<Connection, Connection>(worker, worker)?;
    let mailbox = writer.domain().region(size_of::<Message>(), Access::REMOTE_READ)?;
    let landing = reader.domain().region(size_of::<Message>(), Access::empty())?;
    let read = || op::read(landing.span(), mailbox.remote()).signaled(0);
    reader.post(read())?;

    // Flag down, contents, flag up: right between two CPUs, but the card is not bound by it.
    let write = |message: &Message| {
        mailbox.write(0, &[0])?;
        mailbox.write(1, &message.bytes()[1..])?;
        Ok(mailbox.write(0, &[1])?)
    };
    race(worker, write, || {
        let Some(completion) = reader.poll_send() else { return Ok(None) };
        completion.result()?;
        let mut message = Message::zeroed();
        landing.read(0, message.bytes_mut())?;
        reader.post(read())?;
        Ok((message.flag == 1).then_some(message))
    })
}

fn snapshot(worker: &Worker) -> Result<(u32, u64)> {
    let mut publisher = Publisher::new(&worker.device().domain()?, &Message::numbered(0))?;
    let anyone = ConnectOptions::new();
    let (mut subscriber, _feed) = connect::pair_with::<Subscriber<Message>, Feed<Message>>(
        (worker, &anyone, &SubscriberOptions::new().attempts(1000)),
        (worker, &anyone, &publisher.feed_options()),
    )?;
    let write = |message: &Message| {
        publisher.publish(message);
        Ok(())
    };
    let torn = race(worker, write, || Ok(subscriber.try_read()?.map(|snapshot| snapshot.value)))?;
    Ok((torn, subscriber.stats().discarded_torn))
}
