//! A queue of small keys, each of which is on it at most once.

use super::Wakers;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

/// The end of the queue. It is never a key.
const END: u32 = u32::MAX;

/// The members of one owner that have something for it, oldest first. Only adding a key allocates.
pub(crate) struct ReadyList {
    /// By key. The queue runs through them.
    nodes: RefCell<Vec<Node>>,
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

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mark {
    Idle,
    Ready,
    /// Still in the queue, where it is skipped, since taking it out would mean a search.
    Withdrawn,
}

impl Default for ReadyList {
    fn default() -> Self {
        let (nodes, len, free, wakers) = Default::default();
        Self { nodes, first: END.into(), last: END.into(), len, free, wakers }
    }
}

impl ReadyList {
    /// A key that is not in use. Keys count from 0, and are reused.
    pub fn add_key(&self) -> u32 {
        self.free.borrow_mut().pop().unwrap_or_else(|| {
            let mut nodes = self.nodes.borrow_mut();
            nodes.push(Node { next: END, mark: Mark::Idle });
            nodes.len() as u32 - 1
        })
    }

    pub fn remove_key(&self, key: u32) {
        self.withdraw(key);
        self.free.borrow_mut().push(key);
    }

    /// Puts a key at the back, unless it is in the queue already.
    #[inline(always)]
    pub fn mark(&self, key: u32) {
        let nodes = &mut *self.nodes.borrow_mut();
        let Some(node) = nodes.get_mut(key as usize) else { return };
        match core::mem::replace(&mut node.mark, Mark::Ready) {
            Mark::Ready => return,
            Mark::Withdrawn => {}
            Mark::Idle => match nodes.get_mut(self.last.replace(key) as usize) {
                Some(last) => last.next = key,
                None => self.first.set(key),
            },
        }
        self.len.set(self.len.get() + 1);
    }

    #[inline(always)]
    pub fn withdraw(&self, key: u32) {
        if let Some(Node { mark: mark @ Mark::Ready, .. }) =
            self.nodes.borrow_mut().get_mut(key as usize)
        {
            *mark = Mark::Withdrawn;
            self.len.set(self.len.get() - 1);
        }
    }

    /// Takes the key that has been ready longest.
    #[inline(always)]
    pub fn pop(&self) -> Option<u32> {
        let nodes = &mut *self.nodes.borrow_mut();
        loop {
            let key = self.first.get();
            if self.unlink(nodes.get_mut(key as usize)?) == Mark::Ready {
                self.len.set(self.len.get() - 1);
                return Some(key);
            }
        }
    }

    /// The key that [`pop`](Self::pop) would take.
    #[inline]
    pub fn front(&self) -> Option<u32> {
        let nodes = &mut *self.nodes.borrow_mut();
        loop {
            let key = self.first.get();
            match nodes.get_mut(key as usize)? {
                Node { mark: Mark::Ready, .. } => return Some(key),
                withdrawn => self.unlink(withdrawn),
            };
        }
    }

    /// Takes the first node out of the queue, and gives the mark that it had.
    #[inline(always)]
    fn unlink(&self, first: &mut Node) -> Mark {
        let Node { next, mark } = core::mem::replace(first, Node { next: END, mark: Mark::Idle });
        self.first.set(next);
        if next == END {
            self.last.set(END);
        }
        mark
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
            let node = *self.nodes.borrow().get(next as usize)?;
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
