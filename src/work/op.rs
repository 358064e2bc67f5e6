//! The operations that a [`QueuePair`](crate::QueuePair) can post.
//!
//! Each function here describes one, and [`Work`]'s methods add to it. All of this is inlined, so
//! what is constant at the call site costs nothing at run time.
//!
//! ```no_run
//! # fn example(queue: &mut bluebell::QueuePair, slot: bluebell::RemoteSpan) -> Result<(), bluebell::Error> {
//! use bluebell::{Inline, op};
//!
//! queue.post(op::write(Inline(b"buy 100"), slot).immediate(7).signaled(1))?;
//! # Ok(()) }
//! ```

use super::{Addressed, Destination, Source, Target};
use crate::RemoteSpan;
use bluebell_mlx5::wqe::{AddressVector, Flags, Header, Opcode, RemoteSegment};
use bluebell_mlx5::{Be32, Be64};
use core::marker::PhantomData;

/// WRITEs `source` to the start of `target`. The peer's CPU is not told, unless the work has an
/// [immediate](Work::immediate).
#[inline(always)]
pub fn write<P: Source>(source: P, target: RemoteSpan) -> Work<P, kind::Write> {
    Work::new(source, target, 0, 0)
}

/// SENDs `source` into the peer's oldest posted receive.
#[inline(always)]
pub fn send<P: Source>(source: P) -> Work<P, kind::Send> {
    Work::new(source, RemoteSpan::EMPTY, 0, 0)
}

/// READs from the start of `source` until `target` is full.
#[inline(always)]
pub fn read<P: Target>(target: P, source: RemoteSpan) -> Work<P, kind::Read> {
    Work::new(target, source, 0, 0)
}

/// Replaces the word at the start of `word` with `new` if it is `expected`. Either way the eight
/// bytes of `previous` get what it was.
///
/// This is atomic against the peer device's other atomics, and not against its CPU.
#[inline(always)]
pub fn compare_swap<P: Target>(
    previous: P,
    word: RemoteSpan,
    expected: u64,
    new: u64,
) -> Work<P, kind::CompareSwap> {
    Work::new(previous, word, new, expected)
}

/// Adds to the word at the start of `word`, wrapping. The eight bytes of `previous` get what it was.
///
/// This is atomic against the peer device's other atomics, and not against its CPU.
#[inline(always)]
pub fn fetch_add<P: Target>(previous: P, word: RemoteSpan, add: u64) -> Work<P, kind::FetchAdd> {
    Work::new(previous, word, add, 0)
}

/// An operation of kind `K` with payload `P`, not yet posted.
#[derive(Clone, Copy, Debug)]
#[must_use = "work does nothing until it is posted"]
pub struct Work<P, K> {
    pub(crate) payload: P,
    pub(crate) head: Head,
    kind: PhantomData<K>,
}

/// Work without its payload.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Head {
    pub remote: RemoteSpan,
    pub swap_or_add: u64,
    pub compare: u64,
    pub id: Option<u64>,
    pub immediate: Option<u32>,
    pub fenced: bool,
    pub solicited: bool,
}

/// Whether work of the library's own has a CQE when it succeeds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Signal {
    None,
    /// It has, so that its ticket can be asked about, and gives no completion.
    Quiet,
    Reported(u64),
}

impl Signal {
    pub fn id(self) -> Option<u64> {
        if let Self::Reported(id) = self { Some(id) } else { None }
    }
}

impl<P, K> Work<P, K> {
    #[inline(always)]
    fn new(payload: P, remote: RemoteSpan, swap_or_add: u64, compare: u64) -> Self {
        let head = Head {
            remote,
            swap_or_add,
            compare,
            id: None,
            immediate: None,
            fenced: false,
            solicited: false,
        };
        Self { payload, head, kind: PhantomData }
    }

    /// Asks for a [`Completion`](crate::Completion) that carries `id`. Without this, work that
    /// succeeds ends with the next completion of its queue.
    #[inline(always)]
    pub fn signaled(mut self, id: u64) -> Self {
        self.head.id = Some(id);
        self
    }

    /// Holds the work back until all earlier READs and atomics of its queue have completed. It does
    /// not order one WRITE's bytes after another's.
    #[inline(always)]
    pub fn fenced(mut self) -> Self {
        self.head.fenced = true;
        self
    }
}

impl<P, K: Kind> Work<P, K> {
    /// The same work, without the operands that its kind does not use. Passing this to a call puts
    /// the work in memory only on that call's path, which a plain copy would not.
    #[inline(always)]
    pub(crate) fn rebuilt(self) -> Self {
        let Head { remote, swap_or_add, compare, id, immediate, fenced, solicited } = self.head;
        let (swap_or_add, compare) =
            if K::OPCODE.is_atomic() { (swap_or_add, compare) } else { (0, 0) };
        let head = Head { remote, swap_or_add, compare, id, immediate, fenced, solicited };
        Self { payload: self.payload, head, kind: PhantomData }
    }
}

impl<P: Source, K: Kind> Work<P, K> {
    /// Whether it has a CQE when it succeeds, whatever comes before it. A datagram queue has no flush,
    /// so nothing else could be counted on to bring its buffers back.
    #[inline(always)]
    pub(crate) fn wants_signal(&self) -> bool {
        self.head.id.is_some() || (K::IS_DATAGRAM && P::IS_BUFFER)
    }

    /// Whether it is unsignaled, unfenced and without an immediate, so that a run of it can be counted
    /// at once.
    #[inline(always)]
    pub(crate) fn is_plain(&self) -> bool {
        !self.wants_signal() && self.head.immediate.is_none() && !self.head.fenced
    }
}

impl<P> Work<P, kind::Send> {
    /// The same SEND, as a datagram.
    #[inline(always)]
    pub(crate) fn to(self, destination: &Destination) -> Work<Addressed<'_, P>, Datagram> {
        let payload = Addressed { destination, payload: self.payload };
        Work { payload, head: self.head, kind: PhantomData }
    }
}

/// A SEND on a UD queue pair. It is not among the public kinds, so no connection is ever given one.
pub(crate) enum Datagram {}

impl Kind for Datagram {}
impl sealed::Kind for Datagram {
    const OPCODE: Opcode = Opcode::SEND;
    const IS_DATAGRAM: bool = true;
}

impl<P, K: Outbound> Work<P, K> {
    /// Delivers `value` with a receive completion at the peer. A WRITE then uses up a receive too,
    /// and its data is in place by the time that completes.
    #[inline(always)]
    pub fn immediate(mut self, value: u32) -> Self {
        self.head.immediate = Some(value);
        self
    }

    /// Marks the peer's receive completion as solicited, for a peer that sleeps on only those.
    #[inline(always)]
    pub fn solicited(mut self) -> Self {
        self.head.solicited = true;
        self
    }
}

impl Head {
    #[inline(always)]
    pub fn opcode<K: Kind>(&self) -> Opcode {
        match (K::OPCODE, self.immediate) {
            (Opcode::WRITE, Some(_)) => Opcode::WRITE_IMMEDIATE,
            (Opcode::SEND, Some(_)) => Opcode::SEND_IMMEDIATE,
            (opcode, _) => opcode,
        }
    }

    #[inline(always)]
    pub fn header<K: Kind>(&self, signaled: bool) -> Header {
        let mut header = Header::new(self.opcode::<K>());
        header.flags = Flags::of(self.fenced, signaled, self.solicited);
        header.immediate = Be32::new(self.immediate.unwrap_or(0));
        header.remote = RemoteSegment::new(self.remote.address, self.remote.key);
        header.atomic.swap_or_add = Be64::new(self.swap_or_add);
        header.atomic.compare = Be64::new(self.compare);
        header
    }
}

/// One of the [`kind`]s of operation.
#[expect(private_bounds, reason = "it seals the trait, and keeps the hardware's codes inside")]
pub trait Kind: sealed::Kind {}

/// The kinds that carry data to the peer: WRITE and SEND.
pub trait Outbound: Kind {}
impl Outbound for kind::Write {}
impl Outbound for kind::Send {}

mod sealed {
    use super::{AddressVector, Opcode};

    pub(crate) trait Kind {
        const OPCODE: Opcode;
        const IS_DATAGRAM: bool = false;
        /// The units before the data in an mlx5 WQE.
        const HEADER_UNITS: usize =
            Self::OPCODE.header_units() + if Self::IS_DATAGRAM { AddressVector::UNITS } else { 0 };
        /// Whether data comes back, which is what a fence waits for.
        const FETCHES: bool = matches!(Self::OPCODE, Opcode::READ) || Self::OPCODE.is_atomic();
    }
}

/// The types that tell one kind of [`Work`] from another.
pub mod kind {
    macro_rules! kinds {
        ($($name:ident($function:ident) = $opcode:ident;)*) => {$(
            #[doc = concat!("Made by [`", stringify!($function), "`](super::", stringify!($function), "()).")]
            #[derive(Clone, Copy, Debug)]
            pub enum $name {}

            impl super::Kind for $name {}
            impl super::sealed::Kind for $name {
                const OPCODE: super::Opcode = super::Opcode::$opcode;
            }
        )*};
    }

    kinds! {
        Write(write) = WRITE;
        Send(send) = SEND;
        Read(read) = READ;
        CompareSwap(compare_swap) = COMPARE_SWAP;
        FetchAdd(fetch_add) = FETCH_ADD;
    }
}
