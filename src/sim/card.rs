//! One software card: opening it, watching it and breaking it.

use super::provider::SimulatedDevice;
use super::{CardOptions, Objects, Syndrome, Traffic, convert, lock};
use crate::{Device, Error, Gid, GidType};
use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use bluebell_sim::{CardId, Fabric};
use std::sync::Mutex;

/// The number of a card's only port.
pub(super) const PORT: u8 = 1;

/// A card of a [`Simulator`](super::Simulator). Clones refer to the same card.
#[derive(Clone, Debug)]
pub struct Card {
    pub(super) fabric: Fabric,
    pub(super) id: CardId,
    pub(super) index: u8,
    pub(super) stepped: bool,
    pub(super) options: CardOptions,
    opened: Arc<Mutex<Vec<Opened>>>,
}

/// The address of a device's provider, and whether it still lives there.
type Opened = (usize, Weak<()>);

impl Card {
    pub(super) fn new(
        fabric: Fabric,
        id: CardId,
        index: u8,
        stepped: bool,
        options: CardOptions,
    ) -> Self {
        Self { fabric, id, index, stepped, options, opened: Arc::default() }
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

    /// Takes its link up or down.
    pub fn set_port_active(&self, active: bool) {
        // It can fail only for a port that the card does not have.
        let _ = self.fabric.set_port_active(self.id, PORT, active);
    }

    /// Fills or empties a slot of its GID table. Queue pairs that used the slot lose their path.
    pub fn set_gid(&self, index: u8, entry: Option<(Gid, GidType)>) {
        let entry = entry.map(|(gid, kind)| convert::gid(gid, kind));
        // It can fail only for a port that the card does not have.
        let _ = self.fabric.set_gid(self.id, PORT, index, entry);
    }

    /// Fails one of its work requests with `syndrome`, after `skip` others have started.
    pub fn fail_work(&self, skip: u64, syndrome: Syndrome) {
        self.fabric.fail_work(self.id, skip, syndrome);
    }
}

fn address(device: &Device) -> usize {
    core::ptr::from_ref(device.provider()).addr()
}
