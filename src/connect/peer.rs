//! What the other end said about itself.

use super::Capabilities;
use crate::route::Address;
use alloc::sync::Arc;
use core::net::SocketAddr;

/// The other end of a connection, or of a request for one.
#[derive(Clone, Debug)]
pub struct Peer {
    pub(super) address: Address,
    pub(super) socket: Option<SocketAddr>,
    pub(super) greeting: Arc<[u8]>,
    pub(super) keepalive_ms: u32,
    pub(super) capabilities: Capabilities,
    pub(super) catalog_len: usize,
}

impl Peer {
    /// Its queue pair.
    pub fn address(&self) -> Address {
        self.address
    }

    /// Its address on the [`Carrier`](super::Carrier) of the handshake, if there was one.
    pub fn socket_addr(&self) -> Option<SocketAddr> {
        self.socket
    }

    /// What it passed to [`ConnectOptions::greeting`](super::ConnectOptions::greeting).
    pub fn greeting(&self) -> &[u8] {
        &self.greeting
    }
}
