//! What a report says about the card and its host.

use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Result, ensure};
use bluebell::route::RouteOptions;
use bluebell::{Device, PortState};

use super::Args;
use crate::workspace;

/// Fails if the card could carry no traffic.
pub fn gather(device: &Device, args: &Args) -> Result<Vec<(String, String)>> {
    let info = device.info();
    let mut facts = Vec::new();
    let mut add = |name: &str, value: Option<String>| {
        facts.push((name.to_owned(), value.unwrap_or_else(|| "unknown".into())));
    };

    let sysfs = |file: &str| line_of(&format!("/sys/class/infiniband/{}/{file}", info.name));
    let kind = if info.simulated { "simulated, " } else { "" };
    let card = format!("{}, {kind}vendor {:#x}, part {}", info.name, info.vendor_id, info.part_id);
    add("Card", Some(card));
    add("Board", sysfs("board_id"));
    add("Firmware", Some(info.firmware.clone()));
    let link = sysfs("device/current_link_speed").zip(sysfs("device/current_link_width"));
    add("PCIe", link.map(|(speed, width)| format!("{speed} x{width}")));

    let ports = (1..=info.ports).map(|port| device.port(port)).collect::<Result<Vec<_>, _>>()?;
    let active = ports.iter().any(|port| port.state == PortState::Active);
    ensure!(active, "no port of {} is active; `bluebell doctor` says more", info.name);
    for port in ports {
        let state = format!("{:?}, {:?}, MTU {}", port.state, port.link_layer, port.mtu);
        add(&format!("Port {}", port.number), Some(state));
    }

    let source = RouteOptions::new().source(device)?;
    add("Source", Some(format!("{source}, P_Key {:#06x}", source.pkey)));
    add("Path", Some(format!("{}: {}", device.path(), device.path_reason())));
    add("Doorbell", Some(device.worker()?.doorbell().to_string()));
    let system = rustix::system::uname();
    let (release, machine) =
        (system.release().to_string_lossy(), system.machine().to_string_lossy());
    add("Kernel", Some(format!("Linux {release}, {machine}")));
    add("CPU", cpu());
    add("rdma-core", rdma_core());
    add("Environment", Some(environment()));
    if args.no_suite {
        add("Conformance suite", Some("not run: --no-suite".into()));
    }
    add("Peer", Some(peer(args)));
    add(
        "bluebell",
        Some(format!("{} {}", env!("CARGO_PKG_VERSION"), commit().unwrap_or_default())),
    );
    Ok(facts)
}

fn line_of(path: &str) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

fn cpu() -> Option<String> {
    let text = fs::read_to_string("/proc/cpuinfo").ok()?;
    let mut entries = text.lines().filter_map(|line| line.split_once(':'));
    let (_, model) = entries.find(|(key, _)| matches!(key.trim(), "model name" | "CPU part"))?;
    Some(model.trim().to_owned())
}

/// The loaded library's file name ends in the release: `libmlx5.so.1.24.44.0` is from 44.0.
fn rdma_core() -> Option<String> {
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let version = maps.lines().find_map(|line| line.split_once("/libmlx5.so.1."))?.1;
    Some(format!("{} (libmlx5.so.1.{version})", version.split_once('.')?.1))
}

fn environment() -> String {
    let variables = env::vars_os()
        .map(|(name, value)| format!("{}={}", name.display(), value.display()))
        .filter(|setting| {
            ["MLX5_", "RDMAV_", "BLUEBELL_DEVICE="].iter().any(|it| setting.starts_with(it))
        });
    variables.reduce(|all, next| all + " " + &next).unwrap_or_else(|| "nothing set".into())
}

fn peer(args: &Args) -> String {
    match (args.peer, args.listen) {
        (Some(_), _) => "another host, which listens",
        (_, Some(_)) => "another host, which connects",
        _ => "none: the card talks to itself",
    }
    .into()
}

fn commit() -> Option<String> {
    let mut git = Command::new("git");
    git.args(["describe", "--always", "--dirty"]).current_dir(workspace::root());
    let output = git.stderr(Stdio::null()).output().ok()?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}
