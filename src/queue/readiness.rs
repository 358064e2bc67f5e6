//! Readiness as state: who is told when an endpoint has something new.
//!
//! Marking runs none of the program's code, so it is safe anywhere. Tasks and wakers are only listed
//! here, and the worker runs them when nothing is borrowed.

use super::{Entry, ReadyList, Wakers};
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::task::Waker;

/// Enough for the wakers that one turn lists, so that it seldom has to grow.
const WOKEN: usize = 64;

/// One worker's lists.
pub(crate) struct ReadyLists {
    /// The endpoints that the program is to be told of by their tokens.
    pub events: ReadyList,
    /// By key in `events`.
    tokens: RefCell<Vec<u64>>,
    /// The library's own tasks that have work to do.
    pub due: Rc<ReadyList>,
    woken: RefCell<Vec<Waker>>,
    wakes: Cell<u32>,
    /// Whether a listener or dialer with no token has had news since the program last asked if it may sleep.
    pub has_unnamed_news: Cell<bool>,
}

impl ReadyLists {
    pub fn new() -> Self {
        Self {
            events: ReadyList::default(),
            tokens: RefCell::default(),
            due: Rc::default(),
            woken: Vec::with_capacity(WOKEN).into(),
            wakes: Cell::new(0),
            has_unnamed_news: Cell::new(false),
        }
    }

    /// The token of the endpoint that was announced first.
    #[inline]
    pub fn next_token(&self) -> Option<u64> {
        self.tokens.borrow().get(self.events.pop()? as usize).copied()
    }

    /// Marks an entry, and lists the futures that wait on its list.
    #[inline(always)]
    pub fn mark(&self, entry: &Entry) {
        entry.list.mark(entry.key);
        self.wake_later(&entry.list.wakers);
    }

    #[inline(always)]
    pub fn wake_later(&self, wakers: &Wakers) {
        #[cold]
        fn list(lists: &ReadyLists, wakers: &Wakers) {
            wakers.move_to(&mut lists.woken.borrow_mut());
        }

        if !wakers.is_empty() {
            list(self, wakers);
        }
    }

    pub fn wake_one_later(&self, waker: Waker) {
        self.woken.borrow_mut().push(waker);
    }

    #[inline(always)]
    pub fn has_woken(&self) -> bool {
        !self.woken.borrow().is_empty()
    }

    /// Wakes the futures that were listed. This runs the executor's code.
    #[inline]
    pub fn wake(&self) {
        let next = || self.woken.borrow_mut().pop();
        while let Some(waker) = next() {
            self.wakes.set(self.wakes.get().wrapping_add(1));
            waker.wake();
        }
    }

    /// How many futures have been woken. It wraps.
    pub fn wakes(&self) -> u32 {
        self.wakes.get()
    }
}

/// Who hears of one endpoint's news.
pub(crate) struct Readiness {
    lists: Rc<ReadyLists>,
    /// Its key among the worker's events.
    key: u32,
    token: Cell<Option<u64>>,
    /// The fan-in, RPC session or listener that drains it.
    owner: RefCell<Option<Entry>>,
    /// The key of a task that is also to run, such as one that carries on a close.
    task: Cell<Option<u32>>,
    pub wakers: Wakers,
}

impl Readiness {
    pub fn new(lists: &Rc<ReadyLists>, token: Option<u64>) -> Self {
        let key = lists.events.add_key();
        let mut tokens = lists.tokens.borrow_mut();
        let len = tokens.len().max(key as usize + 1);
        tokens.resize(len, 0);
        tokens[key as usize] = token.unwrap_or(0);
        let (owner, task, wakers) = Default::default();
        Self { lists: Rc::clone(lists), key, token: token.into(), owner, task, wakers }
    }

    pub fn token(&self) -> Option<u64> {
        self.token.get()
    }

    /// With `None` the program is never told.
    pub fn set_token(&self, token: Option<u64>) {
        self.token.set(token);
        match token {
            Some(token) => self.lists.tokens.borrow_mut()[self.key as usize] = token,
            None => self.withdraw_event(),
        }
    }

    pub fn set_owner(&self, owner: Option<Entry>) {
        self.owner.replace(owner);
    }

    pub fn is_owned_by(&self, list: &Rc<ReadyList>, key: u32) -> bool {
        let owner = self.owner.borrow();
        owner.as_ref().is_some_and(|owner| Rc::ptr_eq(&owner.list, list) && owner.key == key)
    }

    #[cfg(feature = "std")]
    pub fn has_task(&self) -> bool {
        self.task.get().is_some()
    }

    pub fn set_task(&self, key: Option<u32>) {
        self.task.set(key);
    }

    /// Tells its owner, its task and its futures, and the program by an event.
    #[inline(always)]
    pub fn announce(&self) {
        self.raise_event();
        self.mark();
    }

    /// Tells all but the program, which has just used the endpoint itself.
    #[inline(always)]
    pub fn mark(&self) {
        // An exclusive borrow is the cheaper.
        if let Some(owner) = &*self.owner.borrow_mut() {
            self.lists.mark(owner);
        }
        if let Some(task) = self.task.get() {
            self.lists.due.mark(task);
        }
        self.wake_later();
    }

    /// Tells only its futures.
    #[inline(always)]
    pub fn wake_later(&self) {
        self.lists.wake_later(&self.wakers);
    }

    /// Tells only the program.
    #[inline(always)]
    pub fn raise_event(&self) {
        if self.token.get().is_some() {
            self.lists.events.mark(self.key);
            self.lists.wake_later(&self.lists.events.wakers);
        }
    }

    /// Takes back an event that the program has not polled, since its owner is looking now.
    #[inline(always)]
    pub fn withdraw_event(&self) {
        self.lists.events.withdraw(self.key);
    }
}

impl Drop for Readiness {
    fn drop(&mut self) {
        self.lists.events.remove_key(self.key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_future_that_is_woken_is_counted() {
        let lists = ReadyLists::new();
        (0..2).for_each(|_| lists.wake_one_later(Waker::noop().clone()));
        assert_eq!(lists.wakes(), 0);
        lists.wake();
        assert_eq!(lists.wakes(), 2);
    }
}
