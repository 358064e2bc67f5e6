//! The last step of the handshake, which runs over RDMA.
//!
//! The initiator writes its ready record first, since only it knows that both queue pairs are
//! connected. The responder answers once it has checked that record's tag, so its protocol's keys
//! go only to a peer that holds the pre-shared key now, and not to one that replays an offer.

use super::message::{Transcript, abridged, printable};
use super::{ConnectError, Disconnected, Endpoint, Link, LinkedQueue, catalog};
use crate::Instant;
use crate::queue::Wakers;
use crate::stats::trace;
use crate::worker::{Attempt, Lease, Polled, Source, Status, Waitable, WorkerState};
use alloc::rc::Rc;
use alloc::string::ToString;
use alloc::vec::Vec;
use bluebell_layouts::Layout;
use bluebell_layouts::handshake::{ControlKey, Ready, TAG_LEN, refusal};
use core::fmt;
use core::time::Duration;
use hmac::{Hmac, Mac};
use sha2::Sha256;
use zerocopy::{FromBytes, IntoBytes};

/// A connection whose blobs have been exchanged, and whose ends are confirming it over RDMA.
///
/// Both ends have to poll or wait. Whenever this end can go on, its worker gives an
/// [`Event::Ready`](crate::Event::Ready) with the options' [token](super::ConnectOptions::token).
#[must_use = "the connection is not made until this has been polled to its end"]
pub struct Connecting<'w, E: Endpoint<'w>> {
    /// `None` once the handshake has ended.
    state: Option<(LinkedQueue<'w>, Preparation<'w, E>)>,
    transcript: Transcript,
    timeout: Duration,
    deadline: Instant,
    worker: Rc<WorkerState>,
    /// For futures that wait once the handshake has ended, which is always ready.
    no_wakers: Wakers,
    _lease: Lease<'w>,
}

/// An error is kept until it has reached the peer.
type Preparation<'w, E> = Result<Prepared<'w, E>, ConnectError>;
type Prepared<'w, E> = (<E as super::Protocol<'w>>::Prepared, <E as super::Protocol<'w>>::Keys);

impl<'w, E: Endpoint<'w>> Connecting<'w, E> {
    pub(super) fn initiate(
        mut linked: LinkedQueue<'w>,
        preparation: Preparation<'w, E>,
        transcript: Transcript,
        timeout: Duration,
        peer: ControlKey,
    ) -> Result<Self, ConnectError> {
        linked.link.control().set_peer(peer);
        announce(&mut linked, &transcript, preparation.as_ref().map(|(_, keys)| keys.as_bytes()))?;
        Ok(Self::new(linked, preparation, transcript, timeout))
    }

    pub(super) fn respond(
        linked: LinkedQueue<'w>,
        prepared: Prepared<'w, E>,
        transcript: Transcript,
        timeout: Duration,
    ) -> Self {
        Self::new(linked, Ok(prepared), transcript, timeout)
    }

    fn new(
        linked: LinkedQueue<'w>,
        preparation: Preparation<'w, E>,
        transcript: Transcript,
        timeout: Duration,
    ) -> Self {
        let worker = Rc::clone(linked.link.worker());
        let (state, deadline) = (Some((linked, preparation)), worker.now() + timeout);
        let (no_wakers, _lease) = Default::default();
        Self { state, transcript, timeout, deadline, worker, no_wakers, _lease }.by(deadline)
    }

    /// Moves the deadline, for a handshake that began earlier.
    pub(super) fn by(mut self, deadline: Instant) -> Self {
        self.deadline = deadline;
        if let Some((linked, preparation)) = &self.state {
            linked.link.await_ready(if preparation.is_ok() {
                deadline
            } else {
                Instant::default()
            });
        }
        self
    }

    /// Has the news of its queue pair mark `owner` until the handshake ends.
    #[cfg(feature = "std")]
    pub(super) fn owned_by(self, owner: crate::queue::Entry) -> Self {
        self.link().inspect(|link| link.readiness().set_owner(Some(owner)));
        self
    }

    fn link(&self) -> Option<&Link> {
        self.state.as_ref().map(|(linked, _)| &linked.link)
    }

    /// This end's error at once, for a caller that has no need to tell the peer.
    pub(super) fn unless_giving_up(self) -> Result<Self, ConnectError> {
        match &self.state {
            Some((_, Err(error))) => Err(error.clone()),
            _ => Ok(self),
        }
    }

    /// Gives the connection once it is up. This never waits.
    pub fn poll(&mut self) -> Result<Option<E>, ConnectError> {
        self.worker.progress(self.worker.now(), Polled::NOTHING);
        self.advance()
    }

    /// As [`poll`](Self::poll), for a caller that drives the worker itself.
    pub(super) fn advance(&mut self) -> Result<Option<E>, ConnectError> {
        self.step().inspect_err(|_error| trace!(warn, error = %_error, "a handshake failed"))
    }

    fn step(&mut self) -> Result<Option<E>, ConnectError> {
        let (linked, preparation) = self.state.take().ok_or(ConnectError::Ended)?;
        let link = &linked.link;
        let is_late = link.worker().now() >= self.deadline;
        let (health, is_delivered) = (link.check(), link.is_ready_delivered());
        let theirs = link.control().ready().map(|ready| (ready, link.control().their_catalog()));
        let theirs = theirs.filter(|(ready, catalog)| {
            mac(&self.transcript, (ready, catalog), !link.is_initiator())
                .verify_slice(&ready.tag)
                .is_ok()
        });
        match (preparation, theirs) {
            (Err(error), _) if is_delivered || is_late || health.is_err() => Err(error),
            (Ok(prepared), Some(theirs)) => self.establish(linked, prepared, theirs),
            (preparation, _) => {
                health.map_err(|end| path_error(&linked, end))?;
                if is_late {
                    let awaited = "the peer's first RDMA write; check each end's GID with \
                                   `bluebell doctor`, and that the peer polls";
                    return Err(ConnectError::TimedOut { awaited, after: self.timeout });
                }
                self.state = Some((linked, preparation));
                Ok(None)
            }
        }
    }

    /// Waits for the connection, within the options' timeout. The worker is driven meanwhile.
    pub fn wait(mut self) -> Result<E, ConnectError> {
        // A peer that is waiting too answers within a round trip.
        const SPINS: u32 = 256;
        let (worker, mut turns) = (Rc::clone(&self.worker), 0);
        let attempt = || {
            turns = SPINS.min(turns + 1);
            match self.advance().transpose() {
                Some(outcome) => Attempt::Done(outcome),
                None if turns < SPINS => Attempt::Spin,
                None => Attempt::BlockedOnPeer,
            }
        };
        // The handshake has a deadline of its own.
        worker.wait(Instant::MAX, attempt).unwrap_or(Err(ConnectError::Ended))
    }

    /// Ends as another handshake did, whose `transcript` and peer's ready record and catalog these are.
    #[cfg(test)]
    pub(super) fn end_with(
        self,
        transcript: Transcript,
        theirs: [&[u8]; 2],
    ) -> Result<E, ConnectError> {
        self.link().inspect(|link| link.control().place_ready(theirs));
        Ok(Self { transcript, ..self }.poll()?.expect("the ready record's tag was not accepted"))
    }

    fn establish(
        &mut self,
        mut linked: LinkedQueue<'w>,
        (prepared, ours): Prepared<'w, E>,
        (theirs, catalog): (Ready, Vec<u8>),
    ) -> Result<Option<E>, ConnectError> {
        let agreed = catalog::agree(&mut linked.topics, &catalog);
        let body = theirs.body.get(..theirs.body_len.into()).unwrap_or(&theirs.body);
        if theirs.refusal != refusal::NONE {
            // A responder that found a difference has sent its catalog, so that this end finds it too.
            return Err(agreed
                .err()
                .unwrap_or(ConnectError::PeerSetUp { reason: printable(body) }));
        }
        let keys = E::Keys::read_from_bytes(body)
            .map_err(|_| ConnectError::malformed("the peer's keys have the wrong length"))?;
        let link = &linked.link;
        if !link.is_initiator() {
            link.check().map_err(|end| match end {
                Disconnected::PeerAborted => ConnectError::PeerSetUp {
                    reason: "it gave up before this end had answered; poll or accept sooner".into(),
                },
                end => ConnectError::Path(end),
            })?;
            link.control().set_peer(theirs.control);
            announce(&mut linked, &self.transcript, agreed.as_ref().map(|()| ours.as_bytes()))?;
            if let Err(error) = agreed {
                self.state = Some((linked, Err(error)));
                return Ok(None);
            }
        }
        agreed?;
        linked.link.end_handshake();
        E::establish(linked, prepared, &keys).map(Some)
    }
}

impl<'w, E: Endpoint<'w>> Waitable for Connecting<'w, E> {}

impl<'w, E: Endpoint<'w>> Source for Connecting<'w, E> {
    fn status(&self) -> Status {
        Status::of(self.link().is_none_or(Link::can_handshake_go_on), false)
    }

    fn wakers(&self) -> &Wakers {
        self.link().map_or(&self.no_wakers, |link| &link.readiness().wakers)
    }

    fn workers(&self) -> &[Rc<WorkerState>] {
        core::slice::from_ref(&self.worker)
    }
}

impl<'w, E: Endpoint<'w>> fmt::Debug for Connecting<'w, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let peer = self.link().map(Link::peer);
        f.debug_struct("Connecting").field("peer", &peer).finish_non_exhaustive()
    }
}

/// RDMA has failed where the side channel got through, which on a host with several rails is most
/// often the wrong device's doing.
fn path_error(linked: &LinkedQueue<'_>, end: Disconnected) -> ConnectError {
    let blamed = match &end {
        Disconnected::Failed(failure) if failure.cause() == crate::Cause::RetriesExceeded => {
            linked.queue.blame(&linked.link.peer().address(), failure)
        }
        _ => None,
    };
    blamed.map_or(ConnectError::Path(end), ConnectError::SetUp)
}

/// Sends this end's catalog, and its ready record with its keys or its error.
fn announce(
    linked: &mut LinkedQueue<'_>,
    transcript: &Transcript,
    keys: Result<&[u8], &ConnectError>,
) -> Result<(), ConnectError> {
    let (catalog, link) = (core::mem::take(&mut linked.catalog), &mut linked.link);
    let keys = keys.map_err(ToString::to_string);
    let (refusal, body) = match &keys {
        Ok(keys) => (refusal::NONE, *keys),
        Err(reason) => (refusal::SET_UP, abridged(reason)),
    };
    let (control, body_len) = (link.control().key(), body.len() as u16);
    let mut ready = Ready { control, refusal, body_len, ..Layout::zeroed() };
    ready.body[..body.len()].copy_from_slice(body);
    ready.tag =
        mac(transcript, (&ready, &catalog), link.is_initiator()).finalize().into_bytes().into();
    Ok(link.send_ready(&ready)?)
}

/// The role keeps an end's own record from being reflected back to it.
fn mac(
    transcript: &Transcript,
    (ready, catalog): (&Ready, &[u8]),
    from_initiator: bool,
) -> Hmac<Sha256> {
    let role = if from_initiator { b"initiator" } else { b"responder" };
    transcript.mac(&[role, &ready.bytes()[..size_of::<Ready>() - TAG_LEN], catalog])
}
