// A plain-verbs program that checks every byte that it moves and prints every status that it
// provokes. Its output is portable.txt on Soft-RoCE and on the simulator alike.
#include "portable.h"

int main(int argc, char **argv) {
  const struct test tests[] = {
      {"reliable", reliable},
      {"unreliable", unreliable},
      {"datagrams", datagrams},
      {"gather_and_scatter", gather_and_scatter},
      {"atomics", atomics},
      {"fence", fence},
      {"streams", streams},
      {"shared_receives", shared_receives},
      {"notifications", notifications},
      {"local_protection", local_protection},
      {"remote_protection", remote_protection},
      {"bad_receives", bad_receives},
      {"absent_peers", absent_peers},
      {"flushes", flushes},
      {"refusals", refusals},
  };
  return run_tests(tests, COUNT(tests), argc, argv);
}
