//! A handler that takes longer than the keepalive timeout.

use std::time::Duration;

use bluebell::connect::ConnectOptions;
use bluebell::rpc::{RpcError, RpcOptions};
use bluebell::sim::CardOptions;

use crate::support::{Site, TIMEOUT, WORDS, new_server};

#[test]
fn a_connection_outlasts_a_slow_handler_if_that_is_off_the_workers_thread() {
    for is_detached in [true, false] {
        let (site, mut server) = (Site::new(&CardOptions::new()), new_server());
        let link = ConnectOptions::new().keepalive(Some(Duration::from_millis(100)));
        let client = site.join_with(&mut server, [&link; 2], &RpcOptions::new());
        let mut call = client.call(WORDS, &[1; 4], TIMEOUT).unwrap();
        let responder = server.wait_request(TIMEOUT).unwrap().accept(WORDS).unwrap().1.detach();
        let (end, mut outcome) = (site.simulator.now() + Duration::from_secs(1), None);
        site.until(|| {
            assert!(!is_detached || server.try_request().is_none());
            outcome = outcome.or_else(|| call.try_take());
            (site.simulator.now() >= end).then_some(())
        });
        responder.reply(&[2; 4]);
        drop(server.try_request());
        match outcome.unwrap_or_else(|| call.wait()) {
            Ok(reply) => assert!(is_detached && reply == [2; 4]),
            Err(error) => assert!(!is_detached && matches!(error, RpcError::Disconnected(_))),
        }
    }
}
