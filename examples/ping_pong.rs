//! Round trips between two hosts, through a mailbox.
//!
//! ```text
//! host-a$ cargo run --release --example ping_pong -- listen 192.0.2.7:7471
//! host-b$ cargo run --release --example ping_pong -- connect 192.0.2.7:7471
//! ```

use bluebell::connect::{Disconnected, Endpoint, Listener};
use bluebell::mailbox::{Mailbox, MailboxError};
use bluebell::{Device, Worker};
use std::error::Error;
use std::process::ExitCode;
use std::time::Duration;

bluebell::layout! {
    struct Ball { stroke: u64 }
}

type Table<'w> = Mailbox<'w, Ball, Ball>;

const ROUNDS: u64 = 1000;
const PATIENCE: Duration = Duration::from_secs(120);

fn pong(worker: &Worker, address: &str) -> Result<(), Box<dyn Error>> {
    let mut listener = Listener::<Table>::bind(worker, address)?;
    println!("listening on {}", listener.local_addr());
    let mut table = listener.accept(PATIENCE)?;
    let mut returned = 0;
    loop {
        match table.recv(worker.now() + PATIENCE) {
            Ok(ball) => table.try_send(&ball)?,
            Err(MailboxError::Disconnected(Disconnected::Closed)) => break,
            Err(error) => return Err(error.into()),
        }
        returned += 1;
    }
    println!("returned {returned} balls to {}", table.peer().address());
    Ok(())
}

fn ping(worker: &Worker, address: &str) -> Result<(), Box<dyn Error>> {
    let mut table = Table::connect(worker, address)?;
    let mut times = Vec::new();
    for stroke in 0..ROUNDS {
        let start = worker.now();
        table.try_send(&Ball { stroke })?;
        if table.recv(start + PATIENCE)? != (Ball { stroke }) {
            return Err("another ball came back".into());
        }
        times.push(worker.now() - start);
    }
    table.close(PATIENCE)?;
    times.sort();
    let (device, median) = (worker.device(), times[times.len() / 2]);
    let name = &device.info().name;
    let label = if device.info().simulated { ", simulated" } else { "" };
    println!("{ROUNDS} round trips on {name} ({}{label}): median {median:.1?}", device.path());
    Ok(())
}

fn run() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (play, address): (fn(&Worker, &str) -> _, _) = match &arguments[..] {
        [role, address] if role == "listen" => (pong, address),
        [role, address] if role == "connect" => (ping, address),
        _ => return Err("usage: ping_pong listen|connect HOST:PORT".into()),
    };
    play(&Device::open_default()?.worker()?, address)
}

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
