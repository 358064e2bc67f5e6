//! A real program's thread, paused in a system call and reached through `/proc`.

use std::fs::{self, File};
use std::ops::Range;
use std::os::fd::{BorrowedFd, OwnedFd};

use super::caller::{FileId, MemoryFile, Program};
use super::errno::{EBADF, EFAULT, EINVAL, EMFILE, Result, require};
use super::seccomp::{Call, Listener};
use super::tracer::Tracer;
use super::{mappings, os};

/// The bit of `CAP_IPC_LOCK` in a capability set.
const MAY_LOCK_MEMORY: u64 = 1 << 14;

#[derive(Clone, Copy, Debug)]
pub(super) struct Paused<'a> {
    pub listener: &'a Listener,
    pub tracer: &'a dyn Tracer,
    pub call: &'a Call,
}

impl Paused<'_> {
    /// One of the caller's files under `/proc`.
    fn proc_path(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.call.thread)
    }

    fn proc_text(&self, name: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(self.proc_path(name))?).into_owned())
    }

    /// As much of `len` bytes as is mapped.
    pub(super) fn read_up_to(&self, address: u64, len: usize) -> Vec<u8> {
        if len == 0 { Vec::new() } else { self.tracer.read(self.call.thread, address, len) }
    }

    /// A copy of one of its descriptors.
    pub(super) fn copy(&self, fd: u32) -> Result<OwnedFd> {
        self.tracer.copy_descriptor(self.process()?, fd)
    }

    /// Whether a signal waits for this thread to come out of its call.
    pub(super) fn has_signal(&self) -> bool {
        let set = |status: &str, label| {
            value_after(status, label)
                .and_then(|set| u64::from_str_radix(set, 16).ok())
                .unwrap_or(0)
        };
        let (Ok(status), Ok(process)) = (self.proc_text("status"), self.process()) else {
            return false;
        };
        // Linux gives a signal for the whole process to its first thread, unless that blocks it.
        let first = fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
        let ours =
            if process == self.call.thread as u32 { u64::MAX } else { set(&first, "SigBlk:") };
        (set(&status, "SigPnd:") | set(&status, "ShdPnd:") & ours) & !set(&status, "SigBlk:") != 0
    }

    /// Gives the caller a copy of `fd` under the highest free number in `range`, which is the
    /// last that its other threads would come to.
    pub(super) fn give_within(
        &self,
        fd: BorrowedFd<'_>,
        range: Range<u32>,
        close_on_exec: bool,
    ) -> Result<u32> {
        let free = range
            .rev()
            .find(|number| fs::symlink_metadata(self.proc_path(&format!("fd/{number}"))).is_err());
        let given = self.listener.give(self.call, fd, Some(free.ok_or(EMFILE)?), close_on_exec);
        // The caller has lowered its limit below the range.
        given.map_err(|error| if error == EBADF { EMFILE } else { error })
    }
}

impl Program for Paused<'_> {
    fn read_bytes(&self, address: u64, len: usize) -> Result<Vec<u8>> {
        Some(self.read_up_to(address, len)).filter(|bytes| bytes.len() == len).ok_or(EFAULT)
    }

    fn open_memory(&self) -> Result<MemoryFile> {
        let file = self.tracer.open_memory(self.call.thread)?;
        let process = Some(self.process()?);
        require(self.listener.is_waiting(self.call), EFAULT)?;
        Ok(MemoryFile { file, process })
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        require(self.listener.is_waiting(self.call), EFAULT)?;
        require(self.tracer.write(self.call.thread, address, bytes), EFAULT)
    }

    fn file(&self, fd: i64) -> Result<FileId> {
        let metadata = fs::metadata(self.proc_path(&format!("fd/{fd}"))).map_err(|_| EBADF)?;
        Ok(FileId::of(&metadata))
    }

    fn reopen(&self, fd: i32) -> Result<File> {
        let theirs = self.copy(fd as u32).map_err(|_| EBADF)?;
        // Only a file in memory has seals. Opening anything else again could have effects.
        rustix::fs::fcntl_get_seals(&theirs).map_err(|_| EINVAL)?;
        Ok(File::options().read(true).write(true).open(os::path_of(&theirs))?)
    }

    fn give(&self, fd: BorrowedFd<'_>) -> Result<u32> {
        self.listener.give(self.call, fd, None, true)
    }

    fn check_mapped(&self, range: Range<u64>, writable: bool) -> Result<()> {
        require(mappings::allow(File::open(self.proc_path("maps"))?, range, writable)?, EFAULT)
    }

    fn process(&self) -> Result<u32> {
        value_after(&self.proc_text("status")?, "Tgid:")
            .and_then(|id| id.parse().ok())
            .ok_or(EFAULT)
    }

    fn lock_limit(&self) -> Result<Option<u64>> {
        let (status, limits) = (self.proc_text("status")?, self.proc_text("limits")?);
        let capabilities =
            value_after(&status, "CapEff:").and_then(|set| u64::from_str_radix(set, 16).ok());
        let exempt = capabilities.is_some_and(|set| set & MAY_LOCK_MEMORY != 0);
        let limit = value_after(&limits, "Max locked memory").and_then(|soft| soft.parse().ok());
        Ok(limit.filter(|_| !exempt))
    }
}

fn value_after<'a>(text: &'a str, label: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()
}
