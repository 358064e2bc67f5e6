//! `bluebell doctor`: examines each device and the host around it, and says what to do about each finding.

mod counters;
mod describe;
mod features;
mod host;
mod loopback;
mod pci;
mod port;
mod report;
mod sysfs;
mod tables;

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use bluebell::route::RouteOptions;
use bluebell::{DataPath, Device, Error, PortState};

use crate::output;
use crate::rig::Rig;
use report::{HOST, Report, Status};
use sysfs::Node;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exit status: 0 if the device that a program would get works, 1 if it does not or there is none, 2 on any other error."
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
    /// Print a description of the host for `bluebell sim --host`, in place of the findings
    #[arg(long, conflicts_with = "json")]
    describe: bool,
}

/// The host under examination.
struct Machine {
    /// Whether it is this one, and not a copy of another's `/sys`.
    is_live: bool,
    sys: Node,
    /// Where the RDMA devices are. libibverbs looks in `SYSFS_PATH` if that is set, which is how
    /// `bluebell sim` shows its own.
    rdma: Node,
    is_moved: bool,
    /// The devices that libibverbs knows, in its order.
    listed: Vec<String>,
}

impl Machine {
    fn new(copy: Option<PathBuf>) -> Self {
        let is_live = copy.is_none();
        let sys = Node::new(copy.unwrap_or("/sys".into()));
        let moved = std::env::var_os("SYSFS_PATH").filter(|_| is_live).map(Node::new);
        let listed = if is_live { Device::list().unwrap_or_default() } else { Vec::new() };
        Self { is_live, is_moved: moved.is_some(), rdma: moved.unwrap_or(sys.clone()), sys, listed }
    }

    fn names(&self) -> BTreeSet<String> {
        self.rdma
            .join("class/infiniband")
            .children()
            .into_iter()
            .chain(self.listed.clone())
            .collect()
    }

    fn device(&self, name: &str) -> Node {
        self.rdma.join("class/infiniband").join(name)
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if let Some(path) = &args.sysfs {
        ensure!(path.is_dir(), "{path:?} is not a directory");
    }
    let machine = Machine::new(args.sysfs);
    let mut names = machine.names();
    if let Some(name) = args.device.as_ref().filter(|_| !names.is_empty()) {
        let all = output::printable(&Vec::from_iter(names.iter().map(String::as_str)).join(", "));
        ensure!(names.contains(name), "no RDMA device is named {name:?}; this host has {all}");
        names.retain(|other| other == name);
    }
    let options = args.device.iter().fold(Device::options(), |options, name| options.name(name));
    let choice = machine.is_live.then(|| options.open());
    if let Some(Err(error @ Error::Environment { variable: "BLUEBELL_DEVICE", .. })) = choice {
        return Err(error.into());
    }
    if args.describe {
        let description = describe::describe(&machine, args.device.as_deref())?;
        output::stdout().write_all(description.as_bytes())?;
        return Ok(ExitCode::SUCCESS);
    }

    let mut report = Report::default();
    report.about(HOST);
    if machine.is_live {
        rdma_core(&mut report);
        host::locked_memory(&mut report);
    }
    host::huge_pages(&mut report, &machine.sys);
    if names.is_empty() {
        host::no_devices(&mut report, &machine.sys);
    }
    let chosen = choice.and_then(|choice| chosen(&mut report, choice));

    let mut doctor = Doctor { report, machine, chosen, ports: 0, active: Vec::new() };
    names.iter().for_each(|name| doctor.device(name));
    let report = doctor.finish();
    let written = if args.json {
        report.write_json(&mut output::stdout())
    } else {
        report.write_text(&mut output::stdout())
    };
    written?;
    Ok(ExitCode::from(u8::from(report.count(Status::Fail) > 0)))
}

fn rdma_core(report: &mut Report) {
    match Device::list() {
        Ok(_) | Err(Error::NoDevice) => report.ok("rdma_core", "installed"),
        Err(error @ Error::NoLibrary { .. }) => {
            report.fail("rdma_core", error, "Install it, and run this again.")
        }
        Err(error) => report.fail(
            "rdma_core",
            error,
            "Load the kernel's side of it: `sudo modprobe ib_uverbs`.",
        ),
    }
}

/// Reports on the device and port that a program with no options gets, and gives them.
fn chosen(report: &mut Report, choice: Result<Device, Error>) -> Option<(Device, u8)> {
    let remedy = "Mend a device as its findings say, or correct BLUEBELL_DEVICE if that is set.";
    match choice.and_then(|device| Ok((RouteOptions::new().source(&device)?, device))) {
        Ok((source, device)) => {
            let setting = std::env::var("BLUEBELL_DEVICE").ok().filter(|it| !it.is_empty());
            let setting =
                setting.map(|it| format!(", with BLUEBELL_DEVICE={it}")).unwrap_or_default();
            report.ok("choice", format!("{}, from {source}{setting}", device.info().name));
            return Some((device, source.port.number));
        }
        // These have been reported already.
        Err(Error::NoLibrary { .. } | Error::NoDevice) => {}
        Err(error) => report.fail("choice", error.to_string().replace("\n  ", "; "), remedy),
    }
    None
}

struct Doctor {
    report: Report,
    machine: Machine,
    chosen: Option<(Device, u8)>,
    /// How many ports have been examined.
    ports: usize,
    active: Vec<ActivePort>,
}

struct ActivePort {
    device: String,
    subject: String,
    is_chosen: bool,
    /// Held back, so that the report ends with it.
    loopback: Option<anyhow::Result<String>>,
}

impl Doctor {
    fn device(&mut self, name: &str) {
        self.report.about(name);
        let node = &self.machine.device(name);
        // Linux's `rdma_node_type`: those past InfiniBand's three are iWARP's, usNIC's and EFA's.
        if let Some(4..) = node.number::<u8>("node_type") {
            let kind = node.text("node_type").unwrap_or_default();
            let detail = format!("it is neither InfiniBand nor RoCE (node type {kind})");
            return self.report.fail(
                "device",
                detail,
                "bluebell needs their RC transport. Use another device.",
            );
        }
        let device = match self.machine.is_live.then(|| self.open(name)) {
            Some(None) => return,
            opened => opened.flatten(),
        };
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
            pci::examine(
                &mut self.report,
                &self.machine.sys,
                &node.join("device"),
                rates.reduce(f64::max),
            );
        }
        for number in numbers {
            self.port(name, device.as_ref(), number);
        }
    }

    fn open(&mut self, name: &str) -> Option<Device> {
        let report = &mut self.report;
        let remedy = "Install rdma-core's providers (`apt install ibverbs-providers`), `sudo modprobe ib_uverbs`, and see \
                      that /dev/infiniband/uverbs* can be read and written. A container needs those devices passed in.";
        let device = match Device::options().name(name).open() {
            Ok(device) => device,
            Err(Error::NoSuchDevice { .. } | Error::NoDevice) => {
                let detail =
                    "it is in /sys, but has no node in /dev/infiniband here, or no provider";
                report.fail("device", detail, remedy);
                return None;
            }
            Err(error) => {
                report.fail("device", error, remedy);
                return None;
            }
        };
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

    fn port(&mut self, name: &str, device: Option<&Device>, number: u8) {
        let subject = format!("{name} port {number}");
        self.report.about(&subject);
        self.ports += 1;
        let (report, parent) = (&mut self.report, self.machine.device(name));
        let node = &parent.join(format!("ports/{number}"));
        let info = device.and_then(|device| device.port(number).ok());
        let state = info.map(|info| info.state).or_else(|| port::state_in(node));
        port::link(report, &parent, node, state);
        if state == Some(PortState::Active) {
            let chosen =
                self.chosen.as_ref().filter(|it| it.0.info().name == name && it.1 == number);
            let mut loopback = None;
            if let Some((device, info)) = device.zip(info) {
                // The chosen port is examined as a program would use it.
                let (device, route) = match chosen {
                    Some((chosen, _)) => (chosen, RouteOptions::new()),
                    None => (device, RouteOptions::new().port(number)),
                };
                let source = route.source(device);
                port::addressing(report, node, &info, &source);
                loopback = source.is_ok().then(|| loopback::transfer(report, device, route));
                if chosen.is_some() && matches!(loopback, Some(Ok(_))) {
                    features::examine(report, device);
                }
            } else {
                port::tables_alone(report, node);
            }
            let is_chosen = chosen.is_some();
            self.active.push(ActivePort { device: name.into(), subject, is_chosen, loopback });
        }
        counters::examine(report, node);
    }

    fn finish(self) -> Report {
        let Self { mut report, machine, ports, active, .. } = self;
        // In a copy of `/sys` there is no telling which port a program would get, so any will do.
        let works = active.iter().filter(|port| port.is_chosen || !machine.is_live).any(|port| {
            !report.has_failed(&port.device)
                && !report.has_failed(&port.subject)
                && !matches!(port.loopback, Some(Err(_)))
        });
        report.about("loopback");
        if ports > 0 && active.is_empty() {
            report.fail(
                "transfer",
                "no port is active",
                "Bring one up, as its `link` finding says.",
            );
        }
        for ActivePort { subject, loopback, .. } in active {
            match loopback {
                None => {}
                Some(Ok(detail)) => report.ok("transfer", format!("{subject}: {detail}")),
                Some(Err(error)) => {
                    let remedy = "Mend the findings above first, and look in `dmesg` for the device's own account.";
                    report.fail("transfer", format!("{subject}: {error:#}"), remedy);
                }
            }
        }
        if works {
            report.excuse_devices();
        }
        report
    }
}
