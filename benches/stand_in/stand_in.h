// A stand-in for the kernel's uverbs interface, preloaded so that the system's unmodified libmlx5
// creates queues without a card. Nothing executes until the program plays the device.
//
// benches/src/stand_in.rs and tests/differential/device.rs declare what Rust needs of this.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { BLOCK_BYTES = 64, HALF_BYTES = 256, PORT_LID = 7, GRH_BYTES = 40 };

struct stand_in_cq {
  uint8_t *ring;
  volatile uint32_t *record;
  uint32_t entries, entry_bytes, producer;
  bool ignores_overrun;
};

// A queue pair's own receive queue, or a shared one.
struct stand_in_rq {
  uint8_t *ring;
  volatile uint32_t *record;
  uint32_t entries, entry_bytes, consumer, next_slot;
  bool shared;
};

struct stand_in_qp {
  uint8_t *send_ring;
  volatile uint32_t *send_record;
  struct stand_in_rq *receives;
  struct stand_in_cq *send_cq, *receive_cq;
  uint32_t number, user_index, peer, state, send_blocks, send_consumer;
  bool is_datagram, scatters_to_cqe;
};

// What a driver stored in one half of a BlueFlame register.
struct stand_in_doorbell {
  uintptr_t register_address;
  uint32_t half;
  uint8_t bytes[HALF_BYTES];
};

// kernel.c

// Live queue pairs, oldest first.
extern struct stand_in_qp *stand_in_qps[];
extern size_t stand_in_qp_count;

struct stand_in_qp *stand_in_newest_qp(void);
struct stand_in_qp *stand_in_find_qp(uint32_t number);
// The bytes that a key, an address and a length name. Ends the program if they are not registered.
uint8_t *stand_in_memory(uint32_t key, uint64_t address, uint32_t length);
// Has a window's key name these bytes from now on.
void stand_in_change_window(uint32_t key, uint64_t address, uint64_t length);
// The local key of the newest registration that covers an address.
uint32_t stand_in_local_key(uint64_t address);
// Takes and clears one register half that has been written to, if there is one.
bool stand_in_take_doorbell(struct stand_in_doorbell *doorbell);

// device.c

// Carries out all posted work.
void device_execute(void);
// The same for one queue pair and its peer. A look at thousands would empty the CPU's cache, which
// a card does not share.
void stand_in_carry_connection(uint32_t qp_number);

// measure.c

// Runs `operations` operations of one benchmark. A later call carries on where this one stopped.
typedef void benchmark_loop(void *state, uint64_t operations);

// Warms the loop up, runs it, and returns nanoseconds per operation.
double stand_in_measure(benchmark_loop *loop, void *state, uint64_t operations);
// Carries out all posted work, outside the measurement.
void stand_in_execute(void);
// Runs a loop that stands for other hosts and the device, outside the measurement.
void stand_in_execute_loop(benchmark_loop *loop, void *state, uint64_t operations);

// check.c

// What a loop is meant to post. Operation N writes bytes 1, 2, 3... to address N under REMOTE_KEY.
struct shape {
  uint32_t length, per_step, signal_every;
  bool is_inline, rings_each;
};
enum { REMOTE_KEY = 2, RECEIVE_BYTES = 64 };

// Step a loop over the newest queue pair, and end the program at the first wrong byte.
void stand_in_check_writes(benchmark_loop *loop, void *state, const struct shape *shape);
void stand_in_check_receives(benchmark_loop *loop, void *state);

_Noreturn void stand_in_fail(const char *what, const char *file, int line);
#define REQUIRE(condition) ((condition) ? (void)0 : stand_in_fail(#condition, __FILE__, __LINE__))
