//! An `rdma_cm_id` on an event channel of its own, and its events.
#![cfg_attr(
    not(feature = "std"),
    allow(dead_code, reason = "without `std` an id only joins groups")
)]

use super::super::open::text;
use super::super::{events, queue_pair};
use super::{called, librdmacm};
use crate::os::network::RawAddress;
use crate::provider::Path;
use crate::{Error, os};
use alloc::string::String;
use alloc::vec::Vec;
use bluebell_sys as sys;
use core::ffi::c_int;
use core::net::SocketAddr;
use core::ptr::{self, NonNull};
use core::time::Duration;

/// What an id has to tell. It has been acknowledged, since destroying an id waits for that for ever.
#[derive(Debug)]
pub(crate) enum Event {
    AddressResolved,
    RouteResolved,
    /// The address, the route or the group could not be resolved, with this `errno`.
    Unresolved(i32),
    /// A listener's caller, and its private data.
    Request(Id, Vec<u8>),
    /// The listener's private data.
    Response(Vec<u8>),
    Established,
    /// An `ib_cm_rej_reason`, and the private data.
    Rejected(i32, Vec<u8>),
    /// The peer's connection manager has not answered.
    Unreachable,
    Disconnected,
    DeviceRemoved,
    /// The way to a group, and its Q_Key.
    Joined(Path, u32),
}

/// Never blocks, and is readable while an event waits.
#[derive(Debug)]
struct Channel(NonNull<sys::rdma_event_channel>, &'static sys::RdmaCm);

impl Channel {
    fn new() -> Result<Self, Error> {
        let library = librdmacm()?;
        os::clear_errno();
        // SAFETY: the call has no preconditions.
        let Some(raw) = NonNull::new(unsafe { (library.rdma_create_event_channel)() }) else {
            return Err(match os::errno() {
                libc::ENODEV | libc::ENOENT | libc::EACCES | libc::EPERM => {
                    Error::NoConnectionManager {
                        detail: "it cannot open /dev/infiniband/rdma_cm, or finds no device".into(),
                        remedy: "run `modprobe rdma_ucm`, and give a container that device too",
                    }
                }
                errno => Error::Call { call: "rdma_create_event_channel", errno },
            });
        };
        let channel = Self(raw, library);
        events::never_block(channel.descriptor()).map(|()| channel)
    }

    fn descriptor(&self) -> c_int {
        // SAFETY: the channel is live, and its one field never changes.
        unsafe { self.0.read().fd }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: the channel is live, and its id has been destroyed or is a parent process's.
        unsafe { (self.1.rdma_destroy_event_channel)(self.0.as_ptr()) };
    }
}

/// Dropping it rejects its request, or disconnects.
#[derive(Debug)]
pub(crate) struct Id {
    pub(super) raw: NonNull<sys::rdma_cm_id>,
    channel: Channel,
    process: libc::pid_t,
}

// SAFETY: an id and its channel belong to no thread, and librdmacm locks what ids share.
unsafe impl Send for Id {}
// SAFETY: a shared reference only reads fields that change in calls which take a mutable one.
unsafe impl Sync for Id {}

impl Id {
    /// An id in an `rdma_port_space`.
    pub fn new(port_space: u32) -> Result<Self, Error> {
        let (channel, mut raw) = (Channel::new()?, ptr::null_mut());
        // SAFETY: the channel is live and `raw` is writable.
        let create = || unsafe {
            (channel.1.rdma_create_id)(channel.0.as_ptr(), &mut raw, ptr::null_mut(), port_space)
        };
        called("rdma_create_id", create)?;
        let raw = NonNull::new(raw).ok_or(Error::Call { call: "rdma_create_id", errno: 0 })?;
        Ok(Self { raw, channel, process: os::process_id() })
    }

    pub(super) fn library(&self) -> &'static sys::RdmaCm {
        self.channel.1
    }

    pub(super) fn fields(&self) -> &sys::rdma_cm_id {
        // SAFETY: the id is live, and changes only in calls that take it mutably.
        unsafe { self.raw.as_ref() }
    }

    /// Whether this is a forked child, in which the id is still the parent's.
    pub(super) fn is_inherited(&self) -> bool {
        self.process != os::process_id()
    }

    /// Readable while an event waits.
    pub fn descriptor(&self) -> c_int {
        self.channel.descriptor()
    }

    /// The name of its device and the number of its port, once it has them.
    pub fn port(&self) -> Option<(String, u8)> {
        let sys::rdma_cm_id { verbs, port_num, .. } = *self.fields();
        // SAFETY: librdmacm keeps a context, and so its device, for as long as an id uses it.
        Some((text(unsafe { &(*verbs.as_ref()?.device).name }), port_num))
    }

    pub fn bind(&mut self, address: SocketAddr) -> Result<(), Error> {
        let (bind, mut address) = (self.library().rdma_bind_addr, RawAddress::new(address));
        // SAFETY: the id is live, and the address outlives the call.
        called("rdma_bind_addr", || unsafe { bind(self.raw.as_ptr(), address.as_ptr()) })
    }

    /// Starts to find the device that leads to `peer`, and the next hop.
    pub fn resolve_address(&mut self, peer: SocketAddr, timeout: Duration) -> Result<(), Error> {
        let (resolve, mut raw) = (self.library().rdma_resolve_addr, RawAddress::new(peer));
        // SAFETY: the id is live, and the address outlives the call.
        let resolve = || unsafe {
            resolve(self.raw.as_ptr(), ptr::null_mut(), raw.as_ptr(), millis(timeout))
        };
        called("rdma_resolve_addr", resolve).map_err(|error| match error {
            Error::Call { errno, .. } => Error::NoRoute { address: peer.ip(), errno },
            error => error,
        })
    }

    /// The next event, if one waits.
    pub fn next_event(&mut self) -> Result<Option<Event>, Error> {
        let library = self.library();
        loop {
            let mut raw = ptr::null_mut();
            // SAFETY: the channel is live and `raw` is writable.
            match called("rdma_get_cm_event", || unsafe {
                (library.rdma_get_cm_event)(self.channel.0.as_ptr(), &mut raw)
            }) {
                Ok(()) => {}
                Err(Error::Call { errno: libc::EINTR, .. }) => continue,
                Err(Error::Call { errno: libc::EAGAIN, .. }) => return Ok(None),
                Err(error) => return Err(error),
            }
            // SAFETY: the event is librdmacm's, and is acknowledged once, after all of it has been copied.
            let (event, private_data) = unsafe {
                let event = *raw;
                let sys::rdma_conn_param { private_data, private_data_len, .. } = event.param.conn;
                let bytes = NonNull::new(private_data.cast_mut().cast::<u8>());
                let bytes = bytes
                    .map(|start| NonNull::slice_from_raw_parts(start, private_data_len.into()));
                let bytes = bytes.map_or(Vec::new(), |bytes| bytes.as_ref().into());
                (library.rdma_ack_cm_event)(raw);
                (event, bytes)
            };
            let errno = event.status.saturating_abs();
            return Ok(Some(match event.event {
                sys::RDMA_CM_EVENT_ADDR_RESOLVED => Event::AddressResolved,
                sys::RDMA_CM_EVENT_ROUTE_RESOLVED => Event::RouteResolved,
                sys::RDMA_CM_EVENT_ADDR_ERROR
                | sys::RDMA_CM_EVENT_ROUTE_ERROR
                | sys::RDMA_CM_EVENT_MULTICAST_ERROR => Event::Unresolved(errno),
                sys::RDMA_CM_EVENT_CONNECT_REQUEST => {
                    // SAFETY: a request's id is new, and nothing else knows it.
                    Event::Request(unsafe { self.adopt(event.id)? }, private_data)
                }
                sys::RDMA_CM_EVENT_CONNECT_RESPONSE => Event::Response(private_data),
                sys::RDMA_CM_EVENT_ESTABLISHED => Event::Established,
                sys::RDMA_CM_EVENT_REJECTED => Event::Rejected(event.status, private_data),
                sys::RDMA_CM_EVENT_UNREACHABLE | sys::RDMA_CM_EVENT_CONNECT_ERROR => {
                    Event::Unreachable
                }
                sys::RDMA_CM_EVENT_DISCONNECTED => Event::Disconnected,
                sys::RDMA_CM_EVENT_DEVICE_REMOVAL => Event::DeviceRemoved,
                sys::RDMA_CM_EVENT_MULTICAST_JOIN => {
                    // SAFETY: every member of the union is plain data.
                    let sys::rdma_ud_param { ah_attr, qkey, .. } = unsafe { event.param.ud };
                    Event::Joined(queue_pair::path(&ah_attr), qkey)
                }
                _ => continue,
            }));
        }
    }

    /// Moves a request's id from this listener's channel to its own, so that it can go to another thread.
    ///
    /// # Safety
    ///
    /// The caller gives the id up.
    unsafe fn adopt(&self, raw: *mut sys::rdma_cm_id) -> Result<Self, Error> {
        let library = self.library();
        let moved = Channel::new().and_then(|channel| {
            // SAFETY: the id and the channel are live, and the id has no event to be acknowledged.
            called("rdma_migrate_id", || unsafe {
                (library.rdma_migrate_id)(raw, channel.0.as_ptr())
            })?;
            let raw = NonNull::new(raw).ok_or(Error::Call { call: "rdma_migrate_id", errno: 0 })?;
            Ok(Self { raw, channel, process: self.process })
        });
        // SAFETY: the id is still live, and is not used again.
        moved.inspect_err(|_| _ = unsafe { (library.rdma_destroy_id)(raw) })
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        if !self.is_inherited() {
            // SAFETY: the id is live, all its events have been acknowledged, and it is not used again.
            unsafe { (self.library().rdma_destroy_id)(self.raw.as_ptr()) };
        }
    }
}

pub(super) fn millis(timeout: Duration) -> c_int {
    timeout.as_millis().clamp(1, c_int::MAX as u128) as c_int
}
