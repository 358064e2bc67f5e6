//! What a peer may do to a region.

bitflags::bitflags! {
    /// What a peer that holds a region's key may do to it. Local work can always read and write it.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Access: u8 {
        /// Nothing: the region is for local work only.
        const LOCAL = 0;
        /// READ it.
        const REMOTE_READ = 1;
        /// WRITE it.
        const REMOTE_WRITE = 2;
        /// Compare-and-swap and fetch-and-add on it.
        const REMOTE_ATOMIC = 4;
    }
}
