//! Calls that are answered from other threads.

use std::thread;

use super::*;
use crate::connect_sleep::{is_readable, settle};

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
    let hosts = Hosts::new();
    let (client, mut server) = hosts.pair(&RpcOptions::new());
    for number in 0..3 {
        let mut call = client.call(NUMBER, &number, LONG).unwrap();
        let responder = next_number(&mut server).1.detach();
        until(|| {
            settle(&hosts.far);
            (!is_readable(&hosts.far, Duration::from_millis(20))).then_some(())
        });
        thread::spawn(move || responder.reply(&(number + 1))).join().unwrap();
        assert!(is_readable(&hosts.far, Duration::ZERO));
        hosts.far.poll();
        assert_eq!(until(|| call.try_take()), Ok(number + 1));
    }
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
