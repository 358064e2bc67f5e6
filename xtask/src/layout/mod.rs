//! `cargo xtask layout`: every hardware struct and binding against rdma-core's headers, and every
//! wire format against its record.

mod bindings;
mod hardware;
mod probe;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use bluebell_layouts::WIRE;

use self::probe::{Subject, Verdict};
use crate::{install, workspace};

pub const PACKAGES: &[&str] =
    &["gcc", "libc6-dev", "binutils", "libibverbs-dev", "ibverbs-providers", "librdmacm-dev"];

const RECORD: &str = "layouts/wire.txt";

#[derive(Debug, Default, clap::Args)]
pub struct Args {
    /// Compare with the rdma-core installed under this prefix, not the system's
    #[arg(long, value_name = "DIRECTORY")]
    pub prefix: Option<PathBuf>,
    /// Accept the wire formats as they are now, and rewrite their record
    #[arg(long)]
    pub record: bool,
    /// Print no byte maps
    #[arg(long, short)]
    pub quiet: bool,
}

pub fn run(args: Args) -> Result<()> {
    let headers = check_headers(args.prefix.as_deref(), args.quiet);
    let wire = check_wire(args.record, args.quiet);
    headers.and(wire)
}

fn check_headers(prefix: Option<&Path>, quiet: bool) -> Result<()> {
    install::debian(PACKAGES)?;
    let mut subjects = hardware::subjects()?;
    subjects.extend(bindings::subjects());
    let verdicts = probe::ask_compiler(&subjects, prefix)?;

    let (mut agreed, mut absent, mut differences) = (0, Vec::new(), Vec::new());
    let facts = subjects.iter().flat_map(|s| s.facts.iter().map(move |fact| (&s.name, fact)));
    for ((subject, fact), verdict) in facts.zip(verdicts) {
        match verdict {
            Verdict::Agrees => agreed += 1,
            Verdict::Absent => absent.push(format!("{subject}: {}", fact.what)),
            Verdict::Differs(theirs) => differences
                .push(format!("{subject}: {} is {} in Rust, {theirs} in C", fact.what, fact.ours)),
        }
    }
    differences.extend(bindings::wrong_versions(prefix)?);
    if !quiet {
        subjects.iter().for_each(print_byte_map);
    }
    println!("{agreed} sizes, offsets, constants and signatures agree with rdma-core's headers.");
    if !absent.is_empty() {
        println!("These headers do not have:\n  {}", absent.join("\n  "));
    }
    ensure!(differences.is_empty(), "rdma-core disagrees:\n  {}", differences.join("\n  "));
    Ok(())
}

fn print_byte_map(subject: &Subject) {
    let Some(size) = subject.size else { return };
    println!("{} ({size} bytes)", subject.name);
    let mut end = 0;
    for (name, bytes) in &subject.fields {
        if end < bytes.start {
            println!("  {end:>4}..{:<4} -", bytes.start);
        }
        println!("  {:>4}..{:<4} {name}", bytes.start, bytes.end);
        end = end.max(bytes.end);
    }
    if end < size {
        println!("  {end:>4}..{size:<4} -");
    }
    println!();
}

fn check_wire(rewrite: bool, quiet: bool) -> Result<()> {
    let path = workspace::root().join(RECORD);
    if rewrite {
        fs::write(&path, WIRE.to_string())?;
    }
    if !quiet {
        WIRE.layouts().for_each(|layout| println!("\n{}", layout.byte_map()));
    }
    WIRE.check(&fs::read_to_string(path)?).map_err(|mismatch| {
        anyhow!("{mismatch}\nIf that is meant, raise the format's version and pass --record.")
    })?;
    println!("{} wire layouts agree with {RECORD}.", WIRE.layouts().count());
    Ok(())
}
