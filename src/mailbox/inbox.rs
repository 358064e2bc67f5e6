//! The ring that the peer writes: telling whole records from the rest, and copying them out.
//!
//! The peer can write here at any time, so memory is only ever copied, and a length is bounded
//! before it is used.

use alloc::boxed::Box;
use alloc::vec;
use core::mem::offset_of;
use core::ops::Range;
use core::ptr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use bluebell_layouts::Layout;
use bluebell_layouts::mailbox::{Framing, Header, checksum};
use bluebell_mlx5::barrier::after_device_wrote;
use bluebell_mlx5::prefetch;

use super::Violation;
use super::ring::{Geometry, Lap, Place, SHORT, START};
use crate::memory::{Cursor, Line, load_pair};
use crate::{Region, Timestamp};

/// What lies at a place in the ring.
#[derive(Clone, Copy, Debug)]
pub(super) enum Found {
    Nothing,
    Part,
    Whole { header: u64 },
}

/// The start of a record, which is all of it if its header says that it is short.
pub(super) struct Short<'a> {
    pub header: u64,
    window: &'a Line,
    framing: Framing,
}

impl Short<'_> {
    /// `payload` has the length that the header gives, which is at most [`SHORT`].
    #[inline(always)]
    pub fn copy(&self, payload: &mut [u8]) {
        let (len, mut copy) = (payload.len(), [0u64; 7]);
        let words = len.div_ceil(8);
        let (first, skip) =
            if self.framing == Framing::Stamped { (7 - words, words * 8 - len) } else { (1, 0) };
        // This is what orders the load of the header before those of the payload.
        after_device_wrote();
        load(&self.window[first..first + words], &mut copy);
        payload.copy_from_slice(&copy.bytes()[skip..skip + len]);
    }
}

/// What a short record needs comes first, and is prefetched together.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Inbox {
    /// The next record to hand over. Everything before it is released.
    pub(super) position: u64,
    pub(super) lap: Lap,
    /// Apart from the framing, so that the fastest mode is found by one comparison.
    pub(super) is_stamped: bool,
    pub(super) framing: Framing,
    /// In immediate mode, the records that completions have announced and nobody has taken.
    pub(super) announced: u64,
    /// The immediate that announces one record and needs only to be counted. With timestamps none equals it.
    pub(super) plain_immediate: u64,
    /// At the 64 bytes that would hold a short record at `position`. It stops where a release has more to do.
    pub(super) cursor: Cursor,
    pub(super) geometry: Geometry,
    /// When each record was announced, by its number, if the queue pair has timestamps.
    timestamps: Box<[Option<Timestamp>]>,
    epoch: u64,
    /// In checksummed mode, the copy that `examine` verified.
    verified: Box<[u8]>,
}

impl Inbox {
    /// `None` if the region is too small for one slot.
    pub(super) fn new(
        region: Region,
        geometry: Geometry,
        epoch: u64,
        timestamps: bool,
    ) -> Option<Self> {
        let verified = if geometry.framing == Framing::Checksummed { geometry.max_len } else { 0 };
        let verified = vec![0; verified].into();
        let lap = Lap::first(&geometry);
        let is_stamped = geometry.framing == Framing::Stamped;
        let timestamps = timestamps && geometry.framing == Framing::Immediate;
        let (plain_immediate, kept) =
            if timestamps { (u64::MAX, geometry.slots + 1) } else { (1, 0) };
        let timestamps = vec![None; kept as usize].into();
        let mut inbox = Self {
            cursor: Cursor::new(region, geometry.windows)?,
            geometry,
            position: 0,
            lap,
            is_stamped,
            framing: geometry.framing,
            announced: 0,
            plain_immediate,
            timestamps,
            epoch,
            verified,
        };
        inbox.stop_at(geometry.credit_step());
        Some(inbox)
    }

    #[inline(always)]
    pub(super) fn prefetch_self(&self) {
        const HOT: usize = offset_of!(Inbox, cursor) + Cursor::PLACE_BYTES;
        prefetch(ptr::from_ref(self).cast::<[u8; HOT]>());
    }

    pub(super) fn region(&self) -> &Region {
        self.cursor.region()
    }

    /// Has the cursor go on from the next record, and stop short of `position` or of the lap's end.
    #[inline]
    pub(super) fn stop_at(&mut self, position: u64) {
        let steps = position.min(self.lap.ends) - self.position;
        self.cursor.seek(self.lap.window(self.position, &self.geometry), steps as usize);
    }

    /// Notes when the records with these numbers were announced.
    pub(super) fn stamp(&mut self, records: Range<u64>, timestamp: Timestamp) {
        let kept = self.timestamps.len() as u64;
        for index in records.filter_map(|number| number.checked_rem(kept)) {
            self.timestamps[index as usize] = Some(timestamp);
        }
    }

    /// That of a record which is still in the ring, or was the last to be taken.
    pub(super) fn timestamp(&self, number: u64) -> Option<Timestamp> {
        *self.timestamps.get(number.checked_rem(self.timestamps.len() as u64)? as usize)?
    }

    #[inline]
    pub(super) fn next(&self) -> Place {
        self.lap.place(self.position, &self.geometry)
    }

    /// The next record, if its header has come. A checksummed one needs more than that.
    #[inline(always)]
    pub(super) fn short(&self, framing: Framing) -> Option<Short<'_>> {
        let window = self.cursor.line();
        let header = match framing {
            Framing::Stamped => window[7].load(Relaxed),
            Framing::Immediate => window[0].load(Relaxed),
            Framing::Checksummed => return None,
        };
        (Header::lap_of(header) == self.lap.number).then_some(Short { header, window, framing })
    }

    /// That record again, by the `header` that it had.
    #[inline(always)]
    pub(super) fn short_with(&self, framing: Framing, header: u64) -> Short<'_> {
        Short { header, window: self.cursor.line(), framing }
    }

    /// Copies out the next record if it is whole and exactly fills `payload`, which holds at most
    /// [`SHORT`] bytes, and returns its header. `None` means that this fast path does not
    /// apply, not that the ring is empty: ask [`Self::examine`].
    #[inline(always)]
    pub(super) fn copy_exact(&self, framing: Framing, payload: &mut [u8]) -> Option<u64> {
        if framing == Framing::Checksummed {
            return self.copy_exact_checksummed(payload);
        }
        let short = self.short(framing).filter(|it| Header::len_of(it.header) == payload.len())?;
        short.copy(payload);
        Some(short.header)
    }

    #[inline(always)]
    fn copy_exact_checksummed(&self, payload: &mut [u8]) -> Option<u64> {
        let (len, window) = (payload.len(), self.cursor.line());
        let header = window[0].load(Acquire);
        if Header::lap_of(header) != self.lap.number || Header::len_of(header) != len {
            return None;
        }
        let mut copy = [0u64; 7];
        load(window.get(2..2 + len.div_ceil(8))?, &mut copy);
        payload.copy_from_slice(&copy.bytes()[..len]);
        let expected = checksum(self.epoch, self.position, header, payload);
        (window[1].load(Relaxed) == expected).then_some(header)
    }

    /// Copies the next record's window if the record is whole, short and at least `shortest`, and returns its
    /// header and where in `copy` it starts. `None` means that this fast path does not
    /// apply, not that the ring is empty: ask [`Self::examine`].
    #[inline(always)]
    pub(super) fn copy_short(
        &self,
        framing: Framing,
        copy: &mut [u8; SHORT],
        shortest: usize,
    ) -> Option<(u64, usize)> {
        let window = self.cursor.line();
        let stamped = match framing {
            Framing::Stamped => true,
            Framing::Immediate => false,
            Framing::Checksummed => return None,
        };
        let header = window[if stamped { 7 } else { 0 }].load(Acquire);
        let len = Header::len_of(header);
        if Header::lap_of(header) != self.lap.number || !(shortest..=SHORT).contains(&len) {
            return None;
        }
        after_device_wrote();
        // The last 32 bytes, which are a request's payload, go in pairs. Its reader may load them so.
        let (head, tail) = copy.split_at_mut(SHORT - 32);
        let (words, tail) = (head.as_chunks_mut::<8>().0, tail.as_chunks_mut().0);
        if stamped {
            [tail[0], tail[1]] = [load_pair::<3>(window), load_pair::<5>(window)];
            words[0] = window[0].load(Relaxed).to_ne_bytes();
            words[1..].as_flattened_mut().copy_from_slice(&load_pair::<1>(window));
            return Some((header, SHORT - len));
        }
        [tail[0], tail[1]] = [load_pair::<4>(window), load_pair::<6>(window)];
        for (bytes, word) in words.iter_mut().zip(&window[1..]) {
            *bytes = word.load(Relaxed).to_ne_bytes();
        }
        Some((header, 0))
    }

    /// In a polled mode, whether anything has been written where the next record starts.
    pub(super) fn has_begun_next(&self) -> bool {
        let next = self.next();
        !next.is_vacant(Header::lap_of(self.word(self.geometry.header_at(next.offset))))
    }

    /// Looks at the record that starts `at`. In immediate mode it must have been announced.
    pub(super) fn examine(&mut self, at: Place) -> Result<Found, Violation> {
        let geometry = self.geometry;
        let header = self.word(geometry.header_at(at.offset));
        if Header::lap_of(header) != at.lap {
            let polled = geometry.framing != Framing::Immediate;
            let vacant = polled && at.is_vacant(Header::lap_of(header));
            return if vacant { Ok(Found::Nothing) } else { Err(Violation::Stamp(header)) };
        }
        let len = geometry.len_of(header);
        let agreed = (geometry.min_len..=geometry.max_len).contains(&len);
        let whole = match geometry.framing {
            // Its bytes land in any order, so a wild length may be half of a good one.
            Framing::Checksummed => agreed && self.verify(at, header),
            _ if !agreed => return Err(Violation::Length(len)),
            Framing::Stamped => self.is_stamped_throughout(at, header)?,
            Framing::Immediate => true,
        };
        Ok(if whole { Found::Whole { header } } else { Found::Part })
    }

    fn is_stamped_throughout(&self, at: Place, header: u64) -> Result<bool, Violation> {
        let (line, footprint) =
            (self.geometry.line, self.geometry.footprint(self.geometry.len_of(header)));
        // Backwards, since the last line is the likeliest to be missing.
        for start in (line..footprint).step_by(line).rev() {
            match self.word(at.offset + start + line - 8) {
                stamp if stamp == header => {}
                stamp if at.is_vacant(Header::lap_of(stamp)) => return Ok(false),
                stamp => return Err(Violation::Stamp(stamp)),
            }
        }
        after_device_wrote();
        Ok(true)
    }

    fn verify(&mut self, at: Place, header: u64) -> bool {
        let claimed = self.word(at.offset + 8);
        let Some(copy) = self.verified.get_mut(..self.geometry.len_of(header)) else {
            return false;
        };
        self.cursor.region().read(at.offset + 16, copy).is_ok()
            && checksum(self.epoch, at.position, header, copy) == claimed
    }

    /// Copies the next record, which `examine` has just found whole, into `payload` of its length.
    pub(super) fn copy(&self, mut payload: &mut [u8]) -> Result<(), Violation> {
        let (len, offset) = (payload.len(), self.next().offset);
        let copied = match self.geometry.framing {
            Framing::Immediate => self.region().read(offset + 8, payload).ok(),
            Framing::Checksummed => {
                self.verified.get(..len).map(|copy| payload.copy_from_slice(copy))
            }
            Framing::Stamped => self.geometry.pieces(len).try_for_each(|(start, len)| {
                self.region().read(offset + start, payload.split_off_mut(..len)?).ok()
            }),
        };
        copied.ok_or(Violation::Length(len))
    }

    /// Clears whatever the next record, of `slots` slots, would leave where a later lap polls.
    pub(super) fn scrub(&self, slots: usize) {
        let Geometry { framing, stride, end, .. } = self.geometry;
        let stop = self.next().offset + slots * stride;
        let inside = match framing {
            Framing::Immediate => return,
            // Stamps in the overflow area are not rewritten every lap, so they would grow old.
            Framing::Stamped => end..stop,
            // Payload lies where a later lap's header may. The header goes too: a checksum passes
            // without a byte that is there already, which could then land after it was cleared.
            Framing::Checksummed => self.next().offset..stop.min(end),
        };
        let skipped = START..START + stop.saturating_sub(end);
        for slot in inside.step_by(stride).chain(skipped.step_by(stride)) {
            if let Some(word) = self.region().words().get(self.geometry.header_at(slot) / 8) {
                word.store(0, Relaxed);
            }
        }
    }

    /// The word in which credit arrives when it travels alone.
    pub(super) fn credit_word(&self) -> u64 {
        self.word(0)
    }

    fn word(&self, offset: usize) -> u64 {
        self.region().words().get(offset / 8).map_or(0, |word| word.load(Acquire))
    }
}

#[inline(always)]
fn load(words: &[AtomicU64], copy: &mut [u64; 7]) {
    for (copy, word) in copy.iter_mut().zip(words) {
        *copy = word.load(Relaxed);
    }
}
