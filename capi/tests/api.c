// Every function of bluebell.h, with good input and bad, on the in-process simulator.
#include <bluebell.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "every.h"

#define SECOND UINT64_C(1000000000)
#define CHECK(condition)                                                                                               \
  ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s; %s\n", __LINE__, #condition, bluebell_last_error()), exit(1)))
#define OK(call) CHECK((call) == BLUEBELL_OK)
#define FAILS(call, status, words) CHECK((call) == BLUEBELL_##status && strstr(bluebell_last_error(), words))
#define AGAIN(call) CHECK((call) == BLUEBELL_AGAIN)

static bluebell_simulator *simulator;
static bluebell_device *device;
static bluebell_worker *worker;
static bluebell_endpoint *near, *far;
static bluebell_stat stats[64];
static size_t stat_count;

static void settle(void) { OK(bluebell_simulator_advance(simulator, 1000000)); }

static uint64_t counter(const char *name) {
  size_t at = 0;
  while (at < stat_count && strcmp(stats[at].name, name))
    at++;
  CHECK(at < stat_count);
  return stats[at].value;
}

static bluebell_protocol *mailbox(const bluebell_layout *layout) {
  bluebell_protocol *protocol;
  OK(bluebell_protocol_mailbox(layout, layout, NULL, &protocol));
  return protocol;
}

// Replaces `near` and `far`, and takes the protocols.
static bluebell_status pair_with(bluebell_protocol *first, bluebell_protocol *second, const bluebell_connect_options *options) {
  OK(bluebell_endpoint_destroy(near));
  OK(bluebell_endpoint_destroy(far));
  bluebell_status status = bluebell_pair(worker, first, second, options, &near, &far);
  OK(bluebell_protocol_destroy(first));
  OK(bluebell_protocol_destroy(second == first ? NULL : second));
  return status;
}

static void pair(bluebell_protocol *first, bluebell_protocol *second) { OK(pair_with(first, second, NULL)); }

static void messages_arrive_in_order_until_a_close(void) {
  for (uint32_t arrival = BLUEBELL_ARRIVAL_IMMEDIATE; arrival <= BLUEBELL_ARRIVAL_CHECKSUMMED; arrival++) {
    bluebell_protocol *protocol;
    bluebell_mailbox_options options = {.size = sizeof options, .arrival = arrival, .slots = 4};
    OK(bluebell_protocol_mailbox(&Tick_layout, &Tick_layout, &options, &protocol));
    pair(protocol, protocol);
    Tick tick = {0, {1, 2, 3}}, got;
    AGAIN(bluebell_mailbox_receive(far, &got, sizeof got, 0, NULL));
    AGAIN(bluebell_mailbox_receive(far, &got, sizeof got, 1000, NULL));
    for (int lap = 0; lap < 3; lap++) {
      for (int slot = 0; slot < 4; slot++, tick.number++)
        OK(bluebell_mailbox_send(near, 0, &tick, sizeof tick, SECOND));
      AGAIN(bluebell_mailbox_send(near, 0, &tick, sizeof tick, 0));
      for (int left = 4; left > 0; left--) {
        OK(bluebell_mailbox_receive(far, &got, sizeof got, SECOND, NULL));
        CHECK(got.number == tick.number - left && got.rest[2] == 3);
      }
    }
    uint64_t arrived;
    OK(bluebell_endpoint_close(near, SECOND));
    OK(bluebell_mailbox_arrived(near, &arrived));
    CHECK(arrived == 12);
    FAILS(bluebell_mailbox_receive(far, &got, sizeof got, SECOND, NULL), CLOSED, "closed");
    OK(bluebell_endpoint_stats(far, stats, 64, &stat_count));
    CHECK(counter("received") == 12);
  }
}

static void sets_and_versions_differ_between_the_ends(void) {
  bluebell_message message;
  More more = {.tag = More_All, .as.All = {.name = "bell", .level = Level_Low, .class_ = 1}}, got;
  pair(mailbox(&More_layout), mailbox(&More_layout));
  OK(bluebell_mailbox_send(near, more.tag, &more.as, More_size(more.tag), 0));
  OK(bluebell_mailbox_receive(far, &got.as, sizeof got.as, SECOND, &message));
  CHECK(message.tag == 700 && message.size == sizeof(Every) && !memcmp(&got.as, &more.as, sizeof(Every)));

  pair(mailbox(&More_layout), mailbox(&Few_layout));
  FAILS(bluebell_mailbox_send(near, More_All, &more.as, sizeof(Every), 0), UNKNOWN_KIND, "700");
  OK(bluebell_mailbox_send(near, More_Ping, NULL, 0, 0));
  OK(bluebell_mailbox_receive(far, NULL, 0, SECOND, &message));
  CHECK(message.tag == Few_Ping && message.size == 0);

  New new = {.id = 1, .venue = 9};
  Old old;
  pair(mailbox(&New_layout), mailbox(&Old_layout));
  OK(bluebell_mailbox_send(near, 0, &new, sizeof new, 0));
  OK(bluebell_mailbox_receive(far, &old, sizeof old, SECOND, NULL));
  OK(bluebell_mailbox_send(far, 0, &old, sizeof old, 0));
  OK(bluebell_mailbox_receive(near, &new, sizeof new, SECOND, NULL));
  CHECK(old.id == 1 && old.reserved[0] == 0 && new.id == 1 && new.venue == 5);

  FAILS(pair_with(mailbox(&Tick_layout), mailbox(&Old_layout), NULL), MISMATCH, "Tick");
  CHECK(!near && !far);
}

static void a_record_waits_for_a_buffer_that_fits(void) {
  bluebell_protocol *protocol;
  bluebell_message message;
  static char buffer[5000];
  OK(bluebell_protocol_records(NULL, &protocol));
  pair(protocol, protocol);
  FAILS(bluebell_mailbox_send(near, 0, buffer, sizeof buffer, 0), INVALID, "4096");
  OK(bluebell_mailbox_send(near, 0, "bluebell", 9, 0));
  FAILS(bluebell_mailbox_receive(far, buffer, 8, SECOND, &message), TOO_SMALL, "9");
  OK(bluebell_mailbox_receive(far, buffer, message.size, 0, NULL));
  CHECK(!strcmp(buffer, "bluebell"));
}

static void a_fan_in_names_its_peers(void) {
  bluebell_fan_in *fan_in;
  uint64_t peer, from;
  Tick tick = {.number = 7};
  OK(bluebell_fan_in_new(worker, &fan_in));
  pair(mailbox(&Tick_layout), mailbox(&Tick_layout));
  OK(bluebell_fan_in_insert(fan_in, &far, &peer));
  FAILS(bluebell_fan_in_insert(fan_in, &far, NULL), INVALID, "null");
  OK(bluebell_fan_in_send(fan_in, peer, 0, &tick, sizeof tick, 0));
  OK(bluebell_mailbox_receive(near, &tick, sizeof tick, SECOND, NULL));
  tick.number++;
  OK(bluebell_mailbox_send(near, 0, &tick, sizeof tick, 0));
  OK(bluebell_endpoint_close(near, SECOND));
  tick.number = 0;
  OK(bluebell_fan_in_receive(fan_in, &tick, sizeof tick, SECOND, &from, NULL));
  CHECK(from == peer && tick.number == 8);
  FAILS(bluebell_fan_in_receive(fan_in, &tick, sizeof tick, 5 * SECOND, &from, NULL), CLOSED, "closed");
  OK(bluebell_fan_in_remove(fan_in, from, &far));
  FAILS(bluebell_fan_in_send(fan_in, peer, 0, &tick, sizeof tick, 0), INVALID, "no peer");
  OK(bluebell_fan_in_destroy(fan_in));
}

static void a_snapshot_is_read_whole(void) {
  bluebell_snapshot *snapshot;
  bluebell_protocol *feed, *reader;
  New new = {.id = 1, .venue = 2};
  Old old;
  uint64_t version;
  FAILS(bluebell_snapshot_new(worker, &Few_layout, &new, sizeof new, &snapshot), INVALID, "message set");
  OK(bluebell_snapshot_new(worker, &New_layout, &new, sizeof new, &snapshot));
  OK(bluebell_protocol_snapshot_feed(snapshot, &feed));
  OK(bluebell_protocol_snapshot_reader(&Old_layout, &reader));
  pair(reader, feed);
  new.id = 2;
  FAILS(bluebell_snapshot_publish(snapshot, &new, 8, NULL), INVALID, "8 bytes");
  OK(bluebell_snapshot_publish(snapshot, &new, sizeof new, NULL));
  OK(bluebell_snapshot_destroy(snapshot));
  OK(bluebell_snapshot_read(near, &old, sizeof old, SECOND, &version));
  CHECK(old.id == 2 && old.reserved[0] == 0 && version == 2);
}

static void a_subscriber_hears_of_all_that_it_missed(void) {
  bluebell_publisher *publisher;
  bluebell_protocol *feed, *subscriber;
  bluebell_publisher_options options = {.size = sizeof options, .history = 16, .slots = 8, .group = "239.1.2.3"};
  bluebell_delivery delivery;
  uint64_t name, lag, session, next = 0, missed = 0;
  Tick tick = {0};
  OK(bluebell_publisher_new(worker, &Few_layout, &options, &publisher));
  OK(bluebell_protocol_feed(publisher, &feed));
  OK(bluebell_protocol_subscriber(&Few_layout, NULL, &subscriber));
  pair(subscriber, feed);
  OK(bluebell_publisher_add(publisher, &far, "state", 6, &name));
  OK(bluebell_subscriber_receive(near, &tick, sizeof tick, SECOND, &delivery));
  CHECK(delivery.kind == BLUEBELL_DELIVERY_SNAPSHOT && !strcmp(delivery.snapshot, "state"));

  FAILS(bluebell_publisher_publish(publisher, 3, &tick, sizeof tick, 0, NULL), INVALID, "tag 3");
  for (tick.number = 0; tick.number < 100; tick.number++, settle())
    OK(bluebell_publisher_publish(publisher, Few_Tock, &tick, sizeof tick, SECOND, NULL));
  OK(bluebell_publisher_lag(publisher, name, &lag));
  CHECK(lag == 100);
  while (next < 100) {
    OK(bluebell_subscriber_receive(near, &tick, sizeof tick, SECOND, &delivery));
    CHECK(delivery.number == next && (delivery.kind == BLUEBELL_DELIVERY_GAP || tick.number == next));
    next += delivery.kind == BLUEBELL_DELIVERY_GAP ? delivery.count : 1;
    missed += delivery.count;
  }
  CHECK(missed > 0);

  OK(bluebell_subscriber_join_group(near, SECOND));
  OK(bluebell_publisher_publish(publisher, Few_Ping, NULL, 0, SECOND, NULL));
  OK(bluebell_subscriber_receive(near, &tick, sizeof tick, SECOND, &delivery));
  OK(bluebell_subscriber_position(near, &session, &next));
  CHECK(delivery.tag == Few_Ping && next == 101 && session);
  OK(bluebell_publisher_stats(publisher, stats, 64, &stat_count));
  CHECK(counter("published") == 101);

  OK(bluebell_endpoint_close(near, SECOND));
  for (int tries = 0; bluebell_publisher_next_departure(publisher, &next) == BLUEBELL_AGAIN; tries++)
    CHECK(tries < 50 && bluebell_simulator_advance(simulator, SECOND / 10) == BLUEBELL_OK);
  CHECK(next == name);
  OK(bluebell_publisher_close(publisher, SECOND));
  OK(bluebell_publisher_destroy(publisher));
}

static void each_call_ends_once(void) {
  bluebell_method *method, *other;
  bluebell_protocol *protocol;
  bluebell_server *server;
  bluebell_request request;
  Tick tick = {.number = 4};
  bluebell_payload payload = {&tick, sizeof tick, "tail", 5}, reply;
  uint64_t call, finished;
  uint32_t code;
  size_t connections;
  OK(bluebell_method_new(1, &Tick_layout, &Tick_layout, BLUEBELL_REQUEST_HAS_BYTES, &method));
  OK(bluebell_method_new(1, NULL, NULL, 0, &other));
  OK(bluebell_protocol_rpc((const bluebell_method *[]){method}, 1, NULL, &protocol));
  pair(protocol, protocol);
  OK(bluebell_server_new(worker, &server));
  OK(bluebell_server_serve(server, method));
  OK(bluebell_server_add(server, &far));
  OK(bluebell_server_connections(server, &connections));
  CHECK(connections == 1 && !far);

  FAILS(bluebell_call_start(near, method, NULL, SECOND, &call), INVALID, "sizes");
  OK(bluebell_call_start(near, method, &payload, SECOND, &call));
  AGAIN(bluebell_call_take(near, call, false, &reply, NULL));
  OK(bluebell_server_next(server, SECOND, &request));
  CHECK(!memcmp(request.payload.value, &tick, sizeof tick) && !strcmp(request.payload.bytes, "tail"));
  FAILS(bluebell_server_reply(server, request.responder, &payload), INVALID, "sizes");
  OK(bluebell_server_reply(server, request.responder, &(bluebell_payload){.value = &tick, .value_size = sizeof tick}));
  FAILS(bluebell_server_fail(server, request.responder, 1), INVALID, "has answered");
  OK(bluebell_call_next_finished(near, SECOND, &finished));
  OK(bluebell_call_take(near, finished, false, &reply, NULL));
  CHECK(finished == call && !memcmp(reply.value, &tick, sizeof tick));
  FAILS(bluebell_call_take(near, call, true, &reply, NULL), INVALID, "has ended");

  OK(bluebell_call_start(near, method, &payload, SECOND, &call));
  OK(bluebell_server_next(server, SECOND, &request));
  OK(bluebell_server_fail(server, request.responder, 404));
  CHECK(bluebell_call_take(near, call, true, &reply, &code) == BLUEBELL_APPLICATION && code == 404);

  OK(bluebell_call_start(near, other, NULL, SECOND, &call));
  AGAIN(bluebell_server_next(server, 1000000, &request));
  CHECK(bluebell_call_take(near, call, true, &reply, NULL) == BLUEBELL_MISMATCH);

  OK(bluebell_call_start(near, method, &payload, 1000000, &call));
  OK(bluebell_server_next(server, SECOND, &request));
  CHECK(bluebell_call_take(near, call, true, &reply, NULL) == BLUEBELL_TIMED_OUT);
  OK(bluebell_call_start(near, method, &payload, SECOND, &call));
  OK(bluebell_call_cancel(near, call));
  OK(bluebell_server_stats(server, stats, 64, &stat_count));
  CHECK(stat_count > 0);

  // One responder and one call are still open.
  OK(bluebell_call_start(near, method, &payload, SECOND, &call));
  OK(bluebell_server_destroy(server));
  OK(bluebell_method_destroy(method));
  OK(bluebell_method_destroy(other));
}

static bluebell_completion complete(bluebell_work work) {
  bluebell_completion completion;
  work.size = sizeof work;
  work.flags |= BLUEBELL_SIGNALED;
  OK(bluebell_queue_post(near, &work));
  settle();
  OK(bluebell_queue_poll_send(near, &completion));
  return completion;
}

static void plain_work_moves_bytes(void) {
  static uint64_t own[8];
  bluebell_domain *ours, *theirs;
  bluebell_region *local, *target;
  bluebell_protocol *protocol;
  bluebell_completion received;
  bluebell_remote remote;
  OK(bluebell_domain_new(device, &ours));
  OK(bluebell_protocol_queue(&protocol));
  OK(pair_with(protocol, protocol, &(bluebell_connect_options){.size = sizeof(bluebell_connect_options), .domain = ours}));
  OK(bluebell_endpoint_domain(far, &theirs));
  FAILS(bluebell_region_new(theirs, 64, 64, &target), INVALID, "flags");
  OK(bluebell_region_new(theirs, 64, BLUEBELL_REMOTE_READ | BLUEBELL_REMOTE_WRITE | BLUEBELL_REMOTE_ATOMIC, &target));
  OK(bluebell_region_register(ours, own, sizeof own, 0, &local));
  OK(bluebell_region_remote(target, &remote));
  const uint64_t *memory = bluebell_region_memory(target), forty = 40;

  CHECK(complete((bluebell_work){.operation = BLUEBELL_WRITE, .id = 9, .inline_bytes = &forty, .length = 8, .remote = remote}).id == 9);
  complete((bluebell_work){.operation = BLUEBELL_FETCH_ADD, .region = local, .length = 8, .remote = remote, .operand = 2});
  CHECK(own[0] == 40 && memory[0] == 42);
  complete((bluebell_work){.operation = BLUEBELL_COMPARE_SWAP, .region = local, .length = 8, .remote = remote, .expected = 42, .operand = 7});
  complete((bluebell_work){.operation = BLUEBELL_READ, .region = local, .offset = 8, .length = 8, .remote = remote});
  CHECK(own[0] == 42 && own[1] == 7);

  OK(bluebell_queue_post_receive(far, target, 16, 16, 5));
  complete((bluebell_work){.operation = BLUEBELL_SEND, .flags = BLUEBELL_WITH_IMMEDIATE, .immediate = 3, .region = local, .length = 16});
  OK(bluebell_queue_poll_receive(far, &received));
  CHECK(received.id == 5 && received.length == 16 && received.immediate == 3 && memory[3] == 7);

  bluebell_work work = {.operation = BLUEBELL_READ, .region = local, .length = 65, .remote = remote};
  FAILS(bluebell_queue_post(near, &work), INVALID, "sizeof");
  work.size = sizeof work;
  FAILS(bluebell_queue_post(near, &work), INVALID, "outside its region");
  OK(bluebell_region_destroy(target));
  work.length = 8;
  OK(bluebell_queue_post(near, &work));
  settle();
  FAILS(bluebell_queue_poll_send(near, &received), FAILED, "access");
  OK(bluebell_region_destroy(local));
  OK(bluebell_domain_destroy(ours));
  OK(bluebell_domain_destroy(theirs));
}

static void *intrude(void *result) {
  Tick tick = {0};
  FAILS(bluebell_mailbox_send(near, 0, &tick, sizeof tick, 0), WRONG_THREAD, "adopt");
  FAILS(bluebell_endpoint_destroy(near), WRONG_THREAD, "adopt");
  OK(bluebell_worker_adopt(worker));
  OK(bluebell_mailbox_send(near, 0, &tick, sizeof tick, 0));
  return result;
}

static void bad_input_changes_nothing(void) {
  bluebell_protocol *protocol;
  bluebell_device *none;
  pthread_t thread;
  Tick tick = {0};
  uint64_t call;
  pair(mailbox(&Tick_layout), mailbox(&Tick_layout));
  FAILS(bluebell_mailbox_send(NULL, 0, &tick, sizeof tick, 0), INVALID, "null");
  FAILS(bluebell_mailbox_send(near, 0, NULL, sizeof tick, 0), INVALID, "null");
  FAILS(bluebell_mailbox_send(near, 0, &tick, 24, 0), INVALID, "24 bytes");
  FAILS(bluebell_mailbox_send(near, 0, &tick, SIZE_MAX, 0), INVALID, "long");
  FAILS(bluebell_call_next_finished(near, 0, &call), INVALID, "another kind");
  FAILS(bluebell_protocol_records(&(bluebell_mailbox_options){0}, &protocol), INVALID, "sizeof");
  FAILS(bluebell_protocol_records(NULL, NULL), INVALID, "null");
  struct { bluebell_mailbox_options known; uint64_t later; } newer = {{.size = sizeof newer}, 1};
  FAILS(bluebell_protocol_records(&newer.known, &protocol), INVALID, "too old");
  newer.later = 0, newer.known.arrival = 9;
  FAILS(bluebell_protocol_records(&newer.known, &protocol), INVALID, "arrival");
  FAILS(bluebell_protocol_mailbox(&(bluebell_layout){"struct A { a: u8, b: u64 }", "A", 0, 16}, NULL, NULL, &protocol), INVALID, "padding");
  FAILS(bluebell_protocol_mailbox(&(bluebell_layout){every_declarations, "Tick", 1, 32}, NULL, NULL, &protocol), INVALID, "fingerprint");
  CHECK(!protocol && bluebell_device_open("no such device", &none) == BLUEBELL_SET_UP && !none);

  CHECK(!pthread_create(&thread, NULL, intrude, NULL) && !pthread_join(thread, NULL));
  FAILS(bluebell_endpoint_status(near), WRONG_THREAD, "adopt");
  OK(bluebell_worker_adopt(worker));
  OK(bluebell_mailbox_receive(far, &tick, sizeof tick, SECOND, NULL));
  AGAIN(bluebell_mailbox_receive(far, &tick, sizeof tick, 1000000, NULL));
}

static void events_reach_the_descriptor(void) {
  bluebell_protocol *protocol = mailbox(&Tick_layout);
  bluebell_connect_options options = {.size = sizeof options, .key = "sixteen bytes...", .key_size = 16, .greeting = "hi", .greeting_size = 3};
  bluebell_listener *listener;
  bluebell_dialer *dialer;
  bluebell_event event;
  Tick tick = {0};
  char text[256];
  uint16_t port;
  size_t size;
  OK(bluebell_listen(worker, "127.0.0.1:0", protocol, &options, &listener));
  OK(bluebell_listener_port(listener, &port));
  snprintf(text, sizeof text, "127.0.0.1:%u", port);
  OK(bluebell_dial(worker, text, protocol, &options, &dialer));
  OK(bluebell_endpoint_destroy(near));
  OK(bluebell_endpoint_destroy(far));
  for (near = far = NULL; !near || !far; settle())
    CHECK((near || bluebell_dialer_poll(dialer, &near) >= 0) && (far || bluebell_listener_accept(listener, 0, &far) >= 0));
  CHECK(bluebell_dialer_poll(dialer, &(bluebell_endpoint *){NULL}) < 0);
  OK(bluebell_dialer_destroy(dialer));
  OK(bluebell_listener_destroy(listener));
  FAILS(bluebell_connect(worker, text, protocol, NULL, &(bluebell_endpoint *){NULL}), CONNECT, "refused");
  OK(bluebell_protocol_destroy(protocol));
  OK(bluebell_endpoint_greeting(far, text, sizeof text, &size));
  CHECK(size == 3 && !strcmp(text, "hi"));

  struct pollfd readable = {.events = POLLIN};
  OK(bluebell_worker_descriptor(worker, &readable.fd));
  OK(bluebell_endpoint_set_token(far, 77));
  while (bluebell_worker_poll(worker, 0, &event) == BLUEBELL_OK || bluebell_worker_arm(worker) == BLUEBELL_AGAIN)
    AGAIN(bluebell_mailbox_receive(far, &tick, sizeof tick, 0, NULL));
  CHECK(poll(&readable, 1, 0) == 0);
  OK(bluebell_mailbox_send(near, 0, &tick, sizeof tick, 0));
  settle();
  CHECK(poll(&readable, 1, 0) == 1);
  do
    OK(bluebell_worker_poll(worker, 0, &event));
  while (event.token != 77);

  OK(bluebell_simulator_set_port_active(simulator, device, false));
  do
    OK(bluebell_worker_poll(worker, SECOND, &event));
  while (event.kind != BLUEBELL_EVENT_PORT_DOWN);
  OK(bluebell_simulator_set_port_active(simulator, device, true));
  OK(bluebell_worker_stats(worker, stats, 1, &stat_count));
  CHECK(stat_count > 1);
}

static void endpoints_outlive_their_worker(void) {
  Tick tick = {.number = 3}, got;
  pair(mailbox(&Tick_layout), mailbox(&Tick_layout));
  OK(bluebell_worker_destroy(worker));
  OK(bluebell_device_destroy(device));
  OK(bluebell_simulator_destroy(simulator));
  OK(bluebell_mailbox_send(near, 0, &tick, sizeof tick, 0));
  OK(bluebell_mailbox_receive(far, &got, sizeof got, SECOND, NULL));
  CHECK(got.number == 3);
  OK(bluebell_endpoint_destroy(near));
  OK(bluebell_endpoint_destroy(far));
}

int main(void) {
  OK(bluebell_simulator_new(BLUEBELL_SIMULATOR_STEPPED, 1, &simulator));
  OK(bluebell_simulator_device(simulator, &device));
  OK(bluebell_worker_new(device, NULL, &worker));
  CHECK(bluebell_device_is_direct(device) && *bluebell_device_name(device) && *bluebell_version());
  messages_arrive_in_order_until_a_close();
  sets_and_versions_differ_between_the_ends();
  a_record_waits_for_a_buffer_that_fits();
  a_fan_in_names_its_peers();
  a_snapshot_is_read_whole();
  a_subscriber_hears_of_all_that_it_missed();
  each_call_ends_once();
  plain_work_moves_bytes();
  bad_input_changes_nothing();
  events_reach_the_descriptor();
  endpoints_outlive_their_worker();
  puts("api.c passed");
}
