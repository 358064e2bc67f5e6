//! An exchange and its traders, on the simulator: prices go out by broadcast, and orders come in over a
//! resumable link, which outlives a failed port.
//!
//! `cargo run --example market_data`

use std::error::Error;
use std::time::Duration;

use bluebell::Worker;
use bluebell::broadcast::{Delivery, Publisher, PublisherOptions, Subscriber, SubscriberOptions};
use bluebell::connect::{self, ConnectOptions};
use bluebell::layout::Layout;
use bluebell::resumable::{Link, LinkOptions};
use bluebell::sim::{Card, CardOptions, Simulator};
use bluebell::ud::DatagramOptions;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

bluebell::layout! {
    struct Trade { price: i64, quantity: u64 }
    struct Order { id: u64, price: i64 }
}

const TRADES: u64 = 4000;
const PATIENCE: Duration = Duration::from_secs(10);

/// One who keeps the traded volume, and so needs every trade or a snapshot.
struct Trader<'w> {
    name: &'static str,
    prices: Subscriber<'w, Trade>,
    volume: u64,
}

impl Trader<'_> {
    fn read(&mut self) -> Result<()> {
        while let Some(delivery) = self.prices.try_recv()? {
            match delivery {
                Delivery::Message { message, .. } => self.volume += message.quantity,
                Delivery::Snapshot(bytes) => {
                    self.volume = u64::split_from(&bytes).ok_or("a short snapshot")?.0
                }
                Delivery::Gap(numbers) => println!("{} missed trades {numbers:?}", self.name),
                _ => return Err("the exchange has restarted".into()),
            }
        }
        Ok(())
    }
}

/// The tests run it too.
pub fn main() -> Result<()> {
    let sim = Simulator::stepped(0);
    let host = || -> Result<(Card, Worker)> {
        let card = sim.add_card(&CardOptions::new())?;
        Ok((card.clone(), card.open()?.worker()?))
    };
    let ((_, exchange), (first_card, desk), (_, spare)) = (host()?, host()?, host()?);
    prices(&sim, &exchange, &desk)?;
    orders(&sim, &exchange, [&desk, &spare], &first_card)
}

fn prices<'w>(sim: &Simulator, exchange: &'w Worker, desk: &'w Worker) -> Result<()> {
    let options = PublisherOptions::new().history(1024).multicast([239, 1, 2, 3].into());
    let mut publisher = Publisher::<Trade>::new(exchange, &options)?;
    let subscribe =
        |publisher: &mut Publisher<'w, Trade>, name, volume: u64| -> Result<Trader<'w>> {
            let link = ConnectOptions::new();
            let (prices, feed) = connect::pair_with(
                (desk, &link, &SubscriberOptions::new()),
                (exchange, &link, &publisher.feed_options()),
            )?;
            publisher.add_with_snapshot(feed, || volume.bytes())?;
            Ok(Trader { name, prices, volume: 0 })
        };
    let mut dozing = subscribe(&mut publisher, "the dozing trader", 0)?;
    let mut traders = vec![subscribe(&mut publisher, "the multicast trader", 0)?];
    // With so few receives it loses datagrams, and recovers them over its connection.
    traders[0].prices.join_group(&DatagramOptions::new().receive_depth(16), PATIENCE)?;

    let mut volume = 0;
    for number in 0..TRADES {
        if number == TRADES / 2 {
            traders.push(subscribe(&mut publisher, "the late trader", volume)?);
        }
        let trade = Trade { price: 100 + (number % 7) as i64, quantity: 1 + number % 5 };
        publisher.publish(&trade, PATIENCE)?;
        volume += trade.quantity;
        if number % 20 == 0 {
            sim.settle();
            traders.iter_mut().try_for_each(Trader::read)?;
        }
    }
    for _ in 0..100 {
        sim.advance(Duration::from_micros(100));
        exchange.poll();
        traders.iter_mut().chain([&mut dozing]).try_for_each(Trader::read)?;
    }
    for Trader { name, prices, volume: theirs } in traders {
        println!(
            "{name} has a volume of {theirs}, and recovered {} trades",
            prices.stats().recovered
        );
        assert_eq!(theirs, volume);
    }
    assert!(dozing.volume < volume && dozing.prices.stats().gaps == 1);
    Ok(())
}

fn orders(sim: &Simulator, exchange: &Worker, desk: [&Worker; 2], first_card: &Card) -> Result<()> {
    let brisk = ConnectOptions::new().keepalive(Some(Duration::from_millis(1)));
    let mut gateway = Link::<(), Order>::new(exchange, &LinkOptions::new())?;
    let address = gateway.listen(exchange, "127.0.0.1:0", &brisk)?;
    let mut trader = Link::<Order, ()>::new(desk[0], &LinkOptions::new())?;
    for (paths, worker) in (1..).zip(desk) {
        trader.dial(worker, address, &brisk)?;
        while !(trader.poll()? & gateway.poll()?) || trader.paths() < paths {
            sim.advance(Duration::from_micros(20));
        }
    }

    let (mut sent, mut received, mut last, mut longest) = (0, 0, sim.now(), Duration::ZERO);
    while received < 1000 {
        if sent < 1000 && trader.try_send(&Order { id: sent, price: 101 }).is_ok() {
            sent += 1;
        }
        first_card.set_port_active(sent < 500);
        sim.advance(Duration::from_micros(5));
        trader.poll()?;
        while let Some(order) = gateway.try_recv()? {
            assert_eq!(order.id, received);
            (received, longest, last) = (received + 1, longest.max(sim.now() - last), sim.now());
        }
    }
    let resent = trader.stats().resent;
    println!(
        "a port went down: {resent} orders went again, and all arrived once, with a pause of {longest:?}"
    );
    assert_eq!(trader.stats().switches, 2);
    Ok(())
}
