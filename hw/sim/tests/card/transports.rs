//! What crosses the wire, and what stops it.

use std::time::Duration;

use bluebell_sim::*;

use crate::driver::*;

#[test]
fn bad_memory_fails_the_end_that_named_it() {
    // The local address and length, the remote address, and the syndrome.
    let cases = [
        (DATA - 1, 8, DATA, 0x04),
        (u64::MAX, 8, DATA, 0x04),
        // A count of 0 means 2 GiB.
        (DATA, 0, DATA, 0x01),
        (0x1_0000, 8, DATA, 0x04),
        (DATA, 8, DATA + 0xfff9, 0x13),
        (DATA, 8, u64::MAX, 0x13),
        (DATA, 8, 0x1_0000, 0x13),
    ];
    for (local, len, target, syndrome) in cases {
        let fabric = stepped(0);
        let (mut a, b) = pair(&fabric, Transport::Rc);
        a.post(a.wqe(WRITE, 0, &[remote(target, b.key), pointer(len, a.key, local)]));
        a.post(a.write_to(&b, b"x"));
        assert_eq!((a.syndromes(), b.load(DATA, 1)), (vec![syndrome, 0x05], vec![0]));
        let refused = (syndrome == 0x13).then_some(Some(AsyncKind::QpAccessError));
        assert_eq!(b.events(), Vec::from_iter(refused));
    }
}

#[test]
fn an_empty_write_needs_no_key() {
    let (mut a, _b) = pair(&stepped(0), Transport::Rc);
    a.post(a.wqe(WRITE, SIGNALED, &[remote(1, 2)]));
    assert_eq!(a.syndromes(), [0]);
}

#[test]
fn inline_and_pointer_segments_mix() {
    let (mut a, b) = pair(&stepped(0), Transport::Rc);
    a.store(DATA, b"onetwo");
    let (one, two) = (pointer(3, a.key, DATA), pointer(3, a.key, DATA + 3));
    a.post(a.wqe(WRITE, SIGNALED, &[remote(DATA, b.key), two, inline(b" and "), one]));
    assert_eq!((a.syndromes(), b.load(DATA, 11)), (vec![0], b"two and one".to_vec()));
}

#[test]
fn ends_that_disagree_fail_as_they_would_on_a_wire() {
    type Adjust = fn(&mut QpAttributes);
    let cases: [(Adjust, u8, u8); 5] = [
        (|_| {}, READ, 0),
        (|peer| peer.mtu = 256, WRITE, 0x12),
        (|peer| peer.receive_psn = 1, WRITE, 0x15),
        (|peer| peer.peer_qpn += 1, WRITE, 0x15),
        (|peer| peer.responder_depth = 0, READ, 0x12),
    ];
    for (adjust, opcode, syndrome) in cases {
        let fabric = stepped(0);
        let [mut a, b] = [0, 1].map(|index| End::new(&fabric, index, Transport::Rc, |_| {}));
        a.connect(&b, |_| {});
        b.connect(&a, adjust);
        a.post(a.wqe(opcode, SIGNALED, &[remote(DATA, b.key), pointer(257, a.key, DATA)]));
        fabric.advance(Duration::from_secs(1));
        assert_eq!(a.syndromes(), [syndrome]);
    }
}

#[test]
fn a_small_message_goes_in_the_cqe_and_not_in_the_buffer() {
    let fabric = stepped(0);
    let mut a = End::new(&fabric, 0, Transport::Rc, |_| {});
    let mut b = End::new(&fabric, 1, Transport::Rc, |init| init.scatter_receives = true);
    a.connect(&b, |_| {});
    b.connect(&a, |_| {});
    for (len, format, in_cqe, in_buffer) in [(32, 1, 7, 0), (33, 0, 0, 7)] {
        b.post_receive(64, DATA);
        a.post(a.wqe(SEND, 0, &[inline(&vec![7; len])]));
        fabric.settle();
        let cqe = b.poll().unwrap();
        assert_eq!((cqe[63] >> 2 & 3, cqe[47], cqe[31]), (format, len as u8, in_cqe));
        assert_eq!(b.load(DATA, len), vec![in_buffer; len]);
    }
}

#[test]
fn an_unreliable_connection_drops_what_it_cannot_deliver_and_has_no_reads() {
    let fabric = stepped(0);
    let (mut a, mut b) = pair(&fabric, Transport::Uc);
    a.post(a.wqe(SEND, SIGNALED, &[inline(b"lost")]));
    a.post(a.wqe(WRITE, SIGNALED, &[remote(DATA, b.key + 1), inline(b"lost")]));
    assert_eq!(a.syndromes(), [0, 0]);
    b.post_receive(8, DATA);
    a.post(a.wqe(SEND, 0, &[inline(b"kept")]));
    assert_eq!((b.syndromes(), b.load(DATA, 4)), (vec![0], b"kept".to_vec()));
    a.post(a.wqe(READ, 0, &[remote(DATA, b.key), pointer(4, a.key, DATA)]));
    assert_eq!((a.syndromes(), a.state()), (vec![0x02], QpState::Sqe));
}

#[test]
fn a_datagram_needs_the_right_key_and_lands_after_room_for_its_header() {
    let fabric = stepped(0);
    let (mut a, mut b) = pair(&fabric, Transport::Ud);
    b.post_receive(64, DATA);
    a.post(a.wqe(SEND, 0, &[address_vector(QKEY + 1, b.qpn, b.lid()), inline(b"lost")]));
    a.post(a.wqe(SEND, 0, &[address_vector(1 << 31, b.qpn, b.lid()), inline(b"kept")]));
    fabric.settle();
    let cqe = b.poll().unwrap();
    assert_eq!((&cqe[22..28], cqe[47]), (&[0, 1, 0, 1, 1, 0][..], 44));
    assert_eq!(b.load(DATA + 40, 4), b"kept");
    a.post(a.wqe(SEND, 0, &[address_vector(QKEY, b.qpn, b.lid()), pointer(4097, a.key, DATA)]));
    assert_eq!(a.syndromes(), [0x01]);
}

#[test]
fn a_multicast_datagram_reaches_the_members_with_its_header() {
    let fabric = stepped(0);
    let (mut a, mut b) = pair(&fabric, Transport::Ud);
    let group = [0xff; 16];
    let mut vector = address_vector(QKEY, 0xff_ffff, 0xc001);
    vector[28] = 0x40;
    vector[32..].copy_from_slice(&group);
    b.context.attach_multicast(b.qpn, group).unwrap();
    a.post_receive(64, DATA);
    b.post_receive(64, DATA);
    a.post(a.wqe(SEND, 0, &[vector.clone(), inline(b"not")]));
    assert_eq!(b.syndromes(), [], "attaching tells the network nothing");
    let _member = fabric.join(b.context.card(), 1, group);
    a.post(a.wqe(SEND, 0, &[vector, inline(b"all")]));
    assert_eq!((a.syndromes(), b.syndromes()), (vec![], vec![0]));
    assert_eq!(b.load(DATA + 24, 19), [&group[..], b"all"].concat());
    assert_eq!(b.context.destroy_qp(b.qpn), Err(Errno::BUSY));
}

#[test]
fn a_shared_receive_queue_follows_its_links_and_reports_its_limit() {
    let fabric = stepped(0);
    let [mut a, mut b] = [0, 1].map(|index| End::new(&fabric, index, Transport::Rc, |_| {}));
    let init =
        SrqInit { pd: b.init.pd, ring: 0x7000, entries: 4, stride: 32, record: 0x180, cookie: 0 };
    let srq = b.context.create_srq(&init).unwrap();
    let initial = b.context.query_qp(b.qpn).unwrap();
    b.context.destroy_qp(b.qpn).unwrap();
    b.qpn = b.context.create_qp(&QpInit { receives: Receives::Shared(srq), ..b.init }).unwrap();
    b.modify(&initial, QpMask::PKEY_INDEX | QpMask::PORT | QpMask::ACCESS).unwrap();
    a.connect(&b, |_| {});
    b.connect(&a, |_| {});
    for (slot, next) in [(0, 3), (3, 1), (1, 2)] {
        b.store(init.ring + slot * 32 + 3, &[next]);
        b.store(init.ring + slot * 32 + 16, &pointer(1, b.key, DATA + slot));
    }
    b.store(init.record, &3_u32.to_be_bytes());
    b.context.arm_srq(srq, 2).unwrap();
    for (slot, events) in [(0, vec![]), (3, vec![Some(AsyncKind::SrqLimitReached)]), (1, vec![])] {
        a.post(a.wqe(SEND, 0, &[inline(&[slot + 10])]));
        assert_eq!((b.events(), b.poll().unwrap()[61]), (events, slot));
    }
    assert_eq!(b.load(DATA, 4), [10, 11, 0, 13]);
    b.modify(&QpAttributes { state: QpState::Error, ..initial }, QpMask::empty()).unwrap();
    assert_eq!(b.events(), [Some(AsyncKind::LastWqeReached)]);
}

#[test]
fn a_card_told_to_misorder_swaps_messages_and_reports_success() {
    for (sabotage, last) in [(None, b"2"), (Some(Sabotage::Misorder), b"1")] {
        let fabric = stepped(0);
        let (mut a, b) = pair(&fabric, Transport::Rc);
        fabric.sabotage(sabotage, 1);
        a.post(a.write_to(&b, b"1"));
        a.post(a.write_to(&b, b"2"));
        assert_eq!((a.syndromes(), b.load(DATA, 1)), (vec![0, 0], last.to_vec()));
    }
}
