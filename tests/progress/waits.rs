//! In immediate mode, every wait takes under 5% of a core while nothing happens.
//!
//! These run in real time, and count the waiting thread's own CPU time, which other load on the
//! machine does not add to.

use std::fmt::Debug;
use std::iter;
use std::net::TcpListener;
use std::time::{Duration, Instant};

use bluebell::connect::{self, ConnectOptions, Connection, Endpoint, Listener, Offer, Request};
use bluebell::mailbox::{FanIn, Mailbox, Records};
use bluebell::rpc::{Level, StreamMethod};
use bluebell::sim::{Grain, Simulator};
use bluebell::snapshot::{Feed, Publisher, Subscriber, SubscriberOptions};
use bluebell::{Access, Worker, bulk};

use crate::support::{ECHO, FETCH, LONG, answer, client, mailboxes, server, workers};

const WAIT: Duration = Duration::from_millis(300);
const ITEMS: StreamMethod<u64, [u8]> = StreamMethod::new(3);

#[allow(unsafe_code)]
fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes only to `time`.
    assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) }, 0);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// How long this thread has waited for a core (Linux, Documentation/scheduler/sched-stats.rst).
fn queued_time() -> Duration {
    let fields = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap();
    Duration::from_nanos(fields.split(' ').nth(1).unwrap().parse().unwrap())
}

/// `wait` has to last until its deadline, which is [`WAIT`] away.
#[track_caller]
fn assert_sleeps<T: Debug>(wait: impl FnOnce() -> T) {
    let (start, cpu_before, queued_before) = (Instant::now(), cpu_time(), queued_time());
    let outcome = wait();
    let (lasted, cpu) = (start.elapsed(), cpu_time() - cpu_before);
    assert!(lasted >= WAIT, "it gave {outcome:?} after {lasted:?}");
    assert!(cpu < WAIT / 20, "it ran for {cpu:?} of {lasted:?}");
    // On a busy machine, a thread that spins and yields gets little CPU time. But it never sleeps.
    let asleep = lasted.saturating_sub(cpu + (queued_time() - queued_before));
    assert!(asleep > WAIT / 10, "it slept for {asleep:?} of {lasted:?}");
}

fn network() -> (Simulator, [Worker; 2]) {
    let sim = Simulator::new();
    let workers = workers(&sim);
    (sim, workers)
}

/// Keeps every WRITE and READ that starts from now on in flight.
fn stall(sim: &Simulator) {
    sim.hold(Grain::Line);
}

#[test]
fn a_worker_with_connections() {
    let (_, [near, far]) = &network();
    let _ends = (mailboxes(near, far), client(near, far, &mut server()));
    assert_sleeps(|| {
        let deadline = near.now() + WAIT;
        while near.wait(deadline).is_some() {}
    });
}

#[test]
fn a_mailbox_that_is_empty_or_full() {
    let (_, [near, far]) = &network();
    let (mut ours, _theirs) = mailboxes(near, far);
    assert_sleeps(|| ours.recv(WAIT));
    (0..64).for_each(|number| ours.send(&number, LONG).unwrap());
    assert_sleeps(|| ours.send(&64, WAIT));
}

#[test]
fn records_that_are_empty_or_full() {
    let (_, [near, far]) = &network();
    let (mut ours, _theirs): (Records, Records) = connect::pair(near, far).unwrap();
    assert_sleeps(|| ours.recv(WAIT).map(drop));
    while ours.try_send(&[0; 4096]).is_ok() {}
    assert_sleeps(|| ours.send(&[0; 4096], WAIT));
}

#[test]
fn a_fan_in() {
    let (_, [near, far]) = &network();
    let (ours, _theirs): (Vec<_>, Vec<_>) = (0..3).map(|_| mailboxes(near, far)).unzip();
    let mut members = FanIn::new(near);
    ours.into_iter().for_each(|mailbox| _ = members.insert(mailbox));
    assert_sleeps(|| members.recv(WAIT));
    assert_sleeps(|| {
        let deadline = near.now() + WAIT;
        while near.now() < deadline {
            assert_eq!(members.try_recv(), Ok(None));
            members.wait_event(deadline);
        }
    });
}

/// What is ready for somebody else must not keep a wait awake.
#[test]
fn a_mailbox_beside_others_that_have_unread_messages() {
    let (sim, [near, far]) = &network();
    let [(mut ours, _theirs), (_unread, mut first), (member, mut second)] =
        [(); 3].map(|()| mailboxes(near, far));
    let (mut members, mut server) = (FanIn::new(near), server());
    members.insert(member);
    let caller = client(far, near, &mut server);
    let _call = caller.call(ECHO, &0, LONG).unwrap();
    first.try_send(&1).and(second.try_send(&2)).unwrap();
    sim.settle();
    assert_sleeps(|| ours.recv(WAIT));
}

#[test]
fn a_call_that_is_not_answered() {
    let ((_, [near, far]), mut server) = (&network(), server());
    let client = client(near, far, &mut server);
    assert_sleeps(|| client.call_and_wait(ECHO, &0, WAIT));
    let mut call = client.call(ECHO, &1, LONG).unwrap();
    call.set_token(1);
    assert_sleeps(|| client.wait_finished(WAIT));
}

#[test]
fn a_call_that_finds_no_slot() {
    let ((_, [near, far]), mut server) = (&network(), server());
    let client = client(near, far, &mut server);
    let calls = iter::repeat_with(|| client.call(ECHO, &0, LONG));
    let _calls: Vec<_> =
        calls.filter_map(|call| call.inspect_err(|_| near.relax()).ok()).take(128).collect();
    assert_sleeps(|| client.call_and_wait(ECHO, &0, WAIT));
}

#[test]
fn a_call_whose_reply_is_slow_to_pull() {
    let ((sim, [near, far]), mut server) = (&network(), server());
    let client = client(near, far, &mut server);
    assert_sleeps(|| {
        let call = client.call(FETCH, &8192, WAIT).unwrap();
        sim.settle();
        answer(&mut server);
        sim.settle();
        stall(sim);
        call.wait().map(drop)
    });
}

#[test]
fn a_server_with_one_client_or_two() {
    let ((_, [near, far]), mut server) = (&network(), server());
    let mut clients = Vec::new();
    for _ in 0..2 {
        clients.push(client(far, near, &mut server));
        assert_sleeps(|| server.wait_request(WAIT).map(drop));
    }
}

#[test]
fn a_stream_that_is_empty_or_full() {
    let ((_, [near, far]), mut server) = (&network(), server());
    let client = client(near, far, server.serve(ITEMS));
    let _unread = client.stream(ITEMS, &0, LONG).unwrap();
    let (_, mut responder) = server.wait_request(LONG).unwrap().accept_stream(ITEMS).unwrap();
    while responder.try_send(&[0; 4096]).is_ok() {}
    assert_sleeps(|| responder.send(&[0; 4096], WAIT));
    assert_sleeps(|| client.stream(ITEMS, &0, WAIT).unwrap().next());
}

#[test]
fn a_receipt_for_a_reply_that_is_not_taken_or_not_transmitted() {
    let ((sim, [near, far]), mut server) = (&network(), server());
    let client = client(near, far, &mut server);
    let calls = [0, 1].map(|number| client.call(ECHO, &number, LONG).unwrap());
    let [first, second] =
        calls.each_ref().map(|_| server.wait_request(LONG).unwrap().accept(ECHO).unwrap().1);
    assert_sleeps(|| first.reply_with_receipt(&0, Level::Matched).unwrap().wait(WAIT));
    stall(sim);
    assert_sleeps(|| second.reply_with_receipt(&1, Level::Transmitted).unwrap().wait(WAIT));
}

#[test]
fn closing_a_client_that_has_a_call_in_flight() {
    let ((_, [near, far]), mut server) = (&network(), server());
    let client = client(near, far, &mut server);
    let _call = client.call(ECHO, &0, LONG).unwrap();
    assert_sleeps(|| client.close(WAIT));
}

#[test]
fn closing_a_mailbox_on_a_stalled_network() {
    let (sim, [near, far]) = &network();
    let (mut ours, _theirs) = mailboxes(near, far);
    stall(sim);
    ours.try_send(&0).unwrap();
    assert_sleeps(|| ours.close(WAIT));
}

#[test]
fn a_snapshot_on_a_stalled_network() {
    let (sim, [near, far]) = &network();
    let publisher = Publisher::new(&far.device().domain().unwrap(), &0u64).unwrap();
    let (link, feed) = (ConnectOptions::new(), publisher.feed_options());
    let (mut subscriber, _feed): (Subscriber<u64>, Feed<u64>) =
        connect::pair_with((near, &link, &SubscriberOptions::new()), (far, &link, &feed)).unwrap();
    stall(sim);
    assert_sleeps(|| subscriber.read(WAIT));
}

#[test]
fn a_bulk_transfer_on_a_stalled_network() {
    let (sim, [near, far]) = &network();
    let (mut ours, theirs): (Connection, Connection) = connect::pair(near, far).unwrap();
    let source = theirs.domain().region(4096, Access::REMOTE_READ).unwrap();
    let target = ours.domain().region(4096, Access::LOCAL).unwrap();
    stall(sim);
    assert_sleeps(|| bulk::read(&mut ours, target.span(), source.remote(), WAIT));
}

#[test]
fn a_listener_that_nobody_calls() {
    let (_, [near, _]) = &network();
    let mut listener = Listener::<Mailbox<u64>>::bind(near, "127.0.0.1:0").unwrap();
    assert_sleeps(|| listener.accept(WAIT));
}

#[test]
fn dialling_a_listener_that_does_not_answer() {
    let (_, [near, _]) = &network();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, link) = (silent.local_addr().unwrap(), ConnectOptions::new().timeout(WAIT));
    assert_sleeps(|| Connection::connect_with(near, address, &link, &()));
}

#[test]
fn a_handshake_that_the_initiator_does_not_finish() {
    let (_, [near, far]) = &network();
    let link = || ConnectOptions::new().timeout(WAIT);
    let offer = Offer::<Connection>::new(far, &link(), &()).unwrap();
    let request = Request::parse(offer.blob(), &link()).unwrap();
    assert_sleeps(|| request.accept::<Connection>(near, &()).0.unwrap().wait());
}
