//! One QEMU guest, and the relay between its agent and the clients on the host.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufReader, ErrorKind};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::frame::{Frame, Kind};
use super::image::Image;

/// Booting takes seconds, but emulation on a loaded host can be very slow.
const BOOT_LIMIT: Duration = Duration::from_secs(300);

/// One of the two guests, which a virtual cable joins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
pub enum Name {
    A = 1,
    B = 2,
}

impl Name {
    /// The address that `init.sh` gives it.
    pub fn address(self) -> String {
        format!("10.77.0.{}", self as u8)
    }

    fn other(self) -> Self {
        match self {
            Self::A => Self::B,
            Self::B => Self::A,
        }
    }

    fn file(self, directory: &Path, kind: &str) -> PathBuf {
        directory.join(format!("{}.{kind}", self as u8))
    }
}

/// A running guest. Dropping it cuts its power.
#[derive(Debug)]
pub struct Guest {
    _qemu: Qemu,
    pub relay: Arc<Relay>,
}

#[derive(Debug)]
struct Qemu(Child);

impl Drop for Qemu {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Guest {
    /// Boots a guest whose sockets and console log lie in `directory`.
    pub fn boot(name: Name, image: &Image, directory: &Path) -> Result<Self> {
        for stale in ["agent", "cable0", "cable1"] {
            let _ = fs::remove_file(name.file(directory, stale));
        }
        let listener = UnixListener::bind(name.file(directory, "agent"))?;
        let log = File::create(name.file(directory, "console"))?;
        let mut command = qemu(name, image, directory);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let mut qemu = Qemu(command.spawn().context("cannot run qemu-system-x86_64")?);

        let port = await_agent(&listener, &mut qemu.0).with_context(|| {
            format!("guest {name:?} did not boot. Its console:\n{}", console(name, directory))
        })?;
        Ok(Self { _qemu: qemu, relay: Relay::start(port)? })
    }
}

/// What the guest's kernel and QEMU have printed.
pub fn console(name: Name, directory: &Path) -> String {
    let log = fs::read(name.file(directory, "console")).unwrap_or_default();
    String::from_utf8_lossy(&log).into_owned()
}

fn qemu(name: Name, image: &Image, directory: &Path) -> Command {
    let number = name as u8;
    // QEMU's options escape a comma by doubling it.
    let escaped = |path: &Path| path.display().to_string().replace(',', ",,");
    let socket = |name: Name, kind: &str| escaped(&name.file(directory, kind));
    let share = |tag, path: &Path| {
        format!("local,mount_tag={tag},path={},security_model=none,multidevs=remap", escaped(path))
    };

    let mut qemu = Command::new("qemu-system-x86_64");
    qemu.args(["-accel", "tcg,thread=multi", "-cpu", "max", "-smp", "2", "-m", "2G"])
        .args(["-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"])
        .arg("-kernel")
        .arg(&image.kernel)
        .arg("-initrd")
        .arg(&image.initramfs)
        .arg("-append")
        .arg(format!(
            "console=ttyS0 quiet panic=-1 mitigations=off no_timer_check nosoftlockup \
             cryptomgr.notests number={number}"
        ))
        .args(["-virtfs", &share("root", Path::new("/"))])
        .args(["-virtfs", &share("usr", Path::new("/usr"))])
        .args(["-virtfs", &share("setup", directory)])
        .args(["-chardev", &format!("socket,id=agent,path={}", socket(name, "agent"))])
        .args(["-device", "virtio-serial-pci,max_ports=2"])
        .args(["-device", "virtserialport,chardev=agent"]);
    for cable in 0..2 {
        let [ours, theirs] = [name, name.other()].map(|end| socket(end, &format!("cable{cable}")));
        // Datagrams need no connection, so either guest can be killed and replaced.
        qemu.arg("-netdev").arg(format!(
            "dgram,id=cable{cable},local.type=unix,local.path={ours},remote.type=unix,remote.path={theirs}"
        ));
        let mac = format!("52:54:00:77:0{cable}:0{number}");
        qemu.arg("-device").arg(format!("virtio-net-pci,netdev=cable{cable},romfile=,mac={mac}"));
    }
    qemu
}

fn await_agent(listener: &UnixListener, qemu: &mut Child) -> Result<UnixStream> {
    let deadline = Instant::now() + BOOT_LIMIT;
    listener.set_nonblocking(true)?;
    let port = loop {
        match listener.accept() {
            Ok((port, _)) => break port,
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error.into()),
            Err(_) if qemu.try_wait()?.is_some() => bail!("QEMU ended"),
            Err(_) if Instant::now() > deadline => bail!("QEMU did not connect"),
            Err(_) => thread::sleep(Duration::from_millis(20)),
        }
    };
    port.set_read_timeout(Some(BOOT_LIMIT))?;
    Frame::read(&port).context("no word from the agent")?;
    port.set_read_timeout(None)?;
    Ok(port)
}

/// Shares a guest's serial port among clients.
#[derive(Debug)]
pub struct Relay {
    port: Mutex<UnixStream>,
    /// `None` once the guest has gone.
    clients: Mutex<Option<HashMap<u32, Arc<UnixStream>>>>,
    next_job: AtomicU32,
}

impl Relay {
    fn start(port: UnixStream) -> Result<Arc<Self>> {
        let mut reader = BufReader::new(port.try_clone()?);
        let relay = Arc::new(Self {
            port: Mutex::new(port),
            clients: Mutex::new(Some(HashMap::new())),
            next_job: AtomicU32::new(1),
        });
        let this = relay.clone();
        thread::spawn(move || {
            while let Ok(frame) = Frame::read(&mut reader) {
                let client = lock(&this.clients).as_ref().and_then(|c| c.get(&frame.job).cloned());
                // A client that has gone is noticed by `attend`.
                let _ = client.map(|client| frame.write(&*client));
            }
            for client in lock(&this.clients).take().unwrap_or_default().values() {
                let _ = client.shutdown(Shutdown::Both);
            }
        });
        Ok(relay)
    }

    /// Whether the guest is still there.
    pub fn is_up(&self) -> bool {
        lock(&self.clients).is_some()
    }

    /// Carries one client's job until the client or the guest goes away.
    pub fn attend(&self, client: UnixStream) {
        let client = Arc::new(client);
        let job = self.next_job.fetch_add(1, Ordering::Relaxed);
        match lock(&self.clients).as_mut() {
            Some(clients) => clients.insert(job, client.clone()),
            None => return,
        };
        while let Ok(frame) = Frame::read(&*client) {
            if (Frame { job, ..frame }).write(&*lock(&self.port)).is_err() {
                break;
            }
        }
        let _ = Frame::new(job, Kind::Abandon, []).write(&*lock(&self.port));
        lock(&self.clients).as_mut().map(|clients| clients.remove(&job));
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
