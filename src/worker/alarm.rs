//! A token's way to be named by its worker without a queue pair, which listeners and dialers need.

use super::{Task, Timer};
use crate::{Error, Event, Instant, Worker};
use alloc::rc::Rc;
use core::ffi::c_int;

/// Raises [`Event::Ready`] at a deadline, and whenever a watched socket has input.
pub(crate) struct Alarm<'w>(Timer<'w>);

struct Token(Option<u64>);

impl Task for Token {
    fn run(&self, worker: &Worker, _: Instant) -> Option<Instant> {
        self.input(worker);
        None
    }

    fn input(&self, worker: &Worker) {
        if let Some(token) = self.0 {
            worker.raise(Event::Ready(token));
        }
    }
}

impl<'w> Alarm<'w> {
    /// Without a token it only ends the worker's sleep.
    pub(crate) fn new(worker: &'w Worker, token: Option<u64>) -> Self {
        Self(Timer::new(worker, Rc::new(Token(token))))
    }

    pub(crate) fn set(&self, deadline: Option<Instant>) {
        self.0.set(deadline);
    }

    /// Watches a socket until it is closed.
    pub(crate) fn watch(&self, socket: c_int) -> Result<(), Error> {
        self.0.worker.sleep.epoll.add_edges(socket, self.0.slot as u64)
    }
}
