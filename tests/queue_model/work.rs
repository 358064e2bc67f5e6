//! Random work, posted in each of the ways that there are.

use crate::host::{BUFFER_LEN, Host, pattern};
use crate::model::{Effect, Op, Sends};
use bluebell::op::{self, Work};
use bluebell::{Batch, Buffer, Inline, PostError, QueuePair, RemoteSpan};
use fastrand::Rng;

/// The source of every choice, and of ids and offsets that are used once.
pub struct Dice {
    pub rng: Rng,
    pub next_id: u64,
    pub next_offset: usize,
}

impl Dice {
    pub fn one_in(&mut self, count: u8) -> bool {
        self.rng.u8(..count) == 0
    }

    pub fn id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id
    }

    pub fn effect(&mut self) -> Effect {
        self.rng.choice([Effect::Write, Effect::Read, Effect::Send]).unwrap()
    }
}

pub enum Via<'a, 'q> {
    Post(&'a mut QueuePair<'q>),
    Chain(&'a mut QueuePair<'q>),
    Push(&'a mut Batch<'q>),
    Extend(&'a mut Batch<'q>),
}

pub struct Poster<'a> {
    pub dice: &'a mut Dice,
    pub sends: &'a mut Sends,
    pub host: &'a Host,
    pub peer: &'a Host,
    pub max_inline: usize,
    /// One operation in this many is signaled, and with zero none is.
    pub signal_period: u8,
    pub bad_key: bool,
}

impl Poster<'_> {
    pub fn batch(&mut self, batch: &mut Batch<'_>) -> Result<(), PostError> {
        let usual = self.dice.effect();
        for _ in 0..self.dice.rng.u8(..8) {
            let effect = if self.dice.one_in(4) { self.dice.effect() } else { usual };
            match self.dice.rng.u8(..8) {
                0 if self.signal_period > 0 => {
                    let id = self.dice.id();
                    batch.signal(id)?;
                    self.sends.posted(Op { id: Some(id), ..Op::default() });
                }
                1 | 2 => self.post(Via::Extend(batch), effect)?,
                _ => self.post(Via::Push(batch), effect)?,
            }
        }
        Ok(())
    }

    pub fn post(&mut self, via: Via<'_, '_>, effect: Effect) -> Result<(), PostError> {
        let (dice, host, peer) = (&mut *self.dice, self.host, self.peer);
        let is_chain = matches!(via, Via::Chain(_));
        let effect = if is_chain && effect == Effect::Read { Effect::Write } else { effect };
        let fetches = is_chain || effect == Effect::Read;
        // Whole buffers are adjacent in their pool, and so can be merged.
        let len = if dice.rng.bool() { BUFFER_LEN } else { dice.rng.usize(1..BUFFER_LEN) };
        let (at, immediate) = (dice.next_offset, dice.next_offset as u32);
        let data = pattern(&(at..at + len));
        [host, peer].iter().for_each(|it| it.source.write(at, &data).unwrap());

        let signaled = self.signal_period > 0 && dice.one_in(self.signal_period);
        let id = signaled.then(|| dice.id());
        let mut buffer: Option<Buffer> = dice.one_in(3).then(|| host.take()).flatten();
        if let Some(buffer) = &mut buffer {
            buffer.set_len(len).unwrap();
            if !fetches {
                buffer.copy_from_slice(&data);
            }
        }
        let address = buffer.as_ref().map(|buffer| buffer.as_ptr());
        let is_inline = !fetches && len <= self.max_inline && dice.rng.bool();
        let span = if fetches { &host.sink } else { &host.source }.span().slice(at, len).unwrap();
        let [from, to] = [&peer.source, &peer.sink].map(|region| {
            let (whole, wrong) = (region.remote(), if self.bad_key { 0x5a00 } else { 0 });
            RemoteSpan::new(whole.address() + at as u64, len, whole.key() ^ wrong)
        });

        macro_rules! post {
            ($work:expr $(, $chain:ident)?) => {{
                let work = id.into_iter().fold($work, Work::signaled);
                match via {
                    $(Via::Chain(queue) => queue.$chain(from, work).map(Some),)?
                    Via::Post(queue) => queue.post(work).map(Some),
                    Via::Extend(batch) if address.is_some() => batch.extend([work]).map(|()| None),
                    Via::Push(batch) | Via::Extend(batch) => batch.push(work).map(Some),
                    #[allow(unreachable_patterns)]
                    Via::Chain(_) => unreachable!("a chain neither is inline nor ends in a READ"),
                }
                .map_err(|rejected| rejected.error)
            }};
        }
        let posted = match (effect, buffer) {
            (Effect::Read, Some(buffer)) => post!(op::read(buffer, from)),
            (Effect::Read, None) => post!(op::read(span, from)),
            (Effect::Write, Some(buffer)) => post!(op::write(buffer, to), read_then),
            (Effect::Write, None) if is_inline => post!(op::write(Inline(&data), to)),
            (Effect::Write, None) => post!(op::write(span, to), read_then),
            (Effect::Send, Some(buffer)) => post!(op::send(buffer).immediate(immediate), read_then),
            (Effect::Send, None) if is_inline => {
                post!(op::send(Inline(&data)).immediate(immediate))
            }
            (Effect::Send, None) => post!(op::send(span).immediate(immediate), read_then),
        };
        assert_eq!(host.reclaim(), usize::from(posted.is_err() && address.is_some()));
        self.sends.posted(Op { ticket: posted?, id, buffer: address, effect, bytes: at..at + len });
        dice.next_offset += len;
        Ok(())
    }
}
