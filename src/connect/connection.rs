//! The endpoint that is just a queue pair.

use super::{ConnectError, Disconnected, Endpoint, Kind, Link, Protocol};
use crate::{Completion, QueueOptions, QueuePair, Received};
use core::ops::{Deref, DerefMut};

/// A [`QueuePair`] with a handshake, keepalives and a graceful close. It is an [`Endpoint`].
///
/// Its messages are the SENDs and the WRITEs with an immediate. Post nothing after closing it.
#[derive(Debug)]
pub struct Connection<'w> {
    link: Link<'w>,
    received: u64,
    /// A receive that `try_recv` found failed, kept for `poll_recv`.
    failed: Option<Received>,
}

impl Connection<'_> {
    /// The next message, or why there will be no more.
    ///
    /// It gives no failed receives. After an error, [`poll_recv`](Self::poll_recv) hands back those
    /// and their buffers.
    #[inline]
    pub fn try_recv(&mut self) -> Result<Option<Received>, Disconnected> {
        match self.poll_recv() {
            Some(received) if received.result().is_ok() => Ok(Some(received)),
            failed => {
                self.failed = failed;
                if !self.link.is_quiet() {
                    // Some may have been taken through the queue pair's own method.
                    self.received = self.stats().received;
                }
                self.link.idle(self.received).map(|()| None)
            }
        }
    }

    /// [`QueuePair::poll_recv`], which also keeps the worker's timers running.
    #[inline]
    pub fn poll_recv(&mut self) -> Option<Received> {
        self.link.tick();
        let received = self.failed.take().or_else(|| self.link.queue.poll_recv())?;
        self.received += u64::from(received.result().is_ok());
        Some(received)
    }

    /// [`QueuePair::poll_send`], which also keeps the worker's timers running.
    #[inline]
    pub fn poll_send(&mut self) -> Option<Completion> {
        self.link.tick();
        self.link.queue.poll_send()
    }
}

impl<'w> Deref for Connection<'w> {
    type Target = QueuePair<'w>;

    #[inline(always)]
    fn deref(&self) -> &QueuePair<'w> {
        &self.link.queue
    }
}

impl DerefMut for Connection<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.link.queue
    }
}

impl<'w> Endpoint<'w> for Connection<'w> {
    type Options = ();
}

impl<'w> Protocol<'w> for Connection<'w> {
    const KIND: Kind = Kind::QueuePair;

    type Settings = ();
    type Terms = ();
    type Keys = ();
    type Prepared = ();

    fn terms(_: &()) -> Result<(), ConnectError> {
        Ok(())
    }

    fn agree(_: &(), _: &()) -> Result<(), ConnectError> {
        Ok(())
    }

    fn queue<'q>(_: &(), base: QueueOptions<'q>) -> QueueOptions<'q> {
        base
    }

    fn prepare(_: &mut Link<'w>, _: &(), _: &()) -> Result<((), ()), ConnectError> {
        Ok(((), ()))
    }

    fn establish(link: Link<'w>, _: (), _: &()) -> Result<Self, ConnectError> {
        Ok(Self { link, received: 0, failed: None })
    }

    fn link(&self) -> &Link<'w> {
        &self.link
    }

    fn link_mut(&mut self) -> &mut Link<'w> {
        &mut self.link
    }

    fn finish_sending(&mut self) -> Result<Option<u64>, Disconnected> {
        Ok(Some(self.stats().two_sided))
    }
}
