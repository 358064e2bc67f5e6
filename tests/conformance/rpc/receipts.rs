//! Completion levels.

use bluebell::rpc::Level;

use super::*;

#[test]
fn each_level_is_reached_in_its_turn_and_not_before() {
    let hosts = Hosts::new();
    let (client, mut server) = hosts.pair(&RpcOptions::new().calls(3));
    for len in [10, 200_000] {
        let reply = pattern(0, len);
        let levels = [Level::Transmitted, Level::Matched, Level::Delivered];
        let calls = levels.map(|_| until(|| client.call(ECHO, &[], LONG).ok()));
        let [transmitted, matched, delivered] =
            levels.map(|level| next_echo(&mut server).1.reply_with_receipt(&reply, level).unwrap());

        assert_eq!(transmitted.wait(LONG), Ok(()));
        assert_eq!(delivered.wait(Duration::from_millis(5)), Err(RpcError::TimedOut));
        assert_eq!(until(|| client.poll().ok().and_then(|()| delivered.outcome())), Ok(()));
        assert_eq!(matched.outcome(), None);
        assert!(calls.into_iter().all(|call| call.wait().as_ref() == Ok(&reply)));
        assert_eq!(matched.wait(LONG), Ok(()));
    }
}

#[test]
fn the_server_learns_that_its_reply_was_discarded() {
    let hosts = Hosts::new();
    let (client, mut server) = hosts.pair(&RpcOptions::new().calls(1));
    let cases = [(Level::Matched, true), (Level::Matched, false), (Level::Delivered, false)];
    for (level, arrives_first) in cases {
        for len in [10, 200_000] {
            let mut call = until(|| client.call(ECHO, &[], LONG).ok());
            call.set_token(0);
            let receipt =
                next_echo(&mut server).1.reply_with_receipt(&pattern(0, len), level).unwrap();
            if arrives_first {
                until(|| client.next_finished());
            }
            drop(call);
            let outcome = until(|| client.poll().ok().and_then(|()| receipt.outcome()));
            assert_eq!(outcome, Err(RpcError::Discarded));
        }
    }
    assert_eq!(client.stats().stale_cancelled, 6);
}

#[test]
fn a_reply_held_for_room_is_not_yet_transmitted() {
    let hosts = Hosts::new();
    let (client, mut server) = hosts.pair(&RpcOptions::new().ring_bytes(4096).eager_limit(1024));
    let _calls = [(); 8].map(|()| client.call(ECHO, &[], LONG).unwrap());
    let receipts = [(); 8].map(|()| {
        next_echo(&mut server).1.reply_with_receipt(&[0; 1024], Level::Transmitted).unwrap()
    });
    assert_eq!(receipts[0].wait(LONG), Ok(()));
    assert_eq!(receipts[7].wait(Duration::from_millis(20)), Err(RpcError::TimedOut));
    assert_eq!(until(|| client.poll().ok().and_then(|()| receipts[7].outcome())), Ok(()));
}

#[test]
fn a_receipt_ends_with_its_connection() {
    let hosts = Hosts::new();
    let (client, mut server) = hosts.pair(&RpcOptions::new());
    let _call = client.call(NUMBER, &0, LONG).unwrap();
    let receipt = next_number(&mut server).1.reply_with_receipt(&0, Level::Matched).unwrap();
    server.clients()[0].abort();
    assert!(matches!(receipt.outcome(), Some(Err(RpcError::Disconnected(_)))));
}
