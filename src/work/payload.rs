//! What work can carry.

use super::{Destination, unlikely};
use crate::memory::DomainId;
use crate::{Buffer, PostError, Span};
use bluebell_mlx5::wqe::{self, DataSegment};

/// Bytes that are copied into the work request, and so need no registration and are free again as
/// soon as the post returns. It also saves the device a read over PCIe.
#[derive(Clone, Copy, Debug)]
pub struct Inline<'a>(pub &'a [u8]);

/// What a SEND or WRITE can take its bytes from: any [`Target`], or [`Inline`].
pub trait Source: sealed::Payload {
    /// What a refusal hands back: the [`Buffer`] itself, and `()` for anything that the caller
    /// still has. So an error borrows nothing, and `?` can pass it anywhere.
    type Returned;

    #[doc(hidden)]
    fn returned(self) -> Self::Returned;
}

macro_rules! nothing_to_return {
    () => {
        type Returned = ();

        #[inline(always)]
        fn returned(self) {}
    };
}

/// Where a READ, an atomic or a receive can put bytes: a [`Span`], a list of spans, a [`Buffer`],
/// or `()` for none.
pub trait Target: Source {}

#[derive(Clone, Copy)]
pub(crate) enum Data<'a> {
    Inline(&'a [u8]),
    /// A span, and the segment that it makes if its length is allowed.
    One(Span, DataSegment),
    List(&'a [Span]),
}

impl Data<'_> {
    #[inline(always)]
    fn of(span: Span) -> Self {
        Self::One(span, segment(&span))
    }

    /// Whether this is one span of no bytes. The fast paths leave those out, so that a span
    /// always makes a WQE of the same shape.
    #[inline(always)]
    pub fn is_empty_span(&self) -> bool {
        matches!(self, Self::One(span, _) if span.is_empty())
    }

    /// The length in bytes, once the data is known to suit a queue with these limits.
    #[inline(always)]
    pub fn checked_len(self, domain: DomainId, max_segments: usize) -> Result<usize, PostError> {
        match self {
            Self::Inline(bytes) => Ok(bytes.len()),
            Self::One(span, _) if span.domain != domain => {
                unlikely();
                Err(PostError::WrongDomain)
            }
            Self::One(span, _) => Ok(span.len),
            Self::List(spans) if spans.len() > max_segments => Err(PostError::TooManySegments),
            Self::List(spans) => spans.iter().try_fold(0_usize, |sum, span| {
                if span.domain != domain {
                    return Err(PostError::WrongDomain);
                }
                sum.checked_add(span.len).ok_or(PostError::MessageTooLong)
            }),
        }
    }

    #[inline(always)]
    pub fn is_inline(self) -> bool {
        matches!(self, Self::Inline(_))
    }

    /// The units that the data takes up in a WQE.
    #[inline(always)]
    pub fn units(&self) -> usize {
        match self {
            Self::Inline(bytes) => wqe::inline_units(bytes.len()),
            Self::One(span, _) => usize::from(!span.is_empty()),
            Self::List(_) => self.segments().count(),
        }
    }

    #[inline(always)]
    pub fn spans(&self) -> &[Span] {
        match self {
            Self::Inline(_) => &[],
            Self::One(span, _) => core::slice::from_ref(span),
            Self::List(spans) => spans,
        }
    }

    /// The spans that are not empty, each of a length that has been checked.
    #[inline(always)]
    pub fn segments(&self) -> impl Iterator<Item = DataSegment> + Clone {
        self.spans().iter().filter(|span| !span.is_empty()).map(segment)
    }
}

/// The segment of a span whose length has been checked.
#[inline(always)]
pub(crate) fn segment(span: &Span) -> DataSegment {
    DataSegment::new(span.address, span.len as u32, span.key)
}

pub(crate) mod sealed {
    use super::{Buffer, Data, Destination};

    /// Opaque, because generic code outside the crate can call a supertrait's methods, and a
    /// buffer's span must not get out.
    pub struct Described<'a>(pub(crate) Data<'a>);

    pub trait Payload: Sized {
        const INLINE: bool = false;
        const IS_BUFFER: bool = false;

        fn data(&self) -> Described<'_>;

        /// The data as a receive's target.
        #[inline(always)]
        fn room(&self) -> Described<'_> {
            self.data()
        }

        /// Where it goes, if it is a datagram's.
        #[inline(always)]
        fn destination(&self) -> Option<&Destination> {
            None
        }

        /// What the queue must keep until the work ends.
        #[inline(always)]
        fn into_buffer(self) -> Option<Buffer> {
            None
        }
    }
}

use sealed::{Described, Payload};

impl Source for Inline<'_> {
    nothing_to_return!();
}
impl Payload for Inline<'_> {
    const INLINE: bool = true;

    #[inline(always)]
    fn data(&self) -> Described<'_> {
        Described(Data::Inline(self.0))
    }
}

impl Source for () {
    nothing_to_return!();
}
impl Target for () {}
impl Payload for () {
    #[inline(always)]
    fn data(&self) -> Described<'_> {
        Described(Data::List(&[]))
    }
}

impl Source for Span {
    nothing_to_return!();
}
impl Target for Span {}
impl Payload for Span {
    #[inline(always)]
    fn data(&self) -> Described<'_> {
        Described(Data::of(*self))
    }
}

impl Source for &[Span] {
    nothing_to_return!();
}
impl Target for &[Span] {}
impl Payload for &[Span] {
    #[inline(always)]
    fn data(&self) -> Described<'_> {
        Described(Data::List(self))
    }
}

impl<const N: usize> Source for &[Span; N] {
    nothing_to_return!();
}
impl<const N: usize> Target for &[Span; N] {}
impl<const N: usize> Payload for &[Span; N] {
    #[inline(always)]
    fn data(&self) -> Described<'_> {
        Described(Data::List(*self))
    }
}

impl Source for Buffer {
    type Returned = Self;

    #[inline(always)]
    fn returned(self) -> Self {
        self
    }
}
impl Target for Buffer {}
impl Payload for Buffer {
    const IS_BUFFER: bool = true;

    #[inline(always)]
    fn data(&self) -> Described<'_> {
        Described(Data::One(self.span(), self.segment()))
    }

    #[inline(always)]
    fn room(&self) -> Described<'_> {
        Described(Data::of(Span { len: self.capacity(), ..self.span() }))
    }

    #[inline(always)]
    fn into_buffer(self) -> Option<Buffer> {
        Some(self)
    }
}
