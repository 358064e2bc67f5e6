//! The guests' kernel and initramfs, made from Debian's packages and kept under the target directory.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::install::{self, Unavailable};
use crate::workspace::{self, output, run};

/// What the host needs. Guests run the host's own programs, so it includes theirs.
const PACKAGES: &[&str] = &[
    "qemu-system-x86",
    "busybox-static",
    "kmod",
    "iproute2",
    "ibverbs-providers",
    "ibverbs-utils",
    "perftest",
    "rdmacm-utils",
];

const MODULES: &[&str] = &[
    "virtio_pci",
    "virtio_console",
    "virtio_net",
    "9pnet_virtio",
    "9p",
    "crc32_generic",
    "rdma_rxe",
    "rdma_ucm",
    "dummy",
    "veth",
    "sch_netem",
];

const INIT: &str = include_str!("init.sh");

/// What a guest boots from.
#[derive(Clone, Debug)]
pub struct Image {
    pub kernel: PathBuf,
    pub initramfs: PathBuf,
}

impl Image {
    /// Finds the image, or makes it.
    pub fn prepare() -> Result<Self> {
        if !cfg!(target_arch = "x86_64") || !install::has_program("apt-get") {
            return Err(Unavailable::because("Soft-RoCE guests need an x86_64 Debian host"));
        }
        install::debian(PACKAGES)?;
        let cache = workspace::target().join("rxe");
        fs::create_dir_all(&cache)?;
        let lock = File::create(cache.join("lock"))?;
        lock.lock()?;

        let kernel = cache.join(format!("kernel-{:016x}", hash(MODULES)));
        if !kernel.exists() {
            unpack_kernel(&cache, &kernel)?;
        }
        let initramfs = kernel.join(format!("initramfs-{:016x}", hash(INIT)));
        if !initramfs.exists() {
            pack_initramfs(&kernel.join("root"), &initramfs)?;
        }
        Ok(Self { kernel: kernel.join("vmlinuz"), initramfs })
    }
}

fn hash(recipe: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    recipe.hash(&mut hasher);
    hasher.finish()
}

/// Leaves `vmlinuz` in `destination`, and the modules in `root/modules`, numbered in load order.
fn unpack_kernel(cache: &Path, destination: &Path) -> Result<()> {
    let scratch = tempfile::tempdir_in(cache)?;
    let scratch = scratch.path();
    eprintln!("Downloading Debian's kernel into {} (it is not installed)", cache.display());
    // Package lists that are stale name a kernel that has left the archive.
    let release = download_kernel(scratch)
        .or_else(|_| install::update_package_lists().and_then(|()| download_kernel(scratch)))
        .map_err(|error| Unavailable::because(format!("cannot download a kernel: {error:#}")))?;
    let package = fs::read_dir(scratch)?.next().context("apt-get downloaded nothing")??.path();

    let tree = scratch.join("tree");
    run(Command::new("dpkg-deb").arg("--extract").arg(package).arg(&tree))?;
    if !tree.join("lib").exists() {
        std::os::unix::fs::symlink("usr/lib", tree.join("lib"))?;
    }
    run(Command::new("/sbin/depmod").arg("--basedir").arg(&tree).arg(&release))?;
    let plan = output(
        Command::new("/sbin/modprobe")
            .args([
                "--all",
                "--config",
                "/dev/null",
                "--show-depends",
                "--set-version",
                &release,
                "--dirname",
            ])
            .arg(&tree)
            .args(MODULES),
    )?;

    let staged = scratch.join("staged");
    let modules = staged.join("root/modules");
    fs::create_dir_all(&modules)?;
    let mut copied = Vec::new();
    for path in plan.lines().filter_map(|line| line.strip_prefix("insmod ")) {
        let path = Path::new(path.trim_end());
        if !copied.contains(&path) {
            let name = path.file_name().context("modprobe named no file")?.display();
            fs::copy(path, modules.join(format!("{:02}-{name}", copied.len())))?;
            copied.push(path);
        }
    }
    fs::copy(tree.join(format!("boot/vmlinuz-{release}")), staged.join("vmlinuz"))?;
    Ok(fs::rename(staged, destination)?)
}

/// Downloads the current kernel's package and returns its release.
fn download_kernel(directory: &Path) -> Result<String> {
    let depends = output(
        Command::new("apt-cache").args(["depends", "linux-image-amd64"]).env("LC_ALL", "C"),
    )?;
    let release = depends
        .lines()
        .find_map(|line| line.trim().strip_prefix("Depends: linux-image-"))
        .context("apt knows no linux-image-amd64")?;
    run(Command::new("apt-get")
        .args(["-qq", "-o", "APT::Sandbox::User=root", "download"])
        .arg(format!("linux-image-{release}"))
        .current_dir(directory)
        .stdout(io::stderr()))?;
    Ok(release.to_owned())
}

fn pack_initramfs(root: &Path, destination: &Path) -> Result<()> {
    fs::copy("/bin/busybox", root.join("busybox"))?;
    fs::write(root.join("init"), INIT)?;
    fs::set_permissions(root.join("init"), fs::Permissions::from_mode(0o755))?;
    let partial = destination.with_extension("partial");
    run(Command::new("sh")
        .args(["-c", "find . | /bin/busybox cpio -o -H newc 2>/dev/null"])
        .current_dir(root)
        .stdout(File::create(&partial)?))?;
    Ok(fs::rename(partial, destination)?)
}
