//! `bluebell header`: message layouts for C and C++.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use bluebell::layout::Schema;
use encoding_rs_io::DecodeReaderBytes;

/// More than a schema may have, so that an endless file is refused for its length.
const MOST_BYTES_READ: u64 = 5 << 20;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Declarations as `layout!` takes them, or a Rust file that has them in `layout!`
    file: PathBuf,
    /// The file is a record of layouts instead
    #[arg(long)]
    record: bool,
    /// An identifier that no other such header of the program has [default: from the file's name]
    #[arg(long)]
    name: Option<String>,
    /// Write the header here, and not to standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (mut bytes, path) = (Vec::new(), args.file.display());
    let read = File::open(&args.file).and_then(|file| {
        DecodeReaderBytes::new(file).take(MOST_BYTES_READ).read_to_end(&mut bytes)
    });
    read.with_context(|| format!("cannot read {path}"))?;
    let text = String::from_utf8_lossy(&bytes);

    let schema = if args.record { Schema::from_record(&text) } else { text.parse() };
    let is_record = schema.is_err() && !args.record && text.contains(", fingerprint ");
    let schema = schema.with_context(|| {
        format!("{path}{}", if is_record { " (for a record, pass --record)" } else { "" })
    })?;
    let name = args.name.unwrap_or_else(|| {
        let stem = args
            .file
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .replace(|it: char| !it.is_ascii_alphanumeric(), "_");
        if stem.starts_with(|first: char| first.is_ascii_alphabetic()) {
            stem
        } else {
            format!("layouts_{stem}")
        }
    });
    let header = schema.c_header(&name)?;
    match args.output {
        Some(output) => fs::write(&output, header)
            .with_context(|| format!("cannot write {}", output.display()))?,
        None => io::stdout().write_all(header.as_bytes())?,
    }
    Ok(ExitCode::SUCCESS)
}
