//! Cards, their ports, and the way from one to another.

use super::completion::Cq;
use super::memory::{Mr, Pd};
use super::receive::Srq;
use super::table::Table;
use super::{Engine, Qp, QpId};
use crate::{
    AsyncKind, CardConfig, Errno, Gid, LinkLayer, Objects, Path, Port, QpState, Syndrome, Traffic,
};

pub(crate) struct Card {
    pub config: CardConfig,
    pub traffic: Traffic,
    /// Work requests to let pass, and how to fail the next.
    pub doomed: Option<(u64, Syndrome)>,
    pub(super) frozen: bool,
    pub(super) registrations: u8,
    // Different ranges, so that a driver that mixes up two kinds of number is found out.
    pub(super) pds: Table<Pd, 0x10>,
    pub(super) mrs: Table<Mr, 0x1800>,
    pub(super) cqs: Table<Cq, 0x400>,
    pub(super) srqs: Table<Srq, 0x80>,
    pub(super) qps: Table<Qp, 0x1_0100>,
}

impl Card {
    pub(super) fn port(&self, port: u8) -> Result<&Port, Errno> {
        self.config.ports.get(usize::from(port).wrapping_sub(1)).ok_or(Errno::INVALID)
    }

    fn port_mut(&mut self, port: u8) -> Result<&mut Port, Errno> {
        self.config.ports.get_mut(usize::from(port).wrapping_sub(1)).ok_or(Errno::INVALID)
    }

    /// The GID that packets on `path` come from.
    pub(super) fn source_gid(&self, path: &Path) -> Option<Gid> {
        *self.port(path.port).ok()?.gids.get(usize::from(path.global?.source_index))?
    }
}

/// Where a path leads.
#[derive(Clone, Copy)]
pub struct Destination {
    pub card: usize,
    pub port: u8,
    /// The longest packet that both ports pass, or 0 if either is down.
    pub mtu: u32,
}

impl Engine {
    pub fn add_card(&mut self, config: CardConfig) -> usize {
        self.cards.push(Card {
            config,
            traffic: Traffic::default(),
            doomed: None,
            frozen: false,
            registrations: 0,
            pds: Table::default(),
            mrs: Table::default(),
            cqs: Table::default(),
            srqs: Table::default(),
            qps: Table::default(),
        });
        self.cards.len() - 1
    }

    pub(super) fn route(&self, card: usize, path: &Path) -> Option<Destination> {
        let from = self.cards[card].port(path.port).ok()?;
        let wanted = match from.link_layer {
            LinkLayer::InfiniBand => None,
            LinkLayer::Ethernet => {
                let kind = self.cards[card].source_gid(path)?.kind;
                Some(Gid { address: path.global?.gid, kind })
            }
        };
        let answers = |to: &Port| {
            to.link_layer == from.link_layer
                && if wanted.is_some() { to.gids.contains(&wanted) } else { to.lid == path.lid }
        };
        self.cards.iter().enumerate().find_map(|(card, candidate)| {
            let (port, to) = (1..).zip(&candidate.config.ports).find(|(_, to)| answers(to))?;
            let mtu = if from.active && to.active { from.mtu.min(to.mtu) } else { 0 };
            Some(Destination { card, port, mtu })
        })
    }

    pub fn resolve(&self, card: usize, path: &Path) -> Result<[u8; 6], Errno> {
        let port = self.cards[card].port(path.port)?;
        if let Some(global) = path.global {
            let entry = port.gids.get(usize::from(global.source_index));
            entry.ok_or(Errno::INVALID)?.ok_or(Errno::NO_DATA)?;
        }
        if port.link_layer == LinkLayer::InfiniBand {
            return Ok([0; 6]);
        }
        let gid = path.global.ok_or(Errno::INVALID)?.gid;
        if gid[0] == 0xff {
            return Ok([0x33, 0x33, gid[12], gid[13], gid[14], gid[15]]);
        }
        let to = self.route(card, path).ok_or(Errno::TIMED_OUT)?;
        let guid = self.cards[to.card].config.guid.to_be_bytes();
        Ok([0x02, 0, to.port, guid[5], guid[6], guid[7]])
    }

    pub fn set_port_active(&mut self, card: usize, port: u8, active: bool) -> Result<(), Errno> {
        if std::mem::replace(&mut self.cards[card].port_mut(port)?.active, active) != active {
            let kind = if active { AsyncKind::PortActive } else { AsyncKind::PortError };
            self.broadcast(card, kind, port);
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
        gids.resize(gids.len().max(usize::from(index) + 1), None);
        gids[usize::from(index)] = gid;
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
        let Card { pds, mrs, cqs, srqs, qps, .. } = &self.cards[card];
        Objects {
            contexts: processes().count(),
            pages: self.uars.iter().filter(|(_, uar)| uar.owner.card == card).count(),
            domains: pds.len(),
            regions: mrs.len(),
            completion_queues: cqs.len(),
            shared_receive_queues: srqs.len(),
            queue_pairs: qps.len(),
            locked_bytes: processes().map(|(_, process)| process.locked).sum(),
        }
    }
}
