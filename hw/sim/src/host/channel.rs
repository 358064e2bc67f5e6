//! Messages between the simulator's own processes, with descriptors attached.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Room for the most descriptors that one message has.
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(4));
/// More than any description or command takes.
const LONGEST: usize = 16 << 20;

/// Returns how many of `bytes` were sent. It allocates nothing.
pub(super) fn send_descriptors(
    socket: &UnixStream,
    bytes: &[u8],
    fds: &[BorrowedFd<'_>],
) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let bytes = [IoSlice::new(bytes)];
    Ok(retry_on_intr(|| sendmsg(socket, &bytes, &mut control, SendFlags::NOSIGNAL))?)
}

/// Fills `bytes`, and returns the descriptors that came with the first of them.
pub(super) fn receive_descriptors(
    mut socket: &UnixStream,
    bytes: &mut [u8],
) -> io::Result<Vec<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC;
    let first =
        retry_on_intr(|| recvmsg(socket, &mut [IoSliceMut::new(bytes)], &mut control, flags))?;
    let mut fds = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(attached) = message {
            fds.extend(attached);
        }
    }
    socket.read_exact(&mut bytes[first.bytes..])?;
    Ok(fds)
}

pub(super) fn send(
    socket: &UnixStream,
    message: &impl Serialize,
    mut fds: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
    let mut rest = &[&(body.len() as u32).to_le_bytes()[..], &body].concat()[..];
    while !rest.is_empty() {
        rest = &rest[send_descriptors(socket, rest, std::mem::take(&mut fds))?..];
    }
    Ok(())
}

pub(super) fn receive<T: DeserializeOwned>(
    mut socket: &UnixStream,
) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut len = [0; 4];
    let fds = receive_descriptors(socket, &mut len)?;
    let len = Some(u32::from_le_bytes(len) as usize).filter(|len| *len <= LONGEST);
    let mut body = vec![0; len.ok_or(io::ErrorKind::InvalidData)?];
    socket.read_exact(&mut body)?;
    let message = postcard::from_bytes(&body).map_err(|_| io::ErrorKind::InvalidData)?;
    Ok((message, fds))
}
