//! Devices: finding one, opening it, and asking about it.

mod choose;
mod clock;
mod events;
mod host;
mod object;
mod options;
pub mod route;

pub use clock::DeviceClock;
pub(crate) use events::Subscription;
#[cfg(feature = "sim")]
pub(crate) use host::Host;
pub(crate) use object::Object;
pub use options::DeviceOptions;

use crate::provider::{Provider, rdma_core};
use crate::{DataPath, DeviceInfo, Error, GidEntry, PortInfo};
use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// An open RDMA device. Clones share it, and it closes when the last thing made from it is gone.
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    provider: Box<dyn Provider>,
    process: libc::pid_t,
    subscribers: spin::Mutex<events::Subscribers>,
    /// The private doorbell registers that their last worker left on the second half.
    on_second_half: spin::Mutex<Vec<usize>>,
    origin: spin::Once<Origin>,
    /// How many addresses have been given to device memory.
    device_addresses: AtomicU64,
}

/// How a device was chosen.
struct Origin {
    host: Arc<dyn host::Host>,
    /// What its queue pairs use where their own options are silent.
    route: route::RouteOptions,
}

impl Device {
    /// The names of the host's RDMA devices.
    pub fn list() -> Result<Vec<String>, Error> {
        rdma_core::list()
    }

    /// Opens the host's best device that can connect, on the fastest path that it has. The
    /// environment variable `BLUEBELL_DEVICE` overrides the choice, as `docs/hosts.md` describes.
    /// This never picks the in-process simulator.
    pub fn open_default() -> Result<Self, Error> {
        Self::options().open()
    }

    /// Chooses a device or a path.
    ///
    /// ```no_run
    /// use bluebell::{DataPath, Device};
    ///
    /// let device = Device::options().name("mlx5_1").path(DataPath::Direct).open()?;
    /// let second_rail = Device::options().peer([10, 2, 0, 7]).open()?;
    /// # Ok::<(), bluebell::Error>(())
    /// ```
    pub fn options() -> DeviceOptions {
        DeviceOptions::default()
    }

    pub(crate) fn from_provider(provider: Box<dyn Provider>) -> Self {
        Self(Arc::new(Shared {
            provider,
            process: crate::os::process_id(),
            subscribers: Default::default(),
            on_second_half: Default::default(),
            origin: spin::Once::new(),
            device_addresses: 0.into(),
        }))
    }

    /// The device's identity and limits.
    pub fn info(&self) -> &DeviceInfo {
        &self.provider().description().info
    }

    /// How work reaches this device.
    pub fn path(&self) -> DataPath {
        self.provider().description().path
    }

    /// Why it has that path, in words.
    pub fn path_reason(&self) -> &str {
        &self.provider().description().path_reason
    }

    /// A port's present state. Ports are numbered from 1.
    pub fn port(&self, port: u8) -> Result<PortInfo, Error> {
        self.check_port(port)?;
        self.provider().port(port)
    }

    /// The filled slots of a port's GID table, as they are now.
    pub fn gids(&self, port: u8) -> Result<Vec<GidEntry>, Error> {
        self.check_port(port)?;
        self.provider().gids(port)
    }

    fn check_port(&self, port: u8) -> Result<(), Error> {
        Error::check_range("port", port.into(), 1..=self.info().ports.into())
    }

    #[inline]
    pub(crate) fn provider(&self) -> &dyn Provider {
        &*self.0.provider
    }

    /// Random bytes, which on a stepped simulator follow from its seed.
    pub(crate) fn random<const N: usize>(&self) -> Result<[u8; N], Error> {
        let mut bytes = [0; N];
        self.provider().fill_random(&mut bytes)?;
        Ok(bytes)
    }

    /// The first of `len` addresses by which work names device memory. They are above every address of
    /// the process and never given out again, so a span that outlives its memory reaches nothing.
    pub(crate) fn addresses_for(&self, len: u64) -> Option<u64> {
        const FIRST: u64 = 1 << 61;
        /// The largest page of any device.
        const ALIGN: u64 = 2 << 20;
        let after = |used: u64| used.checked_add(len.checked_next_multiple_of(ALIGN)?);
        let take = |used| after(used).filter(|&used| used <= FIRST);
        self.0.device_addresses.fetch_update(Relaxed, Relaxed, take).ok().map(|used| FIRST + used)
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Whether this is a forked child, in which the device's objects are still the parent's.
    pub(crate) fn is_inherited(&self) -> bool {
        self.0.process != crate::os::process_id()
    }

    /// Whether the register's last owner would have written its second half next.
    pub(crate) fn take_second_half(&self, register: usize) -> bool {
        let mut registers = self.0.on_second_half.lock();
        let index = registers.iter().position(|&address| address == register);
        index.map(|index| registers.swap_remove(index)).is_some()
    }

    pub(crate) fn leave_on_second_half(&self, register: usize) {
        self.0.on_second_half.lock().push(register);
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if Arc::strong_count(&self.0) == 1 && self.is_inherited() {
            core::mem::forget(Arc::clone(&self.0));
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Device")
            .field("name", &self.info().name)
            .field("path", &self.path())
            .finish()
    }
}
