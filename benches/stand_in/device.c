// The least device that carries mailboxes and RPC between queue pairs of one process: in order, at
// once, and without faults. It serves both data paths, since both end in mlx5 rings.
#include "stand_in.h"
#include <endian.h>
#include <infiniband/mlx5dv.h>
#include <string.h>

enum { MAX_WQE_BYTES = 1024, UNIT_BYTES = 16 };

static struct mlx5_cqe64 *complete(struct stand_in_cq *cq, const struct stand_in_qp *qp, uint8_t kind,
                                   const struct mlx5_wqe_ctrl_seg *control, uint16_t counter, uint32_t length) {
  REQUIRE(cq->ignores_overrun || ((cq->producer - be32toh(*cq->record)) & 0xffffff) < cq->entries);
  uint8_t *entry_end = cq->ring + (cq->producer % cq->entries + 1) * cq->entry_bytes;
  *((struct mlx5_cqe64 *)entry_end - 1) = (struct mlx5_cqe64){
      .srqn_uidx = htobe32(qp->user_index),
      .imm_inval_pkey = control->imm,
      .byte_cnt = htobe32(length),
      .sop_drop_qpn = htobe32(be32toh(control->opmod_idx_opcode) << 24 | qp->number),
      .wqe_counter = htobe16(counter),
      .op_own = kind << 4 | (cq->producer / cq->entries & 1),
  };
  cq->producer++;
  return (struct mlx5_cqe64 *)entry_end - 1;
}

static uint8_t *segment_memory(const struct mlx5_wqe_data_seg *segment) {
  return stand_in_memory(be32toh(segment->lkey), be64toh(segment->addr), be32toh(segment->byte_count));
}

// Claims the next receive, and gives the counter that its completion carries.
static const struct mlx5_wqe_data_seg *take_receive(struct stand_in_rq *rq, uint16_t *counter) {
  *counter = rq->shared ? rq->next_slot : rq->consumer;
  rq->consumer++;
  const void *entry = rq->ring + *counter % rq->entries * rq->entry_bytes;
  if (!rq->shared)
    return entry;
  const struct mlx5_wqe_srq_next_seg *link = entry;
  rq->next_slot = be16toh(link->next_wqe_index);
  return (const void *)(link + 1);
}

// Moves a WQE's payload to, or for a READ from, the far memory. Returns its length.
static uint32_t move(const void *segments, const void *end, uint32_t key, uint64_t address, bool is_read) {
  uint32_t total = 0;
  for (const struct mlx5_wqe_data_seg *segment = segments; (const void *)segment < end; segment++) {
    uint32_t length = be32toh(segment->byte_count) & ~MLX5_INLINE_SEG;
    uint8_t *far = stand_in_memory(key, address + total, length);
    total += length;
    if (be32toh(segment->byte_count) & MLX5_INLINE_SEG) {
      memcpy(far, &segment->byte_count + 1, length);
      segment += (sizeof segment->byte_count + length - 1) / UNIT_BYTES;
      continue;
    }
    uint8_t *near = segment_memory(segment);
    memcpy(is_read ? near : far, is_read ? far : near, length);
  }
  return total;
}

// False when the WQE must wait for the peer to post a receive.
static bool execute_next(struct stand_in_qp *qp) {
  union {
    struct mlx5_wqe_ctrl_seg control;
    uint8_t bytes[MAX_WQE_BYTES];
  } wqe;
  uint32_t blocks = 0, units;
  do {
    uint32_t slot = (qp->send_consumer + blocks) % qp->send_blocks;
    memcpy(wqe.bytes + blocks++ * BLOCK_BYTES, qp->send_ring + slot * BLOCK_BYTES, BLOCK_BYTES);
    units = be32toh(wqe.control.qpn_ds) & 0x3f;
  } while (blocks * BLOCK_BYTES < units * UNIT_BYTES);

  uint8_t opcode = be32toh(wqe.control.opmod_idx_opcode);
  const void *body = &wqe.control + 1, *end = wqe.bytes + units * UNIT_BYTES;
  const struct mlx5_wqe_raddr_seg *remote = body;
  uint32_t peer_number = qp->peer, header = 0;
  if (qp->is_datagram && opcode != MLX5_OPCODE_NOP) {
    uint32_t destination = be32toh(((const struct mlx5_wqe_av *)body)->dqp_dct);
    body = (const uint8_t *)body + (destination & MLX5_EXTENDED_UD_AV ? sizeof(struct mlx5_wqe_av) : UNIT_BYTES);
    peer_number = destination & 0xffffff;
    header = GRH_BYTES;
  }
  struct stand_in_qp *peer = opcode == MLX5_OPCODE_NOP ? NULL : stand_in_find_qp(peer_number);
  bool is_send = opcode == MLX5_OPCODE_SEND || opcode == MLX5_OPCODE_SEND_IMM;
  bool takes_receive = is_send || opcode == MLX5_OPCODE_RDMA_WRITE_IMM;
  const struct mlx5_wqe_data_seg *target = NULL;
  uint16_t receive_counter = 0;
  if (takes_receive) {
    if ((uint16_t)(be32toh(*peer->receives->record) - peer->receives->consumer) == 0)
      return false;
    target = take_receive(peer->receives, &receive_counter);
  }

  uint32_t length = 0;
  if (is_send) {
    length = header + move(body, end, be32toh(target->lkey), be64toh(target->addr) + header, false);
    REQUIRE(length <= be32toh(target->byte_count));
  } else if (opcode == MLX5_OPCODE_UMR) {
    const struct mlx5_wqe_mkey_context_seg *context = (const void *)(wqe.bytes + BLOCK_BYTES);
    stand_in_change_window(be32toh(wqe.control.imm), be64toh(context->start_addr),
                           context->free ? 0 : be64toh(context->len));
  } else if (opcode != MLX5_OPCODE_NOP) {
    bool is_read = opcode == MLX5_OPCODE_RDMA_READ;
    REQUIRE(is_read || takes_receive || opcode == MLX5_OPCODE_RDMA_WRITE);
    length = move(remote + 1, end, be32toh(remote->rkey), be64toh(remote->raddr), is_read);
  }

  if (takes_receive) {
    uint8_t kind = !is_send                     ? MLX5_CQE_RESP_WR_IMM
                   : opcode == MLX5_OPCODE_SEND ? MLX5_CQE_RESP_SEND
                                                : MLX5_CQE_RESP_SEND_IMM;
    struct mlx5_cqe64 *cqe = complete(peer->receive_cq, peer, kind, &wqe.control, receive_counter, length);
    cqe->flags_rqpn = htobe32(qp->number);
    cqe->slid = htobe16(PORT_LID);
    // UCX asks for large entries so that a card puts short messages in them, which is its fastest way.
    if (is_send && !header && peer->scatters_to_cqe && peer->receive_cq->entry_bytes > sizeof *cqe && length <= sizeof *cqe) {
      memcpy(length <= sizeof *cqe / 2 ? cqe : cqe - 1, segment_memory(target), length);
      cqe->op_own |= length <= sizeof *cqe / 2 ? MLX5_INLINE_SCATTER_32 : MLX5_INLINE_SCATTER_64;
    }
  }
  if (wqe.control.fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE)
    complete(qp->send_cq, qp, MLX5_CQE_REQ, &wqe.control, qp->send_consumer, length);
  qp->send_consumer += blocks;
  return true;
}

static void execute_all(struct stand_in_qp *qp) {
  while ((uint16_t)(be32toh(*qp->send_record) - qp->send_consumer) && execute_next(qp)) {
  }
}

void device_execute(void) {
  for (size_t i = 0; i < stand_in_qp_count; i++)
    execute_all(stand_in_qps[i]);
}

void stand_in_carry_connection(uint32_t qp_number) {
  struct stand_in_qp *qp = stand_in_find_qp(qp_number);
  execute_all(qp);
  execute_all(stand_in_find_qp(qp->peer));
}
