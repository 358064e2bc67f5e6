// UCX's own direct mlx5 transports, rc_mlx5 and ud_mlx5, through its lowest public interface, UCT. It rings
// once for every operation, in `batch` too.
#define CQE_BYTES 128
#include "peer.h"
#include <uct/api/uct.h>
#include <unistd.h>

#define REQUIRE_OK(call) REQUIRE((call) == UCS_OK)

static uct_iface_h interface;
static uct_ep_h endpoint;
static uct_iov_t source = {.buffer = payload, .length = sizeof payload, .count = 1};

static uct_md_h open_memory_domain(void) {
  uct_component_h *components, infiniband = NULL;
  unsigned count;
  REQUIRE_OK(uct_query_components(&components, &count));
  for (unsigned i = 0; i < count; i++) {
    uct_component_attr_t component = {.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME};
    REQUIRE_OK(uct_component_query(components[i], &component));
    if (!strcmp(component.name, "ib"))
      infiniband = components[i];
  }
  REQUIRE(infiniband);
  uct_md_config_t *config;
  uct_md_h domain;
  REQUIRE_OK(uct_md_config_read(infiniband, NULL, NULL, &config));
  REQUIRE_OK(uct_md_open(infiniband, "mlx5_0", config, &domain));
  return domain;
}

// One end. Its worker is polled and has no thread, so that nothing is locked.
static uct_ep_h open_end(uct_md_h domain, const char *transport, uct_iface_h *opened) {
  ucs_async_context_t *async;
  uct_worker_h worker;
  REQUIRE_OK(ucs_async_context_create(UCS_ASYNC_MODE_POLL, &async));
  REQUIRE_OK(uct_worker_create(async, UCS_THREAD_MODE_SINGLE, &worker));

  uct_iface_params_t interface_options = {
      .field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE,
      .open_mode = UCT_IFACE_OPEN_MODE_DEVICE,
      .mode.device = {transport, "mlx5_0:1"},
  };
  uct_iface_config_t *config;
  REQUIRE_OK(uct_md_iface_config_read(domain, transport, NULL, NULL, &config));
  REQUIRE_OK(uct_iface_open(domain, worker, &interface_options, config, opened));
  uct_ep_h created;
  REQUIRE_OK(uct_ep_create(&(uct_ep_params_t){.field_mask = UCT_EP_PARAM_FIELD_IFACE, .iface = *opened}, &created));
  return created;
}

static void connect_to(uct_ep_h from, uct_ep_h to) {
  char device_address[256], endpoint_address[256];
  REQUIRE_OK(uct_iface_get_device_address(to->iface, (void *)device_address));
  REQUIRE_OK(uct_ep_get_address(to, (void *)endpoint_address));
  REQUIRE_OK(uct_ep_connect_to_ep(from, (void *)device_address, (void *)endpoint_address));
}

static void set_up(void) {
  uct_md_h domain = open_memory_domain();
  endpoint = open_end(domain, "rc_mlx5", &interface);
  connect_to(endpoint, endpoint);
  REQUIRE_OK(uct_md_mem_reg(domain, payload, sizeof payload, UCT_MD_MEM_ACCESS_ALL, &source.memh));
  play_device_on(stand_in_newest_qp(), stand_in_newest_qp()->send_cq);
}

INLINED void run(struct shape shape, uint64_t operations) {
  uint32_t next = posted, end = posted += operations;
  while (next != end) {
    ucs_status_t status = shape.is_inline ? uct_ep_put_short(endpoint, payload, shape.length, next, REMOTE_KEY)
                                          : uct_ep_put_zcopy(endpoint, &source, 1, next, REMOTE_KEY, NULL);
    if (status < 0)
      abort();
    if (++next % shape.signal_every == 0) {
      device_completes(MLX5_CQE_REQ, next - 1);
      if (!uct_iface_progress(interface))
        abort();
    }
  }
}

static void inline_loop(void *, uint64_t operations) { run(inline_shape, operations); }
static void signaled_loop(void *, uint64_t operations) { run(signaled_shape, operations); }
static void batch_loop(void *, uint64_t operations) { run(batch_shape, operations); }

// Short active messages. The message's number is their 8-byte header.

static uct_iface_h receiver;

static ucs_status_t keep(void *, void *data, size_t, unsigned) {
  memcpy(&last_message, data, sizeof last_message);
  return UCS_OK;
}

static void set_up_messages(const char *transport) {
  uct_md_h domain = open_memory_domain();
  uct_ep_h far = open_end(domain, transport, &receiver);
  endpoint = open_end(domain, transport, &interface);
  connect_to(endpoint, far);
  connect_to(far, endpoint);
  REQUIRE_OK(uct_iface_set_am_handler(receiver, 0, keep, NULL, 0));
  uct_iface_progress_enable(interface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
  uct_iface_progress_enable(receiver, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
}

static void set_up_reliable(void) { set_up_messages("rc_mlx5"); }
static void set_up_datagrams(void) { set_up_messages("ud_mlx5"); }

INLINED bool send_short(void) {
  ucs_status_t status = uct_ep_am_short(endpoint, 0, next_message.number, next_message.rest, sizeof next_message.rest);
  if (status != UCS_OK && status != UCS_ERR_NO_RESOURCE)
    abort();
  return status == UCS_OK;
}

// The sender polls only when it has run out of room.
static void message_loop(void *, uint64_t operations) {
  for (; operations--; next_message.number++) {
    while (!send_short()) {
      stand_in_execute();
      // A receiver that always finds a message never frees its own send queue, and at last cannot grant credit.
      if (!uct_iface_progress(interface))
        uct_iface_progress(receiver);
    }
    stand_in_execute();
    if (!uct_iface_progress(receiver))
      abort();
  }
}

static void deliver(void *, uint64_t) {
  do
    device_execute();
  while (uct_iface_progress(receiver));
  device_execute();
}

// ud_mlx5 has no unreliable form: it keeps a copy of each datagram until the receiver acknowledges it.
static void datagram_loop(void *, uint64_t operations) {
  while (operations) {
    for (int left = DATAGRAM_BURST; left-- && operations && send_short(); operations--)
      next_message.number++;
    stand_in_execute_loop(deliver, NULL, 0);
    uct_iface_progress(interface);
  }
}

static const struct benchmark benchmarks[] = {
    {"ucx", "inline", &inline_shape, inline_loop, set_up, .rings_each = true},
    {"ucx", "signaled", &signaled_shape, signaled_loop, set_up, .rings_each = true},
    {"ucx", "batch", &batch_shape, batch_loop, set_up, .rings_each = true},
    {"ucx", "datagram", NULL, datagram_loop, set_up_datagrams, .delivers = true},
    {"ucx", "mailbox-immediate", NULL, message_loop, set_up_reliable, .delivers = true},
};

int main(int argc, char **argv) {
  int status = 0;
  if (argc == 2 && !strcmp(argv[1], "version"))
    puts(UCT_VERNO_STRING);
  else
    status = run_benchmarks(argc, argv, benchmarks, sizeof benchmarks / sizeof *benchmarks);
  // UCX's exit handlers would wait for the work that nothing executes.
  fflush(stdout);
  _exit(status);
}
