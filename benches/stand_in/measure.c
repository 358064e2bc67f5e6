// The one measurement that every driver goes through. Callgrind starts counting on entry to
// stand_in_counted and pauses inside stand_in_execute*, and the stopwatch does the same.
#include "stand_in.h"
#include <time.h>
#include <valgrind/callgrind.h>

static bool timing;
static uint64_t paused_ns, pauses;

static uint64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static __attribute__((noipa)) void while_paused(benchmark_loop *loop, void *state, uint64_t operations) {
  uint64_t start = timing ? now_ns() : 0;
  loop(state, operations);
  paused_ns += timing ? now_ns() - start : 0;
  pauses++;
}

static void device(void *, uint64_t) { device_execute(); }

void stand_in_execute(void) { while_paused(device, NULL, 0); }

void stand_in_execute_loop(benchmark_loop *loop, void *state, uint64_t operations) {
  while_paused(loop, state, operations);
}

static void nothing(void *, uint64_t) {}

// The time that a pause leaves on the stopwatch: the least of several tries, so never too much.
static double pause_cost_ns(void) {
  enum { TRIES = 20, PAUSES = 1000 };
  uint64_t least = UINT64_MAX;
  for (int try = 0; try < TRIES; try++) {
    uint64_t start = now_ns() - paused_ns;
    for (int i = 0; i < PAUSES; i++)
      while_paused(nothing, NULL, 0);
    uint64_t cost = now_ns() - paused_ns - start;
    least = cost < least ? cost : least;
  }
  return (double)least / PAUSES;
}

__attribute__((noipa)) void stand_in_counted(benchmark_loop *loop, void *state, uint64_t operations) {
  loop(state, operations);
}

double stand_in_measure(benchmark_loop *loop, void *state, uint64_t operations) {
  loop(state, operations / 4);
  timing = true;
  pauses = 0;
  uint64_t start = now_ns() - paused_ns;
  // Only now, or the second toggle would count the device during set-up and warm-up.
  CALLGRIND_START_INSTRUMENTATION;
  stand_in_counted(loop, state, operations);
  CALLGRIND_STOP_INSTRUMENTATION;
  double elapsed = now_ns() - paused_ns - start, counted_pauses = pauses;
  return (elapsed - counted_pauses * pause_cost_ns()) / operations;
}
