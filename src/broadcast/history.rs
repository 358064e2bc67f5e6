//! The latest messages, by their numbers.

use alloc::boxed::Box;
use alloc::vec;

use crate::Error;

/// The most bytes of messages in one.
const MAX_BYTES: usize = 1 << 34;

#[derive(Clone, Copy, Default)]
struct Entry {
    /// One more than the message's number, so that zero stands for none.
    mark: u64,
    len: u32,
    tag: u16,
}

/// A message takes the place of the one whose number is lower by the capacity.
pub(super) struct History {
    entries: Box<[Entry]>,
    bytes: Box<[u8]>,
    longest: usize,
}

impl History {
    pub fn new(capacity: usize, longest: usize) -> Result<Self, Error> {
        Error::check_range(
            "history",
            capacity,
            1..=MAX_BYTES / (longest + size_of::<Entry>()) / 2,
        )?;
        let capacity = capacity.next_power_of_two();
        Ok(Self {
            entries: vec![Entry::default(); capacity].into(),
            bytes: vec![0; capacity * longest].into(),
            longest,
        })
    }

    #[inline]
    pub fn capacity(&self) -> u64 {
        self.entries.len() as u64
    }

    #[inline(always)]
    fn index(&self, number: u64) -> usize {
        number as usize & self.entries.len().wrapping_sub(1)
    }

    /// A message that is too long is not kept.
    #[inline(always)]
    pub fn put(&mut self, number: u64, tag: u16, message: &[u8]) {
        let index = self.index(number);
        let place = self.bytes.get_mut(index * self.longest..(index + 1) * self.longest);
        if let (Some(entry), Some(place)) =
            (self.entries.get_mut(index), place.and_then(|it| it.get_mut(..message.len())))
        {
            *entry = Entry { mark: number.wrapping_add(1), len: message.len() as u32, tag };
            place.copy_from_slice(message);
        }
    }

    /// Its tag and its bytes.
    #[inline]
    pub fn get(&self, number: u64) -> Option<(u16, &[u8])> {
        let index = self.index(number);
        let entry =
            self.entries.get(index).filter(|entry| entry.mark.checked_sub(1) == Some(number))?;
        Some((entry.tag, self.bytes.get(index * self.longest..)?.get(..entry.len as usize)?))
    }
}
