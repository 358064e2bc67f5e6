//! The results of commands, as the kernel would give them.

use std::io;

/// A positive Linux error number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", io::Error::from_raw_os_error(self.0))]
pub struct Errno(pub i32);

impl Errno {
    /// Another object still uses this one.
    pub const BUSY: Self = Self(libc::EBUSY);
    /// The memory is not mapped, or not with the rights needed.
    pub const FAULT: Self = Self(libc::EFAULT);
    /// An argument is out of range, or names nothing in this context.
    pub const INVALID: Self = Self(libc::EINVAL);
    /// The context is closed.
    pub const IO: Self = Self(libc::EIO);
    /// The GID table has a hole there.
    pub const NO_DATA: Self = Self(libc::ENODATA);
    /// The address belongs to another network namespace.
    pub const NO_DEVICE: Self = Self(libc::ENODEV);
    /// The locked-memory limit, or one of the card's tables, is used up.
    pub const NO_MEMORY: Self = Self(libc::ENOMEM);
    /// The simulator does not model this.
    pub const NOT_SUPPORTED: Self = Self(libc::EOPNOTSUPP);
    /// Nothing answers at that RoCE address.
    pub const TIMED_OUT: Self = Self(libc::ETIMEDOUT);
}
