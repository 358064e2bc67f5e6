//! A card's place on the PCIe bus. Register offsets are those of Linux's `pci_regs.h`.

use super::report::Report;
use super::sysfs::Node;

const COMMAND: usize = 0x04;
const COMMAND_MASTER: u8 = 1 << 2;
const CAPABILITY_LIST: usize = 0x34;
const CAPABILITY_EXPRESS: u8 = 0x10;
const EXPRESS_DEVICE_CONTROL: usize = 0x08;
const DEVICE_CONTROL_RELAXED: u8 = 1 << 4;
/// As many as fit in the 192 bytes that hold them, so that a looped list ends.
const MAX_CAPABILITIES: usize = 48;

/// `port_gbps` is the speed of the device's fastest port.
pub fn examine(report: &mut Report, sys: &Node, function: &Node, port_gbps: Option<f64>) {
    if !function.join("config").exists() && !function.join("current_link_speed").exists() {
        return report
            .fact("pcie", "not a PCIe device, so it has no link, NUMA node or IOMMU to examine");
    }
    let address = function.target_name().unwrap_or_else(|| "ADDRESS".into());
    let config = function.bytes("config").unwrap_or_default();
    link(report, function, port_gbps);
    bus_mastering(report, &config, &address);
    relaxed_ordering(report, &config);
    iommu(report, function);
    numa(report, sys, function);
}

struct Link {
    transfers: f64,
    lanes: u8,
}

impl Link {
    fn read(function: &Node, which: &str) -> Option<Self> {
        let transfers = function.number(&format!("{which}_link_speed"))?;
        // A virtual function has no link of its own, and reports a width of 0 or 255.
        let lanes = function
            .number(&format!("{which}_link_width"))
            .filter(|lanes| (1..=32).contains(lanes))?;
        Some(Self { transfers, lanes })
    }

    /// After line coding: 8b/10b up to 5 GT/s, and 128b/130b or better above.
    fn gbps(&self) -> f64 {
        self.transfers
            * f64::from(self.lanes)
            * if self.transfers <= 5.0 { 0.8 } else { 128.0 / 130.0 }
    }
}

impl std::fmt::Display for Link {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} GT/s x{} ({:.0} Gb/s)", self.transfers, self.lanes, self.gbps())
    }
}

fn link(report: &mut Report, function: &Node, port_gbps: Option<f64>) {
    let Some((current, max)) = Link::read(function, "current").zip(Link::read(function, "max"))
    else {
        return report.note(
            "pcie_link",
            "unknown, as in a virtual machine",
            "Run this on the physical host.",
        );
    };
    if current.transfers < max.transfers || current.lanes < max.lanes {
        let remedy = "Move the card to a slot with its full width and speed, reseat it, and check the slot's \
                      generation and bifurcation in the firmware's set-up.";
        report.warn("pcie_link", format!("{current}, but the card can do {max}"), remedy);
    } else if let Some(port_gbps) = port_gbps.filter(|port_gbps| *port_gbps > current.gbps()) {
        let detail =
            format!("{current}, the card's maximum, but less than the port's {port_gbps} Gb/s");
        report.warn(
            "pcie_link",
            detail,
            "Expect no more than the bus carries, or use a card with a faster one.",
        );
    } else {
        report.ok("pcie_link", format!("{current}, the card's maximum"));
    }
}

fn bus_mastering(report: &mut Report, config: &[u8], address: &str) {
    match config.get(COMMAND) {
        None => report.note("bus_mastering", "unknown: the card's registers cannot be read", "Run this as root."),
        // Reads from a card that has left the bus return all ones.
        Some(_) if config.starts_with(&[0xff; 6]) => {
            report.fail("bus_mastering", "the card does not answer on the bus", "See `dmesg`, and power-cycle the host.");
        }
        Some(command) if command & COMMAND_MASTER != 0 => report.ok("bus_mastering", "on: the card does its own DMA"),
        Some(_) => report.fail(
            "bus_mastering",
            "off, so the card cannot read or write memory",
            format!("The driver turns it on: see `dmesg` for why it stopped, and reload it. `lspci -vs {address}` shows the bit."),
        ),
    }
}

fn relaxed_ordering(report: &mut Report, config: &[u8]) {
    let follow = |pointer: usize| {
        config.get(pointer).map(|next| usize::from(next & !3)).filter(|next| *next != 0)
    };
    let mut capabilities =
        std::iter::successors(follow(CAPABILITY_LIST), |at| follow(at + 1)).take(MAX_CAPABILITIES);
    let express = capabilities.find(|at| config.get(*at) == Some(&CAPABILITY_EXPRESS));
    match express.and_then(|at| config.get(at + EXPRESS_DEVICE_CONTROL)) {
        None => report.note("relaxed_ordering", "unknown: only root can read that register", "Run this as root."),
        Some(control) if control & DEVICE_CONTROL_RELAXED != 0 => {
            report.ok("relaxed_ordering", "allowed for regions that ask for it, which mailboxes never do");
        }
        Some(_) => report.note(
            "relaxed_ordering",
            "off, so regions that ask for it are strictly ordered",
            "If bulk transfers fall short of the link, allow PCIe relaxed ordering in the firmware's set-up.",
        ),
    }
}

fn iommu(report: &mut Report, function: &Node) {
    let group = function.join("iommu_group");
    let passthrough = "Where the card is trusted, boot with `iommu=pt`.";
    match group.text("type").as_deref() {
        None if !group.exists() => report.ok("iommu", "none in use"),
        None => report.note(
            "iommu",
            "in use; this kernel does not say whether it translates",
            passthrough,
        ),
        Some("identity") => report.ok("iommu", "passthrough"),
        Some(mode) => report.warn(
            "iommu",
            format!("translates every DMA ({mode}), which can add latency"),
            passthrough,
        ),
    }
}

fn numa(report: &mut Report, sys: &Node, function: &Node) {
    let names = sys.join("devices/system/node").children();
    let nodes = names
        .iter()
        .filter(|name| name.strip_prefix("node").is_some_and(|id| id.parse::<u32>().is_ok()))
        .count();
    match function.number::<u32>("numa_node") {
        _ if nodes <= 1 => report.ok("numa", "the host has one node"),
        Some(node) => report.note(
            "numa",
            format!("node {node} of {nodes}, with CPUs {}", function.text("local_cpulist").unwrap_or_else(|| "unknown".into())),
            format!("Keep threads and memory there: `numactl --cpunodebind={node} --membind={node} COMMAND`."),
        ),
        None => report.warn(
            "numa",
            format!("the firmware does not say which of {nodes} nodes the card is on"),
            "Update the host's firmware, or find the nearest node with `bluebell perf --cpu`.",
        ),
    }
}
