//! Why a snapshot was not read.

use thiserror::Error;

use crate::PostError;
use crate::connect::Disconnected;

/// Why a snapshot was not read. After the first two, reading again may succeed.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
pub enum SnapshotError {
    /// Every READ met an update.
    #[error("the value was being replaced during each of {attempts} reads")]
    Busy {
        /// How many READs were made.
        attempts: u32,
    },
    /// The deadline passed.
    #[error("the deadline passed")]
    TimedOut,
    /// The queue pair refused the READ.
    #[error(transparent)]
    Refused(PostError),
    /// The connection has ended.
    #[error(transparent)]
    Disconnected(#[from] Disconnected),
}
