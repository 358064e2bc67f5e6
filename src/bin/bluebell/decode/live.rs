//! Tells of the pauses in a log that is still being written, as by `dmesg --follow`.

use std::io::{self, Cursor, ErrorKind, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

const PAUSE: Duration = Duration::from_millis(500);
const CHUNK: usize = 64 * 1024;
/// The longest byte order mark. Looking for one must not be interrupted.
const MARK: usize = 3;

/// A reader that fails with [`ErrorKind::WouldBlock`] whenever its waits add up to a pause.
pub struct Live {
    chunks: Receiver<io::Result<Vec<u8>>>,
    chunk: Cursor<Vec<u8>>,
    waited: Duration,
    total: usize,
}

impl Live {
    pub fn new(mut input: impl Read + Send + 'static) -> io::Result<Self> {
        let (sender, chunks) = mpsc::sync_channel(2);
        thread::Builder::new().spawn(move || {
            let mut buffer = vec![0; CHUNK];
            loop {
                let read = input.read(&mut buffer).map(|len| buffer[..len].to_vec());
                let has_failed = read.is_err();
                let is_end = read.as_ref().is_ok_and(Vec::is_empty);
                if is_end || sender.send(read).is_err() || has_failed {
                    return;
                }
            }
        })?;
        Ok(Self { chunks, chunk: Cursor::default(), waited: Duration::ZERO, total: 0 })
    }
}

impl Read for Live {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.position() == self.chunk.get_ref().len() as u64 {
            let began = Instant::now();
            match self.chunks.recv_timeout(PAUSE.saturating_sub(self.waited)) {
                Ok(chunk) => {
                    self.waited += began.elapsed();
                    self.chunk = Cursor::new(chunk.map_err(io::Error::other)?);
                    self.total = self.total.saturating_add(self.chunk.get_ref().len());
                }
                Err(RecvTimeoutError::Timeout) => {
                    self.waited = Duration::ZERO;
                    if self.total >= MARK {
                        return Err(ErrorKind::WouldBlock.into());
                    }
                }
                Err(RecvTimeoutError::Disconnected) => return Ok(0),
            }
        }
        self.chunk.read(buffer)
    }
}
