//! What a benchmark is given: a device, and a way to have its loop checked, guarded or measured.

use std::fs;
use std::hint::black_box;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bluebell::connect::{ConnectOptions, Endpoint, Offer, Request};
use bluebell::{DataPath, Device, Instant, Worker};

use crate::guard;
use crate::message::Message;
use crate::stand_in::{Loop, StandIn};

/// Longer than any run.
pub const PATIENCE: Duration = Duration::from_secs(3600);

/// About how many times slower a program runs while its instructions are counted.
pub const CALLGRIND_SLOWDOWN: u64 = 64;

#[derive(Clone, Copy, Debug)]
pub enum Mode {
    Check,
    /// With an offence to add to the loop, so that the guard can be seen to catch it.
    Guard(fn()),
    Measure(u64),
}

impl FromStr for Mode {
    type Err = std::num::ParseIntError;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        Ok(match word {
            "check" => Self::Check,
            "guard" => Self::Guard(|| {}),
            "guard+alloc" => Self::Guard(|| drop(black_box(Box::new(0)))),
            "guard+syscall" => Self::Guard(std::thread::yield_now),
            operations => Self::Measure(operations.parse()?),
        })
    }
}

/// The defaults, with keepalives too far apart to end a connection that callgrind has slowed.
pub fn connect_options<'w>() -> ConnectOptions<'w> {
    ConnectOptions::new().keepalive(Some(PATIENCE))
}

pub fn resident_bytes() -> Result<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
    let kibibytes = line.and_then(|line| line.split_whitespace().next()).context("no RssAnon")?;
    Ok(kibibytes.parse::<u64>()? * 1024)
}

#[derive(Debug)]
pub struct Harness {
    pub device: Device,
    pub stand_in: StandIn,
    /// Reported with the time, by benchmarks that have peers.
    pub bytes_per_peer: Option<u64>,
    mode: Mode,
    /// Operations in a run that is not timed, such as one under callgrind.
    short_run: u64,
}

impl Harness {
    pub fn new(path: DataPath, mode: Mode, short_run: u64) -> Result<Self> {
        // First, so that a real device is never opened.
        let stand_in = StandIn::find()?;
        let device = Device::options().path(path).open()?;
        Ok(Self { device, stand_in, bytes_per_peer: None, mode, short_run })
    }

    /// A worker with the default settings. Under the guard it does not look for device events, which
    /// is one system call every 10 ms.
    pub fn worker(&self) -> Result<Worker> {
        let worker = self.device.worker()?;
        if self.is_guarded() {
            worker.set_check_interval(None);
        } else if self.is_counted() {
            // A worker that finds itself slow reads its clock more often, so the count would depend
            // on the machine. Wrapping the clock only adds to the count.
            let slowed = move || Instant::from_nanos(worker.now().as_nanos() / CALLGRIND_SLOWDOWN);
            return Ok(self.device.worker_with_clock(slowed)?);
        }
        Ok(worker)
    }

    /// Connects two ends, with the device's turns between theirs.
    pub fn connect<'w, E: Endpoint<'w>>(
        &self,
        (near, near_options): (&'w Worker, &ConnectOptions<'w>),
        (far, far_options): (&'w Worker, &ConnectOptions<'w>),
        options: &E::Options,
    ) -> Result<(E, E)> {
        self.connect_unlike((near, near_options, options), (far, far_options, options))
    }

    pub fn connect_unlike<'w, A: Endpoint<'w>, B: Endpoint<'w>>(
        &self,
        near: (&'w Worker, &ConnectOptions<'w>, &A::Options),
        far: (&'w Worker, &ConnectOptions<'w>, &B::Options),
    ) -> Result<(A, B)> {
        const TURNS: usize = 1000;
        let offer = Offer::<A>::new(near.0, near.1, near.2)?;
        let (second, reply) = Request::parse(offer.blob(), far.1)?.accept::<B>(far.0, far.2);
        let (mut calling, mut answering) = (offer.finish(&reply)?, second?);
        let (mut first, mut second) = (None, None);
        for _ in 0..TURNS {
            first = if first.is_some() { first } else { calling.poll()? };
            self.stand_in.execute_newest();
            second = if second.is_some() { second } else { answering.poll()? };
            self.stand_in.execute_newest();
            if first.is_some() && second.is_some() {
                break;
            }
        }
        first.zip(second).context("the two ends did not connect")
    }

    pub fn is_guarded(&self) -> bool {
        matches!(self.mode, Mode::Guard(_))
    }

    pub fn is_counted(&self) -> bool {
        matches!(self.mode, Mode::Measure(operations) if operations == self.short_run)
    }

    pub fn is_check(&self) -> bool {
        matches!(self.mode, Mode::Check)
    }

    /// Runs a loop whose work the stand-in checks, through `check`.
    pub fn run_checked_by(&self, check: impl FnOnce(Loop<'_>), body: Loop<'_>) -> Result<()> {
        match self.mode {
            Mode::Check => check(body),
            Mode::Guard(offence) => guard::run(|| {
                body(self.short_run);
                offence();
            })?,
            Mode::Measure(operations) => {
                let ns = self.stand_in.measure(body, operations);
                let bytes = self.bytes_per_peer.map_or("null".into(), |bytes| bytes.to_string());
                println!(r#"{{"ns":{ns:.2},"bytes_per_peer":{bytes}}}"#);
            }
        }
        Ok(())
    }

    /// Runs a loop that delivers messages numbered from zero, and returns the last that arrived.
    pub fn run_messages(&self, mut body: impl FnMut(u64) -> Message) -> Result<()> {
        if !self.is_check() {
            return self.run(&mut |count| _ = body(count));
        }
        for number in 0..self.short_run {
            ensure!(body(1) == Message::numbered(number), "message {number} did not arrive whole");
        }
        Ok(())
    }

    /// Runs a loop whose caller checks the outcome.
    pub fn run(&self, body: Loop<'_>) -> Result<()> {
        self.run_checked_by(|body| body(self.short_run), body)
    }
}
