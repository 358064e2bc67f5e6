//! Ends that both call and serve: in an event loop with tokens, or in tasks.

use std::collections::BTreeMap;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Poll, Wake};

use bluebell::rpc::{
    Call, Client, Connection, Level, Method, Receipt, Request, Responder, RpcError, RpcOptions,
    Server, Stream, StreamMethod, StreamResponder,
};
use bluebell::{Event, Instant};

use crate::task::Task;
use crate::world::{End, HUB, Placed, World};

const ASK: Method<[u8], [u8]> = Method::new(0);
/// Never answered: the server lets go once the caller has.
const HANG: Method<[u8], [u8]> = Method::new(1);
const LIST: StreamMethod<[u8], [u8]> = StreamMethod::new(2);

const EAGER: usize = 256;

fn payload(world: &World) -> &'static [u8] {
    let longest = [20, 20, EAGER, EAGER, EAGER, 1000][world.below(6)];
    &[0; 1000][..longest - world.below(20)]
}

#[derive(Debug)]
enum Awaited<'w> {
    Call(Call<'w, [u8]>),
    Stream(Stream<'w, [u8]>),
}

struct Pending<'w> {
    awaited: Awaited<'w>,
    task: Arc<Task>,
    deadline: Instant,
    cancel_at: Instant,
}

#[derive(Debug)]
enum Duty<'w> {
    Reply(Responder<'w, [u8]>, &'static [u8], Instant),
    Hang(Responder<'w, [u8]>),
    Items(StreamResponder<'w, [u8]>, Vec<&'static [u8]>),
    Receipt(Receipt<'w>),
}

struct Peer<'w> {
    client: Client<'w>,
    /// The requests still to be made, each with what picks its method.
    plan: Vec<(usize, &'static [u8])>,
    close_from: Instant,
    is_over: bool,
}

struct Node<'w> {
    world: &'w World,
    has_tasks: bool,
    server: Server<'w>,
    serving: Arc<Task>,
    peers: Vec<Peer<'w>>,
    pending: BTreeMap<u64, Pending<'w>>,
    tokens: u64,
    duties: Vec<(Duty<'w>, Arc<Task>)>,
    last_turn: Instant,
    /// No future tells of room for a call or of a close, so tasks try those by a timer.
    retry_at: Instant,
}

pub fn ends<'w>(world: &'w World, has_tasks: impl Fn() -> bool) -> Vec<Placed<'w>> {
    let options = RpcOptions::new().calls([1, 3, 8, 50][world.below(4)]).eager_limit(EAGER);
    let options = options.ring_bytes(1024 << world.below(4)).stream_window(world.below(2000));
    let options = options.quarantine(1 + world.below(10_000));
    let node = |_| Node {
        world,
        has_tasks: has_tasks(),
        server: Server::new(),
        serving: Task::new(),
        peers: Vec::new(),
        pending: BTreeMap::new(),
        tokens: 0,
        duties: Vec::new(),
        last_turn: world.now(),
        retry_at: world.now(),
    };
    let mut nodes: Vec<_> = world.workers.iter().map(node).collect();
    for (pair, spoke) in world.connect::<Connection>(&options).into_iter().zip(1..) {
        for (connection, host) in pair.into_iter().zip([HUB, spoke]) {
            let client = nodes[host].server.serve(ASK).serve(HANG).serve(LIST).add(connection);
            let count = if world.one_in(3) { 0 } else { world.below(60) };
            let plan = (0..count).map(|_| (world.below(10), payload(world))).collect();
            let close_from = world.soon() + 8 * (world.soon() - world.now());
            nodes[host].peers.push(Peer { client, plan, close_from, is_over: false });
        }
    }
    nodes.into_iter().map(|node| Box::new(node) as Box<dyn End>).enumerate().collect()
}

/// Counts an outcome, unless it is the connection's end.
fn count<T>(world: &World, outcome: Result<T, RpcError>) -> Option<T> {
    match outcome {
        Err(RpcError::Disconnected(_)) => {}
        Err(error @ RpcError::Protocol(_)) => panic!("{error}"),
        _ => world.advance(),
    }
    outcome.ok()
}

impl<'w> Node<'w> {
    fn call(&mut self) {
        let world = self.world;
        for peer in &mut self.peers {
            while let Some(&(kind, request)) = peer.plan.last() {
                world.jostle();
                let mut limits = [Instant::MAX; 2];
                if kind == 0 || world.one_in(8) {
                    limits[world.below(2)] = world.soon();
                }
                let [deadline, cancel_at] = limits;
                let started = match kind {
                    0 => peer.client.call(HANG, request, deadline).map(Awaited::Call),
                    1 | 2 => peer.client.stream(LIST, request, deadline).map(Awaited::Stream),
                    _ => peer.client.call(ASK, request, deadline).map(Awaited::Call),
                };
                if matches!(started, Err(RpcError::Full)) {
                    break;
                }
                peer.plan.pop();
                let Some(mut awaited) = count(world, started) else { continue };
                self.tokens += 1;
                match &mut awaited {
                    _ if self.has_tasks => {}
                    Awaited::Call(call) => call.set_token(self.tokens),
                    Awaited::Stream(stream) => stream.set_token(self.tokens),
                }
                let pending = Pending { awaited, task: Task::new(), deadline, cancel_at };
                self.pending.insert(self.tokens, pending);
            }
        }
    }

    fn collect(&mut self) {
        let world = self.world;
        self.pending.retain(|_, pending| pending.cancel_at > world.now());
        if self.has_tasks {
            return self.pending.retain(|_, Pending { awaited, task, .. }| {
                world.jostle();
                let next = task.poll(|context| match awaited {
                    Awaited::Call(call) => Pin::new(call).poll(context).map(Some),
                    Awaited::Stream(stream) => stream.poll_next(context),
                });
                goes_on(world, awaited, next)
            });
        }
        for peer in &self.peers {
            while let Some(token) = peer.client.next_finished() {
                world.jostle();
                let awaited = &mut self.pending.get_mut(&token).unwrap().awaited;
                let next = match awaited {
                    Awaited::Call(call) => Poll::Ready(Some(call.try_take().unwrap())),
                    Awaited::Stream(stream) => stream.try_next(),
                };
                if !goes_on(world, awaited, next) {
                    self.pending.remove(&token);
                }
            }
        }
    }

    fn serve(&mut self) {
        let (world, has_tasks) = (self.world, self.has_tasks);
        loop {
            world.jostle();
            let accept = |request| accept(world, request, has_tasks);
            let duty = if has_tasks {
                let request = pin!(self.server.request());
                let polled = self.serving.poll(|context| match request.poll(context) {
                    Poll::Ready(Some(request)) => Poll::Ready(request),
                    Poll::Ready(None) | Poll::Pending => Poll::Pending,
                });
                let Poll::Ready(request) = polled else { return };
                Some(accept(request))
            } else {
                self.server.try_request().map(accept)
            };
            let Some(duty) = duty else { return };
            world.advance();
            duty.into_iter().for_each(|duty| self.attend(duty, Task::new()));
        }
    }

    /// Takes a duty as far as it goes, and keeps what is left.
    fn attend(&mut self, duty: Duty<'w>, task: Arc<Task>) {
        let world = self.world;
        world.jostle();
        let left = match duty {
            Duty::Reply(ref responder, reply, at)
                if at > world.now() || !(self.has_tasks || responder.has_room(reply.len())) =>
            {
                duty
            }
            Duty::Reply(responder, reply, _) => {
                let levels = [Level::Transmitted, Level::Delivered, Level::Matched];
                let Some(&level) = levels.get(world.below(8)) else {
                    count(world, responder.reply(reply));
                    return;
                };
                let receipt = count(world, responder.reply_with_receipt(reply, level));
                return receipt
                    .into_iter()
                    .for_each(|r| self.attend(Duty::Receipt(r), Task::new()));
            }
            Duty::Hang(responder) if responder.is_cancelled() => {
                count(world, responder.fail(0));
                return;
            }
            Duty::Hang(_) => duty,
            Duty::Items(mut responder, mut items) => {
                let Some(item) = items.last() else {
                    count(world, responder.finish());
                    return;
                };
                let sent = responder.try_send(item);
                if sent != Err(RpcError::Full) {
                    items.pop();
                    if count(world, sent).is_some() {
                        self.attend(Duty::Items(responder, items), task);
                    }
                    return;
                }
                Duty::Items(responder, items)
            }
            Duty::Receipt(mut receipt) => {
                let outcome = match self.has_tasks {
                    true => task.poll(|context| Pin::new(&mut receipt).poll(context)),
                    false => receipt.outcome().map_or(Poll::Pending, Poll::Ready),
                };
                if let Poll::Ready(outcome) = outcome {
                    count(world, outcome);
                    return;
                }
                Duty::Receipt(receipt)
            }
        };
        self.duties.push((left, task));
    }

    fn close(&mut self) {
        for peer in self.peers.iter_mut().filter(|peer| !peer.is_over) {
            self.world.jostle();
            if peer.close_from <= self.world.now() {
                peer.plan.clear();
                peer.is_over = peer.client.poll_close() != Ok(false);
            }
        }
    }

    fn tasks(&self) -> impl Iterator<Item = &Arc<Task>> {
        let receipts = self.duties.iter().filter(|(duty, _)| matches!(duty, Duty::Receipt(_)));
        let calls = self.pending.values().map(|pending| &pending.task);
        calls.chain(receipts.map(|(_, task)| task)).chain([&self.serving])
    }
}

fn goes_on(
    world: &World,
    awaited: &Awaited<'_>,
    next: Poll<Option<Result<Vec<u8>, RpcError>>>,
) -> bool {
    let Poll::Ready(next) = next else { return true };
    let item = count(world, next.transpose()).flatten();
    item.is_some() && matches!(awaited, Awaited::Stream(_))
}

/// No future tells of a cancel or of room in a stream, so tasks wait for neither.
fn accept<'w>(world: &World, mut request: Request<'_, 'w>, has_tasks: bool) -> Option<Duty<'w>> {
    if let Some((_, responder)) = request.accept(ASK) {
        let at = if world.one_in(4) { world.soon() } else { world.now() };
        Some(Duty::Reply(responder, payload(world), at))
    } else if has_tasks {
        None
    } else if let Some((_, responder)) = request.accept(HANG) {
        Some(Duty::Hang(responder))
    } else {
        let items = (0..world.below(12)).map(|_| payload(world)).collect();
        Some(Duty::Items(request.accept_stream(LIST)?.1, items))
    }
}

impl End for Node<'_> {
    fn is_named(&mut self, _: Event) -> bool {
        !self.has_tasks
    }

    fn turn(&mut self, forced: bool) -> bool {
        let world = self.world;
        self.last_turn = world.now();
        if forced {
            self.tasks().for_each(Wake::wake_by_ref);
        } else if world.is_rough && world.one_in(60) {
            let peer = &mut self.peers[..];
            let peer = &mut peer[world.below(peer.len())];
            if world.one_in(2) { peer.client.abort() } else { peer.close_from = world.now() }
        }
        let retries = !self.has_tasks || self.retry_at <= world.now();
        for step in world.shuffled([0, 1, 2, 3, 4]) {
            match step {
                0 => self.collect(),
                1 => self.serve(),
                2 => std::mem::take(&mut self.duties)
                    .into_iter()
                    .for_each(|(duty, task)| self.attend(duty, task)),
                3 if retries => self.call(),
                4 if retries => self.close(),
                _ => {}
            }
        }
        if retries {
            let is_over = self.peers.iter().all(|peer| peer.is_over);
            let backoff = (world.now() - Instant::default()) / 4;
            self.retry_at = if is_over { Instant::MAX } else { world.soon() + backoff };
        }
        world.jostle();
        self.has_tasks || self.server.can_sleep()
    }

    fn alarm(&self) -> Instant {
        let mut times: Vec<_> = self.pending.values().map(|pending| pending.cancel_at).collect();
        times.extend(self.duties.iter().filter_map(|(duty, _)| match duty {
            Duty::Reply(_, _, at) => Some(*at),
            _ => None,
        }));
        if !self.has_tasks {
            times.extend(self.pending.values().map(|pending| pending.deadline));
            times.extend(self.peers.iter().map(|peer| peer.close_from));
        } else if self.tasks().any(|task| task.is_woken()) {
            return self.world.now();
        } else {
            times.push(self.retry_at);
        }
        times.into_iter().filter(|&at| at > self.last_turn).fold(Instant::MAX, Instant::min)
    }

    fn undone(&self) -> Option<String> {
        let open = self.peers.iter().filter(|peer| !peer.is_over).count();
        let calls: Vec<_> = self.pending.values().map(|pending| &pending.awaited).collect();
        let duties: Vec<_> = self.duties.iter().map(|(duty, _)| duty).collect();
        (open + calls.len() + duties.len() > 0)
            .then(|| format!("{open} open, {calls:?} {duties:?}"))
    }
}
