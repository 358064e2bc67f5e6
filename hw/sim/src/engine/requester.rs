//! A send queue: what may start, what may move, and what has completed.

use std::cmp::Reverse;
use std::collections::VecDeque;

use super::checker::History;
use super::completion::Cqe;
use super::responder::Refusal;
use super::transfer::Transfer;
use super::wqe::{Fence, Opcode, Segment, Wqe};
use super::{Engine, QpId};
use crate::fault::count_down;
use crate::{Chaos, Mistake, QpState, Sabotage, Syndrome, Transport};

/// What one queue pair may do in a turn, counted in bytes moved.
const TURN: usize = 1 << 20;
/// What starting or completing work counts as.
const ACTION: usize = 2 << 10;
/// Work that has started and not completed.
const WINDOW: usize = 64;

#[derive(Default)]
pub struct SendQueue {
    /// Fetched and not yet completed, oldest first.
    pub works: VecDeque<Work>,
    /// How many of those have started.
    pub started: usize,
    /// The counter of the next block to fetch.
    pub fetched: u16,
    pub history: History,
    /// The last WQE to complete, for the checker to show.
    pub retired: Option<Wqe>,
    /// Whether a READ or an atomic has been posted since the last fence.
    pub unfenced_responses: bool,
    /// Whether the WQE that was posted last changes a memory window.
    pub follows_window: bool,
    /// The syndrome of the first WQE to be flushed, if the checker failed the queue pair.
    pub verdict: Option<Syndrome>,
    /// When the next request may be tried again, and when those under way may.
    start_at: u64,
    move_at: u64,
    timeouts: u8,
    not_ready: u8,
    /// Turns to sit out.
    delay: u32,
}

pub struct Work {
    pub index: u16,
    pub wqe: Wqe,
    pub stage: Stage,
    /// Whether `wqe` is what the ring held.
    pub as_posted: bool,
    pub sabotage: Option<Sabotage>,
    signaled: bool,
    /// Whether it has been sent at least once.
    tried: bool,
    /// Whether sabotage has given its WQE to the next work.
    swapped: bool,
}

pub enum Stage {
    Waiting,
    Moving(Box<Transfer>),
    /// With the response, if that goes in the CQE.
    Done(Result<Vec<u8>, Syndrome>),
}

impl Work {
    pub fn new(index: u16, wqe: Wqe) -> Self {
        let (signaled, stage) = (wqe.signaled(), Stage::Waiting);
        let (tried, swapped) = (false, false);
        Self { index, wqe, stage, as_posted: true, sabotage: None, signaled, tried, swapped }
    }

    pub fn transfer(&self) -> Option<&Transfer> {
        if let Stage::Moving(transfer) = &self.stage { Some(transfer) } else { None }
    }
}

impl SendQueue {
    fn moving(&self, before: usize) -> impl Iterator<Item = (&Wqe, &Transfer)> {
        self.works.range(..before).filter_map(|work| Some((&work.wqe, work.transfer()?)))
    }

    /// Whether the oldest work may complete. Its completion hands its memory back to the program,
    /// so even under sabotage the card must have finished with the WQE that was posted as it.
    fn may_retire(&self) -> bool {
        match self.works.front() {
            Some(Work { stage: Stage::Done(Ok(_)), swapped: true, .. }) => {
                self.works.get(1).is_none_or(|next| matches!(next.stage, Stage::Done(_)))
            }
            oldest => oldest.is_some_and(|work| matches!(work.stage, Stage::Done(_))),
        }
    }

    /// Whether the work at `place`, which has started, may move now. Responses keep their order,
    /// except that an atomic may pass READs.
    pub fn may_move(&self, place: usize) -> bool {
        let opcode = self.works[place].wqe.opcode;
        self.works[place].transfer().is_some()
            && !self.moving(place).any(|(earlier, _)| match opcode {
                Opcode::Read => earlier.opcode.has_response(),
                _ => opcode.is_atomic() && earlier.opcode.is_atomic(),
            })
    }
}

#[derive(Clone, Copy)]
enum Action {
    Retire,
    Move(usize),
    Start,
}

impl Engine {
    /// Gives a queue pair a turn, and returns whether it achieved anything.
    pub(super) fn turn(&mut self, id: QpId) -> bool {
        let chaos = self.config.chaos;
        let (mut spent, mut achieved) = (0, false);
        loop {
            if matches!(self[id].attributes.state, QpState::Error | QpState::Sqe) {
                return self.flush(id) || achieved;
            }
            let Some(action) = self.choose(id) else { break };
            if chaos.contains(Chaos::DELAY) && self[id].send.delay == 0 && self.rng.u8(..) < 4 {
                self[id].send.delay = 1 << self.rng.u32(..7);
            }
            let pause = !chaos.is_empty() && spent > 0 && self.rng.u8(..3) == 0;
            if pause || spent >= TURN || self[id].send.delay > 0 {
                self[id].send.delay = self[id].send.delay.saturating_sub(1);
                self.activate(id);
                return true;
            }
            spent += ACTION;
            achieved |= match action {
                Action::Retire => self.retire(id),
                Action::Start => self.start(id),
                Action::Move(place) => {
                    spent += self.advance_work(id, place, None);
                    true
                }
            };
        }
        if self[id].attributes.state == QpState::Sqd && self[id].send.started == 0 {
            self.pay_event(id);
        }
        achieved
    }

    /// The next thing to do: the oldest, or under chaos any that is legal.
    fn choose(&mut self, id: QpId) -> Option<Action> {
        let send = &self.cards[id.card].qps[id.qpn].send;
        let due = |time: u64| time == 0 || time <= self.clock.now();
        let retire = send.may_retire();
        let held =
            |place: usize| send.works[place].transfer().is_some_and(|transfer| transfer.held);
        let moves = (0..if due(send.move_at) { send.started } else { 0 })
            .filter(|place| send.may_move(*place) && !held(*place));
        let start =
            std::iter::once(Action::Start).filter(|_| due(send.start_at) && self.may_start(id));
        let mut legal = retire
            .then_some(Action::Retire)
            .into_iter()
            .chain(moves.map(Action::Move))
            .chain(start);
        if self.config.chaos.is_empty() {
            return legal.next();
        }
        let mut rng = self.rng.clone();
        let choice = legal.enumerate().filter(|(seen, _)| rng.usize(..=*seen) == 0).last();
        self.rng = rng;
        choice.map(|(_, action)| action)
    }

    fn may_start(&self, id: QpId) -> bool {
        let qp = &self[id];
        let send = &qp.send;
        let Some(Work { wqe, .. }) = send.works.get(send.started) else { return false };
        let doomed = |work: &Work| matches!(work.stage, Stage::Done(Err(_)));
        if qp.attributes.state != QpState::Rts
            || self.cards[id.card].frozen
            || send.started >= WINDOW
            || send.works.range(..send.started).any(doomed)
        {
            return false;
        }
        let overtake = self.config.chaos.contains(Chaos::OVERTAKE) || self.hold.is_some();
        let mut responses = 0;
        let unhindered = send.moving(send.started).all(|(earlier, transfer)| {
            if earlier.opcode.has_response() {
                responses += 1;
                overtake && wqe.fence() == Fence::None
            } else {
                transfer.passable
                    && wqe.opcode == Opcode::Write
                    && wqe.bytes[11] >> 5 == 0
                    && wqe.remote.key == earlier.remote.key
                    && !wqe.remote.overlaps(&earlier.remote)
            }
        });
        unhindered
            && (!wqe.opcode.has_response() || responses < qp.attributes.initiator_depth.max(1))
    }

    /// Sends the next request, and returns whether that got anywhere.
    fn start(&mut self, id: QpId) -> bool {
        let place = self[id].send.started;
        let first_try = !std::mem::replace(&mut self[id].send.works[place].tried, true);
        let injected = if first_try { self.first_try(id, place) } else { None };
        let work = &self[id].send.works[place];
        let (wqe, sabotage) = (work.wqe.clone(), work.sabotage);
        let outstanding =
            self[id].send.moving(place).filter(|(wqe, _)| wqe.opcode.has_response()).count();
        let outcome = if let Some(flaw) = wqe.flaw {
            self.report(id, Mistake::MalformedWqe, flaw.into(), Some(&wqe));
            Err(Refusal::Failed(Syndrome::LocalOperation))
        } else if let Some(syndrome) = injected {
            Err(Refusal::Failed(syndrome))
        } else if wqe.opcode == Opcode::Nop {
            Ok(Stage::Done(Ok(Vec::new())))
        } else if wqe.opcode == Opcode::Umr {
            let changed = wqe.umr().ok().and_then(|umr| self.change_window(id, umr));
            changed
                .map(|()| Stage::Done(Ok(Vec::new())))
                .ok_or(Refusal::Failed(Syndrome::WindowBind))
        } else if self[id].init.transport == Transport::Ud {
            self.send_datagram(id, &wqe, sabotage).map(|()| Stage::Done(Ok(Vec::new())))
        } else {
            self.request(id, &wqe, outstanding, sabotage).map(Stage::Moving)
        };
        let stage = match outcome {
            Ok(stage) => stage,
            Err(refusal) => match self.retry(id, refusal) {
                Ok(time) => {
                    self[id].send.start_at = time;
                    return false;
                }
                Err(stage) => stage,
            },
        };
        let send = &mut self[id].send;
        send.works[place].stage = stage;
        (send.started, send.start_at, send.timeouts, send.not_ready) = (place + 1, 0, 0, 0);
        true
    }

    /// Counts a request, and applies the faults that are due. Returns an injected syndrome.
    fn first_try(&mut self, id: QpId, place: usize) -> Option<Syndrome> {
        if !matches!(self[id].send.works[place].wqe.opcode, Opcode::Nop | Opcode::Umr) {
            let sabotage = self.faults.count_message();
            let works = &mut self[id].send.works;
            works[place].sabotage = sabotage;
            // Only in pairs, or a WQE could be put off for ever.
            let can_swap = works[place].as_posted && place + 1 < works.len();
            if sabotage == Some(Sabotage::Misorder) && can_swap {
                works[place].swapped = true;
                let next = works[place + 1].wqe.clone();
                works[place + 1].wqe = std::mem::replace(&mut works[place].wqe, next);
                (works[place].as_posted, works[place + 1].as_posted) = (false, false);
            }
        }
        let card = &mut self.cards[id.card];
        let (wqe, traffic) = (&card.qps[id.qpn].send.works[place].wqe, &mut card.traffic);
        *match wqe.opcode {
            Opcode::Nop | Opcode::Umr => return None,
            Opcode::Write => &mut traffic.writes,
            Opcode::WriteImmediate => &mut traffic.immediate_writes,
            Opcode::Send => &mut traffic.sends,
            Opcode::SendImmediate => &mut traffic.immediate_sends,
            Opcode::Read => &mut traffic.reads,
            Opcode::CompareSwap => &mut traffic.compare_swaps,
            Opcode::FetchAdd => &mut traffic.fetch_adds,
        } += 1;
        traffic.bytes += wqe.len;
        traffic.inlined += u64::from(matches!(wqe.segments.first(), Some(Segment::Inline(_))));
        traffic.fenced += u64::from(wqe.fence() != Fence::None);
        count_down(&mut card.doomed)
    }

    /// When to try again after a refusal, or else how the work ends.
    fn retry(&mut self, id: QpId, refusal: Refusal) -> Result<u64, Stage> {
        let failed = |syndrome| Err(Stage::Done(Err(syndrome)));
        let card = &mut self.cards[id.card];
        let qp = &mut card.qps[id.qpn];
        let wait = match refusal {
            Refusal::Failed(syndrome) => return failed(syndrome),
            // Nothing is acknowledged, so the sender never knows.
            _ if qp.init.transport != Transport::Rc => return Err(Stage::Done(Ok(Vec::new()))),
            Refusal::Nak(syndrome) => return failed(syndrome),
            Refusal::NotReady(timer) => {
                card.traffic.not_ready += 1;
                if qp.attributes.rnr_retry < 7 && qp.send.not_ready >= qp.attributes.rnr_retry {
                    return failed(Syndrome::ReceiverNotReady);
                }
                (qp.send.not_ready, qp.send.timeouts) = (qp.send.not_ready.saturating_add(1), 0);
                not_ready_wait(timer)
            }
            Refusal::Silence if qp.attributes.timeout == 0 => return Ok(u64::MAX),
            Refusal::Silence => {
                if qp.send.timeouts > qp.attributes.retry_count {
                    return failed(Syndrome::RetriesExceeded);
                }
                qp.send.timeouts += 1;
                card.traffic.timeouts += 1;
                4096 << qp.attributes.timeout
            }
        };
        let time = self.clock.now().saturating_add(wait);
        self.timers.push(Reverse((time, id)));
        Ok(time)
    }

    /// Moves some of the work at `place`, or just its piece `only`, and returns how many bytes.
    pub(super) fn advance_work(&mut self, id: QpId, place: usize, only: Option<usize>) -> usize {
        let work = &mut self[id].send.works[place];
        let Stage::Moving(mut transfer) = std::mem::replace(&mut work.stage, Stage::Waiting) else {
            unreachable!("only work that is moving is chosen to move");
        };
        let before = transfer.moved;
        let outcome = self.carry(id, &mut transfer, only);
        let moved = transfer.moved - before;
        if outcome.is_ok() {
            (self[id].send.move_at, self[id].send.timeouts) = (0, 0);
        }
        self[id].send.works[place].stage = match outcome {
            Ok(Some(response)) => Stage::Done(Ok(response)),
            Ok(None) => Stage::Moving(transfer),
            Err(refusal) => match self.retry(id, refusal) {
                Ok(time) => {
                    self[id].send.move_at = time;
                    Stage::Moving(transfer)
                }
                Err(stage) => stage,
            },
        };
        moved
    }

    /// Completes the oldest work.
    fn retire(&mut self, id: QpId) -> bool {
        let send = &mut self[id].send;
        let Some(work) = send.works.pop_front() else { return false };
        send.started = send.started.saturating_sub(1);
        if work.as_posted {
            self.check_unchanged(id, work.index, &work.wqe);
        }
        let Stage::Done(result) = work.stage else { return false };
        let opcode = work.wqe.opcode;
        let cqe = Cqe {
            syndrome: result.as_ref().err().copied(),
            wqe_counter: work.index,
            send_opcode: opcode as u8,
            len: if opcode.has_response() { work.wqe.len as u32 } else { 0 },
            scattered: result.as_deref().unwrap_or_default(),
            ..Cqe::default()
        };
        self[id].send.retired = Some(work.wqe);
        if result.is_err() {
            match (self[id].init.transport, self[id].attributes.state) {
                (Transport::Rc, _) | (_, QpState::Error) => self.fail(id),
                _ => self[id].attributes.state = QpState::Sqe,
            }
        }
        if work.signaled || result.is_err() {
            self.complete(id, &cqe);
        }
        true
    }

    /// Completes all of a failed queue pair's work, and returns whether there was any.
    fn flush(&mut self, id: QpId) -> bool {
        let mut any = !self[id].send.works.is_empty();
        let mut first = true;
        while let Some(work) = self[id].send.works.front_mut() {
            // The work that caused the failure keeps its own syndrome, even if the queue pair,
            // being its own peer, heard of it as the responder first.
            let own =
                if let Stage::Done(Err(syndrome)) = work.stage { Some(syndrome) } else { None };
            let is_own_peer = self[id].refused && std::mem::take(&mut first);
            let syndrome = self[id].send.verdict.take().or(own.filter(|_| is_own_peer));
            self[id].send.works[0].stage = Stage::Done(Err(syndrome.unwrap_or(Syndrome::Flushed)));
            self.retire(id);
        }
        let send = &mut self[id].send;
        (send.start_at, send.move_at) = (0, 0);
        if self[id].attributes.state == QpState::Error {
            any |= self.flush_receives(id);
            self.pay_event(id);
        }
        any
    }

    fn pay_event(&mut self, id: QpId) {
        if let Some(kind) = self[id].owed.take() {
            self.raise(id, kind);
        }
    }
}

/// Nanoseconds for each code of the RNR timer (`ibv_modify_qp(3)`, `min_rnr_timer`): 10 µs, then
/// alternately a half and a third more than the one before, with 0 as the longest.
fn not_ready_wait(code: u8) -> u64 {
    match code {
        0 => 655_360_000,
        1 => 10_000,
        _ => (20_000 + 10_000 * u64::from(code & 1)) << (code / 2 - 1),
    }
}
