//! What a worker counts.

crate::stats::statistics! {
    /// What a worker has done for all its endpoints.
    pub struct WorkerStats from WorkerCounters {
        /// Times that it advanced all that was due. If this stands still, nothing is driving it.
        turns,
        /// Timers that ran: keepalives, deadlines and steps of handshakes.
        timers,
        /// Times that a wait slept in the kernel.
        sleeps,
        /// Times that it found something that another thread had left for it.
        remote_wakes,
        /// Events of the device and its ports.
        device_events,
    }
}
