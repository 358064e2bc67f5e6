//! Handing each CQE to the queue pair that it names.

use super::burst;
use super::completion::CqPool;
use super::directory::Directory;
use super::{ReadyLists, WorkQueues};
use crate::backend::{CqRing, Cqe, Detail, Doorbells, Side};
use crate::device::Object;
use crate::{Device, Error};
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::ffi::c_int;
use core::ptr;

/// What the queues of one worker share: a channel, a doorbell register, and a way to find each other.
///
/// None of its `RefCell`s is borrowed across a call to the program's own code.
pub(crate) struct Dispatcher {
    queue_pairs: RefCell<Directory>,
    /// By [`Side`].
    rings: [RefCell<Vec<Rc<CqRing>>>; 2],
    pools: [[CqPool; Detail::KINDS]; 2],
    /// Whether any CQE from now on makes the channel readable.
    is_armed: Cell<bool>,
    channel: Rc<Object>,
    channel_descriptor: c_int,
    pub doorbells: Doorbells,
    pub lists: Rc<ReadyLists>,
}

impl Dispatcher {
    pub fn new(device: &Device) -> Result<Rc<Self>, Error> {
        let (channel, channel_descriptor) = device.provider().create_channel()?;
        let channel = Rc::new(Object::new(device, channel));
        Ok(Rc::new(Self {
            queue_pairs: RefCell::default(),
            rings: Default::default(),
            pools: Default::default(),
            is_armed: Cell::new(false),
            channel,
            channel_descriptor,
            doorbells: Doorbells::new(device)?,
            lists: Rc::new(ReadyLists::new()),
        }))
    }

    #[inline]
    pub fn device(&self) -> &Device {
        self.channel.device()
    }

    pub fn channel_descriptor(&self) -> c_int {
        self.channel_descriptor
    }

    pub(super) fn pool(&self, (side, detail): (Side, Detail)) -> &CqPool {
        &self.pools[side as usize][detail as usize]
    }

    pub(super) fn add_ring(
        &self,
        kind: (Side, Detail),
        entries: usize,
    ) -> Result<Rc<CqRing>, Error> {
        let ring = Rc::new(CqRing::new(&self.channel, kind, entries)?);
        self.rings[ring.side as usize].borrow_mut().push(Rc::clone(&ring));
        self.is_armed.set(false);
        Ok(ring)
    }

    pub(super) fn remove_ring(&self, ring: &Rc<CqRing>) {
        self.rings[ring.side as usize].borrow_mut().retain(|other| !Rc::ptr_eq(other, ring));
    }

    pub(super) fn add_queue_pair(&self, queues: &Rc<WorkQueues>) {
        self.queue_pairs.borrow_mut().insert(queues);
    }

    pub(super) fn remove_queue_pair(&self, number: u32) {
        self.queue_pairs.borrow_mut().remove(number);
    }

    pub fn queue_pair(&self, number: u32) -> Option<Rc<WorkQueues>> {
        self.queue_pairs.borrow().get(number).cloned()
    }

    /// All of them, by number, so that a seeded run repeats.
    pub fn queue_pairs(&self) -> Vec<Rc<WorkQueues>> {
        let mut all: Vec<_> = self.queue_pairs.borrow().iter().cloned().collect();
        all.sort_unstable_by_key(|queues| queues.number());
        all
    }

    /// Asks every completion queue for an event at its next CQE. Dispatch afterwards: on verbs a CQE
    /// that was there already need not raise one. A refusal is no error if the device `may_refuse`.
    pub fn arm(&self, may_refuse: bool) -> Result<(), Error> {
        let arm =
            |rings: &RefCell<Vec<Rc<CqRing>>>| rings.borrow().iter().try_for_each(|r| r.arm());
        self.rings
            .iter()
            .try_for_each(arm)
            .or_else(|error| may_refuse.then_some(()).ok_or(error))?;
        self.is_armed.set(true);
        Ok(())
    }

    pub fn is_armed(&self) -> bool {
        self.is_armed.get()
    }

    /// Takes the channel's events, each of which leaves its completion queue unarmed.
    pub fn take_events(&self) {
        self.is_armed.set(false);
        let provider = self.device().provider();
        while let Some(handle) = provider.next_completion_event(self.channel.handle()) {
            for rings in &self.rings {
                let rings = rings.borrow();
                rings
                    .iter()
                    .filter(|ring| ring.handle() == handle)
                    .for_each(|r| r.event_received());
            }
        }
    }

    /// Hands over what waits on every completion queue of one side, but for one that the caller is
    /// polling itself.
    #[inline(always)]
    pub fn dispatch_side(&self, side: Side, except: Option<&CqRing>) {
        let except = except.map_or(ptr::null(), ptr::from_ref);
        for ring in self.rings[side as usize].borrow().iter() {
            if ring.may_have_any() && !ptr::eq(&**ring, except) {
                self.dispatch(ring);
            }
        }
    }

    /// Hands over the CQEs that wait, at most about one lap of them.
    #[inline(never)]
    pub(super) fn dispatch(&self, ring: &CqRing) {
        let Some(mut first) = ring.next() else { return };
        for _ in 0..ring.entries.div_ceil(burst::MOST) {
            let Some(second) = ring.next() else { break };
            burst::dispatch(&self.queue_pairs.borrow(), ring, [first, second]);
            match ring.next() {
                Some(next) => first = next,
                None => return,
            }
        }
        self.deliver(ring.side, first);
    }

    fn deliver(&self, side: Side, cqe: Cqe) {
        if let Some(queues) = self.queue_pairs.borrow().get(cqe.qpn())
            && queues.take_in(side, cqe)
        {
            queues.readiness.announce();
        }
    }

    /// Hands over a CQE, and says whether it gives `polled` something to report. Its caller is about
    /// to take that, so nobody else is told.
    #[inline(never)]
    pub(super) fn deliver_while_polling(&self, polled: &WorkQueues, side: Side, cqe: Cqe) -> bool {
        if cqe.qpn() == polled.number() {
            return polled.take_in(side, cqe);
        }
        self.deliver(side, cqe);
        false
    }

    /// Hands over CQEs until one gives `polled` something to report, at most one lap of them.
    #[inline(never)]
    pub(super) fn dispatch_for(&self, polled: &WorkQueues, ring: &CqRing) -> bool {
        core::iter::from_fn(|| ring.next())
            .take(ring.entries)
            .any(|cqe| self.deliver_while_polling(polled, ring.side, cqe))
    }
}
