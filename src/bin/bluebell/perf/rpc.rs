//! Calls that carry the data in their request, and have an empty reply.

use std::collections::VecDeque;
use std::time::Duration;

use bluebell::rpc::{Call, Client, Connection, Method, RpcError, RpcOptions, Server};

use super::bench::{Bench, Role, Watch};
use super::pattern::Pattern;
use super::plan::{Case, MAX_BATCH, Round};

const SINK: Method<[u8], ()> = Method::new(1);

pub fn options() -> RpcOptions {
    RpcOptions::new().calls(MAX_BATCH)
}

pub struct Rpc<'w> {
    peer: Client<'w>,
    server: Server<'w>,
    pattern: Pattern,
    check: bool,
    in_flight: VecDeque<Call<'w, ()>>,
}

impl<'w> Rpc<'w> {
    pub fn new(connection: Connection<'w>, case: Case, role: Role) -> Self {
        let (peer, mut server) = (Client::new(connection), Server::new());
        if role == Role::Listener {
            server.serve(SINK).add(peer.clone());
        }
        Self {
            peer,
            server,
            pattern: Pattern::new(case.size),
            check: case.check,
            in_flight: VecDeque::with_capacity(MAX_BATCH),
        }
    }

    /// Makes the calls `indices`, with at most `window` of them in flight.
    fn call(
        &mut self,
        mut indices: std::ops::Range<u64>,
        window: usize,
        watch: &mut Watch<'_>,
    ) -> anyhow::Result<()> {
        // The watch notices a stall, so the calls' own deadline is only a backstop.
        let deadline = watch.worker.now() + Duration::from_secs(24 * 3600);
        while !indices.is_empty() || !self.in_flight.is_empty() {
            watch.until(|| {
                if !indices.is_empty() && self.in_flight.len() < window {
                    match self.peer.call(SINK, self.pattern.message(indices.start), deadline) {
                        Err(RpcError::Full) => self.peer.poll()?,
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
