//! Wire features beyond version 1, each of which is used only if both ends offer it.
//!
//! A hello carries the initiator's, and a welcome those that the responder has too. They travel in
//! bytes that version 1 writes as zero and ignores, under the message's tag. So a released peer offers
//! none, gets a welcome that is exactly version 1, and nobody between the ends can strip a bit.

use bluebell_layouts::handshake::{Introduction, capability};

/// A set of wire features, one to a bit. A bit keeps its meaning for good.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Capabilities(pub(super) u32);

impl Capabilities {
    /// Where the ends' rings differ in size, the smaller holds.
    pub const SIZES: Self = Self(capability::SIZES);
    /// An RPC payload's head can travel with its offer, and the payload in pieces through the ring.
    pub const TRANSFERS: Self = Self(capability::TRANSFERS);
    /// The ends tell each other their layouts, and so can agree on versions and name a difference.
    pub const CATALOGS: Self = Self(capability::CATALOGS);
    /// All that this release has.
    pub const OFFERED: Self = Self(Self::SIZES.0 | Self::TRANSFERS.0 | Self::CATALOGS.0);

    pub fn has(self, feature: Self) -> bool {
        self.shared_with(feature) == feature
    }

    pub(super) fn shared_with(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub(super) fn of(introduction: &Introduction) -> Self {
        Self(introduction.capabilities())
    }
}

#[cfg(all(test, feature = "sim"))]
mod tests {
    use super::*;
    use crate::connect::{ConnectError, ConnectOptions, Connection, Offer, Protocol, Request};
    use crate::sim::Simulator;
    use bluebell_layouts::handshake::Header;
    use core::mem::offset_of;

    const AT: usize = size_of::<Header>() + offset_of!(Introduction, reserved);

    fn offering<'w>(bits: u32) -> ConnectOptions<'w> {
        let mut options = ConnectOptions::new().pre_shared_key(&[7; 16]);
        options.capabilities = Capabilities(bits);
        options
    }

    #[test]
    fn each_end_uses_what_both_offer_and_a_peer_with_none_hears_of_none() {
        let worker = Simulator::stepped(1).device().unwrap().worker().unwrap();
        for (ours, theirs, both) in [(0b0111, 0b1101, 0b0101), (0, !0, 0), (!0, 0, 0), (!0, !0, !0)]
        {
            let offer = Offer::<Connection>::new(&worker, &offering(ours), &()).unwrap();
            let request = Request::parse(offer.blob(), &offering(theirs)).unwrap();
            let (second, reply) = request.accept::<Connection>(&worker, &());
            assert_eq!(reply[AT..][..6], u64::from(both).to_le_bytes()[..6]);
            let first = offer.finish(&reply).unwrap();
            for end in [second.unwrap().wait().unwrap(), first.wait().unwrap()] {
                assert_eq!(end.link().capabilities(), Capabilities(both));
            }
        }
    }

    #[test]
    fn a_bit_that_is_stripped_on_the_way_fails_the_handshake() {
        let worker = Simulator::stepped(1).device().unwrap().worker().unwrap();
        let offer = Offer::<Connection>::new(&worker, &offering(1), &()).unwrap();
        let mut blob = offer.blob().to_vec();
        assert_eq!(core::mem::take(&mut blob[AT]), 1);
        let refusal = Request::parse(&blob, &offering(1)).unwrap_err();
        assert!(matches!(refusal, ConnectError::Authentication { .. }));
    }
}
