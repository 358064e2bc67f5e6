// A gateway for examples/matcher.rs. It sends orders, and checks their fills against a broadcast, a snapshot and
// calls.
//
//   bluebell header ../../examples/matcher.rs --name orders -o orders.h
//   cc gateway.c $(pkg-config --cflags --libs bluebell) -o gateway && ./gateway HOST PORT
#include <bluebell.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "orders.h"

#define PATIENCE UINT64_C(60000000000)
#define ORDERS 200
enum { REVERSE = 1, LOOK_UP = 2, LIMIT = 3, NOT_FOUND = 404 };

#define EXPECT(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, bluebell_last_error()), exit(1)))
#define TRY(call) EXPECT((call) == BLUEBELL_OK)

static const bluebell_layout u32_layout = {.name = "u32", .size = 4}, u64_layout = {.name = "u64", .size = 8};

// It takes the protocol.
static bluebell_endpoint *dial(bluebell_worker *worker, char **arguments, int offset, bluebell_protocol *protocol) {
  char address[300];
  bluebell_endpoint *endpoint;
  snprintf(address, sizeof address, "%s:%d", arguments[1], atoi(arguments[2]) + offset);
  TRY(bluebell_connect(worker, address, protocol, NULL, &endpoint));
  bluebell_protocol_destroy(protocol);
  return endpoint;
}

// The matcher calls first, to ask how large an order may be.
static bluebell_server *tell_limit(bluebell_worker *worker, bluebell_endpoint *connection) {
  bluebell_method *limit;
  bluebell_server *server;
  bluebell_request request;
  const uint32_t most = 100;
  TRY(bluebell_method_new(LIMIT, NULL, &u32_layout, 0, &limit));
  TRY(bluebell_server_new(worker, &server));
  TRY(bluebell_server_serve(server, limit));
  TRY(bluebell_server_add(server, &connection));
  TRY(bluebell_server_next(server, PATIENCE, &request));
  TRY(bluebell_server_reply(server, request.responder, &(bluebell_payload){.value = &most, .value_size = sizeof most}));
  bluebell_method_destroy(limit);
  return server;
}

static uint64_t trade(bluebell_endpoint *orders, bluebell_endpoint *trades) {
  uint64_t volume = 0;
  Fill fill, heard;
  for (uint32_t id = 0; id < ORDERS; id++) {
    Order order = {.id = id, .price = 995, .quantity = id % 100, .symbol = "BELL", .side = id % 2 ? Side_Buy : Side_Sell};
    TRY(bluebell_mailbox_send(orders, Request_New, &order, sizeof order, PATIENCE));
    TRY(bluebell_mailbox_receive(orders, &fill, sizeof fill, PATIENCE, NULL));
    EXPECT(fill.order == id && fill.value == (id % 2 ? 995 : -995) * (int64_t)order.quantity);
    volume += order.quantity;

    bluebell_delivery delivery;
    TRY(bluebell_subscriber_receive(trades, &heard, sizeof heard, PATIENCE, &delivery));
    EXPECT(delivery.kind == BLUEBELL_DELIVERY_MESSAGE && delivery.number == id && heard.value == fill.value);
  }
  const uint64_t cancelled = 7;
  TRY(bluebell_mailbox_send(orders, Request_Cancel, &cancelled, sizeof cancelled, PATIENCE));
  TRY(bluebell_mailbox_receive(orders, &fill, sizeof fill, PATIENCE, NULL));
  EXPECT(fill.order == cancelled && fill.value == 0);
  return volume;
}

static void call(bluebell_endpoint *client) {
  bluebell_method *look_up, *reverse;
  bluebell_payload reply;
  uint64_t open, order = 3;
  uint32_t code;
  Fill fill;
  TRY(bluebell_method_new(LOOK_UP, &u64_layout, &Fill_layout, 0, &look_up));
  const bluebell_payload request = {.value = &order, .value_size = sizeof order};
  TRY(bluebell_call_start(client, look_up, &request, PATIENCE, &open));
  TRY(bluebell_call_take(client, open, true, &reply, NULL));
  memcpy(&fill, reply.value, sizeof fill);
  EXPECT(fill.order == 3 && fill.value == 3 * 995);

  order = ORDERS;
  TRY(bluebell_call_start(client, look_up, &request, PATIENCE, &open));
  EXPECT(bluebell_call_take(client, open, true, &reply, &code) == BLUEBELL_APPLICATION && code == NOT_FOUND);

  // So many bytes are fetched by READ.
  static unsigned char bytes[100000];
  for (size_t at = 0; at < sizeof bytes; at++)
    bytes[at] = at % 251;
  TRY(bluebell_method_new(REVERSE, NULL, NULL, BLUEBELL_REQUEST_HAS_BYTES | BLUEBELL_REPLY_HAS_BYTES, &reverse));
  TRY(bluebell_call_start(client, reverse, &(bluebell_payload){.bytes = bytes, .bytes_size = sizeof bytes}, PATIENCE, &open));
  TRY(bluebell_call_take(client, open, true, &reply, NULL));
  EXPECT(reply.bytes_size == sizeof bytes);
  for (size_t at = 0; at < sizeof bytes; at++)
    EXPECT(((const unsigned char *)reply.bytes)[at] == bytes[sizeof bytes - 1 - at]);
  bluebell_method_destroy(look_up);
  bluebell_method_destroy(reverse);
}

int main(int count, char **arguments) {
  if (count != 3)
    return fputs("usage: gateway HOST PORT\n", stderr), 2;
  bluebell_device *device;
  bluebell_worker *worker;
  bluebell_protocol *protocol;
  TRY(bluebell_device_open(NULL, &device));
  TRY(bluebell_worker_new(device, NULL, &worker));

  TRY(bluebell_protocol_mailbox(&Request_layout, &Fill_layout, NULL, &protocol));
  bluebell_endpoint *orders = dial(worker, arguments, 0, protocol);
  TRY(bluebell_protocol_rpc(NULL, 0, NULL, &protocol));
  bluebell_server *server = tell_limit(worker, dial(worker, arguments, 1, protocol));
  TRY(bluebell_protocol_rpc(NULL, 0, NULL, &protocol));
  bluebell_endpoint *client = dial(worker, arguments, 1, protocol);
  TRY(bluebell_protocol_subscriber(&Fill_layout, NULL, &protocol));
  bluebell_endpoint *trades = dial(worker, arguments, 2, protocol);
  TRY(bluebell_protocol_snapshot_reader(&Book_layout, &protocol));
  bluebell_endpoint *books = dial(worker, arguments, 3, protocol);

  const uint64_t volume = trade(orders, trades);
  Book book;
  TRY(bluebell_snapshot_read(books, &book, sizeof book, PATIENCE, NULL));
  EXPECT(book.orders == ORDERS && book.volume == volume);
  call(client);
  TRY(bluebell_endpoint_close(orders, PATIENCE));
  printf("traded %d orders from C, on %s\n", ORDERS, bluebell_device_name(device));

  bluebell_endpoint_destroy(orders);
  bluebell_endpoint_destroy(client);
  bluebell_endpoint_destroy(trades);
  bluebell_endpoint_destroy(books);
  bluebell_server_destroy(server);
  bluebell_worker_destroy(worker);
  bluebell_device_destroy(device);
}
