//! A network that separate commands join by name, each as a host.
//!
//! It runs in a process of its own (`server`), which the first command starts and which ends with
//! the last, so that any of them can be killed. Each command (`member`) starts its programs and
//! hands their paused calls over to it. The two meet at an abstract Unix socket, which leaves no
//! file behind however they end.

mod control;
mod member;
mod relay;
mod server;

use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::control::Change;
pub use self::member::{change, describe, run};
pub use self::server::serve;
use super::{Options, os};

/// The longest that either side waits for a message that is due.
const PATIENCE: Duration = Duration::from_secs(30);

/// The first message on a connection. Every version must be able to read it.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Greeting {
    version: String,
    /// The server finds programs by their ids, so it must see the same ones.
    pid_namespace: String,
}

impl Greeting {
    fn ours() -> Self {
        let namespace = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
        let version = env!("CARGO_PKG_VERSION").into();
        Self { version, pid_namespace: namespace.to_string_lossy().into_owned() }
    }
}

/// The second message.
#[derive(Debug, Serialize, Deserialize)]
enum Request {
    /// Comes with the host's sysfs directory and its standard error. If it is granted, a message
    /// follows with the listener for the host's programs and a socket to its relay.
    Join {
        host: String,
        options: Options,
        reserved: Range<u32>,
    },
    Change(Vec<Change>),
    Describe,
}

/// The answer to either: something to print, or why not.
type Reply = Result<Option<String>, String>;

/// Each user has a name space of their own.
fn address(name: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("bluebell-sim/{}/{name}", os::user_id()))
}

/// An abstract socket has no permissions, so each side checks who the other is.
fn is_same_user(socket: &UnixStream) -> bool {
    os::peer_user_id(socket.as_fd()).is_ok_and(|user| user == os::user_id())
}
