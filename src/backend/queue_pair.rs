//! The device's queue pair object: creating it, and the changes of state that its rings depend on.
#![allow(unsafe_code)]

use super::batch::Mode;
use super::gates::AutoFence;
use super::in_flight::{FIRST_POSITION, InFlight, RESERVE};
use super::mlx5::Mlx5Send;
use super::poll::SendCq;
use super::receive::Ring;
use super::send::{Path, State};
use super::verbs::VerbsSend;
use super::window::BIND_BLOCKS;
use super::{CqRing, Doorbells, ReceiveSlots, Receiver, Sender};
use crate::device::Object;
use crate::provider::{
    CreatedQueuePair, DatagramKeys, DirectQueuePair, Handle, Provider, Queue, QueuePairRequest,
    Route,
};
use crate::work::{Counters, MAX_INLINE, Rules, largest_blocks, largest_datagram_blocks};
use crate::{Device, Domain, Error, Mtu, Placement, QueueLimits, Window};
use alloc::rc::Rc;
use alloc::sync::Arc;
use alloc::vec::Vec;
use bluebell_mlx5::cqe::QueueWord;
use bluebell_mlx5::window::BIND_UNITS;
use bluebell_mlx5::wqe::{BLOCK_BYTES, MAX_SEGMENT_BYTES, UNIT_BYTES, inline_units};
use bluebell_sys as sys;
use core::cell::{Cell, RefCell};
use core::sync::atomic::{AtomicU64, Ordering};

/// What a queue pair is to be. The sizes are within the device's limits.
pub(crate) struct QpRequest<'a> {
    pub domain: &'a Domain,
    pub port: u8,
    pub send_cq: &'a Rc<CqRing>,
    pub receive_cq: &'a Rc<CqRing>,
    pub shared_receives: Option<&'a Rc<ReceiveSlots>>,
    /// At least 2.
    pub send_depth: usize,
    pub receive_depth: usize,
    pub max_segments: usize,
    pub max_inline: usize,
    pub auto_fence: bool,
    /// Makes it UD, with packets of up to this MTU.
    pub datagrams: Option<(DatagramKeys, Mtu)>,
}

/// A new queue pair. The methods of `object` take these two halves, and no others.
pub(crate) struct Parts {
    pub object: QpObject,
    pub sender: Sender,
    pub receiver: Receiver,
}

pub(crate) struct QpObject {
    object: RefCell<Object>,
    pub number: u32,
    /// What its rings pin.
    pub ring_bytes: usize,
    /// After `object`, which has to be destroyed first.
    pub domain: Domain,
}

impl QpObject {
    pub fn create(doorbells: &Doorbells, asked: &QpRequest<'_>) -> Result<Parts, Error> {
        static NEXT_SERIAL: AtomicU64 = AtomicU64::new(0);
        let &QpRequest { domain, port, send_depth, receive_depth, shared_receives, .. } = asked;
        let device = domain.device();
        let max_message = device.port(port)?.max_message.min(MAX_SEGMENT_BYTES) as usize;
        let mut request = QueuePairRequest {
            domain: domain.handle(),
            thread_domain: doorbells.thread_domain(),
            send_cq: asked.send_cq.handle(),
            receive_cq: asked.receive_cq.handle(),
            shared_receives: shared_receives
                .and_then(|shared| shared.object.as_ref())
                .map(Object::handle),
            port,
            send_depth: send_depth + RESERVE,
            receive_depth: if shared_receives.is_some() { 0 } else { receive_depth.max(1) },
            max_segments: asked.max_segments,
            max_inline: asked.max_inline.min(MAX_INLINE),
            datagrams: asked.datagrams.map(|(keys, _)| keys),
        };
        let CreatedQueuePair { handle, number, queue } = create_with_inline(device, &mut request)?;
        let object = Object::new(device, handle);
        let QueuePairRequest { max_segments, max_inline, .. } = request;
        let is_datagram = asked.datagrams.is_some();

        let wrong_size = Error::Invalid {
            field: "the provider's rings",
            problem: "are not of the size that was asked for",
        };
        let ring_bytes = ring_bytes(&queue, &request).next_multiple_of(crate::os::page_size());
        let (path, own_ring, largest) = match queue {
            Queue::Direct(rings) => {
                let blocks = if is_datagram { largest_datagram_blocks } else { largest_blocks };
                let largest = blocks(max_inline, max_segments);
                let holds_receives = |ring: bluebell_mlx5::ReceiveRing| {
                    ring.count() >= receive_depth && ring.max_segments() >= max_segments
                };
                if !(send_depth * largest + RESERVE..=1 << 16).contains(&rings.send.blocks())
                    || !rings.receive.is_none_or(holds_receives)
                {
                    return Err(wrong_size);
                }
                let direct = Mlx5Send {
                    ring: rings.send,
                    lap: rings.send.lap(FIRST_POSITION).into(),
                    register: doorbells.register_for(&rings),
                    policy: device.provider().description().blueflame,
                };
                (Path::Direct(direct), rings.receive.map(Ring::Direct), largest)
            }
            Queue::Verbs(queue) => {
                let verbs = VerbsSend::new(queue, request.send_depth, max_segments, max_inline);
                (Path::Verbs(verbs), Some(Ring::Verbs(queue)), 1)
            }
        };
        let own =
            |ring| Rc::new(ReceiveSlots::new(ring, None, domain, receive_depth, max_segments));
        let slots = shared_receives.cloned().or_else(|| own_ring.map(own)).ok_or(wrong_size)?;

        let limits = QueueLimits {
            send_depth,
            receive_depth,
            max_inline,
            max_segments,
            max_message,
            read_depth: 0,
            mtu: None,
        };
        let queue_word = QueueWord::new().with_qpn(number & 0xff_ffff);
        let (capacity, serial) =
            (send_depth * largest, NEXT_SERIAL.fetch_add(1, Ordering::Relaxed));
        let sender = Sender {
            gates: Default::default(),
            in_flight: InFlight::new(capacity, largest),
            path,
            rules: Cell::new(Rules { domain: domain.id(), queue: serial, limits }),
            counters: Arc::new(Counters::new(device.path())),
            cq: SendCq::new(Rc::clone(asked.send_cq), number, queue_word, capacity + RESERVE),
            mode: Cell::new(Mode::Idle),
            state: Cell::new(State::Unconnected),
            fast_fetches: Cell::new(false),
            has_atomics: device.info().atomics,
            fence: AutoFence::new(asked.auto_fence),
            merger: Default::default(),
            is_datagram,
            serial,
        };
        if let Some((_, mtu)) = asked.datagrams {
            sender.opened(mtu);
        }
        Ok(Parts {
            object: Self { object: object.into(), number, ring_bytes, domain: domain.clone() },
            sender,
            receiver: Receiver::new(slots, Rc::clone(asked.receive_cq), number, queue_word),
        })
    }

    fn provider(&self) -> &dyn Provider {
        self.domain.device().provider()
    }

    /// A window that works through this queue pair alone.
    pub fn window(&self, sender: &Sender) -> Result<Window, Error> {
        // Up to half of a queue is work that no completion will end, and a bind must fit beside that.
        if matches!(sender.path, Path::Direct(_))
            && sender.in_flight.capacity < 2 * BIND_BLOCKS as u64
        {
            return Err(Error::Invalid {
                field: "send_depth",
                problem: "is too small for binding a window; make it at least 6",
            });
        }
        Window::new(&self.domain, sender.serial)
    }

    /// `None` once it is destroyed.
    pub fn handle(&self) -> Option<Handle> {
        let object = self.object.borrow();
        (!object.is_destroyed()).then(|| object.handle())
    }

    /// Whether the device has let go of it for good.
    pub fn is_gone(&self) -> bool {
        self.object.borrow().is_gone()
    }

    /// Whether it is destroyed, or is a forked child's copy of its parent's.
    pub fn is_out_of_reach(&self) -> bool {
        self.handle().is_none() || self.domain.device().is_inherited()
    }

    pub fn connect(&self, sender: &Sender, route: &Route) -> Result<(), Error> {
        let handle = self.handle().filter(|_| sender.state.get() == State::Unconnected);
        let handle = handle.ok_or(Error::Invalid {
            field: "the queue pair",
            problem: "can be connected only once; create another",
        })?;
        self.provider().connect(handle, route)?;
        sender.connected(route);
        Ok(())
    }

    pub fn placement(&self) -> Placement {
        self.handle().map_or(Placement::Unordered, |handle| self.provider().placement(handle))
    }

    /// The bytes of the newest WQE on the direct path.
    pub fn last_wqe(&self, sender: &Sender) -> Option<Vec<u8>> {
        // SAFETY: it has a handle, so it is not destroyed.
        self.handle().and_then(|_| unsafe { sender.last_wqe() })
    }

    /// Has the device flush all outstanding work.
    pub fn stop(&self) -> Result<(), Error> {
        self.handle().map_or(Ok(()), |handle| self.provider().stop(handle))
    }

    /// Ends all outstanding work as flushed, without the device's help. `reap` takes in every CQE that
    /// waits on either completion queue. No batch may be open.
    pub fn reset(
        &self,
        (sender, receiver): (&Sender, &Receiver),
        reap: impl Fn(),
    ) -> Result<(), Error> {
        let Some(handle) = self.handle() else { return Ok(()) };
        // A provider may purge a queue pair's CQEs on reset (`cq.c`, `__mlx5_cq_clean`).
        reap();
        self.provider().reset(handle)?;
        reap();
        sender.enter(State::Stopped);
        // SAFETY: a queue pair in RESET has no work, and its last CQEs were just taken in.
        unsafe {
            sender.in_flight.flush_all();
            receiver.flush_all();
        }
        Ok(())
    }

    /// Says whether the device has let go of it. If not, the caller must leak both halves, which hold
    /// its buffers.
    pub fn destroy(&self, (sender, receiver): (&Sender, &Receiver)) -> bool {
        sender.enter(State::Stopped);
        receiver.fail();
        let rings = [&sender.cq.ring, &receiver.cq];
        rings.iter().filter_map(|ring| ring.detailed()).for_each(|it| it.forget(self.number));
        self.object.borrow_mut().destroy()
    }
}

/// On verbs it is what libmlx5 would take, which keeps room for a bind in every WQE (`verbs.c`,
/// `mlx5_calc_send_wqe`).
fn ring_bytes(queue: &Queue<DirectQueuePair, sys::ibv_qp>, request: &QueuePairRequest) -> usize {
    let &QueuePairRequest { send_depth, receive_depth, max_segments, max_inline, .. } = request;
    let receives = if receive_depth == 0 { 0 } else { receive_depth.next_power_of_two() };
    let blocks = match queue {
        Queue::Direct(rings) => rings.send.blocks(),
        Queue::Verbs(_) => {
            let units = BIND_UNITS + inline_units(max_inline).max(max_segments);
            (send_depth * bluebell_mlx5::wqe::blocks(units)).next_power_of_two()
        }
    };
    blocks * BLOCK_BYTES + receives * max_segments.next_power_of_two() * UNIT_BYTES
}

/// Creates the queue pair with as much inline data as the device grants. Verbs has no way to ask
/// for that limit but to be refused.
fn create_with_inline(
    device: &Device,
    request: &mut QueuePairRequest,
) -> Result<CreatedQueuePair, Error> {
    loop {
        match device.provider().create_queue_pair(request) {
            Err(Error::Call { errno: libc::EINVAL, .. }) if request.max_inline > 0 => {
                // The next smaller power of two, at which most devices' limits lie.
                request.max_inline = request.max_inline.next_power_of_two() / 2;
            }
            Err(Error::Call { errno: libc::EINVAL, .. }) => {
                return Err(Error::Invalid {
                    field: "send_depth, receive_depth and max_segments",
                    problem: "are more than the device gives one queue pair (it answers EINVAL)",
                });
            }
            result => return result,
        }
    }
}
