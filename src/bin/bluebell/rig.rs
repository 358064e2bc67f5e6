//! Whether a device is a card, so that figures from software are never taken for a card's.

use std::path::Path;

use bluebell::Device;
use serde::{Deserialize, Serialize};

/// Linux's `RXE_VENDOR_ID` and `SIW_VENDOR_ID`.
const RXE_VENDOR: u32 = 0xff_ffff;
const SIW_VENDOR: u32 = 0x62_6d74;

/// From the most real to the least, so that a link is the greater of its ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rig {
    Hardware,
    Siw,
    Rxe,
    Simulator,
}

impl Rig {
    pub fn of(device: &Device) -> Self {
        let info = device.info();
        // Older kernels give rxe no vendor, but all name the network device under it.
        let has_parent =
            Path::new("/sys/class/infiniband").join(&info.name).join("parent").exists();
        match info.vendor_id {
            _ if info.simulated => Self::Simulator,
            SIW_VENDOR => Self::Siw,
            RXE_VENDOR => Self::Rxe,
            0 if has_parent => Self::Rxe,
            _ => Self::Hardware,
        }
    }

    /// What to put beside each figure. A card needs no label.
    pub fn label(self) -> Option<&'static str> {
        match self {
            Self::Hardware => None,
            Self::Siw => Some("siw"),
            Self::Rxe => Some("rxe"),
            Self::Simulator => Some("simulator"),
        }
    }

    pub fn caveat(self) -> Option<String> {
        self.label().map(|label| {
            format!("{label}: a software device, whose speed says nothing about a card's")
        })
    }
}
