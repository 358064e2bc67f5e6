//! Plain queue pairs that connect through librdmacm to programs that are not bluebell, and accept them.
//!
//! There is no handshake of bluebell's here, and so no pre-shared key and no keepalive: the ends exchange
//! only their private data. Between two bluebell programs, use any [`Endpoint`](super::Endpoint) with
//! [`Carrier::RdmaCm`](super::Carrier::RdmaCm) instead.
//!
//! ```no_run
//! use bluebell::connect::cm;
//! use bluebell::{Inline, QueueOptions, op};
//! use std::time::Duration;
//!
//! let (address, patience) = ("192.0.2.7:7174".parse()?, Duration::from_secs(10));
//! let device = cm::device_for(address, patience)?;
//! let (worker, domain) = (device.worker()?, device.domain()?);
//! let mut queue = worker.queue_pair(&domain, &QueueOptions::new())?;
//! // The peer may speak first, so receives are posted before connecting.
//! queue.post_recv(domain.pool(1, 4096)?.take().ok_or("no buffer")?, 0)?;
//!
//! let mut connection = cm::Connecting::start(queue, address, b"v1", patience)?.wait()?;
//! println!("the server says {:?}", connection.private_data());
//! connection.post(op::send(Inline(b"hello")))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod connection;
mod listener;
mod session;

pub use connection::{Connecting, Connection};
pub use listener::{Listener, Request};

use super::ConnectError;
use super::carrier::{BACKLOG, socket_error};
use crate::os::descriptor;
use crate::provider::rdma_core::cm::{Event, Id};
use crate::{Device, Error};
use core::time::Duration;
use std::io;
use std::net::SocketAddr;

/// The most private data in a request.
pub const MAX_REQUEST_DATA: usize = 56;
/// The most private data in an acceptance.
pub const MAX_ACCEPT_DATA: usize = 196;
/// The most private data in a rejection.
pub const MAX_REJECT_DATA: usize = 148;

/// Opens the device that librdmacm chooses for `address`: the one that has it if it is this host's, and
/// otherwise the one that leads to it. It waits at most `timeout` for a peer's address to resolve.
pub fn device_for(address: SocketAddr, timeout: Duration) -> Result<Device, Error> {
    let (mut id, ip) = (Id::reliable()?, address.ip());
    let mut own = address;
    own.set_port(0);
    if id.bind(own).is_err() || id.port().is_none() {
        id = Id::reliable()?;
        id.resolve_address(address, timeout)?;
        descriptor::wait(&mut [descriptor::for_input(id.descriptor())], timeout);
        if let Some(Event::Unresolved(errno)) = id.next_event()? {
            return Err(Error::NoRoute { address: ip, errno });
        }
    }
    let (name, _) = id.port().ok_or(Error::NoRoute { address: ip, errno: libc::ETIMEDOUT })?;
    Device::options().name(&name).open()
}

/// Also gives the address, with its port.
pub(super) fn listen(address: SocketAddr) -> Result<(Id, SocketAddr), ConnectError> {
    let mut id = Id::reliable()?;
    id.listen(address, BACKLOG).map_err(|error| match error {
        Error::Call { errno: errno @ libc::ENODEV, .. } => {
            Error::NoRoute { address: address.ip(), errno }.into()
        }
        Error::Call { errno, .. } => socket_error(
            format_args!("binding {address} through librdmacm"),
            &io::Error::from_raw_os_error(errno),
        ),
        error => error.into(),
    })?;
    let bound = id.local_addr().unwrap_or(address);
    Ok((id, bound))
}

/// Fails if an event ends a connection to `address` that is being made.
pub(super) fn check(event: Event, address: SocketAddr) -> Result<(), ConnectError> {
    /// `IB_CM_REJ_INVALID_SERVICE_ID`.
    const NO_LISTENER: i32 = 8;
    Err(match event {
        Event::Unresolved(errno) => Error::NoRoute { address: address.ip(), errno }.into(),
        Event::Unreachable => {
            Error::NoRoute { address: address.ip(), errno: libc::ETIMEDOUT }.into()
        }
        Event::Rejected(NO_LISTENER, _) => ConnectError::NoListener { address },
        Event::Rejected(reason, private_data) => {
            ConnectError::Rejected { address, reason, private_data }
        }
        Event::Disconnected => {
            let hung_up = io::Error::new(io::ErrorKind::UnexpectedEof, "the peer hung up");
            socket_error(format_args!("the connection with {address} through librdmacm"), &hung_up)
        }
        Event::DeviceRemoved => Error::Call { call: "ibv_modify_qp", errno: libc::EIO }.into(),
        _ => return Ok(()),
    })
}

/// Fails on a device that librdmacm cannot know.
pub(super) fn check_provider(device: &Device) -> Result<(), Error> {
    if device.provider().verbs_object(None).is_null() {
        return Err(Error::NoConnectionManager {
            detail: "it does not know the devices of an in-process simulator".into(),
            remedy: "run the program under `bluebell sim --`, or connect over TCP",
        });
    }
    Ok(())
}

/// Fails unless `address` was resolved to this device.
pub(super) fn check_device(
    device: &Device,
    resolved: &str,
    address: SocketAddr,
) -> Result<(), Error> {
    check_provider(device)?;
    let (address, device) = (address.ip(), &device.info().name);
    let other =
        || Error::OtherDevice { address, resolved: resolved.into(), device: device.clone() };
    if resolved == device { Ok(()) } else { Err(other()) }
}
