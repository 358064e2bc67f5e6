//! A block store's calls: zero-copy swaps and copied fetches, from many clients to one server for each host,
//! which has a shared domain and too small a budget.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bluebell::rpc::{
    Call, Client, Connection, Method, Reading, RpcError, RpcStats, Server, Unread,
};
use bluebell::{Domain, Pool, Worker};
use fastrand::Rng;

use super::rpc::{Numbered, excuse, follow};
use super::{LONGEST_RECORD, Role};
use crate::ledger::{Plan, Side};
use crate::world::World;

const LONGEST: usize = 40_000;
const BUDGET: usize = 8 << 10;
const DEPTH: usize = 3;
const TIMEOUT: Duration = Duration::from_secs(60);

/// Each takes the seed of a block. A swap's reply is its request.
const SWAP: Method<Numbered, Numbered> = Method::new(0);
const FETCH: Method<u64, [u8]> = Method::new(1);

/// Always too long to travel eagerly.
fn block(noise: &[u8], seed: u64) -> &[u8] {
    let mut random = Rng::with_seed(seed);
    let longest = if random.u8(..16) == 0 { LONGEST } else { 5000 };
    &noise[random.usize(..noise.len() - longest)..][..random.usize(LONGEST_RECORD + 1..=longest)]
}

/// A host's server.
pub struct Depot<'w> {
    server: Server<'w>,
    pub domain: Domain,
    /// Fewer buffers than its clients have calls.
    pool: Pool,
    unread: VecDeque<Unread<'w, Numbered>>,
    counted: RpcStats,
}

impl<'w> Depot<'w> {
    pub fn new(worker: &'w Worker) -> Option<Self> {
        let (mut server, domain) = (Server::new(), worker.device().domain().ok()?);
        server.serve_head_first(SWAP).serve(FETCH).memory_budget(BUDGET);
        let (pool, counted) = (domain.pool(6, LONGEST).ok()?, server.stats());
        Some(Self { server, domain, pool, unread: VecDeque::new(), counted })
    }

    /// An answer that cannot go is its caller's to explain.
    pub fn serve(&mut self, world: &World) {
        while let Some(mut request) = self.server.try_request() {
            if let Some((seed, responder)) = request.accept(FETCH) {
                let _ = responder.reply(block(&world.noise, seed));
            } else if let Some((seed, unread)) = request.accept_head(SWAP) {
                assert_eq!(unread.len(), block(&world.noise, seed).len(), "a host got a torn head");
                self.unread.push_back(unread);
            } else {
                let ((seed, bytes), responder) =
                    request.accept_filled(SWAP).expect("a host got a torn request");
                assert!(*bytes == *block(&world.noise, seed), "a host got a torn block");
                if seed % 2 == 0 {
                    responder.detach().reply_from((&seed, bytes));
                } else {
                    let _ = responder.reply_from((&seed, bytes));
                }
            }
        }
        while !self.unread.is_empty()
            && let Some(buffer) = self.pool.take()
        {
            self.unread.pop_front().unwrap().read_into(buffer).unwrap();
        }
        let (now, totals) = (self.server.stats(), &world.totals);
        totals.budget_stalls.fetch_add(now.budget_stalls - self.counted.budget_stalls, Relaxed);
        totals
            .bytes_in_pieces
            .fetch_add(now.bytes_in_pieces - self.counted.bytes_in_pieces, Relaxed);
        self.counted = now;
    }
}

/// The server's end of one connection.
pub struct Account<'w>(Client<'w>);

impl<'w> Account<'w> {
    pub fn new(depot: &RefCell<Depot<'w>>, connection: Connection<'w>) -> Self {
        Self(depot.borrow_mut().server.add(connection))
    }
}

impl<'w> Role<'w> for Account<'w> {
    fn poll(&mut self, side: &mut Side<'w>) -> bool {
        side.expect_nothing();
        follow(Plan::GoOn, &self.0, side)
    }
}

pub struct Customer<'w> {
    client: Client<'w>,
    /// `None` if its host was killed as it connected.
    pool: Option<Pool>,
    swaps: Vec<(u64, Reading<'w, Numbered>)>,
    fetches: Vec<(u64, Call<'w, [u8]>)>,
}

impl<'w> Customer<'w> {
    pub fn new(connection: Connection<'w>) -> Self {
        let client = Client::new(connection);
        let pool = client.domain().pool(2 * DEPTH, LONGEST).ok();
        Self { client, pool, swaps: Vec::new(), fetches: Vec::new() }
    }

    fn call(&mut self, side: &mut Side<'w>) -> Result<(), RpcError> {
        let seed = side.random.u64(..);
        if side.random.bool() {
            self.fetches.push((seed, self.client.call(FETCH, &seed, TIMEOUT)?));
        } else if let Some((mut source, sink)) =
            self.pool.as_mut().and_then(|pool| pool.take().zip(pool.take()))
        {
            let block = block(&side.world.noise, seed);
            source.set_len(block.len()).unwrap();
            source.copy_from_slice(block);
            let call = self.client.call_from(SWAP, (&seed, source), TIMEOUT);
            self.swaps.push((seed, call.map_err(|rejected| rejected.error)?.read_into(sink)));
        }
        Ok(())
    }
}

impl<'w> Role<'w> for Customer<'w> {
    fn poll(&mut self, side: &mut Side<'w>) -> bool {
        let (plan, world) = (side.plan(), side.world);
        let goes_on = follow(plan, &self.client, side);
        let [mut swapped, mut fetched] = [0; 2];
        let is_pending = |is_right: Option<Result<bool, RpcError>>, count: &mut u64| {
            match is_right {
                Some(Ok(true)) => *count += 1,
                Some(Ok(false)) => panic!("{side}: a block is wrong"),
                Some(Err(error)) => excuse(side, error),
                None => {}
            }
            is_right.is_none()
        };
        self.swaps.retain_mut(|(seed, reading)| {
            let is_right = |(head, bytes): (u64, bluebell::Buffer)| {
                head == *seed && *bytes == *block(&world.noise, *seed)
            };
            is_pending(reading.try_take().map(|reply| reply.map(is_right)), &mut swapped)
        });
        self.fetches.retain_mut(|(seed, call)| {
            let is_right = |bytes: Vec<u8>| bytes == block(&world.noise, *seed);
            is_pending(call.try_take().map(|reply| reply.map(is_right)), &mut fetched)
        });
        side.count(&world.totals.zero_copy_calls, swapped);
        side.count(&world.totals.budgeted_calls, fetched);

        // Now and then one is given up, wherever its transfer stands. Its buffers have to come back.
        if side.random.u16(..2000) == 0 {
            drop((self.swaps.pop(), self.fetches.pop()));
        }
        if goes_on && plan == Plan::GoOn && self.swaps.len() + self.fetches.len() < DEPTH {
            match self.call(side) {
                Ok(()) | Err(RpcError::Full | RpcError::Disconnected(_)) => {}
                Err(error) => panic!("{side} could not call: {error}"),
            }
        }
        goes_on
    }
}
