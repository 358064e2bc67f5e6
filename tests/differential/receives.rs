//! Receive queues, own and shared: ring bytes, records, and every kind of arrival.

use bluebell::PostError;

use crate::device::{Cqe, Side};
use crate::reference::{Options, Request};
use crate::twins::{SMALL, Twins, with_twins};
use crate::work::{Memory, with_target};

/// More than two laps of the 16-bit counter.
const RECEIVES: u32 = 140_000;
/// `IBV_WC_RECV_RDMA_WITH_IMM`.
const WRITE_WITH_IMMEDIATE: u32 = 129;

#[test]
#[ignore = "needs libmlx5 on the stand-in: cargo xtask differential"]
fn own_receive_queues_match_libmlx5s() {
    for (seed, max_segments) in (1..).zip([1, 3, 4]) {
        with_twins(Options { max_segments, ..SMALL }, false, seed, run);
    }
}

#[test]
#[ignore = "needs libmlx5 on the stand-in: cargo xtask differential"]
fn shared_receive_queues_match_libmlx5s_in_any_order_of_completion() {
    for (seed, (max_segments, receive_depth)) in (1..).zip([(1, 15), (2, 8), (3, 13)]) {
        let options = Options { max_segments, receive_depth, shares_receives: true, ..SMALL };
        with_twins(options, false, seed, run);
    }
}

/// Posts one receive to both, unless ours is full. Gives the bytes that it has room for.
pub fn post(twins: &mut Twins) -> Option<u32> {
    let mut request = Request::default();
    request.id = twins.workshop.random.u64(..);
    let memory = twins.workshop.memory(&mut request, None);
    if let Memory::Buffer(buffer) = &memory {
        request.segments()[0].len = buffer.capacity() as u32;
    }
    let shared = twins.shared.as_ref().filter(|_| twins.workshop.random.bool());
    let result = with_target!(memory, |target| match shared {
        Some(shared) => shared.post_recv(target, request.id).map_err(PostError::from),
        None => twins.ours.post_recv(target, request.id).map_err(PostError::from),
    });
    if result == Err(PostError::Full) {
        return None;
    }
    result.unwrap();
    twins.reference.post_receive(&request);
    Some(request.segments().iter().map(|segment| segment.len).sum())
}

fn run(twins: &mut Twins) {
    let is_shared = twins.shared.is_some();
    // Each outstanding receive's counter and room, and the counter of the next.
    let (mut outstanding, mut next) = (Vec::new(), 0_u16);
    let mut posted = 0;
    while posted < RECEIVES {
        if twins.workshop.random.bool() {
            let Some(room) = post(twins) else {
                assert_eq!(outstanding.len(), twins.ours.limits().receive_depth);
                continue;
            };
            outstanding.push((next, room));
            posted += 1;
            next = if is_shared { link(twins, next) } else { posted as u16 };
        } else if !outstanding.is_empty() {
            let oldest_or_any =
                twins.workshop.random.usize(..if is_shared { outstanding.len() } else { 1 });
            let (counter, room) = outstanding.remove(oldest_or_any);
            arrive(twins, counter, room);
        }
        assert_eq!(
            twins.rings.receive_ring(),
            twins.reference.rings.receive_ring(),
            "after {posted}"
        );
        twins.assert_same_records(Side::Receives);
    }
    assert!(twins.rings.doorbells().is_empty());
}

/// The WQE that follows `index` in a shared queue's list.
fn link(twins: &Twins, index: u16) -> u16 {
    let (ring, stride) = twins.rings.receive_ring();
    let wqe = &ring[usize::from(index) * stride..];
    u16::from_be_bytes([wqe[2], wqe[3]])
}

fn arrive(twins: &mut Twins, counter: u16, room: u32) {
    let random = &mut twins.workshop.random;
    let kinds = [Cqe::WRITE_IMMEDIATE, Cqe::SEND, Cqe::SEND_IMMEDIATE, Cqe::SEND_INVALIDATE];
    let kind = kinds[random.usize(..kinds.len())];
    let len = random.u32(..=if kind == Cqe::WRITE_IMMEDIATE { 1 << 31 } else { room });
    let cqe = Cqe::new(random, kind, 0, counter, len);
    twins.complete(Side::Receives, cqe);

    let ours = twins.ours.poll_recv().unwrap();
    let theirs = twins.reference.poll(Side::Receives).unwrap();
    assert_eq!((ours.result(), theirs.status), (Ok(()), 0), "kind {kind}");
    assert_eq!((ours.id(), ours.len()), (theirs.id, theirs.len as usize));
    assert_eq!(ours.immediate(), theirs.has_immediate.then_some(theirs.immediate));
    assert_eq!(ours.is_write(), theirs.opcode == WRITE_WITH_IMMEDIATE);
    assert!(twins.ours.poll_recv().is_none());
    twins.assert_same_consumption(Side::Receives);
}
