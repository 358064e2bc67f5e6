//! What the simulated card calls itself: a ConnectX-5 with a firmware that never shipped.

/// The `fw_ver` that `ibv_query_device` reports, by which a program can tell that it is simulated.
pub const FIRMWARE: &str = "16.99.9999";
/// The `board_id` in sysfs.
pub const BOARD_ID: &str = "BLUEBELL_SIM";

/// [`FIRMWARE`] as the kernel packs it.
pub(super) const FIRMWARE_NUMBER: u64 = 16 << 32 | 99 << 16 | 9999;
pub(super) const PCI_VENDOR: u32 = 0x15b3;
pub(super) const PCI_DEVICE: u32 = 0x1017;

pub(super) const NODE_DIRECTORY: &str = "/dev/infiniband/";
/// The numbers that Linux gives its first uverbs device.
pub(super) const NODE_MAJOR: u32 = 231;
const FIRST_NODE_MINOR: u32 = 192;

/// A device's node in [`NODE_DIRECTORY`], by its number.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct NodeNumber(pub u32);

impl NodeNumber {
    pub(super) fn name(self) -> String {
        format!("uverbs{}", self.0)
    }

    pub(super) fn minor(self) -> u32 {
        FIRST_NODE_MINOR + self.0
    }
}
