//! Two ends on two cards, and waits on the virtual clock.

use bluebell::sim::{Card, CardOptions, Chaos, Simulator};
use bluebell::{Access, Cause, Completion, Domain, QueueOptions, QueuePair, Region, Worker};
use std::time::Duration;

pub struct End {
    pub card: Card,
    pub worker: Worker,
    pub domain: Domain,
}

/// It checks on drop that the checker found nothing which the test did not take.
pub struct Net {
    pub sim: Simulator,
    pub a: End,
    pub b: End,
}

impl End {
    /// A region with every right, filled with `byte`.
    pub fn region(&self, len: usize, byte: u8) -> Region {
        let region = self.domain.region(len, Access::all()).unwrap();
        region.write(0, &vec![byte; len]).unwrap();
        region
    }
}

impl Net {
    pub fn calm() -> Self {
        Self::new(0, Chaos::empty(), &CardOptions::new())
    }

    pub fn new(seed: u64, chaos: Chaos, cards: &CardOptions) -> Self {
        let sim = Simulator::builder().stepped().seed(seed).chaos(chaos).build();
        let [a, b] = [(); 2].map(|()| {
            let card = sim.add_card(cards).unwrap();
            let device = card.open().unwrap();
            End { card, worker: device.worker().unwrap(), domain: device.domain().unwrap() }
        });
        Self { sim, a, b }
    }

    pub fn pair(&self) -> (QueuePair<'_>, QueuePair<'_>) {
        self.pair_with(&QueueOptions::new())
    }

    /// Two connected queue pairs, the first made with `options`.
    pub fn pair_with<'w>(&'w self, options: &QueueOptions<'w>) -> (QueuePair<'w>, QueuePair<'w>) {
        let mut a = self.a.worker.queue_pair(&self.a.domain, options).unwrap();
        let mut b = self.b.worker.queue_pair(&self.b.domain, &QueueOptions::new()).unwrap();
        a.connect(&b.address()).unwrap();
        b.connect(&a.address()).unwrap();
        (a, b)
    }

    #[track_caller]
    pub fn wait<T>(&self, mut poll: impl FnMut() -> Option<T>) -> T {
        let deadline = self.sim.now() + Duration::from_secs(60);
        loop {
            if let Some(value) = poll() {
                return value;
            }
            assert!(self.sim.now() < deadline, "nothing happened for a minute");
            self.a.worker.relax();
        }
    }

    #[track_caller]
    pub fn completion(&self, queue: &mut QueuePair<'_>) -> Completion {
        self.wait(|| queue.poll_send())
    }

    /// How the queue's next completion ends.
    #[track_caller]
    pub fn outcome(&self, queue: &mut QueuePair<'_>) -> Result<(), Cause> {
        self.completion(queue).result().map_err(|failure| failure.cause())
    }
}

impl Drop for Net {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.sim.take_findings(), []);
        }
    }
}

pub fn contents(region: &Region) -> Vec<u8> {
    let mut bytes = vec![0; region.len()];
    region.read(0, &mut bytes).unwrap();
    bytes
}
