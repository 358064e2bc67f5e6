//! `bluebell sim`: runs a command on a software ConnectX.

use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::process::{Command, ExitCode};

use anyhow::Context;
use bluebell_sim::host::{self, Options};
use bluebell_sim::{Chaos, LinkLayer, Sabotage};
use clap::{ValueEnum, value_parser};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Take every liberty that a card legally may: reorder, overtake and delay
    #[arg(long)]
    chaos: bool,
    /// Seed the card's choices [default: 0, or with --chaos a random one, which is printed]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// What the port speaks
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
    #[arg(required = true, trailing_var_arg = true)]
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

impl Args {
    fn options(&self) -> Options {
        let mut options = Options::default();
        if self.chaos {
            options.chaos = Chaos::all();
            options.seed = RandomState::new().hash_one(()) >> 32;
        }
        options.seed = self.seed.unwrap_or(options.seed);
        options.link_layer = match self.link {
            Link::Infiniband => LinkLayer::InfiniBand,
            Link::Roce => LinkLayer::Ethernet,
        };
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
            (sabotage, self.sabotage_every)
        });
        options
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let options = args.options();
    if args.chaos && args.seed.is_none() {
        let _ = writeln!(io::stderr(), "bluebell sim: chaos with --seed {}", options.seed);
    }
    let (program, arguments) = args.command.split_first().context("no command to run")?;
    let mut command = Command::new(program);
    command.args(arguments);
    match host::run(&options, command) {
        Ok(status) => Ok(host::pass_on(status)),
        // The statuses that shells and `env` give.
        Err(host::Error::Command { program, source }) => {
            let _ = writeln!(io::stderr(), "bluebell: cannot run {}: {source}", program.display());
            Ok(ExitCode::from(if source.kind() == io::ErrorKind::NotFound { 127 } else { 126 }))
        }
        Err(error) => Err(error.into()),
    }
}
