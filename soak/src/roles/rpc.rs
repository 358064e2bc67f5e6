//! Numbered calls, some pulled by READ and some cancelled, and answers given out of order.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bluebell::connect::Disconnected;
use bluebell::rpc::{Call, Client, Connection, Method, Responder, RpcError, Server};

use super::{Role, payload};
use crate::ledger::{Plan, Side};

pub const CALLS: usize = 16;
const LONGEST: usize = 20_000;

type Numbered = (u64, [u8]);
const ASK: Method<Numbered, Numbered> = Method::new(0);

/// Both ends know which calls the caller drops at once. Only those may never reach the server.
fn is_cancelled(mut request: fastrand::Rng) -> bool {
    request.fork().u8(..) == 0
}

/// Follows the plan, and says whether the connection goes on.
fn follow(plan: Plan, client: &Client<'_>, side: &Side<'_>) -> bool {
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

fn excuse(side: &Side<'_>, error: RpcError) {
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
}

impl<'w> Caller<'w> {
    pub fn new(connection: Connection<'w>) -> Self {
        Self { client: Client::new(connection), started: 0, pending: Vec::new() }
    }

    fn call(&mut self, side: &Side<'w>) -> Result<(), RpcError> {
        let (number, request) = (self.started, side.ours(self.started));
        let bytes = payload(&side.world.noise, request.clone(), LONGEST);
        let call = self.client.call(ASK, (&number, bytes), Duration::from_secs(60))?;
        self.started += 1;
        if is_cancelled(request) {
            side.world.totals.calls_cancelled.fetch_add(1, Relaxed);
        } else {
            self.pending.push((number, call));
        }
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
        assert!(goes_on || self.pending.is_empty(), "{side}: a call outlived its connection");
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
}

impl<'w> Answerer<'w> {
    pub fn new(connection: Connection<'w>) -> Self {
        let mut server = Server::new();
        let client = server.serve(ASK).add(connection);
        Self { server, client, next: 0, held: Vec::new() }
    }
}

impl<'w> Role<'w> for Answerer<'w> {
    fn poll(&mut self, side: &mut Side<'w>) -> bool {
        let noise = &side.world.noise;
        while let Some(mut request) = self.server.try_request() {
            let ((number, bytes), responder) = request.accept(ASK).expect("a request is torn");
            let skips_none = (self.next..number).all(|skipped| is_cancelled(side.theirs(skipped)));
            assert!(number >= self.next && skips_none, "{side}: {number} came for {}", self.next);
            assert!(
                bytes == payload(noise, side.theirs(number), LONGEST),
                "{side}: {number} is torn"
            );
            self.next = number + 1;
            self.held.push((number, responder));
        }
        side.count(&side.world.totals.requests_and_replies, self.held.len() as u64);
        side.random.shuffle(&mut self.held);
        for (number, responder) in self.held.drain(..) {
            match responder.reply((&number, payload(noise, side.ours(number), LONGEST))) {
                Err(RpcError::Cancelled) if is_cancelled(side.theirs(number)) => {}
                outcome => outcome.unwrap_or_else(|error| excuse(side, error)),
            }
        }
        let plan = if side.plan() == Plan::Abort { Plan::Abort } else { Plan::GoOn };
        follow(plan, &self.client, side)
    }
}
