//! An order gateway. One thread admits traders, and another matches their orders.
//!
//! ```text
//! cargo run --example gateway                        # both ends, on the simulator
//! cargo run --example gateway -- serve HOST:PORT     # until its traders have come and gone
//! cargo run --example gateway -- trade HOST:PORT
//! ```
//!
//! Its messages are in their second release, which added `Order::life` and `Request::Replace`. Gateways and
//! traders of the first still connect, so each can be upgraded on its own.

use std::collections::BTreeMap;
use std::error::Error;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{env, thread};

use bluebell::connect::{ConnectError, Door, Endpoint, Listener, Lobby};
use bluebell::layout::Text;
use bluebell::mailbox::{FanIn, MailboxError, Messages, PeerError};
use bluebell::sim::Simulator;
use bluebell::{Device, Worker};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

bluebell::layout! {
    #[derive(Eq, PartialOrd, Ord)]
    pub(crate) struct OrderId(pub u64);
    pub(crate) enum Side: u8 { Buy = 1, Sell = 2 }
    pub(crate) enum Life: u8 { Day = 1, ImmediateOrCancel = 2 }

    pub(crate) struct Order {
        pub id: OrderId,
        pub symbol: Text<8>,
        pub price: i64,
        pub quantity: u32,
        pub side: Side,
        #[since(2, within = reserved, default = Life::Day)]
        pub life: Life,
        pub reserved: [u8; 2],
    }
    pub(crate) struct Replace { pub id: OrderId, pub price: i64 }
    pub(crate) enum Request { New(Order) = 1, Cancel(OrderId) = 2, Replace(Replace) = 3 }

    pub(crate) struct Fill { pub id: OrderId, pub against: OrderId, pub price: i64 }
    /// Every request gets one.
    pub(crate) enum Report { Resting(Order) = 1, Filled(Fill) = 2, Cancelled(OrderId) = 3, Rejected(OrderId) = 4 }
}

type GatewayLink<'w> = Messages<'w, Report, Request>;
pub(crate) type TraderLink<'w> = Messages<'w, Request, Report>;

const TIMEOUT: Duration = Duration::from_secs(60);

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.as_slice() {
        [] => {
            let (device, mut trader) = (Simulator::new().device()?, None);
            serve(&device, "127.0.0.1:0", |address| {
                let device = device.clone();
                trader = Some(thread::spawn(move || trade(&device, address)));
            })?;
            trader.ok_or("no trader ran")?.join().map_err(|_| "the trader panicked")?
        }
        [role, address] if role == "serve" => {
            serve(&Device::open_default()?, address, |_| {}).map(drop)
        }
        [role, address] if role == "trade" => trade(&Device::open_default()?, address.as_str()),
        _ => Err("usage: gateway [serve HOST:PORT | trade HOST:PORT]".into()),
    }
}

fn trade(device: &Device, address: impl ToSocketAddrs) -> Result<()> {
    let worker = device.worker()?;
    let mut link = TraderLink::connect(&worker, address)?;
    let (id, symbol) = (OrderId(1), Text::new("ACME")?);
    let bid = Order {
        id,
        symbol,
        price: 990,
        quantity: 10,
        side: Side::Buy,
        life: Life::Day,
        reserved: [0; 2],
    };
    println!("{:?}", ask(&mut link, &Request::New(bid))?);
    println!("{:?}", reprice(&mut link, bid, 995)?);
    let offer = Order { id: OrderId(2), price: 995, side: Side::Sell, ..bid };
    println!("{:?}", ask(&mut link, &Request::New(offer))?);
    println!("{:?}", ask(&mut link, &Request::Cancel(id))?);
    Ok(link.close(TIMEOUT)?)
}

pub(crate) fn ask(
    link: &mut TraderLink<'_>,
    request: &Request,
) -> std::result::Result<Report, MailboxError> {
    link.send(request, TIMEOUT)?;
    link.recv(TIMEOUT)
}

/// A gateway of the first release cannot replace, so there this takes two steps.
pub(crate) fn reprice(link: &mut TraderLink<'_>, order: Order, price: i64) -> Result<Report> {
    Ok(match ask(link, &Request::Replace(Replace { id: order.id, price })) {
        Err(MailboxError::PeerLacksKind { .. }) => match ask(link, &Request::Cancel(order.id))? {
            Report::Cancelled(_) => ask(link, &Request::New(Order { price, ..order }))?,
            other => other,
        },
        outcome => outcome?,
    })
}

/// Runs until its traders have come and gone, and gives the orders that rest.
pub(crate) fn serve(
    device: &Device,
    address: &str,
    on_listening: impl FnOnce(SocketAddr) + Send,
) -> Result<Book> {
    let worker = device.worker()?;
    let lobby = Lobby::new(&worker)?;
    let (door, is_closed) = (lobby.door(), AtomicBool::new(false));
    thread::scope(|scope| {
        let admitting = scope.spawn(|| {
            let outcome = admit(device, address, on_listening, &door, &is_closed);
            is_closed.store(true, Relaxed);
            outcome
        });
        let book = match_orders(&worker, lobby, &is_closed);
        is_closed.store(true, Relaxed);
        admitting.join().map_err(|_| "the listener panicked")??;
        Ok(book)
    })
}

/// Sockets, authentication and the search for each trader's MAC address stay on this thread.
fn admit(
    device: &Device,
    address: &str,
    on_listening: impl FnOnce(SocketAddr),
    door: &Door,
    is_closed: &AtomicBool,
) -> Result<()> {
    let worker = device.worker()?;
    let mut listener = Listener::<GatewayLink>::bind(&worker, address)?;
    println!("listening on {}", listener.local_addr());
    on_listening(listener.local_addr());
    while !is_closed.load(Relaxed) {
        match listener.hand_over(Duration::from_millis(100)) {
            Ok(trader) => {
                door.send(trader).unwrap_or_else(|trader| trader.refuse("the gateway is busy"))
            }
            Err(ConnectError::NoPeer { .. }) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

fn match_orders<'w>(
    worker: &'w Worker,
    mut lobby: Lobby<'w, GatewayLink<'w>>,
    is_closed: &AtomicBool,
) -> Book {
    let (mut traders, mut book) = (FanIn::<GatewayLink>::new(worker), Book::default());
    while !is_closed.load(Relaxed) && (lobby.stats().accepted == 0 || !traders.is_empty()) {
        match traders.try_recv() {
            Ok(Some((trader, request))) => {
                let report = book.apply(request);
                // A trader that does not read its reports is cut off, and delays nobody.
                if traders.get_mut(trader).is_some_and(|link| link.try_send(&report).is_err()) {
                    traders.remove(trader);
                }
            }
            Err(PeerError { error: MailboxError::UnknownKind { .. }, .. }) => {}
            Err(gone) => drop(traders.remove(gone.peer)),
            Ok(None) => drop(worker.wait_any(&[&lobby, &traders], Duration::from_millis(100))),
        }
        if let Some(trader) = lobby.try_accept() {
            traders.insert(trader);
        }
    }
    println!("matched {} requests", traders.stats().received);
    book
}

/// The orders that rest. One fills only against another of its own quantity.
#[derive(Default)]
pub(crate) struct Book(pub BTreeMap<OrderId, Order>);

impl Book {
    fn apply(&mut self, request: Request) -> Report {
        match request {
            Request::New(order) => self.place(order),
            Request::Cancel(id) => {
                self.0.remove(&id).map_or(Report::Rejected(id), |_| Report::Cancelled(id))
            }
            Request::Replace(Replace { id, price }) => self
                .0
                .remove(&id)
                .map_or(Report::Rejected(id), |order| self.place(Order { price, ..order })),
        }
    }

    fn place(&mut self, order: Order) -> Report {
        let (other_side, prices) = match order.side {
            Side::Buy => (Side::Sell, i64::MIN..=order.price),
            Side::Sell => (Side::Buy, order.price..=i64::MAX),
            _ => return Report::Rejected(order.id),
        };
        if self.0.contains_key(&order.id) || order.life.name().is_none() {
            return Report::Rejected(order.id);
        }
        let crosses = |it: &&Order| {
            (it.symbol, it.side, it.quantity) == (order.symbol, other_side, order.quantity)
                && prices.contains(&it.price)
        };
        if let Some(&Order { id: against, price, .. }) = self.0.values().find(crosses) {
            self.0.remove(&against);
            Report::Filled(Fill { id: order.id, against, price })
        } else if order.life == Life::Day {
            self.0.insert(order.id, order);
            Report::Resting(order)
        } else {
            Report::Cancelled(order.id)
        }
    }
}
