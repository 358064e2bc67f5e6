//! Why posted work failed, in the same words on both data paths.

use bluebell_mlx5::cqe::{ErrorCqe, Syndrome};
use bluebell_mlx5::explain;
use bluebell_sys as sys;
use core::fmt;

/// What went wrong, as the InfiniBand specification classes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// A message was longer than its receive, or than the port allows.
    LocalLength,
    /// The device found the work itself invalid.
    LocalOperation,
    /// The work named local memory that its key does not cover.
    LocalProtection,
    /// The queue pair had already failed or been aborted. The work may or may not have taken effect.
    Flushed,
    /// The peer answered with something unexpected.
    BadResponse,
    /// A peer's WRITE with immediate named memory here that its key does not cover.
    LocalAccess,
    /// The peer refused the request: too long for its receive, or not allowed on its queue pair.
    RemoteInvalidRequest,
    /// The remote key does not cover the range or the operation.
    RemoteAccess,
    /// The peer could not finish the request, usually through a bad receive.
    RemoteOperation,
    /// The peer did not answer.
    RetriesExceeded,
    /// The peer had no receive posted.
    ReceiverNotReady,
    /// The peer aborted the operation.
    RemoteAbort,
    /// [`QueuePair::abort`](crate::QueuePair::abort) was called.
    Aborted,
    /// The device stopped the queue pair with no failed work here to blame, which is how a peer's
    /// invalid request looks from its target.
    Stopped,
    /// Anything else; the raw codes say what.
    Other,
}

/// Each cause with its mlx5 syndrome and its verbs status (`cq.c`, `mlx5_handle_error_cqe`).
const CODES: [(Cause, Syndrome, u32); 12] = [
    (Cause::LocalLength, Syndrome::LOCAL_LENGTH, sys::IBV_WC_LOC_LEN_ERR),
    (Cause::LocalOperation, Syndrome::LOCAL_OPERATION, sys::IBV_WC_LOC_QP_OP_ERR),
    (Cause::LocalProtection, Syndrome::LOCAL_PROTECTION, sys::IBV_WC_LOC_PROT_ERR),
    (Cause::Flushed, Syndrome::FLUSHED, sys::IBV_WC_WR_FLUSH_ERR),
    (Cause::BadResponse, Syndrome::BAD_RESPONSE, sys::IBV_WC_BAD_RESP_ERR),
    (Cause::LocalAccess, Syndrome::LOCAL_ACCESS, sys::IBV_WC_LOC_ACCESS_ERR),
    (Cause::RemoteInvalidRequest, Syndrome::REMOTE_INVALID_REQUEST, sys::IBV_WC_REM_INV_REQ_ERR),
    (Cause::RemoteAccess, Syndrome::REMOTE_ACCESS, sys::IBV_WC_REM_ACCESS_ERR),
    (Cause::RemoteOperation, Syndrome::REMOTE_OPERATION, sys::IBV_WC_REM_OP_ERR),
    (Cause::RetriesExceeded, Syndrome::RETRIES_EXCEEDED, sys::IBV_WC_RETRY_EXC_ERR),
    (Cause::ReceiverNotReady, Syndrome::RNR_RETRIES_EXCEEDED, sys::IBV_WC_RNR_RETRY_EXC_ERR),
    (Cause::RemoteAbort, Syndrome::REMOTE_ABORT, sys::IBV_WC_REM_ABORT_ERR),
];

/// Where a failure's codes came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Origin {
    Library,
    Cqe,
    Verbs,
}

/// Why posted work failed: its [`Cause`], and the device's raw codes for a bug report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    cause: Cause,
    origin: Origin,
    /// The syndrome or the verbs status.
    code: u8,
    hardware_syndrome: u8,
    vendor_syndrome: u32,
}

impl Failure {
    pub(crate) const fn new(cause: Cause) -> Self {
        Self { cause, origin: Origin::Library, code: 0, hardware_syndrome: 0, vendor_syndrome: 0 }
    }

    pub(crate) fn from_cqe(cqe: &ErrorCqe) -> Self {
        Self {
            cause: CODES
                .iter()
                .find(|codes| codes.1 == cqe.syndrome)
                .map_or(Cause::Other, |codes| codes.0),
            origin: Origin::Cqe,
            code: cqe.syndrome.0,
            hardware_syndrome: cqe.hardware_syndrome,
            vendor_syndrome: cqe.vendor_syndrome.into(),
        }
    }

    pub(crate) fn from_verbs(status: u32, vendor_error: u32) -> Self {
        Self {
            cause: CODES
                .iter()
                .find(|codes| codes.2 == status)
                .map_or(Cause::Other, |codes| codes.0),
            origin: Origin::Verbs,
            code: u8::try_from(status).unwrap_or(u8::MAX),
            hardware_syndrome: 0,
            vendor_syndrome: vendor_error,
        }
    }

    /// What went wrong.
    #[inline]
    pub fn cause(&self) -> Cause {
        self.cause
    }

    /// The CQE's syndrome, on the direct path.
    pub fn syndrome(&self) -> Option<u8> {
        (self.origin == Origin::Cqe).then_some(self.code)
    }

    /// The CQE's hardware syndrome, on the direct path.
    pub fn hardware_syndrome(&self) -> Option<u8> {
        (self.origin == Origin::Cqe).then_some(self.hardware_syndrome)
    }

    /// The `ibv_wc_status`, on the verbs path.
    pub fn verbs_status(&self) -> Option<u32> {
        (self.origin == Origin::Verbs).then_some(self.code.into())
    }

    /// The vendor's refinement of the cause, if the device reported the failure.
    pub fn vendor_syndrome(&self) -> Option<u32> {
        (self.origin != Origin::Library).then_some(self.vendor_syndrome)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let syndrome = CODES.iter().find(|codes| codes.0 == self.cause).map(|codes| codes.1);
        f.write_str(match self.cause {
            Cause::Aborted => "the queue pair was aborted",
            Cause::Stopped => "the device stopped the queue pair",
            _ => syndrome
                .or(self.syndrome().map(Syndrome))
                .and_then(Syndrome::name)
                .unwrap_or("unknown device error"),
        })?;
        let Self { code, vendor_syndrome: vendor, hardware_syndrome: hardware, .. } = *self;
        match self.origin {
            Origin::Library => {}
            Origin::Cqe => write!(
                f,
                " (syndrome {code:#04x}, vendor {vendor:#04x}, hardware {hardware:#04x})"
            )?,
            Origin::Verbs => write!(f, " (verbs status {code}, vendor {vendor:#04x})")?,
        }
        syndrome.map_or(Ok(()), |syndrome| write!(f, ": {}", explain::causes(syndrome)))
    }
}

impl core::error::Error for Failure {}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    #[test]
    fn each_code_is_given_only_if_the_device_reported_it() {
        let codes = |it: Failure| {
            (it.syndrome(), it.hardware_syndrome(), it.verbs_status(), it.vendor_syndrome())
        };
        let mut cqe = ErrorCqe::new_zeroed();
        (cqe.syndrome, cqe.hardware_syndrome, cqe.vendor_syndrome) = (Syndrome(0x13), 7, 0x88);
        assert_eq!(codes(Failure::from_cqe(&cqe)), (Some(0x13), Some(7), None, Some(0x88)));
        assert_eq!(codes(Failure::from_verbs(10, 0x88)), (None, None, Some(10), Some(0x88)));
        assert_eq!(codes(Failure::new(Cause::Aborted)), (None, None, None, None));
    }
}
