//! Set-up through the real libibverbs and libmlx5, as the host and the environment shape it.
//!
//! Both libraries read their surroundings once, so each test runs itself again in a new process.

mod hosts;
mod rdma_core;

use std::process::Command;
use std::{env, fs, thread};

use bluebell::{Device, Error};

const CASE: &str = "BLUEBELL_SET_UP_CASE";

/// Runs `body` in a new process that `launcher` starts: it is given this program to run.
/// A test may call this several times, with a different `case` each time.
fn in_child(case: &str, mut launcher: Command, body: impl FnOnce()) {
    match env::var(CASE) {
        Ok(wanted) if wanted == case => {
            body();
            println!("finished {case}");
        }
        Ok(_) => {}
        Err(_) => {
            launcher.arg(env::current_exe().unwrap()).env(CASE, case);
            launcher.args(["--include-ignored", "--nocapture", "--exact"]);
            let output = launcher.arg(thread::current().name().unwrap()).output().unwrap();
            let text =
                String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            assert!(output.status.success() && text.contains("finished "), "{case}:\n{text}");
        }
    }
}

#[test]
fn a_host_without_rdma_core_is_told_what_to_install() {
    // The loader stops at the first file of this name, and cannot load it.
    let libraries = tempfile::tempdir().unwrap();
    fs::write(libraries.path().join("libibverbs.so.1"), "").unwrap();
    let mut launcher = Command::new("env");
    launcher.env("LD_LIBRARY_PATH", libraries.path());
    in_child("no library", launcher, || {
        let error = Device::open_default().unwrap_err();
        assert!(matches!(error, Error::NoLibrary { .. }), "{error:?}");
        assert!(error.to_string().contains("apt install libibverbs1"), "{error}");
    });
}
