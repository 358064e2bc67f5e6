//! A call times out and is retried, and then the first reply comes after all.
//!
//! Matching by peer and method would hand the retry that old reply. Here it is discarded and counted.

use std::error::Error;
use std::time::Duration;

use bluebell::connect::{self, ConnectOptions};
use bluebell::rpc::{Client, Connection, Method, RpcError, RpcOptions, Server};
use bluebell::sim::Simulator;

const PRICE: Method<(), [u8]> = Method::new(0);
const PATIENCE: Duration = Duration::from_secs(60);

fn main() -> Result<(), Box<dyn Error>> {
    let worker = Simulator::new().device()?.worker()?;
    let options = RpcOptions::new().on_discard(|stale| {
        let text = String::from_utf8_lossy(stale.payload());
        println!("client: discarded {text:?} for tag {:#x}: {:?}", stale.tag(), stale.reason());
    });
    let end = (&worker, &ConnectOptions::new(), &options);
    let (near, far) = connect::pair_with::<Connection, Connection>(end, end)?;
    let client = Client::new(near);
    let mut server = Server::new();
    server.serve(PRICE).add(far);
    let mut next_responder = || {
        let accepted = server.wait_request(PATIENCE).and_then(|mut request| request.accept(PRICE));
        accepted.map(|((), responder)| responder).ok_or("no request came")
    };

    let first = client.call(PRICE, &(), Duration::from_millis(10))?;
    let slow = next_responder()?;
    let outcome = first.wait();
    println!("client: the first call ended with {outcome:?}");
    assert_eq!(outcome, Err(RpcError::TimedOut));

    let retry = client.call(PRICE, &(), PATIENCE)?;
    let prompt = next_responder()?;
    println!("server: the first call is cancelled: {}; answering it anyway", slow.is_cancelled());
    slow.reply(b"yesterday's price")?;
    prompt.reply(b"today's price")?;

    let price = String::from_utf8(retry.wait()?)?;
    println!("client: the retry got {price:?}");
    assert_eq!(price, "today's price");

    let stats = client.stats();
    println!("client: calls_timed_out = {}", stats.calls_timed_out);
    println!("client: stale_timed_out = {}", stats.stale_timed_out);
    assert_eq!((stats.calls_timed_out, stats.stale_timed_out), (1, 1));
    Ok(())
}
