//! One role's large payloads, from when each is given until the peer has let go of it.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use bluebell_layouts::Layout;
use bluebell_layouts::rpc::{Header, Label, Offer, flag, kind, whose};

use super::staging::size_class;
use super::{REPLY_RECALL_ID, REQUEST_RECALL_ID};
use crate::rpc::options::DEFAULT_QUARANTINE;
use crate::rpc::payload::{Outbound, Parts, total_len};
use crate::rpc::wire::{HEADER, Wire};
use crate::rpc::{RpcError, Violation};
use crate::work::op::Signal;
use crate::{Access, Buffer, DeviceBuffer, RemoteSpan, Window};

/// The most pieces that one turn sends, so that a long payload cannot hold the thread.
const PIECES_PER_TURN: usize = 32;

enum Store {
    /// The program's own buffer.
    Lent(Buffer),
    /// The program's device memory, which the peer reads under that memory's own key.
    Device(DeviceBuffer),
    /// A copy in registered memory.
    Staged(Buffer),
    /// A copy that the peer cannot read. It goes in pieces or, to a peer that has none, waits.
    Heap(Vec<u8>),
}

impl Store {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Lent(buffer) | Self::Staged(buffer) => buffer,
            Self::Heap(bytes) => bytes,
            Self::Device(_) => &[],
        }
    }

    fn len(&self) -> usize {
        if let Self::Device(buffer) = self { buffer.len() } else { self.bytes().len() }
    }
}

struct Outgoing {
    /// Before `store`, so that the peer is shut out before the memory goes.
    window: Option<Window>,
    store: Store,
    /// Where the peer reads it, once its window has been bound.
    bound: Option<RemoteSpan>,
    tag: u64,
    /// What it counts for in the statistics, in the quarantine and in the budget.
    size: usize,
    load: usize,
    weight: usize,
    /// How much has gone, once the peer has asked for pieces.
    sent: Option<usize>,
}

pub(in crate::rpc) struct Offers {
    /// [`whose::REQUEST`] or [`whose::REPLY`].
    whose: u16,
    /// It grows to the highest slot that has had one.
    by_slot: Vec<Option<Outgoing>>,
    /// How many there are, with those being recalled.
    count: usize,
    load: usize,
    quarantine: Option<usize>,
    /// The slots that have pieces to send, in the order of their turns.
    sending: VecDeque<u16>,
    /// Those that the peer has let go of, and whose windows are still open. The first `invalidating`
    /// have had that seen to.
    recalled: VecDeque<Outgoing>,
    invalidating: usize,
    /// Free, and used in turn so that each key comes back as late as it can.
    windows: VecDeque<Window>,
}

impl Offers {
    pub fn new(whose: u16, quarantine: Option<usize>) -> Self {
        let (by_slot, sending, recalled, windows) = Default::default();
        let (count, load, invalidating) = (0, 0, 0);
        Self { whose, by_slot, count, load, quarantine, sending, recalled, invalidating, windows }
    }

    /// By default no client's replies take more than half of its server's budget.
    fn limit(&self, wire: &Wire) -> usize {
        let half = || wire.staging.account.budget().limit().div_ceil(2);
        let share = || if self.whose == whose::REPLY { half() } else { usize::MAX };
        self.quarantine.unwrap_or_else(|| DEFAULT_QUARANTINE.min(share()))
    }

    /// Short of the limit a payload of any size is let in, so the bound is the limit and one payload.
    #[inline]
    pub fn is_full(&self, wire: &Wire) -> bool {
        self.load > 0 && self.load >= self.limit(wire)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Whether it has pieces to send or windows to close.
    #[inline]
    pub fn has_work(&self) -> bool {
        !self.sending.is_empty() || !self.recalled.is_empty()
    }

    /// Takes a payload for the call with this slot and tag, and gives the part of it that is to travel
    /// with the offer. If it `may_wait`, it is taken even when it cannot be offered yet. After an error
    /// `payload` is as it was.
    pub fn add<'a>(
        &mut self,
        wire: &mut Wire,
        (index, tag): (usize, u64),
        payload: &mut Outbound<'a>,
        may_wait: bool,
    ) -> Result<&'a [u8], RpcError> {
        let (len, max) = (payload.len() as u64, u64::from(wire.limits.payload));
        if len > max {
            return Err(RpcError::TooLong { len, max });
        }
        let head = payload.head().filter(|head| wire.takes_head(head.len()));
        let link = &wire.channel.link;
        let can_lend =
            head.is_some() && payload.buffer().is_some_and(|it| it.can_be_lent_in(link.domain()));
        let lent = can_lend.then(|| self.window(wire)).flatten();
        let lent =
            lent.and_then(|window| Some((Store::Lent(payload.take_buffer()?), Some(window))));
        let (store, window) =
            match lent.or_else(|| Some((Store::Device(payload.take_device_buffer()?), None))) {
                Some(lent) => lent,
                None => {
                    let parts = payload.parts();
                    let parts = if head.is_some() { [parts[0], &[]] } else { parts };
                    let copy = self.copy(wire, parts, may_wait)?;
                    wire.counters.bytes_copied.add(total_len(parts) as u64);
                    copy
                }
            };
        let (len, account) = (store.len(), &mut wire.staging.account);
        let (size, weight) = match &store {
            Store::Lent(_) | Store::Device(_) => (len, 0),
            Store::Staged(buffer) => (buffer.capacity(), buffer.capacity()),
            Store::Heap(_) => (len, account.budget().weight_of(len)),
        };
        if weight > 0 {
            account.hold(weight);
        }
        // Unless the program has named a limit, one long payload leaves room for short ones.
        let load =
            if self.quarantine.is_some() { size } else { size.min(self.limit(wire).div_ceil(2)) };
        (self.count, self.load) = (self.count + 1, self.load + load);
        wire.counters.bytes_exposed.add(size as u64);
        wire.needs_upkeep = true;
        if self.by_slot.len() <= index {
            self.by_slot.resize_with(index + 1, || None);
        }
        self.by_slot[index] =
            Some(Outgoing { window, store, bound: None, tag, size, load, weight, sent: None });
        Ok(head.unwrap_or_default())
    }

    fn window(&mut self, wire: &Wire) -> Option<Window> {
        self.windows.pop_front().or_else(|| wire.channel.link.queues().window().ok())
    }

    fn copy(
        &mut self,
        wire: &mut Wire,
        parts: Parts<'_>,
        may_wait: bool,
    ) -> Result<(Store, Option<Window>), RpcError> {
        let len = total_len(parts);
        let no_memory = RpcError::NoMemory { len: len as u64 };
        if self.is_empty() && !wire.has_pieces {
            wire.staging.forget_refusal();
        }
        if !self.is_full(wire)
            && let Some(staged) = self.stage(wire, parts)
        {
            return Ok(staged);
        }
        match (wire.has_pieces, may_wait) {
            (true, _) => {}
            (false, true) if self.is_full(wire) || may_get_memory(wire, len) => {}
            (false, false) if !self.is_empty() && may_get_memory(wire, len) => {
                return Err(RpcError::Full);
            }
            (false, _) => return Err(no_memory),
        }
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(len).map_err(|_| no_memory)?;
        parts.iter().for_each(|part| bytes.extend_from_slice(part));
        Ok((Store::Heap(bytes), None))
    }

    fn stage(&mut self, wire: &mut Wire, parts: Parts<'_>) -> Option<(Store, Option<Window>)> {
        let window =
            if wire.channel.link.needs_windows() { Some(self.window(wire)?) } else { None };
        let Some(mut buffer) = wire.staging.take(&wire.channel.link, total_len(parts)) else {
            self.windows.extend(window);
            return None;
        };
        let (first, second) = buffer.split_at_mut(parts[0].len());
        first.copy_from_slice(parts[0]);
        second.copy_from_slice(parts[1]);
        Some((Store::Staged(buffer), window))
    }

    /// Takes a payload and sends its offer, or leaves the payload as it was.
    pub fn send_now(
        &mut self,
        wire: &mut Wire,
        index: usize,
        header: Header,
        payload: &mut Outbound<'_>,
    ) -> Result<(), RpcError> {
        if self.is_full(wire) {
            return Err(RpcError::Full);
        }
        wire.check_room_for_offer(payload.head().map_or(0, <[u8]>::len))?;
        let head = self.add(wire, (index, header.tag), payload, false)?;
        if self.send(wire, index, header, head).is_err() {
            // There was room, so the queue pair is broken. The call ends with it.
            wire.channel.link.abort();
        }
        Ok(())
    }

    /// Sends a slot's offer under `header`. After [`RpcError::Full`] it can be tried again.
    pub fn send(
        &mut self,
        wire: &mut Wire,
        index: usize,
        mut header: Header,
        head: &[u8],
    ) -> Result<(), RpcError> {
        let mut outgoing = self.take(index).ok_or(RpcError::Ended)?;
        let remote = self.open(wire, &mut outgoing);
        let len = outgoing.store.len() as u32;
        self.by_slot[index] = Some(outgoing);
        let (remote, mut label) = (remote?, Label::unpack(header.label));
        label.flags |= flag::LARGE | if remote.is_none() { flag::IN_PIECES } else { 0 };
        header.label = label.pack();
        let remote = remote.unwrap_or(RemoteSpan::EMPTY);
        let offer = Offer { address: remote.address(), len, key: remote.key() };
        wire.send(&header, [offer.bytes(), head])
    }

    /// Where the peer can read a payload, or `None` if it goes in pieces.
    fn open(
        &mut self,
        wire: &mut Wire,
        outgoing: &mut Outgoing,
    ) -> Result<Option<RemoteSpan>, RpcError> {
        if let (Store::Heap(bytes), false) = (&outgoing.store, wire.has_pieces) {
            let (len, readable) = (bytes.len(), self.readable_load());
            if readable >= self.limit(wire) {
                return Err(RpcError::Full);
            }
            (outgoing.store, outgoing.window) =
                self.stage(wire, [bytes, &[]]).ok_or_else(|| {
                    if may_get_memory(wire, len) {
                        RpcError::Full
                    } else {
                        RpcError::NoMemory { len: len as u64 }
                    }
                })?;
        }
        let buffer = match &outgoing.store {
            Store::Lent(buffer) | Store::Staged(buffer) => buffer,
            Store::Device(buffer) => return Ok(buffer.readable_in(wire.channel.link.domain())),
            Store::Heap(_) => return Ok(None),
        };
        let Some(window) = &mut outgoing.window else { return Ok(Some(buffer.remote())) };
        if outgoing.bound.is_none() {
            let memory = (buffer.bindable(), Access::REMOTE_READ);
            let bound = wire.channel.link.queues().send.bind(window, memory, Signal::None);
            let (remote, _) =
                bound.map_err(|error| RpcError::from_mailbox(wire.channel.refused(error)))?;
            outgoing.bound = Some(remote);
        }
        Ok(outgoing.bound)
    }

    /// The load of those that are in registered memory.
    fn readable_load(&self) -> usize {
        let all = self.by_slot.iter().flatten();
        all.filter(|it| !matches!(it.store, Store::Heap(_))).map(|it| it.load).sum()
    }

    pub fn has(&self, index: usize) -> bool {
        self.by_slot.get(index).is_some_and(Option::is_some)
    }

    fn take(&mut self, index: usize) -> Option<Outgoing> {
        self.by_slot.get_mut(index)?.take()
    }

    /// Whether a slot's payload waits for memory, and so has not been offered.
    pub fn awaits_memory(&self, wire: &Wire, index: usize) -> bool {
        let outgoing = self.by_slot.get(index).and_then(Option::as_ref);
        !wire.has_pieces && outgoing.is_some_and(|it| matches!(it.store, Store::Heap(_)))
    }

    /// The peer asks for a slot's payload in pieces, from `offset` on.
    pub fn on_want(&mut self, wire: &mut Wire, index: usize, offset: u32) -> Result<(), Violation> {
        let outgoing = self.by_slot.get_mut(index).and_then(Option::as_mut);
        let is_new = |it: &&mut Outgoing| it.sent.is_none() && (offset as usize) < it.store.len();
        let outgoing = outgoing.filter(is_new).ok_or(Violation::State)?;
        if let Store::Device(buffer) = &outgoing.store {
            let Ok(bytes) = wire.copier.read(buffer) else {
                // An offer cannot be taken back, and the peer would wait for its pieces in vain.
                wire.channel.link.abort();
                return Ok(());
            };
            (outgoing.store, wire.has_returned_buffer) = (Store::Heap(bytes), true);
        }
        outgoing.sent = Some(offset as usize);
        self.sending.push_back(index as u16);
        wire.needs_upkeep = true;
        Ok(())
    }

    /// Ends a slot's offer, if it has one, and says whether its window has still to be closed.
    #[inline]
    pub fn release(&mut self, wire: &mut Wire, index: usize) -> bool {
        !self.is_empty()
            && self.take(index).is_some_and(|outgoing| self.recall(wire, index, outgoing))
    }

    fn recall(&mut self, wire: &mut Wire, index: usize, outgoing: Outgoing) -> bool {
        if outgoing.sent.is_some_and(|sent| sent < outgoing.store.len()) {
            self.sending.retain(|&other| usize::from(other) != index);
        }
        wire.needs_upkeep = true;
        let is_open = outgoing.bound.is_some();
        if is_open {
            self.recalled.push_back(outgoing)
        } else {
            self.retire(wire, outgoing)
        }
        is_open
    }

    /// The oldest invalidation has completed. Gives the tag of its call.
    pub fn on_recalled(&mut self, wire: &mut Wire) -> Option<u64> {
        self.invalidating = self.invalidating.checked_sub(1)?;
        let outgoing = self.recalled.pop_front()?;
        let tag = outgoing.tag;
        self.retire(wire, outgoing);
        Some(tag)
    }

    fn retire(&mut self, wire: &mut Wire, outgoing: Outgoing) {
        let Outgoing { window, store, size, load, weight, .. } = outgoing;
        (self.count, self.load) = (self.count - 1, self.load - load);
        self.windows.extend(window);
        if weight > 0 {
            wire.staging.account.let_go(weight);
        }
        wire.counters.bytes_released.add(size as u64);
        wire.has_news = true;
        match store {
            Store::Lent(_) | Store::Device(_) => wire.has_returned_buffer = true,
            Store::Staged(buffer) => wire.staging.put(buffer),
            Store::Heap(_) => {}
        }
    }

    /// Closes windows and sends pieces, for as long as there is room.
    #[inline]
    pub fn advance(&mut self, wire: &mut Wire) {
        if self.has_work() {
            self.invalidate(wire);
            self.send_pieces(wire);
        }
    }

    fn invalidate(&mut self, wire: &Wire) {
        let id = if self.whose == whose::REQUEST { REQUEST_RECALL_ID } else { REPLY_RECALL_ID };
        let queue = &wire.channel.link.queues().send;
        // A full queue tells of its next completion, and receiving reports a failed one.
        while let Some(Outgoing { window: Some(window), .. }) =
            self.recalled.get_mut(self.invalidating)
            && queue.invalidate(window, id).is_ok()
        {
            self.invalidating += 1;
        }
    }

    fn send_pieces(&mut self, wire: &mut Wire) {
        let longest = wire.channel.max_record();
        for _ in 0..PIECES_PER_TURN {
            let Some(&index) = self.sending.front() else { return };
            let Some(Outgoing { store, tag, sent: Some(sent), .. }) =
                &mut self.by_slot[usize::from(index)]
            else {
                return;
            };
            let rest = &store.bytes()[*sent..];
            let piece = &rest[..rest.len().min(longest - HEADER)];
            let label =
                Label { subject: self.whose, value: *sent as u32, ..Label::of(kind::PIECE) };
            // Pieces leave room in the ring for any other message.
            if wire.channel.has_room(2 * longest) != Ok(true)
                || wire.send(&wire.header(*tag, label), [&[], piece]).is_err()
            {
                return;
            }
            *sent += piece.len();
            wire.staging.account.note_movement();
            wire.counters.bytes_in_pieces.add(piece.len() as u64);
            if piece.len() < rest.len() {
                self.sending.rotate_left(1);
            } else {
                self.sending.pop_front();
            }
        }
        // No completion will say that there is more to do.
        wire.channel.link.readiness().mark();
    }

    /// Drops everything, for a connection that has ended.
    pub fn clear(&mut self, wire: &mut Wire) {
        let all = || self.by_slot.iter().flatten().chain(&self.recalled);
        if all().any(|outgoing| outgoing.bound.is_some()) {
            // Work that names a window must not run once that is gone, and its number another's.
            let _ = wire.channel.link.queues().abort();
        }
        wire.counters.bytes_released.add(all().map(|outgoing| outgoing.size as u64).sum());
        *self = Self::new(self.whose, self.quarantine);
    }
}

/// Whether the budget has pinned memory that will come back, and that the process could then use for
/// `len` bytes.
fn may_get_memory(wire: &Wire, len: usize) -> bool {
    let limit = || wire.channel.link.domain().device().provider().pinning_limit();
    wire.staging.account.budget().pinned() > 0
        && limit().is_none_or(|limit| size_class(len) as u64 <= limit)
}
