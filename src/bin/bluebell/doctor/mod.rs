//! `bluebell doctor`: examines each device and the host around it, and says what to do about each finding.

mod counters;
mod host;
mod loopback;
mod pci;
mod port;
mod report;
mod sysfs;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use bluebell::{DataPath, Device, Error, PortState};

use crate::output;
use crate::rig::Rig;
use report::{Report, Status};
use sysfs::Node;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exit status: 0 if no check failed, 1 if one did or there is no RDMA device, 2 on any other error."
)]
pub struct Args {
    /// Examine only this device
    #[arg(short, long, value_name = "NAME")]
    device: Option<String>,
    /// Examine a copy of another host's /sys, such as a sosreport's, and open no device
    #[arg(long, value_name = "DIRECTORY")]
    sysfs: Option<PathBuf>,
    /// Print one JSON object for each finding
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let live = args.sysfs.is_none();
    if let Some(path) = &args.sysfs {
        ensure!(path.is_dir(), "{path:?} is not a directory");
    }
    let sys = Node::new(args.sysfs.clone().unwrap_or("/sys".into()));
    // libibverbs looks for devices there if it is set, which is how `bluebell sim` shows its own.
    let moved = std::env::var_os("SYSFS_PATH").filter(|_| live).map(Node::new);
    let class = moved.as_ref().unwrap_or(&sys).join("class/infiniband");

    let mut report = Report::default();
    let mut names = BTreeSet::from_iter(class.children());
    report.about("host");
    if live {
        names.extend(rdma_core(&mut report));
        host::locked_memory(&mut report);
    }
    host::huge_pages(&mut report, &sys);
    if names.is_empty() {
        host::no_devices(&mut report, &sys);
    } else if let Some(name) = &args.device {
        let all = output::printable(&Vec::from_iter(names.iter().map(String::as_str)).join(", "));
        ensure!(names.contains(name), "no RDMA device is named {name:?}; this host has {all}");
        names.retain(|other| other == name);
    }

    let mut doctor = Doctor { report, sys, loopbacks: Vec::new(), active_ports: 0 };
    for name in &names {
        doctor.device(name, &class.join(name), live);
    }
    let report = doctor.finish(!names.is_empty());
    let written = if args.json {
        report.write_json(&mut output::stdout())
    } else {
        report.write_text(&mut output::stdout())
    };
    written?;
    Ok(ExitCode::from(u8::from(report.count(Status::Fail) > 0)))
}

/// Reports on the library, and gives the devices that it knows.
fn rdma_core(report: &mut Report) -> Vec<String> {
    match Device::list() {
        Err(error @ Error::NoLibrary { .. }) => {
            report.fail("rdma_core", error, "Install it, and run this again.")
        }
        Err(Error::NoDevice) => report.ok("rdma_core", "installed"),
        Err(error) => report.fail(
            "rdma_core",
            error,
            "Load the kernel's side of it: `sudo modprobe ib_uverbs`.",
        ),
        Ok(names) => {
            report.ok("rdma_core", "installed");
            return names;
        }
    }
    Vec::new()
}

struct Doctor {
    report: Report,
    sys: Node,
    /// Held back, so that the report ends with them.
    loopbacks: Vec<(String, anyhow::Result<String>)>,
    active_ports: usize,
}

impl Doctor {
    fn device(&mut self, name: &str, node: &Node, live: bool) {
        self.report.about(name);
        let device = if live { self.open(name) } else { None };
        let ports = node.join("ports");
        let mut numbers: BTreeSet<u8> =
            ports.children().iter().filter_map(|name| name.parse().ok()).collect();
        numbers.extend(device.iter().flat_map(|device| 1..=device.info().ports));

        let rates = numbers
            .iter()
            .filter_map(|number| ports.join(number.to_string()).number::<f64>("rate"));
        if device.as_ref().is_some_and(|device| device.info().simulated) {
            self.report.fact("pcie", "the simulator has no link, NUMA node or IOMMU to examine");
        } else {
            pci::examine(&mut self.report, &self.sys, &node.join("device"), rates.reduce(f64::max));
        }
        for number in numbers {
            self.port(
                format!("{name} port {number}"),
                &ports.join(number.to_string()),
                device.as_ref(),
                number,
            );
        }
    }

    fn open(&mut self, name: &str) -> Option<Device> {
        let report = &mut self.report;
        let remedy = "Install rdma-core's providers (`apt install ibverbs-providers`), `sudo modprobe ib_uverbs`, and see \
                      that /dev/infiniband/uverbs* can be read and written. A container needs those devices passed in.";
        let device = Device::options()
            .name(name)
            .open()
            .inspect_err(|error| report.fail("device", error, remedy))
            .ok()?;
        let info = device.info();
        let identity = format!(
            "vendor {:#x}, part {}, firmware {}",
            info.vendor_id, info.part_id, info.firmware
        );
        match Rig::of(&device).caveat() {
            Some(caveat) => report.fact("device", format!("{caveat} ({identity})")),
            None => report.ok("device", identity),
        }
        let path = format!("{}: {}", device.path(), device.path_reason());
        if device.path() == DataPath::Direct {
            report.ok("path", path);
        } else {
            report.note("path", path, "Everything works on it. The faster direct path takes an mlx5 card (ConnectX-4 or later) and libmlx5.");
        }
        loopback::doorbell(report, &device);
        Some(device)
    }

    fn port(&mut self, subject: String, node: &Node, device: Option<&Device>, number: u8) {
        self.report.about(&subject);
        let info = device.and_then(|device| device.port(number).ok());
        let state = info.map(|info| info.state).or_else(|| port::state_in(node));
        port::link(&mut self.report, node, state);
        if state == Some(PortState::Active) {
            self.active_ports += 1;
            if let Some((device, info)) = device.zip(info) {
                port::addressing(&mut self.report, device, &info);
                self.loopbacks
                    .push((subject, loopback::transfer(&mut self.report, device, number)));
            }
        }
        counters::examine(&mut self.report, node);
    }

    fn finish(mut self, has_devices: bool) -> Report {
        self.report.about("loopback");
        if has_devices && self.active_ports == 0 {
            self.report.fail(
                "transfer",
                "no port is active",
                "Bring one up, as its `link` finding says.",
            );
        }
        for (port, outcome) in self.loopbacks {
            match outcome {
                Ok(detail) => self.report.ok("transfer", format!("{port}: {detail}")),
                Err(error) => {
                    let remedy = "Mend the findings above first, and look in `dmesg` for the device's own account.";
                    self.report.fail("transfer", format!("{port}: {error:#}"), remedy);
                }
            }
        }
        self.report
    }
}
