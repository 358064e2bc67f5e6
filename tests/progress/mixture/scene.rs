//! Two workers, their event loops, and the playing of a script on them.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use bluebell::connect::{self, ConnectOptions, Endpoint};
use bluebell::mailbox::Arrival;
use bluebell::sim::{Chaos, Simulator};
use bluebell::{Event, Worker};
use fastrand::Rng;

use super::flow::Flow;
use super::script::{Drive, Kind, Link, Script, Step, Use};
use super::{calls, messages, snapshots};
use crate::support::{mailboxes, workers};

const HUB: usize = 0;

/// The deadline of the calls that block, on the virtual clock.
pub const MOMENT: Duration = Duration::from_micros(20);

/// A rest fails after this many rounds with no progress. They add up to far less than the time
/// between keepalives, which would otherwise wake a worker that had slept on its work.
const IDLE_ROUNDS: u32 = 200;
const IDLE_ROUND: Duration = Duration::from_micros(100);

/// How an event loop decides to sleep, once it has tried all that it waits for.
#[derive(Clone, Copy, PartialEq)]
pub enum Sleep {
    /// By every `can_sleep`, and then `arm`.
    AskingEveryEndpoint,
    /// By `arm` alone, unless it has an endpoint in a polled mode.
    AskingTheWorker,
}

/// Something that an event loop drives.
pub trait Party<'w> {
    /// Makes one call, if it has one of that sort.
    fn call(&mut self, scene: &Scene<'w>, how: Use);
    /// Does all that it can without waiting. One that goes by a token looks only if it `is_named`.
    fn turn(&mut self, scene: &Scene<'w>, is_named: bool);
    /// The library's answer, where it has such a call.
    fn can_sleep(&mut self) -> bool {
        true
    }
    fn has_woken_task(&self) -> bool {
        false
    }
    fn notify(&mut self, _event: &Event) {}
}

struct Member<'w> {
    host: usize,
    token: u64,
    is_named: Cell<bool>,
    party: Rc<RefCell<dyn Party<'w> + 'w>>,
}

/// One end of a link: where it is, and its accounts.
#[derive(Clone, Copy)]
pub struct Side<'w> {
    pub host: usize,
    pub worker: &'w Worker,
    pub outgoing: &'w Flow,
    pub incoming: &'w Flow,
}

pub struct Scene<'w> {
    sim: &'w Simulator,
    workers: &'w [Worker; 2],
    sleep: Sleep,
    random: RefCell<Rng>,
    members: RefCell<Vec<Rc<Member<'w>>>>,
    tokens: Cell<u64>,
    /// The flows that have a sender.
    flows: Vec<&'w Flow>,
    /// Whether each worker has an endpoint in a polled mode.
    is_polled: [bool; 2],
    pub fan_ins: [messages::FanIns<'w>; 2],
    /// The listeners and dialers that have no connection yet.
    pub handshakes: Cell<usize>,
}

pub fn play(script: &Script, sleep: Sleep) {
    let sim = Simulator::stepped(script.seed.into());
    let workers = workers(&sim);
    let _idle: Vec<_> = (0..script.idle).map(|_| mailboxes(&workers[0], &workers[1])).collect();
    let flows: Vec<[Flow; 2]> = script.links.iter().map(|_| Default::default()).collect();
    let mut scene = Scene {
        sim: &sim,
        workers: &workers,
        sleep,
        random: Rng::with_seed(script.seed.into()).into(),
        members: RefCell::default(),
        // Far from the tokens that endpoints have by default.
        tokens: Cell::new(1 << 40),
        flows: Vec::new(),
        is_polled: [false; 2],
        fan_ins: Default::default(),
        handshakes: Cell::new(0),
    };
    scene.set_up(&script.links, &flows);
    if script.has_chaos {
        sim.set_chaos(Chaos::all());
    }
    script.steps.iter().for_each(|&step| scene.take(step));
    scene.rest();
    assert_eq!(sim.take_findings(), []);
}

/// Connects two sides, with the default options for the connection.
pub fn pair<'w, A: Endpoint<'w>, B: Endpoint<'w>>(
    (first, its_options): (Side<'w>, &A::Options),
    (second, options): (Side<'w>, &B::Options),
) -> (A, B) {
    let link = ConnectOptions::new();
    connect::pair_with((first.worker, &link, its_options), (second.worker, &link, options)).unwrap()
}

impl<'w> Scene<'w> {
    fn set_up(&mut self, links: &[Link], flows: &'w [[Flow; 2]]) {
        let mut servers = calls::Servers::default();
        for (&Link { kind, arrival, loops_back }, [out, back]) in links.iter().zip(flows) {
            let side = |host, outgoing, incoming| Side {
                host,
                worker: &self.workers[host],
                outgoing,
                incoming,
            };
            let sides = [side(HUB, out, back), side(usize::from(!loops_back), back, out)];
            let mut sends = [true; 2];
            match kind {
                Kind::Mailbox(owners) => messages::typed(self, sides, owners, arrival),
                Kind::Records(owners) => messages::records(self, sides, owners, arrival),
                Kind::Dialled(owners) => messages::dial(self, sides, owners, arrival),
                Kind::Snapshot { hub_reads } => {
                    sends = [!hub_reads, hub_reads];
                    snapshots::connect(
                        self,
                        sides[usize::from(hub_reads)],
                        sides[usize::from(!hub_reads)],
                    );
                }
                Kind::Rpc(roles) => {
                    sends = roles.map(|role| role.is_some());
                    calls::connect(self, &mut servers, sides, roles, arrival);
                }
            }
            let is_polled = arrival != Arrival::Immediate && !matches!(kind, Kind::Snapshot { .. });
            for (side, sends) in sides.into_iter().zip(sends) {
                self.is_polled[side.host] |= is_polled;
                self.flows.extend(sends.then_some(side.outgoing));
            }
        }
        servers.start(self);
    }

    pub fn new_token(&self) -> u64 {
        self.tokens.replace(self.tokens.get() + 1)
    }

    /// Puts `party` in a host's event loop.
    pub fn add<P: Party<'w> + 'w>(&self, host: usize, token: u64, party: P) -> Rc<RefCell<P>> {
        let party = Rc::new(RefCell::new(party));
        let member = Member { host, token, is_named: true.into(), party: party.clone() };
        self.members.borrow_mut().push(member.into());
        party
    }

    /// Notes whom an event names. An event that names nobody is dropped, as most programs would.
    pub fn dispatch(&self, event: Option<Event>) {
        let members = self.members.borrow();
        let named = members.iter().filter(|member| event == Some(Event::Ready(member.token)));
        named.for_each(|member| member.is_named.set(true));
    }

    fn members_of(&self, host: usize) -> Vec<Rc<Member<'w>>> {
        self.members.borrow().iter().filter(|member| member.host == host).cloned().collect()
    }

    fn take(&self, step: Step) {
        match step {
            Step::Give { flow, count, len } => {
                if let Some(index) = flow.checked_rem(self.flows.len()) {
                    self.flows[index].give(count, len);
                }
            }
            Step::Use { party, how } => {
                let members = self.members.borrow().clone();
                if let Some(member) = party.checked_rem(members.len()).map(|at| &members[at]) {
                    member.party.borrow_mut().call(self, how);
                    // One call need not have taken all that there is, and no event will say so.
                    let is_partial = matches!(how, Use::Receive | Use::Send | Use::Wait);
                    member.is_named.set(member.is_named.get() || is_partial);
                }
            }
            Step::Worker { on_hub, how } => self.drive(usize::from(!on_hub), how),
            Step::Cards(turns) => (0..turns).for_each(|_| _ = self.sim.step()),
            Step::Rest => self.rest(),
        }
    }

    fn drive(&self, host: usize, how: Drive) {
        let worker = &self.workers[host];
        match how {
            Drive::Poll => self.dispatch(worker.poll()),
            Drive::PollAndNotify => {
                let Some(event) = worker.poll() else { return };
                self.members_of(host).iter().for_each(|it| it.party.borrow_mut().notify(&event));
                self.dispatch(Some(event));
            }
            Drive::Wait => self.dispatch(worker.wait(MOMENT)),
            Drive::Arm => _ = worker.arm().unwrap(),
        }
    }

    /// Runs both event loops until all is delivered and they sleep.
    fn rest(&self) {
        let (mut is_awake, mut idle) = ([true; 2], 0);
        loop {
            let before = self.progress();
            for (host, is_awake) in is_awake.iter_mut().enumerate() {
                if *is_awake || is_roused(&self.workers[host]) {
                    *is_awake = !self.go_round(host);
                }
            }
            self.sim.settle();
            let undone = self.undone();
            let is_calm = |host: usize| {
                self.is_polled[host] || !(is_awake[host] || is_roused(&self.workers[host]))
            };
            if undone.is_empty() && is_calm(0) && is_calm(1) {
                return;
            }
            idle = if self.progress() == before { idle + 1 } else { 0 };
            if idle == IDLE_ROUNDS {
                assert!(!undone.is_empty(), "all is done, but no rest comes; awake: {is_awake:?}");
                panic!("stranded: {}; awake: {is_awake:?}", undone.join(", "));
            }
            if idle > 0 {
                // A worker that never sleeps looks at its sockets only every 10 ms.
                self.sim.advance(IDLE_ROUND * if self.handshakes.get() > 0 { 10 } else { 1 });
            }
            if idle > IDLE_ROUNDS / 2 && self.handshakes.get() > 0 {
                // A busy kernel may be late with a loopback packet.
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }

    /// One round of a host's event loop, which says whether it then sleeps.
    fn go_round(&self, host: usize) -> bool {
        let worker = &self.workers[host];
        for (event, count) in std::iter::from_fn(|| worker.poll()).zip(0..) {
            assert!(count < 10_000, "the worker never runs out of events, such as {event:?}");
            self.dispatch(Some(event));
        }
        let (mut members, handshakes) = (self.members_of(host), self.handshakes.get());
        self.random.borrow_mut().shuffle(&mut members);
        for member in &members {
            member.party.borrow_mut().turn(self, member.is_named.take());
            self.jostle();
        }

        // A new mailbox has yet to send what it was given, and its fan-in may have had its turn.
        if self.handshakes.get() != handshakes {
            return false;
        }
        if self.sleep == Sleep::AskingEveryEndpoint || self.is_polled[host] {
            let restless = members.iter().filter(|member| !member.party.borrow_mut().can_sleep());
            restless.for_each(|member| member.is_named.set(true));
        }
        self.jostle();
        let is_due = |it: &Rc<Member>| it.is_named.get() || it.party.borrow().has_woken_task();
        // Arming may itself wake a task.
        !members.iter().any(is_due) && worker.arm().unwrap() && !members.iter().any(is_due)
    }

    /// The cards may move between any two calls.
    pub fn jostle(&self) {
        let turns = self.random.borrow_mut().i32(-20..10);
        (0..turns).take_while(|_| self.sim.step()).for_each(drop);
    }

    fn progress(&self) -> (u64, usize) {
        let counts = self.flows.iter().flat_map(|flow| [&flow.sent, &flow.served, &flow.done]);
        (counts.map(|count| count.get()).sum(), self.handshakes.get())
    }

    fn undone(&self) -> Vec<String> {
        let flows = self.flows.iter().enumerate().filter(|(_, it)| it.done.get() != it.given());
        let flows = flows.map(|(index, flow)| {
            let (given, sent, done) = (flow.given(), flow.sent.get(), flow.done.get());
            format!("flow {index} was given {given}, sent {sent} and finished {done}")
        });
        flows.chain((self.handshakes.get() > 0).then(|| "a handshake".into())).collect()
    }
}

/// Whether a thread that slept on `worker` would wake now. The timers run on the virtual clock,
/// which the descriptor does not follow.
#[allow(unsafe_code)]
fn is_roused(worker: &Worker) -> bool {
    let mut descriptor = libc::pollfd { fd: worker.descriptor(), events: libc::POLLIN, revents: 0 };
    // SAFETY: the pointer is to one live `pollfd`.
    let is_readable = unsafe { libc::poll(&mut descriptor, 1, 0) } == 1;
    is_readable || worker.next_deadline().is_some_and(|deadline| deadline <= worker.now())
}
