// UCX's own direct mlx5 transport, rc_mlx5, through its lowest public interface, UCT. It rings once
// for every operation, in `batch` too.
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

static void set_up(void) {
  uct_md_h domain = open_memory_domain();
  ucs_async_context_t *async;
  uct_worker_h worker;
  REQUIRE_OK(ucs_async_context_create(UCS_ASYNC_MODE_THREAD_SPINLOCK, &async));
  REQUIRE_OK(uct_worker_create(async, UCS_THREAD_MODE_SINGLE, &worker));

  uct_iface_params_t interface_options = {
      .field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE,
      .open_mode = UCT_IFACE_OPEN_MODE_DEVICE,
      .mode.device = {"rc_mlx5", "mlx5_0:1"},
  };
  uct_iface_config_t *config;
  REQUIRE_OK(uct_md_iface_config_read(domain, "rc_mlx5", NULL, NULL, &config));
  REQUIRE_OK(uct_iface_open(domain, worker, &interface_options, config, &interface));

  uct_ep_params_t endpoint_options = {.field_mask = UCT_EP_PARAM_FIELD_IFACE, .iface = interface};
  char device_address[256], endpoint_address[256];
  REQUIRE_OK(uct_ep_create(&endpoint_options, &endpoint));
  REQUIRE_OK(uct_iface_get_device_address(interface, (void *)device_address));
  REQUIRE_OK(uct_ep_get_address(endpoint, (void *)endpoint_address));
  REQUIRE_OK(uct_ep_connect_to_ep(endpoint, (void *)device_address, (void *)endpoint_address));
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

static const struct benchmark benchmarks[] = {
    {"ucx", "inline", &inline_shape, inline_loop, set_up, .rings_each = true},
    {"ucx", "signaled", &signaled_shape, signaled_loop, set_up, .rings_each = true},
    {"ucx", "batch", &batch_shape, batch_loop, set_up, .rings_each = true},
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
