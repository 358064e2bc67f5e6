//! Creating, connecting and closing a queue pair.

use super::batch::Mode;
use super::counters::Counters;
use super::cq::{Cq, Side};
use super::direct::DirectSend;
use super::ledger::{FIRST_POSITION, Ledger, RESERVE};
use super::options::{MAX_INLINE, MAX_SEGMENTS, largest_blocks};
use super::receive::{Receives, Ring};
use super::shared::MAX_RECEIVE_DEPTH;
use super::state::{SendPoll, Sender};
use super::verbs::VerbsSend;
use super::{Core, Home, QueueLimits, QueueOptions};
use crate::device::Object;
use crate::provider::{CreatedQueuePair, Queue, QueuePairRequest, Route};
use crate::{Cause, DataPath, Device, Domain, Error, Failure};
use alloc::rc::Rc;
use alloc::sync::Arc;
use bluebell_mlx5::SendRing;
use bluebell_mlx5::cqe::QueueWord;
use bluebell_mlx5::wqe::MAX_SEGMENT_BYTES;
use core::cell::Cell;

pub(super) fn check_domain(device: &Device, domain: &Domain) -> Result<(), Error> {
    if domain.device().is(device) {
        return Ok(());
    }
    Err(Error::Invalid { field: "domain", problem: "is on another device than the worker" })
}

/// Finds the thread domain's register, which only a queue pair can show.
pub(super) fn probe_register(home: &Rc<Home>) -> Result<(), Error> {
    let options = QueueOptions::new().send_depth(1).receive_depth(1).max_inline(0);
    Core::create(home, &home.device().domain()?, &options, 1)?.close();
    Ok(())
}

/// Checks the options, and gives the positions that the largest operation takes up.
fn check_options(
    home: &Rc<Home>,
    domain: &Domain,
    options: &QueueOptions<'_>,
) -> Result<usize, Error> {
    let device = home.device();
    let info = device.info();
    check_domain(device, domain)?;
    Error::check_range(
        "max_segments",
        options.max_segments,
        1..=info.max_segments.min(MAX_SEGMENTS),
    )?;
    let largest = match device.path() {
        DataPath::Direct => largest_blocks(options.max_inline, options.max_segments),
        DataPath::Verbs => 1,
    };
    let max_depth = info
        .max_queue_depth
        .min(SendRing::MAX_OUTSTANDING_BLOCKS.min(info.max_completions) / largest)
        .saturating_sub(RESERVE);
    Error::check_range("send_depth", options.send_depth, 1..=max_depth)?;
    let foreign = |field| Err(Error::Invalid { field, problem: "belongs to another worker" });
    match &options.shared_receive_queue {
        None => Error::check_range(
            "receive_depth",
            options.receive_depth,
            0..=info.max_queue_depth.min(info.max_completions).min(MAX_RECEIVE_DEPTH),
        )?,
        Some(shared) if !Rc::ptr_eq(shared.worker.home(), home) => {
            return foreign("shared_receive_queue");
        }
        Some(shared) if shared.domain() != domain => {
            return Err(Error::Invalid {
                field: "shared_receive_queue",
                problem: "is in another domain",
            });
        }
        Some(_) => {}
    }
    match &options.completion_queue {
        Some(shared) if !shared.sends.is_of(home) => foreign("completion_queue"),
        _ => Ok(largest),
    }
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

impl Core {
    pub(super) fn create(
        home: &Rc<Home>,
        domain: &Domain,
        options: &QueueOptions<'_>,
        port: u8,
    ) -> Result<Rc<Self>, Error> {
        let device = home.device();
        let largest = check_options(home, domain, options)?;
        let max_message = device.port(port)?.max_message.min(MAX_SEGMENT_BYTES) as usize;
        let send_depth = options.send_depth.max(2);
        let shared = options.shared_receive_queue.as_ref().map(|shared| &shared.receives);
        let receive_depth = shared.map_or(options.receive_depth, |shared| shared.depth);

        let send_entries = send_depth * largest + RESERVE;
        let (send_cq, receive_cq) = match &options.completion_queue {
            Some(queue) => (Rc::clone(&queue.sends), Rc::clone(&queue.receives)),
            None => (
                Cq::new(home, Side::Sends, send_entries)?,
                Cq::new(home, Side::Receives, receive_depth.max(1))?,
            ),
        };
        send_cq.check_room(send_entries)?;
        receive_cq
            .check_room(shared.map_or(receive_depth, |shared| receive_cq.needed_by(shared)))?;

        let mut request = QueuePairRequest {
            domain: domain.handle(),
            thread_domain: home.thread_domain(),
            send_cq: send_cq.handle(),
            receive_cq: receive_cq.handle(),
            shared_receives: shared.and_then(|shared| shared.object.as_ref()).map(Object::handle),
            port,
            send_depth: send_depth + RESERVE,
            receive_depth: if shared.is_some() { 0 } else { receive_depth.max(1) },
            max_segments: options.max_segments,
            max_inline: options.max_inline.min(MAX_INLINE),
        };
        let created = create_with_inline(device, &mut request)?;
        let object = Object::new(device, created.handle);
        let QueuePairRequest { max_segments, max_inline, .. } = request;

        let wrong_size = Error::Invalid {
            field: "the provider's rings",
            problem: "are not of the size that was asked for",
        };
        let (sender, own_ring, largest) = match created.queue {
            Queue::Direct(rings) => {
                let largest = largest_blocks(max_inline, max_segments);
                let holds_receives = |ring: bluebell_mlx5::ReceiveRing| {
                    ring.count() >= receive_depth && ring.max_segments() >= max_segments
                };
                if !(send_depth * largest + RESERVE..=1 << 16).contains(&rings.send.blocks())
                    || !rings.receive.is_none_or(holds_receives)
                {
                    return Err(wrong_size);
                }
                let policy = device.provider().description().blueflame;
                let direct = DirectSend {
                    ring: rings.send,
                    lap: rings.send.lap(FIRST_POSITION).into(),
                    register: home.register_for(&rings),
                    policy,
                };
                (Sender::Direct(direct), rings.receive.map(Ring::Direct), largest)
            }
            Queue::Verbs(queue) => {
                let verbs = VerbsSend::new(queue, request.send_depth, max_segments, max_inline);
                (Sender::Verbs(verbs), Some(Ring::Verbs(queue)), 1)
            }
        };
        let own = || {
            own_ring
                .map(|ring| Rc::new(Receives::new(ring, None, domain, receive_depth, max_segments)))
        };
        let receives = shared.cloned().or_else(own).ok_or(wrong_size)?;

        let core = Rc::new(Self {
            object: object.into(),
            gates: Default::default(),
            ledger: Ledger::new(send_depth * largest, largest),
            sender,
            counters: Arc::new(Counters::new(device.path())),
            limits: Cell::new(QueueLimits {
                send_depth,
                receive_depth,
                max_inline,
                max_segments,
                max_message,
                read_depth: 0,
                mtu: None,
            }),
            domain_id: domain.id(),
            number: created.number,
            queue_word: QueueWord::new().with_qpn(created.number & 0xff_ffff),
            mode: Cell::new(Mode::Idle),
            mergeable: Cell::new(None),
            send_poll: Cell::new(SendPoll::Ledger),
            plain_fetches: Cell::new(false),
            auto_fence: options.auto_fence,
            unfenced_until: Cell::new(0),
            connected: Cell::new(false),
            failure: Cell::new(None),
            abandon_due: Cell::new(false),
            stalled: Cell::new(false),
            receives,
            arrivals: Default::default(),
            send_cq,
            receive_cq,
            send_entries,
            token: Cell::new(created.number.into()),
            listed: Cell::new(false),
            peer_closed: Cell::new(false),
            domain: domain.clone(),
            home: Rc::clone(home),
        });
        core.send_cq.attach(&core);
        core.receive_cq.attach(&core);
        home.add_queue(&core);
        Ok(core)
    }

    pub(super) fn connect(&self, route: &Route) -> Result<(), Error> {
        if self.connected.get() || self.failure.get().is_some() {
            return Err(Error::Invalid {
                field: "the queue pair",
                problem: "can be connected only once; create another",
            });
        }
        self.provider().connect(self.handle(), route)?;
        self.connected.set(true);
        self.limits.set(QueueLimits {
            read_depth: route.initiator_depth.into(),
            mtu: Some(route.mtu),
            ..self.limits.get()
        });
        self.plain_fetches.set(
            !self.auto_fence && route.initiator_depth > 0 && self.domain.device().info().atomics,
        );
        self.open_gates(self.ledger.producer.get());
        Ok(())
    }

    /// Destroys the queue pair. If the device will not let go of it, it stays with the worker for
    /// good, and so do its buffers and its domain.
    pub(super) fn close(&self) {
        if self.is_out_of_reach() {
            return;
        }
        let device = self.domain.device();
        if self.receives.is_shared() {
            // This flushes a shared receive that a message had started to fill, and on verbs the
            // provider would discard the CQEs of those that it had finished.
            if self.abort().is_ok() && self.connected.get() {
                device.await_last_receive(self.number);
            }
            self.gather();
        }
        // Nothing is posted from here on, whoever still holds the core.
        self.note_failure(Failure::new(Cause::Aborted));
        if !self.object.borrow_mut().destroy() {
            return;
        }
        device.forget_queue_pair(self.number);
        // On the direct path its CQEs outlive it, and its number can be given out again.
        self.gather();
        self.receives.repost(&self.arrivals);
        self.send_cq.detach(self);
        self.receive_cq.detach(self);
        self.home.remove_queue(self);
        // Its number may be another's now, so it must never be listed as ready again.
        self.listed.set(true);
    }
}
