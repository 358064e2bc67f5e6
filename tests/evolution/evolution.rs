//! Whatever the record's check calls compatible round-trips, and whatever it calls breaking is refused.
//!
//! The generator knows which each pair is, and every value that each end should receive.

use std::fmt::Debug;
use std::time::Duration;

use bluebell::connect::{self, ConnectError, ConnectOptions};
use bluebell::layout::{Description, Layout, Message, Record};
use bluebell::mailbox::{MailboxError, Messages};
use bluebell::sim::Simulator;
use bluebell::snapshot::{Feed, Publisher, Subscriber, SubscriberOptions};

const LONG: Duration = Duration::from_secs(60);

/// One version: its description, and for each kind what it sends and what it should receive, if the other
/// has that kind.
type Version<'a, M> = (Description, &'a [(M, Option<M>)]);

fn is_named(error: &ConnectError) -> bool {
    matches!(error, ConnectError::Mismatch { detail: Some(detail), .. } if detail.contains(['`', ':']) || detail.contains("one of"))
}

fn check_messages<A, B>(is_breaking: bool, old: Version<'_, A>, new: Version<'_, B>)
where
    A: Message + PartialEq + Debug,
    B: Message + PartialEq + Debug,
{
    one_way(is_breaking, old, new);
    one_way(is_breaking, new, old);
}

/// `ours` is the code against the other's record, the initiator, and the sender.
fn one_way<A, B>(is_breaking: bool, ours: Version<'_, A>, theirs: Version<'_, B>)
where
    A: Message,
    B: Message + PartialEq + Debug,
{
    let recorded = Record::new(&[theirs.0]).to_string();
    let verdict = Record::new(&[ours.0]).check_compatible(&recorded);
    assert_eq!(verdict.is_err(), is_breaking, "{verdict:?}\n{}\n{recorded}", ours.0);

    let worker = Simulator::stepped(1).device().unwrap().worker().unwrap();
    match connect::pair::<Messages<A>, Messages<B>>(&worker, &worker) {
        Err(error) => assert!(is_breaking && is_named(&error), "{error}"),
        Ok((mut sender, mut receiver)) => {
            assert!(!is_breaking, "it connected");
            for ((sent, _), (_, expected)) in ours.1.iter().zip(theirs.1) {
                match sender.try_send(sent) {
                    Err(MailboxError::PeerLacksKind { .. }) => assert_eq!(*expected, None),
                    sent => assert_eq!(sent.and_then(|()| receiver.recv(LONG)).ok(), *expected),
                }
            }
        }
    }
}

fn check_layouts<A, B>(is_breaking: bool, old: (A, A), new: (B, B))
where
    A: Layout + PartialEq + Debug,
    B: Layout + PartialEq + Debug,
{
    check_messages(
        is_breaking,
        (A::DESCRIPTION, &[(old.0, Some(old.1))]),
        (B::DESCRIPTION, &[(new.0, Some(new.1))]),
    );
    snapshot(is_breaking, old.0, new.1);
    snapshot(is_breaking, new.0, old.1);
}

fn snapshot<A: Layout, B: Layout + PartialEq + Debug>(
    is_breaking: bool,
    published: A,
    expected: B,
) {
    let (worker, link) =
        (Simulator::stepped(1).device().unwrap().worker().unwrap(), ConnectOptions::new());
    let publisher = Publisher::new(&worker.device().domain().unwrap(), &published).unwrap();
    let ends = connect::pair_with::<Subscriber<B>, Feed<A>>(
        (&worker, &link, &SubscriberOptions::new()),
        (&worker, &link, &publisher.feed_options()),
    );
    match ends {
        Err(error) => assert!(is_breaking && is_named(&error), "{error}"),
        Ok((mut subscriber, feed)) => {
            assert_eq!((is_breaking, subscriber.read(LONG).unwrap().value), (false, expected));
            assert_eq!(subscriber.dialect().version(), feed.dialect().version());
            drop(feed);
            let stats = publisher.stats();
            assert_eq!((stats.published, stats.feeds_opened, stats.feeds_closed), (1, 1, 1));
        }
    }
}

#[allow(dead_code, missing_docs)]
mod pairs {
    use super::{check_layouts, check_messages};

    include!(concat!(env!("OUT_DIR"), "/pairs.rs"));
}
