//! The messages between a command's client on the host and the agent in a guest.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// A command to run in a guest.
#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    pub words: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    pub directory: PathBuf,
}

/// What a frame's body holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The agent is listening.
    Ready,
    /// A [`Job`], as JSON.
    Start,
    /// Standard input. An empty body ends it.
    Input,
    /// The client has gone, so its job must end.
    Abandon,
    /// Standard output.
    Output,
    /// Standard error.
    Diagnostics,
    /// One byte: the exit status, as a shell reports it.
    Exit,
}

/// One message. Every job of a guest shares one serial port, so each frame names its job.
#[derive(Debug)]
pub struct Frame {
    pub job: u32,
    pub kind: Kind,
    pub body: Vec<u8>,
}

impl Frame {
    pub fn new(job: u32, kind: Kind, body: impl Into<Vec<u8>>) -> Self {
        Self { job, kind, body: body.into() }
    }

    pub fn write(&self, mut to: impl Write) -> io::Result<()> {
        let header = [self.job, self.kind as u32, self.body.len() as u32].map(u32::to_le_bytes);
        to.write_all(&[header.as_flattened(), &self.body].concat())
    }

    pub fn read(mut from: impl Read) -> io::Result<Self> {
        use Kind::*;
        let mut header = [[0; 4]; 3];
        from.read_exact(header.as_flattened_mut())?;
        let [job, code, length] = header.map(u32::from_le_bytes);
        let kind = [Ready, Start, Input, Abandon, Output, Diagnostics, Exit]
            .into_iter()
            .find(|&kind| kind as u32 == code)
            .ok_or(io::ErrorKind::InvalidData)?;
        let mut body = vec![0; length as usize];
        from.read_exact(&mut body)?;
        Ok(Self { job, kind, body })
    }
}

/// Hands each piece of `from` to `deliver`, until either fails or `from` ends.
pub fn pump(mut from: impl Read, mut deliver: impl FnMut(&[u8]) -> io::Result<()>) {
    let mut buffer = [0; 16 * 1024];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if deliver(&buffer[..length]).is_err() {
            return;
        }
    }
}
