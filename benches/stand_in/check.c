// The checking pass. It steps the very loops that are measured, across ring and counter wraps, and
// compares what they left for the device with the shape.
#include "stand_in.h"
#include <endian.h>
#include <infiniband/mlx5dv.h>
#include <string.h>

enum { OPERATIONS = 70400, DOORBELL_BYTES = 8 };

struct write_wqe {
  struct mlx5_wqe_ctrl_seg control;
  struct mlx5_wqe_raddr_seg remote;
  struct mlx5_wqe_data_seg data;
};

static const struct write_wqe *wqe_at(const struct stand_in_qp *qp, uint32_t operation) {
  return (const void *)(qp->send_ring + operation % qp->send_blocks * BLOCK_BYTES);
}

static void check_wqe(const struct stand_in_qp *qp, const struct shape *shape, uint32_t operation) {
  const struct write_wqe *wqe = wqe_at(qp, operation);
  uint32_t units = shape->is_inline ? 2 + (4 + shape->length + 15) / 16 : 3;
  REQUIRE(be32toh(wqe->control.opmod_idx_opcode) == ((operation & 0xffff) << 8 | MLX5_OPCODE_RDMA_WRITE));
  REQUIRE(be32toh(wqe->control.qpn_ds) == (qp->number << 8 | units));
  bool completed = (operation + 1) % shape->signal_every == 0;
  bool signaled = wqe->control.fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE;
  // A driver that cannot batch chooses its own signals.
  REQUIRE(signaled == completed || shape->rings_each);
  REQUIRE(be64toh(wqe->remote.raddr) == operation && be32toh(wqe->remote.rkey) == REMOTE_KEY);
  REQUIRE(be32toh(wqe->data.byte_count) == (shape->length | (shape->is_inline ? MLX5_INLINE_SEG : 0)));
  const uint8_t *payload = shape->is_inline
                               ? (const uint8_t *)wqe + offsetof(struct write_wqe, data.lkey)
                               : stand_in_memory(be32toh(wqe->data.lkey), be64toh(wqe->data.addr), shape->length);
  for (uint32_t i = 0; i < shape->length; i++)
    REQUIRE(payload[i] == i + 1);
}

static void check_doorbells(const struct stand_in_qp *qp, const struct shape *shape, uint32_t posted) {
  static const uint8_t zeros[HALF_BYTES];
  uint32_t rings = shape->rings_each ? posted : posted / shape->per_step;
  bool blueflame = shape->rings_each || shape->per_step == 1;
  size_t stored = blueflame ? BLOCK_BYTES : DOORBELL_BYTES;
  uint32_t halves = 0;
  for (struct stand_in_doorbell doorbell; stand_in_take_doorbell(&doorbell); halves++) {
    bool is_latest = doorbell.half == (rings - 1) % 2;
    REQUIRE(!memcmp(doorbell.bytes, wqe_at(qp, posted - (is_latest ? 1 : 2)), stored));
    REQUIRE(!memcmp(doorbell.bytes + stored, zeros, HALF_BYTES - stored));
  }
  REQUIRE(halves == (shape->rings_each && shape->per_step > 1 ? 2 : 1));
}

void stand_in_check_writes(benchmark_loop *loop, void *state, const struct shape *shape) {
  const struct stand_in_qp *qp = stand_in_newest_qp();
  for (uint32_t posted = 0; posted < OPERATIONS;) {
    loop(state, shape->per_step);
    for (uint32_t i = 0; i < shape->per_step; i++)
      check_wqe(qp, shape, posted++);
    REQUIRE(be32toh(*qp->send_record) == (posted & 0xffff));
    check_doorbells(qp, shape, posted);
    // UCX creates its completion queues to ignore overruns, and never publishes its index.
    REQUIRE(shape->rings_each || be32toh(*qp->send_cq->record) == posted / shape->signal_every);
  }
}

void stand_in_check_receives(benchmark_loop *loop, void *state) {
  const struct stand_in_qp *qp = stand_in_newest_qp();
  const struct stand_in_rq *rq = qp->receives;
  for (uint32_t posted = 0; posted < OPERATIONS;) {
    struct mlx5_wqe_data_seg *segment = (void *)(rq->ring + posted++ % rq->entries * rq->entry_bytes);
    *segment = (struct mlx5_wqe_data_seg){0};
    loop(state, 1);
    REQUIRE(be32toh(segment->byte_count) == RECEIVE_BYTES);
    stand_in_memory(be32toh(segment->lkey), be64toh(segment->addr), RECEIVE_BYTES);
    REQUIRE(be32toh(*rq->record) == (posted & 0xffff));
    REQUIRE(be32toh(*qp->receive_cq->record) == posted);
  }
}
