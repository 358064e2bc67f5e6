use super::*;
use crate::GidType::{InfiniBand, RoceV1, RoceV2};
use crate::{GidEntry, LinkLayer, Mtu, PortInfo, PortState};
use alloc::string::ToString;
use alloc::vec::Vec;
use core::net::IpAddr;
use core::time::Duration;

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn source(index: u8, address: &str, kind: GidType) -> Source {
    let on_infiniband = kind == InfiniBand;
    let port = PortInfo {
        number: 1,
        state: PortState::Active,
        link_layer: if on_infiniband { LinkLayer::InfiniBand } else { LinkLayer::Ethernet },
        mtu: Mtu::Bytes4096,
        max_mtu: Mtu::Bytes4096,
        lid: if on_infiniband { 9 } else { 0 },
        max_message: 1 << 30,
        grh_required: false,
    };
    Source {
        port,
        gid: GidEntry::new(index, ip(address).into(), kind),
        pkey: 0xffff,
        pkey_index: 0,
    }
}

/// A container's table: nothing below index 4, holes, and the worst entries first.
fn sparse_table() -> Vec<Source> {
    alloc::vec![
        source(4, "fe80::1", RoceV1),
        source(5, "fe80::1", RoceV2),
        source(6, "169.254.0.1", RoceV2),
        source(8, "2001:db8::1", RoceV2),
        source(10, "192.0.2.1", RoceV1),
        source(13, "192.0.2.1", RoceV2),
        source(17, "198.51.100.1", RoceV2),
    ]
}

fn chosen(options: RouteOptions) -> u8 {
    options.choose("mlx5_0", sparse_table()).unwrap().gid.index
}

fn local(source: Source, depth: u8, options: &RouteOptions) -> Local {
    let device =
        DeviceInfo { max_initiator_depth: depth, max_responder_depth: depth, ..Default::default() };
    Local::new(source, &device, options, || Ok(fastrand::u32(..).to_le_bytes())).unwrap()
}

fn roce(options: &RouteOptions) -> Local {
    local(source(3, "192.0.2.1", RoceV2), 16, options)
}

#[test]
fn gids_rank_by_type_then_scope_then_family() {
    let mut table = sparse_table();
    let mut order = Vec::new();
    while let Ok(best) = RouteOptions::new().choose("mlx5_0", table.clone()) {
        order.push(best.gid.index);
        table.retain(|&source| source != best);
    }
    assert_eq!(order, [13, 17, 8, 6, 5, 10, 4]);
}

#[test]
fn each_gid_override_is_obeyed() {
    assert_eq!(chosen(RouteOptions::new().gid(ip("fe80::1"))), 5);
    assert_eq!(chosen(RouteOptions::new().gid_type(RoceV1)), 10);
    assert_eq!(chosen(RouteOptions::new().gid_index(4)), 4);
    let hinted = RouteOptions::new().gid_index(8).hinted(Some(ip("192.0.2.1")), None);
    assert_eq!(chosen(hinted), 8);
}

#[test]
fn a_handshake_favours_its_own_interface_and_the_peers_kind_of_gid() {
    let near = |address| chosen(RouteOptions::new().hinted(Some(ip(address)), None));
    assert_eq!(
        [near("198.51.100.1"), near("::ffff:198.51.100.1"), near("127.0.0.1")],
        [17, 17, 13]
    );
    let facing = |address, kind| {
        let peer = Address::new(2, 0).with_gid(ip(address).into(), kind);
        chosen(RouteOptions::new().hinted(Some(ip("192.0.2.1")), Some(peer)))
    };
    assert_eq!(facing("2001:db8::2", RoceV2), 8);
    assert_eq!(facing("fe80::2", RoceV2), 5);
    assert_eq!(facing("192.0.2.2", RoceV1), 10);
}

#[test]
fn a_missing_gid_lists_the_candidates() {
    let options = RouteOptions::new().gid(ip("192.0.2.1")).gid_index(1);
    assert_eq!(
        options.choose("mlx5_0", sparse_table()[4..6].to_vec()).unwrap_err().to_string(),
        "mlx5_0 has no GID 192.0.2.1 at index 1; choose one of 192.0.2.1 (RoCE v1, port 1, index \
         10), 192.0.2.1 (RoCE v2, port 1, index 13)"
    );
    let empty = RouteOptions::new().choose("mlx5_0", Vec::new()).unwrap_err().to_string();
    assert!(empty.ends_with("give its network interface an IP address"), "{empty}");
}

#[test]
fn both_ends_take_the_smaller_mtu_and_read_depth() {
    let large = roce(&RouteOptions::new());
    let mut small = source(1, "192.0.2.2", RoceV2);
    small.port.mtu = Mtu::Bytes1024;
    let small = local(small, 4, &RouteOptions::new());
    let out = large.route_to(&small.address(7)).unwrap();
    let back = small.route_to(&large.address(8)).unwrap();
    assert_eq!((out.mtu, back.mtu), (Mtu::Bytes1024, Mtu::Bytes1024));
    assert_eq!((out.initiator_depth, back.responder_depth), (4, 4));
    assert_eq!((back.initiator_depth, out.responder_depth), (4, 16));
    assert_eq!((out.send_psn, out.receive_psn), (back.receive_psn, back.send_psn));
}

#[test]
fn no_rounding_lets_one_end_issue_more_reads_than_the_other_serves() {
    let end = |depth| roce(&RouteOptions::new().max_read_depth(depth));
    for (ours, theirs) in (1..=16).flat_map(|ours| (1..=16).map(move |theirs| (ours, theirs))) {
        let issued = end(ours).route_to(&end(theirs).address(7)).unwrap().initiator_depth;
        let served_at_worst = 1 << theirs.ilog2();
        assert!(issued.next_power_of_two() <= served_at_worst, "{ours} against {theirs}");
        assert!(issued <= ours && 2 * issued > ours.min(theirs), "{ours} against {theirs}");
    }
    let without_reads = end(16).address(7).with_read_depth(0);
    assert_eq!(end(16).route_to(&without_reads).unwrap().initiator_depth, 0);
}

#[test]
fn the_first_psn_is_random_and_has_24_bits() {
    let psns: Vec<_> = (0..32).map(|_| roce(&RouteOptions::new()).psn).collect();
    assert!(psns.iter().all(|&psn| psn <= MAX_NUMBER));
    assert!(psns.iter().any(|&psn| psn != psns[0]));
}

#[test]
fn every_override_reaches_the_route() {
    let options = RouteOptions::new()
        .max_mtu(Mtu::Bytes512)
        .max_read_depth(2)
        .first_psn(77)
        .ack_timeout(Duration::from_millis(1))
        .retries(3)
        .rnr_retries(Some(5))
        .rnr_timer(Duration::from_micros(100))
        .traffic_class(106)
        .service_level(4)
        .flow_label(0xabcde)
        .hop_limit(9);
    let peer = roce(&RouteOptions::new().first_psn(5)).address(7);
    let global = GlobalRoute {
        peer_gid: peer.gid(),
        gid_index: 3,
        traffic_class: 106,
        flow_label: 0xabcde,
        hop_limit: 9,
    };
    let expected = Route {
        path: crate::provider::Path {
            port: 1,
            peer_lid: 0,
            global: Some(global),
            service_level: 4,
        },
        pkey_index: 0,
        mtu: Mtu::Bytes512,
        peer_qpn: 7,
        send_psn: 77,
        receive_psn: 5,
        initiator_depth: 2,
        responder_depth: 2,
        timeout: 8,
        retries: 3,
        rnr_retries: 5,
        rnr_timer: 7,
    };
    assert_eq!(roce(&options).route_to(&peer), Ok(expected));
}

#[test]
fn timers_round_up_and_never_mean_for_ever() {
    let timeout = |duration| RouteOptions::new().ack_timeout(duration).timeout_code();
    assert_eq!(
        [Duration::ZERO, Duration::from_millis(67), Duration::MAX].map(timeout),
        [1, 14, 31]
    );
    let rnr =
        |micros| RouteOptions::new().rnr_timer(Duration::from_micros(micros)).rnr_timer_code();
    assert_eq!([0, 20, 30, 31, 640, 491_520, 491_521].map(rnr), [1, 2, 3, 4, 12, 31, 0]);
    let defaults = RouteOptions::new();
    assert_eq!((defaults.timeout_code(), defaults.rnr_timer_code()), (16, 12));
}

#[test]
fn infiniband_uses_lids_alone_within_a_subnet() {
    let mut ours = source(0, "fe80::1", InfiniBand);
    let by_lid = Address::new(7, 0).with_lid(4);
    let global = |ours, peer: Address| {
        let route = local(ours, 16, &RouteOptions::new()).route_to(&peer).unwrap();
        assert_eq!(route.path.peer_lid, 4);
        route.path.global.is_some()
    };
    let neighbour = by_lid.with_gid(ip("fe80::2").into(), InfiniBand);
    assert!(!global(ours, by_lid) && !global(ours, neighbour));
    assert!(global(ours, by_lid.with_gid(ip("fec0::2").into(), InfiniBand)));
    ours.port.grh_required = true;
    assert!(global(ours, neighbour));
}

#[test]
fn an_address_that_cannot_work_is_refused() {
    let ours = roce(&RouteOptions::new());
    let refusal = |qpn, psn, address, kind| {
        let peer = Address::new(qpn, psn).with_gid(ip(address).into(), kind);
        ours.route_to(&peer).unwrap_err().to_string()
    };
    for (message, expected) in [
        (refusal(1, 0, "192.0.2.2", RoceV2), "queue pair number is 1"),
        (refusal(7, 1 << 24, "192.0.2.2", RoceV2), "first PSN is 16777216"),
        (refusal(7, 0, "ff02::1", RoceV2), "not a unicast address"),
        (refusal(7, 0, "fe80::2", InfiniBand), "LID is 0"),
        (
            refusal(7, 0, "192.0.2.2", RoceV1),
            "(RoCE v1) cannot be reached from 192.0.2.1 (RoCE v2)",
        ),
        (refusal(7, 0, "2001:db8::2", RoceV2), "2001:db8::2 (RoCE v2) cannot be reached"),
    ] {
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn an_override_out_of_range_is_named() {
    let new = RouteOptions::new;
    for (options, name) in [
        (new().first_psn(1 << 24), "first_psn"),
        (new().max_read_depth(0), "max_read_depth"),
        (new().retries(8), "retries"),
        (new().rnr_retries(Some(7)), "rnr_retries"),
        (new().service_level(16), "service_level"),
        (new().flow_label(1 << 20), "flow_label"),
        (new().hop_limit(0), "hop_limit"),
    ] {
        assert!(
            matches!(options.validate(), Err(Error::OutOfRange { field, .. }) if field == name)
        );
    }
}
