//! The arguments of the commands that create objects. They follow the kernel's mlx5-abi.h: the
//! program owns every ring and doorbell record, and passes their addresses.

bitflags::bitflags! {
    /// Access rights, numbered as `enum ibv_access_flags`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Access: u32 {
        /// The card may write here for local work.
        const LOCAL_WRITE = 1;
        /// Peers may WRITE.
        const REMOTE_WRITE = 1 << 1;
        /// Peers may READ.
        const REMOTE_READ = 1 << 2;
        /// Peers may use atomics.
        const REMOTE_ATOMIC = 1 << 3;
        /// Memory windows may be bound to it.
        const WINDOW_BIND = 1 << 4;
        /// Writes may land in any order.
        const RELAXED_ORDERING = 1 << 20;
    }
}

/// A memory region.
#[derive(Clone, Copy, Debug)]
pub struct MrInit {
    /// Its protection domain.
    pub pd: u32,
    /// Where it is in the program.
    pub address: u64,
    /// Its length in bytes.
    pub len: u64,
    /// The address by which work names its first byte.
    pub iova: u64,
    /// Its rights.
    pub access: Access,
}

/// A completion queue.
#[derive(Clone, Copy, Debug)]
pub struct CqInit {
    /// The ring's address. The program has marked every entry invalid.
    pub ring: u64,
    /// Entries in the ring: a power of two.
    pub entries: u32,
    /// Bytes in an entry: 64 or 128.
    pub entry_size: u32,
    /// The address of the consumer index, which the arm word follows.
    pub record: u64,
    /// The page through which it is armed.
    pub uar: u32,
    /// Overwrite unread entries rather than fail.
    pub ignore_overrun: bool,
    /// Returned in its events.
    pub cookie: u64,
}

/// A shared receive queue.
#[derive(Clone, Copy, Debug)]
pub struct SrqInit {
    /// The protection domain of its buffers.
    pub pd: u32,
    /// The ring's address.
    pub ring: u64,
    /// Entries in the ring: a power of two.
    pub entries: u32,
    /// Bytes in an entry, its 16-byte link included: a power of two, at least 32.
    pub stride: u32,
    /// The address of its doorbell record.
    pub record: u64,
    /// Returned in its events.
    pub cookie: u64,
}

/// A transport, numbered as `enum ibv_qp_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// Reliable connected.
    Rc = 2,
    /// Unreliable connected.
    Uc = 3,
    /// Unreliable datagram.
    Ud = 4,
}

/// Where a queue pair's receives come from.
#[derive(Clone, Copy, Debug)]
pub enum Receives {
    /// It has none.
    None,
    /// Its own ring.
    Ring {
        /// The ring's address.
        ring: u64,
        /// Entries in the ring: a power of two.
        entries: u32,
        /// Bytes in an entry: a power of two, at least 16.
        stride: u32,
    },
    /// The shared receive queue with this number.
    Shared(u32),
}

/// A queue pair.
#[derive(Clone, Copy, Debug)]
pub struct QpInit {
    /// Its transport.
    pub transport: Transport,
    /// Its protection domain.
    pub pd: u32,
    /// The completion queue for sends.
    pub send_cq: u32,
    /// The completion queue for receives.
    pub receive_cq: u32,
    /// The send ring's address. Under libmlx5 it follows the receive ring in one buffer.
    pub send_ring: u64,
    /// 64-byte blocks in the send ring: a power of two, or 0.
    pub send_blocks: u32,
    /// Its receives.
    pub receives: Receives,
    /// The address of the receive counter, which the send counter follows.
    pub record: u64,
    /// The page whose registers announce its work. A card does not mind which of them.
    pub uar: u32,
    /// Copied into its completions. Without one they carry the shared receive queue's number.
    pub user_index: Option<u32>,
    /// Put small received messages in the completion and not in the buffer.
    pub scatter_receives: bool,
    /// The same for the results of signaled READs and atomics.
    pub scatter_responses: bool,
    /// Returned in its events.
    pub cookie: u64,
}
