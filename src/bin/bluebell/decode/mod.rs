//! `bluebell decode`: finds the RDMA errors and the dumps in a log, and explains them.
//!
//! [`lines`] turns any file into plain lines, which the [`finder`] searches in two ways:
//!
//! - [`scanner`] picks out the [`header`]s and [`row`]s of hex, and [`assembler`] sorts those into each
//!   [`source`]'s [`dump`].
//! - [`message`] reads the words, for a [`report`] of a completion's [`status`] or of a failed [`command`].
//!
//! The [`printer`] folds repeats into a [`summary`], and has [`render`] lay out the rest.

mod assembler;
mod command;
mod dump;
mod finder;
mod header;
mod lines;
mod live;
mod message;
mod printer;
mod render;
mod report;
mod ring;
mod row;
mod scanner;
mod source;
mod status;
mod summary;

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;

use crate::output;
use finder::Finder;
use lines::Lines;
use live::Live;
use printer::Printer;

const EXAMPLES: &str = "\
Examples:
  dmesg | bluebell decode
  bluebell decode --json job.log
  echo 00000008001234020000000800000000 00007f00000010000000abcd00000000 | bluebell decode --wqe

Exit status: 0 if all that was found was decoded, 1 if nothing was found or a dump was cut off, 2 on any other error.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The log; standard input if absent or "-"
    file: Option<PathBuf>,
    /// Read bare hex as send WQEs, one a line, and not as CQEs
    #[arg(long)]
    wqe: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (input, name): (Box<dyn Read + Send>, _) =
        match args.file.filter(|path| path.as_os_str() != "-") {
            Some(path) => {
                let file = File::open(&path).with_context(|| format!("cannot open {path:?}"))?;
                (Box::new(file), format!("{path:?}"))
            }
            None => {
                if io::stdin().is_terminal() {
                    output::diagnose("paste the log, then press Ctrl-D");
                }
                (Box::new(io::stdin()), "standard input".to_owned())
            }
        };

    let mut lines = Lines::new(Live::new(input).context("cannot start a thread")?);
    let mut finder = Finder::new(args.wqe);
    let mut printer = Printer::new(output::stdout(), args.json);
    let outcome = loop {
        match lines.next() {
            Ok(Some((number, text))) => finder.line(number, text),
            Err(error) if error.kind() == ErrorKind::WouldBlock => finder.pause(),
            end => break end.map(drop),
        }
        printer.drain(&mut finder)?;
    };
    finder.finish();
    printer.drain(&mut finder)?;
    printer.finish()?;
    outcome.with_context(|| format!("cannot read {name}"))?;

    if printer.decoded + printer.damaged == 0 {
        output::diagnose(format_args!(
            "no CQE or WQE dump found in {name}, and no failed completion or firmware command"
        ));
    }
    Ok(ExitCode::from(u8::from(printer.decoded == 0 || printer.damaged > 0)))
}
