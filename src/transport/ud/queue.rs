//! The public handle to a UD queue pair.

use super::datagram::HEADER;
use super::groups::{Groups, Member};
use super::handles::Handles;
use super::{Datagram, DatagramBatch, DatagramOptions, Destination};
use crate::provider::DatagramKeys;
use crate::queue::Wakers;
use crate::route::{Address, Local};
use crate::stats::{self, Source as _};
use crate::transport::rc::{self, Qp};
use crate::types::MAX_NUMBER;
use crate::work::op::{Work, kind};
use crate::worker::{self, Attempt, Polled, Status, Waitable, WorkerState};
use crate::{
    Batch, Buffer, Completion, Deadline, Domain, Error, Failure, QueueLimits, QueueStats, Rejected,
    Source, Ticket, Worker,
};
use alloc::rc::Rc;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::IpAddr;
use core::{fmt, mem, slice};

/// A UD queue pair. It sends to any [`Destination`], and receives from anyone who has its Q_Key.
///
/// It keeps its own receives posted, each with room for the longest packet, so that no sender can fail it.
/// On the direct path, posting and polling do not allocate, lock, call C or enter the kernel.
pub struct DatagramQueue<'w> {
    qp: Qp,
    /// The buffer of the last datagram, and its immediate.
    lent: Option<(Buffer, Option<u32>)>,
    handles: Handles,
    groups: Groups,
    local: Local,
    qkey: u32,
    worker: &'w Worker,
}

impl Worker {
    /// Creates a datagram queue in `domain`. It is ready at once.
    pub fn datagram_queue(
        &self,
        domain: &Domain,
        options: &DatagramOptions,
    ) -> Result<DatagramQueue<'_>, Error> {
        let (local, qkey) = (Local::resolve(self.device(), &options.route)?, options.qkey);
        // Keys with the top bit set are for the kernel's own protocols.
        Error::check_range("qkey", qkey as usize, 0..=i32::MAX as usize)?;
        let (source, mtu) = (local.source(), local.address(0).mtu());
        let datagrams = Some((DatagramKeys { qkey, pkey_index: source.pkey_index }, mtu));
        let qp =
            rc::create(self.state(), domain, &options.queue(mtu.bytes()), local.port(), datagrams)?;
        if options.receive_depth > 0 {
            let mut pool =
                domain.pool(options.receive_depth, HEADER + source.port.max_mtu.bytes())?;
            core::iter::from_fn(|| pool.take())
                .try_for_each(|buffer| qp.receive.post(buffer, 0))?;
        }
        let (handles, groups) = Default::default();
        Ok(DatagramQueue { qp, lent: None, handles, groups, local, qkey, worker: self })
    }
}

impl<'w> DatagramQueue<'w> {
    /// What a peer needs to send to it, besides the Q_Key.
    pub fn address(&self) -> Address {
        self.local.address(self.qp.number())
    }

    /// The way to the queue pair at `peer`.
    ///
    /// Address handles are cached for each of the peer's ports. The first for one enters the kernel, and on
    /// RoCE waits for it to find the next hop, which takes a second if nobody answers.
    pub fn destination(&mut self, peer: &Address) -> Result<Destination, Error> {
        let path = self.local.route_to(peer)?.path;
        let handle =
            self.handles.get(&self.qp, &path).map_err(|error| self.local.explain(peer, error))?;
        Ok(Destination::new(self.qp.send.serial(), handle, peer.qpn(), self.qkey))
    }

    /// Joins a multicast group, and gives the way to it. From then on the queue receives all that is sent
    /// there, its own datagrams included. The worker is driven while the network answers.
    ///
    /// # Errors
    ///
    /// [`Error::NoConnectionManager`] without librdmacm, which tells the switches or the subnet manager.
    pub fn join(
        &mut self,
        group: IpAddr,
        deadline: impl Into<Deadline>,
    ) -> Result<Destination, Error> {
        self.join_as((group, true), deadline.into())
    }

    /// As [`join`](Self::join), for a queue that only sends to the group.
    pub fn join_as_sender(
        &mut self,
        group: IpAddr,
        deadline: impl Into<Deadline>,
    ) -> Result<Destination, Error> {
        self.join_as((group, false), deadline.into())
    }

    fn join_as(
        &mut self,
        (group, receives): (IpAddr, bool),
        deadline: Deadline,
    ) -> Result<Destination, Error> {
        let worker = self.worker.state();
        let member = Member { worker, queues: &self.qp, local: &self.local, qkey: self.qkey };
        let (path, qkey) =
            self.groups.join(member, (group.to_canonical(), receives), deadline.on(worker))?;
        Ok(Destination::new(
            self.qp.send.serial(),
            self.handles.get(&self.qp, &path)?,
            MAX_NUMBER,
            qkey,
        ))
    }

    /// Leaves a group, and says whether it had joined. Datagrams that have arrived can still be received.
    pub fn leave(&mut self, group: IpAddr) -> bool {
        self.groups.leave(&self.qp, |joined| joined == group.to_canonical())
    }

    /// Sends one datagram, by BlueFlame if it fits. Its completion says only that it has left.
    ///
    /// One from a [`Buffer`] always has a completion, which hands that back.
    ///
    /// # Errors
    ///
    /// As [`QueuePair::post`](crate::QueuePair::post), and
    /// [`DatagramTooLong`](crate::PostError::DatagramTooLong) over the MTU.
    #[inline(always)]
    pub fn post<P: Source>(
        &mut self,
        to: &Destination,
        work: Work<P, kind::Send>,
    ) -> Result<Ticket, Rejected<P::Returned>> {
        self.qp.send.post(work.to(to))
    }

    /// Sends whatever `fill` pushes, and rings once when it returns or unwinds.
    #[inline(always)]
    pub fn batch<T>(&mut self, fill: impl FnOnce(&mut DatagramBatch<'_, '_>) -> T) -> T {
        Batch::run(&self.qp, false, |batch| fill(&mut DatagramBatch(batch)))
    }

    /// The send queue's next completion, if there is one.
    #[inline(always)]
    pub fn poll_send(&mut self) -> Option<Completion> {
        self.qp.poll_send().or_else(|| {
            self.found_nothing();
            None
        })
    }

    #[cold]
    fn found_nothing(&self) {
        let worker = self.worker.state();
        if worker.is_due() {
            worker.progress(worker.now(), Polled::NOTHING);
        }
    }

    /// The next datagram, if one has come. It drives the worker.
    ///
    /// # Errors
    ///
    /// The queue's [`failure`](Self::failure), once all that came before it has been received.
    pub fn try_recv(&mut self) -> Result<Option<Datagram<'_>>, Failure> {
        let worker = self.worker.state();
        if worker.is_due() || !self.take_next()? {
            worker.progress(worker.now(), Polled::NOTHING);
            self.take_next()?;
        }
        Ok(self.datagram())
    }

    /// As [`try_recv`](Self::try_recv), but waits until `deadline`, and gives `None` then.
    pub fn recv(&mut self, deadline: impl Into<Deadline>) -> Result<Option<Datagram<'_>>, Failure> {
        let worker = self.worker.state();
        let attempt = || match self.take_next() {
            Ok(false) => Attempt::Blocked,
            outcome => Attempt::Done(outcome),
        };
        worker.wait(deadline.into().on(worker), attempt).transpose()?;
        Ok(self.datagram())
    }

    /// Posts the last datagram's buffer again, and says whether there is another.
    pub(crate) fn take_next(&mut self) -> Result<bool, Failure> {
        if let Some((buffer, _)) = self.lent.take() {
            // Only a failed queue refuses, and the next lines say so.
            let _ = self.qp.receive.post(buffer, 0);
        }
        if let Some(received) = self.qp.poll_recv().filter(|received| received.result().is_ok()) {
            let immediate = received.immediate();
            self.lent = received.into_buffer().map(|buffer| (buffer, immediate));
        }
        self.qp.failure().filter(|_| self.lent.is_none()).map_or(Ok(self.lent.is_some()), Err)
    }

    /// The one that [`take_next`](Self::take_next) found.
    pub(crate) fn datagram(&self) -> Option<Datagram<'_>> {
        let (buffer, immediate) = self.lent.as_ref()?;
        let (header, bytes) = buffer.split_first_chunk()?;
        let (details, link_layer) =
            (self.qp.receive.details()?, self.local.source().port.link_layer);
        Some(Datagram { header, bytes, immediate: *immediate, details, link_layer })
    }

    /// Why the queue failed, if it has. Only a fault of this host can fail it, and it stays failed.
    pub fn failure(&self) -> Option<Failure> {
        self.qp.failure()
    }

    /// Sets the number by which [`Worker::poll`] names this queue.
    pub fn set_token(&mut self, token: u64) {
        self.qp.readiness.set_token(Some(token));
    }

    /// What the device granted. `max_message` is the longest datagram.
    pub fn limits(&self) -> QueueLimits {
        self.qp.send.limits()
    }

    /// What it has done so far. The bytes received count each datagram's 40-byte header.
    pub fn stats(&self) -> QueueStats {
        self.qp.send.counters().read()
    }

    /// Gives the same statistics to another thread.
    pub fn stats_reader(&self) -> stats::Reader<QueueStats> {
        stats::Reader::new(Arc::clone(self.qp.send.counters()))
    }

    /// The bytes of the newest WQE on the direct path, for diagnosis.
    pub fn last_wqe(&self) -> Option<Vec<u8>> {
        self.qp.last_wqe()
    }

    /// The worker that it belongs to.
    pub fn worker(&self) -> &'w Worker {
        self.worker
    }

    /// The domain that its memory must be in.
    pub fn domain(&self) -> &Domain {
        self.qp.domain()
    }

    pub(crate) fn queues(&self) -> &Rc<crate::queue::WorkQueues> {
        self.qp.queues()
    }
}

impl Drop for DatagramQueue<'_> {
    fn drop(&mut self) {
        self.groups.leave(&self.qp, |_| true);
        self.qp.close();
        if !self.qp.is_gone() {
            mem::forget(mem::take(&mut self.handles));
        }
    }
}

impl Waitable for DatagramQueue<'_> {}

impl worker::Source for DatagramQueue<'_> {
    fn status(&self) -> Status {
        Status::of(self.qp.has_news(), false)
    }

    fn wakers(&self) -> &Wakers {
        &self.qp.readiness.wakers
    }

    fn workers(&self) -> &[Rc<WorkerState>] {
        slice::from_ref(self.worker.state())
    }
}

impl fmt::Debug for DatagramQueue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DatagramQueue")
            .field("address", &self.address())
            .field("failure", &self.failure())
            .finish_non_exhaustive()
    }
}
