//! Completion queue entries, as `mlx5dv.h` declares them.

use crate::wqe::Opcode;
use crate::{Be16, Be32, Be64, assert_layout, open_code};
use bitfield_struct::bitfield;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

open_code! {
    /// What a CQE reports (`MLX5_CQE_*`).
    Kind {
        REQUESTER = 0, "requester";
        WRITE_IMMEDIATE = 1, "received write with immediate";
        SEND = 2, "received send";
        SEND_IMMEDIATE = 3, "received send with immediate";
        SEND_INVALIDATE = 4, "received send with invalidate";
        RESIZE = 5, "resize";
        NO_PACKET = 6, "no packet";
        SIGNATURE_ERROR = 12, "signature error";
        REQUESTER_ERROR = 13, "requester error";
        RESPONDER_ERROR = 14, "responder error";
        /// libmlx5 fills a new ring with it (`cq.c`, `mlx5_alloc_cq_buf`).
        INVALID = 15, "invalid";
    }
}

open_code! {
    /// Where a CQE's payload is. Anything but `PLAIN` has to be asked for, or not turned off.
    Format {
        PLAIN = 0, "payload in the buffer";
        SCATTER_32 = 1, "payload in the first 32 bytes of the CQE";
        SCATTER_64 = 2, "payload in the first half of a 128-byte CQE";
        COMPRESSED = 3, "compressed";
    }
}

open_code! {
    /// Why a WQE failed (`MLX5_CQE_SYNDROME_*`).
    Syndrome {
        LOCAL_LENGTH = 0x01, "local length error";
        LOCAL_OPERATION = 0x02, "local queue pair operation error";
        LOCAL_PROTECTION = 0x04, "local protection error";
        FLUSHED = 0x05, "work request flushed";
        WINDOW_BIND = 0x06, "memory window bind error";
        BAD_RESPONSE = 0x10, "bad response";
        LOCAL_ACCESS = 0x11, "local access error";
        REMOTE_INVALID_REQUEST = 0x12, "remote invalid request";
        REMOTE_ACCESS = 0x13, "remote access error";
        REMOTE_OPERATION = 0x14, "remote operation error";
        RETRIES_EXCEEDED = 0x15, "transport retries exceeded";
        RNR_RETRIES_EXCEEDED = 0x16, "receiver-not-ready retries exceeded";
        REMOTE_ABORT = 0x22, "remote abort";
    }
}

/// A CQE's last byte (`op_own`), which the device writes last.
#[bitfield(u8, order = Msb)]
#[derive(PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Ownership {
    /// What the CQE reports.
    #[bits(4)]
    pub kind: Kind,
    /// Where the payload is.
    #[bits(2)]
    pub format: Format,
    /// Whether the sender asked for a solicited event.
    pub solicited: bool,
    /// Flips on each lap of the ring.
    pub owner: bool,
}

impl Ownership {
    pub(crate) const KIND_SHIFT: usize = Self::KIND_OFFSET;
    pub(crate) const SOLICITED: u8 = 1 << Self::SOLICITED_OFFSET;
}

/// The queue that a CQE belongs to (`sop_drop_qpn`).
#[bitfield(u32, repr = Be32, from = Be32::new, into = Be32::get, order = Msb)]
#[derive(PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct QueueWord {
    /// The send WQE's opcode. Not to be trusted in an error CQE, where libmlx5 ignores it.
    #[bits(8)]
    pub opcode: Opcode,
    /// The queue pair's number.
    #[bits(24)]
    pub qpn: u32,
}

impl QueueWord {
    /// Whether both words name the same queue pair, found without swapping bytes.
    #[inline(always)]
    pub fn same_queue(self, other: Self) -> bool {
        let [this, other, number]: [u32; 3] =
            zerocopy::transmute!([self.0, other.0, Be32::new(!(u32::MAX << Self::QPN_BITS))]);
        (this ^ other) & number == 0
    }
}

/// The sender of a received message (`flags_rqpn`).
#[bitfield(u32, repr = Be32, from = Be32::new, into = Be32::get, order = Msb)]
#[derive(PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct SourceWord {
    #[bits(2)]
    __: u8,
    /// Not zero if the message had a global routing header.
    #[bits(2)]
    pub grh: u8,
    /// The service level.
    #[bits(4)]
    pub service_level: u8,
    /// The sender's queue pair.
    #[bits(24)]
    pub qpn: u32,
}

/// A 64-byte CQE (`mlx5_cqe64`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Cqe64 {
    reserved_0: [u8; 17],
    /// The path bits of the destination LID.
    pub path_bits: u8,
    reserved_18: [u8; 4],
    /// The sender's LID.
    pub source_lid: Be16,
    /// The sender's queue pair.
    pub source: SourceWord,
    reserved_28: [u8; 4],
    /// An index of libmlx5's choosing, or the shared receive queue's number (`srqn_uidx`).
    pub user_index: Be32,
    /// The immediate, or the invalidated key.
    pub immediate: Be32,
    reserved_40: [u8; 4],
    /// The bytes received. On the requester's side only READs set it.
    pub byte_count: Be32,
    /// The device's clock.
    pub timestamp: Be64,
    /// The queue pair, and the send opcode.
    pub queue: QueueWord,
    /// The counter of the WQE's first block, or its index in a shared receive queue.
    pub wqe_counter: Be16,
    /// A checksum.
    pub signature: u8,
    /// Kind, format and owner.
    pub ownership: Ownership,
}
assert_layout!(Cqe64, 64, {
    path_bits: 17, source_lid: 22, source: 24, user_index: 32, immediate: 36, byte_count: 44,
    timestamp: 48, queue: 56, wqe_counter: 60, signature: 62, ownership: 63,
});

impl Cqe64 {
    /// The same bytes as an error CQE, if they are one.
    #[inline(always)]
    pub fn error(&self) -> Option<ErrorCqe> {
        matches!(self.ownership.kind(), Kind::REQUESTER_ERROR | Kind::RESPONDER_ERROR)
            .then(|| zerocopy::transmute!(*self))
    }
}

/// A 128-byte CQE, which `MLX5_CQE_SIZE` can select (`cq.c`, `get_sw_cqe`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Cqe128 {
    /// The payload, in [`Format::SCATTER_64`].
    pub scattered: [u8; 64],
    /// The entry itself.
    pub entry: Cqe64,
}
assert_layout!(Cqe128, 128, { scattered: 0, entry: 64 });

/// A CQE that reports a failure (`mlx5_err_cqe`; the hardware syndrome is from UCX's
/// `uct_ib_mlx5_err_cqe`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ErrorCqe {
    reserved_0: [u8; 32],
    /// As in [`Cqe64`].
    pub user_index: Be32,
    reserved_36: [u8; 16],
    /// The hardware's own code.
    pub hardware_syndrome: u8,
    /// Which unit of the hardware gave that code.
    pub hardware_syndrome_type: u8,
    /// The vendor's refinement of the syndrome.
    pub vendor_syndrome: u8,
    /// Why the WQE failed.
    pub syndrome: Syndrome,
    /// The queue pair.
    pub queue: QueueWord,
    /// As in [`Cqe64`].
    pub wqe_counter: Be16,
    /// A checksum.
    pub signature: u8,
    /// Kind and owner.
    pub ownership: Ownership,
}
assert_layout!(ErrorCqe, 64, {
    user_index: 32, hardware_syndrome: 52, hardware_syndrome_type: 53, vendor_syndrome: 54,
    syndrome: 55, queue: 56, wqe_counter: 60, signature: 62, ownership: 63,
});

/// A request for one completion event (`cq.c`, `mlx5_arm_cq`).
#[bitfield(u32, repr = Be32, from = Be32::new, into = Be32::get, order = Msb)]
#[derive(PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct ArmWord {
    #[bits(2)]
    __: u8,
    /// The number of events received so far.
    #[bits(2)]
    pub sequence: u8,
    #[bits(3)]
    __: u8,
    /// Whether only solicited and failed completions raise the event.
    pub solicited_only: bool,
    /// The number of CQEs consumed so far.
    #[bits(24)]
    pub consumer: u32,
}
