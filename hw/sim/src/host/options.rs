//! How a host's kernel and cards behave, which its description leaves open.

use serde::{Deserialize, Serialize};

use crate::Sabotage;

/// What [`run`](super::run) simulates. Start from the default and set fields.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Options {
    /// Decides the card's choices. Programs run in real time, so it does not make a run repeat.
    /// With none, chaos picks one and prints it.
    pub seed: Option<u64>,
    /// Whether the cards take every legal liberty.
    pub chaos: bool,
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
    /// A promise that the cards break.
    pub sabotage: Option<Faulty>,
}

/// A promise that the cards break.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Faulty {
    /// How they break it.
    #[serde(with = "SerializedSabotage")]
    pub sabotage: Sabotage,
    /// They do so for one message in every so many.
    pub period: u64,
}

/// `bluebell` exports [`Sabotage`], so an implementation on it would be promised for good.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Sabotage")]
enum SerializedSabotage {
    Corrupt,
    Drop,
    Misorder,
}

impl Options {
    /// The most that [`uars`](Self::uars) can usefully be.
    pub const MAX_UARS: u32 = 512;
}

impl Default for Options {
    fn default() -> Self {
        Self {
            seed: None,
            chaos: false,
            places_in_order: cfg!(target_arch = "x86_64"),
            write_combining: true,
            uars: Self::MAX_UARS,
            limits_locked_memory: true,
            ioctl: true,
            sabotage: None,
        }
    }
}
