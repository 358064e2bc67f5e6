//! One host's thread: it boots, connects, polls its connections, and starts again when killed.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::mpsc::{self, Receiver, SyncSender, TryRecvError};
use std::thread;
use std::time::Duration;

use bluebell::connect::{ConnectOptions, Connecting, Endpoint, Offer, Request};
use bluebell::mailbox::{Arrival, MailboxOptions};
use bluebell::route::RouteOptions;
use bluebell::rpc::RpcOptions;
use bluebell::snapshot::SubscriberOptions;
use bluebell::{QueueOptions, Worker};
use fastrand::Rng;

use crate::ledger::{Kind, Ledger, SLOTS, Side};
use crate::roles::{self, Depot, Exchange, Hub, Role, Seat};
use crate::world::{HOSTS, World};

const STEPS: usize = 2;
pub const NAP: Duration = Duration::from_micros(100);
/// Long enough for a server to write off what a client holds, and well short of a keepalive.
const FREEZE: Duration = Duration::from_millis(300);

/// An offer on its way to the responder.
pub struct Invitation {
    ledger: Arc<Ledger>,
    blob: Vec<u8>,
    reply: SyncSender<Vec<u8>>,
}

enum Way {
    Invite(usize),
    Accept(Invitation),
}

/// One end of a connection, from its handshake on.
struct End<'w> {
    /// Gives false once it has ended.
    poll: Box<dyn FnMut(&mut Side<'w>) -> bool + 'w>,
    side: Side<'w>,
    /// Whom to call again afterwards, if this end is the initiator.
    peer: Option<usize>,
}

pub fn run(world: &World, host: usize, inbox: &Receiver<Invitation>) {
    let mut random = Rng::with_seed(Rng::with_seed(world.seed).u64(..) ^ (host as u64) << 32);
    loop {
        let life = world.hosts[host].settled_life();
        let worker = world.hosts[host].card.open().unwrap().worker().unwrap();
        if (Boot { world, worker: &worker, host, life }).run(inbox, &mut random) {
            return;
        }
    }
}

#[derive(Clone, Copy)]
struct Boot<'w> {
    world: &'w World,
    worker: &'w Worker,
    host: usize,
    life: u64,
}

impl<'w> Boot<'w> {
    /// Gives true at the end of the run, and false if the host was killed.
    fn run(self, inbox: &Receiver<Invitation>, random: &mut Rng) -> bool {
        let hub = Rc::new(RefCell::new(Hub::new(self.worker)));
        let Some(depot) = Depot::new(self.worker).map(|it| Rc::new(RefCell::new(it))) else {
            assert_ne!(self.world.hosts[self.host].life(), self.life, "a host has no memory");
            return false;
        };
        let kinds = [Kind::Typed, Kind::Records, Kind::FannedIn, Kind::Rpc];
        let kinds = Arrival::ALL.iter().flat_map(|&mode| kinds.map(|kind| kind(mode)));
        let kinds = kinds.chain([Kind::Snapshot, Kind::Blocks]);
        let peers = (0..HOSTS).filter(|peer| *peer != self.host);
        let mut wanted: Vec<_> =
            peers.flat_map(|it| kinds.clone().map(move |kind| (kind, it))).collect();
        let mut ends = Vec::new();
        while self.world.hosts[self.host].life() == self.life {
            let is_stopping = self.world.is_stopping.load(SeqCst);
            for (kind, peer) in wanted.drain(..).filter(|_| !is_stopping) {
                let ledger = Ledger::new(kind, random.u64(..) >> 1, [self.host, peer]);
                let side = Side::new(self.world, ledger, 0, self.life);
                ends.push(self.open(side, Way::Invite(peer), &hub, &depot));
            }
            for invitation in inbox.try_iter() {
                let side = Side::new(self.world, invitation.ledger.clone(), 1, self.life);
                ends.push(self.open(side, Way::Accept(invitation), &hub, &depot));
            }
            if is_stopping && ends.is_empty() {
                return true;
            }
            if self.world.hosts[self.host].is_to_freeze.swap(false, Relaxed) {
                self.world.totals.freezes.fetch_add(1, Relaxed);
                thread::sleep(FREEZE);
            }
            hub.borrow_mut().gather();
            depot.borrow_mut().serve(self.world);
            let mut is_busy = false;
            ends.retain_mut(|End { poll, side, peer }| {
                side.is_busy = false;
                let goes_on = poll(side);
                side.check_progress();
                is_busy |= side.is_busy;
                wanted.extend(peer.filter(|_| !goes_on).map(|peer| (side.ledger.kind, peer)));
                goes_on
            });
            // Few steps between polls, so that the polls meet messages half placed.
            if (0..STEPS).take_while(|_| self.world.sim.step()).count() == 0 && !is_busy {
                thread::sleep(NAP);
            }
        }
        // A dead program runs no destructors, so these must not reach a peer through a card that still lives.
        self.world.hosts[self.host].settled_life();
        false
    }

    fn open(
        self,
        side: Side<'w>,
        way: Way,
        hub: &Rc<RefCell<Hub<'w>>>,
        depot: &Rc<RefCell<Depot<'w>>>,
    ) -> End<'w> {
        // A dead peer is then found within milliseconds of the next message or keepalive.
        let route = RouteOptions::new().ack_timeout(Duration::from_millis(2));
        let mut link = ConnectOptions::new().queue(QueueOptions::new().route(route));
        if side.ledger.kind == Kind::Blocks && !side.is_initiator() {
            link = link.domain(&depot.borrow().domain);
        }
        let way = (way, link.timeout(Duration::from_secs(60)));
        let mailbox = |arrival| {
            let options = MailboxOptions::new().arrival(arrival).fallback(Arrival::Checksummed);
            options.slots(SLOTS).ring_bytes(64 * SLOTS).max_record(roles::LONGEST_RECORD)
        };
        let rpc = |arrival| {
            let options = RpcOptions::new().arrival(arrival).fallback(Arrival::Checksummed);
            let options = options.calls(roles::CALLS).stream_window(4 * roles::LONGEST_RECORD);
            options.ring_bytes(64 * SLOTS).eager_limit(roles::LONGEST_RECORD)
        };
        match (side.ledger.kind, side.is_initiator()) {
            (Kind::Typed(mode), _) | (Kind::FannedIn(mode), true) => {
                self.connect(side, way, &mailbox(mode), roles::Typed::new)
            }
            (Kind::FannedIn(mode), false) => {
                let hub = hub.clone();
                self.connect(side, way, &mailbox(mode), |it| Exchange::new(Seat::new(hub, it)))
            }
            (Kind::Records(mode), _) => self.connect(side, way, &mailbox(mode), roles::Bytes::new),
            (Kind::Rpc(mode), true) => self.connect(side, way, &rpc(mode), roles::Caller::new),
            (Kind::Rpc(mode), false) => self.connect(side, way, &rpc(mode), roles::Answerer::new),
            (Kind::Blocks, true) => {
                self.connect(side, way, &rpc(Arrival::Immediate), roles::Customer::new)
            }
            (Kind::Blocks, false) => {
                let depot = depot.clone();
                self.connect(side, way, &rpc(Arrival::Immediate), move |it| {
                    roles::Account::new(&depot, it)
                })
            }
            (Kind::Snapshot, true) => {
                self.connect(side, way, &SubscriberOptions::new(), roles::Reader::new)
            }
            (Kind::Snapshot, false) => {
                let publisher = roles::publisher(self.worker, &side);
                self.connect(side, way, &publisher.feed_options(), |it| {
                    roles::Writer::new(it, publisher)
                })
            }
        }
    }

    fn connect<E: Endpoint<'w> + 'w, R: Role<'w> + 'w>(
        self,
        side: Side<'w>,
        (way, link): (Way, ConnectOptions<'w>),
        options: &E::Options,
        cast: impl FnOnce(E) -> R + 'w,
    ) -> End<'w> {
        let peer = if let Way::Invite(peer) = way { Some(peer) } else { None };
        let stage = match way {
            Way::Invite(peer) => Offer::new(self.worker, &link, options).map(|offer| {
                let (reply, replies) = mpsc::sync_channel(1);
                let (ledger, blob) = (side.ledger.clone(), offer.blob().to_vec());
                // At the end of the run the peer may have left.
                let _ = self.world.hosts[peer].door.send(Invitation { ledger, blob, reply });
                Stage::Offered(offer, replies)
            }),
            Way::Accept(Invitation { blob, reply, .. }) => {
                let request = Request::parse(&blob, &link).unwrap();
                let (outcome, answer) = request.accept(self.worker, options);
                let _ = reply.send(answer);
                outcome.map(Stage::Connecting)
            }
        };
        let mut stage = stage.map_err(|error| side.excuse(error)).ok();
        let (mut cast, mut role) = (Some(cast), None::<R>);
        let poll = move |side: &mut Side<'w>| match &mut role {
            Some(role) => role.poll(side),
            None => {
                role = advance(&mut stage, side).map(|endpoint| cast.take().unwrap()(endpoint));
                role.is_some() || stage.is_some()
            }
        };
        End { poll: Box::new(poll), side, peer }
    }
}

enum Stage<'w, E: Endpoint<'w>> {
    Offered(Offer<'w, E>, Receiver<Vec<u8>>),
    Connecting(Connecting<'w, E>),
}

/// Takes a handshake a step on. It leaves `None` once it has ended, either way.
fn advance<'w, E: Endpoint<'w>>(stage: &mut Option<Stage<'w, E>>, side: &Side<'_>) -> Option<E> {
    let excuse = |error| side.excuse(error);
    // Waiting out the handshake of a peer that has died would only slow the run.
    *stage = Some(match stage.take().filter(|_| !side.is_disrupted())? {
        Stage::Offered(offer, replies) => match replies.try_recv() {
            Ok(reply) => Stage::Connecting(offer.finish(&reply).map_err(excuse).ok()?),
            Err(TryRecvError::Empty) => Stage::Offered(offer, replies),
            Err(TryRecvError::Disconnected) => return None,
        },
        Stage::Connecting(mut connecting) => match connecting.poll().map_err(excuse).ok()? {
            Some(endpoint) => {
                side.world.totals.connections.fetch_add(side.is_initiator().into(), Relaxed);
                return Some(endpoint);
            }
            None => Stage::Connecting(connecting),
        },
    });
    None
}
