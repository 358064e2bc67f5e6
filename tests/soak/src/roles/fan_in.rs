//! Mailboxes that are read only through their host's fan-in, whose seats change hands all the time.

use std::cell::{RefCell, RefMut};
use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::ops::DerefMut;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use bluebell::Worker;
use bluebell::connect::Endpoint;
use bluebell::mailbox::{Arrival, FanIn, Mailbox, MailboxError, MailboxStats, PeerId};

use super::mailbox::{Carrier, Words, is_next};
use crate::ledger::{SLOTS, Side};

pub struct Hub<'w> {
    members: FanIn<'w, Mailbox<'w, Words>>,
    unchecked: BTreeMap<PeerId, VecDeque<Result<Words, MailboxError>>>,
}

impl<'w> Hub<'w> {
    pub fn new(worker: &'w Worker) -> Self {
        Self { members: FanIn::new(worker), unchecked: BTreeMap::new() }
    }

    /// Takes no more than one poll of each seat checks, so that a kill finds nothing unchecked.
    pub fn gather(&mut self) {
        for _ in 0..SLOTS {
            let (peer, outcome) = match self.members.try_recv() {
                Ok(None) => return,
                Ok(Some((peer, message))) => (peer, Ok(message)),
                Err(end) => (end.peer, Err(end.error)),
            };
            self.unchecked.get_mut(&peer).expect("a removed member spoke").push_back(outcome);
        }
    }
}

pub struct Seat<'w> {
    hub: Rc<RefCell<Hub<'w>>>,
    peer: PeerId,
    /// Reaching for a member gives it a turn. Doing so only to answer lets a lost turn show.
    owes_answer: bool,
}

impl<'w> Seat<'w> {
    pub fn new(hub: Rc<RefCell<Hub<'w>>>, mailbox: Mailbox<'w, Words>) -> Self {
        let peer = hub.borrow_mut().members.insert(mailbox);
        hub.borrow_mut().unchecked.insert(peer, VecDeque::new());
        Self { hub, peer, owes_answer: false }
    }

    fn mailbox(&self) -> RefMut<'_, Mailbox<'w, Words>> {
        RefMut::map(self.hub.borrow_mut(), |hub| hub.members.get_mut(self.peer).unwrap())
    }
}

impl<'w> Carrier<'w> for Seat<'w> {
    fn send_next(&mut self, side: &Side<'w>, count: usize) -> Result<usize, MailboxError> {
        if mem::take(&mut self.owes_answer) { self.mailbox().send_next(side, count) } else { Ok(0) }
    }

    fn check_next(&mut self, side: &Side<'w>) -> Result<Option<bool>, MailboxError> {
        let next = self.hub.borrow_mut().unchecked.get_mut(&self.peer).unwrap().pop_front();
        let Some(message) = next.transpose()? else { return Ok(None) };
        self.owes_answer = true;
        side.world.totals.fanned_in.fetch_add(1, Relaxed);
        Ok(Some(is_next(side, message)))
    }

    fn describe(&self) -> (Arrival, MailboxStats) {
        self.hub.borrow().members.get(self.peer).unwrap().describe()
    }

    fn endpoint(&mut self) -> impl DerefMut<Target: Endpoint<'w>> {
        self.mailbox()
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let mut hub = self.hub.borrow_mut();
        hub.members.remove(self.peer).expect("a member lost its seat");
        hub.unchecked.remove(&self.peer);
    }
}
