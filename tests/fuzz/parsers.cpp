// One libFuzzer target for everything that reads settings or another process's bytes. The first byte picks the parser.
// An Error is a right answer to bad input; a crash, a hang or a sanitizer's report is not.

#include <unistd.h>

#include "control/exchange.h"
#include "engine/message_queue.h"
#include "paths/fake_network.h"
#include "paths/planned/planned_path.h"

namespace unisono::impl {
namespace {

void fuzz_settings(std::string_view bytes) {
  Environment environment;
  for (const char* name :
       {"RANK", "WORLD_SIZE", "UNISONO_ADDRESS", "UNISONO_TRANSPORTS", "UNISONO_INTERFACE", "UNISONO_TIMEOUT",
        "UNISONO_LOG", "UNISONO_MULTICAST", "UNISONO_MULTICAST_TTL", "UNISONO_REPRODUCIBLE"}) {
    environment.emplace(name, bytes);
  }
  describe_settings(environment);
}

void fuzz_tuning(std::string_view bytes) {
  const std::string spelling = Tuning(bytes).describe();
  if (Tuning(spelling.substr(spelling.find('=') + 1)).describe() != spelling) __builtin_trap();
}

void fuzz_round(std::string_view bytes) { unpack_round(bytes, 3); }

void fuzz_note(std::string_view bytes) {
  const Note note = unpack_note(bytes);
  if (note.standing.signature) describe(*note.standing.signature);
}

void fuzz_contact(std::string_view bytes) {
  for (const Address& address : Reader(bytes).take<Contact>().addresses({})) std::ignore = address.to_string();
}

Address private_address() { return Address::local(fmt::format("unisono-fuzz-{}", getpid())); }

void fuzz_gate(std::string_view bytes) {
  Gate gate(private_address(), {1, 2}, 0);
  Socket stranger = Socket::connect(private_address());
  stranger.send(bytes);
  for (int round = 0; round < 3; ++round) {
    if (!gate.admit().empty()) __builtin_trap();
  }
}

void fuzz_listener(std::string_view bytes) {
  const Socket listener = Socket::listen(private_address());
  Dial dial(private_address(), {1, 2}, {});
  MessageStream stream(Socket::connect(private_address()), kKiB);
  std::array accepted{listener.accept(), listener.accept()};
  for (Socket& socket : accepted) socket.send(bytes);
  for (int round = 0; round < 8; ++round) {
    if (dial.advance() == Dial::State::connected) __builtin_trap();
    stream.receive();
  }
}

// Rank 0 of two, whose peer has put `bytes` into the lane.
struct Victim {
  Victim(std::string_view bytes, Lane lane) : channels(roster, rings(0), nullptr, lane) {
    const iovec part{const_cast<char*>(bytes.data()), bytes.size()};
    rings(1).open(0, lane)->send({&part, 1});
  }

  Rings rings(int seat) { return {memory->data() + 64 * kKiB, 2, seat, health.doorbells()}; }

  Roster roster{0, std::vector<Member>(2), {0, 0}, {0, 1}};
  size_t size = 64 * kKiB + Rings::bytes_for(2);
  std::shared_ptr<SharedMapping> memory = std::make_shared<SharedMapping>(create_shared_file(size), size);
  Health health{memory->data(), roster, "fuzz", {}};
  Channels channels;
};

void fuzz_frames(std::string_view bytes) {
  Victim victim(bytes, Lane::collectives);
  std::vector<std::byte> data(24);
  Call call({.collective = Collective::all_reduce, .in = data.data(), .out = data.data(), .count = data.size()});
  call.signature = {data.size(), 0, call.collective, UNISONO_UINT8};
  const Tuning tuning("all_reduce:direct");
  Counters counters;
  PlannedPath path(victim.channels, victim.health, tuning, counters);
  path.start(call);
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
  Operation send{Call({.collective = Collective::send, .in = in.data(), .count = in.size(), .root = 1})};
  Operation receive{Call({.collective = Collective::receive, .out = out.data(), .count = out.size(), .root = 1})};
  MessageQueue queue(victim.channels, victim.health, [](Conversation& conversation) -> Steps {
    std::array<std::byte, 8> reply{};
    co_await conversation.receive(reply.data(), reply.size());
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
  const iovec part{const_cast<char*>(bytes.data()), bytes.size()};
  network.channel(bytes.size() % 2 == 0 ? 0 : 3, 1).send({&part, 1});
  Pace pace{64, 256, 1s, 2ms, std::vector<uint32_t>(4)};
  std::vector<std::byte> first(100);
  std::vector<std::byte> second(33);
  const auto channel_to = [&](int host) -> Channel& { return network.channel(1, host); };
  Delivery delivery({network.port(1), channel_to, pace, 7, 1, FakeNetwork::kPayloadBytes, 4, 1},
                    {{0, first}, {1, second}});
  for (int turn = 0; turn < 3; ++turn) delivery.advance(network.now += 2ms);
}

}  // namespace
}  // namespace unisono::impl

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace unisono::impl;
  constexpr std::array kParsers{fuzz_settings, fuzz_tuning,   fuzz_round,  fuzz_note,     fuzz_contact,
                                fuzz_gate,     fuzz_listener, fuzz_frames, fuzz_messages, fuzz_multicast};
  try {
    if (size != 0) kParsers[data[0] % kParsers.size()]({reinterpret_cast<const char*>(data) + 1, size - 1});
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
