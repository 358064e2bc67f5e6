//! A queue pair that libmlx5 posts to and polls, through reference.c.
#![allow(unsafe_code)]

use std::ffi::{CString, c_void};

use bluebell::Gid;
use bluebell_mlx5::clock::ClockInfo;

use crate::device::{Rings, Side, function};

pub const MAX_SEGMENTS: usize = 20;

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Options {
    pub send_depth: u32,
    pub receive_depth: u32,
    pub max_segments: u32,
    pub max_inline: u32,
    pub shares_receives: bool,
    pub is_datagram: bool,
}

/// `enum ibv_wr_opcode`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(u32)]
pub enum Opcode {
    #[default]
    Write,
    WriteImmediate,
    Send,
    SendImmediate,
    Read,
    CompareSwap,
    FetchAdd,
    Invalidate,
    Bind,
}

/// `struct ibv_sge`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Segment {
    pub address: u64,
    pub len: u32,
    pub key: u32,
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Request {
    pub id: u64,
    pub remote_address: u64,
    pub compare_or_add: u64,
    pub swap: u64,
    pub opcode: Opcode,
    pub flags: u32,
    pub immediate: u32,
    pub remote_key: u32,
    segment_count: u32,
    segments: [Segment; MAX_SEGMENTS],
}

impl Request {
    pub const FENCE: u32 = 1;
    pub const SIGNALED: u32 = 2;
    pub const SOLICITED: u32 = 4;
    pub const INLINE: u32 = 8;

    pub fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    pub fn push(&mut self, segment: Segment) {
        self.segments[self.segment_count as usize] = segment;
        self.segment_count += 1;
    }

    pub fn segments(&mut self) -> &mut [Segment] {
        &mut self.segments[..self.segment_count as usize]
    }
}

/// The fields of `struct ibv_wc` that bluebell reports too.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Completion {
    pub id: u64,
    pub status: u32,
    pub vendor_error: u32,
    pub len: u32,
    pub immediate: u32,
    pub has_immediate: bool,
    pub opcode: u32,
    pub source_qp: u32,
    pub source_lid: u32,
    pub has_global_header: bool,
    pub timestamp: u64,
}

/// `struct mlx5dv_clock_info`.
#[repr(C)]
struct Clock {
    nsec: u64,
    last_cycles: u64,
    frac: u64,
    mult: u32,
    shift: u32,
    mask: u64,
}

/// The queue pair is never destroyed.
pub struct Reference {
    pub rings: Rings,
    qp: *mut c_void,
    post: extern "C" fn(*mut c_void, *const Request, usize),
    post_receive: extern "C" fn(*mut c_void, &Request),
    aim: extern "C" fn(*mut c_void, u16, u8, Option<&[u64; 2]>),
    nanos: extern "C" fn(&Clock, u64) -> u64,
    poll: extern "C" fn(*mut c_void, bool, &mut Completion) -> bool,
}

impl Reference {
    pub fn open(options: &Options) -> Self {
        let path = std::env::var("BLUEBELL_REFERENCE").expect("run `cargo xtask differential`");
        let path = CString::new(path).unwrap();
        // SAFETY: the library is reference.c, each function has the type that it has there, and the
        // newest queue pair is then ours, which lives for ever.
        unsafe {
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
            assert!(!library.is_null(), "cannot load {path:?}");
            let open: extern "C" fn(&Options) -> *mut c_void = function(library, c"reference_open");
            Self {
                qp: open(options),
                rings: Rings::newest(),
                post: function(library, c"reference_post"),
                post_receive: function(library, c"reference_post_receive"),
                aim: function(library, c"reference_aim"),
                nanos: function(library, c"reference_nanos"),
                poll: function(library, c"reference_poll"),
            }
        }
    }

    /// The bytes of inline requests must be readable.
    pub fn post(&self, requests: &[Request]) {
        (self.post)(self.qp, requests.as_ptr(), requests.len());
    }

    /// Says where the next datagrams go.
    pub fn aim(&self, lid: u16, service_level: u8, gid: Option<Gid>) {
        let words = gid.map(|gid| [0, 1].map(|half| u64::from_ne_bytes(gid.0.as_chunks().0[half])));
        (self.aim)(self.qp, lid, service_level, words.as_ref());
    }

    /// `mlx5dv_ts_to_ns`.
    pub fn nanos(&self, info: ClockInfo, timestamp: u64) -> u64 {
        let ClockInfo { nanos, fraction, cycles, multiplier, shift, mask } = info;
        (self.nanos)(
            &Clock {
                nsec: nanos,
                last_cycles: cycles,
                frac: fraction,
                mult: multiplier,
                shift,
                mask,
            },
            timestamp,
        )
    }

    pub fn post_receive(&self, request: &Request) {
        (self.post_receive)(self.qp, request);
    }

    pub fn poll(&self, side: Side) -> Option<Completion> {
        let mut completion = Completion::default();
        (self.poll)(self.qp, side == Side::Receives, &mut completion).then_some(completion)
    }
}
