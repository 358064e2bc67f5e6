//! What the rings say of their own shape, which callers choose their paths by.
#![allow(unsafe_code)]

use bluebell_mlx5::cqe::QueueWord;
use bluebell_mlx5::wqe::Opcode;
use bluebell_mlx5::{Be32, ReceiveRing, SendRing};
use std::ptr::NonNull;

#[repr(C, align(64))]
struct Memory([u8; 512], [Be32; 2]);

fn with_memory(test: impl FnOnce(NonNull<u8>, NonNull<Be32>)) {
    let mut memory = Memory([0; _], [Be32::new(0); 2]);
    test(NonNull::from(&mut memory.0).cast(), NonNull::from(&mut memory.1).cast());
}

#[test]
fn a_send_rings_lap_ends_at_the_next_multiple_of_its_blocks() {
    with_memory(|base, record| {
        // SAFETY: the memory holds 8 blocks, and outlives the ring.
        let ring = unsafe { SendRing::new(base, 8, record, 1) };
        for (position, end) in [(0, 8), (7, 8), (8, 16), (1 << 32, (1 << 32) + 8), (u64::MAX, 0)] {
            assert_eq!(
                (ring.place(position).position(), ring.lap(position).end()),
                (position, end)
            );
        }
    });
}

#[test]
fn a_receive_ring_is_simple_only_with_that_many_wqes_of_one_segment() {
    with_memory(|base, record| {
        for (count, stride) in [(8, 16), (16, 16), (8, 32), (16, 32)] {
            // SAFETY: the memory holds the largest of these, and outlives the ring.
            let ring = unsafe { ReceiveRing::new(base, count, stride, record) };
            assert_eq!((ring.count(), ring.max_segments()), (count, stride / 16));
            assert_eq!(ring.is_simple(7), (count, stride) == (8, 16));
        }
    });
}

#[test]
fn queue_words_are_compared_by_every_bit_of_the_number_and_none_of_the_opcode() {
    let word = QueueWord::new().with_opcode(Opcode::WRITE).with_qpn(0x12_3456);
    assert!((0..=u8::MAX).all(|opcode| word.same_queue(word.with_opcode(Opcode(opcode)))));
    assert!((0..24).all(|bit| !word.same_queue(word.with_qpn(word.qpn() ^ 1 << bit))));
}
