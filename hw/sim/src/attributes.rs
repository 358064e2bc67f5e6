//! A queue pair's attributes, and which of them each change of state takes.

use crate::{Access, Transport};

/// A queue pair's state, numbered as `enum ibv_qp_state`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum QpState {
    /// New, or wiped.
    #[default]
    Reset = 0,
    /// Receives may be posted.
    Init = 1,
    /// Ready to receive.
    Rtr = 2,
    /// Ready to send.
    Rts = 3,
    /// The send queue starts nothing new.
    Sqd = 4,
    /// An unreliable send queue failed; receiving goes on.
    Sqe = 5,
    /// Failed: all work is flushed.
    Error = 6,
}

bitflags::bitflags! {
    /// The attributes that a modification sets, numbered as `enum ibv_qp_attr_mask`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct QpMask: u32 {
        /// [`QpAttributes::state`].
        const STATE = 1;
        /// [`QpAttributes::current_state`].
        const CURRENT_STATE = 1 << 1;
        /// [`QpAttributes::notify_drained`].
        const NOTIFY_DRAINED = 1 << 2;
        /// [`QpAttributes::access`].
        const ACCESS = 1 << 3;
        /// [`QpAttributes::pkey_index`].
        const PKEY_INDEX = 1 << 4;
        /// [`QpAttributes::port`].
        const PORT = 1 << 5;
        /// [`QpAttributes::qkey`].
        const QKEY = 1 << 6;
        /// [`QpAttributes::path`].
        const PATH = 1 << 7;
        /// [`QpAttributes::mtu`].
        const MTU = 1 << 8;
        /// [`QpAttributes::timeout`].
        const TIMEOUT = 1 << 9;
        /// [`QpAttributes::retry_count`].
        const RETRY_COUNT = 1 << 10;
        /// [`QpAttributes::rnr_retry`].
        const RNR_RETRY = 1 << 11;
        /// [`QpAttributes::receive_psn`].
        const RECEIVE_PSN = 1 << 12;
        /// [`QpAttributes::initiator_depth`].
        const INITIATOR_DEPTH = 1 << 13;
        /// An alternate path, which is not modelled.
        const ALTERNATE_PATH = 1 << 14;
        /// [`QpAttributes::min_rnr_timer`].
        const MIN_RNR_TIMER = 1 << 15;
        /// [`QpAttributes::send_psn`].
        const SEND_PSN = 1 << 16;
        /// [`QpAttributes::responder_depth`].
        const RESPONDER_DEPTH = 1 << 17;
        /// The state of path migration, which is ignored.
        const MIGRATION_STATE = 1 << 18;
        /// The size of the queues, which cannot change.
        const CAPACITY = 1 << 19;
        /// [`QpAttributes::peer_qpn`].
        const PEER_QPN = 1 << 20;
    }
}

/// The way to a peer's port: `struct ibv_ah_attr`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Path {
    /// The local port.
    pub port: u8,
    /// The peer's LID.
    pub lid: u16,
    /// The service level.
    pub service_level: u8,
    /// The global route, which RoCE requires.
    pub global: Option<GlobalRoute>,
}

/// `struct ibv_global_route`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GlobalRoute {
    /// The peer's GID.
    pub gid: [u8; 16],
    /// The local GID's index.
    pub source_index: u8,
    /// The hop limit.
    pub hop_limit: u8,
    /// The traffic class.
    pub traffic_class: u8,
    /// The flow label.
    pub flow_label: u32,
}

/// `struct ibv_qp_attr`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QpAttributes {
    /// The state.
    pub state: QpState,
    /// The state that the caller believes it is in.
    pub current_state: QpState,
    /// Raise an event once the send queue has drained.
    pub notify_drained: bool,
    /// What peers may do.
    pub access: Access,
    /// The partition key's index.
    pub pkey_index: u16,
    /// The local port.
    pub port: u8,
    /// The key that datagrams must carry.
    pub qkey: u32,
    /// The way to the peer.
    pub path: Path,
    /// The path MTU in bytes.
    pub mtu: u32,
    /// An acknowledgement is awaited for 4.096 µs × 2^timeout; 0 is for ever.
    pub timeout: u8,
    /// Retransmissions after a timeout.
    pub retry_count: u8,
    /// Retransmissions after "receiver not ready"; 7 is for ever.
    pub rnr_retry: u8,
    /// The next packet sequence number expected.
    pub receive_psn: u32,
    /// READs and atomics that this end may have outstanding.
    pub initiator_depth: u8,
    /// The code for how long a peer waits after "receiver not ready".
    pub min_rnr_timer: u8,
    /// The next packet sequence number to send.
    pub send_psn: u32,
    /// READs and atomics that the peer may have outstanding.
    pub responder_depth: u8,
    /// The peer's queue pair.
    pub peer_qpn: u32,
}

/// Whether the change exists and `mask` has all that it requires and nothing that it does not
/// take (InfiniBand's "Modify Queue Pair" verb, which Linux checks in `ib_modify_qp_is_ok`).
pub(crate) fn allows(transport: Transport, from: QpState, to: QpState, mask: QpMask) -> bool {
    use QpMask as M;
    use QpState::{Error, Init, Reset, Rtr, Rts, Sqd, Sqe};

    let none = M::empty();
    let by_transport = |datagram: M, connected: M, reliable: M| match transport {
        Transport::Ud => datagram,
        Transport::Uc => connected,
        Transport::Rc => connected | reliable,
    };
    let rights = by_transport(M::QKEY, M::ACCESS, none);
    let retries = M::TIMEOUT | M::RETRY_COUNT | M::RNR_RETRY | M::INITIATOR_DEPTH;
    let responder = M::RESPONDER_DEPTH | M::MIN_RNR_TIMER;
    let migration = M::ALTERNATE_PATH | M::MIGRATION_STATE;
    let running = M::CURRENT_STATE | rights | by_transport(none, migration, M::MIN_RNR_TIMER);
    let (required, optional) = match (from, to) {
        (_, Reset) | (Init | Rtr | Rts | Sqd | Sqe | Error, Error) => (none, none),
        (Reset, Init) => (M::PKEY_INDEX | M::PORT | rights, none),
        (Init, Init) => (none, M::PKEY_INDEX | M::PORT | rights),
        (Init, Rtr) => (
            by_transport(none, M::PATH | M::MTU | M::PEER_QPN | M::RECEIVE_PSN, responder),
            M::PKEY_INDEX | rights | by_transport(none, M::ALTERNATE_PATH, none),
        ),
        (Rtr, Rts) => (M::SEND_PSN | by_transport(none, none, retries), running),
        (Rts | Sqd, Rts) => (none, running),
        (Rts, Sqd) => (none, M::NOTIFY_DRAINED),
        (Sqd, Sqd) => {
            let path = by_transport(none, M::PATH | migration, M::PORT | retries | responder);
            (none, M::PKEY_INDEX | rights | path)
        }
        (Sqe, Rts) => (none, M::CURRENT_STATE | rights),
        _ => return false,
    };
    mask.contains(required) && (required | optional | M::STATE).contains(mask)
}

impl QpAttributes {
    /// Takes from `new` the fields that `mask` names.
    pub(crate) fn update(&mut self, new: &Self, mask: QpMask) {
        macro_rules! take {
            ($($bit:ident => $field:ident),* $(,)?) => {
                $(if mask.contains(QpMask::$bit) { self.$field = new.$field; })*
            };
        }
        take! {
            STATE => state, NOTIFY_DRAINED => notify_drained, ACCESS => access,
            PKEY_INDEX => pkey_index, PORT => port, QKEY => qkey, PATH => path, MTU => mtu,
            TIMEOUT => timeout, RETRY_COUNT => retry_count, RNR_RETRY => rnr_retry,
            RECEIVE_PSN => receive_psn, INITIATOR_DEPTH => initiator_depth,
            MIN_RNR_TIMER => min_rnr_timer, SEND_PSN => send_psn,
            RESPONDER_DEPTH => responder_depth, PEER_QPN => peer_qpn,
        }
        // Linux cuts these to size, with a warning (core/verbs.c, `_ib_modify_qp`).
        self.receive_psn &= 0xff_ffff;
        self.send_psn &= 0xff_ffff;
    }

    /// Whether each value fits the card's field for it. A ConnectX's firmware has refused a
    /// `retry_cnt` of 20 as a bad parameter (<https://github.com/charmplusplus/charm/pull/2712>).
    pub(crate) fn fits(&self) -> bool {
        self.retry_count.max(self.rnr_retry) < 1 << 3
            && self.timeout.max(self.min_rnr_timer) < 1 << 5
            && self.peer_qpn < 1 << 24
    }
}

impl Path {
    /// Whether each value fits the packet's field for it.
    pub(crate) fn fits(&self) -> bool {
        self.service_level < 1 << 4 && self.global.is_none_or(|route| route.flow_label < 1 << 20)
    }
}
