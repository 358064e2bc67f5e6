//! `bluebell decode`: finds the CQE and WQE dumps in a log and explains them.
//!
//! [`lines`] turns any file into plain lines, [`scanner`] picks out the [`header`]s and [`row`]s of hex,
//! [`assembler`] sorts those into each [`source`]'s [`dump`], and [`render`] prints the result.

mod assembler;
mod dump;
mod header;
mod lines;
mod render;
mod ring;
mod row;
mod scanner;
mod source;

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;

use crate::output;
use dump::Found;
use lines::Lines;
use scanner::Scanner;

const EXAMPLES: &str = "\
Examples:
  dmesg | bluebell decode
  bluebell decode --json job.log
  echo 00000008001234020000000800000000 00007f00000010000000abcd00000000 | bluebell decode --wqe

Exit status: 0 if every dump was decoded, 1 if there was none or one was cut off, 2 on any other error.";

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
    let (input, name): (Box<dyn Read>, _) = match args.file.filter(|path| path.as_os_str() != "-") {
        Some(path) => {
            let file = File::open(&path).with_context(|| format!("cannot open {path:?}"))?;
            (Box::new(file), format!("{path:?}"))
        }
        None => {
            if io::stdin().is_terminal() {
                output::diagnose("paste the log, then press Ctrl-D");
            }
            (Box::new(io::stdin().lock()), "standard input".to_owned())
        }
    };

    let mut lines = Lines::new(input);
    let mut scanner = Scanner::new(args.wqe);
    let mut printer = Printer { out: output::stdout(), json: args.json, decoded: 0, damaged: 0 };
    while let Some((number, text)) = lines.next().with_context(|| format!("cannot read {name}"))? {
        scanner.line(number, text).try_for_each(|found| printer.print(found))?;
    }
    scanner.finish().try_for_each(|found| printer.print(found))?;

    if printer.decoded + printer.damaged == 0 {
        output::diagnose(format_args!("no CQE or WQE dump found in {name}"));
    }
    Ok(ExitCode::from(u8::from(printer.decoded == 0 || printer.damaged > 0)))
}

struct Printer<W> {
    out: W,
    json: bool,
    decoded: u64,
    damaged: u64,
}

impl<W: Write> Printer<W> {
    fn print(&mut self, found: Found) -> io::Result<()> {
        match found {
            Found::Entry(entry) => {
                self.decoded += 1;
                if self.json {
                    return output::json_line(&mut self.out, &render::json(&entry));
                }
                let gap = if self.decoded > 1 { "\n" } else { "" };
                write!(self.out, "{gap}{}", render::Text(&entry))
            }
            Found::Damaged { line, reason } => {
                self.damaged += 1;
                output::diagnose(format_args!("line {line}: {reason}"));
                Ok(())
            }
        }
    }
}
