//! What all of a host's devices depend on.

use rustix::process::{Resource, getrlimit};

use super::report::Report;
use super::sysfs::Node;
use crate::output::size;

/// Room for the queues and buffers of a modest program. Distributions allow 8 MiB or 64 KiB.
const AMPLE_LOCKED_MEMORY: u64 = 1 << 30;
const CAP_IPC_LOCK: u32 = 14;
const MELLANOX: &str = "0x15b3";

pub const GET_A_DEVICE: &str = "For Soft-RoCE on any Ethernet interface: `sudo modprobe rdma_rxe` and `sudo rdma link \
    add rxe0 type rxe netdev NETDEV`. For a simulated ConnectX, without root: `bluebell sim -- COMMAND`, as in \
    `bluebell sim -- bluebell doctor`.";

pub fn locked_memory(report: &mut Report) {
    match getrlimit(Resource::Memlock).current {
        None => report.ok("locked_memory", "unlimited"),
        Some(limit) if limit >= AMPLE_LOCKED_MEMORY => report.ok("locked_memory", size(limit)),
        Some(limit) if may_exceed_limit() => {
            report.ok("locked_memory", format!("{}, but CAP_IPC_LOCK exempts this process", size(limit)));
        }
        Some(limit) => report.warn(
            "locked_memory",
            format!("{} for all of a process's queues and regions", size(limit)),
            "Raise it with `ulimit -l unlimited`, a memlock line in /etc/security/limits.conf and a new login, \
             LimitMEMLOCK=infinity in a systemd unit, or `--ulimit memlock=-1` in Docker.",
        ),
    }
}

/// The kernel honours the capability only in the first user namespace, which maps every id.
fn may_exceed_limit() -> bool {
    let process = Node::new("/proc/self");
    let status = process.text("status").unwrap_or_default();
    let effective = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    let in_first_namespace =
        process.text("uid_map").is_none_or(|map| map.ends_with(&u32::MAX.to_string()));
    in_first_namespace && effective.is_some_and(|set| set >> CAP_IPC_LOCK & 1 == 1)
}

/// `MemoryOptions::huge_pages` takes 2 MiB pages. `vm.nr_hugepages` is the pool of the default size,
/// which is 512 MiB on an Arm kernel with 64 KiB pages, and 1 GiB on many a tuned host.
pub fn huge_pages(report: &mut Report, sys: &Node) {
    const POOL: &str = "kernel/mm/hugepages/hugepages-2048kB";
    match sys.join(POOL).number::<u64>("free_hugepages") {
        None => report.fact("huge_pages", "the kernel has no pool of 2 MiB pages"),
        Some(0) => report.note(
            "huge_pages",
            "none of 2 MiB free",
            format!("They spare the card address translations in large regions: `echo 512 | sudo tee /sys/{POOL}/nr_hugepages`."),
        ),
        Some(free) => report.ok("huge_pages", format!("{free} of 2 MiB free")),
    }
}

/// Reports that there is no device, and any card that ought to have given one.
pub fn no_devices(report: &mut Report, sys: &Node) {
    let bus = sys.join("bus/pci/devices");
    for address in bus.children() {
        let function = bus.join(&address);
        if function.text("vendor").as_deref() == Some(MELLANOX) {
            let driver = function.join("driver").target_name().unwrap_or_else(|| "none".into());
            report.fail(
                "driver",
                format!("the Mellanox card at {address} has no RDMA device (driver: {driver})"),
                "`sudo modprobe mlx5_ib ib_uverbs`, and see `dmesg`. A card bound to vfio-pci is not the host's to use.",
            );
        }
    }
    report.fail("devices", "this host has no RDMA device", GET_A_DEVICE);
}
