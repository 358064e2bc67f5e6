//! CQEs that are handed over together. With many queue pairs little of their state is in the cache, so each
//! step is taken for the whole burst, and its misses overlap.

use super::WorkQueues;
use super::directory::Directory;
use crate::backend::{CqRing, Cqe, Side};

/// The most CQEs that are read before any is handed over.
pub(super) const MOST: usize = 32;

/// A CQE with its queue pair, or nothing if that has gone.
type Addressed<'a> = Option<(&'a WorkQueues, Cqe)>;

/// Hands over these two and the CQEs behind them.
#[inline(never)]
pub(super) fn dispatch(directory: &Directory, ring: &CqRing, first: [Cqe; 2]) {
    let mut burst: [Addressed<'_>; MOST] = core::array::from_fn(|_| None);
    let mut first = first.into_iter();
    let mut len = fill(&mut burst, directory, || first.next());
    if ring.side == Side::Receives {
        len += fill(&mut burst[len..], directory, || ring.next_arrival());
    }
    len += fill(&mut burst[len..], directory, || ring.next());

    let burst = &mut burst[..len];
    if ring.side == Side::Sends {
        return hand_over(burst, Side::Sends);
    }
    burst.iter().flatten().for_each(|(queues, _)| queues.receive.prefetch_slots());
    burst.iter().flatten().for_each(|(queues, cqe)| queues.receive.prefetch_for(cqe));
    hand_over(burst, Side::Receives);
}

/// Says how many CQEs it took.
#[inline(always)]
fn fill<'a>(
    places: &mut [Addressed<'a>],
    directory: &'a Directory,
    mut next: impl FnMut() -> Option<Cqe>,
) -> usize {
    for (taken, place) in places.iter_mut().enumerate() {
        let Some(cqe) = next() else { return taken };
        if let Some(queues) = directory.get(cqe.qpn()) {
            queues.prefetch_for_receiving();
            *place = Some((queues, cqe));
        }
    }
    places.len()
}

#[inline(always)]
fn hand_over(burst: &mut [Addressed<'_>], side: Side) {
    for place in burst {
        if let Some((queues, cqe)) = place.take()
            && queues.take_in(side, cqe)
        {
            queues.readiness.announce();
        }
    }
}
