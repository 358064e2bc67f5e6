//! Other people's verbs programs, unmodified, as a server and a client under `bluebell sim`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::bounded;
use crate::install::{self, Unavailable};
use crate::workspace::Artifacts;

const LIMIT: Duration = Duration::from_secs(60);

/// Runs `$1` as a server, and then `$2` as its client. It prints their output only if either fails.
///
/// The namespace is empty, so the first socket to listen in it is the server's. librdmacm's listeners
/// show nowhere, so if a client is turned away, both start again. The server has to, since perftest
/// connects twice, and its second call can come before its second listener.
const SERVER_AND_CLIENT: &str = r#"
    ip link set lo up || exit
    output=$( {
        for try in 1 2 3 4 5 6 7 8 9; do
            $1 & server=$!
            if [ "$3" = tcp ]; then
                until grep -qs ' 0A ' /proc/net/tcp /proc/net/tcp6; do kill -0 $server || exit; sleep 0.02; done
            else
                sleep $((try / 5)).$((try % 5 * 2))
            fi
            said=$($2 2>&1) && { echo "$said"; wait $server; exit; }
            kill $server; wait $server
            case $said in *REJECTED* | *UNREACHABLE* | *"Unexpected CM event"* | *NoListener* | *refused*) ;; *) break ;; esac
        done
        echo "$said"; exit 1
    } 2>&1 ) || { echo "$output"; exit 1; }
    case $output in *"invalid data"* | *"bluebell sim:"*) echo "$output"; exit 1 ;; esac
    case $output in *"$4"*) ;; *) echo "$output"; exit 1 ;; esac
"#;

struct Case {
    /// The simulator's.
    flags: &'static [&'static str],
    server: String,
    client: String,
    /// How the client finds the server.
    carrier: &'static str,
    /// What one of them prints when its work is done.
    proof: &'static str,
}

const ROCE: &[&str] = &["--link", "roce"];

fn over_tcp(flags: &'static [&'static str], program: &str) -> Case {
    Case {
        flags,
        server: program.into(),
        client: format!("{program} 127.0.0.1"),
        carrier: "tcp",
        proof: "",
    }
}

fn through_librdmacm(examples: &Path) -> Vec<Case> {
    let ours = format!("{}/rping", examples.display());
    const MULTICAST: &str = "mckey -m 239.1.2.3 -b 127.0.0.1";
    let mut programs = vec![
        (
            "rping -s -V -C 10".to_owned(),
            "rping -c -a 127.0.0.1 -V -v -C 10".to_owned(),
            "rdma-ping-9",
        ),
        ("ucmatose -c 3".into(), "ucmatose -c 3 -s 127.0.0.1".into(), "test complete"),
        ("udaddy".into(), "udaddy -s 127.0.0.1".into(), "data transfers complete"),
        (MULTICAST.into(), format!("{MULTICAST} -s"), "data transfers complete"),
        (
            "rping -s -V -v".into(),
            format!("{ours} call 127.0.0.1:7174 10"),
            "data: bluebell says 9",
        ),
        (
            format!("{ours} serve 127.0.0.1:7174"),
            "rping -c -a 127.0.0.1 -V -v -C 10".into(),
            "rdma-ping-9",
        ),
        ("rdma_server".into(), "rdma_client".into(), "rdma_client: end 0"),
    ];
    for program in ["ib_write_lat -F -R", "ib_read_bw -F -R", "ib_send_bw -F -R"] {
        programs.push((program.into(), format!("{program} 127.0.0.1"), "#bytes"));
    }
    // One kind of link each: the connection manager's part differs only in how addresses resolve.
    let links = [&[][..], ROCE].into_iter().cycle();
    let case = |((server, client, proof), flags)| Case {
        flags,
        server,
        client,
        carrier: "librdmacm",
        proof,
    };
    programs.into_iter().zip(links).map(case).collect()
}

fn cases(examples: &Path) -> Vec<Case> {
    let mut cases: Vec<Case> = Vec::new();
    for transport in ["rc", "uc", "ud", "srq"] {
        for mode in ["", " -e", " -c"] {
            cases.push(over_tcp(&[], &format!("ibv_{transport}_pingpong{mode}")));
        }
    }
    for operation in ["write", "read", "send", "atomic"] {
        for measure in ["lat", "bw"] {
            // -F: do not mind the processor's frequency scaling.
            cases.push(over_tcp(&[], &format!("ib_{operation}_{measure} -F")));
        }
    }
    cases.extend([
        over_tcp(ROCE, "ibv_ud_pingpong -c -g 3"),
        over_tcp(&[], "ibv_rc_pingpong -t -n 100"),
        over_tcp(&[], "ib_send_lat -F -e"),
        over_tcp(&["--legacy-abi"], "ibv_rc_pingpong -e"),
        over_tcp(&["--chaos", "--seed", "1"], "ibv_rc_pingpong -c -N -n 100"),
    ]);
    cases.extend(through_librdmacm(examples));
    cases
}

/// Runs every program on the system's rdma-core, or on the one installed under `prefix`.
pub fn run(artifacts: &Artifacts, prefix: Option<PathBuf>) -> Result<()> {
    install::debian(&[
        "ibverbs-providers",
        "ibverbs-utils",
        "rdmacm-utils",
        "perftest",
        "iproute2",
    ])?;
    if !isolated().arg("true").status().is_ok_and(|status| status.success()) {
        return Err(Unavailable::because("cannot make a network namespace for the servers"));
    }
    let mut failed = Vec::new();
    for Case { flags, server, client, carrier, proof } in cases(&artifacts.examples) {
        let mut command = isolated();
        command.arg(&artifacts.tool).arg("sim").args(flags).arg("--");
        if let Some(prefix) = &prefix {
            // The pingpongs are that release's own; perftest is the system's, on its libraries.
            let path = format!("PATH={}/bin:{}", prefix.display(), std::env::var("PATH")?);
            command.args(["env", &path, &format!("LD_LIBRARY_PATH={}/lib", prefix.display())]);
        }
        command.args(["sh", "-c", SERVER_AND_CLIENT, "sh", &server, &client, carrier, proof]);
        let name = [flags, &[&server]].concat().join(" ");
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
pub fn isolated() -> Command {
    let mut command = Command::new("unshare");
    if !rustix::process::geteuid().is_root() {
        command.args(["--user", "--map-root-user"]);
    }
    command.args(["--net", "--"]);
    command
}
