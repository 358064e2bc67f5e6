// A call through UCX's protocol layer, UCP: an active message, and another that answers it. Each end has an
// endpoint to the other, which spares the reply its lookup. Nothing matches a reply to its call, or times one out.
#define CQE_BYTES 128
#include "peer.h"
#include <ucp/api/ucp.h>
#include <unistd.h>

#define REQUIRE_OK(call) REQUIRE((call) == UCS_OK)

static ucp_worker_h client, server;
static ucp_ep_h to_server, to_client;
static uint64_t replies;

// Eager, from the host's memory, and with no request to free if it can go at once.
INLINED void send_message(ucp_ep_h endpoint, const void *message) {
  static const ucp_request_param_t options = {
      .op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_MEMORY_TYPE,
      .flags = UCP_AM_SEND_FLAG_EAGER,
      .memory_type = UCS_MEMORY_TYPE_HOST,
  };
  void *request = ucp_am_send_nbx(endpoint, 0, NULL, 0, message, sizeof(struct message), &options);
  if (UCS_PTR_IS_ERR(request))
    abort();
  if (request)
    ucp_request_free(request);
}

static ucs_status_t answer(void *, const void *, size_t, void *data, size_t, const ucp_am_recv_param_t *) {
  // A send that has to wait reads it later.
  static struct message echo;
  send_message(to_client, memcpy(&echo, data, sizeof echo));
  return UCS_OK;
}

static ucs_status_t keep(void *, const void *, size_t, void *data, size_t, const ucp_am_recv_param_t *) {
  memcpy(&last_message, data, sizeof last_message);
  replies++;
  return UCS_OK;
}

static ucp_worker_h open_worker(ucp_context_h context, ucp_am_recv_callback_t handler) {
  ucp_worker_h worker;
  ucp_worker_params_t single = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE, .thread_mode = UCS_THREAD_MODE_SINGLE};
  REQUIRE_OK(ucp_worker_create(context, &single, &worker));
  ucp_am_handler_param_t options = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB, .cb = handler};
  REQUIRE_OK(ucp_worker_set_am_recv_handler(worker, &options));
  return worker;
}

static ucp_ep_h connect_to(ucp_worker_h from, ucp_worker_h to) {
  ucp_address_t *address;
  size_t length;
  ucp_ep_h endpoint;
  REQUIRE_OK(ucp_worker_get_address(to, &address, &length));
  REQUIRE_OK(ucp_ep_create(from, &(ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address}, &endpoint));
  return endpoint;
}

static void set_up(void) {
  ucp_context_h context;
  REQUIRE_OK(ucp_init(&(ucp_params_t){.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_AM}, NULL, &context));
  client = open_worker(context, keep);
  server = open_worker(context, answer);
  to_server = connect_to(client, server);
  to_client = connect_to(server, client);
  // The ends connect over datagrams, and UCP stops polling those once they have been idle for a while.
  for (int turn = 0; turn < 100000; turn++) {
    ucp_worker_progress(client);
    ucp_worker_progress(server);
    device_execute();
  }
}

static void call_loop(void *, uint64_t operations) {
  for (; operations--; next_message.number++) {
    send_message(to_server, &next_message);
    do {
      stand_in_execute();
      ucp_worker_progress(server);
      stand_in_execute();
      ucp_worker_progress(client);
    } while (replies <= next_message.number);
  }
}

int main(int argc, char **argv) {
  const struct benchmark call = {"ucp", "rpc-immediate", NULL, call_loop, set_up, .delivers = true};
  int status = run_benchmarks(argc, argv, &call, 1);
  // UCX's exit handlers would wait for the work that nothing executes.
  fflush(stdout);
  _exit(status);
}
