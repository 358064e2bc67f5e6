// Three drivers on a queue pair that libmlx5 made: its two posting interfaces, and a minimal poster
// with libmlx5's stores and barriers but no checks of bounds or state, and no counters.
#define CQE_BYTES 64
#include "peer.h"
#include <immintrin.h>
#include <infiniband/verbs.h>

enum { SEND_DEPTH = 256, RECEIVE_DEPTH = 256, MAX_INLINE = 28 };

static struct ibv_qp *qp;
static struct ibv_qp_ex *extended_qp;
static struct ibv_cq *cq;
static uint32_t local_key;

static void open_queue_pair(bool extended) {
  struct ibv_device **devices = ibv_get_device_list(NULL);
  REQUIRE(devices && devices[0]);
  struct ibv_context *context = ibv_open_device(devices[0]);
  REQUIRE(context);
  struct ibv_pd *domain = ibv_alloc_pd(context);
  cq = ibv_create_cq(context, 1023, NULL, NULL, 0);
  REQUIRE(domain && cq);
  struct ibv_mr *region = ibv_reg_mr(domain, payload, sizeof payload, IBV_ACCESS_LOCAL_WRITE);
  struct ibv_qp_init_attr_ex options = {
      .send_cq = cq,
      .recv_cq = cq,
      .qp_type = IBV_QPT_RC,
      .pd = domain,
      .cap = {SEND_DEPTH, RECEIVE_DEPTH, 1, 1, MAX_INLINE},
      .comp_mask = IBV_QP_INIT_ATTR_PD | (extended ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
      .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_SEND,
  };
  qp = ibv_create_qp_ex(context, &options);
  REQUIRE(region && qp);
  for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
    REQUIRE(!ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE));
  local_key = region->lkey;
  play_device_on(stand_in_newest_qp(), stand_in_newest_qp()->send_cq);
}

INLINED void poll_verbs(void) {
  struct ibv_wc completion;
  if (ibv_poll_cq(cq, 1, &completion) != 1 || completion.status)
    abort();
}

// ibv_post_send and ibv_post_recv

static void set_up_classic(void) { open_queue_pair(false); }

INLINED void post_classic(struct shape shape, bool signaled) {
  struct ibv_sge segments[BATCH];
  struct ibv_send_wr requests[BATCH], *refused;
  for (uint32_t i = 0; i < shape.per_step; i++) {
    bool last = i + 1 == shape.per_step;
    segments[i] = (struct ibv_sge){(uintptr_t)payload, shape.length, local_key};
    requests[i].wr_id = posted + i;
    requests[i].next = last ? NULL : &requests[i + 1];
    requests[i].sg_list = &segments[i];
    requests[i].num_sge = 1;
    requests[i].opcode = IBV_WR_RDMA_WRITE;
    requests[i].send_flags = (shape.is_inline ? IBV_SEND_INLINE : 0) | (signaled && last ? IBV_SEND_SIGNALED : 0);
    requests[i].wr.rdma.remote_addr = posted + i;
    requests[i].wr.rdma.rkey = REMOTE_KEY;
  }
  if (ibv_post_send(qp, requests, &refused))
    abort();
}

INLINED void receive_classic(void) {
  struct ibv_sge segment = {(uintptr_t)payload, RECEIVE_BYTES, local_key};
  struct ibv_recv_wr request = {.wr_id = posted, .sg_list = &segment, .num_sge = 1}, *refused;
  if (ibv_post_recv(qp, &request, &refused))
    abort();
}

// ibv_wr_*

static void set_up_wr(void) {
  open_queue_pair(true);
  extended_qp = ibv_qp_to_qp_ex(qp);
}

INLINED void post_wr(struct shape shape, bool signaled) {
  ibv_wr_start(extended_qp);
  for (uint32_t i = 0; i < shape.per_step; i++) {
    extended_qp->wr_id = posted + i;
    extended_qp->wr_flags = signaled && i + 1 == shape.per_step ? IBV_SEND_SIGNALED : 0;
    ibv_wr_rdma_write(extended_qp, REMOTE_KEY, posted + i);
    if (shape.is_inline)
      ibv_wr_set_inline_data(extended_qp, payload, shape.length);
    else
      ibv_wr_set_sge(extended_qp, local_key, (uintptr_t)payload, shape.length);
  }
  if (ibv_wr_complete(extended_qp))
    abort();
}

// The minimal poster

static struct mlx5dv_qp rings;
static struct mlx5dv_cq completions;
static uint32_t qp_number, retired, consumed, half_offset;
// Not static, so that the stores stay: any real poster keeps its callers' ids.
uint64_t ids[4096];

static void set_up_minimal(void) {
  open_queue_pair(false);
  struct mlx5dv_obj objects = {.qp = {qp, &rings}, .cq = {cq, &completions}};
  REQUIRE(!mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ));
  REQUIRE(rings.sq.wqe_cnt <= sizeof ids / sizeof *ids && rings.rq.stride == sizeof(struct mlx5_wqe_data_seg));
  qp_number = qp->qp_num;
}

INLINED void post_minimal(struct shape shape, bool signaled) {
  uint64_t *wqe = NULL;
  if (posted + shape.per_step - retired > rings.sq.wqe_cnt)
    abort();
  for (uint32_t i = 0; i < shape.per_step; i++) {
    uint32_t index = posted + i, slot = index & (rings.sq.wqe_cnt - 1);
    uint32_t units = shape.is_inline ? 2 + (4 + shape.length + 15) / 16 : 3;
    wqe = (uint64_t *)((char *)rings.sq.buf + slot * BLOCK_BYTES);
    ids[slot] = index;
    wqe[0] = htobe64((uint64_t)((index & 0xffff) << 8 | MLX5_OPCODE_RDMA_WRITE) << 32 | qp_number << 8 | units);
    wqe[1] = signaled && i + 1 == shape.per_step ? (uint32_t)MLX5_WQE_CTRL_CQ_UPDATE << 24 : 0;
    wqe[2] = htobe64(index);
    wqe[3] = htobe32(REMOTE_KEY);
    if (shape.is_inline) {
      *(uint32_t *)&wqe[4] = htobe32(shape.length | MLX5_INLINE_SEG);
      memcpy((uint32_t *)&wqe[4] + 1, payload, shape.length);
    } else {
      wqe[4] = htobe64((uint64_t)shape.length << 32 | local_key);
      wqe[5] = htobe64((uintptr_t)payload);
    }
  }
  asm volatile("" ::: "memory");
  ((volatile uint32_t *)rings.dbrec)[MLX5_SND_DBR] = htobe32((posted + shape.per_step) & 0xffff);
  _mm_sfence();
  volatile uint64_t *half = (void *)((char *)rings.bf.reg + half_offset);
  int words = shape.per_step == 1 ? 8 : 1;
#pragma GCC unroll 8
  for (int i = 0; i < words; i++)
    half[i] = wqe[i];
  _mm_sfence();
  half_offset ^= rings.bf.size;
}

INLINED void receive_minimal(void) {
  if (posted - retired >= rings.rq.wqe_cnt)
    abort();
  uint32_t slot = posted & (rings.rq.wqe_cnt - 1);
  ids[slot] = posted;
  mlx5dv_set_data_seg((struct mlx5_wqe_data_seg *)rings.rq.buf + slot, RECEIVE_BYTES, local_key, (uintptr_t)payload);
  asm volatile("" ::: "memory");
  ((volatile uint32_t *)rings.dbrec)[MLX5_RCV_DBR] = htobe32((posted + 1) & 0xffff);
}

INLINED void poll_minimal(uint8_t kind) {
  struct mlx5_cqe64 *cqe = (struct mlx5_cqe64 *)completions.buf + (consumed & (completions.cqe_cnt - 1));
  uint8_t op_own = *(volatile uint8_t *)&cqe->op_own;
  if ((op_own & 1) != !!(consumed & completions.cqe_cnt) || op_own >> 4 != kind)
    abort();
  asm volatile("" ::: "memory");
  retired += (uint16_t)(be16toh(cqe->wqe_counter) + 1 - retired);
  *(volatile uint32_t *)completions.dbrec = htobe32(++consumed & 0xffffff);
}

#define WRITE_LOOP(name, shape, post, poll)                                                                  \
  static __attribute__((hot)) void name(void *, uint64_t operations) {                                       \
    for (uint64_t done = 0; done < operations; done += shape.per_step) {                                     \
      bool signaled = shape.per_step == shape.signal_every || (posted + 1) % shape.signal_every == 0;        \
      post(shape, signaled);                                                                                 \
      posted += shape.per_step;                                                                              \
      if (signaled) {                                                                                        \
        device_completes(MLX5_CQE_REQ, posted - 1);                                                          \
        poll;                                                                                                \
      }                                                                                                      \
    }                                                                                                        \
  }

#define WRITE_LOOPS(driver, poll)                                                                            \
  WRITE_LOOP(driver##_inline, inline_shape, post_##driver, poll)                                             \
  WRITE_LOOP(driver##_signaled, signaled_shape, post_##driver, poll)                                         \
  WRITE_LOOP(driver##_batch, batch_shape, post_##driver, poll)

#define RECEIVE_LOOP(driver, poll)                                                                           \
  static __attribute__((hot)) void driver##_receive(void *, uint64_t operations) {                           \
    for (uint64_t done = 0; done < operations; done++) {                                                     \
      receive_##driver();                                                                                    \
      device_completes(MLX5_CQE_RESP_SEND, posted++);                                                        \
      poll;                                                                                                  \
    }                                                                                                        \
  }

WRITE_LOOPS(classic, poll_verbs())
WRITE_LOOPS(wr, poll_verbs())
WRITE_LOOPS(minimal, poll_minimal(MLX5_CQE_REQ))
RECEIVE_LOOP(classic, poll_verbs())
RECEIVE_LOOP(minimal, poll_minimal(MLX5_CQE_RESP_SEND))

// Datagrams

static struct ibv_qp *receiver;
static struct ibv_ah *destination;
static struct {
  uint8_t header[GRH_BYTES];
  struct message message;
} landing;
static uint32_t landing_key;

static struct ibv_qp *open_datagram_queue(struct ibv_pd *domain, bool extended) {
  struct ibv_cq *completions = ibv_create_cq(domain->context, 1023, NULL, NULL, 0);
  struct ibv_qp *created = ibv_create_qp_ex(domain->context, &(struct ibv_qp_init_attr_ex){
      .send_cq = completions,
      .recv_cq = completions,
      .qp_type = IBV_QPT_UD,
      .pd = domain,
      .cap = {SEND_DEPTH, RECEIVE_DEPTH, 1, 1, sizeof(struct message)},
      .comp_mask = IBV_QP_INIT_ATTR_PD | (extended ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
      .send_ops_flags = IBV_QP_EX_WITH_SEND,
  });
  REQUIRE(created);
  for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
    REQUIRE(!ibv_modify_qp(created, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE));
  return created;
}

static void set_up_datagrams(bool extended) {
  open_queue_pair(false);
  struct ibv_pd *domain = qp->pd;
  receiver = open_datagram_queue(domain, false);
  qp = open_datagram_queue(domain, extended);
  extended_qp = ibv_qp_to_qp_ex(qp);
  cq = qp->send_cq;
  landing_key = ibv_reg_mr(domain, &landing, sizeof landing, IBV_ACCESS_LOCAL_WRITE)->lkey;
  REQUIRE(destination = ibv_create_ah(domain, &(struct ibv_ah_attr){.dlid = PORT_LID, .port_num = 1}));
}

static void set_up_classic_datagrams(void) { set_up_datagrams(false); }
static void set_up_wr_datagrams(void) { set_up_datagrams(true); }

static void deliver(void *, uint64_t count) {
  struct ibv_sge segment = {(uintptr_t)&landing, sizeof landing, landing_key};
  struct ibv_recv_wr request = {.sg_list = &segment, .num_sge = 1}, *refused;
  for (uint64_t i = 0; i < count; i++)
    REQUIRE(!ibv_post_recv(receiver, &request, &refused));
  device_execute();
  struct ibv_wc arrivals[DATAGRAM_BURST];
  REQUIRE(ibv_poll_cq(receiver->recv_cq, DATAGRAM_BURST, arrivals) == count);
  last_message = landing.message;
}

INLINED void send_classic(bool signaled) {
  struct ibv_sge segment = {(uintptr_t)&next_message, sizeof next_message};
  struct ibv_send_wr request, *refused;
  request.wr_id = 0;
  request.next = NULL;
  request.sg_list = &segment;
  request.num_sge = 1;
  request.opcode = IBV_WR_SEND;
  request.send_flags = IBV_SEND_INLINE | (signaled ? IBV_SEND_SIGNALED : 0);
  request.wr.ud.ah = destination;
  request.wr.ud.remote_qpn = receiver->qp_num;
  request.wr.ud.remote_qkey = REMOTE_KEY;
  if (ibv_post_send(qp, &request, &refused))
    abort();
}

INLINED void send_wr(bool signaled) {
  ibv_wr_start(extended_qp);
  extended_qp->wr_flags = signaled ? IBV_SEND_SIGNALED : 0;
  ibv_wr_send(extended_qp);
  ibv_wr_set_ud_addr(extended_qp, destination, receiver->qp_num, REMOTE_KEY);
  ibv_wr_set_inline_data(extended_qp, &next_message, sizeof next_message);
  if (ibv_wr_complete(extended_qp))
    abort();
}

#define DATAGRAM_LOOP(driver)                                                                                \
  static __attribute__((hot)) void driver##_datagram(void *, uint64_t operations) {                          \
    for (uint64_t burst; (burst = operations < DATAGRAM_BURST ? operations : DATAGRAM_BURST);) {             \
      for (uint64_t left = burst; left--; next_message.number++)                                             \
        send_##driver(!left);                                                                                \
      stand_in_execute_loop(deliver, NULL, burst);                                                           \
      poll_verbs();                                                                                          \
      operations -= burst;                                                                                   \
    }                                                                                                        \
  }

DATAGRAM_LOOP(classic)
DATAGRAM_LOOP(wr)

static const struct benchmark benchmarks[] = {
    {"ibv_post_send", "inline", &inline_shape, classic_inline, set_up_classic},
    {"ibv_post_send", "signaled", &signaled_shape, classic_signaled, set_up_classic},
    {"ibv_post_send", "batch", &batch_shape, classic_batch, set_up_classic},
    {"ibv_post_recv", "receive", NULL, classic_receive, set_up_classic},
    {"ibv_wr", "inline", &inline_shape, wr_inline, set_up_wr},
    {"ibv_wr", "signaled", &signaled_shape, wr_signaled, set_up_wr},
    {"ibv_wr", "batch", &batch_shape, wr_batch, set_up_wr},
    {"minimal-c", "inline", &inline_shape, minimal_inline, set_up_minimal},
    {"minimal-c", "signaled", &signaled_shape, minimal_signaled, set_up_minimal},
    {"minimal-c", "batch", &batch_shape, minimal_batch, set_up_minimal},
    {"minimal-c", "receive", NULL, minimal_receive, set_up_minimal},
    {"ibv_post_send", "datagram", NULL, classic_datagram, set_up_classic_datagrams, .delivers = true},
    {"ibv_wr", "datagram", NULL, wr_datagram, set_up_wr_datagrams, .delivers = true},
};

int main(int argc, char **argv) {
  return run_benchmarks(argc, argv, benchmarks, sizeof benchmarks / sizeof *benchmarks);
}
