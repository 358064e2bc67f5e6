//! One card and its memory, in which any access that is missing or late shows.

use bluebell::sim::{Card, Simulator};
use bluebell::{Access, Buffer, Domain, Pool, Region, Worker};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

pub const BUFFERS: usize = 256;
pub const BUFFER_LEN: usize = 128;
const REGION_LEN: usize = 1 << 17;

/// What belongs at these offsets of any region. No two operations share one, and no byte is zero.
pub fn pattern(bytes: &Range<usize>) -> Vec<u8> {
    bytes.clone().map(|at| (at % 251) as u8 + 1).collect()
}

pub struct Host {
    pub card: Card,
    pub worker: Worker,
    pub domain: Domain,
    pub source: Region,
    pub sink: Region,
    pool: RefCell<Pool>,
    /// Zeroed as they came back, so that a device which had not let go leaves a trace.
    idle: RefCell<VecDeque<Buffer>>,
}

impl Host {
    pub fn new(sim: &Simulator) -> Self {
        let device = sim.device().unwrap();
        let (worker, domain) = (device.worker().unwrap(), device.domain().unwrap());
        worker.set_check_interval(Some(Duration::from_millis(1)));
        let [source, sink] = [(); 2].map(|()| domain.region(REGION_LEN, Access::all()).unwrap());
        let pool = domain.pool(BUFFERS, BUFFER_LEN).unwrap().into();
        let card = sim.card_of(&device).unwrap();
        let host = Self { card, worker, domain, source, sink, pool, idle: RefCell::default() };
        host.reclaim();
        host
    }

    pub fn has_landed(&self, bytes: &Range<usize>) -> bool {
        let mut landed = vec![0; bytes.len()];
        self.sink.read(bytes.start, &mut landed).unwrap();
        landed == pattern(bytes)
    }

    pub fn take(&self) -> Option<Buffer> {
        let buffer = self.idle.borrow_mut().pop_front()?;
        assert!(*buffer == [0; BUFFER_LEN], "the device wrote to a buffer that had come back");
        Some(buffer)
    }

    pub fn give_back(&self, mut buffer: Buffer) {
        buffer.set_len(BUFFER_LEN).unwrap();
        buffer.fill(0);
        self.idle.borrow_mut().push_back(buffer);
    }

    /// Takes over the buffers that have gone back to the pool, and counts them.
    pub fn reclaim(&self) -> usize {
        std::iter::from_fn(|| self.pool.borrow_mut().take()).map(|it| self.give_back(it)).count()
    }
}
