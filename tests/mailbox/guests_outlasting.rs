//! The halves of `tests/scenarios/outlasting.sh`, each of which runs in its own guest.

use std::net::SocketAddr;
use std::time::Duration;

use bluebell::broadcast::{Delivery, Publisher, PublisherOptions, Subscriber, SubscriberOptions};
use bluebell::connect::{ConnectOptions, Disconnected, Endpoint, Listener};
use bluebell::mailbox::MailboxError;
use bluebell::resumable::{Link, LinkOptions};
use bluebell::route::RouteOptions;
use bluebell::ud::DatagramOptions;
use bluebell::{Device, QueueOptions, Worker};

use crate::audience::{Tick, tick};
use crate::failover::{Words, words};

const PATIENCE: Duration = Duration::from_secs(120);
const MESSAGES: u64 = 6000;

fn worker(rail: usize) -> Worker {
    Device::options().name(format!("rxe{rail}")).open().unwrap().worker().unwrap()
}

fn address(rail: usize, port: u16) -> SocketAddr {
    ([10, 77, rail as u8, 1], port).into()
}

/// The device finds a cut cable, since an emulated guest may stall for longer than any useful keepalive.
fn options<'w>(retries: u8) -> ConnectOptions<'w> {
    let route = RouteOptions::new().ack_timeout(Duration::from_millis(130)).retries(retries);
    ConnectOptions::new().queue(QueueOptions::new().route(route)).keepalive(Some(PATIENCE))
}

fn exchange(mut link: Link<'_, Words>) {
    let deadline = std::time::Instant::now() + PATIENCE;
    let check_time = || assert!(std::time::Instant::now() < deadline, "it is stuck");
    while !link.poll().unwrap() {
        check_time();
    }
    let (mut sent, mut received) = (0, 0);
    // Until the scenario's cuts have made it change paths, and a while longer.
    let mut total = u64::MAX;
    loop {
        check_time();
        if link.stats().switches > 1 {
            total = total.min(sent + MESSAGES / 2);
        }
        match sent < total {
            true => sent += u64::from(link.try_send(&words(sent)).is_ok()),
            false => _ = link.poll_close().unwrap(),
        }
        match link.try_recv() {
            Ok(None) => {}
            Ok(Some(message)) => {
                assert_eq!(message, words(received));
                received += 1;
                if received % 1000 == 0 {
                    println!("under way on {} paths", link.paths());
                }
            }
            Err(MailboxError::Disconnected(Disconnected::Closed)) if sent < total => {}
            Err(MailboxError::Disconnected(Disconnected::Closed)) => break,
            Err(error) => panic!("{error}"),
        }
    }
    link.close(PATIENCE).unwrap();
    println!("sent {sent}\nreceived {received}\n{}", link.stats());
}

#[test]
#[ignore = "a part in tests/scenarios/outlasting.sh"]
fn listen() {
    let workers = [0, 1].map(worker);
    let mut link = Link::new(&workers[0], &LinkOptions::new()).unwrap();
    (0..2).for_each(|rail| {
        _ = link.listen(&workers[rail], address(rail, 7480), &options(4)).unwrap()
    });
    println!("listening");
    exchange(link);
}

#[test]
#[ignore = "a part in tests/scenarios/outlasting.sh"]
fn dial() {
    let workers = [0, 1].map(worker);
    let mut link = Link::new(&workers[0], &LinkOptions::new()).unwrap();
    link.dial(&workers[0], address(0, 7480), &options(4)).unwrap();
    // So that the first rail is the one that carries.
    while !link.poll().unwrap() {
        assert!(link.last_error().is_none());
    }
    link.dial(&workers[1], address(1, 7480), &options(4)).unwrap();
    exchange(link);
}

#[test]
#[ignore = "a part in tests/scenarios/outlasting.sh"]
fn publish() {
    let worker = worker(0);
    let multicast =
        PublisherOptions::new().multicast([239, 77, 0, 2].into()).history(MESSAGES as usize);
    let mut publisher = Publisher::<Tick>::new(&worker, &multicast).unwrap();
    let mut listener =
        Listener::bind_with(&worker, address(0, 7481), &options(7), &publisher.feed_options())
            .unwrap();
    println!("listening");
    let subscriber = publisher.add(listener.accept(PATIENCE).unwrap()).unwrap();
    while publisher.lag(subscriber).is_some() {
        worker.wait(Duration::from_millis(10));
    }
    for number in 0..MESSAGES {
        publisher.publish(&tick(number), PATIENCE).unwrap();
        if number % 8 == 0 {
            std::thread::sleep(Duration::from_millis(4));
        }
    }
    publisher.close(PATIENCE).unwrap();
}

#[test]
#[ignore = "a part in tests/scenarios/outlasting.sh"]
fn subscribe() {
    let worker = worker(0);
    let mut subscriber = Subscriber::<Tick>::connect_with(
        &worker,
        address(0, 7481),
        &options(7),
        &SubscriberOptions::new(),
    )
    .unwrap();
    subscriber.join_group(&DatagramOptions::new(), PATIENCE).unwrap();
    for number in 0..MESSAGES {
        assert_eq!(
            subscriber.recv(PATIENCE),
            Ok(Delivery::Message { number, message: tick(number) })
        );
    }
    assert_eq!(subscriber.recv(PATIENCE), Err(Disconnected::Closed.into()));
    let stats = subscriber.stats();
    println!("{stats}");
    assert!(stats.recovered > 0 && stats.recovered < MESSAGES * 9 / 10);
    subscriber.close(PATIENCE).unwrap();
}
