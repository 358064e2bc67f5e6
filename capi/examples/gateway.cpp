// A gateway for examples/matcher.rs. It sends orders, and checks their fills against a broadcast, a snapshot and
// calls.
//
//   cmake -B build -DCMAKE_PREFIX_PATH=DIR && cmake --build build && build/gateway HOST PORT
#include <algorithm>
#include <bluebell.hpp>
#include <iostream>

#include "orders.h"

using namespace std::chrono_literals;
using Orders = bluebell::mailbox<Request, Fill>;

constexpr auto patience = 60s;
constexpr uint32_t order_count = 200, not_found = 404;

static void expect(bool condition, const char *what) {
  if (!condition)
    throw std::runtime_error(what);
}

// The matcher calls first, to ask how large an order may be.
static bluebell::server tell_limit(bluebell::worker &worker, bluebell::rpc connection) {
  bluebell::method<bluebell::nothing, uint32_t> limit(3);
  bluebell::server server(worker, limit);
  server.add(std::move(connection));
  bluebell_request request;
  server.next(request, patience).check();
  server.reply(limit, request.responder, 100).check();
  return server;
}

static uint64_t trade(Orders &orders, bluebell::subscriber<Fill> &trades) {
  uint64_t volume = 0;
  for (uint32_t id = 0; id < order_count; id++) {
    Request request{Request_New, {Order{id, 995, id % 100, "BELL", Side_Buy}}};
    Fill fill, heard;
    bluebell_delivery delivery;
    orders.send(request, patience).check();
    orders.receive(fill, patience).check();
    trades.receive(delivery, heard, patience).check();
    expect(fill.order == id && fill.value == 995 * (id % 100), "a fill is wrong");
    expect(delivery.kind == BLUEBELL_DELIVERY_MESSAGE && heard.order == id, "a trade is missing");
    volume += id % 100;
  }
  return volume;
}

static void call(bluebell::rpc &client) {
  bluebell::method<bluebell::bytes, bluebell::bytes> reverse(1);
  bluebell::method<uint64_t, Fill> look_up(2);
  Fill fill;
  uint32_t code = 0;
  client.call_and_wait(look_up, 3, fill, patience).check();
  expect(fill.value == 3 * 995, "a reply is wrong");
  expect(!client.call_and_wait(look_up, order_count, fill, patience, &code) && code == not_found, "it was found");

  const std::string text = std::string(50000, 'a') + "bell";
  bluebell::bytes reply;
  client.call_and_wait(reverse, text, reply, patience).check();
  expect(std::equal(text.rbegin(), text.rend(), reply.begin(), reply.end()), "a large reply is wrong");
}

int main(int count, char **arguments) try {
  expect(count == 3, "usage: gateway HOST PORT");
  auto at = [&](int offset) { return arguments[1] + (':' + std::to_string(std::stoi(arguments[2]) + offset)); };
  bluebell::worker worker(bluebell::device::open());

  auto orders = bluebell::connect(worker, at(0), Orders::with());
  auto server = tell_limit(worker, bluebell::connect(worker, at(1), bluebell::rpc::with()));
  auto client = bluebell::connect(worker, at(1), bluebell::rpc::with());
  auto trades = bluebell::connect(worker, at(2), bluebell::subscriber<Fill>::with());
  auto books = bluebell::connect(worker, at(3), bluebell::snapshot_reader<Book>::with());

  const uint64_t volume = trade(orders, trades);
  Book book;
  books.read(book, patience).check();
  expect(book.orders == order_count && book.volume == volume, "the book is wrong");
  call(client);
  orders.close(patience).check();
  std::cout << "traded " << order_count << " orders from C++\n";
} catch (const std::exception &error) {
  std::cerr << error.what() << '\n';
  return 1;
}
