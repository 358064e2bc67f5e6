//! Publishing one message. The subscribers stand for other hosts, and are not measured.

use anyhow::{Result, bail};
use bluebell::broadcast::{Delivery, Publisher, PublisherOptions, Subscriber, SubscriberOptions};

use crate::harness::{self, Harness};
use crate::message::Message;

/// Messages between the subscribers' turns.
const BURST: u64 = 32;

pub fn publish(harness: &mut Harness, count: usize) -> Result<()> {
    let (near, far) = (harness.worker()?, harness.worker()?);
    let (connection, options) = (harness::connect_options(), SubscriberOptions::new());
    let mut publisher = Publisher::<Message>::new(&near, &PublisherOptions::new())?;
    let mut subscribers: Vec<Subscriber<Message>> = Vec::new();
    for _ in 0..count {
        let (subscriber, feed) = harness.connect_unlike(
            (&far, &connection, &options),
            (&near, &connection, &publisher.feed_options()),
        )?;
        publisher.add(feed)?;
        subscribers.push(subscriber);
    }

    let (stand_in, mut next) = (harness.stand_in, Message::numbered(0));
    harness.run_messages(|mut count| {
        let mut last = next;
        let mut deliver = |burst| {
            stand_in.carry_all();
            for subscriber in &mut subscribers {
                for _ in 0..burst {
                    let Ok(Some(Delivery::Message { message, .. })) = subscriber.try_recv() else {
                        panic!("a subscriber lacks a message");
                    };
                    last = message;
                }
            }
            stand_in.carry_all();
        };
        while count > 0 {
            let burst = count.min(BURST);
            for _ in 0..burst {
                next.send_by(|message| publisher.try_publish(message)).expect("there is room");
            }
            stand_in.execute_loop(&mut deliver, burst);
            count -= burst;
        }
        last
    })?;
    if publisher.stats().caught_up > 0 {
        bail!("a subscriber fell behind");
    }
    Ok(())
}
