//! Naming the mistakes of the program under test. It reports only what is certain.

use std::collections::VecDeque;
use std::sync::Arc;

use super::doorbell::{HALF_WORDS, Taken};
use super::memory::Keyed;
use super::requester::Stage;
use super::wqe::{BLOCK, Fence, Opcode, Wqe};
use super::{Engine, QpId, be};
use crate::{Finding, Mistake, QpState, Syndrome};

/// Findings kept until someone takes them.
const MOST_FINDINGS: usize = 1000;
/// How many WQEs back the checker looks for a READ that needed a fence.
const FENCE_REACH: usize = 64;

/// A queue pair's WQEs whose words may yet turn up in its register.
///
/// A poster writes the record before the register, and finishes one post before the next. So once
/// a WQE's successor has been fetched, the next look takes the last of its words.
#[derive(Default)]
pub struct History(VecDeque<Fetched>);

struct Fetched {
    look: u64,
    bytes: Arc<[u8]>,
    significant: usize,
}

impl History {
    pub fn remember(&mut self, look: u64, wqe: &Wqe) {
        self.0.push_back(Fetched { look, bytes: wqe.bytes.clone(), significant: wqe.significant });
    }

    pub fn forget_before(&mut self, look: u64) {
        while self.0.get(1).is_some_and(|successor| successor.look + 1 < look) {
            self.0.pop_front();
        }
    }

    /// Those fetched at look `since` or later, newest first.
    fn since(&self, since: u64) -> impl Iterator<Item = &Fetched> {
        self.0.iter().rev().take_while(move |fetched| fetched.look >= since)
    }
}

impl Fetched {
    /// Those of `words` of `half` that a copy of this WQE could not have left there.
    fn unexplained(&self, half: &Taken, mut words: u32) -> u32 {
        for (at, own) in self.bytes.chunks_exact(8).take(HALF_WORDS).enumerate() {
            let significant = self.significant.saturating_sub(at * 8).min(8);
            if words >> at & 1 != 0 && own[..significant] == half.words[at][..significant] {
                words &= !(1 << at);
            }
        }
        words
    }
}

/// A run of looks that found a BlueFlame copy in one half of a register, and nothing in the other.
#[derive(Default)]
pub struct Alternation {
    half: usize,
    run: u32,
}

impl Alternation {
    fn observe(&mut self, taken: &[Taken; 2]) -> u32 {
        let half = usize::from(taken[0].qpn().is_none());
        // A copy without its first word is the rest of one that was seen half written.
        let copied = taken[half].qpn().is_some() && taken[half].is_copy();
        let alone = copied && taken[1 - half].written == 0;
        self.run = if !alone {
            0
        } else if half == self.half {
            self.run + 1
        } else {
            1
        };
        self.half = half;
        self.run
    }
}

impl Engine {
    pub(super) fn report(&mut self, id: QpId, mistake: Mistake, detail: String, wqe: Option<&Wqe>) {
        let bit = 1 << mistake as u32;
        if self[id].reported & bit == 0 && !self.is_dead(id) && self.findings.len() < MOST_FINDINGS
        {
            self[id].reported |= bit;
            let (card, queue_pair, wqe) = (id.card, id.qpn, wqe.map(Wqe::to_string));
            self.findings.push(Finding { mistake, card, queue_pair, detail, wqe });
        }
    }

    /// Reports a mistake to which a card's response is undefined.
    fn condemn(&mut self, id: QpId, mistake: Mistake, detail: String, wqe: Option<&Wqe>) {
        if self[id].reported & 1 << Mistake::OverwrittenWqe as u32 != 0 {
            // What its ring held is no longer known.
            return;
        }
        let known = self.findings.len();
        self.report(id, mistake, detail, wqe);
        if self.config.strict
            && !matches!(self[id].attributes.state, QpState::Reset | QpState::Error)
        {
            // The program will see only a syndrome, which says too little.
            self.findings[known..].iter().for_each(|finding| eprintln!("bluebell-sim: {finding}"));
            self[id].send.verdict = Some(Syndrome::LocalOperation);
            self.fail_fatally(id);
        }
    }

    pub fn take_findings(&mut self) -> Vec<Finding> {
        self.note_thread();
        if self.exact {
            self.check_records();
        }
        std::mem::take(&mut self.findings)
    }

    /// Finds records that are ahead of their doorbells.
    fn check_records(&mut self) {
        while self.watch_pages() {}
        for card in 0..self.cards.len() {
            for qpn in self.cards[card].qps.select(|qp| qp.attributes.state == QpState::Rts) {
                let id = QpId { card, qpn };
                let (qp, mut block) = (&self[id], [0; BLOCK]);
                let index = qp.send.fetched;
                let record = self.process(qp.owner).record(qp.init.record + 4);
                if let Ok(record) = record
                    && record as u16 != index
                    && qp.init.send_blocks > 0
                    && self.read_ring(id, index, &mut block).is_ok()
                {
                    let wqe = Wqe::decode(block.into(), qp.init.transport, qpn, index);
                    let detail = format!("the record says {record}, but doorbells reached {index}");
                    self.report(id, Mistake::MissingDoorbell, detail, Some(&wqe));
                }
            }
        }
    }

    /// Checks a WQE that has just been fetched against those before it.
    pub(super) fn check_posted(&mut self, id: QpId, wqe: &Wqe) {
        let state = self[id].attributes.state;
        if matches!(state, QpState::Init | QpState::Rtr) {
            self.report(id, Mistake::PostedTooEarly, format!("its state is {state:?}"), Some(wqe));
        }
        let follows_window = &mut self[id].send.follows_window;
        if std::mem::replace(follows_window, wqe.opcode == Opcode::Umr) && !wqe.awaits_windows() {
            let detail = "it may overtake the change to a memory window before it".into();
            self.report(id, Mistake::MissingFence, detail, Some(wqe));
        }
        let send = &mut self[id].send;
        let unfenced_responses = send.unfenced_responses && wqe.fence() == Fence::None;
        send.unfenced_responses = unfenced_responses || wqe.opcode.has_response();
        if !unfenced_responses || matches!(wqe.opcode, Opcode::Read | Opcode::Nop) {
            return;
        }
        for earlier in send.works.iter().rev().take(FENCE_REACH).map(|work| &work.wqe) {
            // Atomics keep their order among themselves, and gather nothing.
            let both_atomic = earlier.opcode.is_atomic() && wqe.opcode.is_atomic();
            if earlier.opcode.has_response() && !both_atomic {
                let gathers_result = !wqe.opcode.is_atomic()
                    && wqe
                        .pointers()
                        .any(|own| earlier.pointers().any(|other| own.overlaps(other)));
                let same_target = earlier.remote.key == wqe.remote.key;
                if gathers_result || (same_target && earlier.remote.overlaps(&wqe.remote)) {
                    let side = if gathers_result { "local" } else { "remote" };
                    let detail =
                        format!("it shares {side} memory with the outstanding ({earlier})");
                    return self.report(id, Mistake::MissingFence, detail, Some(wqe));
                }
            }
            if earlier.fence() != Fence::None {
                return;
            }
        }
    }

    /// Names the registration that a turn has found to be stale, if it found one.
    pub(super) fn check_registrations(&mut self) {
        if let Some((id, Keyed { key, address, len })) = self.stale.take() {
            let detail = format!(
                "the {len} bytes at {address:#x} are not all the pages that key {key:#x} pinned: \
                 they were unmapped while registered, and a card would still use the old ones"
            );
            self.report(id, Mistake::StaleRegistration, detail, None);
        }
    }

    /// Checks that the ring still holds a WQE: a card may fetch it again until it completes.
    pub(super) fn check_unchanged(&mut self, id: QpId, index: u16, wqe: &Wqe) {
        let now = &mut [0; 16 * BLOCK][..wqe.significant];
        if self.process(self[id].owner).space.is_cheap()
            && self.read_ring(id, index, now).is_ok()
            && let Some(at) = now.iter().zip(&*wqe.bytes).position(|(now, then)| now != then)
        {
            let detail = format!("byte {at} changed before it completed");
            self.report(id, Mistake::OverwrittenWqe, detail, Some(wqe));
        }
    }

    pub(super) fn check_doorbells(&mut self, page: u32, register: usize, taken: &[Taken; 2]) {
        let uar = &mut self.uars[page];
        let (run, card, first_qpn) =
            (uar.alternation[register].observe(taken), uar.owner.card, uar.qps.queues()[0]);
        let since = if self.exact { uar.looks } else { 0 };
        let named = taken.each_ref().map(|half| {
            let id = QpId { card, qpn: half.qpn()? };
            self.qp(id).is_some_and(|qp| qp.init.uar == page).then_some(id)
        });
        let blamed = named[0].or(named[1]).unwrap_or(QpId { card, qpn: first_qpn });

        // A thread takes one half and then the other, and can miss a doorbell between the two
        // that a later look makes up for. It cannot do so twice running.
        if run >= if self.exact { 2 } else { 3 } {
            let half = self.uars[page].alternation[register].half;
            let detail = format!("{run} copies in a row went to half {half}");
            let wqe = self.decode_copy(blamed, &taken[half]);
            self.condemn(blamed, Mistake::WrongHalf, detail, Some(&wqe));
        }
        for (half, id) in taken.iter().zip(named) {
            match (half.qpn(), id) {
                (Some(qpn), None) => {
                    let detail = format!("a doorbell names {qpn:#x}, which does not use this page");
                    self.condemn(blamed, Mistake::BlueFlameMismatch, detail, None);
                }
                (_, Some(id)) if !self.check_announced(id, half, since) => {}
                _ => self.check_copy(id.unwrap_or(blamed), half, since),
            }
        }
    }

    /// Checks that a doorbell is the start of a WQE that the record covers.
    fn check_announced(&mut self, id: QpId, half: &Taken, since: u64) -> bool {
        let qp = &self[id];
        if qp.send.history.since(since).any(|fetched| fetched.unexplained(half, 1) == 0) {
            return true;
        }
        let (index, fetched) = (be::<2>(&half.words[0], 1) as u16, qp.send.fetched);
        let wqe = self.decode_copy(id, half);
        let wqe = half.is_copy().then_some(&wqe);
        if qp.attributes.state == QpState::Reset {
            self.report(id, Mistake::PostedTooEarly, "its state is Reset".into(), wqe);
        } else if qp.send.history.since(0).any(|fetched| fetched.unexplained(half, 1) == 0) {
            // Ringing again for the same work is harmless.
        } else if index.wrapping_sub(fetched) < 1 << 15 {
            let detail = format!("a doorbell names WQE {index}, but the record says {fetched}");
            self.condemn(id, Mistake::MissingRecord, detail, wqe);
        } else {
            let detail = format!("the doorbell {:02x?} starts no WQE in the ring", half.words[0]);
            self.condemn(id, Mistake::BlueFlameMismatch, detail, wqe);
        }
        false
    }

    /// Checks the words after the first. Several posts may have left them, each overwriting part
    /// of the one before, so each word need only belong to some recent WQE of the page.
    fn check_copy(&mut self, id: QpId, half: &Taken, since: u64) {
        let explain = |engine: &Self, qpn, mut words: u32| {
            for fetched in engine[QpId { qpn, ..id }].send.history.since(since) {
                if words == 0 {
                    break;
                }
                words = fetched.unexplained(half, words);
            }
            words
        };
        let mut wrong = explain(self, id.qpn, half.written & !1);
        let blocks = super::wqe::blocks(&half.words[0]);
        let whole = u32::MAX >> (HALF_WORDS - (blocks * 8).min(HALF_WORDS));
        let short = self.exact && half.is_copy() && half.written & whole != whole;
        if wrong == 0 && !short {
            return;
        }

        let page = self[id].init.uar;
        let due = self.uars[page].qps.take(usize::MAX);
        self.sweep(page, &due);
        let qpns = self.uars[page].qps.queues().to_vec();
        wrong = qpns.iter().fold(wrong, |wrong, qpn| explain(self, *qpn, wrong));
        let posts = |qpn: &u32| self[QpId { qpn: *qpn, ..id }].send.history.since(since).count();
        let detail = if wrong != 0 {
            let at = wrong.trailing_zeros() as usize;
            format!("the copy has {:02x?} at byte {}", half.words[at], at * 8)
        } else if short && qpns.iter().map(posts).sum::<usize>() == 1 {
            format!("the copy stops short of {blocks} whole blocks")
        } else {
            return;
        };
        let index = be::<2>(&half.words[0], 1) as u16;
        let place = self[id].send.works.iter().rposition(|work| work.index == index);
        let wqe = place.map(|place| self[id].send.works[place].wqe.clone());
        self.condemn(id, Mistake::BlueFlameMismatch, detail, wqe.as_ref());

        // A card executes the copy or the ring as it pleases. Where they agree, that is no choice.
        if let Some(place) = place.filter(|_| self.exact && !short && self.rng.bool()) {
            let copy = self.decode_copy(id, half);
            let work = &mut self[id].send.works[place];
            if matches!(work.stage, Stage::Waiting) {
                (work.wqe, work.as_posted) = (copy, false);
            }
        }
    }

    fn decode_copy(&self, id: QpId, half: &Taken) -> Wqe {
        let index = be::<2>(&half.words[0], 1) as u16;
        Wqe::decode(half.words.as_flattened().into(), self[id].init.transport, id.qpn, index)
    }
}
