//! The limits and the codes of a real ConnectX.

use std::time::Duration;

use bluebell_sim::*;

use crate::driver::*;

#[test]
fn a_message_over_a_gibibyte_is_a_local_length_error() {
    // The memory is not that large, so a length that is allowed fails for that.
    for (second, syndrome) in [(1 << 29, 0x04), ((1 << 29) + 1, 0x01)] {
        let (mut a, b) = pair(&stepped(0), Transport::Rc);
        let (first, second) = (pointer(1 << 29, a.key, DATA), pointer(second, a.key, DATA));
        a.post(a.wqe(WRITE, 0, &[remote(DATA, b.key), first, second]));
        assert_eq!(a.syndromes(), [syndrome]);
    }
}

#[test]
fn a_value_too_wide_for_its_field_is_refused() {
    use QpMask as M;
    type Set = fn(&mut QpAttributes, u32);
    let fields: [(u32, Set); 7] = [
        (3, |new, value| new.retry_count = value as u8),
        (3, |new, value| new.rnr_retry = value as u8),
        (5, |new, value| new.timeout = value as u8),
        (5, |new, value| new.min_rnr_timer = value as u8),
        (24, |new, value| new.peer_qpn = value),
        (4, |new, value| new.path.service_level = value as u8),
        (20, |new, flow_label| {
            new.path.global = Some(GlobalRoute { flow_label, ..Default::default() })
        }),
    ];
    let receiving = M::PATH | M::MTU | M::PEER_QPN | M::RECEIVE_PSN | M::RESPONDER_DEPTH;
    let sending = M::TIMEOUT | M::RETRY_COUNT | M::RNR_RETRY | M::INITIATOR_DEPTH | M::SEND_PSN;
    for (field, (bits, set)) in fields.into_iter().enumerate() {
        for (value, outcome) in [((1 << bits) - 1, Ok(())), (1 << bits, Err(Errno::INVALID))] {
            let end = End::new(&stepped(0), 0, Transport::Rc, |_| {});
            let path = Path { port: 1, lid: 1, ..Path::default() };
            // Linux cuts packet sequence numbers to size, and programs count on that.
            let (send_psn, receive_psn) = (u32::MAX, u32::MAX);
            let mut new =
                QpAttributes { path, mtu: 1024, send_psn, receive_psn, ..Default::default() };
            set(&mut new, value);
            let enter = |state, mask| end.modify(&QpAttributes { state, ..new }, mask);
            let ready = enter(QpState::Rtr, receiving | M::MIN_RNR_TIMER);
            assert_eq!(ready.and_then(|()| enter(QpState::Rts, sending)), outcome, "field {field}");
        }
    }
}

#[test]
fn errors_carry_the_vendor_syndromes_that_cards_give() {
    type Provoke = fn(&End, &End) -> Vec<u8>;
    let cases: [(Provoke, [u8; 2]); 4] = [
        (|a, b| a.wqe(WRITE, 0, &[remote(DATA, b.key + 1), inline(b"x")]), [0x88, 0x13]),
        (|a, _| a.wqe(SEND, 0, &[inline(b"x")]), [0x87, 0x16]),
        // A fetch-and-add that is not aligned.
        (
            |a, b| a.wqe(0x12, 0, &[remote(DATA + 1, b.key), vec![0; 16], pointer(8, a.key, DATA)]),
            [0x8a, 0x12],
        ),
        (
            |a, b| {
                b.context.close();
                a.write_to(b, b"x")
            },
            [0x81, 0x15],
        ),
    ];
    for (provoke, codes) in cases {
        let fabric = stepped(0);
        let (mut a, b) = pair(&fabric, Transport::Rc);
        a.post(provoke(&a, &b));
        a.post(a.write_to(&b, b"x"));
        fabric.advance(Duration::from_secs(1));
        assert_eq!(a.poll().unwrap()[54..56], codes);
        assert_eq!(a.poll().unwrap()[54..56], [0xf9, 0x05]);
    }
}

#[test]
fn timestamps_count_cycles_and_their_41_bits_soon_wrap() {
    let fabric = stepped(0);
    let (mut a, b) = pair(&fabric, Transport::Rc);
    let [first, second] = [(); 2].map(|()| {
        a.post(a.write_to(&b, b"x"));
        fabric.advance(Duration::from_secs(2));
        u64::from_be_bytes(a.poll().unwrap()[48..56].try_into().unwrap())
    });
    assert_eq!((second - first, first >> 41, second >> 41), (2 * 156_250_000, 0, 1));
}
