//! `bluebell perf`: the latency and rate of each way of moving data.
//!
//! The [`client`] walks the [`plan`], and tells the [`listener`] each step over the [`control`] socket. For each
//! case they [`open`] a connection and a [`mod@bench`] on it: [`verbs`], [`mailbox`] or [`rpc`].

mod bench;
mod client;
mod control;
mod destination;
mod listener;
mod mailbox;
mod open;
mod pattern;
mod plan;
mod print;
mod results;
mod rpc;
mod stream;
mod summary;
mod svg;
mod verbs;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;

use anyhow::{Context, anyhow, ensure};
use bluebell::route::RouteOptions;
use bluebell::{DataPath, Device, DeviceClock, Mtu};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::output;
use control::Control;
use destination::Destination;
use plan::Plan;
use results::{Point, Setup};

const DEFAULT_PORT: u16 = 7472;
const EXAMPLES: &str = "\
Examples:
  bluebell perf                                    both ends on this host
  bluebell perf --listen 10.0.0.1                  on one host, and on the other:
  bluebell perf 10.0.0.1 -m write,send -s 1..1M --svg link.svg
  bluebell sim -- bluebell perf -s 8,4K            with no RDMA device

Exit status: 0 if anything was measured, 2 on any error, corrupt data included.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The listener to measure against; without one, both ends run on this host [default port: 7472]
    #[arg(value_name = "HOST[:PORT]")]
    peer: Option<String>,
    /// Answer one client at this address. Anyone who can reach it is served
    #[arg(short, long, value_name = "ADDRESS[:PORT]", conflicts_with_all = ["peer", "svg", "timestamps"])]
    listen: Option<String>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// Also plot the figures in this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Time latencies by the device's timestamps, for the models that end in a completion
    #[arg(long)]
    timestamps: bool,
    #[command(flatten)]
    plan: Plan,
    #[command(flatten)]
    end: EndArgs,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "This end")]
struct EndArgs {
    /// The RDMA device [default: the one that BLUEBELL_DEVICE chooses, or else the best]
    #[arg(short, long, value_name = "NAME")]
    device: Option<String>,
    /// The data path [default: the fastest that the device has]
    #[arg(long)]
    path: Option<PathArg>,
    /// The device's port [default: the first that is active]
    #[arg(long, value_name = "N")]
    device_port: Option<u8>,
    /// The slot of the port's GID table [default: a routable RoCE v2 address]
    #[arg(long, value_name = "N")]
    gid_index: Option<u8>,
    /// The largest path MTU to use
    #[arg(long, value_name = "BYTES", value_parser = parse_mtu)]
    mtu: Option<Mtu>,
    /// Pin to this core; on one host, name a second for the other end
    #[arg(long, value_delimiter = ',', value_name = "N[,N]")]
    cpu: Vec<usize>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum PathArg {
    Direct,
    Verbs,
}

/// This host's side of the link.
struct Local {
    device: Device,
    route: RouteOptions,
    /// If the client times by it.
    clock: Option<DeviceClock>,
}

impl Local {
    fn open(args: &EndArgs, timestamps: bool) -> anyhow::Result<Self> {
        let mut options = Device::options();
        if let Some(name) = &args.device {
            options = options.name(name);
        }
        match args.path {
            Some(PathArg::Direct) => options = options.path(DataPath::Direct),
            Some(PathArg::Verbs) => options = options.path(DataPath::Verbs),
            None => {}
        }
        // A stream of SENDs may outrun its receiver. The watch bounds that wait.
        let mut route = RouteOptions::new().rnr_retries(None);
        if let Some(port) = args.device_port {
            route = route.port(port);
        }
        if let Some(index) = args.gid_index {
            route = route.gid_index(index);
        }
        if let Some(mtu) = args.mtu {
            route = route.max_mtu(mtu);
        }
        let device = options.open()?;
        route.source(&device)?;
        let clock = timestamps.then(|| device.clock()).transpose()?;
        Ok(Self { device, route, clock })
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let one_host = args.peer.is_none() && args.listen.is_none();
    check_cpus(&args.end.cpu, if one_host { 2 } else { 1 })?;
    let local = Local::open(&args.end, args.timestamps)?;
    let plot = args.svg.as_deref().map(Destination::check).transpose()?;

    if let Some(address) = &args.listen {
        let mut control = listener::accept(&with_port(address))?;
        let served = pin(args.end.cpu.first())
            .and_then(|()| listener::serve(&local, &mut control, &args.plan));
        control.settle(served)?;
        output::diagnose("done; the client has the figures");
        return Ok(ExitCode::SUCCESS);
    }
    let (setup, points) = match &args.peer {
        Some(peer) => measure(&args, &local, Control::dial(&with_port(peer))?)?,
        None => measure_on_one_host(&args, &local)?,
    };
    if let Some(plot) = plot {
        plot.write(&svg::Plot { setup: &setup, points: &points }.to_string())?;
    }
    Ok(ExitCode::SUCCESS)
}

fn measure(
    args: &Args,
    local: &Local,
    mut control: Control,
) -> anyhow::Result<(Setup, Vec<Point>)> {
    let measured = pin(args.end.cpu.first()).and_then(|()| {
        client::run(local, &mut control, &args.plan, args.peer.is_none(), args.json)
    });
    control.settle(measured)
}

fn measure_on_one_host(args: &Args, local: &Local) -> anyhow::Result<(Setup, Vec<Point>)> {
    let (near, mut far) = Control::pair()?;
    thread::scope(|scope| {
        // Whatever goes wrong at this end reaches the client through the socket.
        scope.spawn(move || {
            let served = pin(args.end.cpu.get(1))
                .and_then(|()| listener::greet(&mut far, control::STEP_TIMEOUT))
                .and_then(|()| listener::serve(local, &mut far, &args.plan));
            far.settle(served).is_ok()
        });
        measure(args, local, near)
    })
}

fn check_cpus(cpus: &[usize], ends: usize) -> anyhow::Result<()> {
    ensure!(
        cpus.len() <= ends,
        "--cpu names {} cores, but only {ends} of the ends run here",
        cpus.len()
    );
    let allowed = sched_getaffinity(None).context("cannot find this process's cores")?;
    match cpus.iter().find(|cpu| **cpu >= CpuSet::MAX_CPU || !allowed.is_set(**cpu)) {
        Some(cpu) => Err(anyhow!(
            "--cpu {cpu} is not one of the {} cores that this process may use",
            allowed.count()
        )),
        None => Ok(()),
    }
}

fn pin(cpu: Option<&usize>) -> anyhow::Result<()> {
    let Some(&cpu) = cpu else { return Ok(()) };
    let mut set = CpuSet::new();
    set.set(cpu);
    sched_setaffinity(None, &set).with_context(|| format!("cannot pin to core {cpu}"))
}

fn with_port(address: &str) -> String {
    match address.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(ip) => SocketAddr::new(ip, DEFAULT_PORT).to_string(),
        Err(_) if address.contains(':') => address.to_owned(),
        Err(_) => format!("{address}:{DEFAULT_PORT}"),
    }
}

fn parse_mtu(text: &str) -> Result<Mtu, &'static str> {
    text.parse().ok().and_then(Mtu::from_bytes).ok_or("an MTU is 256, 512, 1024, 2048 or 4096")
}
