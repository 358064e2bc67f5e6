//! What can be learned only by using the device.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use bluebell::connect::{self, ConnectOptions, Connection, Endpoint};
use bluebell::route::RouteOptions;
use bluebell::{Access, Device, Doorbell, Placement, QueueOptions, Worker, op};

use super::report::Report;
use crate::output::size;
use crate::rig::Rig;

/// Several packets at any MTU, yet within the smallest locked-memory limit.
const BYTES: usize = 8 << 10;
const TIMEOUT: Duration = Duration::from_secs(10);
const DEPTH: usize = 8;

pub fn doorbell(report: &mut Report, device: &Device) {
    let worker = match device.worker() {
        Ok(worker) => worker,
        Err(error) => return report.fail("doorbell", error, "See `dmesg`."),
    };
    let detail = format!("{}: {}", worker.doorbell(), worker.doorbell_reason());
    if worker.doorbell() == Doorbell::Plain {
        let remedy = "Each lone request then costs a PCIe round trip more. Unset MLX5_SHUT_UP_BF; in a virtual machine, \
                      use a host and guest that allow write-combining; or stop programs that hold the card's registers.";
        report.warn("doorbell", detail, remedy);
    } else {
        report.ok("doorbell", detail);
    }
}

/// Moves data between two queue pairs of one port by WRITE, SEND and READ, and reports the arrival modes on the way.
pub fn transfer(
    report: &mut Report,
    device: &Device,
    route: RouteOptions,
) -> anyhow::Result<String> {
    let worker = device.worker()?;
    let queue = QueueOptions::new().route(route).send_depth(DEPTH).receive_depth(DEPTH);
    let options = ConnectOptions::new().queue(queue).timeout(TIMEOUT);
    let (mut near, mut far) = connect::pair_with::<Connection, Connection>(
        (&worker, &options, &()),
        (&worker, &options, &()),
    )?;
    arrival_modes(report, far.placement());

    // The two halves go out by WRITE and by SEND, and come back together by READ.
    let sent: Vec<u8> = (0..2 * BYTES).map(|at| (1 + at % 251) as u8).collect();
    let ours = near.domain().region(2 * BYTES, Access::empty())?;
    let theirs = far.domain().region(2 * BYTES, Access::REMOTE_WRITE | Access::REMOTE_READ)?;
    ours.write(0, &sent)?;
    near.post(op::write(ours.span().slice(0, BYTES)?, theirs.remote()).signaled(0))?;
    wait(&worker, || near.poll_send())?.result().context("the WRITE failed")?;

    far.post_recv(theirs.span().slice(BYTES, BYTES)?, 0)?;
    near.post(op::send(ours.span().slice(BYTES, BYTES)?).signaled(0))?;
    wait(&worker, || near.poll_send())?.result().context("the SEND failed")?;
    wait(&worker, || far.poll_recv())?.result().context("the receive failed")?;

    let mut returned = vec![0; sent.len()];
    ours.write(0, &returned)?;
    near.post(op::read(ours.span(), theirs.remote()).signaled(0))?;
    wait(&worker, || near.poll_send())?.result().context("the READ failed")?;
    ours.read(0, &mut returned)?;
    ensure!(returned == sent, "the data came back changed");

    let rig = Rig::of(device).label().map(|label| format!(" ({label})")).unwrap_or_default();
    Ok(format!(
        "{} went out by WRITE and SEND and came back intact by READ{rig}",
        size(sent.len() as u64)
    ))
}

fn arrival_modes(report: &mut Report, placement: Placement) {
    if placement >= Placement::Within128Bytes {
        let extent =
            if placement == Placement::WholeMessage { "each message" } else { "each 128 bytes" };
        report.ok(
            "arrival_modes",
            format!("immediate, checksummed and stamped: the device places {extent} in order"),
        );
    } else {
        report.note(
            "arrival_modes",
            "immediate and checksummed, but not stamped: the device does not promise to place data in order",
            "Use the default, or checksummed to poll memory. Never take a message's last byte as proof of the rest.",
        );
    }
}

fn wait<T>(worker: &Worker, mut poll: impl FnMut() -> Option<T>) -> anyhow::Result<T> {
    let began = Instant::now();
    loop {
        if let Some(ended) = poll() {
            return Ok(ended);
        }
        ensure!(began.elapsed() < TIMEOUT, "nothing completed within {} s", TIMEOUT.as_secs());
        worker.relax();
    }
}
