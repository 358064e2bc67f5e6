//! Joining and leaving a shared network. These need nothing from rdma-core.

use std::fs;
use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::process::Command;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use crate::running::{Network, Running};
use crate::{UNTIDY, refusal, succeeds};

fn socket_address(network: &Network) -> SocketAddr {
    let user = fs::metadata("/proc/self").unwrap().uid();
    SocketAddr::from_abstract_name(format!("bluebell-sim/{user}/{}", network.0)).unwrap()
}

/// The id of the process that runs a network, which this test's own commands have started.
fn server(network: &Network) -> Option<String> {
    let arguments = format!("\0--serve\0--network={}\0", network.0);
    let serves = |id: &String| {
        fs::read(format!("/proc/{id}/cmdline")).is_ok_and(|it| it.ends_with(arguments.as_bytes()))
    };
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).find(serves)
}

fn hosts(network: &Network) -> Vec<String> {
    network.list().lines().map(|line| line.split('/').next().unwrap().into()).collect()
}

#[track_caller]
fn await_the_end(network: &Network) {
    let started = Instant::now();
    while server(network).is_some() || UnixStream::connect_addr(&socket_address(network)).is_ok() {
        assert!(started.elapsed() < Duration::from_secs(60), "the network outlived its members");
        sleep(Duration::from_millis(10));
    }
    assert!(refusal(&mut network.control(&["--list"])).contains("no command of this user"));
}

#[test]
fn a_network_outlives_its_first_member_and_goes_with_its_last() {
    for last_is_killed in [false, true] {
        let (network, other) = (Network::new(), Network::new());
        let (first, _stranger) = (network.join(&[]), other.join(&[]));
        let last = network.join(&["--name", "last"]);
        assert_eq!(hosts(&network), ["host1", "last"]);
        assert!(server(&network).is_some());
        drop(first);
        assert_eq!(
            network.list(),
            "last/mlx5_0/1 active network=default infiniband lid=2 gids=fe80::200:ff:febb:2\n"
        );
        if last_is_killed {
            drop(last)
        } else {
            assert!(last.finish().success())
        }
        await_the_end(&network);
    }
}

#[test]
fn commands_that_start_and_end_together_all_find_a_network() {
    let network = Network::new();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..10).for_each(|_| drop(succeeds(network.sim(&[]).arg("true")))));
        }
    });
    let joined = thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| network.join(&[]))).map(|it| it.join().unwrap())
    });
    assert_eq!(hosts(&network), ["host1", "host2", "host3", "host4"]);
    drop(joined);
    await_the_end(&network);
}

#[test]
fn a_host_that_cannot_join_is_told_why_and_a_dead_ones_place_is_free() {
    let network = Network::new();
    let (_keeper, first) = (network.join(&[]), network.join(&["--host", UNTIDY]));
    for (flags, cause) in [
        (&["--name", "untidy"][..], "already has a host named \"untidy\""),
        (&["--host", UNTIDY, "--name", "twin"], "mlx5_9 port 1 has the address 198.51.100.1"),
        (&["--chaos"], "--chaos applies to a whole network"),
        (&["--sabotage", "drop"], "--sabotage applies"),
        (&["--name", "a/b"], "cannot be a name"),
    ] {
        let error = refusal(network.sim(flags).args(["echo", "ran"]));
        assert!(error.contains(cause), "{error}");
    }
    drop(first);
    succeeds(network.sim(&["--host", UNTIDY]).arg("true"));
}

#[test]
fn a_change_that_names_nothing_changes_nothing() {
    let network = Network::new();
    let _host = network.join(&[]);
    for (change, cause) in [
        ("host1/mlx5_0/2=down", "no \"host1/mlx5_0/2\"; its ports are host1/mlx5_0/1"),
        ("host2=down", "no \"host2\""),
        ("host1=off", "not one of down, init"),
        ("host1/mlx5_0/1=removed", "whole device"),
        ("host1", "expected HOST"),
    ] {
        let error = refusal(&mut network.control(&["--set", "host1=cut", "--set", change]));
        assert!(error.contains(cause), "{error}");
    }
    assert!(network.list().contains(" active "));
}

#[test]
fn the_network_holds_none_of_its_first_members_descriptors() {
    let network = Network::new();
    let mut shell = Command::new("sh");
    let script = r#"exec "$0" sim --network "$1" -- sh -c 'echo; exec cat' 7>&1 2>&1"#;
    let mut first = Running::start(shell.args(["-c", script, crate::TOOL, &network.0]));
    first.line();
    let _second = network.join(&[]);
    let pipe = fs::read_link(format!("/proc/{}/fd/7", first.child.id())).unwrap();
    assert!(first.finish().success());
    let held = fs::read_dir(format!("/proc/{}/fd", server(&network).unwrap())).unwrap().flatten();
    assert!(held.flat_map(|entry| fs::read_link(entry.path())).all(|file| file != pipe));
}

#[test]
fn if_the_networks_process_is_killed_its_members_end() {
    let network = Network::new();
    let mut member = Running::start(network.sim(&[]).args(["sh", "-c", "echo; exec sleep 600"]));
    member.line();
    succeeds(Command::new("sh").args(["-c", "kill -KILL $0", &server(&network).unwrap()]));
    assert_eq!(member.finish().code(), Some(2));
    succeeds(network.sim(&[]).arg("true"));
}

#[test]
fn another_user_is_hung_up_on() {
    const NOBODY: u32 = 65534;
    if !rustix::process::geteuid().is_root() {
        return writeln!(std::io::stderr(), "not run: only root can be two users").unwrap();
    }
    let network = Network::new();
    let _host = network.join(&[]);
    let address = socket_address(&network);
    let is_served = |user: u32| {
        let greet = || {
            // Linux keeps credentials for each thread.
            rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(user)).unwrap();
            let mut socket = UnixStream::connect_addr(&address).unwrap();
            // A greeting from a version with no name, which the network's own user is told about.
            let _ = socket.write_all(&[2, 0, 0, 0, 0, 0]);
            socket.read(&mut [0]).is_ok_and(|len| len > 0)
        };
        thread::scope(|scope| scope.spawn(greet).join().unwrap())
    };
    assert_eq!([0, NOBODY].map(is_served), [true, false]);
}
