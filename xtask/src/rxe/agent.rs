//! The program that runs inside a guest and starts commands for the host.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};

use super::frame::{Frame, Job, Kind, pump};

/// A shell's status for a command that it cannot start.
const CANNOT_START: u8 = 127;

/// The writing side of the serial port.
#[derive(Clone)]
struct Host(Arc<Mutex<File>>);

impl Host {
    fn send(&self, job: u32, kind: Kind, body: &[u8]) -> io::Result<()> {
        Frame::new(job, kind, body).write(&*self.0.lock().expect("writers do not panic"))
    }
}

struct Running {
    group: Pid,
    input: Option<mpsc::Sender<Vec<u8>>>,
}

/// Serves the host until it goes away. The kernel then panics, which ends QEMU.
pub fn serve() -> Result<()> {
    let port = open_port()?;
    let host = Host(Arc::new(Mutex::new(port.try_clone()?)));
    host.send(0, Kind::Ready, &[])?;

    let mut port = BufReader::new(port);
    let mut jobs = HashMap::new();
    loop {
        let Frame { job, kind, body } = Frame::read(&mut port)?;
        match kind {
            Kind::Start => match start(&serde_json::from_slice(&body)?) {
                Ok(child) => drop(jobs.insert(job, attend(job, child, host.clone()))),
                Err(error) => {
                    host.send(job, Kind::Diagnostics, format!("error: {error:#}\n").as_bytes())?;
                    host.send(job, Kind::Exit, &[CANNOT_START])?;
                }
            },
            Kind::Input => {
                if let Some(Running { input, .. }) = jobs.get_mut(&job) {
                    input.take_if(|input| body.is_empty() || input.send(body).is_err());
                }
            }
            Kind::Abandon => {
                if let Some(running) = jobs.remove(&job) {
                    // It has usually ended already.
                    let _ = kill_process_group(running.group, Signal::KILL);
                }
            }
            Kind::Ready | Kind::Output | Kind::Diagnostics | Kind::Exit => {}
        }
    }
}

/// The port appears a moment after its driver has loaded.
fn open_port() -> Result<File> {
    for _ in 0..600 {
        for entry in fs::read_dir("/sys/class/virtio-ports")? {
            let node = Path::new("/dev").join(entry?.file_name());
            if let Ok(port) = File::options().read(true).write(true).open(node) {
                return Ok(port);
            }
        }
        thread::sleep(Duration::from_millis(100));
    }
    anyhow::bail!("the serial port did not appear")
}

fn start(job: &Job) -> Result<Child> {
    let (program, arguments) = job.words.split_first().context("an empty command")?;
    Command::new(program)
        .args(arguments)
        .env_clear()
        .envs(job.environment.iter().cloned())
        // The shared file system has no sockets and is slow.
        .env("TMPDIR", "/dev/shm")
        .current_dir(&job.directory)
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .with_context(|| format!("cannot run {} in the guest", program.display()))
}

/// Relays a child's streams, and then its exit status.
fn attend(job: u32, mut child: Child, host: Host) -> Running {
    let group = Pid::from_child(&child);
    let (input, pieces) = mpsc::channel::<Vec<u8>>();
    let mut stdin = child.stdin.take().expect("it was piped");
    thread::spawn(move || pieces.iter().try_for_each(|piece| stdin.write_all(&piece)));

    let relays = [
        relay(job, Kind::Output, child.stdout.take().expect("it was piped"), host.clone()),
        relay(job, Kind::Diagnostics, child.stderr.take().expect("it was piped"), host.clone()),
    ];
    thread::spawn(move || {
        let status = child.wait()?;
        // What it left in the background would keep the pipes open for ever.
        let _ = kill_process_group(group, Signal::KILL);
        for relay in relays {
            let _ = relay.join();
        }
        let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1);
        host.send(job, Kind::Exit, &[code as u8])
    });
    Running { group, input: Some(input) }
}

fn relay(
    job: u32,
    kind: Kind,
    stream: impl Read + Send + 'static,
    host: Host,
) -> thread::JoinHandle<()> {
    thread::spawn(move || pump(stream, |piece| host.send(job, kind, piece)))
}
