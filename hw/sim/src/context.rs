//! One program's handle on one card: the commands that the kernel would carry out for it.

use std::sync::Arc;

use crate::engine::{Engine, Owner};
use crate::{
    CardId, CqInit, Errno, Fabric, MrInit, Path, QpAttributes, QpInit, QpMask, SrqInit, UarPage,
};

/// An open device. Objects are named by the card's own numbers, and another context's objects
/// are [`Errno::INVALID`]. Dropping it closes it.
#[derive(Debug)]
pub struct Context {
    pub(crate) fabric: Fabric,
    pub(crate) owner: Owner,
}

impl Context {
    /// The fabric that the card is in.
    pub fn fabric(&self) -> &Fabric {
        &self.fabric
    }

    /// The card.
    pub fn card(&self) -> CardId {
        CardId(self.owner.card)
    }

    /// Destroys everything in the context, as the death of its process does. The card never
    /// touches its memory again, and later commands give [`Errno::IO`].
    pub fn close(&self) {
        self.fabric.lock().close(self.owner);
    }

    /// Limits the bytes that regions and rings may pin, like `RLIMIT_MEMLOCK`. There is no limit
    /// at first.
    pub fn set_memlock(&self, limit: Option<u64>) {
        let _ = self.command(|engine, owner| {
            engine.process_mut(owner).memlock = limit;
            Ok(())
        });
    }

    /// Watches a page for doorbells, and returns its index. Static, dynamic and non-cached pages
    /// are all alike to the card.
    pub fn add_uar(&self, page: Arc<dyn UarPage>) -> Result<u32, Errno> {
        self.set_up(|engine, owner| engine.add_uar(owner, page))
    }

    /// Keeps the card's counter, big-endian, in the first word of a page. It is as new as the card's
    /// last turn, and never older than a completion of this context.
    pub fn show_counter(&self, page: Arc<dyn UarPage>) -> Result<(), Errno> {
        self.command(|engine, owner| {
            engine.process_mut(owner).counter = Some(page);
            engine.show_counters();
            Ok(())
        })
    }

    /// Lets go of a page that no queue uses.
    pub fn remove_uar(&self, uar: u32) -> Result<(), Errno> {
        self.command(|engine, owner| engine.remove_uar(owner, uar))
    }

    /// Creates a protection domain.
    pub fn create_pd(&self) -> Result<u32, Errno> {
        self.set_up(Engine::create_pd)
    }

    /// Destroys a protection domain that nothing uses.
    pub fn destroy_pd(&self, pd: u32) -> Result<(), Errno> {
        self.command(|engine, owner| engine.destroy_pd(owner, pd))
    }

    /// Registers memory, and returns its key, which is both the local and the remote one.
    pub fn register(&self, init: &MrInit) -> Result<u32, Errno> {
        self.set_up(|engine, owner| engine.register(owner, init, true))
    }

    /// The same for memory that its exporter keeps, as a dma-buf's is. It counts against no limit.
    pub fn register_unpinned(&self, init: &MrInit) -> Result<u32, Errno> {
        self.set_up(|engine, owner| engine.register(owner, init, false))
    }

    /// Changes what a key names.
    pub fn reregister(&self, key: u32, init: &MrInit) -> Result<(), Errno> {
        self.set_up(|engine, owner| engine.reregister(owner, key, init))
    }

    /// Revokes a key. Transfers under way fail rather than touch the memory again.
    pub fn deregister(&self, key: u32) -> Result<(), Errno> {
        self.command(|engine, owner| engine.deregister(owner, key))
    }

    /// Creates a free memory window, and returns its key.
    pub fn create_window(&self, pd: u32) -> Result<u32, Errno> {
        self.set_up(|engine, owner| engine.create_window(owner, pd))
    }

    /// Destroys a memory window, bound or not, by any key that it has had.
    pub fn destroy_window(&self, key: u32) -> Result<(), Errno> {
        self.command(|engine, owner| engine.destroy_window(owner, key))
    }

    /// Creates a completion queue.
    pub fn create_cq(&self, init: &CqInit) -> Result<u32, Errno> {
        self.set_up(|engine, owner| engine.create_cq(owner, init))
    }

    /// Moves a completion queue to a new ring, leaving a "resize" entry in the old one.
    pub fn resize_cq(&self, cq: u32, ring: u64, entries: u32, size: u32) -> Result<(), Errno> {
        self.set_up(|engine, owner| engine.resize_cq(owner, cq, ring, entries, size))
    }

    /// Destroys a completion queue that no queue pair uses.
    pub fn destroy_cq(&self, cq: u32) -> Result<(), Errno> {
        self.command(|engine, owner| engine.destroy_cq(owner, cq))
    }

    /// Creates a shared receive queue.
    pub fn create_srq(&self, init: &SrqInit) -> Result<u32, Errno> {
        self.set_up(|engine, owner| engine.create_srq(owner, init))
    }

    /// Asks for one event when fewer than `limit` receives are left.
    pub fn arm_srq(&self, srq: u32, limit: u32) -> Result<(), Errno> {
        self.set_up(|engine, owner| engine.arm_srq(owner, srq, limit))
    }

    /// The limit that is armed, or 0.
    pub fn srq_limit(&self, srq: u32) -> Result<u32, Errno> {
        self.command(|engine, owner| engine.srq_limit(owner, srq))
    }

    /// Destroys a shared receive queue that no queue pair uses.
    pub fn destroy_srq(&self, srq: u32) -> Result<(), Errno> {
        self.command(|engine, owner| engine.destroy_srq(owner, srq))
    }

    /// Creates a queue pair. It gets the number of the last one destroyed, if there is one.
    pub fn create_qp(&self, init: &QpInit) -> Result<u32, Errno> {
        self.set_up(|engine, owner| engine.create_qp(owner, init))
    }

    /// Sets the attributes that `mask` names, or none of them.
    pub fn modify_qp(&self, qp: u32, new: &QpAttributes, mask: QpMask) -> Result<(), Errno> {
        let modify = |engine: &mut Engine, owner| engine.modify_qp(owner, qp, new, mask);
        // Stopping a queue pair is part of tearing down, which injected failures spare.
        if mask == QpMask::STATE { self.command(modify) } else { self.set_up(modify) }
    }

    /// A queue pair's attributes.
    pub fn query_qp(&self, qp: u32) -> Result<QpAttributes, Errno> {
        self.command(|engine, owner| engine.query_qp(owner, qp))
    }

    /// Destroys a queue pair. Its unfinished work gets no completions.
    pub fn destroy_qp(&self, qp: u32) -> Result<(), Errno> {
        self.command(|engine, owner| engine.destroy_qp(owner, qp))
    }

    /// Checks a path, as creating an address handle does, and returns the peer's MAC address.
    pub fn resolve(&self, path: &Path) -> Result<[u8; 6], Errno> {
        self.set_up(|engine, owner| engine.resolve(owner.card, path))
    }

    /// Gives a datagram queue pair the packets of a multicast group that its port has
    /// [joined](Fabric::join).
    pub fn attach_multicast(&self, qp: u32, group: [u8; 16]) -> Result<(), Errno> {
        self.set_up(|engine, owner| engine.attach_multicast(owner, qp, group))
    }

    /// Stops that.
    pub fn detach_multicast(&self, qp: u32, group: [u8; 16]) -> Result<(), Errno> {
        self.command(|engine, owner| engine.detach_multicast(owner, qp, group))
    }

    fn command<T>(
        &self,
        run: impl FnOnce(&mut Engine, Owner) -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        let mut engine = self.fabric.lock();
        if !engine.is_open(self.owner) {
            return Err(Errno::IO);
        }
        run(&mut engine, self.owner)
    }

    /// A command that [`Fabric::fail_set_up`] counts.
    fn set_up<T>(
        &self,
        run: impl FnOnce(&mut Engine, Owner) -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        self.command(|engine, owner| {
            engine.faults.count_set_up()?;
            run(engine, owner)
        })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.close();
    }
}
