//! Devices and workers, and what ties every other handle to its worker's thread.

use std::ffi::{CString, c_char, c_int, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr;
use std::rc::Rc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bluebell::{DataPath, Device, Event, Instant, Worker};

use crate::arguments::{self, create, deadline, need, text};
use crate::options::{bluebell_worker_options, unless_forever};
use crate::status::bluebell_status::{self, *};
use crate::status::{Outcome, fail, guard};

/// Something that has `token` may have news.
pub const BLUEBELL_EVENT_READY: u32 = 1;
/// `port` has come up.
pub const BLUEBELL_EVENT_PORT_ACTIVE: u32 = 2;
/// `port` has gone down.
pub const BLUEBELL_EVENT_PORT_DOWN: u32 = 3;
/// The addresses of `port` have changed.
pub const BLUEBELL_EVENT_ADDRESS_CHANGED: u32 = 4;
/// The device has failed, and every connection with it.
pub const BLUEBELL_EVENT_DEVICE_FAILED: u32 = 5;

/// What a worker reports.
#[derive(Debug)]
#[repr(C)]
pub struct bluebell_event {
    /// One of `BLUEBELL_EVENT_*`. Pass over any other.
    pub kind: u32,
    /// The port that it is about.
    pub port: u32,
    /// The token that it names.
    pub token: u64,
}

/// An RDMA device. Any thread may use it.
pub struct bluebell_device {
    pub(crate) device: Device,
    name: CString,
}

/// One thread's share of a device.
pub struct bluebell_worker(pub(crate) Held<()>);

/// A worker, which lives until the last thing that was made on it is gone.
pub(crate) struct SharedWorker {
    thread: AtomicUsize,
    worker: Worker,
}

/// What a handle holds. `value` borrows the worker of `shared`, and says that this is for ever.
pub(crate) struct Held<T> {
    /// First, so that it is dropped before the worker.
    value: T,
    shared: Rc<SharedWorker>,
}

/// The thread pointer, which the ELF ABI keeps in a register. `pthread_self` would cost a call.
#[inline(always)]
fn this_thread() -> usize {
    let pointer;
    // SAFETY: each reads only what the C library has set up for every thread, and never changes.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(pure, nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(pure, nomem, nostack, preserves_flags));
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        {
            pointer = libc::pthread_self() as usize;
        }
    }
    pointer
}

impl<T> Held<T> {
    #[inline(always)]
    fn check_thread(&self) -> Outcome {
        if self.shared.thread.load(Relaxed) != this_thread() {
            return Err(fail(
                BLUEBELL_WRONG_THREAD,
                "the handle's worker is another thread's; see `bluebell_worker_adopt`",
            ));
        }
        Ok(())
    }

    #[inline(always)]
    pub fn get(&mut self) -> Outcome<&mut T> {
        self.check_thread().map(|()| &mut self.value)
    }

    /// As `get`, without the message.
    #[inline(always)]
    pub fn try_get(&mut self) -> Option<&mut T> {
        (self.shared.thread.load(Relaxed) == this_thread()).then_some(&mut self.value)
    }

    /// For the thread that has just made it.
    pub fn peek(&self) -> &T {
        &self.value
    }

    pub fn worker(&self) -> Outcome<&Worker> {
        self.check_thread().map(|()| &self.shared.worker)
    }

    /// Holds what `make` makes on the same worker. It must leave the borrow nowhere but in its result.
    pub fn beside<U>(
        &mut self,
        make: impl FnOnce(&mut T, &'static Worker) -> Outcome<U>,
    ) -> Outcome<Held<U>> {
        // SAFETY: the worker does not move in its `Rc`, and each `Held` has a count of that until its value,
        // which is all that can borrow the worker, has been dropped.
        let worker = unsafe { &*ptr::from_ref(self.worker()?) };
        Ok(Held { value: make(&mut self.value, worker)?, shared: Rc::clone(&self.shared) })
    }

    /// Fails unless a value of `other`'s could be kept in this one.
    pub fn check_beside<U>(&self, other: &Held<U>) -> Outcome {
        self.check_thread()?;
        Rc::ptr_eq(&self.shared, &other.shared)
            .then_some(())
            .ok_or_else(|| crate::status::invalid("the two handles are of different workers"))
    }

    /// The value, for one that is [beside](Self::check_beside) this.
    pub fn into_value(self) -> T {
        self.value
    }
}

/// Frees a handle, unless this is the wrong thread to.
pub(crate) fn destroy<H, T>(
    handle: Option<Box<H>>,
    held: impl FnOnce(&H) -> &Held<T>,
) -> bluebell_status {
    let handle = ManuallyDrop::new(handle);
    guard(move || {
        handle.as_deref().map_or(Ok(()), |handle| held(handle).check_thread())?;
        drop(ManuallyDrop::into_inner(handle));
        Ok(())
    })
}

impl From<Device> for bluebell_device {
    fn from(device: Device) -> Self {
        Self { name: CString::new(&*device.info().name).unwrap_or_default(), device }
    }
}

/// Opens the device of this name, or the best one if that is null. The caller owns `*device`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_device_open(
    name: *const c_char,
    device: Option<&mut MaybeUninit<*mut bluebell_device>>,
) -> bluebell_status {
    let open = || {
        // SAFETY: the caller vouches for the text.
        let name = unsafe { text(name)? };
        Ok(name.into_iter().fold(Device::options(), |it, name| it.name(name)).open()?.into())
    };
    guard(|| create(device, open))
}

/// The device's name, or null for a null device. The device owns the text.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_device_name(device: Option<&bluebell_device>) -> *const c_char {
    device.map_or(ptr::null(), |device| device.name.as_ptr())
}

/// Whether it writes the card's queues itself, and does not go through verbs. It borrows the device.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_device_is_direct(device: Option<&bluebell_device>) -> bool {
    device.is_some_and(|device| device.device.path() == DataPath::Direct)
}

/// Takes the handle. The device stays open for all that was made from it.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_device_destroy(device: Option<Box<bluebell_device>>) -> bluebell_status {
    guard(|| {
        drop(device);
        Ok(())
    })
}

/// Makes a worker for this thread. The caller owns `*worker`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_worker_new(
    device: Option<&bluebell_device>,
    options: *const bluebell_worker_options,
    worker: Option<&mut MaybeUninit<*mut bluebell_worker>>,
) -> bluebell_status {
    let make = || {
        // SAFETY: the caller vouches for the options.
        let (device, options) = (&need(device)?.device, unsafe { arguments::options(options)? });
        let context = options.clock_context.expose_provenance();
        let worker = match options.clock {
            Some(clock) => device.worker_with_clock(move || {
                Instant::from_nanos(clock(ptr::with_exposed_provenance_mut::<c_void>(context)))
            })?,
            None => device.worker()?,
        };
        if options.check_interval_ns != 0 {
            worker.set_check_interval(unless_forever(options.check_interval_ns));
        }
        Ok(bluebell_worker(Held {
            value: (),
            shared: Rc::new(SharedWorker { thread: this_thread().into(), worker }),
        }))
    };
    guard(|| create(worker, make))
}

/// Makes a worker, and all that was made on it, this thread's. Its last thread must have finished with them,
/// in a way that orders memory, such as a mutex or `pthread_create`. It borrows the worker.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_worker_adopt(worker: Option<&mut bluebell_worker>) -> bluebell_status {
    guard(|| need(worker).map(|worker| worker.0.shared.thread.store(this_thread(), Relaxed)))
}

/// Advances all that was made on it, and gives its next event. It borrows the worker.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_worker_poll(
    worker: Option<&mut bluebell_worker>,
    timeout_ns: u64,
    event: Option<&mut MaybeUninit<bluebell_event>>,
) -> bluebell_status {
    guard(|| {
        let (worker, event) = (need(worker)?.0.worker()?, need(event)?);
        let (kind, port, token) =
            match if timeout_ns == 0 { worker.poll() } else { worker.wait(deadline(timeout_ns)) } {
                None => return Err(BLUEBELL_AGAIN),
                Some(Event::Ready(token)) => (BLUEBELL_EVENT_READY, 0, token),
                Some(Event::PortActive { port }) => (BLUEBELL_EVENT_PORT_ACTIVE, port, 0),
                Some(Event::PortDown { port }) => (BLUEBELL_EVENT_PORT_DOWN, port, 0),
                Some(Event::AddressChanged { port }) => (BLUEBELL_EVENT_ADDRESS_CHANGED, port, 0),
                Some(Event::DeviceFailed) => (BLUEBELL_EVENT_DEVICE_FAILED, 0, 0),
                Some(_) => (0, 0, 0),
            };
        event.write(bluebell_event { kind, port: port.into(), token });
        Ok(())
    })
}

/// Gives the descriptor that turns readable when an armed worker has work. The worker owns it.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_worker_descriptor(
    worker: Option<&mut bluebell_worker>,
    descriptor: Option<&mut MaybeUninit<c_int>>,
) -> bluebell_status {
    guard(|| {
        need(descriptor)?.write(need(worker)?.0.worker()?.descriptor());
        Ok(())
    })
}

/// After `BLUEBELL_OK` the thread may sleep on the descriptor. After `BLUEBELL_AGAIN`, poll first. Only
/// endpoints with `BLUEBELL_ARRIVAL_IMMEDIATE` wake it. It borrows the worker.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_worker_arm(worker: Option<&mut bluebell_worker>) -> bluebell_status {
    guard(|| need(worker)?.0.worker()?.arm()?.then_some(()).ok_or(BLUEBELL_AGAIN))
}

/// Takes the handle. The worker lives on until all that was made on it has been destroyed too.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_worker_destroy(worker: Option<Box<bluebell_worker>>) -> bluebell_status {
    destroy(worker, |worker| &worker.0)
}
