//! Connecting through librdmacm: bluebell's endpoints, and plain queue pairs with private data.

use std::net::SocketAddr;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use bluebell::connect::{
    Carrier, ConnectError, ConnectOptions, Connection, Dialer, Disconnected, Endpoint, Listener, cm,
};
use bluebell::{Error, Event, Inline, QueueOptions, Worker, op};

use crate::connect::{expect, next, patient, send, workers};
use crate::rig::{self, End, PATIENCE, completed, next_received};

fn through<'w>() -> ConnectOptions<'w> {
    patient().carrier(Carrier::RdmaCm)
}

fn any_port(worker: &Worker) -> SocketAddr {
    (rig::own_ip(worker), 0).into()
}

/// The rig's ends, unless librdmacm cannot know them and has been seen to say so.
fn ends() -> Option<(End, End)> {
    let (near, far) = rig::ends();
    if rig::has_connection_manager() {
        return Some((near, far));
    }
    let refused =
        Listener::<Connection>::bind_with(&far.worker, "127.0.0.1:0", &through(), &()).unwrap_err();
    assert!(matches!(refused, ConnectError::SetUp(Error::NoConnectionManager { .. })), "{refused}");
    None
}

#[track_caller]
fn until<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "it never happened");
        std::thread::yield_now();
    }
}

#[test]
fn blocking_ends_meet_with_a_key_and_long_greetings() {
    if ends().is_none() {
        return;
    }
    let ((near, far), (tell, address)) = (workers(), mpsc::channel());
    let options =
        |greeting| through().pre_shared_key(b"a key that both ends have").greeting(greeting);
    let server = std::thread::spawn(move || {
        let options = through().pre_shared_key(b"a key that both ends have").greeting(&[2; 256]);
        let mut listener = Listener::bind_with(&far, any_port(&far), &options, &()).unwrap();
        tell.send(listener.local_addr()).unwrap();
        let mut server: Connection = listener.accept(PATIENCE).unwrap();
        assert_eq!(server.peer().greeting(), [1; 256]);
        expect(&mut server, 1);
        assert_eq!([next(&mut server), next(&mut server)], [Ok(7), Err(Disconnected::Closed)]);
        listener.stats().unauthenticated
    });
    let address = address.recv().unwrap();
    let wrong = Connection::connect_with(
        &near,
        address,
        &through().pre_shared_key(b"not the key that it has"),
        &(),
    );
    assert!(wrong.unwrap_err().to_string().contains("key"));
    let mut client = Connection::connect_with(&near, address, &options(&[1; 256]), &()).unwrap();
    assert_eq!(client.peer().greeting(), [2; 256]);
    send(&mut client, 7);
    client.close(PATIENCE).unwrap();
    assert_eq!(server.join().unwrap(), 1);
}

#[test]
fn no_listener_and_a_refusal_each_have_their_error() {
    let Some((near, far)) = ends() else { return };
    let listener =
        Listener::<Connection>::bind_with(&far.worker, any_port(&far.worker), &through(), &());
    let mut listener = listener.unwrap().admit(|_| Err("we are full".into()));
    let address = listener.local_addr();
    let mut dialer = Dialer::<Connection>::start(&near.worker, address, &through(), &()).unwrap();
    let refused = until(|| {
        assert!(listener.try_accept().unwrap().is_none());
        dialer.poll().err()
    });
    assert!(refused.to_string().contains("we are full"), "{refused}");

    drop(listener);
    let unanswered = Connection::connect_with(&near.worker, address, &through(), &()).unwrap_err();
    assert!(matches!(unanswered, ConnectError::NoListener { .. }), "{unanswered}");
}

#[test]
fn a_caller_that_stalls_is_dropped_after_the_timeout() {
    let Some((near, far)) = ends() else { return };
    let brief = through().timeout(Duration::from_millis(500));
    let mut listener =
        Listener::<Connection>::bind_with(&far.worker, any_port(&far.worker), &brief, &()).unwrap();
    let mut dialer =
        Dialer::<Connection>::start(&near.worker, listener.local_addr(), &through(), &()).unwrap();
    until(|| {
        assert!(dialer.poll().unwrap().is_none() && listener.try_accept().unwrap().is_none());
        (listener.stats().callers == 1).then_some(())
    });
    until(|| {
        assert!(listener.try_accept().unwrap().is_none());
        (listener.stats().timed_out == 1).then_some(())
    });
    until(|| dialer.poll().err());
}

#[test]
fn plain_queue_pairs_exchange_private_data_and_hear_of_a_disconnection() {
    let Some((near, far)) = ends() else { return };
    let mut listener = cm::Listener::bind(&far.worker, any_port(&far.worker)).unwrap();
    listener.set_token(5);
    let address = listener.local_addr();
    assert_eq!(
        cm::device_for(address, PATIENCE).unwrap().info().name,
        far.worker.device().info().name
    );
    let call = |data: &[u8]| {
        cm::Connecting::start(near.queue_pair(&QueueOptions::new()), address, data, PATIENCE)
    };
    call(&[0; cm::MAX_REQUEST_DATA + 1]).unwrap_err();

    let mut calling = call(b"first").unwrap();
    let request = until(|| {
        assert!(calling.poll().unwrap().is_none());
        far.worker
            .poll()
            .filter(|event| *event == Event::Ready(5))
            .and_then(|_| listener.try_request().unwrap())
    });
    request.reject(b"not now");
    let rejected = calling.wait().unwrap_err();
    assert!(
        matches!(&rejected, ConnectError::Rejected { private_data, .. } if private_data.starts_with(b"not now\0")),
        "{rejected}"
    );

    let mut calling = call(b"second").unwrap();
    let request = until(|| {
        assert!(calling.poll().unwrap().is_none());
        listener.try_request().unwrap()
    });
    assert!(request.private_data().starts_with(b"second\0"));
    let mut queue = far.queue_pair(&QueueOptions::new());
    let mut pool = far.domain.pool(2, 64).unwrap();
    (0..2).for_each(|id| queue.post_recv(pool.take().unwrap(), id).unwrap());
    let accepting = request.accept(queue, &[7; cm::MAX_ACCEPT_DATA], PATIENCE).unwrap();
    let (mut client, mut server) = (calling.wait().unwrap(), accepting.wait().unwrap());
    assert_eq!(client.private_data(), [7; cm::MAX_ACCEPT_DATA]);
    client.post(op::send(Inline(b"hello")).signaled(1)).unwrap();
    completed(&mut client, 1);
    assert_eq!(*next_received(&mut server).into_buffer().unwrap(), *b"hello");

    assert!(server.is_connected());
    drop(client);
    assert!(next_received(&mut server).result().is_err() && !server.is_connected());
}
