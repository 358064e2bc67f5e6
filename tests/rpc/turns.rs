//! How a server shares its attention among its clients.

use std::time::Duration;

use bluebell::connect::ConnectOptions;
use bluebell::rpc::RpcOptions;
use bluebell::sim::CardOptions;

use crate::support::{Site, TIMEOUT, WORDS, new_server};

#[test]
fn clients_with_requests_waiting_take_turns() {
    let (site, mut server) = (Site::new(&CardOptions::new()), new_server());
    let clients = [(); 3].map(|()| site.join(&mut server, &RpcOptions::new()));
    let calls = clients.iter().zip(0..).map(|(client, number)| {
        [(); 4].map(|()| client.call(WORDS, &[number; 4], TIMEOUT).unwrap())
    });
    let _calls = Vec::from_iter(calls);
    site.simulator.settle();
    for _ in 0..4 {
        let mut round = [(); 3].map(|()| server.try_request().unwrap().accept(WORDS).unwrap().0[0]);
        round.sort();
        assert_eq!(round, [0, 1, 2]);
    }
}

#[test]
fn a_wait_for_a_request_ends_with_the_last_connection() {
    let (site, mut server) = (Site::new(&CardOptions::new()), new_server());
    let (client, start) = (site.join(&mut server, &RpcOptions::new()), site.simulator.now());
    client.abort();
    assert!(server.wait_request(TIMEOUT).is_none() && server.clients().is_empty());
    assert!(site.simulator.now() - start < TIMEOUT / 2);
}

#[test]
fn a_wait_for_a_request_ends_when_the_last_client_falls_silent() {
    let (site, mut server) = (Site::new(&CardOptions::new()), new_server());
    let link = ConnectOptions::new().keepalive(Some(Duration::from_secs(1)));
    let _frozen = site.join_with(&mut server, [&link; 2], &RpcOptions::new());
    let start = site.simulator.now();
    assert!(server.wait_request(TIMEOUT).is_none() && server.clients().is_empty());
    assert!(site.simulator.now() - start < TIMEOUT / 2);
}

#[test]
fn a_wait_for_a_request_goes_on_while_a_connection_is_left() {
    let (site, mut server) = (Site::new(&CardOptions::new()), new_server());
    let [leaving, _staying] = [(); 2].map(|()| site.join(&mut server, &RpcOptions::new()));
    let (start, patience) = (site.simulator.now(), Duration::from_millis(50));
    leaving.abort();
    assert!(server.wait_request(patience).is_none() && server.clients().len() == 1);
    assert!(site.simulator.now() - start >= patience);
}
