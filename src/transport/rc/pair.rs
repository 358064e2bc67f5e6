//! The public handle to a queue pair.

use super::{QueueOptions, setup};
use crate::backend::FlatRc;
use crate::queue::{Batch, WorkQueues};
use crate::route::{Address, Local};
use crate::stats::{self, Source as _};
use crate::work::op::{Kind, Outbound, Signal, Work};
use crate::work::{Completion, QueueLimits, QueueStats, Received, Source, Target, Ticket};
use crate::worker::Polled;
use crate::{
    Access, Domain, Error, Failure, Placement, PostError, Region, Rejected, RemoteSpan, Window,
    Worker,
};
use alloc::rc::Rc;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::ops::{Deref, Range};

/// A hold on a queue pair that borrows no worker, for a protocol that the worker itself advances.
/// Dropping any hold closes the queue pair.
pub(crate) struct Qp {
    queues: FlatRc<WorkQueues>,
    closes: bool,
}

impl Qp {
    pub fn new(queues: Rc<WorkQueues>) -> Self {
        Self { queues: FlatRc::new(queues), closes: true }
    }

    #[inline(always)]
    pub fn queues(&self) -> &Rc<WorkQueues> {
        self.queues.rc()
    }
}

impl Deref for Qp {
    type Target = WorkQueues;

    #[inline(always)]
    fn deref(&self) -> &WorkQueues {
        &self.queues
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        if self.closes {
            self.close();
        }
    }
}

/// A reliable connection (RC) to one peer: a send queue and a receive queue.
///
/// It cannot overflow or deadlock. The library signals often enough to free the send queue, and
/// refuses work that does not fit with [`PostError::Full`], handing its payload back. On the direct
/// path, posting and polling do not allocate, lock, call C or enter the kernel.
///
/// Dropping it cancels its work. The buffers that it held go back to their pools once the device
/// has let go of them.
pub struct QueuePair<'w> {
    qp: Qp,
    local: Local,
    worker: &'w Worker,
    /// Whether only the kernel tells of the peer's leaving, as with a connection of librdmacm's.
    pub(crate) hears_from_kernel: bool,
}

// Without this the worker's borrow would end at the last use. The worker could then go to another
// thread, while this one still had counts of its `Rc`s to give up.
impl Drop for QueuePair<'_> {
    #[inline(always)]
    fn drop(&mut self) {}
}

impl Worker {
    /// Creates a queue pair in `domain`. It takes receives at once, and other work once it is
    /// [connected](QueuePair::connect). The [`connect`](crate::connect) module does both steps and
    /// the exchange between them.
    pub fn queue_pair(
        &self,
        domain: &Domain,
        options: &QueueOptions<'_>,
    ) -> Result<QueuePair<'_>, Error> {
        let local = Local::resolve(self.device(), &options.route)?;
        Ok(QueuePair {
            hears_from_kernel: false,
            qp: setup::create(self.state(), domain, options, local.port(), None)?,
            local,
            worker: self,
        })
    }
}

impl<'w> QueuePair<'w> {
    /// What the peer needs to connect to this queue pair.
    pub fn address(&self) -> Address {
        self.local.address(self.qp.number())
    }

    /// Connects to the queue pair at `peer`, which has to connect to this one before work reaches it.
    pub fn connect(&mut self, peer: &Address) -> Result<(), Error> {
        self.qp
            .connect(&self.local.route_to(peer)?)
            .map_err(|error| self.local.explain(peer, error))
    }

    /// Puts a failure to reach `peer` down to the choice of device, if another would have done better.
    pub(crate) fn blame(&self, peer: &Address, cause: &Failure) -> Option<Error> {
        self.local.blame(peer, cause)
    }

    /// Posts one operation and rings the doorbell, by BlueFlame if it fits.
    ///
    /// # Errors
    ///
    /// A refusal leaves the queue untouched, and hands back the work's [`Buffer`](crate::Buffer) if
    /// it had one. [`PostError::Full`] passes once completions have been polled. Work that fails
    /// after it was posted says so in its [`Completion`].
    #[inline(always)]
    pub fn post<P: Source, K: Kind>(
        &mut self,
        work: Work<P, K>,
    ) -> Result<Ticket, Rejected<P::Returned>> {
        self.qp.send.post(work)
    }

    /// Posts whatever `fill` pushes, and rings once when it returns or unwinds.
    ///
    /// This saves doorbells, which cost the CPU. Each operation is still a request on the wire.
    ///
    /// ```no_run
    /// # use bluebell::{PostError, QueuePair, RemoteSpan, Span, op};
    /// # fn example(queue: &mut QueuePair, pages: &[(Span, RemoteSpan)]) -> Result<(), PostError> {
    /// queue.batch(|batch| {
    ///     batch.extend(pages.iter().map(|&(page, target)| op::write(page, target)))?;
    ///     batch.signal(1)
    /// })
    /// # }
    /// ```
    #[inline(always)]
    pub fn batch<T>(&mut self, fill: impl FnOnce(&mut Batch<'_>) -> T) -> T {
        Batch::run(&self.qp, false, fill)
    }

    /// As [`batch`](Self::batch), but a READ or plain WRITE of one span or buffer that continues the
    /// one before it, both here and at the peer, becomes part of it and shares its ticket. That
    /// saves requests on the wire too. Nothing is merged into signaled work, nor is fenced work.
    pub fn merging_batch<T>(&mut self, fill: impl FnOnce(&mut Batch<'_>) -> T) -> T {
        Batch::run(&self.qp, true, fill)
    }

    /// READs from `source` into the payload of `work`, and then runs `work` on those bytes, with one
    /// doorbell and no wait for the CPU between the two. `work` is fenced, so if the READ fails it
    /// never reaches the peer. The ticket, and any buffer, are those of `work`.
    pub fn read_then<P: Target, K: Outbound>(
        &mut self,
        source: RemoteSpan,
        work: Work<P, K>,
    ) -> Result<Ticket, Rejected<P::Returned>> {
        self.batch(|batch| batch.read_then(source, work))
    }

    /// Asks for a completion with `id` that ends all the work so far, and so returns the buffers of
    /// unsignaled work. It is an empty WRITE, and one fits even when the queue is full.
    pub fn flush(&mut self, id: u64) -> Result<Ticket, PostError> {
        self.qp.send.flush(id)
    }

    /// Makes a free [`Window`] for this queue pair, if the device [has them](crate::DeviceInfo::windows).
    /// This enters the kernel.
    pub fn window(&self) -> Result<Window, Error> {
        self.qp.window()
    }

    /// Opens `range` of `region` to this queue pair's peer, whatever the region's own [`Access`], and
    /// gives the span to tell the peer of. The window keeps the region until it is dropped or bound again.
    ///
    /// The key works by the time that later work of this queue reaches the peer. To send it any other
    /// way, first wait for a [`flush`](Self::flush).
    ///
    /// # Errors
    ///
    /// [`PostError::WindowBusy`] until the window's last invalidation has completed. Otherwise as for
    /// [`post`](Self::post); a bind takes the room of up to three small operations.
    pub fn bind(
        &mut self,
        window: &mut Window,
        region: &Arc<Region>,
        range: Range<usize>,
        access: Access,
    ) -> Result<RemoteSpan, PostError> {
        let memory = region.bindable(range.start, range.len())?;
        let (remote, _) = self.qp.send.bind(window, (memory, access), Signal::None)?;
        window.region = Some(Arc::clone(region));
        Ok(remote)
    }

    /// Takes back a window's key, with a completion that carries `id`. From then on any use of the key
    /// fails the queue pair, so hear from the peer that it has finished first.
    pub fn invalidate(&mut self, window: &mut Window, id: u64) -> Result<Ticket, PostError> {
        self.qp.send.invalidate(window, id)
    }

    /// The send queue's next completion, if there is one. Completions come in the order of posting.
    #[inline(always)]
    pub fn poll_send(&mut self) -> Option<Completion> {
        self.qp.poll_send().or_else(|| self.found_nothing())
    }

    /// Offers `target` for the peer's next SEND; a buffer is offered at its full capacity. A WRITE
    /// with an immediate uses up a receive too but does not touch it, so `()` will do for those.
    ///
    /// With a shared receive queue, this posts to that.
    #[inline(always)]
    pub fn post_recv<P: Target>(
        &mut self,
        target: P,
        id: u64,
    ) -> Result<(), Rejected<P::Returned>> {
        self.qp.receive.post(target, id)
    }

    /// The next receive that has ended, if there is one.
    #[inline(always)]
    pub fn poll_recv(&mut self) -> Option<Received> {
        self.qp.poll_recv().or_else(|| self.found_nothing())
    }

    /// Keeps the worker's other endpoints going for a program that only polls this queue pair.
    #[cold]
    #[inline(always)]
    fn found_nothing<T>(&self) -> Option<T> {
        let worker = self.worker.state();
        if worker.is_due() {
            self.make_progress();
        }
        None
    }

    #[inline(never)]
    fn make_progress(&self) {
        let worker = self.worker.state();
        if self.hears_from_kernel {
            worker.progress_with_kernel(worker.now());
        } else {
            worker.progress(worker.now(), Polled::NOTHING);
        }
    }

    /// Why the queue pair failed, once polling it or its worker has shown that it did: the first
    /// real error, and not the flushes behind it. A failed queue pair stays failed.
    #[inline]
    pub fn failure(&self) -> Option<Failure> {
        self.qp.failure()
    }

    /// Fails the queue pair now. Outstanding work is flushed: poll to see it end and to get its
    /// buffers back. This enters the kernel.
    pub fn abort(&mut self) -> Result<(), Error> {
        self.qp.abort()
    }

    /// Sets the number by which [`Worker::poll`] names this queue pair.
    pub fn set_token(&mut self, token: u64) {
        self.qp.readiness.set_token(Some(token));
    }

    /// What the device granted.
    #[inline]
    pub fn limits(&self) -> QueueLimits {
        self.qp.send.limits()
    }

    /// The order in which the device promises to place an incoming WRITE in memory that is not
    /// [relaxed](crate::MemoryOptions::relaxed_ordering). It makes no promise before the queue pair
    /// is connected. This enters the kernel.
    pub fn placement(&self) -> Placement {
        self.qp.placement()
    }

    /// What it has done so far.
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
    #[inline]
    pub fn worker(&self) -> &'w Worker {
        self.worker
    }

    /// The domain that its memory must be in.
    pub fn domain(&self) -> &Domain {
        self.qp.domain()
    }

    #[inline]
    pub(crate) fn queues(&self) -> &Rc<WorkQueues> {
        self.qp.queues()
    }

    #[cfg(feature = "std")]
    pub(crate) fn local(&self) -> &Local {
        &self.local
    }

    /// Drops this handle without closing the queue pair, which another hold has to do.
    pub(crate) fn disown(mut self) {
        self.qp.closes = false;
    }
}

impl fmt::Debug for QueuePair<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueuePair")
            .field("number", &self.qp.number())
            .field("connected", &self.qp.send.is_connected())
            .field("failure", &self.qp.failure())
            .finish_non_exhaustive()
    }
}
