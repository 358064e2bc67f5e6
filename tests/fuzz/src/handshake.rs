//! The handshake, through the real listener, dialer, offer and request, for every kind of endpoint.
//!
//! An honest peer gets through. One whose tag is wrong gets no connection, no address and no key.
//! Every handshake ends by its timeout, with an error that is safe to print, and leaves nothing.

use std::cell::Cell;
use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::rc::Rc;
use std::time::{Duration, Instant};

use bluebell::Worker;
use bluebell::connect::{
    ConnectError, ConnectOptions, Connection, Dialer, Endpoint, Listener, MAX_BLOB, Offer, Request,
};
use bluebell::mailbox::{Mailbox, MailboxOptions, Records};
use bluebell::rpc::{self, Client, Method};
use bluebell::sim::Simulator;
use bluebell::snapshot::{Feed, Publisher, Subscriber, SubscriberOptions};
use bluebell_layouts::Layout;
use bluebell_layouts::handshake::{Header, Introduction, NONCE_LEN, Ready, message};
use bluebell_layouts::rpc::RpcKeys;
use bluebell_layouts::snapshot::SnapshotKeys;
use socket2::SockRef;

use crate::forger::{Forger, MAILBOX, RPC, SNAPSHOT, TIMEOUT, matching_terms, on_a_card};
use crate::ring::{MODES, Wire};
use crate::{Input, Tally};

const KEYS: [Option<&[u8]>; 3] = [None, Some(b"a key of 16 bytes"), Some(b"another key as long")];

pub fn run(input: &mut Input<'_>) -> Tally {
    on_a_card(|sim, worker| {
        let arrival = input.pick(&MODES).0;
        let mailbox = MailboxOptions::new().arrival(arrival).slots(4);
        let soon = || worker.now() + Duration::from_micros(50);
        // Each is then used, since its peer's terms and keys may have been anything.
        match input.below(6) {
            0 => play(sim, worker, &(), input, |mut end: Connection| drop(end.try_recv())),
            1 => play(sim, worker, &mailbox, input, |mut end: Mailbox<u64>| {
                let _ = (end.try_send_batch(&[0; 3]), end.recv(soon()));
            }),
            2 => {
                let options = mailbox.ring_bytes(1024).max_record(400);
                play(sim, worker, &options, input, |mut end: Records| {
                    let _ = (end.try_send(b"short"), end.try_send(&[0; 400]), end.recv(soon()));
                })
            }
            3 => play(sim, worker, &SubscriberOptions::new(), input, |mut end: Subscriber<u64>| {
                assert!(end.read(soon()).is_err(), "nothing was published");
            }),
            4 => {
                let publisher = Publisher::new(&worker.device().domain().unwrap(), &0).unwrap();
                play(sim, worker, &publisher.feed_options(), input, |mut end: Feed<u64>| {
                    let _ = end.poll_close();
                })
            }
            _ => {
                let options = rpc::RpcOptions::new().arrival(arrival).calls(4).ring_bytes(1024);
                play(sim, worker, &options.eager_limit(64), input, |end: rpc::Connection| {
                    let (client, method) = (Client::new(end), Method::<[u8], [u8]>::new(0));
                    for request in [&[0; 8][..], &[0; 100]] {
                        assert!(client.call_and_wait(method, request, soon()).is_err());
                    }
                })
            }
        }
    })
}

fn play<'w, E: Endpoint<'w> + 'w>(
    sim: &Simulator,
    worker: &'w Worker,
    options: &E::Options,
    input: &mut Input<'_>,
    use_it: impl FnOnce(E),
) -> Tally {
    let key = input.pick(&KEYS[..2]);
    let forgers_key = if input.rarely() { input.pick(&KEYS) } else { key };
    let link = ConnectOptions::new().timeout(TIMEOUT).keepalive(Some(TIMEOUT));
    let mut scene = Scene::<E> {
        sim,
        worker,
        link: key.into_iter().fold(link, ConnectOptions::pre_shared_key),
        options,
        forger: Forger::new(sim, worker, 4096),
        poll: Box::new(|| Ok(None)),
        outcome: None,
        socket: None,
        protocol: 0,
        forgers_key,
        is_honest: key == forgers_key,
        is_authentic: key == forgers_key,
    };
    scene.forger.transcript.use_key(forgers_key);
    let (over_tcp, victim_initiates) = (input.rarely(), input.flag());
    let is_welcomed = match (victim_initiates, over_tcp) {
        (true, false) => scene.answer_offer(input),
        (true, true) => scene.answer_dialer(input),
        (false, false) => scene.make_request(input),
        (false, true) => scene.call_listener(input),
    };
    if is_welcomed.is_some() {
        scene.finish_over_rdma(input, victim_initiates);
    }
    for _ in 0..4 {
        if scene.advance().is_some() {
            sim.advance(TIMEOUT / 2);
        }
    }
    match scene.outcome.expect("the handshake outlasted its timeout") {
        Ok(endpoint) => {
            assert!(scene.is_authentic, "a stranger got in");
            assert_eq!(endpoint.epoch(), scene.forger.transcript.epoch());
            if input.rarely() {
                scene.forger.say_farewell(input);
            }
            use_it(endpoint);
            Tally { accepted: 1, refused: 0 }
        }
        Err(error) => {
            assert!(!scene.is_honest, "{error}");
            assert!(!error.to_string().contains(char::is_control), "{error:?}");
            Tally { accepted: 0, refused: 1 }
        }
    }
}

struct Scene<'a, 'w, E: Endpoint<'w>> {
    sim: &'a Simulator,
    worker: &'w Worker,
    link: ConnectOptions<'w>,
    options: &'a E::Options,
    forger: Forger<'w>,
    poll: Box<dyn FnMut() -> Result<Option<E>, ConnectError> + 'w>,
    outcome: Option<Result<E, ConnectError>>,
    socket: Option<TcpStream>,
    protocol: u8,
    forgers_key: Option<&'static [u8]>,
    /// Whether all that the forger sent was as it should be.
    is_honest: bool,
    /// Whether all of it had the right tag.
    is_authentic: bool,
}

/// Each step gives `None` once the victim's handshake has ended.
impl<'w, E: Endpoint<'w> + 'w> Scene<'_, 'w, E> {
    fn advance(&mut self) -> Option<()> {
        if self.outcome.is_none() {
            self.outcome = (self.poll)().transpose();
            self.sim.settle();
        }
        self.outcome.is_none().then_some(())
    }

    fn answer_offer(&mut self, input: &mut Input<'_>) -> Option<()> {
        let offer = Offer::<E>::new(self.worker, &self.link, self.options).unwrap();
        let reply = self.reply_to(offer.blob(), input);
        match offer.finish(&reply) {
            Ok(mut connecting) => self.poll = Box::new(move || connecting.poll()),
            Err(error) => self.outcome = Some(Err(error)),
        }
        self.advance()
    }

    fn answer_dialer(&mut self, input: &mut Input<'_>) -> Option<()> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let address = listener.local_addr().unwrap();
        let mut dialer =
            Dialer::<E>::start(self.worker, address, &self.link, self.options).unwrap();
        self.poll = Box::new(move || dialer.poll());
        self.adopt(listener.accept().unwrap().0);
        // A challenge is made without the key.
        self.forger.transcript.use_key(None);
        let challenge = self.forge(message::CHALLENGE, vec![0; NONCE_LEN], input);
        self.forger.transcript.use_key(self.forgers_key);
        self.send(&challenge, input);
        let hello = self.receive()?;
        let reply = self.reply_to(&hello, input);
        self.send(&reply, input);
        self.wait(|scene| scene.forger.their_ready().is_some() || !scene.is_honest)
    }

    fn make_request(&mut self, input: &mut Input<'_>) -> Option<()> {
        let hello = self.hello(input);
        let (outcome, reply) = match Request::parse(&hello, &self.link) {
            Ok(request) => request.accept::<E>(self.worker, self.options),
            Err(error) => (Err(error.clone()), error.reply()),
        };
        match outcome {
            Ok(mut connecting) => self.poll = Box::new(move || connecting.poll()),
            Err(error) => self.outcome = Some(Err(error)),
        }
        self.read_reply(&reply)
    }

    fn call_listener(&mut self, input: &mut Input<'_>) -> Option<()> {
        let failure = Rc::new(Cell::new(None));
        let (address, reported) = ((Ipv4Addr::LOCALHOST, 0), failure.clone());
        let mut listener = Listener::<E>::bind_with(self.worker, address, &self.link, self.options)
            .unwrap()
            .on_failure(move |_, error| reported.set(Some(error.clone())));
        self.adopt(TcpStream::connect(listener.local_addr()).unwrap());
        self.poll = Box::new(move || {
            let accepted = listener.try_accept().expect("no caller can break a listener");
            failure.take().map_or(Ok(accepted), Err)
        });
        let challenge = self.receive()?;
        assert_eq!(self.forger.transcript.follow(&challenge).0, message::CHALLENGE);
        let hello = self.hello(input);
        self.send(&hello, input);
        let reply = self.receive()?;
        self.read_reply(&reply)
    }

    fn hello(&mut self, input: &mut Input<'_>) -> Vec<u8> {
        let model = Offer::<E>::new(self.worker, &self.link, self.options).unwrap();
        let body = self.introduction(&model.blob()[size_of::<Header>()..], input);
        self.forge(message::HELLO, body, input)
    }

    fn reply_to(&mut self, hello: &[u8], input: &mut Input<'_>) -> Vec<u8> {
        let (kind, hello) = self.forger.transcript.follow(hello);
        assert_eq!(kind, message::HELLO);
        assert_eq!(Introduction::split_from(hello).unwrap().0.control, Layout::zeroed());
        self.forger.meet(hello);
        let mut body = self.introduction(hello, input);
        if !input.rarely() {
            return self.forge(message::WELCOME, body, input);
        }
        self.is_honest = false;
        body[std::mem::offset_of!(Introduction, refusal)] = input.below(8) as u8;
        if input.rarely() {
            self.forger.transcript = Default::default();
        }
        self.forge(message::REFUSAL, body, input)
    }

    fn introduction(&mut self, theirs: &[u8], input: &mut Input<'_>) -> Vec<u8> {
        let (protocol, mut terms) = matching_terms(theirs);
        self.protocol = protocol;
        self.is_honest &= !input.spoil(&mut terms);
        let text_len = input.pick(&[0, 0, 1, 16]);
        self.forger.introduction(protocol, &terms, input.bytes(text_len))
    }

    /// A message that may have been spoiled before it was framed, before it was sealed and after.
    fn forge(&mut self, kind: u8, mut body: Vec<u8>, input: &mut Input<'_>) -> Vec<u8> {
        self.is_honest &= !input.spoil(&mut body);
        let mut frame = self.forger.transcript.frame(kind, &body);
        self.is_honest &= !input.spoil(&mut frame);
        let sealed = self.forger.transcript.seal(&frame);
        let mut message = sealed.clone();
        self.is_honest &= !input.spoil(&mut message);
        // On a stream, bytes after a message are the next one's, and may even stand in for its end.
        self.is_authentic &= match self.socket {
            Some(_) => message.starts_with(&sealed) || sealed.starts_with(&message),
            None => message == sealed,
        };
        message
    }

    fn read_reply(&mut self, reply: &[u8]) -> Option<()> {
        assert!(reply.len() <= MAX_BLOB);
        let (kind, body) = self.forger.transcript.follow(reply);
        if kind == message::WELCOME {
            assert!(self.is_authentic, "a stranger was welcomed");
            self.forger.meet(body);
        } else {
            let (Introduction { address, control, .. }, _) = Introduction::split_from(body)?;
            assert_eq!((address, control), (Layout::zeroed(), Layout::zeroed()));
        }
        self.advance()
    }

    fn finish_over_rdma(&mut self, input: &mut Input<'_>, victim_initiates: bool) {
        let theirs = self.forger.their_ready();
        assert!(theirs.is_none() || victim_initiates && self.is_authentic, "keys came too soon");
        let mailbox = Wire::keys(&self.forger);
        let (address, key) = (mailbox.address, mailbox.key);
        let mut keys = match self.protocol {
            MAILBOX => mailbox.bytes().to_vec(),
            SNAPSHOT => SnapshotKeys { address, key, ..Layout::zeroed() }.bytes().to_vec(),
            RPC => RpcKeys { clock: input.any(), mailbox }.bytes().to_vec(),
            _ => Vec::new(),
        };
        self.is_honest &= !input.spoil(&mut keys);
        keys.truncate(Ready::zeroed().body.len());
        let mut spoiled = |ready: Ready| {
            let mut bytes = ready.bytes().to_vec();
            self.is_honest &= !input.spoil(&mut bytes);
            bytes.resize(size_of::<Ready>(), 0);
            Ready::split_from(&bytes).unwrap().0
        };
        let mut sealed = spoiled(self.forger.ready(&keys));
        self.forger.transcript.seal_ready(&mut sealed, !victim_initiates);
        let mut sent = spoiled(sealed);
        if let Some(reflected) = theirs.filter(|_| input.rarely()) {
            (sent, self.is_honest) = (reflected, false);
        }
        self.is_authentic &= sent == sealed;
        self.forger.send_ready(sent.bytes());
        self.advance();
        let has_keys = self.forger.their_ready().is_some();
        assert!(victim_initiates || self.is_authentic || !has_keys, "a stranger got the keys");
    }

    fn adopt(&mut self, socket: TcpStream) {
        // Millions of sockets must not wait out their close.
        SockRef::from(&socket).set_linger(Some(Duration::ZERO)).unwrap();
        socket.set_nonblocking(true).unwrap();
        socket.set_nodelay(true).unwrap();
        self.socket = Some(socket);
    }

    /// Sends a message in two parts. If that leaves the victim waiting for more, it hangs up.
    fn send(&mut self, message: &[u8], input: &mut Input<'_>) {
        let (first, second) = message.split_at(input.below(message.len() + 1));
        for part in [first, second] {
            // The victim may have hung up.
            let _ = self.socket.as_ref().unwrap().write_all(part);
            self.advance();
        }
        if Header::split_from(message).is_none_or(|(header, _)| header.len as usize > message.len())
        {
            let _ = self.socket.as_ref().unwrap().shutdown(Shutdown::Write);
        }
    }

    fn receive(&mut self) -> Option<Vec<u8>> {
        let mut message = Vec::new();
        let is_whole = |message: &[u8]| {
            Header::split_from(message).is_some_and(|(it, _)| it.len as usize == message.len())
        };
        let _ = self.wait(|scene| {
            let end = scene.socket.as_ref().unwrap().read_to_end(&mut message);
            is_whole(&message) || !end.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
        });
        is_whole(&message).then_some(message)
    }

    /// Polls the victim until the kernel has done its part.
    fn wait(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) -> Option<()> {
        let start = Instant::now();
        loop {
            let progress = self.advance();
            if is_done(self) || progress.is_none() {
                return progress;
            }
            assert!(start.elapsed() < Duration::from_secs(60), "the victim is stuck");
            std::thread::sleep(start.elapsed());
        }
    }
}
