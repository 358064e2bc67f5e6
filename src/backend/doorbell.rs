//! The doorbell register that a worker's queue pairs share.
#![allow(unsafe_code)]

use crate::device::Object;
use crate::provider::{BlueFlamePolicy, DirectQueuePair, Handle};
use crate::{DataPath, Device, Error};
use alloc::rc::Rc;
use bluebell_mlx5::Register;
use core::cell::OnceCell;
use core::fmt;

/// How a worker tells the device of a lone request. A batch always gets one plain doorbell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Doorbell {
    /// The WQE itself is written to the device, if it fits the register.
    BlueFlame,
    /// Eight bytes are written to the device, which then fetches the WQE.
    Plain,
    /// The verbs provider rings as it sees fit.
    Verbs,
}

impl fmt::Display for Doorbell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::BlueFlame => "BlueFlame",
            Self::Plain => "plain",
            Self::Verbs => "verbs",
        })
    }
}

/// A thread domain, which gives its queue pairs a register that no other thread rings.
pub(crate) struct Doorbells {
    device: Device,
    /// `None` if the device has no private register left.
    thread_domain: Option<Object>,
    /// The thread domain's register, once a queue pair has shown where it is.
    register: OnceCell<Rc<Register>>,
}

impl Doorbells {
    pub fn new(device: &Device) -> Result<Self, Error> {
        let thread_domain = device.provider().create_thread_domain()?;
        Ok(Self {
            device: device.clone(),
            thread_domain: thread_domain.map(|handle| Object::new(device, handle)),
            register: OnceCell::new(),
        })
    }

    pub(super) fn thread_domain(&self) -> Option<Handle> {
        self.thread_domain.as_ref().map(Object::handle)
    }

    /// Whether there is a private register whose place no queue pair has shown yet.
    pub fn needs_probe(&self) -> bool {
        self.thread_domain.is_some()
            && self.device.path() == DataPath::Direct
            && self.register.get().is_none()
    }

    /// The kind of doorbell, and why.
    pub fn kind(&self) -> (Doorbell, &'static str) {
        let policy = self.device.provider().description().blueflame;
        match (self.device.path(), self.register.get(), policy) {
            (DataPath::Verbs, ..) => (Doorbell::Verbs, "the device is on the verbs path"),
            (_, _, BlueFlamePolicy::Never) => (Doorbell::Plain, "MLX5_SHUT_UP_BF is set"),
            (_, None, _) => (Doorbell::Plain, "the device has no private doorbell register left"),
            (_, Some(register), _) if register.max_units() == 0 => {
                (Doorbell::Plain, "the register is not write-combining")
            }
            (_, _, BlueFlamePolicy::InlineOnly) => {
                (Doorbell::BlueFlame, "MLX5_POST_SEND_PREFER_BF=0 keeps it to inline data")
            }
            _ => (Doorbell::BlueFlame, "the worker has a write-combining register of its own"),
        }
    }

    /// The register through which a new queue pair rings.
    pub(super) fn register_for(&self, queue_pair: &DirectQueuePair) -> Rc<Register> {
        let DirectQueuePair { register: base, half_bytes, .. } = *queue_pair;
        if self.thread_domain.is_some() {
            let own = self.register.get_or_init(|| {
                let second_half = self.device.take_second_half(base.addr().get());
                // SAFETY: the register stays mapped while the device is open. It is the thread domain's,
                // whose queue pairs all ring through this one `Register` and never through libmlx5.
                Rc::new(unsafe { Register::new(base, half_bytes, second_half) })
            });
            if own.base() == base {
                return Rc::clone(own);
            }
        }
        // SAFETY: the register stays mapped while the device is open. Other threads may ring it
        // too, so it gets a size of zero: single stores, and no BlueFlame.
        Rc::new(unsafe {
            // Stores to a register that is not write-combining need no lock (`mlx5.c`, `need_uuar_lock`).
            if half_bytes == 0 { Register::new(base, 0, false) } else { Register::shared(base) }
        })
    }
}

impl Drop for Doorbells {
    fn drop(&mut self) {
        // Before the thread domain is freed, after which another worker can be given its register.
        if let Some(register) = self.register.get().filter(|register| register.second_half_next()) {
            self.device.leave_on_second_half(register.base().addr().get());
        }
    }
}
