//! What reaches the card's registers.

use crate::support::{Net, contents};
use bluebell::sim::{CardOptions, Chaos, Simulator};
use bluebell::{Access, Doorbell, Inline, QueueOptions, op};

/// The BlueFlame and plain doorbells that the card has seen.
fn doorbells(net: &Net) -> (u64, u64) {
    net.sim.settle();
    let traffic = net.a.card.traffic();
    (traffic.blueflame_doorbells, traffic.plain_doorbells)
}

#[test]
fn only_a_lone_wqe_that_fits_goes_by_blueflame() {
    let net = Net::calm();
    let (mut a, _b) = net.pair_with(&QueueOptions::new().max_inline(256));
    let target = net.b.region(221, 0);
    a.post(op::write(Inline(&[1; 220]), target.remote())).unwrap();
    assert_eq!(doorbells(&net), (1, 0));
    a.post(op::write(Inline(&[2; 221]), target.remote())).unwrap();
    assert_eq!((doorbells(&net), contents(&target)), ((1, 1), vec![2; 221]));
    a.batch(|batch| {
        (0..10).try_for_each(|_| batch.push(op::write(Inline(&[3]), target.remote())).map(drop))
    })
    .unwrap();
    assert_eq!((doorbells(&net), net.a.card.traffic().writes), ((1, 2), 12));
    assert_eq!(net.a.worker.doorbell(), Doorbell::BlueFlame);
}

#[test]
fn without_write_combining_or_a_private_register_every_doorbell_is_plain() {
    for cards in [CardOptions::new().write_combining(false), CardOptions::new().thread_domains(0)] {
        let net = Net::new(0, Chaos::empty(), &cards);
        let ((mut a, _b), target) = (net.pair(), net.b.region(1, 0));
        for round in 1..=5 {
            a.post(op::write(Inline(&[round]), target.remote())).unwrap();
            assert_eq!((doorbells(&net), contents(&target)), ((0, round.into()), vec![round]));
        }
        assert_eq!(net.a.worker.doorbell(), Doorbell::Plain);
    }
}

#[test]
fn queue_pairs_of_one_worker_share_its_registers_half() {
    let net = Net::calm();
    let (mut pairs, target) = (Vec::from_iter((0..20).map(|_| net.pair())), net.b.region(100, 0));
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 1..=200 {
        pairs[rng.usize(..20)].0.post(op::write(Inline(&[round; 100]), target.remote())).unwrap();
        assert_eq!((doorbells(&net), contents(&target)), ((round.into(), 0), vec![round; 100]));
    }
}

#[test]
fn a_register_is_handed_on_when_its_worker_goes() {
    let card = Simulator::stepped(0).add_card(&CardOptions::new().thread_domains(1)).unwrap();
    let device = card.open().unwrap();
    let first = device.worker().unwrap();
    assert_eq!(
        (first.doorbell(), device.worker().unwrap().doorbell()),
        (Doorbell::BlueFlame, Doorbell::Plain)
    );
    drop(first);
    assert_eq!(device.worker().unwrap().doorbell(), Doorbell::BlueFlame);
}

#[test]
fn no_post_is_lost_among_two_thousand_queue_pairs_on_one_register() {
    let net = Net::calm();
    let (worker, domain) = (&net.a.worker, &net.a.domain);
    let target = domain.region(2000, Access::REMOTE_WRITE).unwrap();
    let options = QueueOptions::new().send_depth(2).receive_depth(1);
    let options = options
        .clone()
        .completion_queue(&worker.completion_queue(2000 * options.completions_needed()).unwrap());
    let mut queues =
        Vec::from_iter((0..2000).map(|_| worker.queue_pair(domain, &options).unwrap()));
    queues.iter_mut().for_each(|queue| queue.connect(&queue.address()).unwrap());
    for (index, queue) in queues.iter_mut().enumerate().step_by(7) {
        queue.post(op::write(Inline(&[1]), target.remote().slice(index, 1).unwrap())).unwrap();
    }
    net.sim.settle();
    assert_eq!(contents(&target), Vec::from_iter((0..2000).map(|index| u8::from(index % 7 == 0))));
    assert!(!net.sim.step(), "idle queue pairs are not looked at");
}
