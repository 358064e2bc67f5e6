//! The direct path's send queue: WQEs built in the mlx5 ring.
#![allow(unsafe_code)]

use crate::provider::BlueFlamePolicy;
use crate::work::{Data, Destination};
use alloc::rc::Rc;
use bluebell_mlx5::{Lap, Place, Register, SendRing, Wqe, WqeBuilder};
use core::cell::Cell;

/// The largest WQE that the fast path sends by BlueFlame: a half of every ConnectX so far.
pub(super) const FAST_UNITS: usize = 16;

pub(super) struct Mlx5Send {
    pub ring: SendRing,
    /// The lap that the gates were last worked out in, which they do not reach beyond.
    pub lap: Cell<Lap>,
    pub register: Rc<Register>,
    pub policy: BlueFlamePolicy,
}

impl Mlx5Send {
    /// Whether a lone WQE goes by BlueFlame (`qp.c`, `post_send_db`).
    #[inline]
    pub fn blueflames(&self, units: usize, inline: bool) -> bool {
        self.register.fits(units)
            && match self.policy {
                BlueFlamePolicy::Always => true,
                BlueFlamePolicy::InlineOnly => inline,
                BlueFlamePolicy::Never => false,
            }
    }

    /// # Safety
    ///
    /// The result is written to only if `position` is below an open gate.
    #[inline(always)]
    pub unsafe fn gated_place(&self, position: u64) -> Place<'_> {
        // SAFETY: positions only grow, and the gates end with the lap.
        unsafe { self.ring.place_in(&self.lap.get(), position) }
    }

    /// Rings in the only WQE that the device has not been told of, and says whether by BlueFlame.
    ///
    /// # Safety
    ///
    /// The WQE is this ring's newest, and names only memory that the device may use until it ends.
    #[inline]
    pub unsafe fn ring_alone(&self, wqe: Wqe<'_, true>, inline: bool) -> bool {
        let blueflame = self.blueflames(wqe.units(), inline);
        // SAFETY: the register is the queue pair's, and BlueFlame is used only if the WQE fits.
        unsafe {
            if blueflame {
                wqe.ring_blueflame(&self.register)
            } else {
                wqe.ring_plain(&self.register)
            }
        };
        blueflame
    }
}

/// Writes the rest of a WQE that has been begun.
///
/// # Safety
///
/// The data has passed its checks.
#[inline(always)]
pub(super) unsafe fn build<'ring, const WRAPS: bool>(
    mut builder: WqeBuilder<'ring, WRAPS>,
    to: Option<&Destination>,
    data: Data<'_>,
) -> Wqe<'ring, WRAPS> {
    if let Some(destination) = to {
        builder.address(&destination.vector);
    }
    match data {
        Data::Inline(bytes) => builder.inline(bytes),
        Data::One(span, _) if span.is_empty() => {}
        // SAFETY: a checked length that is not zero is not zero in the segment either.
        Data::One(_, segment) => unsafe {
            core::hint::assert_unchecked(!segment.is_empty());
            builder.pointer(segment);
        },
        Data::List(_) => data.segments().for_each(|segment| builder.pointer(segment)),
    }
    builder.finish()
}
