//! A queue of small keys, each of which is on it at most once.

use super::Wakers;
use crate::backend::CellVec;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

/// The end of the queue. It is never a key.
const END: u32 = u32::MAX;

/// The members of one owner that have something for it, oldest first. Only adding a key allocates.
pub(crate) struct ReadyList {
    /// By key. The queue runs through them.
    nodes: CellVec<Node>,
    first: Cell<u32>,
    last: Cell<u32>,
    /// How many keys are `Ready`.
    len: Cell<usize>,
    free: RefCell<Vec<u32>>,
    /// The futures that wait for any of its members.
    pub wakers: Wakers,
}

#[derive(Clone, Copy)]
struct Node {
    next: u32,
    mark: Mark,
}

impl Node {
    const IDLE: Self = Self { next: END, mark: Mark::Idle };
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
enum Mark {
    Idle,
    Ready,
    /// Still in the queue, where it is skipped, since taking it out would mean a search.
    Withdrawn,
}

impl Default for ReadyList {
    fn default() -> Self {
        let (len, free, wakers) = Default::default();
        Self { nodes: CellVec::new(), first: END.into(), last: END.into(), len, free, wakers }
    }
}

impl ReadyList {
    /// A key that is not in use. Keys count from 0, and are reused.
    pub fn add_key(&self) -> u32 {
        self.free.borrow_mut().pop().unwrap_or_else(|| self.nodes.push(Node::IDLE) as u32)
    }

    pub fn remove_key(&self, key: u32) {
        self.withdraw(key);
        self.free.borrow_mut().push(key);
    }

    /// Puts a key at the back, unless it is in the queue already.
    #[inline(always)]
    pub fn mark(&self, key: u32) {
        let Some(node) = self.node(key).filter(|node| node.mark != Mark::Ready) else { return };
        self.nodes.set(key as usize, Node { mark: Mark::Ready, ..node });
        if node.mark == Mark::Idle {
            let last = self.last.get();
            match self.node(last) {
                Some(node) => self.nodes.set(last as usize, Node { next: key, ..node }),
                None => self.first.set(key),
            }
            self.last.set(key);
        }
        self.len.set(self.len.get() + 1);
    }

    #[inline(always)]
    pub fn withdraw(&self, key: u32) {
        if let Some(node @ Node { mark: Mark::Ready, .. }) = self.node(key) {
            self.nodes.set(key as usize, Node { mark: Mark::Withdrawn, ..node });
            self.len.set(self.len.get() - 1);
        }
    }

    /// Takes the key that has been ready longest.
    #[inline(always)]
    pub fn pop(&self) -> Option<u32> {
        loop {
            if let (key, Mark::Ready) = self.unlink_first()? {
                self.len.set(self.len.get() - 1);
                return Some(key);
            }
        }
    }

    /// The key that [`pop`](Self::pop) would take.
    #[inline]
    pub fn front(&self) -> Option<u32> {
        while self.node(self.first.get())?.mark != Mark::Ready {
            self.unlink_first();
        }
        Some(self.first.get())
    }

    #[inline(always)]
    fn node(&self, key: u32) -> Option<Node> {
        self.nodes.get(key as usize)
    }

    /// Takes the first key out of the queue, and gives it with the mark that it had.
    #[inline(always)]
    fn unlink_first(&self) -> Option<(u32, Mark)> {
        let key = self.first.get();
        let Node { next, mark } = self.node(key)?;
        self.nodes.set(key as usize, Node::IDLE);
        self.first.set(next);
        if next == END {
            self.last.set(END);
        }
        Some((key, mark))
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len.get()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The ready keys, oldest first. None may be taken out meanwhile.
    #[inline]
    pub fn keys(&self) -> impl Iterator<Item = u32> {
        let mut next = self.first.get();
        let step = move || {
            let node = self.node(next)?;
            Some((core::mem::replace(&mut next, node.next), node.mark))
        };
        core::iter::from_fn(step).filter_map(|(key, mark)| (mark == Mark::Ready).then_some(key))
    }
}

/// One member's place on a list.
#[derive(Clone)]
pub(crate) struct Entry {
    pub list: Rc<ReadyList>,
    pub key: u32,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_marked_key_comes_out_once() {
        const KEYS: u32 = 9;
        let (list, mut random) = (ReadyList::default(), fastrand::Rng::with_seed(3));
        (0..KEYS).for_each(|key| assert_eq!(list.add_key(), key));
        let mut model = [false; KEYS as usize];
        for _ in 0..10_000 {
            let key = random.u32(..KEYS);
            match random.u8(..5) {
                0 | 1 => {
                    list.mark(key);
                    model[key as usize] = true;
                }
                2 => {
                    list.remove_key(key);
                    assert_eq!(list.add_key(), key);
                    model[key as usize] = false;
                }
                _ => match list.front().inspect(|&front| assert_eq!(list.pop(), Some(front))) {
                    Some(key) => assert!(core::mem::take(&mut model[key as usize])),
                    None => assert!(!model.contains(&true)),
                },
            }
            assert_eq!(list.len(), model.iter().filter(|&&is_ready| is_ready).count());
            assert_eq!(list.keys().any(|ready| ready == key), model[key as usize]);
        }
    }
}
