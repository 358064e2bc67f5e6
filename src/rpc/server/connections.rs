//! A server's connections, and whose turn it is.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::Cell;
use core::task::Waker;

use crate::Deadline;
use crate::queue::{Entry, ReadyList, WaiterId, Wakers};
use crate::rpc::Client;
use crate::rpc::callee::Admission;
use crate::rpc::session::Session;
use crate::rpc::shared::{Commons, Membership, Shared};
use crate::rpc::transfer::Budget;
use crate::worker::{Attempt, Polled, Scope, Status, WorkerState, wait_on};

/// The most requests between two looks for connections that have become ready.
const LONGEST_ROUND: usize = 32;

/// How many connections an idle poll looks at for a farewell, which raises no completion. Without this
/// a peer's leaving would show only at its next keepalive.
const SWEEP: usize = 8;

#[derive(Default)]
pub(super) struct Connections<'w> {
    /// In the order in which they were added.
    clients: Vec<Client<'w>>,
    /// The same, by their keys in `ready`.
    by_key: Vec<Option<Client<'w>>>,
    /// Those that may have a request or have ended, in the order of their turns.
    ready: Rc<ReadyList>,
    /// The requests still to be taken before the workers look for more.
    round: Cell<usize>,
    /// The key at which the search for farewells goes on.
    swept: usize,
    commons: Rc<Commons>,
    /// Those that its connections are on, each once. Most often there is one.
    workers: Rc<[Rc<WorkerState>]>,
}

/// What a wait needs of [`Connections`], so that its attempts can change them.
pub(super) struct Waiter<'w> {
    workers: Rc<[Rc<WorkerState>]>,
    only: Option<Client<'w>>,
}

impl Waiter<'_> {
    pub fn wait<T>(self, deadline: Deadline, attempt: impl FnMut() -> Attempt<T>) -> Option<T> {
        let polled = self.only.as_ref().map_or(Polled::NOTHING, |only| only.session.polled());
        wait_on(
            &self.workers,
            Scope::Endpoints(polled),
            deadline.on(self.workers.first()?),
            attempt,
        )
    }
}

impl<'w> Connections<'w> {
    pub fn clients(&self) -> &[Client<'w>] {
        &self.clients
    }

    pub fn workers(&self) -> &[Rc<WorkerState>] {
        &self.workers
    }

    pub fn wakers(&self) -> &Wakers {
        &self.ready.wakers
    }

    pub fn budget(&self) -> &Budget {
        &self.commons.budget
    }

    pub fn any_ready(&self) -> bool {
        !self.ready.is_empty() || self.commons.can_grant()
    }

    pub fn waiter(&self) -> Waiter<'w> {
        Waiter { workers: Rc::clone(&self.workers), only: self.only().cloned() }
    }

    /// A lone connection needs no list, and is simply polled.
    #[inline(always)]
    pub fn only(&self) -> Option<&Client<'w>> {
        if let [only] = self.clients.as_slice() { Some(only) } else { None }
    }

    #[inline]
    fn get(&self, key: u32) -> Option<&Client<'w>> {
        self.by_key.get(key as usize)?.as_ref()
    }

    pub fn add(&mut self, peer: Client<'w>) {
        let (key, worker) = (self.ready.add_key(), peer.session.worker());
        // Both lists give out their keys in the same order.
        self.commons.starved.add_key();
        self.budget().default_for(worker.device());
        if !self.workers.iter().any(|known| Rc::ptr_eq(known, worker)) {
            self.workers = self.workers.iter().chain([worker]).cloned().collect();
            self.commons.thread.set((self.workers.len() > 1).then(crate::os::thread_id));
        }
        self.by_key.resize(self.by_key.len().max(key as usize + 1), None);
        self.by_key[key as usize] = Some(peer.clone());
        self.clients.push(peer.clone());
        self.ready.mark(key);
        self.commons.any.set(true);
        let entry = Entry { list: Rc::clone(&self.ready), key };
        peer.session.set_server(Some(Membership { entry, commons: Rc::clone(&self.commons) }));
    }

    #[cold]
    fn remove(&mut self, key: u32) {
        let Some(peer) = self.by_key.get_mut(key as usize).and_then(Option::take) else { return };
        self.clients.retain(|other| !other.session.is(&peer.session));
        self.ready.remove_key(key);
        self.commons.starved.remove_key(key);
        self.budget().set_waiting(self.commons.starved.len());
        let worker = peer.session.worker();
        if !self.clients.iter().any(|other| Rc::ptr_eq(other.session.worker(), worker)) {
            let others = self.workers.iter().filter(|other| !Rc::ptr_eq(other, worker));
            self.workers = others.cloned().collect();
        }
        peer.session.leave_server();
    }

    /// The connection whose turn it is.
    #[inline(always)]
    pub fn next_in_turn(&self) -> Option<&Client<'w>> {
        self.only().or_else(|| self.next_of_many())
    }

    /// The same, when there is not just one. If it has a request, [end its turn](Self::end_turn).
    #[inline(never)]
    pub fn next_of_many(&self) -> Option<&Client<'w>> {
        if self.round.get() == 0 {
            self.begin_round();
        }
        self.get(self.ready.front()?)
    }

    #[inline]
    fn begin_round(&self) {
        self.workers.iter().for_each(|worker| worker.find_messages());
        self.grant_room();
        self.round.set(self.ready.len().min(LONGEST_ROUND));
    }

    /// Gives a turn to the connection that has waited longest for room in the budget, if there is some.
    /// It is one in each round, since its reply may take all the room there is.
    #[inline]
    fn grant_room(&self) {
        let Commons { starved, budget, .. } = &*self.commons;
        if self.commons.can_grant()
            && let Some((key, peer)) = starved.pop().and_then(|key| Some((key, self.get(key)?)))
        {
            budget.set_waiting(starved.len());
            peer.session.borrow().callee.admission = Admission::Granted;
            self.ready.mark(key);
        }
    }

    /// Sends the connection whose turn it was to the back, or off the list if it has nothing more.
    #[inline(never)]
    pub fn end_turn(&self) {
        self.round.set(self.round.get().saturating_sub(1));
        let Some((key, peer)) = self.ready.pop().and_then(|key| Some((key, self.get(key)?))) else {
            return;
        };
        let session = peer.session.borrow();
        peer.session.withdraw_event(&session);
        if session.wire.channel.is_polled() || Shared::has_work_for_server(&session) {
            self.ready.mark(key);
        }
    }

    /// Gives each ready connection a turn until one has a request, and drops those that have ended.
    pub fn take_turns<T>(
        &mut self,
        mut take: impl FnMut(&mut Session) -> Option<T>,
    ) -> Option<(Client<'w>, T)> {
        if let Some(found) = self.give_turns(&mut take) {
            return Some(found);
        }
        // Those that were ready have nothing, so look for others. The polled ones have just been asked.
        let polled = self.ready.len();
        self.sweep();
        match self.only() {
            Some(only) => {
                self.grant_room();
                only.session.mark_for_server();
            }
            None => self.begin_round(),
        }
        let found = (self.ready.len() > polled).then(|| self.give_turns(&mut take)).flatten();
        if found.is_none() {
            self.round.set(0);
        }
        found
    }

    fn give_turns<T>(
        &mut self,
        take: &mut impl FnMut(&mut Session) -> Option<T>,
    ) -> Option<(Client<'w>, T)> {
        for _ in 0..self.ready.len() {
            let key = self.ready.front()?;
            let peer = self.get(key)?;
            let (found, has_ended) = peer
                .session
                .with_quietly(|session| (take(session), session.wire.failure.is_some()));
            let found = found.map(|found| (peer.clone(), found));
            self.end_turn();
            if found.is_some() {
                return found;
            }
            if has_ended {
                self.remove(key);
            }
        }
        None
    }

    fn sweep(&mut self) {
        for _ in 0..self.by_key.len().min(SWEEP) {
            self.swept = if self.swept + 1 < self.by_key.len() { self.swept + 1 } else { 0 };
            let key = self.swept as u32;
            if let Some(peer) = self.get(key)
                && peer.session.borrow().wire.channel.has_ended()
            {
                self.ready.mark(key);
            }
        }
    }

    /// Makes progress on every worker, for a poll that has found nothing.
    pub fn progress(&self) {
        match self.only() {
            Some(only) => only.session.progress(),
            None => self
                .workers
                .iter()
                .for_each(|worker| worker.progress(worker.now(), Polled::NOTHING)),
        }
    }

    fn has_work(&self, key: u32) -> bool {
        self.get(key).is_some_and(|peer| Shared::has_work_for_server(&peer.session.borrow()))
    }

    fn is_polled(&self, key: u32) -> bool {
        self.get(key).is_some_and(|peer| peer.session.is_polled())
    }

    pub fn status(&self) -> Status {
        // A mark that is left from a request already taken would cost a look at each wait.
        while let Some(key) =
            self.ready.front().filter(|&key| !self.has_work(key) && !self.is_polled(key))
        {
            self.ready.withdraw(key);
        }
        let has_work = self.commons.can_grant() || self.ready.keys().any(|key| self.has_work(key));
        Status::of(has_work, self.any_ready())
    }

    /// Whether a send that was answered "full" is worth trying again. It says so once.
    pub fn take_news_of_room(&self) -> bool {
        self.commons.room.take()
    }

    pub fn can_sleep(&self) -> bool {
        self.workers.iter().for_each(|worker| worker.find_messages());
        !self.commons.any.take() && self.status() == Status::Blocked
    }

    /// Has a task woken when a turn may find something.
    pub fn wake_later(&self, waker: &Waker) {
        if self.status() == Status::Blocked {
            self.ready.wakers.set(WaiterId::OWNER, waker);
        } else {
            waker.wake_by_ref();
        }
    }
}
