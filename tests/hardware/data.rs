//! Data arrives whole and in order, whichever path is at either end.

use bluebell::DataPath::{self, Direct, Verbs};
use bluebell::{Access, QueueOptions, op};

use crate::end::{self, End};
use crate::stream::{SLOTS, Stream};

/// Runs `queue_pairs` streams side by side on one worker, so that they share its register.
fn stream(end: &End, queue_pairs: usize, laps: u64) {
    let (worker, domain) = (end.device.worker().unwrap(), end.device.domain().unwrap());
    let mut streams: Vec<_> =
        (0..queue_pairs).map(|_| Stream::new(end, &worker, &domain)).collect();
    for _ in 0..laps {
        if end.leads {
            end.meet();
            streams.iter_mut().for_each(Stream::send_lap);
            streams.iter_mut().for_each(|stream| end.complete(&worker, &mut stream.queue));
            end.meet();
            streams.iter_mut().for_each(|stream| stream.read_back(end, &worker));
        } else {
            streams.iter_mut().for_each(Stream::expect_lap);
            end.meet();
            streams.iter_mut().for_each(|stream| stream.check_lap(end, &worker));
            end.meet();
        }
    }
    end.meet();
    if end.leads {
        let messages = laps * (queue_pairs * SLOTS) as u64;
        println!(
            "{messages} messages sent, checked and read back; doorbell: {}",
            worker.doorbell()
        );
    }
}

/// On a card this is long enough for every 16-bit counter to wrap several times.
fn between(paths: [DataPath; 2]) {
    end::both(paths, 1, |end| stream(end, 1, end.rounds(20_000)));
}

#[test]
#[ignore = "needs the hardware rig"]
fn direct_to_direct() {
    between([Direct, Direct]);
}

#[test]
#[ignore = "needs the hardware rig"]
fn direct_to_verbs() {
    between([Direct, Verbs]);
}

#[test]
#[ignore = "needs the hardware rig"]
fn verbs_to_direct() {
    between([Verbs, Direct]);
}

/// Sharing a BlueFlame register carelessly corrupts WQEs of more than one block.
#[test]
#[ignore = "needs the hardware rig"]
fn many_queue_pairs_on_many_threads() {
    end::both([Direct, Direct], 8, |end| stream(end, 8, end.rounds(1000)));
}

/// No source settles the byte order of an atomic's target word. bluebell expects the host's.
#[test]
#[ignore = "needs the hardware rig"]
fn words_changed_by_atomics_are_in_host_order() {
    const FIRST: u64 = 0x0102_0304_0506_07ff;
    const SWAPPED: u64 = 0x1112_1314_1516_1718;

    for paths in [[Direct, Verbs], [Verbs, Direct]] {
        end::both(paths, 1, |end| {
            let (worker, domain) = (end.device.worker().unwrap(), end.device.domain().unwrap());
            let mut queue = worker.queue_pair(&domain, &QueueOptions::new()).unwrap();
            end.connect(&mut queue);
            let word = domain.region(8, Access::REMOTE_ATOMIC).unwrap();
            word.write(0, &(if end.leads { 0 } else { FIRST }).to_ne_bytes()).unwrap();
            let theirs = end.swap_spans(word.remote());
            let value = || {
                let mut bytes = [0; 8];
                word.read(0, &mut bytes).unwrap();
                u64::from_ne_bytes(bytes)
            };
            if end.leads {
                queue.post(op::fetch_add(word.span(), theirs, 1).signaled(0)).unwrap();
                end.complete(&worker, &mut queue);
                assert_eq!(value(), FIRST, "fetch-and-add's result is wrong");
                let swap = op::compare_swap(word.span(), theirs, FIRST + 1, SWAPPED);
                queue.post(swap.signaled(0)).unwrap();
                end.complete(&worker, &mut queue);
                assert_eq!(value(), FIRST + 1, "compare-and-swap's result is wrong");
                end.meet();
            } else {
                end.meet();
                assert_eq!(value(), SWAPPED, "the target word is wrong");
            }
        });
    }
}
