//! Mailboxes and records: alone, in fan-ins, and on their way through a listener.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use bluebell::Event;
use bluebell::connect::{ConnectOptions, Dialer, Endpoint, Listener};
use bluebell::mailbox::{
    Arrival, FanIn, Mailbox, MailboxError, MailboxOptions, Member, PeerId, Records,
};

use super::flow::Flow;
use super::scene::{MOMENT, Party, Scene, Side, pair};
use super::script::{Owner, Use};
use crate::support::pattern;

type Numbers<'w> = Mailbox<'w, u64>;
type Lazy<'w, M> = [OnceCell<Rc<RefCell<Group<'w, M>>>>; 2];

/// A worker's fan-ins, each made when it gets its first member.
#[derive(Default)]
pub struct FanIns<'w> {
    typed: Lazy<'w, Numbers<'w>>,
    records: Lazy<'w, Records<'w>>,
}

/// What mailboxes and records have in common. A message is known by its number.
trait Carrier<'w>: Member<'w> + Endpoint<'w, Options = MailboxOptions> + 'w {
    fn put(&mut self, number: u64, len: usize) -> Result<(), MailboxError>;
    fn get(&mut self, waits: bool) -> Result<Option<u64>, MailboxError>;
    fn get_any(members: &mut FanIn<'w, Self>, waits: bool) -> Option<(PeerId, u64)>;
    fn may_sleep(&mut self) -> bool;
    fn among<'a>(fan_ins: &'a FanIns<'w>) -> &'a Lazy<'w, Self>;
}

impl<'w> Carrier<'w> for Numbers<'w> {
    fn put(&mut self, number: u64, _: usize) -> Result<(), MailboxError> {
        self.try_send(&number)
    }

    fn get(&mut self, waits: bool) -> Result<Option<u64>, MailboxError> {
        if waits { self.recv(MOMENT).map(Some) } else { self.try_recv() }
    }

    fn get_any(members: &mut FanIn<'w, Self>, waits: bool) -> Option<(PeerId, u64)> {
        if waits { members.recv(MOMENT) } else { members.try_recv() }.unwrap()
    }

    fn may_sleep(&mut self) -> bool {
        self.can_sleep()
    }

    fn among<'a>(fan_ins: &'a FanIns<'w>) -> &'a Lazy<'w, Self> {
        &fan_ins.typed
    }
}

impl<'w> Carrier<'w> for Records<'w> {
    fn put(&mut self, number: u64, len: usize) -> Result<(), MailboxError> {
        self.try_send_parts(&number.to_le_bytes(), &pattern(number, len.min(4000)))
    }

    fn get(&mut self, waits: bool) -> Result<Option<u64>, MailboxError> {
        Ok(if waits { Some(self.recv(MOMENT)?) } else { self.try_recv()? }.map(number_of))
    }

    fn get_any(members: &mut FanIn<'w, Self>, waits: bool) -> Option<(PeerId, u64)> {
        let found = if waits { members.recv(MOMENT) } else { members.try_recv() }.unwrap();
        found.map(|(peer, record)| (peer, number_of(record)))
    }

    fn may_sleep(&mut self) -> bool {
        self.can_sleep()
    }

    fn among<'a>(fan_ins: &'a FanIns<'w>) -> &'a Lazy<'w, Self> {
        &fan_ins.records
    }
}

fn number_of(record: &[u8]) -> u64 {
    let (number, body) = record.split_first_chunk().unwrap();
    let number = u64::from_le_bytes(*number);
    assert!(body == pattern(number, body.len()), "record {number} is damaged");
    number
}

pub fn typed<'w>(scene: &Scene<'w>, sides: [Side<'w>; 2], owners: [Owner; 2], mode: Arrival) {
    connect::<Numbers>(scene, sides, owners, mode);
}

pub fn records<'w>(scene: &Scene<'w>, sides: [Side<'w>; 2], owners: [Owner; 2], mode: Arrival) {
    connect::<Records>(scene, sides, owners, mode);
}

fn connect<'w, M: Carrier<'w>>(
    scene: &Scene<'w>,
    sides: [Side<'w>; 2],
    owners: [Owner; 2],
    mode: Arrival,
) {
    let options = MailboxOptions::new().arrival(mode);
    let (first, second): (M, M) = pair((sides[0], &options), (sides[1], &options));
    hand_over(scene, first, sides[0], owners[0]);
    hand_over(scene, second, sides[1], owners[1]);
}

/// The first side listens, and the second dials it.
pub fn dial<'w>(scene: &Scene<'w>, sides: [Side<'w>; 2], owners: [Owner; 2], mode: Arrival) {
    let (options, tokens) = (MailboxOptions::new().arrival(mode), sides.map(|_| scene.new_token()));
    let [listening, dialling] = tokens.map(|token| ConnectOptions::new().token(token));
    let mut listener =
        Listener::bind_with(sides[0].worker, "127.0.0.1:0", &listening, &options).unwrap();
    let dialer = Dialer::start(sides[1].worker, listener.local_addr(), &dialling, &options);
    let mut dialer = Some(dialer.unwrap());
    let polls: [Box<dyn FnMut() -> Option<Numbers<'w>>>; 2] = [
        Box::new(move || listener.try_accept().unwrap()),
        Box::new(move || dialer.as_mut()?.poll().unwrap().inspect(|_| dialer = None)),
    ];
    for (end, poll) in polls.into_iter().enumerate() {
        let (side, owner) = (sides[end], owners[end]);
        scene.add(side.host, tokens[end], Handshake { poll, side, owner });
        scene.handshakes.set(scene.handshakes.get() + 1);
    }
}

fn hand_over<'w, M: Carrier<'w>>(scene: &Scene<'w>, mut mailbox: M, side: Side<'w>, owner: Owner) {
    let token = scene.new_token();
    if let Owner::FanIn(index) = owner {
        let group = M::among(&scene.fan_ins[side.host])[index].get_or_init(|| {
            let members = FanIn::new(side.worker);
            scene.add(side.host, token, Group { members, sides: BTreeMap::new() })
        });
        let Group { members, sides } = &mut *group.borrow_mut();
        sides.insert(members.insert(mailbox), side);
        return;
    }
    if owner == Owner::Token {
        mailbox.set_token(token);
    }
    scene.add(side.host, token, Lone { mailbox, side, goes_by_token: owner == Owner::Token });
}

/// Sends until there is no more to send, or no room.
fn send<'w>(mailbox: &mut impl Carrier<'w>, flow: &Flow) {
    while let Some(number) = flow.unsent() {
        match mailbox.put(number, flow.len_of(number)) {
            Err(MailboxError::Full) => return,
            sent => sent.unwrap(),
        }
        flow.sent.add();
    }
}

struct Lone<'w, M> {
    mailbox: M,
    side: Side<'w>,
    goes_by_token: bool,
}

impl<'w, M: Carrier<'w>> Lone<'w, M> {
    fn receive(&mut self, waits: bool) -> bool {
        match self.mailbox.get(waits) {
            Err(MailboxError::TimedOut) => false,
            found => found.unwrap().map(|it| self.side.incoming.done.add_in_order(it)).is_some(),
        }
    }
}

impl<'w, M: Carrier<'w>> Party<'w> for Lone<'w, M> {
    fn call(&mut self, _: &Scene<'w>, how: Use) {
        match how {
            Use::Receive | Use::Wait => _ = self.receive(how == Use::Wait),
            Use::Send => send(&mut self.mailbox, self.side.outgoing),
            Use::CanSleep => _ = self.mailbox.may_sleep(),
            Use::TakeEvent | Use::WaitEvent => {}
        }
    }

    fn turn(&mut self, scene: &Scene<'w>, is_named: bool) {
        if self.side.outgoing.take_news() || is_named || !self.goes_by_token {
            send(&mut self.mailbox, self.side.outgoing);
            scene.jostle();
            while self.receive(false) {}
        }
    }

    fn can_sleep(&mut self) -> bool {
        self.mailbox.may_sleep()
    }
}

struct Group<'w, M> {
    members: FanIn<'w, M>,
    sides: BTreeMap<PeerId, Side<'w>>,
}

impl<'w, M: Carrier<'w>> Group<'w, M> {
    fn receive(&mut self, waits: bool) -> bool {
        let found = M::get_any(&mut self.members, waits);
        found.map(|(peer, number)| self.sides[&peer].incoming.done.add_in_order(number)).is_some()
    }

    fn send(&mut self) {
        // Only these are touched, since a fan-in may take that as a reason to look at a member.
        for (&peer, side) in self.sides.iter().filter(|(_, it)| it.outgoing.unsent().is_some()) {
            send(self.members.get_mut(peer).unwrap(), side.outgoing);
        }
    }
}

impl<'w, M: Carrier<'w>> Party<'w> for Group<'w, M> {
    fn call(&mut self, scene: &Scene<'w>, how: Use) {
        match how {
            Use::Receive | Use::Wait => _ = self.receive(how == Use::Wait),
            Use::Send => self.send(),
            Use::CanSleep => _ = self.members.can_sleep(),
            Use::TakeEvent => scene.dispatch(self.members.take_event()),
            Use::WaitEvent => scene.dispatch(self.members.wait_event(MOMENT)),
        }
    }

    fn turn(&mut self, scene: &Scene<'w>, _: bool) {
        self.send();
        scene.jostle();
        while self.receive(false) {}
    }

    fn can_sleep(&mut self) -> bool {
        self.members.can_sleep()
    }

    fn notify(&mut self, event: &Event) {
        self.members.notify(event);
    }
}

/// A listener or a dialer, which goes by its token.
struct Handshake<'w> {
    poll: Box<dyn FnMut() -> Option<Numbers<'w>> + 'w>,
    side: Side<'w>,
    owner: Owner,
}

impl<'w> Party<'w> for Handshake<'w> {
    fn call(&mut self, scene: &Scene<'w>, how: Use) {
        self.turn(scene, matches!(how, Use::Receive | Use::Send | Use::Wait));
    }

    fn turn(&mut self, scene: &Scene<'w>, is_named: bool) {
        while is_named && let Some(mailbox) = (self.poll)() {
            scene.handshakes.set(scene.handshakes.get() - 1);
            hand_over(scene, mailbox, self.side, self.owner);
        }
    }
}
