//! Nothing leaks, and nothing is reused while the card can still reach it.

use crate::support::{Net, contents};
use bluebell::sim::{Card, CardOptions, Chaos, Grain, Objects, Sabotage, Simulator};
use bluebell::ud::DatagramOptions;
use bluebell::{Access, Cause, Completion, Error, Inline, QueueOptions, op};

/// Makes one of everything, and uses it.
fn set_up(sim: &Simulator, card: &Card) -> Result<(), Error> {
    let device = card.open()?;
    let (worker, domain) = (device.worker()?, device.domain()?);
    let region = domain.region(64, Access::REMOTE_WRITE)?;
    let mut pool = domain.pool(2, 64)?;
    let shared = QueueOptions::new()
        .completion_queue(&worker.completion_queue(1024)?)
        .shared_receive_queue(&worker.shared_receive_queue(&domain, 4, 1)?);
    let mut a = worker.queue_pair(&domain, &QueueOptions::new())?;
    let mut b = worker.queue_pair(&domain, &shared)?;
    a.post_recv(pool.take().unwrap(), 0)?;
    b.post_recv(pool.take().unwrap(), 0)?;
    a.connect(&b.address())?;
    b.connect(&a.address())?;
    a.post(op::write(Inline(&[1; 64]), region.remote()))?;
    sim.settle();
    assert_eq!(contents(&region), [1; 64]);
    Ok(())
}

#[test]
fn each_set_up_call_can_fail_and_leaks_nothing() {
    let mut failed = std::collections::BTreeSet::new();
    for skip in 0.. {
        let sim = Simulator::stepped(0);
        let card = sim.add_card(&CardOptions::new()).unwrap();
        sim.fail_set_up(skip, libc::EIO);
        let outcome = set_up(&sim, &card);
        // A device that was still open would be counted, and it is open while anything of it lives.
        assert_eq!(card.objects(), Objects::default(), "after {outcome:?}");
        if sim.cancel_set_up_failure() {
            assert_eq!(outcome, Ok(()));
            break;
        }
        match outcome {
            Err(Error::Call { call, errno: libc::EIO, .. }) => failed.insert(call),
            other => panic!("call {skip} failed, and the outcome was {other:?}"),
        };
    }
    let calls = "ibv_alloc_pd ibv_alloc_td ibv_create_cq ibv_create_srq ibv_modify_qp ibv_open_device ibv_reg_mr mlx5dv_create_qp";
    assert_eq!(Vec::from_iter(failed).join(" "), calls);
}

#[test]
fn a_failed_queue_pair_gives_back_what_it_took_while_its_device_stays_open() {
    let net = Net::calm();
    let before = net.a.card.objects();
    let made = (0..).find(|&skip| {
        net.sim.fail_set_up(skip, libc::ENOMEM);
        let made = net.a.worker.queue_pair(&net.a.domain, &QueueOptions::new()).is_ok();
        assert_eq!(net.a.card.objects(), before);
        made
    });
    assert!(made >= Some(3));
}

#[test]
fn the_locked_memory_limit_is_explained_and_a_smaller_request_then_works() {
    let net = Net::new(0, Default::default(), &CardOptions::new().memlock(64 << 10));
    let before = net.a.card.objects();
    let region = net.a.domain.region(16 << 20, Access::empty()).unwrap_err();
    let Error::LockedMemory { call, bytes, limit, .. } = region else { panic!("{region}") };
    assert_eq!((call, bytes, limit), ("ibv_reg_mr", 16 << 20, 64 << 10));
    let queue = net.a.worker.completion_queue(100_000).unwrap_err();
    assert!(matches!(queue, Error::LockedMemory { call: "ibv_create_cq", .. }), "{queue}");
    assert_eq!(net.a.card.objects(), before);
    net.a.domain.region(4096, Access::empty()).unwrap();
}

#[test]
fn a_late_reads_buffer_is_out_of_reach_until_it_completes() {
    let net = Net::calm();
    let ((mut a, _b), source) = (net.pair(), net.b.region(128, 7));
    let mut pool = net.a.domain.pool(1, 128).unwrap();
    net.sim.hold(Grain::Line);
    a.post(op::read(pool.take().unwrap(), source.remote()).signaled(0)).unwrap();
    while let Some(piece) = net.sim.pieces().pop() {
        assert!(a.poll_send().is_none() && pool.take().is_none());
        assert!(net.sim.move_piece(&piece));
    }
    drop(net.completion(&mut a));
    assert_eq!(*pool.take().unwrap(), [7; 128]);
}

#[test]
fn a_dropped_queue_pairs_read_never_lands_in_the_recycled_buffer() {
    let net = Net::calm();
    let ((mut a, _b), source) = (net.pair(), net.b.region(128, 7));
    let mut pool = net.a.domain.pool(1, 128).unwrap();
    net.sim.hold(Grain::Line);
    a.post(op::read(pool.take().unwrap(), source.remote())).unwrap();
    assert_eq!(net.sim.pieces().len(), 2);
    drop(a);
    let buffer = pool.take().unwrap();
    net.sim.release();
    net.sim.settle();
    assert_eq!(*buffer, [0; 128]);
}

#[test]
fn a_shared_receive_outlives_a_queue_pair_that_is_dropped_at_any_point_of_a_message() {
    // The simulator takes several steps over this much.
    const LEN: usize = 4 << 20;
    for steps in 0..8 {
        let net = Net::calm();
        let shared = net.a.worker.shared_receive_queue(&net.a.domain, 1, 1).unwrap();
        shared.post_recv(net.a.domain.pool(1, LEN).unwrap().take().unwrap(), 5).unwrap();
        let options = QueueOptions::new().shared_receive_queue(&shared);

        let ((dropped, mut sender), source) = (net.pair_with(&options), net.b.region(LEN, 7));
        sender.post(op::send(source.span())).unwrap();
        (0..steps).for_each(|_| _ = net.sim.step());
        drop(dropped);

        let (mut next, mut sender) = net.pair_with(&options);
        sender.post(op::send(Inline(b"next"))).unwrap();
        let received = net.wait(|| next.poll_recv());
        assert_eq!((received.result(), received.id()), (Ok(()), 5));
        assert_eq!(&*received.into_buffer().unwrap(), b"next");
    }
}

#[test]
fn a_shared_receive_that_is_posted_again_keeps_all_its_spans() {
    let net = Net::calm();
    let shared = net.a.worker.shared_receive_queue(&net.a.domain, 1, 2).unwrap();
    let [head, tail] = [2, 2].map(|len| net.a.region(len, 0));
    shared.post_recv(&[head.span(), tail.span()][..], 5).unwrap();
    let options = QueueOptions::new().shared_receive_queue(&shared);
    for message in [b"lost", b"next"] {
        let (_never_polled, mut sender) = net.pair_with(&options);
        sender.post(op::send(Inline(message)).signaled(0)).unwrap();
        assert_eq!(net.outcome(&mut sender), Ok(()));
    }
    let (mut last, mut sender) = net.pair_with(&options);
    sender.post(op::send(Inline(b"last"))).unwrap();
    assert_eq!(net.wait(|| last.poll_recv()).result(), Ok(()));
    assert_eq!([contents(&head), contents(&tail)].concat(), b"last");
}

#[test]
fn a_forgotten_queue_pairs_read_lands_in_memory_that_is_still_registered() {
    let net = Net::calm();
    let ((mut a, _b), source) = (net.pair(), net.b.region(128, 7));
    let mut pool = net.a.domain.pool(1, 128).unwrap();
    net.sim.hold(Grain::Line);
    a.post(op::read(pool.take().unwrap(), source.remote())).unwrap();
    let regions = net.a.card.objects().regions;
    std::mem::forget(a);
    assert!(pool.take().is_none());
    drop(pool);
    assert_eq!(net.sim.pieces().len(), 2);
    net.sim.release();
    net.sim.settle();
    assert_eq!(net.a.card.objects().regions, regions);
}

#[test]
fn a_region_dropped_in_the_middle_of_a_write_fails_the_rest() {
    let net = Net::calm();
    let ((mut a, _b), source, target) = (net.pair(), net.a.region(128, 7), net.b.region(128, 0));
    net.sim.hold(Grain::Line);
    a.post(op::write(source.span(), target.remote())).unwrap();
    assert!(net.sim.move_piece(&net.sim.pieces()[0]));
    assert_eq!(target.into_vec(), [[7; 64], [0; 64]].concat());
    net.sim.release();
    assert_eq!(net.outcome(&mut a), Err(Cause::RemoteAccess));
}

#[test]
fn a_card_that_misorders_still_finishes_with_a_buffer_before_it_comes_back() {
    let net = Net::calm();
    let ((mut a, _b), source) = (net.pair(), net.b.region(64, 7));
    let mut pool = net.a.domain.pool(2, 64).unwrap();
    net.sim.sabotage(Some(Sabotage::Misorder), 1);
    net.sim.hold(Grain::Line);
    for id in 0..2 {
        a.post(op::read(pool.take().unwrap(), source.remote()).signaled(id)).unwrap();
    }
    let mut returned = 0;
    while let Some(piece) = net.sim.pieces().pop() {
        assert!(net.sim.move_piece(&piece));
        net.sim.settle();
        for buffer in std::iter::from_fn(|| a.poll_send()).flat_map(Completion::into_buffers) {
            assert_eq!(*buffer, [7; 64], "the card has yet to write it");
            returned += 1;
        }
    }
    assert_eq!(returned, 2);
}

#[test]
fn printing_a_region_does_not_read_bytes_that_a_peer_may_be_writing() {
    let net = Net::calm();
    let region = net.a.domain.adopt(vec![0; 64], Access::REMOTE_WRITE).unwrap();
    let before = format!("{region:?}");
    region.write(0, &[1; 64]).unwrap();
    assert_eq!(format!("{region:?}"), before);
}

#[test]
fn pages_that_cannot_be_registered_in_part_are_registered_whole() {
    let net = Net::calm();
    net.sim.fail_set_up(0, libc::EINVAL);
    let region = net.b.domain.region(5, Access::REMOTE_WRITE).unwrap();
    assert_eq!((region.len(), region.span().len(), region.remote().len()), (5, 5, 5));
    let (mut a, _b) = net.pair();
    a.post(op::write(Inline(b"hello"), region.remote()).signaled(0)).unwrap();
    assert_eq!((net.outcome(&mut a), contents(&region)), (Ok(()), b"hello".to_vec()));
}

#[test]
fn a_dropped_regions_key_comes_back_at_once_only_on_a_card_that_reuses_keys() {
    for reuses in [true, false] {
        let net = Net::new(0, Chaos::empty(), &CardOptions::new().reuse_keys(reuses));
        let [first, second] = [(); 2].map(|()| net.a.region(8, 0).remote().key());
        assert_eq!(first == second, reuses);
    }
}

#[test]
fn a_peers_late_write_misses_the_next_region_though_its_key_has_come_back() {
    for takes_span in [false, true] {
        let net = Net::new(0, Chaos::empty(), &CardOptions::new().reuse_keys(true));
        let (mut a, _b) = net.pair();
        let first = net.b.region(8, 0);
        let (stale, _span) = (first.remote(), takes_span.then(|| first.span()));
        drop(first);
        let next = net.b.region(8, 7);
        assert_eq!(next.remote().key(), stale.key());
        a.post(op::write(Inline(b"too late"), stale).signaled(0)).unwrap();
        assert_eq!((net.outcome(&mut a), contents(&next)), (Err(Cause::RemoteAccess), vec![7; 8]));
        net.sim.take_findings();
    }
}

#[test]
fn a_dropped_regions_addresses_are_held_back_for_256_more() {
    let net = Net::calm();
    let addresses = [(); 600].map(|()| {
        let region = net.a.region(8, 0);
        // With a span taken they stay the domain's, so that their reuse does not depend on `mmap`.
        region.span();
        region.remote().address()
    });
    assert_eq!(std::collections::BTreeSet::from_iter(&addresses[..257]).len(), 257);
    assert_eq!(addresses[..300], addresses[257..557]);
}

#[test]
fn a_datagram_queue_takes_its_address_handles_with_it() {
    let net = Net::calm();
    let (options, before) = (DatagramOptions::new(), net.a.card.objects());
    let peer = net.b.worker.datagram_queue(&net.b.domain, &options).unwrap();
    let domain = net.a.worker.device().domain().unwrap();
    let mut queue = net.a.worker.datagram_queue(&domain, &options).unwrap();
    queue.destination(&peer.address()).unwrap();
    drop((queue, domain));
    assert_eq!(net.a.card.objects(), before);
}

#[test]
fn a_removed_card_gives_every_buffer_back() {
    let net = Net::calm();
    let (mut a, _b) = net.pair();
    let mut pool = net.a.domain.pool(2, 64).unwrap();
    a.post_recv(pool.take().unwrap(), 1).unwrap();
    a.post(op::send(pool.take().unwrap()).signaled(2)).unwrap();
    net.a.card.remove();
    net.wait(|| net.a.worker.poll().filter(|event| *event == bluebell::Event::DeviceFailed));
    assert!(a.poll_send().unwrap().result().is_err() && a.poll_recv().unwrap().result().is_err());
    assert!([pool.take(), pool.take()].iter().all(Option::is_some));
}
