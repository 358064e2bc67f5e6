//! Creating a queue pair: checking its options, and finding it completion queues.

use super::shared::MAX_RECEIVE_DEPTH;
use super::{Qp, QueueOptions};
use crate::backend::{Detail, QpObject, QpRequest, RESERVE, Side};
use crate::provider::DatagramKeys;
use crate::queue::{Cq, WorkQueues};
use crate::work::{MAX_SEGMENTS, largest_blocks, largest_datagram_blocks};
use crate::worker::WorkerState;
use crate::{DataPath, Device, Domain, Error, Mtu, Worker};
use alloc::rc::Rc;
use bluebell_mlx5::SendRing;

pub(super) fn check_domain(device: &Device, domain: &Domain) -> Result<(), Error> {
    if domain.device().is(device) {
        return Ok(());
    }
    Err(Error::Invalid { field: "domain", problem: "is on another device than the worker" })
}

/// Finds the worker's private doorbell register, if it has one.
pub(in crate::transport) fn probe_register(worker: &Worker) -> Result<(), Error> {
    if worker.state().dispatcher.doorbells.needs_probe() {
        let options = QueueOptions::new().send_depth(1).receive_depth(1).max_inline(0);
        create(worker.state(), &worker.device().domain()?, &options, 1, None)?;
    }
    Ok(())
}

/// Checks the options, and gives the positions that the largest operation takes up.
fn check_options(
    worker: &Rc<WorkerState>,
    domain: &Domain,
    options: &QueueOptions<'_>,
    is_datagram: bool,
) -> Result<usize, Error> {
    let device = worker.device();
    let info = device.info();
    check_domain(device, domain)?;
    Error::check_range(
        "max_segments",
        options.max_segments,
        1..=info.max_segments.min(MAX_SEGMENTS),
    )?;
    if options.timestamps {
        device.clock()?;
    }
    let blocks = if is_datagram { largest_datagram_blocks } else { largest_blocks };
    let largest = match device.path() {
        DataPath::Direct => blocks(options.sizes().max_inline, options.max_segments),
        DataPath::Verbs => 1,
    };
    let max_depth = info
        .max_queue_depth
        .min(SendRing::MAX_OUTSTANDING_BLOCKS.min(info.max_completions) / largest)
        .saturating_sub(RESERVE);
    Error::check_range("send_depth", options.sizes().send_depth, 1..=max_depth)?;
    let foreign = |field| Err(Error::Invalid { field, problem: "belongs to another worker" });
    match &options.shared_receive_queue {
        None => Error::check_range(
            "receive_depth",
            options.sizes().receive_depth,
            0..=info.max_queue_depth.min(info.max_completions).min(MAX_RECEIVE_DEPTH),
        )?,
        Some(shared) if !Rc::ptr_eq(shared.worker.state(), worker) => {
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
        Some(shared) if !shared.sends.is_of(&worker.dispatcher) => foreign("completion_queue"),
        Some(_) if options.timestamps => Err(Error::Invalid {
            field: "completion_queue",
            problem: "keeps no timestamps; leave it out, and the worker shares queues that do",
        }),
        _ => Ok(largest),
    }
}

/// With `datagrams` it is UD, and ready at once.
pub(in crate::transport) fn create(
    worker: &Rc<WorkerState>,
    domain: &Domain,
    options: &QueueOptions<'_>,
    port: u8,
    datagrams: Option<(DatagramKeys, Mtu)>,
) -> Result<Qp, Error> {
    let dispatcher = &worker.dispatcher;
    let largest = check_options(worker, domain, options, datagrams.is_some())?;
    let [of_sends, of_receives] = match (options.timestamps, datagrams) {
        (true, _) => [Detail::Timestamps; 2],
        (false, Some(_)) => [Detail::None, Detail::Senders],
        (false, None) => [Detail::None; 2],
    };
    let send_depth = options.sizes().send_depth.max(2);
    let shared = options.shared_receive_queue.as_ref().map(|shared| &shared.slots);
    let receive_depth = shared.map_or(options.sizes().receive_depth, |shared| shared.depth);

    let send_entries = send_depth * largest + RESERVE;
    let (send_cq, receive_cq) = match &options.completion_queue {
        Some(queue) => (
            queue.sends.reserve(send_entries, None)?,
            queue.receives.reserve(receive_depth, shared)?,
        ),
        None => (
            Cq::choose(dispatcher, (Side::Sends, of_sends), send_entries, None)?,
            Cq::choose(dispatcher, (Side::Receives, of_receives), receive_depth, shared)?,
        ),
    };
    let request = QpRequest {
        domain,
        port,
        send_cq: send_cq.ring(),
        receive_cq: receive_cq.ring(),
        shared_receives: shared,
        send_depth,
        receive_depth,
        max_segments: options.max_segments,
        max_inline: options.sizes().max_inline,
        auto_fence: options.auto_fence,
        datagrams,
    };
    let parts = QpObject::create(&dispatcher.doorbells, &request)?;
    Ok(Qp::new(WorkQueues::new(parts, send_cq, receive_cq)))
}
