//! Why work fails.

use crate::cqe::Syndrome;

/// The usual causes of a failure, as a sentence or two.
///
/// Each syndrome stands for one completion status of verbs (`cq.c`, `mlx5_handle_error_cqe`), so
/// these hold for other devices too.
pub const fn causes(syndrome: Syndrome) -> &'static str {
    match syndrome {
        Syndrome::LOCAL_LENGTH => {
            "A message was longer than the receive buffer posted for it or than the port allows, or an \
             atomic's buffer was not 8 bytes."
        }
        Syndrome::LOCAL_OPERATION => {
            "The device refused the WQE itself: its opcode does not suit this kind of queue, its size or \
             segments are malformed, or it was overwritten before it completed."
        }
        Syndrome::LOCAL_PROTECTION => {
            "A local buffer is not covered by its lkey: the key is wrong, deregistered or from another \
             protection domain, the range runs outside the region, or the region lacks local write access."
        }
        Syndrome::FLUSHED => {
            "The queue pair was already in the error state. Look for the first failure that is not a \
             flush, here or at the peer, or for whatever closed the connection."
        }
        Syndrome::WINDOW_BIND => {
            "A memory window or key could not be bound, changed or invalidated: it is already freed, in \
             the wrong state, or lacks the rights."
        }
        Syndrome::BAD_RESPONSE => {
            "The peer answered with a packet that does not fit the request. Check that the two queue \
             pairs are connected to each other and agree on their starting sequence numbers."
        }
        Syndrome::LOCAL_ACCESS => {
            "The peer's WRITE with immediate named memory here that its rkey does not cover or allow."
        }
        Syndrome::REMOTE_INVALID_REQUEST => {
            "The peer refused the request: its queue pair does not allow the operation, a SEND was longer \
             than its receive buffer, the path MTUs differ, an atomic is not 8-byte aligned, or more READs \
             and atomics were in flight than it accepts."
        }
        Syndrome::REMOTE_ACCESS => {
            "The peer's memory is not covered by the rkey: the key is wrong, deregistered or from another \
             protection domain, the range runs outside the region, or the region lacks that remote right. \
             A peer that is exiting causes this too."
        }
        Syndrome::REMOTE_OPERATION => {
            "The peer failed while carrying out a valid request, often on a bad receive buffer. Its own \
             log has the first error."
        }
        Syndrome::RETRIES_EXCEEDED => {
            "The peer never acknowledged. It has died, or its queue pair has failed or is not connected \
             yet; or packets do not get there: a wrong GID, LID or queue number, a link that is down, a \
             switch with a smaller MTU, or heavy loss."
        }
        Syndrome::RNR_RETRIES_EXCEEDED => {
            "The peer had no receive posted for a SEND or a WRITE with immediate. Post receives earlier, \
             or limit the sender with credits."
        }
        Syndrome::REMOTE_ABORT => "The operation was abandoned part of the way through.",
        _ => "The syndrome is not a documented one.",
    }
}

/// What is publicly known of a vendor syndrome.
///
/// NVIDIA publishes no table, so these say where a code has been seen, and most codes have none.
pub const fn vendor_note(vendor_syndrome: u8) -> Option<&'static str> {
    Some(match vendor_syndrome {
        // The Linux commits that fix SHAMPO's reservation size and its header mapping on 64 KiB pages.
        0x32 => {
            "seen when a receive buffer was not mapped by its key, or broke its protection domain"
        }
        // https://github.com/NVIDIA/nccl/issues/928
        0x51 => {
            "seen when the card could not reach the buffer over PCIe, as when ACS blocks GPU memory"
        }
        // The Linux commit that adds IFF_TX_SKB_NO_LINEAR, and the header mapping fix above.
        0x68 => {
            "seen with malformed send WQEs, such as an Ethernet send without its inline headers"
        }
        // The Linux commit that fixes a race in freeing an on-demand-paging region (`mlx5r_umr_post_send_wait`).
        0x78 => "seen when the kernel updated a memory key that had just been revoked",
        // https://github.com/NVIDIA/nccl/issues/214
        0x81 => "the acknowledgement timer ran out on every retry",
        // https://github.com/openucx/ucx/issues/1569, https://github.com/openucx/ucx/issues/5472 and
        // https://github.com/charmplusplus/charm/issues/2532, in the order of the codes.
        0x88..=0x8a => "accompanies a refusal by the peer, whose log may say more",
        // `mlx5dv.h`, `MLX5_CQE_VENDOR_SYNDROME_ODP_PFAULT`.
        0x93 => "a page fault in on-demand-paging memory; libmlx5 posts the receive again",
        // https://github.com/linux-nvme/nvme-cli/issues/3268
        0xf9 => "accompanies flushes",
        _ => return None,
    })
}
