//! The send ring against what libmlx5 wrote for the same work.
//!
//! `libmlx5-send.jsonl` holds 700 seeded random work requests, posted one after another with
//! `ibv_post_send` on one RC queue pair of rdma-core 44 (65 gives the same file). The ring was
//! zeroed before each, so bytes that libmlx5 leaves alone read as zero.
#![allow(unsafe_code)]

use bluebell_mlx5::wqe::{DataSegment, Flags, Header, Opcode, RemoteSegment};
use bluebell_mlx5::{Be32, Be64, Register, SendRing};
use serde_json::Value;
use std::ptr::NonNull;

const BLOCKS: usize = 64;
const HALF: usize = 256;

#[repr(C, align(64))]
struct Memory {
    ring: [u8; BLOCKS * 64],
    register: [[u8; HALF]; 2],
    record: [Be32; 2],
}

fn header(vector: &Value) -> Header {
    let number = |field: &str| vector[field].as_u64().unwrap_or(0);
    let operand =
        |field: &str| vector[field].as_str().map_or(0, |hex| u64::from_str_radix(hex, 16).unwrap());
    let flag = |field: &str| vector[field].as_bool().unwrap();
    let opcode =
        (0..=u8::MAX).map(Opcode).find(|opcode| opcode.name() == vector["op"].as_str()).unwrap();
    let mut header = Header::new(opcode);
    header.flags = Flags::of(flag("fence"), flag("signaled"), flag("solicited"));
    header.immediate = Be32::new(number("imm") as u32);
    header.remote = RemoteSegment::new(number("remote_addr"), Be32::new(number("rkey") as u32));
    header.atomic.swap_or_add = Be64::new(operand("swap") | operand("add"));
    header.atomic.compare = Be64::new(operand("compare"));
    header
}

/// # Safety
///
/// No device is attached to the ring, and unless `WRAPS` the WQE ends before the ring does.
unsafe fn post<const WRAPS: bool>(
    ring: &SendRing,
    register: &Register,
    position: u64,
    vector: &Value,
) -> u64 {
    // SAFETY: the caller vouches for the ring.
    let mut builder = unsafe { ring.place(position).begin::<WRAPS>(&header(vector)) };
    if let Some(data) = vector["inline"].as_str() {
        builder.inline(&hex::decode(data).unwrap());
    }
    for segment in vector["segments"].as_array().into_iter().flatten() {
        let [address, len, key] =
            ["addr", "len", "lkey"].map(|field| segment[field].as_u64().unwrap());
        builder.pointer(DataSegment::new(address, len as u32, Be32::new(key as u32)));
    }
    let wqe = builder.finish();
    // SAFETY: no device acts on the WQE, and BlueFlame is used only if it fits.
    unsafe {
        if register.fits(wqe.units()) {
            wqe.ring_blueflame(register)
        } else {
            wqe.ring_plain(register)
        }
    };
    wqe.end()
}

fn replay(know_when_it_wraps: bool) {
    let mut memory = Memory { ring: [0; _], register: [[0; _]; _], record: [Be32::new(0); 2] };
    let memory = &raw mut memory;
    // SAFETY: `memory` outlives both, and is reached only through this pointer.
    let (ring, register) = unsafe {
        let record = NonNull::new(&raw mut (*memory).record).unwrap().cast();
        let register = NonNull::new(&raw mut (*memory).register).unwrap().cast();
        (
            SendRing::new(NonNull::new(memory).unwrap().cast(), BLOCKS, record, 4660),
            Register::new(register, HALF, false),
        )
    };
    let (mut position, mut count, mut wrapped) = (0, 0, 0);
    for line in include_str!("libmlx5-send.jsonl").lines() {
        let vector: Value = serde_json::from_str(line).unwrap();
        assert_eq!(vector["producer"], position, "{line}");
        let expected = hex::decode(vector["wqe"].as_str().unwrap()).unwrap();
        let start = position as usize % BLOCKS * 64;
        let wraps = start + expected.len() > BLOCKS * 64;

        // SAFETY: there is no device, and `wraps` is exact.
        let after = unsafe {
            memory.write_bytes(0, 1);
            position = if know_when_it_wraps && !wraps {
                post::<false>(&ring, &register, position, &vector)
            } else {
                post::<true>(&ring, &register, position, &vector)
            };
            memory.read()
        };

        let mut expected_ring = expected.clone();
        expected_ring.resize(BLOCKS * 64, 0);
        expected_ring.rotate_right(start);
        assert_eq!(after.ring[..], expected_ring, "{line}");
        assert_eq!(
            [0, vector["record"].as_u64().unwrap() as u32],
            after.record.map(Be32::get),
            "{line}"
        );
        let copied = if vector["doorbell"] == "blueflame" { expected.len() } else { 8 };
        let mut expected_register = [[0; HALF]; 2];
        expected_register[vector["half"].as_u64().unwrap() as usize][..copied]
            .copy_from_slice(&expected[..copied]);
        assert_eq!(after.register, expected_register, "{line}");
        count += 1;
        wrapped += usize::from(wraps);
    }
    assert_eq!((count, wrapped), (700, 8));
}

#[test]
fn wqes_records_and_doorbells_match_libmlx5() {
    replay(false);
}

#[test]
fn they_match_when_built_without_checks_for_the_rings_end() {
    replay(true);
}
