//! Without `std`, and with an allocator: connects two queue pairs and exchanges a message.
#![no_std]
#![no_main]
#![allow(unsafe_code)]

mod runtime;

use core::alloc::{GlobalAlloc, Layout};
use core::ffi::c_int;
use core::fmt::Write;
use core::ptr;
use core::time::Duration;

use bluebell::{Access, Device, Error, Inline, Instant, QueueOptions, QueuePair, op};

struct Malloc;

// SAFETY: `posix_memalign` returns unused memory of the size and alignment asked for, or fails.
unsafe impl GlobalAlloc for Malloc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let mut memory = ptr::null_mut();
        let alignment = layout.align().max(size_of::<usize>());
        // SAFETY: `memory` is writable. It stays null on failure.
        unsafe { libc::posix_memalign(&mut memory, alignment, layout.size()) };
        memory.cast()
    }

    unsafe fn dealloc(&self, memory: *mut u8, _layout: Layout) {
        // SAFETY: the caller passes what `alloc` returned.
        unsafe { libc::free(memory.cast()) }
    }
}

#[global_allocator]
static ALLOCATOR: Malloc = Malloc;

fn clock() -> Instant {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    Instant::from_nanos(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

fn carry(from: &mut QueuePair<'_>, to: &mut QueuePair<'_>, message: &[u8; 4]) -> Result<(), Error> {
    let inbox = to.domain().region(64, Access::LOCAL)?;
    to.post_recv(inbox.span(), 0)?;
    from.post(op::send(Inline(message)))?;

    let worker = to.worker();
    let deadline = worker.now() + Duration::from_secs(60);
    let received = loop {
        match to.poll_recv() {
            Some(received) => break received,
            None => assert!(worker.now() < deadline, "nothing arrived"),
        }
        worker.relax();
    };
    received.result()?;
    let mut bytes = [0; 4];
    inbox.read(0, &mut bytes)?;
    assert_eq!((received.len(), &bytes), (message.len(), message));
    Ok(())
}

fn exchange() -> Result<Device, Error> {
    let device = Device::open_default()?;
    let (worker, domain) = (device.worker_with_clock(clock)?, device.domain()?);
    let mut a = worker.queue_pair(&domain, &QueueOptions::new())?;
    let mut b = worker.queue_pair(&domain, &QueueOptions::new())?;
    a.connect(&b.address())?;
    b.connect(&a.address())?;
    carry(&mut a, &mut b, b"ping")?;
    carry(&mut b, &mut a, b"pong")?;
    Ok(device.clone())
}

#[unsafe(no_mangle)]
extern "C" fn main() -> c_int {
    let device = exchange().unwrap_or_else(|error| panic!("{error}"));
    let (name, path) = (&device.info().name, device.path());
    writeln!(runtime::Output, "Without std, a message went each way on {name} ({path} path).")
        .is_err()
        .into()
}
