//! Send queues: ring bytes, records, doorbells and successful completions.

use std::collections::VecDeque;
use std::ops::Range;

use bluebell::{Batch, PostError, Ticket};

use crate::device::{BLOCK_BYTES, Cqe, Side};
use crate::reference::{Options, Request};
use crate::twins::{SMALL, Twins, with_twins};
use crate::windows::Windows;
use crate::work::Workshop;

/// What both rings hold where nothing has been written since the device let go.
const UNWRITTEN: u8 = 0xa5;
const QP_NUMBER: Range<usize> = 4..7;
/// A whole bind has this opcode and these UMR flags, and names its queue pair again.
const BIND: ([u8; 2], Range<usize>) = ([0x25, 0xb0], 68..71);

#[test]
#[ignore = "needs libmlx5 on the stand-in: cargo xtask differential"]
fn a_million_requests_leave_what_libmlx5_leaves() {
    const REQUESTS_EACH: usize = 200_000;
    let sized = |send_depth, max_segments, max_inline| Options {
        send_depth,
        max_segments,
        max_inline,
        ..SMALL
    };
    let queues = [
        (sized(2, 1, 28), false),
        (sized(30, 1, 28), true),
        (sized(6, 4, 400), false),
        (sized(14, 20, 237), true),
        (sized(5, 2, 900), false),
    ];
    let mut seen = Seen::default();
    for (seed, (options, auto_fence)) in (1..).zip(queues) {
        with_twins(options, auto_fence, seed, |twins| {
            (0..twins.rings.send_blocks())
                .for_each(|block| twins.rings.fill_block(block, UNWRITTEN));
            let (windows, state) = (Windows::new(&twins.ours), State::default());
            let mut run = Run { twins, windows, seen: &mut seen, auto_fence, state };
            while run.state.requests < REQUESTS_EACH {
                run.step();
            }
            assert!(run.state.producer > 2 << 16, "the counter wraps");
        });
    }
    let Seen { entry_points, merged, full, added_signals, added_fences, ring_crossings } = seen;
    let cases = [merged, full, added_signals, added_fences, ring_crossings];
    assert!(
        entry_points.iter().chain(&cases).all(|&count| count > 1000),
        "too few of a case: {seen:?}"
    );
}

/// How often the run met each case that it is there for.
#[derive(Clone, Copy, Debug, Default)]
struct Seen {
    entry_points: [usize; 6],
    merged: usize,
    full: usize,
    added_signals: usize,
    added_fences: usize,
    ring_crossings: usize,
}

/// A signaled WQE that the device has not completed.
struct Signaled {
    blocks: Range<u32>,
    /// Unless it was the library that signaled it.
    id: Option<u64>,
}

#[derive(Default)]
struct State {
    requests: usize,
    producer: u32,
    consumer: u32,
    signaled: VecDeque<Signaled>,
    register: Option<usize>,
}

struct Run<'a, 'w> {
    twins: &'a mut Twins<'w>,
    windows: Windows,
    seen: &'a mut Seen,
    auto_fence: bool,
    state: State,
}

/// The requests that one call was seen to accept, as they should reach the device.
#[derive(Default)]
struct Accepted {
    requests: Vec<Request>,
    ticket: Option<Ticket>,
    merged: usize,
    is_full: bool,
}

impl Accepted {
    fn took<T>(&mut self, result: Result<T, PostError>) -> Option<T> {
        assert!(matches!(result, Ok(_) | Err(PostError::Full)), "{:?}", result.err());
        self.is_full |= result.is_err();
        result.ok()
    }

    /// Work with the ticket of the work before it was merged into that.
    fn add(&mut self, (mut request, result): (Request, Result<Ticket, PostError>)) {
        let Some(ticket) = self.took(result) else { return };
        if self.ticket.replace(ticket) != Some(ticket) {
            return self.requests.push(request);
        }
        let last = self.requests.last_mut().unwrap();
        let ([grown], [added]) = (last.segments(), request.segments()) else {
            panic!("only single segments merge");
        };
        let before = u64::from(grown.len);
        assert_eq!(grown.address + before, added.address);
        grown.len += added.len;
        assert_eq!(
            (last.opcode, last.remote_address + before),
            (request.opcode, request.remote_address)
        );
        assert!(!last.has(Request::SIGNALED) && !request.has(Request::FENCE));
        (last.flags, last.id) = (last.flags | request.flags, request.id);
        self.merged += 1;
    }

    /// An empty signaled WRITE.
    fn add_flush(&mut self, id: u64) {
        let mut flush = Request::default();
        (flush.id, flush.flags) = (id, Request::SIGNALED);
        self.requests.push(flush);
    }

    fn fill(&mut self, batch: &mut Batch, workshop: &mut Workshop) {
        for _ in 0..workshop.random.usize(..12) {
            match self.requests.last() {
                Some(&last) if workshop.random.bool() => {
                    self.add(workshop.post_adjacent(batch, last))
                }
                _ => self.add(workshop.post_any(batch)),
            }
            let id = workshop.random.u64(..);
            if workshop.one_in(10) && self.took(batch.signal(id)).is_some() {
                match self.requests.last_mut().filter(|last| !last.has(Request::SIGNALED)) {
                    Some(last) => (last.id, last.flags) = (id, last.flags | Request::SIGNALED),
                    None => self.add_flush(id),
                }
            }
        }
    }
}

impl Run<'_, '_> {
    fn step(&mut self) {
        let Twins { ours, workshop, .. } = self.twins;
        let mut accepted = Accepted::default();
        let entry_point = [0, 0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 5][workshop.random.usize(..12)];
        match entry_point {
            0 => accepted.add(workshop.post_any(ours)),
            1 => ours.batch(|batch| accepted.fill(batch, workshop)),
            2 => ours.merging_batch(|batch| accepted.fill(batch, workshop)),
            3 => {
                let (chain, result) = workshop.post_chain(ours);
                let taken = accepted.took(result);
                accepted.requests.extend(taken.map(|_| chain).into_iter().flatten());
            }
            5 => {
                let changed = self.windows.change(ours, &mut workshop.random);
                let request = changed.and_then(|changed| accepted.took(changed));
                accepted.requests.extend(request);
            }
            _ => {
                let id = workshop.random.u64(..);
                if accepted.took(ours.flush(id)).is_some() {
                    accepted.add_flush(id);
                }
            }
        }
        assert!(entry_point == 2 || accepted.merged == 0);
        self.seen.entry_points[entry_point] += accepted.requests.len();
        self.seen.merged += accepted.merged;
        self.seen.full += usize::from(accepted.is_full);
        self.replay(&mut accepted.requests);

        if accepted.is_full || self.twins.workshop.one_in(6) {
            assert!(!accepted.is_full || !self.state.signaled.is_empty(), "a full queue can drain");
            let count = self.twins.workshop.random.usize(..=self.state.signaled.len());
            self.complete(count);
        }
    }

    /// Posts through libmlx5 what ours has just posted, with the signals and fences that it added.
    fn replay(&mut self, requests: &mut [Request]) {
        let Twins { rings, reference, .. } = &*self.twins;
        let our_doorbells = rings.doorbells();
        let start = self.state.producer;
        for request in &mut *requests {
            let first = self.state.producer;
            let control = rings.block(first);
            self.state.producer += u32::from(control[7] & 0x3f).div_ceil(4);
            let id = request.has(Request::SIGNALED).then_some(request.id);
            if control[11] & 0x08 != 0 {
                self.seen.added_signals += usize::from(id.is_none());
                request.flags |= Request::SIGNALED;
                self.state.signaled.push_back(Signaled { blocks: first..self.state.producer, id });
            }
            if control[11] & 0x80 != 0 && self.auto_fence {
                self.seen.added_fences += usize::from(!request.has(Request::FENCE));
                request.flags |= Request::FENCE;
            }
            let lap = |block| block / rings.send_blocks();
            self.seen.ring_crossings += usize::from(lap(first) != lap(self.state.producer - 1));
        }
        self.state.requests += requests.len();

        let blocks = start..self.state.producer;
        blocks.clone().for_each(|block| reference.rings.fill_block(block, UNWRITTEN));
        if !requests.is_empty() {
            reference.post(requests);
        }
        self.assert_same_wqes(blocks);
        self.twins.assert_same_records(Side::Sends);

        match (&our_doorbells[..], &reference.rings.doorbells()[..]) {
            ([], []) => {}
            ([ours], [theirs]) => {
                assert_eq!(*self.state.register.get_or_insert(ours.register), ours.register);
                assert_eq!(ours.half, theirs.half, "the half, at block {start}");
                self.assert_same_bytes(&ours.bytes, &theirs.bytes, "the doorbell", start);
            }
            (ours, theirs) => panic!("{} doorbells against {}", ours.len(), theirs.len()),
        }
    }

    fn assert_same_wqes(&self, Range { mut start, end }: Range<u32>) {
        let Twins { rings, reference, .. } = &*self.twins;
        while start < end {
            let blocks = start..start + u32::from(reference.rings.block(start)[7]).div_ceil(4);
            let [ours, theirs] = [rings, &reference.rings]
                .map(|rings| blocks.clone().map(|block| rings.block(block)).collect::<Vec<_>>());
            self.assert_same_bytes(ours.as_flattened(), theirs.as_flattened(), "the WQE", start);
            start = blocks.end;
        }
    }

    /// Both begin with a control segment, and so with their own queue pair's number.
    fn assert_same_bytes(&self, ours: &[u8], theirs: &[u8], what: &str, block: u32) {
        let mut expected = theirs.to_vec();
        let number = &self.twins.rings.number().to_be_bytes()[1..];
        expected[QP_NUMBER].copy_from_slice(number);
        if [theirs[3], theirs[16]] == BIND.0 {
            expected[BIND.1].copy_from_slice(number);
        }
        let agrees = |(ours, theirs): (&u8, &u8)| ours == theirs || *theirs == UNWRITTEN;
        if ours != expected && !ours.iter().zip(&expected).all(agrees) {
            let show = |bytes: &[u8]| -> String {
                bytes.chunks(BLOCK_BYTES / 4).map(|unit| format!("  {unit:02x?}\n")).collect()
            };
            panic!("{what} at block {block} is\n{}and libmlx5's\n{}", show(ours), show(&expected));
        }
    }

    fn complete(&mut self, count: usize) {
        let done: Vec<Signaled> = self.state.signaled.drain(..count).collect();
        let Some(end) = done.last().map(|last| last.blocks.end) else { return };
        // Again, since nothing may have touched them while they were the device's.
        self.assert_same_wqes(self.state.consumer..end);

        let mut theirs = Vec::new();
        for Signaled { blocks, id } in &done {
            let (opcode, counter) = (self.twins.rings.block(blocks.start)[3], blocks.start as u16);
            let cqe = Cqe::new(&mut self.twins.workshop.random, Cqe::REQUESTER, opcode, counter, 8);
            self.twins.complete(Side::Sends, cqe);
            let completion = self.twins.reference.poll(Side::Sends).unwrap();
            assert_eq!(completion.status, 0);
            theirs.extend(id.map(|_| completion.id));
        }
        let ours = std::iter::from_fn(|| self.twins.ours.poll_send()).filter_map(|completion| {
            assert_eq!(completion.result(), Ok(()));
            completion.id()
        });
        assert_eq!(ours.collect::<Vec<_>>(), theirs);
        self.twins.assert_same_consumption(Side::Sends);

        (self.state.consumer..end).for_each(|block| self.twins.rings.fill_block(block, UNWRITTEN));
        self.state.consumer = end;
    }
}
