//! How a system call fails.

use std::io;

pub(super) use crate::Errno;

pub(super) type Result<T> = std::result::Result<T, Errno>;

pub(super) const EADDRINUSE: Errno = Errno(libc::EADDRINUSE);
pub(super) const EADDRNOTAVAIL: Errno = Errno(libc::EADDRNOTAVAIL);
pub(super) const EAGAIN: Errno = Errno(libc::EAGAIN);
pub(super) const EBADF: Errno = Errno(libc::EBADF);
pub(super) const EBUSY: Errno = Errno(libc::EBUSY);
pub(super) const EFAULT: Errno = Errno(libc::EFAULT);
pub(super) const EINVAL: Errno = Errno(libc::EINVAL);
pub(super) const EMFILE: Errno = Errno(libc::EMFILE);
pub(super) const ENETUNREACH: Errno = Errno(libc::ENETUNREACH);
pub(super) const ENODATA: Errno = Errno(libc::ENODATA);
pub(super) const ENODEV: Errno = Errno(libc::ENODEV);
pub(super) const ENOENT: Errno = Errno(libc::ENOENT);
pub(super) const ENOMEM: Errno = Errno(libc::ENOMEM);
pub(super) const ENOSPC: Errno = Errno(libc::ENOSPC);
pub(super) const ENOSYS: Errno = Errno(libc::ENOSYS);
pub(super) const ENOTTY: Errno = Errno(libc::ENOTTY);
pub(super) const EOPNOTSUPP: Errno = Errno(libc::EOPNOTSUPP);
pub(super) const EPERM: Errno = Errno(libc::EPERM);
pub(super) const EPROTONOSUPPORT: Errno = Errno(libc::EPROTONOSUPPORT);

impl From<io::Error> for Errno {
    fn from(error: io::Error) -> Self {
        Self(error.raw_os_error().unwrap_or(libc::EIO))
    }
}

impl From<rustix::io::Errno> for Errno {
    fn from(error: rustix::io::Errno) -> Self {
        Self(error.raw_os_error())
    }
}

/// Fails with `error` unless `condition` holds.
pub(super) fn require(condition: bool, error: Errno) -> Result<()> {
    if condition { Ok(()) } else { Err(error) }
}
