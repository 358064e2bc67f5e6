//! One software card: opening it, watching it and breaking it.

use super::provider::SimulatedDevice;
use super::replay::Replay;
use super::{CardOptions, Objects, Simulator, Syndrome, Traffic, convert, lock};
use crate::{Device, Error, Gid, GidType, PortState};
use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use bluebell_sim::{CardConfig, CardId, Fabric, Interfaces};
use std::sync::Mutex;

/// A card of a [`Simulator`]. Clones refer to the same card.
#[derive(Clone, Debug)]
pub struct Card {
    pub(super) fabric: Fabric,
    pub(super) id: CardId,
    name: String,
    ports: u8,
    pub(super) replay: Option<Arc<Replay>>,
    pub(super) options: CardOptions,
    /// Its host's.
    pub(super) interfaces: Arc<Interfaces>,
    opened: Arc<Mutex<Vec<Opened>>>,
}

/// The address of a device's provider, and whether it still lives there.
type Opened = (usize, Weak<()>);

impl Card {
    pub(super) fn plug_in(
        simulator: &Simulator,
        config: CardConfig,
        options: &CardOptions,
        interfaces: &Arc<Interfaces>,
    ) -> Self {
        Self {
            fabric: simulator.fabric.clone(),
            name: config.name.clone(),
            ports: config.ports.len() as u8,
            id: simulator.fabric.add_card(config),
            replay: simulator.replay.clone(),
            options: options.clone(),
            interfaces: interfaces.clone(),
            opened: Arc::default(),
        }
    }

    /// The name that its devices have.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Opens it. Each device is a context of its own, as if in another process.
    pub fn open(&self) -> Result<Device, Error> {
        let alive = Arc::new(());
        let witness = Arc::downgrade(&alive);
        let device = Device::from_provider(Box::new(SimulatedDevice::open(self, alive)?));
        let mut opened = lock(&self.opened);
        opened.retain(|(_, witness)| witness.strong_count() > 0);
        opened.push((address(&device), witness));
        Ok(device)
    }

    pub(super) fn has_opened(&self, device: &Device) -> bool {
        let is = |(at, witness): &Opened| *at == address(device) && witness.strong_count() > 0;
        lock(&self.opened).iter().any(is)
    }

    /// What is alive on it. Once its devices are closed, that should be nothing.
    pub fn objects(&self) -> Objects {
        self.fabric.objects(self.id)
    }

    /// What it has sent.
    pub fn traffic(&self) -> Traffic {
        self.fabric.traffic(self.id)
    }

    /// Crashes its host: its queue pairs fail, its devices hear that they have failed, and peers
    /// hear nothing more. A device opened afterwards works, as after a reboot.
    pub fn kill(&self) {
        self.fabric.kill(self.id);
    }

    /// Stops or resumes its programs, as seen from outside: the card still acknowledges and serves
    /// its peers, but nothing posted to it meanwhile takes effect.
    pub fn set_frozen(&self, frozen: bool) {
        self.fabric.freeze(self.id, frozen);
    }

    /// Pulls it out for good, as when its driver is unbound. Its devices hear that they have
    /// failed, their work never completes, every further call fails, and peers hear nothing.
    pub fn remove(&self) {
        self.fabric.remove_card(self.id);
    }

    /// Takes the links of all its ports up or down.
    pub fn set_port_active(&self, active: bool) {
        let state = if active { PortState::Active } else { PortState::Down };
        for port in 1..=self.ports {
            // It can fail only for a port that the card does not have.
            let _ = self.set_port_state(port, state);
        }
    }

    /// Changes one port's state. Its devices hear when it becomes, or stops being, active.
    pub fn set_port_state(&self, port: u8, state: PortState) -> Result<(), Error> {
        let changed = self.fabric.set_port_state(self.id, port, convert::port_state(state));
        changed.or_else(|_| self.check_port(port))
    }

    /// Loses all packets between a port and other ports, as a failed switch further on would, or
    /// stops doing so. The port stays active and nobody is told.
    pub fn set_link_cut(&self, port: u8, cut: bool) -> Result<(), Error> {
        self.fabric.set_link_cut(self.id, port, cut).or_else(|_| self.check_port(port))
    }

    fn check_port(&self, port: u8) -> Result<(), Error> {
        Error::check_range("port", port.into(), 1..=self.ports.into())
    }

    /// Fills or empties a slot of its first port's GID table. Queue pairs that used the slot lose
    /// their path.
    pub fn set_gid(&self, index: u8, entry: Option<(Gid, GidType)>) {
        let entry = entry.map(|(gid, kind)| convert::gid(gid, kind));
        // It can fail only for a port that the card does not have.
        let _ = self.fabric.set_gid(self.id, 1, index, entry);
    }

    /// Fails one of its work requests with `syndrome`, after `skip` others have started.
    pub fn fail_work(&self, skip: u64, syndrome: Syndrome) {
        self.fabric.fail_work(self.id, skip, syndrome);
    }
}

fn address(device: &Device) -> usize {
    core::ptr::from_ref(device.provider()).addr()
}
