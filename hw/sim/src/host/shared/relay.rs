//! A [`Tracer`] in another process: a member does to its programs what the server asks.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use libc::pid_t;
use serde::{Deserialize, Serialize};

use crate::host::errno::{EFAULT, EMFILE, Errno, Result, require};
use crate::host::tracer::{Ancestor, Tracer};
use crate::host::{channel, lock, os};

#[derive(Serialize, Deserialize)]
enum Errand {
    Read { thread: pid_t, address: u64, len: usize },
    Write { thread: pid_t, address: u64, bytes: Vec<u8> },
    OpenMemory { thread: pid_t },
    CopyDescriptor { process: u32, fd: u32 },
}

/// The bytes that were read, if any, or an errno.
type Outcome = std::result::Result<Vec<u8>, i32>;

/// The server's end. It tries to read and write for itself first, which is several times faster.
#[derive(Debug)]
pub(super) struct Relay(pub Mutex<UnixStream>);

impl Relay {
    fn send(&self, errand: &Errand) -> Result<(Vec<u8>, Vec<OwnedFd>)> {
        let socket = lock(&self.0);
        channel::send(&socket, errand, &[])?;
        let (outcome, fds) = channel::receive::<Outcome>(&socket)?;
        Ok((outcome.map_err(Errno)?, fds))
    }

    fn fetch_descriptor(&self, errand: &Errand) -> Result<OwnedFd> {
        self.send(errand)?.1.pop().ok_or(EMFILE)
    }
}

impl Tracer for Relay {
    fn read(&self, thread: pid_t, address: u64, len: usize) -> Vec<u8> {
        let relayed = || self.send(&Errand::Read { thread, address, len }).unwrap_or_default().0;
        Some(Ancestor.read(thread, address, len))
            .filter(|it| !it.is_empty())
            .unwrap_or_else(relayed)
    }

    fn write(&self, thread: pid_t, address: u64, bytes: &[u8]) -> bool {
        Ancestor.write(thread, address, bytes)
            || self.send(&Errand::Write { thread, address, bytes: bytes.into() }).is_ok()
    }

    fn open_memory(&self, thread: pid_t) -> Result<File> {
        self.fetch_descriptor(&Errand::OpenMemory { thread }).map(File::from)
    }

    fn copy_descriptor(&self, process: u32, fd: u32) -> Result<OwnedFd> {
        self.fetch_descriptor(&Errand::CopyDescriptor { process, fd })
    }
}

/// The member's end. Returns when the socket is closed.
pub(super) fn run_errands(socket: &UnixStream) {
    os::wake_promptly();
    while let Ok((errand, _)) = channel::receive(socket) {
        let mut fd = None;
        let mut attach = |opened: OwnedFd| fd = Some(opened);
        let mut bytes = Vec::new();
        let done = match errand {
            Errand::Read { thread, address, len } => {
                bytes = Ancestor.read(thread, address, len);
                Ok(())
            }
            Errand::Write { thread, address, bytes } => {
                require(Ancestor.write(thread, address, &bytes), EFAULT)
            }
            Errand::OpenMemory { thread } => {
                Ancestor.open_memory(thread).map(|it| attach(it.into()))
            }
            Errand::CopyDescriptor { process, fd } => {
                Ancestor.copy_descriptor(process, fd).map(attach)
            }
        };
        let outcome: Outcome = done.map(|()| bytes).map_err(|Errno(errno)| errno);
        if channel::send(socket, &outcome, fd.as_ref().map(AsFd::as_fd).as_slice()).is_err() {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering};
    use std::{process, thread};

    use super::*;

    /// Without Yama, no other test needs to.
    #[test]
    fn a_member_reads_and_writes_for_the_server() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let member = thread::spawn(move || run_errands(&theirs));
        let (relay, word) = (Relay(ours.into()), AtomicU64::new(0));
        let (thread, address) = (process::id() as pid_t, word.as_ptr().expose_provenance() as u64);
        relay.send(&Errand::Write { thread, address, bytes: vec![7; 8] }).unwrap();
        assert_eq!(word.load(Ordering::SeqCst).to_ne_bytes(), [7; 8]);
        assert_eq!(relay.send(&Errand::Read { thread, address, len: 3 }).unwrap().0, [7; 3]);
        assert!(!relay.write(thread, 8, &[7]) && relay.read(thread, 8, 1).is_empty());
        drop(relay);
        member.join().unwrap();
    }
}
