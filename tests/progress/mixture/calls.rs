//! RPC clients and servers, in event loops and in tasks.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use bluebell::mailbox::Arrival;
use bluebell::rpc::{Call, Client, Connection, Method, Request, RpcError, RpcOptions, Server};

use super::flow::Flow;
use super::scene::{MOMENT, Party, Scene, Side, pair};
use super::script::{Answerer, Caller, Use};
use crate::support::{LONG, pattern};
use crate::task::Task;

/// A request starts with its flow's index at the server and its own number, which is the reply.
const WORD: Method<[u64; 2], u64> = Method::new(1);
/// The bytes are in the request if its number is even, and in the reply if it is odd.
const BYTES: Method<([u64; 2], [u8]), [u8]> = Method::new(2);

/// The servers, by host, while connections are being added to them.
#[derive(Default)]
pub struct Servers<'w>(BTreeMap<(usize, Answerer), Service<'w>>);

impl<'w> Servers<'w> {
    pub fn start(self, scene: &Scene<'w>) {
        for ((host, answerer), mut service) in self.0 {
            service.server.serve(WORD).serve(BYTES);
            if let Answerer::Loop(_) = answerer {
                scene.add(host, scene.new_token(), service);
                continue;
            }
            let future = Box::pin(async move {
                loop {
                    answer(&service.flows, service.server.request().await.expect("all have ended"));
                }
            });
            scene.add(host, scene.new_token(), Spawned { task: Task::new(), future });
        }
    }
}

pub fn connect<'w>(
    scene: &Scene<'w>,
    servers: &mut Servers<'w>,
    sides: [Side<'w>; 2],
    roles: [Option<(Caller, Answerer)>; 2],
    arrival: Arrival,
) {
    let options = RpcOptions::new().arrival(arrival);
    let ends: (Connection, Connection) = pair((sides[0], &options), (sides[1], &options));
    let clients = <[_; 2]>::from(ends).map(Client::new);
    for (ours, theirs) in [(0, 1), (1, 0)] {
        let Some((style, answerer)) = roles[ours] else { continue };
        let (client, flow) = (clients[ours].clone(), sides[ours].outgoing);
        let service = servers.0.entry((sides[theirs].host, answerer)).or_default();
        let index = service.flows.len() as u64;
        service.flows.push(flow);
        service.server.add(clients[theirs].clone());
        let calling = Calling { client, flow, index, style, calls: BTreeMap::new() };
        scene.add(sides[ours].host, scene.new_token(), calling);
    }
}

/// The bytes of a call's request and of its reply.
fn payloads(flow: &Flow, number: u64) -> [Vec<u8>; 2] {
    let len = |parity| if number % 2 == parity { flow.len_of(number) } else { 8 };
    [0, 1].map(|parity| pattern(number, len(parity)))
}

fn answer(flows: &[&Flow], mut request: Request) {
    if let Some(([index, number], responder)) = request.accept(WORD) {
        flows[index as usize].served.add_in_order(number);
        responder.reply(&number).unwrap();
    } else if let Some((([index, number], bytes), responder)) = request.accept(BYTES) {
        flows[index as usize].served.add_in_order(number);
        let [expected, reply] = payloads(flows[index as usize], number);
        assert!(bytes == expected, "request {number} is damaged");
        responder.reply(&reply).unwrap();
    }
}

#[derive(Default)]
struct Service<'w> {
    server: Server<'w>,
    flows: Vec<&'w Flow>,
}

impl Service<'_> {
    fn serve(&mut self, waits: bool) -> bool {
        let request =
            if waits { self.server.wait_request(MOMENT) } else { self.server.try_request() };
        request.map(|request| answer(&self.flows, request)).is_some()
    }
}

impl<'w> Party<'w> for Service<'w> {
    fn call(&mut self, _: &Scene<'w>, how: Use) {
        match how {
            Use::Receive | Use::Send | Use::Wait => _ = self.serve(how == Use::Wait),
            Use::CanSleep => _ = self.server.can_sleep(),
            Use::TakeEvent | Use::WaitEvent => {}
        }
    }

    fn turn(&mut self, _: &Scene<'w>, _: bool) {
        while self.serve(false) {}
    }

    fn can_sleep(&mut self) -> bool {
        self.server.can_sleep()
    }
}

/// A server's task.
struct Spawned<'w> {
    task: Arc<Task>,
    future: Pin<Box<dyn Future<Output = ()> + 'w>>,
}

impl<'w> Party<'w> for Spawned<'w> {
    fn call(&mut self, scene: &Scene<'w>, _: Use) {
        self.turn(scene, false);
    }

    fn turn(&mut self, _: &Scene<'w>, _: bool) {
        let _ = self.task.poll(|context| self.future.as_mut().poll(context));
    }

    fn has_woken_task(&self) -> bool {
        self.task.is_woken()
    }
}

enum InFlight<'w> {
    Word(Call<'w, u64>),
    Bytes(Call<'w, [u8]>),
}

struct Calling<'w> {
    client: Client<'w>,
    flow: &'w Flow,
    index: u64,
    style: Caller,
    /// By number. Each has a task of its own, which only [`Caller::Futures`] uses.
    calls: BTreeMap<u64, (InFlight<'w>, Arc<Task>)>,
}

impl Calling<'_> {
    fn start_calls(&mut self) {
        while let Some(number) = self.flow.unsent() {
            let head = [self.index, number];
            let call = if self.flow.len_of(number) == 0 {
                self.client.call(WORD, &head, LONG).map(InFlight::Word)
            } else {
                let [request, _] = payloads(self.flow, number);
                self.client.call(BYTES, (&head, &request), LONG).map(InFlight::Bytes)
            };
            let mut call = match call {
                Err(RpcError::Full) => return,
                call => call.unwrap(),
            };
            match (&mut call, self.style) {
                (InFlight::Word(call), Caller::Tokens) => call.set_token(number),
                (InFlight::Bytes(call), Caller::Tokens) => call.set_token(number),
                _ => {}
            }
            self.calls.insert(number, (call, Task::new()));
            self.flow.sent.add();
        }
    }

    /// Takes the outcome of one call, if it has one.
    fn take(&mut self, number: u64) -> bool {
        fn outcome<R: bluebell::rpc::Payload + ?Sized>(
            call: &mut Call<R>,
            task: Option<&Arc<Task>>,
        ) -> Option<R::Owned> {
            let outcome = match task.map(|task| task.poll(|cx| Pin::new(&mut *call).poll(cx))) {
                None => call.try_take()?,
                Some(Poll::Ready(outcome)) => outcome,
                Some(Poll::Pending) => return None,
            };
            Some(outcome.unwrap())
        }

        let (call, task) = self.calls.get_mut(&number).expect("a token was given twice");
        let task = (self.style == Caller::Futures).then_some(&*task);
        let is_right = match call {
            InFlight::Word(call) => outcome(call, task).map(|reply| reply == number),
            InFlight::Bytes(call) => {
                outcome(call, task).map(|reply| reply == payloads(self.flow, number)[1])
            }
        };
        let Some(is_right) = is_right else { return false };
        assert!(is_right, "call {number} got the wrong reply");
        self.calls.remove(&number);
        self.flow.done.add();
        true
    }

    /// Takes the outcomes that are there, and says whether there were any.
    fn collect(&mut self) -> bool {
        let before = self.calls.len();
        if self.style == Caller::Tokens {
            while let Some(number) = self.client.next_finished() {
                assert!(self.take(number), "call {number} was named before it had ended");
            }
        } else {
            let numbers: Vec<_> = self.calls.keys().copied().collect();
            numbers.into_iter().for_each(|number| _ = self.take(number));
        }
        self.calls.len() < before
    }
}

impl<'w> Party<'w> for Calling<'w> {
    fn call(&mut self, _: &Scene<'w>, how: Use) {
        match how {
            Use::Receive => _ = self.collect(),
            Use::Send => self.start_calls(),
            Use::Wait => {
                if let Some(number) = self.client.wait_finished(MOMENT) {
                    assert!(self.take(number), "call {number} was named before it had ended");
                }
            }
            Use::CanSleep => _ = self.client.can_sleep(),
            Use::TakeEvent | Use::WaitEvent => self.client.poll().unwrap(),
        }
    }

    fn turn(&mut self, scene: &Scene<'w>, _: bool) {
        // An outcome that is taken frees a slot.
        loop {
            self.start_calls();
            scene.jostle();
            if !self.collect() {
                return;
            }
        }
    }

    fn can_sleep(&mut self) -> bool {
        // A future sees to its own waking.
        let awaits = self.style != Caller::Futures && !self.calls.is_empty();
        !(awaits || self.flow.unsent().is_some()) || self.client.can_sleep()
    }

    fn has_woken_task(&self) -> bool {
        self.style == Caller::Futures && self.calls.values().any(|(_, task)| task.is_woken())
    }
}
