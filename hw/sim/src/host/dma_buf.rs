//! The dma-bufs that a context has registered. Each is really a file in memory.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::{Arc, Mutex};

use super::caller::MemoryFile;
use super::errno::{EFAULT, EINVAL, ENOMEM, Result, require};
use super::{lock, os};

/// By the card's address of each file's first byte.
#[derive(Debug, Default)]
pub(super) struct DmaBufs(Mutex<BTreeMap<u64, (u64, MemoryFile)>>);

/// Keeps a file within the card's reach, as an attachment keeps a dma-buf alive.
#[derive(Debug)]
pub(super) struct Attachment {
    /// Where the card finds the first registered byte.
    pub address: u64,
    start: u64,
    all: Arc<DmaBufs>,
}

impl DmaBufs {
    /// Puts the file behind the others, which start at `first`.
    pub(super) fn attach(
        self: &Arc<Self>,
        first: u64,
        file: File,
        offset: u64,
        len: u64,
    ) -> Result<Attachment> {
        let size = file.metadata()?.len();
        require(offset.checked_add(len).is_some_and(|end| end <= size), EINVAL)?;
        let mut all = lock(&self.0);
        let start = all.last_key_value().map_or(first, |(_, (end, _))| *end);
        let end = start.checked_add(size.next_multiple_of(os::page_size())).ok_or(ENOMEM)?;
        all.insert(start, (end, MemoryFile { file, process: None }));
        Ok(Attachment { address: start + offset, start, all: self.clone() })
    }

    pub(super) fn access(
        &self,
        address: u64,
        copy: impl FnOnce(&MemoryFile, u64) -> Result<()>,
    ) -> Result<()> {
        let all = lock(&self.0);
        let (start, (_, file)) = all.range(..=address).next_back().ok_or(EFAULT)?;
        // A file that has shrunk reads as the memory of a dead process would.
        copy(file, address - start).map_err(|_| EFAULT)
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        lock(&self.all.0).remove(&self.start);
    }
}
