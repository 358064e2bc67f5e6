// Commands that libibverbs would never send, built from the kernel's own headers.
#include "simulated.h"

#include <fcntl.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#define UNMAPPED 4096

static int error_of(long result) { return result < 0 ? errno : 0; }

// A command whose body is a response's address and one more word.
static int command(int fd, uint32_t number, int in_words, int out_words, uint64_t response,
                   uint64_t word) {
  struct {
    struct ib_uverbs_cmd_hdr header;
    uint64_t response, word;
  } bytes = {{number, in_words, out_words}, response, word};
  return error_of(write(fd, &bytes, sizeof bytes));
}

void malformed_writes(void) {
  struct pair pair = open_pair((struct options){0});
  int fd = pair.a.context->cmd_fd, bare = open("/dev/infiniband/uverbs0", O_RDWR);
  struct ib_uverbs_query_port_resp port = {0};
  uint64_t out = (uintptr_t)&port;
  enum { QUERY = IB_USER_VERBS_CMD_QUERY_PORT, IN = 6, OUT = sizeof port / 4 };
  CHECK(command(fd, QUERY, IN, OUT, out, 1) == 0 && port.state == IBV_PORT_ACTIVE);
  CHECK(command(bare, QUERY, IN, OUT, out, 1) == EINVAL);
  CHECK(command(fd, QUERY, IN + 1, OUT, out, 1) == EINVAL);
  CHECK(command(fd, QUERY, IN, OUT - 1, out, 1) == ENOSPC);
  CHECK(command(fd, QUERY, IN, OUT, UNMAPPED, 1) == EFAULT);
  CHECK(command(fd, QUERY, IN, OUT, (uintptr_t)"a constant, which is long enough for the response",
                1) == EFAULT);
  CHECK(command(fd, QUERY | 0x100, IN, OUT, out, 1) == EINVAL);
  CHECK(command(fd, QUERY | IB_USER_VERBS_CMD_FLAG_EXTENDED, IN, OUT, out, 1) == EOPNOTSUPP);
  CHECK(command(fd, 0xfe, IN, OUT, out, 1) == EOPNOTSUPP);
  CHECK(command(fd, IB_USER_VERBS_CMD_REG_MR, IN, OUT, out, 1) == ENOSPC);
  CHECK(command(fd, IB_USER_VERBS_CMD_GET_CONTEXT, IN, OUT, out, 16) == EINVAL);
  CHECK(command(fd, IB_USER_VERBS_CMD_DESTROY_QP, IN, OUT, out, 9999) == ENOENT);
  CHECK(command(fd, IB_USER_VERBS_CMD_DESTROY_QP, IN, OUT, out, pair.a.pd->handle) == EINVAL);
  // A command whose response cannot be delivered must have no effect.
  CHECK(command(fd, IB_USER_VERBS_CMD_DESTROY_QP, IN, OUT, UNMAPPED, pair.a.qp->handle) == EFAULT);
  CHECK(error_of(write(fd, &port, 7)) == EINVAL);
  void *volatile nowhere = (void *)UNMAPPED;
  CHECK(error_of(write(fd, nowhere, 24)) == EFAULT);

  long page = getpagesize();
  CHECK(mmap(NULL, page, PROT_WRITE, MAP_SHARED, bare, 0) == MAP_FAILED && errno == EINVAL);
  CHECK(mmap(NULL, page, PROT_WRITE, MAP_SHARED, fd, 0xffff * page) == MAP_FAILED &&
        errno == EINVAL);
  CHECK(mmap(NULL, page, PROT_WRITE, MAP_SHARED, fd, page << 40) == MAP_FAILED && errno == EINVAL);
  still_works(&pair);
}

// A header and its attributes, as words since the header ends in a flexible array.
struct method {
  uint64_t header[sizeof(struct ib_uverbs_ioctl_hdr) / 8];
  struct ib_uverbs_attr attributes[20];
};

static struct ib_uverbs_ioctl_hdr header(int object, int method, int attributes) {
  return (struct ib_uverbs_ioctl_hdr){
      .length = sizeof(struct ib_uverbs_ioctl_hdr) + attributes * sizeof(struct ib_uverbs_attr),
      .object_id = object,
      .method_id = method,
      .num_attrs = attributes,
      .driver_id = RDMA_DRIVER_MLX5,
  };
}

static int invoke(int fd, struct ib_uverbs_ioctl_hdr header, struct method *method) {
  memcpy(method->header, &header, sizeof header);
  return error_of(ioctl(fd, RDMA_VERBS_IOCTL, method));
}

void malformed_ioctls(void) {
  struct pair pair = open_pair((struct options){0});
  int fd = pair.a.context->cmd_fd;
  struct ib_uverbs_query_port_resp_ex port = {0};
  const struct method sound = {.attributes = {
                                   {.attr_id = UVERBS_ATTR_QUERY_PORT_PORT_NUM,
                                    .len = 8,
                                    .flags = UVERBS_ATTR_F_MANDATORY,
                                    .data = 1},
                                   {.attr_id = UVERBS_ATTR_QUERY_PORT_RESP,
                                    .len = sizeof port,
                                    .flags = UVERBS_ATTR_F_MANDATORY,
                                    .data = (uintptr_t)&port},
                                   {.attr_id = 99},
                               }};
  struct method m;
  struct ib_uverbs_ioctl_hdr h;
#define WITH(change)                                                                               \
  (m = sound, h = header(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_PORT, 3), change,               \
   invoke(fd, h, &m))
  CHECK(WITH((void)0) == 0 && port.legacy_resp.state == IBV_PORT_ACTIVE &&
        m.attributes[1].flags & UVERBS_ATTR_F_VALID_OUTPUT);
  CHECK(WITH(h.length++) == EINVAL);
  CHECK(WITH(h.driver_id++) == EINVAL);
  CHECK(WITH(h.reserved1 = 1) == EPROTONOSUPPORT);
  CHECK(WITH(h.object_id = 999) == EPROTONOSUPPORT);
  CHECK(WITH(h = header(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_PORT, 1)) == EINVAL);
  CHECK(WITH(m.attributes[2].flags = UVERBS_ATTR_F_MANDATORY) == EPROTONOSUPPORT);
  CHECK(WITH(m.attributes[2] = m.attributes[0]) == EINVAL);
  CHECK(WITH(m.attributes[0].data = 1ul << 32 | 1) == EINVAL);
  CHECK(WITH(m.attributes[0].attr_data.reserved = 1) == EINVAL);
  CHECK(WITH(m.attributes[1].len = 8) == EINVAL);
  CHECK(WITH(m.attributes[1].data = UNMAPPED) == EFAULT);
  CHECK(error_of(ioctl(fd, RDMA_VERBS_IOCTL, UNMAPPED)) == EFAULT);
  CHECK(invoke(open("/dev/null", O_RDWR), h, &m) == ENOTTY);
  still_works(&pair);
}

// The only memory that random commands point at.
static uint64_t scratch[1 << 17];

// Mostly values that get past the first checks.
static uint64_t plausible(void) {
  const uint32_t halves[] = {0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 16, 64, 1 << 15, 1u << 31, -1u};
  if (rand() % 5 == 0)
    return (uintptr_t)scratch + 4096 + rand() % 64 * 64;
  return halves[rand() % COUNT(halves)] | (uint64_t)halves[rand() % COUNT(halves)] << 32;
}

void random_commands(void) {
  struct pair bystander = open_pair((struct options){0});
  int accepted = 0;
  srand(1);
  for (int context = 0; context < 20; context++) {
    struct end victim = open_end((struct options){.shared_receives = true});
    int fd = victim.context->cmd_fd;
    for (int round = 0; round < 250; round++) {
      uint64_t words[24];
      for (size_t i = 0; i < COUNT(words); i++)
        scratch[512 + rand() % 512] = words[i] = plausible();
      int len = 2 + rand() % 20, core = rand() % len;
      struct ib_uverbs_cmd_hdr plain = {rand() % 41, 2 * len, rand() % 64};
      words[1] = (uintptr_t)scratch;
      if (rand() % 4 == 0 && core + 3 <= len) {
        plain = (struct ib_uverbs_cmd_hdr){plain.command | IB_USER_VERBS_CMD_FLAG_EXTENDED, core,
                                           rand() % 64};
        words[2] = len - 3 - core;
      }
      memcpy(words, &plain, sizeof plain);
      accepted += write(fd, words, 8 * len) > 0;

      struct method m = {0};
      int first = rand() % 4 ? 0 : 1 << UVERBS_ID_NS_SHIFT, count = rand() % 16;
      for (int i = 0; i < count; i++)
        m.attributes[i] = (struct ib_uverbs_attr){.attr_id = first + i,
                                                  .len = (int[]){0, 0, 4, 8, 8, 32}[rand() % 6],
                                                  .data = plausible()};
      accepted += !invoke(fd, header(first + rand() % 9, first + rand() % 8, count), &m);
    }
    CHECK(!ibv_close_device(victim.context));
  }
  CHECK(accepted > 200);
  still_works(&bystander);
}
