//! WRITE, READ, SEND and the atomics, on a plain queue pair.

use anyhow::{bail, ensure};
use bluebell::connect::{Connection, Endpoint};
use bluebell::{
    Access, Inline, Placement, PostError, QueueOptions, Region, RemoteSpan, Span, Timestamp, op,
};

use super::bench::{Bench, Role, Watch};
use super::control::RemoteKey;
use super::pattern::Pattern;
use super::plan::{Case, MAX_BATCH, Model, Round};

/// Operations in flight in a stream.
const WINDOW: u64 = 2 * MAX_BATCH as u64;
/// A stream asks for a completion about this often.
const SIGNAL_EVERY: u64 = 64;
const DEPTH: usize = 2 * WINDOW as usize;
/// The most that a WRITE can carry in a WQE that still goes by BlueFlame.
const INLINE: usize = 220;
/// Small messages take turns among this much memory, so that they do not all land on one cache line.
const TARGET_BYTES: usize = 256 << 10;

pub fn queue_options(base: QueueOptions<'_>) -> QueueOptions<'_> {
    base.send_depth(DEPTH).receive_depth(DEPTH).max_inline(INLINE)
}

pub struct Verbs<'w> {
    connection: Connection<'w>,
    memory: Memory,
    role: Role,
    /// Receives that this round has posted, and that it needs in all.
    posted: u64,
    wanted: u64,
    /// Of the last completion.
    timestamp: Option<Timestamp>,
}

/// Apart from the connection, so that a batch can borrow both.
struct Memory {
    case: Case,
    pattern: Pattern,
    source: Region,
    target: Region,
    peer_source: RemoteSpan,
    peer_target: RemoteSpan,
    stride: usize,
    /// A power of two.
    slots: u64,
    inline: bool,
    copy: Vec<u8>,
}

/// Evaluates `$post` with `$work` bound to operation `$index` of the case, whatever the type of its payload.
macro_rules! with_work {
    ($memory:expr, $index:expr, $slot:expr, |$work:ident| $post:expr) => {{
        let (memory, index, slot): (&Memory, u64, u64) = ($memory, $index, $slot);
        macro_rules! go {
            ($built:expr) => {{
                let $work = $built;
                $post
            }};
        }
        match (memory.case.model, memory.inline) {
            (Model::Write, true) => go!(op::write(memory.bytes(index), memory.peer_slot(slot)?)),
            (Model::Write, false) => go!(op::write(memory.span(index)?, memory.peer_slot(slot)?)),
            (Model::WriteImm, true) => {
                go!(op::write(memory.bytes(index), memory.peer_slot(slot)?).immediate(0))
            }
            (Model::WriteImm, false) => {
                go!(op::write(memory.span(index)?, memory.peer_slot(slot)?).immediate(0))
            }
            (Model::Send, true) => go!(op::send(memory.bytes(index))),
            (Model::Send, false) => go!(op::send(memory.span(index)?)),
            (Model::Read, _) => go!(op::read(memory.slot(slot)?, memory.peer_message(index)?)),
            (Model::FetchAdd, _) => go!(op::fetch_add(memory.slot(slot)?, memory.peer_slot(0)?, 1)),
            _ => go!(op::compare_swap(memory.slot(slot)?, memory.peer_slot(0)?, index, index + 1)),
        }
    }};
}

impl Memory {
    fn bytes(&self, index: u64) -> Inline<'_> {
        Inline(self.pattern.message(index))
    }

    fn span(&self, index: u64) -> anyhow::Result<Span> {
        Ok(self.source.span().slice(self.pattern.range(index).start, self.case.size)?)
    }

    fn peer_message(&self, index: u64) -> anyhow::Result<RemoteSpan> {
        Ok(self.peer_source.slice(self.pattern.range(index).start, self.case.size)?)
    }

    fn offset(&self, slot: u64) -> usize {
        (slot & (self.slots - 1)) as usize * self.stride
    }

    fn slot(&self, slot: u64) -> anyhow::Result<Span> {
        Ok(self.target.span().slice(self.offset(slot), self.case.size)?)
    }

    fn peer_slot(&self, slot: u64) -> anyhow::Result<RemoteSpan> {
        Ok(self.peer_target.slice(self.offset(slot), self.case.size)?)
    }

    /// Which message a stream's operation carries. Nobody sees a one-sided one land, so each slot always gets the same.
    fn streamed(&self, index: u64) -> u64 {
        if matches!(self.case.model, Model::Write | Model::WriteImm | Model::Read) {
            index & (self.slots - 1)
        } else {
            index
        }
    }

    fn has_last_byte(&self, index: u64) -> anyhow::Result<bool> {
        let mut byte = [0];
        self.target.read(self.case.size - 1, &mut byte)?;
        Ok(self.pattern.message(index).ends_with(&byte))
    }

    fn check(&mut self, index: u64, slot: u64) -> anyhow::Result<()> {
        if !self.case.check {
            return Ok(());
        }
        self.target.read(self.offset(slot), &mut self.copy)?;
        if !self.case.model.is_atomic() {
            return self.pattern.check(index, &self.copy);
        }
        let word = u64::from_ne_bytes(self.copy[..].try_into()?);
        ensure!(word == index, "corrupt data: after {index} atomics the word is {word}");
        Ok(())
    }
}

impl<'w> Verbs<'w> {
    pub fn new(connection: Connection<'w>, case: Case, role: Role) -> anyhow::Result<Self> {
        let (domain, pattern) = (connection.domain(), Pattern::new(case.size));
        let (source_access, target_access) = match case.model {
            Model::Write | Model::WriteImm => (Access::empty(), Access::REMOTE_WRITE),
            Model::Read => (Access::REMOTE_READ, Access::empty()),
            Model::Send => (Access::empty(), Access::empty()),
            _ => (Access::empty(), Access::REMOTE_ATOMIC),
        };
        let stride = case.size.next_multiple_of(64);
        let slots = 1 << (TARGET_BYTES / stride).clamp(1, DEPTH).ilog2();
        let source = domain.region(pattern.whole().len(), source_access)?;
        source.write(0, pattern.whole())?;
        let target = domain.region(slots * stride, target_access)?;
        let memory = Memory {
            case,
            pattern,
            peer_source: source.remote(),
            peer_target: target.remote(),
            source,
            target,
            stride,
            slots: slots as u64,
            inline: case.size <= connection.limits().max_inline.min(INLINE),
            copy: vec![0; if case.check { case.size } else { 0 }],
        };
        Ok(Self { connection, memory, role, posted: 0, wanted: 0, timestamp: None })
    }

    fn post_receive(&mut self) -> anyhow::Result<()> {
        if self.posted < self.wanted {
            match self.memory.case.model {
                Model::Send => self.connection.post_recv(self.memory.slot(self.posted)?, 0)?,
                _ => self.connection.post_recv((), 0)?,
            };
            self.posted += 1;
        }
        Ok(())
    }

    /// Waits for message `index` from the peer, and checks it unless later ones may be landing on it.
    fn receive(&mut self, index: u64, alone: bool, watch: &mut Watch<'_>) -> anyhow::Result<()> {
        let Self { connection, memory, timestamp, .. } = self;
        if memory.case.model == Model::Write {
            // The other bytes may come later than the last, so a check that fails has to be tried again.
            let mut checked = Ok(());
            let arrival = watch.until(|| {
                if !memory.has_last_byte(index)? {
                    return Ok(false);
                }
                checked = memory.check(index, 0);
                Ok(checked.is_ok())
            });
            return checked.and(arrival).map_err(|error| blame(connection, error));
        }
        watch.until(|| {
            let Some(received) = connection.poll_recv() else { return Ok(false) };
            *timestamp = received.timestamp();
            Ok(received.result().map(|_| true)?)
        })?;
        match memory.case.model {
            Model::Send => memory.check(index, index)?,
            _ if alone => memory.check(index, 0)?,
            _ => {}
        }
        self.post_receive()
    }

    /// Sends one message of a ping-pong. The library reclaims the queue by itself.
    fn send(&mut self, index: u64, watch: &mut Watch<'_>) -> anyhow::Result<()> {
        watch.until(|| {
            match with_work!(&self.memory, index, 0, |work| self
                .connection
                .post(work)
                .map_err(|refused| refused.error))
            {
                Err(PostError::Full) => Ok(false),
                posted => posted.map(|_| true).map_err(|error| blame(&self.connection, error)),
            }
        })
    }

    /// Waits for a signaled operation, and gives its id.
    fn complete(&mut self, watch: &mut Watch<'_>) -> anyhow::Result<u64> {
        let mut id = None;
        watch.until(|| {
            let Some(completion) = self.connection.poll_send() else { return Ok(false) };
            (id, self.timestamp) = (completion.id(), completion.timestamp());
            completion
                .result()
                .map(|()| id.is_some())
                .map_err(|failure| blame(&self.connection, failure))
        })?;
        Ok(id.unwrap_or_default())
    }
}

/// The queue pair's first failure, of which any other error is only a consequence.
fn blame(connection: &Connection<'_>, error: impl Into<anyhow::Error>) -> anyhow::Error {
    connection.failure().map_or_else(|| error.into(), Into::into)
}

impl Bench for Verbs<'_> {
    fn keys(&self) -> Vec<RemoteKey> {
        [&self.memory.source, &self.memory.target]
            .map(|region| (region.remote().address(), region.remote().key()))
            .to_vec()
    }

    fn set_peer_keys(&mut self, keys: &[RemoteKey]) -> anyhow::Result<()> {
        let &[source, target] = keys else { bail!("the peer sent {} keys, not 2", keys.len()) };
        let memory = &mut self.memory;
        memory.peer_source = RemoteSpan::new(source.0, memory.source.len(), source.1);
        memory.peer_target = RemoteSpan::new(target.0, memory.target.len(), target.1);
        Ok(())
    }

    fn arm(&mut self, round: Round) -> anyhow::Result<()> {
        let Case { model, check, .. } = self.memory.case;
        for word in self.memory.target.words() {
            word.store(0, std::sync::atomic::Ordering::Relaxed);
        }
        let receives = matches!(model, Model::Send | Model::WriteImm)
            && (self.role == Role::Listener || round.batch.is_none());
        (self.posted, self.wanted) = (0, if receives { round.count } else { 0 });
        // Receives may share memory only if nobody looks at it.
        let depth = if check && model == Model::Send { self.memory.slots } else { DEPTH as u64 };
        (0..depth).try_for_each(|_| self.post_receive())
    }

    fn ping(&mut self, index: u64, watch: &mut Watch<'_>) -> anyhow::Result<()> {
        if self.memory.case.model.is_one_way() {
            self.send(index, watch)?;
            return self.receive(index, true, watch);
        }
        with_work!(&self.memory, index, 0, |work| self
            .connection
            .post(work.signaled(0))
            .map_err(|refused| refused.error))
        .map_err(|error| blame(&self.connection, error))?;
        self.complete(watch)?;
        self.memory.check(index, 0)
    }

    fn timestamp(&self) -> Option<Timestamp> {
        self.timestamp
    }

    fn stream(&mut self, count: u64, batch: usize, watch: &mut Watch<'_>) -> anyhow::Result<()> {
        // Large operations are signaled singly, so that progress shows before the watch gives up.
        let signal_every = SIGNAL_EVERY.min(self.memory.slots);
        let (mut posted, mut signaled, mut completed) = (0, 0, 0);
        while completed < count {
            let end = count.min(posted + batch as u64);
            if posted == count || end - completed > WINDOW {
                completed = self.complete(watch)?;
                continue;
            }
            let signal = end == count || end - signaled >= signal_every;
            let memory = &self.memory;
            let pushed = self.connection.batch(|batch| {
                for index in posted..end {
                    with_work!(memory, memory.streamed(index), index, |work| batch
                        .push(work)
                        .map_err(|refused| refused.error))?;
                }
                if signal {
                    batch.signal(end)?;
                }
                anyhow::Ok(())
            });
            pushed.map_err(|error| blame(&self.connection, error))?;
            posted = end;
            signaled = if signal { end } else { signaled };
        }
        Ok(())
    }

    fn serve(&mut self, round: Round, watch: &mut Watch<'_>) -> anyhow::Result<()> {
        let ping_pong = round.batch.is_none() && self.memory.case.model.is_one_way();
        if ping_pong || self.wanted > 0 {
            for index in 0..round.count {
                self.receive(index, ping_pong, watch)?;
                if ping_pong {
                    self.send(index, watch)?;
                }
            }
        }
        Ok(())
    }

    fn verify(&mut self, round: Round) -> anyhow::Result<()> {
        let memory = &mut self.memory;
        match (memory.case.model, self.role, round.batch) {
            (Model::FetchAdd | Model::CompareSwap, Role::Listener, _) => {
                memory.check(round.count, 0)
            }
            (Model::Write | Model::WriteImm, Role::Listener, Some(_))
            | (Model::Read, Role::Client, Some(_)) => {
                (0..round.count.min(memory.slots)).try_for_each(|slot| memory.check(slot, slot))
            }
            _ => Ok(()),
        }
    }

    fn note(&self) -> Option<&'static str> {
        (self.memory.case.model == Model::Write && self.connection.placement() < Placement::WholeMessage).then_some(
            "`write` polls a message's last byte, as perftest does. This device does not promise that the rest has \
             arrived by then, so programs must use `write-imm` or a mailbox instead.",
        )
    }
}
