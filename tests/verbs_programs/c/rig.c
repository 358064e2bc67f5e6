#include "rig.h"

#include <poll.h>
#include <time.h>

void fail(const char *file, int line, const char *condition) {
  fprintf(stderr, "%s:%d: failed: %s (errno: %s)\n", file, line, condition, strerror(errno));
  exit(1);
}

int run_tests(const struct test *tests, size_t count, int argc, char **argv) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  int ran = 0;
  for (size_t i = 0; i < count; i++) {
    bool wanted = argc == 1;
    for (int arg = 1; arg < argc; arg++)
      wanted |= !strcmp(argv[arg], tests[i].name);
    if (wanted) {
      tests[i].run();
      ran++;
    }
  }
  CHECK(argc == 1 || ran == argc - 1);
  return 0;
}

static struct ibv_context *open_listed(int place) {
  int count;
  struct ibv_device **devices = ibv_get_device_list(&count);
  CHECK(devices && place < count);
  struct ibv_context *context = ibv_open_device(devices[place]);
  CHECK(context);
  ibv_free_device_list(devices);
  return context;
}

struct ibv_context *open_device(void) { return open_listed(0); }

struct ibv_qp_init_attr qp_request(const struct end *end) {
  return (struct ibv_qp_init_attr){
      .send_cq = end->cq,
      .recv_cq = end->cq,
      .srq = end->srq,
      .cap = {DEPTH, DEPTH, SEGMENTS, SEGMENTS, INLINE},
      .qp_type = end->options.type ? end->options.type : IBV_QPT_RC,
  };
}

struct end open_end(struct options options) {
  struct end end = {.options = options, .context = open_listed(options.device)};
  CHECK(end.pd = ibv_alloc_pd(end.context));
  CHECK(end.channel = ibv_create_comp_channel(end.context));
  CHECK(end.cq = ibv_create_cq(end.context, 4 * DEPTH, NULL, end.channel, 0));
  if (options.shared_receives)
    CHECK(end.srq =
              ibv_create_srq(end.pd, &(struct ibv_srq_init_attr){.attr = {DEPTH, SEGMENTS, 0}}));
  struct ibv_qp_init_attr wanted = qp_request(&end);
  CHECK(end.qp = ibv_create_qp(end.pd, &wanted));
  CHECK((end.memory = aligned_alloc(4096, MEMORY)) && (end.model = malloc(MEMORY)));
  scramble(&end, 0, MEMORY);
  CHECK(end.mr = ibv_reg_mr(end.pd, end.memory, MEMORY, ACCESS_ALL));
  return end;
}

// RoCE is reached by its IPv4 address, and InfiniBand by its LID.
struct address address_of(const struct end *end) {
  struct ibv_port_attr port;
  CHECK(!ibv_query_port(end->context, 1, &port));
  struct ibv_ah_attr path = {.dlid = port.lid, .port_num = 1};
  for (int i = 0; port.link_layer == IBV_LINK_LAYER_ETHERNET && i < 8; i++) {
    union ibv_gid gid;
    if (!ibv_query_gid(end->context, 1, i, &gid) && !gid.raw[0] && gid.raw[10] == 0xff) {
      path.is_global = 1;
      path.grh = (struct ibv_global_route){.dgid = gid, .sgid_index = i, .hop_limit = 64};
    }
  }
  return (struct address){path, end->qp->qp_num, end->mr->rkey, (uintptr_t)end->memory};
}

void connect_end(struct end *end, struct address peer) {
  bool impatient = end->options.impatient;
  struct ibv_qp_attr attr = {
      .port_num = 1,
      .qkey = QKEY,
      .qp_access_flags = REMOTE_ALL & ~end->options.denied,
      .ah_attr = peer.path,
      .path_mtu = IBV_MTU_1024,
      .dest_qp_num = peer.qpn,
      // Just below the wrap.
      .rq_psn = 0xfffff0,
      .sq_psn = 0xfffff0,
      .max_rd_atomic = 4,
      .max_dest_rd_atomic = 4,
      .min_rnr_timer = 12,
      .timeout = impatient ? 14 : 20,
      .retry_cnt = impatient ? 3 : 7,
      .rnr_retry = impatient ? 1 : 7,
  };
  int init = IBV_QP_PKEY_INDEX | IBV_QP_PORT, rtr = 0, rts = IBV_QP_SQ_PSN;
  if (end->qp->qp_type == IBV_QPT_UD) {
    init |= IBV_QP_QKEY;
  } else {
    init |= IBV_QP_ACCESS_FLAGS;
    rtr |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  }
  if (end->qp->qp_type == IBV_QPT_RC) {
    rtr |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    rts |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  }
  int masks[] = {init, rtr, rts};
  for (int step = 0; step < 3; step++) {
    attr.qp_state = IBV_QPS_INIT + step;
    CHECK(!(errno = ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | masks[step])));
  }
}

void close_end(struct end *end) {
  CHECK(!end->qp || !ibv_destroy_qp(end->qp));
  CHECK(!end->srq || !ibv_destroy_srq(end->srq));
  CHECK(!ibv_destroy_cq(end->cq) && !ibv_destroy_comp_channel(end->channel));
  CHECK(!ibv_dereg_mr(end->mr) && !ibv_dealloc_pd(end->pd) && !ibv_close_device(end->context));
  free(end->memory);
  free(end->model);
}

struct pair open_pair(struct options options) {
  struct pair pair = {open_end(options), open_end(options)};
  connect_end(&pair.a, address_of(&pair.b));
  connect_end(&pair.b, address_of(&pair.a));
  return pair;
}

void close_pair(struct pair *pair) {
  close_end(&pair->a);
  close_end(&pair->b);
}

void scramble(struct end *end, size_t offset, size_t len) {
  static uint64_t state = 1;
  for (size_t i = offset; i < offset + len; i++) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    end->memory[i] = end->model[i] = state >> 56;
  }
}

bool intact(const struct end *end) { return !memcmp(end->memory, end->model, MEMORY); }

struct ibv_sge span(const struct end *end, size_t offset, size_t len) {
  return (struct ibv_sge){(uintptr_t)end->memory + offset, len, end->mr->lkey};
}

struct ibv_send_wr request(enum ibv_wr_opcode opcode, struct ibv_sge *local, const struct end *peer,
                           size_t offset) {
  struct ibv_send_wr wr = {.opcode = opcode,
                           .sg_list = local,
                           .num_sge = local->length > 0,
                           .send_flags = IBV_SEND_SIGNALED};
  if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    wr.wr.atomic.remote_addr = (uintptr_t)peer->memory + offset;
    wr.wr.atomic.rkey = peer->mr->rkey;
  } else {
    wr.wr.rdma.remote_addr = (uintptr_t)peer->memory + offset;
    wr.wr.rdma.rkey = peer->mr->rkey;
  }
  return wr;
}

void post(struct end *end, struct ibv_send_wr *wr) {
  struct ibv_send_wr *bad;
  CHECK(!(errno = ibv_post_send(end->qp, wr, &bad)));
}

void post_receive(struct end *end, uint64_t id, struct ibv_sge *list, int count) {
  struct ibv_recv_wr wr = {.wr_id = id, .sg_list = list, .num_sge = count}, *bad;
  CHECK(!(errno = end->srq ? ibv_post_srq_recv(end->srq, &wr, &bad)
                           : ibv_post_recv(end->qp, &wr, &bad)));
}

struct ibv_wc completion(struct end *end) {
  struct ibv_wc wc;
  int found;
  for (time_t start = time(NULL); !(found = ibv_poll_cq(end->cq, 1, &wc)); usleep(20))
    CHECK(time(NULL) - start < PATIENCE_MS / 1000);
  CHECK(found == 1);
  return wc;
}

struct ibv_wc success(struct end *end, enum ibv_wc_opcode opcode) {
  struct ibv_wc wc = completion(end);
  if (wc.status)
    fprintf(stderr, "unexpected status: %s\n", ibv_wc_status_str(wc.status));
  CHECK(wc.status == IBV_WC_SUCCESS && wc.opcode == opcode);
  return wc;
}

bool has_completion(struct end *end) { return ibv_poll_cq(end->cq, 1, &(struct ibv_wc){0}) != 0; }

bool readable(int fd, int timeout_ms) {
  return poll(&(struct pollfd){fd, POLLIN, 0}, 1, timeout_ms) == 1;
}

void await_event(struct end *end, enum ibv_event_type type, const void *object) {
  struct ibv_async_event event;
  do {
    CHECK(readable(end->context->async_fd, PATIENCE_MS) &&
          !ibv_get_async_event(end->context, &event));
    ibv_ack_async_event(&event);
  } while (event.event_type != type);
  CHECK((const void *)event.element.qp == object);
}

enum ibv_qp_state state_of(struct end *end) {
  struct ibv_qp_attr attr;
  CHECK(!ibv_query_qp(end->qp, &attr, IBV_QP_STATE, &(struct ibv_qp_init_attr){0}));
  return attr.qp_state;
}

void set_state(struct end *end, enum ibv_qp_state state) {
  CHECK(!(errno = ibv_modify_qp(end->qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE)));
}
