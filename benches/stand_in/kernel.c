// Answers the uverbs commands. The device node opens as /dev/null, whose ioctl gives ENOTTY, so
// libibverbs sends every command by write(). The create commands carry the rings' addresses.
#define _GNU_SOURCE
#include "stand_in.h"
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <linux/netlink.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/mlx5-abi.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

enum { MAX_FDS = 1024, MAX_HANDLES = 1 << 18, MAX_PAGES = 256, FIRST_QP_NUMBER = 0x1234 };
// A key is a handle and a tag. The tags differ, so that one key cannot pass for the other.
enum { LOCAL_KEY_TAG = 0x5a, REMOTE_KEY_TAG = 0xa5 };
enum { PAGE_BYTES = 4096, REGISTERS_OFFSET = 0x800, HALVES_PER_PAGE = 4 };

static bool is_device[MAX_FDS];
static uint8_t *register_pages[MAX_PAGES];
static size_t register_page_count;

static struct {
  struct stand_in_cq cq;
  struct stand_in_qp qp;
  struct stand_in_rq rq;
  uint64_t address, length;
} objects[MAX_HANDLES];
static uint32_t last_handle;

struct stand_in_qp *stand_in_qps[MAX_HANDLES];
size_t stand_in_qp_count;

void stand_in_fail(const char *what, const char *file, int line) {
  fprintf(stderr, "%s:%d: expected %s\n", file, line, what);
  _exit(1);
}

struct stand_in_qp *stand_in_newest_qp(void) {
  REQUIRE(stand_in_qp_count > 0);
  return stand_in_qps[stand_in_qp_count - 1];
}

struct stand_in_qp *stand_in_find_qp(uint32_t number) {
  REQUIRE(number - FIRST_QP_NUMBER <= last_handle);
  return &objects[number - FIRST_QP_NUMBER].qp;
}

uint8_t *stand_in_memory(uint32_t key, uint64_t address, uint32_t length) {
  uint32_t handle = key >> 8;
  REQUIRE(handle <= last_handle && address >= objects[handle].address);
  REQUIRE(address - objects[handle].address + length <= objects[handle].length);
  return (uint8_t *)address;
}

void stand_in_change_window(uint32_t key, uint64_t address, uint64_t length) {
  REQUIRE(key >> 8 <= last_handle);
  objects[key >> 8].address = address;
  objects[key >> 8].length = length;
}

uint32_t stand_in_local_key(uint64_t address) {
  uint32_t handle = last_handle;
  while (address - objects[handle].address >= objects[handle].length)
    REQUIRE(--handle > 0);
  return handle << 8 | LOCAL_KEY_TAG;
}

bool stand_in_take_doorbell(struct stand_in_doorbell *doorbell) {
  for (size_t half = 0; half < register_page_count * HALVES_PER_PAGE; half++) {
    uint8_t *bytes =
        register_pages[half / HALVES_PER_PAGE] + REGISTERS_OFFSET + half % HALVES_PER_PAGE * HALF_BYTES;
    // The first word holds a queue pair's number, which is never zero.
    if (*(uint64_t *)bytes) {
      *doorbell = (struct stand_in_doorbell){(uintptr_t)bytes - half % 2 * HALF_BYTES, half % 2};
      memcpy(doorbell->bytes, bytes, HALF_BYTES);
      memset(bytes, 0, HALF_BYTES);
      return true;
    }
  }
  return false;
}

static uint32_t new_handle(void) {
  REQUIRE(last_handle + 1 < MAX_HANDLES);
  return ++last_handle;
}

// The kernel pins rings and regions, so they count towards a process's memory from the start.
static uint8_t *pin(uint64_t address, size_t length) {
  size_t lead = address % PAGE_BYTES;
  madvise((void *)(address - lead), length + lead, MADV_POPULATE_WRITE);
  return (uint8_t *)address;
}

static uint32_t power_of_two(uint32_t least) {
  uint32_t power = 1;
  while (power < least)
    power *= 2;
  return power;
}

// One command: the core's part and the provider's part of both the request and the response.
struct command {
  bool extended;
  const void *request, *provider_request;
  void *response, *provider_response;
};

// An extended request is the plain one without its leading response address.
static const void *plain_request(const struct command *command) {
  return (const char *)command->request - (command->extended ? sizeof(uint64_t) : 0);
}

static void get_context(struct ib_uverbs_get_context_resp *core) {
  core->async_fd = eventfd(0, EFD_CLOEXEC);
  core->num_comp_vectors = 1;
  struct mlx5_ib_alloc_ucontext_resp *mlx5 = (void *)(core + 1);
  mlx5->qp_tab_size = 1 << 18;
  mlx5->bf_reg_size = 2 * HALF_BYTES;
  mlx5->tot_bfregs = 16;
  mlx5->cache_line_size = 64;
  mlx5->max_sq_desc_sz = 1024;
  mlx5->max_rq_desc_sz = 512;
  mlx5->max_send_wqebb = mlx5->max_recv_wr = mlx5->max_srq_recv_wr = 1 << 15;
  mlx5->num_ports = 1;
  mlx5->cqe_version = 1;
  mlx5->num_dyn_bfregs = 1024;
  mlx5->log_uar_size = 12;
  mlx5->num_uars_per_page = 1;
  mlx5->response_length = sizeof *mlx5;
}

static void query_device(struct ib_uverbs_query_device_resp *device) {
  device->vendor_id = 0x2c9;
  device->vendor_part_id = 4119;
  device->max_mr_size = UINT64_MAX;
  device->max_qp = 1 << 18;
  device->max_qp_wr = 1 << 15;
  device->max_sge = device->max_sge_rd = 30;
  device->max_cq = device->max_mr = device->max_pd = device->max_srq = 1 << 20;
  device->max_cqe = (1 << 22) - 1;
  device->max_qp_rd_atom = device->max_qp_init_rd_atom = 16;
  device->device_cap_flags = IBV_DEVICE_MEM_WINDOW_TYPE_2B;
  device->atomic_cap = IBV_ATOMIC_HCA;
  device->phys_port_cnt = 1;
  device->max_ah = 1 << 20;
  device->max_srq_wr = 32767;
  device->max_srq_sge = 31;
}

static void query_port(struct ib_uverbs_query_port_resp *port) {
  port->state = IBV_PORT_ACTIVE;
  port->max_mtu = port->active_mtu = IBV_MTU_4096;
  port->lid = PORT_LID;
  port->link_layer = IBV_LINK_LAYER_INFINIBAND;
  port->gid_tbl_len = port->pkey_tbl_len = 1;
  port->phys_state = 5;
  port->max_msg_sz = 1u << 30;
  port->active_width = 2;
  port->active_speed = 32;
}

static void register_memory(const struct ib_uverbs_reg_mr *request, struct ib_uverbs_reg_mr_resp *response) {
  uint32_t handle = response->mr_handle = new_handle();
  response->lkey = handle << 8 | LOCAL_KEY_TAG;
  response->rkey = handle << 8 | REMOTE_KEY_TAG;
  objects[handle].address = request->start;
  objects[handle].length = request->length;
  pin(request->start, request->length);
}

static void create_cq(const struct command *command) {
  const struct ib_uverbs_create_cq *request = plain_request(command);
  const struct mlx5_ib_create_cq *mlx5 = command->extended ? command->provider_request : request + 1;
  struct ib_uverbs_create_cq_resp *response = command->response;
  response->cq_handle = new_handle();
  response->cqe = request->cqe;
  objects[response->cq_handle].cq = (struct stand_in_cq){
      .ring = pin(mlx5->buf_addr, (request->cqe + 1) * mlx5->cqe_size),
      .record = (void *)mlx5->db_addr,
      .entries = request->cqe + 1,
      .entry_bytes = mlx5->cqe_size,
      .ignores_overrun = command->extended && ((const struct ib_uverbs_ex_create_cq *)command->request)->flags &
                                                  IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN,
  };
}

// The ring's geometry follows Linux's mlx5_ib_create_srq.
static void create_srq(uint32_t max_wr, uint32_t max_sge, const struct mlx5_ib_create_srq *mlx5,
                       struct ib_uverbs_create_srq_resp *response) {
  response->srq_handle = response->srqn = new_handle();
  response->max_wr = max_wr;
  response->max_sge = max_sge;
  uint32_t entries = power_of_two(max_wr + 1), entry_bytes = power_of_two(16 + 16 * (max_sge ?: 1));
  objects[response->srq_handle].rq = (struct stand_in_rq){
      .ring = pin(mlx5->buf_addr, entries * entry_bytes),
      .record = (void *)mlx5->db_addr,
      .entries = entries,
      .entry_bytes = entry_bytes,
      .shared = true,
  };
}

static void create_qp(const struct command *command) {
  const struct ib_uverbs_create_qp *request = plain_request(command);
  const struct mlx5_ib_create_qp *mlx5 = command->extended ? command->provider_request : request + 1;
  struct ib_uverbs_create_qp_resp *response = command->response;
  struct mlx5_ib_create_qp_resp *mlx5_response = command->extended ? command->provider_response : response + 1;
  uint32_t handle = response->qp_handle = new_handle();
  response->qpn = FIRST_QP_NUMBER + handle;
  response->max_send_wr = request->max_send_wr;
  response->max_recv_wr = request->max_recv_wr;
  response->max_send_sge = request->max_send_sge;
  response->max_recv_sge = request->max_recv_sge;
  response->max_inline_data = request->max_inline_data;
  // A register that libmlx5 uses without a lock. A thread domain's queue pairs ignore it.
  mlx5_response->bfreg_index = 20 + stand_in_qp_count % 2;

  size_t receive_bytes = (size_t)mlx5->rq_wqe_count << mlx5->rq_wqe_shift;
  uint8_t *rings = pin(mlx5->buf_addr, receive_bytes + mlx5->sq_wqe_count * BLOCK_BYTES);
  uint32_t *records = (void *)mlx5->db_addr;
  objects[handle].rq = (struct stand_in_rq){
      .ring = rings, .record = records, .entries = mlx5->rq_wqe_count, .entry_bytes = 1 << mlx5->rq_wqe_shift};
  objects[handle].qp = (struct stand_in_qp){
      .send_ring = rings + receive_bytes,
      .send_record = records + 1,
      .receives = &objects[request->is_srq ? request->srq_handle : handle].rq,
      .send_cq = &objects[request->send_cq_handle].cq,
      .receive_cq = &objects[request->recv_cq_handle].cq,
      .number = response->qpn,
      .user_index = mlx5->uidx,
      .send_blocks = mlx5->sq_wqe_count,
      .is_datagram = request->qp_type == IBV_QPT_UD,
      .scatters_to_cqe = mlx5->flags & MLX5_QP_FLAG_SCATTER_CQE,
  };
  stand_in_qps[stand_in_qp_count++] = &objects[handle].qp;
}

static void modify_qp(const struct ib_uverbs_modify_qp *request) {
  struct stand_in_qp *qp = &objects[request->qp_handle].qp;
  if (request->attr_mask & IBV_QP_STATE)
    qp->state = request->qp_state;
  if (request->attr_mask & IBV_QP_DEST_QPN)
    qp->peer = request->dest_qp_num;
}

static void query_qp(const struct ib_uverbs_query_qp *request, struct ib_uverbs_query_qp_resp *response) {
  response->qp_state = response->cur_qp_state = objects[request->qp_handle].qp.state;
}

static void destroy_qp(const struct ib_uverbs_destroy_qp *request) {
  size_t kept = 0;
  for (size_t i = 0; i < stand_in_qp_count; i++)
    if (stand_in_qps[i] != &objects[request->qp_handle].qp)
      stand_in_qps[kept++] = stand_in_qps[i];
  stand_in_qp_count = kept;
}

static bool answer(uint32_t number, const struct command *command) {
  switch (number) {
  case IB_USER_VERBS_CMD_GET_CONTEXT:
    get_context(command->response);
    break;
  case IB_USER_VERBS_CMD_QUERY_DEVICE:
    query_device(command->response);
    if (command->extended) {
      struct ib_uverbs_ex_query_device_resp *response = command->response;
      response->response_length = offsetof(__typeof__(*response), device_cap_flags_ex);
      response->timestamp_mask = UINT64_MAX >> 1;
      response->hca_core_clock = 156250;
    }
    break;
  case IB_USER_VERBS_CMD_QUERY_PORT:
    query_port(command->response);
    break;
  case IB_USER_VERBS_CMD_ALLOC_PD:
  case IB_USER_VERBS_CMD_CREATE_AH:
    *(uint32_t *)command->response = new_handle();
    break;
  case IB_USER_VERBS_CMD_REG_MR:
    register_memory(command->request, command->response);
    break;
  case IB_USER_VERBS_CMD_ALLOC_MW: {
    struct ib_uverbs_alloc_mw_resp *response = command->response;
    response->mw_handle = new_handle();
    response->rkey = response->mw_handle << 8 | REMOTE_KEY_TAG;
    break;
  }
  case IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL:
    *(uint32_t *)command->response = eventfd(0, EFD_CLOEXEC);
    break;
  case IB_USER_VERBS_CMD_CREATE_CQ:
    create_cq(command);
    break;
  case IB_USER_VERBS_CMD_CREATE_SRQ: {
    const struct ib_uverbs_create_srq *request = command->request;
    create_srq(request->max_wr, request->max_sge, (const void *)(request + 1), command->response);
    break;
  }
  case IB_USER_VERBS_CMD_CREATE_XSRQ: {
    const struct ib_uverbs_create_xsrq *request = command->request;
    create_srq(request->max_wr, request->max_sge, (const void *)(request + 1), command->response);
    break;
  }
  case IB_USER_VERBS_CMD_CREATE_QP:
    create_qp(command);
    break;
  case IB_USER_VERBS_CMD_MODIFY_QP:
    modify_qp(command->request);
    break;
  case IB_USER_VERBS_CMD_QUERY_QP:
    query_qp(command->request, command->response);
    break;
  case IB_USER_VERBS_CMD_DESTROY_QP:
    destroy_qp(command->request);
    break;
  case IB_USER_VERBS_CMD_DESTROY_CQ:
  case IB_USER_VERBS_CMD_DESTROY_AH:
  case IB_USER_VERBS_CMD_DESTROY_SRQ:
  case IB_USER_VERBS_CMD_DEREG_MR:
  case IB_USER_VERBS_CMD_DEALLOC_MW:
  case IB_USER_VERBS_CMD_DEALLOC_PD:
    break;
  default:
    return false;
  }
  return true;
}

static bool is_device_fd(int fd) { return fd >= 0 && fd < MAX_FDS && is_device[fd]; }

ssize_t write(int fd, const void *bytes, size_t length) {
  if (!is_device_fd(fd))
    return REAL(write)(fd, bytes, length);
  const struct ib_uverbs_cmd_hdr *header = bytes;
  // In both forms, a command that has a response gives its address first.
  const struct ib_uverbs_ex_cmd_hdr *extension = (const void *)(header + 1);
  struct command command = {.extended = header->command & IB_USER_VERBS_CMD_FLAG_EXTENDED, .request = extension};
  size_t response_bytes = command.extended ? (header->out_words + extension->provider_out_words) * 8u
                                           : header->out_words * 4u;
  if (response_bytes)
    command.response = memset((void *)extension->response, 0, response_bytes);
  if (command.extended) {
    command.request = extension + 1;
    command.provider_request = (const char *)command.request + header->in_words * 8u;
    command.provider_response = (char *)command.response + header->out_words * 8u;
  }
  if (answer(header->command & IB_USER_VERBS_CMD_COMMAND_MASK, &command))
    return length;
  errno = EOPNOTSUPP;
  return -1;
}

// Register pages are ordinary memory, and readable, so that doorbells can be checked.
void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset) {
  if (!is_device_fd(fd))
    return REAL(mmap)(address, length, protection, flags, fd, offset);
  uint8_t *page = REAL(mmap)(address, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  REQUIRE(page != MAP_FAILED && register_page_count < MAX_PAGES);
  return register_pages[register_page_count++] = page;
}

int munmap(void *address, size_t length) {
  for (size_t i = 0; i < register_page_count; i++)
    if (register_pages[i] == address)
      register_pages[i] = register_pages[--register_page_count];
  return REAL(munmap)(address, length);
}

// Nothing here forks, and a kernel from 5.12 on needs no ranges hidden. Each would take a mapping of its
// own, and ten thousand connections more than a process may have.
int madvise(void *address, size_t length, int advice) {
  return advice == MADV_DONTFORK || advice == MADV_DOFORK ? 0 : REAL(madvise)(address, length, advice);
}

static const char *redirect(const char *path) {
  static const char nodes[] = "/dev/infiniband/";
  return strncmp(path, nodes, sizeof nodes - 1) ? path : "/dev/null";
}

int stat(const char *path, struct stat *status) { return REAL(stat)(redirect(path), status); }

// What builds against an older glibc, such as conda-forge's, call for stat.
int __xstat(int version, const char *path, struct stat *status) {
  (void)version;
  return stat(path, status);
}

int access(const char *path, int mode) { return REAL(access)(redirect(path), mode); }

int open(const char *path, int flags, ...) {
  va_list arguments;
  va_start(arguments, flags);
  int mode = va_arg(arguments, int);
  va_end(arguments);
  int fd = REAL(open)(redirect(path), flags, mode);
  if (fd >= 0 && fd < MAX_FDS)
    is_device[fd] = redirect(path) != path;
  return fd;
}

int __open_2(const char *path, int flags) { return open(path, flags, 0); }

int close(int fd) {
  if (is_device_fd(fd))
    is_device[fd] = false;
  return REAL(close)(fd);
}

// libibverbs asks netlink before it reads SYSFS_PATH, and would find the host's real devices there.
int socket(int domain, int type, int protocol) {
  if (domain != AF_NETLINK || protocol != NETLINK_RDMA)
    return REAL(socket)(domain, type, protocol);
  errno = EPROTONOSUPPORT;
  return -1;
}
