//! The device's view of a queue pair, through benches/stand_in/stand_in.h.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::{mem, slice};

use fastrand::Rng;

pub const BLOCK_BYTES: usize = 64;
const CQE_BYTES: usize = 64;

/// The function of the stand-in, or of reference.c, that is called `name`.
///
/// # Safety
///
/// `F` is its type, and `library` is a handle of dlopen's or `RTLD_DEFAULT`.
pub unsafe fn function<F>(library: *mut c_void, name: &CStr) -> F {
    // SAFETY: the caller vouches for the handle, and `name` ends in a zero byte.
    let address = unsafe { libc::dlsym(library, name.as_ptr()) };
    assert!(!address.is_null(), "{name:?} is not loaded; run `cargo xtask differential`");
    // SAFETY: the caller vouches for the type.
    unsafe { mem::transmute_copy(&address) }
}

#[repr(C)]
struct Cq {
    ring: *mut u8,
    record: *const u32,
    entries: u32,
    entry_bytes: u32,
    producer: u32,
    ignores_overrun: bool,
}

#[repr(C)]
struct Rq {
    ring: *const u8,
    record: *const u32,
    entries: u32,
    entry_bytes: u32,
}

#[repr(C)]
struct Qp {
    send_ring: *mut u8,
    send_record: *const u32,
    receives: *const Rq,
    send_cq: *mut Cq,
    receive_cq: *mut Cq,
    number: u32,
    user_index: u32,
    peer: u32,
    state: u32,
    send_blocks: u32,
}

/// What was stored in one half of a register.
#[repr(C)]
pub struct Doorbell {
    pub register: usize,
    pub half: u32,
    pub bytes: [u8; 256],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Sends,
    Receives,
}

/// A CQE, without the fields that name its queue pair and its lap.
#[derive(Clone, Copy, Debug)]
pub struct Cqe([u8; CQE_BYTES]);

impl Cqe {
    pub const REQUESTER: u8 = 0;
    pub const WRITE_IMMEDIATE: u8 = 1;
    pub const SEND: u8 = 2;
    pub const SEND_IMMEDIATE: u8 = 3;
    pub const SEND_INVALIDATE: u8 = 4;
    pub const REQUESTER_ERROR: u8 = 13;
    pub const RESPONDER_ERROR: u8 = 14;

    /// Every field that is not given is random: the immediate, the syndromes, the solicited bit.
    pub fn new(random: &mut Rng, kind: u8, opcode: u8, counter: u16, len: u32) -> Self {
        let mut bytes = [0; CQE_BYTES];
        random.fill(&mut bytes);
        // Anything else would stand for an offload, such as tag matching.
        bytes[40] = 0;
        bytes[44..48].copy_from_slice(&len.to_be_bytes());
        bytes[56] = opcode;
        bytes[60..62].copy_from_slice(&counter.to_be_bytes());
        bytes[63] = kind << 4 | bytes[63] & 2;
        Self(bytes)
    }

    pub fn with_syndrome(mut self, syndrome: u8) -> Self {
        self.0[55] = syndrome;
        self
    }
}

/// The rings of one queue pair, which must outlive this. Nothing else runs while a method does.
pub struct Rings {
    qp: &'static Qp,
    take_doorbell: extern "C" fn(&mut Doorbell) -> bool,
}

pub fn local_key(address: u64) -> u32 {
    // SAFETY: this is its type in stand_in.h.
    unsafe {
        function::<extern "C" fn(u64) -> u32>(libc::RTLD_DEFAULT, c"stand_in_local_key")(address)
    }
}

impl Rings {
    /// Those of the queue pair that was created last.
    ///
    /// # Safety
    ///
    /// That queue pair outlives the result, and only this thread uses it.
    pub unsafe fn newest() -> Self {
        // SAFETY: these are their types in stand_in.h, and the stand-in's records are static.
        unsafe {
            let newest: extern "C" fn() -> *const Qp =
                function(libc::RTLD_DEFAULT, c"stand_in_newest_qp");
            let take_doorbell = function(libc::RTLD_DEFAULT, c"stand_in_take_doorbell");
            Self { qp: &*newest(), take_doorbell }
        }
    }

    pub fn number(&self) -> u32 {
        self.qp.number
    }

    pub fn send_blocks(&self) -> u32 {
        self.qp.send_blocks
    }

    fn block_at(&self, position: u32) -> *mut [u8; BLOCK_BYTES] {
        self.qp
            .send_ring
            .wrapping_add((position % self.qp.send_blocks) as usize * BLOCK_BYTES)
            .cast()
    }

    pub fn block(&self, position: u32) -> [u8; BLOCK_BYTES] {
        // SAFETY: the block is inside the ring, which is live by the promise of `newest`.
        unsafe { self.block_at(position).read() }
    }

    pub fn fill_block(&self, position: u32, byte: u8) {
        // SAFETY: as in `block`.
        unsafe { self.block_at(position).write([byte; BLOCK_BYTES]) }
    }

    pub fn record(&self, side: Side) -> u32 {
        // SAFETY: the records are live by the promise of `newest`.
        u32::from_be(unsafe {
            if side == Side::Sends { *self.qp.send_record } else { *(*self.qp.receives).record }
        })
    }

    /// The whole receive ring, and the size of one WQE.
    pub fn receive_ring(&self) -> (Vec<u8>, usize) {
        // SAFETY: the ring has this size, and is live by the promise of `newest`.
        unsafe {
            let Rq { ring, entries, entry_bytes, .. } = *self.qp.receives;
            let bytes = slice::from_raw_parts(ring, (entries * entry_bytes) as usize);
            (bytes.to_vec(), entry_bytes as usize)
        }
    }

    /// Every register half that has been written since the last call.
    pub fn doorbells(&self) -> Vec<Doorbell> {
        let take = || {
            let mut doorbell = Doorbell { register: 0, half: 0, bytes: [0; _] };
            (self.take_doorbell)(&mut doorbell).then_some(doorbell)
        };
        std::iter::from_fn(take).collect()
    }

    fn cq(&self, side: Side) -> *mut Cq {
        if side == Side::Sends { self.qp.send_cq } else { self.qp.receive_cq }
    }

    pub fn complete(&self, side: Side, Cqe(mut bytes): Cqe) {
        // SAFETY: the stand-in's record is static, and nothing else is using it.
        let cq = unsafe { &mut *self.cq(side) };
        bytes[33..36].copy_from_slice(&self.qp.user_index.to_be_bytes()[1..]);
        bytes[57..60].copy_from_slice(&self.qp.number.to_be_bytes()[1..]);
        bytes[63] |= u8::from(cq.producer & cq.entries != 0);
        let end = ((cq.producer % cq.entries + 1) * cq.entry_bytes) as usize;
        cq.producer += 1;
        // SAFETY: the entry is inside the ring, which is live by the promise of `newest`.
        unsafe { cq.ring.add(end - CQE_BYTES).cast::<[u8; CQE_BYTES]>().write(bytes) };
    }

    /// The consumer index in a completion queue's record.
    pub fn consumed(&self, side: Side) -> u32 {
        // SAFETY: the record is live by the promise of `newest`.
        u32::from_be(unsafe { *(*self.cq(side)).record })
    }
}
