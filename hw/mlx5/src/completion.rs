//! The completion ring: finding the CQEs that are ours, giving them back, and asking for events.
#![allow(unsafe_code)]

use crate::cqe::{ArmWord, Cqe64, Kind, Ownership};
use crate::record::{self, Record};
use crate::{Be32, Be64, barrier, register};
use core::cell::Cell;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU8, Ordering};

/// The bits of the consumer index that the device sees.
const CONSUMER_MASK: u32 = 0xff_ffff;

/// A completion queue's ring.
#[derive(Debug)]
pub struct CompletionRing {
    /// The [`Cqe64`] to look at next, which is the second half of a 128-byte entry.
    next: Cell<*mut Cqe64>,
    /// The owner bit of this lap's entries.
    owner: Cell<u8>,
    /// The entries consumed, modulo 2^24.
    consumer: Cell<u32>,
    first: *mut Cqe64,
    end: *mut Cqe64,
    stride: usize,
    count: u32,
    record: Record,
    arm_record: Record,
    arm_register: NonNull<Be64>,
    number: u32,
    events: Cell<u8>,
}

impl CompletionRing {
    /// The offset of the arming register in `cq_uar` (`MLX5_CQ_DOORBELL`).
    pub const ARM_REGISTER: usize = 0x20;

    /// Takes over a completion queue, from `mlx5dv_cq`.
    ///
    /// # Safety
    ///
    /// The queue is new, since libmlx5 does not export its consumer index, and nothing else polls,
    /// arms or resizes it. `count` is a power of two below 2^24, and `stride` is 64 or 128. `base` is 64-aligned
    /// and valid for `count * stride` bytes, `record` for two words and `uar` for a page, while the
    /// ring is in use. Each CQE is consumed once, and [`peek_expecting`](Self::peek_expecting) is
    /// given only the kinds that it allows.
    pub unsafe fn new(
        base: NonNull<u8>,
        count: u32,
        stride: usize,
        record: NonNull<Be32>,
        uar: NonNull<u8>,
        number: u32,
    ) -> Self {
        // SAFETY: the caller hands over the ring, the record and the page, and each offset is inside.
        unsafe {
            let first = base.add(stride - size_of::<Cqe64>()).as_ptr().cast::<Cqe64>();
            Self {
                next: Cell::new(first),
                first,
                end: first.wrapping_byte_add(count as usize * stride),
                owner: Cell::new(0),
                consumer: Cell::new(0),
                count,
                stride,
                record: Record::word(record, record::CONSUMER),
                arm_record: Record::word(record, record::ARM),
                arm_register: uar.add(Self::ARM_REGISTER).cast(),
                number,
                events: Cell::new(0),
            }
        }
    }

    /// The number of CQEs that the ring holds. One more outstanding overruns it, for good.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// The size of each entry in bytes.
    pub fn stride(&self) -> usize {
        self.stride
    }

    /// The next CQE, if the device has written it. It stays next until it is consumed.
    #[inline(always)]
    pub fn peek(&self) -> Option<Entry<'_>> {
        self.peek_if(|_| false).unwrap_or_else(Some)
    }

    /// Whether [`peek`](Self::peek) would give nothing. It needs no barrier, since it reads no more
    /// than the owner's byte.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        is_unwritten(self.ownership(self.next.get()))
    }

    /// The entry's last byte, with its owner bit clear if the CQE is of this lap.
    #[inline(always)]
    fn ownership(&self, cqe: *mut Cqe64) -> Ownership {
        // SAFETY: `next` stays inside the ring. The device may be writing the entry, so this byte
        // is read alone, and atomically.
        let last_byte = unsafe { AtomicU8::from_ptr((&raw mut (*cqe).ownership).cast()) };
        Ownership::from_bits(last_byte.load(Ordering::Relaxed) ^ self.owner.get())
    }

    /// As [`peek`](Self::peek), for a caller with a fast path: a plain CQE of one of these kinds is
    /// found with one test, and any other is an `Err`. The kinds must be a power of two in number,
    /// and not reach [`Kind::INVALID`].
    #[inline(always)]
    pub fn peek_expecting(&self, first: Kind, last: Kind) -> Result<Option<Entry<'_>>, Entry<'_>> {
        let may_vary = last.0.wrapping_sub(first.0) << Ownership::KIND_SHIFT | Ownership::SOLICITED;
        self.peek_if(|byte| byte.wrapping_sub(first.0 << Ownership::KIND_SHIFT) & !may_vary == 0)
    }

    /// `expected` is given the last byte, whose owner bit is clear if the CQE is of this lap. It must
    /// reject any other.
    #[inline(always)]
    fn peek_if(&self, expected: impl Fn(u8) -> bool) -> Result<Option<Entry<'_>>, Entry<'_>> {
        let cqe = self.next.get();
        let ownership = self.ownership(cqe);
        let entry = || {
            barrier::after_device_wrote();
            // SAFETY: the entry is ours until the record passes it, and the barrier has made it whole.
            let copy = unsafe { cqe.read() };
            Entry { ring: self, at: cqe, cqe: copy, ownership }
        };
        if expected(ownership.into_bits()) {
            Ok(Some(entry()))
        } else if is_unwritten(ownership) {
            Ok(None)
        } else {
            Err(entry())
        }
    }

    #[cold]
    #[inline(always)]
    fn start_lap(&self) -> u32 {
        self.next.set(self.first);
        self.owner.set(self.owner.get() ^ 1);
        self.consumer.set(self.consumer.get() & CONSUMER_MASK);
        self.consumer.get()
    }

    /// Asks for one event, as soon as there is a CQE that has not been consumed (`cq.c`,
    /// `mlx5_arm_cq`). `ibv_req_notify_cq` will not do: it would send libmlx5's stale index.
    pub fn arm(&self, solicited_only: bool) {
        let word = ArmWord::new()
            .with_sequence(self.events.get() & 3)
            .with_solicited_only(solicited_only)
            .with_consumer(self.consumer.get())
            .into_bits();
        self.arm_record.store(word);
        barrier::flush_writes();
        let doorbell = Be64::new(u64::from(word.get()) << 32 | u64::from(self.number));
        // SAFETY: the caller of `new` vouched for the register.
        unsafe { register::store(self.arm_register.as_ptr(), doorbell) };
        barrier::flush_writes();
    }

    /// Counts an event that was received. The next [`arm`](Self::arm) is ignored without it.
    pub fn event_received(&self) {
        self.events.set(self.events.get().wrapping_add(1));
    }
}

/// A new ring's owner bits match the first lap, so the kind counts too (`cq.c`, `get_sw_cqe`).
#[inline(always)]
fn is_unwritten(ownership: Ownership) -> bool {
    ownership.owner() || ownership.kind() == Kind::INVALID
}

/// A copy of the CQE at the head of a ring.
#[derive(Debug)]
pub struct Entry<'ring> {
    ring: &'ring CompletionRing,
    at: *mut Cqe64,
    cqe: Cqe64,
    ownership: Ownership,
}

impl Entry<'_> {
    /// The CQE.
    #[inline(always)]
    pub fn cqe(&self) -> &Cqe64 {
        &self.cqe
    }

    /// What the CQE reports, from the byte that was read to find it.
    #[inline(always)]
    pub fn kind(&self) -> Kind {
        self.ownership.kind()
    }

    /// Gives the entry back to the device.
    #[inline(always)]
    pub fn consume(self) {
        let ring = self.ring;
        let mut consumer = ring.consumer.get().wrapping_add(1);
        let next = self.at.wrapping_byte_add(ring.stride);
        ring.consumer.set(consumer);
        ring.next.set(next);
        if next == ring.end {
            consumer = ring.start_lap();
        }
        barrier::before_device_overwrites();
        ring.record.store(Be32::new(consumer));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Be16;
    use crate::cqe::Format;
    use zerocopy::{FromZeros, IntoBytes};

    const COUNT: u32 = 4;

    #[repr(C, align(64))]
    struct Memory {
        ring: [Cqe64; 2 * COUNT as usize],
        uar: [u8; 64],
        record: [Be32; 2],
    }

    /// Runs `test` on a new ring, with a way to write CQE number `n` and to read the memory back.
    fn with_ring(
        stride: usize,
        test: impl FnOnce(&CompletionRing, &dyn Fn(u32), &dyn Fn() -> Memory),
    ) {
        let mut fresh = Cqe64::new_zeroed();
        fresh.ownership = Ownership::from_bits(0xf0);
        let mut memory = Memory { ring: [fresh; _], uar: [0; _], record: [Be32::new(0); 2] };
        let memory = &raw mut memory;
        // SAFETY: `memory` outlives the ring, and is reached only through this pointer.
        unsafe {
            let field = |pointer: *mut u8| NonNull::new(pointer).unwrap();
            let (record, uar) =
                (field((&raw mut (*memory).record).cast()), field((&raw mut (*memory).uar).cast()));
            let ring =
                CompletionRing::new(field(memory.cast()), COUNT, stride, record.cast(), uar, 0x4c9);
            let complete = |n: u32| {
                let cqe = &mut (*memory).ring[((n % COUNT) as usize + 1) * (stride / 64) - 1];
                cqe.wqe_counter = Be16::new(n as u16);
                cqe.ownership = Ownership::from_bits((n / COUNT % 2) as u8);
            };
            test(&ring, &complete, &|| memory.read());
        }
    }

    #[test]
    fn entries_are_seen_once_and_in_order_across_every_wrap() {
        for (stride, start) in [(64, 0), (128, 0), (64, (1 << 24) - 8)] {
            with_ring(stride, |ring, complete, memory| {
                ring.consumer.set(start);
                for n in (0..40).map(|step| start.wrapping_add(step)) {
                    assert!(ring.peek().is_none(), "entry {n} was seen before it was written");
                    assert!(ring.is_empty());
                    complete(n);
                    assert!(!ring.is_empty());
                    let entry = ring.peek().unwrap();
                    assert_eq!(entry.cqe().wqe_counter.get(), n as u16);
                    entry.consume();
                    assert_eq!(memory().record[0].get(), n.wrapping_add(1) % (1 << 24));
                }
            });
        }
    }

    #[test]
    fn only_plain_entries_of_this_lap_and_the_given_kinds_are_expected() {
        with_ring(64, |ring, _, _| {
            for (byte, kinds) in (0..=u8::MAX).flat_map(|byte| [(byte, 0..=0), (byte, 1..=4)]) {
                let ownership = Ownership::from_bits(byte);
                // SAFETY: `next` is an entry of the test's own memory.
                unsafe { (*ring.next.get()).ownership = ownership };
                let present = !ownership.owner() && ownership.kind() != Kind::INVALID;
                let expected =
                    kinds.contains(&ownership.kind().0) && ownership.format() == Format::PLAIN;
                let found = ring.peek_expecting(Kind(*kinds.start()), Kind(*kinds.end()));
                let found = found.map_or(Some(false), |entry| entry.map(|_| true));
                assert_eq!(found, present.then_some(expected), "{byte:#04x}");
            }
        });
    }

    #[test]
    fn arming_sends_our_own_index_and_counts_events() {
        with_ring(64, |ring, complete, memory| {
            complete(0);
            ring.peek().unwrap().consume();
            (0..6).for_each(|_| ring.event_received());
            ring.arm(true);
            assert_eq!(memory().record[1].as_bytes(), [0x21, 0, 0, 1]);
            assert_eq!(memory().uar[0x20..0x28], [0x21, 0, 0, 1, 0, 0, 0x04, 0xc9]);
        });
    }
}
