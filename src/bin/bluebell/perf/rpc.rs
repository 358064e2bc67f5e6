//! Calls that carry the data in their request, and have an empty reply.

use std::collections::VecDeque;
use std::time::Duration;

use bluebell::Access;
use bluebell::connect::Endpoint;
use bluebell::rpc::{Call, Client, Connection, Method, RpcError, RpcOptions, Server};

use super::bench::{Bench, Role, Watch};
use super::pattern::Pattern;
use super::plan::{Case, MAX_BATCH, Round};

const SINK: Method<[u8], ()> = Method::new(1);
const EAGER_LIMIT: usize = 4096;
/// What a server registers to pull large payloads. On one host it counts against the client's limit.
const LANDING_BYTES: usize = 512 << 10;

pub fn options() -> RpcOptions {
    RpcOptions::new().calls(MAX_BATCH).eager_limit(EAGER_LIMIT)
}

pub struct Rpc<'w> {
    peer: Client<'w>,
    server: Server<'w>,
    pattern: Pattern,
    check: bool,
    in_flight: VecDeque<Call<'w, ()>>,
}

impl<'w> Rpc<'w> {
    pub fn new(connection: Connection<'w>, case: Case, role: Role) -> anyhow::Result<Self> {
        // A large payload is registered in mid-call, when it is too late to skip the case.
        if case.size > EAGER_LIMIT {
            let payload = case.size.next_power_of_two().min(case.size.next_multiple_of(1 << 20));
            let needed = LANDING_BYTES + if role == Role::Client { payload } else { 0 };
            connection.domain().region(needed, Access::empty())?;
        }
        let (peer, mut server) = (Client::new(connection), Server::new());
        if role == Role::Listener {
            server.serve(SINK).add(peer.clone());
        }
        Ok(Self {
            peer,
            server,
            pattern: Pattern::new(case.size),
            check: case.check,
            in_flight: VecDeque::with_capacity(MAX_BATCH),
        })
    }

    /// Makes the calls `indices`, with at most `window` of them in flight.
    fn call(
        &mut self,
        mut indices: std::ops::Range<u64>,
        mut window: usize,
        watch: &mut Watch<'_>,
    ) -> anyhow::Result<()> {
        // The watch notices a stall, so the calls' own deadline is only a backstop.
        let deadline = watch.worker.now() + Duration::from_secs(24 * 3600);
        while !indices.is_empty() || !self.in_flight.is_empty() {
            watch.until(|| {
                if !indices.is_empty() && self.in_flight.len() < window {
                    match self.peer.call(SINK, self.pattern.message(indices.start), deadline) {
                        Err(RpcError::Full) => self.peer.poll()?,
                        // The locked-memory limit has room for no more payloads at once.
                        Err(RpcError::NoMemory { .. }) if !self.in_flight.is_empty() => {
                            window = self.in_flight.len();
                        }
                        call => {
                            self.in_flight.push_back(call?);
                            indices.start += 1;
                            return Ok(true);
                        }
                    }
                }
                let outcome = self.in_flight.front_mut().and_then(Call::try_take).transpose()?;
                Ok(outcome.and_then(|()| self.in_flight.pop_front()).is_some())
            })?;
        }
        Ok(())
    }
}

impl Bench for Rpc<'_> {
    fn ping(&mut self, index: u64, watch: &mut Watch<'_>) -> anyhow::Result<()> {
        self.call(index..index + 1, 1, watch)
    }

    fn stream(&mut self, count: u64, batch: usize, watch: &mut Watch<'_>) -> anyhow::Result<()> {
        self.call(0..count, batch, watch)
    }

    fn serve(&mut self, round: Round, watch: &mut Watch<'_>) -> anyhow::Result<()> {
        (0..round.count).try_for_each(|index| {
            watch.until(|| {
                let Some(mut request) = self.server.try_request() else { return Ok(false) };
                let Some((bytes, responder)) = request.accept(SINK) else { return Ok(false) };
                if self.check {
                    self.pattern.check(index, &bytes)?;
                }
                responder.reply(&())?;
                Ok(true)
            })
        })
    }
}
