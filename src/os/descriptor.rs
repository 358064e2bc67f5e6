//! The kernel objects that a worker sleeps on: epoll, eventfd and timerfd.
#![allow(unsafe_code)]

use crate::Error;
use crate::os::errno;
use core::ffi::c_int;
use core::ptr;
use core::time::Duration;

/// A descriptor that is closed on drop.
#[derive(Debug)]
pub(super) struct Owned(c_int);

impl Owned {
    pub(super) fn raw(&self) -> c_int {
        self.0
    }

    pub(super) fn new(call: &'static str, result: c_int) -> Result<Self, Error> {
        if result < 0 { Err(Error::Call { call, errno: errno() }) } else { Ok(Self(result)) }
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the kernel gave this descriptor to `new`, and nothing else closes it.
        unsafe { libc::close(self.0) };
    }
}

/// Readable while any descriptor that was added to it is.
#[derive(Debug)]
pub(crate) struct Epoll(Owned);

impl Epoll {
    pub(crate) fn new() -> Result<Self, Error> {
        // SAFETY: the call takes no pointer.
        Owned::new("epoll_create1", unsafe { libc::epoll_create1(libc::EPOLL_CLOEXEC) }).map(Self)
    }

    pub(crate) fn raw(&self) -> c_int {
        self.0.0
    }

    /// Reports `key` for as long as the descriptor is readable.
    pub(crate) fn add(&self, descriptor: c_int, key: u64) -> Result<(), Error> {
        self.control(descriptor, libc::EPOLLIN, key)
    }

    /// Reports `key` once each time that input arrives. Closing the descriptor removes it.
    #[cfg(feature = "std")]
    pub(crate) fn add_edges(&self, descriptor: c_int, key: u64) -> Result<(), Error> {
        self.control(descriptor, libc::EPOLLIN | libc::EPOLLET, key)
    }

    fn control(&self, descriptor: c_int, events: c_int, key: u64) -> Result<(), Error> {
        let mut event = libc::epoll_event { events: events as u32, u64: key };
        // SAFETY: `event` is valid for the call, and the kernel keeps no pointer to it.
        match unsafe { libc::epoll_ctl(self.raw(), libc::EPOLL_CTL_ADD, descriptor, &mut event) } {
            0 => Ok(()),
            _ => Err(Error::Call { call: "epoll_ctl", errno: errno() }),
        }
    }

    /// Stops watching a descriptor, if it is watched.
    pub(crate) fn remove(&self, descriptor: c_int) {
        // SAFETY: the event may be null for this operation.
        unsafe { libc::epoll_ctl(self.raw(), libc::EPOLL_CTL_DEL, descriptor, ptr::null_mut()) };
    }

    /// Visits the key of each descriptor that is ready, and says whether it is in error or hung up.
    /// This does not wait.
    pub(crate) fn for_each_ready(&self, mut visit: impl FnMut(u64, bool)) {
        const BROKEN: u32 = (libc::EPOLLERR | libc::EPOLLHUP) as u32;
        const BATCH: usize = 32;
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; BATCH];
        // Whatever a flood leaves over keeps the descriptor readable.
        for _ in 0..BATCH {
            // SAFETY: the kernel writes at most `BATCH` events, which is the array's length.
            let count =
                unsafe { libc::epoll_wait(self.raw(), events.as_mut_ptr(), BATCH as c_int, 0) };
            let count = usize::try_from(count).unwrap_or(0);
            events
                .iter()
                .take(count)
                .for_each(|event| visit(event.u64, event.events & BROKEN != 0));
            if count < BATCH {
                break;
            }
        }
    }
}

/// Readable from `ring`, on any thread, until `silence`.
#[derive(Debug)]
pub(crate) struct Bell(Owned);

impl Bell {
    pub(crate) fn new() -> Result<Self, Error> {
        // SAFETY: the call takes no pointer.
        let result = unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) };
        Owned::new("eventfd", result).map(Self)
    }

    pub(crate) fn raw(&self) -> c_int {
        self.0.0
    }

    pub(crate) fn ring(&self) {
        // SAFETY: the call takes no pointer. It fails only when the bell is ringing already.
        unsafe { libc::eventfd_write(self.raw(), 1) };
    }

    pub(crate) fn silence(&self) {
        // SAFETY: the pointer is to a live `u64`. It fails only when the bell is silent already.
        unsafe { libc::eventfd_read(self.raw(), &mut 0) };
    }
}

/// Readable from when its time is up until it is set again.
#[derive(Debug)]
pub(crate) struct Countdown(Owned);

impl Countdown {
    pub(crate) fn new() -> Result<Self, Error> {
        let flags = libc::TFD_CLOEXEC | libc::TFD_NONBLOCK;
        // SAFETY: the call takes no pointer.
        let result = unsafe { libc::timerfd_create(libc::CLOCK_MONOTONIC, flags) };
        Owned::new("timerfd_create", result).map(Self)
    }

    pub(crate) fn raw(&self) -> c_int {
        self.0.0
    }

    pub(crate) fn set(&self, left: Option<Duration>) {
        // Zero stops the timer.
        let left = left.map_or(Duration::ZERO, |left| left.max(Duration::from_nanos(1)));
        let setting =
            libc::itimerspec { it_interval: timespec(Duration::ZERO), it_value: timespec(left) };
        // SAFETY: `setting` is valid for the call, and the old setting may be null.
        unsafe { libc::timerfd_settime(self.raw(), 0, &setting, ptr::null_mut()) };
    }
}

pub(crate) fn for_input(descriptor: c_int) -> libc::pollfd {
    libc::pollfd { fd: descriptor, events: libc::POLLIN, revents: 0 }
}

/// Sleeps until a descriptor is ready, a signal arrives or the time is up.
pub(crate) fn wait(descriptors: &mut [libc::pollfd], timeout: Duration) {
    let count = descriptors.len() as libc::nfds_t;
    // SAFETY: the pointer and count are those of a live slice, and the signal mask may be null.
    unsafe { libc::ppoll(descriptors.as_mut_ptr(), count, &timespec(timeout), ptr::null()) };
}

fn timespec(duration: Duration) -> libc::timespec {
    let seconds = duration.as_secs().min(i32::MAX as u64);
    libc::timespec { tv_sec: seconds as _, tv_nsec: duration.subsec_nanos() as _ }
}

/// How many descriptors the process may have open.
#[cfg(feature = "std")]
pub(crate) fn limit() -> u64 {
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a live `rlimit64`.
    unsafe { libc::getrlimit64(libc::RLIMIT_NOFILE, &mut limit) };
    limit.rlim_cur
}
