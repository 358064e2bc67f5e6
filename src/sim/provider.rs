//! Plays libmlx5's part in this process: it owns the rings, records and register pages, and
//! describes them to the engine.
#![allow(unsafe_code)]

use super::dma_buf::Mapping;
use super::events::Events;
use super::replay::Replay;
use super::rings::{self, Rings, address};
use super::{Card, CardOptions, convert, datagram, lock};
use crate::provider::{
    AsyncEvent, BlueFlamePolicy, Counter, CreatedQueuePair, DatagramKeys, Description,
    DirectQueuePair, Handle, IovaRange, Kind, Membership, Path, Provider, Queue, QueuePairRequest,
    Registration, Route,
};
use crate::types::Source;
use crate::{Access, Clock, DataPath, DeviceInfo, Error, GidEntry, Instant, Placement, PortInfo};
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use bluebell_mlx5::clock::ClockInfo;
use bluebell_mlx5::wqe::AddressVector;
use bluebell_mlx5::{CompletionRing, ReceiveRing, SendRing, SharedReceiveRing};
use bluebell_sim::{
    self as sim, ClockPage, Context, Errno, HeapPage, LocalSpace, QpAttributes, QpMask, QpState,
    UarPage,
};
use bluebell_sys as sys;
use core::ffi::c_int;
use core::net::IpAddr;
use core::num::NonZeroU64;
use core::ops::Range;
use core::ptr::NonNull;
use std::sync::Mutex;

/// The registers of queue pairs outside thread domains (rdma-core mlx5.c, `get_num_low_lat_uuars`).
const SHARED_REGISTERS: usize = 12;

pub(super) struct SimulatedDevice {
    /// First, so that the card lets go of the rings before they are unmapped.
    context: Context,
    state: Mutex<State>,
    events: Arc<Events>,
    /// Completion queues are armed through this.
    arming: Page,
    description: Description,
    options: CardOptions,
    /// `None` unless the simulator is stepped.
    replay: Option<Arc<Replay>>,
    /// Tells the card that this device is still open.
    _alive: Arc<()>,
}

#[derive(Default)]
struct State {
    /// By the kind and number of their queue.
    rings: BTreeMap<(u8, usize), Rings>,
    /// The memfds that stand in for dma-bufs, by their keys.
    dma_bufs: BTreeMap<u32, Mapping>,
    /// Each private register, and whether a thread domain has it.
    private: Vec<(Page, bool)>,
    shared: Vec<Page>,
    next_shared: usize,
}

/// A page of registers. Only its first is used.
#[derive(Clone)]
struct Page {
    memory: Arc<HeapPage>,
    uar: u32,
}

impl Page {
    fn new(context: &Context) -> Result<Self, Errno> {
        let memory = Arc::new(HeapPage::default());
        Ok(Self { uar: context.add_uar(memory.clone())?, memory })
    }

    fn at(&self, offset: usize) -> NonNull<u8> {
        NonNull::from(&self.memory.words()[offset / 8..]).cast()
    }
}

fn call(call: &'static str) -> impl Fn(Errno) -> Error {
    move |Errno(errno)| Error::Call { call, errno }
}

fn handle(kind: Kind, number: u32) -> Handle {
    Handle { kind, raw: number as usize }
}

fn number(handle: Handle) -> u32 {
    handle.raw as u32
}

/// Rounds a ring's size up as libmlx5 does, which refuses what is too large with EINVAL.
fn ring_size(name: &'static str, entries: usize, most: u32) -> Result<usize, Error> {
    let size = entries.checked_next_power_of_two().filter(|size| *size <= most as usize);
    size.ok_or(call(name)(Errno::INVALID))
}

impl SimulatedDevice {
    pub fn open(card: &Card, alive: Arc<()>) -> Result<Self, Error> {
        let events = Arc::new(Events::new()?);
        // SAFETY: rings are unmapped only after their queue is destroyed or the context closed,
        // and the callers of `register` and of the rings vouch for the rest.
        let space = unsafe { LocalSpace::new() };
        let failed = call("ibv_open_device");
        let context = card.fabric.open_local(card.id, space, events.clone()).map_err(&failed)?;
        context.set_memlock(card.options.memlock);
        let timestamps = card.options.timestamps;
        Ok(Self {
            arming: Page::new(&context).map_err(failed)?,
            context,
            state: Mutex::default(),
            events,
            description: Description {
                info: DeviceInfo { timestamps, ..convert::device_info(&card.fabric.card(card.id)) },
                counter: NonZeroU64::new(sim::COUNTER_KHZ)
                    .filter(|_| timestamps)
                    .map(|khz| Counter { khz, mask: u64::MAX >> 1 }),
                path: DataPath::Direct,
                path_reason: "the device is a software ConnectX".into(),
                blueflame: BlueFlamePolicy::Always,
                announces_last_receive: true,
            },
            options: card.options.clone(),
            replay: card.replay.clone(),
            _alive: alive,
        })
    }

    fn pinning(&self, call: &'static str, bytes: usize) -> impl Fn(Errno) -> Error {
        let limit = self.options.memlock;
        move |Errno(errno)| Error::pinning(call, errno, bytes, limit)
    }

    fn own_port(&self, number: u8) -> Result<sim::Port, Errno> {
        let (fabric, card) = (self.context.fabric(), self.context.card());
        if self.is_removed() {
            return Err(Errno::IO);
        }
        fabric
            .card(card)
            .ports
            .into_iter()
            .nth(usize::from(number).wrapping_sub(1))
            .ok_or(Errno::INVALID)
    }

    fn is_removed(&self) -> bool {
        self.context.fabric().is_removed(self.context.card())
    }

    fn keep(&self, queue: Handle, rings: Rings) {
        lock(&self.state).rings.insert((queue.kind as u8, queue.raw), rings);
    }

    fn page_for(&self, thread_domain: Option<Handle>) -> Result<Page, Errno> {
        let state = &mut *lock(&self.state);
        if let Some(thread_domain) = thread_domain {
            return Ok(state.private[thread_domain.raw].0.clone());
        }
        if state.next_shared == state.shared.len() {
            state.shared.push(Page::new(&self.context)?);
        }
        let page = state.shared[state.next_shared].clone();
        state.next_shared = (state.next_shared + 1) % SHARED_REGISTERS;
        Ok(page)
    }

    fn modify(
        &self,
        qp: Handle,
        state: QpState,
        new: QpAttributes,
        mask: QpMask,
    ) -> Result<(), Error> {
        self.context
            .modify_qp(number(qp), &QpAttributes { state, ..new }, mask | QpMask::STATE)
            .map_err(call("ibv_modify_qp"))
    }

    /// Takes a new queue pair to INIT or, if it is for datagrams, to RTS.
    fn start(&self, qp: Handle, request: &QueuePairRequest) -> Result<(), Error> {
        let (port, mask) = (request.port, QpMask::PKEY_INDEX | QpMask::PORT);
        let Some(DatagramKeys { qkey, pkey_index }) = request.datagrams else {
            let access = convert::access(Access::all(), false);
            let new = QpAttributes { port, access, ..QpAttributes::default() };
            return self.modify(qp, QpState::Init, new, mask | QpMask::ACCESS);
        };
        let new = QpAttributes { port, qkey, pkey_index, ..QpAttributes::default() };
        self.modify(qp, QpState::Init, new, mask | QpMask::QKEY)?;
        self.modify(qp, QpState::Rtr, new, QpMask::empty())?;
        self.modify(qp, QpState::Rts, new, QpMask::SEND_PSN)
    }
}

impl Provider for SimulatedDevice {
    fn description(&self) -> &Description {
        &self.description
    }

    fn port(&self, port: u8) -> Result<PortInfo, Error> {
        Ok(convert::port_info(port, &self.own_port(port).map_err(call("ibv_query_port"))?))
    }

    fn gids(&self, port: u8) -> Result<Vec<GidEntry>, Error> {
        Ok(convert::gid_entries(&self.own_port(port).map_err(call("ibv_query_gid_table"))?))
    }

    fn pkey(&self, port: u8, index: u16) -> Option<u16> {
        self.own_port(port).ok()?.pkeys.get(usize::from(index)).copied()
    }

    fn create_domain(&self) -> Result<Handle, Error> {
        Ok(handle(Kind::Domain, self.context.create_pd().map_err(call("ibv_alloc_pd"))?))
    }

    fn create_thread_domain(&self) -> Result<Option<Handle>, Error> {
        let private = &mut lock(&self.state).private;
        let raw = private.iter().position(|(_, taken)| !taken).unwrap_or(private.len());
        if raw == self.options.thread_domains {
            return Ok(None);
        }
        if raw == private.len() {
            private.push((Page::new(&self.context).map_err(call("ibv_alloc_td"))?, false));
        }
        private[raw].1 = true;
        Ok(Some(Handle { kind: Kind::ThreadDomain, raw }))
    }

    unsafe fn register(
        &self,
        domain: Handle,
        memory: NonNull<[u8]>,
        iova: u64,
        access: Access,
        relaxed_ordering: bool,
    ) -> Result<Registration, Error> {
        let (address, len) = (address(memory.cast()), memory.len() as u64);
        let access = convert::access(access, relaxed_ordering);
        let init = sim::MrInit { pd: number(domain), address, len, iova, access };
        let key = self.context.register(&init).map_err(self.pinning("ibv_reg_mr", memory.len()))?;
        Ok(Registration { handle: handle(Kind::Memory, key), local_key: key, remote_key: key })
    }

    fn register_dma_buf(
        &self,
        domain: Handle,
        (descriptor, bytes): (c_int, Range<u64>),
        iova: u64,
        access: Access,
    ) -> Result<Registration, Error> {
        const CALL: &str = "ibv_reg_dmabuf_mr";
        let (mapping, len) =
            (Mapping::new(descriptor, &bytes).map_err(call(CALL))?, bytes.end - bytes.start);
        let access = convert::access(access, false) - sim::Access::WINDOW_BIND;
        let init =
            sim::MrInit { pd: number(domain), address: mapping.address(), len, iova, access };
        let key = self.context.register_unpinned(&init).map_err(call(CALL))?;
        lock(&self.state).dma_bufs.insert(key, mapping);
        Ok(Registration { handle: handle(Kind::Memory, key), local_key: key, remote_key: key })
    }

    fn create_window(&self, domain: Handle) -> Result<(Handle, u32), Error> {
        let key = self.context.create_window(number(domain)).map_err(call("ibv_alloc_mw"))?;
        Ok((handle(Kind::Window, key), key))
    }

    fn create_channel(&self) -> Result<(Handle, c_int), Error> {
        let descriptor = self.events.create_channel()?;
        Ok((handle(Kind::Channel, descriptor as u32), descriptor))
    }

    fn next_completion_event(&self, channel: Handle) -> Option<Handle> {
        Some(handle(Kind::CompletionQueue, self.events.next_completion(channel.raw as c_int)?))
    }

    fn create_completion_queue(
        &self,
        entries: usize,
        channel: Handle,
        _timestamps: bool,
    ) -> Result<(Handle, Queue<CompletionRing, sys::ibv_cq>), Error> {
        const CALL: &str = "ibv_create_cq";
        let entries = ring_size(CALL, entries.saturating_add(1), sim::limits::CQ_ENTRIES)?;
        let size = self.options.cqe_size;
        let rings = Rings::for_completions(entries, size)?;
        let init = sim::CqInit {
            ring: address(rings.at(0)),
            entries: entries as u32,
            entry_size: size as u32,
            record: address(rings.record()),
            uar: self.arming.uar,
            ignore_overrun: false,
            cookie: channel.raw as u64,
        };
        let cq = self.context.create_cq(&init).map_err(self.pinning(CALL, entries * size))?;
        // SAFETY: the queue is new, and its ring, record and page are of these sizes and stay
        // mapped until it is destroyed.
        let ring = unsafe {
            CompletionRing::new(
                rings.at(0),
                init.entries,
                size,
                rings.record(),
                self.arming.at(0),
                cq,
            )
        };
        let handle = handle(Kind::CompletionQueue, cq);
        self.keep(handle, rings);
        Ok((handle, Queue::Direct(ring)))
    }

    fn create_shared_receive_queue(
        &self,
        domain: Handle,
        depth: usize,
        max_segments: usize,
    ) -> Result<(Handle, Queue<SharedReceiveRing, sys::ibv_srq>), Error> {
        const CALL: &str = "ibv_create_srq";
        let entries = ring_size(CALL, depth.saturating_add(1), sim::limits::RING_ENTRIES)?;
        let stride = ring_size(CALL, 16 + 16 * max_segments.max(1), sim::limits::RECEIVE_STRIDE)?;
        let rings = Rings::for_shared_receives(entries, stride)?;
        let init = sim::SrqInit {
            pd: number(domain),
            ring: address(rings.at(0)),
            entries: entries as u32,
            stride: stride as u32,
            record: address(rings.record()),
            cookie: 0,
        };
        let srq = self.context.create_srq(&init).map_err(self.pinning(CALL, entries * stride))?;
        let tail = (entries - 1) as u16;
        // SAFETY: the queue is new and linked in order, and stays mapped until it is destroyed.
        let ring = unsafe { SharedReceiveRing::new(rings.at(0), stride, tail, rings.record()) };
        let handle = handle(Kind::SharedReceiveQueue, srq);
        self.keep(handle, rings);
        Ok((handle, Queue::Direct(ring)))
    }

    fn create_queue_pair(&self, request: &QueuePairRequest) -> Result<CreatedQueuePair, Error> {
        const CALL: &str = "mlx5dv_create_qp";
        if request.max_inline > self.options.max_inline {
            return Err(call(CALL)(Errno::INVALID));
        }
        let blocks = ring_size(CALL, rings::send_blocks(request), sim::limits::RING_ENTRIES)?;
        let entries = ring_size(CALL, request.receive_depth, sim::limits::RING_ENTRIES)?;
        let stride = ring_size(CALL, 16 * request.max_segments, sim::limits::RECEIVE_STRIDE)?;
        let bytes = blocks * 64 + entries * stride;
        let rings = Rings::zeroed(bytes)?;
        let (send, receive) = (rings.at(0), rings.at(blocks * 64));
        let page = self.page_for(request.thread_domain).map_err(call(CALL))?;
        let own = sim::Receives::Ring {
            ring: address(receive),
            entries: entries as u32,
            stride: stride as u32,
        };
        let init = sim::QpInit {
            transport: request.datagrams.map_or(sim::Transport::Rc, |_| sim::Transport::Ud),
            pd: number(request.domain),
            send_cq: number(request.send_cq),
            receive_cq: number(request.receive_cq),
            send_ring: address(send),
            send_blocks: blocks as u32,
            receives: request.shared_receives.map_or(own, |srq| sim::Receives::Shared(number(srq))),
            record: address(rings.record()),
            uar: page.uar,
            // libmlx5's own index, which tells a direct poller nothing.
            user_index: Some(0),
            scatter_receives: false,
            scatter_responses: false,
            cookie: 0,
        };
        let qpn = self.context.create_qp(&init).map_err(self.pinning(CALL, bytes))?;
        let direct = DirectQueuePair {
            // SAFETY: the ring is new and of this size, and stays mapped until it is destroyed.
            send: unsafe { SendRing::new(send, blocks, rings.record(), qpn) },
            receive: request.shared_receives.is_none().then(|| {
                // SAFETY: likewise; it starts on a block boundary.
                unsafe { ReceiveRing::new(receive, entries, stride, rings.record()) }
            }),
            register: page.at(sim::FIRST_REGISTER),
            half_bytes: if self.options.write_combining { sim::REGISTER_HALF } else { 0 },
        };
        let handle = handle(Kind::QueuePair, qpn);
        self.keep(handle, rings);

        if let Err(error) = self.start(handle, request) {
            self.destroy(handle)?;
            return Err(error);
        }
        Ok(CreatedQueuePair { handle, number: qpn, queue: Queue::Direct(direct) })
    }

    fn connect(&self, queue_pair: Handle, route: &Route) -> Result<(), Error> {
        use QpMask as M;
        let new = convert::attributes(route);
        let peer = M::PATH | M::PKEY_INDEX | M::MTU | M::PEER_QPN | M::RECEIVE_PSN;
        self.modify(queue_pair, QpState::Rtr, new, peer | M::RESPONDER_DEPTH | M::MIN_RNR_TIMER)?;
        let retries = M::TIMEOUT | M::RETRY_COUNT | M::RNR_RETRY;
        self.modify(queue_pair, QpState::Rts, new, retries | M::SEND_PSN | M::INITIATOR_DEPTH)
    }

    fn create_address_handle(
        &self,
        _domain: Handle,
        path: &Path,
    ) -> Result<(Handle, Queue<AddressVector, sys::ibv_ah>), Error> {
        let resolve =
            || Ok((self.own_port(path.port)?, self.context.resolve(&convert::path(path))?));
        let (port, mac) = resolve().map_err(call("ibv_create_ah"))?;
        let vector = datagram::address_vector(path, port.link_layer, mac);
        Ok((handle(Kind::AddressHandle, 0), Queue::Direct(vector)))
    }

    fn join(
        &self,
        from: &Source,
        group: IpAddr,
        only_sends: bool,
    ) -> Result<Box<dyn Membership>, Error> {
        Ok(Box::new(datagram::Join::new(&self.context, from, group, only_sends)))
    }

    fn set_attached(
        &self,
        queue_pair: Handle,
        group: &Path,
        is_attached: bool,
    ) -> Result<(), Error> {
        let (qp, gid) =
            (number(queue_pair), group.global.map_or([0; 16], |global| global.peer_gid.0));
        if is_attached {
            self.context.attach_multicast(qp, gid).map_err(call("ibv_attach_mcast"))
        } else {
            self.context.detach_multicast(qp, gid).map_err(call("ibv_detach_mcast"))
        }
    }

    fn read_counter(&self) -> Result<u64, Error> {
        Ok(self.context.fabric().cycles())
    }

    fn clock_info(&self) -> Option<ClockInfo> {
        let ClockPage { nanos, fraction, cycles, .. } = ClockPage::at(self.context.fabric().now());
        let (multiplier, shift, mask) =
            (ClockPage::MULTIPLIER as u32, ClockPage::SHIFT, ClockPage::MASK);
        Some(ClockInfo { nanos, fraction, cycles, multiplier, shift, mask })
    }

    fn stop(&self, queue_pair: Handle) -> Result<(), Error> {
        self.modify(queue_pair, QpState::Error, QpAttributes::default(), QpMask::empty())
    }

    fn reset(&self, queue_pair: Handle) -> Result<(), Error> {
        self.modify(queue_pair, QpState::Reset, QpAttributes::default(), QpMask::empty())
            .or_else(|error| if self.is_removed() { Ok(()) } else { Err(error) })
    }

    fn placement(&self, _: Handle) -> Placement {
        self.options.placement
    }

    fn destroy(&self, object: Handle) -> Result<(), Error> {
        // Held throughout, or another thread could get the same number and lose its rings.
        let mut state = lock(&self.state);
        let (context, number) = (&self.context, number(object));
        match object.kind {
            Kind::ThreadDomain => state.private[object.raw].1 = false,
            Kind::Channel => self.events.destroy_channel(number as c_int),
            Kind::AddressHandle => {}
            _ if self.is_removed() => {}
            Kind::Domain => context.destroy_pd(number).map_err(call("ibv_dealloc_pd"))?,
            Kind::Memory => context.deregister(number).map_err(call("ibv_dereg_mr"))?,
            Kind::Window => context.destroy_window(number).map_err(call("ibv_dealloc_mw"))?,
            Kind::CompletionQueue => {
                context.destroy_cq(number).map_err(call("ibv_destroy_cq"))?;
                self.events.forget_completion_queue(number);
            }
            Kind::SharedReceiveQueue => {
                context.destroy_srq(number).map_err(call("ibv_destroy_srq"))?
            }
            Kind::QueuePair => {
                context.destroy_qp(number).map_err(call("ibv_destroy_qp"))?;
                self.events.forget_queue_pair(number);
            }
        }
        state.rings.remove(&(object.kind as u8, object.raw));
        if object.kind == Kind::Memory {
            state.dma_bufs.remove(&number);
        }
        Ok(())
    }

    fn event_descriptor(&self) -> c_int {
        self.events.descriptor()
    }

    fn next_event(&self) -> Option<AsyncEvent> {
        self.events.next()
    }

    fn relax(&self) {
        self.context.fabric().relax();
    }

    fn pinning_limit(&self) -> Option<u64> {
        self.options.memlock
    }

    fn clock(&self) -> Option<Box<dyn Clock>> {
        let fabric = self.replay.is_some().then(|| self.context.fabric().clone())?;
        Some(Box::new(move || Instant::default() + fabric.now()))
    }

    fn fill_random(&self, bytes: &mut [u8]) -> Result<(), Error> {
        let Some(replay) = &self.replay else { return crate::os::fill_random(bytes) };
        replay.fill_random(bytes);
        Ok(())
    }

    fn reserve_iovas(&self, len: usize) -> Option<Box<dyn IovaRange>> {
        Some(Box::new(self.replay.as_ref()?.reserve_iovas(len)))
    }
}
