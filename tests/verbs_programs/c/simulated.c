// What only the simulator is asked to do: describe itself, and survive its programs.
#include "simulated.h"

#include <fcntl.h>
#include <infiniband/mlx5dv.h>
#include <linux/netlink.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>

void still_works(struct pair *pair) {
  scramble(&pair->a, 0, 5000);
  struct ibv_sge local = span(&pair->a, 0, 5000);
  struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &local, &pair->b, 0);
  post(&pair->a, &wr);
  success(&pair->a, IBV_WC_RDMA_WRITE);
  memcpy(pair->b.model, pair->a.model, 5000);
  CHECK(intact(&pair->b));
}

static struct mlx5dv_qp rings_of(struct ibv_qp *qp) {
  struct mlx5dv_qp rings = {0};
  CHECK(!mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {qp, &rings}}, MLX5DV_OBJ_QP));
  return rings;
}

static void await_success(pid_t child) {
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void describe(void) {
  int devices;
  CHECK(ibv_get_device_list(&devices));
  struct pair pair = open_pair((struct options){0});
  struct end *a = &pair.a;
  struct ibv_device_attr device;
  struct ibv_port_attr port;
  struct ibv_gid_entry gids[16];
  CHECK(!ibv_query_device(a->context, &device) && !ibv_query_port(a->context, 1, &port));
  printf("devices=%d name=%s firmware=%s\n", devices, ibv_get_device_name(a->context->device),
         device.fw_ver);
  printf("ethernet=%d gids=%zd\n", port.link_layer == IBV_LINK_LAYER_ETHERNET,
         ibv_query_gid_table(a->context, gids, 16, 0));
  printf("blueflame=%u\n", rings_of(a->qp).bf.size);
#ifdef __x86_64__
  printf("in_order=%d\n", ibv_query_qp_data_in_order(a->qp, IBV_WR_RDMA_WRITE, 0));
#endif
  still_works(&pair);

  struct ibv_context *fresh = open_device();
  int domains = 0;
  while (domains < 600 && ibv_alloc_td(fresh, &(struct ibv_td_init_attr){0}))
    domains++;
  printf("thread_domains=%d\n", domains);
}

static void hides_the_host(void) {
  // A kernel without RDMA refuses too, but with EPROTONOSUPPORT.
  CHECK(socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA) < 0 && errno == EAFNOSUPPORT);
  CHECK(socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE) >= 0);
  CHECK(open("/dev/infiniband/uverbs01", O_RDWR) < 0 && errno == ENOENT);
  CHECK(!access("/dev/infiniband/uverbs0", R_OK | W_OK));
}

// Every register of a context, static or not, must ring the right queue pair.
static void many_queue_pairs(void) {
  struct pair pair = open_pair((struct options){0});
  for (int i = 0; i < 40; i++) {
    struct ibv_pd *pd = pair.a.pd;
    if (i % 2) {
      struct ibv_td *td = ibv_alloc_td(pair.a.context, &(struct ibv_td_init_attr){0});
      CHECK(td && (pd = ibv_alloc_parent_domain(
                       pair.a.context, &(struct ibv_parent_domain_init_attr){.pd = pd, .td = td})));
    }
    struct ibv_qp_init_attr near = qp_request(&pair.a), far = qp_request(&pair.b);
    CHECK((pair.a.qp = ibv_create_qp(pd, &near)) && (pair.b.qp = ibv_create_qp(pair.b.pd, &far)));
    connect_end(&pair.a, address_of(&pair.b));
    connect_end(&pair.b, address_of(&pair.a));
    still_works(&pair);
  }
}

static void descriptors_in_the_reserved_range(void) {
  int ends[2];
  char byte;
  CHECK(!pipe(ends) && dup2(ends[1], 1023) == 1023);
  struct pair pair = open_pair((struct options){0});
  CHECK(write(1023, "x", 1) == 1 && read(ends[0], &byte, 1) == 1 && byte == 'x');
  still_works(&pair);
}

static void resizes_and_reregisters(void) {
  struct pair pair = open_pair((struct options){0});
  struct end *a = &pair.a, *b = &pair.b;
  still_works(&pair);
  CHECK(!ibv_resize_cq(a->cq, 2000) && a->cq->cqe >= 2000);
  still_works(&pair);
  uint32_t key = b->mr->rkey;
  CHECK(!ibv_rereg_mr(b->mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_REMOTE_READ));
  CHECK(b->mr->rkey == key);
  struct ibv_sge local = span(a, 0, 8);
  struct ibv_send_wr read = request(IBV_WR_RDMA_READ, &local, b, 0),
                     write = request(IBV_WR_RDMA_WRITE, &local, b, 0);
  post(a, &read);
  success(a, IBV_WC_RDMA_READ);
  post(a, &write);
  CHECK(completion(a).status == IBV_WC_REM_ACCESS_ERR);
  await_event(b, IBV_EVENT_QP_ACCESS_ERR, b->qp);
}

static uint64_t wall_clock_ns(void) {
  struct timespec now;
  CHECK(!clock_gettime(CLOCK_REALTIME, &now));
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static void timestamps(void) {
  const uint64_t slack = 100000000;
  struct pair pair = {open_end((struct options){0}), open_end((struct options){0})};
  struct end *a = &pair.a;
  struct mlx5dv_clock_info clock;
  CHECK(!(errno = mlx5dv_get_clock_info(a->context, &clock)));
  CHECK(clock.mask == (1ull << 41) - 1 && clock.mult > 1 && clock.shift > 0);
  // Until those bits have wrapped.
  sleep(1);
  struct ibv_cq_init_attr_ex stamped = {.cqe = DEPTH,
                                        .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
                                                    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK};
  struct ibv_cq_ex *cq = ibv_create_cq_ex(a->context, &stamped);
  CHECK(cq && (a->cq = ibv_cq_ex_to_cq(cq)));
  struct ibv_qp_init_attr wanted = qp_request(a);
  CHECK(a->qp = ibv_create_qp(a->pd, &wanted));
  connect_end(a, address_of(&pair.b));
  connect_end(&pair.b, address_of(a));

  struct ibv_sge local = span(a, 0, 8);
  struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &local, &pair.b, 0);
  uint64_t before = wall_clock_ns();
  post(a, &wr);
  for (int waited = 0; ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}); waited++, usleep(1000))
    CHECK(waited < PATIENCE_MS);
  uint64_t when = ibv_wc_read_completion_wallclock_ns(cq);
  CHECK(!cq->status && before < when + slack && when < wall_clock_ns() + slack);
  CHECK((ibv_wc_read_completion_ts(cq) & clock.mask) < clock.last_cycles);
  CHECK(mlx5dv_ts_to_ns(&clock, ibv_wc_read_completion_ts(cq)) == when);
}

static void shared_context(void) {
  struct pair pair = open_pair((struct options){0});
  struct ibv_context *imported = ibv_import_device(dup(pair.b.context->cmd_fd));
  CHECK(imported);
  struct ibv_mr *mr = ibv_import_mr(ibv_import_pd(imported, pair.b.pd->handle), pair.b.mr->handle);
  CHECK(mr && mr->rkey == pair.b.mr->rkey && mr->length == MEMORY && !ibv_close_device(imported));
  still_works(&pair);

  // The same address in parent and child: the card must write to whichever registered it.
  int keys[2], done[2];
  CHECK(!pipe(keys) && !pipe(done));
  struct ibv_sge local = span(&pair.a, 6000, 100);
  pid_t child = fork();
  if (!child) {
    CHECK((mr = ibv_reg_mr(pair.b.pd, pair.b.memory, 100, ACCESS_ALL)) &&
          write(keys[1], &mr->rkey, 4) == 4);
    close(done[1]);
    CHECK(read(done[0], &(char){0}, 1) == 1 && !memcmp(pair.b.memory, pair.a.memory + 6000, 100));
    _exit(0);
  }
  close(keys[1]);
  struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &local, &pair.b, 0);
  CHECK(read(keys[0], &wr.wr.rdma.rkey, 4) == 4);
  post(&pair.a, &wr);
  success(&pair.a, IBV_WC_RDMA_WRITE);
  CHECK(write(done[1], "", 1) == 1 && intact(&pair.b));
  await_success(child);
}

static void locked_memory(void) {
  enum { LIMIT = 1 << 20, MOST = 3 * LIMIT / 4 };
  // A new process has locked nothing yet, and may give up its privileges.
  pid_t child = fork();
  if (child) {
    await_success(child);
    return;
  }
  CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){LIMIT, LIMIT}));
  // Root is exempt.
  CHECK(geteuid() || !setuid(65534));
  struct ibv_context *first = open_device(), *second = open_device();
  struct ibv_pd *pd = ibv_alloc_pd(first), *other = ibv_alloc_pd(second);
  char *memory = malloc(16 * LIMIT);
  CHECK(!ibv_reg_mr(pd, memory, 16 * LIMIT, 0) && errno == ENOMEM);
  CHECK(!ibv_create_cq(first, 1 << 16, NULL, NULL, 0) && errno == ENOMEM);
  struct ibv_mr *mr = ibv_reg_mr(pd, memory, MOST, 0);
  CHECK(mr && !ibv_reg_mr(other, memory, MOST, 0) && errno == ENOMEM);
  CHECK(!ibv_dereg_mr(mr) && ibv_reg_mr(other, memory, MOST, 0));
  CHECK(!ibv_close_device(second) && ibv_reg_mr(pd, memory, MOST, 0));
  _exit(0);
}

static void unmodelled(void) {
  struct end end = open_end((struct options){0});
#define UNSUPPORTED(call) CHECK(!(errno = 0) && !(call) && errno == EOPNOTSUPP)
  struct ibv_xrcd_init_attr xrc = {
      .comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, .fd = -1, .oflags = O_CREAT};
  UNSUPPORTED(ibv_open_xrcd(end.context, &xrc));
  UNSUPPORTED(ibv_reg_mr(end.pd, end.memory, 8, IBV_ACCESS_ON_DEMAND));
  UNSUPPORTED(mlx5dv_devx_umem_reg(end.context, end.memory, 4096, 0));
  UNSUPPORTED(mlx5dv_devx_create_event_channel(end.context, 0));
  struct ibv_qp_init_attr raw = qp_request(&end);
  raw.qp_type = IBV_QPT_RAW_PACKET;
  UNSUPPORTED(ibv_create_qp(end.pd, &raw));
  struct ibv_qp_init_attr_ex dc = {.send_cq = end.cq,
                                   .recv_cq = end.cq,
                                   .cap = {1, 0, 1, 0, 0},
                                   .qp_type = IBV_QPT_DRIVER,
                                   .comp_mask = IBV_QP_INIT_ATTR_PD,
                                   .pd = end.pd};
  struct mlx5dv_qp_init_attr initiator = {.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
                                          .dc_init_attr.dc_type = MLX5DV_DCTYPE_DCI};
  UNSUPPORTED(mlx5dv_create_qp(end.context, &dc, &initiator));
}

static void wild_addresses(void) {
  struct pair bystander = open_pair((struct options){0});
  const uint64_t wild[] = {0, 1ul << 47, 1ul << 63, -4ul};
  for (size_t i = 0; i < 2 * COUNT(wild); i++) {
    struct pair pair = open_pair((struct options){0});
    struct ibv_sge local = span(&pair.a, 0, 100);
    struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &local, &pair.b, 0);
    *(i % 2 ? &wr.wr.rdma.remote_addr : &local.addr) = wild[i / 2];
    post(&pair.a, &wr);
    CHECK(completion(&pair.a).status == (i % 2 ? IBV_WC_REM_ACCESS_ERR : IBV_WC_LOC_PROT_ERR) &&
          intact(&pair.b));
    close_pair(&pair);
  }

  struct pair pair = open_pair((struct options){0});
  void *gone = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  struct ibv_mr *mr = ibv_reg_mr(pair.a.pd, gone, 4096, ACCESS_ALL);
  CHECK(mr && !munmap(gone, 4096));
  struct ibv_sge local = {(uintptr_t)gone, 100, mr->lkey};
  struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &local, &pair.b, 0);
  post(&pair.a, &wr);
  CHECK(completion(&pair.a).status == IBV_WC_LOC_PROT_ERR && intact(&pair.b));
  still_works(&bystander);
}

static void malformed_wqe(void) {
  struct pair bystander = open_pair((struct options){0}), pair = open_pair((struct options){0});
  struct mlx5dv_qp rings = rings_of(pair.a.qp);
  mlx5dv_set_ctrl_seg(rings.sq.buf, 0, 0x7f, 0, pair.a.qp->qp_num, 0, 1, 0, 0);
  __atomic_store_n(&rings.dbrec[MLX5_SND_DBR], htobe32(1), __ATOMIC_SEQ_CST);
  __atomic_store_n((uint64_t *)rings.bf.reg, *(uint64_t *)rings.sq.buf, __ATOMIC_SEQ_CST);
  CHECK(completion(&pair.a).status == IBV_WC_LOC_QP_OP_ERR);
  still_works(&bystander);
}

// Posts an empty WRITE by BlueFlame, of which the card sees two words before the rest arrives.
static void copy_slowly(struct end *end, int half, uint64_t remote_address) {
  struct mlx5dv_qp rings = rings_of(end->qp);
  uint64_t *wqe = rings.sq.buf, *copy = (uint64_t *)((char *)rings.bf.reg + half * rings.bf.size);
  mlx5dv_set_ctrl_seg(rings.sq.buf, 0, MLX5_OPCODE_RDMA_WRITE, 0, end->qp->qp_num,
                      MLX5_WQE_CTRL_CQ_UPDATE, 2, 0, 0);
  wqe[2] = remote_address;
  __atomic_store_n(&rings.dbrec[MLX5_SND_DBR], htobe32(1), __ATOMIC_SEQ_CST);
  for (int word = 0; word < 8; word++) {
    __atomic_store_n(&copy[word], wqe[word], __ATOMIC_SEQ_CST);
    if (word == 1)
      CHECK(completion(end).status == IBV_WC_SUCCESS);
  }
}

static void interrupted_copies(void) {
  struct pair pair = open_pair((struct options){0});
  for (int round = 0; round < 4; round++) {
    copy_slowly(&pair.a, round % 2, round);
    set_state(&pair.a, IBV_QPS_RESET);
    set_state(&pair.b, IBV_QPS_RESET);
    connect_end(&pair.a, address_of(&pair.b));
    connect_end(&pair.b, address_of(&pair.a));
  }
}

// Keeps large WRITEs in flight until one fails, and calls `interrupt` once they are flowing.
static enum ibv_wc_status flood(struct end *end, struct address peer, void (*interrupt)(pid_t),
                                pid_t victim) {
  struct ibv_sge local = span(end, 0, MEMORY);
  struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &local, end, 0);
  wr.wr.rdma.remote_addr = peer.memory;
  wr.wr.rdma.rkey = peer.rkey;
  for (int posted = 0; posted < 100000; posted++) {
    enum ibv_wc_status status = posted < 16 ? IBV_WC_SUCCESS : completion(end).status;
    if (status)
      return status;
    post(end, &wr);
    if (posted == 40 && interrupt)
      interrupt(victim);
  }
  return IBV_WC_SUCCESS;
}

static void kill_now(pid_t victim) { CHECK(!kill(victim, SIGKILL)); }

static void killed_mid_transfer(void) {
  struct pair bystander = open_pair((struct options){0});
  for (int round = 0; round < 5; round++) {
    int sockets[2];
    CHECK(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
    pid_t child = fork();
    int socket = sockets[!child];
    close(sockets[!!child]);
    struct end end = open_end((struct options){.impatient = true});
    struct address mine = address_of(&end), peer;
    CHECK(write(socket, &mine, sizeof mine) == sizeof mine &&
          read(socket, &peer, sizeof peer) == sizeof peer);
    connect_end(&end, peer);
    CHECK(write(socket, "", 1) == 1 && read(socket, &(char){0}, 1) == 1);
    if (!child)
      _exit(flood(&end, peer, NULL, 0));
    enum ibv_wc_status status = flood(&end, peer, kill_now, child);
    printf("%s\n", ibv_wc_status_str(status));
    CHECK(status == IBV_WC_RETRY_EXC_ERR && waitpid(child, NULL, 0) == child);
    close_end(&end);
    still_works(&bystander);
  }
}

// The descriptors and doorbell pages that our parent, the simulator, holds.
static int held_by_simulator(void) {
  char command[128];
  snprintf(command, sizeof command, "(ls /proc/%d/fd; grep uverbs /proc/%d/maps) | wc -l",
           getppid(), getppid());
  FILE *output = popen(command, "r");
  int count;
  CHECK(output && fscanf(output, "%d", &count) == 1 && !pclose(output));
  return count;
}

static void exits_without_closing(void) {
  int before = held_by_simulator();
  pid_t child = fork();
  if (!child) {
    struct pair pair = open_pair((struct options){0});
    still_works(&pair);
    _exit(0);
  }
  await_success(child);
  for (int waited = 0; held_by_simulator() > before; waited += 100, usleep(100000))
    CHECK(waited < PATIENCE_MS);
}

int main(int argc, char **argv) {
  const struct test tests[] = {
      {"describe", describe},
      {"hides_the_host", hides_the_host},
      {"many_queue_pairs", many_queue_pairs},
      {"descriptors_in_the_reserved_range", descriptors_in_the_reserved_range},
      {"resizes_and_reregisters", resizes_and_reregisters},
      {"timestamps", timestamps},
      {"shared_context", shared_context},
      {"unmodelled", unmodelled},
      {"wild_addresses", wild_addresses},
      {"malformed_wqe", malformed_wqe},
      {"interrupted_copies", interrupted_copies},
      {"malformed_writes", malformed_writes},
      {"malformed_ioctls", malformed_ioctls},
      {"random_commands", random_commands},
      {"killed_mid_transfer", killed_mid_transfer},
      {"exits_without_closing", exits_without_closing},
      {"locked_memory", locked_memory},
      {"card_limits", card_limits},
      {"keys_come_back", keys_come_back},
      {"stale_keys", stale_keys},
      {"fresh_keys", fresh_keys},
  };
  return run_tests(tests, COUNT(tests), argc, argv);
}
