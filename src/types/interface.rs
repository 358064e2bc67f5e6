//! A network interface, and how it is tied to a port's GIDs.

use crate::Gid;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::IpAddr;

/// An interface of this network namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Interface {
    pub name: String,
    pub index: u32,
    pub is_loopback: bool,
    pub addresses: Vec<IpAddr>,
    /// Six bytes on Ethernet, and twenty for IP over InfiniBand.
    pub link_address: Vec<u8>,
    pub broadcast: Vec<u8>,
}

impl Interface {
    /// Whether a RoCE GID that names this interface's index is really this interface's. Each
    /// namespace numbers its own interfaces, so the index alone proves nothing.
    pub fn owns(&self, gid: Gid) -> bool {
        // Every namespace's loopback has the same index, so there is no telling them apart.
        self.is_loopback || self.addresses.contains(&gid.ip()) || self.default_gid() == Some(gid)
    }

    /// The link-local GID that a port has even with IPv6 off (Linux `cache.c`, `make_default_gid`).
    fn default_gid(&self) -> Option<Gid> {
        let [a, b, c, d, e, f] = *self.link_address else { return None };
        Some(Gid([0xfe, 0x80, 0, 0, 0, 0, 0, 0, a ^ 2, b, c, 0xff, 0xfe, d, e, f]))
    }

    /// For IP over InfiniBand, the GUID of the port and the P_Key of the partition. The link address
    /// ends in the port's GID, and the broadcast group's GID holds the P_Key (RFC 4391, 4 and 9.1.1).
    pub fn infiniband(&self) -> Option<([u8; 8], u16)> {
        let address: &[u8; 20] = self.link_address.as_slice().try_into().ok()?;
        let pkey = self.broadcast.get(8..10)?.try_into().ok()?;
        Some((*address.last_chunk()?, u16::from_be_bytes(pkey)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interface_owns_its_addresses_and_the_gid_made_from_its_mac() {
        let ip = |text: &str| text.parse::<IpAddr>().unwrap();
        let interface = Interface {
            addresses: [ip("10.1.0.1")].into(),
            link_address: [0x0c, 0x42, 0xa1, 0x03, 0x04, 0x05].into(),
            ..Interface::default()
        };
        let gids = ["10.1.0.1", "fe80::e42:a1ff:fe03:405", "10.1.0.2", "fe80::e42:a1ff:fe03:406"];
        assert_eq!(gids.map(|gid| interface.owns(ip(gid).into())), [true, true, false, false]);
        assert_eq!(interface.infiniband(), None);
    }
}
