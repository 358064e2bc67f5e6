//! Plain connections, handshakes that fail, and keepalives.

use std::time::Duration;

use bluebell::connect::{ConnectError, Connection, Disconnected, Endpoint};
use bluebell::mailbox::{Mailbox, MailboxOptions};
use bluebell::{Access, Inline, RemoteSpan, Worker, op};

use crate::Result;
use crate::peer::{PATIENCE, Peer, Route, pattern};

/// Each end SENDs the other a span, WRITEs to the span that it gets, and closes.
pub fn plain(peer: &Peer, route: Route) -> Result {
    const WRITTEN: u32 = 7;
    let mut connection: Connection = peer.connect(route, &())?;
    let mut span = RemoteSpan::EMPTY.to_bytes();
    let inbox = connection.domain().region(span.len(), Access::LOCAL)?;
    let target = connection.domain().region(100, Access::REMOTE_WRITE)?;
    connection.post_recv(inbox.span(), 0)?;
    connection.post_recv((), 1)?;

    connection.post(op::send(Inline(&target.remote().to_bytes())))?;
    wait(&peer.worker, || connection.try_recv().transpose())?;
    inbox.read(0, &mut span)?;
    let (bytes, remote) = (pattern(100), RemoteSpan::from_bytes(span)?);
    connection.post(op::write(Inline(&bytes[..]), remote).immediate(WRITTEN))?;
    let written = wait(&peer.worker, || connection.try_recv().transpose())?;
    assert_eq!(written.immediate(), Some(WRITTEN));

    connection.close(PATIENCE)?;
    let end = wait(&peer.worker, || connection.try_recv().transpose()).err();
    assert_eq!(end, Some(Disconnected::Closed));
    assert_eq!(target.into_vec(), bytes);
    Ok(())
}

/// Both ends name the reason why a handshake failed.
pub fn refusals(peer: &Peer, route: Route) -> Result {
    let mailbox = |link, options| {
        peer.handshake::<Mailbox<u64>>(&peer.worker, route.carrier, &link, &options)
    };
    let slots = if peer.is_responder { 8 } else { 16 };
    let outcome = mailbox(route.options(), MailboxOptions::new().slots(slots))?;
    assert!(matches!(outcome, Err(ConnectError::Mismatch { .. })), "{outcome:?}");

    let mut link = route.options();
    if peer.is_responder {
        link = link.pre_shared_key(b"a key that only one end knows");
    }
    let outcome = mailbox(link, MailboxOptions::new())?;
    assert!(matches!(outcome, Err(ConnectError::Authentication { .. })), "{outcome:?}");
    Ok(())
}

/// An idle connection outlives its timeout, while one whose initiator has frozen does not.
pub fn keepalives(peer: &Peer, route: Route) -> Result {
    const TIMEOUT: Duration = Duration::from_secs(2);
    // Only the responder asks for the short timeout, so the initiator has to learn of it.
    let link = || match peer.is_responder {
        true => route.options().keepalive(Some(TIMEOUT)),
        false => route.options(),
    };
    let undriven = peer.worker.device().worker()?;
    let freezing = if peer.is_responder { &peer.worker } else { &undriven };
    let mut frozen: Connection = peer.handshake(freezing, route.carrier, &link(), &())??;
    let mut idle: Connection = peer.handshake(&peer.worker, route.carrier, &link(), &())??;

    let until = peer.worker.now() + TIMEOUT * 5 / 4;
    while peer.worker.now() < until {
        peer.worker.wait(until);
    }
    if peer.is_responder {
        let end = wait(&peer.worker, || frozen.status().err());
        assert!(matches!(end, Disconnected::Silent { timeout: TIMEOUT, .. }), "{end}");
    }
    idle.status()?;
    idle.close(PATIENCE)?;
    assert_eq!(wait(&peer.worker, || idle.try_recv().err()), Disconnected::Closed);
    Ok(())
}

/// Calls `poll` until it gives something, and sleeps a little in between.
#[track_caller]
pub fn wait<T>(worker: &Worker, mut poll: impl FnMut() -> Option<T>) -> T {
    let deadline = worker.now() + PATIENCE;
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(worker.now() < deadline, "nothing happened in {PATIENCE:?}");
        worker.wait(Duration::from_millis(1));
    }
}
