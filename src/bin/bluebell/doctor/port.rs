//! A port's link and addressing.

use std::net::IpAddr;

use bluebell::route::{RouteError, Source};
use bluebell::{Error, GidType, LinkLayer, PortInfo, PortState};

use super::report::Report;
use super::sysfs::Node;
use super::tables;

const ADD_ADDRESS: &str = "Give the port's network interface an IP address: `sudo ip address add ADDRESS/LEN dev NETDEV`.";
const GET_GIDS: &str = "In a container, move the port's network interface in and give it an IP address. A function in \
    switchdev mode, or with RoCE off (`devlink dev param show`), has no GIDs at all.";
const JOIN_PARTITION: &str = "Have the subnet manager make the port a full member of a partition (opensm's partitions.conf).";

/// The port's state as `/sys` has it: Linux's `ib_port_state`.
pub fn state_in(port: &Node) -> Option<PortState> {
    Some(match port.number::<u8>("state")? {
        2 => PortState::Initializing,
        3 => PortState::Armed,
        4 | 5 => PortState::Active,
        _ => PortState::Down,
    })
}

pub fn link(report: &mut Report, device: &Node, port: &Node, state: Option<PortState>) {
    let known = |name| port.text(name).map(|text| format!(", {text}")).unwrap_or_default();
    match state {
        Some(PortState::Active) => report.ok("link", format!("active{}{}", known("link_layer"), known("rate"))),
        Some(PortState::Initializing | PortState::Armed) => unconfigured(report, device, port),
        Some(_) => report.warn(
            "link",
            "down",
            "If the port is meant to be used, check the cable and the switch, and `sudo ip link set NETDEV up`.",
        ),
        None => report.warn("link", "the port cannot be queried", "See `dmesg`."),
    }
}

/// A port that has a link, and that no subnet manager has made active.
fn unconfigured(report: &mut Report, device: &Node, port: &Node) {
    // The port's GUID is the second half of its first GID.
    let first = tables::gids(port).and_then(|slots| slots.first()?.address);
    if device.hex("node_guid") == Some(0) || first.is_some_and(|gid| gid.to_bits() as u64 == 0) {
        return report.warn(
            "link",
            "up, but its GUID is zero, so no subnet manager will configure it",
            "A virtual function gets its GUIDs from the host: `sudo ip link set PF vf N node_guid GUID` and the same \
             with `port_guid`. Then unbind the function from mlx5_core, and bind it again.",
        );
    }
    match port.hex("sm_lid") {
        None | Some(0 | 0xffff) => report.warn(
            "link",
            "up, but no subnet manager has configured it",
            "Start one: `sudo systemctl start opensm` on one host, or enable the switch's.",
        ),
        Some(lid) => report.warn(
            "link",
            format!("up, but the subnet manager at LID {lid} has not made it active"),
            "See that manager's log. For a virtual function it needs virtualization on (opensm's `virt_enabled 2`).",
        ),
    }
}

/// What can be said of an active port's tables without opening its device.
pub fn tables_alone(report: &mut Report, port: &Node) {
    match tables::gids(port).map(|slots| slots.iter().filter(|it| it.address.is_some()).count()) {
        None => {}
        Some(0) => report.fail("gid", "the table is empty, so the port cannot connect", GET_GIDS),
        Some(filled) => report.ok("gid", format!("{filled} in the table")),
    }
    if tables::is_infiniband(port) && port.join("pkeys").exists() {
        let filled = || tables::pkeys(port).into_iter().filter(|&pkey| tables::is_filled(pkey));
        match filled().min_by_key(|&pkey| !tables::is_full_member(pkey)) {
            Some(pkey) => partition(report, port, pkey),
            None => report.fail("partition", "the P_Key table is empty", JOIN_PARTITION),
        }
    }
}

fn partition(report: &mut Report, port: &Node, pkey: u16) {
    let others = tables::pkeys(port).into_iter().filter(|&it| it != pkey && tables::is_filled(it));
    let others: Vec<_> = others.map(|pkey| format!("{pkey:#06x}")).collect();
    let others = if others.is_empty() {
        String::new()
    } else {
        format!("; it also has {}", others.join(", "))
    };
    if tables::is_full_member(pkey) {
        report.ok("partition", format!("P_Key {pkey:#06x}, a full member{others}"));
    } else {
        let detail =
            format!("P_Key {pkey:#06x}, a limited member, which reaches only full ones{others}");
        report.warn("partition", detail, JOIN_PARTITION);
    }
}

/// Reports on the `source` that a connection through an active port would get.
pub fn addressing(
    report: &mut Report,
    node: &Node,
    port: &PortInfo,
    source: &Result<Source, Error>,
) {
    let is_ethernet = port.link_layer == LinkLayer::Ethernet;
    match source {
        Err(error @ Error::Route(RouteError::NoPartition { .. })) => return report.fail("partition", error, JOIN_PARTITION),
        Err(Error::Route(RouteError::NoGid { candidates, .. })) if candidates.is_empty() => {
            return report.fail("gid", "the table is empty, so the port cannot connect", GET_GIDS);
        }
        Err(error) => return report.fail("gid", error, ADD_ADDRESS),
        Ok(source) if source.gid.foreign => {
            report.warn("gid", format!("{source}: this network namespace has none on the port"), GET_GIDS);
        }
        Ok(source) if !is_ethernet => {
            let header = if port.grh_required { " and a global header" } else { "" };
            report.ok("gid", format!("{source}; addressed by LID {}{header}", port.lid));
            partition(report, node, source.pkey);
        }
        Ok(source) if source.gid.gid_type != GidType::RoceV2 => report.warn(
            "gid",
            format!("{source}, which cannot cross a router or reach a RoCE v2 peer"),
            "Enable RoCE v2 in the card's driver, or make sure that every peer is on RoCE v1 in this subnet.",
        ),
        Ok(source) => match source.gid.gid.ip() {
            IpAddr::V6(ip) if ip.is_unicast_link_local() => {
                report.warn("gid", format!("{source}, which is link-local"), ADD_ADDRESS);
            }
            _ => report.ok("gid", source),
        },
    }

    if port.mtu >= port.max_mtu {
        return report.ok("mtu", format!("{}, the port's maximum", port.mtu));
    }
    let remedy = if is_ethernet {
        "For bulk transfers, `sudo ip link set NETDEV mtu 4200`, with the same on every switch and peer."
    } else {
        "For bulk transfers, raise the MTU in the subnet manager's partition settings."
    };
    report.note("mtu", format!("{}, of a possible {}", port.mtu, port.max_mtu), remedy);
}
