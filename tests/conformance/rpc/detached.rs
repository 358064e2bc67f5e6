//! Calls that are answered from other threads.

use std::thread;

use bluebell::connect::{Endpoint, Listener};
use bluebell::rpc::Level;

use super::*;

#[test]
fn every_kind_of_answer_comes_from_another_thread() {
    let hosts = Hosts::new();
    let (client, mut server) = hosts.pair(&RpcOptions::new().calls(4));
    let large = pattern(3, 100_000);
    for _ in 0..5 {
        let calls = [(); 4].map(|()| until(|| client.call(ECHO, &[], LONG).ok()));
        let [small, long, failed, dropped] = [(); 4].map(|()| next_echo(&mut server).1.detach());
        thread::scope(|scope| {
            scope.spawn(|| small.reply(b"small"));
            scope.spawn(|| long.reply(&large));
            scope.spawn(|| failed.fail(5));
            scope.spawn(|| drop(dropped));
        });
        let expected = [
            Ok(b"small".to_vec()),
            Ok(large.clone()),
            Err(RpcError::Application(5)),
            Err(RpcError::Unanswered),
        ];
        assert!(calls.map(|call| finish(&mut server, Ok(call))) == expected);
    }
}

#[test]
fn an_answer_wakes_a_worker_that_sleeps() {
    let (near, far) = rig::devices();
    let far = far.worker().unwrap();
    let link = || ConnectOptions::new().keepalive(None).timeout(LONG);
    let mut listener =
        Listener::<Connection>::bind_with(&far, "127.0.0.1:0", &link(), &RpcOptions::new())
            .unwrap();
    let address = listener.local_addr();
    thread::scope(|scope| {
        scope.spawn(|| {
            let worker = near.worker().unwrap();
            let link = ConnectOptions::new().keepalive(None).timeout(LONG);
            let connection = Connection::connect_with(&worker, address, &link, &RpcOptions::new());
            let client = Client::new(connection.unwrap());
            for number in 0..4 {
                assert_eq!(client.call_and_wait(NUMBER, &number, LONG), Ok(number + 1));
            }
        });
        let mut server = new_server();
        server.add(listener.accept(LONG).unwrap());
        for _ in 0..3 {
            // Only the answer to the call before it can bring this one about.
            let (number, responder) =
                server.wait_request(LONG / 4).unwrap().accept(NUMBER).unwrap();
            let responder = responder.detach();
            scope.spawn(move || {
                thread::sleep(Duration::from_millis(30));
                responder.reply(&(number + 1));
            });
        }
        let (number, responder) = server.wait_request(LONG / 4).unwrap().accept(NUMBER).unwrap();
        let receipt = responder.reply_with_receipt(&(number + 1), Level::Transmitted).unwrap();
        let _ = receipt.wait(LONG);
    });
}

#[test]
fn a_detached_responder_hears_of_a_cancel_and_outlives_its_server() {
    let hosts = Hosts::new();
    let (client, mut server) = hosts.pair(&RpcOptions::new());
    let [cancelled, _kept] = [0, 1].map(|number| client.call(NUMBER, &number, LONG).unwrap());
    let [first, second] = [(); 2].map(|()| next_number(&mut server).1.detach());
    drop(cancelled);
    until(|| (server.try_request().is_none() && first.is_cancelled()).then_some(()));
    assert!(!second.is_cancelled());
    first.reply(&0);
    until(|| {
        serve_one(&mut server);
        client.poll().ok().filter(|()| client.stats().stale_cancelled == 1)
    });

    drop(server);
    assert!(second.is_cancelled());
    second.reply(&0);
    // Its slot is another's by now.
    let (other, mut server) = hosts.pair(&RpcOptions::new());
    assert_alive(&other, &mut server);
}
