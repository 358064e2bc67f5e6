//! One wait, or one future, for several endpoints.

use std::pin::pin;
use std::task::Poll;
use std::thread;
use std::time::Duration;

use bluebell::connect::{self, ConnectOptions, Endpoint, Listener};
use bluebell::mailbox::{Arrival, FanIn, Mailbox, MailboxError};
use bluebell::rpc::{Client, Connection, RpcError, RpcOptions, StreamMethod};
use bluebell::sim::Simulator;
use bluebell::{RemoteSpan, Waitable, Worker, op};

use crate::support::{ECHO, FETCH, LONG, answer, client, mailboxes, pattern, server, workers};
use crate::task::Task;

const SHORT: Duration = Duration::from_millis(1);

/// Drives `worker` as an executor's reactor would.
fn react(sim: &Simulator, worker: &Worker) {
    sim.settle();
    while worker.poll().is_some() {}
}

#[test]
fn a_wait_names_the_source_that_is_ready_and_takes_nothing() {
    let sim = Simulator::stepped(1);
    let [hub, far] = workers(&sim);
    let (mut lone, mut to_lone) = mailboxes(&hub, &far);
    let (member, mut to_member) = mailboxes(&hub, &far);
    let mut fan_in = FanIn::new(&hub);
    let peer = fan_in.insert(member);
    let (mut ours, mut theirs) = (server(), server());
    let (caller, to_them) = (client(&far, &hub, &mut ours), client(&hub, &far, &mut theirs));
    let mut call = to_them.call(ECHO, &3, LONG).unwrap();
    assert_eq!(fan_in.try_recv(), Ok(None));

    macro_rules! assert_ready {
        ($index:expr) => {
            for _ in 0..2 {
                assert_eq!(hub.wait_any(&[&lone, &fan_in, &ours, &call], SHORT), $index);
            }
        };
    }
    assert_ready!(None);

    to_lone.try_send(&0).unwrap();
    assert_ready!(Some(0));
    assert_eq!(lone.try_recv(), Ok(Some(0)));

    to_member.try_send(&1).unwrap();
    assert_ready!(Some(1));
    assert_eq!(fan_in.try_recv(), Ok(Some((peer, 1))));

    let _theirs = caller.call(ECHO, &2, LONG).unwrap();
    assert_ready!(Some(2));
    assert_eq!(answer(&mut ours), 1);
    assert_ready!(None);

    assert_eq!(answer(&mut theirs), 1);
    assert_ready!(Some(3));
    assert_eq!(call.try_take(), Some(Ok(3)));
}

#[test]
fn a_future_is_woken_by_each_source_and_by_nothing_else() {
    let sim = Simulator::stepped(1);
    let [hub, far] = workers(&sim);
    let (member, mut sender) = mailboxes(&hub, &far);
    let (_other, mut stranger) = mailboxes(&hub, &far);
    let (mut fan_in, mut server) = (FanIn::new(&hub), server());
    fan_in.insert(member);
    assert_eq!(fan_in.try_recv(), Ok(None));
    let caller = client(&far, &hub, &mut server);

    let mut calls = Vec::new();
    for index in [1, 0] {
        {
            let sources: [&dyn Waitable; 2] = [&fan_in, &server];
            let (task, mut any) = (Task::new(), pin!(hub.any(&sources)));
            assert_eq!(task.poll(|context| any.as_mut().poll(context)), Poll::Pending);
            stranger.try_send(&0).unwrap();
            react(&sim, &hub);
            assert!(!task.is_woken());

            match index {
                0 => sender.try_send(&0).unwrap(),
                _ => calls.push(caller.call(ECHO, &0, LONG).unwrap()),
            }
            react(&sim, &hub);
            assert_eq!(task.poll(|context| any.as_mut().poll(context)), Poll::Ready(index));
        }
        answer(&mut server);
    }
}

#[test]
fn sources_may_be_on_different_workers() {
    let sim = Simulator::stepped(1);
    let [first, second, far] = workers(&sim);
    let (ours, _peer) = mailboxes(&first, &far);
    let (other, mut sender) = mailboxes(&second, &far);
    assert_eq!(first.wait_any(&[&ours, &other], SHORT), None);
    sender.try_send(&1).unwrap();
    assert_eq!(first.wait_any(&[&ours, &other], SHORT), Some(1));
}

#[test]
fn a_full_mailbox_is_ready_once_when_room_comes() {
    let sim = Simulator::stepped(1);
    let [near, far] = workers(&sim);
    let (mut sender, mut receiver) = mailboxes(&near, &far);
    while sender.try_send(&0) != Err(MailboxError::Full) {
        sim.settle();
    }
    assert_eq!(near.wait_any(&[&sender], SHORT), None);
    while receiver.try_recv().unwrap().is_some() {}
    assert_eq!(near.wait_any(&[&sender], SHORT), Some(0));
    assert_eq!(sender.try_send(&0), Ok(()));
    assert_eq!(near.wait_any(&[&sender], SHORT), None);
}

#[test]
fn a_server_is_ready_when_a_full_stream_has_room() {
    const FEED: StreamMethod<(), [u8]> = StreamMethod::new(9);
    let sim = Simulator::stepped(1);
    let [near, far] = workers(&sim);
    let mut server = server();
    server.serve(FEED);
    let client = client(&near, &far, &mut server);
    let mut stream = client.stream(FEED, &(), LONG).unwrap();
    let (_, mut responder) = server.wait_request(LONG).unwrap().accept_stream(FEED).unwrap();
    while responder.try_send(&[0; 4000]) != Err(RpcError::Full) {
        sim.settle();
    }
    assert_eq!(far.wait_any(&[&server], SHORT), None);

    while let Poll::Ready(item) = stream.try_next() {
        item.unwrap().unwrap();
    }
    assert_eq!(far.wait_any(&[&server], SHORT), Some(0));
    // The usual loop looks for requests first.
    assert!(server.try_request().is_none());
    assert_eq!(responder.try_send(&[0; 4000]), Ok(()));
}

/// Every wait has the long deadline, so one that missed its news would fail the test.
#[test]
fn one_sleeping_loop_accepts_serves_and_drains_a_fan_in() {
    const PEERS: u64 = 6;
    let sim = Simulator::new();
    let [hub, far] = workers(&sim);
    hub.set_spin(Duration::ZERO);
    let mut callers = Listener::<Connection>::bind(&hub, "127.0.0.1:0").unwrap();
    let mut senders = Listener::<Mailbox<u64>>::bind(&hub, "127.0.0.1:0").unwrap();
    let addresses = (callers.local_addr(), senders.local_addr());

    let peers = thread::spawn(move || {
        for number in 0..PEERS {
            let client = Client::new(Connection::connect(&far, addresses.0).unwrap());
            let mut mailbox = Mailbox::<u64>::connect(&far, addresses.1).unwrap();
            let len = 1 << (4 * number);
            assert!(client.call_and_wait(FETCH, &len, LONG) == Ok(pattern(len, len as usize)));
            mailbox.send(&number, LONG).unwrap();
            client.close(LONG).unwrap();
            mailbox.close(LONG).unwrap();
        }
    });

    let (mut server, mut fan_in, mut received) = (server(), FanIn::new(&hub), Vec::new());
    while received.len() < PEERS as usize || !fan_in.is_empty() {
        hub.wait_any(&[&callers, &senders, &server, &fan_in], LONG).unwrap();
        callers.try_accept().unwrap().map(|connection| server.add(connection));
        senders.try_accept().unwrap().map(|mailbox| fan_in.insert(mailbox));
        answer(&mut server);
        match fan_in.try_recv() {
            Ok(found) => received.extend(found.map(|(_, number)| number)),
            Err(gone) => drop(fan_in.remove(gone.peer)),
        }
    }
    peers.join().unwrap();
    assert_eq!(received, Vec::from_iter(0..PEERS));
}

#[test]
fn a_fan_in_whose_member_is_still_full_is_not_ready() {
    let sim = Simulator::stepped(1);
    let [hub, far] = workers(&sim);
    let (member, mut receiver) = mailboxes(&hub, &far);
    let mut fan_in = FanIn::new(&hub);
    let peer = fan_in.insert(member);
    while fan_in.get_mut(peer).unwrap().try_send(&0) != Err(MailboxError::Full) {
        sim.settle();
    }
    assert_eq!(fan_in.try_recv(), Ok(None));
    assert_eq!(fan_in.get_mut(peer).unwrap().try_send(&0), Err(MailboxError::Full));
    assert_eq!(hub.wait_any(&[&fan_in], SHORT), None);

    while receiver.try_recv().unwrap().is_some() {}
    assert_eq!(hub.wait_any(&[&fan_in], SHORT), Some(0));
    assert_eq!(fan_in.get_mut(peer).unwrap().try_send(&0), Ok(()));
    assert_eq!(hub.wait_any(&[&fan_in], SHORT), None);

    // One that is put in a member's place has to be looked at.
    let (other, mut sender) = mailboxes(&hub, &far);
    sender.try_send(&7).unwrap();
    *fan_in.get_mut(peer).unwrap() = other;
    assert_eq!(hub.wait_any(&[&fan_in], SHORT), Some(0));
    assert_eq!(fan_in.recv(SHORT), Ok(Some((peer, 7))));
}

#[test]
fn a_full_connection_is_ready_once_when_room_comes() {
    let sim = Simulator::stepped(1);
    let [near, far] = workers(&sim);
    let (mut ours, _theirs): (connect::Connection, connect::Connection) =
        connect::pair(&near, &far).unwrap();
    while ours.post(op::write((), RemoteSpan::EMPTY)).is_ok() {}
    assert_eq!(near.wait_any(&[&ours], SHORT), Some(0));
    ours.post(op::write((), RemoteSpan::EMPTY)).unwrap();
    assert_eq!(near.wait_any(&[&ours], SHORT), None);
}

/// Such a future wakes itself, so that nothing else need ever drive the call's worker.
#[test]
fn a_future_finds_the_reply_to_a_polled_call_on_another_worker() {
    let sim = Simulator::stepped(1);
    let [first, second, far] = workers(&sim);
    let (link, options) = (ConnectOptions::new(), RpcOptions::new().arrival(Arrival::Checksummed));
    let (ours, theirs): (Connection, Connection) =
        connect::pair_with((&second, &link, &options), (&far, &link, &options)).unwrap();
    let mut server = server();
    server.add(theirs);
    let call = Client::new(ours).call(ECHO, &1, LONG).unwrap();
    sim.settle();
    assert_eq!(answer(&mut server), 1);
    sim.settle();

    let sources: [&dyn Waitable; 1] = [&call];
    let mut any = pin!(first.any(&sources));
    assert_eq!(Task::new().poll(|context| any.as_mut().poll(context)), Poll::Ready(0));
}

#[test]
fn a_client_that_has_a_server_is_ready_when_it_ends() {
    let sim = Simulator::stepped(1);
    let [near, far] = workers(&sim);
    let mut server = server();
    let theirs = client(&far, &near, &mut server);
    let ours = server.clients()[0].clone();
    theirs.abort();
    assert_eq!(near.wait_any(&[&ours], LONG), Some(0));
    assert!(ours.poll().is_err());
}
