//! Fetching large payloads from the peer, several at once.
//!
//! Long payloads take turns, a piece each, and short ones have READs of their own to spend. So a
//! short one waits for at most the few pieces that are in the send queue before it.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::mem;

use bluebell_layouts::rpc::{Header, Label, kind, whose};

use super::{Offered, READ_ID};
use crate::queue::{Block, Landing};
use crate::rpc::wire::Wire;
use crate::rpc::{RpcError, Violation};
use crate::{PostError, RemoteSpan};

/// The longest READ into the program's buffer, and into one of ours.
const DIRECT_PIECE: usize = 256 << 10;
const BOUNCED_PIECE: usize = 128 << 10;

/// The most READs in flight for payloads of one piece, and for longer ones.
const DEPTHS: [usize; 2] = [8, 4];

/// The slot that a payload is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::rpc) enum Target {
    Reply(usize),
    Request(usize),
}

impl Target {
    fn place(self) -> usize {
        match self {
            Self::Reply(index) => 2 * index,
            Self::Request(index) => 2 * index + 1,
        }
    }
}

/// The offered bytes.
pub(in crate::rpc) enum Landed {
    /// It has room for the head behind them.
    Heap(Vec<u8>),
    Buffer(Block),
}

/// Those, or [`RpcError::Cancelled`] if they were no longer wanted, or why there is no room for them.
pub(in crate::rpc) type Pulled = Result<Landed, RpcError>;

enum Sink {
    /// Its pages are touched only as bytes arrive, so a peer cannot fill memory by claiming a length.
    Heap(Vec<u8>),
    Buffer(Landing),
    Failed(RpcError),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Means {
    /// READs into the program's buffer.
    Direct,
    /// READs into buffers of ours, and a copy.
    Bounced,
    /// Pieces, which it has yet to ask for.
    Unasked,
    Pieces,
}

struct Pull {
    tag: u64,
    source: RemoteSpan,
    sink: Sink,
    means: Means,
    posted: usize,
    landed: usize,
    /// Whether it is among its lane's turns.
    is_listed: bool,
}

impl Pull {
    fn lane(&self) -> usize {
        usize::from(self.source.len() > BOUNCED_PIECE)
    }

    fn is_complete(&self) -> bool {
        self.landed == self.source.len()
    }

    /// Copies the next bytes in.
    fn append(&mut self, wire: &mut Wire, bytes: &[u8]) {
        match &mut self.sink {
            Sink::Heap(heap) => heap.extend_from_slice(bytes),
            Sink::Buffer(landing) => {
                let written =
                    landing.block().map(|block| wire.copier.write(block, self.landed, bytes));
                if let Some(Err(error)) = written {
                    self.sink = Sink::Failed(error);
                }
            }
            Sink::Failed(_) => {}
        }
        self.landed += bytes.len();
    }

    fn finish(self, wire: &mut Wire, is_wanted: bool) -> Pulled {
        wire.has_returned_buffer |= !is_wanted && matches!(self.sink, Sink::Buffer(_));
        match self.sink {
            _ if !is_wanted => Err(RpcError::Cancelled),
            Sink::Heap(bytes) => Ok(Landed::Heap(bytes)),
            Sink::Buffer(landing) => {
                landing.into_block().map(Landed::Buffer).ok_or(RpcError::Cancelled)
            }
            Sink::Failed(error) => Err(error),
        }
    }
}

struct Read {
    target: Target,
    len: usize,
    bounce: Option<Landing>,
}

/// The pulls of one size that have something to post.
#[derive(Default)]
struct Lane {
    turns: VecDeque<Target>,
    reads: usize,
}

/// What became of a pull's turn.
enum Turn {
    /// It has more to post.
    Again,
    /// It has nothing to post until something lands.
    Done,
    /// Nothing can be posted for now.
    Blocked,
}

#[derive(Default)]
pub(in crate::rpc) struct Pulls {
    /// By [`Target::place`]. It grows to the highest that has had one.
    all: Vec<Option<Pull>>,
    count: usize,
    lanes: [Lane; 2],
    /// In flight, oldest first.
    reads: VecDeque<Read>,
    /// Those that have nothing in flight, and may be over.
    landed: VecDeque<Target>,
}

impl Pulls {
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.count > 0
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }

    /// Starts to fetch what the call with `tag` was offered, into `buffer` if there is one.
    pub fn push(
        &mut self,
        wire: &mut Wire,
        (target, tag): (Target, u64),
        offered: Offered<'_>,
        buffer: Option<Block>,
    ) {
        let (len, mut heap) = (offered.rest(), Vec::new());
        let sink = match buffer {
            Some(mut buffer) => match buffer.set_len(len) {
                Ok(()) => Sink::Buffer(Landing::new(buffer, wire.channel.link.queues())),
                Err(_) => Sink::Failed(RpcError::TooLong {
                    len: len as u64,
                    max: buffer.capacity() as u64,
                }),
            },
            None if heap.try_reserve_exact(offered.len()).is_ok() => Sink::Heap(heap),
            None => Sink::Failed(RpcError::NoMemory { len: offered.len() as u64 }),
        };
        let means = match &sink {
            _ if offered.is_in_pieces => Means::Unasked,
            Sink::Buffer(landing) if landing.is_reachable() => Means::Direct,
            _ => Means::Bounced,
        };
        if self.count == 0 && !wire.has_pieces {
            wire.staging.forget_refusal();
        }
        let source = RemoteSpan::new(offered.offer.address, len, offered.offer.key);
        let pull = Pull { tag, source, sink, means, posted: 0, landed: 0, is_listed: false };
        if self.all.len() <= target.place() {
            self.all.resize_with(target.place() + 1, || None);
        }
        self.count += usize::from(self.all[target.place()].replace(pull).is_none());
        self.landed.push_back(target);
        wire.needs_upkeep = true;
    }

    fn get(&mut self, target: Target) -> Option<&mut Pull> {
        self.all.get_mut(target.place())?.as_mut()
    }

    /// Takes in the successful completion of the oldest READ.
    pub fn on_read(&mut self, wire: &mut Wire) {
        let Some(Read { target, len, bounce }) = self.reads.pop_front() else { return };
        let Some(pull) = self.get(target) else { return };
        match bounce.and_then(into_bounce) {
            Some(bounce) => {
                pull.append(wire, &bounce);
                wire.counters.bytes_copied.add(len as u64);
                wire.staging.put(bounce);
            }
            None => pull.landed += len,
        }
        let (lane, is_idle) = (pull.lane(), pull.posted == pull.landed);
        self.lanes[lane].reads -= 1;
        self.landed.extend(is_idle.then_some(target));
        wire.staging.account.note_movement();
        wire.counters.bytes_pulled.add(len as u64);
    }

    /// Takes in a piece. One for a pull that is over crossed the message that ended it.
    pub fn on_piece(
        &mut self,
        wire: &mut Wire,
        header: &Header,
        bytes: &[u8],
    ) -> Result<(), Violation> {
        let (label, index) = (Label::unpack(header.label), usize::from(header.tag as u16));
        let target = match label.subject {
            whose::REQUEST => Target::Request(index),
            whose::REPLY => Target::Reply(index),
            _ => return Err(Violation::Label),
        };
        let Some(pull) = self.get(target).filter(|pull| pull.tag == header.tag) else {
            return Ok(());
        };
        if pull.means != Means::Pieces || label.value as usize != pull.landed {
            return Err(Violation::State);
        }
        if !(1..=pull.source.len() - pull.landed).contains(&bytes.len()) {
            return Err(Violation::Length);
        }
        pull.append(wire, bytes);
        pull.posted = pull.landed;
        if self.landed.back() != Some(&target) {
            self.landed.push_back(target);
        }
        wire.staging.account.note_movement();
        wire.counters.bytes_pulled.add(bytes.len() as u64);
        wire.counters.bytes_copied.add(bytes.len() as u64);
        Ok(())
    }

    /// Gives the next pull that is over, or else posts what it can. One that is not `wanted` is over as
    /// soon as its READs are, since the peer may reuse its memory once told.
    pub fn advance(
        &mut self,
        wire: &mut Wire,
        wanted: impl Fn(Target) -> bool,
    ) -> Result<Option<(Target, Pulled)>, PostError> {
        loop {
            while let Some(target) = self.landed.pop_front() {
                if let Some(pulled) = self.finish_or_list(wire, target, wanted(target)) {
                    return Ok(Some((target, pulled)));
                }
            }
            for lane in 0..self.lanes.len() {
                self.take_turns(wire, lane, &wanted)?;
            }
            if self.landed.is_empty() {
                return Ok(None);
            }
        }
    }

    fn finish_or_list(
        &mut self,
        wire: &mut Wire,
        target: Target,
        is_wanted: bool,
    ) -> Option<Pulled> {
        let place = self.all.get_mut(target.place())?;
        let pull = place.as_mut().filter(|pull| pull.posted == pull.landed)?;
        let turns = &mut self.lanes[pull.lane()].turns;
        if is_wanted && !pull.is_complete() && !matches!(pull.sink, Sink::Failed(_)) {
            if pull.means != Means::Pieces && !mem::replace(&mut pull.is_listed, true) {
                turns.push_back(target);
            }
            return None;
        }
        if pull.is_listed {
            turns.retain(|&other| other != target);
        }
        self.count -= 1;
        Some(place.take()?.finish(wire, is_wanted))
    }

    fn take_turns(
        &mut self,
        wire: &mut Wire,
        lane: usize,
        wanted: impl Fn(Target) -> bool,
    ) -> Result<(), PostError> {
        while self.lanes[lane].reads < DEPTHS[lane]
            && let Some(&target) = self.lanes[lane].turns.front()
        {
            let turn = if wanted(target) { self.post(wire, target)? } else { Turn::Done };
            match turn {
                Turn::Again => self.lanes[lane].turns.rotate_left(1),
                Turn::Done => {
                    self.lanes[lane].turns.pop_front();
                    let Some(pull) = self.get(target) else { continue };
                    pull.is_listed = false;
                    let is_idle = pull.posted == pull.landed;
                    self.landed.extend(is_idle.then_some(target));
                }
                Turn::Blocked => break,
            }
        }
        Ok(())
    }

    /// Posts a pull's next READ, or asks for its pieces.
    fn post(&mut self, wire: &mut Wire, target: Target) -> Result<Turn, PostError> {
        let Some(pull) = self.all.get_mut(target.place()).and_then(Option::as_mut) else {
            return Ok(Turn::Done);
        };
        let longest = if pull.means == Means::Direct { DIRECT_PIECE } else { BOUNCED_PIECE };
        let len = longest.min(pull.source.len() - pull.posted);
        let (piece, mut bounce) = (pull.source.slice(pull.posted, len)?, None);
        let posted = match (pull.means, &mut pull.sink) {
            (Means::Unasked | Means::Pieces, _) => return Ok(ask(wire, target, pull)),
            (Means::Direct, Sink::Buffer(landing)) => landing.read(pull.posted, piece, READ_ID),
            _ => match wire.staging.take(&wire.channel.link, len) {
                Some(buffer) => bounce
                    .insert(Landing::new(Block::Host(buffer), wire.channel.link.queues()))
                    .read(0, piece, READ_ID),
                None if !self.reads.is_empty() => return Ok(Turn::Blocked),
                None if wire.has_pieces => return Ok(ask(wire, target, pull)),
                None => {
                    pull.sink = Sink::Failed(RpcError::NoMemory { len: pull.source.len() as u64 });
                    return Ok(Turn::Done);
                }
            },
        };
        if let Err(error) = posted {
            bounce.and_then(into_bounce).into_iter().for_each(|it| wire.staging.put(it));
            // A full queue tells of its next completion, and receiving reports a failed one.
            let passes = matches!(error, PostError::Full | PostError::Failed);
            return if passes { Ok(Turn::Blocked) } else { Err(error) };
        }
        pull.posted += len;
        self.lanes[pull.lane()].reads += 1;
        self.reads.push_back(Read { target, len, bounce });
        Ok(if pull.posted < pull.source.len() { Turn::Again } else { Turn::Done })
    }
}

fn into_bounce(landing: Landing) -> Option<crate::Buffer> {
    landing.into_block()?.into_host()
}

/// Asks for the rest of a payload in pieces.
fn ask(wire: &mut Wire, target: Target, pull: &mut Pull) -> Turn {
    let subject = if matches!(target, Target::Request(_)) { whose::REQUEST } else { whose::REPLY };
    let label = Label { subject, value: pull.landed as u32, ..Label::of(kind::WANT) };
    let has_gone = wire.send(&wire.header(pull.tag, label), [&[], &[]]).is_ok();
    pull.means = if has_gone { Means::Pieces } else { Means::Unasked };
    if has_gone { Turn::Done } else { Turn::Blocked }
}
