//! A valid example of every command, for the fuzzer to spoil.
//!
//! They name the objects that the first few make when run in order on a new context.

use zerocopy::{Immutable, IntoBytes};

use super::program::MAPPED;
use crate::QpMask;
use crate::host::abi::mlx5;
use crate::host::abi::verbs::*;

pub(super) const SEND_RING: u64 = QP_RINGS + 4 * 16;
pub(super) const QP_RECORD: u64 = RECORDS + 16;
pub(super) const RECORDS: u64 = MAPPED.start + 0x4000;
pub(super) const QP_RINGS: u64 = MAPPED.start + 0x5000;
pub(super) const SRQ_RING: u64 = MAPPED.start + 0x6000;
pub(super) const DATA: u64 = MAPPED.start + 0x8000;
const CQ_RING: u64 = MAPPED.start + 0x7000;

const PD: u32 = 0;
const CQ: u32 = 1;
const MR: u32 = 2;
const SRQ: u32 = 3;
const QP: u32 = 4;
const EXTENDED: u32 = 1 << 31;
const MLX5: u16 = 0x1000;

/// The samples that make a context, and in it a queue pair that is connected to itself.
pub(super) const SET_UP: usize = 9;

pub(super) enum Value {
    In(Vec<u8>),
    Out(u16),
    Handle(u32),
}

pub(super) enum Sample {
    /// The number, the request less the response's address, the response's length, and the
    /// driver's request.
    Command(u32, Vec<u8>, u16, Vec<u8>),
    /// The object, the method and the attributes.
    Method(u16, u16, Vec<(u16, Value)>),
}

pub(super) fn bytes(value: impl IntoBytes + Immutable) -> Vec<u8> {
    value.as_bytes().to_vec()
}

/// The sample numbered `index`, if there is one. `qpn` is the queue pair's number.
pub(super) fn sample(index: usize, qpn: u32) -> Option<Sample> {
    use Sample::{Command, Method};
    use Value::{Handle, In, Out};

    let context = || {
        let (flags, max_cqe_version) = (u32::from(index != 0), 1);
        bytes(mlx5::AllocContext { total_num_bfregs: 4, flags, max_cqe_version, ..<_>::default() })
    };
    let region = RegisterMr { start: DATA, length: 0x1000, iova: DATA, pd: PD, access: 15 };
    let cq = CreateCq { cqe: 15, comp_channel: -1, ..Default::default() };
    let cq_ring = || {
        let (buf_addr, db_addr) = (CQ_RING, RECORDS);
        bytes(mlx5::CreateCq { buf_addr, db_addr, cqe_size: 64, ..Default::default() })
    };
    let srq_ring =
        || bytes(mlx5::CreateSrq { buf_addr: SRQ_RING, db_addr: RECORDS + 8, ..<_>::default() });
    let qp = CreateQp { pd: PD, send_cq: CQ, recv_cq: CQ, srq: SRQ, qp_type: 2, ..<_>::default() };
    let qp_rings = || {
        bytes(mlx5::CreateQp {
            buf_addr: QP_RINGS,
            db_addr: QP_RECORD,
            sq_wqe_count: 16,
            rq_wqe_count: 4,
            rq_wqe_shift: 4,
            ..Default::default()
        })
    };
    let modify = |qp_state, mask: QpMask| {
        bytes(ModifyQp {
            dest: QpDestination { dlid: 1, port_num: 1, ..Default::default() },
            handle: QP,
            attr_mask: (mask | QpMask::STATE).bits(),
            dest_qp_num: qpn,
            qp_access_flags: 15,
            qp_state,
            path_mtu: 3,
            max_rd_atomic: 1,
            max_dest_rd_atomic: 1,
            port_num: 1,
            timeout: 1,
            ..Default::default()
        })
    };
    let none = Vec::new;
    let number = |value: u64| In(bytes(value));
    let word = |value: u32| In(bytes(value));
    let firmware = |opcode: u16| {
        let [_, a, b, c] = qpn.to_be_bytes();
        In([&opcode.to_be_bytes()[..], &[0; 7], &[a, b, c], &[0; 4]].concat())
    };

    use QpMask as M;
    Some(match index {
        0 => Command(0, none(), 8, context()),
        1 => Command(3, none(), 4, none()),
        2 => Command(18, bytes(cq)[..24].to_vec(), 8, cq_ring()),
        3 => Command(9, bytes(region), 12, none()),
        4 => {
            let srq = CreateSrq { pd: PD, max_wr: 3, max_sge: 1, ..Default::default() };
            Command(32, bytes(srq), 16, srq_ring())
        }
        5 => Command(24, bytes(qp)[..48].to_vec(), 32, qp_rings()),
        6 => Command(26, modify(1, M::PKEY_INDEX | M::PORT | M::ACCESS), 0, none()),
        7 => {
            let path = M::PATH | M::MTU | M::PEER_QPN | M::RECEIVE_PSN;
            Command(26, modify(2, path | M::RESPONDER_DEPTH | M::MIN_RNR_TIMER), 0, none())
        }
        8 => {
            let retries = M::TIMEOUT | M::RETRY_COUNT | M::RNR_RETRY;
            Command(26, modify(3, retries | M::SEND_PSN | M::INITIATOR_DEPTH), 0, none())
        }
        9 => Command(EXTENDED | 26, modify(4, M::empty()), 8, none()),
        10 => Command(1, none(), 176, none()),
        11 => Command(2, bytes(1u64), 40, none()),
        12 => Command(4, bytes(PD), 0, none()),
        13 => Command(5, bytes(CreateAh { dlid: 1, port_num: 1, ..<_>::default() }), 4, none()),
        14 => Command(8, bytes(QP + 1), 0, none()),
        15 => Command(11, bytes(ReregisterMr { mr: MR, flags: 7, new: region }), 8, none()),
        16 => Command(13, bytes(MR), 0, none()),
        17 => Command(17, none(), 4, none()),
        18 => {
            let ring = mlx5::ResizeCq { buf_addr: DATA, cqe_size: 64, ..Default::default() };
            Command(19, bytes([CQ, 31]), 8, bytes(ring))
        }
        19 => Command(20, bytes([CQ, 0]), 8, none()),
        20 => Command(25, bytes([QP, 0]), 128, none()),
        21 => Command(27, bytes([QP, 0]), 4, none()),
        22 => Command(30, bytes([0xff, 0, 0, 0, QP, 0xc000]), 0, none()),
        23 => Command(31, bytes([0xff, 0, 0, 0, QP, 0xc000]), 0, none()),
        24 => Command(33, bytes([SRQ, 2, 0, 1]), 0, none()),
        25 => Command(34, bytes([SRQ, 0]), 16, none()),
        26 => Command(35, bytes([SRQ, 0]), 4, none()),
        27 => Command(39, bytes(CreateExtendedSrq { max_wr: 3, ..<_>::default() }), 16, srq_ring()),
        28 => Command(EXTENDED | 1, bytes(0u64), 304, none()),
        29 => Command(EXTENDED | 18, bytes(cq), 16, cq_ring()),
        30 => Command(EXTENDED | 24, bytes(qp), 40, qp_rings()),

        31 => Method(0, 3, vec![(0, Out(4)), (1, Out(8)), (MLX5, In(context()))]),
        32 => Method(0, 2, vec![(0, number(1)), (1, Out(48))]),
        33 => Method(0, 4, vec![(0, Out(4)), (1, Out(8)), (MLX5, Out(72))]),
        34 => Method(0, 5, vec![(0, number(32)), (1, word(0)), (2, Out(512)), (3, Out(8))]),
        35 => Method(0, 6, vec![(0, number(1)), (1, number(0)), (2, word(0)), (3, Out(32))]),
        36 => Method(0, 7, vec![(0, number(1)), (1, Out(8))]),
        37 => Method(1, 0, vec![(0, Handle(PD))]),
        38 => Method(1, MLX5, vec![(MLX5, Handle(PD)), (MLX5 + 1, Out(4))]),
        39 => {
            let core = [Handle(0), word(15), number(0), Handle(1), word(0), word(0), Out(4)];
            Method(3, 0, (0..).zip(core).chain([(7, Handle(0)), (MLX5, In(cq_ring()))]).collect())
        }
        40 => Method(3, 1, vec![(0, Handle(CQ)), (1, Out(8))]),
        41 => {
            let handles = [(0, 0), (2, PD), (3, SRQ), (4, CQ), (5, CQ)];
            let rest = [(7, number(0)), (8, In(bytes(qp.cap))), (9, number(2)), (10, word(0))];
            let outputs = [(13, Out(20)), (14, Out(4)), (MLX5, In(qp_rings()))];
            let handles = handles.into_iter().map(|(id, handle)| (id, Handle(handle)));
            Method(4, 0, handles.chain(rest).chain(outputs).collect())
        }
        42 => Method(4, 1, vec![(0, Handle(QP)), (1, Out(4))]),
        43 => {
            let inputs = (4..).zip([number(0), word(3), word(1), word(0)]);
            let rest = [(0, Handle(0)), (1, Handle(PD)), (9, number(0)), (MLX5, In(srq_ring()))];
            Method(5, 0, inputs.chain(rest).chain([(11, Out(4)), (12, Out(4))]).collect())
        }
        44 => Method(5, 1, vec![(0, Handle(SRQ)), (1, Out(4))]),
        45 => Method(6, 0, vec![(0, Handle(QP + 1))]),
        46 => Method(7, 1, vec![(0, Handle(MR))]),
        47 => Method(7, 3, (0..).zip([Handle(MR), Out(4), Out(4), Out(8), Out(8)]).collect()),
        48 => {
            let inputs = (3..).zip([number(DATA), number(DATA), number(0x1000), word(15)]);
            let rest = [(0, Handle(0)), (1, Handle(PD)), (9, Out(4)), (10, Out(4))];
            Method(7, 5, inputs.chain(rest).collect())
        }
        49 => Method(16, 0, vec![(0, Handle(0))]),
        50 => Method(MLX5, MLX5, (MLX5..).zip([firmware(0x100), Out(64)]).collect()),
        51 => Method(
            MLX5 + 1,
            MLX5 + 3,
            (MLX5..).zip([Handle(QP), firmware(0x50b), Out(64)]).collect(),
        ),
        52 => {
            let attributes = [Handle(0), number(0), Out(8), Out(4), Out(4)];
            Method(MLX5 + 8, MLX5, (MLX5..).zip(attributes).collect())
        }
        53 => Method(MLX5 + 8, MLX5 + 1, vec![(MLX5, Handle(QP + 1))]),
        _ => return None,
    })
}
