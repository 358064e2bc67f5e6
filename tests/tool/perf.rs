//! `bluebell perf` on the rigs.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::{Outcome, TOOL, outcome, run, simulated, tool};

const MODELS: [&str; 10] = [
    "write",
    "write-imm",
    "read",
    "send",
    "fetch-add",
    "compare-swap",
    "mailbox-immediate",
    "mailbox-stamped",
    "mailbox-checksummed",
    "rpc",
];
const SWEEP: [&str; 9] =
    ["perf", "--json", "--check", "--sizes", "1,300,70000", "--batches", "1,5", "-n", "12"];

fn rows(outcome: &Outcome, kind: &str) -> Vec<Value> {
    outcome.objects().into_iter().filter(|row| row["kind"] == kind).collect()
}

/// Checks that a sweep measured every model but those skipped, and that each figure is labelled and hangs together.
#[track_caller]
fn assert_swept(outcome: &Outcome, rig: &str, path: &str, skipped: &[&str]) {
    assert_eq!(outcome.status, 0, "{outcome:#?}");
    assert!(
        outcome.objects().iter().all(|row| row["rig"] == rig && row["path"] == path),
        "{outcome:#?}"
    );
    let number = |row: &Value, name: &str| row[name].as_f64().unwrap();
    let mut expected = Vec::new();
    for model in MODELS.iter().filter(|model| !skipped.contains(model)) {
        let sizes: &[u64] =
            if ["fetch-add", "compare-swap"].contains(model) { &[8] } else { &[1, 300, 70_000] };
        expected.extend(sizes.iter().map(|size| format!("\"{model}\" {size}")));
    }
    let cases = |kind| {
        rows(outcome, kind)
            .iter()
            .map(|row| format!("{} {}", row["model"], row["size"]))
            .collect::<Vec<_>>()
    };
    assert_eq!(cases("latency"), expected, "{:?}", rows(outcome, "skipped"));
    assert_eq!(
        (cases("rate").len(), cases("skipped").len()),
        (2 * expected.len(), 3 * skipped.len())
    );
    for row in rows(outcome, "latency") {
        let quantiles = ["p50_ns", "p99_ns", "p999_ns", "max_ns"].map(|name| number(&row, name));
        assert!(row["samples"] == 12 && quantiles[0] > 0.0 && quantiles.is_sorted(), "{row}");
    }
    for row in rows(outcome, "rate") {
        let per_operation =
            number(&row, "bytes_per_second") / number(&row, "operations_per_second");
        assert!(row["operations"] == 12 && per_operation.round() == number(&row, "size"), "{row}");
    }
    assert_eq!(rows(outcome, "summary")[0]["lowest_latency"][0]["from_size"], 1);
}

#[test]
fn impossible_options_are_refused_by_name() {
    for (args, words) in [
        (&["--sizes", "0"][..], "from 1 to 64M"),
        (&["--sizes", "65M"], "from 1 to 64M"),
        (&["--sizes", "99999999999999999M"], "from 1 to 64M"),
        (&["--sizes", "4K..1K"], "backwards"),
        (&["--batches", "129"], "1..=128"),
        (&["--mtu", "1500"], "256, 512"),
        (&["--cpu", "99999"], "--cpu 99999 is not one of"),
        (&["--listen", "127.0.0.1", "127.0.0.1"], "cannot be used with"),
    ] {
        let outcome = run(&[&["perf"], args].concat());
        assert!(
            outcome.status == 2 && outcome.stdout.is_empty() && outcome.stderr.contains(words),
            "{outcome:?}"
        );
    }
}

/// Starts a listener, and gives its address and a way to wait for its end.
fn listen(mut command: Command) -> (String, u32, impl FnOnce() -> Outcome) {
    let mut child = command.args(["--listen", "127.0.0.1:0"]).spawn().unwrap();
    let mut stderr = BufReader::new(child.stderr.take().unwrap());
    let lines = (&mut stderr).lines().map(Result::unwrap);
    let address =
        { lines }.find_map(|line| Some(line.split_once("listening on ")?.1.to_owned())).unwrap();
    (address, child.id(), move || {
        let mut rest = String::new();
        stderr.read_to_string(&mut rest).unwrap();
        Outcome {
            stderr: rest,
            status: child.wait().unwrap().code().unwrap_or(-1),
            stdout: String::new(),
        }
    })
}

mod rdma_core {
    use super::*;

    #[test]
    #[ignore = "needs rdma-core"]
    fn every_model_is_measured_on_both_paths() {
        for path in ["direct", "verbs"] {
            let outcome = outcome(simulated(&[], &[&SWEEP[..], &["--path", path]].concat()));
            assert_swept(&outcome, "simulator", path, &[]);
        }
    }

    #[test]
    #[ignore = "needs rdma-core"]
    fn the_device_times_each_model_that_ends_in_a_completion() {
        let outcome = outcome(simulated(&[], &[&SWEEP[..], &["--timestamps"]].concat()));
        let untimed = ["write", "mailbox-stamped", "mailbox-checksummed", "rpc"];
        assert_swept(&outcome, "simulator", "direct", &untimed);
        assert_eq!(rows(&outcome, "setup")[0]["timestamps"], true);
    }

    #[test]
    #[ignore = "needs rdma-core"]
    fn the_data_check_holds_when_bytes_land_in_any_order() {
        let outcome = outcome(simulated(&["--chaos", "--seed", "1"], &SWEEP));
        assert_swept(&outcome, "simulator", "direct", &["mailbox-stamped"]);
    }

    #[test]
    #[ignore = "needs rdma-core"]
    fn the_data_check_catches_a_card_that_corrupts() {
        for model in ["write-imm", "read", "send", "mailbox-immediate", "rpc"] {
            // Rarely enough to spare the handshake. Some periods hit a reply's header first, which fails otherwise.
            let args = ["perf", "--check", "-m", model, "-s", "3000", "-n", "200"];
            let run = |period| {
                outcome(simulated(&["--sabotage", "corrupt", "--sabotage-every", period], &args))
            };
            let mut runs = ["11", "12", "13", "14"]
                .into_iter()
                .map(run)
                .inspect(|run| assert_eq!(run.status, 2, "{run:?}"));
            assert!(runs.any(|run| run.stderr.contains("corrupt data: byte")), "{model}");
        }
    }

    /// Sweeps `models` where 6 MiB may be locked, and gives the sizes measured and those skipped.
    fn sweep_under_a_limit(options: &[&str], models: &str) -> [Vec<Value>; 2] {
        let mut command = Command::new("prlimit");
        command.arg("--memlock=6291456");
        if rustix::process::geteuid().is_root() {
            command.args(["setpriv", "--bounding-set=-ipc_lock"]);
        }
        command.args([TOOL, "sim"]).args(options).args(["--", TOOL, "perf", "--json"]);
        command.args(["-m", models, "-s", "1M,8M", "-b", "16", "-n", "8"]);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let outcome = outcome(command);
        assert_eq!(outcome.status, 0, "{outcome:#?}");
        let skipped = rows(&outcome, "skipped");
        assert!(skipped.iter().all(|row| row["reason"].to_string().contains("ulimit -l")));
        [rows(&outcome, "rate"), skipped]
            .map(|rows| rows.iter().map(|row| row["size"].clone()).collect())
    }

    #[test]
    #[ignore = "needs rdma-core"]
    fn sizes_over_the_locked_memory_limit_are_skipped() {
        assert_eq!(sweep_under_a_limit(&[], "read,rpc"), [[1 << 20; 2], [8 << 20; 2]]);
    }

    #[test]
    #[ignore = "needs rdma-core"]
    fn the_simulator_can_waive_that_limit() {
        let [measured, _] = sweep_under_a_limit(&["--unlimited-memlock"], "read");
        assert_eq!(measured, [1 << 20, 8 << 20]);
    }

    #[test]
    #[ignore = "needs rdma-core"]
    fn the_table_and_the_plot_say_that_they_are_of_the_simulator() {
        let plot = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&plot, "an older and longer plot".repeat(10_000)).unwrap();
        let args = [
            "perf",
            "-m",
            "read,send",
            "-s",
            "1K..4K",
            "--milliseconds",
            "5",
            "--svg",
            plot.path().to_str().unwrap(),
        ];
        let outcome = outcome(simulated(&[], &args));
        let figures: Vec<_> = outcome
            .stdout
            .lines()
            .take_while(|line| *line != "Summary")
            .filter(|line| line.contains("B/s"))
            .collect();
        assert!(
            figures.len() == 12 && figures.iter().all(|line| line.ends_with("simulator")),
            "{outcome:#?}"
        );
        assert!(outcome.stdout.contains("Summary\nsimulator: a software device"));
        assert!(!outcome.stdout.contains('\x1b') && !outcome.stderr.contains('\x1b'));

        let svg = std::fs::read_to_string(&plot).unwrap();
        assert!(
            svg.contains("latency by size (simulator)")
                && svg.ends_with("</svg>\n")
                && !svg.contains("NaN")
        );
        assert_eq!(
            svg.matches("<circle").count(),
            2 * (3 + 3 + 2),
            "two panels and a legend for each model"
        );
    }

    #[test]
    #[ignore = "needs rdma-core"]
    fn different_options_are_named_at_both_ends_and_a_stranger_is_turned_away() {
        let (address, _, listener) = listen(simulated(&[], &["perf", "--sizes", "64", "--check"]));
        TcpStream::connect(&address).unwrap().write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
        let client =
            outcome(simulated(&[], &["perf", &address, "--sizes", "1K", "--batches", "2"]));
        let listener = listener();
        let differences = "--sizes is 64 at the listener but 1024 at the client; --check is set at the listener but unset at the client\n";
        for end in [&client, &listener] {
            assert!(end.status == 2 && end.stderr.contains(differences), "{end:?}");
        }
        assert!(listener.stderr.contains("away: the peer is not `bluebell perf`"), "{listener:?}");
    }

    #[test]
    #[ignore = "needs rdma-core"]
    fn an_absent_or_silent_peer_is_reported() {
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        // Bound, so that the port stays ours, but not listening.
        let absent = TcpStream::connect(silent.local_addr().unwrap()).unwrap();
        // At the client's own address, TCP could connect it to itself.
        let absent = absent.local_addr().map(|it| ([127, 0, 0, 2], it.port()).into());
        let cases = [
            (absent, "cannot reach 127.0.0.2"),
            (silent.local_addr(), "did not answer within 4 s"),
        ];
        let clients = cases.map(|(address, words)| {
            (simulated(&[], &["perf", &address.unwrap().to_string()]).spawn().unwrap(), words)
        });
        for (client, words) in clients {
            let outcome = Outcome::of(client);
            assert!(outcome.status == 2 && outcome.stderr.contains(words), "{outcome:?}");
        }
    }

    /// Stops one end of an endless round, and gives what the other prints and its exit status.
    fn freeze(end: &str, other: &str, model: &str) -> String {
        // One shell starts both ends, so that they share a simulator.
        let mut shell = tool(&["sim", "--", "sh"]).env("TOOL", TOOL).spawn().unwrap();
        let mut input = shell.stdin.take().unwrap();
        let mut output = BufReader::new(shell.stdout.take().unwrap()).lines().map(Result::unwrap);
        writeln!(input, r#"exec 2>&1; "$TOOL" perf --listen 127.0.0.1:0 & listener=$!"#).unwrap();
        let address = output.find_map(|line| Some(line.split_once("listening on ")?.1.to_owned()));
        let options = format!("{} -m {model} -s 8 -n 4000000000", address.unwrap());
        writeln!(input, r#""$TOOL" perf {options} & client=$!"#).unwrap();
        assert!(output.any(|line| line.contains("p99.9")));
        let script = format!(
            "sleep 1; kill -STOP ${end}
             for _ in $(seq 100); do kill -0 ${other} 2>/dev/null && sleep 0.2; done
             kill -KILL ${end}; wait ${other}; echo status $?"
        );
        writeln!(input, "{script}").unwrap();
        drop(input);
        let printed = Vec::from_iter(output).join("\n");
        shell.wait().unwrap();
        printed
    }

    #[test]
    #[ignore = "needs rdma-core"]
    fn a_frozen_peer_is_reported_by_either_end_even_while_its_card_answers() {
        std::thread::scope(|scope| {
            for (end, other, model) in [
                ("listener", "client", "read"),
                ("listener", "client", "rpc"),
                ("client", "listener", "send"),
            ] {
                scope.spawn(move || {
                    let printed = freeze(end, other, model);
                    let is_named = printed.contains("did not answer for 3 s: it is frozen");
                    assert!(is_named && printed.contains("status 2"), "{model}: {printed}");
                });
            }
        });
    }

    #[test]
    #[ignore = "needs rdma-core"]
    fn a_peer_that_offers_no_heartbeats_gets_none_and_owes_none() {
        let (address, _, listener) = listen(simulated(&[], &["perf"]));
        let mut socket = TcpStream::connect(&address).unwrap();
        let plan = r#"{"models":[],"sizes":[],"batches":[],"check":false}"#;
        writeln!(socket, r#"{{"bluebell_perf":{{"version":1}}}}"#).unwrap();
        writeln!(socket, r#"{{"propose":{{"plan":{plan}}}}}"#).unwrap();
        std::thread::sleep(std::time::Duration::from_secs(4));
        writeln!(socket, r#""bye""#).unwrap();
        let mut received = String::new();
        socket.read_to_string(&mut received).unwrap();
        assert!(received.starts_with(r#"{"welcome":"#) && received.ends_with("}\n"), "{received}");
        assert_eq!(listener().status, 0);
    }

    #[test]
    #[ignore = "needs rdma-core"]
    fn a_closed_pipe_ends_it_quietly() {
        let mut child = simulated(&[], &["perf", "--json"]).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
        let outcome = Outcome::of(child);
        assert_eq!((outcome.status, outcome.stderr.as_str()), (0, ""));
    }
}

mod rxe {
    use super::*;

    #[test]
    #[ignore = "needs the rxe rig"]
    fn every_safe_model_is_measured_between_two_processes() {
        let (address, _, listener) = listen(tool(&["perf"]));
        let outcome = run(&[&SWEEP[..], &[&address]].concat());
        assert_swept(&outcome, "rxe", "verbs", &["mailbox-stamped"]);
        assert!(rows(&outcome, "summary")[0]["notes"].to_string().contains("does not promise"));
        assert_eq!(listener().status, 0);
    }

    #[test]
    #[ignore = "needs the rxe rig"]
    fn a_pinned_listener_that_is_killed_in_mid_round_is_reported() {
        let (address, pid, listener) = listen(tool(&["perf", "--cpu", "0"]));
        let mut client = tool(&["perf", &address, "-m", "write", "-s", "8", "-n", "4000000000"])
            .spawn()
            .unwrap();
        let mut stdout = BufReader::new(client.stdout.take().unwrap()).lines();
        assert!(stdout.any(|line| line.unwrap().contains("p99.9")));
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        std::thread::sleep(std::time::Duration::from_secs(2));
        assert!(
            Command::new("sh").args(["-c", &format!("kill -9 {pid}")]).status().unwrap().success()
        );
        listener();
        let outcome = Outcome::of(client);
        assert!(status.contains("Cpus_allowed_list:\t0\n"), "{status}");
        assert!(outcome.status == 2 && outcome.stderr.contains("write of 8 B: "), "{outcome:?}");
        assert!(
            outcome.stderr.contains("the connection")
                && !outcome.stderr.contains("nothing arrived"),
            "{outcome:?}"
        );
    }
}
