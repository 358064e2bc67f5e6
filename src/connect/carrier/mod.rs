//! The handshake's blobs, carried by TCP or by librdmacm. The carrier is closed once the connection is up.

mod callers;
mod cm;
mod dialer;
mod handshakes;
mod listener;
mod lobby;
mod report;
mod stream;
mod tcp;

pub use dialer::Dialer;
pub(super) use dialer::connect;
pub use listener::Listener;
pub use lobby::{Admitted, Door, Lobby};
pub use report::ListenerStats;
pub(super) use stream::BACKLOG;

use super::ConnectError;
use alloc::format;
use alloc::string::ToString;
use alloc::vec::Vec;
use core::fmt::Display;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

pub(super) fn socket_error(call: impl Display, error: &io::Error) -> ConnectError {
    let remedy = match error.kind() {
        io::ErrorKind::ConnectionRefused => "; start the listener first, and check its address",
        io::ErrorKind::AddrInUse => "; stop the program that has the port, or choose another",
        io::ErrorKind::AddrNotAvailable => "; use one of this host's own addresses",
        _ if error.raw_os_error() == Some(libc::EMFILE) => "; raise `ulimit -n`",
        _ => "",
    };
    let detail = format!("{error}{remedy}");
    ConnectError::Socket { call: call.to_string(), kind: error.kind(), detail }
}

/// A name's first address, and its others.
fn resolve(name: impl ToSocketAddrs) -> Result<(SocketAddr, Vec<SocketAddr>), ConnectError> {
    let unresolved = |error| socket_error("resolving the address", &error);
    let mut addresses = name.to_socket_addrs().map_err(unresolved)?;
    let first = addresses.next().ok_or_else(|| unresolved(io::ErrorKind::NotFound.into()))?;
    Ok((first, addresses.collect()))
}
