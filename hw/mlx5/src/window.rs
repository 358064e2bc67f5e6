//! The UMR WQEs that bind and invalidate a type 2 memory window (`qp.c`, `set_bind_wr`).
//!
//! Each is a control segment that names the window's present key, a [`UmrSegment`] and a
//! [`KeyContext`]. A bind ends with a block that starts with the region's [`DataSegment`].

use crate::wqe::{DataSegment, UNIT_BYTES};
use crate::{Be16, Be32, Be64, assert_layout};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

/// The size of a bind in units.
pub const BIND_UNITS: usize = 12;
/// The size of an invalidation in units.
pub const INVALIDATE_UNITS: usize = 8;

/// Which of a key's fields change, and on what conditions (`mlx5_wqe_umr_ctrl_seg`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct UmrSegment {
    /// `MLX5_WQE_UMR_CTRL_FLAG_*`.
    pub flags: u8,
    reserved_1: [u8; 3],
    /// The size of the entries that follow the context, in units.
    pub translation_units: Be16,
    /// Where among the key's entries they go.
    pub translation_offset: Be16,
    /// `MLX5_WQE_UMR_CTRL_MKEY_MASK_*`.
    pub mask: Be64,
    reserved_16: [u8; 32],
}
assert_layout!(UmrSegment, 48, { flags: 0, translation_units: 4, translation_offset: 6, mask: 8 });

impl UmrSegment {
    const CHECK_QPN: u8 = 1 << 3;
    const TRANSLATION_OFFSET: u8 = 1 << 4;
    const CHECK_FREE: u8 = 1 << 5;
    const INLINE: u8 = 1 << 7;

    const LEN: u64 = 1;
    const START: u64 = 1 << 6;
    const KEY: u64 = 1 << 13;
    const QPN: u64 = 1 << 14;
    const RIGHTS: u64 = 0xf << 18;
    const FREE: u64 = 1 << 29;

    fn new(check: u8, translation_units: u16, mask: u64) -> Self {
        Self {
            flags: Self::INLINE | Self::TRANSLATION_OFFSET | check,
            translation_units: Be16::new(translation_units),
            mask: Be64::new(Self::KEY | Self::QPN | Self::FREE | mask),
            ..Self::new_zeroed()
        }
    }
}

/// The new values of those fields (`mlx5_wqe_mkey_context_seg`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct KeyContext {
    /// [`Self::FREE`] or zero.
    pub free: u8,
    reserved_1: u8,
    /// Any of [`Self::REMOTE_READ`], [`Self::REMOTE_WRITE`] and [`Self::ATOMIC`].
    pub rights: u8,
    reserved_3: u8,
    /// The queue pair's number, above the key's low byte.
    pub qpn_and_key: Be32,
    reserved_8: [u8; 8],
    /// The address of the window's first byte.
    pub start: Be64,
    /// The window's length.
    pub len: Be64,
    reserved_32: [u8; 32],
}
assert_layout!(KeyContext, 64, { free: 0, rights: 2, qpn_and_key: 4, start: 16, len: 24 });

impl KeyContext {
    /// The key opens nothing.
    pub const FREE: u8 = 1 << 6;
    /// A peer may READ.
    pub const REMOTE_READ: u8 = 1 << 4;
    /// A peer may WRITE.
    pub const REMOTE_WRITE: u8 = 1 << 5;
    /// A peer may use atomics.
    pub const ATOMIC: u8 = 1 << 6;
}

/// What to do to a window. The WQE after it needs a [small fence](crate::wqe::Fence::SMALL).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// Opens part of a region to the peer of the posting queue pair. The window must be free.
    Bind {
        /// The low byte of its next key. The rest of a window's key never changes.
        variant: u8,
        /// The memory, under its region's local key. It is not empty.
        memory: DataSegment,
        /// [`KeyContext::rights`].
        rights: u8,
    },
    /// Frees a window that the posting queue pair bound.
    Invalidate,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Body {
    umr: UmrSegment,
    context: KeyContext,
    entries: [DataSegment; 4],
}

impl Change {
    /// The size of its WQE in units.
    pub const fn units(&self) -> usize {
        match self {
            Self::Bind { .. } => BIND_UNITS,
            Self::Invalidate => INVALIDATE_UNITS,
        }
    }

    /// The units after the control segment.
    pub(crate) fn body(&self, qpn: u32) -> impl Iterator<Item = [u8; UNIT_BYTES]> {
        use UmrSegment as U;
        let mut body = Body::new_zeroed();
        let context = &mut body.context;
        match *self {
            Self::Bind { variant, memory, rights } => {
                body.umr = U::new(U::CHECK_FREE, 4, U::LEN | U::START | U::RIGHTS);
                (context.rights, context.start) = (rights, memory.address);
                context.qpn_and_key = Be32::new(qpn << 8 | u32::from(variant));
                context.len = Be64::new(memory.byte_count.get().into());
                body.entries[0] = memory;
            }
            Self::Invalidate => {
                body.umr = U::new(U::CHECK_QPN, 0, 0);
                (context.free, context.qpn_and_key) = (KeyContext::FREE, Be32::new(!0xff));
            }
        }
        let units: [[u8; UNIT_BYTES]; BIND_UNITS - 1] = zerocopy::transmute!(body);
        units.into_iter().take(self.units() - 1)
    }
}
