//! The kernel's connection manager, as `/dev/infiniband/rdma_cm` offers it (Linux's `core/ucma.c`, over
//! `cma.c` and `cm.c`).
//!
//! One [`Manager`] holds the ids of every host on a network, so a message between two of them is a
//! change to the peer's id, made at once if their ports can reach each other. As in Linux, it never
//! touches a program's queue pair: it only says what the attributes should be.

mod address;
mod binding;
mod channel;
mod commands;
mod connection;
mod id;
mod multicast;
mod node;
mod query;

use std::collections::BTreeMap;
use std::time::Instant;

use self::channel::{Channel, Event};
use self::id::{Id, State};
use self::multicast::Group;
pub(super) use self::node::{MAJOR, MINOR, ManagerNode, NAME};
use super::abi::cm::EventKind;
use super::caller::FileId;
use super::errno::{EINVAL, ENOENT, Result, require};
use super::network::Network;

#[derive(Debug, Default)]
pub(super) struct Manager {
    channels: BTreeMap<FileId, Channel>,
    ids: BTreeMap<u32, Id>,
    groups: BTreeMap<u32, Group>,
    /// The last number given to an id or a group.
    last_number: u32,
    last_ephemeral_port: u16,
}

impl Manager {
    fn next_number(&mut self) -> u32 {
        self.last_number = self.last_number.wrapping_add(1);
        self.last_number
    }

    /// An id that a command names, which has to be on the channel that the command was written to.
    fn named(&mut self, channel: FileId, number: u32) -> Result<&mut Id> {
        let id = self.ids.get_mut(&number).ok_or(ENOENT)?;
        require(id.channel == channel, EINVAL).map(|()| id)
    }

    /// Tells the program of an id's event, unless the id is a request that it has not accepted yet.
    fn post(&mut self, number: u32, event: Event) {
        let Some(id) = self.ids.get(&number).filter(|id| id.uid != 0) else { return };
        if let Some(channel) = self.channels.get_mut(&id.channel) {
            channel.push(event.of(number, id.uid));
        }
    }

    /// Returns how many of its events the program has fetched, and so will acknowledge.
    fn destroy(&mut self, network: &Network, number: u32) -> u32 {
        self.hang_up(network, number);
        let Some(id) = self.ids.remove(&number) else { return 0 };
        self.groups.retain(|_, group| group.id != number);
        let channel = self.channels.get_mut(&id.channel);
        for event in channel.map(|it| it.take_all(|event| event.id == number)).unwrap_or_default() {
            if let Some(request) = event.request() {
                self.destroy(network, request);
            }
        }
        id.reported
    }

    /// The last descriptor of a channel has gone, and its ids go with it.
    fn close(&mut self, network: &Network, channel: FileId) {
        let theirs = self.ids.iter().filter(|(_, id)| id.channel == channel);
        for number in Vec::from_iter(theirs.map(|(&number, _)| number)) {
            self.destroy(network, number);
        }
        self.channels.remove(&channel);
    }

    /// The same for a host that has died, and so tells nobody.
    fn forget(&mut self, channel: FileId) {
        self.ids.retain(|_, id| id.channel != channel);
        self.groups.retain(|_, group| self.ids.contains_key(&group.id));
        self.channels.remove(&channel);
    }

    /// Moves an id, with the events that wait for it, and returns how many were fetched before.
    fn migrate(&mut self, number: u32, from: FileId, to: FileId) -> Result<u32> {
        require(self.channels.contains_key(&from), EINVAL)?;
        let id = self.named(from, number)?;
        id.channel = to;
        let reported = id.reported;
        let waiting =
            self.channels.get_mut(&from).map(|it| it.take_all(|event| event.id == number));
        for event in waiting.unwrap_or_default() {
            self.channels.get_mut(&to).ok_or(EINVAL)?.push(event);
        }
        Ok(reported)
    }

    /// Sends lost requests again, ends waits that have run out, and reports removed devices.
    fn tidy(&mut self, network: &Network, host: &str) {
        let (now, theirs) = (Instant::now(), self.ids.iter().filter(|(_, id)| id.host == host));
        for number in Vec::from_iter(theirs.map(|(&number, _)| number)) {
            let Some(id) = self.ids.get_mut(&number) else { continue };
            let is_removed = id.local.as_ref().is_some_and(|it| network.fabric.is_removed(it.card));
            if is_removed && id.state != State::Removed {
                id.enter(State::Removed);
                self.post(number, Event::new(EventKind::DeviceRemoval, 0));
            } else if id.deadline.is_some_and(|deadline| deadline <= now) {
                self.time_out(number);
            } else if id.state == State::RequestSent && id.peer.is_none() {
                self.deliver_request(network, number);
            }
        }
    }
}
