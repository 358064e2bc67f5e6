//! Development commands: `cargo xtask --help` lists them.

mod aarch64;
mod api;
mod bench;
mod bounded;
mod c;
mod demo;
mod disassembly;
mod fuzz;
mod hw_test;
mod install;
mod layers;
mod layout;
mod memcheck;
mod mutants;
mod package;
mod programs;
mod rxe;
mod soak;
mod test;
mod workspace;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Demonstrates, tests and measures bluebell
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Send a file through a mailbox, on the best device present or else on the simulator
    Demo(demo::Args),
    /// Install what is missing, then run every rig but hardware
    Test(test::Args),
    /// Run the suite and the hardware checks on a ConnectX host, and write a report
    HwTest(hw_test::Args),
    /// Build the C library, and install it with its headers and the tool
    InstallC(c::install::Args),
    /// Check every layout against rdma-core's headers and the recorded wire formats
    Layout(layout::Args),
    /// Check the public API and the C ABI against their records
    Api(api::Args),
    /// Check that no import in the library runs upwards
    Layers,
    /// Run the suite, a scenario or a command on Soft-RoCE, in QEMU guests
    Rxe(rxe::Args),
    /// Measure CPU cost beside libmlx5, UCX and a minimal C poster
    Bench(bench::Args),
    /// Replay a million work requests through libmlx5, and compare what each wrote
    Differential(bench::differential::Args),
    /// Check the order of stores and barriers in the machine code
    Barriers(disassembly::Args),
    /// Run the sim rig and the recorded layouts for aarch64, under qemu-user
    Aarch64(aarch64::Args),
    /// Run the sim rig under valgrind, which finds stray and uninitialised accesses
    Memcheck(memcheck::Args),
    /// Fuzz the parsers with libFuzzer
    Fuzz(fuzz::Args),
    /// Count how many of a sample of mutants the tests catch
    Mutants(mutants::Args),
    /// Check every message among many peers, under chaos, kills and reconnections
    Soak(soak::Args),
    /// Package every crate, then build a program and install the tool from that and from git
    Package,
    #[command(subcommand, hide = true)]
    Guest(rxe::client::Action),
}

fn main() -> ExitCode {
    // Before any build can replace the file.
    workspace::this_program();
    run(Task::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(task: Task) -> Result<ExitCode> {
    match task {
        Task::Demo(args) => demo::run(args)?,
        Task::Test(args) => test::run(args)?,
        Task::HwTest(args) => hw_test::run(args)?,
        Task::InstallC(args) => c::install::run(args)?,
        Task::Layout(args) => layout::run(args)?,
        Task::Api(args) => api::run(args)?,
        Task::Layers => layers::check()?,
        Task::Bench(args) => bench::run(args)?,
        Task::Differential(args) => bench::differential::run(args)?,
        Task::Barriers(args) => disassembly::run(args)?,
        Task::Aarch64(args) => aarch64::run(args)?,
        Task::Memcheck(args) => memcheck::run(args)?,
        Task::Fuzz(args) => fuzz::run(args)?,
        Task::Mutants(args) => mutants::run(args)?,
        Task::Soak(args) => soak::run(args)?,
        Task::Package => package::check_all()?,
        Task::Rxe(args) => return rxe::run(args),
        Task::Guest(action) => return rxe::client::run(action),
    }
    Ok(ExitCode::SUCCESS)
}
