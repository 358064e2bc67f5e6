//! The initiator's side of a handshake over a carrier.

use super::resolve;
use super::stream::Stream;
use crate::connect::message::Transcript;
use crate::connect::{ConnectError, ConnectOptions, Connecting, Endpoint, Offer};
use crate::queue::Wakers;
use crate::worker::{Alarm, Attempt, Lease, Source, Status, Waitable, WorkerState};
use crate::{Error, Instant, Worker};
use alloc::rc::Rc;
use alloc::vec::Vec;
use bluebell_layouts::handshake::message;
use core::time::Duration;
use core::{fmt, iter, mem};
use std::net::{SocketAddr, ToSocketAddrs};

/// How long an address may be silent before a name's next one is called as well.
const HEAD_START: Duration = Duration::from_millis(250);

/// A connection to a [`Listener`](super::Listener) in the making, which never waits on the network.
///
/// Whenever it can go on, its worker gives an [`Event::Ready`](crate::Event::Ready) with the
/// options' [token](ConnectOptions::token).
pub struct Dialer<'w, E: Endpoint<'w>> {
    worker: &'w Worker,
    options: ConnectOptions<'w>,
    endpoint_options: E::Options,
    deadline: Instant,
    /// `None` once the handshake has ended.
    call: Option<Stream>,
    alarm: Alarm,
    stage: Stage<'w, E>,
    _lease: Lease<'w>,
}

enum Stage<'w, E: Endpoint<'w>> {
    Calling,
    Offered(Offer<'w, E>),
    Connecting(Connecting<'w, E>),
}

impl<'w, E: Endpoint<'w>> Dialer<'w, E> {
    /// Starts to connect. It takes an address and not a name, since resolving a name can block.
    pub fn start(
        worker: &'w Worker,
        address: SocketAddr,
        options: &ConnectOptions<'w>,
        endpoint_options: &E::Options,
    ) -> Result<Self, ConnectError> {
        Self::until(worker.now() + options.timeout, worker, address, options, endpoint_options)
    }

    /// Fails if no call with these options could succeed.
    pub(crate) fn check(
        worker: &Worker,
        options: &ConnectOptions<'w>,
        endpoint_options: &E::Options,
    ) -> Result<(), ConnectError> {
        options.validate()?;
        E::terms(endpoint_options, None)?;
        Ok(options.check_carrier(worker)?)
    }

    pub(crate) fn alarm(&self) -> &Alarm {
        &self.alarm
    }

    fn until(
        deadline: Instant,
        worker: &'w Worker,
        address: SocketAddr,
        options: &ConnectOptions<'w>,
        endpoint_options: &E::Options,
    ) -> Result<Self, ConnectError> {
        Self::check(worker, options, endpoint_options)?;
        let stream = Stream::dial(options.carrier, address, options.timeout)?;
        let alarm = Alarm::new(worker.state(), options.token);
        alarm.watch(stream.descriptor())?;
        alarm.set(Some(deadline));
        Ok(Self {
            worker,
            options: options.clone(),
            endpoint_options: endpoint_options.clone(),
            deadline,
            call: Some(stream),
            alarm,
            stage: Stage::Calling,
            _lease: Lease::default(),
        })
    }

    /// Goes as far as it can, and gives the connection once it is up.
    pub fn poll(&mut self) -> Result<Option<E>, ConnectError> {
        self.alarm.look();
        self.alarm.silence();
        let outcome = self.advance();
        if !matches!(outcome, Ok(None)) {
            (self.call, self.stage) = (None, Stage::Calling);
            self.alarm.stop();
        }
        outcome
    }

    fn advance(&mut self) -> Result<Option<E>, ConnectError> {
        let stream = self.call.as_mut().ok_or(ConnectError::Ended)?;
        let awaited = loop {
            let awaited = match &mut self.stage {
                Stage::Calling => "the listener to answer",
                Stage::Offered(_) => "the listener's reply",
                Stage::Connecting(connecting) => return connecting.advance(),
            };
            let Some(input) = stream.receive()? else { break awaited };
            self.stage = match mem::replace(&mut self.stage, Stage::Calling) {
                Stage::Offered(offer) => Stage::Connecting(
                    offer.finish(&input)?.by(self.deadline).owned_by(self.alarm.entry()),
                ),
                _ => {
                    let mut transcript = Transcript::default();
                    if transcript.open(&input)?.0 != message::CHALLENGE {
                        return Err(ConnectError::malformed("the peer is not a listener"));
                    }
                    let side = stream.side_channel(transcript);
                    let offer =
                        Offer::over(side, self.worker, &self.options, &self.endpoint_options)?;
                    stream.send(offer.blob())?;
                    Stage::Offered(offer)
                }
            };
        };
        if self.worker.now() >= self.deadline {
            return Err(ConnectError::TimedOut { awaited, after: self.options.timeout });
        }
        Ok(None)
    }

    fn wait(mut self) -> Result<E, ConnectError> {
        loop {
            if let Some(endpoint) = self.poll()? {
                return Ok(endpoint);
            }
            if let Stage::Connecting(connecting) = self.stage {
                return connecting.wait();
            }
            await_input(self.worker, core::slice::from_ref(&self), self.deadline);
        }
    }
}

/// Sleeps until one of `calls` can go on, or `deadline`.
fn await_input<'w, E: Endpoint<'w>>(worker: &Worker, calls: &[Dialer<'w, E>], deadline: Instant) {
    worker.state().wait(deadline, || {
        calls.first().inspect(|call| call.alarm.look());
        let has_input = calls.iter().any(|call| call.alarm.is_ringing());
        if has_input { Attempt::Done(()) } else { Attempt::BlockedOnPeer }
    });
}

impl<'w, E: Endpoint<'w>> Waitable for Dialer<'w, E> {}

impl<'w, E: Endpoint<'w>> Source for Dialer<'w, E> {
    fn status(&self) -> Status {
        Status::of(self.call.is_none() || self.alarm.is_ringing(), false)
    }

    fn wakers(&self) -> &Wakers {
        self.alarm.wakers()
    }

    fn workers(&self) -> &[Rc<WorkerState>] {
        core::slice::from_ref(self.worker.state())
    }
}

impl<'w, E: Endpoint<'w>> fmt::Debug for Dialer<'w, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let peer = self.call.as_ref().map(Stream::peer);
        f.debug_struct("Dialer").field("peer", &peer).finish_non_exhaustive()
    }
}

/// Silent addresses stay in the race, since a listener that is only busy looks the same. The first
/// to answer gets the offer, and only a carrier's error sends this on to the others.
pub(in crate::connect) fn connect<'w, E: Endpoint<'w>>(
    worker: &'w Worker,
    name: impl ToSocketAddrs,
    options: &ConnectOptions<'w>,
    endpoint_options: &E::Options,
) -> Result<E, ConnectError> {
    let (first, others) = resolve(name)?;
    let head_start = HEAD_START.min(options.timeout / (others.len() as u32).saturating_add(1));
    let deadline = worker.now() + options.timeout;
    let mut uncalled = iter::once(first).chain(others).peekable();
    let (mut calls, mut next_call) = (Vec::new(), Instant::default());
    loop {
        let outcome = if let Some(address) = uncalled.next_if(|_| worker.now() >= next_call) {
            next_call = worker.now() + head_start;
            let call = Dialer::until(deadline, worker, address, options, endpoint_options);
            call.map(|call| calls.push(call)).err().map(Err)
        } else {
            let outcome = finish_first_answered(&mut calls);
            if outcome.is_none() {
                let until = uncalled.peek().map_or(deadline, |_| next_call.min(deadline));
                await_input(worker, &calls, until);
            }
            outcome
        };
        match outcome {
            Some(Err(
                ConnectError::Socket { .. }
                | ConnectError::NoListener { .. }
                | ConnectError::SetUp(Error::NoRoute { .. } | Error::OtherDevice { .. }),
            )) if !calls.is_empty() || uncalled.peek().is_some() => {
                next_call = Instant::default();
            }
            Some(outcome) => return outcome,
            None => {}
        }
    }
}

/// Takes out the first call that has been answered or has failed, and sees it through.
fn finish_first_answered<'w, E: Endpoint<'w>>(
    calls: &mut Vec<Dialer<'w, E>>,
) -> Option<Result<E, ConnectError>> {
    for index in 0..calls.len() {
        let outcome = calls[index].poll().transpose();
        if outcome.is_some() || !matches!(calls[index].stage, Stage::Calling) {
            let call = calls.remove(index);
            return Some(outcome.unwrap_or_else(|| call.wait()));
        }
    }
    None
}
