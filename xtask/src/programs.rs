//! Other people's verbs programs, unmodified, as a server and a client under `bluebell sim`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::bounded;
use crate::install::{self, Unavailable};

const LIMIT: Duration = Duration::from_secs(60);

/// Runs its arguments as a server, and then as that server's client. It prints their output only
/// if either fails. The namespace is empty, so the first socket to listen in it is the server's.
const SERVER_AND_CLIENT: &str = r#"
    ip link set lo up || exit
    output=$( {
        "$@" & server=$!
        until grep -qs ' 0A ' /proc/net/tcp /proc/net/tcp6; do kill -0 $server || exit; sleep 0.02; done
        "$@" 127.0.0.1 || { kill $server; exit 1; }
        wait $server
    } 2>&1 ) || { echo "$output"; exit 1; }
    case $output in *"invalid data"* | *"bluebell sim:"*) echo "$output"; exit 1 ;; esac
"#;

/// The simulator's flags, and a program with its own.
type Case = (&'static [&'static str], String);

fn cases() -> Vec<Case> {
    let mut cases: Vec<Case> = Vec::new();
    for transport in ["rc", "uc", "ud", "srq"] {
        for mode in ["", " -e", " -c"] {
            cases.push((&[], format!("ibv_{transport}_pingpong{mode}")));
        }
    }
    for operation in ["write", "read", "send", "atomic"] {
        for measure in ["lat", "bw"] {
            // -F: do not mind the processor's frequency scaling.
            cases.push((&[], format!("ib_{operation}_{measure} -F")));
        }
    }
    cases.extend([
        (&["--link", "roce"][..], "ibv_ud_pingpong -c -g 3".into()),
        (&[], "ibv_rc_pingpong -t -n 100".into()),
        (&[], "ib_send_lat -F -e".into()),
        (&["--legacy-abi"], "ibv_rc_pingpong -e".into()),
        (&["--chaos", "--seed", "1"], "ibv_rc_pingpong -c -N -n 100".into()),
    ]);
    cases
}

/// Runs every program on the system's rdma-core, or on the one installed under `prefix`.
pub fn run(tool: &Path, prefix: Option<PathBuf>) -> Result<()> {
    install::debian(&["ibverbs-providers", "ibverbs-utils", "perftest", "iproute2"])?;
    if !isolated().arg("true").status().is_ok_and(|status| status.success()) {
        return Err(Unavailable::because("cannot make a network namespace for the servers"));
    }
    let mut failed = Vec::new();
    for (flags, program) in cases() {
        let mut command = isolated();
        command.arg(tool).arg("sim").args(flags).args(["--", "sh", "-c", SERVER_AND_CLIENT, "sh"]);
        if let Some(prefix) = &prefix {
            // The pingpongs are that release's own; perftest is the system's, on its libraries.
            let path = format!("PATH={}/bin:{}", prefix.display(), std::env::var("PATH")?);
            command.args(["env", &path, &format!("LD_LIBRARY_PATH={}/lib", prefix.display())]);
        }
        command.args(program.split(' '));
        let name = [flags, &[&program]].concat().join(" ");
        let started = Instant::now();
        match bounded::status(&mut command, LIMIT) {
            Ok(status) if status.success() => println!("{name}: ok in {:.1?}", started.elapsed()),
            outcome => {
                println!(
                    "{name}: FAILED: {}",
                    outcome.map_or_else(|error| error.to_string(), |status| status.to_string())
                );
                failed.push(name);
            }
        }
    }
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

/// The servers listen on every address, so each pair gets a network of its own.
fn isolated() -> Command {
    let mut command = Command::new("unshare");
    if !rustix::process::geteuid().is_root() {
        command.args(["--user", "--map-root-user"]);
    }
    command.args(["--net", "--"]);
    command
}
