// Messages within a host that go past the queues must behave like any other.

#include <poll.h>

#include <random>

#include "promises/common.h"

namespace unisono::testing {
namespace {

constexpr size_t kMedium = 64 * kKiB;

TEST(MediumMessages, UnreceivedOnesDoNotMakeShortSendsWait) {
  run_processes(2, [](Communicator& world) {
    const int other = 1 - world.rank();
    const std::vector<uint8_t> medium = pattern(kMedium, 0);
    std::array<Request, 6> sends;
    for (Request& send : sends) world.send(medium, other, 1, {.request = &send});
    for (size_t seed = 0; seed < kWindow / kShort; ++seed) world.send(pattern(kShort, seed), other);
    world.barrier();
    for (size_t seed = 0; seed < kWindow / kShort; ++seed) receive_pattern(world, kShort, seed, other);
    for (size_t count = 0; count < sends.size(); ++count) receive_pattern(world, kMedium, 0, other, 1);
  });
}

TEST(MediumMessages, FloodThatNobodyWantsYetTakesLittleMemory) {
  constexpr int kMessages = 1000;
  run_processes(2, [](Communicator& world) {
    if (world.rank() == 0) {
      const std::vector<uint8_t> medium = pattern(kMedium, 0);
      std::vector<Request> sends(kMessages);
      for (Request& send : sends) {
        world.send(medium, 1, 1, {.request = &send});
        std::this_thread::sleep_for(50us);  // The receiver empties the ring meanwhile.
      }
      return world.send(pattern(1, 0), 1);
    }
    const size_t before = resident_bytes();
    receive_pattern(world, 1, 0, 0);
    EXPECT_LT(resident_bytes(), before + 4 * kMiB);
    for (int count = 0; count < kMessages; ++count) receive_pattern(world, kMedium, 0, 0, 1);
  });
}

// Whoever touches the second half of these bytes sleeps first.
std::shared_ptr<uint8_t> bytes_with_a_pause(const std::vector<uint8_t>& data) {
  static uint8_t* half = nullptr;
  std::shared_ptr<uint8_t> pages = map_pages(2 * kMedium);
  half = pages.get() + kMedium;
  std::ranges::copy(data, half - data.size() / 2);
  mprotect(half, kMedium, PROT_NONE);
  std::signal(SIGSEGV, [](int /*number*/) {
    poll(nullptr, 0, 5);                              // NOLINT(bugprone-signal-handler): POSIX allows it.
    mprotect(half, kMedium, PROT_READ | PROT_WRITE);  // NOLINT(bugprone-signal-handler): a bare system call.
  });
  return {pages, half - data.size() / 2};
}

TEST(MediumMessages, SenderMayPauseInTheMiddle) {
  const Steps steps;
  run_processes(2, [&](Communicator& world) {
    int round = 0;
    for (const size_t bytes : {kShort, kMedium, kShort, kMedium}) {
      steps.meet(2 * ++round);
      if (world.rank() == 0) {
        world.send(std::span(bytes_with_a_pause(pattern(bytes, round)).get(), bytes), 1);
        world.send(pattern(8, round), 1);
        continue;
      }
      std::this_thread::sleep_for(2ms);  // The first half is there by then.
      std::vector<uint8_t> data(bytes);
      round <= 2 ? world.receive(data, 0) : group([&] { world.receive(data, 0); });
      EXPECT_EQ(data, pattern(bytes, round));
      receive_pattern(world, 8, round, 0);
    }
  });
}

struct Message {
  int from;
  int to;
  int tag;
  size_t bytes;
};

std::vector<Message> draw_messages(std::mt19937& random, int ranks) {
  constexpr std::array<size_t, 10> kLengths{0, 1, 32, 33, 4 * kKiB, kShort, kShort + 1, kMedium, kMedium + 1, 8};
  const size_t lengths = random() % 2 == 0 ? 6 : kLengths.size();
  std::vector<Message> messages(random() % 8 == 0 ? 70 * ranks / 2 : random() % 12);
  for (Message& one : messages)
    one = {int(random() % ranks), int(random() % ranks), int(random() % 3), kLengths.at(random() % lengths)};
  return messages;
}

// Receives are made tag by tag, and so not in the order of the sends.
void trade_in_a_group(Communicator& world, const std::vector<Message>& messages, uint64_t seed) {
  std::vector<std::vector<uint8_t>> sent(messages.size());
  std::vector<std::vector<uint8_t>> received(messages.size());
  group([&] {
    for (int tag = 2; tag >= 0; --tag) {
      for (size_t index = 0; index < messages.size(); ++index) {
        const Message& one = messages[index];
        if (one.to != world.rank() || one.tag != tag) continue;
        received[index].resize(one.bytes);
        world.receive(received[index], one.from, tag);
      }
    }
    for (size_t index = 0; index < messages.size(); ++index) {
      const Message& one = messages[index];
      if (one.from == world.rank()) world.send(sent[index] = pattern(one.bytes, seed + index), one.to, one.tag);
    }
  });
  for (size_t index = 0; index < messages.size(); ++index) {
    if (messages[index].to != world.rank()) continue;
    ASSERT_TRUE(received[index] == pattern(messages[index].bytes, seed + index)) << seed << ", message " << index;
  }
}

TEST(GroupsOfMessages, RandomOnesKeepEachTagsOrder) {
  for (const int ranks : {1, 2, 3}) {
    run_processes(ranks, [&](Communicator& world) {
      std::mt19937 random(ranks);
      for (uint64_t round = 0; round < 1500; ++round) {
        trade_in_a_group(world, draw_messages(random, ranks), 1000 * round);
        if (round % 100 != 0) continue;
        std::array one{1};
        group([&] { world.all_reduce(one, Op::sum); });
        EXPECT_EQ(one[0], ranks);
      }
    });
  }
}

TEST(GroupsOfMessages, QueuedReceiveComesBeforeTheGroups) {
  Communicator world;
  std::array<int, 1> first{};
  std::array<int, 1> second{};
  Request queued;
  world.receive(first, 0, 0, {.request = &queued});
  const std::array values{1, 2};
  group([&] {
    world.receive(second, 0);
    for (const int& value : values) world.send(std::span(&value, 1), 0);
  });
  queued.wait();
  EXPECT_EQ(first[0], 1);
  EXPECT_EQ(second[0], 2);
}

TEST(GroupsOfMessages, ForkedChildMakesItsOwn) {
  Communicator world;
  trade_in_a_group(world, {{0, 0, 0, 8}}, 0);
  const auto in_child = [] {
    Communicator own;
    std::array<int, 1> data{};
    Request request;
    group([&] { own.receive(data, 0); }, {.request = &request});
    EXPECT_FALSE(request.test());
    own.send(std::array{7}, 0);
    request.wait();
    EXPECT_EQ(data[0], 7);
  };
  EXPECT_EQ(Child(in_child).wait(), 0);
}

TEST(NonblockingSend, ShortOneIsCompleteInEveryRespect) {
  Communicator world;
  Request request;
  world.send(pattern(8, 0), 0, 0, {.request = &request});
  ASSERT_NE(request.get(), nullptr);
  EXPECT_TRUE(request.test());
  request.cancel();
  request.wait();
  EXPECT_THAT(error_of([&] { request.start(); }), IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("not persistent")));
  receive_pattern(world, 8, 0, 0);
  EXPECT_EQ(unisono_comm_counter(world.get(), UNISONO_CALLS), 2);
  world.abort("enough");
  EXPECT_THAT(error_of([&] { world.send(pattern(8, 0), 0, 0, {.request = &request}); }),
              IsError(UNISONO_ABORTED, HasSubstr("enough")));
}

}  // namespace
}  // namespace unisono::testing
