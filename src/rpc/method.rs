//! Method declarations, which a client and a server share.

use core::fmt;
use core::marker::PhantomData;

use bluebell_layouts::rpc::{Label, flag, kind, signature};

use super::Payload;

/// A method of either kind with its types erased, as [`Server::serve`](super::Server::serve) takes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AnyMethod {
    /// The packed label of a request for it.
    pub(super) label: u64,
    pub(super) max_len: u32,
    /// What its requests' heads take, if it is served head first.
    pub(super) head_len: u16,
    pub(super) manner: Manner,
}

/// What it takes to hand over a method's requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Manner(u8);

bitflags::bitflags! {
    impl Manner: u8 {
        /// Its reply may be large, so there has to be room in the budget.
        const NEEDS_ROOM = 1;
        const HEAD_FIRST = 2;
        /// Its server discards stale requests.
        const IF_FRESH = 4;
    }
}

/// Which of its hand-overs a request that is served head first is at.
#[derive(Clone, Copy)]
pub(super) enum Stage {
    Head = 0xfe,
    Filled = 0xff,
}

impl Stage {
    /// The label of a request at this stage, which is that of no message.
    pub(super) fn of(self, label: u64) -> u64 {
        Label { kind: self as u8, flags: 0, ..Label::unpack(label) }.pack()
    }
}

/// A reply that cannot be longer than this is not worth waiting for room for.
pub(super) const SMALL_REPLY: usize = 4096;

/// No payload is as long as the most that this gives.
#[inline(always)]
pub(super) fn saturate(len: usize) -> u32 {
    len.try_into().unwrap_or(u32::MAX)
}

impl AnyMethod {
    /// Fills the gaps in a server's table. A peer can send any label, but this one names the highest
    /// id, which is never a gap.
    pub(super) const UNSERVED: Self =
        Self { label: u64::MAX, max_len: 0, head_len: 0, manner: Manner::empty() };

    #[inline(always)]
    pub(super) const fn id(self) -> u16 {
        Label::unpack(self.label).subject
    }
}

macro_rules! method_type {
    ($(#[$doc:meta])* $name:ident, $flags:expr) => {
        $(#[$doc])*
        pub struct $name<Q: ?Sized, R: ?Sized> {
            id: u16,
            types: PhantomData<fn(&Q, &R)>,
        }

        impl<Q: Payload + ?Sized, R: Payload + ?Sized> $name<Q, R> {
            /// The method numbered `id`. A server's table grows with its highest id, so count from zero.
            pub const fn new(id: u16) -> Self {
                Self { id, types: PhantomData }
            }

            /// Its number.
            pub const fn id(self) -> u16 {
                self.id
            }

            #[inline(always)]
            pub(super) const fn label(self) -> u64 {
                let value = const { signature(Q::FINGERPRINT, R::FINGERPRINT) };
                Label { kind: kind::REQUEST, flags: $flags, subject: self.id, value }.pack()
            }
        }

        impl<Q: Payload + ?Sized, R: Payload + ?Sized> From<$name<Q, R>> for AnyMethod {
            fn from(method: $name<Q, R>) -> Self {
                let manner =
                    if R::MAX_LEN > SMALL_REPLY { Manner::NEEDS_ROOM } else { Manner::empty() };
                Self { label: method.label(), max_len: saturate(Q::MAX_LEN), head_len: 0, manner }
            }
        }

        impl<Q: ?Sized, R: ?Sized> Clone for $name<Q, R> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<Q: ?Sized, R: ?Sized> Copy for $name<Q, R> {}

        impl<Q: ?Sized, R: ?Sized> fmt::Debug for $name<Q, R> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($name)).field(&self.id).finish()
            }
        }
    };
}

method_type! {
    /// A method that takes a `Q` and gives one `R`. Both are [`Payload`]s.
    Method, 0
}

method_type! {
    /// A method that takes a `Q` and gives any number of `R`, in order.
    StreamMethod, flag::STREAM
}
