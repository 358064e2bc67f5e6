//! What only some programs need: librdmacm, datagrams, multicast, timestamps and device memory.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bluebell::connect::cm;
use bluebell::route::RouteOptions;
use bluebell::ud::DatagramOptions;
use bluebell::{Access, Device, Error, GidType, Inline, op};

use super::report::Report;

const TIMEOUT: Duration = Duration::from_secs(3);
/// Of local scope (RFC 2365). Nothing is sent to it.
const GROUP: Ipv4Addr = Ipv4Addr::new(239, 255, 74, 71);

/// None of these can fail the host: connections work without them.
pub fn examine(report: &mut Report, device: &Device) {
    type Check = fn(&Device) -> Result<String>;
    let checks: [(&str, Check, &str); 5] = [
        ("librdmacm", librdmacm, "Connect over TCP or by blobs instead. Multicast needs it."),
        ("datagrams", datagrams, "Look in `dmesg`, and use connections meanwhile."),
        (
            "multicast",
            multicast,
            "It needs librdmacm, and on InfiniBand an IPoIB address. Broadcast also works over connections.",
        ),
        ("timestamps", timestamps, "Use the CPU's clock instead."),
        ("device_memory", device_memory, "Copy through a region of host memory instead."),
    ];
    for (name, check, remedy) in checks {
        match check(device) {
            Ok(detail) => report.ok(name, detail),
            Err(error) => report.note(name, format!("{error:#}"), remedy),
        }
    }
}

fn librdmacm(device: &Device) -> Result<String> {
    let source = RouteOptions::new().source(device)?.gid;
    // An InfiniBand GID is no IP address.
    let is_ip = source.gid_type != GidType::InfiniBand;
    let ip = if is_ip { source.gid.ip() } else { IpAddr::from(Ipv4Addr::LOCALHOST) };
    let resolved = cm::device_for((ip, 0).into(), TIMEOUT)?;
    Ok(format!("{ip} resolves to {}", resolved.info().name))
}

fn small() -> DatagramOptions {
    DatagramOptions::new().send_depth(8).receive_depth(2)
}

/// Sends a datagram to its own queue, and gives its timestamp.
fn echo(device: &Device, options: &DatagramOptions) -> Result<Option<bluebell::Timestamp>> {
    let worker = device.worker()?;
    let mut queue = worker.datagram_queue(&device.domain()?, options)?;
    let itself = queue.destination(&queue.address())?;
    queue.post(&itself, op::send(Inline(b"bluebell")))?;
    let datagram = queue.recv(TIMEOUT)?.context("a datagram to this port did not arrive")?;
    ensure!(*datagram == *b"bluebell", "a datagram arrived changed");
    Ok(datagram.timestamp())
}

fn datagrams(device: &Device) -> Result<String> {
    echo(device, &small()).map(|_| "one went to this port and arrived intact".into())
}

fn multicast(device: &Device) -> Result<String> {
    let worker = device.worker()?;
    worker.datagram_queue(&device.domain()?, &small())?.join(GROUP.into(), TIMEOUT)?;
    Ok(format!("joined and left {GROUP}"))
}

fn timestamps(device: &Device) -> Result<String> {
    let clock = device.clock()?;
    let before = clock.now()?;
    let arrived = echo(device, &small().timestamps(true))?.context("a completion had none")?;
    ensure!(!clock.between(before, arrived).is_zero(), "a completion was older than its work");
    Ok(format!("a clock of {} kHz stamps completions", clock.khz()))
}

/// Without a GPU there is no dma-buf to offer, but a kernel that knows the command says that none was given.
fn device_memory(device: &Device) -> Result<String> {
    match device.domain()?.device_memory(-1, 0, 1, Access::empty()) {
        Err(Error::Invalid { .. }) => Ok("the driver takes dma-bufs; none was tried".into()),
        Err(error) => Err(error.into()),
        Ok(_) => bail!("the driver took a descriptor that is not open"),
    }
}
