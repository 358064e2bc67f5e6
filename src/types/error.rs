//! The errors of setting up and of posting. Work that was posted and failed has a [`Failure`].

use crate::{DataPath, Failure};
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::net::IpAddr;

/// Why a device, or something on it, could not be set up.
///
/// The smaller errors of the data path convert into it, for callers that want one type behind `?`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// libibverbs is not installed, or is too old.
    #[error(
        "cannot load rdma-core ({detail}); install it with `apt install libibverbs1 ibverbs-providers` \
         or `dnf install libibverbs`"
    )]
    #[non_exhaustive]
    NoLibrary {
        /// What the loader said.
        detail: String,
    },
    /// The host has no RDMA device.
    #[error(
        "no RDMA device found; install rdma-core's providers (`apt install ibverbs-providers`) and load the \
         card's driver, add Soft-RoCE with `rdma link add rxe0 type rxe netdev NETDEV`, or run under \
         `bluebell sim --`"
    )]
    NoDevice,
    /// The host has devices, but none of this name.
    #[error("no RDMA device is named {name:?}; this host has {}", available.join(", "))]
    #[non_exhaustive]
    NoSuchDevice {
        /// The name asked for.
        name: String,
        /// The names that the host has.
        available: Vec<String>,
    },
    /// The host has devices, but none can connect, or none is what was asked for.
    #[error("no usable RDMA device{}", PassedOver(setting.as_deref(), passed_over))]
    #[non_exhaustive]
    NoUsableDevice {
        /// The environment variable and its value, if that had a say.
        setting: Option<String>,
        /// Each device's name, and why it was passed over.
        passed_over: Vec<(String, String)>,
    },
    /// The data path that the caller insisted on is not possible.
    #[error("the {wanted} path is not available: {reason}")]
    #[non_exhaustive]
    PathUnavailable {
        /// The path asked for.
        wanted: DataPath,
        /// What rules it out.
        reason: String,
    },
    /// An environment variable is malformed, or asks libmlx5 for what bluebell cannot follow.
    #[error("the environment variable {variable} {problem}")]
    #[non_exhaustive]
    Environment {
        /// Its name.
        variable: &'static str,
        /// What is wrong, and the remedy.
        problem: &'static str,
    },
    /// The kernel refused to pin more memory.
    #[error(
        "{call} could not pin {bytes} more bytes: this process may lock {limit} bytes in all; raise that with \
         `ulimit -l`, LimitMEMLOCK= in a systemd unit or `--ulimit memlock=` in Docker"
    )]
    #[non_exhaustive]
    LockedMemory {
        /// The call that failed.
        call: &'static str,
        /// About how much it asked for.
        bytes: usize,
        /// The limit in force, `RLIMIT_MEMLOCK`.
        limit: u64,
    },
    /// The host has too few huge pages.
    #[error(
        "too few 2 MiB huge pages are free for {bytes} bytes; reserve {} more in \
         /sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages",
        bytes.div_ceil(2 << 20)
    )]
    #[non_exhaustive]
    NoHugePages {
        /// The size asked for.
        bytes: usize,
    },
    /// librdmacm is not installed, or the kernel's connection manager is not there.
    #[error("librdmacm cannot be used: {detail}; {remedy}")]
    #[non_exhaustive]
    NoConnectionManager {
        /// What is missing.
        detail: String,
        /// What to do about it.
        remedy: &'static str,
    },
    /// The connection manager found no way to an address.
    #[error(
        "no RDMA route to {address} ({}); check it with `ip route get`, that this route's interface \
         belongs to an RDMA device, and that the peer is up",
        Unresolved(*errno)
    )]
    #[non_exhaustive]
    NoRoute {
        /// The address.
        address: IpAddr,
        /// The kernel's `errno`.
        errno: i32,
    },
    /// An address belongs to another device, or another port, than the one in use.
    #[error(
        "{address} is reached through {resolved}, and not through {device}; open the device with \
         `connect::cm::device_for`"
    )]
    #[non_exhaustive]
    OtherDevice {
        /// The address.
        address: IpAddr,
        /// The device that the connection manager chose for it.
        resolved: String,
        /// The device in use.
        device: String,
    },
    /// The device has no clock with which to stamp completions.
    #[error(
        "{device} has no hardware timestamps; leave out `timestamps`, and read `Worker::now` instead"
    )]
    #[non_exhaustive]
    NoTimestamps {
        /// The device's name.
        device: String,
    },
    /// The device, its driver or rdma-core cannot register a dma-buf.
    #[error(
        "{device} cannot register a dma-buf; that needs rdma-core 34, Linux 5.12 with on-demand paging, and \
         a card such as a ConnectX"
    )]
    #[non_exhaustive]
    NoDeviceMemory {
        /// The device's name.
        device: String,
    },
    /// The part of a dma-buf that was to be registered does not start a page.
    #[error(
        "offset {offset} of the dma-buf is not a multiple of the page size, {page}; register from the \
         page's start, and slice the span"
    )]
    #[non_exhaustive]
    MisalignedDeviceMemory {
        /// The offset asked for.
        offset: u64,
        /// The host's page size.
        page: usize,
    },
    /// A call into rdma-core or the kernel failed.
    #[error("{call} failed: {}", Errno::of(call, *errno))]
    #[non_exhaustive]
    Call {
        /// The call.
        call: &'static str,
        /// Its `errno`, or zero if it set none.
        errno: i32,
    },
    /// A size or count is outside what the device or the library allows.
    #[error("{field} is {requested}, but must be from {min} to {max}")]
    #[non_exhaustive]
    OutOfRange {
        /// The option or argument.
        field: &'static str,
        /// The value asked for.
        requested: u64,
        /// The smallest value allowed.
        min: u64,
        /// The largest value allowed.
        max: u64,
    },
    /// An option or argument does not go with the others.
    #[error("{field} {problem}")]
    #[non_exhaustive]
    Invalid {
        /// The option or argument.
        field: &'static str,
        /// What is wrong with it.
        problem: &'static str,
    },
    /// A shared completion queue cannot cover one more queue, which could then overrun it.
    #[error(
        "the completion queue has room for {available} more entries, but {needed} are needed; make it larger"
    )]
    #[non_exhaustive]
    CompletionQueueFull {
        /// The entries that the new queue can cause.
        needed: usize,
        /// The entries not yet promised to another.
        available: usize,
    },
    /// No port, GID or path was found for a queue pair.
    #[error(transparent)]
    Route(#[from] super::RouteError),
    /// Work was refused.
    #[error(transparent)]
    Refused(#[from] PostError),
    /// Work failed.
    #[error(transparent)]
    Failed(#[from] Failure),
}

impl Error {
    /// The error of a call that pins `bytes`, which reports a full `limit` as a lack of memory.
    pub(crate) fn pinning(
        call: &'static str,
        errno: i32,
        bytes: usize,
        limit: Option<u64>,
    ) -> Self {
        match (errno, limit) {
            // Linux `ib_umem_get` answers EPERM when the limit is zero.
            (libc::ENOMEM, Some(limit)) | (libc::EPERM, Some(limit @ 0)) => {
                Self::LockedMemory { call, bytes, limit }
            }
            _ => Self::Call { call, errno },
        }
    }

    /// `Ok` if `requested` lies in `allowed`.
    pub(crate) fn check_range(
        field: &'static str,
        requested: usize,
        allowed: core::ops::RangeInclusive<usize>,
    ) -> Result<(), Self> {
        if allowed.contains(&requested) {
            return Ok(());
        }
        let (min, max) = (*allowed.start() as u64, *allowed.end() as u64);
        Err(Self::OutOfRange { field, requested: requested as u64, min, max })
    }
}

struct PassedOver<'a>(Option<&'a str>, &'a [(String, String)]);

impl fmt::Display for PassedOver<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|setting| write!(f, " with {setting}"))?;
        self.1.iter().try_for_each(|(device, reason)| write!(f, "\n  {device}: {reason}"))
    }
}

/// Why the connection manager could not resolve an address.
struct Unresolved(i32);

impl fmt::Display for Unresolved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            libc::ENODEV | libc::EADDRNOTAVAIL => f.write_str("no RDMA device leads there"),
            libc::ENETUNREACH => f.write_str("the network is unreachable"),
            libc::ETIMEDOUT | libc::EHOSTUNREACH => f.write_str("nobody answers for it"),
            errno => write!(f, "errno {errno}"),
        }
    }
}

/// An `errno` with its usual cause, and the remedy where there is one.
enum Errno {
    Verbs(i32),
    /// Of a plain system call, in which the device has no part.
    Kernel(i32),
}

impl Errno {
    fn of(call: &str, errno: i32) -> Self {
        let is_verbs = call.starts_with("ibv_") || call.starts_with("mlx5dv_");
        if is_verbs { Self::Verbs(errno) } else { Self::Kernel(errno) }
    }
}

impl fmt::Display for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Verbs(errno) | Self::Kernel(errno)) = *self;
        let is_kernel = matches!(self, Self::Kernel(_));
        let text = match errno {
            0 => return f.write_str("no reason was given"),
            libc::EMFILE | libc::ENFILE => "too many open files; raise `ulimit -n`",
            libc::EPERM | libc::EACCES | libc::ENOSYS if is_kernel => {
                "the kernel lacks or forbids the call; in a container, check its seccomp profile"
            }
            libc::ENOMEM | libc::EAGAIN | libc::ENOSPC if is_kernel => {
                "the host is out of resources"
            }
            _ if is_kernel => return write!(f, "errno {errno}"),
            libc::EPERM | libc::EACCES => {
                "permission denied; check the rights on /dev/infiniband/uverbs*"
            }
            libc::ENOENT | libc::ENODEV => {
                "no such device; check that /dev/infiniband is present, and the rights on its files"
            }
            libc::EIO => "the device failed or was removed; see the kernel's log",
            libc::ENOMEM | libc::EAGAIN | libc::ENOSPC => {
                "the host or the device is out of resources"
            }
            libc::EFAULT => "the memory is not mapped, or not writable",
            libc::EBUSY => "the object is still in use",
            libc::EINVAL => "the device rejected an argument",
            libc::EOPNOTSUPP | libc::ENOSYS | libc::EPROTONOSUPPORT => {
                "the device or its driver does not support it"
            }
            libc::ETIMEDOUT | libc::ENETUNREACH | libc::EHOSTUNREACH => {
                "the peer's address did not resolve; check the route to it and the choice of GID"
            }
            _ => return write!(f, "errno {errno}"),
        };
        write!(f, "{text} (errno {errno})")
    }
}

/// Why work was refused, or a range could not be formed. Nothing has reached the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PostError {
    /// The queue has no room until earlier work completes and is polled.
    #[error("the queue is full; poll it and try again")]
    Full,
    /// The queue pair has not been connected.
    #[error("the queue pair is not connected")]
    NotConnected,
    /// The queue pair has failed or was aborted; [`QueuePair::failure`](crate::QueuePair::failure)
    /// has the cause.
    #[error("the queue pair has failed")]
    Failed,
    /// More inline data than [`QueueLimits::max_inline`](crate::QueueLimits::max_inline).
    #[error("the inline data is longer than the queue pair's max_inline")]
    InlineTooLong,
    /// A longer list than [`QueueLimits::max_segments`](crate::QueueLimits::max_segments).
    #[error("the list has more segments than the queue's max_segments")]
    TooManySegments,
    /// A length, or a sum of lengths, above [`QueueLimits::max_message`](crate::QueueLimits::max_message).
    #[error("the message is longer than the port's max_message, which is below 2 GiB")]
    MessageTooLong,
    /// A range that is not inside its region, span or buffer.
    #[error("the range is outside its region")]
    OutOfBounds,
    /// More data than the remote span holds.
    #[error("the data is longer than the remote span")]
    OutOfRemoteBounds,
    /// An atomic whose remote word is not 8-aligned.
    #[error("an atomic's remote address must be a multiple of 8")]
    MisalignedAtomic,
    /// An atomic whose result would not go to exactly eight bytes in one piece.
    #[error("an atomic's local target must be one piece of 8 bytes")]
    AtomicLength,
    /// An atomic or a window on a device that has none, or a READ or atomic on a route that allows none.
    #[error("the device or the route does not support this operation")]
    Unsupported,
    /// Memory that was registered in another domain than the queue's.
    #[error("the memory belongs to another domain")]
    WrongDomain,
    /// A window, or a datagram's destination, that another queue pair made.
    #[error("the window or the destination belongs to another queue pair")]
    WrongQueuePair,
    /// A bind of a window that is bound, or whose invalidation has not completed.
    #[error("the window is not free; invalidate it, and wait for that to complete")]
    WindowBusy,
    /// An invalidation of a window that is not bound.
    #[error("the window is not bound")]
    WindowNotBound,
    /// A bind of no bytes, or of 2 GiB or more.
    #[error("a window must open at least one byte, and less than 2 GiB")]
    WindowLength,
    /// The verbs provider refused work that the library had found valid.
    #[error("the provider refused the work: {}", Errno::Verbs(*.0))]
    Provider(i32),
    /// A datagram that does not fit in one packet.
    #[error("the datagram is longer than the port's MTU; split it, or send it over a connection")]
    DatagramTooLong,
}

/// A refusal, with what the caller had given up handed back.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct Rejected<P, E = PostError> {
    /// Why.
    pub error: E,
    /// The work's [`Buffer`](crate::Buffer) if it had one, or the memory that was to be registered.
    pub payload: P,
}

impl<P> From<Rejected<P>> for PostError {
    #[inline]
    fn from(rejected: Rejected<P>) -> Self {
        rejected.error
    }
}

impl<P, E: Into<Error>> From<Rejected<P, E>> for Error {
    fn from(rejected: Rejected<P, E>) -> Self {
        rejected.error.into()
    }
}

#[cfg(test)]
mod tests {
    use alloc::string::ToString;

    use super::*;

    #[test]
    fn only_a_verbs_call_is_blamed_on_the_device() {
        let text = |call, errno| Error::Call { call, errno }.to_string();
        assert!(text("ibv_open_device", libc::EPERM).contains("/dev/infiniband"));
        assert!(text("mlx5dv_create_qp", libc::EINVAL).contains("the device rejected"));
        assert!(text("mbind", libc::EPERM).contains("seccomp"));
        for errno in 1..=libc::EHWPOISON {
            let text = text("mbind", errno);
            assert!(!text.contains("dev") && !text.contains("peer"), "{text}");
        }
    }
}
