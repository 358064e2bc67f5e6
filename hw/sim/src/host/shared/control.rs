//! Looking at a running network's ports, and changing them.

use std::fmt::Write;
use std::net::Ipv6Addr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::host::machine::Machine;
use crate::host::network::Network;
use crate::host::uverbs::Device;
use crate::{LinkLayer, Port, PortState, Standing};

/// A change to a running network, spelled `HOST[/DEVICE[/PORT]]=SETTING`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    host: String,
    /// `None` for all of them, as is the port.
    device: Option<String>,
    port: Option<u8>,
    setting: Setting,
}

/// What a port or a device becomes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Setting {
    State(PortState),
    Cut(bool),
    Removed,
}

const SETTINGS: [(&str, Setting); 7] = [
    ("down", Setting::State(PortState::Down)),
    ("init", Setting::State(PortState::Init)),
    ("armed", Setting::State(PortState::Armed)),
    ("active", Setting::State(PortState::Active)),
    ("cut", Setting::Cut(true)),
    ("mended", Setting::Cut(false)),
    ("removed", Setting::Removed),
];

impl FromStr for Change {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (target, word) = text.split_once('=').ok_or("expected HOST[/DEVICE[/PORT]]=SETTING")?;
        let (_, setting) =
            SETTINGS.into_iter().find(|(name, _)| *name == word).ok_or_else(|| {
                format!("{word:?} is not one of {}", SETTINGS.map(|(name, _)| name).join(", "))
            })?;
        let mut parts = target.splitn(3, '/').map(String::from);
        let (host, device) = (parts.next().unwrap_or_default(), parts.next());
        let number =
            |port: String| port.parse().map_err(|_| format!("{port:?} is not a port's number"));
        let port = parts.next().map(number).transpose()?;
        if port.is_some() && setting == Setting::Removed {
            return Err("only a whole device can be removed".into());
        }
        Ok(Self { host, device, port, setting })
    }
}

impl Change {
    fn ports<'a>(&self, machine: &'a Machine) -> Vec<(&'a Device, u8)> {
        let mut ports = Vec::new();
        for device in machine.present().filter(|_| machine.name == self.host) {
            let card = device.card();
            if self.device.as_ref().is_none_or(|name| *name == card.name) {
                let numbers = 1..=card.ports.len() as u8;
                let named = numbers.filter(|number| self.port.is_none_or(|port| port == *number));
                ports.extend(named.map(|number| (device, number)));
            }
        }
        ports
    }
}

/// Makes all of `changes`, or none if one names nothing.
pub(super) fn apply(network: &Network, changes: &[Change]) -> Result<(), String> {
    let (machines, mut steps) = (network.machines(), Vec::new());
    for change in changes {
        let before = steps.len();
        for machine in &machines {
            steps.extend(change.ports(machine).into_iter().map(|it| (machine, it, change.setting)));
        }
        if steps.len() == before {
            let named = [
                Some(change.host.clone()),
                change.device.clone(),
                change.port.map(|it| it.to_string()),
            ];
            let named = Vec::from_iter(named.into_iter().flatten()).join("/");
            let known = Vec::from_iter(ports(network).into_iter().map(|(name, _)| name));
            return Err(format!(
                "the network has no {named:?}; its ports are {}",
                known.join(", ")
            ));
        }
    }
    for (machine, (device, port), setting) in steps {
        let done = match setting {
            _ if device.fabric.is_removed(device.id) => Ok(()),
            Setting::State(state) => machine.set_port_state(device, port, state),
            Setting::Cut(is_cut) => {
                device.fabric.set_link_cut(device.id, port, is_cut).map_err(std::io::Error::other)
            }
            Setting::Removed => machine.remove(device),
        };
        done.map_err(|error| format!("cannot change {}'s sysfs files: {error}", machine.name))?;
    }
    Ok(())
}

/// Every port, with the name by which a [`Change`] finds it.
fn ports(network: &Network) -> Vec<(String, Port)> {
    let mut ports = Vec::new();
    for machine in network.machines() {
        for card in machine.present().map(Device::card) {
            let name = |number| format!("{}/{}/{number}", machine.name, card.name);
            ports.extend((1..).map(name).zip(card.ports));
        }
    }
    ports
}

/// A line for each port: its name, state, network and addresses.
pub(super) fn describe(network: &Network) -> String {
    let mut text = String::new();
    for (name, port) in ports(network) {
        let state = format!("{:?}{}", port.state, if port.is_cut { ",cut" } else { "" });
        let own = port.gids.iter().flatten().filter(|entry| entry.standing == Standing::Own);
        let gids = own.map(|entry| Ipv6Addr::from(entry.gid.address).to_canonical().to_string());
        let mut addresses = Vec::from_iter(gids);
        addresses.dedup();
        let link = match port.link_layer {
            LinkLayer::InfiniBand => format!("infiniband lid={}", port.assigned_lid()),
            LinkLayer::Ethernet => "ethernet".into(),
        };
        let (state, gids) = (state.to_lowercase(), addresses.join(","));
        let _ = writeln!(text, "{name} {state} network={} {link} gids={gids}", port.network);
    }
    text
}
