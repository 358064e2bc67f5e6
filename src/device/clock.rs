//! A device's own clock.

use crate::provider::Counter;
use crate::{Device, Error, Timestamp};
use bluebell_mlx5::clock::ClockInfo;
use core::time::Duration;

/// How often to read the kernel's page while it is being rewritten, which takes a few stores.
const TRIES: usize = 1000;

/// The clock with which a device stamps completions. None of its methods enters the kernel on a ConnectX.
///
/// ```
/// use bluebell::{QueueOptions, op};
///
/// # let device = bluebell::sim::Simulator::new().device()?;
/// # let (worker, domain) = (device.worker()?, device.domain()?);
/// let clock = device.clock()?;
/// let mut queue = worker.queue_pair(&domain, &QueueOptions::new().timestamps(true))?;
/// queue.connect(&queue.address())?;
///
/// let posted = clock.now()?;
/// queue.flush(1)?;
/// # worker.wait(std::time::Duration::from_secs(60));
/// # let completion = queue.poll_send().ok_or("no completion")?;
/// if let Some(acknowledged) = completion.timestamp() {
///     println!("a round trip of {:?}", clock.between(posted, acknowledged));
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct DeviceClock {
    device: Device,
    counter: Counter,
    /// The kernel's page as it first was, if it keeps one.
    first: Option<ClockInfo>,
}

impl Device {
    /// Its clock, or [`Error::NoTimestamps`].
    pub fn clock(&self) -> Result<DeviceClock, Error> {
        let counter = self.provider().description().counter;
        let counter =
            counter.ok_or_else(|| Error::NoTimestamps { device: self.info().name.clone() })?;
        Ok(DeviceClock { device: self.clone(), counter, first: self.clock_info() })
    }

    fn clock_info(&self) -> Option<ClockInfo> {
        (0..TRIES).find_map(|_| self.provider().clock_info())
    }
}

impl DeviceClock {
    /// The counter now. On a card that is a read over PCIe, which takes about as long as a post does to
    /// get there and back.
    pub fn now(&self) -> Result<Timestamp, Error> {
        self.device.provider().read_counter().map(Timestamp::from_cycles)
    }

    /// The counter's cycles in a millisecond.
    pub fn khz(&self) -> u64 {
        self.counter.khz.get()
    }

    /// The time of `timestamp`, in nanoseconds.
    ///
    /// On an mlx5 that is its PTP clock, which starts at the host's time of day and drifts unless something
    /// such as `ptp4l` steers it. The kernel keeps 41 bits of the counter, so convert a timestamp within
    /// 15 minutes. On other devices it is the time since the counter was zero.
    pub fn nanos(&self, timestamp: Timestamp) -> u64 {
        match self.first.map(|first| self.device.clock_info().unwrap_or(first)) {
            Some(info) => info.nanos_at(timestamp.cycles()),
            None => self.nanos_in(timestamp.cycles()),
        }
    }

    /// The time from one timestamp of this device to another, or zero if `later` is not.
    pub fn between(&self, earlier: Timestamp, later: Timestamp) -> Duration {
        let cycles = later.cycles().wrapping_sub(earlier.cycles()) & self.counter.mask;
        Duration::from_nanos(if cycles > self.counter.mask / 2 { 0 } else { self.nanos_in(cycles) })
    }

    fn nanos_in(&self, cycles: u64) -> u64 {
        (u128::from(cycles) * 1_000_000 / u128::from(self.khz())) as u64
    }
}
