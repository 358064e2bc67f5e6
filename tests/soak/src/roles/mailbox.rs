//! Both ends of a mailbox send, singly and in batches, and expect exactly the next message.

use std::array;
use std::ops::DerefMut;
use std::sync::atomic::Ordering::Relaxed;

use bluebell::connect::{Disconnected, Endpoint};
use bluebell::mailbox::{Arrival, Mailbox, MailboxError, MailboxStats, Records};
use fastrand::Rng;

use super::{LONGEST_RECORD, Role, payload};
use crate::ledger::{Plan, SLOTS, Side};

const LONGEST_BATCH: usize = 48;

pub type Words = [u64; 4];
pub type Typed<'w> = Exchange<Mailbox<'w, Words>>;
pub type Bytes<'w> = Exchange<Records<'w>>;

pub trait Carrier<'w> {
    /// Sends up to `count` of the next messages.
    fn send_next(&mut self, side: &Side<'w>, count: usize) -> Result<usize, MailboxError>;

    /// Whether the next message is the one expected, if it has come.
    fn check_next(&mut self, side: &Side<'w>) -> Result<Option<bool>, MailboxError>;

    fn describe(&self) -> (Arrival, MailboxStats);

    fn endpoint(&mut self) -> impl DerefMut<Target: Endpoint<'w>>;
}

fn words(mut message: Rng) -> Words {
    array::from_fn(|_| message.u64(..))
}

pub fn is_next(side: &Side, message: Words) -> bool {
    message == words(side.theirs(side.account.received))
}

fn batch<T: Copy + Default>(
    side: &Side,
    count: usize,
    make: impl Fn(Rng) -> T,
) -> [T; LONGEST_BATCH] {
    let mut batch = [T::default(); LONGEST_BATCH];
    for (number, message) in (side.account.sent..).zip(&mut batch[..count]) {
        *message = make(side.ours(number));
    }
    batch
}

impl<'w> Carrier<'w> for Mailbox<'w, Words> {
    fn send_next(&mut self, side: &Side<'w>, count: usize) -> Result<usize, MailboxError> {
        match &batch(side, count, words)[..count] {
            [only] => self.try_send(only).map(|()| 1),
            messages => self.try_send_batch(messages),
        }
    }

    fn check_next(&mut self, side: &Side<'w>) -> Result<Option<bool>, MailboxError> {
        Ok(self.try_recv()?.map(|message| is_next(side, message)))
    }

    fn describe(&self) -> (Arrival, MailboxStats) {
        (self.arrival(), self.stats())
    }

    fn endpoint(&mut self) -> impl DerefMut<Target: Endpoint<'w>> {
        self
    }
}

impl<'w> Carrier<'w> for Records<'w> {
    fn send_next(&mut self, side: &Side<'w>, count: usize) -> Result<usize, MailboxError> {
        match &batch(side, count, |it| payload(&side.world.noise, it, LONGEST_RECORD))[..count] {
            [only] => self.try_send(only).map(|()| 1),
            records => self.try_send_batch(records),
        }
    }

    fn check_next(&mut self, side: &Side<'w>) -> Result<Option<bool>, MailboxError> {
        let next =
            || payload(&side.world.noise, side.theirs(side.account.received), LONGEST_RECORD);
        Ok(self.try_recv()?.map(|record| record == next()))
    }

    fn describe(&self) -> (Arrival, MailboxStats) {
        (self.arrival(), self.stats())
    }

    fn endpoint(&mut self) -> impl DerefMut<Target: Endpoint<'w>> {
        self
    }
}

pub struct Exchange<M>(M);

impl<'w, M: Carrier<'w>> Exchange<M> {
    pub fn new(mailbox: M) -> Self {
        Self(mailbox)
    }

    fn send(&mut self, side: &mut Side<'w>) {
        for _ in 0..side.random.usize(..4) {
            let count = if side.random.bool() { 1 } else { side.random.usize(2..=LONGEST_BATCH) };
            match self.0.send_next(side, count) {
                Ok(sent) => side.account.sent += sent as u64,
                // Receiving reports the end, after all that came before it.
                Err(MailboxError::Full | MailboxError::Disconnected(_)) => return,
                Err(error) => panic!("{side} could not send: {error}"),
            }
        }
    }

    fn receive(&mut self, side: &mut Side<'w>) -> Result<(), Disconnected> {
        for _ in 0..SLOTS {
            let number = side.account.received;
            match self.0.check_next(side) {
                Ok(None) => break,
                Ok(Some(true)) => side.account.received += 1,
                Ok(Some(false)) => panic!("{side}: message {number} is torn, lost or repeated"),
                Err(MailboxError::Disconnected(end)) => return Err(end),
                Err(error) => panic!("{side} could not receive message {number}: {error}"),
            }
        }
        Ok(())
    }

    fn exchange(&mut self, side: &mut Side<'w>) -> Result<bool, Disconnected> {
        match self.receive(side) {
            Err(Disconnected::Closed) => side.account.saw_close = true,
            outcome => outcome?,
        }
        match side.plan() {
            Plan::Abort => {
                self.0.endpoint().abort();
                return Ok(false);
            }
            Plan::GoOn if !side.account.saw_close => self.send(side),
            _ => return Ok(!(self.0.endpoint().poll_close()? && side.account.saw_close)),
        }
        Ok(true)
    }
}

impl<'w, M: Carrier<'w>> Role<'w> for Exchange<M> {
    fn poll(&mut self, side: &mut Side<'w>) -> bool {
        let (totals, received) = (&side.world.totals, side.account.received);
        let (arrival, before) = self.0.describe();
        let goes_on = self.exchange(side).map_err(|end| side.excuse(end)).unwrap_or(false);
        side.count(totals.mailbox_messages(arrival), side.account.received - received);
        let partial = self.0.describe().1.incomplete_polls - before.incomplete_polls;
        totals.partial_messages.fetch_add(partial, Relaxed);
        goes_on
    }
}
