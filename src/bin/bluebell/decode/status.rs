//! The statuses of a failed work completion: `enum ibv_wc_status`, which the kernel's equals.

use bluebell_mlx5::cqe::Syndrome;
use bluebell_mlx5::explain;

/// Any status but success.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Status(u8);

/// From status 1 on: the name in `verbs.h`, what `ibv_wc_status_str` gives, and the mlx5 syndrome.
const STATUSES: [(&str, &str, Option<Syndrome>); 23] = [
    ("LOC_LEN_ERR", "local length error", Some(Syndrome::LOCAL_LENGTH)),
    ("LOC_QP_OP_ERR", "local QP operation error", Some(Syndrome::LOCAL_OPERATION)),
    ("LOC_EEC_OP_ERR", "local EE context operation error", None),
    ("LOC_PROT_ERR", "local protection error", Some(Syndrome::LOCAL_PROTECTION)),
    ("WR_FLUSH_ERR", "work request flushed error", Some(Syndrome::FLUSHED)),
    ("MW_BIND_ERR", "memory management operation error", Some(Syndrome::WINDOW_BIND)),
    ("BAD_RESP_ERR", "bad response error", Some(Syndrome::BAD_RESPONSE)),
    ("LOC_ACCESS_ERR", "local access error", Some(Syndrome::LOCAL_ACCESS)),
    ("REM_INV_REQ_ERR", "remote invalid request error", Some(Syndrome::REMOTE_INVALID_REQUEST)),
    ("REM_ACCESS_ERR", "remote access error", Some(Syndrome::REMOTE_ACCESS)),
    ("REM_OP_ERR", "remote operation error", Some(Syndrome::REMOTE_OPERATION)),
    ("RETRY_EXC_ERR", "transport retry counter exceeded", Some(Syndrome::RETRIES_EXCEEDED)),
    ("RNR_RETRY_EXC_ERR", "RNR retry counter exceeded", Some(Syndrome::RNR_RETRIES_EXCEEDED)),
    ("LOC_RDD_VIOL_ERR", "local RDD violation error", None),
    ("REM_INV_RD_REQ_ERR", "remote invalid RD request", None),
    ("REM_ABORT_ERR", "aborted error", Some(Syndrome::REMOTE_ABORT)),
    ("INV_EECN_ERR", "invalid EE context number", None),
    ("INV_EEC_STATE_ERR", "invalid EE context state", None),
    ("FATAL_ERR", "fatal error", None),
    ("RESP_TIMEOUT_ERR", "response timeout error", None),
    ("GENERAL_ERR", "general error", None),
    ("TM_ERR", "TM error", None),
    ("TM_RNDV_INCOMPLETE", "TM software rendezvous", None),
];

impl Status {
    pub const FLUSHED: Self = Self(5);
    pub const GENERAL: Self = Self(21);
    pub const MAX: u32 = STATUSES.len() as u32;

    pub fn new(number: u32) -> Option<Self> {
        (1..=Self::MAX).contains(&number).then_some(Self(number as u8))
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (1..=Self::MAX).filter_map(Self::new)
    }

    /// As the drivers translate it (`cq.c`, `mlx5_handle_error_cqe`).
    pub fn of(syndrome: Syndrome) -> Self {
        Self::all().find(|status| status.row().2 == Some(syndrome)).unwrap_or(Self::GENERAL)
    }

    pub fn number(self) -> u8 {
        self.0
    }

    /// The enum's name, after `IBV_WC_`.
    pub fn name(self) -> &'static str {
        self.row().0
    }

    pub fn text(self) -> &'static str {
        self.row().1
    }

    pub fn causes(self) -> &'static str {
        match (self.row().2, self.0) {
            (Some(syndrome), _) => explain::causes(syndrome),
            (_, 19) => "The device or its driver has failed. The kernel's log should say how.",
            (_, 20) => {
                "A management datagram got no answer. Check the subnet manager and the path."
            }
            (_, 21) => {
                "The driver has no other status for what the device reported. The vendor's code and \
                 the kernel's log may say more."
            }
            (_, 22 | 23) => {
                "The card could not finish matching a tag, and left the rest to software."
            }
            _ => {
                "This status belongs to the reliable datagram transport, which verbs does not offer. \
                 The driver has reused it, or the program printed a completion that was never filled in."
            }
        }
    }

    fn row(self) -> &'static (&'static str, &'static str, Option<Syndrome>) {
        &STATUSES[usize::from(self.0) - 1]
    }
}
