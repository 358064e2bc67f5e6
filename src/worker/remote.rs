//! How another thread has one of a worker's tasks run.

use crate::Error;
use crate::os::descriptor::Bell;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

/// What other threads have left for a worker's tasks. The worker never waits for its lock.
pub(super) struct RemoteMarks {
    /// Each is a task's key, and an item for that task.
    marks: spin::Mutex<VecDeque<(u32, u32)>>,
    /// Whether there are any. It changes only under the lock.
    any: AtomicBool,
    pub bell: Bell,
}

/// The means to have a task told of one item, from any thread.
///
/// The task may have gone by then and another have its key, so being told proves nothing.
#[derive(Clone)]
pub(crate) struct RemoteMark {
    marks: Arc<RemoteMarks>,
    task: u32,
    item: u32,
}

impl RemoteMarks {
    pub fn new() -> Result<Arc<Self>, Error> {
        Ok(Arc::new(Self { marks: Default::default(), any: false.into(), bell: Bell::new()? }))
    }

    pub fn mark_for(self: &Arc<Self>, task: u32, item: u32) -> RemoteMark {
        RemoteMark { marks: Arc::clone(self), task, item }
    }

    #[inline(always)]
    pub fn any(&self) -> bool {
        self.any.load(Acquire)
    }

    /// The oldest, unless another thread is adding one just now.
    pub fn pop(&self) -> Option<(u32, u32)> {
        let mut marks = self.marks.try_lock()?;
        let oldest = marks.pop_front();
        self.any.store(!marks.is_empty(), Release);
        oldest
    }
}

impl RemoteMark {
    /// Wakes the worker, unless it has yet to see to an earlier mark.
    pub fn set(self) {
        let RemoteMarks { marks, any, bell } = &*self.marks;
        let mut marks = marks.lock();
        marks.push_back((self.task, self.item));
        let is_first = !any.swap(true, Release);
        drop(marks);
        if is_first {
            bell.ring();
        }
    }
}
