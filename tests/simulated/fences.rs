//! Work overtakes a READ unless it is fenced.

use crate::support::{Net, contents};
use bluebell::sim::{CardOptions, Chaos, Mistake};
use bluebell::{Cause, Inline, QueueOptions, RemoteSpan, op};

/// READs a word and then overwrites it, many times. Returns how often the READ saw the new value,
/// and what the checker made of it.
fn overtakings(auto_fence: bool, fenced: bool) -> (usize, Vec<Mistake>) {
    let net = Net::new(3, Chaos::OVERTAKE, &CardOptions::new());
    let (mut a, _b) = net.pair_with(&QueueOptions::new().auto_fence(auto_fence));
    let (word, copy) = (net.b.region(8, 0), net.a.region(8, 0));
    let overtaken = (1..=200).filter(|&round| {
        a.post(op::read(copy.span(), word.remote())).unwrap();
        let bytes = [round; 8];
        let write = op::write(Inline(&bytes), word.remote()).signaled(0);
        a.post(if fenced { write.fenced() } else { write }).unwrap();
        assert_eq!(net.outcome(&mut a), Ok(()));
        contents(&copy) != [round - 1; 8]
    });
    let overtaken = overtaken.count();
    assert_eq!(net.a.card.traffic().fenced, if auto_fence || fenced { 200 } else { 0 });
    (overtaken, net.sim.take_findings().iter().map(|finding| finding.mistake).collect())
}

#[test]
fn an_unfenced_write_overtakes_a_read_and_is_named() {
    let (overtaken, mistakes) = overtakings(false, false);
    assert!(overtaken > 0);
    assert_eq!(mistakes, [Mistake::MissingFence]);
}

#[test]
fn a_fence_stops_it_whether_asked_for_or_automatic() {
    assert_eq!(overtakings(false, true), (0, vec![]));
    assert_eq!(overtakings(true, false), (0, vec![]));
}

#[test]
fn a_chain_never_sends_before_it_has_read() {
    let net = Net::new(4, Chaos::all(), &CardOptions::new());
    let (mut a, _b) = net.pair();
    let (source, relay, target) =
        (net.b.region(300, 0), net.a.region(300, 0), net.b.region(300, 0));
    for round in 1..=200 {
        source.write(0, &[round; 300]).unwrap();
        a.read_then(source.remote(), op::write(relay.span(), target.remote()).signaled(0)).unwrap();
        assert_eq!((net.outcome(&mut a), contents(&target)), (Ok(()), vec![round; 300]));
    }
}

#[test]
fn a_fenced_write_behind_a_failed_read_never_reaches_its_target() {
    let reached = |seed, fenced: bool, cause| {
        let net = Net::new(seed, Chaos::all(), &CardOptions::new());
        let (mut a, _b) = net.pair();
        let (source, target, copy) = (net.b.region(8, 0), net.b.region(8, 0), net.a.region(8, 0));
        let (span, mut remote) = (copy.span(), source.remote());
        match cause {
            // This fails only when the response comes, by when the peer has taken the WRITE.
            Cause::LocalProtection => drop(copy),
            _ => remote = RemoteSpan::new(remote.address(), 8, remote.key() ^ 1),
        }
        a.post(op::read(span, remote)).unwrap();
        let write = op::write(Inline(&[1; 8]), target.remote());
        a.post(if fenced { write.fenced() } else { write }).unwrap();
        assert_eq!([net.outcome(&mut a), net.outcome(&mut a)], [Err(cause), Err(Cause::Flushed)]);
        contents(&target) != [0; 8]
    };
    assert!((0..50).any(|seed| reached(seed, false, Cause::LocalProtection)));
    for cause in [Cause::LocalProtection, Cause::RemoteAccess] {
        assert!(!(0..50).any(|seed| reached(seed, true, cause)));
    }
}
