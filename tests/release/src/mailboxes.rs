//! Mailboxes, records, a fan-in and a snapshot.

use bluebell::connect::{Disconnected, Endpoint};
use bluebell::mailbox::{Arrival, FanIn, Mailbox, MailboxError, MailboxOptions, Records};
use bluebell::snapshot::{Feed, Publisher, Subscriber, SubscriberOptions};

use crate::Result;
use crate::connections::wait;
use crate::peer::{PATIENCE, Peer, Route, pattern};

const CLOSED: MailboxError = MailboxError::Disconnected(Disconnected::Closed);

bluebell::layout! {
    /// Longer than a cache line, so that it has more than one stamp.
    struct Quote { number: u64, prices: [u64; 11] }
}

fn quote(number: u64) -> Quote {
    Quote { number, prices: std::array::from_fn(|level| number * 100 + level as u64) }
}

/// More than two laps of the ring in each direction in turn, so that credit has to travel alone.
pub fn typed(peer: &Peer, route: Route, mode: Arrival) -> Result {
    let quotes: Vec<_> = (0..150).map(quote).collect();
    let mut mailbox: Mailbox<Quote> = peer.connect(route, &MailboxOptions::new().arrival(mode))?;
    assert_eq!(mailbox.arrival(), mode);
    for is_sending in [peer.is_responder, !peer.is_responder] {
        if is_sending {
            let batch = mailbox.try_send_batch(&quotes[..10])?;
            quotes[batch..].iter().try_for_each(|quote| mailbox.send(quote, PATIENCE))?;
            mailbox.close(PATIENCE)?;
        } else {
            for quote in &quotes {
                assert_eq!(mailbox.recv(PATIENCE)?, *quote);
            }
            assert_eq!(wait(&peer.worker, || mailbox.try_recv().transpose()), Err(CLOSED));
        }
    }
    Ok(())
}

/// As [`typed`], with lengths from nothing to the limit, some of which cross the ring's end.
pub fn records(peer: &Peer, route: Route, mode: Arrival) -> Result {
    let lengths = [0, 1, 12, 20, 56, 57, 220, 1000, 4095, 4096].repeat(15);
    let mut records: Records = peer.connect(route, &MailboxOptions::new().arrival(mode))?;
    for is_sending in [peer.is_responder, !peer.is_responder] {
        if is_sending {
            lengths.iter().try_for_each(|&len| records.send(&pattern(len), PATIENCE))?;
            records.close(PATIENCE)?;
        } else {
            for &len in &lengths {
                assert!(records.recv(PATIENCE)? == pattern(len), "a record of {len} bytes");
            }
            assert_eq!(wait(&peer.worker, || records.try_recv().err()), CLOSED);
        }
    }
    Ok(())
}

/// The responder echoes what a member in each mode sends, and hears each one close.
pub fn fan_in(peer: &Peer, route: Route, modes: [Arrival; 3]) -> Result {
    const EACH: u64 = 20;
    let connect = |mode| peer.connect::<Mailbox<u64>>(route, &MailboxOptions::new().arrival(mode));
    let mut mailboxes = modes.into_iter().map(connect).collect::<Result<Vec<_>>>()?;
    if !peer.is_responder {
        let numbers = |member: u64| member * 100..member * 100 + EACH;
        for (mailbox, member) in mailboxes.iter_mut().zip(0..) {
            numbers(member).try_for_each(|number| mailbox.send(&number, PATIENCE))?;
        }
        for (mailbox, member) in mailboxes.iter_mut().zip(0..) {
            for number in numbers(member) {
                assert_eq!(mailbox.recv(PATIENCE)?, number);
            }
        }
        peer.meet()?;
        return Ok(mailboxes.iter_mut().try_for_each(|mailbox| mailbox.close(PATIENCE))?);
    }
    let mut members = FanIn::new(&peer.worker);
    for mailbox in mailboxes {
        members.insert(mailbox);
    }
    for _ in 0..EACH * 3 {
        let (from, number) = members.recv(PATIENCE)?.ok_or("the members fell silent")?;
        members.get_mut(from).unwrap().send(&number, PATIENCE)?;
    }
    peer.meet()?;
    for (_, mailbox) in members.iter_mut() {
        assert_eq!(wait(&peer.worker, || mailbox.try_recv().transpose()), Err(CLOSED));
    }
    Ok(())
}

/// The initiator reads each version that the responder publishes.
pub fn snapshot(peer: &Peer, route: Route) -> Result {
    let versions = 2..5;
    if peer.is_responder {
        let mut publisher = Publisher::new(&peer.worker.device().domain()?, &quote(1))?;
        let mut feed: Feed<Quote> = peer.connect(route, &publisher.feed_options())?;
        for version in versions {
            assert_eq!(publisher.publish(&quote(version)), version);
            peer.meet()?;
            peer.meet()?;
        }
        feed.close(PATIENCE)?;
    } else {
        let mut subscriber: Subscriber<Quote> = peer.connect(route, &SubscriberOptions::new())?;
        for version in versions {
            peer.meet()?;
            let snapshot = subscriber.read(PATIENCE)?;
            assert_eq!((snapshot.version, snapshot.value), (version, quote(version)));
            peer.meet()?;
        }
        subscriber.close(PATIENCE)?;
    }
    Ok(())
}
