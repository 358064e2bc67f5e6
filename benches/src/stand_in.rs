//! The preloaded stand-in for the kernel: benches/stand_in/stand_in.h, for Rust.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::{mem, ptr};

use anyhow::{Result, ensure};
use bluebell::QueuePair;

pub const REMOTE_KEY: u32 = 2;
pub const RECEIVE_BYTES: usize = 64;

#[repr(C)]
struct Cq {
    ring: *mut Cqe,
    record: *mut u32,
    entries: u32,
    entry_bytes: u32,
}

#[repr(C)]
struct Qp {
    send_ring: *mut u8,
    send_record: *mut u32,
    receives: *mut c_void,
    send_cq: *const Cq,
    receive_cq: *const Cq,
    number: u32,
    user_index: u32,
}

/// The fields of `mlx5_cqe64` that a benchmark fills in, big-endian.
#[repr(C)]
struct Cqe {
    unused: [u32; 8],
    user_index: u32,
    more_unused: [u32; 2],
    byte_count: u32,
    timestamp: u64,
    opcode_and_qp_number: u32,
    counter: u16,
    signature: u8,
    kind_and_owner: u8,
}

/// What a loop of WRITEs is meant to post.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Shape {
    pub length: u32,
    per_step: u32,
    signal_every: u32,
    is_inline: bool,
    rings_each: bool,
}

impl Shape {
    pub const fn new(length: usize, per_step: usize, signal_every: usize, is_inline: bool) -> Self {
        let (length, per_step, signal_every) =
            (length as u32, per_step as u32, signal_every as u32);
        Self { length, per_step, signal_every, is_inline, rings_each: false }
    }
}

/// Runs so many operations. A later call carries on where this one stopped.
pub type Loop<'a> = &'a mut dyn FnMut(u64);

type Trampoline = extern "C" fn(&mut Loop<'_>, u64);

extern "C" fn trampoline(body: &mut Loop<'_>, operations: u64) {
    body(operations);
}

#[derive(Clone, Copy, Debug)]
pub struct StandIn {
    newest_qp: extern "C" fn() -> *const Qp,
    execute: extern "C" fn(),
    execute_loop: extern "C" fn(Trampoline, &mut Loop<'_>, u64),
    carry_all: extern "C" fn(),
    carry_connection: extern "C" fn(u32),
    measure: extern "C" fn(Trampoline, &mut Loop<'_>, u64) -> f64,
    check_writes: extern "C" fn(Trampoline, &mut Loop<'_>, &Shape),
    check_receives: extern "C" fn(Trampoline, &mut Loop<'_>),
}

/// # Safety
///
/// `F` is the type of the function called `name`.
unsafe fn function<F>(name: &CStr) -> Result<F> {
    // SAFETY: `name` ends in a zero byte.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    ensure!(!address.is_null(), "the stand-in is not loaded; run `cargo xtask bench`");
    // SAFETY: the caller vouches for the type.
    Ok(unsafe { mem::transmute_copy(&address) })
}

impl StandIn {
    pub fn find() -> Result<Self> {
        // SAFETY: each field has the type that stand_in.h declares.
        unsafe {
            Ok(Self {
                newest_qp: function(c"stand_in_newest_qp")?,
                execute: function(c"stand_in_execute")?,
                execute_loop: function(c"stand_in_execute_loop")?,
                carry_all: function(c"device_execute")?,
                carry_connection: function(c"stand_in_carry_connection")?,
                measure: function(c"stand_in_measure")?,
                check_writes: function(c"stand_in_check_writes")?,
                check_receives: function(c"stand_in_check_receives")?,
            })
        }
    }

    /// Carries out all posted work, outside the measurement.
    #[inline(always)]
    pub fn execute(&self) {
        (self.execute)();
    }

    /// Runs a loop that stands for other hosts and the device, outside the measurement.
    pub fn execute_loop(&self, mut body: Loop<'_>, operations: u64) {
        (self.execute_loop)(trampoline, &mut body, operations);
    }

    /// Carries out all posted work, from within such a loop.
    pub fn carry_all(&self) {
        (self.carry_all)();
    }

    /// Carries out the posted work of one queue pair and its peer, from within such a loop.
    pub fn carry_connection(&self, queue_pair: &QueuePair<'_>) {
        (self.carry_connection)(queue_pair.address().qpn());
    }

    /// The same for the queue pair of this number, from outside such a loop and outside the measurement.
    #[inline(always)]
    pub fn execute_connection(&self, number: u32) {
        self.execute_loop(&mut |number| (self.carry_connection)(number as u32), number.into());
    }

    /// Carries out the posted work of the newest queue pair and its peer.
    pub fn execute_newest(&self) {
        // SAFETY: the stand-in's records are static, and change only in a call from this thread.
        self.execute_connection(unsafe { (*(self.newest_qp)()).number });
    }

    /// Nanoseconds per operation.
    pub fn measure(&self, mut body: Loop<'_>, operations: u64) -> f64 {
        (self.measure)(trampoline, &mut body, operations)
    }

    pub fn check_writes(&self, mut body: Loop<'_>, shape: &Shape) {
        (self.check_writes)(trampoline, &mut body, shape);
    }

    pub fn check_receives(&self, mut body: Loop<'_>) {
        (self.check_receives)(trampoline, &mut body);
    }
}

/// Which of a queue pair's queues completes, as the kind of CQE that says so.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Send = 0,
    Receive = 2,
}

/// Plays the device within the measurement, as `device_completes` in benches/peers/peer.h does.
#[derive(Debug)]
pub struct Completer<'w> {
    ring: *mut Cqe,
    entries: u32,
    producer: u32,
    user_index: u32,
    opcode_and_qp_number: u32,
    queue_pair: PhantomData<QueuePair<'w>>,
}

/// The newest queue pair, with the means to complete its work while it lives.
#[derive(Debug)]
pub struct Played<'w> {
    pub queue_pair: QueuePair<'w>,
    pub device: Completer<'w>,
}

impl<'w> Played<'w> {
    pub fn new(stand_in: &StandIn, queue_pair: QueuePair<'w>, kind: Kind) -> Result<Self> {
        const WRITE: u32 = 8;
        // SAFETY: the stand-in's records are static, and change only in a call from this thread.
        let (qp, cq) = unsafe {
            let qp = &*(stand_in.newest_qp)();
            (qp, &*if kind == Kind::Send { qp.send_cq } else { qp.receive_cq })
        };
        ensure!(cq.entry_bytes as usize == size_of::<Cqe>(), "unset MLX5_CQE_SIZE");
        let device = Completer {
            ring: cq.ring,
            entries: cq.entries,
            producer: 0,
            user_index: qp.user_index.to_be(),
            opcode_and_qp_number: (WRITE << 24 | qp.number).to_be(),
            queue_pair: PhantomData,
        };
        Ok(Self { queue_pair, device })
    }
}

impl Completer<'_> {
    #[inline(always)]
    pub fn complete(&mut self, kind: Kind, counter: usize) {
        let owner = u8::from(self.producer & self.entries != 0);
        // SAFETY: the mask keeps the entry in the ring, which lives as long as the queue pair beside
        // us in `Played`. The entry is the device's until its last byte is written.
        unsafe {
            let cqe = self.ring.add((self.producer & (self.entries - 1)) as usize);
            ptr::write_volatile(&raw mut (*cqe).user_index, self.user_index);
            ptr::write_volatile(&raw mut (*cqe).opcode_and_qp_number, self.opcode_and_qp_number);
            if kind == Kind::Receive {
                ptr::write_volatile(&raw mut (*cqe).byte_count, (RECEIVE_BYTES as u32).to_be());
            }
            ptr::write_volatile(&raw mut (*cqe).counter, (counter as u16).to_be());
            ptr::write_volatile(&raw mut (*cqe).kind_and_owner, (kind as u8) << 4 | owner);
        }
        self.producer = self.producer.wrapping_add(1);
    }
}
