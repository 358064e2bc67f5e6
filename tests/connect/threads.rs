//! Callers and connections that pass from one thread to another.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use bluebell::connect::{
    self, ConnectError, ConnectOptions, Disconnected, Endpoint, Listener, Lobby,
};
use bluebell::mailbox::{Mailbox, MailboxOptions};
use bluebell::sim::{Objects, Simulator};
use bluebell::{Bundle, Bundled, Worker};

const LONG: Duration = Duration::from_secs(60);
type Link<'w> = Mailbox<'w, u64>;

fn keyed<'w>(greeting: &str) -> ConnectOptions<'w> {
    ConnectOptions::new().pre_shared_key(&[7; 16]).greeting(greeting.as_bytes())
}

#[test]
fn a_listener_admits_callers_for_a_lobby_that_sleeps_on_another_thread() {
    const CALLERS: u64 = 12;
    let simulator = Simulator::new();
    let [device, theirs] = [(); 2].map(|()| simulator.device().unwrap());
    let worker = device.worker().unwrap();
    let mut listener =
        Listener::<Link>::bind_with(&worker, "127.0.0.1:0", &keyed(""), &MailboxOptions::new())
            .unwrap()
            .admit(
                |peer| if peer.greeting() == b"stranger" { Err("unknown".into()) } else { Ok(()) },
            );
    let (address, (doors, door)) = (listener.local_addr(), mpsc::channel());
    thread::scope(|scope| {
        let matcher = scope.spawn(|| {
            let worker = device.worker().unwrap();
            let few = ConnectOptions::new().max_pending(2);
            let mut lobby = Lobby::<Link>::new_with(&worker, &few, &MailboxOptions::new()).unwrap();
            doors.send(lobby.door()).unwrap();
            for _ in 0..CALLERS {
                let mut link = lobby.accept(LONG).unwrap();
                link.send(&link.peer().greeting()[0].into(), LONG)
                    .and_then(|()| Ok(link.close(LONG)?))
                    .unwrap();
            }
            (lobby.stats(), worker.stats())
        });
        let theirs = &theirs;
        scope.spawn(move || {
            let worker = theirs.worker().unwrap();
            let refusal = |options| {
                Link::connect_with(&worker, address, &options, &MailboxOptions::new()).unwrap_err()
            };
            assert!(matches!(refusal(ConnectOptions::new()), ConnectError::Authentication { .. }));
            assert!(matches!(refusal(keyed("stranger")), ConnectError::Refused { .. }));
            assert!(refusal(keyed("late")).to_string().ends_with("too late"));
            let other = Mailbox::<u8>::connect_with(
                &worker,
                address,
                &keyed("other"),
                &MailboxOptions::new(),
            );
            assert!(matches!(other, Err(ConnectError::Mismatch { .. })));
            for name in (b'a'..).take(CALLERS as usize) {
                scope.spawn(move || {
                    let worker = theirs.worker().unwrap();
                    let options = keyed(str::from_utf8(&[name]).unwrap());
                    let mut link =
                        Link::connect_with(&worker, address, &options, &MailboxOptions::new())
                            .unwrap();
                    assert_eq!(link.recv(LONG), Ok(name.into()));
                    assert_eq!(link.recv(LONG), Err(Disconnected::Closed.into()));
                });
            }
        });
        let door = door.recv().unwrap();
        listener.hand_over(LONG).unwrap().refuse("too late");
        (0..=CALLERS).for_each(|_| door.send(listener.hand_over(LONG).unwrap()).unwrap());

        let ((lobby, matcher), listener) = (matcher.join().unwrap(), listener.stats());
        assert_eq!((lobby.callers, lobby.accepted, lobby.mismatched), (CALLERS + 1, CALLERS, 1));
        let fates =
            (listener.handed_over, listener.refused, listener.unauthenticated, listener.accepted);
        assert_eq!((listener.callers, fates), (CALLERS + 4, (CALLERS + 2, 1, 1, 0)));
        assert!(matcher.remote_wakes > 0 && matcher.sleeps > 0 && matcher.timers > 0, "{matcher}");
        assert!(matcher.turns > matcher.sleeps);
    });
}

#[test]
fn a_caller_comes_back_from_a_lobby_that_has_gone() {
    let device = Simulator::new().device().unwrap();
    let worker = device.worker().unwrap();
    let door = Lobby::<Link>::new(&worker).unwrap().door();
    let mut listener = Listener::<Link>::bind(&worker, "127.0.0.1:0").unwrap();
    let address = listener.local_addr();
    thread::scope(|scope| {
        let caller = scope.spawn(|| Link::connect(&device.worker().unwrap(), address).unwrap_err());
        door.send(listener.hand_over(LONG).unwrap()).unwrap_err().refuse("closed");
        assert!(matches!(caller.join().unwrap(), ConnectError::Refused { .. }));
    });
}

#[test]
fn a_connection_is_set_up_and_torn_down_off_the_thread_that_uses_it() {
    let simulator = Simulator::new();
    let [device, theirs] = [(); 2].map(|()| simulator.device().unwrap());
    let (worker, card) = (device.worker().unwrap(), simulator.card_of(&device).unwrap());
    let mut listener = Listener::<Link>::bind(&worker, "127.0.0.1:0").unwrap();
    let address = listener.local_addr();
    thread::scope(|scope| {
        scope.spawn(|| {
            let worker = theirs.worker().unwrap();
            let mut link = Link::connect(&worker, address).unwrap();
            for number in 0..200 {
                link.send(&number, LONG).unwrap();
                assert_eq!(link.recv(LONG), Ok(number + 1));
            }
        });
        let caller = listener.hand_over(LONG).unwrap();
        let bundle = Bundle::<Link>::new(device.worker().unwrap(), |worker| {
            caller.accept(worker, &ConnectOptions::new(), &MailboxOptions::new())
        });
        let (parcel, set_up) = (bundle.unwrap().into_parcel().unwrap(), card.objects());
        let hot = scope.spawn(move || {
            let mut bundle = parcel.open();
            assert!(format!("{bundle:?}").starts_with("Bundle { worker: "));
            for _ in 0..200 {
                bundle
                    .with(|_, link| {
                        link.recv(LONG).and_then(|number| link.send(&(number + 1), LONG))
                    })
                    .unwrap();
            }
            bundle.with(|_, link| link.close(LONG)).ok();
            bundle.into_parcel().unwrap()
        });
        let parcel = hot.join().unwrap();
        assert_eq!(card.objects(), set_up, "the other thread made or destroyed something");
        drop(parcel);
        assert_eq!(card.objects().queue_pairs, 0);
    });
}

#[test]
fn a_bundle_frees_everything_however_it_ends_and_keeps_a_stranger_at_home() {
    struct Both<'w>(Link<'w>, Link<'w>);
    impl Bundled for Both<'static> {
        type On<'w> = Both<'w>;
    }
    let simulator = Simulator::stepped(1);
    let device = simulator.device().unwrap();
    let card = simulator.card_of(&device).unwrap();
    let bundle = |fails: bool| {
        Bundle::<Both>::new(device.worker().unwrap(), |worker| {
            let (near, far) = connect::pair(worker, worker).unwrap();
            if fails { Err(()) } else { Ok(Both(near, far)) }
        })
    };
    let mut engines = vec![bundle(false).unwrap()];
    engines[0].with(|_, both| both.0.try_send(&7)).unwrap();
    assert_eq!(engines.pop().unwrap().with(|_, both| both.1.recv(LONG)), Ok(7));
    assert!(bundle(true).is_err());
    drop(device);
    assert_eq!(card.objects(), Objects::default());

    let device = simulator.device().unwrap();
    let other: &'static Worker = Box::leak(Box::new(device.worker().unwrap()));
    let stranger = Bundle::<Link>::new(device.worker().unwrap(), |_| {
        connect::pair::<Link, Link>(other, other).map(|it| it.0)
    });
    assert!(stranger.unwrap().into_parcel().is_err());
}
