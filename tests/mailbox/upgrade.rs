//! The gateway example and its traders, upgraded from their first release one at a time.

#[path = "../../examples/gateway.rs"]
#[allow(dead_code)]
mod new;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use bluebell::connect::{Endpoint, Listener};
use bluebell::layout::Text;
use bluebell::mailbox::{FanIn, Messages};
use bluebell::sim::Simulator;
use bluebell::{Device, Worker};

const LONG: Duration = Duration::from_secs(60);

mod old {
    bluebell::layout! {
        pub struct Order { pub id: u64, pub symbol: [u8; 8], pub price: i64, pub quantity: u32, pub side: u8, pub reserved: [u8; 3] }
        pub enum Request { New(Order) = 1, Cancel(u64) = 2 }
        pub struct Fill { pub id: u64, pub against: u64, pub price: i64 }
        pub enum Report { Resting(Order) = 1, Filled(Fill) = 2, Cancelled(u64) = 3, Rejected(u64) = 4 }
    }
}

/// The price of each order that rests.
type Prices = BTreeMap<u64, i64>;

fn old_order(id: u64, price: i64) -> old::Order {
    old::Order { id, symbol: *b"ACME\0\0\0\0", price, quantity: 10, side: 1, reserved: [0; 3] }
}

fn new_order(id: u64, price: i64) -> new::Order {
    let (id, symbol) = (new::OrderId(id), Text::new("ACME").unwrap());
    new::Order {
        id,
        symbol,
        price,
        quantity: 10,
        side: new::Side::Buy,
        life: new::Life::Day,
        reserved: [0; 2],
    }
}

fn old_gateway(device: &Device, listening: mpsc::Sender<SocketAddr>) -> Prices {
    let worker = device.worker().unwrap();
    let mut listener =
        Listener::<Messages<old::Report, old::Request>>::bind(&worker, "127.0.0.1:0").unwrap();
    listening.send(listener.local_addr()).unwrap();
    let (mut traders, mut book) =
        (FanIn::<Messages<old::Report, old::Request>>::new(&worker), Prices::new());
    traders.insert(listener.accept(LONG).unwrap());
    while !traders.is_empty() {
        let (trader, report) = match traders.try_recv() {
            Ok(Some((trader, old::Request::New(order)))) => {
                assert_eq!(
                    (order, book.insert(order.id, order.price)),
                    (old_order(order.id, order.price), None)
                );
                (trader, old::Report::Resting(order))
            }
            Ok(Some((trader, old::Request::Cancel(id)))) => (
                trader,
                book.remove(&id).map_or(old::Report::Rejected(id), |_| old::Report::Cancelled(id)),
            ),
            Err(gone) => {
                traders.remove(gone.peer);
                continue;
            }
            Ok(None) => {
                worker.wait_any(&[&listener, &traders], Duration::from_millis(100));
                listener.try_accept().unwrap().map(|trader| traders.insert(trader));
                continue;
            }
        };
        traders.get_mut(trader).unwrap().send(&report, LONG).unwrap();
    }
    book
}

fn new_gateway(device: &Device, listening: mpsc::Sender<SocketAddr>) -> Prices {
    let book =
        new::serve(device, "127.0.0.1:0", move |address| listening.send(address).unwrap()).unwrap();
    let check = |order: new::Order| {
        assert_eq!(order, new_order(order.id.0, order.price));
        (order.id.0, order.price)
    };
    book.0.into_values().map(check).collect()
}

enum Trader<'w> {
    Old(Messages<'w, old::Request, old::Report>),
    New(new::TraderLink<'w>),
}

impl<'w> Trader<'w> {
    fn connect(worker: &'w Worker, address: SocketAddr, is_new: bool) -> Self {
        if is_new {
            Self::New(Endpoint::connect(worker, address).unwrap())
        } else {
            Self::Old(Endpoint::connect(worker, address).unwrap())
        }
    }

    /// Places an order, and moves it to `price`.
    fn trade(&mut self, id: u64, price: i64) {
        match self {
            Self::Old(link) => {
                let (first, second) = (old_order(id, 1), old_order(id, price));
                let requests =
                    [old::Request::New(first), old::Request::Cancel(id), old::Request::New(second)];
                assert_eq!(link.try_send_batch(&requests), Ok(3));
                let reports = [
                    old::Report::Resting(first),
                    old::Report::Cancelled(id),
                    old::Report::Resting(second),
                ];
                assert_eq!(reports.map(|_| link.recv(LONG).unwrap()), reports);
            }
            Self::New(link) => {
                let order = new_order(id, 1);
                assert_eq!(
                    new::ask(link, &new::Request::New(order)),
                    Ok(new::Report::Resting(order))
                );
                assert_eq!(
                    new::reprice(link, order, price).unwrap(),
                    new::Report::Resting(new_order(id, price))
                );
                if link.outbound().is_complete() {
                    let fleeting =
                        new::Order { life: new::Life::ImmediateOrCancel, ..new_order(!id, 1) };
                    assert_eq!(
                        new::ask(link, &new::Request::New(fleeting)),
                        Ok(new::Report::Cancelled(fleeting.id))
                    );
                }
            }
        }
    }
}

#[test]
fn no_order_is_lost_or_misread_while_each_program_is_upgraded_in_turn() {
    type Gateway = fn(&Device, mpsc::Sender<SocketAddr>) -> Prices;
    let simulator = Simulator::new();
    let (exchange, worker) =
        (simulator.device().unwrap(), simulator.device().unwrap().worker().unwrap());
    let (mut is_new, mut ids) = ([false; 3], 0..);
    // One trader goes first, then the gateway, and then the other two.
    for (gateway, upgrades) in [(old_gateway as Gateway, &[0][..]), (new_gateway, &[1, 2])] {
        thread::scope(|scope| {
            let (listening, address) = mpsc::channel();
            let gateway = scope.spawn(|| gateway(&exchange, listening));
            let (address, mut expected) = (address.recv().unwrap(), Prices::new());
            let mut traders = is_new.map(|is_new| Trader::connect(&worker, address, is_new));
            for upgrade in upgrades.iter().map(Some).chain([None]) {
                for (turn, id) in (0..90).zip(&mut ids) {
                    traders[turn % 3].trade(id, 1000 + id as i64);
                    expected.insert(id, 1000 + id as i64);
                }
                if let Some(&which) = upgrade {
                    (is_new[which], traders[which]) =
                        (true, Trader::connect(&worker, address, true));
                }
            }
            drop(traders);
            assert_eq!(gateway.join().unwrap(), expected);
        });
    }
}
