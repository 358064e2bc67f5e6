//! The loop behind every blocking call: make progress, try, and spin or sleep.

use super::{Polled, WorkerState};
use crate::Instant;
use crate::os::descriptor;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::slice;
use core::time::Duration;

/// The longest sleep in a handshake with a stepped simulator, whose clock stands still meanwhile.
const LONGEST_STEPPED_SLEEP: Duration = Duration::from_millis(20);

/// How one try of a blocking call went.
pub(crate) enum Attempt<T> {
    Done(T),
    /// It can go on only after a completion or a timer, so the thread may sleep.
    Blocked,
    /// The same, or after a step of a handshake, which comes in real time even to a simulator.
    BlockedOnPeer,
    /// It waits for something that wakes nobody, such as a plain WRITE.
    Spin,
}

impl<T> From<Option<T>> for Attempt<T> {
    fn from(outcome: Option<T>) -> Self {
        outcome.map_or(Self::Blocked, Self::Done)
    }
}

/// What a wait is for.
#[derive(Clone, Copy)]
pub(crate) enum Scope<'a> {
    /// Endpoints, of which the attempt may poll one itself. It enters the kernel only to sleep.
    Endpoints(Polled<'a>),
    /// Events and sockets too, so that the kernel is asked in each check interval while it spins.
    Everything,
}

impl WorkerState {
    /// Repeats `attempt` until it is done, or has been tried at `deadline`.
    pub fn wait<T>(
        self: &Rc<Self>,
        deadline: Instant,
        attempt: impl FnMut() -> Attempt<T>,
    ) -> Option<T> {
        wait_on(slice::from_ref(self), Scope::Endpoints(Polled::NOTHING), deadline, attempt)
    }
}

/// As [`WorkerState::wait`], for a caller whose endpoints may be on several workers. The first one's
/// clock tells the time.
pub(crate) fn wait_on<T>(
    workers: &[Rc<WorkerState>],
    scope: Scope<'_>,
    deadline: Instant,
    mut attempt: impl FnMut() -> Attempt<T>,
) -> Option<T> {
    let (first, others) = workers.split_first()?;
    let mut now = first.now();
    let spin_until = now + first.sleep.spin.get();
    let progress = |worker: &WorkerState, now| match scope {
        Scope::Endpoints(polled) => worker.progress(now, polled),
        Scope::Everything => worker.progress_with_kernel(now),
    };
    loop {
        progress(first, now);
        others.iter().for_each(|worker| progress(worker, worker.now()));
        let pause = match attempt() {
            Attempt::Done(outcome) => return Some(outcome),
            _ if now >= deadline => return None,
            Attempt::Blocked if now >= spin_until => Pause::Sleep,
            Attempt::BlockedOnPeer => Pause::SleepInRealTime,
            Attempt::Blocked | Attempt::Spin => Pause::Spin,
        };
        pause.take(workers, deadline - now);
        now = first.now();
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pause {
    Spin,
    Sleep,
    SleepInRealTime,
}

impl Pause {
    fn take(self, workers: &[Rc<WorkerState>], longest: Duration) {
        let relax = || workers.iter().for_each(|worker| worker.relax());
        let is_stepped = workers.iter().any(|worker| worker.sleep.is_stepped);
        let has_pollers = workers.iter().any(|worker| worker.tasks.has_pollers());
        if self == Self::Spin || has_pollers || (is_stepped && self == Self::Sleep) {
            relax();
        } else if is_stepped {
            relax();
            sleep(workers, longest.min(LONGEST_STEPPED_SLEEP));
        } else if workers.iter().all(|worker| worker.can_sleep()) {
            sleep(workers, longest);
        } else {
            // The caller then goes round once more, for whatever came before the arm.
            let unarmed = workers.iter().filter(|worker| !worker.dispatcher.is_armed());
            unarmed.for_each(|worker| drop(worker.arm()));
            relax();
        }
    }
}

fn sleep(workers: &[Rc<WorkerState>], longest: Duration) {
    let watch = |worker: &Rc<WorkerState>| {
        worker.counters.sleeps.add(1);
        worker.set_countdown(worker.now());
        descriptor::for_input(worker.sleep.descriptor())
    };
    match workers {
        [only] => descriptor::wait(&mut [watch(only)], longest),
        _ => descriptor::wait(&mut workers.iter().map(watch).collect::<Vec<_>>(), longest),
    }
    workers.iter().for_each(|worker| worker.check_descriptors());
}
