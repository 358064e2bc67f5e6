//! An id: what a socket is to TCP.

use std::time::{Duration, Instant};

use super::address::{Address, Place};
use crate::Transport;
use crate::host::abi::cm::{self, ConnParam, Ece};
use crate::host::caller::FileId;

/// Linux sends a message 16 times, 4.3 s apart (`CMA_MAX_CM_RETRIES`, `CMA_CM_RESPONSE_TIMEOUT`).
const PATIENCE: Duration = Duration::from_secs(69);
/// The lifetime of a RoCE packet, there and back (`CMA_IBOE_PACKET_LIFETIME`).
const TIMEWAIT: Duration = Duration::from_millis(2150);

/// `enum rdma_cm_state` and, from `RequestSent` on, `enum ib_cm_state`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum State {
    Idle,
    Bound,
    AddressResolved,
    RouteResolved,
    Listening,
    RequestSent,
    RequestReceived,
    ReplySent,
    ReplyReceived,
    Established,
    DisconnectSent,
    DisconnectReceived,
    Timewait,
    Ended,
    Removed,
}

/// What one end has said in its request or its reply.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Said {
    pub param: ConnParam,
    pub ece: Ece,
    /// The first PSN that it expects.
    pub psn: u32,
}

#[derive(Clone, Debug)]
pub(super) struct Id {
    pub host: String,
    pub channel: FileId,
    /// The program's name for it. A request has none until it is accepted.
    pub uid: u64,
    pub port_space: u16,
    pub transport: Transport,
    pub state: State,
    /// When it stops waiting for its peer.
    pub deadline: Option<Instant>,
    /// The events that the program has fetched.
    pub reported: u32,

    pub source: Option<Address>,
    pub destination: Option<Address>,
    pub local: Option<Place>,
    pub remote: Option<Place>,
    /// Whether it came as a request. Such an id does not hold its listener's port.
    pub is_passive: bool,
    /// For a listener, how many more requests may wait to be fetched.
    pub backlog: u32,
    pub peer: Option<u32>,
    pub ours: Said,
    pub theirs: Said,

    pub reuses_address: bool,
    pub is_one_family: bool,
    pub traffic_class: u8,
    pub ack_timeout: Option<u8>,
}

impl Id {
    pub(super) fn new(host: &str, channel: FileId, port_space: u16, transport: Transport) -> Self {
        Self {
            host: host.into(),
            channel,
            uid: 0,
            port_space,
            transport,
            state: State::Idle,
            deadline: None,
            reported: 0,
            source: None,
            destination: None,
            local: None,
            remote: None,
            is_passive: false,
            backlog: 0,
            peer: None,
            ours: Said { psn: fastrand::u32(..1 << 24), ..Said::default() },
            theirs: Said::default(),
            reuses_address: false,
            is_one_family: false,
            traffic_class: 0,
            ack_timeout: None,
        }
    }

    pub(super) fn enter(&mut self, state: State) {
        let wait = match state {
            State::RequestSent | State::ReplySent | State::DisconnectSent => Some(PATIENCE),
            State::Timewait => Some(TIMEWAIT),
            _ => None,
        };
        (self.state, self.deadline) = (state, wait.map(|wait| Instant::now() + wait));
    }

    pub(super) fn is_datagram(&self) -> bool {
        self.transport == Transport::Ud
    }

    /// `RDMA_UDP_QKEY`, or that of IPoIB's broadcast group.
    pub(super) fn qkey(&self) -> u32 {
        if self.port_space == cm::PORT_SPACE_IPOIB { 0x0b1b } else { 0x0123_4567 }
    }
}
