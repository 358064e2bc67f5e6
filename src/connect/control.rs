//! The page through which the two ends of a connection tell each other how they are.
//!
//! It is written by plain WRITEs on the connection's own queue pair. They use up no receive, so the
//! protocol above never sees them, and they stay in order with its messages.

use super::{Opening, Writers};
use crate::memory::Word;
use crate::queue::WorkQueues;
use crate::worker::{Ticker, WorkerState};
use crate::{Error, MemoryOptions, PostError, Region, RemoteSpan, Ticket, op};
use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;
use bluebell_layouts::Layout;
use bluebell_layouts::handshake::{ControlKey, ControlPage, Farewell, Ready};
use bluebell_mlx5::barrier;
use core::cell::Cell;
use core::mem::offset_of;
use core::sync::atomic::Ordering::Relaxed;

const PAGE: usize = size_of::<ControlPage>();
const BEAT: usize = offset_of!(ControlPage, beat);
const FAREWELL: usize = offset_of!(ControlPage, farewell);
const FAREWELL_CHECK: usize = FAREWELL + offset_of!(Farewell, check);
const READY: usize = offset_of!(ControlPage, ready);
const CATALOG: usize = 2 * PAGE;

/// Where one of those offsets is in the region. A send stores a doorbell record and then loads the beat, and a load can
/// wait for a store at the same place in another page. Records are at the starts of lines, so the beat is not.
const fn at(offset: usize) -> usize {
    32 + offset
}

pub(super) struct Control {
    opening: Opening,
    /// The page that the peer writes, the copy that this end sends from, the peer's catalog and this end's.
    region: Rc<Region>,
    /// The lengths of those two.
    catalogs: [usize; 2],
    beat: Word,
    peer: Cell<Option<RemoteSpan>>,
    beats_sent: Cell<u64>,
}

impl Control {
    pub(super) fn new(
        on: (&WorkerState, &WorkQueues),
        writers: Writers,
        (their_len, catalog): (usize, &[u8]),
    ) -> Result<Self, Error> {
        let len = at(CATALOG) + their_len + catalog.len();
        let (region, opening) = Opening::new(on, len, MemoryOptions::new(), writers)?;
        region.write(at(CATALOG) + their_len, catalog)?;
        let catalogs = [their_len, catalog.len()];
        let region = Rc::new(region);
        let beat = Word::new(&region, at(BEAT)).expect("the beat lies in the page");
        Ok(Self {
            opening,
            region,
            catalogs,
            beat,
            peer: Cell::new(None),
            beats_sent: Cell::new(0),
        })
    }

    pub(super) fn key(&self) -> ControlKey {
        let remote = self.opening.remote;
        ControlKey { address: remote.address() + at(0) as u64, key: remote.key(), reserved: 0 }
    }

    pub(super) fn pinned_bytes(&self) -> usize {
        self.region.pinned_bytes()
    }

    pub(super) fn set_peer(&self, key: ControlKey) {
        self.peer.set(Some(RemoteSpan::new(key.address, CATALOG + self.catalogs[1], key.key)));
    }

    pub(super) fn beat(&self) -> u64 {
        self.beat.load(Relaxed) & !Ticker::NUDGES
    }

    /// The word in which the peer's beats land.
    pub(super) fn pulse(&self) -> Word {
        self.beat.clone()
    }

    /// Whether a farewell has begun to land.
    #[inline(always)]
    pub(super) fn has_farewell(&self) -> bool {
        self.region
            .words()
            .get(at(FAREWELL_CHECK) / 8)
            .is_some_and(|check| check.load(Relaxed) != 0)
    }

    /// The peer's farewell, if all of it has landed.
    pub(super) fn farewell(&self, epoch: u64) -> Option<Farewell> {
        let farewell =
            Some(self.read::<Farewell>(FAREWELL)).filter(|record| record.is_whole(epoch));
        // What the peer wrote before it closed must not be read ahead of this.
        barrier::after_device_wrote();
        farewell
    }

    /// The peer's ready record, if its tag has begun to land.
    pub(super) fn ready(&self) -> Option<Ready> {
        Some(self.read::<Ready>(READY)).filter(|ready| ready.tag.iter().any(|&byte| byte != 0))
    }

    /// A copy of the peer's catalog, whole or not.
    pub(super) fn their_catalog(&self) -> Vec<u8> {
        let mut catalog = vec![0; self.catalogs[0]];
        let _ = self.region.read(at(CATALOG), &mut catalog);
        catalog
    }

    /// Puts a ready record and a catalog where the peer would have.
    #[cfg(test)]
    pub(super) fn place_ready(&self, [ready, catalog]: [&[u8]; 2]) {
        self.region.write(at(CATALOG), catalog).unwrap();
        self.region.write(at(READY), ready).unwrap();
    }

    pub(super) fn send_beat(&self, queues: &WorkQueues) -> Result<Ticket, PostError> {
        self.beats_sent.set(self.beats_sent.get() + 1);
        self.send(queues, BEAT, &self.beats_sent.get())
    }

    pub(super) fn send_farewell(
        &self,
        queues: &WorkQueues,
        farewell: &Farewell,
    ) -> Result<Ticket, PostError> {
        self.send(queues, FAREWELL, farewell)
    }

    pub(super) fn send_ready(
        &self,
        queues: &WorkQueues,
        ready: &Ready,
    ) -> Result<Ticket, PostError> {
        let ([their_len, len], peer) =
            (self.catalogs, self.peer.get().ok_or(PostError::NotConnected)?);
        if len > 0 {
            let source = self.region.span().slice(at(CATALOG) + their_len, len)?;
            queues.send.post_control(op::write(source, peer.slice(CATALOG, len)?))?;
        }
        self.send(queues, READY, ready)
    }

    fn read<T: Layout>(&self, offset: usize) -> T {
        let mut value = T::zeroed();
        // The offsets are constants within the region.
        let _ = self.region.read(at(offset), value.bytes_mut());
        value
    }

    /// An earlier WRITE that is still reading the same bytes may go out torn. That is harmless: a
    /// beat only has to change, and a torn farewell is ignored until this one replaces it.
    fn send<T: Layout>(
        &self,
        queues: &WorkQueues,
        offset: usize,
        value: &T,
    ) -> Result<Ticket, PostError> {
        let peer = self.peer.get().ok_or(PostError::NotConnected)?;
        self.region.write(at(PAGE + offset), value.bytes())?;
        let source = self.region.span().slice(at(PAGE + offset), size_of::<T>())?;
        queues.send.post_control(op::write(source, peer.slice(offset, size_of::<T>())?))
    }
}
