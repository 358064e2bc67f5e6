// What the C drivers share: the shapes, the device's part in them, and the command line.
// Each defines CQE_BYTES first, as the size of entry that its library asks for.
#pragma once
#include "../stand_in/stand_in.h"
#include <endian.h>
#include <infiniband/mlx5dv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define INLINED static inline __attribute__((always_inline))

enum { BATCH = 16, COUNTED_OPERATIONS = 64000, TIMED_OPERATIONS = 1280000 };

static const struct shape inline_shape = {.length = 16, .per_step = 1, .signal_every = 64, .is_inline = true};
static const struct shape signaled_shape = {.length = 64, .per_step = 1, .signal_every = 1};
static const struct shape batch_shape = {.length = 64, .per_step = BATCH, .signal_every = BATCH};

static uint8_t payload[64];
static __attribute__((unused)) uint32_t posted;

static struct {
  uint8_t *ring;
  uint32_t entries, producer, user_index, qp_number;
} device;

static inline void play_device_on(const struct stand_in_qp *qp, const struct stand_in_cq *cq) {
  REQUIRE(cq->entry_bytes == CQE_BYTES);
  device.ring = cq->ring + CQE_BYTES - sizeof(struct mlx5_cqe64);
  device.entries = cq->entries;
  device.user_index = htobe32(qp->user_index);
  device.qp_number = htobe32(MLX5_OPCODE_RDMA_WRITE << 24 | qp->number);
}

// Writes one CQE. `Completer::complete` in benches/src does the same for bluebell.
INLINED void device_completes(uint8_t kind, uint16_t counter) {
  volatile struct mlx5_cqe64 *cqe = (void *)(device.ring + (device.producer & (device.entries - 1)) * CQE_BYTES);
  cqe->srqn_uidx = device.user_index;
  cqe->sop_drop_qpn = device.qp_number;
  if (kind != MLX5_CQE_REQ)
    cqe->byte_cnt = htobe32(RECEIVE_BYTES);
  cqe->wqe_counter = htobe16(counter);
  cqe->op_own = kind << 4 | !!(device.producer++ & device.entries);
}

// The message of benches/src/message.rs. A loop that delivers numbers them from zero, and keeps the last.
struct message {
  uint64_t number, rest[3];
};
static struct message next_message = {0, {1, 2, 3}}, last_message;

// How many datagrams are sent between the turns of the device and the receiver, which are not measured.
enum { DATAGRAM_BURST = 64 };

static void check_messages(benchmark_loop *loop) {
  for (uint64_t number = 0; number < COUNTED_OPERATIONS; number++) {
    loop(NULL, 1);
    REQUIRE(!memcmp(&last_message, &(struct message){number, {1, 2, 3}}, sizeof last_message));
  }
}

struct benchmark {
  const char *driver, *shape_name;
  // Null for the shape `receive`, and for those that deliver messages.
  const struct shape *shape;
  benchmark_loop *loop;
  void (*set_up)(void);
  bool rings_each, delivers;
};

// usage: PROGRAM list | PROGRAM DRIVER SHAPE (check | OPERATIONS)
static int run_benchmarks(int argc, char **argv, const struct benchmark *benchmarks, size_t count) {
  for (size_t i = 0; i < sizeof payload; i++)
    payload[i] = i + 1;
  bool list = argc == 2 && !strcmp(argv[1], "list");
  for (const struct benchmark *benchmark = benchmarks; benchmark < benchmarks + count; benchmark++) {
    if (list)
      printf("{\"shape\":\"%s\",\"driver\":\"%s\",\"counted\":%d,\"timed\":%d}\n", benchmark->shape_name,
             benchmark->driver, COUNTED_OPERATIONS, TIMED_OPERATIONS);
    if (argc != 4 || strcmp(argv[1], benchmark->driver) || strcmp(argv[2], benchmark->shape_name))
      continue;
    benchmark->set_up();
    if (strcmp(argv[3], "check")) {
      printf("{\"ns\":%.2f}\n", stand_in_measure(benchmark->loop, NULL, strtoull(argv[3], NULL, 10)));
    } else if (benchmark->delivers) {
      check_messages(benchmark->loop);
    } else if (benchmark->shape) {
      struct shape shape = *benchmark->shape;
      shape.rings_each = benchmark->rings_each;
      stand_in_check_writes(benchmark->loop, NULL, &shape);
    } else {
      stand_in_check_receives(benchmark->loop, NULL);
    }
    return 0;
  }
  if (!list)
    fprintf(stderr, "usage: %s list | DRIVER SHAPE (check | OPERATIONS)\n", argv[0]);
  return !list;
}
