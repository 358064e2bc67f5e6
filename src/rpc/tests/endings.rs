//! What a call leaves behind when it ends.

use super::*;
use crate::rpc::wire::HEADER;

#[test]
fn a_token_does_not_pass_to_the_next_call_in_its_slot() {
    let worker = worker();
    let (client, mut forger) = pair(&worker);
    for round in 0..16_u64 {
        let mut call = client.call(NUMBER, &0, LONG).unwrap();
        let token = (round % 2 == 0).then_some(round);
        token.inspect(|&token| call.set_token(token));
        forger.send(call.tag().unwrap(), Label::of(kind::REPLY), round.bytes());
        worker.relax();
        if token.is_none() {
            assert_eq!(client.wait_finished(Duration::from_millis(1)), None);
        }
        assert_eq!(call.wait(), Ok(round));
    }
}

#[test]
fn a_close_waits_for_a_cancel_that_the_ring_had_no_room_for() {
    let worker = worker();
    let (client, mut forger) = pair(&worker);
    let call = client.call(NUMBER, &0, LONG).unwrap();
    while client.session.borrow().wire.channel.send(&[0; HEADER], &[]).is_ok() {}
    drop(call);
    assert_eq!(client.poll_close(), Ok(false));
    // Were the mailbox closed by now, this would meet its end.
    while forger.next_label().kind != kind::CANCEL {
        assert_eq!(client.poll_close(), Ok(false));
    }
}
