//! Host files, and the sockets of a described host. These need nothing from rdma-core.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};

use crate::running::{playing, role};
use crate::{UNTIDY, file, refusal, sim, succeeds, text};

#[test]
fn a_wrong_file_is_refused_with_its_line_and_its_cause() {
    let wrong = file("[[device]]\nname = 'mlx5_0'\n[[device.port]]\nlink = 'ethernet'\nmtu = 9000");
    let wrong = wrong.to_str().unwrap();
    for (path, cause) in [
        (wrong, "line 5: an RDMA MTU is"),
        ("/no/such/host.toml", "No such file"),
        ("/", "directory"),
        ("/dev/null", "line 1: the description is empty"),
        ("/dev/zero", "at most 4 MiB"),
    ] {
        let error = refusal(sim(&["--host", path]).args(["echo", "ran"]));
        assert!(error.contains(path) && error.contains(cause), "{error}");
    }
}

#[test]
fn a_file_means_the_same_however_an_editor_saves_it() {
    let plain = fs::read_to_string(UNTIDY).unwrap();
    let windows = format!("\u{feff}{}", plain.replace('\n', " \r\n"));
    let wide = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [plain.into_bytes(), windows.into_bytes(), wide].map(file) {
        let mut command = sim(&["--host", saved.to_str().unwrap()]);
        let script = r#"cd "$SYSFS_PATH/class/infiniband"
            cat mlx5_2/ports/1/pkeys/2 mlx5_9/ports/1/gid_attrs/ndevs/1 mlx5_9/device/net/*/ifindex
            ls -d not_passed_in */device/physfn"#;
        let found = text(&succeeds(command.args(["sh", "-c", script])).stdout);
        assert_eq!(found, "0x8002\nnet2\n7\nmlx5_9/device/physfn\nnot_passed_in\n");
    }
}

#[test]
fn sockets_have_the_hosts_addresses_and_follow_its_routes() {
    if role().is_none() {
        succeeds(playing(&mut sim(&["--host", UNTIDY]), "program"));
        return;
    }
    // Connecting a UDP socket sends nothing.
    let probe = UdpSocket::bind("192.0.2.10:0").unwrap();
    probe.connect("203.0.113.9:9").unwrap();
    assert_eq!(probe.peer_addr().unwrap().to_string(), "203.0.113.9:9");

    let kind = |result: std::io::Result<()>| result.unwrap_err().kind();
    assert_eq!(kind(UdpSocket::bind("198.51.100.77:0").map(drop)), ErrorKind::AddrNotAvailable);
    assert_eq!(kind(probe.connect("198.18.0.9:9")), ErrorKind::NetworkUnreachable);
    let routed = UdpSocket::bind("0.0.0.0:0").unwrap();
    routed.connect("198.51.100.9:9").unwrap();
    assert_eq!(routed.local_addr().unwrap().ip().to_string(), "198.51.100.1");

    // Those show that the calls are simulated, and so that nothing below leaves the machine.
    assert_eq!(kind(TcpStream::connect("192.0.2.11:9").map(drop)), ErrorKind::HostUnreachable);
    for address in ["198.51.100.1", "2001:db8::1", "127.0.0.1"] {
        let listener = TcpListener::bind((address, 0)).unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        listener.set_nonblocking(true).unwrap();
        let (mut server, peer) =
            std::iter::repeat_with(|| listener.accept()).flatten().next().unwrap();
        let names =
            [server.local_addr(), server.peer_addr(), client.local_addr(), client.peer_addr()];
        assert_eq!(names.map(|name| name.unwrap().ip().to_string()), [address; 4]);
        assert_eq!(peer, client.local_addr().unwrap());
        client.write_all(b"x").unwrap();
        assert_eq!(server.read(&mut [0; 2]).unwrap(), 1);
    }
}
