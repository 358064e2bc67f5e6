//! A responder's handshakes, from its welcome until each connection is up.

use super::report::Report;
use super::stream::Stream;
use crate::connect::{ConnectError, Connecting, Endpoint, Request};
use crate::worker::{Alarm, Polled, Source, Status};
use crate::{Instant, Worker};
use alloc::collections::VecDeque;
use alloc::vec::Vec;

/// How many connections are set up at once, unless the options say.
pub(super) const HANDSHAKES: usize = 64;

pub(super) struct Handshakes<'w, E: Endpoint<'w>> {
    worker: &'w Worker,
    endpoint_options: E::Options,
    under_way: VecDeque<Handshake<'w, E>>,
    /// Callers that have been turned away, until they have had the reason.
    parting: Vec<Stream>,
    pub most: usize,
}

struct Handshake<'w, E: Endpoint<'w>> {
    stream: Stream,
    connecting: Connecting<'w, E>,
}

impl<'w, E: Endpoint<'w>> Handshake<'w, E> {
    fn advance(&mut self) -> Result<Option<E>, ConnectError> {
        // Read first: a peer that gives up writes its reason over RDMA, and then hangs up.
        let input = self.stream.receive();
        match self.connecting.advance()? {
            None if input?.is_some() => Err(ConnectError::malformed("a second offer came")),
            outcome => Ok(outcome),
        }
    }
}

impl<'w, E: Endpoint<'w>> Handshakes<'w, E> {
    pub fn new(
        worker: &'w Worker,
        endpoint_options: &E::Options,
        most: Option<usize>,
    ) -> Result<Self, ConnectError> {
        E::terms(endpoint_options, None)?;
        let (endpoint_options, most) = (endpoint_options.clone(), most.unwrap_or(HANDSHAKES));
        Ok(Self { worker, endpoint_options, under_way: VecDeque::new(), parting: Vec::new(), most })
    }

    pub fn len(&self) -> usize {
        self.under_way.len()
    }

    /// How many callers it holds the carrier of.
    pub fn places(&self) -> usize {
        self.len() + self.parting.len()
    }

    /// Drops a caller's stream once its last message has gone, which rings `alarm`.
    pub fn hang_up(&mut self, mut stream: Stream, alarm: &Alarm) {
        if stream.is_sending() {
            // A listener's alarm watches it already.
            let _ = alarm.watch(stream.descriptor());
            self.parting.push(stream);
        }
    }

    pub fn finish_hanging_up(&mut self) {
        self.parting.retain_mut(Stream::is_sending);
    }

    pub fn has_room(&self) -> bool {
        self.len() < self.most
    }

    pub fn can_go_on(&self) -> bool {
        self.under_way.iter().any(|it| it.connecting.status() == Status::Ready)
    }

    /// Sets up this end and answers. From then on the handshake rings `alarm`, at `deadline` at the latest.
    pub fn begin(
        &mut self,
        (request, mut stream): (Request<'w>, Stream),
        (alarm, deadline): (&Alarm, Instant),
        report: &mut Report<'w>,
    ) {
        match welcome(request, &mut stream, self.worker, &self.endpoint_options) {
            Ok(connecting) => {
                let connecting = connecting.by(deadline).owned_by(alarm.entry());
                self.under_way.push_back(Handshake { stream, connecting });
            }
            Err(error) => {
                report.failure(stream.peer(), error);
                self.hang_up(stream, alarm);
            }
        }
    }

    /// Takes each as far as it can go, until one is done.
    pub fn advance(&mut self, report: &mut Report<'w>) -> Option<E> {
        self.finish_hanging_up();
        for _ in 0..self.under_way.len() {
            keep_going(self.worker);
            let mut handshake = self.under_way.pop_front()?;
            match handshake.advance() {
                Ok(None) => self.under_way.push_back(handshake),
                Ok(done) => return done.inspect(|_| report.counters.accepted.add(1)),
                Err(error) => report.failure(handshake.stream.peer(), error),
            }
        }
        None
    }
}

impl<'w, E: Endpoint<'w>> Drop for Handshakes<'w, E> {
    /// A listener that is dropped just after it has refused a caller still gives the reason.
    fn drop(&mut self) {
        self.parting.drain(..).for_each(Stream::linger);
    }
}

pub(super) fn welcome<'w, E: Endpoint<'w>>(
    request: Request<'w>,
    stream: &mut Stream,
    worker: &'w Worker,
    endpoint_options: &E::Options,
) -> Result<Connecting<'w, E>, ConnectError> {
    let (outcome, reply) = request.accept(worker, endpoint_options);
    let sent = stream.send(&reply);
    outcome.and_then(|connecting| sent.map(|()| connecting))
}

/// Each step can cost milliseconds in the kernel, and many can be due at once.
pub(super) fn keep_going(worker: &Worker) {
    worker.state().progress(worker.now(), Polled::NOTHING);
}
