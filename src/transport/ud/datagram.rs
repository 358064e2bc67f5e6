//! A datagram that has arrived, and the header before it that says who sent it.

use crate::backend::Details;
use crate::route::Address;
use crate::{Gid, GidType, LinkLayer, Timestamp};
use core::fmt;
use core::net::{IpAddr, Ipv4Addr};
use core::ops::Deref;

/// A receive's first bytes are kept for the global routing header, whether or not the packet has one.
pub(super) const HEADER: usize = 40;

/// A datagram's bytes, where the device put them. Its queue has them back at the next receive.
pub struct Datagram<'q> {
    pub(super) header: &'q [u8; HEADER],
    pub(super) bytes: &'q [u8],
    pub(super) immediate: Option<u32>,
    pub(super) details: Details,
    pub(super) link_layer: LinkLayer,
}

impl Datagram<'_> {
    /// The queue pair that sent it, for a [`destination`](super::DatagramQueue::destination) to reply to.
    /// Nothing authenticates that.
    pub fn sender(&self) -> Address {
        let Details { source_qpn, source_lid, has_global_header, .. } = self.details;
        let address = Address::new(source_qpn, 0);
        match self.link_layer {
            LinkLayer::InfiniBand if has_global_header => address
                .with_lid(source_lid)
                .with_gid(source_gid(self.header), GidType::InfiniBand)
                .with_global_header(true),
            LinkLayer::InfiniBand => address.with_lid(source_lid),
            LinkLayer::Ethernet => {
                let (gid, gid_type) = roce_source(self.header);
                address.with_gid(gid, gid_type)
            }
        }
    }

    /// The immediate, if it had one.
    #[inline]
    pub fn immediate(&self) -> Option<u32> {
        self.immediate
    }

    /// When it reached the device, if the queue has [timestamps](super::DatagramOptions::timestamps).
    #[inline]
    pub fn timestamp(&self) -> Option<Timestamp> {
        self.details.timestamp
    }
}

impl Deref for Datagram<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.bytes
    }
}

impl fmt::Debug for Datagram<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Datagram")
            .field("sender", &self.sender())
            .field("len", &self.len())
            .finish()
    }
}

/// A global routing header is laid out as an IPv6 header is.
fn source_gid(header: &[u8; HEADER]) -> Gid {
    Gid(core::array::from_fn(|index| header[8 + index]))
}

/// An IPv4 header takes the last 20 bytes, and leaves the first as they happen to be. So where those look
/// like IPv6, its checksum decides (libibverbs' `verbs.c`, `get_grh_header_version`).
fn roce_source(header: &[u8; HEADER]) -> (Gid, GidType) {
    const UDP: u8 = 17;
    let words = header[20..].as_chunks().0.iter();
    let sum: u32 = words.map(|&word| u32::from(u16::from_be_bytes(word))).sum();
    if header[0] >> 4 != 6 || (header[20] == 0x45 && sum.is_multiple_of(0xffff)) {
        let ip = Ipv4Addr::new(header[32], header[33], header[34], header[35]);
        return (IpAddr::from(ip).into(), GidType::RoceV2);
    }
    (source_gid(header), if header[6] == UDP { GidType::RoceV2 } else { GidType::RoceV1 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ipv4_header_is_found_behind_what_is_left_of_an_ipv6_one() {
        let ipv6: IpAddr = "2001:db8::4500:1".parse().unwrap();
        let mut header = [0; HEADER];
        (header[0], header[6]) = (0x60, 17);
        header[8..24].copy_from_slice(&Gid::from(ipv6).0);
        // Its address even has the byte with which an IPv4 header starts, at that place.
        assert_eq!((header[20], roce_source(&header)), (0x45, (ipv6.into(), GidType::RoceV2)));

        let ipv4 = [
            0x45, 0, 0, 0x73, 0, 0, 0x40, 0, 0x40, 17, 0xb8, 0x61, 192, 168, 0, 1, 192, 168, 0, 199,
        ];
        header[20..].copy_from_slice(&ipv4);
        assert_eq!(roce_source(&header), (IpAddr::from([192, 168, 0, 1]).into(), GidType::RoceV2));
    }
}
