//! The host and the card that programs find.

use crate::{Chaos, LinkLayer, Sabotage};

/// What [`run`](super::run) simulates. Start from the default and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Decides the card's choices. Programs run in real time, so it does not make a run repeat.
    pub seed: u64,
    /// The legal liberties that the card takes.
    pub chaos: Chaos,
    /// What the port speaks.
    pub link_layer: LinkLayer,
    /// Whether the card promises to place each message's bytes in order. By default it does on
    /// x86 only, where alone libibverbs passes the promise on (`ibv_query_qp_data_in_order`).
    pub places_in_order: bool,
    /// Whether the host can map registers write-combining. Without that there is no BlueFlame.
    pub write_combining: bool,
    /// The pages of doorbell registers that each context may allocate.
    pub uars: u32,
    /// Whether programs are held to their `RLIMIT_MEMLOCK`.
    pub limits_locked_memory: bool,
    /// Whether the kernel has `RDMA_VERBS_IOCTL`, or only the older `write()` commands.
    pub ioctl: bool,
    /// A promise that the card breaks, for one message in every so many.
    pub sabotage: Option<(Sabotage, u64)>,
}

impl Options {
    /// The most that [`uars`](Self::uars) can usefully be.
    pub const MAX_UARS: u32 = 512;
}

impl Default for Options {
    fn default() -> Self {
        Self {
            seed: 0,
            chaos: Chaos::empty(),
            link_layer: LinkLayer::InfiniBand,
            places_in_order: cfg!(target_arch = "x86_64"),
            write_combining: true,
            uars: Self::MAX_UARS,
            limits_locked_memory: true,
            ioctl: true,
            sabotage: None,
        }
    }
}
