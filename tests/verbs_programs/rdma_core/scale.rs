//! Many connections in one program. docs/simulator-command.md times this with more of them.

use std::env;
use std::time::Duration;

use bluebell::Device;
use bluebell::connect::{self, ConnectOptions};
use bluebell::mailbox::{Mailbox, MailboxOptions};

use crate::running::{playing, role};
use crate::{sim, succeeds};

const PATIENCE: Duration = Duration::from_secs(120);

bluebell::layout! {
    struct Number { value: u64 }
}

/// More queues share a page than the card looks at in a step, and their doorbells overwrite each other.
#[test]
#[ignore = "needs rdma-core"]
fn every_one_of_many_connections_carries_a_message() {
    if role().is_none() {
        succeeds(playing(&mut sim(&["--unlimited-memlock"]), "program"));
        return;
    }
    let count = env::var("BLUEBELL_CONNECTIONS").map_or(100, |count| count.parse().unwrap());
    let worker = Device::open_default().unwrap().worker().unwrap();
    let end = (&worker, &ConnectOptions::new(), &MailboxOptions::new());
    let mut pairs: Vec<(Mailbox<Number, Number>, Mailbox<Number, Number>)> =
        (0..count).map(|_| connect::pair_with(end, end).unwrap()).collect();
    for (value, (sender, _)) in (0..).zip(&mut pairs) {
        sender.try_send(&Number { value }).unwrap();
    }
    for (value, (_, receiver)) in (0..).zip(&mut pairs) {
        assert_eq!(receiver.recv(PATIENCE).unwrap(), Number { value });
    }
}
