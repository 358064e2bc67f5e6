use alloc::sync::Arc;
use core::fmt;

/// Live counters from which the statistics `S` are worked out.
pub(crate) trait Source<S>: Send + Sync {
    fn read(&self) -> S;
}

/// Reads the statistics of a queue pair, mailbox or RPC endpoint from any thread.
///
/// The counting thread never waits for a reader: a reading costs it at most a cache miss on each line of
/// counters. A reader may outlive what it watches, and then gives the final counts.
pub struct Reader<S>(Arc<dyn Source<S>>);

impl<S> Reader<S> {
    pub(crate) fn new(source: Arc<impl Source<S> + 'static>) -> Self {
        Self(source)
    }

    /// The counts so far.
    ///
    /// Counters are read one after another, so under traffic they do not all date from the same instant.
    pub fn read(&self) -> S {
        self.0.read()
    }
}

impl<S> Clone for Reader<S> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<S: fmt::Debug> fmt::Debug for Reader<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reader").field(&self.read()).finish()
    }
}
