//! The set-up interface to a device, which rdma-core and the in-process simulator both implement.
//!
//! Nothing here is on the data path. A provider creates objects, and says where their rings are
//! (direct path) or what their verbs handles are (verbs path); the queues do the rest.
#![allow(unsafe_code)]

pub(crate) mod rdma_core;

use crate::types::Source;
use crate::{Access, Clock, DataPath, DeviceInfo, Error, Gid, GidEntry, Mtu, Placement, PortInfo};
use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use bluebell_mlx5::clock::ClockInfo;
use bluebell_mlx5::wqe::AddressVector;
use bluebell_mlx5::{CompletionRing, ReceiveRing, SendRing, SharedReceiveRing};
use bluebell_sys as sys;
use core::ffi::c_int;
use core::fmt::Debug;
use core::net::IpAddr;
use core::num::NonZeroU64;
use core::ops::Range;
use core::ptr::NonNull;

/// An object that a provider created. What the number means is the provider's business.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Handle {
    pub kind: Kind,
    pub raw: usize,
}

impl Handle {
    /// The libibverbs object, if rdma-core made it.
    pub fn object<T>(self) -> *mut T {
        core::ptr::with_exposed_provenance_mut(self.raw)
    }
}

/// The `ibv_access_flags` of a peer's rights.
pub(crate) fn remote_flags(access: Access) -> u32 {
    let flag = |wanted, flag| if access.contains(wanted) { flag } else { 0 };
    flag(Access::REMOTE_READ, sys::IBV_ACCESS_REMOTE_READ)
        | flag(Access::REMOTE_WRITE, sys::IBV_ACCESS_REMOTE_WRITE)
        | flag(Access::REMOTE_ATOMIC, sys::IBV_ACCESS_REMOTE_ATOMIC)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Domain,
    ThreadDomain,
    Memory,
    Window,
    Channel,
    CompletionQueue,
    SharedReceiveQueue,
    QueuePair,
    AddressHandle,
}

/// What is settled when a device is opened.
#[derive(Debug)]
pub(crate) struct Description {
    pub info: DeviceInfo,
    pub path: DataPath,
    /// Why that path, as a phrase: "the device is not an mlx5".
    pub path_reason: String,
    pub blueflame: BlueFlamePolicy,
    /// Whether [`AsyncEvent::LastReceive`] can be counted on.
    pub announces_last_receive: bool,
    /// `None` if it has no timestamps.
    pub counter: Option<Counter>,
}

/// The counter with which a device stamps completions.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Counter {
    pub khz: NonZeroU64,
    /// The bits that it has.
    pub mask: u64,
}

/// Which lone WQEs may go by BlueFlame (`qp.c`, `post_send_db`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BlueFlamePolicy {
    Always,
    /// `MLX5_POST_SEND_PREFER_BF=0`.
    InlineOnly,
    /// `MLX5_SHUT_UP_BF`.
    Never,
}

#[derive(Debug)]
pub(crate) struct Registration {
    pub handle: Handle,
    pub local_key: u32,
    pub remote_key: u32,
}

/// I/O virtual addresses, by which work names a mapping in place of the mapping's own. They start a
/// page, and are no other memory's until this is dropped.
pub(crate) trait IovaRange: Debug + Send + Sync {
    fn start(&self) -> u64;
}

/// A queue's data path. Every queue of a device is on the device's path.
#[derive(Debug)]
pub(crate) enum Queue<D, V> {
    Direct(D),
    Verbs(NonNull<V>),
}

#[derive(Debug)]
pub(crate) struct QueuePairRequest {
    pub domain: Handle,
    pub thread_domain: Option<Handle>,
    pub send_cq: Handle,
    pub receive_cq: Handle,
    pub shared_receives: Option<Handle>,
    pub port: u8,
    pub send_depth: usize,
    /// Zero with `shared_receives`, and at least one without.
    pub receive_depth: usize,
    /// For sends and for receives; at least one.
    pub max_segments: usize,
    pub max_inline: usize,
    /// Makes it UD, and not RC.
    pub datagrams: Option<DatagramKeys>,
}

/// Whose datagrams a queue pair takes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DatagramKeys {
    pub qkey: u32,
    pub pkey_index: u16,
}

#[derive(Debug)]
pub(crate) struct CreatedQueuePair {
    pub handle: Handle,
    pub number: u32,
    pub queue: Queue<DirectQueuePair, sys::ibv_qp>,
}

/// The rings of a new queue pair. Nothing is scattered to its CQEs, and it has no signatures.
#[derive(Debug)]
pub(crate) struct DirectQueuePair {
    /// Holds at least `send_depth` of the largest WQEs that the request allows.
    pub send: SendRing,
    /// `None` with a shared receive queue.
    pub receive: Option<ReceiveRing>,
    /// `bf.reg`: the same for every queue pair of a thread domain, and mapped until the device closes.
    pub register: NonNull<u8>,
    /// `bf.size`.
    pub half_bytes: usize,
}

/// Everything that takes a queue pair from INIT through RTR to RTS, in the encodings of `ibv_qp_attr`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Route {
    pub path: Path,
    pub pkey_index: u16,
    pub mtu: Mtu,
    pub peer_qpn: u32,
    pub send_psn: u32,
    pub receive_psn: u32,
    /// `max_rd_atomic`.
    pub initiator_depth: u8,
    /// `max_dest_rd_atomic`.
    pub responder_depth: u8,
    pub timeout: u8,
    pub retries: u8,
    pub rnr_retries: u8,
    pub rnr_timer: u8,
}

/// The way to a peer's port, or to a multicast group (`ibv_ah_attr`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Path {
    pub port: u8,
    pub peer_lid: u16,
    /// Always on RoCE, and on InfiniBand if either end needs it.
    pub global: Option<GlobalRoute>,
    pub service_level: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct GlobalRoute {
    pub peer_gid: Gid,
    pub gid_index: u8,
    pub traffic_class: u8,
    pub flow_label: u32,
    pub hop_limit: u8,
}

/// A port's join of a multicast group. Dropping it leaves the group.
pub(crate) trait Membership {
    /// The way to the group and its Q_Key, once the network has answered. This never waits.
    fn poll(&mut self) -> Result<Option<(Path, u32)>, Error>;
}

/// An asynchronous event, already acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AsyncEvent {
    PortActive {
        port: u8,
    },
    PortDown {
        port: u8,
    },
    /// The GID table or the LID changed.
    AddressChanged {
        port: u8,
    },
    /// `IBV_EVENT_QP_FATAL`, `_QP_REQ_ERR` or `_QP_ACCESS_ERR`.
    QueuePairFailed {
        qpn: u32,
    },
    /// `IBV_EVENT_QP_LAST_WQE_REACHED`: a failed queue pair has ended its last shared receive.
    LastReceive {
        qpn: u32,
    },
    DeviceFailed,
}

/// An open device.
///
/// The rings and verbs handles that it returns stay valid until their object is destroyed. Callers
/// pass only live handles of the right kind that this provider made, and destroy an object before
/// anything that it was made from.
pub(crate) trait Provider: Send + Sync + 'static {
    fn description(&self) -> &Description;

    fn port(&self, port: u8) -> Result<PortInfo, Error>;

    /// The filled slots of the port's table, read afresh.
    fn gids(&self, port: u8) -> Result<Vec<GidEntry>, Error>;

    /// A slot of an InfiniBand port's P_Key table, or `None` past its end.
    fn pkey(&self, port: u8, index: u16) -> Option<u16>;

    fn create_domain(&self) -> Result<Handle, Error>;

    /// A private doorbell register, or `None` if the device has none, or none left.
    fn create_thread_domain(&self) -> Result<Option<Handle>, Error>;

    /// Registers memory, always with local write access and, if the device has windows, the right to
    /// bind them. Work names its first byte `iova`, which has the same offset in a page.
    ///
    /// # Safety
    ///
    /// The range stays mapped until the registration is destroyed, and it is sound for the device
    /// to read and write it as `access` and posted work allow.
    unsafe fn register(
        &self,
        domain: Handle,
        memory: NonNull<[u8]>,
        iova: u64,
        access: Access,
        relaxed_ordering: bool,
    ) -> Result<Registration, Error>;

    /// Registers `bytes` of a dma-buf, as [`register`](Self::register) does but for windows.
    fn register_dma_buf(
        &self,
        domain: Handle,
        dma_buf: (c_int, Range<u64>),
        iova: u64,
        access: Access,
    ) -> Result<Registration, Error>;

    /// A free type 2 memory window, and its key.
    fn create_window(&self, domain: Handle) -> Result<(Handle, u32), Error>;

    /// A completion channel and its descriptor, which does not block and is readable while an
    /// event waits.
    fn create_channel(&self) -> Result<(Handle, c_int), Error>;

    /// Takes and acknowledges one waiting event, and names the completion queue that raised it.
    fn next_completion_event(&self, channel: Handle) -> Option<Handle>;

    /// A completion queue that holds at least `entries`. With `timestamps`, one on the verbs path is
    /// an `ibv_cq_ex`.
    fn create_completion_queue(
        &self,
        entries: usize,
        channel: Handle,
        timestamps: bool,
    ) -> Result<(Handle, Queue<CompletionRing, sys::ibv_cq>), Error>;

    /// A shared receive queue that takes at least `depth` receives.
    fn create_shared_receive_queue(
        &self,
        domain: Handle,
        depth: usize,
        max_segments: usize,
    ) -> Result<(Handle, Queue<SharedReceiveRing, sys::ibv_srq>), Error>;

    /// An RC queue pair in INIT that allows every remote operation the device has; regions decide
    /// what a peer reaches. It has at least what was asked for. If `max_inline` is too large the
    /// error is `Call` with EINVAL, and the caller tries less. One for datagrams is in RTS.
    fn create_queue_pair(&self, request: &QueuePairRequest) -> Result<CreatedQueuePair, Error>;

    fn connect(&self, queue_pair: Handle, route: &Route) -> Result<(), Error>;

    /// On RoCE this has the kernel find the next hop, which can take a second.
    fn create_address_handle(
        &self,
        domain: Handle,
        path: &Path,
    ) -> Result<(Handle, Queue<AddressVector, sys::ibv_ah>), Error>;

    /// Starts to tell the network that a port wants a group's packets, or will only send to it.
    fn join(
        &self,
        from: &Source,
        group: IpAddr,
        only_sends: bool,
    ) -> Result<Box<dyn Membership>, Error>;

    /// Gives a queue pair the packets of a group, or stops that. It cannot be destroyed meanwhile.
    fn set_attached(
        &self,
        queue_pair: Handle,
        group: &Path,
        is_attached: bool,
    ) -> Result<(), Error>;

    /// The device's [`Counter`] now.
    fn read_counter(&self) -> Result<u64, Error>;

    /// How the kernel turns that into the time, which only an mlx5's driver says.
    fn clock_info(&self) -> Option<ClockInfo>;

    /// Moves a queue pair to ERR, which flushes its work.
    fn stop(&self, queue_pair: Handle) -> Result<(), Error>;

    /// Moves a queue pair to RESET. The device has then let go of its work, without completing it.
    /// It succeeds on a device that has been removed.
    fn reset(&self, queue_pair: Handle) -> Result<(), Error>;

    /// What the device promises for WRITEs that land through this connected queue pair.
    fn placement(&self, queue_pair: Handle) -> Placement;

    /// On failure the object is still live, and the caller leaks whatever it can reach. It succeeds
    /// on a device that has been removed.
    fn destroy(&self, object: Handle) -> Result<(), Error>;

    /// A descriptor that does not block, and is readable while an asynchronous event waits.
    fn event_descriptor(&self) -> c_int;

    fn next_event(&self) -> Option<AsyncEvent>;

    /// The libibverbs object behind a handle, or with `None` the context. Null in the simulator.
    fn verbs_object(&self, _object: Option<Handle>) -> *mut core::ffi::c_void {
        core::ptr::null_mut()
    }

    /// One turn of a wait loop. A software device needs the CPU, or a step, to get anywhere.
    fn relax(&self) {
        core::hint::spin_loop();
    }

    /// How many bytes the process may pin, if it is held to a limit.
    fn pinning_limit(&self) -> Option<u64>;

    /// The device's own idea of time, which only a stepped simulator has.
    fn clock(&self) -> Option<Box<dyn Clock>> {
        None
    }

    /// Fills `bytes` with random ones, which on a stepped simulator follow from its seed.
    fn fill_random(&self, bytes: &mut [u8]) -> Result<(), Error> {
        crate::os::fill_random(bytes)
    }

    /// Addresses for a mapping of `len` bytes in whole pages. Only a stepped simulator has any to
    /// give, since those that `mmap` chooses differ from run to run.
    fn reserve_iovas(&self, _len: usize) -> Option<Box<dyn IovaRange>> {
        None
    }
}
