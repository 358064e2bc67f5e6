//! What the simulated card calls itself: a ConnectX-5 with a firmware that never shipped.

/// The device's name.
pub const DEVICE_NAME: &str = "mlx5_0";
/// The `fw_ver` that `ibv_query_device` reports, by which a program can tell that it is simulated.
pub const FIRMWARE: &str = "16.99.9999";
/// The `board_id` in sysfs.
pub const BOARD_ID: &str = "BLUEBELL_SIM";

/// [`FIRMWARE`] as the kernel packs it.
pub(super) const FIRMWARE_NUMBER: u64 = 16 << 32 | 99 << 16 | 9999;
pub(super) const IEEE_VENDOR: u32 = 0x02c9;
pub(super) const PCI_VENDOR: u32 = 0x15b3;
pub(super) const PCI_DEVICE: u32 = 0x1017;

pub(super) const NODE_DIRECTORY: &str = "/dev/infiniband/";
pub(super) const NODE_NAME: &str = "uverbs0";
/// The numbers that Linux gives its first uverbs device.
pub(super) const NODE_MAJOR: u32 = 231;
pub(super) const NODE_MINOR: u32 = 192;

/// The interface that RoCE addresses claim to be on. It is the one that every namespace has.
pub(super) const INTERFACE: &str = "lo";
pub(super) const INTERFACE_INDEX: u32 = 1;
