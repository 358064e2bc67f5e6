//! What the real libibverbs finds on a described host.

use std::path::PathBuf;
use std::sync::LazyLock;

use super::{PORTABLE, build, check_transcript};
use crate::running::{Network, Running};
use crate::{UNTIDY, file, sim, succeeds, text};

static HOSTS: LazyLock<PathBuf> = LazyLock::new(|| build("hosts", &[]));

#[test]
#[ignore = "needs rdma-core and a C compiler"]
fn devices_ports_tables_and_interfaces_are_as_described() {
    let (flags, expected) = (["--host", UNTIDY], include_str!("untidy-host.txt"));
    for mut sim in [sim(&flags), Network::new().sim(&flags)] {
        let found = text(&succeeds(sim.arg(&*HOSTS).args(["devices", "interfaces"])).stdout);
        assert!(found == expected, "{found}");
    }
}

#[test]
#[ignore = "needs rdma-core and a C compiler"]
fn on_an_old_kernel_a_foreign_gid_fails_its_whole_table() {
    let mut sim = sim(&["--host", UNTIDY, "--legacy-abi"]);
    let found = text(&succeeds(sim.arg(&*HOSTS).arg("devices")).stdout);
    for line in [
        "mlx5_9: guid 020000fffebb0002, transport 0, rc 1, gids -1",
        "gid 21: ::ffff:198.51.100.1, type 2, on net1, usable",
        "gid 0: unreadable",
    ] {
        assert!(found.contains(line), "{found}");
    }
}

#[test]
#[ignore = "needs rdma-core and a C compiler"]
fn a_device_can_be_listed_and_refuse_to_open() {
    let host = file("[[device]]\nname = 'd'\nnode = 'denied'\nport = [{ link = 'ethernet' }]");
    succeeds(sim(&["--host", host.to_str().unwrap()]).arg(&*HOSTS).arg("denied"));
}

#[test]
#[ignore = "needs rdma-core and a C compiler"]
fn every_byte_and_status_on_a_shared_network() {
    let network = Network::new();
    let _first = network.join(&[]);
    check_transcript(network.sim(&[]).arg(&*PORTABLE));
}

#[test]
#[ignore = "needs rdma-core and a C compiler"]
fn ports_links_and_devices_fail_under_a_running_program() {
    let host = file(
        "device = [{ name = 'a', port = [{ link = 'infiniband' }] },
                               { name = 'b', port = [{ link = 'infiniband' }] }]",
    );
    let network = Network::new();
    let mut sim = network.sim(&["--host", host.to_str().unwrap()]);
    let mut program = Running::start(sim.arg(&*HOSTS).arg("watch"));
    assert_eq!(program.line(), "ready");
    for (change, seen) in [
        ("host1/a/1=down", "port error; 1: DOWN, transport retry counter exceeded"),
        ("host1=active", "port active; 4: ACTIVE, success"),
        ("host1/b=cut", "4: ACTIVE, transport retry counter exceeded"),
        ("host1/b=mended", "4: ACTIVE, success"),
        ("host1/a=removed", "local catastrophic error; 1 devices"),
    ] {
        succeeds(&mut network.control(&["--set", change]));
        program.say("");
        assert_eq!(program.line(), seen, "{change}");
    }
    assert!(program.finish().success());
}
