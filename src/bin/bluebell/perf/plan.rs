//! What to measure, and how two ends agree on it.

use std::fmt;

use anyhow::ensure;
use bluebell::mailbox::Arrival;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::output;

pub const MAX_SIZE: usize = 64 << 20;
pub const MAX_BATCH: usize = 128;
pub const ATOMIC_SIZE: usize = size_of::<u64>();
const DEFAULT_SIZES: [usize; 10] =
    [1, 8, 64, 512, 4 << 10, 32 << 10, 256 << 10, 2 << 20, 16 << 20, MAX_SIZE];
const DEFAULT_BATCHES: [usize; 2] = [1, 16];
const DEFAULT_MILLISECONDS: u64 = 200;

/// A way of moving data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Model {
    /// RDMA WRITE; the receiver polls the last byte
    Write,
    /// RDMA WRITE with immediate; the receiver polls for a completion
    WriteImm,
    /// RDMA READ
    Read,
    /// SEND into posted receives
    Send,
    /// Atomic fetch-and-add, always of 8 bytes
    FetchAdd,
    /// Atomic compare-and-swap, always of 8 bytes
    CompareSwap,
    /// A mailbox of records, each announced by a completion
    MailboxImmediate,
    /// A mailbox of records, with a stamp in each cache line
    MailboxStamped,
    /// A mailbox of records, each with a checksum
    MailboxChecksummed,
    /// A call with an empty reply
    Rpc,
}

impl Model {
    pub fn is_atomic(self) -> bool {
        matches!(self, Self::FetchAdd | Self::CompareSwap)
    }

    pub fn arrival(self) -> Option<Arrival> {
        match self {
            Self::MailboxImmediate => Some(Arrival::Immediate),
            Self::MailboxStamped => Some(Arrival::Stamped),
            Self::MailboxChecksummed => Some(Arrival::Checksummed),
            _ => None,
        }
    }

    /// Whether the end of a round trip is a completion that the program sees.
    pub fn has_timestamps(self) -> bool {
        !matches!(self, Self::Write | Self::MailboxStamped | Self::MailboxChecksummed | Self::Rpc)
    }

    /// Whether latency is half of a ping-pong. The rest are round trips by nature, and are timed whole.
    pub fn is_one_way(self) -> bool {
        !self.is_atomic() && !matches!(self, Self::Read | Self::Rpc)
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// The sizes that one argument stands for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sizes(Vec<usize>);

/// What to measure. A listener takes from its peer whatever it was not given.
#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "What to measure")]
pub struct Plan {
    /// The ways of moving data [default: all]
    #[arg(short, long, alias = "model", value_delimiter = ',', value_name = "MODEL,...")]
    models: Vec<Model>,
    /// Sizes from 1 to 64M, as in 8,4K or the doubling range 1..64M [default: 1 to 64M in ten steps]
    #[arg(short, long, alias = "size", value_delimiter = ',', value_parser = parse_sizes, value_name = "SIZE,...")]
    sizes: Vec<Sizes>,
    /// Operations to a doorbell when measuring rates; for RPC, calls in flight [default: 1,16]
    #[arg(short, long, alias = "batch", value_delimiter = ',', value_name = "N,...",
          value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..=MAX_BATCH as u64))]
    batches: Vec<usize>,
    /// Roughly how long to spend on each figure [default: 200]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=3_600_000))]
    milliseconds: Option<u64>,
    /// Take exactly this many operations for each figure instead
    #[arg(short = 'n', long, value_name = "N", conflicts_with = "milliseconds",
          value_parser = clap::value_parser!(u64).range(1..=u64::from(u32::MAX)))]
    pub iterations: Option<u64>,
    /// Check the data that arrives, which slows the figures
    #[arg(long)]
    pub check: bool,
}

impl Plan {
    pub fn models(&self) -> Vec<Model> {
        sorted_or(self.models.clone(), Model::value_variants())
    }

    pub fn sizes(&self) -> Vec<usize> {
        sorted_or(
            self.sizes.iter().flat_map(|sizes| sizes.0.iter().copied()).collect(),
            &DEFAULT_SIZES,
        )
    }

    pub fn batches(&self) -> Vec<usize> {
        sorted_or(self.batches.clone(), &DEFAULT_BATCHES)
    }

    pub fn milliseconds(&self) -> u64 {
        self.milliseconds.unwrap_or(DEFAULT_MILLISECONDS)
    }

    /// Each model with each of its sizes.
    pub fn cases(&self) -> Vec<Case> {
        let sizes = |model: Model| if model.is_atomic() { vec![ATOMIC_SIZE] } else { self.sizes() };
        let cases = |model| {
            sizes(model).into_iter().map(move |size| Case { model, size, check: self.check })
        };
        self.models().into_iter().flat_map(cases).collect()
    }

    /// Checks that every option that this listener was given is also the client's.
    pub fn agree_with(&self, client: &Self) -> anyhow::Result<()> {
        let options = self.options().into_iter().zip(client.options());
        let differing = options.filter(|((_, given, ours), (.., theirs))| *given && ours != theirs);
        let differences: Vec<_> = differing
            .map(|((name, _, ours), (.., theirs))| {
                format!("--{name} is {ours} at the listener but {theirs} at the client")
            })
            .collect();
        ensure!(
            differences.is_empty(),
            "the two sides have different options: {}",
            differences.join("; ")
        );
        Ok(())
    }

    /// Each option's name, whether it was given, and its value.
    fn options(&self) -> [(&'static str, bool, String); 6] {
        fn list(items: impl IntoIterator<Item: ToString>) -> String {
            items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
        }
        let unset = || "unset".to_owned();
        let milliseconds = self.iterations.map_or(self.milliseconds().to_string(), |_| unset());
        [
            ("models", !self.models.is_empty(), list(self.models())),
            ("sizes", !self.sizes.is_empty(), list(self.sizes())),
            ("batches", !self.batches.is_empty(), list(self.batches())),
            ("milliseconds", self.milliseconds.is_some(), milliseconds),
            (
                "iterations",
                self.iterations.is_some(),
                self.iterations.map_or_else(unset, |count| count.to_string()),
            ),
            ("check", self.check, if self.check { "set".into() } else { unset() }),
        ]
    }
}

/// One model at one size, which gets a connection of its own.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Case {
    pub model: Model,
    pub size: usize,
    pub check: bool,
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", self.model, output::size(self.size as u64))
    }
}

/// A stretch of work whose length both ends know, so that neither need look at its socket meanwhile.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Round {
    pub count: u64,
    /// `None` times each operation alone; `Some` streams them.
    pub batch: Option<usize>,
}

fn sorted_or<T: Ord + Clone>(mut items: Vec<T>, default: &[T]) -> Vec<T> {
    items.sort();
    items.dedup();
    if items.is_empty() { default.to_vec() } else { items }
}

fn parse_sizes(text: &str) -> Result<Sizes, String> {
    let (first, last) = text.split_once("..").unwrap_or((text, text));
    let (first, last) = (parse_size(first)?, parse_size(last)?);
    if first > last {
        return Err("the range runs backwards".into());
    }
    Ok(Sizes(
        std::iter::successors(Some(first), |size| (*size < last).then(|| last.min(size * 2)))
            .collect(),
    ))
}

fn parse_size(text: &str) -> Result<usize, String> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = match unit.trim() {
        "" | "b" => Some(1),
        "k" | "kb" | "kib" => Some(1 << 10),
        "m" | "mb" | "mib" => Some(1 << 20),
        _ => None,
    };
    let size =
        unit.zip(number.parse::<usize>().ok()).and_then(|(unit, number)| number.checked_mul(unit));
    size.filter(|size| (1..=MAX_SIZE).contains(size))
        .ok_or_else(|| "a size is a whole number from 1 to 64M, such as 512, 4K or 2M".into())
}
