//! Short inline WRITEs whose bytes lie in several places, as a mailbox's header and message do.

use super::gates::SHORT_INLINE;
use super::send::Sender;
use crate::{Inline, PostError, RemoteSpan, op};
use bluebell_mlx5::wqe::{self, Opcode};

/// A WRITE that asks for no completion. End to end its parts fill `to`, which is at most 64 bytes.
#[derive(Clone, Copy)]
pub(crate) struct ShortWrite<'a> {
    pub parts: [&'a [u8]; 3],
    pub to: RemoteSpan,
    pub immediate: Option<u32>,
}

impl ShortWrite<'_> {
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.parts[0].len() + self.parts[1].len() + self.parts[2].len()
    }

    /// Where it ends on the direct path, if it starts at `position`.
    #[inline(always)]
    pub(super) fn end(&self, position: u64) -> u64 {
        position + wqe::blocks(Opcode::WRITE.header_units() + wqe::inline_units(self.len())) as u64
    }
}

/// Puts `parts`, which come to at most 64 bytes, end to end in `room`.
#[inline(always)]
pub(crate) fn join<'r>(
    room: &'r mut [u8; SHORT_INLINE],
    [first, second, third]: [&[u8]; 3],
) -> &'r [u8] {
    let third_at = first.len() + second.len();
    room[..first.len()].copy_from_slice(first);
    room[first.len()..third_at].copy_from_slice(second);
    room[third_at..][..third.len()].copy_from_slice(third);
    &room[..third_at + third.len()]
}

impl Sender {
    /// Whether [`try_write`](Self::try_write) can apply at all.
    #[inline(always)]
    pub fn has_short_gate(&self) -> bool {
        self.gates.short.get() != 0
    }

    /// Posts it by the fast path, and gives its end. `None` means that nothing was done or counted.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_write(&self, write: ShortWrite<'_>) -> Option<u64> {
        self.try_blueflame_short(write, false)
    }

    /// Posts it by whichever path applies, and gives its end.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn write_short(
        &self,
        write: ShortWrite<'_>,
        reap: impl FnOnce(),
    ) -> Result<u64, PostError> {
        // Most often the gate was only out of date, or a signal is due. The caller's lengths are still known here.
        if self.has_short_gate() {
            let signaled = self.raise_gates(write.end(self.posted_until()), false);
            if let Some(end) = self.try_blueflame_short(write, signaled) {
                return Ok(end);
            }
            self.open_gates(self.posted_until());
        }
        let mut room = [0; SHORT_INLINE];
        let work = op::write(Inline(join(&mut room, write.parts)), write.to);
        let posted = match write.immediate {
            Some(value) => self.post_ungated(work.immediate(value), reap),
            None => self.post_ungated(work, reap),
        };
        match posted {
            Ok(_) => Ok(self.posted_until()),
            Err(rejected) => Err(rejected.error),
        }
    }
}
