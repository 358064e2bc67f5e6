// Work that succeeds. After each step, all of both ends' memory must match its model.
#include "portable.h"

// Around the limits of scatter-to-CQE, inlining, a cache line, the MTU and a page.
static const uint32_t SIZES[] = {0,  1,  7,   8,    31,   32,   33,   60,   63,
                                 64, 65, 255, 1023, 1024, 1025, 4096, 4097, 65539};

static const struct operation {
  const char *name;
  enum ibv_wr_opcode opcode;
  enum ibv_wc_opcode completes;
  bool receives, immediate;
} OPERATIONS[] = {
    {"SEND", IBV_WR_SEND, IBV_WC_SEND, true, false},
    {"SEND with immediate", IBV_WR_SEND_WITH_IMM, IBV_WC_SEND, true, true},
    {"WRITE with immediate", IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WC_RDMA_WRITE, true, true},
    {"WRITE", IBV_WR_RDMA_WRITE, IBV_WC_RDMA_WRITE, false, false},
    {"READ", IBV_WR_RDMA_READ, IBV_WC_RDMA_READ, false, false},
};

static void transfer(struct pair *pair, const struct operation *operation, uint32_t len,
                     bool inlined) {
  struct end *a = &pair->a, *b = &pair->b;
  size_t here = 4093 + len % 5, there = 8189 + len % 7;
  scramble(a, here, len);
  scramble(b, there, len);
  bool sends = operation->completes == IBV_WC_SEND,
       reads = operation->completes == IBV_WC_RDMA_READ;
  // A WRITE's immediate takes a receive and must leave its buffer alone.
  struct ibv_sge local = span(a, here, len), buffer = span(b, sends ? there : 0, len + 9);
  if (operation->receives)
    post_receive(b, len + 1, &buffer, 1);
  struct ibv_send_wr wr = request(operation->opcode, &local, b, there);
  wr.wr_id = len + 2;
  wr.imm_data = 0x01020304 + len;
  wr.send_flags |= inlined ? IBV_SEND_INLINE : 0;
  post(a, &wr);
  memcpy(reads ? a->model + here : b->model + there, reads ? b->model + there : a->model + here,
         len);
  if (inlined)
    scramble(a, here, len);

  struct ibv_wc wc = success(a, operation->completes);
  CHECK(wc.wr_id == len + 2 && wc.qp_num == a->qp->qp_num && (!reads || wc.byte_len == len));
  if (operation->receives) {
    wc = success(b, sends ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM);
    CHECK(wc.wr_id == len + 1 && wc.qp_num == b->qp->qp_num && wc.byte_len == len);
    CHECK(!!(wc.wc_flags & IBV_WC_WITH_IMM) == operation->immediate);
    CHECK(!operation->immediate || wc.imm_data == wr.imm_data);
  }
  CHECK(intact(a) && intact(b) && !has_completion(a) && !has_completion(b));
}

static void every_size(const char *transport, enum ibv_qp_type type, size_t operations) {
  struct pair pair = open_pair((struct options){.type = type});
  for (const struct operation *operation = OPERATIONS; operation < OPERATIONS + operations;
       operation++) {
    size_t bytes = 0;
    for (size_t i = 0; i < COUNT(SIZES); i++) {
      bool may_inline = SIZES[i] <= INLINE && operation->opcode != IBV_WR_RDMA_READ;
      for (int inlined = 0; inlined <= may_inline; inlined++, bytes += SIZES[i])
        transfer(&pair, operation, SIZES[i], inlined);
    }
    printf("%s %s: %zu bytes intact\n", transport, operation->name, bytes);
  }
  close_pair(&pair);
}

void reliable(void) { every_size("RC", IBV_QPT_RC, COUNT(OPERATIONS)); }

// Only operations with a receive, since nothing else says that unacknowledged data has arrived.
void unreliable(void) { every_size("UC", IBV_QPT_UC, 3); }

void datagrams(void) {
  struct pair pair = open_pair((struct options){.type = IBV_QPT_UD});
  struct end *a = &pair.a, *b = &pair.b;
  struct address peer = address_of(b);
  struct ibv_ah *ah = ibv_create_ah(a->pd, &peer.path);
  CHECK(ah);
  size_t bytes = 0;
  for (const uint32_t *len = SIZES; *len <= 1024; bytes += *len++) {
    struct ibv_sge buffer = span(b, 0, GRH + *len);
    post_receive(b, *len, &buffer, 1);
    // The first has the wrong key, and must vanish without taking the receive.
    for (int right = 0; right <= 1; right++) {
      struct ibv_sge local = span(a, 2048 * right + *len, *len);
      struct ibv_send_wr wr = request(IBV_WR_SEND_WITH_IMM, &local, b, 0);
      wr.wr.ud.ah = ah;
      wr.wr.ud.remote_qpn = peer.qpn;
      wr.wr.ud.remote_qkey = QKEY + !right;
      wr.imm_data = right;
      post(a, &wr);
      success(a, IBV_WC_SEND);
    }
    struct ibv_wc wc = success(b, IBV_WC_RECV);
    CHECK(wc.imm_data == 1 && wc.byte_len == GRH + *len && wc.src_qp == a->qp->qp_num);
    CHECK(!!(wc.wc_flags & IBV_WC_GRH) == peer.path.is_global);
    struct ibv_ah_attr back;
    CHECK(!ibv_init_ah_from_wc(b->context, 1, &wc, (struct ibv_grh *)b->memory, &back));
    CHECK(back.is_global ? !memcmp(&back.grh.dgid, &peer.path.grh.dgid, 16)
                         : back.dlid == peer.path.dlid);
    memcpy(b->model, b->memory, GRH);
    memcpy(b->model + GRH, a->model + 2048 + *len, *len);
    CHECK(intact(a) && intact(b));
  }
  printf("UD SEND: %zu bytes intact, and none with a wrong key\n", bytes);
  CHECK(!ibv_destroy_ah(ah));
  close_pair(&pair);
}

// Copies between a list's part of the model and `flat`.
static void flatten(struct end *end, const struct ibv_sge *list, uint8_t *flat, bool gather) {
  for (int i = 0; i < SEGMENTS; flat += list[i++].length) {
    uint8_t *part = end->model + (list[i].addr - (uintptr_t)end->memory);
    memcpy(gather ? flat : part, gather ? part : flat, list[i].length);
  }
}

void gather_and_scatter(void) {
  struct pair pair = open_pair((struct options){0});
  struct end *a = &pair.a, *b = &pair.b;
  for (uint32_t unit = 1; unit <= 729; unit *= 3) {
    struct ibv_sge from[] = {span(a, 30001, unit), span(a, 3, 4 * unit), span(a, 20000, 2 * unit),
                             span(a, 9999, 3 * unit)};
    struct ibv_sge to[] = {span(b, 7, 3 * unit), span(b, 40000, unit), span(b, 10001, 5 * unit),
                           span(b, 20002, unit)};
    uint8_t message[7290];
    flatten(a, from, message, true);
    post_receive(b, 0, to, SEGMENTS);
    struct ibv_send_wr wr = request(IBV_WR_SEND, from, b, 50001);
    wr.num_sge = SEGMENTS;
    post(a, &wr);
    success(a, IBV_WC_SEND);
    CHECK(success(b, IBV_WC_RECV).byte_len == 10 * unit);
    flatten(b, to, message, false);

    wr.opcode = IBV_WR_RDMA_WRITE;
    post(a, &wr);
    success(a, IBV_WC_RDMA_WRITE);
    memcpy(b->model + 50001, message, 10 * unit);
    CHECK(intact(a) && intact(b));

    scramble(b, 50001, 10 * unit);
    wr.opcode = IBV_WR_RDMA_READ;
    post(a, &wr);
    success(a, IBV_WC_RDMA_READ);
    flatten(a, from, b->model + 50001, false);
    CHECK(intact(a) && intact(b));
  }
  puts("gather and scatter: intact");
  close_pair(&pair);
}

static void atomic(struct pair *pair, enum ibv_wr_opcode opcode, uint64_t operand, uint64_t swap) {
  struct end *a = &pair->a, *b = &pair->b;
  bool adds = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
  struct ibv_sge local = span(a, 16, 8);
  struct ibv_send_wr wr = request(opcode, &local, b, 64);
  wr.wr.atomic.compare_add = operand;
  wr.wr.atomic.swap = swap;
  post(a, &wr);
  success(a, adds ? IBV_WC_FETCH_ADD : IBV_WC_COMP_SWAP);
  unsigned long fetched, left;
  memcpy(&fetched, memcpy(a->model + 16, a->memory + 16, 8), 8);
  memcpy(&left, memcpy(b->model + 64, b->memory + 64, 8), 8);
  CHECK(intact(a) && intact(b));
  printf("%s %016lx: fetched %016lx, left %016lx\n", adds ? "add" : "compare",
         (unsigned long)operand, fetched, left);
}

void atomics(void) {
  struct pair pair = open_pair((struct options){0});
  *(uint64_t *)(pair.b.memory + 64) = 0x01020304050607ff;
  atomic(&pair, IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 0);
  atomic(&pair, IBV_WR_ATOMIC_CMP_AND_SWP, 0x0008060504030201, 5);
  atomic(&pair, IBV_WR_ATOMIC_CMP_AND_SWP, 0x0102030405060800, 0xfffffffffffffffe);
  atomic(&pair, IBV_WR_ATOMIC_FETCH_AND_ADD, 3, 0);
  close_pair(&pair);
}

void fence(void) {
  struct pair pair = open_pair((struct options){0});
  struct end *a = &pair.a, *b = &pair.b;
  for (int round = 0; round < 8; round++) {
    scramble(b, 0, 8192);
    struct ibv_sge local = span(a, 0, 8192);
    struct ibv_send_wr read = request(IBV_WR_RDMA_READ, &local, b, 0),
                       write = request(IBV_WR_RDMA_WRITE, &local, b, 8192);
    read.next = &write;
    write.send_flags |= IBV_SEND_FENCE;
    post(a, &read);
    success(a, IBV_WC_RDMA_READ);
    success(a, IBV_WC_RDMA_WRITE);
    memcpy(b->model + 8192, memcpy(a->model, b->model, 8192), 8192);
    CHECK(intact(a) && intact(b));
  }
  puts("a fenced WRITE carries what the READ before it fetched");
  close_pair(&pair);
}

// Chains with one signal each, several times round every ring.
static void stream(struct pair *pair, const char *name) {
  enum { CHAIN = 29, SLOT = 100, ROUNDS = 40 };
  struct end *a = &pair->a, *b = &pair->b;
  for (int round = 0; round < ROUNDS; round++) {
    struct ibv_sge local[CHAIN];
    struct ibv_send_wr wr[CHAIN];
    scramble(a, 0, CHAIN * SLOT);
    for (int i = 0; i < CHAIN; i++) {
      struct ibv_sge buffer = span(b, i * SLOT, SLOT);
      post_receive(b, i, &buffer, 1);
      local[i] = span(a, i * SLOT, 1 + (round + 7 * i) % SLOT);
      wr[i] = (struct ibv_send_wr){.wr_id = i,
                                   .next = &wr[i + 1],
                                   .sg_list = &local[i],
                                   .num_sge = 1,
                                   .opcode = IBV_WR_SEND};
      wr[i].send_flags = local[i].length <= INLINE && i % 2 ? IBV_SEND_INLINE : 0;
      memcpy(b->model + i * SLOT, a->model + i * SLOT, local[i].length);
    }
    wr[CHAIN - 1].next = NULL;
    wr[CHAIN - 1].send_flags |= IBV_SEND_SIGNALED;
    post(a, wr);
    CHECK(success(a, IBV_WC_SEND).wr_id == CHAIN - 1);
    for (unsigned i = 0; i < CHAIN; i++) {
      struct ibv_wc wc = success(b, IBV_WC_RECV);
      CHECK(wc.wr_id == i && wc.byte_len == local[i].length);
    }
    CHECK(intact(a) && intact(b));
  }
  printf("%s: %d messages intact and in order\n", name, CHAIN * ROUNDS);
}

void streams(void) {
  struct pair pair = open_pair((struct options){0});
  stream(&pair, "receive queue");
  close_pair(&pair);
}

static void send_one(struct pair *pair, int flags) {
  struct ibv_sge local = span(&pair->a, 0, 8);
  struct ibv_send_wr wr = request(IBV_WR_SEND, &local, &pair->b, 0);
  wr.send_flags |= flags;
  post(&pair->a, &wr);
  success(&pair->a, IBV_WC_SEND);
  success(&pair->b, IBV_WC_RECV);
}

static void post_receives(struct end *end, int count) {
  struct ibv_sge buffer = span(end, 0, 8);
  while (count--)
    post_receive(end, 0, &buffer, 1);
}

void shared_receives(void) {
  struct pair pair = open_pair((struct options){.shared_receives = true});
  struct end *b = &pair.b;
  stream(&pair, "shared receive queue");
  post_receives(b, 8);
  struct ibv_srq_attr attr = {.srq_limit = 4};
  CHECK(!ibv_modify_srq(b->srq, &attr, IBV_SRQ_LIMIT));
  for (int i = 0; i < 3; i++)
    send_one(&pair, 0);
  CHECK(!ibv_query_srq(b->srq, &attr));
  printf("5 receives left: limit %u, event %d\n", attr.srq_limit,
         readable(b->context->async_fd, 0));
  for (int i = 0; i < 2; i++)
    send_one(&pair, 0);
  await_event(b, IBV_EVENT_SRQ_LIMIT_REACHED, b->srq);
  CHECK(!ibv_query_srq(b->srq, &attr));
  printf("3 receives left: limit %u, after its event\n", attr.srq_limit);
  close_pair(&pair);
}

static int notified(struct end *end, int timeout_ms) {
  int count = 0;
  for (; readable(end->channel->fd, count ? 0 : timeout_ms); count++) {
    struct ibv_cq *cq;
    void *cookie;
    CHECK(!ibv_get_cq_event(end->channel, &cq, &cookie) && cq == end->cq);
    ibv_ack_cq_events(cq, 1);
  }
  return count;
}

void notifications(void) {
  struct pair pair = open_pair((struct options){0});
  struct end *b = &pair.b;
  post_receives(b, 8);
  send_one(&pair, IBV_SEND_SOLICITED);
  printf("not armed: %d events\n", notified(b, 50));
  CHECK(!ibv_req_notify_cq(b->cq, 0));
  send_one(&pair, 0);
  send_one(&pair, 0);
  printf("armed once, two messages: %d events\n", notified(b, PATIENCE_MS));
  CHECK(!ibv_req_notify_cq(b->cq, 1));
  send_one(&pair, 0);
  printf("armed for solicited, plain message: %d events\n", notified(b, 50));
  send_one(&pair, IBV_SEND_SOLICITED);
  printf("armed for solicited, solicited message: %d events\n", notified(b, PATIENCE_MS));
  CHECK(!ibv_req_notify_cq(b->cq, 0));
  struct ibv_sge local = span(b, 0, 8);
  struct ibv_send_wr write = request(IBV_WR_RDMA_WRITE, &local, &pair.a, 0);
  post(b, &write);
  CHECK(notified(b, PATIENCE_MS) == 1 && !ibv_req_notify_cq(b->cq, 0));
  printf("armed again before polling: %d events\n", notified(b, 50));
  success(b, IBV_WC_RDMA_WRITE);
  // Destroying the queue must not wait for an event that was never read.
  CHECK(!ibv_req_notify_cq(b->cq, 0));
  send_one(&pair, 0);
  CHECK(readable(b->channel->fd, PATIENCE_MS));
  close_pair(&pair);
  puts("destroyed with an unread event");
}
