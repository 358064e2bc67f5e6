//! `bluebell doctor --describe`: this host, as a file for `bluebell sim --host`.

use std::collections::BTreeMap;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::Context;
use bluebell::{Error, PortState, QueueOptions};
use bluebell_sim::description::{self, Device, Gid, Guid, Interface, Port, Prefix, Transport};
use bluebell_sim::{GidKind, LinkLayer};

use super::sysfs::Node;
use super::tables::{self, GidSlot};
use super::{Machine, port};

pub fn describe(machine: &Machine, only: Option<&str>) -> anyhow::Result<String> {
    let mut interfaces = Interfaces::of(machine)?;
    // In libibverbs' order, which settles a tie between devices.
    let unlisted = machine.names().into_iter().filter(|name| !machine.listed.contains(name));
    let names = machine.listed.iter().cloned().chain(unlisted);
    let devices = names
        .filter(|name| only.is_none_or(|only| only == name))
        .map(|name| device(machine, name, &mut interfaces))
        .collect();
    let interfaces = interfaces.described.into_values().collect();
    Ok(format!(
        "# For `bluebell sim --host FILE`. A host cannot see which network a port is plugged into:\n\
         # give each port a `network` if they are not all on one.\n\n{}",
        description::Host { name: None, interfaces, devices }
    ))
}

fn device(machine: &Machine, name: String, interfaces: &mut Interfaces) -> Device {
    let node = machine.device(&name);
    let outcome = machine.is_live.then(|| bluebell::Device::options().name(&name).open());
    let opened = outcome.as_ref().and_then(|outcome| outcome.as_ref().ok());
    let numbers = 1..=node.join("ports").children().len().min(u8::MAX.into()) as u8;
    let has_no_table =
        node.join("ports/1/gids").exists() && node.join("ports/1/gids").children().is_empty();
    Device {
        guid: node.hex("node_guid").map(Guid),
        vendor_id: opened.map(|device| device.info().vendor_id),
        part_id: opened.map(|device| device.info().part_id),
        transport: match node.number::<u8>("node_type") {
            None | Some(..=3) => Transport::InfiniBand,
            Some(4) => Transport::Iwarp,
            Some(_) => Transport::Other,
        },
        rc: (has_no_table || opened.is_some_and(refuses_rc)).then_some(false),
        node: match outcome {
            Some(Err(Error::NoSuchDevice { .. } | Error::NoDevice)) => description::Node::Missing,
            Some(Err(Error::Call { .. })) => description::Node::Denied,
            _ => description::Node::Present,
        },
        virtual_function: node.join("device/physfn").exists(),
        ports: numbers.map(|number| port(&node, number, opened, interfaces)).collect(),
        name,
    }
}

fn refuses_rc(device: &bluebell::Device) -> bool {
    let create = || device.worker()?.queue_pair(&device.domain()?, &QueueOptions::new()).map(drop);
    matches!(create(), Err(Error::Call { errno, .. }) if errno == rustix::io::Errno::OPNOTSUPP.raw_os_error())
}

fn port(
    device: &Node,
    number: u8,
    opened: Option<&bluebell::Device>,
    interfaces: &mut Interfaces,
) -> Port {
    let node = device.join(format!("ports/{number}"));
    let info = opened.and_then(|device| device.port(number).ok());
    let entries = opened.and_then(|device| device.gids(number).ok()).unwrap_or_default();
    let is_infiniband = tables::is_infiniband(&node);
    let lid = |name| node.hex(name).filter(|_| is_infiniband)?.try_into().ok();

    let net = device.join("device/net");
    let is_on_port = |name: &String| net.join(name).number("dev_port").unwrap_or(0) == number - 1;
    let interface =
        net.children().into_iter().find(|name| is_on_port(name) && interfaces.add(name));
    let gid = |slot: GidSlot| {
        let address = slot.address.map(|address| address.to_canonical());
        let name = slot.interface.filter(|_| !is_infiniband);
        let known = entries.iter().find(|entry| entry.index == slot.index).map(|it| it.foreign);
        let foreign =
            name.as_ref().zip(address).is_some_and(|(name, ip)| !interfaces.claim(name, ip, known));
        Gid {
            index: slot.index,
            address,
            kind: (!is_infiniband && !slot.is_roce_v2).then_some(GidKind::RoceV1),
            interface: name.filter(|_| address.is_some()),
            foreign,
            ifindex: None,
            unreadable: address.is_none(),
        }
    };
    Port {
        link: if is_infiniband { LinkLayer::InfiniBand } else { LinkLayer::Ethernet },
        state: match port::state_in(&node) {
            Some(PortState::Active) => bluebell_sim::PortState::Active,
            Some(PortState::Armed) => bluebell_sim::PortState::Armed,
            Some(PortState::Initializing) => bluebell_sim::PortState::Init,
            _ => bluebell_sim::PortState::Down,
        },
        network: None,
        mtu: info.map(|info| info.mtu.bytes() as u32),
        lid: lid("lid"),
        sm_lid: lid("sm_lid"),
        global_header: is_infiniband && info.is_some_and(|info| info.grh_required),
        pkeys: Some(tables::pkeys(&node)).filter(|pkeys| is_infiniband && !pkeys.is_empty()),
        gids: tables::gids(&node).map(|slots| slots.into_iter().map(gid).collect()),
        interface,
    }
}

/// The namespace's interfaces that have an address or an RDMA port.
struct Interfaces {
    described: BTreeMap<String, Interface>,
    class: Node,
    /// Whether their addresses are known. A copy of `/sys` shows only those that are GIDs.
    is_live: bool,
}

impl Interfaces {
    fn of(machine: &Machine) -> anyhow::Result<Self> {
        let mut described = BTreeMap::<String, Interface>::new();
        let addresses = machine.is_live.then(if_addrs::get_if_addrs).transpose();
        for entry in addresses.context("cannot list the network interfaces")?.unwrap_or_default() {
            // A labelled address is listed under "eth0:1".
            let name = entry.name.split(':').next().unwrap_or_default().to_owned();
            let len = match &entry.addr {
                if_addrs::IfAddr::V4(address) => address.prefixlen,
                if_addrs::IfAddr::V6(address) => address.prefixlen,
            };
            let new = Interface { name: name.clone(), index: entry.index, ..Default::default() };
            described
                .entry(name)
                .or_insert(new)
                .addresses
                .push(Prefix { address: entry.ip(), len });
        }
        described.remove("lo");
        // Where `/sys` stands in for another host's, `/proc` is still this one's.
        if machine.is_live && !machine.is_moved {
            for (name, prefix) in gateway_routes() {
                described.entry(name).and_modify(|interface| interface.routes.push(prefix));
            }
        }
        Ok(Self { described, class: machine.rdma.join("class/net"), is_live: machine.is_live })
    }

    /// Describes the interface of this name, and says whether there is one.
    fn add(&mut self, name: &str) -> bool {
        let node = self.class.join(name);
        if name != "lo" && node.exists() {
            let new = Interface {
                name: name.into(),
                index: node.number("ifindex"),
                ..Default::default()
            };
            self.described.entry(name.into()).or_insert(new);
        }
        name == "lo" || self.described.contains_key(name)
    }

    /// Whether a GID is this namespace's, by the library's verdict if there is one. If it is, its
    /// interface is described with that address.
    fn claim(&mut self, name: &str, address: IpAddr, is_foreign: Option<bool>) -> bool {
        if is_foreign == Some(true) || !self.add(name) {
            return false;
        }
        let Some(interface) = self.described.get_mut(name) else { return true };
        if interface.addresses.iter().any(|prefix| prefix.address == address) {
            return true;
        }
        // A port has a link-local GID even where IPv6 is off.
        let is_link_local = matches!(address, IpAddr::V6(ip) if ip.is_unicast_link_local());
        let is_ours = !self.is_live || is_link_local;
        if is_ours {
            let len = if address.is_ipv4() {
                32
            } else if is_link_local {
                64
            } else {
                128
            };
            interface.addresses.push(Prefix { address, len });
        }
        is_ours
    }
}

/// The routes that lead through a gateway, each with its interface's name (proc_net.5).
fn gateway_routes() -> Vec<(String, Prefix)> {
    let hex = |text: &str| u128::from_str_radix(text, 16).ok();
    let v4 = |fields: Vec<&str>| {
        let [name, destination, gateway, _, _, _, _, mask, ..] = fields[..] else { return None };
        let address = Ipv4Addr::from((hex(destination)? as u32).to_ne_bytes()).into();
        let prefix = Prefix { address, len: hex(mask)?.count_ones() as u8 };
        (hex(gateway)? != 0).then(|| (name.to_owned(), prefix))
    };
    let v6 = |fields: Vec<&str>| {
        let [destination, len, _, _, gateway, .., name] = fields[..] else { return None };
        let prefix =
            Prefix { address: Ipv6Addr::from(hex(destination)?).into(), len: hex(len)? as u8 };
        (hex(gateway)? != 0).then(|| (name.to_owned(), prefix))
    };
    let [four, six] = ["route", "ipv6_route"]
        .map(|name| fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default());
    let four = four.lines().filter_map(|line| v4(line.split_whitespace().collect()));
    four.chain(six.lines().filter_map(|line| v6(line.split_whitespace().collect()))).collect()
}
