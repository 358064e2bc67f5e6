//! Litmus runs: what the card is seen to do, held against what it promises.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use bluebell::DataPath::Direct;
use bluebell::{
    Access, Inline, Placement, QueueOptions, QueuePair, Region, RemoteSpan, Worker, op,
};
use bluebell_mlx5::barrier;

use crate::end::{self, End};

/// Two packets at the largest MTU.
const BYTES: usize = 8192;
const WORDS_IN_128_BYTES: usize = 16;
const WORDS_IN_A_LINE: usize = 8;

struct Litmus<'w> {
    queue: QueuePair<'w>,
    /// What the peer reaches.
    shared: Region,
    private: Region,
    theirs: RemoteSpan,
}

fn litmus(check: impl Fn(&End, &Worker, &mut Litmus<'_>) + Sync) {
    end::both([Direct, Direct], 1, |end| {
        let (worker, domain) = (end.device.worker().unwrap(), end.device.domain().unwrap());
        let mut queue = worker.queue_pair(&domain, &QueueOptions::new()).unwrap();
        end.connect(&mut queue);
        let shared = domain.region(BYTES, Access::REMOTE_READ | Access::REMOTE_WRITE).unwrap();
        let private = domain.region(2 * BYTES, Access::LOCAL).unwrap();
        let theirs = end.swap_spans(shared.remote());
        let mut litmus = Litmus { queue, shared, private, theirs };
        check(end, &worker, &mut litmus);
        end.meet();
    });
}

/// A word whose every byte differs from the round before's.
fn pattern(round: u64) -> u64 {
    u64::from_ne_bytes([(round % 255 + 1) as u8; 8])
}

fn fill(words: &[AtomicU64], value: u64) {
    words.iter().for_each(|word| word.store(value, Release));
}

/// The strongest order that a WRITE in progress is not seen to break, and whether all has landed.
/// The scan runs downwards, so an old word after a new one was placed later than it.
fn scan(words: &[AtomicU64], new: u64) -> (Placement, bool) {
    let (mut order, mut complete, mut last_new) = (Placement::WholeMessage, true, None);
    for (index, word) in words.iter().enumerate().rev() {
        let block = index / WORDS_IN_128_BYTES;
        if word.load(Acquire) == new {
            barrier::after_device_wrote();
            last_new = Some(block);
            continue;
        }
        complete = false;
        order = order.min(match last_new {
            None => Placement::WholeMessage,
            Some(newer) if newer == block => Placement::Unordered,
            Some(_) => Placement::Within128Bytes,
        });
    }
    (order, complete)
}

#[test]
fn the_scan_tells_the_three_orders_apart() {
    let seen = |landed: &[usize]| {
        let words: Vec<_> = (0..32).map(|i| AtomicU64::new(landed.contains(&i).into())).collect();
        scan(&words, 1)
    };
    assert_eq!(seen(&[0, 1, 2]), (Placement::WholeMessage, false));
    assert_eq!(seen(&[0, 16, 17]), (Placement::Within128Bytes, false));
    assert_eq!(seen(&[0, 2]), (Placement::Unordered, false));
    assert_eq!(seen(&Vec::from_iter(0..32)), (Placement::WholeMessage, true));
}

#[test]
#[ignore = "needs the hardware rig"]
fn writes_are_placed_in_the_order_promised() {
    litmus(|end, worker, Litmus { queue, shared, private, theirs }| {
        let rounds = end.rounds(200_000);
        let (mut within_blocks, mut between_blocks) = (0, 0);
        for round in 1..=rounds {
            if end.leads {
                fill(private.words(), pattern(round));
                let source = private.span().slice(0, BYTES).unwrap();
                queue.post(op::write(source, *theirs).signaled(0)).unwrap();
                end.complete(worker, queue);
                let seen = || (shared.words()[0].load(Acquire) == pattern(round)).then_some(());
                end.wait(worker, "the peer to see a WRITE", seen);
            } else {
                let mut order = Placement::WholeMessage;
                end.wait(worker, "a WRITE to land", || {
                    let (seen, complete) = scan(shared.words(), pattern(round));
                    order = order.min(seen);
                    complete.then_some(())
                });
                within_blocks += u64::from(order == Placement::Unordered);
                between_blocks += u64::from(order == Placement::Within128Bytes);
                let answer = pattern(round).to_ne_bytes();
                queue.post(op::write(Inline(&answer), *theirs)).unwrap();
            }
        }
        // Data landed at the follower, so the promise that counts is its card's.
        let promised = queue.placement();
        let kept = match promised {
            Placement::WholeMessage => within_blocks + between_blocks == 0,
            Placement::Within128Bytes => within_blocks == 0,
            _ => true,
        };
        if !end.leads {
            println!(
                "Promised: {promised:?}. Of {rounds} WRITEs of {BYTES} bytes, {between_blocks} were seen \
                 out of order between blocks of 128 bytes, and {within_blocks} within one."
            );
        }
        assert!(kept, "the card placed bytes out of order, against its promise");
    });
}

/// No card promises whole READs, not even of one word, so tearing is only counted.
#[test]
#[ignore = "needs the hardware rig"]
fn reads_tear_only_where_memory_is_changing() {
    const CHANGING: usize = 8 * WORDS_IN_A_LINE;
    const WORDS: usize = CHANGING + WORDS_IN_A_LINE;

    litmus(|end, worker, Litmus { queue, shared, private, theirs }| {
        if !end.leads {
            fill(shared.words(), pattern(0));
            end.meet();
            let mut version = 0;
            while version == 0 || !end.is_awaited() {
                for _ in 0..1000 {
                    version += 1;
                    fill(&shared.words()[..CHANGING], version);
                }
                worker.relax();
            }
            end.swap([version]);
            return;
        }
        let (target, source) = (private.span().slice(0, WORDS * 8), theirs.slice(0, WORDS * 8));
        let (target, source) = (target.unwrap(), source.unwrap());
        let mut read = || -> [u64; CHANGING] {
            fill(&private.words()[..WORDS], 0);
            queue.post(op::read(target, source).signaled(0)).unwrap();
            end.complete(worker, queue);
            let word = |index: usize| private.words()[index].load(Relaxed);
            let still = (CHANGING..WORDS).all(|index| word(index) == pattern(0));
            assert!(still, "a READ is wrong in a line that nothing writes");
            std::array::from_fn(word)
        };

        end.meet();
        let (rounds, mut mixed, mut impossible, mut in_a_line) = (end.rounds(200_000), 0, 0, 0);
        for _ in 0..rounds {
            let words = read();
            // The writer goes upwards, so at any one instant no word is newer than a lower one.
            let is_instant = |words: &[u64]| words.is_sorted_by(|low, high| low >= high);
            mixed += u64::from(words.iter().any(|&word| word != words[0]));
            impossible += u64::from(!is_instant(&words));
            in_a_line += u64::from(!words.chunks(WORDS_IN_A_LINE).all(is_instant));
        }
        let [last] = end.swap([0]);
        assert_eq!(read(), [last; CHANGING], "a READ is wrong after the writer has stopped");
        println!(
            "Of {rounds} READs of memory being rewritten, {mixed} mixed versions, {impossible} \
             showed a state that never existed, and {in_a_line} did so within one cache line."
        );
    });
}

#[test]
#[ignore = "needs the hardware rig"]
fn a_fenced_write_never_overtakes_a_read() {
    litmus(|end, worker, Litmus { queue, shared, private, theirs }| {
        fill(shared.words(), pattern(0));
        end.meet();
        if !end.leads {
            return;
        }
        let (fetched, fresh) = private.words().split_at(BYTES / 8);
        let half = |offset| private.span().slice(offset, BYTES).unwrap();
        let rounds = end.rounds(100_000);
        for round in 1..=rounds {
            fill(fresh, pattern(round));
            queue.batch(|batch| {
                batch.push(op::read(half(0), *theirs)).unwrap();
                batch.push(op::write(half(BYTES), *theirs).fenced().signaled(0)).unwrap();
            });
            end.complete(worker, queue);
            let old = fetched.iter().all(|word| word.load(Relaxed) == pattern(round - 1));
            assert!(old, "round {round}: a READ and a fenced WRITE ran out of order");
        }
        println!("None of {rounds} fenced WRITEs overtook the READ before it.");
    });
}

/// On x86_64 no instruction stands between a CQE's owner byte and the loads after it. The receiver keeps the
/// old data in its cache as it polls, so that a load which ran early would find it.
#[test]
#[ignore = "needs the hardware rig"]
fn no_load_overtakes_the_completion_that_announces_it() {
    const WORDS: usize = 4 * WORDS_IN_A_LINE;

    litmus(|end, worker, Litmus { queue, shared, private, theirs }| {
        let (rounds, words) = (end.rounds(1_000_000), &shared.words()[..WORDS]);
        let send = |queue: &mut QueuePair<'_>, round: u64| {
            fill(&private.words()[..WORDS], pattern(round));
            let source = private.span().slice(0, WORDS * 8).unwrap();
            queue.post(op::write(source, *theirs).immediate(round as u32)).unwrap();
        };
        queue.post_recv((), 0).unwrap();
        end.meet();
        for round in 1..=rounds {
            if end.leads {
                send(queue, round);
            }
            let (received, stale) = end.wait(worker, "a completion", || {
                std::hint::black_box(words.iter().fold(0, |sum, word| sum ^ word.load(Relaxed)));
                let received = queue.poll_recv()?;
                Some((received, words.iter().position(|word| word.load(Relaxed) != pattern(round))))
            });
            assert_eq!(received.immediate(), Some(round as u32), "a CQE's field is wrong");
            assert_eq!(stale, None, "round {round}: a word is wrong after its completion");
            queue.post_recv((), 0).unwrap();
            if !end.leads {
                send(queue, round);
            }
        }
        println!("In {rounds} completions, neither a field nor the data was stale.");
    });
}
