//! Work queue entries: the segments that they are made of, as `mlx5dv.h` declares them.
//!
//! A send WQE is a [`ControlSegment`]; then a [`RemoteSegment`] for one-sided operations and an
//! [`AtomicSegment`] for atomics, or an [`AddressVector`] for a datagram; then [`DataSegment`]s, or one
//! [`InlineHeader`] and its bytes.

use crate::{Be16, Be32, Be64, assert_layout, open_code};
use bitfield_struct::bitfield;
use static_assertions::const_assert_eq;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Bytes in a unit, in which a WQE's size (`ds`) is counted. Every segment is one unit.
pub const UNIT_BYTES: usize = 16;
/// Bytes in a block (WQEBB), in which a send ring is counted (`MLX5_SEND_WQE_BB`).
pub const BLOCK_BYTES: usize = 64;
/// The largest WQE in units: the size field has six bits.
pub const MAX_UNITS: usize = 63;
/// The longest data segment. The next bit marks inline data.
pub const MAX_SEGMENT_BYTES: u32 = (1 << 31) - 1;

/// The blocks that a WQE of so many units takes up.
#[inline(always)]
pub const fn blocks(units: usize) -> usize {
    units.div_ceil(BLOCK_BYTES / UNIT_BYTES)
}

/// The units that so many bytes of inline data add. None for no data (`qp.c`, `set_data_inl_seg`).
#[inline(always)]
pub const fn inline_units(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { (size_of::<InlineHeader>() + bytes).div_ceil(UNIT_BYTES) }
}

open_code! {
    /// What a send WQE does (`MLX5_OPCODE_*`).
    Opcode {
        NOP = 0x00, "nop";
        SEND_INVALIDATE = 0x01, "send_inval";
        WRITE = 0x08, "write";
        WRITE_IMMEDIATE = 0x09, "write_imm";
        SEND = 0x0a, "send";
        SEND_IMMEDIATE = 0x0b, "send_imm";
        READ = 0x10, "read";
        COMPARE_SWAP = 0x11, "compare_swap";
        FETCH_ADD = 0x12, "fetch_add";
        UMR = 0x25, "umr";
    }
}

impl Opcode {
    /// Whether a [`RemoteSegment`] follows the control segment.
    #[inline(always)]
    pub const fn has_remote(self) -> bool {
        matches!(self, Self::WRITE | Self::WRITE_IMMEDIATE | Self::READ) || self.is_atomic()
    }

    /// Whether an [`AtomicSegment`] follows the remote segment.
    #[inline(always)]
    pub const fn is_atomic(self) -> bool {
        matches!(self, Self::COMPARE_SWAP | Self::FETCH_ADD)
    }

    /// The units before the data on an RC queue pair, the control segment included.
    #[inline(always)]
    pub const fn header_units(self) -> usize {
        1 + self.has_remote() as usize + self.is_atomic() as usize
    }
}

open_code! {
    /// What a WQE waits for. An enumeration and not a set: `SMALL | READS` would be `STRONG`.
    /// The values are those of NVSHMEM's `ibgda_mlx5_fm`.
    Fence {
        NONE = 0, "none";
        SMALL = 1, "earlier local work";
        READS = 2, "earlier READs and atomics";
        STRONG = 3, "all earlier work";
        /// This is what `IBV_SEND_FENCE` asks for (`MLX5_WQE_CTRL_FENCE`).
        SMALL_AND_READS = 4, "earlier local work, READs and atomics";
    }
}

/// The first eight bytes of a send WQE, which are also its plain doorbell.
#[bitfield(u64, repr = Be64, from = Be64::new, into = Be64::get, order = Msb)]
#[derive(PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct ControlWord {
    /// The opcode's modifier.
    pub modifier: u8,
    /// The counter of the WQE's first block, modulo 2^16 and not the ring's size.
    pub index: u16,
    /// What the WQE does.
    #[bits(8)]
    pub opcode: Opcode,
    /// The queue pair's number.
    #[bits(24)]
    pub qpn: u32,
    #[bits(2)]
    __: u8,
    /// The WQE's size in units (`ds`).
    #[bits(6)]
    pub units: u8,
}

/// The index and queue pair of a [`ControlWord`] in the CPU's byte order, in which it can count.
///
/// The generated setters check for overflow and are not inlined across crates, so the data path
/// builds its words from the generated offsets.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Counting(u64);

impl Counting {
    /// The opcode that is already in the word, and so costs nothing to put there.
    const USUAL: Opcode = Opcode::WRITE;

    pub(crate) fn new(qpn: u32) -> Self {
        Self(
            ControlWord::new().with_qpn(qpn & 0xff_ffff).with_opcode(Self::USUAL).into_bits().get(),
        )
    }

    /// So many blocks later, wrapping. The index must be below 2^16 in a word that is used.
    #[inline(always)]
    pub(crate) fn plus(self, blocks: u64) -> Self {
        Self(self.0.wrapping_add(blocks << ControlWord::INDEX_OFFSET))
    }

    /// As [`word`](Self::word), in two that give it by exclusive or. The second is most often a constant.
    #[inline(always)]
    pub(crate) fn split_word(self, opcode: Opcode, units: usize) -> [ControlWord; 2] {
        let shape = u64::from(opcode.0 ^ Self::USUAL.0) << ControlWord::OPCODE_OFFSET
            | (units as u64) << ControlWord::UNITS_OFFSET;
        [ControlWord(Be64::new(self.0)), ControlWord(Be64::new(shape))]
    }

    /// The word of a WQE of at most [`MAX_UNITS`].
    #[inline(always)]
    pub(crate) fn word(self, opcode: Opcode, units: usize) -> ControlWord {
        let [counted, shape] = self.split_word(opcode, units).map(|word| word.0.get());
        ControlWord(Be64::new(counted ^ shape))
    }
}

/// The control segment's `fm_ce_se` byte.
#[bitfield(u8, order = Msb)]
#[derive(PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Flags {
    /// What the WQE waits for.
    #[bits(3)]
    pub fence: Fence,
    __: bool,
    /// Asks for a CQE on success. A failure always has one.
    pub signaled: bool,
    __: bool,
    /// Asks for a solicited event at the receiver.
    pub solicited: bool,
    __: bool,
}

impl Flags {
    /// The flags that libmlx5 writes for `IBV_SEND_FENCE`, `_SIGNALED` and `_SOLICITED`.
    #[inline(always)]
    pub const fn of(fenced: bool, signaled: bool, solicited: bool) -> Self {
        let fence = if fenced { Fence::SMALL_AND_READS } else { Fence::NONE };
        Self(
            fence.0 << Self::FENCE_OFFSET
                | (signaled as u8) << Self::SIGNALED_OFFSET
                | (solicited as u8) << Self::SOLICITED_OFFSET,
        )
    }
}

/// The start of every send WQE (`mlx5_wqe_ctrl_seg`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ControlSegment {
    /// Index, opcode, queue pair and size.
    pub word: ControlWord,
    /// A checksum, used only under `MLX5_QP_SIGNATURE`.
    pub signature: u8,
    /// The DC stream; zero on RC.
    pub stream: [u8; 2],
    /// Fence, completion and event flags.
    pub flags: Flags,
    /// The immediate, or the key to invalidate.
    pub immediate: Be32,
}
assert_layout!(ControlSegment, 16, { word: 0, signature: 8, stream: 9, flags: 11, immediate: 12 });

/// Where a one-sided operation lands (`mlx5_wqe_raddr_seg`).
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct RemoteSegment {
    /// The address at the peer.
    pub address: Be64,
    /// The peer's remote key.
    pub key: Be32,
    /// Zero.
    pub reserved: Be32,
}
assert_layout!(RemoteSegment, 16, { address: 0, key: 8, reserved: 12 });

impl RemoteSegment {
    /// A segment from a key that is already in wire order.
    #[inline(always)]
    pub const fn new(address: u64, key: Be32) -> Self {
        Self { address: Be64::new(address), key, reserved: Be32::new(0) }
    }
}

/// An atomic's operands (`mlx5_wqe_atomic_seg`).
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct AtomicSegment {
    /// The value to swap in or to add.
    pub swap_or_add: Be64,
    /// The value to compare with; unused by fetch-and-add.
    pub compare: Be64,
}
assert_layout!(AtomicSegment, 16, { swap_or_add: 0, compare: 8 });

/// Where a datagram goes (`mlx5_wqe_av`). With the control segment it fills a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, align(16))]
pub struct AddressVector {
    /// The Q_Key of the queue pair that it is for.
    pub qkey: Be32,
    reserved_4: [u8; 4],
    /// That queue pair's number, under a bit which says that the whole vector is here.
    pub qpn: Be32,
    /// The static rate, above the service level.
    pub rate_and_level: u8,
    /// The low bits of the source LID.
    pub path_bits: u8,
    /// The peer's LID or, on RoCE v2, the UDP source port.
    pub lid: Be16,
    reserved_16: [u8; 4],
    /// The next hop's MAC address, on RoCE.
    pub mac: [u8; 6],
    /// The traffic class.
    pub traffic_class: u8,
    /// The hop limit.
    pub hop_limit: u8,
    /// Whether InfiniBand packets have a global header, the source GID's index, and the flow label.
    pub global: Be32,
    /// The peer's GID.
    pub gid: [u8; 16],
}
assert_layout!(AddressVector, 48, {
    qkey: 0, qpn: 8, rate_and_level: 12, path_bits: 13, lid: 14, mac: 20, traffic_class: 26,
    hop_limit: 27, global: 28, gid: 32,
});

impl AddressVector {
    /// The units that it adds to a WQE.
    pub const UNITS: usize = size_of::<Self>() / UNIT_BYTES;

    /// An address handle's vector, for one queue pair of its port (`qp.c`, `_set_datagram_seg`).
    pub const fn to(self, qpn: u32, qkey: u32) -> Self {
        const EXTENDED: u32 = 1 << 31;
        Self { qkey: Be32::new(qkey), qpn: Be32::new(qpn | EXTENDED), ..self }
    }
}

/// A pointer to local data (`mlx5_wqe_data_seg`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct DataSegment {
    /// The length. The device reads zero as 2 GiB (Linux `odp.c`, `pagefault_data_segments`), so
    /// the rings leave such segments out.
    pub byte_count: Be32,
    /// The local key.
    pub key: Be32,
    /// The local address.
    pub address: Be64,
}
assert_layout!(DataSegment, 16, { byte_count: 0, key: 4, address: 8 });

impl DataSegment {
    /// Ends a receive WQE that does not fill its stride (`MLX5_INVALID_LKEY`).
    pub const TERMINATOR: Self = Self::new(0, 0, Be32::new(0x100));

    /// A segment from a key that is already in wire order.
    #[inline(always)]
    pub const fn new(address: u64, len: u32, key: Be32) -> Self {
        Self { byte_count: Be32::new(len), key, address: Be64::new(address) }
    }

    /// Whether the segment holds no bytes.
    #[inline(always)]
    pub const fn is_empty(&self) -> bool {
        self.byte_count.get() == 0
    }
}

/// The word before inline data (`mlx5_wqe_inl_data_seg`).
#[bitfield(u32, repr = Be32, from = Be32::new, into = Be32::get, order = Msb)]
#[derive(PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct InlineHeader {
    /// Set; clear in a data segment's byte count (`MLX5_INLINE_SEG`).
    pub inline: bool,
    #[bits(21)]
    __: u32,
    /// The bytes that follow.
    #[bits(10)]
    pub byte_count: u16,
}
const_assert_eq!(size_of::<InlineHeader>(), 4);

impl InlineHeader {
    /// The header of `len` bytes, which fit in a WQE.
    #[inline(always)]
    pub(crate) const fn of(len: usize) -> Self {
        Self(Be32::new(1 << Self::INLINE_OFFSET | (len as u32) << Self::BYTE_COUNT_OFFSET))
    }
}

/// The start of a shared receive queue's WQE (`mlx5_wqe_srq_next_seg`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct LinkSegment {
    reserved_0: [u8; 2],
    /// The WQE that the device takes after this one.
    pub next: Be16,
    /// A checksum, used only under `MLX5_SRQ_SIGNATURE`.
    pub signature: u8,
    reserved_5: [u8; 11],
}
assert_layout!(LinkSegment, 16, { next: 2, signature: 4 });

/// Everything in an RC send WQE but its place in the ring and its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Header {
    /// What the WQE does.
    pub opcode: Opcode,
    /// Fence, completion and event flags.
    pub flags: Flags,
    /// The immediate; zero for opcodes without one.
    pub immediate: Be32,
    /// Written if the opcode [has one](Opcode::has_remote).
    pub remote: RemoteSegment,
    /// Written if the opcode [is atomic](Opcode::is_atomic).
    pub atomic: AtomicSegment,
}

impl Header {
    /// A header with every other field zero.
    #[inline(always)]
    pub const fn new(opcode: Opcode) -> Self {
        Self {
            opcode,
            flags: Flags::of(false, false, false),
            immediate: Be32::new(0),
            remote: RemoteSegment::new(0, Be32::new(0)),
            atomic: AtomicSegment { swap_or_add: Be64::new(0), compare: Be64::new(0) },
        }
    }
}
