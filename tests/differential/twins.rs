//! Two queue pairs with the same limits: ours on the direct path, and libmlx5's.
#![allow(unsafe_code)]

use bluebell::{DataPath, Device, QueueOptions, QueuePair, SharedReceiveQueue};

use crate::device::{Cqe, Rings, Side};
use crate::reference::{Options, Reference};
use crate::work::Workshop;

pub struct Twins<'w> {
    pub ours: QueuePair<'w>,
    pub shared: Option<SharedReceiveQueue<'w>>,
    pub rings: Rings,
    pub reference: Reference,
    pub workshop: Workshop,
}

pub const SMALL: Options = Options {
    send_depth: 8,
    receive_depth: 13,
    max_segments: 3,
    max_inline: 60,
    shares_receives: false,
    is_datagram: false,
};

pub fn with_twins(options: Options, auto_fence: bool, seed: u64, test: impl FnOnce(&mut Twins)) {
    // This stops the test if there is no stand-in, before a real device can be opened.
    std::env::var("BLUEBELL_REFERENCE").expect("run `cargo xtask differential`");
    let device = Device::options().path(DataPath::Direct).open().unwrap();
    let (worker, domain) = (device.worker().unwrap(), device.domain().unwrap());
    let (receive_depth, segments) = (options.receive_depth as usize, options.max_segments as usize);
    let mut queue = QueueOptions::new()
        .send_depth(options.send_depth as usize)
        .receive_depth(receive_depth)
        .max_segments(segments)
        .max_inline(options.max_inline as usize)
        .auto_fence(auto_fence);
    let shared = options
        .shares_receives
        .then(|| worker.shared_receive_queue(&domain, receive_depth, segments).unwrap());
    if let Some(shared) = &shared {
        queue = queue.shared_receive_queue(shared);
    }
    let mut ours = worker.queue_pair(&domain, &queue).unwrap();
    // SAFETY: the rings go into `Twins` with their queue pair, which is only lent to the test.
    let rings = unsafe { Rings::newest() };
    ours.connect(&ours.address()).unwrap();

    // Ours packs as many requests as it has blocks, and libmlx5 counts requests.
    let reference = Reference::open(&Options { send_depth: rings.send_blocks(), ..options });
    let workshop = Workshop::new(&domain, &options, seed);
    test(&mut Twins { ours, shared, rings, reference, workshop });
}

impl Twins<'_> {
    pub fn complete(&self, side: Side, cqe: Cqe) {
        self.rings.complete(side, cqe);
        self.reference.rings.complete(side, cqe);
    }

    pub fn assert_same_records(&self, side: Side) {
        let theirs = &self.reference.rings;
        assert_eq!(self.rings.record(side), theirs.record(side), "the record of {side:?}");
    }

    pub fn assert_same_consumption(&self, side: Side) {
        let theirs = &self.reference.rings;
        assert_eq!(self.rings.consumed(side), theirs.consumed(side), "the CQ record of {side:?}");
    }
}
