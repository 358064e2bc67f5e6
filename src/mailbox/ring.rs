//! The shape of a ring, and a place in it. Both ends work these out in the same way.
//!
//! A record is never split at the ring's end. One that starts near the end runs on into an overflow
//! area, and the slots that it would have taken at the start are skipped.

use bluebell_layouts::Description;
use bluebell_layouts::mailbox::{Control, Framing, next_lap};

/// The longest payload that shares 64 bytes with its header.
pub(super) const SHORT: usize = 56;

/// Room for the payload of a short record.
pub(crate) type ShortRecord = [u8; SHORT];

/// The bytes that hold a short record and its header. A slot is a whole number of them.
pub(super) const WINDOW: usize = 64;

/// Counts of slots travel in 24 bits, and a stale one must not look like a new one.
pub(super) const MAX_SLOTS: usize = 1 << 20;

/// Each announced record takes a receive, so large rings of them get larger slots instead of more.
pub(super) const MAX_ANNOUNCED_SLOTS: usize = 4096;

const MAX_ROUNDED_RECEIVES: u64 = 256;

/// Where the first slot lies in a side's memory.
pub(super) const START: usize = size_of::<Control>();

/// What travels in one direction.
#[derive(Clone, Copy, Debug)]
pub(super) enum Contents {
    /// Each has `size` bytes, in a slot that would hold `room`.
    Typed {
        size: usize,
        room: usize,
        line: usize,
        slot: Option<usize>,
        slots: usize,
    },
    Records {
        max_len: usize,
        line: usize,
        ring_bytes: usize,
        announced_slots: usize,
    },
    /// Tagged records, in a ring that holds `slots` of the longest.
    Set {
        max_len: usize,
        slots: usize,
    },
}

impl Contents {
    /// For a receiver whose longest message has `room` bytes. A layout travels in `size`.
    pub(super) fn of(message: &Description, slots: usize, size: usize, room: usize) -> Self {
        let (_, line, slot) = message.parts();
        match message.kinds() {
            // With one slot, a long record could wait for credit that its receiver keeps back.
            Some(_) => Self::Set { max_len: room, slots: slots.max(2) },
            None => Self::Typed { size, room, line, slot, slots },
        }
    }

    /// As this end would receive them from a peer that declares the same.
    pub(super) fn declared(message: &Description, slots: usize) -> Self {
        Self::of(message, slots, message.size(), message.size())
    }

    /// The most receives that these contents, or any smaller that the ends settle on, can need.
    pub(super) fn most_receives(self) -> u64 {
        receives_for(match self {
            Self::Typed { slots, .. } | Self::Set { slots, .. } => slots,
            Self::Records { line, ring_bytes, announced_slots, .. } => {
                (ring_bytes / line).min(announced_slots)
            }
        } as u64)
    }

    pub(super) fn geometry(self, framing: Framing) -> Geometry {
        let (line, stride, slots, min_len, max_len) = match self {
            Self::Typed { size, room, line, slot, slots } => {
                (line, slot.unwrap_or(framing.footprint(room, line)), slots, size, size)
            }
            Self::Set { max_len, slots } => {
                let longest = framing.footprint(max_len, WINDOW);
                let stride = if framing == Framing::Immediate { longest } else { WINDOW };
                (WINDOW, stride, slots * (longest / stride), 0, max_len)
            }
            Self::Records { max_len, line, ring_bytes, announced_slots } => {
                let stride = match framing {
                    Framing::Immediate => (ring_bytes / line).div_ceil(announced_slots) * line,
                    _ => line,
                };
                (line, stride, ring_bytes / stride, 0, max_len)
            }
        };
        let window = if framing == Framing::Stamped { line - WINDOW } else { 0 };
        let (slots, end) = (slots as u64, START + slots * stride);
        let windows = stride / WINDOW;
        let len_mask = if matches!(self, Self::Set { .. }) { u16::MAX.into() } else { u32::MAX };
        Geometry { len_mask, framing, line, window, stride, windows, slots, end, min_len, max_len }
    }
}

/// The measurements of one ring.
#[derive(Clone, Copy, Debug)]
pub(super) struct Geometry {
    pub(super) framing: Framing,
    pub(super) line: usize,
    /// Where in a slot the 64 bytes that hold a short record begin.
    pub(super) window: usize,
    /// From one slot to the next.
    pub(super) stride: usize,
    /// The same, in windows.
    pub(super) windows: usize,
    pub(super) slots: u64,
    /// Where the overflow area begins.
    pub(super) end: usize,
    pub(super) min_len: usize,
    pub(super) max_len: usize,
    /// The bits of a header that are its length and no tag.
    len_mask: u32,
}

impl Geometry {
    #[inline(always)]
    pub(super) fn len_of(&self, header: u64) -> usize {
        (header as u32 & self.len_mask) as usize
    }

    /// The bytes of whole lines that a payload of `len` bytes takes.
    pub(super) fn footprint(&self, len: usize) -> usize {
        self.framing.footprint(len, self.line)
    }

    pub(super) fn slots_for(&self, len: usize) -> usize {
        self.footprint(len).div_ceil(self.stride)
    }

    /// The control block, the ring and the overflow area.
    pub(super) fn memory(&self) -> usize {
        self.end + (self.slots_for(self.max_len) - 1) * self.stride
    }

    /// The receiver reports its credit once it owes this much.
    pub(super) fn credit_step(&self) -> u64 {
        self.slots.div_ceil(4)
    }

    /// The most completions that can be waiting in immediate mode. Credit goes alone at most four
    /// times a lap, and a sender collects it at least once a lap.
    pub(super) fn receives(&self) -> u64 {
        receives_for(self.slots)
    }

    /// Whether the longest record fits beside the most credit that a receiver may keep back.
    pub(super) fn cannot_deadlock(&self) -> bool {
        self.slots_for(self.max_len) as u64 + self.credit_step() <= self.slots + 1
    }

    /// Where the header of a record at `offset` is polled.
    pub(super) fn header_at(&self, offset: usize) -> usize {
        if self.framing == Framing::Stamped { offset + self.line - 8 } else { offset }
    }

    /// The pieces of a stamped payload, each as an offset from the record's start and a length. A
    /// stamp follows each piece.
    pub(super) fn pieces(&self, len: usize) -> impl Iterator<Item = (usize, usize)> + use<> {
        let (line, room) = (self.line, self.line - 8);
        let lines = self.footprint(len) / line;
        let unused = lines * room - len;
        let whole = (1..lines).map(move |index| (index * line, room));
        core::iter::once((unused, room - unused)).chain(whole)
    }
}

fn receives_for(slots: u64) -> u64 {
    let needed = slots + 8;
    // With a power of two, each new receive takes the place of the one that has just ended, which is in
    // the cache. Large rings would pay too much for that in completion queue entries.
    if needed <= MAX_ROUNDED_RECEIVES { needed.next_power_of_two() } else { needed }
}

/// The start of a record.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    /// Slots since the connection began. It does not wrap.
    pub(super) position: u64,
    /// Bytes from the start of the memory.
    pub(super) offset: usize,
    pub(super) lap: u8,
}

impl Place {
    pub(super) const FIRST: Self = Self { position: 0, offset: START, lap: 1 };

    #[inline]
    pub(super) fn advance(&mut self, slots: usize, geometry: &Geometry) {
        self.position += slots as u64;
        self.offset += slots * geometry.stride;
        if self.offset >= geometry.end {
            self.offset -= geometry.end - START;
            self.lap = next_lap(self.lap);
        }
    }

    /// Whether `lap` is what an unwritten slot may hold: nothing, or the lap before.
    pub(super) fn is_vacant(&self, lap: u8) -> bool {
        lap == 0 || next_lap(lap) == self.lap
    }
}

/// One lap of a ring. Within it a position says everything, so that is all a short record updates.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lap {
    /// The first position of the next lap.
    pub(super) ends: u64,
    pub(super) number: u8,
    /// Where the window of position zero would be if this lap reached back to it, in windows. It wraps.
    origin: usize,
}

impl Lap {
    pub(super) fn first(geometry: &Geometry) -> Self {
        Self {
            ends: geometry.slots,
            number: Place::FIRST.lap,
            origin: (START + geometry.window) / WINDOW,
        }
    }

    /// Moves on to the lap that holds `position`.
    #[inline]
    pub(super) fn reach(&mut self, position: u64, geometry: &Geometry) {
        while position >= self.ends {
            self.ends += geometry.slots;
            self.number = next_lap(self.number);
            self.origin = self.origin.wrapping_sub((geometry.end - START) / WINDOW);
        }
    }

    /// Which window of the memory holds a short record at `position`, which is in this lap.
    #[inline(always)]
    pub(super) fn window(&self, position: u64, geometry: &Geometry) -> usize {
        (position as usize).wrapping_mul(geometry.windows).wrapping_add(self.origin)
    }

    #[inline]
    pub(super) fn place(&self, position: u64, geometry: &Geometry) -> Place {
        let offset = self.window(position, geometry) * WINDOW - geometry.window;
        Place { position, offset, lap: self.number }
    }
}
