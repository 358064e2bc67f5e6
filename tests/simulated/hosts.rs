//! Hosts made from descriptions, and their ports and links failing.

use crate::support::{End, Net};
use bluebell::route::RouteOptions;
use bluebell::sim::{Host, HostDescription, Simulator};
use bluebell::{Cause, Error, Event, LinkLayer, Mtu, PortState, QueueOptions, QueuePair};
use std::time::Duration;

const UNTIDY: &str = include_str!("../common/untidy-host.toml");
const DUAL_RAIL: &str = r#"
    [[device]]
    name = "mlx5_0"
    port = [{ link = "infiniband", network = "left" }, { link = "infiniband", network = "right" }]
"#;

fn add(sim: &Simulator, text: &str) -> Result<Host, Error> {
    sim.add_host(&text.parse::<HostDescription>().unwrap())
}

fn dual_rail() -> Net {
    let sim = Simulator::stepped(0);
    let [a, b] = [(); 2].map(|()| {
        let card = add(&sim, DUAL_RAIL).unwrap().cards()[0].clone();
        let device = card.open().unwrap();
        End { card, worker: device.worker().unwrap(), domain: device.domain().unwrap() }
    });
    Net { sim, a, b }
}

fn connect(net: &Net, ports: [u8; 2]) -> [QueuePair<'_>; 2] {
    let [mut a, mut b] = [(&net.a, ports[0]), (&net.b, ports[1])].map(|(end, port)| {
        let options = QueueOptions::new().route(RouteOptions::new().port(port));
        end.worker.queue_pair(&end.domain, &options).unwrap()
    });
    a.connect(&b.address()).unwrap();
    b.connect(&a.address()).unwrap();
    [a, b]
}

fn flush(net: &Net, [a, _]: &mut [QueuePair<'_>; 2]) -> Result<(), Cause> {
    a.flush(0).unwrap();
    net.outcome(a)
}

#[test]
fn devices_are_as_described() {
    let host = add(&Simulator::stepped(0), UNTIDY).unwrap();
    let names = Vec::from_iter(host.cards().iter().map(|card| card.name()));
    assert_eq!(names, ["rep0", "mlx5_9", "mlx5_2", "not_passed_in", "iwarp0", "mlx5_1"]);
    let open = |name| host.card(name).unwrap().open();
    let slots =
        |name| Vec::from_iter(open(name).unwrap().gids(1).unwrap().iter().map(|it| it.index));
    assert_eq!([slots("rep0"), slots("mlx5_9"), slots("mlx5_1")], [&[][..], &[1, 4, 21], &[1]]);
    assert_eq!(open("mlx5_9").unwrap().port(1).unwrap().mtu, Mtu::Bytes1024);
    assert!(matches!(open("not_passed_in"), Err(Error::Call { errno: libc::ENOENT, .. })));

    let device = open("mlx5_2").unwrap();
    let [first, second] = [1, 2].map(|port| device.port(port).unwrap());
    assert_eq!((device.info().guid, device.info().ports), (0x0c42_a103_0001_0002, 2));
    assert_eq!(
        (first.link_layer, first.lid, first.grh_required),
        (LinkLayer::InfiniBand, 33, true)
    );
    assert_eq!((second.state, second.lid), (PortState::Initializing, 0));
    host.card("mlx5_2").unwrap().set_port_state(2, PortState::Active).unwrap();
    assert_ne!(device.port(2).unwrap().lid, 0, "a subnet manager has configured it");
}

#[test]
fn a_host_whose_addresses_are_taken_is_refused_until_their_card_is_removed() {
    let sim = Simulator::stepped(0);
    let first = add(&sim, UNTIDY).unwrap();
    assert!(add(&sim, UNTIDY).unwrap_err().to_string().contains("another host has"));
    first.cards().iter().for_each(|card| card.remove());
    add(&sim, UNTIDY).unwrap();
}

#[test]
fn a_rail_reaches_only_its_like() {
    let net = dual_rail();
    assert_eq!(flush(&net, &mut connect(&net, [2, 2])), Ok(()));
    assert_eq!(flush(&net, &mut connect(&net, [1, 2])), Err(Cause::RetriesExceeded));
}

#[test]
fn a_port_that_goes_down_says_so_and_a_link_that_is_cut_does_not() {
    for is_cut in [false, true] {
        let net = dual_rail();
        let (mut left, mut right) = (connect(&net, [1, 1]), connect(&net, [2, 2]));
        let set = |works: bool| match (is_cut, works) {
            (true, _) => net.b.card.set_link_cut(2, !works).unwrap(),
            (false, true) => net.b.card.set_port_state(2, PortState::Active).unwrap(),
            (false, false) => net.b.card.set_port_state(2, PortState::Down).unwrap(),
        };
        set(false);
        let event = net.b.worker.wait(Duration::from_secs(1));
        assert_eq!(matches!(event, Some(Event::PortDown { port: 2, .. })), !is_cut, "{event:?}");
        assert_eq!(flush(&net, &mut right), Err(Cause::RetriesExceeded));
        assert_eq!(flush(&net, &mut left), Ok(()));
        set(true);
        assert_eq!(flush(&net, &mut connect(&net, [2, 2])), Ok(()));
        assert!(matches!(net.b.card.set_link_cut(3, true), Err(Error::OutOfRange { .. })));
        assert!(net.b.card.set_port_state(0, PortState::Down).is_err());
    }
}

#[test]
fn a_card_that_is_removed_fails_its_devices_and_is_silent_to_peers() {
    let net = dual_rail();
    let mut ends = connect(&net, [1, 1]);
    net.b.card.remove();
    assert_eq!(net.b.worker.wait(Duration::from_secs(1)), Some(Event::DeviceFailed));
    assert!(matches!(net.b.worker.device().domain(), Err(Error::Call { errno: libc::EIO, .. })));
    assert!(net.b.card.open().is_err());
    assert_eq!(flush(&net, &mut ends), Err(Cause::RetriesExceeded));
}
