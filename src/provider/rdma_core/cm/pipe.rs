//! A small queue pair that carries one message each way, for what private data has no room for.
//!
//! It is made on librdmacm's own context and belongs to no worker, so it can go from thread to thread. It
//! registers no memory that the peer can reach.

use super::super::call::{created, pinned, succeeded};
use super::super::open::libibverbs;
use super::super::{events, queue_pair};
use super::connection::{Offer, Resolved};
use super::id::Id;
use crate::os::descriptor::Epoll;
use crate::provider::{Handle, Kind, Route};
use crate::{Error, Failure, os};
use alloc::boxed::Box;
use alloc::vec::Vec;
use bluebell_sys as sys;
use core::ffi::c_int;
use core::ptr::{self, NonNull};

/// The longest message.
const LONGEST: usize = 2048;

/// A page of its own, since fork protection hides whole pages from a child.
#[repr(C, align(4096))]
struct Messages {
    outbound: [u8; LONGEST],
    inbound: [u8; LONGEST],
}

const SEND: u64 = 0;
const RECEIVE: u64 = 1;

/// Each object is null until it has been made.
#[derive(Debug)]
pub(crate) struct Pipe {
    verbs: &'static sys::Verbs,
    domain: *mut sys::ibv_pd,
    channel: *mut sys::ibv_comp_channel,
    cq: *mut sys::ibv_cq,
    region: *mut sys::ibv_mr,
    queue_pair: *mut sys::ibv_qp,
    /// A leaked box, since the device writes to it.
    messages: NonNull<Messages>,
    has_sent: bool,
    is_sending: bool,
    received: Option<Vec<u8>>,
    /// Readable while either the id or the channel is.
    epoll: Epoll,
    /// Last, since its context lives only while it does.
    pub id: Id,
}

// SAFETY: libibverbs' objects belong to no thread.
unsafe impl Send for Pipe {}
// SAFETY: a shared reference reaches none of them.
unsafe impl Sync for Pipe {}

impl Pipe {
    pub fn new(id: Id) -> Result<Self, Error> {
        let (verbs, epoll) = (libibverbs()?, Epoll::new()?);
        epoll.add(id.descriptor(), 0)?;
        let messages = Box::new(Messages { outbound: [0; _], inbound: [0; _] });
        Ok(Self {
            verbs,
            domain: ptr::null_mut(),
            channel: ptr::null_mut(),
            cq: ptr::null_mut(),
            region: ptr::null_mut(),
            queue_pair: ptr::null_mut(),
            messages: Box::leak(messages).into(),
            has_sent: false,
            is_sending: false,
            received: None,
            epoll,
            id,
        })
    }

    /// Readable while the id has an event, or a message may have come or gone.
    pub fn descriptor(&self) -> c_int {
        self.epoll.raw()
    }

    /// Makes its queue pair, once the id has a device, and gives what to say of that.
    pub fn open<'a>(&mut self, private_data: &'a [u8]) -> Result<Offer<'a>, Error> {
        let (verbs, sys::rdma_cm_id { verbs: context, port_num, .. }) =
            (self.verbs, *self.id.fields());
        if context.is_null() || !self.domain.is_null() {
            return Err(Error::Call { call: "rdma_resolve_addr", errno: libc::EINVAL });
        }
        let (start, len) = (self.messages.as_ptr(), size_of::<Messages>());
        // SAFETY: the context is open while the id lives, and each object is made from live ones. The memory
        // is freed only after its region, and no reference to it is kept.
        unsafe {
            self.domain = created("ibv_alloc_pd", || (verbs.ibv_alloc_pd)(context))?.as_ptr();
            self.channel =
                created("ibv_create_comp_channel", || (verbs.ibv_create_comp_channel)(context))?
                    .as_ptr();
            events::never_block((*self.channel).fd)?;
            self.epoll.add((*self.channel).fd, 0)?;
            let create = || (verbs.ibv_create_cq)(context, 2, ptr::null_mut(), self.channel, 0);
            self.cq = pinned("ibv_create_cq", os::page_size(), create)?.as_ptr();
            let (address, access) = (start.addr() as u64, sys::IBV_ACCESS_LOCAL_WRITE);
            let register =
                || (verbs.ibv_reg_mr_iova2)(self.domain, start.cast(), len, address, access);
            self.region = pinned("ibv_reg_mr", len, register)?.as_ptr();
            let cap = sys::ibv_qp_cap {
                max_send_wr: 1,
                max_recv_wr: 1,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: 0,
            };
            let (send_cq, recv_cq, qp_type) = (self.cq, self.cq, sys::IBV_QPT_RC);
            let mut attr =
                sys::ibv_qp_init_attr { send_cq, recv_cq, cap, qp_type, ..Default::default() };
            let call = "ibv_create_qp, which on mlx5 also needs a free UAR,";
            let create = || (verbs.ibv_create_qp)(self.domain, &mut attr);
            self.queue_pair = pinned(call, os::page_size(), create)?.as_ptr();
            queue_pair::initialize(verbs, self.handle(), port_num, 0)?;
            let mut room = self.segment(&raw const (*start).inbound, LONGEST);
            let mut receive = sys::ibv_recv_wr {
                wr_id: RECEIVE,
                sg_list: &mut room,
                num_sge: 1,
                ..Default::default()
            };
            succeeded("ibv_post_recv", || {
                sys::ibv_post_recv(self.queue_pair, &mut receive, &mut ptr::null_mut())
            })?;
            succeeded("ibv_req_notify_cq", || sys::ibv_req_notify_cq(self.cq, 0))?;
            Ok(Offer { qpn: (*self.queue_pair).qp_num, depths: (0, 0), private_data })
        }
    }

    fn handle(&self) -> Handle {
        Handle { kind: Kind::QueuePair, raw: self.queue_pair.expose_provenance() }
    }

    /// # Safety
    ///
    /// The region has been made.
    unsafe fn segment(&self, message: *const [u8; LONGEST], len: usize) -> sys::ibv_sge {
        // SAFETY: the caller vouches for the region.
        let lkey = unsafe { (*self.region).lkey };
        sys::ibv_sge { addr: message.addr() as u64, length: len as u32, lkey }
    }

    fn check_open(&self) -> Result<(), Error> {
        if self.queue_pair.is_null() { Err(crate::PostError::NotConnected.into()) } else { Ok(()) }
    }

    /// Connects its queue pair, once the peer's request or response has come. Whatever the peer asks for,
    /// a message is given up within about two seconds: on Soft-RoCE seven retries would mean for ever.
    pub fn connect(&mut self) -> Result<Resolved, Error> {
        /// 268 ms, and 0.64 ms.
        const TIMERS: (u8, u8) = (16, 12);
        self.check_open()?;
        let (timeout, rnr_timer) = TIMERS;
        let route = Route {
            initiator_depth: 0,
            responder_depth: 0,
            timeout,
            retries: 6,
            rnr_retries: 6,
            rnr_timer,
            ..self.id.route()?
        };
        queue_pair::connect(self.verbs, self.handle(), &route)?;
        Ok(self.id.resolved(route.path))
    }

    /// Sends its one message.
    pub fn send(&mut self, message: &[u8]) -> Result<(), Error> {
        self.check_open()?;
        Error::check_range(
            "a handshake message's length",
            message.len(),
            0..=if self.has_sent { 0 } else { LONGEST },
        )?;
        // SAFETY: the queue pair is live, and the device has not been given these bytes before.
        unsafe {
            let outbound = &raw mut (*self.messages.as_ptr()).outbound;
            outbound.cast::<u8>().copy_from_nonoverlapping(message.as_ptr(), message.len());
            let (mut bytes, opcode, send_flags) =
                (self.segment(outbound, message.len()), sys::IBV_WR_SEND, sys::IBV_SEND_SIGNALED);
            let mut send = sys::ibv_send_wr {
                wr_id: SEND,
                sg_list: &mut bytes,
                num_sge: 1,
                opcode,
                send_flags,
                ..Default::default()
            };
            succeeded("ibv_post_send", || {
                sys::ibv_post_send(self.queue_pair, &mut send, &mut ptr::null_mut())
            })?;
        }
        (self.has_sent, self.is_sending) = (true, true);
        Ok(())
    }

    /// Takes in completions, and has the descriptor turn readable at the next.
    fn poll(&mut self) -> Result<(), Error> {
        if self.queue_pair.is_null() {
            return Ok(());
        }
        let channel = Handle { kind: Kind::Channel, raw: self.channel.expose_provenance() };
        let mut completion = sys::ibv_wc::default();
        // SAFETY: the queue is live. The device has finished with the inbound message once its receive has
        // succeeded, and wrote no more than that has room for.
        unsafe {
            if events::next_completion(self.verbs, channel).is_some() {
                succeeded("ibv_req_notify_cq", || sys::ibv_req_notify_cq(self.cq, 0))?;
            }
            while sys::ibv_poll_cq(self.cq, 1, &mut completion) == 1 {
                self.is_sending &=
                    completion.wr_id != SEND && completion.status == sys::IBV_WC_SUCCESS;
                if completion.status != sys::IBV_WC_SUCCESS {
                    return Err(
                        Failure::from_verbs(completion.status, completion.vendor_err).into()
                    );
                }
                if completion.wr_id == RECEIVE {
                    let inbound = &(*self.messages.as_ptr()).inbound;
                    self.received = inbound.get(..completion.byte_len as usize).map(Vec::from);
                }
            }
        }
        Ok(())
    }

    /// The peer's one message, once it has come.
    pub fn receive(&mut self) -> Result<Option<Vec<u8>>, Error> {
        let polled = self.poll();
        self.received.take().map_or(polled.map(|()| None), |message| Ok(Some(message)))
    }

    /// Whether its message has still to be acknowledged, so that dropping it now could lose that.
    pub fn is_sending(&mut self) -> bool {
        self.poll().is_ok() && self.is_sending
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        /// Whether the object is gone, or was never made.
        unsafe fn gone<T>(object: *mut T, destroy: unsafe extern "C" fn(*mut T) -> c_int) -> bool {
            // SAFETY: the caller vouches that the object is null or live.
            object.is_null() || unsafe { destroy(object) } == 0
        }

        let verbs = self.verbs;
        // SAFETY: each object is destroyed before those that it was made from, and every event has been
        // acknowledged. The memory is freed only once the device has let go of it.
        unsafe {
            if !self.id.is_inherited()
                && gone(self.queue_pair, verbs.ibv_destroy_qp)
                && gone(self.region, verbs.ibv_dereg_mr)
            {
                drop(Box::from_raw(self.messages.as_ptr()));
                let _ = gone(self.cq, verbs.ibv_destroy_cq)
                    && gone(self.channel, verbs.ibv_destroy_comp_channel)
                    && gone(self.domain, verbs.ibv_dealloc_pd);
            }
        }
    }
}
