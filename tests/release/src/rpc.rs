//! Every kind of RPC message, with the responder as the server.

use std::time::Duration;

use bluebell::Worker;
use bluebell::mailbox::Arrival;
use bluebell::rpc::{
    Client, Connection, Level, Method, Request, RpcError, RpcOptions, Server, StreamMethod,
};

use crate::Result;
use crate::connections::wait;
use crate::peer::{PATIENCE, Peer, Route, pattern};

const ECHO: Method<[u8], [u8]> = Method::new(1);
const MEASURE: Method<(u32, [u8]), u64> = Method::new(2);
const FAIL: Method<u32, u64> = Method::new(3);
const IGNORE: Method<u64, u64> = Method::new(4);
const ITEMS: StreamMethod<u64, [u8]> = StreamMethod::new(5);
/// Its reply is the request, with a receipt at the level of that index.
const CONFIRM: Method<u64, u64> = Method::new(6);
/// It is answered only once the caller has given up.
const LINGER: Method<u64, u64> = Method::new(7);
const LAST: Method<u64, u64> = Method::new(8);

const LEVELS: [Level; 3] = [Level::Transmitted, Level::Delivered, Level::Matched];
const ECHO_LIMIT: usize = 1 << 20;

/// Together they are longer than the stream's window, and one has to be pulled.
fn item_lengths() -> impl Iterator<Item = usize> {
    (0..50).map(|index| if index == 25 { 10_000 } else { index * 80 })
}

pub fn session(peer: &Peer, route: Route, mode: Arrival) -> Result {
    let connection: Connection = peer.connect(route, &RpcOptions::new().arrival(mode))?;
    let client = Client::new(connection);
    if peer.is_responder { serve(peer, &client) } else { call(peer, &client) }?;
    client.close(PATIENCE)?;
    assert_eq!(client.stats().protocol_errors, 0);
    Ok(())
}

fn call(peer: &Peer, client: &Client) -> Result {
    // Eager up to 4096, and the last is pulled in more than one piece.
    for len in [0, 8, 4096, 4097, 600_000] {
        assert!(
            client.call_and_wait(ECHO, &pattern(len), PATIENCE)? == pattern(len),
            "{len} bytes"
        );
    }
    for len in [3, 5000] {
        let sum = client.call_and_wait(MEASURE, (&1000, &pattern(len)), PATIENCE)?;
        assert_eq!(sum, 1000 + len as u64);
    }

    assert_eq!(client.call_and_wait(FAIL, &404, PATIENCE), Err(RpcError::Application(404)));
    let ask = |id| client.call_and_wait(Method::<u64, u64>::new(id), &0, PATIENCE);
    assert_eq!(ask(IGNORE.id()), Err(RpcError::Unanswered));
    assert_eq!(ask(ECHO.id()), Err(RpcError::WrongType));
    assert_eq!(ask(99), Err(RpcError::UnknownMethod));
    let too_long = client.call_and_wait(ECHO, &vec![0; ECHO_LIMIT + 1], PATIENCE).err();
    assert!(matches!(too_long, Some(RpcError::TooLong { .. })), "{too_long:?}");

    let items: Vec<_> = client.stream(ITEMS, &0, PATIENCE)?.collect();
    assert!(items.into_iter().eq(item_lengths().map(|len| Ok(pattern(len)))));
    for level in 0..LEVELS.len() as u64 {
        assert_eq!(client.call_and_wait(CONFIRM, &level, PATIENCE)?, level);
    }

    let lingering = client.call(LINGER, &0, PATIENCE)?;
    peer.meet()?;
    assert_eq!(lingering.cancel(), Err(RpcError::Cancelled));
    assert_eq!(ask(LAST.id()), Ok(0));
    assert_eq!(client.stats().stale_cancelled, 1);
    Ok(())
}

fn serve(peer: &Peer, client: &Client) -> Result {
    let mut server = Server::new();
    server.serve_up_to(ECHO, ECHO_LIMIT).serve(MEASURE).serve(FAIL).serve(IGNORE).serve(ITEMS);
    server.serve(CONFIRM).serve(LINGER).serve(LAST).add(client.clone());
    loop {
        let request = server.wait_request(PATIENCE).ok_or("no request came")?;
        let is_last = request.method() == LAST.id();
        answer(peer, request)?;
        if is_last {
            return Ok(());
        }
    }
}

fn answer(peer: &Peer, mut request: Request) -> Result {
    if let Some((bytes, responder)) = request.accept(ECHO) {
        responder.reply(&bytes)?;
    } else if let Some(((base, bytes), responder)) = request.accept(MEASURE) {
        assert!(bytes == pattern(bytes.len()));
        responder.reply(&(u64::from(base) + bytes.len() as u64))?;
    } else if let Some((code, responder)) = request.accept(FAIL) {
        assert_deadline(&peer.worker, responder.deadline());
        responder.fail(code)?;
    } else if let Some((_, mut responder)) = request.accept_stream(ITEMS) {
        item_lengths().try_for_each(|len| responder.send(&pattern(len), PATIENCE))?;
        responder.finish()?;
    } else if let Some((level, responder)) = request.accept(CONFIRM) {
        responder.reply_with_receipt(&level, LEVELS[level as usize])?.wait(PATIENCE)?;
    } else if let Some((_, responder)) = request.accept(LINGER) {
        peer.meet()?;
        wait(&peer.worker, || responder.is_cancelled().then_some(()));
        let receipt = responder.reply_with_receipt(&0, Level::Matched)?;
        assert_eq!(receipt.wait(PATIENCE), Err(RpcError::Discarded));
    } else if let Some((number, responder)) = request.accept(LAST) {
        responder.reply(&number)?;
    }
    Ok(())
}

/// The caller allowed `PATIENCE` on its own clock, which the server has to translate.
fn assert_deadline(worker: &Worker, deadline: bluebell::Instant) {
    let left = deadline - worker.now();
    assert!(left.abs_diff(PATIENCE) < Duration::from_secs(10), "{left:?} is left");
}
