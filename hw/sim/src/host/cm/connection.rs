//! The messages between two ids: request, reply, ready, reject and disconnect, or for datagrams a
//! service's lookup (Linux's `cm.c`).

use zerocopy::IntoBytes;

use super::Manager;
use super::channel::Event;
use super::id::{Id, Said, State};
use crate::host::abi::cm::{ConnParam, Connect, Ece, EventKind, PrivateData, UdParam};
use crate::host::errno::{EINVAL, Errno, Result, require};
use crate::host::network::Network;

// The private data that each message holds. A request by IP address spends some on the two addresses.
const REQUEST_BYTES: u8 = 92;
const LOOKUP_BYTES: u8 = 216;
const ADDRESS_BYTES: u8 = 36;
const REPLY_BYTES: u8 = 196;
const LOOKUP_REPLY_BYTES: u8 = 136;
const REJECTION_BYTES: u8 = 148;

// `enum ib_cm_rej_reason`.
const REJECTED_BY_TIMEOUT: i32 = 4;
const NO_LISTENER: i32 = 8;
const REJECTED_BY_PROGRAM: i32 = 28;
const UNSUPPORTED_OPTION: i32 = 35;
// `enum ib_cm_sidr_status`.
const NO_SERVICE: i32 = 1;
const LOOKUP_REJECTED: i32 = 2;

/// Private data as it arrives: padded to all that its message holds.
fn padded(data: &PrivateData, len: u8, room: u8) -> Result<(PrivateData, u8)> {
    require(len <= room, EINVAL)?;
    let mut data = *data;
    data.as_flattened_mut()[len.into()..].fill(0);
    Ok((data, room))
}

impl Id {
    fn say(&mut self, Connect { mut param, ece, .. }: Connect, room: u8) -> Result<()> {
        (param.private_data, param.private_data_len) =
            padded(&param.private_data, param.private_data_len, room)?;
        param.retry_count = param.retry_count.min(7);
        param.rnr_retry_count = param.rnr_retry_count.min(7);
        self.ours = Said { param, ece, ..self.ours };
        Ok(())
    }

    /// An event with what the peer has said, as seen from this end.
    fn heard(&self, kind: EventKind, network: &Network) -> Event {
        let (Said { param, ece, .. }, event) = (self.theirs, Event::new(kind, 0));
        let ConnParam { qp_num, private_data, private_data_len, .. } = param;
        if self.is_datagram() {
            let (qkey, ah) = (self.qkey(), self.address_handle(network).unwrap_or_default());
            let param =
                UdParam { qp_num, qkey, ah, private_data, private_data_len, ..Default::default() };
            return event.with(param.as_bytes(), ece);
        }
        let (responder_resources, initiator_depth) =
            (param.initiator_depth, param.responder_resources);
        event.with(ConnParam { responder_resources, initiator_depth, ..param }.as_bytes(), ece)
    }

    fn reaches_peer(&self, network: &Network) -> bool {
        self.local.as_ref().zip(self.remote.as_ref()).is_some_and(|(a, b)| a.mtu_to(b, network) > 0)
    }

    fn rejection(&self, reason: i32, data: (PrivateData, u8)) -> Event {
        let (private_data, private_data_len) = data;
        if self.is_datagram() {
            let status = if reason == NO_LISTENER { NO_SERVICE } else { LOOKUP_REJECTED };
            let param = UdParam { private_data, private_data_len, ..Default::default() };
            return Event::new(EventKind::Unreachable, status)
                .with(param.as_bytes(), Ece::default());
        }
        let param = ConnParam { private_data, private_data_len, ..Default::default() };
        Event::new(EventKind::Rejected, reason).with(param.as_bytes(), Ece::default())
    }
}

impl Manager {
    fn in_state(&mut self, number: u32, state: State) -> Result<&mut Id> {
        self.ids.get_mut(&number).filter(|id| id.state == state).ok_or(EINVAL)
    }

    /// Lets an id's peer `receive` a message, unless that is lost on the way.
    fn send(
        &mut self,
        network: &Network,
        from: u32,
        receive: impl FnOnce(&mut Id) -> Option<Event>,
    ) {
        let sender = self.ids.get(&from).filter(|id| id.reaches_peer(network));
        let Some(peer) = sender.and_then(|id| id.peer) else { return };
        if let Some(event) = self.ids.get_mut(&peer).and_then(receive) {
            self.post(peer, event);
        }
    }

    pub(super) fn connect(&mut self, network: &Network, request: Connect) -> Result<()> {
        require(request.param.valid != 0, EINVAL)?;
        let id = self.in_state(request.id, State::RouteResolved)?;
        let room = if id.is_datagram() { LOOKUP_BYTES } else { REQUEST_BYTES };
        let is_by_gid = id.destination.is_some_and(|address| address.is_gid);
        id.say(request, if is_by_gid { room } else { room - ADDRESS_BYTES })?;
        id.enter(State::RequestSent);
        self.deliver_request(network, request.id);
        Ok(())
    }

    /// A request that is lost, or finds the backlog full, stays undelivered and is sent again.
    pub(super) fn deliver_request(&mut self, network: &Network, number: u32) {
        let caller = self.ids.get(&number).filter(|id| id.reaches_peer(network)).cloned();
        let Some((caller, place)) = caller.and_then(|id| id.remote.clone().map(|it| (id, it)))
        else {
            return;
        };
        let listener = self.ids.iter_mut().find(|(_, id)| id.listens_for(&caller, &place));
        let Some((&listening, listener)) = listener else {
            self.ids.entry(number).and_modify(|id| id.enter(State::Ended));
            return self.post(number, caller.rejection(NO_LISTENER, Default::default()));
        };
        let Some(backlog) = listener.backlog.checked_sub(1) else { return };
        listener.backlog = backlog;
        let mut id = Id {
            source: caller.destination,
            destination: caller.source,
            local: Some(place),
            remote: caller.local,
            is_passive: true,
            peer: Some(number),
            theirs: caller.ours,
            traffic_class: caller.traffic_class,
            ack_timeout: caller.ack_timeout,
            ..Id::new(&listener.host, listener.channel, listener.port_space, listener.transport)
        };
        // Until it replies, it is taken to grant the depths that were asked for.
        id.ours.param.responder_resources = id.theirs.param.initiator_depth;
        id.enter(State::RequestReceived);
        let (mut event, new) = (id.heard(EventKind::ConnectRequest, network), self.next_number());
        event.response.id = new;
        self.ids.insert(new, id);
        self.ids.entry(number).and_modify(|id| id.peer = Some(new));
        self.post(listening, event);
    }

    /// Replies to a request or, with no parameters, confirms a reply.
    pub(super) fn accept(&mut self, network: &Network, uid: u64, reply: Connect) -> Result<()> {
        if reply.param.valid == 0 {
            self.in_state(reply.id, State::ReplyReceived)?.enter(State::Established);
            self.send(network, reply.id, Id::establish);
            return Ok(());
        }
        let id = self.in_state(reply.id, State::RequestReceived)?;
        let (room, ours, theirs, kind) = if id.is_datagram() {
            (LOOKUP_REPLY_BYTES, State::Ended, State::Ended, EventKind::Established)
        } else {
            (REPLY_BYTES, State::ReplySent, State::ReplyReceived, EventKind::ConnectResponse)
        };
        id.say(reply, room)?;
        id.uid = uid;
        id.enter(ours);
        let said = id.ours;
        self.send(network, reply.id, |caller| {
            (caller.state == State::RequestSent).then(|| {
                caller.theirs = said;
                caller.enter(theirs);
                caller.heard(kind, network)
            })
        });
        Ok(())
    }

    /// The program has had data before the peer's confirmation.
    pub(super) fn notify(&mut self, number: u32) -> Result<()> {
        let id = self.ids.get_mut(&number).ok_or(EINVAL)?;
        require(id.state != State::Established, Errno(libc::EISCONN))?;
        let event = id.establish().ok_or(EINVAL)?;
        self.post(number, event);
        Ok(())
    }

    pub(super) fn reject(
        &mut self,
        network: &Network,
        number: u32,
        reason: i32,
        (data, len): (&PrivateData, u8),
    ) -> Result<()> {
        let reason = if reason == 0 { REJECTED_BY_PROGRAM } else { reason };
        require(matches!(reason, REJECTED_BY_PROGRAM | UNSUPPORTED_OPTION), EINVAL)?;
        let id = self.ids.get(&number).filter(|id| id.is_connecting()).ok_or(EINVAL)?;
        let room = if id.is_datagram() { LOOKUP_REPLY_BYTES } else { REJECTION_BYTES };
        self.send_rejection(network, number, reason, padded(data, len, room)?);
        Ok(())
    }

    fn send_rejection(
        &mut self,
        network: &Network,
        number: u32,
        reason: i32,
        data: (PrivateData, u8),
    ) {
        self.ids.entry(number).and_modify(|id| id.enter(State::Ended));
        self.send(network, number, |peer| {
            peer.is_connecting().then(|| {
                peer.enter(State::Ended);
                peer.rejection(reason, data)
            })
        });
    }

    /// Asks to disconnect, or answers a peer that has.
    pub(super) fn disconnect(&mut self, network: &Network, number: u32) -> Result<()> {
        let id =
            self.ids.get_mut(&number).filter(|id| id.state >= State::Listening).ok_or(EINVAL)?;
        let (ours, expected, theirs) = match id.state {
            State::Established => {
                (State::DisconnectSent, State::Established, State::DisconnectReceived)
            }
            State::DisconnectReceived => (State::Timewait, State::DisconnectSent, State::Timewait),
            _ => return Ok(()),
        };
        id.enter(ours);
        let is_peer_gone = id.peer.is_none() && id.reaches_peer(network);
        self.send(network, number, |peer| {
            (peer.state == expected).then(|| {
                peer.enter(theirs);
                Event::new(EventKind::Disconnected, 0)
            })
        });
        if is_peer_gone && ours == State::DisconnectSent {
            // The peer's kernel answers for an id that it no longer has (`cm_issue_drep`).
            self.ids.entry(number).and_modify(|id| id.enter(State::Timewait));
            self.post(number, Event::new(EventKind::Disconnected, 0));
        }
        Ok(())
    }

    /// Tells the peer of an id that is being destroyed (`cm_destroy_id`).
    pub(super) fn hang_up(&mut self, network: &Network, number: u32) {
        let Some(id) = self.ids.get(&number) else { return };
        let (peer, nothing) = (id.peer, (PrivateData::default(), REJECTION_BYTES));
        match id.state {
            State::RequestSent => {
                self.send_rejection(network, number, REJECTED_BY_TIMEOUT, nothing)
            }
            _ if id.is_connecting() => {
                self.send_rejection(network, number, REJECTED_BY_PROGRAM, nothing)
            }
            _ => drop(self.disconnect(network, number)),
        }
        // A caller whose request this was must not send it again.
        let peer = peer.and_then(|peer| self.ids.get_mut(&peer));
        if let Some(peer) = peer.filter(|peer| peer.state != State::RequestSent) {
            peer.peer = None;
        }
    }

    pub(super) fn time_out(&mut self, number: u32) {
        let Some(id) = self.ids.get_mut(&number) else { return };
        let (state, event) = match id.state {
            State::Timewait => (State::Ended, Event::new(EventKind::TimewaitExit, 0)),
            State::DisconnectSent => {
                (State::Timewait, Event::new(EventKind::Disconnected, -libc::ETIMEDOUT))
            }
            _ => (State::Ended, Event::new(EventKind::Unreachable, -libc::ETIMEDOUT)),
        };
        id.enter(state);
        self.post(number, event);
    }
}

impl Id {
    fn is_connecting(&self) -> bool {
        (State::RequestSent..State::Established).contains(&self.state)
    }

    fn establish(&mut self) -> Option<Event> {
        (self.state == State::ReplySent).then(|| {
            self.enter(State::Established);
            Event::new(EventKind::Established, 0)
        })
    }
}
