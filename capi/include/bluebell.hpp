// bluebell for C++17: owners of the C handles, and endpoints that are typed by generated layouts.
//
// Setting up throws `bluebell::error`, or aborts in a program without exceptions. Sending, receiving and calling
// are `noexcept`, and give a `status`. Whatever is not here is reached by `get()` and bluebell.h.
#ifndef BLUEBELL_HPP
#define BLUEBELL_HPP

#include <bluebell.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace bluebell {

// A timeout of zero or less never waits.
using timeout = std::chrono::nanoseconds;
inline constexpr timeout forever = timeout::max();

// Stands for a direction, a request or a reply that carries nothing.
struct nothing {};
// Stands for a request or a reply that is bytes of any length.
using bytes = std::string_view;

template <> struct traits<nothing> {
  static constexpr const bluebell_layout *layout = nullptr;
  static constexpr bool is_set = false;
};
template <> struct traits<bytes> : traits<nothing> {};

#define BLUEBELL_NUMBER(Type, name)                                                                                    \
  template <> struct traits<Type> {                                                                                    \
    static constexpr bluebell_layout described = {nullptr, name, 0, sizeof(Type)};                                     \
    static constexpr const bluebell_layout *layout = &described;                                                       \
    static constexpr bool is_set = false;                                                                              \
  }
BLUEBELL_NUMBER(uint8_t, "u8");
BLUEBELL_NUMBER(uint16_t, "u16");
BLUEBELL_NUMBER(uint32_t, "u32");
BLUEBELL_NUMBER(uint64_t, "u64");
BLUEBELL_NUMBER(int8_t, "i8");
BLUEBELL_NUMBER(int16_t, "i16");
BLUEBELL_NUMBER(int32_t, "i32");
BLUEBELL_NUMBER(int64_t, "i64");
BLUEBELL_NUMBER(float, "f32");
BLUEBELL_NUMBER(double, "f64");
#undef BLUEBELL_NUMBER

class error : public std::runtime_error {
public:
  error(bluebell_status code, const char *message) : std::runtime_error(message), code(code) {}
  bluebell_status code;
};

// True after `BLUEBELL_OK`.
struct [[nodiscard]] status {
  bluebell_status code;

  explicit operator bool() const noexcept { return code == BLUEBELL_OK; }
  bool again() const noexcept { return code == BLUEBELL_AGAIN; }
  // It lasts until this thread's next failure.
  const char *message() const noexcept { return code < 0 ? bluebell_last_error() : again() ? "not yet" : "done"; }

  // Throws unless it is `BLUEBELL_OK`.
  void check() const {
    if (*this)
      return;
#ifdef __cpp_exceptions
    throw error(code, message());
#else
    std::fprintf(stderr, "bluebell: %s\n", message());
    std::abort();
#endif
  }
};

namespace detail {

inline uint64_t nanos(timeout time) noexcept { return time.count() > 0 ? static_cast<uint64_t>(time.count()) : 0; }

template <class T, bluebell_status (*destroy)(T *)> class owner {
public:
  // It takes the handle.
  explicit owner(T *handle) noexcept : handle_(handle) {}
  T *get() const noexcept { return handle_.get(); }
  // Gives the handle to the caller.
  T *release() noexcept { return handle_.release(); }

private:
  struct deleter {
    void operator()(T *handle) const noexcept { destroy(handle); }
  };
  std::unique_ptr<T, deleter> handle_;
};

// Calls a function whose last argument is the handle that it makes.
template <class T, class Make, class... Arguments> T *make(Make function, Arguments... arguments) {
  T *made = nullptr;
  status{function(arguments..., &made)}.check();
  return made;
}

// A message as the C functions take it.
template <class T> uint16_t tag(const T &message) noexcept {
  if constexpr (traits<T>::is_set)
    return message.tag;
  else
    return (void)message, 0;
}

template <class T> auto *body(T &message) noexcept {
  if constexpr (traits<std::remove_const_t<T>>::is_set)
    return &message.as;
  else
    return &message;
}

template <class T> size_t size(const T &message) noexcept {
  if constexpr (traits<T>::is_set)
    return traits<T>::size(message.tag);
  else
    return (void)message, std::is_empty_v<T> ? 0 : sizeof(T);
}

template <class T> void set_tag([[maybe_unused]] T &message, [[maybe_unused]] uint16_t tag) noexcept {
  if constexpr (traits<T>::is_set)
    message.tag = tag;
}

template <class T> bluebell_payload payload(const T &value) noexcept {
  if constexpr (std::is_same_v<T, bytes>)
    return {nullptr, 0, value.data(), value.size()};
  else
    return {&value, size(value), nullptr, 0};
}

template <class T> void copy(const bluebell_payload &from, T &value) noexcept {
  if constexpr (std::is_same_v<T, bytes>)
    value = {static_cast<const char *>(from.bytes), from.bytes_size};
  else if constexpr (!std::is_empty_v<T>)
    std::memcpy(&value, from.value, sizeof value);
}

} // namespace detail

// Options with their size set, and the defaults.
template <class Options> Options options() noexcept {
  Options made{};
  made.size = sizeof made;
  return made;
}

struct device : detail::owner<bluebell_device, bluebell_device_destroy> {
  using owner::owner;
  static device open(const char *name = nullptr) {
    return device(detail::make<bluebell_device>(bluebell_device_open, name));
  }
};

struct simulator : detail::owner<bluebell_simulator, bluebell_simulator_destroy> {
  explicit simulator(uint32_t flags = 0, uint64_t seed = 0)
      : owner(detail::make<bluebell_simulator>(bluebell_simulator_new, flags, seed)) {}
  device add_device() const { return device(detail::make<bluebell_device>(bluebell_simulator_device, get())); }
};

struct worker : detail::owner<bluebell_worker, bluebell_worker_destroy> {
  explicit worker(const device &on, const bluebell_worker_options *options = nullptr)
      : owner(detail::make<bluebell_worker>(bluebell_worker_new, on.get(), options)) {}
  status adopt() noexcept { return {bluebell_worker_adopt(get())}; }
  status arm() noexcept { return {bluebell_worker_arm(get())}; }
  status poll(bluebell_event &event, timeout time = {}) noexcept {
    return {bluebell_worker_poll(get(), detail::nanos(time), &event)};
  }
  int descriptor() {
    int found = -1;
    status{bluebell_worker_descriptor(get(), &found)}.check();
    return found;
  }
};

// What to connect an `Endpoint` as.
template <class Endpoint> struct protocol : detail::owner<bluebell_protocol, bluebell_protocol_destroy> {
  template <class Make, class... Arguments>
  explicit protocol(Make function, Arguments... arguments)
      : owner(detail::make<bluebell_protocol>(function, arguments...)) {}
};

// Destroying one that has not been closed aborts its connection.
struct endpoint : detail::owner<bluebell_endpoint, bluebell_endpoint_destroy> {
  using owner::owner;
  status state() noexcept { return {bluebell_endpoint_status(get())}; }
  status set_token(uint64_t token) noexcept { return {bluebell_endpoint_set_token(get(), token)}; }
  status close(timeout time) noexcept { return {bluebell_endpoint_close(get(), detail::nanos(time))}; }

  // Has `take` take the handle, and keeps it if that fails.
  template <class Take> void give(Take take) {
    bluebell_endpoint *handle = release();
    status taken{take(&handle)};
    *this = endpoint(handle);
    taken.check();
  }
};

template <class Endpoint>
Endpoint connect(worker &on, const std::string &address, const protocol<Endpoint> &as,
                 const bluebell_connect_options *options = nullptr) {
  return Endpoint(detail::make<bluebell_endpoint>(bluebell_connect, on.get(), address.c_str(), as.get(), options));
}

// Both ends on one worker, as a test may want.
template <class First, class Second>
std::pair<First, Second> pair(worker &on, const protocol<First> &first, const protocol<Second> &second,
                              const bluebell_connect_options *options = nullptr) {
  bluebell_endpoint *ends[2];
  status{bluebell_pair(on.get(), first.get(), second.get(), options, &ends[0], &ends[1])}.check();
  return {First(ends[0]), Second(ends[1])};
}

template <class Endpoint> struct listener : detail::owner<bluebell_listener, bluebell_listener_destroy> {
  listener(worker &on, const std::string &address, const protocol<Endpoint> &as,
           const bluebell_connect_options *options = nullptr)
      : owner(detail::make<bluebell_listener>(bluebell_listen, on.get(), address.c_str(), as.get(), options)) {}

  uint16_t port() {
    uint16_t found = 0;
    status{bluebell_listener_port(get(), &found)}.check();
    return found;
  }

  std::optional<Endpoint> accept(timeout time = {}) {
    bluebell_endpoint *made = nullptr;
    status accepted{bluebell_listener_accept(get(), detail::nanos(time), &made)};
    if (accepted.again())
      return std::nullopt;
    accepted.check();
    return Endpoint(made);
  }
};

// Sends `Sent` and receives `Received`, each a layout or a message set.
template <class Sent, class Received = Sent> struct mailbox : endpoint {
  using endpoint::endpoint;

  static protocol<mailbox> with(const bluebell_mailbox_options *options = nullptr) {
    return protocol<mailbox>(bluebell_protocol_mailbox, traits<Sent>::layout, traits<Received>::layout, options);
  }

  status send(const Sent &message, timeout time = {}) noexcept {
    using namespace detail;
    return {bluebell_mailbox_send(get(), tag(message), body(message), detail::size(message), nanos(time))};
  }

  status receive(Received &message, timeout time = {}) noexcept {
    using namespace detail;
    bluebell_message found{};
    status received{bluebell_mailbox_receive(get(), body(message), sizeof *body(message), nanos(time), &found)};
    if (received)
      set_tag(message, found.tag);
    return received;
  }
};

struct records : endpoint {
  using endpoint::endpoint;

  static protocol<records> with(const bluebell_mailbox_options *options = nullptr) {
    return protocol<records>(bluebell_protocol_records, options);
  }

  status send(bytes record, timeout time = {}) noexcept {
    return {bluebell_mailbox_send(get(), 0, record.data(), record.size(), detail::nanos(time))};
  }

  status receive(void *buffer, size_t capacity, size_t &size, timeout time = {}) noexcept {
    bluebell_message found{};
    status received{bluebell_mailbox_receive(get(), buffer, capacity, detail::nanos(time), &found)};
    size = found.size;
    return received;
  }
};

template <class Sent, class Received = Sent> struct fan_in : detail::owner<bluebell_fan_in, bluebell_fan_in_destroy> {
  explicit fan_in(worker &on) : owner(detail::make<bluebell_fan_in>(bluebell_fan_in_new, on.get())) {}

  uint64_t insert(mailbox<Sent, Received> member) {
    uint64_t peer = 0;
    member.give([&](bluebell_endpoint **handle) { return bluebell_fan_in_insert(get(), handle, &peer); });
    return peer;
  }

  mailbox<Sent, Received> remove(uint64_t peer) {
    return mailbox<Sent, Received>(detail::make<bluebell_endpoint>(bluebell_fan_in_remove, get(), peer));
  }

  status send(uint64_t peer, const Sent &message, timeout time = {}) noexcept {
    using namespace detail;
    return {bluebell_fan_in_send(get(), peer, tag(message), body(message), detail::size(message), nanos(time))};
  }

  status receive(uint64_t &peer, Received &message, timeout time = {}) noexcept {
    using namespace detail;
    bluebell_message found{};
    status received{bluebell_fan_in_receive(get(), body(message), sizeof *body(message), nanos(time), &peer, &found)};
    if (received)
      set_tag(message, found.tag);
    return received;
  }
};

template <class Value> struct snapshot : detail::owner<bluebell_snapshot, bluebell_snapshot_destroy> {
  snapshot(worker &on, const Value &first)
      : owner(detail::make<bluebell_snapshot>(bluebell_snapshot_new, on.get(), traits<Value>::layout, &first,
                                              sizeof first)) {}
  // Each reader's connection has only to be kept.
  protocol<endpoint> feeds() { return protocol<endpoint>(bluebell_protocol_snapshot_feed, get()); }
  status publish(const Value &value) noexcept {
    return {bluebell_snapshot_publish(get(), &value, sizeof value, nullptr)};
  }
};

template <class Value> struct snapshot_reader : endpoint {
  using endpoint::endpoint;
  static protocol<snapshot_reader> with() {
    return protocol<snapshot_reader>(bluebell_protocol_snapshot_reader, traits<Value>::layout);
  }
  status read(Value &value, timeout time = {}, uint64_t *version = nullptr) noexcept {
    return {bluebell_snapshot_read(get(), &value, sizeof value, detail::nanos(time), version)};
  }
};

template <class Message> struct publisher : detail::owner<bluebell_publisher, bluebell_publisher_destroy> {
  explicit publisher(worker &on, const bluebell_publisher_options *options = nullptr)
      : owner(detail::make<bluebell_publisher>(bluebell_publisher_new, on.get(), traits<Message>::layout, options)) {}
  protocol<endpoint> feeds() { return protocol<endpoint>(bluebell_protocol_feed, get()); }

  // A snapshot whose `data()` is null is none.
  uint64_t add(endpoint feed, bytes state = {}) {
    uint64_t subscriber = 0;
    feed.give([&](bluebell_endpoint **handle) {
      return bluebell_publisher_add(get(), handle, state.data(), state.size(), &subscriber);
    });
    return subscriber;
  }

  status publish(const Message &message, timeout time = {}) noexcept {
    using namespace detail;
    return {bluebell_publisher_publish(get(), tag(message), body(message), detail::size(message), nanos(time), nullptr)};
  }

  status close(timeout time) noexcept { return {bluebell_publisher_close(get(), detail::nanos(time))}; }
};

template <class Message> struct subscriber : endpoint {
  using endpoint::endpoint;

  static protocol<subscriber> with(const bluebell_subscriber_options *options = nullptr) {
    return protocol<subscriber>(bluebell_protocol_subscriber, traits<Message>::layout, options);
  }

  void join_group(timeout time) { status{bluebell_subscriber_join_group(get(), detail::nanos(time))}.check(); }

  // `message` is written only if the delivery is one.
  status receive(bluebell_delivery &delivery, Message &message, timeout time = {}) noexcept {
    using namespace detail;
    status received{bluebell_subscriber_receive(get(), body(message), sizeof *body(message), nanos(time), &delivery)};
    if (delivery.kind == BLUEBELL_DELIVERY_MESSAGE)
      set_tag(message, delivery.tag);
    return received;
  }
};

// Each of `Request` and `Reply` is a layout, `bytes` or `nothing`.
template <class Request, class Reply> struct method : detail::owner<bluebell_method, bluebell_method_destroy> {
  using request = Request;
  using reply = Reply;

  explicit method(uint16_t number)
      : owner(detail::make<bluebell_method>(bluebell_method_new, number, traits<Request>::layout, traits<Reply>::layout,
                                            (std::is_same_v<Request, bytes> ? BLUEBELL_REQUEST_HAS_BYTES : 0u) |
                                                (std::is_same_v<Reply, bytes> ? BLUEBELL_REPLY_HAS_BYTES : 0u))),
        id(number) {}
  uint16_t id;
};

// A call in flight.
template <class Reply> struct call {
  uint64_t id;
};

// Either end of an RPC connection. A reply that is `bytes` lasts until the next is taken.
struct rpc : endpoint {
  using endpoint::endpoint;

  template <class... Methods>
  static protocol<rpc> with(const bluebell_rpc_options *options = nullptr, const Methods &...methods) {
    const bluebell_method *all[] = {methods.get()..., nullptr};
    return protocol<rpc>(bluebell_protocol_rpc, all, sizeof...(methods), options);
  }

  template <class Method>
  status start(const Method &what, const typename Method::request &request, timeout deadline,
               call<typename Method::reply> &started) noexcept {
    bluebell_payload sent = detail::payload(request);
    return {bluebell_call_start(get(), what.get(), &sent, detail::nanos(deadline), &started.id)};
  }

  template <class Reply> status take(call<Reply> open, Reply &reply, bool waits = false, uint32_t *code = nullptr) noexcept {
    bluebell_payload found{};
    status taken{bluebell_call_take(get(), open.id, waits, &found, code)};
    if (taken)
      detail::copy(found, reply);
    return taken;
  }

  template <class Reply> status cancel(call<Reply> open) noexcept { return {bluebell_call_cancel(get(), open.id)}; }

  template <class Method>
  status call_and_wait(const Method &what, const typename Method::request &request, typename Method::reply &reply,
                       timeout deadline, uint32_t *code = nullptr) noexcept {
    call<typename Method::reply> open{};
    status started = start(what, request, deadline, open);
    return started ? take(open, reply, true, code) : started;
  }
};

struct server : detail::owner<bluebell_server, bluebell_server_destroy> {
  template <class... Methods>
  explicit server(worker &on, const Methods &...methods)
      : owner(detail::make<bluebell_server>(bluebell_server_new, on.get())) {
    (status{bluebell_server_serve(get(), methods.get())}.check(), ...);
  }

  void add(rpc connection) {
    connection.give([&](bluebell_endpoint **handle) { return bluebell_server_add(get(), handle); });
  }

  status next(bluebell_request &request, timeout time = {}) noexcept {
    return {bluebell_server_next(get(), detail::nanos(time), &request)};
  }

  // Whether `request` is of this method, and then its value. One that is `bytes` lasts until the next is taken.
  template <class Method>
  static bool accept(const bluebell_request &request, const Method &what, typename Method::request &value) noexcept {
    if (request.method == what.id)
      detail::copy(request.payload, value);
    return request.method == what.id;
  }

  template <class Method> status reply(const Method &, uint64_t responder, const typename Method::reply &value) noexcept {
    bluebell_payload sent = detail::payload(value);
    return {bluebell_server_reply(get(), responder, &sent)};
  }

  status fail(uint64_t responder, uint32_t code) noexcept { return {bluebell_server_fail(get(), responder, code)}; }
};

} // namespace bluebell

#endif
