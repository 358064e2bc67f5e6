//! The TCP form, on loopback: who gets in, and callers that misbehave.

use crate::support::{PATIENCE, assert_works, events, stepped, try_pair, wait};
use bluebell::connect::{
    ConnectError, ConnectOptions, Connection, Dialer, Endpoint, Listener, MAX_BLOB,
};
use bluebell::sim::Simulator;
use bluebell::{Event, Instant, QueueOptions, Worker};
use bluebell_layouts::Layout;
use bluebell_layouts::handshake::{Header, MAGIC, message};
use std::cell::RefCell;
use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const KEY: &[u8] = b"sixteen or more bytes";

/// A worker whose clock moves only when the test says so, and the failures that its listener saw.
struct Site {
    worker: Worker,
    nanos: Arc<AtomicU64>,
    failures: RefCell<Vec<ConnectError>>,
}

type Server<'w> = Listener<'w, Connection<'w>>;

impl Site {
    fn new() -> Self {
        let nanos = Arc::new(AtomicU64::new(0));
        let hand = Arc::clone(&nanos);
        let clock = move || Instant::from_nanos(hand.load(Relaxed));
        let worker = Simulator::new().device().unwrap().worker_with_clock(clock).unwrap();
        Self { worker, nanos, failures: RefCell::default() }
    }

    fn pass(&self, time: Duration) {
        self.nanos.fetch_add(time.as_nanos() as u64, Relaxed);
    }

    fn listen<'w>(&'w self, options: &ConnectOptions<'w>) -> Server<'w> {
        let listener = Listener::bind_with(&self.worker, "127.0.0.1:0", options, &()).unwrap();
        listener.on_failure(|_, error| self.failures.borrow_mut().push(error.clone()))
    }

    fn next_failure(&self, listener: &mut Server) -> ConnectError {
        wait(&self.worker, || {
            assert!(listener.try_accept().unwrap().is_none());
            self.failures.borrow_mut().pop()
        })
    }

    /// Connects, and checks that the connection works.
    fn visit<'w>(
        &'w self,
        listener: &mut Server<'w>,
        options: &ConnectOptions<'w>,
    ) -> Result<(), ConnectError> {
        let mut dialer = Dialer::start(&self.worker, listener.local_addr(), options, &())?;
        let mut served = None;
        let mut client = wait(&self.worker, || {
            served = served.take().or_else(|| listener.try_accept().unwrap());
            dialer.poll().transpose()
        })?;
        assert_works(&mut client, &mut served.unwrap());
        Ok(())
    }

    /// A caller that has been challenged, and the challenge.
    fn call(&self, listener: &mut Server) -> (TcpStream, Vec<u8>) {
        let mut caller = TcpStream::connect(listener.local_addr()).unwrap();
        let challenge = wait(&self.worker, || {
            assert!(listener.try_accept().unwrap().is_none());
            input(&mut caller)
        });
        (caller, challenge)
    }
}

fn input(stream: &mut TcpStream) -> Option<Vec<u8>> {
    let mut bytes = [0; MAX_BLOB];
    stream.set_nonblocking(true).unwrap();
    stream.read(&mut bytes).ok().map(|len| bytes[..len].to_vec())
}

fn header(version: u16, len: u32) -> Vec<u8> {
    Header { magic: MAGIC, version, message: message::HELLO, keyed: 0, len }.bytes().to_vec()
}

#[test]
fn bad_handshakes_are_refused_at_once_and_the_listener_goes_on() {
    let site = Site::new();
    let options = ConnectOptions::new();
    let mut listener = site.listen(&options);
    for (bytes, then_hangs_up, expected) in [
        (b"G".to_vec(), false, "not speaking bluebell's protocol"),
        (header(1, u32::MAX), false, "too long"),
        (header(1, MAX_BLOB as u32 + 1), false, "too long"),
        (header(1, 0), false, "too short"),
        (header(2, 100), false, "version 2 and this end's is version 1"),
        ([header(1, 124), vec![9; 112]].concat(), false, "damaged"),
        (header(1, 124), true, "cut short"),
        (Vec::new(), true, "hung up"),
    ] {
        let (mut caller, _) = site.call(&mut listener);
        caller.write_all(&bytes).unwrap();
        if then_hangs_up {
            caller.shutdown(Shutdown::Write).unwrap();
        }
        // The clock stands still, so none of these is a timeout.
        let error = site.next_failure(&mut listener).to_string();
        assert!(error.contains(expected), "{error}");
        site.visit(&mut listener, &options).unwrap();
    }
}

#[test]
fn a_slow_caller_delays_nobody_and_is_dropped_at_the_timeout() {
    let site = Site::new();
    let options = ConnectOptions::new().timeout(Duration::from_secs(3));
    let mut listener = site.listen(&options);
    let (mut slow, _) = site.call(&mut listener);
    for byte in &MAGIC[..3] {
        slow.write_all(&[*byte]).unwrap();
        site.visit(&mut listener, &options).unwrap();
        assert_eq!(*site.failures.borrow(), []);
        site.pass(Duration::from_secs(1));
    }
    assert!(matches!(site.next_failure(&mut listener), ConnectError::TimedOut { .. }));
}

#[test]
fn pending_callers_are_limited_and_silent_ones_make_way() {
    let site = Site::new();
    let options = ConnectOptions::new().max_pending(3);
    let mut listener = site.listen(&options);
    let _silent = [(); 3].map(|()| site.call(&mut listener));
    let mut waiting = TcpStream::connect(listener.local_addr()).unwrap();
    for _ in 0..100 {
        assert!(listener.try_accept().unwrap().is_none() && input(&mut waiting).is_none());
    }
    site.pass(Duration::from_secs(1));
    site.visit(&mut listener, &options).unwrap();
    assert!(input(&mut waiting).is_some());
    assert_eq!(site.failures.borrow().len(), 2, "one made way for each newcomer");
}

#[test]
fn idle_callers_keep_nobody_out() {
    let site = Site::new();
    let options = ConnectOptions::new();
    let mut listener = site.listen(&options);
    // Few enough for the usual limit of 1,024 descriptors, since both of their ends are here.
    let _idle = [(); 200].map(|()| TcpStream::connect(listener.local_addr()).unwrap());
    // The clock stands still, so nobody has to make way.
    site.visit(&mut listener, &options).unwrap();
    assert_eq!(*site.failures.borrow(), []);
}

#[test]
fn offers_beyond_those_that_are_set_up_at_once_wait_their_turn() {
    const CALLERS: usize = 80;
    let site = Site::new();
    let options = ConnectOptions::new().queue(QueueOptions::new().send_depth(8).receive_depth(8));
    let mut listener = site.listen(&options);
    let dial = |_| Dialer::start(&site.worker, listener.local_addr(), &options, &()).ok();
    let mut dialers: Vec<Option<Dialer<Connection>>> = (0..CALLERS).map(dial).collect();
    let (mut clients, mut served) = (Vec::new(), Vec::new());
    wait(&site.worker, || {
        served.extend(listener.try_accept().unwrap());
        for slot in &mut dialers {
            let client = slot.as_mut().and_then(|dialer| dialer.poll().unwrap());
            clients.extend(client.inspect(|_| *slot = None));
        }
        (clients.len() + served.len() == 2 * CALLERS).then_some(())
    });
    assert_eq!(*site.failures.borrow(), []);
}

#[test]
fn only_a_peer_with_the_key_is_shown_to_the_application_which_may_refuse_it() {
    let site = Site::new();
    let keyed = ConnectOptions::new().pre_shared_key(KEY);
    let seen = RefCell::new(Vec::new());
    let mut listener = site.listen(&keyed).admit(|peer| {
        seen.borrow_mut().push(peer.greeting().to_vec());
        if peer.greeting() == b"friend" { Ok(()) } else { Err("who are you?".into()) }
    });
    let error = site.visit(&mut listener, &ConnectOptions::new().greeting(b"keyless")).unwrap_err();
    assert!(matches!(error, ConnectError::Authentication { .. }), "{error}");
    let refused = site.visit(&mut listener, &keyed.clone().greeting(b"other")).unwrap_err();
    assert!(matches!(&refused, ConnectError::Refused { reason, .. } if reason == "who are you?"));
    assert_eq!(site.failures.borrow().last(), Some(&refused));
    site.visit(&mut listener, &keyed.greeting(b"friend")).unwrap();
    assert_eq!(*seen.borrow(), [&b"other"[..], b"friend"]);
}

#[test]
fn an_offer_is_good_only_for_the_challenge_that_it_answered() {
    let site = Site::new();
    let keyed = ConnectOptions::new().pre_shared_key(KEY);
    let mut listener = site.listen(&keyed);
    let (mut relayed, challenge) = site.call(&mut listener);
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = relay.local_addr().unwrap();
    let mut dialer = Dialer::<Connection>::start(&site.worker, address, &keyed, &()).unwrap();
    let (mut from_dialer, _) = relay.accept().unwrap();
    from_dialer.write_all(&challenge).unwrap();
    let offer = wait(&site.worker, || dialer.poll().map(|_| input(&mut from_dialer)).unwrap());

    let (mut second, _) = site.call(&mut listener);
    second.write_all(&offer).unwrap();
    assert!(matches!(site.next_failure(&mut listener), ConnectError::Authentication { .. }));
    relayed.write_all(&offer).unwrap();
    let reply = wait(&site.worker, || listener.try_accept().map(|_| input(&mut relayed)).unwrap());
    assert_eq!(Header::split_from(&reply).unwrap().0.message, message::WELCOME);

    // A caller that leaves after its welcome frees its place without waiting for the timeout.
    drop(relayed);
    assert!(site.next_failure(&mut listener).to_string().contains("hung up"));
}

#[test]
fn a_listener_binds_only_the_address_that_it_is_given() {
    let site = Site::new();
    let listener = site.listen(&ConnectOptions::new());
    let port = listener.local_addr().port();
    // This would clash with a listener on every address.
    TcpListener::bind(("127.0.0.2", port)).unwrap();
    let error = Listener::<Connection>::bind(&site.worker, listener.local_addr()).unwrap_err();
    assert!(error.to_string().starts_with(&format!("binding 127.0.0.1:{port} failed")), "{error}");
}

#[test]
fn a_dialer_reports_a_closed_port_a_mute_server_and_a_foreign_one() {
    let site = Site::new();
    let options = ConnectOptions::new();
    // Bound, so that it is this test's, but not listening.
    let closed = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    closed.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let address = closed.local_addr().unwrap().as_socket().unwrap();
    let error = Connection::connect(&site.worker, address).unwrap_err();
    assert!(matches!(error, ConnectError::Socket { kind: ErrorKind::ConnectionRefused, .. }));
    assert!(error.to_string().contains(&address.to_string()), "{error}");

    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    let dial = || Dialer::<Connection>::start(&site.worker, address, &options, &()).unwrap();
    let mut dialer = dial();
    let (mut foreign, _) = server.accept().unwrap();
    foreign.write_all(b"220 ready\r\n").unwrap();
    assert!(matches!(wait(&site.worker, || dialer.poll().err()), ConnectError::Malformed { .. }));
    assert_eq!(dialer.poll().unwrap_err(), ConnectError::Ended);

    let mut dialer = dial();
    assert!(dialer.poll().unwrap().is_none());
    site.pass(Duration::from_secs(10));
    assert!(matches!(dialer.poll(), Err(ConnectError::TimedOut { .. })));
}

#[test]
fn a_wait_for_a_peer_ends_on_time_and_tells_of_the_last_failure() {
    let worker = Simulator::new().device().unwrap().worker().unwrap();
    let mut listener = Listener::<Connection>::bind(&worker, "127.0.0.1:0").unwrap();
    let mut caller = TcpStream::connect(listener.local_addr()).unwrap();
    caller.write_all(&header(2, 100)).unwrap();
    wait(&worker, || {
        let error = listener.accept(Duration::from_millis(50)).unwrap_err().to_string();
        assert!(error.starts_with("no peer connected within 50ms"), "{error}");
        error.contains("version 2").then_some(())
    });
}

#[test]
fn a_sleeping_worker_is_told_when_a_listener_or_dialer_can_go_on() {
    const PEERS: u64 = 12;
    const LISTENER: u64 = u64::MAX;
    let worker = Simulator::new().device().unwrap().worker().unwrap();
    worker.set_spin(Duration::ZERO);
    worker.set_check_interval(None);
    // Nothing may depend on a timeout to get it going again.
    let options = |token| ConnectOptions::new().timeout(2 * PATIENCE).keepalive(None).token(token);
    let listening = options(LISTENER).max_pending(4);
    let mut listener = Listener::bind_with(&worker, "127.0.0.1:0", &listening, &()).unwrap();
    let dial = |peer| Dialer::start(&worker, listener.local_addr(), &options(!0 - 1 - peer), &());
    let mut dialers: Vec<_> = (0..PEERS).map(|peer| dial(peer).ok()).collect();
    let mut ends: Vec<Connection> = Vec::new();
    while ends.len() < 2 * PEERS as usize {
        match worker.wait(worker.now() + PATIENCE).expect("a wake-up was lost") {
            Event::Ready(LISTENER) => ends.extend(listener.try_accept().unwrap()),
            Event::Ready(token) if token >= LISTENER - PEERS => {
                let slot = &mut dialers[(LISTENER - 1 - token) as usize];
                if let Some(client) = slot.as_mut().and_then(|dialer| dialer.poll().unwrap()) {
                    ends.push(client);
                    *slot = None;
                }
            }
            _ => {}
        }
    }
    ends.sort_by_key(Endpoint::epoch);
    for [one, other] in ends.as_chunks_mut().0 {
        assert_works(one, other);
    }
}

#[test]
fn a_burst_of_callers_does_not_silence_the_listeners_other_connections() {
    const CALLERS: usize = 16;
    let (sim, server, client) = stepped();
    let watchful = ConnectOptions::new().keepalive(Some(Duration::from_millis(80)));
    let (mut old, _served) =
        try_pair((&client.worker, &watchful), (&server.worker, &watchful)).unwrap();
    // As long as a card's firmware may take to set up a queue pair.
    let set_up = |_: &_| {
        sim.advance(Duration::from_millis(10));
        events(&client.worker);
        Ok(())
    };
    let mut listener = Server::bind(&server.worker, "127.0.0.1:0").unwrap().admit(set_up);
    let (address, options) = (listener.local_addr(), ConnectOptions::new());
    let dial = |()| Dialer::<Connection>::start(&client.worker, address, &options, &()).unwrap();
    let (mut dialers, mut ends) = (Vec::from([(); CALLERS].map(dial)), Vec::new());
    wait(&server.worker, || {
        ends.extend(listener.try_accept().unwrap());
        dialers.retain_mut(|dialer| dialer.poll().unwrap().map(|end| ends.push(end)).is_none());
        events(&server.worker);
        (ends.len() == 2 * CALLERS).then_some(())
    });
    assert_eq!(old.status(), Ok(()));
}

#[test]
fn a_name_is_reached_past_an_address_that_is_silent() {
    let device = Simulator::new().device().unwrap();
    let options = || ConnectOptions::new().timeout(Duration::from_secs(20));
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let (tell, told) = std::sync::mpsc::channel();
    std::thread::scope(|scope| {
        let server = scope.spawn(|| {
            let worker = device.worker().unwrap();
            let mut listener = Server::bind(&worker, "127.0.0.1:0").unwrap();
            tell.send(listener.local_addr()).unwrap();
            let mut served = listener.accept(Duration::from_secs(25)).unwrap();
            wait(&worker, || served.status().err());
            served.epoch()
        });
        let name = [silent.local_addr().unwrap(), told.recv().unwrap()];
        let worker = device.worker().unwrap();
        let epoch = Connection::connect_with(&worker, &name[..], &options(), &()).unwrap().epoch();
        assert_eq!(server.join().unwrap(), epoch);
    });
}

#[test]
fn all_the_addresses_of_a_name_are_called_within_one_timeout() {
    let worker = Simulator::stepped(1).device().unwrap().worker().unwrap();
    let timeout = Duration::from_millis(3);
    let silent = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let name = silent.each_ref().map(|server| server.local_addr().unwrap());
    let (options, start) = (ConnectOptions::new().timeout(timeout), worker.now());
    let error = Connection::connect_with(&worker, &name[..], &options, &()).unwrap_err();
    assert!(matches!(error, ConnectError::TimedOut { after, .. } if after == timeout), "{error}");
    assert!((timeout..timeout * 3 / 2).contains(&(worker.now() - start)));
    for server in silent {
        server.set_nonblocking(true).unwrap();
        assert!(server.accept().is_ok(), "{server:?} was not called");
    }
}

/// A host may have no IPv6, and a guest has.
mod rxe {
    use super::*;

    #[test]
    #[ignore = "needs the rxe rig"]
    fn an_ipv6_listener_serves_ipv6_and_leaves_its_ipv4_port_alone() {
        let (site, options) = (Site::new(), ConnectOptions::new());
        site.visit(&mut Listener::bind(&site.worker, "[::1]:0").unwrap(), &options).unwrap();
        let everywhere = Server::bind(&site.worker, "[::]:0").unwrap();
        let refusal = TcpStream::connect(("127.0.0.1", everywhere.local_addr().port()));
        assert_eq!(refusal.unwrap_err().kind(), ErrorKind::ConnectionRefused);
    }
}
