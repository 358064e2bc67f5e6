//! A port's GID and P_Key tables, as `/sys` has them.

use std::net::Ipv6Addr;

use super::sysfs::Node;

/// The bit of a P_Key that tells a full member of a partition from a limited one.
const FULL_MEMBER: u16 = 0x8000;

/// A slot of a GID table that is not empty.
pub struct GidSlot {
    pub index: u8,
    /// `None` if it cannot be read.
    pub address: Option<Ipv6Addr>,
    pub is_roce_v2: bool,
    pub interface: Option<String>,
}

pub fn is_infiniband(port: &Node) -> bool {
    port.text("link_layer").as_deref() == Some("InfiniBand")
}

/// `None` if this copy of `/sys` leaves the table out.
pub fn gids(port: &Node) -> Option<Vec<GidSlot>> {
    let table = port.join("gids");
    let mut indices: Vec<u8> = table.children().iter().filter_map(|it| it.parse().ok()).collect();
    indices.sort_unstable();
    let slot = |index: u8| {
        let address = table.text(&index.to_string()).and_then(|text| text.parse::<Ipv6Addr>().ok());
        // Past the first, an unused InfiniBand slot holds the subnet's prefix and no GUID.
        let is_unused = |gid: Ipv6Addr| {
            gid.is_unspecified() || (index > 0 && gid.to_bits() as u64 == 0 && is_infiniband(port))
        };
        let attribute = |name| port.text(&format!("gid_attrs/{name}/{index}"));
        (!address.is_some_and(is_unused)).then(|| GidSlot {
            index,
            address,
            is_roce_v2: attribute("types").as_deref() == Some("RoCE v2"),
            interface: attribute("ndevs"),
        })
    };
    table.exists().then(|| indices.into_iter().filter_map(slot).collect())
}

/// The table up to its last filled slot, or its first if all are empty.
pub fn pkeys(port: &Node) -> Vec<u16> {
    let read = |index: u16| port.hex(&format!("pkeys/{index}"))?.try_into().ok();
    let mut pkeys: Vec<u16> = (0..=u16::MAX).map_while(read).collect();
    pkeys.truncate(pkeys.iter().rposition(|&pkey| is_filled(pkey)).map_or(1, |last| last + 1));
    pkeys
}

pub fn is_filled(pkey: u16) -> bool {
    pkey & !FULL_MEMBER != 0
}

pub fn is_full_member(pkey: u16) -> bool {
    pkey & FULL_MEMBER != 0
}
