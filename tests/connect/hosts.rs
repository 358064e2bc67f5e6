//! Choosing a device, a port, an address and a partition, on described hosts.

#[path = "../common/hosts.rs"]
mod described;

use crate::support::{PATIENCE, assert_works, try_pair};
use bluebell::connect::{ConnectError, ConnectOptions, Connection, Offer, Request};
use bluebell::route::{Address, RouteError, RouteOptions};
use bluebell::sim::{Host, Simulator};
use bluebell::{Device, DeviceOptions, Error, PortState, QueueOptions};

fn add(sim: &Simulator, description: &str) -> Host {
    sim.add_host(&description.parse().unwrap()).unwrap()
}

fn twins(file: &str) -> [Host; 2] {
    let sim = Simulator::stepped(1);
    [11, 12].map(|number| add(&sim, &described::text(file, number)))
}

/// Two hosts with one InfiniBand port each, which has these keys in its description.
fn infiniband(ports: [&str; 2]) -> [Device; 2] {
    let sim = Simulator::stepped(1);
    ports.map(|keys| {
        let text = format!("[[device]]\nname = 'ib'\n[[device.port]]\nlink = 'infiniband'\n{keys}");
        add(&sim, &text).open(&Device::options()).unwrap()
    })
}

/// Connects the first device to the second, passes a message each way, and gives both addresses.
fn connect(devices: &[Device; 2], routes: [RouteOptions; 2]) -> Result<Vec<Address>, ConnectError> {
    let [near, far] = devices.each_ref().map(|device| device.worker().unwrap());
    let [ours, theirs] = routes.map(|route| {
        ConnectOptions::new().timeout(PATIENCE).queue(QueueOptions::new().route(route))
    });
    let (mut client, mut served) = try_pair((&near, &ours), (&far, &theirs))?;
    assert_works(&mut client, &mut served);
    Ok(vec![client.address(), served.address()])
}

fn plainly(devices: &[Device; 2]) -> Result<Vec<Address>, ConnectError> {
    connect(devices, Default::default())
}

#[test]
fn pods_clouds_containers_and_partitions_connect_with_no_options() {
    for case in described::CASES {
        let devices = twins(case.file).map(|host| host.open(&Device::options()).unwrap());
        devices.iter().for_each(|device| case.assert_chosen(device));
        plainly(&devices).unwrap();
    }
}

#[test]
fn devices_rank_by_namespace_then_reach_then_membership_then_link() {
    let sim = Simulator::stepped(1);
    let mut ports = vec![
        (
            "foreign",
            "link = 'ethernet', gids = [{ index = 0, address = '10.1.0.1', foreign = true }]",
        ),
        ("link_local", "link = 'ethernet', gids = [{ index = 0, address = 'fe80::77' }]"),
        ("limited", "link = 'infiniband', pkeys = [0x7fff]"),
        ("v1", "link = 'ethernet', gids = [{ index = 0, address = '10.1.0.2', type = 'roce-v1' }]"),
        ("roce", "link = 'ethernet'"),
        ("infiniband", "link = 'infiniband'"),
    ];
    while let Some(&(best, _)) = ports.last() {
        let network = ports.len();
        let device = |(name, keys): &(&str, &str)| {
            format!("[[device]]\nname = '{name}'\nport = [{{ network = '{network}', {keys} }}]\n")
        };
        let host = add(&sim, &ports.iter().map(device).collect::<String>());
        assert_eq!(host.open(&Device::options()).unwrap().info().name, best);
        ports.pop();
    }
}

#[test]
fn with_no_usable_device_each_is_listed_with_its_reason() {
    let host = add(&Simulator::stepped(1), &described::text("unusable", 11));
    described::assert_each_reason_is_given(&host.open(&Device::options()).unwrap_err());
    assert!(host.cards().iter().all(|card| card.objects() == Default::default()));
}

#[test]
fn a_named_or_lone_device_opens_while_its_port_is_down() {
    let [lone, _] = twins("partitioned");
    lone.cards()[0].set_port_active(false);
    let error = RouteOptions::new().source(&lone.open(&Device::options()).unwrap()).unwrap_err();
    assert!(matches!(error, Error::Route(RouteError::NoActivePort { .. })), "{error}");

    let [dual, _] = twins("dual-rail");
    dual.cards()[0].set_port_state(1, PortState::Down).unwrap();
    assert_eq!(dual.open(&Device::options()).unwrap().info().name, "mlx5_1");
    let named = dual.open(&Device::options().name("mlx5_0")).unwrap();
    let error = RouteOptions::new().source(&named).unwrap_err().to_string();
    assert!(error.contains("port 1 is Down") && error.contains("Or open mlx5_1"), "{error}");
}

#[test]
fn dual_rail_hosts_meet_on_the_rail_that_an_address_an_interface_or_a_peer_names() {
    let [near, far] = twins("dual-rail");
    for rail in [1, 2] {
        let ways = |own, other| -> [DeviceOptions; 3] {
            [
                Device::options().address([10, rail, 0, own]),
                Device::options().interface(format!("rail{rail}")),
                Device::options().peer([10, rail, 0, other]),
            ]
        };
        for (ours, theirs) in ways(11, 12).iter().zip(ways(12, 11).iter().cycle().skip(1)) {
            let addresses =
                plainly(&[near.open(ours).unwrap(), far.open(theirs).unwrap()]).unwrap();
            let expected = [11, 12].map(|number| format!("10.{rail}.0.{number}"));
            assert_eq!([0, 1].map(|end| addresses[end].gid().to_string()), expected);
        }
    }
}

#[test]
fn a_device_sends_from_the_address_or_interface_that_it_was_opened_by() {
    let host = add(
        &Simulator::stepped(1),
        "interface = [
             { name = 'eth1', addresses = ['10.1.0.1/24', '10.1.0.2/24'] },
             { name = 'eth1.7', addresses = ['10.7.0.1/24'] },
         ]
         [[device]]
         name = 'mlx5_0'
         port = [{ link = 'ethernet', interface = 'eth1', gids = [
             { index = 1, address = '10.1.0.1' },
             { index = 3, address = '10.1.0.2' },
             { index = 4, address = '10.7.0.9', foreign = true, ifindex = 3 },
             { index = 5, address = '10.7.0.1', interface = 'eth1.7' },
         ] }]",
    );
    let slot = |options: DeviceOptions, route: RouteOptions| {
        route.source(&host.open(&options).unwrap()).unwrap().gid.index
    };
    let plain = RouteOptions::new;
    assert_eq!(slot(Device::options().address([10, 1, 0, 2]), plain()), 3);
    assert_eq!(slot(Device::options().interface("eth1.7"), plain()), 5);
    assert_eq!(slot(Device::options().peer([10, 7, 0, 200]), plain()), 5);
    assert_eq!(slot(Device::options().peer([127, 0, 0, 1]), plain()), 1);
    assert_eq!(slot(Device::options().interface("eth1.7"), plain().gid_index(3)), 3);
}

#[test]
fn an_ipoib_address_stands_for_its_port_and_partition() {
    let [host, _] = twins("cloud");
    for options in [Device::options().address([172, 16, 0, 11]), Device::options().interface("ib0")]
    {
        described::CASES[1].assert_chosen(&host.open(&options).unwrap());
    }
    let front_end = host.open(&Device::options().peer([10, 0, 0, 12])).unwrap();
    assert_eq!(front_end.info().name, "mlx5_an0");
}

#[test]
fn what_no_device_has_is_named_for_each() {
    let [host, _] = twins("dual-rail");
    for (options, words) in [
        (
            Device::options().address([10, 3, 0, 11]),
            "the address 10.3.0.11, nor does any interface",
        ),
        (Device::options().interface("eth0"), "the interface \"eth0\""),
        (Device::options().peer([10, 0, 0, 12]), "10.0.0.11, which routes to 10.0.0.12"),
        (Device::options().peer([10, 9, 0, 12]), "a route to 10.9.0.12"),
        (Device::options().interface("rail1").address([10, 2, 0, 11]), "10.2.0.11 on \"rail1\""),
    ] {
        let error = host.open(&options).unwrap_err().to_string();
        assert_eq!(error.matches(words).count(), 2, "{error}");
    }
}

#[test]
fn errors_name_the_device_that_would_have_worked() {
    let [near, far] = twins("dual-rail");
    let open = |host: &Host, name| host.open(&Device::options().name(name)).unwrap();
    let second = std::net::IpAddr::from([10, 2, 0, 11]);
    let no_gid = RouteOptions::new().gid(second).source(&open(&near, "mlx5_0")).unwrap_err();
    let crossed = plainly(&[open(&near, "mlx5_1"), open(&far, "mlx5_0")]).unwrap_err();
    for error in [no_gid.to_string(), crossed.to_string()] {
        assert!(error.contains("Or open mlx5_1"), "{error}");
    }

    let [near, far] = twins("cloud");
    let error = plainly(&[open(&near, "mlx5_ib0"), open(&far, "mlx5_an0")]).unwrap_err();
    assert!(error.to_string().contains("Or open mlx5_ib0"), "{error}");
}

#[test]
fn errors_do_not_recommend_a_device_that_refuses_rc() {
    let host = add(&Simulator::stepped(1), &described::text("unusable", 11));
    let device = host.open(&Device::options().name("mlx5_1")).unwrap();
    let error = RouteOptions::new().source(&device).unwrap_err().to_string();
    assert!(error.contains("has no GID") && !error.contains("Or open"), "{error}");
    assert!(host.card("mlx5_3").unwrap().objects() == Default::default());
}

#[test]
fn lost_packets_are_blamed_on_the_device_only_if_the_route_leads_through_another() {
    let sim = Simulator::stepped(1);
    // With both rails on one network, the kernel finds the peer from either.
    let joined =
        |number| described::text("dual-rail", number).replace("k = \"rail2", "k = \"rail1");
    let [near, far] = [11, 12].map(|number| add(&sim, &joined(number)));
    let worker = |host: &Host, name| host.open(&Device::options().name(name)).unwrap().worker();
    let options = ConnectOptions::new().timeout(PATIENCE);
    for (name, is_blamed) in [("mlx5_0", false), ("mlx5_1", true)] {
        let (ours, theirs) = (worker(&near, "mlx5_0").unwrap(), worker(&far, name).unwrap());
        let offer = Offer::<Connection>::new(&ours, &options, &()).unwrap();
        let request = Request::parse(offer.blob(), &options).unwrap();
        let (_responder, reply) = request.accept::<Connection>(&theirs, &());
        near.cards()[0].set_link_cut(1, true).unwrap();
        let error = offer.finish(&reply).unwrap().wait().unwrap_err();
        near.cards()[0].set_link_cut(1, false).unwrap();
        assert_eq!(error.to_string().contains("Or open mlx5_1"), is_blamed, "{error}");
        assert_eq!(matches!(error, ConnectError::Path(_)), !is_blamed, "{error}");
    }
}

#[test]
fn the_ends_settle_on_a_partition_that_both_are_in() {
    for tables in [
        ["0x7fff, 0x8005, 0x8006", "0x7fff, 0x8006, 0x8005"],
        ["0x7fff, 0x8005, 0x8006", "0x7fff, 0x8006"],
        ["0x7fff, 0x0005", "0x7fff, 0x8005"],
        ["0x7fff, 0x8005", "0xffff"],
        ["0x7fff, 0x8005", "0xffff, 0x8006"],
    ] {
        let [one, other] = tables.map(|table| format!("pkeys = [{table}]"));
        for ports in [[&*one, &*other], [&*other, &*one]] {
            plainly(&infiniband(ports)).unwrap_or_else(|error| panic!("{ports:?}: {error}"));
        }
    }
}

#[test]
fn a_partition_is_chosen_by_value_and_a_missing_one_is_named() {
    let devices = infiniband(["pkeys = [0x7fff, 0x8005, 0x8006]", "pkeys = [0x8007, 0x0006]"]);
    let (plain, pkey) = (RouteOptions::new, |pkey| RouteOptions::new().pkey(pkey));
    assert_eq!(pkey(0x0006).source(&devices[0]).unwrap().pkey, 0x8006);
    connect(&devices, [pkey(0x8006), plain()]).unwrap();
    connect(&devices, [plain(), pkey(0x8006)]).unwrap();
    for (routes, words) in [
        ([pkey(9), plain()], "not in partition 0x0009; its P_Keys are 0x7fff, 0x8005, 0x8006"),
        ([plain(), plain()], "not in partition 0x0007"),
        ([pkey(5), pkey(6)], "not in partition 0x0006"),
        ([pkey(0x8000), plain()], "pkey names no partition"),
    ] {
        let error = connect(&devices, routes).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn one_ends_need_for_a_global_header_reaches_the_other() {
    let needs = "global_header = true";
    let stated = |ends: Vec<Address>| [ends[0].global_header(), ends[1].global_header()];
    for (ports, expected) in [([needs, ""], [true, false]), (["", needs], [false, true])] {
        assert_eq!(stated(plainly(&infiniband(ports)).unwrap()), expected);
    }
    let devices = infiniband(["", ""]);
    let forced = connect(&devices, [RouteOptions::new().global_header(true), RouteOptions::new()]);
    assert_eq!(stated(forced.unwrap()), [true, false]);
}

#[test]
fn a_peer_in_another_infiniband_subnet_is_refused_by_name() {
    let devices = infiniband(["", "gids = [{ index = 0, address = 'fec0:0:0:1::2' }]"]);
    let error = plainly(&devices).unwrap_err().to_string();
    assert!(error.contains("another InfiniBand subnet"), "{error}");
}
