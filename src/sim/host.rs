//! Whole hosts, with several cards, made from a description.

use super::Card;
use alloc::vec::Vec;
use bluebell_sim::description::{self, DescriptionError};
use core::fmt;
use core::str::FromStr;

/// A host's devices, ports and network interfaces, for [`Simulator::add_host`](super::Simulator::add_host).
///
/// It is parsed from, and displayed as, the TOML that `bluebell sim --host` takes and
/// `bluebell doctor --describe` writes. `docs/simulated-hosts.md` has the format.
///
/// ```
/// use bluebell::sim::{HostDescription, Simulator};
///
/// let description: HostDescription = r#"
///     [[device]]
///     name = "mlx5_0"
///     port = [{ link = "ethernet", gids = [] }]
///
///     [[device]]
///     name = "mlx5_1"
///     port = [{ link = "infiniband", pkeys = [0x7fff, 0x8002] }]
/// "#.parse()?;
///
/// let host = Simulator::new().add_host(&description)?;
/// let device = host.card("mlx5_0").unwrap().open()?;
/// assert_eq!(device.gids(1)?, []);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostDescription(pub(super) description::Host);

impl FromStr for HostDescription {
    type Err = DescriptionError;

    fn from_str(text: &str) -> Result<Self, DescriptionError> {
        text.parse().map(Self)
    }
}

impl fmt::Display for HostDescription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A host of a [`Simulator`](super::Simulator). Clones refer to the same host.
#[derive(Clone, Debug)]
pub struct Host {
    pub(super) cards: Vec<Card>,
}

impl Host {
    /// Its cards, in the description's order.
    pub fn cards(&self) -> &[Card] {
        &self.cards
    }

    /// The card that the description gives this name.
    pub fn card(&self, name: &str) -> Option<&Card> {
        self.cards.iter().find(|card| card.name() == name)
    }
}
