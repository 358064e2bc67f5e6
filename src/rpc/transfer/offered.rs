//! A large payload as its receiver hears of it.

use bluebell_layouts::Layout;
use bluebell_layouts::rpc::{Label, Offer, flag};

use crate::rpc::Violation;
use crate::rpc::wire::Wire;

/// The payload is the bytes that `offer` names, and then `head`.
#[derive(Clone, Copy)]
pub(in crate::rpc) struct Offered<'a> {
    pub offer: Offer,
    /// What came in the message: the `T` of a `(T, [u8])`, or nothing.
    pub head: &'a [u8],
    /// Whether it cannot be read, and has to be asked for.
    pub is_in_pieces: bool,
}

impl<'a> Offered<'a> {
    /// What a message with this label and body offers, if it is not eager.
    #[inline]
    pub fn of(label: u64, body: &'a [u8]) -> Option<Self> {
        let flags = Label::unpack(label).flags;
        let (offer, head) = Offer::split_from(body).filter(|_| flags & flag::LARGE != 0)?;
        Some(Self { offer, head, is_in_pieces: flags & flag::IN_PIECES != 0 })
    }

    /// As [`of`](Self::of), for a message that has just come.
    #[inline]
    pub fn checked(wire: &Wire, label: u64, body: &'a [u8]) -> Result<Option<Self>, Violation> {
        match Label::unpack(label).flags & (flag::LARGE | flag::IN_PIECES) {
            0 => return Ok(None),
            flag::LARGE => {}
            flags if flags & flag::LARGE != 0 && wire.has_pieces => {}
            _ => return Err(Violation::Label),
        }
        let is_possible = |Self { offer, head, .. }: &Self| {
            offer.len as usize + head.len() <= wire.limits.payload as usize
                && offer.address.checked_add(offer.len.into()).is_some()
                && (head.is_empty() || wire.has_pieces)
        };
        Self::of(label, body).filter(is_possible).map(Some).ok_or(Violation::Length)
    }

    /// The length of the part that has to be fetched.
    pub fn rest(&self) -> usize {
        self.offer.len as usize
    }

    /// The whole payload's length.
    pub fn len(&self) -> usize {
        self.rest() + self.head.len()
    }
}
