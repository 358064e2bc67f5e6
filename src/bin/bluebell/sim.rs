//! `bluebell sim`: runs a command on a software ConnectX.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::Context;
use bluebell_sim::description::{Host, check_name};
use bluebell_sim::host::shared::{self, Change};
use bluebell_sim::host::{self, Faulty, Options};
use bluebell_sim::{LinkLayer, Sabotage};
use clap::{ArgGroup, ValueEnum, value_parser};
use encoding_rs_io::DecodeReaderBytes;

/// More than a description may have, so that an endless file is refused for its length.
const MOST_BYTES_READ: u64 = 5 << 20;

#[derive(Debug, clap::Args)]
#[command(group = ArgGroup::new("instead").args(["set", "list", "serve"]).conflicts_with_all(["command", "host", "name"]))]
#[command(override_usage = "bluebell sim [OPTIONS] -- <COMMAND>...\n       \
                            bluebell sim --network <NAME> <--list|--set <CHANGE>>")]
pub struct Args {
    /// Be the host that this file describes, as `bluebell doctor --describe` writes it
    #[arg(long, value_name = "FILE", conflicts_with = "link")]
    host: Option<PathBuf>,
    /// Be one host among this user's other commands that name the same network
    #[arg(long, value_name = "NAME", value_parser = name)]
    network: Option<String>,
    /// This host's name there [default: the file's, or else host1, host2 and so on]
    #[arg(long, value_name = "NAME", value_parser = name, requires = "network")]
    name: Option<String>,
    /// Run nothing, but list the ports of that network
    #[arg(long, requires = "network")]
    list: bool,
    /// Run nothing, but change that network: HOST[/DEVICE[/PORT]]=down|init|armed|active|cut|mended|removed
    #[arg(long, value_name = "CHANGE", requires = "network")]
    set: Vec<Change>,
    /// Be the process that runs that network
    #[arg(long, hide = true, requires = "network")]
    serve: bool,
    /// Take every liberty that a card legally may: reorder, overtake and delay
    #[arg(long)]
    chaos: bool,
    /// Seed the card's choices [default: 0, or with --chaos a random one, which is printed]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// What the one port speaks, without --host
    #[arg(long, value_enum, default_value_t = Link::Infiniband)]
    link: Link,
    /// What the card promises about a message's bytes [default: in-order on x86 without --chaos]
    #[arg(long, value_enum)]
    placement: Option<Placement>,
    /// Be a host that cannot map registers write-combining, and so has no BlueFlame
    #[arg(long)]
    no_write_combining: bool,
    /// The pages of doorbell registers that each context may allocate
    #[arg(long, value_name = "N", default_value_t = Options::MAX_UARS)]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(Options::MAX_UARS)))]
    uars: u32,
    /// Let programs register any amount of memory, whatever their `ulimit -l`
    #[arg(long)]
    unlimited_memlock: bool,
    /// Be an old kernel, with the write() commands and no RDMA_VERBS_IOCTL
    #[arg(long)]
    legacy_abi: bool,
    /// Be a faulty card that still reports success, to prove that a test notices
    #[arg(long, value_enum, value_name = "FAULT")]
    sabotage: Option<Fault>,
    /// Sabotage one message in every N
    #[arg(long, value_name = "N", default_value_t = 7, requires = "sabotage")]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    sabotage_every: u64,
    /// The program to run, and its arguments
    #[arg(required_unless_present = "instead", trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Link {
    Infiniband,
    Roce,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Placement {
    InOrder,
    AnyOrder,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Fault {
    Corrupt,
    Drop,
    Misorder,
}

fn name(name: &str) -> Result<String, String> {
    check_name(name).map(|()| name.into())
}

fn read_host(path: &Path) -> anyhow::Result<Host> {
    let mut bytes = Vec::new();
    DecodeReaderBytes::new(File::open(path)?).take(MOST_BYTES_READ).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).parse()?)
}

impl Args {
    fn host(&self) -> anyhow::Result<Host> {
        let host = match (&self.host, self.link) {
            (Some(path), _) => read_host(path).with_context(|| format!("{path:?}"))?,
            (None, Link::Infiniband) => Host::with_one_port(LinkLayer::InfiniBand),
            (None, Link::Roce) => Host::with_one_port(LinkLayer::Ethernet),
        };
        Ok(Host { name: self.name.clone().or(host.name), ..host })
    }

    fn options(&self) -> Options {
        let mut options = Options::default();
        (options.chaos, options.seed) = (self.chaos, self.seed);
        let usual = options.places_in_order && !self.chaos;
        options.places_in_order = self.placement.map_or(usual, |it| it == Placement::InOrder);
        options.write_combining = !self.no_write_combining;
        options.uars = self.uars;
        options.limits_locked_memory = !self.unlimited_memlock;
        options.ioctl = !self.legacy_abi;
        options.sabotage = self.sabotage.map(|fault| {
            let sabotage = match fault {
                Fault::Corrupt => Sabotage::Corrupt,
                Fault::Drop => Sabotage::Drop,
                Fault::Misorder => Sabotage::Misorder,
            };
            Faulty { sabotage, period: self.sabotage_every }
        });
        options
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match &args.network {
        Some(_) if args.serve => return Err(shared::serve().into()),
        Some(network) if args.list => {
            io::stdout().write_all(shared::describe(network)?.as_bytes())?
        }
        Some(network) if !args.set.is_empty() => shared::change(network, &args.set)?,
        _ => return run_command(&args),
    }
    Ok(ExitCode::SUCCESS)
}

fn run_command(args: &Args) -> anyhow::Result<ExitCode> {
    let (host, options) = (args.host()?, args.options());
    let (program, arguments) = args.command.split_first().context("no command to run")?;
    let mut command = Command::new(program);
    command.args(arguments);
    let status = match &args.network {
        Some(network) => {
            let tool = std::env::current_exe().context("cannot find this program's own file")?;
            let server = || {
                let mut server = Command::new(&tool);
                server.args(["sim", "--serve", &format!("--network={network}")]);
                server
            };
            shared::run(network, &server, &host, &options, command)
        }
        None => host::run(&host, &options, command),
    };
    match status {
        Ok(status) => Ok(host::pass_on(status)),
        // The statuses that shells and `env` give.
        Err(host::Error::Command { program, source }) => {
            let _ = writeln!(io::stderr(), "bluebell: cannot run {}: {source}", program.display());
            Ok(ExitCode::from(if source.kind() == io::ErrorKind::NotFound { 127 } else { 126 }))
        }
        Err(error) => Err(error.into()),
    }
}
