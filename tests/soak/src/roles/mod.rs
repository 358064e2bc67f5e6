//! What the ends of each kind of connection send, and how they check what they receive.

mod blocks;
mod fan_in;
mod mailbox;
mod rpc;
mod snapshot;
mod stream;

pub use blocks::{Account, Customer, Depot};
pub use fan_in::{Hub, Seat};
pub use mailbox::{Bytes, Exchange, Typed};
pub use rpc::{Answerer, CALLS, Caller};
pub use snapshot::{Reader, Writer, publisher};

use fastrand::Rng;

use crate::ledger::Side;

pub const LONGEST_RECORD: usize = 1000;

pub trait Role<'w> {
    /// Does a little of everything, and gives false once the connection has ended.
    fn poll(&mut self, side: &mut Side<'w>) -> bool;
}

/// The bytes that `message` stands for: mostly a short record's worth, and at most `longest`.
fn payload(noise: &[u8], mut message: Rng, longest: usize) -> &[u8] {
    let longest = match message.u32(..1024) {
        0 => longest,
        1..8 => LONGEST_RECORD,
        8..64 => 200,
        _ => 56,
    };
    &noise[message.usize(..noise.len() - longest)..][..message.usize(..=longest)]
}
