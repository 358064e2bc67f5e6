//! The program that waits for our answer: its memory, its descriptors and its limits.

use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::errno::{EFAULT, Result};

/// Identifies an open file across processes, whatever descriptor number each knows it by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FileId(u64, u64);

impl FileId {
    pub(super) fn of(metadata: &Metadata) -> Self {
        Self(metadata.dev(), metadata.ino())
    }
}

/// A program's memory as a file, in which an address is an offset.
#[derive(Debug)]
pub(super) struct MemoryFile {
    pub file: File,
    /// The process that has the same memory for as long as the file is not empty, if there is one.
    pub process: Option<u32>,
}

/// All that a command can learn of its caller, or do to it.
pub(super) trait Program {
    fn read_bytes(&self, address: u64, len: usize) -> Result<Vec<u8>>;

    fn write(&self, address: u64, bytes: &[u8]) -> Result<()>;

    fn open_memory(&self) -> Result<MemoryFile>;

    /// The file behind one of its descriptors.
    fn file(&self, fd: i64) -> Result<FileId>;

    /// Opens that file afresh, to read and write.
    fn reopen(&self, fd: i32) -> Result<File>;

    /// Gives it a copy of `fd` that closes on exec, and returns its number.
    fn give(&self, fd: BorrowedFd<'_>) -> Result<u32>;

    /// Checks that a range is mapped as Linux's `pin_user_pages` needs it to be.
    fn check_mapped(&self, range: Range<u64>, writable: bool) -> Result<()>;

    /// The id of its process.
    fn process(&self) -> Result<u32>;

    /// How many bytes its process may lock, if it is limited.
    fn lock_limit(&self) -> Result<Option<u64>>;
}

pub(super) type Caller<'a> = dyn Program + 'a;

impl Caller<'_> {
    pub(super) fn read<T: FromBytes>(&self, address: u64) -> Result<T> {
        T::read_from_bytes(&self.read_bytes(address, size_of::<T>())?).map_err(|_| EFAULT)
    }

    /// A place for a response. It is tried now, so that a bad one fails before anything is made.
    pub(super) fn output(&self, address: u64, len: usize) -> Result<Output<'_>> {
        if len > 0 {
            self.write(address, &self.read_bytes(address, len)?)?;
        }
        Ok(Output { caller: self, address, len })
    }
}

/// A buffer that the caller has offered for a response.
#[derive(Clone, Copy)]
pub(super) struct Output<'a> {
    caller: &'a Caller<'a>,
    address: u64,
    pub len: usize,
}

impl Output<'_> {
    /// Fills the buffer: an older caller gets the start of `value`, a newer one zeroes after it.
    pub(super) fn set<T: IntoBytes + Immutable + ?Sized>(&self, value: &T) -> Result<()> {
        if self.len == 0 {
            return Ok(());
        }
        let mut bytes = value.as_bytes().to_vec();
        bytes.resize(self.len, 0);
        self.caller.write(self.address, &bytes)
    }

    /// How much of a `T` fits, for its `response_length` field.
    pub(super) fn response_length<T>(&self) -> u32 {
        self.len.min(size_of::<T>()) as u32
    }
}
