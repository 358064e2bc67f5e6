//! One end of every kind of connection, for the `release` row of `cargo xtask test`.
//!
//! `release-peer OTHER` is the responder, and starts `OTHER` as the initiator. One is built against a
//! release and one against this code, so this source may use only what that release has. Sizes that
//! both ends must share are left at their defaults, which are part of the wire format.

mod connections;
mod mailboxes;
mod peer;
mod rpc;

use std::env;
use std::error::Error;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Instant;

use bluebell::mailbox::Arrival;

use peer::{Carrier, Peer, Route};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const ROUTES: [Route; 4] = [
    Route { carrier: Carrier::Tcp, has_key: false },
    Route { carrier: Carrier::Tcp, has_key: true },
    Route { carrier: Carrier::Blobs, has_key: false },
    Route { carrier: Carrier::Blobs, has_key: true },
];

fn main() -> Result {
    let Some(other) = env::args_os().nth(1) else {
        let side_channel = std::io::stdin().as_fd().try_clone_to_owned()?;
        return run_all(&Peer::initiator(side_channel.into())?);
    };
    let (ours, theirs) = UnixStream::pair()?;
    let mut initiator = Command::new(other).stdin(OwnedFd::from(theirs)).spawn()?;
    run_all(&Peer::responder(ours)?)?;
    let status = initiator.wait()?;
    if status.success() { Ok(()) } else { Err(format!("the initiator failed: {status}").into()) }
}

fn run_all(peer: &Peer) -> Result {
    let modes = [Arrival::Immediate, Arrival::Stamped, Arrival::Checksummed];
    for (round, route) in ROUTES.into_iter().enumerate() {
        // The initiator's modes rotate, so that each meets each of the responder's.
        let mut modes = modes;
        modes.rotate_left(if peer.is_responder { 0 } else { round % 3 });
        let case = |name, case: &dyn Fn() -> Result| run(peer, &format!("{name}, {route}"), case);
        let each_mode = |case: fn(&Peer, Route, Arrival) -> Result| {
            move || modes.into_iter().try_for_each(|mode| case(peer, route, mode))
        };
        case("a plain connection", &|| connections::plain(peer, route))?;
        case("refusals", &|| connections::refusals(peer, route))?;
        case("mailboxes", &each_mode(mailboxes::typed))?;
        case("records", &each_mode(mailboxes::records))?;
        case("a fan-in", &|| mailboxes::fan_in(peer, route, modes))?;
        case("a snapshot", &|| mailboxes::snapshot(peer, route))?;
        case("RPC", &|| rpc::session(peer, route, modes[round % 3]))?;
    }
    run(peer, "keepalives", &|| connections::keepalives(peer, ROUTES[0]))
}

fn run(peer: &Peer, name: &str, case: &dyn Fn() -> Result) -> Result {
    let start = Instant::now();
    case().and_then(|()| peer.meet()).map_err(|error| format!("{name}, {peer}: {error}"))?;
    if peer.is_responder {
        println!("{name}: ok in {:.1?}", start.elapsed());
    }
    Ok(())
}
