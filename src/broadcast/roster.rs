//! A table whose live entries lie side by side, so that publishing walks them without a lookup.

use alloc::boxed::Box;
use alloc::vec::Vec;

/// An index names an entry for as long as that is in the table, and is then reused.
pub(super) struct Roster<T> {
    /// The live ones come first.
    entries: Vec<Box<T>>,
    live: usize,
    /// The index of each entry, and then those that are vacant.
    indices: Vec<u32>,
    /// The inverse of `indices`.
    places: Vec<usize>,
}

impl<T> Roster<T> {
    pub const fn new() -> Self {
        Self { entries: Vec::new(), live: 0, indices: Vec::new(), places: Vec::new() }
    }

    /// Every index so far is below this.
    pub fn index_limit(&self) -> u32 {
        self.indices.len() as u32
    }

    /// Adds an entry that is not live. Nothing else allocates.
    pub fn insert(&mut self, make: impl FnOnce(u32) -> T) -> u32 {
        let place = self.entries.len();
        if place == self.indices.len() {
            self.indices.push(place as u32);
            self.places.push(place);
        }
        self.entries.push(Box::new(make(self.indices[place])));
        self.indices[place]
    }

    pub fn remove(&mut self, index: u32) -> Option<Box<T>> {
        self.set_live(index, false);
        self.swap(self.place(index)?, self.entries.len() - 1);
        self.entries.pop()
    }

    pub fn set_live(&mut self, index: u32, is_live: bool) {
        match self.place(index) {
            Some(place) if is_live && place >= self.live => {
                self.swap(place, self.live);
                self.live += 1;
            }
            Some(place) if !is_live && place < self.live => {
                self.live -= 1;
                self.swap(place, self.live);
            }
            _ => {}
        }
    }

    fn place(&self, index: u32) -> Option<usize> {
        self.places.get(index as usize).copied().filter(|&place| place < self.entries.len())
    }

    fn swap(&mut self, first: usize, second: usize) {
        self.entries.swap(first, second);
        self.indices.swap(first, second);
        for place in [first, second] {
            self.places[self.indices[place] as usize] = place;
        }
    }

    pub fn get(&self, index: u32) -> Option<&T> {
        Some(&self.entries[self.place(index)?])
    }

    pub fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        let place = self.place(index)?;
        Some(&mut self.entries[place])
    }

    /// Making one of these not live moves only those after it.
    #[inline(always)]
    pub fn live(&mut self) -> &mut [Box<T>] {
        self.entries.get_mut(..self.live).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use alloc::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_agrees_with_a_map_through_random_changes() {
        let (mut random, mut roster, mut model) =
            (fastrand::Rng::with_seed(1), Roster::new(), BTreeMap::new());
        for _ in 0..5000 {
            let (index, is_live) = (random.u32(..12), random.bool());
            match random.u8(..3) {
                0 if model.len() < 10 => {
                    assert_eq!(model.insert(roster.insert(|it| it), false), None)
                }
                1 => assert_eq!(roster.remove(index).is_some(), model.remove(&index).is_some()),
                _ => {
                    roster.set_live(index, is_live);
                    model.entry(index).and_modify(|it| *it = is_live);
                }
            }
            let mut live: Vec<u32> = roster.live().iter().map(|it| **it).collect();
            live.sort_unstable();
            assert!(model.iter().filter(|it| *it.1).map(|it| it.0).eq(&live));
            assert!((0..12).all(|it| roster.get(it) == model.get_key_value(&it).map(|it| it.0)));
            assert!(roster.index_limit() <= 10);
        }
    }
}
