//! The files in which libibverbs looks for devices (Linux's `sysfs-class-infiniband`).

use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::net::Ipv6Addr;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::identity::{BOARD_ID, FIRMWARE, NODE_MAJOR, NodeNumber, PCI_DEVICE, PCI_VENDOR};
use super::ip::INTERFACE_MTU;
use super::os;
use crate::description::{Guid, Transport};
use crate::{CardConfig, GidKind, Interfaces, LinkLayer, Port, PortState, Standing};

const DEVICES: &str = "class/infiniband";
const NODES: &str = "class/infiniband_verbs";
const INTERFACES: &str = "class/net";
const BUS: &str = "devices/pci0000:bb";

/// A host's tree. It is reached by a descriptor, and its links are relative, so that it does not
/// matter where its programs find it.
#[derive(Debug)]
pub(super) struct Sysfs {
    root: PathBuf,
    _directory: File,
}

fn put(directory: &Path, files: &[(&str, &dyn Display)]) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    files.iter().try_for_each(|(name, value)| fs::write(directory.join(name), format!("{value}\n")))
}

/// As [`put`], for files that a program may be reading.
fn replace(directory: &Path, files: &[(&str, &dyn Display)]) -> io::Result<()> {
    files.iter().try_for_each(|&(name, value)| {
        put(directory, &[(".new", value)])?;
        fs::rename(directory.join(".new"), directory.join(name))
    })
}

impl Sysfs {
    pub(super) fn new(directory: File) -> Self {
        Self { root: os::path_of(&directory).into(), _directory: directory }
    }

    /// Fills the tree, and returns the number of each card's node.
    pub(super) fn describe(
        &self,
        cards: &[CardConfig],
        interfaces: &Interfaces,
    ) -> io::Result<Vec<NodeNumber>> {
        for interface in interfaces.iter() {
            put(
                &self.root.join(INTERFACES).join(&interface.name),
                &[("ifindex", &interface.index), ("mtu", &INTERFACE_MTU), ("operstate", &"up")],
            )?;
        }
        fs::create_dir_all(self.root.join(DEVICES))?;
        let nodes = self.make_nodes(cards.len())?;
        for (slot, (card, &node)) in cards.iter().zip(&nodes).enumerate() {
            let pci = Path::new(BUS).join(format!("0000:bb:{:02x}.{}", slot / 8, slot % 8));
            self.describe_function(&pci, card)?;
            self.describe_node(&pci, card, node)?;
            self.describe_device(&pci, card)?;
            self.describe_states(card)?;
        }
        Ok(nodes)
    }

    /// Links two paths from the root.
    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        let directory = from.parent().unwrap_or(from);
        fs::create_dir_all(self.root.join(directory))?;
        let root: PathBuf = directory.components().map(|_| "..").collect();
        symlink(root.join(to), self.root.join(from))
    }

    /// libibverbs lists devices as `readdir` gives their nodes, in an order that only the file
    /// system knows. So the nodes are made first, and then given to the cards in that order.
    fn make_nodes(&self, count: usize) -> io::Result<Vec<NodeNumber>> {
        let class = self.root.join(NODES);
        put(&class, &[("abi_version", &6)])?;
        (0..count as u32).try_for_each(|it| fs::create_dir(class.join(NodeNumber(it).name())))?;
        let names = fs::read_dir(class)?.flatten().map(|entry| entry.file_name());
        let numbers = names.filter_map(|name| name.to_str()?.strip_prefix("uverbs")?.parse().ok());
        Ok(numbers.map(NodeNumber).collect())
    }

    /// Every device claims to be a ConnectX-5 here, so that libibverbs gives it to libmlx5.
    fn describe_function(&self, pci: &Path, card: &CardConfig) -> io::Result<()> {
        let modalias = format!(
            "pci:v{PCI_VENDOR:08X}d{PCI_DEVICE:08X}sv{PCI_VENDOR:08X}sd00000007bc02sc07i00"
        );
        put(
            &self.root.join(pci),
            &[
                ("modalias", &modalias),
                ("vendor", &format!("{PCI_VENDOR:#06x}")),
                ("device", &format!("{PCI_DEVICE:#06x}")),
                ("numa_node", &-1),
                ("current_link_speed", &"8.0 GT/s PCIe"),
                ("current_link_width", &16),
            ],
        )?;
        if card.virtual_function {
            let physical = Path::new(BUS).join("0000:bc:00.0");
            fs::create_dir_all(self.root.join(&physical))?;
            self.link(&pci.join("physfn"), &physical)?;
        }
        for (number, port) in card.ports.iter().enumerate() {
            let Some(name) = &port.interface else { continue };
            let (interface, listed) =
                (Path::new(INTERFACES).join(name), pci.join("net").join(name));
            put(&self.root.join(&interface), &[("dev_port", &number)])?;
            // Ports that are bonded share one.
            for (from, to) in [(&listed, &*interface), (&interface.join("device"), pci)] {
                if !self.root.join(from).exists() {
                    self.link(from, to)?;
                }
            }
        }
        Ok(())
    }

    fn describe_node(&self, pci: &Path, card: &CardConfig, number: NodeNumber) -> io::Result<()> {
        let node = Path::new(NODES).join(number.name());
        let numbers = format!("{NODE_MAJOR}:{}", number.minor());
        put(
            &self.root.join(&node),
            &[("abi_version", &1), ("dev", &numbers), ("ibdev", &card.name)],
        )?;
        self.link(&node.join("device"), pci)?;
        self.link(&pci.join("infiniband_verbs").join(number.name()), &node)
    }

    fn describe_device(&self, pci: &Path, card: &CardConfig) -> io::Result<()> {
        // The class lists a link into the PCI device's directory, and UCX follows it back there.
        let device = pci.join("infiniband").join(&card.name);
        self.link(&device.join("device"), pci)?;
        self.link(&Path::new(DEVICES).join(&card.name), &device)?;
        let node_type = match card.transport {
            Transport::InfiniBand => "1: CA",
            Transport::Iwarp => "4: RNIC",
            Transport::Other => "7: unspecified",
        };
        let directory = self.root.join(device);
        put(
            &directory,
            &[
                ("node_type", &node_type),
                ("node_guid", &Guid(card.guid)),
                ("sys_image_guid", &Guid(card.guid)),
                ("node_desc", &"bluebell simulated ConnectX"),
                ("fw_ver", &FIRMWARE),
                ("board_id", &BOARD_ID),
                ("hca_type", &format!("MT{PCI_DEVICE}")),
                ("hw_rev", &"0x0"),
            ],
        )?;
        let mut ports = (1..).zip(&card.ports);
        ports.try_for_each(|(number, port)| {
            describe_port(&directory.join(format!("ports/{number}")), port)
        })
    }

    /// Writes all that changes with the state of a card's ports.
    pub(super) fn describe_states(&self, card: &CardConfig) -> io::Result<()> {
        for (number, port) in (1..).zip(&card.ports) {
            let is_down = port.state == PortState::Down;
            let name = format!("{:?}", port.state).to_uppercase();
            replace(
                &self.root.join(DEVICES).join(&card.name).join(format!("ports/{number}")),
                &[
                    ("lid", &format!("{:#x}", port.assigned_lid())),
                    ("sm_lid", &format!("{:#x}", port.sm_lid)),
                    ("phys_state", &if is_down { "3: Disabled" } else { "5: LinkUp" }),
                    ("state", &format!("{}: {name}", port.state as u8)),
                ],
            )?;
            if let Some(name) = &port.interface {
                let state = if is_down { "down" } else { "up" };
                replace(&self.root.join(INTERFACES).join(name), &[("operstate", &state)])?;
            }
        }
        Ok(())
    }

    pub(super) fn remove(&self, card: &CardConfig, node: NodeNumber) -> io::Result<()> {
        fs::remove_dir_all(self.root.join(NODES).join(node.name()))?;
        fs::remove_file(self.root.join(DEVICES).join(&card.name))
    }
}

fn describe_port(directory: &Path, port: &Port) -> io::Result<()> {
    let is_ethernet = port.link_layer == LinkLayer::Ethernet;
    put(
        directory,
        &[
            ("link_layer", &if is_ethernet { "Ethernet" } else { "InfiniBand" }),
            ("rate", &"100 Gb/sec (4X EDR)"),
            ("lid_mask_count", &0),
            ("sm_sl", &0),
        ],
    )?;
    for (index, key) in port.pkeys.iter().enumerate() {
        put(&directory.join("pkeys"), &[(&index.to_string(), &format!("{key:#06x}"))])?;
    }
    let [gids, types, interfaces] =
        ["gids", "gid_attrs/types", "gid_attrs/ndevs"].map(|name| directory.join(name));
    [&gids, &types, &interfaces].into_iter().try_for_each(fs::create_dir_all)?;
    for (index, entry) in port.gids.iter().enumerate() {
        let (name, entry) = (index.to_string(), entry.as_ref());
        if entry.is_some_and(|entry| entry.standing == Standing::Unreadable) {
            // Like such an attribute, a directory is listed and opens, and then cannot be read.
            [&gids, &types, &interfaces]
                .iter()
                .try_for_each(|it| fs::create_dir(it.join(&name)))?;
            continue;
        }
        let address = Ipv6Addr::from(entry.map_or([0; 16], |entry| entry.gid.address));
        put(&gids, &[(&name, &address.segments().map(|group| format!("{group:04x}")).join(":"))])?;
        // Linux fails the read of a hole's type. A file cannot, and libibverbs' fallback takes a
        // missing one for an error, so a hole has the oldest type.
        let is_v2 = entry.is_some_and(|entry| entry.gid.kind == GidKind::RoceV2);
        put(&types, &[(&name, &if is_v2 { "RoCE v2" } else { "IB/RoCE v1" })])?;
        if let Some((interface, _)) = entry.and_then(|entry| entry.interface.as_ref()) {
            put(&interfaces, &[(&name, interface)])?;
        }
    }
    Ok(())
}
