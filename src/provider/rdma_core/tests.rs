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

#[test]
#[ignore = "needs rdma-core"]
fn a_provider_that_quietly_grants_less_inline_data_counts_as_refusing() {
    let verbs = Box::leak(Box::new(sys::Verbs::load().unwrap()));
    verbs.ibv_create_qp = create_with_32_inline;
    verbs.ibv_modify_qp = modify;
    verbs.ibv_destroy_qp = destroy;
    let provider = ManuallyDrop::new(RdmaCore {
        context: Context { raw: NonNull::dangling(), verbs },
        verbs,
        mlx5: None,
        common_thread_domain: None,
        yields: false,
        description: Description {
            info: DeviceInfo::default(),
            path: DataPath::Verbs,
            path_reason: Default::default(),
            blueflame: BlueFlamePolicy::Never,
            announces_last_receive: false,
        },
    });
    let unused = |kind| Handle { kind, raw: 0 };
    let create = |max_inline| {
        let created = provider.create_queue_pair(&QueuePairRequest {
            domain: unused(Kind::Domain),
            thread_domain: None,
            send_cq: unused(Kind::CompletionQueue),
            receive_cq: unused(Kind::CompletionQueue),
            shared_receives: None,
            port: 1,
            send_depth: 1,
            receive_depth: 1,
            max_segments: 1,
            max_inline,
        })?;
        provider.destroy(created.handle)
    };
    let refused = Err(Error::Call { call: "ibv_create_qp", errno: libc::EINVAL });
    assert_eq!([0, 32, 33].map(create), [Ok(()), Ok(()), refused]);
    assert_eq!(LIVE_QUEUE_PAIRS.load(Relaxed), 0);
}
