// What the test programs share: ends of a connection, made with nothing but plain verbs.
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define REMOTE_ALL (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)
#define ACCESS_ALL (IBV_ACCESS_LOCAL_WRITE | REMOTE_ALL)

enum {
  MEMORY = 160 * 1024,
  DEPTH = 64,
  SEGMENTS = 4,
  INLINE = 60,
  QKEY = 0x1111,
  GRH = 40,
  PATIENCE_MS = 60000
};

// Zero gives a reliable connection that retries and allows everything.
struct options {
  enum ibv_qp_type type;
  bool shared_receives, impatient;
  int denied;
  // Its place in the list of devices.
  int device;
};

// `model` is what `memory` should hold, so that stray bytes are caught as well as missing ones.
struct end {
  struct options options;
  struct ibv_context *context;
  struct ibv_pd *pd;
  struct ibv_comp_channel *channel;
  struct ibv_cq *cq;
  struct ibv_srq *srq;
  struct ibv_qp *qp;
  struct ibv_mr *mr;
  uint8_t *memory, *model;
};

struct address {
  struct ibv_ah_attr path;
  uint32_t qpn, rkey;
  uint64_t memory;
};

struct pair {
  struct end a, b;
};

struct test {
  const char *name;
  void (*run)(void);
};

_Noreturn void fail(const char *file, int line, const char *condition);
// Runs the tests that the arguments name, or all of them.
int run_tests(const struct test *tests, size_t count, int argc, char **argv);

struct ibv_context *open_device(void);
struct ibv_qp_init_attr qp_request(const struct end *end);
struct end open_end(struct options options);
struct address address_of(const struct end *end);
void connect_end(struct end *end, struct address peer);
void close_end(struct end *end);
struct pair open_pair(struct options options);
void close_pair(struct pair *pair);

// Fills both the memory and its model with bytes that were not used before.
void scramble(struct end *end, size_t offset, size_t len);
bool intact(const struct end *end);
struct ibv_sge span(const struct end *end, size_t offset, size_t len);
// A signaled request. For an atomic, the operands are still to be set.
struct ibv_send_wr request(enum ibv_wr_opcode opcode, struct ibv_sge *local, const struct end *peer,
                           size_t offset);
void post(struct end *end, struct ibv_send_wr *wr);
void post_receive(struct end *end, uint64_t id, struct ibv_sge *list, int count);
struct ibv_wc completion(struct end *end);
struct ibv_wc success(struct end *end, enum ibv_wc_opcode opcode);
bool has_completion(struct end *end);
bool readable(int fd, int timeout_ms);
// Waits for an asynchronous event of this type about `object`, skipping others.
void await_event(struct end *end, enum ibv_event_type type, const void *object);
enum ibv_qp_state state_of(struct end *end);
void set_state(struct end *end, enum ibv_qp_state state);
