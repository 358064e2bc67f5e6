//! What the queues of one worker share: a doorbell register, a channel, and a way to find each other.
#![allow(unsafe_code)]

use super::Core;
use super::cq::Cq;
use crate::device::Object;
use crate::provider::{BlueFlamePolicy, DirectQueuePair, Handle};
use crate::{DataPath, Device, Error};
use alloc::collections::VecDeque;
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use bluebell_mlx5::Register;
use core::cell::{OnceCell, Ref, RefCell};
use core::ffi::c_int;
use core::fmt;
use hashbrown::HashMap;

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

/// None of the `RefCell`s here is borrowed across a call to the program's own code.
pub(crate) struct Home {
    channel: Object,
    channel_descriptor: c_int,
    thread_domain: Option<Object>,
    /// The thread domain's register, once a queue pair has shown where it is.
    register: OnceCell<Rc<Register>>,
    queues: RefCell<HashMap<u32, Rc<Core>>>,
    cqs: RefCell<Vec<Weak<Cq>>>,
    /// Queue pairs with something to poll. It has room for all of them, so adding never allocates.
    ready: RefCell<VecDeque<u32>>,
}

impl Home {
    pub fn new(device: &Device) -> Result<Rc<Self>, Error> {
        let (channel, channel_descriptor) = device.provider().create_channel()?;
        let channel = Object::new(device, channel);
        let thread_domain =
            device.provider().create_thread_domain()?.map(|handle| Object::new(device, handle));
        let home = Rc::new(Self {
            channel,
            channel_descriptor,
            thread_domain,
            register: OnceCell::new(),
            queues: RefCell::default(),
            cqs: RefCell::default(),
            ready: RefCell::default(),
        });
        if home.thread_domain.is_some() && device.path() == DataPath::Direct {
            super::setup::probe_register(&home)?;
        }
        Ok(home)
    }

    #[inline]
    pub fn device(&self) -> &Device {
        self.channel.device()
    }

    pub fn channel(&self) -> Handle {
        self.channel.handle()
    }

    pub fn channel_descriptor(&self) -> c_int {
        self.channel_descriptor
    }

    pub(super) fn thread_domain(&self) -> Option<Handle> {
        self.thread_domain.as_ref().map(Object::handle)
    }

    /// The kind of doorbell, and why.
    pub fn doorbell(&self) -> (Doorbell, &'static str) {
        let policy = self.device().provider().description().blueflame;
        match (self.device().path(), self.register.get(), policy) {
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
                let second_half = self.device().take_second_half(base.addr().get());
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
        Rc::new(unsafe { Register::new(base, 0, false) })
    }

    pub(super) fn add_queue(&self, core: &Rc<Core>) {
        let mut queues = self.queues.borrow_mut();
        queues.insert(core.number, Rc::clone(core));
        let mut ready = self.ready.borrow_mut();
        let missing = queues.len() - ready.len();
        ready.reserve(missing);
    }

    pub(super) fn remove_queue(&self, core: &Core) {
        if core.listed.get() {
            self.ready.borrow_mut().retain(|&number| number != core.number);
        }
        self.queues.borrow_mut().remove(&core.number);
    }

    /// The queue pairs by number. None may be created or closed while this is held.
    #[inline]
    pub(super) fn queues(&self) -> Ref<'_, HashMap<u32, Rc<Core>>> {
        self.queues.borrow()
    }

    /// Calls `action` with the queue pair of this number, if the worker has it. `action` must not
    /// create or close one.
    #[inline]
    pub fn with_queue<T>(&self, number: u32, action: impl FnOnce(&Core) -> T) -> Option<T> {
        self.queues.borrow().get(&number).map(|core| action(core))
    }

    /// As `with_queue`, for each of them.
    pub fn for_each_queue(&self, mut action: impl FnMut(&Core)) {
        self.queues.borrow().values().for_each(|core| action(core));
    }

    pub(super) fn add_cq(&self, cq: &Rc<Cq>) {
        self.cqs.borrow_mut().push(Rc::downgrade(cq));
    }

    pub(super) fn remove_cq(&self, cq: &Cq) {
        self.cqs.borrow_mut().retain(|other| !core::ptr::eq(other.as_ptr(), cq));
    }

    /// Calls `action`, which must not create or drop one, with each completion queue.
    #[inline]
    pub fn for_each_cq(&self, mut action: impl FnMut(&Cq)) {
        self.cqs.borrow().iter().filter_map(Weak::upgrade).for_each(|cq| action(&cq));
    }

    #[inline]
    pub(super) fn list_as_ready(&self, number: u32) {
        self.ready.borrow_mut().push_back(number);
    }

    pub fn any_ready(&self) -> bool {
        !self.ready.borrow().is_empty()
    }

    /// The number and token of the queue pair that has been ready longest.
    #[inline]
    pub fn next_ready(&self) -> Option<(u32, u64)> {
        let number = self.ready.borrow_mut().pop_front()?;
        self.with_queue(number, |core| {
            core.listed.set(false);
            (number, core.token())
        })
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        // Before the thread domain is freed, after which another worker can be given its register.
        if let Some(register) = self.register.get().filter(|register| register.second_half_next()) {
            self.device().leave_on_second_half(register.base().addr().get());
        }
    }
}
