//! Making connections, and every way of losing one.

use crate::rig::{self, PATIENCE, completed, contents, random_bytes, wait};
use bluebell::connect::{ConnectOptions, Connection, Disconnected, Endpoint, Listener};
use bluebell::route::RouteOptions;
use bluebell::{Access, Cause, Inline, Mtu, QueueOptions, QueuePair, Worker, op};
use std::sync::mpsc;
use std::time::{Duration, Instant};

pub fn workers() -> (Worker, Worker) {
    let (near, far) = rig::devices();
    (near.worker().unwrap(), far.worker().unwrap())
}

/// Options with which no wait of a test can run out before the test's own patience does.
pub fn patient<'w>() -> ConnectOptions<'w> {
    ConnectOptions::new().timeout(PATIENCE).keepalive(Some(PATIENCE))
}

pub fn pair<'w>(
    near: (&'w Worker, ConnectOptions<'w>),
    far: (&'w Worker, ConnectOptions<'w>),
) -> (Connection<'w>, Connection<'w>) {
    rig::pair_with((near.0, &near.1, &()), (far.0, &far.1, &())).unwrap()
}

fn routed<'w>(route: RouteOptions) -> ConnectOptions<'w> {
    patient().queue(QueueOptions::new().route(route))
}

/// Sends a message that is only its number.
pub fn send(connection: &mut Connection, number: u32) {
    connection.post(op::send(()).immediate(number)).unwrap();
}

pub fn expect(connection: &mut Connection, count: usize) {
    (0..count).for_each(|_| connection.post_recv((), 0).unwrap());
}

#[track_caller]
pub fn next(connection: &mut Connection) -> Result<u32, Disconnected> {
    let received = wait(connection.worker(), || connection.try_recv().transpose())?;
    Ok(received.immediate().unwrap())
}

fn cause(end: Disconnected) -> Cause {
    let Disconnected::Failed(failure) = end else { panic!("not a failure: {end}") };
    failure.cause()
}

#[test]
fn a_connection_over_tcp_takes_one_line_at_each_end() {
    let (near, far) = workers();
    let (tell, address) = mpsc::channel();
    let server = std::thread::spawn(move || {
        let options = patient().greeting(b"server");
        let mut listener = Listener::bind_with(&far, "127.0.0.1:0", &options, &()).unwrap();
        tell.send(listener.local_addr()).unwrap();
        let mut server: Connection = listener.accept(PATIENCE).unwrap();
        assert!(server.peer().socket_addr().unwrap().ip().is_loopback());
        expect(&mut server, 1);
        assert_eq!([next(&mut server), next(&mut server)], [Ok(7), Err(Disconnected::Closed)]);
        server.epoch()
    });
    let address = address.recv().unwrap();
    let mut client = Connection::connect_with(&near, address, &patient(), &()).unwrap();
    assert_eq!(client.peer().greeting(), b"server");
    send(&mut client, 7);
    client.close(PATIENCE).unwrap();
    assert_eq!(server.join().unwrap(), client.epoch());
}

#[test]
fn both_ends_use_the_smaller_mtu_and_every_size_arrives_both_ways() {
    let (near, far) = workers();
    let small = routed(RouteOptions::new().max_mtu(Mtu::Bytes1024));
    let (mut one, mut other) = pair((&near, patient()), (&far, small));
    assert_eq!([one.limits().mtu, other.limits().mtu], [Some(Mtu::Bytes1024); 2]);
    for len in [1023, 1024, 1025, 65536] {
        for _direction in 0..2 {
            let bytes = random_bytes(len as u64, len);
            let source = one.domain().adopt(bytes.clone(), Access::LOCAL).unwrap();
            let back = one.domain().region(len, Access::LOCAL).unwrap();
            let target = other.domain().region(len, Access::all()).unwrap();
            one.post(op::write(source.span(), target.remote())).unwrap();
            one.post(op::read(back.span(), target.remote()).signaled(1)).unwrap();
            completed(&mut one, 1);
            assert!(contents(&target) == bytes && contents(&back) == bytes, "{len} bytes");
            std::mem::swap(&mut one, &mut other);
        }
    }
}

#[test]
fn unlike_read_depths_agree_on_the_smaller_and_queued_reads_finish() {
    let (near, far) = workers();
    let depth = |depth| routed(RouteOptions::new().max_read_depth(depth));
    let (mut deep, shallow) = pair((&near, depth(16)), (&far, depth(4)));
    assert_eq!([deep.limits().read_depth, shallow.limits().read_depth], [4, 4]);
    let bytes = random_bytes(9, 64 * 512);
    let source = shallow.domain().adopt(bytes.clone(), Access::REMOTE_READ).unwrap();
    let target = deep.domain().region(bytes.len(), Access::LOCAL).unwrap();
    for at in (0..bytes.len()).step_by(512) {
        let (to, from) = (target.span().slice(at, 512), source.remote().slice(at, 512));
        deep.post(op::read(to.unwrap(), from.unwrap())).unwrap();
    }
    deep.flush(1).unwrap();
    completed(&mut deep, 1);
    assert!(contents(&target) == bytes);

    let (by_default, _) = pair((&near, patient()), (&far, patient()));
    assert!(by_default.limits().read_depth > 1);
}

#[test]
fn sends_to_a_paused_receiver_wait_or_fail_as_not_ready() {
    let (near, far) = workers();
    for retries in [None, Some(2)] {
        let options = routed(RouteOptions::new().rnr_retries(retries));
        let (mut sender, mut receiver) = pair((&near, options), (&far, patient()));
        expect(&mut receiver, 8);
        (0..64).for_each(|number| send(&mut sender, number));
        (0..8).for_each(|number| assert_eq!(next(&mut receiver), Ok(number)));
        if retries.is_some() {
            assert_eq!(cause(wait(&near, || sender.status().err())), Cause::ReceiverNotReady);
        } else {
            std::thread::sleep(Duration::from_millis(50));
            expect(&mut receiver, 56);
            (8..64).for_each(|number| assert_eq!(next(&mut receiver), Ok(number)));
        }
    }
}

#[test]
fn a_frozen_peer_is_found_although_its_device_still_answers() {
    let (near, far) = workers();
    let timeout = Duration::from_millis(200);
    let (mut watcher, _frozen) =
        pair((&near, patient().keepalive(Some(timeout))), (&far, patient()));
    let start = Instant::now();
    watcher.post_recv((), 5).unwrap();
    watcher.flush(1).unwrap();
    completed(&mut watcher, 1);
    assert_eq!(next(&mut watcher), Err(Disconnected::Silent { timeout }));
    assert!(start.elapsed() > timeout / 2);
    let unused = wait(&near, || watcher.poll_recv());
    assert_eq!((unused.id(), unused.result().is_err()), (5, true));
}

#[test]
fn a_dead_peer_is_found_both_idle_and_mid_call_and_the_first_error_is_reported() {
    let (near, far) = workers();
    let brief = RouteOptions::new().ack_timeout(Duration::from_millis(60)).retries(3);
    // The peer promises no keepalives, so only the device can find it dead.
    let watching = routed(brief).keepalive(Some(Duration::from_millis(400)));
    for calls in [0, 16] {
        let (mut watcher, mut dying) =
            pair((&near, watching.clone()), (&far, patient().keepalive(None)));
        // The queue pair's own abort says no farewell.
        QueuePair::abort(&mut dying).unwrap();
        drop(dying);
        expect(&mut watcher, 4);
        (0..calls).for_each(|number| send(&mut watcher, number));
        assert_eq!(cause(next(&mut watcher).unwrap_err()), Cause::RetriesExceeded);
    }
}

#[test]
fn work_in_flight_ends_once_before_a_reconnection_where_old_keys_are_useless() {
    let (near, far) = workers();
    let (mut old, old_peer) = pair((&near, patient()), (&far, patient()));
    let old_memory = old_peer.domain().region(8, Access::REMOTE_WRITE).unwrap();
    let mut pool = old.domain().pool(32, 64).unwrap();
    // With no receive posted, none of these can finish.
    let tickets: Vec<_> = (0..32)
        .map(|id| {
            let work = op::send(pool.take().unwrap());
            old.post(if id % 3 == 0 { work.signaled(id) } else { work }).unwrap()
        })
        .collect();
    old.abort();
    let (mut endings, mut buffers) = (vec![0; 32], 0);
    while endings.contains(&0) {
        let completion = wait(&near, || old.poll_send());
        let covered =
            tickets.iter().zip(&mut endings).filter(|(ticket, _)| completion.covers(**ticket));
        for (_, count) in covered {
            assert!(completion.result().is_err());
            *count += 1;
        }
        buffers += completion.into_buffers().count();
    }
    assert_eq!((endings, buffers, old.status()), (vec![1; 32], 32, Err(Disconnected::Aborted)));

    let (mut new, mut new_peer) = pair((&near, patient()), (&far, patient()));
    assert_ne!(new.epoch(), old.epoch());
    expect(&mut new_peer, 1);
    assert_eq!(new.post(op::send(()).immediate(1)).unwrap(), tickets[0], "the ring starts afresh");
    assert_eq!(next(&mut new_peer), Ok(1));
    new.post(op::write(Inline(b"too late"), old_memory.remote())).unwrap();
    assert_eq!(cause(next(&mut new).unwrap_err()), Cause::RemoteAccess);
    assert_eq!(contents(&old_memory), [0; 8]);
}

#[test]
fn closing_before_polling_loses_no_message_in_either_direction() {
    let (near, far) = workers();
    let (mut one, mut other) = pair((&near, patient()), (&far, patient()));
    for end in [&mut one, &mut other] {
        expect(end, 110);
    }
    for end in [&mut one, &mut other] {
        (0..100).for_each(|number| send(end, number));
        end.close(PATIENCE).unwrap();
    }
    // The second end reads only when the first has gone altogether.
    for mut end in [one, other] {
        (0..100).for_each(|number| assert_eq!(next(&mut end), Ok(number)));
        assert_eq!(next(&mut end), Err(Disconnected::Closed));
    }
}

#[test]
fn peers_reach_each_others_memory_only_in_a_shared_domain() {
    let (near, far) = workers();
    let shared = far.device().domain().unwrap();
    for (options, is_shared) in [(patient(), false), (patient().domain(&shared), true)] {
        let (mut first, mut first_served) = pair((&near, patient()), (&far, options.clone()));
        let (mut second, _second_served) = pair((&near, patient()), (&far, options));
        let memory = first_served.domain().region(4, Access::REMOTE_WRITE).unwrap();
        second.post(op::write(Inline(b"mine"), memory.remote()).signaled(1)).unwrap();
        let completion = wait(&near, || second.poll_send().filter(|it| it.id() == Some(1)));
        let outcome = completion.result().map_err(|failure| failure.cause());
        assert_eq!(outcome, if is_shared { Ok(()) } else { Err(Cause::RemoteAccess) });
        assert_eq!(contents(&memory) == b"mine", is_shared);

        expect(&mut first_served, 1);
        send(&mut first, 3);
        assert_eq!(next(&mut first_served), Ok(3));
    }
}
