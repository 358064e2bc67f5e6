// Where a simulator could be kinder than a card, and must not be.
#include "simulated.h"

#include <sys/mman.h>

static char *map(void *address, size_t len, int flags) {
  char *memory = mmap(address, len, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
  CHECK(memory != MAP_FAILED);
  return memory;
}

void card_limits(void) {
  struct pair pair = open_pair((struct options){0});
  struct ibv_port_attr port;
  CHECK(!ibv_query_port(pair.a.context, 1, &port) && port.max_msg_sz == 1 << 30);

  set_state(&pair.b, IBV_QPS_SQD);
  struct ibv_qp_attr attr = {.retry_cnt = 20};
  CHECK(ibv_modify_qp(pair.b.qp, &attr, IBV_QP_RETRY_CNT) == EINVAL);
  attr.retry_cnt = 7;
  CHECK(!ibv_modify_qp(pair.b.qp, &attr, IBV_QP_RETRY_CNT));

  size_t len = port.max_msg_sz + 1;
  struct ibv_mr *mr = ibv_reg_mr(pair.a.pd, map(NULL, len, 0), len, 0);
  CHECK(mr);
  struct ibv_sge local = {(uintptr_t)mr->addr, len, mr->lkey};
  struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &local, &pair.b, 0);
  post(&pair.a, &wr);
  post(&pair.a, &wr);
  CHECK(completion(&pair.a).status == IBV_WC_LOC_LEN_ERR);
  struct ibv_wc flushed = completion(&pair.a);
  CHECK(flushed.status == IBV_WC_WR_FLUSH_ERR && flushed.vendor_err == 0xf9);
}

void keys_come_back(void) {
  struct end end = open_end((struct options){0});
  uint32_t key = end.mr->rkey;
  CHECK(!ibv_dereg_mr(end.mr) && (end.mr = ibv_reg_mr(end.pd, end.model, 8, ACCESS_ALL)));
  CHECK(end.mr->rkey == key);
}

// How a WRITE of 8 bytes to `target` ends, and that it changes the memory only if it succeeds.
static enum ibv_wc_status write_to(struct pair *pair, char *target, const struct ibv_mr *mr) {
  struct ibv_sge local = span(&pair->a, 0, 8);
  struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &local, &pair->b, 0);
  wr.wr.rdma.remote_addr = (uintptr_t)target;
  wr.wr.rdma.rkey = mr->rkey;
  post(&pair->a, &wr);
  enum ibv_wc_status status = completion(&pair->a).status;
  CHECK(!memcmp(target, pair->a.memory, 8) == (status == IBV_WC_SUCCESS));
  return status;
}

// Replaces the first of three pages, in one of the ways that allocators do.
static void replace(char *memory, size_t page, int way) {
  if (way == 0)
    CHECK(!munmap(memory, page));
  // It cannot grow where it is, so it moves.
  if (way == 1)
    CHECK(mremap(memory, page, 2 * page, MREMAP_MAYMOVE) != MAP_FAILED);
  CHECK(map(memory, page, way == 2 ? MAP_FIXED : MAP_FIXED_NOREPLACE) == memory);
}

void stale_keys(void) {
  size_t page = getpagesize();
  for (int way = 0; way < 3; way++) {
    struct pair pair = open_pair((struct options){0});
    char *memory = map(NULL, 3 * page, 0);
    struct ibv_mr *mr = ibv_reg_mr(pair.b.pd, memory, 3 * page, ACCESS_ALL);
    CHECK(mr);
    replace(memory, page, way);
    CHECK(write_to(&pair, memory, mr) == IBV_WC_REM_ACCESS_ERR);
  }
}

// None of this is a mistake: a cache of registrations holds stale keys, and never uses them.
void fresh_keys(void) {
  size_t page = getpagesize();
  struct pair pair = open_pair((struct options){0});
  for (int way = 0; way < 3; way++) {
    char *memory = map(NULL, 3 * page, 0);
    struct ibv_mr *old = ibv_reg_mr(pair.b.pd, memory, 3 * page, ACCESS_ALL);
    replace(memory, page, way);
    struct ibv_mr *fresh = ibv_reg_mr(pair.b.pd, memory, page, ACCESS_ALL);
    CHECK(old && fresh && !write_to(&pair, memory, fresh));
    // The other pages of the old one are still there, also once their mapping has shrunk and grown.
    CHECK(mremap(memory + page, 2 * page, page, 0) == memory + page);
    CHECK(mremap(memory + page, page, 2 * page, MREMAP_MAYMOVE) == memory + page);
    CHECK(!write_to(&pair, memory + page, old));
  }
}
