//! What other providers do, played by functions that stand in for libibverbs' own.

use super::*;
use crate::provider::BlueFlamePolicy;
use crate::{DataPath, DeviceInfo};
use alloc::boxed::Box;
use core::mem::ManuallyDrop;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static LIVE_QUEUE_PAIRS: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" fn create_with_32_inline(
    _: *mut sys::ibv_pd,
    attr: *mut sys::ibv_qp_init_attr,
) -> *mut sys::ibv_qp {
    LIVE_QUEUE_PAIRS.fetch_add(1, Relaxed);
    // SAFETY: `ibv_create_qp` may write to its attributes.
    unsafe { (*attr).cap.max_inline_data = 32 };
    Box::into_raw(Box::default())
}

extern "C" fn modify(_: *mut sys::ibv_qp, _: *mut sys::ibv_qp_attr, _: c_int) -> c_int {
    0
}

unsafe extern "C" fn destroy(queue_pair: *mut sys::ibv_qp) -> c_int {
    LIVE_QUEUE_PAIRS.fetch_sub(1, Relaxed);
    // SAFETY: it came from `create_with_32_inline`, and is destroyed once.
    drop(unsafe { Box::from_raw(queue_pair) });
    0
}

/// Broadcom's refuses more than 96 bytes, and leaves `errno` as it was.
extern "C" fn refuse_in_silence(
    _: *mut sys::ibv_pd,
    _: *mut sys::ibv_qp_init_attr,
) -> *mut sys::ibv_qp {
    ptr::null_mut()
}

extern "C" fn fail_in_silence(_: *mut sys::ibv_context) -> *mut sys::ibv_pd {
    ptr::null_mut()
}

extern "C" fn return_minus_one(_: *mut sys::ibv_qp, _: *mut sys::ibv_qp_attr, _: c_int) -> c_int {
    -1
}

fn provider(replace: impl FnOnce(&mut sys::Verbs)) -> ManuallyDrop<RdmaCore> {
    let verbs = Box::leak(Box::new(sys::Verbs::load().unwrap()));
    replace(verbs);
    ManuallyDrop::new(RdmaCore {
        context: Context { raw: NonNull::dangling(), verbs },
        verbs,
        mlx5: None,
        vendor: None,
        unlocked: false,
        sentinel: None,
        common_thread_domain: None,
        yields: false,
        description: Description {
            info: DeviceInfo::default(),
            path: DataPath::Verbs,
            path_reason: Default::default(),
            blueflame: BlueFlamePolicy::Never,
            announces_last_receive: false,
            counter: None,
        },
    })
}

fn unused(kind: Kind) -> Handle {
    Handle { kind, raw: 0 }
}

fn create(provider: &RdmaCore, max_inline: usize) -> Result<(), Error> {
    let created = provider.create_queue_pair(&QueuePairRequest {
        domain: unused(Kind::Domain),
        thread_domain: None,
        send_cq: unused(Kind::CompletionQueue),
        receive_cq: unused(Kind::CompletionQueue),
        shared_receives: None,
        port: 1,
        datagrams: None,
        send_depth: 1,
        receive_depth: 1,
        max_segments: 1,
        max_inline,
    })?;
    provider.destroy(created.handle)
}

const REFUSED: Result<(), Error> = Err(Error::Call { call: "ibv_create_qp", errno: libc::EINVAL });

#[test]
#[ignore = "needs rdma-core"]
fn a_provider_that_quietly_grants_less_inline_data_counts_as_refusing() {
    let provider = provider(|verbs| {
        verbs.ibv_create_qp = create_with_32_inline;
        verbs.ibv_modify_qp = modify;
        verbs.ibv_destroy_qp = destroy;
    });
    assert_eq!([0, 32, 33].map(|inline| create(&provider, inline)), [Ok(()), Ok(()), REFUSED]);
    assert_eq!(LIVE_QUEUE_PAIRS.load(Relaxed), 0);
}

#[test]
#[ignore = "needs rdma-core"]
fn a_call_that_sets_no_errno_is_not_given_an_earlier_one() {
    let provider = provider(|verbs| {
        verbs.ibv_create_qp = refuse_in_silence;
        verbs.ibv_alloc_pd = fail_in_silence;
        verbs.ibv_modify_qp = return_minus_one;
    });
    // SAFETY: the pointer is to this thread's `errno`.
    let leave_errno = || unsafe { *libc::__errno_location() = libc::ENOMEM };
    leave_errno();
    // That is the answer on which the caller tries less inline data.
    assert_eq!(create(&provider, 220), REFUSED);
    leave_errno();
    assert_eq!(provider.create_domain(), Err(Error::Call { call: "ibv_alloc_pd", errno: 0 }));
    leave_errno();
    let error = provider.stop(unused(Kind::QueuePair)).unwrap_err();
    assert!(std::format!("{error}").ends_with("no reason was given"), "{error}");
}
