//! Transports: the ways in which the queues below are put together and offered to programs.

pub mod bulk;
mod loopback;
mod raw;
pub(crate) mod rc;
pub mod ud;

pub(crate) use loopback::Loopback;

use crate::{Clock, Device, Error, Worker};
use alloc::boxed::Box;

impl Device {
    /// Creates a worker that tells time by the system's monotonic clock.
    #[cfg(feature = "std")]
    pub fn worker(&self) -> Result<Worker, Error> {
        let system = || Box::new(crate::os::system_clock()) as _;
        self.new_worker(self.provider().clock().unwrap_or_else(system))
    }

    /// Creates a worker that tells time by `clock`.
    pub fn worker_with_clock(&self, clock: impl Clock) -> Result<Worker, Error> {
        self.new_worker(Box::new(clock))
    }

    /// It is made here, above its own layer, because only a queue pair can show where its doorbell
    /// register is.
    fn new_worker(&self, clock: Box<dyn Clock>) -> Result<Worker, Error> {
        let worker = Worker::new(self, clock)?;
        rc::probe_register(&worker)?;
        Ok(worker)
    }
}
