//! Unreliable datagrams, and multicast.

use std::net::IpAddr;
use std::time::Duration;

use bluebell::route::RouteOptions;
use bluebell::ud::{DatagramOptions, DatagramQueue};
use bluebell::{Error, Event, Inline, Mtu, PostError, op};

use crate::rig::{self, End, PATIENCE, random_bytes, wait};

fn queue<'w>(end: &'w End, options: &DatagramOptions) -> DatagramQueue<'w> {
    end.worker.datagram_queue(&end.domain, options).unwrap()
}

#[track_caller]
fn next(queue: &mut DatagramQueue<'_>) -> Vec<u8> {
    queue.recv(PATIENCE).unwrap().expect("nothing came").to_vec()
}

/// Tests run at once and share a network, so each has its own group.
fn group(test: u8) -> IpAddr {
    [239, 77, std::process::id() as u8, test].into()
}

#[test]
fn a_server_replies_to_each_sender_at_every_length_through_several_laps() {
    let (near, far) = rig::ends();
    let options = DatagramOptions::new().send_depth(8).receive_depth(4);
    let (mut clients, mut server) = ([0, 1].map(|_| queue(&near, &options)), queue(&far, &options));
    let (mtu, mut pool) = (server.limits().max_message, far.domain.pool(2, 4096).unwrap());
    for len in (0..200).chain([mtu - 1, mtu]) {
        let (client, bytes) = (&mut clients[len % 2], random_bytes(len as u64, len));
        let (to_server, source) =
            (client.destination(&server.address()).unwrap(), near.region(4096));
        source.write(0, &bytes).unwrap();
        if len <= client.limits().max_inline {
            client.post(&to_server, op::send(Inline(&bytes)).immediate(len as u32)).unwrap();
        } else {
            client
                .post(
                    &to_server,
                    op::send(source.span().slice(0, len).unwrap()).immediate(len as u32),
                )
                .unwrap();
        }

        let datagram = server.recv(PATIENCE).unwrap().expect("nothing came");
        assert_eq!((&*datagram, datagram.immediate()), (&*bytes, Some(len as u32)));
        let (sender, mut echo) = (datagram.sender(), pool.take().unwrap());
        assert_eq!(sender.qpn(), client.address().qpn());
        echo.set_len(len).unwrap();
        echo.copy_from_slice(&datagram);
        let back = server.destination(&sender).unwrap();
        server.post(&back, op::send(echo)).unwrap();
        assert_eq!(next(client), bytes);
        assert_eq!(wait(&far.worker, || server.poll_send()).into_buffers().count(), 1);
    }
}

#[test]
fn a_batch_goes_to_several_destinations_and_wakes_a_sleeping_worker() {
    let (near, far) = rig::ends();
    let options = DatagramOptions::new();
    let (mut sender, mut receivers) =
        (queue(&near, &options), [0, 1].map(|_| queue(&far, &options)));
    let to = [0, 1].map(|index| sender.destination(&receivers[index].address()).unwrap());
    receivers[1].set_token(9);
    let payloads: Vec<_> = (0..20_u8).map(|number| [number; 32]).collect();
    let datagrams =
        payloads.iter().map(|bytes| (&to[usize::from(bytes[0] % 2)], op::send(Inline(bytes))));
    sender.batch(|batch| batch.extend(datagrams)).unwrap();
    assert_eq!(sender.stats().doorbells, 1);
    wait(&far.worker, || far.worker.poll().filter(|event| *event == Event::Ready(9)));
    for bytes in payloads {
        assert_eq!(next(&mut receivers[usize::from(bytes[0] % 2)]), bytes);
    }
}

#[test]
fn what_cannot_be_sent_is_refused_and_the_queue_goes_on() {
    let (near, far) = rig::ends();
    let small = DatagramOptions::new().route(RouteOptions::new().max_mtu(Mtu::Bytes256));
    let (mut sender, mut receiver) = (queue(&near, &small), queue(&far, &DatagramOptions::new()));
    let (to, memory) = (sender.destination(&receiver.address()).unwrap(), near.region(257));
    let error = sender.post(&to, op::send(memory.span())).unwrap_err().error;
    assert!(error == PostError::DatagramTooLong && sender.limits().max_message == 256);
    let foreign = receiver.destination(&sender.address()).unwrap();
    sender.post(&foreign, op::send(Inline(b"lost"))).unwrap_err();

    // A receiver drops what has another Q_Key.
    sender.post(&to.clone().with_qkey(7), op::send(Inline(b"wrong key"))).unwrap();
    sender.post(&to, op::send(Inline(b"fine"))).unwrap();
    assert_eq!(next(&mut receiver), b"fine");
}

#[test]
fn a_receiver_without_room_loses_datagrams_and_nothing_fails() {
    let (near, far) = rig::ends();
    let mut sender = queue(&near, &DatagramOptions::new().receive_depth(0));
    let mut receiver = queue(&far, &DatagramOptions::new().receive_depth(4));
    let to = sender.destination(&receiver.address()).unwrap();
    for number in 0..40 {
        sender.post(&to, op::send(Inline(&[number])).signaled(0)).unwrap();
        assert_eq!(wait(&near.worker, || sender.poll_send()).result(), Ok(()));
    }
    std::thread::sleep(Duration::from_millis(50));
    (0..4).for_each(|number| assert_eq!(next(&mut receiver), [number]));
    assert!(receiver.try_recv().unwrap().is_none_or(|late| late[0] > 4));
    sender.post(&to, op::send(Inline(b"later"))).unwrap();
    assert!((0..5).any(|_| next(&mut receiver) == b"later"));
}

#[test]
fn multicast_reaches_each_member_until_it_leaves() {
    let (near, far) = rig::ends();
    let options = DatagramOptions::new();
    let (mut sender, mut members) = (queue(&near, &options), [0, 1].map(|_| queue(&far, &options)));
    let to_group = sender.join_as_sender(group(1), PATIENCE).unwrap();
    members.iter_mut().for_each(|member| _ = member.join(group(1), PATIENCE).unwrap());
    sender.post(&to_group, op::send(Inline(b"to all"))).unwrap();
    for member in &mut members {
        let datagram = member.recv(PATIENCE).unwrap().expect("nothing came");
        assert_eq!((&*datagram, datagram.sender().qpn()), (&b"to all"[..], sender.address().qpn()));
    }

    assert!(members[0].leave(group(1)) && !members[0].leave(group(1)));
    sender.post(&to_group, op::send(Inline(b"to one"))).unwrap();
    assert_eq!(next(&mut members[1]), b"to one");
    assert!(members[0].try_recv().unwrap().is_none() && sender.try_recv().unwrap().is_none());

    let refused = sender.join([192, 0, 2, 1].into(), PATIENCE).unwrap_err();
    assert!(matches!(refused, Error::Invalid { field: "the group", .. }), "{refused}");
}
