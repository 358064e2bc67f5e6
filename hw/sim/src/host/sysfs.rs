//! The files in which libibverbs looks for devices (Linux's `sysfs-class-infiniband`).

use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::net::Ipv6Addr;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{self, Path, PathBuf};

use tempfile::TempDir;

use super::identity::{
    BOARD_ID, DEVICE_NAME, FIRMWARE, INTERFACE, NODE_MAJOR, NODE_MINOR, NODE_NAME, PCI_DEVICE,
    PCI_VENDOR,
};
use super::os;
use crate::{CardConfig, GidKind, LinkLayer, Port};

const PREFIX: &str = "bluebell-sim-";

/// A temporary directory to point `SYSFS_PATH` at.
#[derive(Debug)]
pub(super) struct Tree {
    root: TempDir,
    /// Held for as long as the tree is in use.
    _lock: File,
}

impl Tree {
    pub(super) fn create(card: &CardConfig) -> io::Result<Self> {
        let parent = path::absolute(std::env::temp_dir())?;
        remove_abandoned(&parent);
        let root = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
        let lock = File::open(root.path())?;
        // Where the file system has no locks, nobody can take the tree for abandoned either.
        let _ = lock.lock();
        describe(root.path(), card)?;
        Ok(Self { root, _lock: lock })
    }

    pub(super) fn path(&self) -> &Path {
        self.root.path()
    }
}

/// Removes the trees of earlier runs that were killed outright. A tree is locked before it is filled.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == os::user_id());
        let board = || {
            fs::read_to_string(
                entry.path().join("class/infiniband").join(DEVICE_NAME).join("board_id"),
            )
        };
        if is_ours
            && board().is_ok_and(|board| board.trim() == BOARD_ID)
            && File::open(entry.path()).is_ok_and(|tree| tree.try_lock().is_ok())
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

fn put(directory: &Path, files: &[(&str, &dyn Display)]) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    files.iter().try_for_each(|(name, value)| fs::write(directory.join(name), format!("{value}\n")))
}

/// Groups of four hexadecimal digits, as sysfs writes GUIDs and GIDs.
fn grouped(groups: &[u16]) -> String {
    groups.iter().map(|group| format!("{group:04x}")).collect::<Vec<_>>().join(":")
}

fn describe(root: &Path, card: &CardConfig) -> io::Result<()> {
    let pci = root.join("devices/pci0000:bb/0000:bb:00.0");
    let modalias =
        format!("pci:v{PCI_VENDOR:08X}d{PCI_DEVICE:08X}sv{PCI_VENDOR:08X}sd00000007bc02sc07i00");
    put(
        &pci,
        &[
            ("modalias", &modalias),
            ("vendor", &format!("{PCI_VENDOR:#06x}")),
            ("device", &format!("{PCI_DEVICE:#06x}")),
            ("numa_node", &-1),
            ("current_link_speed", &"8.0 GT/s PCIe"),
            ("current_link_width", &16),
        ],
    )?;

    // Each class lists links into the PCI device's directory, and UCX follows them back to it.
    let member = |class: &str, name: &str| -> io::Result<PathBuf> {
        let (directory, listing) = (pci.join(class).join(name), root.join("class").join(class));
        fs::create_dir_all(&directory)?;
        fs::create_dir_all(&listing)?;
        symlink(&pci, directory.join("device"))?;
        symlink(&directory, listing.join(name))?;
        Ok(directory)
    };

    let numbers = format!("{NODE_MAJOR}:{NODE_MINOR}");
    let node = member("infiniband_verbs", NODE_NAME)?;
    put(&node, &[("abi_version", &1), ("dev", &numbers), ("ibdev", &DEVICE_NAME)])?;
    put(&root.join("class/infiniband_verbs"), &[("abi_version", &6)])?;

    let device = member("infiniband", DEVICE_NAME)?;
    let guid = grouped(&Ipv6Addr::from_bits(card.guid.into()).segments()[4..]);
    put(
        &device,
        &[
            ("node_type", &"1: CA"),
            ("node_guid", &guid),
            ("sys_image_guid", &guid),
            ("node_desc", &"bluebell simulated ConnectX"),
            ("fw_ver", &FIRMWARE),
            ("board_id", &BOARD_ID),
            ("hca_type", &format!("MT{PCI_DEVICE}")),
            ("hw_rev", &"0x0"),
        ],
    )?;
    card.ports
        .iter()
        .zip(1..)
        .try_for_each(|(port, number)| describe_port(&device.join(format!("ports/{number}")), port))
}

fn describe_port(directory: &Path, port: &Port) -> io::Result<()> {
    let is_ethernet = port.link_layer == LinkLayer::Ethernet;
    put(
        directory,
        &[
            ("state", &if port.active { "4: ACTIVE" } else { "1: DOWN" }),
            ("phys_state", &if port.active { "5: LinkUp" } else { "3: Disabled" }),
            ("link_layer", &if is_ethernet { "Ethernet" } else { "InfiniBand" }),
            ("rate", &"100 Gb/sec (4X EDR)"),
            ("lid", &format!("{:#x}", port.lid)),
            ("lid_mask_count", &0),
            ("sm_lid", &format!("{:#x}", port.lid)),
            ("sm_sl", &0),
        ],
    )?;
    put(&directory.join("pkeys"), &[("0", &"0xffff")])?;
    for (index, gid) in port.gids.iter().enumerate() {
        let name = index.to_string();
        let address = Ipv6Addr::from(gid.map_or([0; 16], |gid| gid.address));
        put(&directory.join("gids"), &[(&name, &grouped(&address.segments()))])?;
        // Linux fails the read of a hole's type. A file cannot, and libibverbs' fallback takes a
        // missing one for an error, so a hole has the oldest type.
        let is_v2 = gid.is_some_and(|gid| gid.kind == GidKind::RoceV2);
        put(
            &directory.join("gid_attrs/types"),
            &[(&name, &if is_v2 { "RoCE v2" } else { "IB/RoCE v1" })],
        )?;
        if is_ethernet && gid.is_some() {
            put(&directory.join("gid_attrs/ndevs"), &[(&name, &INTERFACE)])?;
        }
    }
    Ok(())
}
