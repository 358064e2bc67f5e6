//! Sending to the group, and saying there what the latest number is while nothing is published.

use alloc::rc::Rc;
use core::time::Duration;

use bluebell_layouts::Layout;
use bluebell_layouts::broadcast::{DatagramHead, kind};

use crate::mailbox::MailboxError;
use crate::queue::WorkQueues;
use crate::ud::{DatagramQueue, Destination};
use crate::{Error, Inline, Pool, PostError, op};

const HEAD: usize = size_of::<DatagramHead>();

/// The most that goes by BlueFlame.
const MAX_INLINE: usize = 188;

/// A subscriber finds that it lost the last message only from a heartbeat. They begin this soon after it,
/// and then come ever more rarely.
pub(super) const HEARTBEATS: (Duration, Duration) =
    (Duration::from_millis(1), Duration::from_secs(1));

pub(super) struct Multicast {
    queues: Rc<WorkQueues>,
    group: Destination,
    session: u64,
    max_inline: usize,
    /// For datagrams longer than that.
    pool: Pool,
}

impl Multicast {
    pub fn new(
        queue: &DatagramQueue<'_>,
        group: Destination,
        session: u64,
        longest: usize,
    ) -> Result<Self, Error> {
        let limits = queue.limits();
        Error::check_range(
            "the size of a multicast message",
            longest,
            0..=limits.max_message - HEAD,
        )?;
        let max_inline = limits.max_inline.min(MAX_INLINE);
        let buffers = if HEAD + longest > max_inline { limits.send_depth } else { 1 };
        let pool = queue.domain().pool(buffers, HEAD + longest)?;
        Ok(Self { queues: Rc::clone(queue.queues()), group, session, max_inline, pool })
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn send(&mut self, number: u64, tag: u16, message: &[u8]) -> Result<(), MailboxError> {
        let head = DatagramHead {
            session: self.session,
            number,
            len: message.len() as u32,
            tag,
            kind: kind::MESSAGE,
        };
        self.post(&head, message)
    }

    /// One that finds no room is not needed, since the next message says as much.
    pub fn beat(&mut self, next: u64) {
        let _ = self.post(
            &DatagramHead {
                session: self.session,
                number: next,
                len: 0,
                tag: 0,
                kind: kind::LATEST,
            },
            &[],
        );
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn post(&mut self, head: &DatagramHead, body: &[u8]) -> Result<(), MailboxError> {
        let (mut frame, len) = ([0; MAX_INLINE], HEAD + body.len());
        let posted = match frame.get_mut(..len).filter(|_| len <= self.max_inline) {
            Some(frame) => {
                fill(frame, head, body);
                self.queues
                    .send
                    .post(op::send(Inline(frame)).to(&self.group))
                    .map(drop)
                    .map_err(PostError::from)
            }
            None => self.post_buffered(head, body),
        };
        posted.map_err(
            |error| if error == PostError::Full { MailboxError::Full } else { error.into() },
        )
    }

    #[inline(never)]
    fn post_buffered(&mut self, head: &DatagramHead, body: &[u8]) -> Result<(), PostError> {
        // Dropping a completion gives its buffers back.
        while self.queues.poll_send().is_some() {}
        let Some(mut buffer) = self.pool.take() else {
            self.queues.send.notify_on_completion();
            return Err(PostError::Full);
        };
        buffer.set_len(HEAD + body.len())?;
        fill(&mut buffer, head, body);
        self.queues.send.post(op::send(buffer).to(&self.group))?;
        Ok(())
    }
}

#[inline(always)]
fn fill(datagram: &mut [u8], head: &DatagramHead, body: &[u8]) {
    let (start, rest) = datagram.split_at_mut(HEAD);
    start.copy_from_slice(head.bytes());
    rest.copy_from_slice(body);
}
