//! The description of a host: its devices, their ports, and its network interfaces.
//!
//! It is read from TOML by [`FromStr`] and written by [`Display`](fmt::Display).
//! `docs/simulated-hosts.md` has the format.

mod build;
mod check;
mod values;

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub use self::build::{Clash, Hardware};
pub use self::check::{DescriptionError, check_name};
pub use self::values::{Guid, Prefix};
use crate::{Errno, GidKind, LinkLayer, PortState};

/// A host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Host {
    /// Its name on a network that it shares with others.
    pub name: Option<String>,
    /// Its network interfaces, `lo` aside. With none, it has those of the real machine.
    #[serde(rename = "interface", skip_serializing_if = "Vec::is_empty")]
    pub interfaces: Vec<Interface>,
    /// Its devices, in the order in which libibverbs lists them.
    #[serde(rename = "device")]
    pub devices: Vec<Device>,
}

/// A network interface.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Interface {
    /// Its name.
    pub name: String,
    /// Its index; by default the lowest that is free.
    pub index: Option<u32>,
    /// Its addresses, each with the length of its subnet's prefix.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<Prefix>,
    /// What is reached through it, besides those subnets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<Prefix>,
}

/// An RDMA device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Device {
    /// The kernel's name for it.
    pub name: String,
    /// Its node GUID; by default one that no other device has.
    pub guid: Option<Guid>,
    /// The IEEE vendor id that it reports; by default a ConnectX's.
    pub vendor_id: Option<u32>,
    /// The part number that it reports; by default a ConnectX-5's.
    pub part_id: Option<u32>,
    /// The family of transports that it reports.
    #[serde(default, skip_serializing_if = "is_default")]
    pub transport: Transport,
    /// Whether it has RC queue pairs; by default, if its transport is InfiniBand's.
    pub rc: Option<bool>,
    /// Whether programs can open it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node: Node,
    /// Whether it is an SR-IOV virtual function.
    #[serde(default, skip_serializing_if = "is_default")]
    pub virtual_function: bool,
    /// Its ports; verbs numbers them from 1.
    #[serde(rename = "port", default)]
    pub ports: Vec<Port>,
}

/// A family of transports: `enum ibv_transport_type`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    /// InfiniBand's, which RoCE uses too.
    #[default]
    InfiniBand,
    /// iWARP.
    Iwarp,
    /// Any other, such as EFA's.
    Other,
}

/// The state of a device's node in `/dev/infiniband`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Node {
    /// It can be opened.
    #[default]
    Present,
    /// It is there, but opening it fails with `EACCES`.
    Denied,
    /// It is not there, so the device shows only in sysfs.
    Missing,
}

impl Node {
    /// What `open` gives.
    pub(crate) fn open(self) -> Result<(), Errno> {
        match self {
            Self::Present => Ok(()),
            Self::Denied => Err(Errno(libc::EACCES)),
            Self::Missing => Err(Errno(libc::ENOENT)),
        }
    }
}

/// A port.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Port {
    /// What it speaks.
    pub link: LinkLayer,
    /// Its state.
    #[serde(default, skip_serializing_if = "is_default")]
    pub state: PortState,
    /// The network that it is plugged into; `default` by default.
    pub network: Option<String>,
    /// Its active MTU in bytes; 4096 by default.
    pub mtu: Option<u32>,
    /// Its LID; by default one that no other port has.
    pub lid: Option<u16>,
    /// Its subnet manager's LID.
    pub sm_lid: Option<u16>,
    /// Whether its packets, both ways, need a global route header even within the subnet.
    #[serde(default, skip_serializing_if = "is_default")]
    pub global_header: bool,
    /// Its P_Key table; by default, full membership of the default partition.
    #[serde(default, with = "values::pkeys")]
    pub pkeys: Option<Vec<u16>>,
    /// Its network interface.
    pub interface: Option<String>,
    /// The filled slots of its GID table; by default those that Linux would fill.
    pub gids: Option<Vec<Gid>>,
}

/// A filled slot of a GID table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Gid {
    /// The slot.
    pub index: u8,
    /// The address, which only an unreadable entry may lack.
    pub address: Option<IpAddr>,
    /// Its protocol; by default InfiniBand or RoCE v2, as the port's link is.
    #[serde(rename = "type")]
    pub kind: Option<GidKind>,
    /// Its network interface; by default the port's.
    pub interface: Option<String>,
    /// Whether that interface is in another network namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub foreign: bool,
    /// A foreign interface's index; by default one that names no interface here.
    pub ifindex: Option<u32>,
    /// Whether reading the entry fails.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unreadable: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Host {
    /// A host with one device, `mlx5_0`, whose one port is active.
    pub fn with_one_port(link: LinkLayer) -> Self {
        let ports = vec![Port { link, ..Port::default() }];
        let device = Device { name: "mlx5_0".into(), ports, ..Device::default() };
        Self { devices: vec![device], ..Self::default() }
    }
}

impl FromStr for Host {
    type Err = DescriptionError;

    fn from_str(text: &str) -> Result<Self, DescriptionError> {
        check::read(text)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&toml::to_string(self).map_err(|_| fmt::Error)?)
    }
}
