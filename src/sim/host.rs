//! Whole hosts, with several cards, made from a description.

use super::Card;
use crate::types::Interface;
use crate::{DataPath, Device, DeviceOptions, Error, device};
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use bluebell_sim::description::{self, DescriptionError};
use core::fmt;
use core::net::IpAddr;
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

    /// Opens the device that [`DeviceOptions::open`] would on such a host. `BLUEBELL_DEVICE` has no
    /// say here.
    pub fn open(&self, options: &DeviceOptions) -> Result<Device, Error> {
        options.open_on(Arc::new(self.clone()))
    }
}

impl device::Host for Host {
    fn devices(&self) -> Result<Vec<String>, Error> {
        let is_listed = |card: &&Card| {
            card.fabric.card(card.id).node != description::Node::Missing
                && !card.fabric.is_removed(card.id)
        };
        Ok(self.cards.iter().filter(is_listed).map(|card| card.name().into()).collect())
    }

    fn open(&self, name: &str, path: Option<DataPath>) -> Result<Device, Error> {
        if let Some(wanted @ DataPath::Verbs) = path {
            let reason = "the in-process simulator has no libibverbs".into();
            return Err(Error::PathUnavailable { wanted, reason });
        }
        self.card(name).ok_or(Error::NoDevice)?.open()
    }

    fn interfaces(&self) -> Result<Vec<Interface>, Error> {
        let convert = |interface: &bluebell_sim::Interface| {
            let [link_address, broadcast] =
                interface.infiniband.map(|both| both.map(Vec::from)).unwrap_or_default();
            Interface {
                name: interface.name.clone(),
                index: interface.index,
                is_loopback: false,
                addresses: interface.addresses.iter().map(|prefix| prefix.address).collect(),
                link_address,
                broadcast,
            }
        };
        Ok(self.cards.iter().take(1).flat_map(|card| card.interfaces.iter()).map(convert).collect())
    }

    fn source_for(&self, peer: IpAddr) -> Result<IpAddr, Error> {
        let route = self.cards.first().and_then(|card| card.interfaces.route(peer));
        route
            .map(|(_, source)| source)
            .ok_or(Error::Call { call: "connect", errno: libc::ENETUNREACH })
    }
}
