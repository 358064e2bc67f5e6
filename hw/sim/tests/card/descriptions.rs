//! Reading and writing the description of a host.

use std::net::{IpAddr, Ipv6Addr};

use bluebell_sim::description::{Hardware, Host};
use bluebell_sim::*;

const FULL: &str = r#"
name = "alpha"
interface = [
  { name = "eth0", addresses = ["192.0.2.1/24"], routes = ["0.0.0.0/0"] },
  { name = "eth1", index = 2, addresses = ["198.51.100.1/25", "2001:db8::1/64"] },
]
[[device]]
name = "a\"b"
guid = "0000:0000:0000:00ff"
vendor_id = 0x1d0f
part_id = 7
transport = "other"
rc = true
node = "denied"
virtual_function = true
[[device.port]]
link = "infiniband"
state = "armed"
network = "storage"
mtu = 2048
lid = 2
sm_lid = 9
global_header = true
pkeys = [0x7fff, "0x8002"]
[[device.port]]
link = "ethernet"
interface = "eth1"
[[device.port]]
link = "ethernet"
gids = [
  { index = 9, address = "10.0.0.1", type = "roce-v1", foreign = true, interface = "x", ifindex = 2 },
  { index = 1, unreadable = true },
]
"#;

fn build(text: &str, present: &[CardConfig]) -> Result<Hardware, String> {
    text.parse::<Host>().unwrap().build(present, &|_| None).map_err(|clash| clash.to_string())
}

#[test]
fn what_is_written_reads_back_the_same() {
    for host in [FULL.parse().unwrap(), Host::default(), Host::with_one_port(LinkLayer::Ethernet)] {
        assert_eq!(host.to_string().parse(), Ok(host));
    }
    assert!(FULL.parse::<Host>().unwrap().to_string().contains("0x8002"));
}

#[test]
fn a_mistake_is_given_with_its_line_and_its_cause() {
    // What to replace in the full description, with what, and part of the cause.
    let cases = [
        ("name = \"alpha\"", "name = alpha", "quoted"),
        ("\"alpha\"", "\"../up\"", "cannot be a name"),
        ("192.0.2.1/24", "192.0.2.1", "prefix length"),
        ("0.0.0.0/0", "0.0.0.0/33", "prefix length"),
        ("name = \"eth1\"", "name = \"eth0\"", "already an interface"),
        ("name = \"eth1\"", "name = \"sixteen_of_these\"", "1 to 15"),
        ("index = 2,", "index = 1,", "has index 1"),
        ("0000:00ff", "00ff", "not a GUID"),
        ("part_id", "part", "unknown field `part`"),
        ("part_id", "\"\\u001b[2J\"", "unknown field `\u{fffd}[2J`"),
        ("\"denied\"", "\"closed\"", "expected one of `present`"),
        ("2048", "1500", "256, 512"),
        ("lid = 2", "lid = 0xc000", "multicast"),
        ("lid = 2", "lid = 70000", "u16"),
        ("0x7fff", "0x10000", "0 to 0xffff"),
        ("[0x7fff, \"0x8002\"]", "[]", "1 to 256"),
        ("interface = \"eth1\"", "interface = \"eth2\"", "no [[interface]] is named \"eth2\""),
        ("interface = \"eth1\"", "lid = 4", "only an InfiniBand port"),
        ("interface = \"eth1\"", "pkeys = [1]", "only the P_Key 0xffff"),
        ("[[device.port]]\nlink = \"infiniband\"", "[[device.port]]", "missing field `link`"),
        ("10.0.0.1", "10.0.0", "IP address"),
        ("roce-v1", "infiniband", "with this `link`"),
        ("foreign = true, interface = \"x\", ", "", "only a foreign GID"),
        ("index = 1,", "index = 9,", "slot 9 is already filled"),
        ("index = 1,", "index = 256,", "u8"),
        (", unreadable = true", "", "needs an `address`"),
        ("[[device]]", "[[device]]\nname = \"x\"\n[[device]]", "has no port"),
    ];
    for (old, new, cause) in cases {
        let line = FULL[..FULL.find(old).unwrap()].matches('\n').count() + 1;
        let error = FULL.replacen(old, new, 1).parse::<Host>().unwrap_err();
        assert!(error.line() == line && error.to_string().contains(cause), "{new}: {error}");
    }
}

#[test]
fn a_description_past_the_limits_is_refused() {
    let device =
        |number| format!("[[device]]\nname = 'd{number}'\nport = [{{ link = 'ethernet' }}]\n");
    let devices = |count| (0..count).map(device).collect::<String>().parse::<Host>();
    assert_eq!(devices(256).unwrap().build(&[], &|_| None).unwrap().cards.len(), 256);
    assert_eq!(devices(257).unwrap_err().line(), 3 * 256 + 1);
    assert!("#".repeat(5 << 20).parse::<Host>().unwrap_err().to_string().contains("4 MiB"));
}

#[test]
fn a_roce_table_is_made_from_the_interfaces_addresses_as_linux_makes_it() {
    let Hardware { cards, interfaces } = build(FULL, &[]).unwrap();
    let entries = cards[0].ports[1].gids.iter().flatten();
    let found = entries.map(|entry| {
        assert_eq!(entry.interface, Some(("eth1".into(), 2)));
        let address = Ipv6Addr::from(entry.gid.address).to_canonical();
        assert_eq!(interfaces.with_address(address).unwrap().name, "eth1");
        (address.to_string(), entry.gid.kind)
    });
    let expected = ["fe80::200:ff:febb:3", "198.51.100.1", "2001:db8::1"]
        .map(|address| [GidKind::RoceV1, GidKind::RoceV2].map(|kind| (address.to_owned(), kind)));
    assert_eq!(found.collect::<Vec<_>>(), expected.concat());
}

#[test]
fn a_route_is_by_the_longest_prefix() {
    let interfaces = build(FULL, &[]).unwrap().interfaces;
    let route = |peer: &str| {
        let (interface, source) = interfaces.route(peer.parse::<IpAddr>().unwrap())?;
        Some(format!("{} {source}", interface.index))
    };
    assert_eq!(route("198.51.100.127").unwrap(), "2 198.51.100.1");
    assert_eq!(route("198.51.100.128").unwrap(), "3 192.0.2.1");
    assert_eq!(route("2001:db8::2").unwrap(), "2 2001:db8::1");
    assert_eq!(route("2001:db8:1::2"), None);
}

#[test]
fn addresses_that_are_left_out_are_unique_and_those_given_twice_clash() {
    let host = |port: &str| format!("[[device]]\nname = 'd'\nport = [{{ {port} }}]");
    let first = build(&host("link = 'infiniband', lid = 2"), &[]).unwrap().cards;
    let second = build(&host("link = 'infiniband'"), &first).unwrap().cards;
    assert_eq!(second[0].ports[0].lid, 3);
    assert_ne!(first[0].guid, second[0].guid);

    let clash = build(&host("link = 'infiniband', lid = 2"), &first).unwrap_err();
    assert_eq!(clash, "d port 1 has LID 2, which another host has on the network \"default\"");
    build(&host("link = 'infiniband', lid = 2, network = 'other'"), &first).unwrap();

    let roce = host("link = 'ethernet', gids = [{ index = 0, address = '192.0.2.1' }]");
    assert!(build(&roce, &build(&roce, &[]).unwrap().cards).unwrap_err().contains("192.0.2.1"));
}
