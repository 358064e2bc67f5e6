//! Set-up through libibverbs and libmlx5.
//!
//! A [`Handle`] here is the address of the libibverbs object. Each `unsafe` block in this module
//! rests on the contract of [`Provider`]: handles are live, of the right kind, and this context's.
#![allow(unsafe_code)]

mod adopt;
mod call;
mod clock;
pub(crate) mod cm;
mod environment;
mod events;
mod open;
mod ports;
mod queue_pair;
mod removal;
#[cfg(test)]
mod tests;

pub(crate) use open::{list, open};

use super::{
    AsyncEvent, CreatedQueuePair, Description, Handle, Kind, Membership, Path, Provider, Queue,
    QueuePairRequest, Registration, Route,
};
use crate::types::Source;
use crate::{Access, Error, GidEntry, Placement, PortInfo};
use alloc::boxed::Box;
use alloc::vec::Vec;
use bluebell_mlx5::clock::ClockInfo;
use bluebell_mlx5::wqe::AddressVector;
use bluebell_mlx5::{CompletionRing, SharedReceiveRing};
use bluebell_sys as sys;
use call::{created, pinned, saturate, succeeded};
use core::ffi::{c_int, c_void};
use core::net::IpAddr;
use core::ops::Range;
use core::ptr::{self, NonNull};

/// An open libibverbs context.
struct RdmaCore {
    context: Context,
    verbs: &'static sys::Verbs,
    /// Present on the direct path alone.
    mlx5: Option<sys::Mlx5>,
    /// Present on either path, if the device is an mlx5.
    vendor: Option<sys::Mlx5>,
    /// Whether work goes through a libmlx5 that `MLX5_SINGLE_THREADED=1` has stripped of its locks.
    unlocked: bool,
    /// `None` only while the device is being opened.
    sentinel: Option<removal::Sentinel>,
    /// The thread domain of every worker that has none of its own. They ring plain doorbells, under
    /// a lock, so they can share it. It is reserved in advance because once the UARs are used up, libmlx5
    /// cannot create a queue pair outside a thread domain either (`verbs.c`, `mlx5_get_qp_uar`).
    common_thread_domain: Option<Handle>,
    /// Whether the device is software, which needs the CPU that a waiter would spin on.
    yields: bool,
    description: Description,
}

/// Closes the device when dropped.
struct Context {
    raw: NonNull<sys::ibv_context>,
    verbs: &'static sys::Verbs,
}

// SAFETY: every thread must be able to use the context at once, which libibverbs promises of all
// its set-up calls.
unsafe impl Send for Context {}
// SAFETY: as for `Send`.
unsafe impl Sync for Context {}

impl Context {
    fn as_ptr(&self) -> *mut sys::ibv_context {
        self.raw.as_ptr()
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the context is open, and nothing uses it after this.
        unsafe { (self.verbs.ibv_close_device)(self.as_ptr()) };
    }
}

impl Drop for RdmaCore {
    fn drop(&mut self) {
        // It fails only if a queue pair was leaked, and closing the context reclaims both.
        let _ = self.common_thread_domain.map(|domain| self.destroy(domain));
        let _ = self.sentinel.take().map(|sentinel| self.destroy(sentinel.channel));
    }
}

impl Handle {
    fn of<T>(kind: Kind, object: NonNull<T>) -> Self {
        Self { kind, raw: object.as_ptr().expose_provenance() }
    }
}

impl Registration {
    /// # Safety
    ///
    /// The region is live, and nothing changes it meanwhile.
    unsafe fn of(region: NonNull<sys::ibv_mr>) -> Self {
        // SAFETY: the caller's promise is the same.
        let sys::ibv_mr { lkey: local_key, rkey: remote_key, .. } = unsafe { region.read() };
        Self { handle: Handle::of(Kind::Memory, region), local_key, remote_key }
    }
}

impl RdmaCore {
    /// Takes over a new queue's ring on the direct path. If that fails, destroys the queue.
    fn data_path<Ring, Verbs>(
        &self,
        handle: Handle,
        object: NonNull<Verbs>,
        adopt: impl FnOnce(&sys::Mlx5) -> Result<Ring, Error>,
    ) -> Result<Queue<Ring, Verbs>, Error> {
        let Some(mlx5) = &self.mlx5 else { return Ok(Queue::Verbs(object)) };
        self.or_destroy(handle, adopt(mlx5).map(Queue::Direct))
    }

    /// Destroys `object` if a later step of making it has failed, and reports that first failure.
    fn or_destroy<T>(&self, object: Handle, step: Result<T, Error>) -> Result<T, Error> {
        step.inspect_err(|_| drop(self.destroy(object)))
    }

    /// Whether a call failed with `error` because the device is gone, and all its objects with it.
    fn is_removed(&self, error: &Error) -> bool {
        self.sentinel.as_ref().is_some_and(|sentinel| sentinel.explains(error))
    }
}

impl Provider for RdmaCore {
    fn description(&self) -> &Description {
        &self.description
    }

    fn pinning_limit(&self) -> Option<u64> {
        call::locked_limit().filter(|_| !crate::os::may_lock_any_amount())
    }

    fn port(&self, port: u8) -> Result<PortInfo, Error> {
        ports::port(&self.context, port)
    }

    fn gids(&self, port: u8) -> Result<Vec<GidEntry>, Error> {
        ports::gids(&self.context, port)
    }

    fn pkey(&self, port: u8, index: u16) -> Option<u16> {
        ports::pkey(&self.context, port, index)
    }

    fn create_domain(&self) -> Result<Handle, Error> {
        // SAFETY: the context is open.
        let allocate = || unsafe { (self.verbs.ibv_alloc_pd)(self.context.as_ptr()) };
        Ok(Handle::of(Kind::Domain, created("ibv_alloc_pd", allocate)?))
    }

    fn create_thread_domain(&self) -> Result<Option<Handle>, Error> {
        // On the verbs path the provider shares out its own registers, under its own locks, and
        // thread domains would take the UARs that it needs for them. Without those locks, only a
        // thread domain keeps two workers off one register.
        if self.mlx5.is_none() && !self.unlocked {
            return Ok(None);
        }
        // SAFETY: the context is open and the attributes are valid.
        let domain = unsafe { sys::ibv_alloc_td(self.context.as_ptr(), &mut Default::default()) };
        if domain.is_null() && self.unlocked {
            return Err(Error::Environment {
                variable: "MLX5_SINGLE_THREADED",
                problem: "removes libmlx5's locks, and the device has no doorbell register left \
                          for this worker to have alone; unset it",
            });
        }
        // Kernels differ in their errno for "none left", and plain doorbells always work.
        Ok(NonNull::new(domain).map(|domain| Handle::of(Kind::ThreadDomain, domain)))
    }

    unsafe fn register(
        &self,
        domain: Handle,
        memory: NonNull<[u8]>,
        iova: u64,
        access: Access,
        relaxed_ordering: bool,
    ) -> Result<Registration, Error> {
        let flag = |wanted, flag| if wanted { flag } else { 0 };
        let flags = sys::IBV_ACCESS_LOCAL_WRITE
            | super::remote_flags(access)
            | flag(self.description.info.windows, sys::IBV_ACCESS_MW_BIND)
            | flag(relaxed_ordering, sys::IBV_ACCESS_RELAXED_ORDERING);
        let (start, len) = (memory.cast::<c_void>().as_ptr(), memory.len());
        // SAFETY: the domain is live, and the caller vouches for the memory.
        let register =
            || unsafe { (self.verbs.ibv_reg_mr_iova2)(domain.object(), start, len, iova, flags) };
        // SAFETY: the region was just created, and nothing else knows it.
        Ok(unsafe { Registration::of(pinned("ibv_reg_mr", len, register)?) })
    }

    fn register_dma_buf(
        &self,
        domain: Handle,
        (descriptor, bytes): (c_int, Range<u64>),
        iova: u64,
        access: Access,
    ) -> Result<Registration, Error> {
        let unsupported = || Error::NoDeviceMemory { device: self.description.info.name.clone() };
        let register = self.verbs.ibv_reg_dmabuf_mr.ok_or_else(unsupported)?;
        let flags = (sys::IBV_ACCESS_LOCAL_WRITE | super::remote_flags(access)) as c_int;
        let len = (bytes.end - bytes.start) as usize;
        // SAFETY: the domain is live. The kernel checks the rest, none of which is this process's memory.
        let register =
            || unsafe { register(domain.object(), bytes.start, len, iova, descriptor, flags) };
        match created("ibv_reg_dmabuf_mr", register) {
            Err(Error::Call {
                errno: libc::EOPNOTSUPP | libc::EPROTONOSUPPORT | libc::ENOTTY,
                ..
            }) => Err(unsupported()),
            // SAFETY: the region was just created, and nothing else knows it.
            region => Ok(unsafe { Registration::of(region?) }),
        }
    }

    fn create_window(&self, domain: Handle) -> Result<(Handle, u32), Error> {
        // SAFETY: the domain is live.
        let allocate = || unsafe { sys::ibv_alloc_mw(domain.object(), sys::IBV_MW_TYPE_2) };
        let window = created("ibv_alloc_mw", allocate)?;
        // SAFETY: the window was just created, and nothing else knows it.
        Ok((Handle::of(Kind::Window, window), unsafe { window.read().rkey }))
    }

    fn create_channel(&self) -> Result<(Handle, c_int), Error> {
        // SAFETY: the context is open.
        let create = || unsafe { (self.verbs.ibv_create_comp_channel)(self.context.as_ptr()) };
        let channel = created("ibv_create_comp_channel", create)?;
        let handle = Handle::of(Kind::Channel, channel);
        // SAFETY: the channel was just created, and nothing else knows it.
        let descriptor = unsafe { channel.read().fd };
        self.or_destroy(handle, events::never_block(descriptor))?;
        Ok((handle, descriptor))
    }

    fn next_completion_event(&self, channel: Handle) -> Option<Handle> {
        events::next_completion(self.verbs, channel)
    }

    fn create_completion_queue(
        &self,
        entries: usize,
        channel: Handle,
        timestamps: bool,
    ) -> Result<(Handle, Queue<CompletionRing, sys::ibv_cq>), Error> {
        let (context, count) = (self.context.as_ptr(), saturate(entries) as c_int);
        // SAFETY: the context is open and the channel is live.
        let create = || unsafe {
            if timestamps {
                return clock::create_completion_queue(context, count as u32, channel.object());
            }
            (self.verbs.ibv_create_cq)(context, count, ptr::null_mut(), channel.object(), 0)
        };
        let queue = pinned("ibv_create_cq", entries.saturating_mul(ENTRY_BYTES), create)?;
        let handle = Handle::of(Kind::CompletionQueue, queue);
        // SAFETY: the queue is new, and on the direct path is never polled or armed through verbs.
        let adopt = |mlx5: &_| unsafe { adopt::completion_queue(mlx5, queue) };
        Ok((handle, self.data_path(handle, queue, adopt)?))
    }

    fn create_shared_receive_queue(
        &self,
        domain: Handle,
        depth: usize,
        max_segments: usize,
    ) -> Result<(Handle, Queue<SharedReceiveRing, sys::ibv_srq>), Error> {
        if self.mlx5.is_some() {
            environment::refuse_signatures()?;
        }
        let attr = sys::ibv_srq_attr {
            max_wr: saturate(depth),
            max_sge: saturate(max_segments),
            srq_limit: 0,
        };
        let mut request = sys::ibv_srq_init_attr { attr, ..Default::default() };
        // SAFETY: the domain is live and the attributes are valid.
        let create = || unsafe { (self.verbs.ibv_create_srq)(domain.object(), &mut request) };
        let queue = pinned("ibv_create_srq", depth.saturating_mul(ENTRY_BYTES), create)?;
        let handle = Handle::of(Kind::SharedReceiveQueue, queue);
        // SAFETY: the queue is new, and on the direct path is never posted to through verbs.
        let adopt = |mlx5: &_| unsafe { adopt::shared_receive_queue(mlx5, queue) };
        Ok((handle, self.data_path(handle, queue, adopt)?))
    }

    fn create_queue_pair(&self, request: &QueuePairRequest) -> Result<CreatedQueuePair, Error> {
        queue_pair::create(self, request)
    }

    fn connect(&self, queue_pair: Handle, route: &Route) -> Result<(), Error> {
        queue_pair::connect(self.verbs, queue_pair, route)
    }

    fn create_address_handle(
        &self,
        domain: Handle,
        path: &Path,
    ) -> Result<(Handle, Queue<AddressVector, sys::ibv_ah>), Error> {
        // SAFETY: the domain is live, and the attributes hold no pointers.
        let create = || unsafe {
            (self.verbs.ibv_create_ah)(domain.object(), &mut queue_pair::address(path))
        };
        let address = created("ibv_create_ah", create)?;
        let handle = Handle::of(Kind::AddressHandle, address);
        // SAFETY: the address handle was just created.
        let adopt = |mlx5: &_| unsafe { adopt::address_vector(mlx5, address) };
        Ok((handle, self.data_path(handle, address, adopt)?))
    }

    fn join(
        &self,
        from: &Source,
        group: IpAddr,
        only_sends: bool,
    ) -> Result<Box<dyn Membership>, Error> {
        Ok(Box::new(cm::Join::start(&self.description.info.name, from, group, only_sends)?))
    }

    fn set_attached(
        &self,
        queue_pair: Handle,
        group: &Path,
        is_attached: bool,
    ) -> Result<(), Error> {
        let (call, change) = if is_attached {
            ("ibv_attach_mcast", self.verbs.ibv_attach_mcast)
        } else {
            ("ibv_detach_mcast", self.verbs.ibv_detach_mcast)
        };
        let sys::ibv_ah_attr { grh, dlid, .. } = queue_pair::address(group);
        // SAFETY: the queue pair is live, and the GID outlives the call.
        succeeded(call, || unsafe { change(queue_pair.object(), &grh.dgid, dlid) })
    }

    fn read_counter(&self) -> Result<u64, Error> {
        clock::read(&self.context)
    }

    fn clock_info(&self) -> Option<ClockInfo> {
        clock::info(self.vendor.as_ref()?, &self.context)
    }

    fn stop(&self, queue_pair: Handle) -> Result<(), Error> {
        queue_pair::enter(self.verbs, queue_pair, sys::IBV_QPS_ERR, "ibv_modify_qp to ERR")
    }

    fn reset(&self, queue_pair: Handle) -> Result<(), Error> {
        queue_pair::enter(self.verbs, queue_pair, sys::IBV_QPS_RESET, "ibv_modify_qp to RESET")
            .or_else(|error| if self.is_removed(&error) { Ok(()) } else { Err(error) })
    }

    fn placement(&self, queue_pair: Handle) -> Placement {
        queue_pair::placement(self.verbs, queue_pair)
    }

    fn destroy(&self, handle: Handle) -> Result<(), Error> {
        let verbs = self.verbs;
        // SAFETY: the object is live and of this kind, and is not used again if this succeeds.
        let outcome = unsafe {
            match handle.kind {
                Kind::Domain => {
                    succeeded("ibv_dealloc_pd", || (verbs.ibv_dealloc_pd)(handle.object()))
                }
                Kind::ThreadDomain => {
                    succeeded("ibv_dealloc_td", || sys::ibv_dealloc_td(handle.object()))
                }
                Kind::Memory => succeeded("ibv_dereg_mr", || (verbs.ibv_dereg_mr)(handle.object())),
                Kind::Window => {
                    succeeded("ibv_dealloc_mw", || sys::ibv_dealloc_mw(handle.object()))
                }
                Kind::Channel => succeeded("ibv_destroy_comp_channel", || {
                    (verbs.ibv_destroy_comp_channel)(handle.object())
                }),
                Kind::CompletionQueue => {
                    succeeded("ibv_destroy_cq", || (verbs.ibv_destroy_cq)(handle.object()))
                }
                Kind::SharedReceiveQueue => {
                    succeeded("ibv_destroy_srq", || (verbs.ibv_destroy_srq)(handle.object()))
                }
                Kind::QueuePair => queue_pair::destroy(verbs, handle),
                Kind::AddressHandle => {
                    succeeded("ibv_destroy_ah", || (verbs.ibv_destroy_ah)(handle.object()))
                }
            }
        };
        if !outcome.as_ref().is_err_and(|error| self.is_removed(error)) {
            return outcome;
        }
        // libibverbs keeps its own record of each object that it could not destroy, and will not
        // close a channel while it has a record of a queue on it.
        if handle.kind == Kind::Channel {
            // SAFETY: the channel is live, and nothing uses it or its descriptor after this.
            unsafe { libc::close((*handle.object::<sys::ibv_comp_channel>()).fd) };
        }
        Ok(())
    }

    fn event_descriptor(&self) -> c_int {
        // SAFETY: the context is open, and this field never changes.
        unsafe { (*self.context.as_ptr()).async_fd }
    }

    fn next_event(&self) -> Option<AsyncEvent> {
        events::next_asynchronous(&self.context)
    }

    fn verbs_object(&self, object: Option<Handle>) -> *mut c_void {
        object.map_or(self.context.as_ptr().cast(), Handle::object)
    }

    fn relax(&self) {
        if self.yields {
            // SAFETY: `sched_yield` has no preconditions.
            unsafe { libc::sched_yield() };
        } else {
            core::hint::spin_loop();
        }
    }
}

/// About what one entry of a queue pins, for the message when the limit is reached.
const ENTRY_BYTES: usize = 64;
