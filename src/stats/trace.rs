//! Events for the `tracing` feature. None is on the path of a message.

/// `trace!(info, field = value, "what happened")`, which is nothing without the feature.
macro_rules! trace {
    ($level:ident, $($event:tt)*) => {{
        #[cfg(feature = "tracing")]
        tracing::$level!(target: "bluebell", $($event)*);
    }};
}

pub(crate) use trace;
