//! The send ring: building WQEs in place, and ringing them in.
#![allow(unsafe_code)]

use crate::inline::Words;
use crate::record::{self, Record};
use crate::register::{self, Block, Register};
use crate::unit::Unit;
use crate::window::Change;
use crate::wqe::{
    self, AddressVector, BLOCK_BYTES, ControlSegment, ControlWord, Counting, DataSegment, Flags,
    Header, InlineHeader, Opcode, UNIT_BYTES,
};
use crate::{Be32, Be64, barrier};
use core::mem::offset_of;
use core::ptr::{self, NonNull};
use zerocopy::transmute;

/// A queue pair's send ring.
///
/// It holds no position. The caller counts blocks, and only the low 16 bits of its count matter:
/// they start at zero on a new or reset queue pair.
#[derive(Clone, Copy, Debug)]
pub struct SendRing {
    base: NonNull<u8>,
    /// The ring's size in bytes, less one.
    byte_mask: usize,
    /// The control word of position zero.
    origin: Counting,
    record: Record,
}

impl SendRing {
    /// The most blocks that may be outstanding, so that a CQE's 16-bit counter names just one WQE.
    pub const MAX_OUTSTANDING_BLOCKS: usize = 1 << 15;

    /// Takes over a send ring, from `sq.buf`, `sq.wqe_cnt` and `dbrec` of `mlx5dv_qp`.
    ///
    /// # Safety
    ///
    /// `blocks` is a power of two, at most 2^16. `base` is 64-aligned, initialised and valid for that many blocks,
    /// and `record` for two words, while the ring is in use. Nothing else posts to the queue pair,
    /// `ibv_post_send` included: libmlx5 keeps a position of its own.
    pub unsafe fn new(base: NonNull<u8>, blocks: usize, record: NonNull<Be32>, qpn: u32) -> Self {
        Self {
            base,
            byte_mask: blocks * BLOCK_BYTES - 1,
            origin: Counting::new(qpn),
            // SAFETY: the caller hands over the record.
            record: unsafe { Record::word(record, record::SEND) },
        }
    }

    /// The ring's size in blocks.
    #[inline(always)]
    pub fn blocks(&self) -> usize {
        (self.byte_mask + 1) / BLOCK_BYTES
    }

    #[inline(always)]
    fn byte(&self, offset: usize) -> *mut u8 {
        self.base.as_ptr().wrapping_add(offset & self.byte_mask)
    }

    /// The place of the WQE at block `position`.
    #[inline(always)]
    pub fn place(&self, position: u64) -> Place<'_> {
        let first = self.byte((position as usize).wrapping_mul(BLOCK_BYTES));
        Place { ring: self, first, position, control: self.origin.plus(position & 0xffff) }
    }

    /// The lap of the ring that block `position` is in.
    #[doc(hidden)]
    #[inline(always)]
    pub fn lap(&self, position: u64) -> Lap {
        let place = self.place(position);
        Lap {
            block_zero: place.first.wrapping_sub((position as usize).wrapping_mul(BLOCK_BYTES)),
            control_zero: place.control.plus(position.wrapping_neg()),
            end: (position | (self.blocks() as u64 - 1)).wrapping_add(1),
        }
    }

    /// As [`place`](Self::place), without the masks.
    ///
    /// # Safety
    ///
    /// `lap` is this ring's. Unless `position` is in it, the result is only asked for its position.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn place_in(&self, lap: &Lap, position: u64) -> Place<'_> {
        let first = lap.block_zero.wrapping_add((position as usize).wrapping_mul(BLOCK_BYTES));
        Place { ring: self, first, position, control: lap.control_zero.plus(position) }
    }

    /// The WQE that was built at block `position`.
    ///
    /// # Safety
    ///
    /// A WQE was finished there, and its blocks have not been reused.
    #[inline(always)]
    pub unsafe fn wqe_at(&self, position: u64) -> Wqe<'_, true> {
        let place = self.place(position);
        // SAFETY: `first` is a block of the ring, which only this CPU writes.
        let word = unsafe { place.first.cast::<ControlWord>().read() };
        Wqe { place, units: word.units().into(), is_in_units: false }
    }
}

/// One pass over a ring, within which a WQE's address and index both follow from its position by
/// an addition.
#[derive(Clone, Copy, Debug)]
pub struct Lap {
    block_zero: *mut u8,
    control_zero: Counting,
    end: u64,
}

impl Lap {
    /// The position at which the ring starts over.
    #[inline(always)]
    pub fn end(&self) -> u64 {
        self.end
    }
}

/// Where a WQE goes in a ring.
#[derive(Clone, Copy, Debug)]
pub struct Place<'ring> {
    ring: &'ring SendRing,
    first: *mut u8,
    position: u64,
    control: Counting,
}

impl<'ring> Place<'ring> {
    /// The position of the WQE's first block.
    #[inline(always)]
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Starts a WQE here. `WRAPS` says whether it may cross the ring's end; a caller that knows it
    /// cannot saves a mask on each segment.
    ///
    /// # Safety
    ///
    /// The device has finished with every block that the WQE will take up, and unless `WRAPS` those
    /// blocks end before the ring does. The WQE will have at most [`wqe::MAX_UNITS`] units.
    #[inline(always)]
    pub unsafe fn begin<const WRAPS: bool>(self, header: &Header) -> WqeBuilder<'ring, WRAPS> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.begin_as(header, true) }
    }

    /// The same for a WQE that BlueFlame is unlikely to read back, which takes fewer instructions.
    ///
    /// # Safety
    ///
    /// As for [`begin`](Self::begin).
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn begin_in_batch(self, header: &Header) -> WqeBuilder<'ring, false> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.begin_as(header, false) }
    }

    /// # Safety
    ///
    /// As for [`begin`](Self::begin).
    #[inline(always)]
    unsafe fn begin_as<const WRAPS: bool>(
        self,
        header: &Header,
        is_in_units: bool,
    ) -> WqeBuilder<'ring, WRAPS> {
        let mut wqe = Wqe { place: self, units: 1, is_in_units };
        if header.opcode.has_remote() {
            wqe.append(header.remote);
        }
        if header.opcode.is_atomic() {
            wqe.append(header.atomic);
        }
        WqeBuilder { wqe, header: *header }
    }

    /// Writes a WQE here that changes the type 2 window whose key is now `key`.
    ///
    /// # Safety
    ///
    /// The device has finished with every block that the WQE will take up.
    pub unsafe fn change_window(self, key: u32, change: Change, flags: Flags) -> Wqe<'ring, true> {
        let header = Header { flags, immediate: Be32::new(key), ..Header::new(Opcode::UMR) };
        // SAFETY: the caller vouches for the blocks, and no change is near the largest WQE.
        let mut builder = unsafe { self.begin::<true>(&header) };
        let qpn = self.control.word(Opcode::UMR, 0).qpn();
        change.body(qpn).for_each(|unit| builder.wqe.append(unit));
        builder.finish()
    }

    /// As [`Wqe::ring_plain`], for a caller that knows where the WQE ends.
    ///
    /// # Safety
    ///
    /// The same, of a WQE that was finished here and is followed by position `end`.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn ring_plain(&self, end: u64, register: &Register) {
        // SAFETY: `first` is a block of the ring.
        let word = unsafe { self.first.cast::<Be64>().read() };
        if register.is_shared() {
            self.ring.ring_word_under_lock(end, word, register);
        } else {
            self.ring.ring_word(end, word, register);
        }
    }
}

impl SendRing {
    /// The steps that both kinds of doorbell start with (`qp.c`, `post_send_db`). The device may
    /// execute a WQE as soon as the record covers it.
    #[inline(always)]
    fn publish(&self, end: u64) {
        barrier::before_device_reads();
        self.record.store(Be32::new(end as u32 & 0xffff));
        barrier::flush_writes();
    }

    #[inline(always)]
    fn ring_word(&self, end: u64, word: Be64, register: &Register) {
        self.publish(end);
        let half = register.half();
        // SAFETY: either half of a `Register` takes at least 8 bytes.
        unsafe { register::store(half, word) };
        register.finish(half);
    }

    #[cold]
    #[inline(never)]
    fn ring_word_under_lock(&self, end: u64, word: Be64, register: &Register) {
        register.exclusively(|| self.ring_word(end, word, register));
    }
}

/// A WQE that is being written.
#[derive(Debug)]
#[must_use = "the WQE has no control segment until it is finished"]
pub struct WqeBuilder<'ring, const WRAPS: bool> {
    wqe: Wqe<'ring, WRAPS>,
    header: Header,
}

impl<'ring, const WRAPS: bool> WqeBuilder<'ring, WRAPS> {
    /// Adds a datagram's destination, which comes before its data.
    #[inline(always)]
    pub fn address(&mut self, vector: &AddressVector) {
        // SAFETY: the caller of `begin` vouched for the WQE's blocks. A vector that follows the control
        // segment ends with the first of them, and the mask keeps any other within the ring.
        unsafe {
            for unit in zerocopy::IntoBytes::as_bytes(vector).as_chunks::<UNIT_BYTES>().0 {
                self.wqe.unit(self.wqe.units).cast::<[u8; UNIT_BYTES]>().write(*unit);
                self.wqe.units += 1;
            }
        }
    }

    /// Adds a pointer to data, unless it is empty.
    #[inline(always)]
    pub fn pointer(&mut self, segment: DataSegment) {
        if !segment.is_empty() {
            self.wqe.append(segment);
        }
    }

    /// Adds inline data, unless it is empty. Like libmlx5 it leaves the padding as it was.
    #[inline(always)]
    pub fn inline(&mut self, data: &[u8]) {
        self.inline_parts([data, &[], &[]]);
    }

    /// The same for data that lies in several places.
    #[doc(hidden)]
    #[inline(always)]
    pub fn inline_parts(&mut self, parts: [&[u8]; 3]) {
        let len = parts[0].len() + parts[1].len() + parts[2].len();
        if len == 0 {
            return;
        }
        let start = self.wqe.unit(self.wqe.units);
        // SAFETY: the caller of `begin` vouched for the WQE's blocks, which without `WRAPS` are in one piece.
        unsafe {
            match Words::new(parts).filter(|_| self.wqe.is_in_units && !WRAPS) {
                Some(words) => words.write(start.cast()),
                None => self.copy_parts(start, parts, len),
            }
        }
        self.wqe.units += wqe::inline_units(len);
    }

    /// # Safety
    ///
    /// `start` is the WQE's next unit, and the parts come to `len` bytes.
    #[inline(always)]
    unsafe fn copy_parts(&self, start: *mut u8, parts: [&[u8]; 3], len: usize) {
        let (ring, mut to) = (self.wqe.place.ring, start.wrapping_add(size_of::<InlineHeader>()));
        // SAFETY: the caller of `begin` vouched for the WQE's blocks. A copy that would pass the ring's end
        // stops there, and goes on from its start. The parts are borrowed, so are not the ring.
        unsafe {
            start.cast::<InlineHeader>().write(InlineHeader::of(len));
            for mut part in parts {
                let room = ring.base.addr().get() + ring.byte_mask + 1 - to.addr();
                if WRAPS && part.len() > room {
                    ptr::copy_nonoverlapping(part.as_ptr(), to, room);
                    (part, to) = (part.get_unchecked(room..), ring.base.as_ptr());
                }
                copy_bytes(part, to);
                to = to.add(part.len());
            }
        }
    }

    /// Writes the control segment. The device does not see the WQE until it is rung in.
    #[inline(always)]
    pub fn finish(self) -> Wqe<'ring, WRAPS> {
        let Self { wqe, header } = self;
        let (flags, immediate, counting) = (header.flags, header.immediate, wqe.place.control);
        let control =
            |word| ControlSegment { word, signature: 0, stream: [0; 2], flags, immediate };
        if wqe.is_in_units {
            let [counted, shape] = counting.split_word(header.opcode, wqe.units);
            let counted = Unit::of_words([transmute!(counted), 0]);
            wqe.write_unit(0, counted.xor(Unit::of_words(transmute!(control(shape)))));
        } else {
            wqe.write_segment(0, control(counting.word(header.opcode, wqe.units)));
        }
        wqe
    }
}

/// Copies a few whole vectors without a call, and from the registers if that is where they are.
///
/// # Safety
///
/// `to` is writable for as many bytes, and is not among them.
#[inline(always)]
unsafe fn copy_bytes(bytes: &[u8], to: *mut u8) {
    // SAFETY: the caller vouches for `to`, and neither access needs alignment.
    unsafe {
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        if bytes.len() & !0x30 == 0 {
            use core::arch::x86_64::{_mm_loadu_si128, _mm_storeu_si128};
            for at in [0, 16, 32].into_iter().take_while(|&at| at < bytes.len()) {
                _mm_storeu_si128(to.add(at).cast(), _mm_loadu_si128(bytes.as_ptr().add(at).cast()));
            }
            return;
        }
        ptr::copy_nonoverlapping(bytes.as_ptr(), to, bytes.len());
    }
}

/// A whole WQE in the ring.
#[derive(Clone, Copy, Debug)]
pub struct Wqe<'ring, const WRAPS: bool> {
    place: Place<'ring>,
    units: usize,
    /// Whether it is stored in whole [`Unit`]s, and not in words.
    is_in_units: bool,
}

impl<'ring> Wqe<'ring, false> {
    /// The place after this WQE, which is cheaper to get than from [`SendRing::place`].
    ///
    /// # Safety
    ///
    /// If this WQE reaches the ring's end, the result is only asked for its position.
    #[inline(always)]
    pub unsafe fn next_place(&self) -> Place<'ring> {
        let blocks = wqe::blocks(self.units);
        Place {
            first: self.place.first.wrapping_add(blocks * BLOCK_BYTES),
            position: self.end(),
            control: self.place.control.plus(blocks as u64),
            ..self.place
        }
    }
}

impl<const WRAPS: bool> Wqe<'_, WRAPS> {
    /// The WQE's size in units.
    #[inline(always)]
    pub fn units(&self) -> usize {
        self.units
    }

    /// The position of the next WQE.
    #[inline(always)]
    pub fn end(&self) -> u64 {
        self.place.position.wrapping_add(wqe::blocks(self.units) as u64)
    }

    #[inline(always)]
    fn unit(&self, index: usize) -> *mut u8 {
        let unit = self.place.first.wrapping_add(index * UNIT_BYTES);
        if WRAPS {
            self.place.ring.byte(unit.addr() - self.place.ring.base.addr().get())
        } else {
            unit
        }
    }

    #[inline(always)]
    fn write_unit(&self, index: usize, unit: Unit) {
        // SAFETY: the caller of `begin` vouched for the WQE's blocks, which are 64-aligned.
        unsafe { self.unit(index).cast::<Unit>().write(unit) };
    }

    #[inline(always)]
    fn write_segment<S: zerocopy::IntoBytes + zerocopy::Immutable>(
        &self,
        index: usize,
        segment: S,
    ) {
        const { assert!(size_of::<S>() == UNIT_BYTES) };
        // SAFETY: `S` is 16 bytes without padding, so it is two valid words.
        let [low, high] = unsafe { core::mem::transmute_copy::<S, [u64; 2]>(&segment) };
        if self.is_in_units {
            return self.write_unit(index, Unit::of_words([low, high]));
        }
        let unit = self.unit(index).cast::<u64>();
        // SAFETY: as in `write_unit`.
        unsafe {
            unit.write(low);
            unit.add(1).write(high);
        }
    }

    #[inline(always)]
    fn append<S: zerocopy::IntoBytes + zerocopy::Immutable>(&mut self, segment: S) {
        self.write_segment(self.units, segment);
        self.units += 1;
    }

    /// The WQE's bytes, a unit at a time.
    pub fn contents(self) -> impl Iterator<Item = [u8; UNIT_BYTES]> {
        // SAFETY: each unit is inside the ring, which is initialised and which the device only reads.
        (0..self.units)
            .map(move |index| unsafe { self.unit(index).cast::<[u8; UNIT_BYTES]>().read() })
    }

    /// Whether the WQE carries inline data.
    pub fn has_inline_data(&self) -> bool {
        // SAFETY: `first` is a block of the ring, which the device only reads.
        let word = unsafe { self.place.first.cast::<ControlWord>().read() };
        self.has_inline_data_at(word.opcode().header_units())
    }

    /// The same of a WQE whose data starts at `unit`, as a datagram's does behind its address.
    pub fn has_inline_data_at(&self, unit: usize) -> bool {
        // SAFETY: the read is of a unit of this WQE, which the device only reads.
        unit < self.units && unsafe { self.unit(unit).cast::<InlineHeader>().read() }.inline()
    }

    /// Asks for a completion after all.
    ///
    /// # Safety
    ///
    /// The WQE has not been rung in, by its own doorbell or by a later one.
    #[inline(always)]
    pub unsafe fn set_signaled(&self) {
        let flags = self.place.first.wrapping_add(offset_of!(ControlSegment, flags));
        // SAFETY: the byte is in the WQE's first block, which the device is not reading yet.
        unsafe { *flags |= Flags::of(false, true, false).into_bits() };
    }

    /// Changes the length of the last data segment.
    ///
    /// # Safety
    ///
    /// The WQE ends in a [`DataSegment`] and has not been rung in. `len` is not zero.
    #[inline(always)]
    pub unsafe fn set_last_len(&self, len: u32) {
        let segment = self.unit(self.units - 1).cast::<DataSegment>();
        // SAFETY: the segment is the WQE's own, and the device is not reading it yet.
        unsafe { (*segment).byte_count = Be32::new(len) };
    }

    /// Rings in this WQE and all before it with one 8-byte store. The device then fetches them.
    ///
    /// # Safety
    ///
    /// `register` is the queue pair's, and this is the ring's newest WQE. The device will read and
    /// write whatever memory the WQEs name until they complete, and that must be sound.
    #[inline(always)]
    pub unsafe fn ring_plain(&self, register: &Register) {
        // SAFETY: the caller's promise is the same.
        unsafe { self.place.ring_plain(self.end(), register) };
    }

    /// Rings in this WQE by copying it to the register, which saves the device a fetch over PCIe.
    ///
    /// # Safety
    ///
    /// As for [`ring_plain`](Self::ring_plain). Also, every earlier WQE has been rung in, and this
    /// one [fits](Register::fits).
    #[inline(always)]
    pub unsafe fn ring_blueflame(&self, register: &Register) {
        // SAFETY: the caller's promise is the same.
        unsafe { self.ring_blueflame_until(self.end(), register) };
    }

    /// The same, for a caller that has the WQE's [end](Self::end) at hand.
    ///
    /// # Safety
    ///
    /// As for [`ring_blueflame`](Self::ring_blueflame), and `end` is that.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn ring_blueflame_until(&self, end: u64, register: &Register) {
        let (blocks, units_per_block) = (wqe::blocks(self.units), BLOCK_BYTES / UNIT_BYTES);
        // SAFETY: each block is one of the WQE's, which only this CPU writes. The WQE fits, so its whole
        // blocks fit in the half.
        unsafe {
            // Before the barriers, behind which the compiler has to read memory afresh.
            let first = Block::at(self.place.first.cast());
            let second =
                if blocks > 1 { Some(Block::at(self.unit(units_per_block).cast())) } else { None };
            self.place.ring.publish(end);
            let half = register.half();
            first.store::<0>(half);
            if let Some(second) = second {
                second.store::<BLOCK_BYTES>(half);
            }
            for index in 2..blocks {
                let block = Block::at(self.unit(index * units_per_block).cast());
                block.store::<0>(half.byte_add(index * BLOCK_BYTES));
            }
            register.finish(half);
        }
    }
}
