//! The calls by which an [`Id`] listens, connects and accepts.

use super::super::open::libibverbs;
use super::super::queue_pair;
use super::called;
use super::id::{Id, millis};
use crate::os::network::RawAddress;
use crate::provider::{Handle, Path, Route};
use crate::{Error, Mtu};
use alloc::string::String;
use bluebell_sys as sys;
use core::ffi::c_int;
use core::net::SocketAddr;
use core::time::Duration;

/// What this end says in its request or its reply.
#[derive(Clone, Copy)]
pub(crate) struct Offer<'a> {
    pub qpn: u32,
    /// The READs and atomics that it sends at once, and those that it serves.
    pub depths: (u8, u8),
    /// No longer than its message allows.
    pub private_data: &'a [u8],
}

impl Offer<'_> {
    /// Both retry counts are for the peer's queue pair, and are the most that there are.
    fn parameters(&self) -> sys::rdma_conn_param {
        sys::rdma_conn_param {
            private_data: self.private_data.as_ptr().cast(),
            private_data_len: self.private_data.len().min(u8::MAX.into()) as u8,
            initiator_depth: self.depths.0,
            responder_resources: self.depths.1,
            retry_count: 7,
            rnr_retry_count: 7,
            qp_num: self.qpn,
            ..Default::default()
        }
    }
}

/// What the connection manager chose for an address.
#[derive(Clone, Debug)]
pub(crate) struct Resolved {
    pub device: String,
    pub path: Path,
    pub pkey: u16,
}

impl Id {
    /// An id for a reliable connection.
    pub fn reliable() -> Result<Self, Error> {
        Self::new(sys::RDMA_PS_TCP)
    }

    /// Listens on this address, and with IPv6's wildcard on no IPv4 address.
    pub fn listen(&mut self, address: SocketAddr, backlog: c_int) -> Result<(), Error> {
        let (library, raw, mut on) = (self.library(), self.raw.as_ptr(), 1 as c_int);
        let (level, name) = (sys::RDMA_OPTION_ID, sys::RDMA_OPTION_ID_AFONLY);
        // SAFETY: the id is live, and the option's value is an `int` that outlives the call.
        let set = || unsafe {
            (library.rdma_set_option)(raw, level, name, (&raw mut on).cast(), size_of::<c_int>())
        };
        called("rdma_set_option", set)?;
        self.bind(address)?;
        // SAFETY: the id is live.
        called("rdma_listen", || unsafe { (library.rdma_listen)(raw, backlog) })
    }

    pub fn local_addr(&self) -> Option<SocketAddr> {
        RawAddress(self.fields().route.addr.src_storage).get()
    }

    pub fn peer_addr(&self) -> Option<SocketAddr> {
        RawAddress(self.fields().route.addr.dst_storage).get()
    }

    pub fn resolve_route(&mut self, timeout: Duration) -> Result<(), Error> {
        // SAFETY: the id is live.
        called("rdma_resolve_route", || unsafe {
            (self.library().rdma_resolve_route)(self.raw.as_ptr(), millis(timeout))
        })
    }

    pub fn connect(&mut self, offer: Offer<'_>) -> Result<(), Error> {
        // SAFETY: the id is live, and the private data outlives the call.
        called("rdma_connect", || unsafe {
            (self.library().rdma_connect)(self.raw.as_ptr(), &mut offer.parameters())
        })
    }

    pub fn accept(&mut self, offer: Offer<'_>) -> Result<(), Error> {
        // SAFETY: the id is live, and the private data outlives the call.
        called("rdma_accept", || unsafe {
            (self.library().rdma_accept)(self.raw.as_ptr(), &mut offer.parameters())
        })
    }

    pub fn reject(&mut self, private_data: &[u8]) -> Result<(), Error> {
        let (data, len) =
            (private_data.as_ptr().cast(), private_data.len().min(u8::MAX.into()) as u8);
        // SAFETY: the id is live, and the private data outlives the call.
        called("rdma_reject", || unsafe {
            (self.library().rdma_reject)(self.raw.as_ptr(), data, len)
        })
    }

    /// Confirms a response, once the queue pair is in RTS. No event follows.
    pub fn establish(&mut self) -> Result<(), Error> {
        // SAFETY: the id is live.
        called("rdma_establish", || unsafe { (self.library().rdma_establish)(self.raw.as_ptr()) })
    }

    /// Tells the peer, or answers it. The queue pair has to be stopped besides.
    pub fn disconnect(&mut self) -> Result<(), Error> {
        // SAFETY: the id is live.
        called("rdma_disconnect", || unsafe { (self.library().rdma_disconnect)(self.raw.as_ptr()) })
    }

    fn attributes(&self, qp_state: u32) -> Result<sys::ibv_qp_attr, Error> {
        let (mut attr, mut mask) = (sys::ibv_qp_attr { qp_state, ..Default::default() }, 0);
        // SAFETY: the id is live, and is only read. Both results are writable.
        let ask = || unsafe {
            (self.library().rdma_init_qp_attr)(self.raw.as_ptr(), &mut attr, &mut mask)
        };
        called("rdma_init_qp_attr", ask).map(|()| attr)
    }

    /// The route, with the connection manager's timers, once the peer's request or response has come.
    pub fn route(&self) -> Result<Route, Error> {
        let (receiving, sending) =
            (self.attributes(sys::IBV_QPS_RTR)?, self.attributes(sys::IBV_QPS_RTS)?);
        Ok(Route {
            path: queue_pair::path(&receiving.ah_attr),
            pkey_index: self.attributes(sys::IBV_QPS_INIT)?.pkey_index,
            mtu: Mtu::from_code(receiving.path_mtu).unwrap_or(Mtu::Bytes256),
            peer_qpn: receiving.dest_qp_num,
            send_psn: sending.sq_psn,
            receive_psn: receiving.rq_psn,
            initiator_depth: sending.max_rd_atomic,
            responder_depth: receiving.max_dest_rd_atomic,
            timeout: sending.timeout,
            retries: sending.retry_cnt,
            rnr_retries: sending.rnr_retry,
            rnr_timer: receiving.min_rnr_timer,
        })
    }

    pub(super) fn resolved(&self, path: Path) -> Resolved {
        let (device, pkey) =
            (self.port().unwrap_or_default().0, self.fields().route.addr.addr.pkey);
        // On Ethernet the kernel gives none, and RoCE has only the default partition.
        Resolved { device, path, pkey: if pkey == 0 { u16::MAX } else { u16::from_be(pkey) } }
    }

    /// Moves an unconnected queue pair of the same device to its own port.
    pub fn take_over(&self, queue_pair: Handle, atomics: bool) -> Result<(), Error> {
        queue_pair::initialize(
            libibverbs()?,
            queue_pair,
            self.fields().port_num,
            queue_pair::access(atomics),
        )
    }
}
