//! A port's link and addressing.

use std::net::IpAddr;

use bluebell::route::RouteOptions;
use bluebell::{Device, GidType, LinkLayer, PortInfo, PortState};

use super::report::Report;
use super::sysfs::Node;

/// The port's state as `/sys` has it: Linux's `ib_port_state`.
pub fn state_in(port: &Node) -> Option<PortState> {
    Some(match port.number::<u8>("state")? {
        2 => PortState::Initializing,
        3 => PortState::Armed,
        4 | 5 => PortState::Active,
        _ => PortState::Down,
    })
}

pub fn link(report: &mut Report, port: &Node, state: Option<PortState>) {
    let known = |name| port.text(name).map(|text| format!(", {text}")).unwrap_or_default();
    match state {
        Some(PortState::Active) => report.ok("link", format!("active{}{}", known("link_layer"), known("rate"))),
        Some(PortState::Initializing | PortState::Armed) => report.warn(
            "link",
            "up, but no subnet manager has configured it",
            "Start one: `sudo systemctl start opensm` on one host, or enable the switch's.",
        ),
        Some(_) => report.warn(
            "link",
            "down",
            "If the port is meant to be used, check the cable and the switch, and `sudo ip link set NETDEV up`.",
        ),
        None => report.warn("link", "the port cannot be queried", "See `dmesg`."),
    }
}

pub fn addressing(report: &mut Report, device: &Device, port: &PortInfo) {
    let is_ethernet = port.link_layer == LinkLayer::Ethernet;
    let add_address = "Give the port's network interface an IP address: `sudo ip address add ADDRESS/LEN dev NETDEV`.";
    match RouteOptions::new().port(port.number).source(device) {
        Err(error) => report.fail("gid", error, add_address),
        Ok(source) if !is_ethernet => report.ok("gid", format!("{source}; addressed by LID {}", port.lid)),
        Ok(source) if source.gid.gid_type != GidType::RoceV2 => report.warn(
            "gid",
            format!("{source}, which cannot cross a router or reach a RoCE v2 peer"),
            "Enable RoCE v2 in the card's driver, or make sure that every peer is on RoCE v1 in this subnet.",
        ),
        Ok(source) => match source.gid.gid.ip() {
            IpAddr::V6(ip) if ip.is_unicast_link_local() => {
                report.warn("gid", format!("{source}, which is link-local"), add_address);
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
