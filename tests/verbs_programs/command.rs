//! Status, signals, streams and tidiness. These need a shell and nothing from rdma-core.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::{TOOL, sim, succeeds, text};

fn shell(script: &str) -> Command {
    let mut command = sim(&[]);
    command.args(["sh", "-c", script]);
    command
}

/// Starts a command, and waits for its first line.
fn start(command: &mut Command) -> (Child, String) {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    (child, line.trim().to_owned())
}

fn signal(child: &Child, name: &str) {
    succeeds(Command::new("sh").args(["-c", &format!("kill -{name} {}", child.id())]));
}

fn is_running(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn the_exit_status_and_the_streams_pass_through() {
    let script = "read word; echo ready $word; echo complaint >&2; exit 42";
    let mut command = shell(script);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(b"steady\n").unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(42));
    assert_eq!((&*text(&output.stdout), &*text(&output.stderr)), ("ready steady\n", "complaint\n"));
}

#[test]
fn death_by_a_signal_is_passed_on() {
    for (name, number) in
        [("TERM", libc::SIGTERM), ("KILL", libc::SIGKILL), ("SEGV", libc::SIGSEGV)]
    {
        let status = shell(&format!("ulimit -c 0; kill -{name} $$")).status().unwrap();
        assert_eq!(status.signal(), Some(number));
    }
}

#[test]
fn signals_reach_the_command() {
    for name in ["TERM", "USR1", "USR2", "ALRM"] {
        let script = format!("trap 'exit 7' {name}; sleep 60 & echo ready; wait");
        let (mut child, _) = start(&mut shell(&script));
        signal(&child, name);
        assert_eq!(child.wait().unwrap().code(), Some(7), "{name}");
    }
}

#[test]
fn the_command_inherits_no_descriptor_and_no_blocked_signal() {
    for probe in [&["ls", "/proc/self/fd"][..], &["grep", "SigBlk", "/proc/self/status"]] {
        let plain = succeeds(Command::new(probe[0]).args(&probe[1..]));
        assert_eq!(text(&succeeds(sim(&[]).args(probe)).stdout), text(&plain.stdout));
    }
}

#[test]
fn a_command_that_cannot_run_gets_the_shells_statuses() {
    for (program, code) in [("no-such-program", 127), ("/dev/null", 126)] {
        let output = sim(&[]).arg(program).output().unwrap();
        assert_eq!(output.status.code(), Some(code));
        assert!(text(&output.stderr).contains(&format!("cannot run {program}")));
    }
}

#[test]
fn nesting_is_refused_by_name() {
    let output = sim(&[]).args([TOOL, "sim", "--", "true"]).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(text(&output.stderr).contains("cannot run inside itself"));
}

#[test]
fn chaos_without_a_seed_says_which_it_chose() {
    assert!(text(&succeeds(sim(&["--chaos"]).arg("true")).stderr).contains("--seed "));
    assert_eq!(text(&succeeds(sim(&["--chaos", "--seed", "1"]).arg("true")).stderr), "");
}

#[test]
fn descendants_find_the_device() {
    let script = r#"sh -c 'test -c /dev/infiniband/uverbs0 && cat "$SYSFS_PATH"/class/infiniband/*/board_id'"#;
    assert_eq!(text(&succeeds(&mut shell(script)).stdout), "BLUEBELL_SIM\n");
}

#[test]
fn no_file_and_no_process_is_left_behind() {
    let temporary = tempfile::tempdir().unwrap();
    // An orphan that ignores SIGTERM, with a child of its own.
    let script = r#"ls "$TMPDIR"; ( (trap '' TERM; sleep 600 >&- 2>&- & echo $!; exec >&- 2>&-; wait) & ) | cat"#;
    let output = text(&succeeds(shell(script).env("TMPDIR", temporary.path())).stdout);
    let (tree, orphan) = output.trim().split_once('\n').unwrap();
    assert!(tree.starts_with("bluebell-sim-"));
    assert!(!is_running(orphan));
    assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0);
}

#[test]
fn the_next_run_tidies_up_after_one_that_was_killed() {
    let temporary = tempfile::tempdir().unwrap();
    let run = |script| {
        let mut command = shell(script);
        command.env("TMPDIR", temporary.path());
        command
    };
    let (mut child, line) = start(&mut run("echo $$ $SYSFS_PATH; exec sleep 600"));
    let (sleeper, tree) = line.split_once(' ').unwrap();
    succeeds(&mut run("true"));
    assert!(Path::new(tree).exists(), "a tree in use was removed");

    child.kill().unwrap();
    child.wait().unwrap();
    let killed = Instant::now();
    while is_running(sleeper) {
        assert!(killed.elapsed() < Duration::from_secs(60), "the command outlived the simulator");
        sleep(Duration::from_millis(10));
    }
    succeeds(&mut run("true"));
    assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0);
}
