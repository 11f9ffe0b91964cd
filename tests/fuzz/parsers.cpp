// One libFuzzer target for everything that reads settings or another process's bytes. The first byte picks the parser.
// An Error is a right answer to bad input; a crash, a hang or a sanitizer's report is not.

#include <unistd.h>

#include "bootstrap/exchange.h"
#include "engine/message_queue.h"
#include "paths/fake_network.h"
#include "paths/planned/planned_path.h"
#include "transport/bond.h"
#include "transport/message_stream.h"

namespace unisono::impl {
namespace {

void fuzz_settings(std::string_view bytes) {
  Environment environment;
  for (const char* name :
       {"RANK", "WORLD_SIZE", "UNISONO_ADDRESS", "UNISONO_TRANSPORTS", "UNISONO_INTERFACE", "UNISONO_TIMEOUT",
        "UNISONO_LOG", "UNISONO_PORTS", "UNISONO_MULTICAST", "UNISONO_MULTICAST_TTL", "UNISONO_REPRODUCIBLE"}) {
    environment.emplace(name, bytes);
  }
  describe_settings(environment);
}

void fuzz_tuning(std::string_view bytes) {
  const std::string spelling = Tuning(bytes).describe();
  if (Tuning(spelling.substr(spelling.find('=') + 1)).describe() != spelling) __builtin_trap();
}

void fuzz_round(std::string_view bytes) { unpack_round(bytes, 3); }

void fuzz_statement(std::string_view bytes) {
  const RecentCalls calls = unpack_statement(bytes).status.calls;
  std::ignore = calls.first_difference(calls);
  if (const std::optional<Signature> last = calls.find(calls.begun)) describe(*last);
}

void fuzz_contact(std::string_view bytes) {
  for (const Address& address : Reader(bytes).take<Contact>().addresses({})) std::ignore = address.to_string();
}

Address private_address() { return Address::local(fmt::format("unisono-fuzz-{}", getpid())); }

void fuzz_gate(std::string_view bytes) {
  Listener listener(private_address(), {1, 2}, 0);
  Socket stranger = Socket::connect(private_address());
  stranger.send(bytes);
  for (int round = 0; round < 3; ++round) {
    if (!listener.admit().empty()) __builtin_trap();
  }
}

void fuzz_listener(std::string_view bytes) {
  const Socket listener = Socket::listen(private_address());
  Connector dial(private_address(), {1, 2}, {});
  MessageStream stream(Socket::connect(private_address()), kKiB);
  std::array accepted{listener.accept(), listener.accept()};
  for (Socket& socket : accepted) socket.send(bytes);
  for (int round = 0; round < 8; ++round) {
    if (dial.advance() == Connector::State::connected) __builtin_trap();
    stream.receive();
  }
}

void send_all(Link& link, std::string_view bytes) {
  iovec part{const_cast<char*>(bytes.data()), bytes.size()};
  link.post_send({&part, 1});
  for (int tries = 0; tries < 64 && link.test_send() != Progress::done;) ++tries;
  link.cancel();
}

// Two ranks in this process, of which the second is only a source of bytes.
Assembly assemble_pair(size_t bytes) {
  static const Assembly alone = [] {
    SoloExchange exchange;
    return assemble(Context::of_this_thread(), exchange, read_settings({}), Membership::bytes_for);
  }();
  Assembly assembly = alone;
  assembly.memory = std::make_shared<Region>(create_shared_file(bytes), bytes);
  assembly.roster = {0, 0, "\"fuzz\"", {2, alone.roster.members.front()}, {1, 2}, {0, 0}, {0, 1}};
  return assembly;
}

// Rank 0 of two, whose peer has put `bytes` into the lane.
struct Victim {
  Victim(std::string_view bytes, Lane lane) : links(membership, rings(0), lane) {
    send_all(*rings(1).open(0, lane), bytes);
  }

  [[nodiscard]] Rings rings(int local_rank) const {
    return {membership.memory->base() + 64 * kKiB, 2, local_rank, membership.doorbells};
  }

  Membership membership{assemble_pair(64 * kKiB + Rings::bytes_for(2)), 0, {}};
  Links links;
};

// The bytes arrive on a connection, as they are, as a segment, and behind the name of an endpoint that has a receive
// posted.
void fuzz_connection(std::string_view bytes) {
  struct : Connection::Owner {
    [[nodiscard]] bool has_endpoint(EndpointId endpoint) const override { return endpoint % 2 != 0; }
    [[nodiscard]] std::optional<Error> obstacle() const override { return std::nullopt; }
    void wake_monitor() const override {}
  } const owner;
  const Victim victim({}, Lane::messages);
  const Socket listener = Socket::listen(private_address());
  const std::string segment = pack(SegmentHeader{1}, SegmentHeader{.bytes = uint32_t(bytes.size())});
  for (const std::string& start : {pack(SegmentHeader{1}), segment, segment + pack(EndpointId{1})}) {
    Socket peer = Socket::connect(private_address());
    peer.send(start + std::string(bytes));
    const auto connection = std::make_shared<Connection>(owner);
    const auto bond = std::make_shared<Bond>(std::make_shared<BlockPool>(), Bond::kWidestWindow, [] {});
    bond->add(listener.accept(), {}, false);
    connection->attach(bond);
    const std::unique_ptr<Link> link =
        connection->open({1, 2, 0, 0, {&victim.membership.doorbells, 0, Lane::collectives}});
    std::array<std::byte, 40> room{};
    link->post_receive(room);
    link->test_receive();
    connection->serve();
  }
}

void fuzz_frames(std::string_view bytes) {
  Victim victim(bytes, Lane::collectives);
  std::vector<std::byte> data(24);
  Call call({.collective = Collective::all_reduce, .in = data.data(), .out = data.data(), .count = data.size()});
  call.signature = {data.size(), {0}, call.collective, UNISONO_UINT8};
  const Settings settings{.tune = "all_reduce:direct"};
  const Topology topology(std::vector<Topology::Place>(2), {});
  const Policy policy(settings);
  Counters counters;
  Remainder* remainder = nullptr;
  PlannedPath path({victim.membership, settings, topology, policy, victim.links, counters, remainder});
  Route taken = route(call.signature, topology, policy);
  path.start(call, taken);
  try {
    while (path.advance() == Progress::moved) {
    }
  } catch (const Disagreement& seen) {
    describe(seen.signature);
  }
}

void fuzz_messages(std::string_view bytes) {
  Victim victim(bytes, Lane::messages);
  std::vector<std::byte> in(20000);
  std::vector<std::byte> out(8);
  Operation send{Call({.collective = Collective::send, .in = in.data(), .count = in.size(), .peer = 1})};
  Operation receive{Call({.collective = Collective::receive, .out = out.data(), .count = out.size(), .peer = 1})};
  MessageQueue queue(victim.links, victim.membership, Usage::off, [](Rendezvous& rendezvous) -> Steps {
    std::array<std::byte, 8> reply{};
    co_await rendezvous.receive(reply.data(), reply.size());
  });
  queue.add(send);
  queue.add(receive);
  for (Operations finished; queue.advance(finished);) {
  }
}

// The bytes arrive as a datagram, with and without the right start, and as notes from the parent and from a child.
void fuzz_multicast(std::string_view bytes) {
  FakeNetwork network(4, {}, 1);
  network.inject(1, std::string(bytes));
  network.inject(1, pack(uint64_t{7}, uint32_t{1}).append(bytes));
  send_all(network.link(bytes.size() % 2 == 0 ? 0 : 3, 1), bytes);
  Pace pace{64, 256, 1s, 2ms, std::vector<uint32_t>(4)};
  std::vector<std::byte> first(100);
  std::vector<std::byte> second(33);
  const auto link_to = [&](int host) -> Link& { return network.link(1, host); };
  Delivery delivery({network.port(1), link_to, pace, 7, 1, FakeNetwork::kPayloadBytes, 4, 1},
                    {{0, first}, {1, second}});
  for (int turn = 0; turn < 3; ++turn) delivery.advance(network.now += 2ms);
}

}  // namespace
}  // namespace unisono::impl

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace unisono::impl;
  constexpr std::array kParsers{fuzz_settings,   fuzz_tuning,   fuzz_round,    fuzz_statement,
                                fuzz_connection, fuzz_contact,  fuzz_gate,     fuzz_listener,
                                fuzz_frames,     fuzz_messages, fuzz_multicast};
  try {
    if (size != 0) kParsers[data[0] % kParsers.size()]({reinterpret_cast<const char*>(data) + 1, size - 1});
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
