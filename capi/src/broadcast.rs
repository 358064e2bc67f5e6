//! One publisher, many subscribers, and every message numbered.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr;

use bluebell::broadcast::{
    self, Delivery, Position, Publisher, PublisherOptions, Slow, SubscriberId, SubscriberOptions,
};
use bluebell::layout::Description;
use bluebell::mailbox::{Arrival, MailboxError};
use bluebell::ud::DatagramOptions;

use crate::arguments::{self, bytes, create, deadline, need, patience, room, tell, text};
use crate::connect::bluebell_protocol;
use crate::endpoint::{self, Any, bluebell_endpoint, of_kind, wrong_kind};
use crate::layout::{bluebell_layout, check_size, describe};
use crate::options::{
    arrival, bluebell_publisher_options, bluebell_subscriber_options, choice, unless_zero,
};
use crate::status::bluebell_status::{self, *};
use crate::status::{fail, guard, invalid};
use crate::worker::{Held, bluebell_worker, destroy};

/// The next message, whose number is `number`, is in the buffer.
pub const BLUEBELL_DELIVERY_MESSAGE: u32 = 1;
/// `count` messages from `number` on are lost to this subscriber.
pub const BLUEBELL_DELIVERY_GAP: u32 = 2;
/// `snapshot` is the publisher's state just before the next message.
pub const BLUEBELL_DELIVERY_SNAPSHOT: u32 = 3;
/// The publisher is not the one that this subscriber resumes from.
pub const BLUEBELL_DELIVERY_RESTARTED: u32 = 4;

/// What a subscriber gets next.
#[derive(Debug)]
#[repr(C)]
pub struct bluebell_delivery {
    /// One of `BLUEBELL_DELIVERY_*`.
    pub kind: u32,
    /// A message's kind in a set, and otherwise 0.
    pub tag: u16,
    /// A message's number, or the first of a gap.
    pub number: u64,
    /// The messages in a gap.
    pub count: u64,
    /// The bytes of a message or a snapshot.
    pub size: usize,
    /// The subscriber owns it until it is destroyed.
    pub snapshot: *const c_void,
}

/// Numbers messages from zero, and sends each to all its subscribers.
pub struct bluebell_publisher(pub(crate) Held<Source>);

pub(crate) struct Source {
    pub publisher: Publisher<'static, ()>,
    /// Each kind's tag and size.
    sizes: Vec<(u16, usize)>,
    /// By the numbers that C knows them by, which count from 1.
    subscribers: BTreeMap<u64, SubscriberId>,
}

pub(crate) struct Subscriber {
    pub subscriber: broadcast::Subscriber<'static, ()>,
    messages: Description,
    snapshot: Vec<u8>,
}

/// Starts a new session. The layout is copied, and the caller owns `*publisher`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_publisher_new(
    worker: Option<&mut bluebell_worker>,
    messages: Option<&bluebell_layout>,
    options: *const bluebell_publisher_options,
    publisher: Option<&mut MaybeUninit<*mut bluebell_publisher>>,
) -> bluebell_status {
    let make = || {
        // SAFETY: the caller vouches for the layout, the options and their text.
        let (messages, given, group) = unsafe {
            let given = arguments::options(options)?;
            (need(describe(messages)?)?, given, text(given.group)?)
        };
        let options = PublisherOptions::new().slow(choice(
            "slow",
            given.slow,
            &[Slow::Gap, Slow::BackPressure, Slow::Disconnect],
        )?);
        let options = unless_zero(options, given.history, PublisherOptions::history)?;
        let mut options = unless_zero(options, given.slots, PublisherOptions::slots)?;
        if let Some(group) = group {
            options = options.multicast(group.parse().map_err(|_| {
                invalid(format_args!("the group `{group}` is not as 239.1.2.3 is"))
            })?);
        }
        let sizes = messages.kinds().map_or_else(
            || vec![(0, messages.size())],
            |kinds| kinds.iter().map(|it| (it.tag, it.layout.size())).collect(),
        );
        need(worker)?.0.beside(|(), worker| {
            Ok(Source {
                publisher: Publisher::described(worker, &options, messages)?,
                sizes,
                subscribers: BTreeMap::new(),
            })
        })
    };
    guard(|| create(publisher, || make().map(bluebell_publisher)))
}

/// The publisher's end of a subscriber's connection. The caller owns `*protocol`.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_protocol_feed(
    publisher: Option<&mut bluebell_publisher>,
    protocol: Option<&mut MaybeUninit<*mut bluebell_protocol>>,
) -> bluebell_status {
    guard(|| {
        create(protocol, || {
            Ok(bluebell_protocol::of(need(publisher)?.0.get()?.publisher.feed_options(), Any::Feed))
        })
    })
}

/// Takes `*feed`, sets that to null, and starts to serve its subscriber.
///
/// Unless `snapshot` is null, one that cannot go on exactly where it was is first sent a copy of it: the state
/// after the last message published. `subscriber`, which may be null, is given its number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_publisher_add(
    publisher: Option<&mut bluebell_publisher>,
    feed: Option<&mut Option<Box<bluebell_endpoint>>>,
    snapshot: *const c_void,
    snapshot_size: usize,
    subscriber: Option<&mut MaybeUninit<u64>>,
) -> bluebell_status {
    guard(|| {
        // SAFETY: the caller vouches for the snapshot.
        let (held, state) = (&mut need(publisher)?.0, unsafe { bytes(snapshot, snapshot_size)? });
        let Any::Feed(feed) = endpoint::take(feed, held, |it| matches!(it, Any::Feed(_)))? else {
            return Err(wrong_kind());
        };
        let Source { publisher, subscribers, .. } = held.get()?;
        let id = if snapshot.is_null() {
            publisher.add(feed)
        } else {
            publisher.add_with_snapshot(feed, || state)
        }?;
        let (stats, number) = (publisher.stats(), publisher.stats().added);
        // For a program that never asks who has left.
        if subscribers.len() as u64 > 2 * (stats.added - stats.departed) + 2048 {
            let mut departed =
                subscribers.len().saturating_sub((stats.added - stats.departed) as usize + 1024);
            subscribers.retain(|_, id| {
                publisher.peer(*id).is_some()
                    || departed.checked_sub(1).inspect(|&left| departed = left).is_none()
            });
        }
        subscribers.insert(number, id);
        tell(subscriber, number);
        Ok(())
    })
}

/// Publishes a copy of a message. `tag` is its kind in a set, and otherwise 0. `number` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_publisher_publish(
    publisher: Option<&mut bluebell_publisher>,
    tag: u16,
    message: *const c_void,
    size: usize,
    timeout_ns: u64,
    number: Option<&mut MaybeUninit<u64>>,
) -> bluebell_status {
    guard(|| {
        // SAFETY: the caller vouches for the message.
        let (Source { publisher, sizes, .. }, message) =
            (need(publisher)?.0.get()?, unsafe { bytes(message, size)? });
        let kind = sizes
            .iter()
            .find(|kind| kind.0 == tag)
            .ok_or_else(|| invalid(format_args!("no kind has the tag {tag}")))?;
        check_size(size, kind.1)?;
        let publish = |publisher: &mut Publisher<'_, ()>| publisher.publish_bytes(tag, message);
        tell(
            number,
            if timeout_ns == 0 {
                publish(publisher)
            } else {
                publisher.wait(deadline(timeout_ns), publish)
            }?,
        );
        Ok(())
    })
}

/// Gives how many messages a subscriber is not known to have taken. It is `BLUEBELL_AGAIN` for one that has
/// left or has joined the group. It borrows the publisher.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_publisher_lag(
    publisher: Option<&mut bluebell_publisher>,
    subscriber: u64,
    lag: Option<&mut MaybeUninit<u64>>,
) -> bluebell_status {
    guard(|| {
        let Source { publisher, subscribers, .. } = need(publisher)?.0.get()?;
        need(lag)?.write(
            subscribers.get(&subscriber).and_then(|&id| publisher.lag(id)).ok_or(BLUEBELL_AGAIN)?,
        );
        Ok(())
    })
}

/// Drives the worker, and gives the next subscriber that has left, with the reason in `bluebell_last_error`.
/// It borrows the publisher.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_publisher_next_departure(
    publisher: Option<&mut bluebell_publisher>,
    subscriber: Option<&mut MaybeUninit<u64>>,
) -> bluebell_status {
    guard(|| {
        let (Source { publisher, subscribers, .. }, subscriber) =
            (need(publisher)?.0.get()?, need(subscriber)?);
        let departure = publisher.next_departure().ok_or(BLUEBELL_AGAIN)?;
        subscriber.write(
            subscribers
                .extract_if(.., |_, id| *id == departure.subscriber)
                .next()
                .map_or(0, |(number, _)| number),
        );
        fail(BLUEBELL_OK, departure.reason);
        Ok(())
    })
}

/// Publishes no more, and waits until each subscriber has all that it is owed. It borrows the publisher.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_publisher_close(
    publisher: Option<&mut bluebell_publisher>,
    timeout_ns: u64,
) -> bluebell_status {
    guard(|| {
        need(publisher)?.0.get()?.publisher.close(deadline(timeout_ns)).map_err(|_| BLUEBELL_AGAIN)
    })
}

/// Takes the publisher, and aborts the connections that it still has.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_publisher_destroy(
    publisher: Option<Box<bluebell_publisher>>,
) -> bluebell_status {
    destroy(publisher, |publisher| &publisher.0)
}

/// A subscriber to a broadcast. The layout is copied, and the caller owns `*protocol`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_protocol_subscriber(
    messages: Option<&bluebell_layout>,
    options: *const bluebell_subscriber_options,
    protocol: Option<&mut MaybeUninit<*mut bluebell_protocol>>,
) -> bluebell_status {
    let make = || {
        // SAFETY: the caller vouches for both.
        let (messages, given) =
            unsafe { (need(describe(messages)?)?, arguments::options(options)?) };
        let from =
            (given.session != 0).then_some(Position { session: given.session, next: given.next });
        let options = SubscriberOptions::new().described(messages).resume_from(from);
        let options = options.arrival(arrival(given.arrival)?).fallback(Arrival::Checksummed);
        let wrap = move |subscriber| {
            Any::Subscriber(Subscriber { subscriber, messages, snapshot: Vec::new() })
        };
        Ok(bluebell_protocol::of(
            unless_zero(options, given.slots, SubscriberOptions::slots)?,
            wrap,
        ))
    };
    guard(|| create(protocol, make))
}

/// Takes new messages from the publisher's multicast group from now on. It borrows the subscriber.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_subscriber_join_group(
    subscriber: Option<&mut bluebell_endpoint>,
    timeout_ns: u64,
) -> bluebell_status {
    guard(|| {
        Ok(of_kind!(subscriber, Subscriber)
            .subscriber
            .join_group(&DatagramOptions::new(), deadline(timeout_ns))?)
    })
}

/// Takes what comes next. A message is copied into the caller's buffer, which has room for the longest kind.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_subscriber_receive(
    subscriber: Option<&mut bluebell_endpoint>,
    buffer: *mut c_void,
    capacity: usize,
    timeout_ns: u64,
    delivery: Option<&mut MaybeUninit<bluebell_delivery>>,
) -> bluebell_status {
    guard(|| {
        let it = need(delivery)?.write(bluebell_delivery {
            kind: 0,
            tag: 0,
            number: 0,
            count: 0,
            size: 0,
            snapshot: ptr::null(),
        });
        // SAFETY: the caller vouches for the buffer.
        let (Subscriber { subscriber, messages, snapshot }, buffer) =
            (of_kind!(subscriber, Subscriber), unsafe { room(buffer.cast(), capacity)? });
        let received =
            subscriber.recv_into((*messages, buffer), patience(timeout_ns)).inspect_err(|error| {
                match *error {
                    MailboxError::UnknownKind { tag } => it.tag = tag,
                    MailboxError::BufferTooSmall { len } => it.size = len,
                    _ => {}
                }
            });
        match received?.ok_or(BLUEBELL_AGAIN)? {
            Delivery::Message { number, message } => {
                (it.kind, it.number, (it.tag, it.size)) =
                    (BLUEBELL_DELIVERY_MESSAGE, number, message)
            }
            Delivery::Gap(numbers) => {
                (it.kind, it.number, it.count) =
                    (BLUEBELL_DELIVERY_GAP, numbers.start, numbers.end - numbers.start)
            }
            Delivery::Snapshot(bytes) => {
                *snapshot = bytes;
                (it.kind, it.size, it.snapshot) =
                    (BLUEBELL_DELIVERY_SNAPSHOT, snapshot.len(), snapshot.as_ptr().cast());
            }
            Delivery::Restarted => it.kind = BLUEBELL_DELIVERY_RESTARTED,
            _ => {}
        }
        Ok(())
    })
}

/// Gives what to resume from on another connection, or `BLUEBELL_AGAIN` before its start is known. It borrows
/// the subscriber.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_subscriber_position(
    subscriber: Option<&mut bluebell_endpoint>,
    session: Option<&mut MaybeUninit<u64>>,
    next: Option<&mut MaybeUninit<u64>>,
) -> bluebell_status {
    guard(|| {
        let position =
            of_kind!(subscriber, Subscriber).subscriber.position().ok_or(BLUEBELL_AGAIN)?;
        need(session)?.write(position.session);
        need(next)?.write(position.next);
        Ok(())
    })
}
