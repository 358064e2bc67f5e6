//! A program that exists only as a file of memory, so that a command may name any address.

use std::cell::RefCell;
use std::fs::File;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;

use crate::host::caller::{FileId, MemoryFile, Program};
use crate::host::errno::{EBADF, EFAULT, EMFILE, Result, require};
use crate::host::os;

/// What is mapped. It is whole pages on any processor.
pub(super) const MAPPED: Range<u64> = 0x1_0000..0x4_0000;
const WRITABLE: Range<u64> = MAPPED.start..0x3_0000;
const DESCRIPTORS: usize = 8;

pub(super) struct Puppet {
    memory: File,
    descriptors: RefCell<Vec<File>>,
}

impl Puppet {
    pub(super) fn new() -> Self {
        let memory = os::fixed_size_memory_file(MAPPED.end).unwrap();
        Self { memory, descriptors: RefCell::default() }
    }

    /// Whether nothing has written where the program itself cannot.
    pub(super) fn is_intact(&self) -> bool {
        let (mut bytes, zeros) = (vec![0; MAPPED.start as usize], vec![0; MAPPED.start as usize]);
        [0, WRITABLE.end].into_iter().all(|start| {
            self.memory.read_exact_at(&mut bytes, start).unwrap();
            bytes == zeros
        })
    }
}

impl Program for Puppet {
    fn read_bytes(&self, address: u64, len: usize) -> Result<Vec<u8>> {
        self.check_mapped(address..address.saturating_add(len as u64), false)?;
        let mut bytes = vec![0; len];
        self.memory.read_exact_at(&mut bytes, address)?;
        Ok(bytes)
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        self.check_mapped(address..address.saturating_add(bytes.len() as u64), true)?;
        Ok(self.memory.write_all_at(bytes, address)?)
    }

    fn open_memory(&self) -> Result<MemoryFile> {
        Ok(MemoryFile { file: self.memory.try_clone()?, process: None })
    }

    fn file(&self, fd: i64) -> Result<FileId> {
        Ok(FileId::of(&self.descriptors.borrow().get(fd as usize).ok_or(EBADF)?.metadata()?))
    }

    fn reopen(&self, fd: i32) -> Result<File> {
        Ok(self.descriptors.borrow().get(fd as usize).ok_or(EBADF)?.try_clone()?)
    }

    fn give(&self, fd: BorrowedFd<'_>) -> Result<u32> {
        let mut descriptors = self.descriptors.borrow_mut();
        require(descriptors.len() < DESCRIPTORS, EMFILE)?;
        descriptors.push(fd.try_clone_to_owned()?.into());
        Ok(descriptors.len() as u32 - 1)
    }

    fn check_mapped(&self, range: Range<u64>, writable: bool) -> Result<()> {
        let allowed = if writable { WRITABLE } else { MAPPED };
        require(allowed.start <= range.start && range.end <= allowed.end, EFAULT)
    }

    fn process(&self) -> Result<u32> {
        Ok(1)
    }

    fn lock_limit(&self) -> Result<Option<u64>> {
        Ok(Some(1 << 20))
    }
}
