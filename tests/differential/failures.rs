//! Error CQEs: each syndrome means to us what it means to libmlx5.

use bluebell::{Cause, Failure};

use crate::device::{Cqe, Side};
use crate::receives;
use crate::reference::{Completion, Options, Request};
use crate::twins::{SMALL, with_twins};

/// Every syndrome that mlx5dv.h names, and one that it does not.
const SYNDROMES: [u8; 14] =
    [0x01, 0x02, 0x04, 0x05, 0x06, 0x10, 0x11, 0x12, 0x13, 0x14, 0x15, 0x16, 0x22, 0x7f];

/// By the numbers of `enum ibv_wc_status`.
fn cause_of(status: u32) -> Cause {
    match status {
        0 => panic!("libmlx5 saw no failure"),
        1 => Cause::LocalLength,
        2 => Cause::LocalOperation,
        4 => Cause::LocalProtection,
        5 => Cause::Flushed,
        7 => Cause::BadResponse,
        8 => Cause::LocalAccess,
        9 => Cause::RemoteInvalidRequest,
        10 => Cause::RemoteAccess,
        11 => Cause::RemoteOperation,
        12 => Cause::RetriesExceeded,
        13 => Cause::ReceiverNotReady,
        16 => Cause::RemoteAbort,
        _ => Cause::Other,
    }
}

fn assert_same(id: u64, ours: Failure, theirs: Completion, syndrome: u8) {
    assert_eq!((id, ours.cause()), (theirs.id, cause_of(theirs.status)), "{syndrome:#x}");
    assert_eq!(
        (ours.syndrome(), ours.vendor_syndrome()),
        (Some(syndrome), Some(theirs.vendor_error))
    );
}

#[test]
#[ignore = "needs libmlx5 on the stand-in: cargo xtask differential"]
fn failed_sends_read_as_libmlx5_reads_them() {
    for syndrome in SYNDROMES {
        with_twins(SMALL, false, syndrome.into(), |twins| {
            let mut request = Request::default();
            (request.id, request.flags) = (twins.workshop.random.u64(..), Request::SIGNALED);
            twins.ours.flush(request.id).unwrap();
            twins.reference.post(&[request]);
            assert_eq!(twins.rings.doorbells().len(), 2);

            let cqe = Cqe::new(&mut twins.workshop.random, Cqe::REQUESTER_ERROR, 8, 0, 0);
            twins.complete(Side::Sends, cqe.with_syndrome(syndrome));
            let ours = twins.ours.poll_send().unwrap();
            let theirs = twins.reference.poll(Side::Sends).unwrap();
            assert_same(ours.id().unwrap(), ours.result().unwrap_err(), theirs, syndrome);
            twins.assert_same_consumption(Side::Sends);
        });
    }
}

#[test]
#[ignore = "needs libmlx5 on the stand-in: cargo xtask differential"]
fn failed_receives_read_as_libmlx5_reads_them() {
    for (syndrome, shares_receives) in SYNDROMES.into_iter().flat_map(|s| [(s, false), (s, true)]) {
        with_twins(Options { shares_receives, ..SMALL }, false, syndrome.into(), |twins| {
            receives::post(twins).unwrap();
            let cqe = Cqe::new(&mut twins.workshop.random, Cqe::RESPONDER_ERROR, 0, 0, 0);
            twins.complete(Side::Receives, cqe.with_syndrome(syndrome));
            let ours = twins.ours.poll_recv().unwrap();
            let theirs = twins.reference.poll(Side::Receives).unwrap();
            assert_same(ours.id(), ours.result().unwrap_err(), theirs, syndrome);
            assert_eq!(twins.rings.receive_ring(), twins.reference.rings.receive_ring());
            twins.assert_same_consumption(Side::Receives);
        });
    }
}
