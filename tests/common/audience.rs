//! A subscriber that checks that it is told of every number, once and in order.

use bluebell::Worker;
use bluebell::broadcast::{Delivery, Feed, Publisher, Subscriber, SubscriberOptions};
use bluebell::connect::{self, ConnectOptions};

pub type Tick = [u64; 4];

pub fn tick(number: u64) -> Tick {
    [number, number ^ 0x5555, !number, 3]
}

pub fn subscribe<'w>(
    (publisher, at): (&Publisher<'w, Tick>, &'w Worker),
    worker: &'w Worker,
    options: &SubscriberOptions,
) -> (Subscriber<'w, Tick>, Feed<'w, Tick>) {
    let quiet = ConnectOptions::new().keepalive(None);
    connect::pair_with((worker, &quiet, options), (at, &quiet, &publisher.feed_options())).unwrap()
}

pub struct Auditor<'w> {
    pub subscriber: Subscriber<'w, Tick>,
    pub next: u64,
    pub missed: u64,
}

impl<'w> Auditor<'w> {
    pub fn new(subscriber: Subscriber<'w, Tick>, next: u64) -> Self {
        Self { subscriber, next, missed: 0 }
    }

    pub fn read(&mut self, most: usize) {
        for _ in 0..most {
            match self.subscriber.try_recv().unwrap() {
                None => return,
                Some(Delivery::Message { number, message }) => {
                    assert_eq!((number, message), (self.next, tick(self.next)), "of a broadcast");
                    self.next += 1;
                }
                Some(Delivery::Gap(numbers)) => {
                    assert!(
                        numbers.start == self.next && !numbers.is_empty(),
                        "{numbers:?} at {}",
                        self.next
                    );
                    (self.next, self.missed) =
                        (numbers.end, self.missed + numbers.end - numbers.start);
                }
                Some(other) => panic!("{other:?} at {}", self.next),
            }
        }
    }
}
