//! A short soak, and proof that it notices what it looks for.

use std::process::Command;

/// Whether it passed, and all that it printed.
fn soak(arguments: &[&str]) -> (bool, String) {
    let output =
        Command::new(env!("CARGO_BIN_EXE_bluebell-soak")).args(arguments).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn a_short_run_passes_and_does_some_of_everything() {
    let (passed, report) = soak(&["--messages=500000"]);
    assert!(passed, "{report}");
    // Whether a READ meets an update is up to the scheduler.
    let mut counts = report.lines().filter(|line| !line.starts_with("READs"));
    assert!(!counts.any(|line| line.ends_with(": 0")), "{report}");
}

#[test]
fn planted_faults_fail_it() {
    for (fault, complaint) in [("corrupt", "host "), ("drop", "host "), ("leak", "heap memory")] {
        let (passed, report) = soak(&["--messages=100000", "--plant", fault]);
        let is_named = report.split("panicked").nth(1).is_some_and(|it| it.contains(complaint));
        assert!(!passed && is_named, "{fault}: {report}");
    }
}
