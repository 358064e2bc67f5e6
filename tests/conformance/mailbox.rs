//! Mailboxes, in every arrival mode that the rig allows.

use bluebell::connect::{ConnectError, ConnectOptions, Disconnected, Endpoint};
use bluebell::mailbox::{Arrival, FanIn, Mailbox, MailboxError, MailboxOptions, Records};
use bluebell::{Event, Instant, Placement, Worker};

use crate::rig::{self, End, PATIENCE};

bluebell::layout! {
    struct Order { id: u64, price: i64, quantity: u32, side: u32 }
    struct Book where line = 128 { levels: [u64; 40] }
}

fn connect<'w, A, B>(
    near: &'w End,
    far: &'w End,
    options: &MailboxOptions,
) -> Result<(A, B), ConnectError>
where
    A: Endpoint<'w, Options = MailboxOptions>,
    B: Endpoint<'w, Options = MailboxOptions>,
{
    // One thread plays both ends, so each is left alone for a while.
    let patient = ConnectOptions::new().timeout(PATIENCE).keepalive(None);
    rig::pair_with((&near.worker, &patient, options), (&far.worker, &patient, options))
}

fn promises_order(near: &End, far: &End) -> bool {
    let (near, far): (Records, Records) = connect(near, far, &MailboxOptions::new()).unwrap();
    [near, far].iter().all(|end| end.queue_pair().placement() != Placement::Unordered)
}

fn in_each_mode(mut test: impl FnMut(&End, &End, MailboxOptions)) {
    let (near, far) = rig::ends();
    let ordered = promises_order(&near, &far);
    for &arrival in Arrival::ALL.iter().filter(|&&arrival| ordered || arrival != Arrival::Stamped) {
        println!("{arrival}");
        test(&near, &far, MailboxOptions::new().arrival(arrival));
    }
}

fn deadline(worker: &Worker) -> Instant {
    worker.now() + PATIENCE
}

fn unless_full(sent: Result<usize, MailboxError>) -> usize {
    if sent == Err(MailboxError::Full) { 0 } else { sent.unwrap() }
}

#[test]
fn typed_messages_go_both_ways_through_rings_of_any_size() {
    in_each_mode(|near, far, options| {
        for slots in [1, 3, 64] {
            let (mut client, mut server): (Mailbox<Order, Book>, Mailbox<Book, Order>) =
                connect(near, far, &options.clone().slots(slots)).unwrap();
            for id in 0..2 * slots as u64 + 5 {
                let order = Order { id, price: -5, quantity: 7, side: 1 };
                client.send(&order, deadline(&near.worker)).unwrap();
                assert_eq!(server.recv(deadline(&far.worker)), Ok(order));
                server.send(&Book { levels: [id; 40] }, deadline(&far.worker)).unwrap();
                assert_eq!(client.recv(deadline(&near.worker)), Ok(Book { levels: [id; 40] }));
            }
            assert_eq!((client.try_recv(), server.try_recv()), (Ok(None), Ok(None)));
        }
    });
}

#[test]
fn records_of_every_length_arrive_whole_while_the_receiver_polls() {
    let lens = (0..300).chain((300..=20_000).step_by(197));
    let records: Vec<_> = lens.map(|len| rig::random_bytes(len as u64, len)).collect();
    in_each_mode(|near, far, options| {
        let (mut sender, mut receiver): (Records, Records) =
            connect(near, far, &options.max_record(20_000)).unwrap();
        let (mut sent, mut received) = (0, 0);
        rig::wait(&far.worker, || {
            sent += unless_full(match &records[sent..] {
                [record, ..] if sent % 5 != 0 => sender.try_send(record).map(|()| 1),
                rest => sender.try_send_batch(&rest[..rest.len().min(3)]),
            });
            while let Some(record) = receiver.try_recv().unwrap() {
                assert!(record == records[received], "record {received} is wrong");
                received += 1;
            }
            (received == records.len()).then_some(())
        });
    });
}

#[test]
fn stamps_are_polled_only_where_the_device_promises_order() {
    let (near, far) = rig::ends();
    let (ordered, stamped) =
        (promises_order(&near, &far), MailboxOptions::new().arrival(Arrival::Stamped));
    let refusal =
        connect::<Records, Records>(&near, &far, &stamped).err().map(|error| error.to_string());
    assert_eq!(
        refusal.map(|reason| reason.contains("places data in order")),
        (!ordered).then_some(true)
    );

    let (a, b): (Records, Records) =
        connect(&near, &far, &stamped.fallback(Arrival::Checksummed)).unwrap();
    for end in [a, b] {
        let unordered = end.queue_pair().placement() == Placement::Unordered;
        assert_eq!(end.arrival(), if unordered { Arrival::Checksummed } else { Arrival::Stamped });
    }
}

#[test]
fn a_record_too_long_for_the_ring_or_the_buffer_is_refused_and_nothing_is_lost() {
    in_each_mode(|near, far, options| {
        let (mut sender, mut receiver): (Records, Records) =
            connect(near, far, &options.max_record(100)).unwrap();
        let too_long = MailboxError::TooLong { len: 101, max: 100 };
        assert_eq!(sender.try_send(&[0; 101]), Err(too_long));
        assert_eq!(sender.try_send_parts(&[0; 50], &[0; 51]), Err(too_long));
        assert_eq!(sender.try_send_batch(&[&[0; 1][..], &[0; 101]]), Err(too_long));
        assert_eq!(sender.send(&[0; 101], deadline(&near.worker)), Err(too_long));
        let posted = sender.queue_pair().stats();
        assert_eq!(posted.one_sided + posted.two_sided, 0);

        sender.try_send(&[9; 100]).unwrap();
        let refusal = rig::wait(&far.worker, || receiver.try_recv_into(&mut [0; 99]).transpose());
        assert_eq!(refusal, Err(MailboxError::BufferTooSmall { len: 100 }));
        let mut buffer = [0; 100];
        assert_eq!((receiver.try_recv_into(&mut buffer), buffer), (Ok(Some(100)), [9; 100]));
    });
}

#[test]
fn closing_delivers_what_was_sent_and_refuses_more() {
    in_each_mode(|near, far, options| {
        let (mut sender, mut receiver): (Mailbox<u64, ()>, Mailbox<(), u64>) =
            connect(near, far, &options).unwrap();
        (0..64).for_each(|number| sender.try_send(&number).unwrap());
        sender.close(PATIENCE).unwrap();
        assert_eq!(sender.try_send(&64), Err(Disconnected::Closed.into()));
        drop(sender);
        (0..64).for_each(|number| assert_eq!(receiver.recv(deadline(&far.worker)), Ok(number)));
        assert_eq!(receiver.recv(deadline(&far.worker)), Err(Disconnected::Closed.into()));
    });
}

#[test]
fn a_new_connection_sees_nothing_of_the_last() {
    in_each_mode(|near, far, options| {
        for generation in 0..3 {
            let (mut sender, mut receiver): (Mailbox<u64>, Mailbox<u64>) =
                connect(near, far, &options).unwrap();
            assert_eq!(receiver.try_recv(), Ok(None));
            assert_eq!(sender.try_send_batch(&[generation; 8]), Ok(8));
            assert_eq!(receiver.recv(deadline(&far.worker)), Ok(generation));
        }
    });
}

#[test]
fn one_receiver_hears_every_sender_in_order() {
    in_each_mode(|near, far, options| {
        let (mut server, options) = (FanIn::<Mailbox<u64>>::new(&far.worker), options.slots(4));
        let mut clients: Vec<(Mailbox<u64>, u64)> = Vec::new();
        for _ in 0..5 {
            let (client, seat) = connect(near, far, &options).unwrap();
            server.insert(seat);
            clients.push((client, 0));
        }
        let mut heard = [0; 5];
        rig::wait(&far.worker, || {
            for (client, sent) in clients.iter_mut().filter(|client| client.1 < 20) {
                *sent += unless_full(client.try_send(sent).map(|()| 1)) as u64;
            }
            while let Some((peer, number)) = server.try_recv().unwrap() {
                assert_eq!(number, heard[peer.index()]);
                heard[peer.index()] += 1;
            }
            (heard == [20; 5]).then_some(())
        });
    });
}

#[test]
fn a_fan_in_broadcasts_and_wakes_for_members_and_for_others() {
    let (near, far) = rig::ends();
    let pair =
        || connect::<Mailbox<u64>, Mailbox<u64>>(&near, &far, &MailboxOptions::new()).unwrap();
    let [(mut first, one), (mut second, other), (mut outsider, mut apart)] =
        [(); 3].map(|()| pair());
    let mut server = FanIn::new(&far.worker);
    let ids = [server.insert(one), server.insert(other)];

    server.iter_mut().for_each(|(id, member)| member.try_send(&(id.index() as u64)).unwrap());
    assert_eq!([first.recv(PATIENCE), second.recv(PATIENCE)], ids.map(|id| Ok(id.index() as u64)));

    apart.set_token(77);
    while server.try_recv().unwrap().is_some()
        || server.take_event().is_some()
        || !server.can_sleep()
    {}
    outsider.try_send(&1).unwrap();
    rig::wait(&far.worker, || {
        server.wait_event(PATIENCE).filter(|&event| event == Event::Ready(77))
    });
    assert_eq!(apart.try_recv(), Ok(Some(1)));

    // Only `wait_event` polls the worker here, so it is what learns of the member's message.
    second.try_send(&2).unwrap();
    rig::wait(&far.worker, || {
        (server.wait_event(PATIENCE).is_none() && !server.can_sleep()).then_some(())
    });
    assert_eq!(server.recv(PATIENCE), Ok(Some((ids[1], 2))));
}

#[test]
fn debug_output_holds_no_message() {
    in_each_mode(|near, far, options| {
        let (mut sender, mut receiver): (Records, Records) = connect(near, far, &options).unwrap();
        sender.try_send(&[201; 100]).unwrap();
        receiver.recv(PATIENCE).unwrap();
        let text = format!("{receiver:?}");
        assert!(text.contains("received: 1") && !text.contains("201, 201"), "{text}");
    });
}
