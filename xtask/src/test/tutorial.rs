//! Follows the tutorial as a reader would, outside the checkout.

use std::os::unix::fs::symlink;

use anyhow::{Context, Result, bail, ensure};

use crate::workspace::{self, Artifacts, output};
use crate::{install, programs};

pub fn follow(artifacts: &Artifacts) -> Result<()> {
    install::debian(&["ibverbs-providers", "iproute2"])?;
    let (mut script, mut last_commands, mut expected) = (String::new(), String::new(), None);
    for (language, code) in workspace::code_blocks("docs/tutorial.md")? {
        match language.as_str() {
            "sh" => {
                script += &code;
                last_commands = code;
            }
            "rust,no_run" => {
                let file = code.lines().next().and_then(|line| line.strip_prefix("// "));
                let file = file.context("a program does not name its file")?;
                script += &format!("cat >{file} <<'END'\n{code}END\n");
            }
            "text" => expected = Some(code),
            other => bail!("the tutorial has a block of {other}"),
        }
    }
    let expected = expected.context("the tutorial shows no output")?;
    script += &last_commands.replace("sim --network lab", "sim --chaos --seed 1 --network chaos");
    // With the mistake, the server would wait on for a client that it can talk to.
    script += r#"
        sed -i 's/price: i64/price: u64/' src/bin/client.rs
        cargo build
        bluebell sim -- bash -c 'exec < <(exec target/debug/server 127.0.0.1:7471); read listening
            ! target/debug/client 127.0.0.1:7471 2>&1'
    "#;

    let scratch = tempfile::tempdir()?;
    symlink(workspace::root(), scratch.path().join("bluebell"))?;
    let tools = artifacts.tool.parent().context("the tool is in no directory")?;
    let mut shell = programs::isolated();
    workspace::forget_package(&mut shell);
    shell
        .args(["timeout", "600", "bash", "-eo", "pipefail", "-c"])
        .arg(format!("ip link set lo up\n{script}"))
        .current_dir(scratch.path())
        .env("PATH", format!("{}:{}", tools.display(), std::env::var("PATH")?))
        .env("CARGO_NET_OFFLINE", "true")
        .env("CARGO_TERM_QUIET", "true")
        .env("CARGO_PROFILE_DEV_CODEGEN_UNITS", "16")
        .env_remove("CARGO_TARGET_DIR");
    let said = output(&mut shell)?;
    let mistake = said.strip_prefix(&expected.repeat(2));
    ensure!(mistake.is_some_and(|error| error.contains("price")), "the programs said:\n{said}");
    Ok(())
}
