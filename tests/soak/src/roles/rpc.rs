//! Numbered calls, some pulled by READ, some cancelled and some streamed, and answers given out of order.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bluebell::connect::Disconnected;
use bluebell::rpc::{Call, Client, Connection, Method, Responder, RpcError, Server};

use super::stream::{self, Consumer, LIST, Producer};
use super::{Role, payload};
use crate::ledger::{Plan, Side};

pub const CALLS: usize = 16;
pub const LONGEST: usize = 20_000;
const TIMEOUT: Duration = Duration::from_secs(60);

pub type Numbered = (u64, [u8]);
const ASK: Method<Numbered, Numbered> = Method::new(0);

/// Both ends know which calls the caller drops at once. Only those may never reach the server.
fn is_cancelled(mut request: fastrand::Rng) -> bool {
    request.fork().u8(..) == 0
}

/// Follows the plan, and says whether the connection goes on.
pub(super) fn follow(plan: Plan, client: &Client<'_>, side: &Side<'_>) -> bool {
    let status = match plan {
        Plan::GoOn => client.poll().map(|()| true),
        Plan::Close => client.poll_close().map(|is_closed| !is_closed),
        Plan::Abort => {
            client.abort();
            Ok(false)
        }
    };
    status.map_err(|error| excuse(side, error)).unwrap_or(false)
}

pub(super) fn excuse(side: &Side<'_>, error: RpcError) {
    match error {
        RpcError::Disconnected(Disconnected::Closed) => {}
        RpcError::Disconnected(end) => side.excuse(end),
        _ => panic!("{side}: {error}"),
    }
}

pub struct Caller<'w> {
    client: Client<'w>,
    started: u64,
    pending: Vec<(u64, Call<'w, Numbered>)>,
    streams: Vec<Consumer<'w>>,
}

impl<'w> Caller<'w> {
    pub fn new(connection: Connection<'w>) -> Self {
        Self {
            client: Client::new(connection),
            started: 0,
            pending: Vec::new(),
            streams: Vec::new(),
        }
    }

    fn call(&mut self, side: &Side<'w>) -> Result<(), RpcError> {
        let (number, request) = (self.started, side.ours(self.started));
        let bytes = payload(&side.world.noise, request.clone(), LONGEST);
        let is_kept = !is_cancelled(request.clone());
        if let Some(len) = stream::len(request) {
            let stream = self.client.stream(LIST, (&number, bytes), TIMEOUT)?;
            self.streams.extend(is_kept.then(|| Consumer::new(stream, side.theirs(number), len)));
        } else {
            let call = self.client.call(ASK, (&number, bytes), TIMEOUT)?;
            self.pending.extend(is_kept.then_some((number, call)));
        }
        self.started += 1;
        side.world.totals.calls_cancelled.fetch_add((!is_kept).into(), Relaxed);
        Ok(())
    }
}

impl<'w> Role<'w> for Caller<'w> {
    fn poll(&mut self, side: &mut Side<'w>) -> bool {
        let plan = side.plan();
        let goes_on = follow(plan, &self.client, side);
        let mut replies = 0;
        self.pending.retain_mut(|(number, call)| {
            match call.try_take() {
                None => return true,
                Some(Ok((got, bytes))) => {
                    let expected = payload(&side.world.noise, side.theirs(*number), LONGEST);
                    assert!(got == *number && bytes == expected, "{side}: reply {number} is wrong");
                    replies += 1;
                }
                // Only the caller closes, and it waits for its replies.
                Some(Err(RpcError::Disconnected(end))) => side.excuse(end),
                Some(Err(error)) => panic!("{side}: call {number} failed: {error}"),
            }
            false
        });
        // A consumer that lags keeps its window full, and has its queue of items wrap.
        let items = if goes_on { side.random.usize(..3) } else { usize::MAX };
        self.streams.retain_mut(|stream| stream.poll(side, items));
        let is_idle = self.pending.is_empty() && self.streams.is_empty();
        assert!(goes_on || is_idle, "{side}: a call outlived its connection");
        side.count(&side.world.totals.requests_and_replies, replies);
        let most = if goes_on && plan == Plan::GoOn { CALLS } else { 0 };
        for _ in 0..most {
            match self.call(side) {
                Ok(()) => {}
                Err(RpcError::Full | RpcError::Disconnected(_)) => break,
                Err(error) => panic!("{side} could not call: {error}"),
            }
        }
        goes_on
    }
}

pub struct Answerer<'w> {
    server: Server<'w>,
    client: Client<'w>,
    next: u64,
    held: Vec<(u64, Responder<'w, Numbered>)>,
    streams: Vec<(u64, Producer<'w>)>,
}

impl<'w> Answerer<'w> {
    pub fn new(connection: Connection<'w>) -> Self {
        let mut server = Server::new();
        let client = server.serve(ASK).serve(LIST).add(connection);
        Self { server, client, next: 0, held: Vec::new(), streams: Vec::new() }
    }

    /// Checks every request that has come, and gives their number.
    fn accept(&mut self, side: &Side<'w>) -> u64 {
        let mut count = 0;
        while let Some(mut request) = self.server.try_request() {
            let (number, bytes) = if let Some(((number, bytes), responder)) = request.accept(ASK) {
                self.held.push((number, responder));
                (number, bytes)
            } else {
                let ((number, bytes), responder) =
                    request.accept_stream(LIST).expect("a request is torn");
                let len = stream::len(side.theirs(number)).expect("a request's method is torn");
                self.streams.push((number, Producer::new(responder, side.ours(number), len)));
                (number, bytes)
            };
            let skips_none = (self.next..number).all(|skipped| is_cancelled(side.theirs(skipped)));
            assert!(number >= self.next && skips_none, "{side}: {number} came for {}", self.next);
            let expected = payload(&side.world.noise, side.theirs(number), LONGEST);
            assert!(bytes == expected, "{side}: {number} is torn");
            (self.next, count) = (number + 1, count + 1);
        }
        count
    }
}

impl<'w> Role<'w> for Answerer<'w> {
    fn poll(&mut self, side: &mut Side<'w>) -> bool {
        let requests = self.accept(side);
        side.count(&side.world.totals.requests_and_replies, requests);
        side.random.shuffle(&mut self.held);
        let excuse_answer = |number, error| match error {
            RpcError::Cancelled if is_cancelled(side.theirs(number)) => {}
            _ => excuse(side, error),
        };
        for (number, responder) in self.held.drain(..) {
            let reply = payload(&side.world.noise, side.ours(number), LONGEST);
            responder.reply((&number, reply)).unwrap_or_else(|error| excuse_answer(number, error));
        }
        for (number, stream) in mem::take(&mut self.streams) {
            match stream.advance(&side.world.noise) {
                Ok(rest) => self.streams.extend(rest.map(|rest| (number, rest))),
                Err(error) => excuse_answer(number, error),
            }
        }
        let plan = if side.plan() == Plan::Abort { Plan::Abort } else { Plan::GoOn };
        follow(plan, &self.client, side)
    }
}
