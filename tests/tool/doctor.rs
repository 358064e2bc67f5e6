//! `bluebell doctor`, on made-up `/sys` trees and on the rigs.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Outcome, outcome, run, simulated, tool};

const CARD: &str = "bus/pci/devices/0000:3b:00.0";
const PORT: &str = "class/infiniband/mlx5_0/ports/1";
const HUGE_PAGES: &str = "kernel/mm/hugepages/hugepages-2048kB";

/// The `/sys` of a host with one ConnectX-5.
struct Host(TempDir);

impl Host {
    fn healthy() -> Self {
        let host = Self(TempDir::new().unwrap());
        for (directory, name, text) in [
            (CARD, "vendor", "0x15b3"),
            (CARD, "current_link_speed", "8.0 GT/s PCIe"),
            (CARD, "max_link_speed", "8.0 GT/s PCIe"),
            (CARD, "current_link_width", "16"),
            (CARD, "max_link_width", "16"),
            (CARD, "numa_node", "1"),
            (CARD, "local_cpulist", "16-31"),
            (CARD, "iommu_group/type", "identity"),
            (PORT, "state", "4: ACTIVE"),
            (PORT, "rate", "100 Gb/sec (4X EDR)"),
            (PORT, "link_layer", "Ethernet"),
            (PORT, "counters/symbol_error", "0"),
            (PORT, "counters/port_rcv_data", "918273645"),
            (PORT, "hw_counters/out_of_buffer", "0"),
            (HUGE_PAGES, "free_hugepages", "512"),
            ("devices/system/node", "node0/cpulist", "0-15"),
            ("devices/system/node", "node1/cpulist", "16-31"),
        ] {
            host.set(directory, name, format!("{text}\n"));
        }
        host.set(CARD, "config", config(0x06, 0x10));
        symlink(host.0.path().join(CARD), host.0.path().join("class/infiniband/mlx5_0/device"))
            .unwrap();
        host
    }

    fn set(&self, directory: &str, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        let path = self.0.path().join(directory).join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    fn examine(&self, args: &[&str]) -> Outcome {
        run(&[&["doctor", "--sysfs", self.0.path().to_str().unwrap()], args].concat())
    }
}

/// PCI registers in which the PCI Express capability is the second in the list.
fn config(command: u8, device_control: u8) -> Vec<u8> {
    let mut config = vec![0; 256];
    config[..5].copy_from_slice(&[0xb3, 0x15, 0x17, 0x10, command]);
    (config[0x34], config[0x48], config[0x49]) = (0x48, 0x03, 0x60);
    (config[0x60], config[0x68]) = (0x10, device_control);
    config
}

#[track_caller]
fn assert_finding(outcome: &Outcome, check: &str, status: &str, words: &str) -> Value {
    let finding = outcome.objects().into_iter().find(|finding| finding["check"] == check);
    let finding = finding.unwrap_or_else(|| panic!("no {check} in {outcome:#?}"));
    assert!(finding["status"] == status && finding.to_string().contains(words), "{finding}");
    finding
}

fn complaints(outcome: &Outcome) -> Vec<Value> {
    outcome
        .objects()
        .into_iter()
        .filter(|finding| finding["status"] == "warn" || finding["status"] == "fail")
        .collect()
}

#[test]
fn a_healthy_host_gets_no_complaint() {
    let host = Host::healthy();
    let outcome = host.examine(&["--json"]);
    assert_eq!((complaints(&outcome), outcome.status), (vec![], 0));
    assert_finding(&outcome, "pcie_link", "ok", "8 GT/s x16 (126 Gb/s)");
    assert_finding(&outcome, "bus_mastering", "ok", "on");
    assert_finding(&outcome, "relaxed_ordering", "ok", "allowed");
    assert_finding(&outcome, "iommu", "ok", "passthrough");
    assert_finding(&outcome, "numa", "note", "node 1 of 2, with CPUs 16-31");
    assert_finding(&outcome, "huge_pages", "ok", "512 of 2 MiB free");
    assert_finding(&outcome, "link", "ok", "active, Ethernet, 100 Gb/sec");
    assert_finding(&outcome, "error_counters", "ok", "all 2 are zero");
    assert!(host.examine(&[]).stdout.ends_with("failures: 0, warnings: 0\n"));
}

#[test]
fn each_fault_is_found_and_comes_with_a_remedy() {
    let mut looped = config(0x06, 0x10);
    looped[0x49] = 0x48;
    let faults: [(_, _, &[u8], _, _, _); 16] = [
        (
            CARD,
            "current_link_width",
            b"8",
            "pcie_link",
            "warn",
            "x8 (63 Gb/s), but the card can do 8 GT/s x16",
        ),
        (
            CARD,
            "current_link_speed",
            b"2.5 GT/s",
            "pcie_link",
            "warn",
            "2.5 GT/s x16 (32 Gb/s), but",
        ),
        (CARD, "current_link_speed", b"Unknown", "pcie_link", "note", "virtual machine"),
        (
            PORT,
            "rate",
            b"200 Gb/sec (4X HDR)",
            "pcie_link",
            "warn",
            "less than the port's 200 Gb/s",
        ),
        (CARD, "config", &config(0x02, 0x10), "bus_mastering", "fail", "0000:3b:00.0"),
        (CARD, "config", &[0xff; 256], "bus_mastering", "fail", "does not answer"),
        (CARD, "config", &config(0x06, 0), "relaxed_ordering", "note", "off"),
        (CARD, "config", &config(0x06, 0x10)[..64], "relaxed_ordering", "note", "only root"),
        (CARD, "config", &looped, "relaxed_ordering", "note", "unknown"),
        (CARD, "iommu_group/type", b"DMA-FQ", "iommu", "warn", "iommu=pt"),
        (CARD, "numa_node", b"-1", "numa", "warn", "which of 2 nodes"),
        (HUGE_PAGES, "free_hugepages", b"0", "huge_pages", "note", "hugepages-2048kB/nr_hugepages"),
        (PORT, "counters/symbol_error", b"65535", "link_errors", "warn", "symbol_error 65535"),
        (PORT, "hw_counters/packet_seq_err", b"12", "packet_loss", "warn", "PFC"),
        (PORT, "hw_counters/out_of_buffer", b"3", "missing_receives", "warn", "out_of_buffer 3"),
        (
            PORT,
            "hw_counters/req_remote_access_errors",
            b"1",
            "failed_work",
            "warn",
            "bluebell decode",
        ),
    ];
    for (directory, name, contents, check, status, words) in faults {
        let outcome = Host::healthy().set(directory, name, contents).examine(&["--json"]);
        assert!(assert_finding(&outcome, check, status, words)["remedy"].is_string());
        assert_eq!(complaints(&outcome).len(), usize::from(status != "note"), "{outcome:#?}");
        assert_eq!(outcome.status, i32::from(status == "fail"));
    }
}

#[test]
fn an_inactive_port_fails_the_host_only_if_no_other_is_active() {
    for (state, remedy) in [("1: DOWN", "cable"), ("2: INIT", "opensm")] {
        let host = Host::healthy();
        let outcome = host.set(PORT, "state", state).examine(&["--json"]);
        assert_finding(&outcome, "link", "warn", remedy);
        assert_finding(&outcome, "transfer", "fail", "no port is active");
        assert_eq!(outcome.status, 1);
        assert_eq!(
            host.set("class/infiniband/mlx5_1/ports/1", "state", "4: ACTIVE").examine(&[]).status,
            0
        );
        assert_eq!(host.examine(&["--device", "mlx5_0"]).status, 1);
    }
}

#[test]
fn only_the_pool_of_2_mib_pages_counts() {
    let host = Host::healthy();
    host.set("kernel/mm/hugepages/hugepages-524288kB", "free_hugepages", "8");
    let outcome = host.set(HUGE_PAGES, "free_hugepages", "0").examine(&["--json"]);
    assert_finding(&outcome, "huge_pages", "note", "none of 2 MiB free");
    assert!(!outcome.stdout.contains("vm.nr_hugepages"));
}

#[test]
fn an_empty_gid_table_fails_the_host_only_if_no_other_port_works() {
    let host = Host::healthy();
    let outcome = host.set(PORT, "gids/0", "0:0:0:0:0:0:0:0").examine(&["--json"]);
    assert_finding(&outcome, "gid", "fail", "the table is empty");
    assert_eq!(outcome.status, 1);

    let other = "class/infiniband/mlx5_1/ports/1";
    host.set(other, "state", "4: ACTIVE").set(other, "gids/3", "0:0:0:0:0:ffff:0a01:0001");
    let outcome = host.examine(&["--json"]);
    assert_finding(&outcome, "gid", "note", "the table is empty");
    assert_eq!((complaints(&outcome), outcome.status), (vec![], 0));
}

#[test]
fn an_iwarp_or_efa_device_fails_the_host_only_if_it_is_alone() {
    for node_type in ["4: RNIC", "7: unspecified"] {
        let host = Host::healthy();
        host.set("class/infiniband/other0", "node_type", node_type);
        host.set("class/infiniband/other0/ports/1", "state", "4: ACTIVE");
        let outcome = host.examine(&["--json"]);
        assert_finding(&outcome, "device", "note", node_type);
        assert_eq!((outcome.status, host.examine(&["--device", "other0"]).status), (0, 1));
    }
}

#[test]
fn a_port_in_init_is_not_told_to_start_a_subnet_manager_that_it_has() {
    for (guid, words) in [("0000:0000:0000:0000", "node_guid"), ("0c42:a103:0001:0002", "at LID 1")]
    {
        let host = Host::healthy();
        host.set(PORT, "link_layer", "InfiniBand").set(PORT, "state", "2: INIT");
        host.set(PORT, "sm_lid", "0x1").set("class/infiniband/mlx5_0", "node_guid", guid);
        let finding = assert_finding(&host.examine(&["--json"]), "link", "warn", words);
        assert!(!finding.to_string().contains("start opensm"), "{finding}");
    }
}

#[test]
fn the_partition_is_given_and_limited_membership_is_warned_of() {
    let host = Host::healthy();
    host.set(PORT, "link_layer", "InfiniBand").set(PORT, "pkeys/0", "0x7fff");
    assert_finding(&host.examine(&["--json"]), "partition", "warn", "0x7fff, a limited member");
    host.set(PORT, "pkeys/1", "0x0000").set(PORT, "pkeys/2", "0x8005");
    assert_finding(&host.examine(&["--json"]), "partition", "ok", "0x8005, a full member");
}

#[test]
fn a_copy_of_sys_is_described_with_its_holes_and_foreign_gids() {
    let host = Host::healthy();
    host.set("class/net/net1", "ifindex", "7").set(PORT, "gids/0", "0:0:0:0:0:0:0:0");
    for (index, address, interface) in [(1, "0a01:0009", "ens1"), (10, "0a01:0001", "net1")] {
        host.set(PORT, &format!("gids/{index}"), format!("0:0:0:0:0:ffff:{address}"));
        host.set(PORT, &format!("gid_attrs/types/{index}"), "RoCE v2");
        host.set(PORT, &format!("gid_attrs/ndevs/{index}"), interface);
    }
    let description = host.examine(&["--describe"]).stdout.parse().unwrap();
    let simulated = bluebell::sim::Simulator::stepped(0).add_host(&description).unwrap();
    let gids = simulated.card("mlx5_0").unwrap().open().unwrap().gids(1).unwrap();
    let found: Vec<_> = gids.iter().map(|it| (it.index, it.gid.to_string(), it.foreign)).collect();
    assert_eq!(found, [(1, "10.1.0.9".into(), true), (10, "10.1.0.1".into(), false)]);
}

#[test]
fn without_rdma_it_says_how_to_get_some_and_fails() {
    let host = Host::healthy();
    fs::remove_dir_all(host.0.path().join("class")).unwrap();
    assert_finding(&host.examine(&["--json"]), "driver", "fail", "modprobe mlx5_ib");

    let outcome = Host(TempDir::new().unwrap()).examine(&["--json"]);
    assert_finding(&outcome, "devices", "fail", "rdma link add");
    assert_finding(&outcome, "devices", "fail", "bluebell sim --");
    assert_eq!(outcome.status, 1);
}

#[test]
fn a_wrong_device_or_directory_is_an_error() {
    let outcome = Host::healthy().examine(&["--device", "mlx5_9"]);
    assert!(outcome.status == 2 && outcome.stderr.contains("this host has mlx5_0"), "{outcome:?}");
    assert_eq!(run(&["doctor", "--sysfs", "no/such/directory"]).status, 2);
}

#[test]
fn control_characters_in_a_tree_do_not_reach_the_terminal() {
    let outcome = Host::healthy().set(PORT, "link_layer", "Ether\x07\u{9b}net").examine(&[]);
    assert!(outcome.stdout.contains("Ether net"), "{outcome:?}");
}

mod rdma_core {
    use super::*;

    fn file(host: &str) -> String {
        format!("{}/tests/hosts/{host}.toml", env!("CARGO_MANIFEST_DIR"))
    }

    fn doctor_on(file: &str, setting: &str, flag: &str) -> Outcome {
        let mut command = simulated(&["--host", file], &["doctor", flag]);
        command.env("BLUEBELL_DEVICE", setting);
        outcome(command)
    }

    #[test]
    #[ignore = "needs rdma-core"]
    fn a_host_passes_as_long_as_the_chosen_device_works() {
        for (host, check, status, words) in [
            ("sriov-pod", "choice", "ok", "mlx5_4, from 10.1.0.11"),
            ("sriov-pod", "gid", "note", "the table is empty"),
            ("cloud", "choice", "ok", "mlx5_ib0"),
            ("container", "gid", "ok", "10.1.0.11 (RoCE v2, port 1, index 9)"),
            ("partitioned", "partition", "ok", "0x8005, a full member; it also has 0x7fff, 0x8006"),
        ] {
            let outcome = doctor_on(&file(host), "", "--json");
            assert_finding(&outcome, check, status, words);
            assert_eq!(outcome.status, 0, "{outcome:#?}");
            let absent = outcome.objects().into_iter().find(|it| it["subject"] == "mlx5_5");
            assert_eq!(absent.is_some_and(|it| it["status"] == "note"), host == "sriov-pod");
        }
    }

    #[test]
    #[ignore = "needs rdma-core"]
    fn a_host_fails_if_a_program_would_get_no_device() {
        let outcome = doctor_on(&file("unusable"), "", "--json");
        assert_finding(&outcome, "choice", "fail", "mlx5_3: it refuses RC");
        assert!(outcome.status == 1 && outcome.stdout.contains("its GUID is zero"), "{outcome:#?}");

        let with = |setting| doctor_on(&file("dual-rail"), setting, "--json");
        assert_finding(&with("interface=rail2"), "choice", "ok", "mlx5_1, from 10.2.0.11");
        assert_eq!(["interface=eth0", "interfase=eth0"].map(|it| with(it).status), [1, 2]);
    }

    #[test]
    #[ignore = "needs rdma-core"]
    fn a_described_host_gets_the_findings_of_the_original() {
        for host in ["sriov-pod", "cloud", "container", "partitioned", "dual-rail", "unusable"] {
            let copy = tempfile::NamedTempFile::new().unwrap();
            fs::write(&copy, doctor_on(&file(host), "", "--describe").stdout).unwrap();
            let [original, described] =
                [&*file(host), copy.path().to_str().unwrap()].map(|it| doctor_on(it, "", "--json"));
            assert_eq!(original.objects(), described.objects(), "{host}: {}", described.stderr);
        }
    }

    #[test]
    #[ignore = "needs rdma-core"]
    fn a_simulated_card_gets_the_direct_path_and_passes_the_loopback() {
        let outcome = outcome(simulated(&[], &["doctor", "--json"]));
        assert_finding(&outcome, "device", "note", "simulator");
        assert_finding(&outcome, "path", "ok", "direct");
        assert_finding(&outcome, "doorbell", "ok", "BlueFlame");
        assert_finding(&outcome, "gid", "ok", "port 1");
        let transfer = assert_finding(&outcome, "transfer", "ok", "intact by READ (simulator)");
        assert_eq!((outcome.objects().last(), outcome.status), (Some(&transfer), 0));
        assert_finding(&outcome, "arrival_modes", "ok", "stamped");
        for check in ["librdmacm", "datagrams", "multicast", "timestamps", "device_memory"] {
            assert_finding(&outcome, check, "ok", "");
        }
    }

    #[test]
    #[ignore = "needs rdma-core"]
    fn a_card_with_no_blueflame_and_no_promise_of_order_is_described_so() {
        let card = ["--link", "roce", "--no-write-combining", "--placement", "any-order"];
        let outcome = outcome(simulated(&card, &["doctor", "--json"]));
        assert_finding(&outcome, "doorbell", "warn", "plain");
        assert_finding(&outcome, "gid", "ok", "RoCE v2");
        assert_finding(&outcome, "arrival_modes", "note", "not stamped");
        assert_eq!(outcome.status, 0);
    }

    #[test]
    #[ignore = "needs rdma-core"]
    fn a_card_that_corrupts_data_fails_the_loopback() {
        // The first two messages are the handshake's.
        let outcome = outcome(simulated(
            &["--sabotage", "corrupt", "--sabotage-every", "4"],
            &["doctor", "--json"],
        ));
        assert_finding(&outcome, "transfer", "fail", "came back changed");
        assert_eq!(outcome.status, 1);
    }
}

mod rxe {
    use super::*;
    use crate::support::TOOL;

    #[test]
    #[ignore = "needs the rxe rig"]
    fn soft_roce_gets_the_verbs_path_and_passes_the_loopback() {
        let outcome = outcome(tool(&["doctor", "--json", "--device", "rxe0"]));
        assert_finding(&outcome, "device", "note", "rxe: a software device");
        assert_finding(&outcome, "path", "note", "verbs");
        assert_finding(&outcome, "gid", "ok", "RoCE v2");
        assert_finding(&outcome, "mtu", "ok", "4096");
        assert_finding(&outcome, "librdmacm", "ok", "10.77.0.1 resolves to rxe0");
        assert_finding(&outcome, "multicast", "ok", "joined");
        assert_finding(&outcome, "timestamps", "note", "rxe0");
        assert_finding(&outcome, "device_memory", "note", "rxe0");
        assert_finding(&outcome, "arrival_modes", "note", "not stamped");
        assert_finding(&outcome, "transfer", "ok", "intact by READ (rxe)");
        assert_eq!(outcome.status, 0);
    }

    #[test]
    #[ignore = "needs the rxe rig"]
    fn a_real_kernels_host_is_described_as_the_library_sees_it() {
        let route = |verb| {
            let args = ["route", verb, "10.99.0.0/16", "via", "10.77.0.254"];
            assert!(std::process::Command::new("ip").args(args).status().unwrap().success());
        };
        route("add");
        let text = outcome(tool(&["doctor", "--describe"])).stdout;
        let options = bluebell::Device::options().peer([10, 99, 0, 1]);
        let real = options.open();
        route("delete");
        let host = bluebell::sim::Simulator::stepped(0).add_host(&text.parse().unwrap()).unwrap();
        let [real, described] = [real, host.open(&options)].map(|device| {
            let device = device.unwrap();
            (device.info().name.clone(), device.gids(1).unwrap())
        });
        assert_eq!(real, described, "{text}");
    }

    #[test]
    #[ignore = "needs the rxe rig"]
    fn a_low_locked_memory_limit_is_found() {
        // Without this capability even root is held to the limit.
        let mut command = std::process::Command::new("setpriv");
        command.args([
            "--bounding-set=-ipc_lock",
            "prlimit",
            "--memlock=4096",
            TOOL,
            "doctor",
            "--json",
        ]);
        command.stdout(std::process::Stdio::piped());
        let outcome = outcome(command);
        assert_finding(&outcome, "locked_memory", "warn", "4 KiB");
        assert_finding(&outcome, "transfer", "fail", "ulimit -l");
        assert_eq!(outcome.status, 1);
    }
}
