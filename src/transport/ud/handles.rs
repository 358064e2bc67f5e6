//! The address handles that a datagram queue has made.

use crate::Error;
use crate::provider::Path;
use crate::queue::WorkQueues;
use crate::work::AddressHandle;
use alloc::rc::Rc;
use hashbrown::HashMap;

/// How many are kept before those that nothing uses are destroyed. Any sender can make a server that
/// replies to it add one.
const KEPT: usize = 1024;

/// Drop it only once the device has let go of the queue's work.
#[derive(Default)]
pub(super) struct Handles {
    by_path: HashMap<Path, Rc<AddressHandle>>,
    /// How many were in use when they were last counted.
    in_use: usize,
}

impl Handles {
    pub fn get(&mut self, queues: &WorkQueues, path: &Path) -> Result<Rc<AddressHandle>, Error> {
        if let Some(handle) = self.by_path.get(path) {
            return Ok(Rc::clone(handle));
        }
        if self.by_path.len() >= KEPT.max(2 * self.in_use) {
            let completed = queues.send.completed_until();
            self.by_path
                .retain(|_, it| Rc::strong_count(it) > 1 || it.used_until.get() > completed);
            self.in_use = self.by_path.len();
        }
        let handle = Rc::new(AddressHandle::new(queues.domain(), path)?);
        self.by_path.insert(*path, Rc::clone(&handle));
        Ok(handle)
    }
}
