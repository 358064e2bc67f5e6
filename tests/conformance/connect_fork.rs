//! A process that forks while its connections are busy.
#![allow(unsafe_code)]

use crate::connect::{expect, next, pair, patient, send, workers};
use crate::rig::{completed, contents, random_bytes};
use bluebell::connect::Endpoint;
use bluebell::{Access, op};
use std::panic::{AssertUnwindSafe, catch_unwind};

#[test]
fn a_child_that_uses_its_heap_and_drops_everything_leaves_the_parent_untouched() {
    const LEN: usize = 1 << 20;
    let (near, far) = workers();
    let (mut sender, mut receiver) = pair((&near, patient()), (&far, patient()));
    let neighbour_before = vec![1_u8; 100];
    let source = sender.domain().region(LEN + 1, Access::LOCAL).unwrap();
    let target = receiver.domain().region(LEN + 1, Access::REMOTE_WRITE).unwrap();
    let neighbour_after = vec![2_u8; 100];
    assert!(target.remote().address().is_multiple_of(4096));
    source.write(0, &random_bytes(1, LEN + 1)).unwrap();
    sender.post(op::write(source.span(), target.remote()).signaled(1)).unwrap();

    // SAFETY: the child uses only glibc's allocator, which is safe after a fork, and `_exit`.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let heap = [neighbour_before, neighbour_after, vec![3; LEN]].concat();
            drop((sender, receiver, source, target));
            heap.iter().map(|&byte| usize::from(byte)).sum::<usize>() == 300 + 3 * LEN
        }));
        let status = i32::from(!matches!(outcome, Ok(true)));
        drop((near, far));
        // SAFETY: the child ends here, without running the test harness's exit code.
        unsafe { libc::_exit(status) };
    }
    let mut status = -1;
    // SAFETY: the pointer is to a live integer.
    assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));

    completed(&mut sender, 1);
    assert!(contents(&target) == contents(&source));
    // Pages that the fork had made copy-on-write would now part company with the device's.
    source.write(0, &random_bytes(2, LEN + 1)).unwrap();
    target.write(0, &vec![0; LEN]).unwrap();
    expect(&mut receiver, 1);
    sender.post(op::write(source.span(), target.remote())).unwrap();
    send(&mut sender, 9);
    assert_eq!(next(&mut receiver), Ok(9));
    assert!(contents(&target) == random_bytes(2, LEN + 1));
    assert_eq!([sender.status(), receiver.status()], [Ok(()); 2]);
}
