// Work and commands that fail. No failure may change a byte that it had no right to.
#include "portable.h"

static const char *const STATES[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};

static const char *status(struct end *end) { return ibv_wc_status_str(completion(end).status); }

// Posts unsignaled, since an error completes regardless, and with a sound WRITE behind to be
// flushed.
static void provoke(const char *name, struct pair *pair, struct ibv_send_wr wr) {
  struct end *a = &pair->a, *b = &pair->b;
  // The follower may reach the peer before the failure is known, so it writes what is there.
  memcpy(a->model + 512, memcpy(a->memory + 512, b->memory + 512, 8), 8);
  struct ibv_sge local = span(a, 512, 8);
  struct ibv_send_wr follower = request(IBV_WR_RDMA_WRITE, &local, b, 512);
  wr.wr_id = 1;
  wr.send_flags = 0;
  wr.next = &follower;
  struct ibv_send_wr *bad;
  int error = ibv_post_send(a->qp, &wr, &bad);
  if (error) {
    printf("%s: not posted: %s\n", name, strerror(error));
    return;
  }
  struct ibv_wc wc = completion(a);
  CHECK(wc.wr_id == 1 && wc.qp_num == a->qp->qp_num);
  const char *next = status(a);
  printf("%s: %s; then %s; %s\n", name, ibv_wc_status_str(wc.status), next, STATES[state_of(a)]);
  CHECK(intact(a) && intact(b));
}

enum flaw {
  WRONG_KEY,
  PAST_THE_END,
  BEFORE_THE_START,
  OTHER_DOMAIN,
  DEREGISTERED,
  NO_RIGHT,
  FLAWS
};
static const char *const FLAW_NAMES[] = {"wrong key",    "past the end", "before the start",
                                         "other domain", "deregistered", "no right"};

// Eight bytes of an end's memory, named in a way that has one flaw.
struct flawed {
  struct ibv_pd *pd;
  struct ibv_mr *mr;
  uint64_t address;
  uint32_t lkey, rkey;
};

static struct flawed flawed(struct end *end, enum flaw flaw, int right) {
  struct flawed it = {.pd = ibv_alloc_pd(end->context), .address = (uintptr_t)end->memory + 4096};
  int access = flaw != NO_RIGHT                  ? ACCESS_ALL
               : right == IBV_ACCESS_LOCAL_WRITE ? 0
                                                 : ACCESS_ALL & ~right;
  CHECK(it.pd && (it.mr = ibv_reg_mr(flaw == OTHER_DOMAIN ? it.pd : end->pd, end->memory + 4096,
                                     100, access)));
  it.lkey = it.mr->lkey ^ (flaw == WRONG_KEY);
  it.rkey = it.mr->rkey ^ (flaw == WRONG_KEY);
  it.address += flaw == PAST_THE_END ? 96 : flaw == BEFORE_THE_START ? -8 : 0;
  if (flaw == DEREGISTERED) {
    CHECK(!ibv_dereg_mr(it.mr));
    it.mr = NULL;
  }
  return it;
}

static void discard(struct flawed it) {
  CHECK((!it.mr || !ibv_dereg_mr(it.mr)) && !ibv_dealloc_pd(it.pd));
}

static const struct access {
  const char *name;
  enum ibv_wr_opcode opcode;
  int right;
} ACCESSES[] = {
    {"WRITE", IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE},
    {"READ", IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_READ},
    {"add", IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_ACCESS_REMOTE_ATOMIC},
};

void local_protection(void) {
  for (const struct access *access = ACCESSES; access < ACCESSES + COUNT(ACCESSES); access++) {
    // Reading local memory takes no right.
    for (enum flaw flaw = 0; flaw < (access->opcode == IBV_WR_RDMA_WRITE ? NO_RIGHT : FLAWS);
         flaw++) {
      struct pair pair = open_pair((struct options){0});
      struct flawed it = flawed(&pair.a, flaw, IBV_ACCESS_LOCAL_WRITE);
      struct ibv_sge local = {it.address, 8, it.lkey};
      char name[64];
      snprintf(name, sizeof name, "%s, local %s", access->name, FLAW_NAMES[flaw]);
      provoke(name, &pair, request(access->opcode, &local, &pair.b, 0));
      discard(it);
      close_pair(&pair);
    }
  }
}

void remote_protection(void) {
  char name[64];
  for (const struct access *access = ACCESSES; access < ACCESSES + COUNT(ACCESSES); access++) {
    for (enum flaw flaw = 0; flaw < FLAWS; flaw++) {
      struct pair pair = open_pair((struct options){0});
      struct flawed it = flawed(&pair.b, flaw, access->right);
      struct ibv_sge local = span(&pair.a, 0, 8);
      struct ibv_send_wr wr =
          request(access->opcode, &local, &pair.b, it.address - (uintptr_t)pair.b.memory);
      if (access->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        wr.wr.atomic.rkey = it.rkey;
        wr.wr.atomic.compare_add = 1;
      } else {
        wr.wr.rdma.rkey = it.rkey;
      }
      snprintf(name, sizeof name, "%s, remote %s", access->name, FLAW_NAMES[flaw]);
      provoke(name, &pair, wr);
      discard(it);
      close_pair(&pair);
    }
    struct pair pair = open_pair((struct options){.denied = access->right});
    struct ibv_sge local = span(&pair.a, 0, 8);
    snprintf(name, sizeof name, "%s, denied by the queue pair", access->name);
    provoke(name, &pair, request(access->opcode, &local, &pair.b, 0));
    close_pair(&pair);
  }
  struct pair pair = open_pair((struct options){0});
  struct ibv_sge local = span(&pair.a, 0, 8);
  provoke("add, misaligned", &pair, request(IBV_WR_ATOMIC_FETCH_AND_ADD, &local, &pair.b, 4));
  close_pair(&pair);
}

void bad_receives(void) {
  for (int too_short = 0; too_short <= 1; too_short++) {
    struct pair pair = open_pair((struct options){0});
    struct ibv_sge local = span(&pair.a, 0, 200), buffer = span(&pair.b, 0, 200 - too_short);
    // What fits may be placed before the rest turns out not to.
    memcpy(pair.b.model, memcpy(pair.b.memory, pair.a.memory, 199), 199);
    buffer.lkey ^= !too_short;
    post_receive(&pair.b, 0, &buffer, 1);
    provoke(too_short ? "SEND, receive too short" : "SEND, receive with a wrong key", &pair,
            request(IBV_WR_SEND, &local, &pair.b, 0));
    printf("  the receiver: %s\n", status(&pair.b));
    close_pair(&pair);
  }
}

void absent_peers(void) {
  const char *names[] = {"SEND, no receive", "SEND, peer failed", "SEND, peer destroyed"};
  for (int how = 0; how < 3; how++) {
    struct pair pair = open_pair((struct options){.impatient = true});
    if (how == 1)
      set_state(&pair.b, IBV_QPS_ERR);
    if (how == 2) {
      CHECK(!ibv_destroy_qp(pair.b.qp));
      pair.b.qp = NULL;
    }
    struct ibv_sge local = span(&pair.a, 0, 8);
    provoke(names[how], &pair, request(IBV_WR_SEND, &local, &pair.b, 0));
    close_pair(&pair);
  }

  struct pair pair = open_pair((struct options){0});
  struct ibv_sge local = span(&pair.a, 0, 300), buffer = span(&pair.b, 0, 300);
  struct ibv_send_wr wr = request(IBV_WR_SEND, &local, &pair.b, 0);
  post(&pair.a, &wr);
  usleep(50000);
  CHECK(!has_completion(&pair.a));
  post_receive(&pair.b, 0, &buffer, 1);
  printf("SEND, late receive: %s\n", status(&pair.a));
  success(&pair.b, IBV_WC_RECV);
  memcpy(pair.b.model, pair.a.model, 300);
  CHECK(intact(&pair.b));
  close_pair(&pair);
}

void flushes(void) {
  struct pair pair = open_pair((struct options){0});
  struct end *a = &pair.a, *b = &pair.b;
  struct ibv_sge buffer = span(b, 0, 8), local = span(a, 0, 8);
  for (int id = 0; id < 3; id++)
    post_receive(b, id, &buffer, 1);
  set_state(b, IBV_QPS_ERR);
  for (int i = 0; i < 3; i++) {
    struct ibv_wc wc = completion(b);
    printf("receive %d: %s\n", (int)wc.wr_id, ibv_wc_status_str(wc.status));
  }
  CHECK(intact(b));

  set_state(a, IBV_QPS_RESET);
  set_state(b, IBV_QPS_RESET);
  connect_end(a, address_of(b));
  connect_end(b, address_of(a));
  struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &local, b, 0);
  post(a, &wr);
  printf("after a reset: %s\n", status(a));
  memcpy(b->model, a->model, 8);
  CHECK(intact(b));
  close_pair(&pair);
}

static void refused(const char *name, int error) { printf("%s: %s\n", name, strerror(error)); }

static void not_made(const char *name, const void *object) { refused(name, object ? 0 : errno); }

void refusals(void) {
  struct end end = open_end((struct options){0});
  struct ibv_device_attr device;
  CHECK(!ibv_query_device(end.context, &device));
  refused("port 2", ibv_query_port(end.context, 2, &(struct ibv_port_attr){0}));
  not_made("remote write without local write",
           ibv_reg_mr(end.pd, end.memory, 8, IBV_ACCESS_REMOTE_WRITE));
  not_made("registering unmapped memory", ibv_reg_mr(end.pd, (void *)4096, 8, ACCESS_ALL));
  not_made("registering constants for writing",
           ibv_reg_mr(end.pd, (void *)"constant", 8, ACCESS_ALL));
  not_made("too large a completion queue",
           ibv_create_cq(end.context, device.max_cqe + 1, NULL, NULL, 0));
  not_made("no such completion vector",
           ibv_create_cq(end.context, 1, NULL, NULL, end.context->num_comp_vectors));
  struct ibv_qp_init_attr wanted = qp_request(&end);
  wanted.cap.max_recv_wr = device.max_qp_wr + 1;
  not_made("too deep a receive queue", ibv_create_qp(end.pd, &wanted));
  refused("freeing a domain in use", ibv_dealloc_pd(end.pd));
  refused("destroying a completion queue in use", ibv_destroy_cq(end.cq));

  const int to_init = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RTS, .port_num = 1};
  refused("RESET to RTS", ibv_modify_qp(end.qp, &attr, IBV_QP_STATE));
  attr.qp_state = IBV_QPS_INIT;
  refused("INIT without a port", ibv_modify_qp(end.qp, &attr, to_init & ~IBV_QP_PORT));
  refused("INIT with a datagram key", ibv_modify_qp(end.qp, &attr, to_init | IBV_QP_QKEY));
  attr.port_num = 2;
  refused("INIT on port 2", ibv_modify_qp(end.qp, &attr, to_init));
  printf("after those: %s\n", STATES[state_of(&end)]);

  connect_end(&end, address_of(&end));
  CHECK(!ibv_query_qp(end.qp, &attr, ~0 & 0x1fffff, &wanted) && attr.dest_qp_num == end.qp->qp_num);
  printf("connected: %s, MTU %d, timeout %d, retries %d and %d, RNR timer %d, depths %d and %d, "
         "rights %d\n",
         STATES[attr.qp_state], 128 << attr.path_mtu, attr.timeout, attr.retry_cnt, attr.rnr_retry,
         attr.min_rnr_timer, attr.max_rd_atomic, attr.max_dest_rd_atomic,
         attr.qp_access_flags & REMOTE_ALL);
  close_end(&end);
}
