//! Creating a queue pair, and moving it through its states.

use super::call::{created, pinned, saturate, succeeded};
use super::{ENTRY_BYTES, RdmaCore, adopt, environment};
use crate::provider::{
    CreatedQueuePair, DatagramKeys, GlobalRoute, Handle, Kind, Path, QueuePairRequest, Route,
};
use crate::{Error, Gid, Placement};
use bluebell_sys as sys;
use core::ffi::c_int;
use core::ptr::{self, NonNull};

pub(super) fn create(
    provider: &RdmaCore,
    request: &QueuePairRequest,
) -> Result<CreatedQueuePair, Error> {
    let segments = saturate(request.max_segments);
    let mut attr = sys::ibv_qp_init_attr {
        send_cq: request.send_cq.object(),
        recv_cq: request.receive_cq.object(),
        srq: request.shared_receives.map_or(ptr::null_mut(), Handle::object),
        cap: sys::ibv_qp_cap {
            max_send_wr: saturate(request.send_depth),
            max_recv_wr: saturate(request.receive_depth),
            max_send_sge: segments,
            max_recv_sge: if request.shared_receives.is_some() { 0 } else { segments },
            max_inline_data: saturate(request.max_inline),
        },
        qp_type: if request.datagrams.is_some() { sys::IBV_QPT_UD } else { sys::IBV_QPT_RC },
        ..Default::default()
    };
    let made = match (&provider.mlx5, request.thread_domain) {
        (Some(mlx5), _) => create_for_adoption(provider, mlx5, request, &attr),
        (None, None) => create_plain(provider, request, request.domain.object(), &mut attr),
        (None, Some(_)) => in_parent_domain(provider, request, |parent| {
            attr.qp_context = parent.cast();
            create_plain(provider, request, parent, &mut attr)
        }),
    };
    let queue_pair = made.map_err(|error| match error {
        // Broadcom's provider refuses a size, that of inline data too, without setting `errno`
        // (`bnxt_re/verbs.c`, `bnxt_re_check_qp_limits` and `bnxt_re_get_sq_slots`).
        Error::Call { call, errno: 0 } => Error::Call { call, errno: libc::EINVAL },
        error => error,
    })?;
    let handle = Handle::of(Kind::QueuePair, queue_pair);
    // SAFETY: the queue pair was just created, and nothing else knows it.
    let number = unsafe { queue_pair.read().qp_num };
    // `ibv_create_qp.3` promises at least what was asked for, but hns quietly grants less inline
    // data (`hns_roce_u_verbs.c`, `get_max_inline_data`).
    if (attr.cap.max_inline_data as usize) < request.max_inline {
        return provider
            .or_destroy(handle, Err(Error::Call { call: "ibv_create_qp", errno: libc::EINVAL }));
    }
    let (verbs, atomics) = (provider.verbs, provider.description.info.atomics);
    let started = match request.datagrams {
        None => initialize(verbs, handle, request.port, access(atomics)),
        Some(keys) => start_datagrams(verbs, handle, request.port, keys),
    };
    provider.or_destroy(handle, started)?;

    let private_register = request.thread_domain.is_some();
    // SAFETY: the queue pair is new, and on the direct path is never posted to through verbs.
    let adopt = |mlx5: &_| unsafe { adopt::queue_pair(mlx5, queue_pair, number, private_register) };
    Ok(CreatedQueuePair { handle, number, queue: provider.data_path(handle, queue_pair, adopt)? })
}

fn create_plain(
    provider: &RdmaCore,
    request: &QueuePairRequest,
    domain: *mut sys::ibv_pd,
    attr: &mut sys::ibv_qp_init_attr,
) -> Result<NonNull<sys::ibv_qp>, Error> {
    if let Some(mlx5) = &provider.vendor {
        let mut extended = extend(attr, domain);
        let made = pinned("ibv_create_qp", ring_bytes(request), || {
            create_unscattered(provider, mlx5, &mut extended)
        });
        attr.cap = extended.cap;
        return made;
    }
    // SAFETY: the domain and the queues in `attr` are live.
    let create = || unsafe { (provider.verbs.ibv_create_qp)(domain, attr) };
    pinned("ibv_create_qp", ring_bytes(request), create)
}

/// A queue pair joins a thread domain through a parent domain. Each has its own, which costs no
/// call into the kernel; `create` keeps it in `qp_context` for [`destroy`].
fn in_parent_domain(
    provider: &RdmaCore,
    request: &QueuePairRequest,
    create: impl FnOnce(*mut sys::ibv_pd) -> Result<NonNull<sys::ibv_qp>, Error>,
) -> Result<NonNull<sys::ibv_qp>, Error> {
    let thread_domain = request.thread_domain.or(provider.common_thread_domain);
    let mut domains = sys::ibv_parent_domain_init_attr {
        pd: request.domain.object(),
        td: thread_domain.map_or(ptr::null_mut(), Handle::object),
        ..Default::default()
    };
    // SAFETY: the context is open and both domains are live, or the thread domain is null.
    let allocate =
        || unsafe { sys::ibv_alloc_parent_domain(provider.context.as_ptr(), &mut domains) };
    let parent = created("ibv_alloc_parent_domain", allocate)?;
    provider.or_destroy(Handle::of(Kind::Domain, parent), create(parent.as_ptr()))
}

fn create_for_adoption(
    provider: &RdmaCore,
    mlx5: &sys::Mlx5,
    request: &QueuePairRequest,
    basics: &sys::ibv_qp_init_attr,
) -> Result<NonNull<sys::ibv_qp>, Error> {
    environment::refuse_signatures()?;
    in_parent_domain(provider, request, |parent| {
        let mut attr = extend(basics, parent);
        attr.qp_context = parent.cast();
        attr.comp_mask |= sys::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
        attr.send_ops_flags = operations(request, provider.description.info.atomics);
        let create = || create_unscattered(provider, mlx5, &mut attr);
        match request.thread_domain.or(provider.common_thread_domain) {
            Some(_) => pinned("mlx5dv_create_qp", ring_bytes(request), create),
            None => created(
                "mlx5dv_create_qp, with no UAR left (MLX5_SHUT_UP_BF=1 needs none),",
                create,
            ),
        }
    })
}

fn extend(basics: &sys::ibv_qp_init_attr, domain: *mut sys::ibv_pd) -> sys::ibv_qp_init_attr_ex {
    sys::ibv_qp_init_attr_ex {
        qp_context: basics.qp_context,
        send_cq: basics.send_cq,
        recv_cq: basics.recv_cq,
        srq: basics.srq,
        cap: basics.cap,
        qp_type: basics.qp_type,
        comp_mask: sys::IBV_QP_INIT_ATTR_PD,
        pd: domain,
        ..Default::default()
    }
}

/// By default a small payload lands in the CQE, and libmlx5 copies it to its buffer with the CPU (`cq.c`,
/// `handle_responder`). The direct path does not, and device memory has no address to copy to.
fn create_unscattered(
    provider: &RdmaCore,
    mlx5: &sys::Mlx5,
    attr: &mut sys::ibv_qp_init_attr_ex,
) -> *mut sys::ibv_qp {
    let mut mlx5_attr = sys::mlx5dv_qp_init_attr {
        comp_mask: sys::MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
        create_flags: sys::MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE,
        ..Default::default()
    };
    // SAFETY: the context is open and an mlx5's, and everything that `attr` names is live.
    unsafe { (mlx5.mlx5dv_create_qp)(provider.context.as_ptr(), attr, &mut mlx5_attr) }
}

/// Naming the operations spares each WQE the 192 bytes that libmlx5 would budget for binding a
/// memory window (`verbs.c`, `_sq_overhead`), which keeps the ring small enough to stay in cache. The
/// kernel never sees the list, so the direct path can bind all the same.
fn operations(request: &QueuePairRequest, atomics: bool) -> u64 {
    if request.datagrams.is_some() {
        return sys::IBV_QP_EX_WITH_SEND | sys::IBV_QP_EX_WITH_SEND_WITH_IMM;
    }
    let atomic = sys::IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | sys::IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    sys::IBV_QP_EX_WITH_RDMA_WRITE
        | sys::IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM
        | sys::IBV_QP_EX_WITH_SEND
        | sys::IBV_QP_EX_WITH_SEND_WITH_IMM
        | sys::IBV_QP_EX_WITH_RDMA_READ
        | if atomics { atomic } else { 0 }
}

fn ring_bytes(request: &QueuePairRequest) -> usize {
    let send = request.send_depth.saturating_mul(ENTRY_BYTES.saturating_add(request.max_inline));
    send.saturating_add(request.receive_depth.saturating_mul(ENTRY_BYTES))
}

/// Every remote operation that the device has.
pub(super) fn access(atomics: bool) -> u32 {
    let atomic = if atomics { sys::IBV_ACCESS_REMOTE_ATOMIC } else { 0 };
    sys::IBV_ACCESS_REMOTE_READ | sys::IBV_ACCESS_REMOTE_WRITE | atomic
}

pub(super) fn initialize(
    verbs: &sys::Verbs,
    queue_pair: Handle,
    port_num: u8,
    qp_access_flags: u32,
) -> Result<(), Error> {
    let attr = sys::ibv_qp_attr {
        qp_state: sys::IBV_QPS_INIT,
        port_num,
        qp_access_flags,
        ..Default::default()
    };
    let mask = sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT | sys::IBV_QP_ACCESS_FLAGS;
    modify(verbs, queue_pair, "ibv_modify_qp to INIT", attr, mask)
}

/// A UD queue pair has no peer, so it goes straight to RTS.
fn start_datagrams(
    verbs: &sys::Verbs,
    queue_pair: Handle,
    port_num: u8,
    DatagramKeys { qkey, pkey_index }: DatagramKeys,
) -> Result<(), Error> {
    let steps = [
        (
            "ibv_modify_qp to INIT",
            sys::IBV_QPS_INIT,
            sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT | sys::IBV_QP_QKEY,
        ),
        ("ibv_modify_qp to RTR", sys::IBV_QPS_RTR, 0),
        ("ibv_modify_qp to RTS", sys::IBV_QPS_RTS, sys::IBV_QP_SQ_PSN),
    ];
    steps.into_iter().try_for_each(|(call, qp_state, mask)| {
        let attr = sys::ibv_qp_attr { qp_state, port_num, qkey, pkey_index, ..Default::default() };
        modify(verbs, queue_pair, call, attr, mask)
    })
}

/// The masks are the attributes that each step requires of RC (ibv_modify_qp.3).
pub(super) fn connect(verbs: &sys::Verbs, queue_pair: Handle, route: &Route) -> Result<(), Error> {
    let receiving = sys::ibv_qp_attr {
        qp_state: sys::IBV_QPS_RTR,
        ah_attr: address(&route.path),
        pkey_index: route.pkey_index,
        path_mtu: route.mtu as u32,
        dest_qp_num: route.peer_qpn,
        rq_psn: route.receive_psn,
        max_dest_rd_atomic: route.responder_depth,
        min_rnr_timer: route.rnr_timer,
        ..Default::default()
    };
    let mask = sys::IBV_QP_AV
        | sys::IBV_QP_PATH_MTU
        | sys::IBV_QP_DEST_QPN
        | sys::IBV_QP_RQ_PSN
        | sys::IBV_QP_MAX_DEST_RD_ATOMIC
        | sys::IBV_QP_MIN_RNR_TIMER;
    // INIT has set slot 0. The ends settle on another only now, and this step may change it.
    let mask = mask | if route.pkey_index == 0 { 0 } else { sys::IBV_QP_PKEY_INDEX };
    modify(verbs, queue_pair, "ibv_modify_qp to RTR", receiving, mask)?;

    let sending = sys::ibv_qp_attr {
        qp_state: sys::IBV_QPS_RTS,
        sq_psn: route.send_psn,
        max_rd_atomic: route.initiator_depth,
        timeout: route.timeout,
        retry_cnt: route.retries,
        rnr_retry: route.rnr_retries,
        ..Default::default()
    };
    let mask = sys::IBV_QP_SQ_PSN
        | sys::IBV_QP_MAX_QP_RD_ATOMIC
        | sys::IBV_QP_TIMEOUT
        | sys::IBV_QP_RETRY_CNT
        | sys::IBV_QP_RNR_RETRY;
    modify(verbs, queue_pair, "ibv_modify_qp to RTS", sending, mask)
}

pub(super) fn address(path: &Path) -> sys::ibv_ah_attr {
    let grh = path.global.map(|global| sys::ibv_global_route {
        dgid: sys::ibv_gid { raw: global.peer_gid.0, ..Default::default() },
        flow_label: global.flow_label,
        sgid_index: global.gid_index,
        hop_limit: global.hop_limit,
        traffic_class: global.traffic_class,
    });
    sys::ibv_ah_attr {
        is_global: grh.is_some().into(),
        grh: grh.unwrap_or_default(),
        dlid: path.peer_lid,
        sl: path.service_level,
        port_num: path.port,
        ..Default::default()
    }
}

/// The reverse, for the connection manager's answers.
pub(super) fn path(attr: &sys::ibv_ah_attr) -> Path {
    let sys::ibv_global_route { dgid, flow_label, sgid_index, hop_limit, traffic_class } = attr.grh;
    let global = GlobalRoute {
        peer_gid: Gid(dgid.raw),
        gid_index: sgid_index,
        traffic_class,
        flow_label,
        hop_limit,
    };
    let global = (attr.is_global != 0).then_some(global);
    Path { port: attr.port_num, peer_lid: attr.dlid, global, service_level: attr.sl }
}

/// Moves to ERR or RESET, which any state can do and which need no attributes.
pub(super) fn enter(
    verbs: &sys::Verbs,
    queue_pair: Handle,
    qp_state: u32,
    call: &'static str,
) -> Result<(), Error> {
    modify(verbs, queue_pair, call, sys::ibv_qp_attr { qp_state, ..Default::default() }, 0)
}

fn modify(
    verbs: &sys::Verbs,
    queue_pair: Handle,
    call: &'static str,
    mut attr: sys::ibv_qp_attr,
    mask: c_int,
) -> Result<(), Error> {
    let mask = mask | sys::IBV_QP_STATE;
    // SAFETY: the queue pair is live, and `attr` holds no pointers.
    succeeded(call, || unsafe { (verbs.ibv_modify_qp)(queue_pair.object(), &mut attr, mask) })
}

pub(super) fn placement(verbs: &sys::Verbs, queue_pair: Handle) -> Placement {
    let Some(query) = verbs.ibv_query_qp_data_in_order else { return Placement::Unordered };
    // SAFETY: the queue pair is live.
    let ask = |flags| unsafe { query(queue_pair.object(), sys::IBV_WR_RDMA_WRITE, flags) };
    // Releases that predate the capability bits answer 0 to any flag, so the plain question is first.
    if ask(0) == 1 {
        return Placement::WholeMessage;
    }
    let capabilities = ask(sys::IBV_QUERY_QP_DATA_IN_ORDER_RETURN_CAPS).max(0);
    match capabilities & sys::IBV_QUERY_QP_DATA_IN_ORDER_ALIGNED_128_BYTES {
        0 => Placement::Unordered,
        _ => Placement::Within128Bytes,
    }
}

pub(super) fn destroy(verbs: &sys::Verbs, handle: Handle) -> Result<(), Error> {
    let queue_pair = handle.object::<sys::ibv_qp>();
    // SAFETY: the queue pair is live, and is not used again if this succeeds. Its `qp_context` is
    // null or its own parent domain, which nothing else uses, so freeing that cannot fail.
    unsafe {
        let parent = (*queue_pair).qp_context;
        succeeded("ibv_destroy_qp", || (verbs.ibv_destroy_qp)(queue_pair))?;
        if !parent.is_null() {
            (verbs.ibv_dealloc_pd)(parent.cast());
        }
    }
    Ok(())
}
