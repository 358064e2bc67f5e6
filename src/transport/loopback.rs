//! Copies between the host's memory and device memory, which only the card can make.

use super::rc::{self, Qp};
use crate::route::{Local, RouteOptions};
use crate::work::op::{Kind, Work};
use crate::worker::WorkerState;
use crate::{Access, Domain, Error, QueueOptions, Region, Source, Span, op};
use alloc::rc::Rc;
use core::time::Duration;

/// The most bytes in one step.
const PIECE: usize = 128 << 10;

/// A step takes a card microseconds, and needs nothing of a peer.
const PATIENCE: Duration = Duration::from_secs(10);
/// The same bound in turns, for a clock that stands still.
const TURNS: usize = 1 << 26;

/// A queue pair that is its own peer. Each copy is a SEND to itself, so nothing needs remote rights.
pub(crate) struct Loopback {
    /// Before `bounce`, which it may be writing.
    qp: Qp,
    bounce: Region,
    worker: Rc<WorkerState>,
}

impl Loopback {
    pub fn new(worker: &Rc<WorkerState>, domain: &Domain) -> Result<Self, Error> {
        let local = Local::resolve(domain.device(), &RouteOptions::new())?;
        let options = QueueOptions::new().send_depth(1).receive_depth(1).max_inline(0);
        let qp = rc::create(worker, domain, &options, local.port(), None)?;
        qp.readiness.set_token(None);
        qp.connect(&local.route_to(&local.address(qp.number()))?)?;
        Ok(Self { qp, bounce: domain.region(PIECE, Access::LOCAL)?, worker: Rc::clone(worker) })
    }

    /// Whether it can copy to and from the memory of `domain`.
    pub fn serves(&self, domain: &Domain) -> bool {
        self.qp.domain() == domain && !self.qp.has_failed()
    }

    /// Copies `bytes` to the start of `target`.
    pub fn write(&self, bytes: &[u8], target: Span) -> Result<(), Error> {
        bytes.chunks(PIECE).enumerate().try_for_each(|(index, piece)| {
            self.bounce.write(0, piece)?;
            self.copy(
                op::send(self.bounce.span().slice(0, piece.len())?),
                target.slice(index * PIECE, piece.len())?,
            )
        })
    }

    /// Fills `bytes` from the start of `source`.
    pub fn read(&self, source: Span, bytes: &mut [u8]) -> Result<(), Error> {
        bytes.chunks_mut(PIECE).enumerate().try_for_each(|(index, piece)| {
            self.copy(op::send(source.slice(index * PIECE, piece.len())?), self.bounce.span())?;
            Ok(self.bounce.read(0, piece)?)
        })
    }

    /// It makes no progress on the worker, so its caller may have an endpoint borrowed.
    fn copy<P: Source, K: Kind>(&self, send: Work<P, K>, target: Span) -> Result<(), Error> {
        let (qp, until) = (&self.qp, self.worker.now() + PATIENCE);
        qp.receive.post(target, 0)?;
        qp.send.post(send.signaled(0))?;
        let (mut is_sent, mut has_landed) = (false, false);
        for _ in 0..TURNS {
            is_sent |= qp.poll_send().is_some();
            has_landed |= qp.poll_recv().is_some();
            if qp.has_failed() || self.worker.now() >= until {
                break;
            } else if is_sent && has_landed {
                return Ok(());
            }
            self.worker.relax();
        }
        let late = Error::Call { call: "copying device memory", errno: libc::ETIMEDOUT };
        let error = qp.failure().map_or(late, Error::Failed);
        let _ = qp.reset();
        Err(error)
    }
}
