//! One simulated host: its devices, and the threads that are its kernel.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::thread;

use super::network::Network;
use super::node::Node;
use super::paused::Paused;
use super::seccomp::{Call, Listener};
use super::sysfs::Sysfs;
use super::tracer::Tracer;
use super::unmapped::Unmappings;
use super::uverbs::Device;
use super::{Options, os, switchboard};
use crate::description::Hardware;
use crate::{CardConfig, Finding, Interfaces, Placement, PortState};

/// A host that is plugged into a network. Dropping it is the host's death.
#[derive(Debug)]
pub(super) struct Machine {
    pub name: String,
    pub network: Arc<Network>,
    pub devices: Vec<Device>,
    pub interfaces: Interfaces,
    pub unmappings: Arc<Unmappings>,
    sysfs: Sysfs,
}

/// A command and its descendants, as their kernel reaches them.
#[derive(Debug)]
pub(super) struct Programs<'a> {
    pub listener: Listener,
    pub tracer: &'a dyn Tracer,
    /// The descriptor numbers that their filter pauses calls on.
    pub reserved: Range<u32>,
    /// Where findings go.
    pub stderr: File,
}

impl Programs<'_> {
    pub(super) fn paused<'a>(&'a self, call: &'a Call) -> Paused<'a> {
        Paused { listener: &self.listener, tracer: self.tracer, call }
    }
}

impl Machine {
    pub(super) fn plug_in(
        network: Arc<Network>,
        name: String,
        Hardware { cards, interfaces }: Hardware,
        options: &Options,
        sysfs: File,
    ) -> io::Result<Self> {
        let sysfs = Sysfs::new(sysfs);
        let nodes = sysfs.describe(&cards, &interfaces)?;
        let placement = if options.places_in_order { Placement::InOrder } else { Placement::Any };
        let device = |(card, node)| Device {
            fabric: network.fabric.clone(),
            id: network.fabric.add_card(CardConfig { placement, ..card }),
            options: options.clone(),
            node,
            epoch: network.epoch,
        };
        let devices = cards.into_iter().zip(nodes).map(device).collect();
        Ok(Self { name, network, devices, interfaces, unmappings: Arc::default(), sysfs })
    }

    /// Answers the programs' calls, until none is left or `stop` is readable or closed.
    pub(super) fn serve(&self, programs: Programs<'_>, kernel: Kernel, stop: BorrowedFd<'_>) {
        let (Kernel { watcher, switchboard, inbox }, programs) = (kernel, &programs);
        thread::scope(|scope| {
            scope.spawn(|| Node::new(self, programs, watcher, &inbox).serve(inbox));
            switchboard.run(self, programs, stop);
        });
    }

    pub(super) fn take_findings(&self) -> Vec<Finding> {
        let cards: Vec<_> = self.devices.iter().map(|device| device.id).collect();
        self.network.fabric.take_findings_on(&cards)
    }

    /// The devices that have not been removed.
    pub(super) fn present(&self) -> impl Iterator<Item = &Device> {
        self.devices.iter().filter(|device| !device.fabric.is_removed(device.id))
    }

    /// Whether a network interface has a link, which it has unless it is a port's that is down.
    pub(super) fn has_carrier(&self, interface: &str) -> bool {
        let mut ports = self.present().flat_map(|device| device.card().ports);
        !ports.any(|it| it.state == PortState::Down && it.interface.as_deref() == Some(interface))
    }

    /// Sysfs changes first, since programs look there when the event wakes them.
    pub(super) fn set_port_state(
        &self,
        device: &Device,
        port: u8,
        state: PortState,
    ) -> io::Result<()> {
        let mut card = device.card();
        card.ports[usize::from(port) - 1].enter(state);
        self.sysfs.describe_states(&card)?;
        device.fabric.set_port_state(device.id, port, state).map_err(io::Error::other)
    }

    pub(super) fn remove(&self, device: &Device) -> io::Result<()> {
        self.sysfs.remove(&device.card(), device.node)?;
        device.fabric.remove_card(device.id);
        Ok(())
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.present().for_each(|device| device.fabric.remove_card(device.id));
    }
}

/// The descriptors that serving takes, got while it is not too late to refuse a command.
#[derive(Debug)]
pub(super) struct Kernel {
    watcher: File,
    switchboard: switchboard::Switchboard,
    inbox: switchboard::Inbox,
}

impl Kernel {
    pub(super) fn new() -> io::Result<Self> {
        let (switchboard, inbox) = switchboard::connect()?;
        Ok(Self { watcher: os::file_watcher()?, switchboard, inbox })
    }
}
