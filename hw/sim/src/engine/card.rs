//! Cards, and what can happen to them and their ports.

use super::completion::Cq;
use super::memory::{Mr, Pd};
use super::receive::Srq;
use super::table::Table;
use super::window::Mw;
use super::{Engine, Qp, QpId};
use crate::{
    AsyncKind, CardConfig, Errno, Event, Gid, GidEntry, Objects, Port, PortState, QpState,
    Standing, Syndrome, Traffic,
};

pub(crate) struct Card {
    pub config: CardConfig,
    pub traffic: Traffic,
    /// Work requests to let pass, and how to fail the next.
    pub doomed: Option<(u64, Syndrome)>,
    pub is_removed: bool,
    pub(super) frozen: bool,
    pub(super) registrations: u8,
    /// The multicast groups that its ports have joined, once for each join.
    pub joins: Vec<(u8, [u8; 16])>,
    // Different ranges, so that a driver that mixes up two kinds of number is found out.
    pub(super) pds: Table<Pd, 0x10>,
    pub(super) mrs: Table<Mr, 0x1800>,
    pub(super) mws: Table<Mw, 0x80_0000>,
    pub(super) cqs: Table<Cq, 0x400>,
    pub(super) srqs: Table<Srq, 0x80>,
    pub(super) qps: Table<Qp, 0x1_0100>,
}

impl Card {
    pub(super) fn port(&self, port: u8) -> Result<&Port, Errno> {
        self.config.ports.get(usize::from(port).wrapping_sub(1)).ok_or(Errno::INVALID)
    }

    pub fn port_mut(&mut self, port: u8) -> Result<&mut Port, Errno> {
        self.config.ports.get_mut(usize::from(port).wrapping_sub(1)).ok_or(Errno::INVALID)
    }
}

impl Engine {
    pub fn add_card(&mut self, config: CardConfig) -> usize {
        self.cards.push(Card {
            config,
            traffic: Traffic::default(),
            doomed: None,
            is_removed: false,
            frozen: false,
            registrations: 0,
            joins: Vec::new(),
            pds: Table::default(),
            mrs: Table::default(),
            mws: Table::default(),
            cqs: Table::default(),
            srqs: Table::default(),
            qps: Table::default(),
        });
        self.cards.len() - 1
    }

    pub fn remove_card(&mut self, card: usize) {
        self.broadcast(card, AsyncKind::DeviceFatal, 0);
        for owner in self.contexts_of(card) {
            self.process(owner).events.deliver(Event::End);
            self.close(owner);
        }
        self.cards[card].is_removed = true;
    }

    pub fn set_port_state(&mut self, card: usize, port: u8, state: PortState) -> Result<(), Errno> {
        let changed = self.cards[card].port_mut(port)?;
        let was_active = changed.state == PortState::Active;
        changed.enter(state);
        match (was_active, state == PortState::Active) {
            (false, true) => self.broadcast(card, AsyncKind::PortActive, port),
            (true, false) => self.broadcast(card, AsyncKind::PortError, port),
            _ => {}
        }
        Ok(())
    }

    pub fn set_gid(
        &mut self,
        card: usize,
        port: u8,
        index: u8,
        gid: Option<Gid>,
    ) -> Result<(), Errno> {
        let gids = &mut self.cards[card].port_mut(port)?.gids;
        // A new address is on the interface that the port's others are on.
        let own = gids.iter().flatten().find(|entry| entry.standing == Standing::Own);
        let interface = own.and_then(|entry| entry.interface.clone());
        let entry = gid.map(GidEntry::new).map(|mut entry| {
            entry.interface = interface.or(entry.interface);
            entry
        });
        gids.resize(gids.len().max(usize::from(index) + 1), None);
        gids[usize::from(index)] = entry;
        self.broadcast(card, AsyncKind::GidChange, port);
        Ok(())
    }

    pub fn kill(&mut self, card: usize) {
        for qpn in self.cards[card].qps.select(|qp| qp.attributes.state != QpState::Reset) {
            self.fail(QpId { card, qpn });
        }
        self.broadcast(card, AsyncKind::DeviceFatal, 0);
    }

    pub fn freeze(&mut self, card: usize, frozen: bool) {
        // What was posted before the freeze still counts.
        self.settle();
        self.count_all_receives(card);
        self.cards[card].frozen = frozen;
        for qpn in self.cards[card].qps.numbers() {
            self.activate(QpId { card, qpn });
        }
    }

    fn broadcast(&self, card: usize, kind: AsyncKind, port: u8) {
        for (_, process) in self.processes.iter().filter(|(_, process)| process.card == card) {
            process.raise(kind, port.into(), 0);
        }
    }

    pub fn objects(&self, card: usize) -> Objects {
        let processes = || self.processes.iter().filter(|(_, process)| process.card == card);
        let Card { pds, mrs, mws, cqs, srqs, qps, .. } = &self.cards[card];
        Objects {
            contexts: processes().count(),
            pages: self.uars.iter().filter(|(_, uar)| uar.owner.card == card).count(),
            domains: pds.len(),
            regions: mrs.len(),
            windows: mws.len(),
            completion_queues: cqs.len(),
            shared_receive_queues: srqs.len(),
            queue_pairs: qps.len(),
            locked_bytes: processes().map(|(_, process)| process.locked).sum(),
        }
    }
}
