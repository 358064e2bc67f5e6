//! The common case of a short record, for a protocol that has a general path to fall back on.
//!
//! Nothing here hands a record to code that is out of line, so its words can stay in registers.

use core::ops::Range;

use bluebell_layouts::mailbox::{Framing, Header};

use super::ring::SHORT;
use super::{MailboxError, Records};
use crate::{Inline, op};

/// Room for a record that shares 64 bytes with its header.
pub(crate) type ShortRecord = [u8; SHORT];

impl Records<'_> {
    /// Sends `head` and `body` as one record, if that needs no thought. `false` settles nothing.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn send_short(&mut self, head: &[u8], body: &[u8]) -> bool {
        let (channel, len) = (&mut self.channel, head.len() + body.len());
        let (outbox, queue) = (&channel.outbox, &mut channel.link.queue);
        if len > SHORT || len > outbox.geometry.max_len {
            return false;
        }
        let (position, credit) = (outbox.position, channel.inbox.position);
        let header = outbox.gated_header(len, credit);
        // Filled in place, and one for each mode: a frame that is moved or shared goes by memory.
        let fill = |frame: &mut [u8; 64], payload_at: usize, header_at: usize| {
            frame[payload_at..][..head.len()].copy_from_slice(head);
            frame[payload_at + head.len()..][..body.len()].copy_from_slice(body);
            frame[header_at..][..header.len()].copy_from_slice(&header);
        };
        let posted = if position < outbox.gates.stamped {
            let (mut frame, to) = ([0; 64], outbox.gated_target(SHORT - len, len + 8));
            fill(&mut frame, 0, len);
            queue.post_at_once(op::write(Inline(&frame[..len + 8]), to))
        } else if position < outbox.gates.immediate {
            let (mut frame, to) = ([0; 64], outbox.gated_target(0, len + 8));
            fill(&mut frame, 8, 0);
            queue.post_at_once(op::write(Inline(&frame[..len + 8]), to).immediate(1))
        } else {
            false
        };
        if posted {
            channel.outbox.position = position + 1;
            channel.count_sent(1, len, credit);
        }
        posted
    }

    /// Takes the next record if it exactly fills `record` and is `wanted`. `false` settles nothing.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn receive_exact_if(
        &mut self,
        record: &mut [u8],
        wanted: impl Fn(&[u8]) -> bool,
    ) -> Result<bool, MailboxError> {
        let channel = &mut self.channel;
        let position = channel.inbox.position;
        if record.len() > SHORT || record.len() > channel.inbox.geometry.max_len {
            return Ok(false);
        }
        if channel.inbox.is_stamped {
            if let Some(header) = channel.inbox.copy_exact(Framing::Stamped, record)
                && wanted(record)
            {
                channel.release(Framing::Stamped, header, position + 1);
                return Ok(true);
            }
        } else if channel.inbox.geometry.framing == Framing::Immediate
            && channel.is_announced()?
            && let Some(header) = channel.inbox.copy_exact(Framing::Immediate, record)
            && wanted(record)
        {
            channel.release(Framing::Immediate, header, position + 1);
            return Ok(true);
        }
        Ok(false)
    }

    /// Copies the next record into `copy` if it is short, and takes it if `accept`, which is told
    /// where it lies, makes something of it. `None` settles nothing.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn receive_short_if<T>(
        &mut self,
        copy: &mut ShortRecord,
        mut accept: impl FnMut(&ShortRecord, Range<usize>) -> Option<T>,
    ) -> Result<Option<T>, MailboxError> {
        let channel = &mut self.channel;
        let position = channel.inbox.position;
        if channel.inbox.is_stamped {
            if let Some((header, start)) = channel.inbox.copy_short(Framing::Stamped, copy)
                && let Some(accepted) = accept(copy, start..start + Header::len_of(header))
            {
                channel.release(Framing::Stamped, header, position + 1);
                return Ok(Some(accepted));
            }
        } else if channel.inbox.geometry.framing == Framing::Immediate
            && channel.is_announced()?
            && let Some((header, start)) = channel.inbox.copy_short(Framing::Immediate, copy)
            && let Some(accepted) = accept(copy, start..start + Header::len_of(header))
        {
            channel.release(Framing::Immediate, header, position + 1);
            return Ok(Some(accepted));
        }
        Ok(None)
    }
}
