//! Ports and GID tables that differ, and that change.

use crate::support::{Host, PATIENCE, assert_works, pair, stepped, try_pair, wait};
use bluebell::GidType::{RoceV1, RoceV2};
use bluebell::connect::{ConnectError, ConnectOptions, Endpoint};
use bluebell::route::{RouteError, RouteOptions};
use bluebell::sim::{CardOptions, Simulator};
use bluebell::{Error, Event, Gid, LinkLayer, Mtu, QueueOptions, Worker};
use std::net::IpAddr;

fn gid(address: &str) -> Gid {
    address.parse::<IpAddr>().unwrap().into()
}

fn routed<'w>(route: RouteOptions) -> ConnectOptions<'w> {
    ConnectOptions::new().timeout(PATIENCE).queue(QueueOptions::new().route(route))
}

fn await_address_change(worker: &Worker) {
    wait(worker, || worker.poll().filter(|&event| event == Event::AddressChanged { port: 1 }));
}

/// A container's table: nothing below index 4, holes, and the worst entries first.
fn container(sim: &Simulator, number: u8) -> Host {
    let table = CardOptions::new()
        .gid(4, gid(&format!("fe80::{number}")), RoceV1)
        .gid(5, gid(&format!("fe80::{number}")), RoceV2)
        .gid(7, gid(&format!("2001:db8::{number}")), RoceV2)
        .gid(10, gid(&format!("192.0.2.{number}")), RoceV1)
        .gid(11, gid(&format!("192.0.2.{number}")), RoceV2);
    Host::with(sim, &table)
}

#[test]
fn the_routable_v2_gid_is_chosen_and_the_responder_follows_an_override() {
    let sim = Simulator::stepped(1);
    let (near, far) = (container(&sim, 1), container(&sim, 2));
    for (route, address, kind) in [
        (RouteOptions::new(), "192.0.2.2", RoceV2),
        (RouteOptions::new().gid(gid("2001:db8::1")), "2001:db8::2", RoceV2),
        (RouteOptions::new().gid_type(RoceV1), "192.0.2.2", RoceV1),
        (RouteOptions::new().gid_index(5), "fe80::2", RoceV2),
    ] {
        let (mut client, mut served) =
            try_pair((&near.worker, &routed(route)), (&far.worker, &ConnectOptions::new()))
                .unwrap();
        assert_eq!((served.address().gid(), served.address().gid_type()), (gid(address), kind));
        assert_works(&mut client, &mut served);
    }
    let hole = RouteOptions::new().gid_index(1).source(near.worker.device()).unwrap_err();
    assert!(hole.to_string().contains("192.0.2.1 (RoCE v2, port 1, index 11)"), "{hole}");
}

#[test]
fn a_reconnection_finds_an_address_that_has_moved_to_another_slot() {
    let sim = Simulator::stepped(1);
    let (near, far) = (container(&sim, 1), container(&sim, 2));
    let options = routed(RouteOptions::new().gid(gid("192.0.2.1")).gid_type(RoceV2));
    let connect = || try_pair((&near.worker, &options), (&far.worker, &ConnectOptions::new()));
    let (mut stale, _peer) = connect().unwrap();
    near.card.set_gid(11, None);
    await_address_change(&near.worker);
    assert!(matches!(connect(), Err(ConnectError::SetUp(Error::Route(RouteError::NoGid { .. })))));
    near.card.set_gid(2, Some((gid("192.0.2.1"), RoceV2)));
    await_address_change(&near.worker);
    wait(&near.worker, || stale.status().err());
    let (mut client, mut served) = connect().unwrap();
    assert_works(&mut client, &mut served);
}

#[test]
fn unlike_cards_agree_on_the_mtu_read_depth_and_their_own_inline_sizes() {
    let sim = Simulator::stepped(1);
    let modest = CardOptions::new().mtu(Mtu::Bytes1024).read_depth(4).max_inline(0);
    let (large, small) = (Host::new(&sim), Host::with(&sim, &modest));
    for (near, far) in [(&large, &small), (&small, &large)] {
        let (mut client, mut served) = pair(near, far);
        let limits = [client.limits(), served.limits()];
        assert_eq!(limits.map(|it| (it.mtu, it.read_depth)), [(Some(Mtu::Bytes1024), 4); 2]);
        assert_eq!(limits[0].max_inline + limits[1].max_inline, 220);
        assert_works(&mut client, &mut served);
        client.close(PATIENCE).unwrap();
    }
}

#[test]
fn infiniband_connects_by_lid_and_not_to_ethernet() {
    let sim = Simulator::stepped(1);
    let infiniband = CardOptions::new().link_layer(LinkLayer::InfiniBand);
    let (near, far) = (Host::with(&sim, &infiniband), Host::with(&sim, &infiniband));
    let (mut client, mut served) = pair(&near, &far);
    assert_ne!(client.peer().address().lid(), 0);
    assert_works(&mut client, &mut served);

    let (ethernet, options) = (Host::new(&sim), ConnectOptions::new());
    let error = try_pair((&near.worker, &options), (&ethernet.worker, &options)).unwrap_err();
    assert!(error.to_string().contains("cannot be reached from"), "{error}");
}

#[test]
fn a_port_that_is_down_or_absent_is_named() {
    let (_sim, near, _far) = stepped();
    let source = |route: RouteOptions| route.source(near.worker.device()).unwrap_err().to_string();
    assert_eq!(source(RouteOptions::new().port(2)), "port is 2, but must be from 1 to 1");
    near.card.set_port_active(false);
    assert!(source(RouteOptions::new()).contains("(port 1 is Down)"));
}

mod rxe {
    use super::*;
    use bluebell::{Device, DeviceOptions, GidEntry};
    use std::process::Command;

    fn shell(script: &str) {
        assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success(), "{script}");
    }

    /// A Soft-RoCE device of the test's own, on a cable that leads nowhere.
    struct Spare;

    impl Drop for Spare {
        fn drop(&mut self) {
            shell("rdma link delete spare; ip link delete spare0");
        }
    }

    /// Makes it, after these `ip` commands on its interface. One process runs them all, since each
    /// is slow to start in a guest.
    fn spare(commands: &str) -> Spare {
        shell(&format!(
            "echo 'link add spare0 type veth peer name spare1
                   link set spare0 up
                   link set spare1 up
                   {commands}' | ip -batch -
             rdma link add spare type rxe netdev spare0"
        ));
        Spare
    }

    /// The slots of the spare device's table, once it has this address. The kernel adds it later.
    fn table_with(address: &str) -> Vec<GidEntry> {
        let device = Device::options().name("spare").open().unwrap();
        let has_it = |table: &Vec<GidEntry>| table.iter().any(|entry| entry.gid == gid(address));
        wait(&device.worker().unwrap(), || device.gids(1).ok().filter(has_it))
    }

    #[test]
    #[ignore = "needs the rxe rig"]
    fn a_device_is_found_by_the_kernels_addresses_interfaces_and_routes() {
        let _spare = spare("");
        let chosen = |options: DeviceOptions| {
            let device = options.open().unwrap();
            let source = RouteOptions::new().source(&device).unwrap();
            (device.info().name.clone(), source.gid.gid)
        };
        assert_eq!(chosen(Device::options()).0, "rxe0");
        shell("ip address add 192.0.2.1/24 dev spare0; ip address add 198.51.100.1/24 dev spare0");
        table_with("198.51.100.1");
        for (options, address) in [
            (Device::options().interface("spare0"), "192.0.2.1"),
            (Device::options().address([198, 51, 100, 1]), "198.51.100.1"),
            (Device::options().peer([198, 51, 100, 9]), "198.51.100.1"),
        ] {
            assert_eq!(chosen(options), ("spare".into(), gid(address)));
        }
        let first = Device::options().name("rxe0").open().unwrap();
        let error = RouteOptions::new().gid(gid("192.0.2.1")).source(&first).unwrap_err();
        assert!(error.to_string().contains("Or open spare"), "{error}");
    }

    #[test]
    #[ignore = "needs the rxe rig"]
    fn another_namespaces_gid_comes_after_ours() {
        let _spare = spare("address add 192.0.2.1/24 dev spare0");
        let ours = table_with("192.0.2.1");
        assert!(ours.iter().all(|entry| !entry.foreign), "{ours:?}");
        // From a namespace of its own, a thread sees the same table and none of its interfaces.
        let theirs = std::thread::spawn(|| {
            #[allow(unsafe_code)]
            // SAFETY: the call takes no pointer, and changes only this thread's namespace.
            let result = unsafe { libc::unshare(libc::CLONE_NEWNET) };
            assert_eq!(result, 0);
            table_with("192.0.2.1")
        });
        let theirs = theirs.join().unwrap();
        assert!(theirs.iter().all(|entry| entry.foreign), "{theirs:?}");
    }

    #[test]
    #[ignore = "needs the rxe rig"]
    #[allow(unsafe_code)]
    fn on_roce_the_hop_limit_is_the_ip_routes() {
        use bluebell_sys::{IBV_QP_AV, ibv_qp_attr, ibv_qp_init_attr};
        use std::ffi::{c_int, c_void};
        type Query = unsafe extern "C" fn(
            *mut c_void,
            *mut ibv_qp_attr,
            c_int,
            *mut ibv_qp_init_attr,
        ) -> c_int;

        let _spare = spare(
            "address add 192.0.2.1/24 dev spare0
             neighbour add 192.0.2.2 lladdr 02:00:00:00:00:02 dev spare0
             route add 192.0.2.2 dev spare0 hoplimit 33",
        );
        table_with("192.0.2.1");
        let worker = Device::options().name("spare").open().unwrap().worker().unwrap();
        let options = QueueOptions::new().route(RouteOptions::new().hop_limit(9));
        let mut queue = worker.queue_pair(&worker.device().domain().unwrap(), &options).unwrap();
        queue.connect(&queue.address().with_gid(gid("192.0.2.2"), RoceV2)).unwrap();
        let mut attr = ibv_qp_attr::default();
        // SAFETY: that is the signature of `ibv_query_qp`, which only reads the live queue pair.
        let result = unsafe {
            let library = libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_NOW);
            let query: Query = std::mem::transmute(libc::dlsym(library, c"ibv_query_qp".as_ptr()));
            query(queue.raw(), &mut attr, IBV_QP_AV, &mut Default::default())
        };
        assert_eq!((result, attr.ah_attr.grh.hop_limit), (0, 33));
    }

    #[test]
    #[ignore = "needs the rxe rig"]
    fn the_kernels_table_is_searched_past_holes_and_again_after_an_address_moves() {
        let _spare = spare("");
        let device = Device::options().name("spare").open().unwrap();
        let worker = device.worker().unwrap();
        let index_of = |address| {
            let entries = device.gids(1).unwrap();
            entries.iter().find(|entry| entry.gid == gid(address)).map(|entry| entry.index)
        };
        let change = |verb: &str, address: &'static str| {
            shell(&format!("ip address {verb} {address}/32 dev spare0"));
            wait(&worker, || (index_of(address).is_some() == (verb == "add")).then_some(()));
            await_address_change(&worker);
        };
        let connects_from = |address| {
            let options = routed(RouteOptions::new());
            let (mut client, mut served) =
                try_pair((&worker, &options), (&worker, &options)).unwrap();
            assert_eq!(client.address().gid(), gid(address));
            assert_works(&mut client, &mut served);
        };

        let fillers = ["169.254.0.1", "169.254.0.2", "169.254.0.3"];
        fillers.iter().for_each(|filler| change("add", filler));
        change("add", "192.0.2.1");
        fillers[1..].iter().for_each(|filler| change("delete", filler));
        let first = index_of("192.0.2.1").unwrap();
        assert!(first >= 4);
        connects_from("192.0.2.1");

        change("delete", "192.0.2.1");
        let error = RouteOptions::new().gid(gid("192.0.2.1")).source(&device).unwrap_err();
        assert!(error.to_string().contains("169.254.0.1 (RoCE v2, port 1, index"), "{error}");
        change("add", "192.0.2.1");
        assert_ne!(index_of("192.0.2.1"), Some(first));
        connects_from("192.0.2.1");

        shell("ip link set spare0 down");
        wait(&worker, || worker.poll().filter(|&event| event == Event::PortDown { port: 1 }));
    }
}

#[test]
fn an_address_states_the_read_depth_that_a_card_would_keep() {
    let (_sim, near, _far) = stepped();
    let domain = near.worker.device().domain().unwrap();
    for (asked, kept) in [(1, 1), (3, 2), (12, 8), (255, 16)] {
        let options = QueueOptions::new().route(RouteOptions::new().max_read_depth(asked));
        assert_eq!(near.worker.queue_pair(&domain, &options).unwrap().address().read_depth(), kept);
    }
}
