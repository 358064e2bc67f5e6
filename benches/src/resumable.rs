//! Sending plus receiving one message over a resumable link that has a standby path.

use anyhow::{Result, ensure};
use bluebell::mailbox::{Arrival, MailboxOptions};
use bluebell::resumable::{Link, LinkOptions, Path};

use crate::harness::{self, Harness};
use crate::message::Message;

pub fn one_way(harness: &mut Harness, arrival: Arrival) -> Result<()> {
    let (near, far) = (harness.worker()?, harness.worker()?);
    let (mut sender, mut receiver) = (
        Link::<Message>::new(&near, &LinkOptions::new())?,
        Link::<Message>::new(&far, &LinkOptions::new())?,
    );
    let (options, connection) =
        (MailboxOptions::new().arrival(arrival).vouch_for_order(true), harness::connect_options());
    for _ in 0..2 {
        let (ours, theirs): (Path<Message>, _) =
            harness.connect((&near, &connection), (&far, &connection), &options)?;
        sender.add(ours);
        receiver.add(theirs);
    }
    let (stand_in, mut next) = (harness.stand_in, Message::numbered(0));
    let mut is_up = false;
    for _ in 0..8 {
        is_up = sender.poll()? & receiver.poll()?;
        stand_in.execute();
    }
    ensure!(is_up && sender.paths() == 2, "the link did not come up");

    harness.run_messages(|count| {
        let mut last = next;
        for _ in 0..count {
            next.send_by(|message| sender.try_send(message)).expect("the link has room");
            stand_in.execute();
            last.keep(receiver.try_recv().expect("the link is up").expect("it has arrived"));
        }
        last
    })
}
