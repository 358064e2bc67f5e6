//! Sends a file through a mailbox, on the best device present or else on the simulator.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bluebell::connect::{self, ConnectOptions};
use bluebell::mailbox::{MailboxError, MailboxOptions, Records};
use bluebell::sim::Simulator;
use bluebell::{Device, Worker};
use bluebell_mlx5::explain::{self, Transport};
use clap::Parser;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use xxhash_rust::xxh3::Xxh3;

const CHUNK: usize = 64 << 10;
const LARGE_FILE: u64 = 16 << 20;
const PATIENCE: Duration = Duration::from_secs(60);

/// Sends a file through a mailbox, and shows how it went
#[derive(Parser)]
#[command(name = "demo", bin_name = "cargo xtask demo")]
struct Args {
    /// The file to send [default: this program's source]
    file: Option<PathBuf>,
    /// Where the receiver writes its copy
    #[arg(long, value_name = "COPY")]
    out: Option<PathBuf>,
}

fn main() -> ExitCode {
    match run(&Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Prints a line. The copy goes on even if nobody reads the commentary.
macro_rules! say {
    ($($text:tt)*) => { _ = writeln!(io::stdout(), $($text)*) };
}

fn run(args: &Args) -> Result<()> {
    let (source, len) = open_source(args)?;
    let worker = open_device()?.worker()?;
    describe(&worker);

    let (anyone, options) =
        (ConnectOptions::new(), MailboxOptions::new().max_record(CHUNK).ring_bytes(16 * CHUNK));
    let end = (&worker, &anyone, &options);
    let (mut sender, mut receiver) = connect::pair_with::<Records, Records>(end, end)?;

    // The first record gives the length. It is short, so it goes inline, in the WQE itself.
    sender.try_send(&len.to_le_bytes())?;
    show_wqe(&sender)?;
    let announced = u64::from_le_bytes(receiver.recv(worker.now() + PATIENCE)?.try_into()?);

    let copy: Box<dyn Write> = match &args.out {
        Some(path) => {
            Box::new(File::create(path).with_context(|| format!("cannot create {path:?}"))?)
        }
        None => Box::new(io::sink()),
    };
    let start = Instant::now();
    let copied =
        transfer(&worker, (source, &mut sender), (BufWriter::new(copy), &mut receiver), announced)?;
    let took = start.elapsed();

    show_counters("The sender's queue pair", sender.queue_pair().stats().iter());
    show_counters("The sender's mailbox", sender.stats().iter());
    show_counters("The receiver's mailbox", receiver.stats().iter());
    say!("\nCopied {} in {took:.2?}, and the checksums match.", HumanBytes(copied));
    Ok(())
}

/// The bytes to send, and how many the file system says there are.
fn open_source(args: &Args) -> Result<(Box<dyn Read>, u64)> {
    let Some(path) = &args.file else {
        let source = include_bytes!("demo.rs");
        return Ok((Box::new(&source[..]), source.len() as u64));
    };
    let file = File::open(path).with_context(|| format!("cannot open {path:?}"))?;
    let source = file.metadata()?;
    ensure!(!source.is_dir(), "{path:?} is a directory; name a file");
    if let Some(Ok(copy)) = args.out.as_ref().map(fs::metadata) {
        let same = source.is_file() && (source.dev(), source.ino()) == (copy.dev(), copy.ino());
        ensure!(!same, "the copy would overwrite {path:?}; give --out another name");
    }
    Ok((Box::new(file), source.len()))
}

fn open_device() -> Result<Device> {
    match Device::open_default() {
        Ok(device) => Ok(device),
        Err(reason) => {
            say!("Using the simulator, a software ConnectX, because: {reason}\n");
            Ok(Simulator::new().device()?)
        }
    }
}

fn describe(worker: &Worker) {
    let device = worker.device();
    say!("Device    {}", device.info().name);
    say!("Path      {}: {}", device.path(), device.path_reason());
    say!("Doorbell  {}: {}", worker.doorbell(), worker.doorbell_reason());
}

fn show_wqe(sender: &Records) -> Result<()> {
    let Some(wqe) = sender.queue_pair().last_wqe() else {
        say!("\nOn this path the provider builds the WQEs, so there is none to show.");
        return Ok(());
    };
    say!("\nThe first message's work queue entry, {} bytes", wqe.len());
    explain::wqe(&wqe, Transport::Connected, |field| {
        let line =
            format!("  {:<18} {:<18} {}", field.name, field.value.to_string(), field.meaning);
        say!("{}", line.trim_end());
    })?;
    Ok(())
}

fn show_counters(title: &str, counters: impl Iterator<Item = (&'static str, u64)>) {
    say!("\n{title}");
    for (name, count) in counters.filter(|&(_, count)| count != 0) {
        say!("  {name:<22} {count:>12}");
    }
}

/// Plays both ends in turn, and returns the bytes copied. An empty record ends the file.
fn transfer(
    worker: &Worker,
    (mut source, sender): (impl Read, &mut Records),
    (mut copy, receiver): (impl Write, &mut Records),
    len: u64,
) -> Result<u64> {
    let progress = if len >= LARGE_FILE { ProgressBar::new(len) } else { ProgressBar::hidden() };
    progress.set_style(ProgressStyle::with_template(
        "{wide_bar} {bytes}/{total_bytes} {bytes_per_sec}",
    )?);
    let (mut sent, mut received) = (Xxh3::new(), Xxh3::new());
    let mut chunk = Vec::with_capacity(CHUNK);
    let mut read_chunk = |chunk: &mut Vec<u8>| {
        chunk.clear();
        source.by_ref().take(CHUNK as u64).read_to_end(chunk).context("cannot read the file")
    };
    read_chunk(&mut chunk)?;
    let mut all_sent = false;
    loop {
        while !all_sent {
            match sender.try_send(&chunk) {
                Err(MailboxError::Full) => break,
                outcome => outcome?,
            }
            sent.update(&chunk);
            all_sent = chunk.is_empty();
            if !all_sent {
                read_chunk(&mut chunk)?;
            }
        }
        match receiver.try_recv()? {
            None => worker.relax(),
            Some([]) => break,
            Some(record) => {
                received.update(record);
                copy.write_all(record).context("cannot write the copy")?;
                progress.inc(record.len() as u64);
            }
        }
    }
    progress.finish_and_clear();
    copy.flush().context("cannot write the copy")?;
    ensure!(sent.digest() == received.digest(), "what arrived differs from what was sent");
    Ok(progress.position())
}
