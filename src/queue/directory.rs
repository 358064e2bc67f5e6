//! Finding a queue pair by the number in its CQE.

use super::WorkQueues;
use alloc::rc::Rc;
use alloc::vec::Vec;
use hashbrown::HashMap;

#[derive(Default)]
pub(super) struct Directory {
    all: HashMap<u32, Rc<WorkQueues>>,
    /// By their low bits, which spares most a hash: devices give out numbers in runs. Its length is a power of two.
    by_low_bits: Vec<Option<(u32, Rc<WorkQueues>)>>,
}

impl Directory {
    pub fn insert(&mut self, queues: &Rc<WorkQueues>) {
        self.all.insert(queues.number(), Rc::clone(queues));
        if self.by_low_bits.len() < 2 * self.all.len() {
            self.by_low_bits = alloc::vec![None; (2 * self.all.len()).next_power_of_two()];
            self.all.values().for_each(|queues| note(&mut self.by_low_bits, queues));
        }
        note(&mut self.by_low_bits, queues);
    }

    pub fn remove(&mut self, number: u32) {
        let index = index(&self.by_low_bits, number);
        self.by_low_bits.get_mut(index).and_then(|noted| noted.take_if(|(it, _)| *it == number));
        self.all.remove(&number);
    }

    #[inline(always)]
    pub fn get(&self, number: u32) -> Option<&Rc<WorkQueues>> {
        match self.by_low_bits.get(index(&self.by_low_bits, number)) {
            Some(Some((noted, queues))) if *noted == number => Some(queues),
            _ => self.get_by_hash(number),
        }
    }

    #[cold]
    #[inline(never)]
    fn get_by_hash(&self, number: u32) -> Option<&Rc<WorkQueues>> {
        self.all.get(&number)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Rc<WorkQueues>> {
        self.all.values()
    }
}

#[inline(always)]
fn index<T>(table: &[T], number: u32) -> usize {
    number as usize & table.len().wrapping_sub(1)
}

fn note(table: &mut [Option<(u32, Rc<WorkQueues>)>], queues: &Rc<WorkQueues>) {
    table[index(table, queues.number())] = Some((queues.number(), Rc::clone(queues)));
}
