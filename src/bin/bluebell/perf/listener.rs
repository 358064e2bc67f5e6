//! The end that answers.

use std::net::TcpListener;
use std::time::Duration;

use anyhow::{Context, ensure};

use super::Local;
use super::bench::{Bench, Watch};
use super::control::{self, Control, GREETING_TIMEOUT, Message, VERSION};
use super::open::Opener;
use super::plan::{ATOMIC_SIZE, MAX_SIZE, Plan};
use super::results::End;
use crate::output;

/// How long the client may pause between steps, as when its output is being paged.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);

/// Waits for a client. Anything else that connects is turned away.
pub fn accept(address: &str) -> anyhow::Result<Control> {
    let listener = TcpListener::bind(&*control::resolve(address)?)
        .with_context(|| format!("cannot listen on {address}"))?;
    output::diagnose(format_args!(
        "listening on {}",
        listener.local_addr().context("cannot name the socket")?
    ));
    loop {
        let (stream, peer) = listener.accept().context("cannot accept a connection")?;
        let mut control = Control::over_tcp(stream)?;
        // Half the client's patience, so that a silent stranger ahead of it does not use it all.
        let greeted = greet(&mut control, GREETING_TIMEOUT / 2);
        match control.settle(greeted) {
            Ok(()) => return Ok(control),
            Err(error) => output::diagnose(format_args!("turned {peer} away: {error:#}")),
        }
    }
}

pub fn greet(control: &mut Control, timeout: Duration) -> anyhow::Result<()> {
    let version = control.expect(timeout, |message| match message {
        Message::BluebellPerf { version } => Some(version),
        _ => None,
    })?;
    ensure!(
        version == VERSION,
        "the client speaks version {version} of `bluebell perf`, and the listener {VERSION}"
    );
    Ok(())
}

/// Answers one client to the end.
pub fn serve(local: &Local, control: &mut Control, plan: &Plan) -> anyhow::Result<()> {
    let (theirs, heartbeats) = control.expect(GREETING_TIMEOUT, |message| match message {
        Message::Propose { plan, heartbeats } => Some((plan, heartbeats)),
        _ => None,
    })?;
    plan.agree_with(&theirs)?;
    control.send(&Message::Welcome { end: End::of(&local.device), heartbeats })?;
    if heartbeats {
        control.start_heartbeats();
    }

    let worker = local.device.worker()?;
    while let Some((case, offer)) = control.expect(IDLE_TIMEOUT, |message| match message {
        Message::Open { case, offer } => Some(Some((case, offer))),
        Message::Bye => Some(None),
        _ => None,
    })? {
        let sizes = if case.model.is_atomic() { ATOMIC_SIZE..=ATOMIC_SIZE } else { 1..=MAX_SIZE };
        ensure!(
            sizes.contains(&case.size),
            "the client asks for an impossible size, {}",
            case.size
        );
        let opener = Opener { worker: &worker, local, control, case, offer: Some(offer) };
        if let Ok(mut bench) = opener.open().context(case)? {
            let mut watch = Watch { worker: &worker, control, stall: Watch::stall_for(case.size) };
            let served = serve_rounds(&mut *bench, &mut watch).context(case);
            control.settle(served)?;
        }
    }
    Ok(())
}

fn serve_rounds(bench: &mut dyn Bench, watch: &mut Watch<'_>) -> anyhow::Result<()> {
    while let Some(round) = watch.control.expect(IDLE_TIMEOUT, |message| match message {
        Message::Start(round) => Some(Some(round)),
        Message::Close => Some(None),
        _ => None,
    })? {
        bench.arm(round)?;
        watch.control.send(&Message::Ready)?;
        bench.serve(round, watch)?;
        // This end sees nothing of a one-sided round, so it allows each operation a hundredth of a stall.
        let patience =
            watch.stall.saturating_mul(u32::try_from(round.count / 100).unwrap_or(u32::MAX))
                + IDLE_TIMEOUT;
        watch
            .control
            .expect(patience, |message| matches!(message, Message::Finished).then_some(()))?;
        bench.verify(round)?;
        watch.control.send(&Message::Verified)?;
    }
    Ok(())
}
