// What bluebell.hpp has that the example gateway does not use, in a program without exceptions.
#include <bluebell.hpp>

#include "every.h"

#define CHECK(condition) ((condition) ? (void)0 : (std::fprintf(stderr, "line %d: %s\n", __LINE__, #condition), std::exit(1)))

using namespace std::chrono_literals;
using Sets = bluebell::mailbox<More>;

static_assert(noexcept(std::declval<Sets>().send(More{})) && noexcept(std::declval<Sets>().receive(std::declval<More &>())));
static_assert(!std::is_copy_constructible_v<Sets> && std::is_nothrow_move_constructible_v<Sets>);

static void mailboxes(bluebell::worker &worker) {
  auto options = bluebell::options<bluebell_mailbox_options>();
  options.slots = 2;
  auto [near, far] = bluebell::pair(worker, Sets::with(&options), Sets::with());
  bluebell::fan_in<More> all(worker);
  uint64_t peer = all.insert(std::move(far)), from = 0;
  More sent{More_Tock, {Tick{5, {1, 2, 3}}}}, got{};
  CHECK(all.receive(from, got).again() && near.send(sent) && all.receive(from, got, 1s));
  CHECK(from == peer && got.tag == More_Tock && got.as.Tock.number == 5);
  // A message is left as it was when nothing comes.
  CHECK(all.receive(from, got).again() && near.receive(got).again() && got.tag == More_Tock);
  CHECK(all.send(peer, More{More_Ping, {}}) && near.receive(got, 1s) && got.tag == More_Ping);
  CHECK(all.remove(peer).close(1s) && near.receive(got, 5s).code == BLUEBELL_CLOSED);

  auto [writer, reader] = bluebell::pair(worker, bluebell::records::with(), bluebell::records::with());
  char buffer[16];
  size_t size = 0;
  CHECK(writer.send("bell") && reader.receive(buffer, sizeof buffer, size, 1s) && bluebell::bytes(buffer, size) == "bell");

  using Out = bluebell::mailbox<double, bluebell::nothing>;
  using In = bluebell::mailbox<bluebell::nothing, double>;
  auto [out, in] = bluebell::pair(worker, Out::with(), In::with());
  double number = 0;
  CHECK(out.send(0.5) && in.receive(number, 1s) && number == 0.5);
}

static void publishers(bluebell::worker &worker) {
  bluebell::snapshot<Tick> latest(worker, Tick{1, {}});
  auto [reader, kept] = bluebell::pair(worker, bluebell::snapshot_reader<Tick>::with(), latest.feeds());
  Tick tick{};
  CHECK(latest.publish(Tick{2, {}}) && reader.read(tick, 1s) && tick.number == 2);

  bluebell::publisher<Few> source(worker);
  auto [subscriber, feed] = bluebell::pair(worker, bluebell::subscriber<Few>::with(), source.feeds());
  source.add(std::move(feed));
  bluebell_delivery delivery;
  Few got{};
  CHECK(source.publish(Few{Few_Tock, {tick}}) && subscriber.receive(delivery, got, 1s));
  CHECK(got.tag == Few_Tock && got.as.Tock.number == 2 && source.close(1s));
}

static void calls(bluebell::worker &worker) {
  bluebell::method<Tick, bluebell::bytes> name(1);
  auto [client, served] = bluebell::pair(worker, bluebell::rpc::with(nullptr, name), bluebell::rpc::with(nullptr, name));
  bluebell::server server(worker, name);
  server.add(std::move(served));
  bluebell::call<bluebell::bytes> open{};
  bluebell_request request;
  bluebell::bytes reply;
  Tick tick{};
  CHECK(client.start(name, Tick{3, {}}, 1s, open) && client.take(open, reply).again());
  CHECK(server.next(request, 1s) && server.accept(request, name, tick) && tick.number == 3);
  CHECK(server.reply(name, request.responder, "three") && client.take(open, reply, true) && reply == "three");
  CHECK(client.cancel(open).code == BLUEBELL_INVALID);
}

int main() {
  bluebell::simulator simulator(BLUEBELL_SIMULATOR_STEPPED | BLUEBELL_SIMULATOR_CHAOS, 1);
  bluebell::worker worker(simulator.add_device());
  mailboxes(worker);
  publishers(worker);
  calls(worker);
  bluebell::listener<Sets> listener(worker, "127.0.0.1:0", Sets::with());
  CHECK(listener.port() != 0 && !listener.accept() && worker.descriptor() >= 0);
  std::puts("api.cpp passed");
}
