//! Counters, by their names.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use crate::arguments::{need, room};
use crate::broadcast::bluebell_publisher;
use crate::endpoint::{Any, bluebell_endpoint, wrong_kind};
use crate::server::bluebell_server;
use crate::status::{Outcome, bluebell_status, guard};
use crate::worker::bluebell_worker;

/// One counter. The Rust reference says what each name counts.
#[derive(Debug)]
#[repr(C)]
pub struct bluebell_stat {
    /// It ends in a zero byte.
    pub name: [c_char; 40],
    /// Its count.
    pub value: u64,
}

/// # Safety
///
/// `stats` is null, or has room for `capacity`.
unsafe fn list(
    counters: impl Iterator<Item = (&'static str, u64)> + Clone,
    (stats, capacity): (*mut bluebell_stat, usize),
    count: Option<&mut MaybeUninit<usize>>,
) -> Outcome {
    need(count)?.write(counters.clone().count());
    // SAFETY: the caller's promise is the same.
    let stats = unsafe { room(stats.cast::<MaybeUninit<bluebell_stat>>(), capacity)? };
    for (stat, (name, value)) in stats.iter_mut().zip(counters) {
        let [letters @ .., _] = &mut stat.write(bluebell_stat { name: [0; _], value }).name;
        letters.iter_mut().zip(name.bytes()).for_each(|(to, from)| *to = from as c_char);
    }
    Ok(())
}

/// Fills the caller's array with up to `capacity` of a worker's counters, and gives how many it has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_worker_stats(
    worker: Option<&mut bluebell_worker>,
    stats: *mut bluebell_stat,
    capacity: usize,
    count: Option<&mut MaybeUninit<usize>>,
) -> bluebell_status {
    // SAFETY: the caller vouches for the array.
    guard(|| unsafe { list(need(worker)?.0.worker()?.stats().iter(), (stats, capacity), count) })
}

/// As `bluebell_worker_stats`, into the caller's array, for any endpoint but a feed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_endpoint_stats(
    endpoint: Option<&mut bluebell_endpoint>,
    stats: *mut bluebell_stat,
    capacity: usize,
    count: Option<&mut MaybeUninit<usize>>,
) -> bluebell_status {
    // SAFETY: the caller vouches for the array.
    guard(|| unsafe {
        match need(endpoint)?.0.get()? {
            Any::Mailbox(it) => list(it.stats().iter(), (stats, capacity), count),
            Any::Queue(it) => list(it.stats().iter(), (stats, capacity), count),
            Any::Rpc(it) => list(it.client.stats().iter(), (stats, capacity), count),
            Any::Reader(it, _) => list(it.stats().iter(), (stats, capacity), count),
            Any::Subscriber(it) => list(it.subscriber.stats().iter(), (stats, capacity), count),
            Any::SnapshotFeed(_) | Any::Feed(_) => Err(wrong_kind()),
        }
    })
}

/// As `bluebell_worker_stats`, into the caller's array, for a server and its connections.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_server_stats(
    server: Option<&mut bluebell_server>,
    stats: *mut bluebell_stat,
    capacity: usize,
    count: Option<&mut MaybeUninit<usize>>,
) -> bluebell_status {
    // SAFETY: the caller vouches for the array.
    guard(|| unsafe {
        list(need(server)?.0.get()?.server.stats().iter(), (stats, capacity), count)
    })
}

/// As `bluebell_worker_stats`, into the caller's array, for a publisher.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_publisher_stats(
    publisher: Option<&mut bluebell_publisher>,
    stats: *mut bluebell_stat,
    capacity: usize,
    count: Option<&mut MaybeUninit<usize>>,
) -> bluebell_status {
    // SAFETY: the caller vouches for the array.
    guard(|| unsafe {
        list(need(publisher)?.0.get()?.publisher.stats().iter(), (stats, capacity), count)
    })
}
