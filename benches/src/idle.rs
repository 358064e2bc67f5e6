//! A message and a call beside idle connections, with the default options. Both ends are counted, and
//! both workers hold an end of every connection.

use anyhow::{Result, ensure};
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

/// The newest of a server's clients calls, and `idle` others do not.
pub fn call(harness: &mut Harness, idle: usize) -> Result<()> {
    let (near, far) = (harness.worker()?, harness.worker()?);
    let (connection, options) = (harness::connect_options(), RpcOptions::new());
    let (mut clients, mut server) = (Vec::new(), Server::new());
    server.serve(ECHO);
    for _ in 0..=idle {
        let (calling, serving): (Connection, Connection) =
            harness.connect((&near, &connection), (&far, &connection), &options)?;
        clients.push(Client::new(calling));
        server.add(serving);
    }
    ensure!(server.try_request().is_none(), "a request arrived before any was sent");
    let client = &clients[idle];
    let (stand_in, number) = (harness.stand_in, client.peer().address().qpn());
    let (deadline, mut next) = (near.now() + PATIENCE, Message::numbered(0));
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
    })
}
