//! The account of one direction of a connection.

use std::cell::{Cell, RefCell};

/// Messages, calls or versions, numbered from zero.
#[derive(Default)]
pub struct Flow {
    /// The length of each that the sender has been given.
    lengths: RefCell<Vec<usize>>,
    is_new: Cell<bool>,
    pub sent: Count,
    /// Calls that have reached the server's application.
    pub served: Count,
    /// Messages received, calls answered or versions seen.
    pub done: Count,
}

impl Flow {
    pub fn give(&self, count: usize, len: usize) {
        self.lengths.borrow_mut().extend((0..count).map(|_| len));
        self.is_new.set(true);
    }

    pub fn given(&self) -> u64 {
        self.lengths.borrow().len() as u64
    }

    pub fn len_of(&self, number: u64) -> usize {
        self.lengths.borrow()[number as usize]
    }

    /// The number of the next one to send.
    pub fn unsent(&self) -> Option<u64> {
        Some(self.sent.get()).filter(|&sent| sent < self.given())
    }

    /// Whether the sender has been given more since it last asked.
    pub fn take_news(&self) -> bool {
        self.is_new.take()
    }
}

#[derive(Default)]
pub struct Count(Cell<u64>);

impl Count {
    pub fn get(&self) -> u64 {
        self.0.get()
    }

    pub fn add(&self) {
        self.0.set(self.get() + 1);
    }

    /// Counts `number`, which has to be the next.
    #[track_caller]
    pub fn add_in_order(&self, number: u64) {
        assert_eq!(number, self.get(), "one was lost, repeated or overtaken");
        self.add();
    }
}
