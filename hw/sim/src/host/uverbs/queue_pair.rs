//! Queue pairs (Linux's mlx5 `qp.c`).

use super::context::Session;
use super::device::mtu_code;
use super::handles::{Cq, Pd, Qp, Srq};
use super::uar::Uars;
use super::{DriverData, Verbs};
use crate::host::abi::mlx5;
use crate::host::abi::verbs::{CreateQp, ModifyQp, QpCapabilities, QpDestination, QueryQpResponse};
use crate::host::errno::{EINVAL, EOPNOTSUPP, Result, require};
use crate::host::events::{Reported, Subscription};
use crate::{
    Access, GlobalRoute, Path, QpAttributes, QpInit, QpMask, QpState, Receives, Transport, limits,
};

const SEND_BLOCK: u32 = 64;
const SEGMENT: u32 = 16;
const MODELLED_FLAGS: u32 = mlx5::QP_SCATTER_CQE
    | mlx5::QP_ALLOW_SCATTER_CQE
    | mlx5::QP_BFREG_INDEX
    | mlx5::QP_UAR_PAGE_INDEX;

pub(super) fn path(destination: &QpDestination) -> Path {
    let global = (destination.is_global != 0).then_some(GlobalRoute {
        gid: destination.dgid,
        source_index: destination.sgid_index,
        hop_limit: destination.hop_limit,
        traffic_class: destination.traffic_class,
        flow_label: destination.flow_label,
    });
    Path {
        port: destination.port_num,
        lid: destination.dlid,
        service_level: destination.sl,
        global,
    }
}

fn transport(kind: u8) -> Result<Transport> {
    match kind {
        2 => Ok(Transport::Rc),
        3 => Ok(Transport::Uc),
        4 => Ok(Transport::Ud),
        // Raw packets, XRC and the driver's own, which is DC.
        8..=10 | 0xff => Err(EOPNOTSUPP),
        _ => Err(EINVAL),
    }
}

/// Decodes the fields that `mask` names. The others may hold anything.
fn attributes(request: &ModifyQp, mask: QpMask) -> Result<QpAttributes> {
    use QpState::{Error, Init, Reset, Rtr, Rts, Sqd, Sqe};
    let state = |bit, code: u8| match mask.contains(bit) {
        true => {
            [Reset, Init, Rtr, Rts, Sqd, Sqe, Error].get(usize::from(code)).copied().ok_or(EINVAL)
        }
        false => Ok(Reset),
    };
    let mtu = matches!(request.path_mtu, 1..=5).then(|| 128 << request.path_mtu);
    require(mtu.is_some() || !mask.contains(QpMask::MTU), EINVAL)?;
    Ok(QpAttributes {
        state: state(QpMask::STATE, request.qp_state)?,
        current_state: state(QpMask::CURRENT_STATE, request.cur_qp_state)?,
        notify_drained: request.en_sqd_async_notify != 0,
        access: Access::from_bits_truncate(request.qp_access_flags),
        pkey_index: request.pkey_index,
        port: request.port_num,
        qkey: request.qkey,
        path: path(&request.dest),
        mtu: mtu.unwrap_or(0),
        timeout: request.timeout,
        retry_count: request.retry_cnt,
        rnr_retry: request.rnr_retry,
        receive_psn: request.rq_psn,
        initiator_depth: request.max_rd_atomic,
        min_rnr_timer: request.min_rnr_timer,
        send_psn: request.sq_psn,
        responder_depth: request.max_dest_rd_atomic,
        peer_qpn: request.dest_qp_num,
    })
}

/// The stride of the receive ring, and the bytes in it and in the send ring that follows it.
fn ring_sizes(mlx5: &mlx5::CreateQp) -> Result<(u32, u32, u32)> {
    let fits = |count: u32| count == 0 || count.is_power_of_two() && count <= limits::RING_ENTRIES;
    require(fits(mlx5.sq_wqe_count) && fits(mlx5.rq_wqe_count), EINVAL)?;
    let stride =
        if mlx5.rq_wqe_count == 0 { Some(0) } else { 1_u32.checked_shl(mlx5.rq_wqe_shift) };
    let stride = stride.filter(|&stride| stride <= limits::RECEIVE_STRIDE).ok_or(EINVAL)?;
    Ok((stride, mlx5.rq_wqe_count * stride, mlx5.sq_wqe_count * SEND_BLOCK))
}

impl Verbs<'_> {
    /// Returns the handle and the queue pair's number.
    pub(super) fn create_qp(
        &mut self,
        request: CreateQp,
        subscription: Subscription,
        driver: &DriverData<'_>,
    ) -> Result<(u32, u32)> {
        let transport = transport(request.qp_type)?;
        let mlx5: mlx5::CreateQp = driver.request(32)?;
        require(request.comp_mask == 0 && request.create_flags == 0, EOPNOTSUPP)?;
        require(mlx5.flags & !MODELLED_FLAGS == 0, EOPNOTSUPP)?;
        self.session()?.events.routes().check(&subscription)?;
        let (stride, receive_bytes, send_bytes) = ring_sizes(&mlx5)?;
        let rings = self.pin(mlx5.buf_addr, (receive_bytes + send_bytes).max(1).into(), false)?;
        let record = rings.record(self.caller, mlx5.db_addr)?;

        let Session { card, handles, uars, events, has_user_indices, .. } = self.session()?;
        let has = |flag| mlx5.flags & flag != 0;
        let (static_register, uar) = match (has(mlx5::QP_UAR_PAGE_INDEX), has(mlx5::QP_BFREG_INDEX))
        {
            (true, false) => (None, mlx5.bfreg_index),
            (false, true) => (None, uars.mapped_page(mlx5.bfreg_index)?),
            (false, false) => {
                uars.choose_static_register(card).map(|(index, page)| (Some(index), page))?
            }
            (true, true) => return Err(EINVAL),
        };
        let receives = match (request.is_srq != 0, mlx5.rq_wqe_count) {
            (true, _) => Receives::Shared(handles.get::<Srq>(request.srq)?.number),
            (false, 0) => Receives::None,
            (false, entries) => Receives::Ring { ring: rings.address, entries, stride },
        };
        require(!*has_user_indices || mlx5.uidx < 1 << 24, EINVAL)?;
        let (scatters, signals_all) = (has(mlx5::QP_SCATTER_CQE), request.sq_sig_all != 0);
        let number = card.create_qp(&QpInit {
            transport,
            pd: handles.get::<Pd>(request.pd)?.number,
            send_cq: handles.get::<Cq>(request.send_cq)?.number,
            receive_cq: handles.get::<Cq>(request.recv_cq)?.number,
            send_ring: rings.address + u64::from(receive_bytes),
            send_blocks: mlx5.sq_wqe_count,
            receives,
            record,
            uar,
            user_index: has_user_indices.then_some(mlx5.uidx),
            scatter_receives: scatters && transport != Transport::Ud,
            scatter_responses: scatters
                && transport == Transport::Rc
                && (signals_all || has(mlx5::QP_ALLOW_SCATTER_CQE)),
            cookie: handles.next().into(),
        })?;

        if let Some(index) = static_register {
            uars.count_user(index, 1);
        }
        let capabilities = QpCapabilities {
            max_recv_wr: mlx5.rq_wqe_count,
            max_recv_sge: stride / SEGMENT,
            ..request.cap
        };
        let destination = QpDestination::default();
        let handle = handles.insert(Qp {
            number,
            capabilities,
            signals_all,
            destination,
            static_register,
            _rings: rings,
        });
        events.routes().subscribe(handle, subscription);
        driver.output.set(&static_register.map_or(u32::MAX >> 1, Uars::published_index))?;
        Ok((handle, number))
    }

    pub(super) fn modify_qp(&mut self, request: &ModifyQp, driver: &DriverData<'_>) -> Result<()> {
        // Rate limits; alternate paths; bursts, ECE and out-of-order receives.
        let mask = QpMask::from_bits(request.attr_mask).ok_or(EOPNOTSUPP)?;
        require(!mask.contains(QpMask::ALTERNATE_PATH), EOPNOTSUPP)?;
        driver.request::<()>(0)?;
        let Session { card, handles, .. } = self.session()?;
        let qp = handles.get::<Qp>(request.handle)?;
        card.modify_qp(qp.number, &attributes(request, mask)?, mask)?;
        if mask.contains(QpMask::PATH) {
            qp.destination = request.dest;
        }
        driver.output.set(&())
    }

    pub(super) fn query_qp(&mut self, handle: u32) -> Result<QueryQpResponse> {
        let Session { card, handles, .. } = self.session()?;
        let qp = handles.get::<Qp>(handle)?;
        let now = card.query_qp(qp.number)?;
        Ok(QueryQpResponse {
            dest: if now.path == Path::default() {
                QpDestination::default()
            } else {
                qp.destination
            },
            cap: qp.capabilities,
            qkey: now.qkey,
            rq_psn: now.receive_psn,
            sq_psn: now.send_psn,
            dest_qp_num: now.peer_qpn,
            qp_access_flags: now.access.bits(),
            pkey_index: now.pkey_index,
            qp_state: now.state as u8,
            cur_qp_state: now.state as u8,
            path_mtu: mtu_code(now.mtu),
            max_rd_atomic: now.initiator_depth,
            max_dest_rd_atomic: now.responder_depth,
            min_rnr_timer: now.min_rnr_timer,
            port_num: now.port,
            timeout: now.timeout,
            retry_cnt: now.retry_count,
            rnr_retry: now.rnr_retry,
            sq_sig_all: qp.signals_all.into(),
            ..Default::default()
        })
    }

    pub(super) fn destroy_qp(&mut self, handle: u32) -> Result<Reported> {
        let Session { card, handles, uars, events, .. } = self.session()?;
        handles.remove(handle, |qp: &mut Qp| {
            card.destroy_qp(qp.number)?;
            if let Some(index) = qp.static_register {
                uars.count_user(index, -1);
            }
            Ok(())
        })?;
        Ok(events.routes().unsubscribe(handle))
    }

    pub(super) fn set_multicast(
        &mut self,
        handle: u32,
        group: [u8; 16],
        member: bool,
    ) -> Result<()> {
        let Session { card, handles, .. } = self.session()?;
        let qp = handles.get::<Qp>(handle)?.number;
        if member { card.attach_multicast(qp, group) } else { card.detach_multicast(qp, group) }
    }
}
