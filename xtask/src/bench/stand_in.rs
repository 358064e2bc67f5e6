//! Builds benches/stand_in, and runs commands so that libibverbs finds its one device, `mlx5_0`.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::install;
use crate::workspace::{root, run, target};

const CONNECTX5: &str = "pci:v000015B3d00001017sv000015B3sd00000007bc02sc07i00";

/// The files under /sys/class that libibverbs and UCX read. The node's numbers are /dev/null's.
const SYSFS: [(&str, &str); 12] = [
    ("infiniband_verbs/abi_version", "6"),
    ("infiniband_verbs/uverbs0/abi_version", "1"),
    ("infiniband_verbs/uverbs0/dev", "1:3"),
    ("infiniband_verbs/uverbs0/ibdev", "mlx5_0"),
    ("infiniband_verbs/uverbs0/device/modalias", CONNECTX5),
    ("pci/modalias", CONNECTX5),
    ("pci/vendor", "0x15b3"),
    ("pci/device", "0x1017"),
    ("pci/infiniband/mlx5_0/node_type", "1: CA"),
    ("pci/infiniband/mlx5_0/node_guid", "0002:c903:0000:0001"),
    ("pci/infiniband/mlx5_0/ports/1/gids/0", "fe80:0000:0000:0000:0002:c903:0000:0001"),
    ("pci/infiniband/mlx5_0/ports/1/pkeys/0", "0xffff"),
];

/// Each peer at its fastest: libmlx5 without locks, UCX without its memory hooks.
const ENVIRONMENT: [(&str, &str); 9] = [
    ("MLX5_SINGLE_THREADED", "1"),
    ("UCX_IB_MLX5_DEVX", "no"),
    ("UCX_MEM_EVENTS", "no"),
    // The stand-in loses nothing, and callgrind's slowness must not look as if it did.
    ("UCX_UD_MLX5_TIMER_TICK", "1000s"),
    ("UCX_KEEPALIVE_INTERVAL", "inf"),
    // It reports as errors the firmware commands that it tries and can do without.
    ("UCX_LOG_LEVEL", "fatal"),
    ("UCX_MODULES", "^rdmacm"),
    ("UCX_TLS", "rc_x"),
    ("UCX_WARN_UNUSED_ENV_VARS", "n"),
];

/// The built stand-in, in a directory that also takes whatever else a run makes.
#[derive(Debug)]
pub struct StandIn {
    directory: TempDir,
}

impl StandIn {
    pub fn build() -> Result<Self> {
        install::debian(&["gcc", "libc6-dev", "libibverbs-dev", "ibverbs-providers", "valgrind"])?;
        // Not in /tmp, which may be mounted noexec.
        let scratch = target().join("bench");
        fs::create_dir_all(&scratch)?;
        let stand_in = Self { directory: TempDir::new_in(scratch)? };
        for (path, text) in SYSFS {
            let path = stand_in.path("class").join(path);
            fs::create_dir_all(path.parent().context("a sysfs path has a directory")?)?;
            fs::write(path, format!("{text}\n"))?;
        }
        // As in Linux, where UCX finds the card's make two levels above its own directory.
        symlink("pci/infiniband", stand_in.path("class/infiniband"))?;
        symlink("../..", stand_in.path("class/infiniband/mlx5_0/device"))?;
        let sources = ["kernel.c", "device.c", "measure.c", "check.c"];
        run(gcc()
            .args(["-shared", "-fPIC", "-fno-optimize-sibling-calls", "-o"])
            .arg(stand_in.library())
            .args(sources.map(|source| root().join("benches/stand_in").join(source)))
            .arg("-ldl"))?;
        Ok(stand_in)
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn library(&self) -> PathBuf {
        self.path("libstand_in.so")
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env("SYSFS_PATH", self.directory.path()).env("LD_PRELOAD", self.library());
        command.envs(ENVIRONMENT);
        command
    }
}

/// The C compiler as every C file here is built: WQEs are written through several pointer types.
pub fn gcc() -> Command {
    let mut command = Command::new("gcc");
    command.args(["-O2", "-Wall", "-fno-strict-aliasing"]);
    command
}
