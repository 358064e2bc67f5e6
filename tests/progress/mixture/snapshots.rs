//! A publisher, and a subscriber that reads until it has seen the last version.

use bluebell::connect::Endpoint;
use bluebell::snapshot::{Feed, Publisher, SnapshotError, Subscriber, SubscriberOptions};

use super::flow::Flow;
use super::scene::{MOMENT, Party, Scene, Side, pair};
use super::script::Use;

pub fn connect<'w>(scene: &Scene<'w>, publishing: Side<'w>, reading: Side<'w>) {
    let publisher = Publisher::new(&publishing.worker.device().domain().unwrap(), &0).unwrap();
    let (mut subscriber, _feed): (Subscriber<u64>, _) =
        pair((reading, &SubscriberOptions::new()), (publishing, &publisher.feed_options()));
    let token = scene.new_token();
    subscriber.set_token(token);
    scene.add(reading.host, token, Reader { subscriber, _feed, publisher, flow: reading.incoming });
}

/// Publishing involves no worker, so the reader does it too. The value is how many it has published.
struct Reader<'w> {
    subscriber: Subscriber<'w, u64>,
    _feed: Feed<'w, u64>,
    publisher: Publisher<u64>,
    flow: &'w Flow,
}

impl Reader<'_> {
    fn publish(&mut self) {
        while self.flow.unsent().is_some() {
            self.flow.sent.add();
            self.publisher.publish(&self.flow.sent.get());
        }
    }

    fn read(&mut self, waits: bool) -> bool {
        let read =
            if waits { self.subscriber.read(MOMENT).map(Some) } else { self.subscriber.try_read() };
        if matches!(read, Err(SnapshotError::TimedOut)) {
            return false;
        }
        let Some(snapshot) = read.unwrap() else { return false };
        assert_eq!(snapshot.version, snapshot.value + 1);
        assert!(snapshot.value >= self.flow.done.get(), "the version went back");
        (self.flow.done.get()..snapshot.value).for_each(|_| self.flow.done.add());
        true
    }
}

impl<'w> Party<'w> for Reader<'w> {
    fn call(&mut self, _: &Scene<'w>, how: Use) {
        match how {
            Use::Receive | Use::Wait => _ = self.read(how == Use::Wait),
            Use::Send => self.publish(),
            Use::CanSleep | Use::TakeEvent | Use::WaitEvent => {}
        }
    }

    fn turn(&mut self, _: &Scene<'w>, is_named: bool) {
        if self.flow.take_news() || is_named {
            self.publish();
            while self.flow.done.get() < self.flow.given() && self.read(false) {}
        }
    }
}
