//! What a queue pair counts. A post adds to two words; the rest is worked out on reading.

use crate::DataPath;
use crate::stats::{Counter, Source, statistics};
use bluebell_mlx5::wqe::Opcode;

statistics! {
    /// What a queue pair has done. Operations are counted when they are posted, and receives when
    /// they are polled.
    pub struct QueueStats {
        /// WRITEs without an immediate.
        writes,
        /// Their bytes.
        write_bytes,
        /// WRITEs with an immediate.
        immediate_writes,
        /// Their bytes.
        immediate_write_bytes,
        /// SENDs without an immediate.
        sends,
        /// Their bytes.
        send_bytes,
        /// SENDs with an immediate.
        immediate_sends,
        /// Their bytes.
        immediate_send_bytes,
        /// READs.
        reads,
        /// Their bytes.
        read_bytes,
        /// Compare-and-swaps.
        compare_swaps,
        /// Fetch-and-adds.
        fetch_adds,
        /// Operations that the peer's CPU takes no part in: plain WRITEs, READs and atomics.
        one_sided,
        /// Their bytes.
        one_sided_bytes,
        /// Operations that use up a receive at the peer: SENDs, and WRITEs with an immediate.
        two_sided,
        /// Their bytes.
        two_sided_bytes,
        /// The library's own WRITEs, for flushes and keepalives. They are not among those above.
        control_writes,
        /// Binds and invalidations of windows. They send nothing.
        window_changes,
        /// Requests on the wire: one-sided, two-sided and control.
        requests,
        /// Operations that were merged into the one before, and so are no requests of their own.
        merged,
        /// Operations that carried their data inline.
        inlined,
        /// Operations that were fenced, by the caller or by the queue.
        fenced,
        /// Doorbells of every kind.
        doorbells,
        /// Doorbells that carried their WQE, by BlueFlame.
        blueflame_doorbells,
        /// Doorbells after which the device fetched the WQEs.
        plain_doorbells,
        /// Calls of `ibv_post_send`, which rings as the provider sees fit.
        verbs_doorbells,
        /// Batches of two or more requests.
        batches,
        /// The requests in them.
        batched_requests,
        /// Batches of 2 to 7 requests.
        small_batches,
        /// Batches of 8 to 31 requests.
        medium_batches,
        /// Batches of 32 requests or more.
        large_batches,
        /// Messages received: SENDs, and WRITEs with an immediate.
        received,
        /// Their bytes.
        received_bytes,
        /// Posts to the send queue that were answered "full".
        stalls,
        /// Posts to the send queue that were refused for any other reason.
        refused,
        /// Sends and receives that failed, flushes aside.
        errors,
        /// Sends and receives that were flushed after a failure.
        flushed,
    }
}

/// How the device was told of a request.
#[derive(Clone, Copy)]
pub(crate) enum DoorbellKind {
    BlueFlame,
    /// By a plain doorbell or a call into verbs.
    Plain,
    /// As part of a batch, which counts its own doorbell.
    Batched,
}

const OPCODES: [Opcode; 7] = [
    Opcode::WRITE,
    Opcode::WRITE_IMMEDIATE,
    Opcode::SEND,
    Opcode::SEND_IMMEDIATE,
    Opcode::READ,
    Opcode::COMPARE_SWAP,
    Opcode::FETCH_ADD,
];

/// One opcode's counters, in one cache line.
#[derive(Debug, Default)]
#[repr(align(64))]
struct Row {
    /// By whether the data was inline, then by `DoorbellKind`.
    posted: [[Counter; 3]; 2],
    bytes: Counter,
}

#[derive(Debug, Default)]
pub(crate) struct Counters {
    rows: [Row; OPCODES.len()],
    control: Row,
    windows: Row,
    verbs: bool,
    /// Batches of one request, by `DoorbellKind`.
    lone_batches: [Counter; 2],
    batches: [Counter; 3],
    batched_requests: Counter,
    pub merged: Counter,
    pub fenced: Counter,
    pub received: Counter,
    pub received_bytes: Counter,
    pub stalls: Counter,
    pub refused: Counter,
    pub errors: Counter,
    pub flushed: Counter,
}

impl Counters {
    pub fn new(path: DataPath) -> Self {
        Self { verbs: path == DataPath::Verbs, ..Self::default() }
    }

    #[inline(always)]
    fn row(&self, opcode: Opcode) -> &Row {
        match opcode {
            Opcode::WRITE => &self.rows[0],
            Opcode::WRITE_IMMEDIATE => &self.rows[1],
            Opcode::SEND => &self.rows[2],
            Opcode::SEND_IMMEDIATE => &self.rows[3],
            Opcode::READ => &self.rows[4],
            Opcode::COMPARE_SWAP => &self.rows[5],
            _ => &self.rows[6],
        }
    }

    #[inline(always)]
    pub fn posted(
        &self,
        opcode: Opcode,
        inline: bool,
        fenced: bool,
        len: usize,
        doorbell: DoorbellKind,
    ) {
        self.row(opcode).posted[usize::from(inline)][doorbell as usize].add(1);
        self.grew(opcode, len);
        if fenced {
            self.fenced.add(1);
        }
    }

    /// Counts unfenced requests of a batch.
    #[inline(always)]
    pub fn posted_run(&self, opcode: Opcode, inline: bool, requests: u64, bytes: usize) {
        self.row(opcode).posted[usize::from(inline)][DoorbellKind::Batched as usize].add(requests);
        self.grew(opcode, bytes);
    }

    #[inline(always)]
    pub fn grew(&self, opcode: Opcode, len: usize) {
        self.row(opcode).bytes.add(len as u64);
    }

    pub fn posted_control(&self, doorbell: DoorbellKind) {
        self.control.posted[0][doorbell as usize].add(1);
    }

    pub fn posted_window_change(&self, doorbell: DoorbellKind) {
        self.windows.posted[0][doorbell as usize].add(1);
    }

    pub fn rang_lone_batch(&self, blueflame: bool) {
        self.lone_batches
            [if blueflame { DoorbellKind::BlueFlame } else { DoorbellKind::Plain } as usize]
            .add(1);
    }

    #[inline(always)]
    pub fn rang_batch(&self, requests: u64) {
        self.batches[usize::from(requests >= 8) + usize::from(requests >= 32)].add(1);
        self.batched_requests.add(requests);
    }
}

impl Source<QueueStats> for Counters {
    fn read(&self) -> QueueStats {
        let sum = |counters: &[Counter]| counters.iter().map(Counter::get).sum::<u64>();
        let posted = |row: &Row| sum(row.posted.as_flattened());
        let doorbell = |doorbell: DoorbellKind| {
            let rows = self.rows.iter().chain([&self.control, &self.windows]);
            let posts = rows
                .flat_map(|row| &row.posted)
                .map(|by_doorbell| by_doorbell[doorbell as usize].get());
            posts.sum::<u64>() + self.lone_batches[doorbell as usize].get()
        };
        let [writes, immediate_writes, sends, immediate_sends, reads, compare_swaps, fetch_adds] =
            OPCODES.map(|opcode| posted(self.row(opcode)));
        let [
            write_bytes,
            immediate_write_bytes,
            send_bytes,
            immediate_send_bytes,
            read_bytes,
            swap_bytes,
            add_bytes,
        ] = OPCODES.map(|opcode| self.row(opcode).bytes.get());
        let [small_batches, medium_batches, large_batches] =
            self.batches.each_ref().map(Counter::get);
        let one_sided = writes + reads + compare_swaps + fetch_adds;
        let two_sided = immediate_writes + sends + immediate_sends;
        let control_writes = posted(&self.control);
        let batches = small_batches + medium_batches + large_batches;
        let (blueflame_doorbells, other_doorbells) =
            (doorbell(DoorbellKind::BlueFlame), doorbell(DoorbellKind::Plain) + batches);
        QueueStats {
            writes,
            write_bytes,
            immediate_writes,
            immediate_write_bytes,
            sends,
            send_bytes,
            immediate_sends,
            immediate_send_bytes,
            reads,
            read_bytes,
            compare_swaps,
            fetch_adds,
            one_sided,
            one_sided_bytes: write_bytes + read_bytes + swap_bytes + add_bytes,
            two_sided,
            two_sided_bytes: immediate_write_bytes + send_bytes + immediate_send_bytes,
            control_writes,
            window_changes: posted(&self.windows),
            requests: one_sided + two_sided + control_writes,
            merged: self.merged.get(),
            inlined: self.rows.iter().map(|row| sum(&row.posted[1])).sum(),
            fenced: self.fenced.get(),
            doorbells: blueflame_doorbells + other_doorbells,
            blueflame_doorbells,
            plain_doorbells: if self.verbs { 0 } else { other_doorbells },
            verbs_doorbells: if self.verbs { other_doorbells } else { 0 },
            batches,
            batched_requests: self.batched_requests.get(),
            small_batches,
            medium_batches,
            large_batches,
            received: self.received.get(),
            received_bytes: self.received_bytes.get(),
            stalls: self.stalls.get(),
            refused: self.refused.get(),
            errors: self.errors.get(),
            flushed: self.flushed.get(),
        }
    }
}
