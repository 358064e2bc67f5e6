//! A discard hook that panics, or that uses its own connection, leaves the connection usable.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bluebell::Worker;
use bluebell::connect::{self, ConnectOptions};
use bluebell::rpc::{Call, Client, Connection, Discard, RpcOptions, Server};
use bluebell::sim::Simulator;

use crate::support::{ECHO, LONG, answer, server, workers};

/// A client to which the replies to `stale` dropped calls have come, and its server.
fn with_stale_replies<'w>(
    sim: &Simulator,
    [near, far]: &'w [Worker; 2],
    stale: u64,
    hook: impl Fn(&Discard<'_>) + Send + Sync + 'static,
) -> (Client<'w>, Server<'w>) {
    let (link, hooked) = (ConnectOptions::new(), RpcOptions::new().on_discard(hook));
    let (ours, theirs): (Connection, Connection) =
        connect::pair_with((near, &link, &hooked), (far, &link, &RpcOptions::new())).unwrap();
    let (client, mut server) = (Client::new(ours), server());
    server.add(theirs);
    let calls: Vec<_> = (0..stale).map(|n| client.call(ECHO, &n, LONG).unwrap()).collect();
    let mut accept = || server.wait_request(LONG).unwrap().accept(ECHO).unwrap();
    let requests: Vec<_> = calls.iter().map(|_| accept()).collect();
    drop(calls);
    requests.into_iter().for_each(|(number, responder)| responder.reply(&number).unwrap());
    sim.settle();
    (client, server)
}

/// As many calls as there are slots, so that every slot must have come free.
fn assert_usable(sim: &Simulator, client: &Client, server: &mut Server) {
    let calls: Vec<_> = (0..128).map(|number| client.call(ECHO, &number, LONG)).collect();
    for (call, number) in calls.into_iter().zip(0..) {
        sim.settle();
        answer(server);
        assert_eq!(call.and_then(Call::wait), Ok(number));
    }
    assert_eq!(client.stats().protocol_errors, 0);
}

#[test]
fn a_hook_that_panics_sees_each_reply_once_and_harms_nothing() {
    static SEEN: AtomicUsize = AtomicUsize::new(0);
    let sim = Simulator::stepped(1);
    let workers = workers(&sim);
    let (client, mut server) = with_stale_replies(&sim, &workers, 3, |_| {
        SEEN.fetch_add(1, Relaxed);
        panic!("the hook panics");
    });
    for _ in 0..10 {
        if let Ok(status) = catch_unwind(AssertUnwindSafe(|| client.poll())) {
            assert_eq!(status, Ok(()));
        }
    }
    assert_eq!((SEEN.load(Relaxed), client.stats().stale_cancelled), (3, 3));
    assert_usable(&sim, &client, &mut server);
}

#[test]
fn a_hook_may_call_its_own_client() {
    thread_local! {
        static CLIENT: RefCell<Option<Client<'static>>> = const { RefCell::new(None) };
        static RETRIES: RefCell<Vec<Call<'static, u64>>> = const { RefCell::new(Vec::new()) };
    }
    let sim = Simulator::stepped(1);
    let workers = Box::leak(Box::new(workers(&sim)));
    let (client, mut server) = with_stale_replies(&sim, workers, 3, |_| {
        let client = CLIENT.with_borrow(Clone::clone).unwrap();
        assert_eq!(client.poll(), Ok(()));
        let retry = client.call(ECHO, &7, LONG).unwrap();
        RETRIES.with_borrow_mut(|retries| retries.push(retry));
    });
    CLIENT.set(Some(client.clone()));
    (0..10).for_each(|_| assert_eq!(client.poll(), Ok(())));
    sim.settle();
    answer(&mut server);
    let replies: Vec<_> = RETRIES.take().into_iter().map(Call::wait).collect();
    assert_eq!(replies, [Ok(7); 3]);
    assert_usable(&sim, &client, &mut server);
    CLIENT.take();
}
