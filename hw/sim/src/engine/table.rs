//! Numbered objects.

use std::ops::{Index, IndexMut};

use slab::Slab;

use crate::{Errno, limits};

/// Objects numbered from `FIRST`. The number freed last is given out next, which is the worst
/// that a card can do to a driver with stale references.
pub struct Table<T, const FIRST: u32 = 0>(Slab<T>);

impl<T, const FIRST: u32> Default for Table<T, FIRST> {
    fn default() -> Self {
        Self(Slab::new())
    }
}

impl<T, const FIRST: u32> Table<T, FIRST> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Every number that may be in use.
    pub fn numbers(&self) -> std::ops::Range<u32> {
        FIRST..self.iter().next_back().map_or(FIRST, |(last, _)| last + 1)
    }

    pub fn check_room(&self) -> Result<(), Errno> {
        if self.len() < limits::OBJECTS as usize { Ok(()) } else { Err(Errno::NO_MEMORY) }
    }

    pub fn insert(&mut self, value: T) -> u32 {
        FIRST + self.0.insert(value) as u32
    }

    pub fn remove(&mut self, number: u32) -> Option<T> {
        self.0.try_remove(number.checked_sub(FIRST)? as usize)
    }

    pub fn get(&self, number: u32) -> Option<&T> {
        self.0.get(number.checked_sub(FIRST)? as usize)
    }

    pub fn get_mut(&mut self, number: u32) -> Option<&mut T> {
        self.0.get_mut(number.checked_sub(FIRST)? as usize)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (u32, &T)> {
        self.0.iter().map(|(key, value)| (FIRST + key as u32, value))
    }

    /// The numbers of the objects that `wanted` accepts.
    pub fn select(&self, wanted: impl Fn(&T) -> bool) -> Vec<u32> {
        self.iter().filter(|(_, value)| wanted(value)).map(|(number, _)| number).collect()
    }

    /// An object that a command names, if `owned` says that it is the caller's.
    pub fn named(&mut self, number: u32, owned: impl Fn(&T) -> bool) -> Result<&mut T, Errno> {
        self.get_mut(number).filter(|value| owned(value)).ok_or(Errno::INVALID)
    }
}

impl<T, const FIRST: u32> Index<u32> for Table<T, FIRST> {
    type Output = T;

    fn index(&self, number: u32) -> &T {
        self.get(number).expect("an object outlives those that refer to it")
    }
}

impl<T, const FIRST: u32> IndexMut<u32> for Table<T, FIRST> {
    fn index_mut(&mut self, number: u32) -> &mut T {
        self.get_mut(number).expect("an object outlives those that refer to it")
    }
}
