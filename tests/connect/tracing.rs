//! The events of the `tracing` feature.

use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bluebell::connect::{self, Endpoint};
use bluebell::mailbox::Mailbox;
use bluebell::sim::Simulator;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl Subscriber for Log {
    fn enabled(&self, event: &Metadata<'_>) -> bool {
        event.target() == "bluebell" && *event.level() <= tracing::Level::INFO
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |field: &Field, value: &dyn Debug| {
            if matches!(field.name(), "message" | "reason") {
                self.0.lock().unwrap().push(format!("{value:?}"));
            }
        });
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn a_connection_is_traced_as_it_begins_and_ends_and_its_messages_are_not() {
    // With a second subscriber, `tracing` does not take another test's thread to speak for this one.
    let _other = tracing::Dispatch::new(Log::default());
    let (log, patience) = (Log::default(), Duration::from_secs(60));
    tracing::subscriber::with_default(log.clone(), || {
        let worker = Simulator::stepped(1).device().unwrap().worker().unwrap();
        let (mut near, mut far): (Mailbox<u64>, Mailbox<u64>) =
            connect::pair(&worker, &worker).unwrap();
        for number in 0..1000 {
            near.send(&number, patience).and_then(|()| far.recv(patience)).unwrap();
        }
        near.abort();
        far.recv(patience).unwrap_err();
    });
    let aborts = ["the connection was aborted at this end", "the peer aborted the connection"];
    let expected = ["connected", "connected", "disconnected", aborts[0], "disconnected", aborts[1]];
    assert_eq!(*log.0.lock().unwrap(), expected);
}
