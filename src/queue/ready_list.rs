//! A queue of small keys, each of which is on it at most once.

use super::Wakers;
use alloc::collections::VecDeque;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::RefCell;

/// The members of one owner that have something for it, oldest first. Only adding a key allocates.
#[derive(Default)]
pub(crate) struct ReadyList {
    keys: RefCell<Keys>,
    /// The futures that wait for any of its members.
    pub wakers: Wakers,
}

#[derive(Default)]
struct Keys {
    order: VecDeque<u32>,
    marks: Vec<Mark>,
    /// How many are `Ready`.
    ready: usize,
    free: Vec<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mark {
    Idle,
    Ready,
    /// Still in `order`, where it is skipped, since taking it out would mean a search.
    Withdrawn,
}

impl ReadyList {
    /// A key that is not in use. Keys count from 0, and are reused.
    pub fn add_key(&self) -> u32 {
        let keys = &mut *self.keys.borrow_mut();
        keys.free.pop().unwrap_or_else(|| {
            keys.marks.push(Mark::Idle);
            keys.order.reserve(keys.marks.len() - keys.order.len());
            keys.marks.len() as u32 - 1
        })
    }

    pub fn remove_key(&self, key: u32) {
        self.withdraw(key);
        self.keys.borrow_mut().free.push(key);
    }

    /// Puts a key at the back, unless it is there already.
    #[inline]
    pub fn mark(&self, key: u32) {
        let keys = &mut *self.keys.borrow_mut();
        let Some(mark) = keys.marks.get_mut(key as usize) else { return };
        match core::mem::replace(mark, Mark::Ready) {
            Mark::Ready => return,
            Mark::Idle => keys.order.push_back(key),
            Mark::Withdrawn => {}
        }
        keys.ready += 1;
    }

    #[inline]
    pub fn withdraw(&self, key: u32) {
        let keys = &mut *self.keys.borrow_mut();
        if let Some(mark @ Mark::Ready) = keys.marks.get_mut(key as usize) {
            *mark = Mark::Withdrawn;
            keys.ready -= 1;
        }
    }

    /// Takes the key that has been ready longest.
    #[inline]
    pub fn pop(&self) -> Option<u32> {
        let keys = &mut *self.keys.borrow_mut();
        while let Some(key) = keys.order.pop_front() {
            if core::mem::replace(keys.marks.get_mut(key as usize)?, Mark::Idle) == Mark::Ready {
                keys.ready -= 1;
                return Some(key);
            }
        }
        None
    }

    /// The key that [`pop`](Self::pop) would take.
    #[inline]
    pub fn front(&self) -> Option<u32> {
        let keys = &mut *self.keys.borrow_mut();
        loop {
            let key = *keys.order.front()?;
            match keys.marks.get_mut(key as usize)? {
                Mark::Ready => return Some(key),
                mark => *mark = Mark::Idle,
            }
            keys.order.pop_front();
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.keys.borrow().ready
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether `test` holds for any ready key. It is asked oldest first, and may use the list.
    #[inline]
    pub fn any(&self, mut test: impl FnMut(u32) -> bool) -> bool {
        let nth = |index: usize| {
            let keys = self.keys.borrow();
            let key = *keys.order.get(index)?;
            Some((key, keys.marks.get(key as usize) == Some(&Mark::Ready)))
        };
        (0..).map_while(nth).any(|(key, is_ready)| is_ready && test(key))
    }

    /// Visits up to `most` of the oldest keys, without changing the list. Some may not be ready.
    #[inline]
    pub fn peek(&self, most: usize, visit: impl FnMut(u32)) {
        self.keys.borrow().order.iter().copied().take(most).for_each(visit);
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
    fn each_marked_key_comes_out_once_and_nothing_allocates() {
        const KEYS: u32 = 9;
        let (list, mut random) = (ReadyList::default(), fastrand::Rng::with_seed(3));
        (0..KEYS).for_each(|key| assert_eq!(list.add_key(), key));
        let capacity = list.keys.borrow().order.capacity();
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
            assert_eq!(list.any(|ready| ready == key), model[key as usize]);
        }
        assert_eq!(list.keys.borrow().order.capacity(), capacity);
    }
}
