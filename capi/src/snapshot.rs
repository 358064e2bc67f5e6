//! The latest value of a layout, which peers READ.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use bluebell::MemoryOptions;
use bluebell::snapshot::{Publisher, SubscriberOptions};

use crate::arguments::{bytes, create, deadline, need, room, tell};
use crate::connect::bluebell_protocol;
use crate::endpoint::{Any, bluebell_endpoint, wrong_kind};
use crate::layout::{bluebell_layout, check_size, describe, refuse_set};
use crate::status::bluebell_status::{self, BLUEBELL_AGAIN};
use crate::status::{Outcome, guard};
use crate::worker::{Held, bluebell_worker, destroy};

/// A value that is published for peers to read.
pub struct bluebell_snapshot(Held<Value>);

struct Value {
    publisher: Publisher<()>,
    /// Where it is put into older versions.
    scratch: Box<[u8]>,
}

impl Value {
    fn publish(&mut self, value: &[u8]) -> Outcome<u64> {
        check_size(value.len(), self.scratch.len())?;
        self.scratch.copy_from_slice(value);
        Ok(self.publisher.publish_bytes(&mut self.scratch))
    }
}

/// Publishes a first value, which is copied. The caller owns `*snapshot`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_snapshot_new(
    worker: Option<&mut bluebell_worker>,
    layout: Option<&bluebell_layout>,
    value: *const c_void,
    size: usize,
    snapshot: Option<&mut MaybeUninit<*mut bluebell_snapshot>>,
) -> bluebell_status {
    let make = || {
        // SAFETY: the caller vouches for both.
        let (layout, first) =
            unsafe { (refuse_set(need(describe(layout)?)?)?, bytes(value, size)?) };
        need(worker)?.0.beside(|(), worker| {
            let publisher =
                Publisher::described(&worker.device().domain()?, layout, MemoryOptions::new())?;
            let mut value = Value { publisher, scratch: vec![0; layout.size()].into() };
            value.publish(first).map(|_| value)
        })
    };
    guard(|| create(snapshot, || make().map(bluebell_snapshot)))
}

/// Replaces the value with a copy of this one. `version`, which may be null, counts the values from 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_snapshot_publish(
    snapshot: Option<&mut bluebell_snapshot>,
    value: *const c_void,
    size: usize,
    version: Option<&mut MaybeUninit<u64>>,
) -> bluebell_status {
    guard(|| {
        // SAFETY: the caller vouches for the value.
        let value = unsafe { bytes(value, size)? };
        need(snapshot)?.0.get()?.publish(value).map(|it| tell(version, it))
    })
}

/// Takes the snapshot. Its readers go on reading the last value while their feeds live.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_snapshot_destroy(
    snapshot: Option<Box<bluebell_snapshot>>,
) -> bluebell_status {
    destroy(snapshot, |snapshot| &snapshot.0)
}

/// The publisher's end of a reader's connection, which has only to be kept. The caller owns `*protocol`.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_protocol_snapshot_feed(
    snapshot: Option<&mut bluebell_snapshot>,
    protocol: Option<&mut MaybeUninit<*mut bluebell_protocol>>,
) -> bluebell_status {
    guard(|| {
        create(protocol, || {
            Ok(bluebell_protocol::of(
                need(snapshot)?.0.get()?.publisher.feed_options(),
                Any::SnapshotFeed,
            ))
        })
    })
}

/// A reader of a snapshot. The layout is copied, and the caller owns `*protocol`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_protocol_snapshot_reader(
    layout: Option<&bluebell_layout>,
    protocol: Option<&mut MaybeUninit<*mut bluebell_protocol>>,
) -> bluebell_status {
    let make = || {
        // SAFETY: the caller vouches for the layout.
        let layout = refuse_set(need(unsafe { describe(layout)? })?)?;
        Ok(bluebell_protocol::of(SubscriberOptions::new().described(layout), move |reader| {
            Any::Reader(reader, layout)
        }))
    };
    guard(|| create(protocol, make))
}

/// Copies a whole value into the caller's. With a timeout of 0 it starts a read, which a later call gives.
/// `version` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_snapshot_read(
    reader: Option<&mut bluebell_endpoint>,
    value: *mut c_void,
    size: usize,
    timeout_ns: u64,
    version: Option<&mut MaybeUninit<u64>>,
) -> bluebell_status {
    guard(|| {
        let Any::Reader(reader, layout) = need(reader)?.0.get()? else { return Err(wrong_kind()) };
        check_size(size, layout.size())?;
        // SAFETY: the caller vouches for the value.
        let value = unsafe { room(value.cast(), size)? };
        let read = if timeout_ns == 0 {
            reader.try_read()?.ok_or(BLUEBELL_AGAIN)?
        } else {
            reader.read(deadline(timeout_ns))?
        };
        reader.copy_value(*layout, value);
        tell(version, read.version);
        Ok(())
    })
}
