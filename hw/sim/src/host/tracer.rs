//! What it takes a debugger's rights to do to a program.
//!
//! Under Yama only a program's ancestors have those rights. The process that runs a shared network
//! is not one, so there it asks the `bluebell sim` that is.

use std::fmt::Debug;
use std::fs::{File, OpenOptions};
use std::io::IoSlice;
use std::os::fd::OwnedFd;

use libc::pid_t;

use super::errno::Result;
use super::os;

pub(super) trait Tracer: Debug + Sync {
    /// As much of `len` bytes as is mapped.
    fn read(&self, thread: pid_t, address: u64, len: usize) -> Vec<u8>;

    /// Whether all of `bytes` could be written.
    fn write(&self, thread: pid_t, address: u64, bytes: &[u8]) -> bool;

    fn open_memory(&self, thread: pid_t) -> Result<File>;

    fn copy_descriptor(&self, process: u32, fd: u32) -> Result<OwnedFd>;
}

/// This process, for its own descendants.
#[derive(Debug)]
pub(super) struct Ancestor;

impl Tracer for Ancestor {
    fn read(&self, thread: pid_t, address: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        let read = os::read_process(thread, address, &mut bytes);
        bytes.truncate(read);
        bytes
    }

    fn write(&self, thread: pid_t, address: u64, bytes: &[u8]) -> bool {
        os::write_process(thread, address, &[IoSlice::new(bytes)]) == bytes.len()
    }

    fn open_memory(&self, thread: pid_t) -> Result<File> {
        Ok(OpenOptions::new().read(true).write(true).open(format!("/proc/{thread}/mem"))?)
    }

    fn copy_descriptor(&self, process: u32, fd: u32) -> Result<OwnedFd> {
        Ok(os::copy_descriptor(process, fd)?)
    }
}
