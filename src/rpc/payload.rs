//! What requests and replies can carry.

use alloc::borrow::Cow;
use alloc::vec::Vec;

use bluebell_layouts::Layout;
use bluebell_layouts::rpc::{BYTES_FINGERPRINT, combine};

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
    fn parts<'a>(sent: Self::Sent<'a>) -> [&'a [u8]; 2];
    #[doc(hidden)]
    fn lend(bytes: Cow<'_, [u8]>) -> Option<Self::Lent<'_>>;
    #[doc(hidden)]
    fn own(bytes: Cow<'_, [u8]>) -> Option<Self::Owned>;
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

    #[inline(always)]
    fn parts<'a>((head, bytes): Self::Sent<'a>) -> [&'a [u8]; 2] {
        [bytes, head.bytes()]
    }

    #[inline]
    fn lend(mut bytes: Cow<'_, [u8]>) -> Option<(T, Cow<'_, [u8]>)> {
        let (rest, head) = T::read_from_suffix(&bytes).ok()?;
        let len = rest.len();
        match &mut bytes {
            Cow::Borrowed(bytes) => *bytes = &bytes[..len],
            Cow::Owned(bytes) => bytes.truncate(len),
        }
        Some((head, bytes))
    }

    #[inline]
    fn own(bytes: Cow<'_, [u8]>) -> Option<(T, Vec<u8>)> {
        Self::lend(bytes).map(|(head, bytes)| (head, bytes.into_owned()))
    }
}

/// A payload on its way out: two pieces that travel end to end. The first is usually empty.
pub(super) type Parts<'a> = [&'a [u8]; 2];

#[inline(always)]
pub(super) fn total_len([first, second]: Parts<'_>) -> usize {
    first.len() + second.len()
}
