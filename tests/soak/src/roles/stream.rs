//! Streams whose items are numbered, and which are longer than their window.

use std::task::Poll;

use bluebell::rpc::{RpcError, Stream, StreamMethod, StreamResponder};
use fastrand::Rng;

use super::payload;
use super::rpc::{LONGEST, Numbered};
use crate::ledger::Side;

pub const LIST: StreamMethod<Numbered, Numbered> = StreamMethod::new(1);

/// How many items answer this request, if it asks for a stream.
pub fn len(mut request: Rng) -> Option<u64> {
    // The first fork decides whether it is cancelled.
    let mut choices = request.fork().fork();
    (choices.u8(..) == 0).then(|| choices.u64(..200))
}

/// The place in a stream that one end has reached.
struct Cursor {
    seed: u64,
    next: u64,
    len: u64,
}

impl Cursor {
    fn new(mut reply: Rng, len: u64) -> Self {
        Self { seed: reply.u64(..), next: 0, len }
    }

    fn item<'n>(&self, noise: &'n [u8]) -> Option<(u64, &'n [u8])> {
        let bytes = payload(noise, Rng::with_seed(self.seed ^ self.next), LONGEST);
        (self.next < self.len).then_some((self.next, bytes))
    }
}

pub struct Producer<'w>(StreamResponder<'w, Numbered>, Cursor);

impl<'w> Producer<'w> {
    pub fn new(responder: StreamResponder<'w, Numbered>, reply: Rng, len: u64) -> Self {
        Self(responder, Cursor::new(reply, len))
    }

    /// Sends what fits, and gives itself back if there is more.
    pub fn advance(self, noise: &[u8]) -> Result<Option<Self>, RpcError> {
        let Self(mut responder, mut cursor) = self;
        while let Some((number, bytes)) = cursor.item(noise) {
            match responder.try_send((&number, bytes)) {
                Err(RpcError::Full) => return Ok(Some(Self(responder, cursor))),
                sent => sent?,
            }
            cursor.next += 1;
        }
        responder.finish().map(|()| None)
    }
}

pub struct Consumer<'w>(Stream<'w, Numbered>, Cursor);

impl<'w> Consumer<'w> {
    pub fn new(stream: Stream<'w, Numbered>, reply: Rng, len: u64) -> Self {
        Self(stream, Cursor::new(reply, len))
    }

    /// Checks at most `most` items, and gives false once the stream has ended.
    pub fn poll(&mut self, side: &mut Side<'w>, most: usize) -> bool {
        let Self(stream, cursor) = self;
        for _ in 0..most {
            let Poll::Ready(next) = stream.try_next() else { break };
            let item = match next.transpose() {
                Ok(item) => item,
                Err(RpcError::Disconnected(end)) => {
                    side.excuse(end);
                    return false;
                }
                Err(error) => panic!("{side}: a stream failed: {error}"),
            };
            let item = item.as_ref().map(|(number, bytes)| (*number, &bytes[..]));
            let is_right = item == cursor.item(&side.world.noise);
            assert!(is_right, "{side}: item {} is torn, lost or repeated", cursor.next);
            if item.is_none() {
                return false;
            }
            cursor.next += 1;
            side.count(&side.world.totals.stream_items, 1);
        }
        true
    }
}
