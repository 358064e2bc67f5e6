//! The `bluebell` tool.

mod decode;
mod doctor;
mod header;
mod output;
mod perf;
mod rig;
mod sim;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Diagnose an RDMA host, measure a link, explain an error, or simulate a ConnectX.
#[derive(Debug, Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Examine this host's RDMA devices, and say how to mend what is wrong
    Doctor(doctor::Args),
    /// Measure latency and rate, between two hosts or on one
    Perf(perf::Args),
    /// Explain the RDMA errors, and the CQE and WQE dumps, in a log
    Decode(decode::Args),
    /// Write a C header from message layouts
    Header(header::Args),
    /// Run a verbs program, and all its children, on a software ConnectX
    Sim(sim::Args),
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Doctor(args) => doctor::run(args),
        Command::Perf(args) => perf::run(args),
        Command::Decode(args) => decode::run(args),
        Command::Header(args) => header::run(args),
        Command::Sim(args) => sim::run(args),
    }
}

fn main() -> ExitCode {
    run(Cli::parse().command).unwrap_or_else(|error| {
        if output::is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        output::diagnose(format_args!("{error:#}"));
        ExitCode::from(2)
    })
}
