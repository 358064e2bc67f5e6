// bluebell: an RDMA driver for latency-critical engines. cbindgen writes this file; do not edit it.
//
// Each function borrows its arguments for the call, unless its comment says who takes or owns one. A handle that
// is given out is null after a failure, and is freed by its `_destroy`, which does nothing with null. Handles may be
// destroyed in any order.
//
// A null pointer is `BLUEBELL_INVALID`, unless the comment allows it. Any other has to be valid: for as many
// elements as are named beside it, or up to a zero byte if it is text.
//
// A worker, and all that is made on it, belong to one thread. Another gets `BLUEBELL_WRONG_THREAD`.
//
// A `timeout_ns` of 0 never waits. Sending and receiving short messages then do not allocate, lock or enter the
// kernel on a ConnectX.
//
// Set the `size` of an options struct, and zero the rest for the defaults. Null stands for them too.

#ifndef BLUEBELL_H
#define BLUEBELL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <bluebell_layout.h>

// The next message, whose number is `number`, is in the buffer.
#define BLUEBELL_DELIVERY_MESSAGE 1

// `count` messages from `number` on are lost to this subscriber.
#define BLUEBELL_DELIVERY_GAP 2

// `snapshot` is the publisher's state just before the next message.
#define BLUEBELL_DELIVERY_SNAPSHOT 3

// The publisher is not the one that this subscriber resumes from.
#define BLUEBELL_DELIVERY_RESTARTED 4

// Peers may READ it.
#define BLUEBELL_REMOTE_READ 1

// Peers may WRITE it.
#define BLUEBELL_REMOTE_WRITE 2

// Peers may use atomics on it.
#define BLUEBELL_REMOTE_ATOMIC 4

// A time that never runs out.
#define BLUEBELL_FOREVER 18446744073709551615ull

// A completion announces each message. It is right on every device, and the receiver can sleep.
#define BLUEBELL_ARRIVAL_IMMEDIATE 0

// The receiver polls a stamp, which is fastest. Where the device promises no order, it polls a checksum.
#define BLUEBELL_ARRIVAL_STAMPED 1

// The receiver polls a checksum.
#define BLUEBELL_ARRIVAL_CHECKSUMMED 2

// The handshake goes over TCP.
#define BLUEBELL_CARRIER_TCP 0

// The handshake goes through librdmacm.
#define BLUEBELL_CARRIER_RDMA_CM 1

// A slow subscriber loses the oldest messages, and is told which.
#define BLUEBELL_SLOW_GAP 0

// The publisher waits for a slow subscriber.
#define BLUEBELL_SLOW_BACK_PRESSURE 1

// A slow subscriber is disconnected.
#define BLUEBELL_SLOW_DISCONNECT 2

// Sends to the peer's next receive.
#define BLUEBELL_SEND 1

// Writes to the peer's memory.
#define BLUEBELL_WRITE 2

// Reads from it.
#define BLUEBELL_READ 3

// Replaces 8 bytes of it with `operand` if they are `expected`, and reads what they were.
#define BLUEBELL_COMPARE_SWAP 4

// Adds `operand` to 8 bytes of it, and reads what they were.
#define BLUEBELL_FETCH_ADD 5

// The work has a completion, with its `id`.
#define BLUEBELL_SIGNALED 1

// It starts only when earlier READs and atomics have ended.
#define BLUEBELL_FENCED 2

// It carries `immediate`, and a WRITE then takes a receive.
#define BLUEBELL_WITH_IMMEDIATE 4

// The request has bytes of any length, after its layout if it has one.
#define BLUEBELL_REQUEST_HAS_BYTES 1

// The same for the reply.
#define BLUEBELL_REPLY_HAS_BYTES 2

// It has no thread and a virtual clock, and runs only within waits and `bluebell_simulator_advance`.
#define BLUEBELL_SIMULATOR_STEPPED 1

// Its cards take every liberty that a real one may.
#define BLUEBELL_SIMULATOR_CHAOS 2

// Something that has `token` may have news.
#define BLUEBELL_EVENT_READY 1

// `port` has come up.
#define BLUEBELL_EVENT_PORT_ACTIVE 2

// `port` has gone down.
#define BLUEBELL_EVENT_PORT_DOWN 3

// The addresses of `port` have changed.
#define BLUEBELL_EVENT_ADDRESS_CHANGED 4

// The device has failed, and every connection with it.
#define BLUEBELL_EVENT_DEVICE_FAILED 5

// How a call ended. Later versions may add negative ones.
enum bluebell_status
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // It is done.
  BLUEBELL_OK = 0,
  // There was nothing to take, or no room, within the time given. Nothing was done.
  BLUEBELL_AGAIN = 1,
  // A null pointer, a wrong size, an unknown number, or an endpoint of another kind. Nothing was done.
  BLUEBELL_INVALID = -1,
  // The handle belongs to another thread's worker. Nothing was done.
  BLUEBELL_WRONG_THREAD = -2,
  // The host or the device cannot do it.
  BLUEBELL_SET_UP = -3,
  // No connection was made.
  BLUEBELL_CONNECT = -4,
  // The two ends' layouts or protocols differ.
  BLUEBELL_MISMATCH = -5,
  // The connection was closed gracefully, and everything sent to this end has been taken.
  BLUEBELL_CLOSED = -6,
  // The connection has ended in any other way.
  BLUEBELL_DISCONNECTED = -7,
  // The buffer is too small for the next message, which stays where it is.
  BLUEBELL_TOO_SMALL = -8,
  // One end lacks the kind of a message, which was skipped or not sent. The connection works on.
  BLUEBELL_UNKNOWN_KIND = -9,
  // A call or a close ran out of time.
  BLUEBELL_TIMED_OUT = -10,
  // The server failed the call with a code of its own.
  BLUEBELL_APPLICATION = -11,
  // A call, a read or a work request failed in any other way.
  BLUEBELL_FAILED = -12,
  // bluebell has a bug. Destroy the handle, and please report the message.
  BLUEBELL_PANIC = -13,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum bluebell_status bluebell_status;
#else
typedef int32_t bluebell_status;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// An RDMA device. Any thread may use it.
typedef struct bluebell_device bluebell_device;

// A connection in the making.
typedef struct bluebell_dialer bluebell_dialer;

// The unit of trust: its connections can reach its memory. Any thread may use it.
typedef struct bluebell_domain bluebell_domain;

// One end of a connection, of the kind that its protocol says.
typedef struct bluebell_endpoint bluebell_endpoint;

// Receives from many mailboxes of one worker, one message from each in turn.
typedef struct bluebell_fan_in bluebell_fan_in;

// Accepts connections on one address.
typedef struct bluebell_listener bluebell_listener;

// A method's number and types. Any thread may use it.
typedef struct bluebell_method bluebell_method;

// A kind of endpoint, with its layouts and options: what to connect as. Any thread may use it.
typedef struct bluebell_protocol bluebell_protocol;

// Numbers messages from zero, and sends each to all its subscribers.
typedef struct bluebell_publisher bluebell_publisher;

// Registered memory. Any thread may use it.
typedef struct bluebell_region bluebell_region;

// Answers calls from many connections of one worker.
typedef struct bluebell_server bluebell_server;

// A network of simulated cards in this process. Any thread may use it.
typedef struct bluebell_simulator bluebell_simulator;

// A value that is published for peers to read.
typedef struct bluebell_snapshot bluebell_snapshot;

// One thread's share of a device.
typedef struct bluebell_worker bluebell_worker;

// How to set up a broadcast's publisher.
typedef struct bluebell_publisher_options {
  // `sizeof` this struct.
  size_t size;
  // A multicast group to send to as well, such as "239.1.2.3".
  const char *group;
  // How many messages it keeps; 4,096 by default.
  size_t history;
  // How many each subscriber's ring holds; 1,024 by default.
  uint32_t slots;
  // One of `BLUEBELL_SLOW_*`.
  uint32_t slow;
} bluebell_publisher_options;

// How to set up a broadcast's subscriber.
typedef struct bluebell_subscriber_options {
  // `sizeof` this struct.
  size_t size;
  // With `next`, what `bluebell_subscriber_position` gave an earlier subscriber, to go on from there.
  uint64_t session;
  // See `session`.
  uint64_t next;
  // One of `BLUEBELL_ARRIVAL_*`.
  uint32_t arrival;
  // How many messages its ring holds; 1,024 by default.
  uint32_t slots;
} bluebell_subscriber_options;

// What a subscriber gets next.
typedef struct bluebell_delivery {
  // One of `BLUEBELL_DELIVERY_*`.
  uint32_t kind;
  // A message's kind in a set, and otherwise 0.
  uint16_t tag;
  // A message's number, or the first of a gap.
  uint64_t number;
  // The messages in a gap.
  uint64_t count;
  // The bytes of a message or a snapshot.
  size_t size;
  // The subscriber owns it until it is destroyed.
  const void *snapshot;
} bluebell_delivery;

// How to connect, whatever the protocol. All that it points to is copied, or shared.
typedef struct bluebell_connect_options {
  // `sizeof` this struct.
  size_t size;
  // At least 16 random bytes that both ends have to hold.
  const void *key;
  // Their number.
  size_t key_size;
  // Up to 256 bytes for the peer's program.
  const void *greeting;
  // Their number.
  size_t greeting_size;
  // How long a handshake may take; 10 s by default.
  uint64_t timeout_ns;
  // How soon a dead or frozen peer is reported; 10 s by default. `BLUEBELL_FOREVER` sends no keepalives.
  uint64_t keepalive_ns;
  // The token of the event that says that a listener or a dialer can go on. With 0 there is none.
  uint64_t token;
  // The domain to join, whose memory the peer can reach. By default the connection has its own.
  const struct bluebell_domain *domain;
  // One of `BLUEBELL_CARRIER_*`.
  uint32_t carrier;
  // The device's port, from 1.
  uint32_t port;
  // One more than the index of the GID to use.
  uint32_t gid;
  // The traffic class of RoCE packets.
  uint32_t traffic_class;
  // How many sends and how many receives a plain queue holds.
  uint32_t send_depth;
  // See `send_depth`.
  uint32_t receive_depth;
} bluebell_connect_options;

// What was received. After `BLUEBELL_TOO_SMALL` it has the size that is needed, and after
// `BLUEBELL_UNKNOWN_KIND` the tag.
typedef struct bluebell_message {
  // Its bytes.
  size_t size;
  // Its kind in a set, and otherwise 0.
  uint16_t tag;
} bluebell_message;

// How to set up a mailbox.
typedef struct bluebell_mailbox_options {
  // `sizeof` this struct.
  size_t size;
  // One of `BLUEBELL_ARRIVAL_*`, for what this end receives.
  uint32_t arrival;
  // How many messages it holds each way; 64 by default.
  uint32_t slots;
  // For records, the size of each ring; 64 KiB by default.
  uint32_t ring_bytes;
  // The longest record; 4,096 bytes by default.
  uint32_t max_record;
} bluebell_mailbox_options;

// A peer's way to a region, which the program sends it.
typedef struct bluebell_remote {
  // Its first byte.
  uint64_t address;
  // Its bytes.
  uint64_t size;
  // Its remote key.
  uint32_t key;
  // Zero.
  uint32_t reserved;
} bluebell_remote;

// One operation.
typedef struct bluebell_work {
  // `sizeof` this struct.
  size_t size;
  // `BLUEBELL_SEND`, or one of those after it.
  uint32_t operation;
  // Any of `BLUEBELL_SIGNALED` and those after it.
  uint32_t flags;
  // What its completion says.
  uint64_t id;
  // The local memory, whose bytes the device uses until the work has ended.
  const struct bluebell_region *region;
  // Where in that it starts.
  size_t offset;
  // Without a region, bytes to send that are copied at once. At most 220 go by BlueFlame.
  const void *inline_bytes;
  // How many bytes it moves.
  size_t length;
  // The peer's memory.
  struct bluebell_remote remote;
  // Where in that it starts.
  size_t remote_offset;
  // Of an atomic.
  uint64_t operand;
  // See `BLUEBELL_COMPARE_SWAP`.
  uint64_t expected;
  // See `BLUEBELL_WITH_IMMEDIATE`.
  uint32_t immediate;
  // Zero.
  uint32_t reserved;
} bluebell_work;

// How work or a receive has ended.
typedef struct bluebell_completion {
  // As it was posted.
  uint64_t id;
  // The bytes that a receive got.
  size_t length;
  // `BLUEBELL_SIGNALED` if it has an `id`, and `BLUEBELL_WITH_IMMEDIATE` if it has an `immediate`.
  uint32_t flags;
  // The sender's.
  uint32_t immediate;
} bluebell_completion;

// How to set up RPC.
typedef struct bluebell_rpc_options {
  // `sizeof` this struct.
  size_t size;
  // The longest request or reply.
  size_t max_payload;
  // One of `BLUEBELL_ARRIVAL_*`, for what this end receives.
  uint32_t arrival;
  // How many calls can be in flight.
  uint32_t calls;
} bluebell_rpc_options;

// A request or a reply. One that is received need not be aligned, so copy its value out.
typedef struct bluebell_payload {
  // The value of its layout, if it has one.
  const void *value;
  // That layout's size.
  size_t value_size;
  // Its bytes, if it has any.
  const void *bytes;
  // Their number.
  size_t bytes_size;
} bluebell_payload;

// A call that waits for its answer.
typedef struct bluebell_request {
  // What to answer it by, now or later.
  uint64_t responder;
  // The server owns it until the next request is taken.
  struct bluebell_payload payload;
  // Its method's number.
  uint16_t method;
} bluebell_request;

// One counter. The Rust reference says what each name counts.
typedef struct bluebell_stat {
  // It ends in a zero byte.
  char name[40];
  // Its count.
  uint64_t value;
} bluebell_stat;

// How to make a worker.
typedef struct bluebell_worker_options {
  // `sizeof` this struct.
  size_t size;
  // Gives nanoseconds that never go back, in place of the system's clock. It must not call bluebell.
  uint64_t (*clock)(void *context);
  // What `clock` is given. The caller keeps it valid while the worker or anything made on it lives.
  void *clock_context;
  // How often it asks the kernel for port events; 10 ms by default. `BLUEBELL_FOREVER` saves that system call.
  uint64_t check_interval_ns;
} bluebell_worker_options;

// What a worker reports.
typedef struct bluebell_event {
  // One of `BLUEBELL_EVENT_*`. Pass over any other.
  uint32_t kind;
  // The port that it is about.
  uint32_t port;
  // The token that it names.
  uint64_t token;
} bluebell_event;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Starts a new session. The layout is copied, and the caller owns `*publisher`.
bluebell_status bluebell_publisher_new(struct bluebell_worker *worker,
                                       const bluebell_layout *messages,
                                       const struct bluebell_publisher_options *options,
                                       struct bluebell_publisher **publisher);

// The publisher's end of a subscriber's connection. The caller owns `*protocol`.
bluebell_status bluebell_protocol_feed(struct bluebell_publisher *publisher, struct bluebell_protocol **protocol);

// Takes `*feed`, sets that to null, and starts to serve its subscriber.
//
// Unless `snapshot` is null, one that cannot go on exactly where it was is first sent a copy of it: the state
// after the last message published. `subscriber`, which may be null, is given its number.
bluebell_status bluebell_publisher_add(struct bluebell_publisher *publisher,
                                       struct bluebell_endpoint **feed,
                                       const void *snapshot,
                                       size_t snapshot_size,
                                       uint64_t *subscriber);

// Publishes a copy of a message. `tag` is its kind in a set, and otherwise 0. `number` may be null.
bluebell_status bluebell_publisher_publish(struct bluebell_publisher *publisher,
                                           uint16_t tag,
                                           const void *message,
                                           size_t size,
                                           uint64_t timeout_ns,
                                           uint64_t *number);

// Gives how many messages a subscriber is not known to have taken. It is `BLUEBELL_AGAIN` for one that has
// left or has joined the group. It borrows the publisher.
bluebell_status bluebell_publisher_lag(struct bluebell_publisher *publisher, uint64_t subscriber, uint64_t *lag);

// Drives the worker, and gives the next subscriber that has left, with the reason in `bluebell_last_error`.
// It borrows the publisher.
bluebell_status bluebell_publisher_next_departure(struct bluebell_publisher *publisher, uint64_t *subscriber);

// Publishes no more, and waits until each subscriber has all that it is owed. It borrows the publisher.
bluebell_status bluebell_publisher_close(struct bluebell_publisher *publisher, uint64_t timeout_ns);

// Takes the publisher, and aborts the connections that it still has.
bluebell_status bluebell_publisher_destroy(struct bluebell_publisher *publisher);

// A subscriber to a broadcast. The layout is copied, and the caller owns `*protocol`.
bluebell_status bluebell_protocol_subscriber(const bluebell_layout *messages,
                                             const struct bluebell_subscriber_options *options,
                                             struct bluebell_protocol **protocol);

// Takes new messages from the publisher's multicast group from now on. It borrows the subscriber.
bluebell_status bluebell_subscriber_join_group(struct bluebell_endpoint *subscriber, uint64_t timeout_ns);

// Takes what comes next. A message is copied into the caller's buffer, which has room for the longest kind.
bluebell_status bluebell_subscriber_receive(struct bluebell_endpoint *subscriber,
                                            void *buffer,
                                            size_t capacity,
                                            uint64_t timeout_ns,
                                            struct bluebell_delivery *delivery);

// Gives what to resume from on another connection, or `BLUEBELL_AGAIN` before its start is known. It borrows
// the subscriber.
bluebell_status bluebell_subscriber_position(struct bluebell_endpoint *subscriber, uint64_t *session, uint64_t *next);

// Takes the protocol. What was made with it goes on.
bluebell_status bluebell_protocol_destroy(struct bluebell_protocol *protocol);

// Connects to the listener at "host:port", and drives the worker meanwhile. The caller owns `*endpoint`.
bluebell_status bluebell_connect(struct bluebell_worker *worker,
                                 const char *address,
                                 const struct bluebell_protocol *protocol,
                                 const struct bluebell_connect_options *options,
                                 struct bluebell_endpoint **endpoint);

// Starts to connect to a numeric "address:port", and never waits. The caller owns `*dialer`.
bluebell_status bluebell_dial(struct bluebell_worker *worker,
                              const char *address,
                              const struct bluebell_protocol *protocol,
                              const struct bluebell_connect_options *options,
                              struct bluebell_dialer **dialer);

// Goes as far as it can. After `BLUEBELL_OK` the caller owns `*endpoint`, and still has to destroy the dialer.
bluebell_status bluebell_dialer_poll(struct bluebell_dialer *dialer, struct bluebell_endpoint **endpoint);

// Takes the dialer, and gives up its call.
bluebell_status bluebell_dialer_destroy(struct bluebell_dialer *dialer);

// Listens on "host:port", and on no other address. The caller owns `*listener`.
bluebell_status bluebell_listen(struct bluebell_worker *worker,
                                const char *address,
                                const struct bluebell_protocol *protocol,
                                const struct bluebell_connect_options *options,
                                struct bluebell_listener **listener);

// Gives its port, which the kernel chose if it was given 0. It borrows the listener.
bluebell_status bluebell_listener_port(struct bluebell_listener *listener, uint16_t *port);

// Gives the next connection. A handshake that fails is that caller's affair. The caller owns `*endpoint`.
bluebell_status bluebell_listener_accept(struct bluebell_listener *listener,
                                         uint64_t timeout_ns,
                                         struct bluebell_endpoint **endpoint);

// Takes the listener. Its connections go on.
bluebell_status bluebell_listener_destroy(struct bluebell_listener *listener);

// Connects two endpoints on one worker, with no socket, as a test may want. The caller owns both.
bluebell_status bluebell_pair(struct bluebell_worker *worker,
                              const struct bluebell_protocol *first_protocol,
                              const struct bluebell_protocol *second_protocol,
                              const struct bluebell_connect_options *options,
                              struct bluebell_endpoint **first,
                              struct bluebell_endpoint **second);

// `BLUEBELL_OK` while the peer is there. It drives the worker, and borrows the endpoint.
bluebell_status bluebell_endpoint_status(struct bluebell_endpoint *endpoint);

// Sets the token of its events, and raises one. An RPC endpoint has none of its own to set. It borrows the
// endpoint.
bluebell_status bluebell_endpoint_set_token(struct bluebell_endpoint *endpoint, uint64_t token);

// Copies the peer's greeting, which has at most 256 bytes, and gives its size. It borrows all three.
bluebell_status bluebell_endpoint_greeting(struct bluebell_endpoint *endpoint,
                                           void *buffer,
                                           size_t capacity,
                                           size_t *size);

// Gives the domain whose memory its work can use, and its peer can reach. The caller owns `*domain`.
bluebell_status bluebell_endpoint_domain(struct bluebell_endpoint *endpoint, struct bluebell_domain **domain);

// Ends its sending, and waits until all that it sent is in the peer's memory. It can still receive.
//
// With a timeout of 0, call it until it gives something else than `BLUEBELL_AGAIN`. Any other timeout that
// runs out aborts the connection. It borrows the endpoint, which still has to be destroyed.
bluebell_status bluebell_endpoint_close(struct bluebell_endpoint *endpoint, uint64_t timeout_ns);

// Takes the endpoint. One that has not been closed is aborted, and what it has sent may be lost.
bluebell_status bluebell_endpoint_destroy(struct bluebell_endpoint *endpoint);

// Makes an empty fan-in. The caller owns `*fan_in`.
bluebell_status bluebell_fan_in_new(struct bluebell_worker *worker, struct bluebell_fan_in **fan_in);

// Takes `*mailbox`, sets that to null, and gives the number of its peer.
bluebell_status bluebell_fan_in_insert(struct bluebell_fan_in *fan_in,
                                       struct bluebell_endpoint **mailbox,
                                       uint64_t *peer);

// As `bluebell_mailbox_receive`, from the next peer in turn that has a message.
//
// After a negative status `*peer` says whose it is. One whose connection has ended is reported once, and stays
// until it is removed. The others go on.
bluebell_status bluebell_fan_in_receive(struct bluebell_fan_in *fan_in,
                                        void *buffer,
                                        size_t capacity,
                                        uint64_t timeout_ns,
                                        uint64_t *peer,
                                        struct bluebell_message *message);

// As `bluebell_mailbox_send`, to one of its peers. The bytes are copied.
bluebell_status bluebell_fan_in_send(struct bluebell_fan_in *fan_in,
                                     uint64_t peer,
                                     uint16_t tag,
                                     const void *message,
                                     size_t size,
                                     uint64_t timeout_ns);

// Takes a peer's mailbox out, with all that it has not delivered. The caller owns `*mailbox`.
bluebell_status bluebell_fan_in_remove(struct bluebell_fan_in *fan_in,
                                       uint64_t peer,
                                       struct bluebell_endpoint **mailbox);

// Takes the fan-in, and aborts the mailboxes that it still has.
bluebell_status bluebell_fan_in_destroy(struct bluebell_fan_in *fan_in);

// A mailbox that sends one layout or set, and receives another. Null stands for a direction that carries
// nothing. The layouts are copied, and the caller owns `*protocol`.
bluebell_status bluebell_protocol_mailbox(const bluebell_layout *sends,
                                          const bluebell_layout *receives,
                                          const struct bluebell_mailbox_options *options,
                                          struct bluebell_protocol **protocol);

// A mailbox of records, which are bytes of any length up to a limit. The caller owns `*protocol`.
bluebell_status bluebell_protocol_records(const struct bluebell_mailbox_options *options,
                                          struct bluebell_protocol **protocol);

// Sends a message or a record. `tag` is its kind in a set, and otherwise 0. The bytes are copied.
bluebell_status bluebell_mailbox_send(struct bluebell_endpoint *mailbox,
                                      uint16_t tag,
                                      const void *message,
                                      size_t size,
                                      uint64_t timeout_ns);

// Copies the next message into the caller's buffer. `message` may be null.
bluebell_status bluebell_mailbox_receive(struct bluebell_endpoint *mailbox,
                                         void *buffer,
                                         size_t capacity,
                                         uint64_t timeout_ns,
                                         struct bluebell_message *message);

// Gives how many of the messages that it has sent are known to be in the peer's memory. It borrows the mailbox.
bluebell_status bluebell_mailbox_arrived(struct bluebell_endpoint *mailbox, uint64_t *count);

// Makes a domain. The caller owns `*domain`.
bluebell_status bluebell_domain_new(const struct bluebell_device *device, struct bluebell_domain **domain);

// Takes the handle. The domain lives on for its regions and connections.
bluebell_status bluebell_domain_destroy(struct bluebell_domain *domain);

// Allocates and registers zeroed memory. `access` is any of `BLUEBELL_REMOTE_*`. The caller owns `*region`,
// which owns the memory.
bluebell_status bluebell_region_new(const struct bluebell_domain *domain,
                                    size_t size,
                                    uint32_t access,
                                    struct bluebell_region **region);

// Registers the caller's own memory, which is aligned to 8 bytes. The caller keeps it valid and writable until
// the domain and all that was made in it have been destroyed, and owns `*region`.
bluebell_status bluebell_region_register(const struct bluebell_domain *domain,
                                         void *memory,
                                         size_t size,
                                         uint32_t access,
                                         struct bluebell_region **region);

// Its first byte, or null for a null region. The region owns it. Work and peers change it at any time, so read
// only what a completion or a message has announced.
void *bluebell_region_memory(const struct bluebell_region *region);

// Gives a peer's way to all of it. It borrows the region.
bluebell_status bluebell_region_remote(const struct bluebell_region *region, struct bluebell_remote *remote);

// Takes the region, and revokes its keys. Work that still names it fails.
bluebell_status bluebell_region_destroy(struct bluebell_region *region);

// A plain queue pair, with the handshake and keepalives of any connection. The caller owns `*protocol`.
bluebell_status bluebell_protocol_queue(struct bluebell_protocol **protocol);

// Posts one operation. The struct and inline bytes are copied.
bluebell_status bluebell_queue_post(struct bluebell_endpoint *queue, const struct bluebell_work *work);

// Posts a receive into part of a region, whose bytes the device owns until it has ended. Without a region it
// takes only an immediate.
bluebell_status bluebell_queue_post_receive(struct bluebell_endpoint *queue,
                                            const struct bluebell_region *region,
                                            size_t offset,
                                            size_t length,
                                            uint64_t id);

// Gives the next completion of work, which ends all the work before it too. After `BLUEBELL_FAILED` it is that
// of work that failed. It borrows the queue.
bluebell_status bluebell_queue_poll_send(struct bluebell_endpoint *queue, struct bluebell_completion *completion);

// Gives the next receive that has succeeded, or why the connection has ended. It borrows the queue.
bluebell_status bluebell_queue_poll_receive(struct bluebell_endpoint *queue, struct bluebell_completion *completion);

// Declares a method. A part with neither a layout nor bytes is empty. `flags` are `BLUEBELL_*_HAS_BYTES`.
// The layouts are copied, and the caller owns `*method`.
bluebell_status bluebell_method_new(uint16_t id,
                                    const bluebell_layout *request,
                                    const bluebell_layout *reply,
                                    uint32_t flags,
                                    struct bluebell_method **method);

// Takes the method. Whatever was given it has a copy.
bluebell_status bluebell_method_destroy(struct bluebell_method *_method);

// RPC, at either end. The layouts of these methods are checked on connecting, and may differ in version.
// They are copied, and the caller owns `*protocol`.
bluebell_status bluebell_protocol_rpc(const struct bluebell_method *const *methods,
                                      size_t method_count,
                                      const struct bluebell_rpc_options *options,
                                      struct bluebell_protocol **protocol);

// Starts a call, which fails if it has no reply within `deadline_ns`. The request is copied, and null is an
// empty one. `*call` is the caller's until `bluebell_call_take` ends it, or it is cancelled.
bluebell_status bluebell_call_start(struct bluebell_endpoint *client,
                                    const struct bluebell_method *method,
                                    const struct bluebell_payload *request,
                                    uint64_t deadline_ns,
                                    uint64_t *call);

// Gives a call's outcome, and waits for that if `waits`. Any status but `BLUEBELL_AGAIN` ends the call.
//
// The client owns the reply until the next one is taken. `code`, which may be null, is given the server's
// own after `BLUEBELL_APPLICATION`.
bluebell_status bluebell_call_take(struct bluebell_endpoint *client,
                                   uint64_t call,
                                   bool waits,
                                   struct bluebell_payload *reply,
                                   uint32_t *code);

// Names a call that has an outcome to take, each once. It borrows the client.
bluebell_status bluebell_call_next_finished(struct bluebell_endpoint *client, uint64_t timeout_ns, uint64_t *call);

// Ends a call. A reply that comes later is discarded. It borrows the client.
bluebell_status bluebell_call_cancel(struct bluebell_endpoint *client, uint64_t call);

// Makes a server with no method and no connection. The caller owns `*server`.
bluebell_status bluebell_server_new(struct bluebell_worker *worker, struct bluebell_server **server);

// Takes calls of this method, which is copied. Calls of others fail at once.
bluebell_status bluebell_server_serve(struct bluebell_server *server, const struct bluebell_method *method);

// Takes `*connection`, sets that to null, and serves it until it ends.
bluebell_status bluebell_server_add(struct bluebell_server *server, struct bluebell_endpoint **connection);

// Gives the next request, whose responder is the caller's until it has replied or failed it. It does not
// wait while the server has no connection.
bluebell_status bluebell_server_next(struct bluebell_server *server,
                                     uint64_t timeout_ns,
                                     struct bluebell_request *request);

// Answers a request. The reply is copied, and null is an empty one. Any status but `BLUEBELL_INVALID` ends
// the responder.
bluebell_status bluebell_server_reply(struct bluebell_server *server,
                                      uint64_t responder,
                                      const struct bluebell_payload *reply);

// Fails a request with a code of the program's own, and ends the responder.
bluebell_status bluebell_server_fail(struct bluebell_server *server, uint64_t responder, uint32_t code);

// Gives how many connections it serves. It borrows the server.
bluebell_status bluebell_server_connections(struct bluebell_server *server, size_t *count);

// Takes the server, and aborts its connections.
bluebell_status bluebell_server_destroy(struct bluebell_server *server);

// Starts one. `flags` are any of `BLUEBELL_SIMULATOR_*`. The caller owns `*simulator`.
bluebell_status bluebell_simulator_new(uint32_t flags, uint64_t seed, struct bluebell_simulator **simulator);

// Plugs in another card, and opens it. The caller owns `*device`.
bluebell_status bluebell_simulator_device(const struct bluebell_simulator *simulator, struct bluebell_device **device);

// Runs the cards until its clock has moved on by so long. It borrows the simulator.
bluebell_status bluebell_simulator_advance(const struct bluebell_simulator *simulator, uint64_t nanoseconds);

// Takes the port of one of its devices up or down. It borrows both.
bluebell_status bluebell_simulator_set_port_active(const struct bluebell_simulator *simulator,
                                                   const struct bluebell_device *device,
                                                   bool is_active);

// Takes the handle. The network runs on for its devices.
bluebell_status bluebell_simulator_destroy(struct bluebell_simulator *simulator);

// Publishes a first value, which is copied. The caller owns `*snapshot`.
bluebell_status bluebell_snapshot_new(struct bluebell_worker *worker,
                                      const bluebell_layout *layout,
                                      const void *value,
                                      size_t size,
                                      struct bluebell_snapshot **snapshot);

// Replaces the value with a copy of this one. `version`, which may be null, counts the values from 1.
bluebell_status bluebell_snapshot_publish(struct bluebell_snapshot *snapshot,
                                          const void *value,
                                          size_t size,
                                          uint64_t *version);

// Takes the snapshot. Its readers go on reading the last value while their feeds live.
bluebell_status bluebell_snapshot_destroy(struct bluebell_snapshot *snapshot);

// The publisher's end of a reader's connection, which has only to be kept. The caller owns `*protocol`.
bluebell_status bluebell_protocol_snapshot_feed(struct bluebell_snapshot *snapshot,
                                                struct bluebell_protocol **protocol);

// A reader of a snapshot. The layout is copied, and the caller owns `*protocol`.
bluebell_status bluebell_protocol_snapshot_reader(const bluebell_layout *layout, struct bluebell_protocol **protocol);

// Copies a whole value into the caller's. With a timeout of 0 it starts a read, which a later call gives.
// `version` may be null.
bluebell_status bluebell_snapshot_read(struct bluebell_endpoint *reader,
                                       void *value,
                                       size_t size,
                                       uint64_t timeout_ns,
                                       uint64_t *version);

// Fills the caller's array with up to `capacity` of a worker's counters, and gives how many it has.
bluebell_status bluebell_worker_stats(struct bluebell_worker *worker,
                                      struct bluebell_stat *stats,
                                      size_t capacity,
                                      size_t *count);

// As `bluebell_worker_stats`, into the caller's array, for any endpoint but a feed.
bluebell_status bluebell_endpoint_stats(struct bluebell_endpoint *endpoint,
                                        struct bluebell_stat *stats,
                                        size_t capacity,
                                        size_t *count);

// As `bluebell_worker_stats`, into the caller's array, for a server and its connections.
bluebell_status bluebell_server_stats(struct bluebell_server *server,
                                      struct bluebell_stat *stats,
                                      size_t capacity,
                                      size_t *count);

// As `bluebell_worker_stats`, into the caller's array, for a publisher.
bluebell_status bluebell_publisher_stats(struct bluebell_publisher *publisher,
                                         struct bluebell_stat *stats,
                                         size_t capacity,
                                         size_t *count);

// Why this thread's last call with a negative status failed. The library owns the text, which lasts until
// the next such call.
const char *bluebell_last_error(void);

// The library's version, such as "0.1.0". The text lasts for ever.
const char *bluebell_version(void);

// Opens the device of this name, or the best one if that is null. The caller owns `*device`.
bluebell_status bluebell_device_open(const char *name, struct bluebell_device **device);

// The device's name, or null for a null device. The device owns the text.
const char *bluebell_device_name(const struct bluebell_device *device);

// Whether it writes the card's queues itself, and does not go through verbs. It borrows the device.
bool bluebell_device_is_direct(const struct bluebell_device *device);

// Takes the handle. The device stays open for all that was made from it.
bluebell_status bluebell_device_destroy(struct bluebell_device *device);

// Makes a worker for this thread. The caller owns `*worker`.
bluebell_status bluebell_worker_new(const struct bluebell_device *device,
                                    const struct bluebell_worker_options *options,
                                    struct bluebell_worker **worker);

// Makes a worker, and all that was made on it, this thread's. Its last thread must have finished with them,
// in a way that orders memory, such as a mutex or `pthread_create`. It borrows the worker.
bluebell_status bluebell_worker_adopt(struct bluebell_worker *worker);

// Advances all that was made on it, and gives its next event. It borrows the worker.
bluebell_status bluebell_worker_poll(struct bluebell_worker *worker, uint64_t timeout_ns, struct bluebell_event *event);

// Gives the descriptor that turns readable when an armed worker has work. The worker owns it.
bluebell_status bluebell_worker_descriptor(struct bluebell_worker *worker, int *descriptor);

// After `BLUEBELL_OK` the thread may sleep on the descriptor. After `BLUEBELL_AGAIN`, poll first. Only
// endpoints with `BLUEBELL_ARRIVAL_IMMEDIATE` wake it. It borrows the worker.
bluebell_status bluebell_worker_arm(struct bluebell_worker *worker);

// Takes the handle. The worker lives on until all that was made on it has been destroyed too.
bluebell_status bluebell_worker_destroy(struct bluebell_worker *worker);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* BLUEBELL_H */
