//! The 32-byte message of the mailbox and RPC rows.

use std::hint::black_box;

bluebell::layout! {
    pub struct Message {
        pub number: u64,
        pub rest: [u64; 3],
    }
}

impl Message {
    pub fn numbered(number: u64) -> Self {
        Self { number, rest: [1, 2, 3] }
    }

    /// Sends this message, which the compiler must read from memory, and then makes it the next.
    #[inline(always)]
    pub fn send_by<T>(&mut self, send: impl FnOnce(&Self) -> T) -> T {
        let sent = send(black_box(self));
        self.number += 1;
        sent
    }

    /// Stores a received message, so that the compiler cannot leave any of it unread.
    #[inline(always)]
    pub fn keep(&mut self, received: Self) {
        *self = received;
        black_box(self);
    }
}
