//! The process that runs a shared network.

use std::error::Error as _;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::time::Duration;
use std::{process, thread};

use super::relay::Relay;
use super::{Greeting, PATIENCE, Reply, Request, control, is_same_user};
use crate::host::machine::{Kernel, Machine, Programs};
use crate::host::network::Network;
use crate::host::{Error, Options, channel, lock, os};

#[derive(Default)]
struct Server {
    state: Mutex<State>,
    /// Signalled whenever a connection ends.
    departure: Condvar,
}

#[derive(Default)]
struct State {
    connections: Vec<Arc<UnixStream>>,
    /// It lasts as long as it has a host.
    network: Weak<Network>,
}

/// Runs a network whose socket is standard input, and ends the process when nobody is left on it.
/// [`run`](super::run) starts a process to call this.
pub fn serve() -> io::Error {
    let listener = match io::stdin().as_fd().try_clone_to_owned() {
        Ok(fd) => UnixListener::from(fd),
        Err(error) => return error,
    };
    os::raise_descriptor_limit();
    let server = Arc::<Server>::default();
    loop {
        let socket = match listener.accept() {
            Ok((socket, _)) if is_same_user(&socket) => Arc::new(socket),
            Ok(_) => continue,
            Err(error) if lock(&server.state).connections.is_empty() => return error,
            // For want of descriptors, say. The hosts that have joined must go on.
            Err(_) => {
                thread::sleep(Duration::from_millis(100));
                continue;
            }
        };
        lock(&server.state).connections.push(socket.clone());
        let (shared, theirs) = (server.clone(), socket.clone());
        let converse = move || {
            let _ = catch_unwind(AssertUnwindSafe(|| shared.converse(&theirs)));
            shared.part_with(&theirs);
        };
        if thread::Builder::new().spawn(converse).is_err() {
            server.part_with(&socket);
        }
    }
}

fn is_closed(socket: &UnixStream) -> bool {
    os::poll([socket.as_fd()], Some(Duration::ZERO))[0] & libc::POLLHUP != 0
}

impl Server {
    fn part_with(&self, socket: &Arc<UnixStream>) {
        let mut state = lock(&self.state);
        state.connections.retain(|other| !Arc::ptr_eq(other, socket));
        if state.connections.is_empty() {
            // Whoever is just connecting is hung up on, and starts the network afresh.
            process::exit(0);
        }
        self.departure.notify_all();
    }

    fn converse(&self, socket: &UnixStream) -> io::Result<()> {
        let reply = |reply: Reply| channel::send(socket, &reply, &[]);
        socket.set_read_timeout(Some(PATIENCE))?;
        let (ours, (theirs, _)) = (Greeting::ours(), channel::receive::<Greeting>(socket)?);
        if theirs.version != ours.version {
            return reply(Err(format!("the network is run by bluebell {}", ours.version)));
        } else if theirs != ours {
            return reply(Err("the network was started in another PID namespace".into()));
        }
        reply(Ok(None))?;
        self.await_the_dead(socket);
        let (request, fds) = channel::receive(socket)?;
        socket.set_read_timeout(None)?;
        let network = || lock(&self.state).network.upgrade().ok_or("the network has no host");
        match request {
            Request::Join { host, options, reserved } => {
                let Ok([sysfs, stderr]) = <[OwnedFd; 2]>::try_from(fds) else { return Ok(()) };
                match self.admit(&host, &options, sysfs) {
                    Ok((machine, kernel)) => {
                        reply(Ok(machine.network.notice_for(&options)))?;
                        host_programs(socket, &machine, kernel, reserved, stderr)
                    }
                    Err(error) => reply(Err(match error.source() {
                        Some(source) => format!("{error}: {source}"),
                        None => error.to_string(),
                    })),
                }
            }
            Request::Change(changes) => reply(network().map_err(Into::into).and_then(|network| {
                // One change at a time, so that sysfs ends up saying what the cards do.
                let _state = lock(&self.state);
                control::apply(&network, &changes).map(|()| None)
            })),
            Request::Describe => {
                reply(network().map(|it| Some(control::describe(&it))).map_err(Into::into))
            }
        }
    }

    /// A host that has been killed must not keep its name and addresses from its successor.
    fn await_the_dead(&self, asker: &UnixStream) {
        let any_dead = |state: &mut State| {
            !is_closed(asker) && state.connections.iter().any(|socket| is_closed(socket))
        };
        drop(self.departure.wait_timeout_while(lock(&self.state), PATIENCE / 2, any_dead));
    }

    fn admit(
        &self,
        host: &str,
        options: &Options,
        sysfs: OwnedFd,
    ) -> Result<(Arc<Machine>, Kernel), Error> {
        let host = host.parse().map_err(|error| Error::Refused(format!("{error}")))?;
        let kernel = Kernel::new().map_err(Error::Resources)?;
        let mut state = lock(&self.state);
        let network = state.network.upgrade().map_or_else(|| Network::start(options), Ok);
        let network = network.map_err(Error::Resources)?;
        state.network = Arc::downgrade(&network);
        Ok((network.add(&host, options, sysfs.into())?, kernel))
    }
}

/// Is a member's kernel until the member hangs up.
fn host_programs(
    socket: &UnixStream,
    machine: &Machine,
    kernel: Kernel,
    reserved: Range<u32>,
    stderr: OwnedFd,
) -> io::Result<()> {
    let ((), fds) = channel::receive(socket)?;
    let Ok([listener, relay]) = <[OwnedFd; 2]>::try_from(fds) else { return Ok(()) };
    let tracer = &Relay(Mutex::new(relay.into()));
    let programs = Programs { listener: listener.into(), tracer, reserved, stderr: stderr.into() };
    machine.serve(programs, kernel, socket.as_fd());
    // Its programs may have ended first. If the relay closed now, it would think that we had died.
    channel::receive::<()>(socket).map(drop)
}
