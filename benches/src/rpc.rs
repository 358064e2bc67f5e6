//! A call and its reply: the client's cost plus the server's.

use std::collections::VecDeque;

use anyhow::Result;
use bluebell::mailbox::Arrival;
use bluebell::rpc::{Client, Connection, Method, RpcOptions, Server};

use crate::harness::{self, Harness, PATIENCE};
use crate::message::Message;

const ECHO: Method<Message, Message> = Method::new(1);

/// One call goes out and the oldest ends, on each turn. The server holds the rest unanswered.
pub fn echo(harness: &mut Harness, arrival: Arrival, in_flight: usize) -> Result<()> {
    let (near, far) = (harness.worker()?, harness.worker()?);
    let options = RpcOptions::new().calls(1024).arrival(arrival).vouch_for_order(true);
    let connection = harness::connect_options();
    let (calling, serving): (Connection, Connection) =
        harness.connect((&near, &connection), (&far, &connection), &options)?;
    let (client, mut server) = (Client::new(calling), Server::new());
    server.serve(ECHO).add(serving);
    let (stand_in, deadline) = (harness.stand_in, near.now() + PATIENCE);
    let mut next = Message::numbered(0);

    macro_rules! call_and_accept {
        () => {{
            let call = next.send_by(|message| client.call(ECHO, message, deadline));
            let call = call.expect("a slot is free");
            stand_in.execute();
            let mut request = server.try_request().expect("it has arrived");
            let (message, responder) = request.accept(ECHO).expect("it is an echo");
            (call, message, responder)
        }};
    }

    let mut held = VecDeque::with_capacity(in_flight);
    held.extend((1..in_flight).map(|_| call_and_accept!()));
    harness.run_messages(|count| {
        let mut last = next;
        for _ in 0..count {
            let mut open = call_and_accept!();
            if let Some(oldest) = held.pop_front() {
                held.push_back(std::mem::replace(&mut open, oldest));
            }
            let (mut call, message, responder) = open;
            responder.reply(&message).expect("the link is up");
            stand_in.execute();
            last.keep(call.try_take().expect("it has arrived").expect("the call succeeded"));
        }
        last
    })
}
