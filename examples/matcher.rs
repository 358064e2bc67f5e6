//! The Rust peer of the C and C++ gateways in `capi/examples`, whose header is written from this file.
//!
//! `cargo run --example matcher -- HOST PORT` listens on that port and the next three, for one gateway.

use std::error::Error;
use std::time::Duration;

use bluebell::connect::{ConnectOptions, Disconnected, Listener};
use bluebell::layout::Text;
use bluebell::mailbox::{MailboxError, Messages};
use bluebell::rpc::{Client, Connection, Method, Server};
use bluebell::{Device, broadcast, snapshot};

bluebell::layout! {
    enum Side: u8 { Buy = 1, Sell = 2 }
    struct Order { id: u64, price: i64, quantity: u32, symbol: Text<11>, side: Side }
    enum Request { New(Order) = 1, Cancel(u64) = 2 }
    struct Fill { order: u64, value: i64 }
    struct Book { orders: u64, volume: u64 }
}

/// Served here: the bytes in reverse.
const REVERSE: Method<[u8], [u8]> = Method::new(1);
/// Served here: how an order was filled.
const LOOK_UP: Method<u64, Fill> = Method::new(2);
/// Served by the gateway: the most that an order may be for.
const LIMIT: Method<(), u32> = Method::new(3);

const NOT_FOUND: u32 = 404;
const PATIENCE: Duration = Duration::from_secs(60);

fn main() -> Result<(), Box<dyn Error>> {
    let [_, host, port] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: matcher HOST PORT".into());
    };
    let (port, device) = (port.parse::<u16>()?, Device::open_default()?);
    let (worker, at, plain) = (device.worker()?, |n| (&**host, port + n), ConnectOptions::new());

    let mut book = Book { orders: 0, volume: 0 };
    let mut books = snapshot::Publisher::new(&device.domain()?, &book)?;
    let mut trades = broadcast::Publisher::<Fill>::new(&worker, &Default::default())?;
    let mut orders = Listener::<Messages<Fill, Request>>::bind(&worker, at(0))?;
    let mut calls = Listener::<Connection>::bind(&worker, at(1))?;
    let mut watchers = Listener::bind_with(&worker, at(2), &plain, &trades.feed_options())?;
    let mut readers = Listener::bind_with(&worker, at(3), &plain, &books.feed_options())?;
    println!("listening");

    let mut gateway = orders.accept(PATIENCE)?;
    let limit = Client::new(calls.accept(PATIENCE)?).call_and_wait(LIMIT, &(), PATIENCE)?;
    let mut server = Server::new();
    server.serve(REVERSE).serve(LOOK_UP).add(calls.accept(PATIENCE)?);
    trades.add(watchers.accept(PATIENCE)?)?;
    let _feed: snapshot::Feed<Book> = readers.accept(PATIENCE)?;

    let mut fills = Vec::new();
    loop {
        match gateway.try_recv() {
            Ok(Some(Request::New(order))) => {
                assert!(order.quantity <= limit && order.symbol.as_str()? == "BELL");
                let sign = if order.side == Side::Buy { 1 } else { -1 };
                let fill =
                    Fill { order: order.id, value: sign * order.price * i64::from(order.quantity) };
                book = Book {
                    orders: book.orders + 1,
                    volume: book.volume + u64::from(order.quantity),
                };
                books.publish(&book);
                trades.publish(&fill, PATIENCE)?;
                gateway.send(&fill, PATIENCE)?;
                fills.push(fill);
            }
            Ok(Some(Request::Cancel(order))) => {
                gateway.send(&Fill { order, value: 0 }, PATIENCE)?
            }
            Ok(None) => {
                _ = worker.wait_any(&[&gateway, &server], PATIENCE).ok_or("nothing came")?
            }
            Err(MailboxError::Disconnected(Disconnected::Closed)) => break,
            Err(error) => return Err(error.into()),
        }
        let Some(mut request) = server.try_request() else { continue };
        if let Some((bytes, responder)) = request.accept(REVERSE) {
            responder.reply(&bytes.iter().rev().copied().collect::<Vec<u8>>())?;
        } else if let Some((order, responder)) = request.accept(LOOK_UP) {
            match fills.iter().find(|fill| fill.order == order) {
                Some(fill) => responder.reply(fill)?,
                None => responder.fail(NOT_FOUND)?,
            }
        }
    }
    println!("matched {} orders", book.orders);
    Ok(())
}
