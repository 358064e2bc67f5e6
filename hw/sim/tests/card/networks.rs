//! Which ports reach which: networks, states, partitions and global headers.

use std::time::Duration;

use bluebell_sim::description::Host;
use bluebell_sim::*;

use crate::driver::*;

const RETRIES_EXCEEDED: u8 = 0x15;

/// An end on each of two InfiniBand hosts, whose ports have these further keys.
fn ends(transport: Transport, ports: [&str; 2]) -> [End; 2] {
    let fabric = stepped(0);
    ports.map(|port| {
        let text = format!("[[device]]\nname = 'd'\n[[device.port]]\nlink = 'infiniband'\n{port}");
        let hardware = text.parse::<Host>().unwrap().build(&fabric.cards(), &|_| None).unwrap();
        End::on(&fabric, hardware.cards[0].clone(), transport, |_| {})
    })
}

fn connected(transport: Transport, ports: [&str; 2]) -> [End; 2] {
    let [a, b] = ends(transport, ports);
    a.connect(&b, |_| {});
    b.connect(&a, |_| {});
    [a, b]
}

/// The syndrome of a WRITE, which lands only if that is 0.
fn write([a, b]: &mut [End; 2]) -> u8 {
    b.store(DATA, b"-");
    a.post(a.write_to(b, b"x"));
    a.context.fabric().advance(Duration::from_secs(1));
    let syndrome = a.syndromes()[0];
    assert_eq!(b.load(DATA, 1) == b"x", syndrome == 0);
    syndrome
}

/// Whether a datagram to `b` arrives, and whether one to a group that it has joined does.
fn datagrams([mut a, mut b]: [End; 2]) -> [bool; 2] {
    let mut group = address_vector(QKEY, 0xff_ffff, 0xc001);
    group[28] = 0x40;
    group[32..].fill(0xff);
    b.context.attach_multicast(b.qpn, [0xff; 16]).unwrap();
    let _member = b.context.fabric().join(b.context.card(), 1, [0xff; 16]);
    [address_vector(QKEY, b.qpn, b.lid()), group].map(|vector| {
        b.post_receive(64, DATA);
        a.post(a.wqe(SEND, 0, &[vector, inline(b"x")]));
        b.syndromes() == [0]
    })
}

#[test]
fn only_active_ports_of_one_network_and_one_partition_reach_each_other() {
    let cases = [
        (["", ""], true),
        (["network = 'a'", "network = 'a'"], true),
        (["network = 'a'", "network = 'b'"], false),
        (["", "state = 'armed'"], false),
        (["state = 'init'", ""], false),
        (["pkeys = [0x8002]", "pkeys = [0x8002]"], true),
        (["pkeys = [0x0002]", "pkeys = [0x8002]"], true),
        (["pkeys = [0x8002]", "pkeys = [0x0002]"], true),
        (["pkeys = [0x7fff]", "pkeys = [0x7fff]"], false),
        (["pkeys = [0x8002]", "pkeys = [0x8003, 0x8002]"], false),
        (["pkeys = [0x8000]", "pkeys = [0x8000]"], false),
    ];
    for (ports, reaches) in cases {
        let syndrome = if reaches { 0 } else { RETRIES_EXCEEDED };
        assert_eq!(write(&mut connected(Transport::Rc, ports)), syndrome, "{ports:?}");
        assert_eq!(datagrams(connected(Transport::Ud, ports)), [reaches; 2], "{ports:?}");
    }
}

#[test]
fn a_queue_pair_is_in_the_partition_of_the_slot_that_it_names() {
    let mut ends = ends(Transport::Rc, ["pkeys = [0x7fff, 0x8002]", "pkeys = [0x7fff, 0, 2]"]);
    let slot = |pkey_index| QpAttributes { state: QpState::Init, pkey_index, ..Default::default() };
    assert_eq!(ends[0].modify(&slot(2), QpMask::PKEY_INDEX), Err(Errno::INVALID));
    for (own, peer, index) in [(0, 1, 1), (1, 0, 2)] {
        ends[own].modify(&slot(index), QpMask::PKEY_INDEX).unwrap();
        ends[own].connect(&ends[peer], |_| {});
    }
    assert_eq!(write(&mut ends), 0);
}

#[test]
fn a_port_that_needs_a_global_header_is_found_only_by_its_gid() {
    const PORTS: [&str; 2] = [
        "gids = [{ index = 0, address = '::1' }]",
        "gids = [{ index = 0, address = '::2' }]\nglobal_header = true",
    ];
    fn to<const GID: u128>(new: &mut QpAttributes) {
        new.path.global = Some(GlobalRoute { gid: GID.to_be_bytes(), ..Default::default() });
    }
    type Adjust = fn(&mut QpAttributes);
    let cases: [(Adjust, u8); 3] =
        [(to::<2>, 0), (to::<3>, RETRIES_EXCEEDED), (|_| {}, RETRIES_EXCEEDED)];
    for (adjust, syndrome) in cases {
        let mut ends = ends(Transport::Rc, PORTS);
        let [a, b] = &ends;
        let local = Path { port: 1, lid: a.lid(), ..Path::default() };
        assert_eq!(b.context.resolve(&local), Err(Errno::INVALID));
        a.connect(b, adjust);
        b.connect(a, to::<1>);
        assert_eq!(write(&mut ends), syndrome);
    }
}
