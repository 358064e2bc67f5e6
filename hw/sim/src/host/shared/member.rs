//! A command's side of a shared network.

use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{self, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use super::{Change, Greeting, PATIENCE, Reply, Request, address, is_same_user, relay};
use crate::description::Host;
use crate::host::{Error, Launch, Options, channel, children, os, tell};

/// As [`host::run`](crate::host::run), but as a host on the network `name`. If there is none,
/// `server` makes a command that must call [`serve`](super::serve).
pub fn run(
    name: &str,
    server: &dyn Fn() -> Command,
    host: &Host,
    options: &Options,
    command: Command,
) -> Result<ExitStatus, Error> {
    let connection = Connection::open(name, Some(server))?;
    let signals = children::hold_signals();
    let Launch { command, filter, reserved, tree, stderr } = Launch::new(host, command)?;
    let join = Request::Join { host: host.to_string(), options: options.clone(), reserved };
    tell(connection.ask(&join, &[tree.open().map_err(Error::Sysfs)?.as_fd(), stderr.as_fd()])?);

    let (errands, theirs) = UnixStream::pair().map_err(Error::Resources)?;
    let (command, listener) = children::start(command, filter, signals)?;
    // If this fails the server has died, which the relay finds out.
    let _ = channel::send(&connection.socket, &(), &[listener.as_fd(), theirs.as_fd()]);
    drop((listener, theirs));
    let is_settled = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            relay::run_errands(&errands);
            if !is_settled.swap(true, Ordering::SeqCst) {
                // The programs have no kernel. This is passed on to them.
                os::send_signal(process::id() as libc::pid_t, libc::SIGTERM);
            }
        });
        let status = command.wait();
        let was_abandoned = is_settled.swap(true, Ordering::SeqCst);
        connection.leave();
        let _ = errands.shutdown(Shutdown::Both);
        let died = || unreachable(name, io::Error::other("its process has died"));
        if was_abandoned { Err(died()) } else { status }
    })
}

/// Changes ports or devices of the network `name`. Their programs have been told when it returns.
pub fn change(name: &str, changes: &[Change]) -> Result<(), Error> {
    Connection::open(name, None)?.ask(&Request::Change(changes.into()), &[]).map(drop)
}

/// A line for each port of the network `name`.
pub fn describe(name: &str) -> Result<String, Error> {
    Ok(Connection::open(name, None)?.ask(&Request::Describe, &[])?.unwrap_or_default())
}

fn unreachable(name: &str, source: io::Error) -> Error {
    Error::Unreachable { name: name.into(), source }
}

struct Connection<'a> {
    name: &'a str,
    socket: UnixStream,
}

impl<'a> Connection<'a> {
    /// Tries again if the network is just starting or ending.
    fn open(name: &'a str, server: Option<&dyn Fn() -> Command>) -> Result<Self, Error> {
        use ErrorKind::{AddrInUse, BrokenPipe, ConnectionRefused, ConnectionReset, UnexpectedEof};
        let started = Instant::now();
        loop {
            let error = match Self::greet(name, server) {
                Ok((connection, reply)) => {
                    return reply.map(|_| connection).map_err(Error::Refused);
                }
                Err(error) => error,
            };
            match error.kind() {
                ConnectionRefused if server.is_none() => {
                    let cause = format!("no command of this user is on a network named {name:?}");
                    return Err(Error::Refused(cause));
                }
                AddrInUse | BrokenPipe | ConnectionReset | UnexpectedEof
                    if started.elapsed() < PATIENCE =>
                {
                    thread::sleep(Duration::from_millis(5))
                }
                _ => return Err(unreachable(name, error)),
            }
        }
    }

    fn greet(name: &'a str, server: Option<&dyn Fn() -> Command>) -> io::Result<(Self, Reply)> {
        let socket = match (UnixStream::connect_addr(&address(name)?), server) {
            (Err(error), Some(server)) if error.kind() == ErrorKind::ConnectionRefused => {
                start_server(name, server())?
            }
            (connected, _) => connected?,
        };
        if !is_same_user(&socket) {
            return Err(io::Error::other("another user's process has taken its name"));
        }
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        channel::send(&socket, &Greeting::ours(), &[])?;
        let (reply, _) = channel::receive(&socket)?;
        Ok((Self { name, socket }, reply))
    }

    fn ask(&self, request: &Request, fds: &[BorrowedFd<'_>]) -> Result<Option<String>, Error> {
        let sent = channel::send(&self.socket, request, fds);
        let answered = sent.and_then(|()| channel::receive::<Reply>(&self.socket));
        answered.map_err(|error| unreachable(self.name, error))?.0.map_err(Error::Refused)
    }

    /// Waits until the server has printed the last findings, and unplugged the host.
    fn leave(&self) {
        let _ = self.socket.shutdown(Shutdown::Write);
        let _ = (&self.socket).read(&mut [0]);
    }
}

/// Returns a connection that waits for the server before that starts, so that it cannot be left
/// running without one.
fn start_server(name: &str, mut server: Command) -> io::Result<UnixStream> {
    let listener = UnixListener::bind_addr(&address(name)?)?;
    let socket = UnixStream::connect_addr(&address(name)?)?;
    server.stdin(OwnedFd::from(listener)).stdout(Stdio::null()).stderr(Stdio::null());
    os::withhold_descriptors(&mut server)?;
    os::detach(&mut server);
    // The wait fails only if SIGCHLD is ignored, and then there is nothing to collect.
    let _ = server.current_dir("/").spawn()?.wait();
    Ok(socket)
}
