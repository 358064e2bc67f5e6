//! What requests and replies can carry.

use alloc::borrow::Cow;
use alloc::vec::Vec;

use bluebell_layouts::Layout;
use bluebell_layouts::rpc::{BYTES_FINGERPRINT, combine};

use super::versions::Older;
use super::wire::SHORT_PAYLOAD;
use crate::layout::Description;
use crate::queue::Block;
use crate::{Buffer, DeviceBuffer};

/// The type of a request or a reply.
///
/// | Type | Sent as | A server gets | A caller gets |
/// |---|---|---|---|
/// | any [`Layout`] `T` | `&T` | `T` | `T` |
/// | `[u8]` | `&[u8]` | `Cow<[u8]>` | `Vec<u8>` |
/// | `(T, [u8])` | `(&T, &[u8])` | `(T, Cow<[u8]>)` | `(T, Vec<u8>)` |
///
/// A server's bytes are borrowed if they came in the message and owned if they were pulled, so
/// `into_owned` never copies a large payload.
pub trait Payload: sealed::Sealed {
    /// What a sender passes.
    type Sent<'a>: Copy;
    /// What a server gets.
    type Lent<'a>;
    /// What a caller gets.
    type Owned;

    #[doc(hidden)]
    const FINGERPRINT: u64;
    #[doc(hidden)]
    const MAX_LEN: usize = usize::MAX;
    #[doc(hidden)]
    const LAYOUT: Option<Description> = None;
    #[doc(hidden)]
    const HAS_BYTES: bool = true;
    #[doc(hidden)]
    fn parts<'a>(sent: Self::Sent<'a>) -> [&'a [u8]; 2];
    #[doc(hidden)]
    fn lend(bytes: Cow<'_, [u8]>) -> Option<Self::Lent<'_>>;
    #[doc(hidden)]
    fn own(bytes: Cow<'_, [u8]>) -> Option<Self::Owned>;
    #[doc(hidden)]
    fn lend_older(bytes: Cow<'_, [u8]>, _: Older) -> Option<Self::Lent<'_>> {
        Self::lend(bytes)
    }
    #[doc(hidden)]
    fn own_older(bytes: Cow<'_, [u8]>, _: Older) -> Option<Self::Owned> {
        Self::own(bytes)
    }
}

/// `bytes`, or a copy if they are short. A general path is given this, so that the fast path's can stay in registers.
#[inline(always)]
pub(super) fn aside<'a>(bytes: &'a [u8], room: &'a mut [u8; SHORT_PAYLOAD]) -> &'a [u8] {
    let Some(copy) = room.get_mut(..bytes.len()) else { return bytes };
    copy.copy_from_slice(bytes);
    copy
}

/// Whether `P` can travel in an older version than its own.
pub(super) const fn has_versions<P: Payload + ?Sized>() -> bool {
    matches!(P::LAYOUT, Some(layout) if crate::layout::has_versions(&layout))
}

#[inline(always)]
pub(super) fn own<P: Payload + ?Sized>(
    bytes: Cow<'_, [u8]>,
    older: Option<Older>,
) -> Option<P::Owned> {
    match older {
        None => P::own(bytes),
        Some(older) => P::own_older(bytes, older),
    }
}

/// The value whose older version is `bytes`.
fn upgraded<T: Layout>(bytes: &[u8], Older { version, size }: Older) -> Option<T> {
    let mut value = T::zeroed();
    value.bytes_mut().get_mut(..size).filter(|_| size == bytes.len())?.copy_from_slice(bytes);
    T::DESCRIPTION.upgrade(value.bytes_mut(), version);
    Some(value)
}

#[inline]
fn truncate(bytes: &mut Cow<'_, [u8]>, len: usize) {
    match bytes {
        Cow::Borrowed(bytes) => *bytes = &bytes[..len],
        Cow::Owned(bytes) => bytes.truncate(len),
    }
}

mod sealed {
    pub trait Sealed {}
    impl<T: super::Layout> Sealed for T {}
    impl Sealed for [u8] {}
    impl<T: super::Layout> Sealed for (T, [u8]) {}
}

impl<T: Layout> Payload for T {
    type Sent<'a> = &'a T;
    type Lent<'a> = T;
    type Owned = T;

    const FINGERPRINT: u64 = <T as Layout>::FINGERPRINT;
    const MAX_LEN: usize = size_of::<T>();
    const LAYOUT: Option<Description> = Some(T::DESCRIPTION);
    const HAS_BYTES: bool = false;

    #[inline(always)]
    fn parts<'a>(sent: Self::Sent<'a>) -> [&'a [u8]; 2] {
        [&[], sent.bytes()]
    }

    #[inline(always)]
    fn lend(bytes: Cow<'_, [u8]>) -> Option<T> {
        T::read_from_bytes(&bytes).ok()
    }

    #[inline(always)]
    fn own(bytes: Cow<'_, [u8]>) -> Option<T> {
        Self::lend(bytes)
    }

    fn lend_older(bytes: Cow<'_, [u8]>, older: Older) -> Option<T> {
        upgraded(&bytes, older)
    }

    fn own_older(bytes: Cow<'_, [u8]>, older: Older) -> Option<T> {
        upgraded(&bytes, older)
    }
}

impl Payload for [u8] {
    type Sent<'a> = &'a [u8];
    type Lent<'a> = Cow<'a, [u8]>;
    type Owned = Vec<u8>;

    const FINGERPRINT: u64 = BYTES_FINGERPRINT;

    #[inline(always)]
    fn parts<'a>(sent: Self::Sent<'a>) -> [&'a [u8]; 2] {
        [&[], sent]
    }

    #[inline(always)]
    fn lend(bytes: Cow<'_, [u8]>) -> Option<Cow<'_, [u8]>> {
        Some(bytes)
    }

    #[inline]
    fn own(bytes: Cow<'_, [u8]>) -> Option<Vec<u8>> {
        Some(bytes.into_owned())
    }
}

// The bytes travel first, so that the head comes off a pulled payload without moving the rest.
impl<T: Layout> Payload for (T, [u8]) {
    type Sent<'a> = (&'a T, &'a [u8]);
    type Lent<'a> = (T, Cow<'a, [u8]>);
    type Owned = (T, Vec<u8>);

    const FINGERPRINT: u64 = combine(<T as Layout>::FINGERPRINT, BYTES_FINGERPRINT);
    const LAYOUT: Option<Description> = Some(T::DESCRIPTION);

    #[inline(always)]
    fn parts<'a>((head, bytes): Self::Sent<'a>) -> [&'a [u8]; 2] {
        [bytes, head.bytes()]
    }

    #[inline]
    fn lend(mut bytes: Cow<'_, [u8]>) -> Option<(T, Cow<'_, [u8]>)> {
        let (rest, head) = T::read_from_suffix(&bytes).ok()?;
        let len = rest.len();
        truncate(&mut bytes, len);
        Some((head, bytes))
    }

    #[inline]
    fn own(bytes: Cow<'_, [u8]>) -> Option<(T, Vec<u8>)> {
        Self::lend(bytes).map(|(head, bytes)| (head, bytes.into_owned()))
    }

    fn lend_older(mut bytes: Cow<'_, [u8]>, older: Older) -> Option<(T, Cow<'_, [u8]>)> {
        let (head, len) = split_head(&bytes, older.size)?;
        let head = upgraded(head, older)?;
        truncate(&mut bytes, len);
        Some((head, bytes))
    }

    fn own_older(bytes: Cow<'_, [u8]>, older: Older) -> Option<(T, Vec<u8>)> {
        Self::lend_older(bytes, older).map(|(head, bytes)| (head, bytes.into_owned()))
    }
}

/// A [`Payload`] with bytes, which can be sent from a [`Buffer`] and received into one.
///
/// | Type | Its head | Sent from registered memory as | Received into it as |
/// |---|---|---|---|
/// | `[u8]` | `()` | `Buffer` | `Buffer` |
/// | `(T, [u8])` | `T` | `(&T, Buffer)` | `(T, Buffer)` |
pub trait BytePayload: Payload {
    /// What a receiver sees before it names a buffer for the bytes.
    type Head;
    /// What a sender passes.
    type Registered<'a>;
    /// What a receiver gets.
    type Filled;

    #[doc(hidden)]
    const HEAD_LEN: usize;
    #[doc(hidden)]
    fn head(bytes: &[u8], older: Option<Older>) -> Option<Self::Head>;
    #[doc(hidden)]
    fn head_bytes(head: &Self::Head) -> &[u8];
    #[doc(hidden)]
    fn split<'a>(sent: Self::Registered<'a>) -> (&'a [u8], Buffer);
    #[doc(hidden)]
    fn join(head: Self::Head, buffer: Buffer) -> Self::Filled;
}

impl BytePayload for [u8] {
    type Head = ();
    type Registered<'a> = Buffer;
    type Filled = Buffer;

    const HEAD_LEN: usize = 0;

    fn head(_: &[u8], _: Option<Older>) -> Option<()> {
        Some(())
    }

    fn head_bytes((): &()) -> &[u8] {
        &[]
    }

    fn split<'a>(buffer: Self::Registered<'a>) -> (&'a [u8], Buffer) {
        (&[], buffer)
    }

    fn join((): (), buffer: Buffer) -> Buffer {
        buffer
    }
}

impl<T: Layout> BytePayload for (T, [u8]) {
    type Head = T;
    type Registered<'a> = (&'a T, Buffer);
    type Filled = (T, Buffer);

    const HEAD_LEN: usize = size_of::<T>();

    fn head(bytes: &[u8], older: Option<Older>) -> Option<T> {
        older.map_or_else(|| T::read_from_bytes(bytes).ok(), |older| upgraded(bytes, older))
    }

    fn head_bytes(head: &T) -> &[u8] {
        head.bytes()
    }

    fn split<'a>((head, buffer): Self::Registered<'a>) -> (&'a [u8], Buffer) {
        (head.bytes(), buffer)
    }

    fn join(head: T, buffer: Buffer) -> (T, Buffer) {
        (head, buffer)
    }
}

/// What the head of a `P` takes on the wire.
pub(super) fn head_len<P: BytePayload + ?Sized>(older: Option<Older>) -> usize {
    older.map_or(P::HEAD_LEN, |older| older.size)
}

/// The head at the end of a whole payload, and the length of the bytes before it.
pub(super) fn split_head(whole: &[u8], head_len: usize) -> Option<(&[u8], usize)> {
    let len = whole.len().checked_sub(head_len)?;
    Some((&whole[len..], len))
}

/// A payload that is being sent, of which the first part may be in the program's buffer.
pub(super) struct Outbound<'a> {
    parts: Parts<'a>,
    lent: Option<Block>,
}

impl<'a> Outbound<'a> {
    #[inline(always)]
    pub fn copied(parts: Parts<'a>) -> Self {
        Self { parts, lent: None }
    }

    pub fn lent(buffer: Buffer, head: &'a [u8]) -> Self {
        Self { parts: [&[], head], lent: Some(Block::Host(buffer)) }
    }

    /// From `buffer` or, if there is one, from the `copy` that
    /// [`copy_unless_readable`](super::wire::Wire::copy_unless_readable) made of it.
    pub fn of_device(
        buffer: &mut Option<DeviceBuffer>,
        copy: Option<&'a [u8]>,
        head: &'a [u8],
    ) -> Self {
        let lent = buffer.take_if(|_| copy.is_none()).map(Block::Device);
        Self { parts: [copy.unwrap_or_default(), head], lent }
    }

    /// Those that the CPU can read. Device memory is never eager, so nothing copies it from here.
    #[inline]
    pub fn parts(&self) -> Parts<'_> {
        [self.buffer().map_or(self.parts[0], |buffer| buffer), self.parts[1]]
    }

    #[inline]
    pub fn len(&self) -> usize {
        let on_device = if let Some(Block::Device(buffer)) = &self.lent { buffer.len() } else { 0 };
        on_device + total_len(self.parts())
    }

    /// The second part, if there is a first for it to be the head of.
    pub fn head(&self) -> Option<&'a [u8]> {
        (self.len() > self.parts[1].len()).then_some(self.parts[1])
    }

    /// Lends it to `send` with `head` in place of its second part.
    pub fn with_head<T>(&mut self, head: &[u8], send: impl FnOnce(&mut Outbound<'_>) -> T) -> T {
        let mut changed = Outbound { parts: [self.parts[0], head], lent: self.lent.take() };
        let sent = send(&mut changed);
        self.lent = changed.lent;
        sent
    }

    #[inline]
    pub fn buffer(&self) -> Option<&Buffer> {
        if let Some(Block::Host(buffer)) = &self.lent { Some(buffer) } else { None }
    }

    pub fn take_buffer(&mut self) -> Option<Buffer> {
        self.lent.take_if(|it| matches!(it, Block::Host(_)))?.into_host()
    }

    pub fn take_device_buffer(&mut self) -> Option<DeviceBuffer> {
        self.lent.take_if(|it| matches!(it, Block::Device(_)))?.into_device()
    }
}

/// A payload on its way out: two pieces that travel end to end. The first is usually empty.
pub(super) type Parts<'a> = [&'a [u8]; 2];

#[inline(always)]
pub(super) fn total_len([first, second]: Parts<'_>) -> usize {
    first.len() + second.len()
}
