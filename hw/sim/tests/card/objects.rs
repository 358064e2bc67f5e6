//! The kernel's rules for objects, and completion events.

use std::time::Duration;

use bluebell_sim::*;

use crate::driver::*;

#[test]
fn what_is_in_use_or_anothers_cannot_be_destroyed() {
    let fabric = stepped(0);
    let a = End::new(&fabric, 0, Transport::Rc, |_| {});
    let (context, init) = (&a.context, a.init);
    assert_eq!(context.destroy_cq(init.send_cq), Err(Errno::BUSY));
    assert_eq!(context.destroy_pd(init.pd), Err(Errno::BUSY));
    assert_eq!(context.remove_uar(init.uar), Err(Errno::BUSY));
    assert_eq!(context.deregister(a.key ^ 1), Err(Errno::INVALID));
    let stranger = a.open_again();
    assert_eq!(stranger.destroy_qp(a.qpn), Err(Errno::INVALID));
    assert_eq!(stranger.deregister(a.key), Err(Errno::INVALID));
    assert_eq!(stranger.create_qp(&init), Err(Errno::INVALID));

    context.destroy_qp(a.qpn).unwrap();
    context.destroy_cq(init.send_cq).unwrap();
    context.deregister(a.key).unwrap();
    context.destroy_pd(init.pd).unwrap();
    context.remove_uar(init.uar).unwrap();
    let mut expected = Objects::default();
    expected.contexts = 2;
    assert_eq!(fabric.objects(context.card()), expected);
}

#[test]
fn a_change_of_state_takes_exactly_its_attributes() {
    let fabric = stepped(0);
    let a = End::new(&fabric, 0, Transport::Uc, |_| {});
    let path = Path { port: 1, lid: 2, ..Path::default() };
    let new =
        QpAttributes { state: QpState::Rtr, path, mtu: 512, peer_qpn: 5, ..Default::default() };
    let mask = QpMask::PATH | QpMask::MTU | QpMask::PEER_QPN | QpMask::RECEIVE_PSN;
    let refused = [
        (new, mask - QpMask::MTU),
        (new, mask | QpMask::MIN_RNR_TIMER),
        (QpAttributes { mtu: 500, ..new }, mask),
        (QpAttributes { state: QpState::Rts, ..new }, QpMask::SEND_PSN),
    ];
    for (new, mask) in refused {
        assert_eq!((a.modify(&new, mask), a.state()), (Err(Errno::INVALID), QpState::Init));
    }
    a.modify(&new, mask).unwrap();
    let now = a.context.query_qp(a.qpn).unwrap();
    assert_eq!((now.state, now.path, now.mtu, now.peer_qpn), (QpState::Rtr, path, 512, 5));
}

#[test]
fn the_locked_memory_limit_counts_whole_pages_and_gives_them_back() {
    let fabric = stepped(0);
    let a = End::new(&fabric, 0, Transport::Rc, |_| {});
    a.context.set_memlock(Some(fabric.objects(a.context.card()).locked_bytes + 4096));
    let register = |address| {
        a.context.register(&MrInit {
            pd: a.init.pd,
            address,
            len: 2,
            iova: address,
            access: Access::empty(),
        })
    };
    assert_eq!(register(4095), Err(Errno::NO_MEMORY));
    let key = register(4094).unwrap();
    assert_eq!(register(4094), Err(Errno::NO_MEMORY));
    a.context.deregister(key).unwrap();
    assert_eq!(register(4094), Ok(key));
}

#[test]
fn a_closed_context_leaves_nothing_and_its_peer_times_out() {
    let fabric = stepped(0);
    let (mut a, b) = pair(&fabric, Transport::Rc);
    fabric.hold(Some(Grain::Byte));
    a.post(a.write_to(&b, b"hello"));
    assert!(fabric.move_piece(&fabric.pieces()[0]));
    b.context.close();
    assert_eq!(
        (b.context.create_pd(), fabric.objects(b.context.card())),
        (Err(Errno::IO), Objects::default())
    );
    fabric.hold(None);
    // Four tries, each with a timeout of 4.096 µs × 2^10.
    fabric.advance(Duration::from_micros(16_700));
    assert_eq!(a.syndromes(), []);
    fabric.advance(Duration::from_micros(200));
    assert_eq!((a.syndromes(), b.load(DATA, 5)), (vec![0x15], b"h\0\0\0\0".to_vec()));
}

#[test]
fn an_armed_queue_interrupts_once_and_at_once_if_it_has_unread_entries() {
    let fabric = stepped(0);
    let (mut a, b) = pair(&fabric, Transport::Rc);
    a.post(a.write_to(&b, b"x"));
    assert_eq!(a.events(), []);
    a.arm(0, false);
    assert_eq!(a.events(), [None]);
    assert_eq!(a.syndromes(), [0]);

    a.arm(0, false);
    a.post(a.write_to(&b, b"x"));
    assert_eq!(
        (a.events(), a.syndromes()),
        (vec![], vec![0]),
        "a stale sequence number arms nothing"
    );
    a.arm(1, false);
    assert_eq!(a.events(), []);
    (0..2).for_each(|_| a.post(a.write_to(&b, b"x")));
    assert_eq!(a.events(), [None]);
}

#[test]
fn a_queue_armed_for_solicited_completions_ignores_the_others() {
    let fabric = stepped(0);
    let (mut a, mut b) = pair(&fabric, Transport::Rc);
    b.arm(0, true);
    for (flags, events) in [(0, 0), (SOLICITED, 1)] {
        b.post_receive(8, DATA);
        a.post(a.wqe(SEND, flags, &[]));
        assert_eq!(b.events().len(), events);
    }
}

#[test]
fn work_posted_after_a_failure_is_flushed() {
    let fabric = stepped(0);
    let (mut a, b) = pair(&fabric, Transport::Rc);
    a.modify(&QpAttributes { state: QpState::Error, ..Default::default() }, QpMask::empty())
        .unwrap();
    assert_eq!(a.syndromes(), []);
    a.post_receive(8, DATA);
    fabric.step();
    assert_eq!(a.poll().map(|cqe| (cqe[63] >> 4, cqe[55])), Some((14, 0x05)));
    a.post(a.wqe(WRITE, 0, &[remote(DATA, b.key), inline(b"x")]));
    assert_eq!((a.syndromes(), b.load(DATA, 1)), (vec![0x05], vec![0]));
}

#[test]
fn a_draining_send_queue_says_so_and_starts_nothing_until_it_resumes() {
    let fabric = stepped(0);
    let (mut a, b) = pair(&fabric, Transport::Rc);
    let drain = QpAttributes { state: QpState::Sqd, notify_drained: true, ..Default::default() };
    a.modify(&drain, QpMask::NOTIFY_DRAINED).unwrap();
    a.post(a.write_to(&b, b"x"));
    assert_eq!((a.events(), a.syndromes()), (vec![Some(AsyncKind::SendQueueDrained)], vec![]));
    a.modify(&QpAttributes { state: QpState::Rts, ..drain }, QpMask::empty()).unwrap();
    assert_eq!(a.syndromes(), [0]);
}

#[test]
fn a_resized_completion_queue_marks_the_old_ring_and_goes_on_in_the_new() {
    let fabric = stepped(0);
    let (mut a, b) = pair(&fabric, Transport::Rc);
    a.context.resize_cq(a.init.send_cq, 0x2000, 32, 64).unwrap();
    a.post(a.write_to(&b, b"x"));
    fabric.settle();
    assert_eq!((a.poll().map(|cqe| cqe[63] >> 4), a.poll()), (Some(5), None));
    assert_eq!(a.load(0x2000 + 64 + 56, 4), [WRITE, 1, 1, 0]);
}
