//! Regions, buffers and pools.

use crate::rig::*;
use bluebell::{Access, Cause, Error, Inline, MemoryOptions, PostError, QueueOptions, op};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

#[test]
fn copies_touch_exactly_their_range_at_every_alignment() {
    let (near, _far) = ends();
    // A length that ends inside a word.
    let (region, mut model) = (near.region(45), vec![0; 45]);
    for offset in 0..=45 {
        for len in 0..=45 - offset {
            let data = random_bytes((offset * 64 + len) as u64, len);
            region.write(offset, &data).unwrap();
            model[offset..][..len].copy_from_slice(&data);
            let mut back = vec![0; len];
            region.read(offset, &mut back).unwrap();
            assert_eq!((back, contents(&region)), (data, model.clone()), "{len} bytes at {offset}");
        }
    }
    assert_eq!(region.words().len(), 5);
    assert_eq!(region.words()[1].load(Ordering::Relaxed).to_ne_bytes(), model[8..16]);
    for (offset, len) in [(45, 1), (46, 0), (0, 46), (usize::MAX, 2)] {
        assert_eq!(region.read(offset, &mut vec![0; len]), Err(PostError::OutOfBounds));
        assert_eq!(region.write(offset, &vec![0; len]), Err(PostError::OutOfBounds));
    }
}

#[test]
fn a_copy_that_races_with_a_write_to_part_of_a_word_gets_old_or_new_bytes() {
    let (near, _far) = ends();
    let (region, end) = (near.region_of(&[1; 8]), Instant::now() + Duration::from_millis(200));
    std::thread::scope(|scope| {
        let write = |round: u32| region.write(2, &[1 + round as u8 % 2; 4]).unwrap();
        scope.spawn(move || {
            while Instant::now() < end {
                (0..1000).for_each(write);
            }
        });
        while Instant::now() < end {
            let bytes = contents(&region);
            assert!(!bytes.contains(&0), "nobody wrote {bytes:?}");
        }
    });
}

#[test]
fn impossible_sizes_are_refused_by_name() {
    let (near, _far) = ends();
    let field =
        |error| if let Error::OutOfRange { field, .. } = error { field } else { panic!("{error}") };
    assert_eq!(field(near.domain.region(0, Access::LOCAL).unwrap_err()), "len");
    assert_eq!(field(near.domain.region(usize::MAX, Access::LOCAL).unwrap_err()), "len");
    assert_eq!(field(near.domain.pool(0, 8).unwrap_err()), "count");
    assert_eq!(field(near.domain.pool(usize::MAX, 8).unwrap_err()), "count");
    assert_eq!(field(near.domain.pool(8, 0).unwrap_err()), "size");
    assert_eq!(field(near.domain.adopt_buffer(Vec::new()).unwrap_err().error), "len");
}

#[test]
fn a_dropped_regions_key_is_revoked() {
    let (near, far) = ends();
    let (mut queue, _peer) = connect(&near, &far, &QueueOptions::new());
    let stale = far.region(8).remote();
    queue.post(op::write(Inline(b"too late"), stale)).unwrap();
    assert_eq!(next_completion(&mut queue).result().unwrap_err().cause(), Cause::RemoteAccess);
}

#[test]
fn a_stale_span_cannot_reach_a_buffer_that_came_after_it() {
    let (near, far) = ends();
    let (mut queue, _peer) = connect(&near, &far, &QueueOptions::new());
    let source = far.region_of(&[0xff; 4096]);
    // The kernel would map the pool where the region was, and the device may give it the same key.
    let stale = near.region(4096).span();
    let buffer = near.domain.pool(1, 4096).unwrap().take().unwrap();
    queue.post(op::read(stale, source.remote()).signaled(0)).unwrap();
    assert_eq!(next_completion(&mut queue).result().unwrap_err().cause(), Cause::LocalProtection);
    assert_eq!(*buffer, [0; 4096]);
}

#[test]
fn the_addresses_that_spans_name_go_only_to_later_regions_and_come_back_zeroed() {
    let (near, _far) = ends();
    // A region that peers can reach is held back for a while first.
    let local = |len| near.domain.region(len, Access::LOCAL).unwrap();
    let first = local(10_000);
    first.write(0, &[1; 10_000]).unwrap();
    let (address, _span) = (first.remote().address(), first.span());
    assert_eq!(address % 4096, 0);
    drop(first);
    assert_ne!(near.domain.pool(1, 10_000).unwrap().take().unwrap().as_ptr() as u64, address);
    for _ in 0..3 {
        let next = local(9000);
        assert_eq!((next.remote().address(), contents(&next)), (address, vec![0; 9000]));
        next.write(0, &[2; 9000]).unwrap();
    }
}

#[test]
fn the_callers_own_memory_goes_in_and_comes_out_without_a_copy() {
    let (near, far) = ends();
    let (mut queue, _peer) = connect(&near, &far, &QueueOptions::new());
    let (data, empty) = (random_bytes(7, 100_001), vec![0; 100_001]);
    let addresses = (data.as_ptr(), empty.as_ptr());
    let target = far.domain.adopt(empty, Access::REMOTE_WRITE).unwrap();
    queue
        .post(op::write(near.domain.adopt_buffer(data).unwrap(), target.remote()).signaled(1))
        .unwrap();
    let data = completed(&mut queue, 1).into_buffers().next().unwrap().into_vec();
    let copy = target.into_vec();
    assert_eq!((data.as_ptr(), copy.as_ptr()), addresses);
    assert!(data == random_bytes(7, 100_001) && copy == data);
}

#[test]
fn buffers_are_disjoint_and_come_back_from_any_thread() {
    let (near, _far) = ends();
    let mut pool = near.domain.pool(16, 100).unwrap();
    for _ in 0..3 {
        let mut buffers: Vec<_> = std::iter::from_fn(|| pool.take()).collect();
        assert_eq!(buffers.len(), 16);
        buffers.iter_mut().zip(0..).for_each(|(buffer, number)| buffer.fill(number));
        std::thread::scope(|scope| {
            for (mut buffer, number) in buffers.into_iter().zip(0..) {
                scope.spawn(move || {
                    assert_eq!((&*buffer, buffer.as_ptr() as usize % 64), (&[number; 100][..], 0));
                    assert_eq!(
                        (buffer.set_len(101), buffer.set_len(3)),
                        (Err(PostError::OutOfBounds), Ok(()))
                    );
                });
            }
        });
    }
}

#[test]
fn memory_options_give_working_memory_or_say_what_is_missing() {
    let (near, far) = ends();
    let (mut queue, _peer) = connect(&near, &far, &QueueOptions::new());
    let new = MemoryOptions::new;
    for options in [new().near_device(true), new().relaxed_ordering(true), new().huge_pages(true)] {
        let region = far.domain.region_with(5, Access::REMOTE_WRITE, options);
        match region.and_then(|region| Ok((region, near.domain.pool_with(1, 5, options)?))) {
            Ok((region, mut pool)) => {
                let mut buffer = pool.take().unwrap();
                buffer.copy_from_slice(b"hello");
                queue.post(op::write(buffer, region.remote()).signaled(1)).unwrap();
                completed(&mut queue, 1);
                assert_eq!(contents(&region), b"hello");
            }
            Err(error @ Error::NoHugePages { bytes, .. }) => {
                assert!(error.to_string().contains("hugepages-2048kB/nr_hugepages"), "{error}");
                assert_eq!((options, bytes), (new().huge_pages(true), 2 << 20));
            }
            Err(error) => panic!("{error}"),
        }
    }
}
