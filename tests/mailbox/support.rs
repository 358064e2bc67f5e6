//! Two simulated hosts.

use std::time::Duration;

use bluebell::connect::{self, ConnectError, ConnectOptions, Endpoint};
use bluebell::mailbox::MailboxOptions;
use bluebell::sim::{CardOptions, Chaos, Simulator};
use bluebell::{Instant, Placement, Worker};

pub struct Hosts {
    pub sim: Simulator,
    /// On card 0.
    pub near: Worker,
    /// On card 1.
    pub far: Worker,
}

impl Hosts {
    pub fn new() -> Self {
        Self::with(CardOptions::new(), 0)
    }

    pub fn promising(placement: Placement) -> Self {
        Self::with(CardOptions::new().placement(placement), 0)
    }

    pub fn with(cards: CardOptions, seed: u64) -> Self {
        let sim = Simulator::builder().stepped().seed(seed).cards(cards).build();
        let [near, far] = [(); 2].map(|()| sim.device().unwrap().worker().unwrap());
        Self { sim, near, far }
    }

    pub fn chaotic(placement: Placement, seed: u64) -> Self {
        let hosts = Self::with(CardOptions::new().placement(placement), seed);
        hosts.sim.set_chaos(Chaos::all());
        hosts
    }

    /// Connects without keepalives, so that all traffic is the test's.
    pub fn connect<'w, A: Endpoint<'w>, B: Endpoint<'w>>(
        &'w self,
        near: &A::Options,
        far: &B::Options,
    ) -> Result<(A, B), ConnectError> {
        let quiet = ConnectOptions::new().keepalive(None);
        connect::pair_with((&self.near, &quiet, near), (&self.far, &quiet, far))
    }

    pub fn pair<'w, M: Endpoint<'w, Options = MailboxOptions>>(
        &'w self,
        options: &MailboxOptions,
    ) -> (M, M) {
        self.connect(options, options).unwrap()
    }

    /// A minute away on the virtual clock.
    pub fn deadline(&self) -> Instant {
        self.sim.now() + Duration::from_secs(60)
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.sim.take_findings(), []);
        }
    }
}
