//! A message and a call beside idle connections. Both ends are counted, and
//! both workers hold an end of every connection.

use std::iter;

use anyhow::{Context, Result, ensure};
use bluebell::connect::Endpoint;
use bluebell::mailbox::{FanIn, Mailbox, MailboxOptions};
use bluebell::rpc::{Client, Connection, Method, RpcOptions, Server};

use crate::harness::{self, Harness, PATIENCE};
use crate::message::Message;

type Link<'w> = Mailbox<'w, Message, Message>;

const ECHO: Method<Message, Message> = Method::new(1);

/// The newest of a fan-in's members sends, and `idle` others do not.
pub fn message(harness: &mut Harness, idle: usize) -> Result<()> {
    let (near, far) = (harness.worker()?, harness.worker()?);
    let (connection, options) = (harness::connect_options(), MailboxOptions::new());
    let (mut senders, mut receiver) = (Vec::new(), FanIn::new(&far));
    for _ in 0..=idle {
        let (sender, end): (Link, Link) =
            harness.connect((&near, &connection), (&far, &connection), &options)?;
        senders.push(sender);
        receiver.insert(end);
    }
    ensure!(receiver.try_recv()?.is_none(), "a message arrived before any was sent");
    let sender = &mut senders[idle];
    let (stand_in, number) = (harness.stand_in, sender.peer().address().qpn());
    let mut next = Message::numbered(0);
    harness.run_messages(|count| {
        let mut last = next;
        for _ in 0..count {
            next.send_by(|message| sender.try_send(message)).expect("the ring has room");
            stand_in.execute_connection(number);
            last.keep(receiver.try_recv().expect("the links are up").expect("it has arrived").1);
        }
        last
    })
}

/// The manual's settings for a server with many clients.
fn lean() -> RpcOptions {
    RpcOptions::new().calls(8).ring_bytes(2048)
}

/// The newest of a server's clients calls, and `idle` others do not. Options are the defaults.
pub fn call(harness: &mut Harness, idle: usize) -> Result<()> {
    call_after(harness, idle, &RpcOptions::new(), false)
}

/// As [`call`], once every client has had all its calls in flight, so that its memory is in use.
pub fn call_in_crowd(harness: &mut Harness, clients: usize) -> Result<()> {
    call_after(harness, clients - 1, &lean(), true)
}

fn call_after(
    harness: &mut Harness,
    idle: usize,
    options: &RpcOptions,
    are_warm: bool,
) -> Result<()> {
    let (near, far) = (harness.worker()?, harness.worker()?);
    let (connection, resident) = (harness::connect_options(), harness::resident_bytes()?);
    let (stand_in, deadline) = (harness.stand_in, near.now() + PATIENCE);
    let (mut clients, mut server) = (Vec::new(), Server::new());
    server.serve(ECHO);
    for _ in 0..=idle {
        let (calling, serving): (Connection, Connection) =
            harness.connect((&near, &connection), (&far, &connection), options)?;
        let client = Client::new(calling);
        server.add(serving);
        let call = || client.call(ECHO, &Message::numbered(0), deadline).ok();
        let calls: Vec<_> = iter::from_fn(|| are_warm.then(call)?).collect();
        stand_in.execute_newest();
        while let Some(mut request) = server.try_request() {
            let (message, responder) = request.accept(ECHO).context("it is no echo")?;
            responder.reply(&message)?;
        }
        stand_in.execute_newest();
        for mut call in calls.into_iter().rev() {
            call.try_take().context("no reply came")??;
        }
        clients.push(client);
    }
    // The mean of both ends, of which the dialling one has the deeper receive queue. With few, the heap's own
    // growth would be much of the figure.
    let grown = harness::resident_bytes()? - resident;
    harness.bytes_per_peer = (are_warm && idle >= 100).then(|| grown / (2 * clients.len() as u64));
    ensure!(server.try_request().is_none(), "a request arrived before any was sent");
    let client = &clients[idle];
    let (number, mut next) = (client.peer().address().qpn(), Message::numbered(0));
    harness.run_messages(|count| {
        let mut last = next;
        for _ in 0..count {
            let call = next.send_by(|message| client.call(ECHO, message, deadline));
            let mut call = call.expect("a slot is free");
            stand_in.execute_connection(number);
            let mut request = server.try_request().expect("it has arrived");
            let (message, responder) = request.accept(ECHO).expect("it is an echo");
            responder.reply(&message).expect("the link is up");
            stand_in.execute_connection(number);
            last.keep(call.try_take().expect("it has arrived").expect("the call succeeded"));
        }
        last
    })?;
    // Freeing one end of each would leave more holes in the address space than valgrind has room for.
    std::mem::forget((clients, server));
    Ok(())
}
