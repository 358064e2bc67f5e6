//! The sender's view of the peer's ring, and the framing of records.

use alloc::boxed::Box;
use alloc::vec;
use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bluebell_layouts::mailbox::{Framing, Header, checksum};

use super::ring::{Geometry, Lap, Place, SHORT, WINDOW};
use super::send::Record;
use crate::backend::ShortWrite;
use crate::{Region, RemoteSpan, Span};

/// Positions below which a short record has credit, lies in the current lap and can go inline. They may be too low.
#[derive(Debug, Default)]
pub(super) struct InlineLimits {
    pub(super) any: u64,
    /// Each of these is `any` if the send queue has a fast path and this is the peer's mode, and otherwise zero.
    pub(super) stamped: u64,
    pub(super) immediate: u64,
    pub(super) checksummed: u64,
}

#[derive(Debug)]
pub(super) struct Outbox {
    pub(super) geometry: Geometry,
    /// Where the next record goes.
    pub(super) position: u64,
    pub(super) inline_limits: InlineLimits,
    /// The lap that the inline limits were last worked out in.
    lap: Lap,
    /// That lap's number.
    stamp: u64,
    /// The address that the window of position zero would have in that lap. It wraps.
    origin: u64,
    /// Records may end at this position without a look for more credit. Zero once sending has ended.
    limit: u64,
    pub(super) max_inline: usize,
    pub(super) epoch: u64,
    remote: RemoteSpan,
    /// A mirror of the peer's ring. A slot is reused only once the peer has released it, by which
    /// time the device has long finished with it.
    pub(super) staging: Region,
    pub(super) staged: Span,
    /// In checksummed mode, where a record in two parts is joined to be hashed.
    joined: Box<[u8]>,
}

impl Outbox {
    pub(super) fn new(
        geometry: Geometry,
        remote: RemoteSpan,
        staging: Region,
        max_inline: usize,
        epoch: u64,
    ) -> Self {
        let joined = if geometry.framing == Framing::Checksummed { geometry.max_len } else { 0 };
        Self {
            geometry,
            position: 0,
            inline_limits: InlineLimits::default(),
            lap: Lap::first(&geometry),
            stamp: 0,
            origin: 0,
            limit: geometry.slots,
            max_inline,
            epoch,
            remote,
            staged: staging.span(),
            staging,
            joined: vec![0; joined].into(),
        }
    }

    #[inline(always)]
    pub(super) fn limit(&self) -> u64 {
        self.limit
    }

    /// Zeroes the inline limits too, since the limit may be lower.
    pub(super) fn set_limit(&mut self, limit: u64) {
        (self.limit, self.inline_limits) = (limit, InlineLimits::default());
    }

    /// Where the next record goes.
    pub(super) fn next(&mut self) -> Place {
        self.lap.reach(self.position, &self.geometry);
        self.lap.place(self.position, &self.geometry)
    }

    /// Works out the inline limits afresh. False if the device cannot send short records inline.
    #[inline]
    pub(super) fn raise_inline_limits(&mut self, has_fast_path: bool) -> bool {
        if self.max_inline < 64 {
            return false;
        }
        self.stamp = self.next().lap.into();
        let passed = self.position.wrapping_mul(self.geometry.stride as u64);
        let window = self.lap.window(self.position, &self.geometry) * WINDOW;
        self.origin = self.target(window, 0).address().wrapping_sub(passed);
        let any = self.limit.min(self.lap.ends);
        let of = |framing| if has_fast_path && self.geometry.framing == framing { any } else { 0 };
        self.inline_limits = InlineLimits {
            stamped: of(Framing::Stamped),
            immediate: of(Framing::Immediate),
            checksummed: of(Framing::Checksummed),
            any,
        };
        true
    }

    /// The WRITE of the next record, which is short and below an inline limit. What it adds lies in `room`.
    #[inline(always)]
    pub(super) fn frame_short<'a>(
        &self,
        framing: Framing,
        (tag, [head, body]): (Option<u16>, [&'a [u8]; 2]),
        credit: u64,
        room: &'a mut [u8; WINDOW],
    ) -> ShortWrite<'a> {
        let len = head.len() + body.len();
        // As `Header::pack`, but turned by a byte, which needs no mask.
        let tagged = u64::from(Header::tagged(len, tag.unwrap_or(0)));
        let header = (credit << 40 | tagged << 8 | self.stamp).rotate_right(8);
        room[..8].copy_from_slice(&header.to_le_bytes());
        let (parts, to, immediate) = match framing {
            Framing::Stamped => {
                ([head, body, &room[..8]], self.short_target(SHORT - len, len + 8), None)
            }
            Framing::Immediate => {
                ([&room[..8], head, body], self.short_target(0, len + 8), Some(1))
            }
            Framing::Checksummed => {
                let (front, payload) = room[..16 + len].split_at_mut(16);
                payload[..head.len()].copy_from_slice(head);
                payload[head.len()..].copy_from_slice(body);
                let checksum = checksum(self.epoch, self.position, header, payload);
                front[8..].copy_from_slice(&checksum.to_le_bytes());
                ([&*front, &*payload, &[]], self.short_target(0, len + 16), None)
            }
        };
        ShortWrite { parts, to, immediate }
    }

    /// Part of the window of the next record, which is below an inline limit.
    #[inline(always)]
    fn short_target(&self, offset: usize, len: usize) -> RemoteSpan {
        let window =
            self.origin.wrapping_add(self.position.wrapping_mul(self.geometry.stride as u64));
        self.at(window.wrapping_add(offset as u64), len)
    }

    /// Part of the peer's memory. Offsets come from a place in the ring, which never leaves it.
    #[inline(always)]
    pub(super) fn target(&self, offset: usize, len: usize) -> RemoteSpan {
        self.at(self.remote.address().wrapping_add(offset as u64), len)
    }

    /// The same, by its address.
    #[inline(always)]
    fn at(&self, address: u64, len: usize) -> RemoteSpan {
        RemoteSpan::new(address, len, self.remote.key())
    }

    /// Frames a record in the mirror and returns the bytes to WRITE, or `None` if it is too long.
    pub(super) fn stage(
        &mut self,
        at: Place,
        credit: u64,
        Record { tag, parts: [mut head, mut body] }: Record<'_>,
    ) -> Option<Range<usize>> {
        let len = head.len() + body.len();
        let header = Header::pack(Header::tagged(len, tag), credit, at.lap);
        let put = |offset: usize, bytes: &[u8]| {
            store(self.staging.words(), at.offset + offset, bytes).map(|()| offset + bytes.len())
        };
        let (mut first, mut end) = (0, 0);
        match self.geometry.framing {
            Framing::Immediate => end = put(put(put(0, &header.to_le_bytes())?, head)?, body)?,
            Framing::Checksummed => {
                if !body.is_empty() {
                    let joined = self.joined.get_mut(..len)?;
                    joined[..head.len()].copy_from_slice(head);
                    joined[head.len()..].copy_from_slice(body);
                    head = joined;
                }
                let checksum = checksum(self.epoch, at.position, header, head);
                end = put(put(put(0, &header.to_le_bytes())?, &checksum.to_le_bytes())?, head)?;
            }
            Framing::Stamped => {
                first = self.geometry.pieces(len).next()?.0;
                for (start, len) in self.geometry.pieces(len) {
                    let from_head = head.split_off(..len.min(head.len()))?;
                    let from_body = body.split_off(..len - from_head.len())?;
                    end = put(put(put(start, from_head)?, from_body)?, &header.to_le_bytes())?;
                }
            }
        }
        Some(at.offset + first..at.offset + end)
    }
}

/// As `Region::write`, without the locked instructions that a second writer would need.
#[inline]
fn store(words: &[AtomicU64], offset: usize, bytes: &[u8]) -> Option<()> {
    let merge = |offset: usize, bytes: &[u8]| {
        if !bytes.is_empty() {
            let word = words.get(offset / 8)?;
            let mut merged = word.load(Relaxed).to_ne_bytes();
            merged[offset % 8..].iter_mut().zip(bytes).for_each(|(old, new)| *old = *new);
            word.store(u64::from_ne_bytes(merged), Relaxed);
        }
        Some(())
    };
    let (head, rest) = bytes.split_at((offset.wrapping_neg() % 8).min(bytes.len()));
    let (body, tail) = rest.as_chunks();
    let first = (offset + head.len()) / 8;
    merge(offset, head)?;
    for (word, bytes) in words.get(first..first + body.len())?.iter().zip(body) {
        word.store(u64::from_ne_bytes(*bytes), Relaxed);
    }
    merge(offset + bytes.len() - tail.len(), tail)
}
