//! The `unsafe` doors: borrowed memory, and the libibverbs objects underneath.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bluebell::{Access, Error, Inline, QueueOptions, op};
use bluebell_sys::{ibv_mr, ibv_qp};

use crate::rig::*;

#[test]
fn borrowed_memory_is_written_in_place_and_stays_the_callers() {
    let words = [const { AtomicU64::new(0) }; 4];
    let bytes = |offset, len| {
        // SAFETY: each offset is within `words`.
        NonNull::slice_from_raw_parts(
            unsafe { NonNull::from(&words).cast::<u8>().add(offset) },
            len,
        )
    };
    {
        let (near, far) = ends();
        let (mut queue, _peer) = connect(&near, &far, &QueueOptions::new());
        // SAFETY: `words` outlives the domain, and is reached only by atomics.
        let borrow = |memory| unsafe { far.domain.borrow(memory, Access::REMOTE_WRITE) };
        assert!(matches!(borrow(bytes(4, 8)), Err(Error::Invalid { field: "memory", .. })));
        assert!(matches!(borrow(bytes(8, 0)), Err(Error::OutOfRange { field: "len", .. })));

        let region = borrow(bytes(8, 16)).unwrap();
        queue.post(op::write(Inline(&[0xff; 16]), region.remote()).signaled(1)).unwrap();
        completed(&mut queue, 1);
        assert_eq!(region.into_vec(), [0xff; 16]);
    }
    assert_eq!(words.each_ref().map(|word| word.load(Relaxed)), [0, u64::MAX, u64::MAX, 0]);
}

#[test]
fn raw_handles_are_the_objects_of_libibverbs() {
    let (near, _far) = ends();
    let (region, queue) = (near.region(100), near.queue_pair(&QueueOptions::new()));
    // SAFETY: the objects are only read, and while their owners live.
    let (context, domain, memory, pair) = unsafe {
        let (memory, pair) = (region.raw().cast::<ibv_mr>(), queue.raw().cast::<ibv_qp>());
        (near.domain.device().raw(), near.domain.raw(), memory.as_ref(), pair.as_ref())
    };
    if name() == "sim" {
        return assert!(
            context.is_null() && domain.is_null() && memory.is_none() && pair.is_none()
        );
    }
    let (memory, pair) = (memory.unwrap(), pair.unwrap());
    assert_eq!((memory.context.cast(), memory.pd.cast()), (context, domain));
    assert_eq!((memory.length, memory.rkey), (100, region.remote().key()));
    assert_eq!((pair.context.cast(), pair.qp_num), (context, queue.address().qpn()));
}
