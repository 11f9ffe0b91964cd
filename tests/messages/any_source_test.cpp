#include <thread>

#include "support/networks.h"

namespace unisono::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::UnorderedElementsAre;

UNISONO_ON_EVERY_TRANSPORT(AnySource);

// Empty, eager, at the edge of eager, offered to the kernel, and in several pieces.
constexpr std::array<size_t, 7> kLengths{1, 0, 4096, 4097, 100000, 7, 600000};
constexpr int kUntouched = -1;

void send_one(Communicator& world, int value, int peer, int tag = 0) { world.send(std::array{value}, peer, tag); }

// The sender and the value.
std::pair<int, int> receive_one(Communicator& world, int tag = 0, const Options& options = {}) {
  std::pair found{-1, -1};
  world.receive_from(std::span(&found.second, 1), kAnySource, tag, &found.first, nullptr, options);
  return found;
}

void expect_message(std::span<const int> buffer, size_t count, int value) {
  EXPECT_EQ(size_t(std::ranges::count(buffer.first(count), value)), count);
  EXPECT_EQ(size_t(std::ranges::count(buffer.subspan(count), kUntouched)), buffer.size() - count);
}

TEST_P(AnySource, TellsSenderAndCountAndKeepsEachSendersOrder) {
  run(4, [](Communicator& world) {
    for (size_t i = 0; i < kLengths.size() && world.rank() != 1; ++i)
      world.send(std::vector(kLengths[i], world.rank() * 100 + int(i)), 1, 5);
    std::array<size_t, 4> taken{};
    for (size_t i = 0; i < 3 * kLengths.size() && world.rank() == 1; ++i) {
      std::vector buffer(kLengths.back(), kUntouched);
      int source = -1;
      size_t count = SIZE_MAX;
      world.receive_from(buffer, kAnySource, 5, &source, &count);
      const size_t index = taken.at(source)++;
      ASSERT_EQ(count, kLengths.at(index));
      expect_message(buffer, count, source * 100 + int(index));
    }
  });
}

// No collective comes first, so the sender's connection is made while the receive waits, and nobody polls for it.
TEST_P(AnySource, AdvancesInTheBackgroundAndHearsANewSender) {
  run(3, [](Communicator& world) {
    std::vector data(200000, world.rank());
    if (world.rank() == 2) {
      std::this_thread::sleep_for(100ms);
      world.send(data, 0);
      send_one(world, 1, 0, 1);
    }
    if (world.rank() == 0) {
      std::atomic<bool> is_complete = false;
      int source = -1;
      const auto note = [](unisono_status /*status*/, void* flag) { *static_cast<std::atomic<bool>*>(flag) = true; };
      world.receive_from(data, kAnySource, 0, &source, nullptr, {.callback = note, .context = &is_complete});
      for (int naps = 0; naps < 60000 && !is_complete; ++naps) std::this_thread::sleep_for(1ms);
      EXPECT_EQ(source, 2);
      EXPECT_EQ(data, std::vector(200000, 2));
      EXPECT_EQ(receive_one(world, 1), std::pair(2, 1));
    }
  });
}

TEST_P(AnySource, TakesTheMessagesOfRanksThatHaveLeftAndThenEnds) {
  run(5, [](Communicator& world) {
    if (world.rank() == 3) send_one(world, 33, 0);
    if (world.rank() == 4) send_one(world, 44, 0, 8);
    if (world.rank() != 0) return;
    std::this_thread::sleep_for(200ms);
    EXPECT_EQ(receive_one(world), std::pair(3, 33));
    EXPECT_THAT(error_of([&] { receive_one(world); }),
                IsError(UNISONO_RANK_LOST, AllOf(HasSubstr("from any source with tag 0"), HasSubstr("all other ranks"),
                                                 HasSubstr("tag 8 has come from rank 4"))));
  });
}

TEST_P(AnySource, EndsWhenARankDies) {
  start(
      3,
      [](int rank, const auto& join) {
        Communicator world = join();
        if (rank != 2) {
          send_one(world, 0, 2, 1);
          EXPECT_THAT(error_of([&] { receive_one(world); }), IsError(UNISONO_RANK_LOST, HasSubstr("rank 2")));
          return;
        }
        receive_one(world, 1);
        receive_one(world, 1);
        _exit(7);
      },
      [](const std::vector<int>& statuses) { EXPECT_THAT(statuses, ElementsAre(0, 0, 7)); });
}

// Long and short messages share the receives of several threads.
TEST_P(AnySource, ThreadsGetEachMessageOnce) {
  run(3, [](Communicator& world) {
    constexpr int kEach = 60;
    for (int i = 0; i < kEach && world.rank() != 0; ++i) world.send(std::vector(i % 5 == 0 ? 20000 : 3, i), 0);
    if (world.rank() != 0) return;
    std::array<std::array<std::atomic<int>, kEach>, 3> seen{};
    in_threads(3, [&](int /*thread*/) {
      for (int i = 0; i < 2 * kEach / 3; ++i) {
        std::vector buffer(20000, kUntouched);
        int source = -1;
        size_t count = 0;
        world.receive_from(buffer, kAnySource, 0, &source, &count);
        expect_message(buffer, count, buffer[0]);
        ++seen.at(source).at(buffer[0]);
      }
    });
    for (const int source : {1, 2})
      EXPECT_TRUE(std::ranges::all_of(seen[source], [](int times) { return times == 1; }));
  });
}

TEST(AnySourceOverTcp, WaitingMakesNoConnection) {
  const ScopedVariable transports("UNISONO_TRANSPORTS", "tcp");
  constexpr int kRanks = 7;  // Rank 0 is in touch with all others from the start.
  run_processes(kRanks, [](Communicator& world) {
    if (world.rank() == 1) {
      std::this_thread::sleep_for(400ms);
      send_one(world, 1, 0);
    }
    if (world.rank() != 0) {
      receive_one(world);
      return;
    }
    const size_t before = open_descriptors();
    EXPECT_EQ(receive_one(world).first, 1);
    EXPECT_LE(open_descriptors(), before + 2);  // The sender's, which both may be dialing.
    for (int rank = 1; rank < kRanks; ++rank) send_one(world, 0, rank);
  });
}

TEST(ThreadAnySource, MessageGoesToTheEarliestReceiveThatCanTakeIt) {
  std::vector<Communicator> ranks = Communicator::create_all(3);
  std::array<std::array<int, 1>, 4> got{};
  std::array<Request, 3> requests;
  ranks[0].receive(got[0], 1, 0, {.request = requests.data()});
  ranks[0].receive(got[1], kAnySource, 0, {.request = &requests[1]});
  ranks[0].receive(got[2], kAnySource, 0, {.request = &requests[2]});
  for (const int value : {10, 11, 12, 13}) send_one(ranks[1], value, 0);
  ranks[0].receive(got[3], 1);
  for (Request& request : requests) request.wait();
  EXPECT_THAT(got, ElementsAre(ElementsAre(10), ElementsAre(11), ElementsAre(12), ElementsAre(13)));
}

TEST(ThreadAnySource, SendersTakeTurns) {
  std::vector<Communicator> ranks = Communicator::create_all(4);
  for (int i = 0; i < 300; ++i) send_one(ranks[1], i, 0);
  EXPECT_EQ(receive_one(ranks[0]), std::pair(1, 0));
  for (int i = 0; i < 5; ++i) {
    for (const int late : {2, 3}) send_one(ranks[late], i, 0);
  }
  EXPECT_EQ(receive_one(ranks[0]), std::pair(1, 1));
  for (int i = 0; i < 5; ++i) {
    const std::array round{receive_one(ranks[0]), receive_one(ranks[0]), receive_one(ranks[0])};
    EXPECT_THAT(round, UnorderedElementsAre(std::pair(1, i + 2), std::pair(2, i), std::pair(3, i)));
  }
}

// Beyond its credit a short message is announced first, and follows when credit or its receive comes.
TEST(ThreadAnySource, ShortMessagesBeyondTheirCreditKeepTheirOrder) {
  std::vector<Communicator> ranks = Communicator::create_all(2);
  std::vector<std::vector<int>> sent(40);
  Request sends;
  group(
      [&] {
        for (int i = 0; i < 40; ++i) ranks[1].send(sent[i] = std::vector(4000 - i, i), 0);
      },
      {.request = &sends});
  for (int i = 0; i < 40; ++i) {
    std::vector buffer(5000, kUntouched);
    size_t count = 0;
    ranks[0].receive_from(buffer, kAnySource, 0, nullptr, &count);
    ASSERT_EQ(count, sent[i].size());
    expect_message(buffer, count, i);
  }
}

TEST(ThreadAnySource, PersistentRequestIsOpenAgainAtEachStart) {
  std::vector<Communicator> ranks = Communicator::create_all(3);
  std::vector<int> buffer(kLengths.back());
  int source = -1;
  size_t count = 0;
  Request request;
  ranks[0].receive_from(buffer, kAnySource, 0, &source, &count, {.persistent = true, .request = &request});
  for (int i = 0; i < int(kLengths.size()); ++i) {
    std::ranges::fill(buffer, kUntouched);
    request.start();
    ranks[i % 3].send(std::vector(kLengths[i], i), 0);
    request.wait();
    EXPECT_EQ(std::pair(source, count), std::pair(i % 3, kLengths[i]));
    expect_message(buffer, count, i);
  }
}

TEST(ThreadAnySource, GroupHoldsReceivesAndTheirSends) {
  std::vector<Communicator> ranks = Communicator::create_all(3);
  std::vector buffers(3, std::vector<int>(100000));
  std::array<std::vector<int>, 3> sent;
  std::array<int, 3> sources{};
  group([&] {
    for (int i = 0; i < 3; ++i) ranks[0].receive_from(buffers[i], kAnySource, 0, &sources[i]);
    for (int i = 0; i < 3; ++i) ranks[i].send(sent[i] = std::vector(100000, i), 0);
  });
  ASSERT_THAT(sources, UnorderedElementsAre(0, 1, 2));
  for (int i = 0; i < 3; ++i) EXPECT_EQ(buffers[i], sent[sources[i]]);
}

TEST(ThreadAnySource, LastRankMayStillSendToItself) {
  std::vector<Communicator> ranks = Communicator::create_all(2);
  std::array<int, 1> got{};
  Request request;
  ranks[0].receive(got, kAnySource, 0, {.request = &request});
  ranks[1].close();
  std::this_thread::sleep_for(50ms);
  send_one(ranks[0], 4, 0);
  request.wait();
  EXPECT_EQ(got[0], 4);
}

TEST(ThreadAnySource, TimeoutNamesTheRanksAndAMessageWithAnotherTag) {
  std::vector<Communicator> ranks = Communicator::create_all(3);
  send_one(ranks[2], 0, 0, 6);
  EXPECT_THAT(error_of([&] { receive_one(ranks[0], 7, {.timeout = 200ms}); }),
              IsError(UNISONO_TIMED_OUT, AllOf(HasSubstr("receive(count=1, int32) from any source with tag 7"),
                                               HasSubstr("ranks 1-2: "), HasSubstr("tag 6 has come from rank 2"))));
}

TEST(ThreadAnySource, UnmatchedReceiveEndsWithItsCommunicator) {
  std::vector<Communicator> ranks = Communicator::create_all(2);
  std::array<int, 1> got{};
  Request request;
  ranks[0].receive(got, kAnySource, 0, {.request = &request});
  EXPECT_EQ(error_of([&] { ranks[0].close(); }).status(), UNISONO_ABORTED);
  EXPECT_EQ(error_of([&] { request.wait(); }).status(), UNISONO_ABORTED);
}

TEST(ThreadCancel, ReceiveIsTakenBackAndTheCommunicatorGoesOn) {
  std::vector<Communicator> ranks = Communicator::create_all(2);
  for (const int peer : {1, kAnySource}) {
    std::array got{kUntouched};
    Request request;
    ranks[0].receive(got, peer, 0, {.persistent = true, .request = &request});
    request.start();
    in_threads(2, [&](int role) {
      if (role == 0) return request.cancel();
      EXPECT_THAT(error_of([&] { request.wait(); }), IsError(UNISONO_ABORTED, HasSubstr("cancelled")));
    });
    send_one(ranks[1], 5, 0);
    EXPECT_EQ(got[0], kUntouched);
    request.start();
    request.wait();
    request.cancel();
    request.wait();
    EXPECT_EQ(got[0], 5);
  }
  ranks[0].close();
}

// Whichever wins, each message is received exactly once.
TEST_P(AnySource, CancellingLosesNoMessage) {
  run(2, [](Communicator& world) {
    constexpr int kMessages = 200;
    const auto length = [](int i) { return i % 10 == 0 ? 30000 : 4000; };
    for (int i = 0; i < kMessages && world.rank() == 1; ++i) world.send(std::vector(length(i), i), 0);
    for (int i = 0; i < kMessages && world.rank() == 0; ++i) {
      std::vector buffer(length(i), kUntouched);
      Request request;
      world.receive(buffer, i % 3 == 0 ? kAnySource : 1, 0, {.request = &request});
      request.cancel();
      if (unisono_request_wait(request.get()) == UNISONO_ABORTED) {
        expect_message(buffer, 0, i);
        world.receive(buffer, 1);
      }
      expect_message(buffer, buffer.size(), i);
    }
  });
}

TEST(ThreadReceiveFrom, NamedPeerMaySendLess) {
  std::vector<Communicator> ranks = Communicator::create_all(2);
  for (const size_t length : kLengths) {
    std::vector buffer(kLengths.back(), kUntouched);
    int source = -1;
    size_t count = SIZE_MAX;
    Request request;
    ranks[0].receive_from(buffer, 1, 0, &source, &count, {.request = &request});
    ranks[1].send(std::vector(length, 9), 0);
    request.wait();
    EXPECT_EQ(std::pair(source, count), std::pair(1, length));
    expect_message(buffer, count, 9);
  }
}

TEST(ThreadReceiveFrom, OtherDifferencesAreMismatchesAndWriteNothing) {
  const auto mismatch = [](const auto& sent, bool may_be_shorter) {
    std::vector<Communicator> ranks = Communicator::create_all(2);
    std::vector buffer(4, kUntouched);
    size_t count = 0;
    ranks[1].send(sent, 0);
    const Error error =
        error_of([&] { ranks[0].receive_from(buffer, kAnySource, 0, nullptr, may_be_shorter ? &count : nullptr); });
    EXPECT_THAT(error, IsError(UNISONO_MISMATCH, ContainsRegex("rank 1: send.*rank 0: receive.count=4, int32")));
    EXPECT_THAT(buffer, Each(kUntouched));
  };
  mismatch(std::vector<int>(3), false);
  mismatch(std::vector<int>(5), true);
  mismatch(std::vector<float>(3), true);
}

TEST(ThreadReceiveFrom, BadArgumentsAreRefusedAndNothingIsLost) {
  Communicator world;
  std::array<int, 1> data{};
  size_t count = 0;
  send_one(world, 3, 0);
  EXPECT_THAT(error_of([&] { world.send(data, kAnySource); }), IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("peer")));
  EXPECT_THAT(error_of([&] { world.receive_from(data, -1, 0, nullptr); }),
              IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("the peer is -1")));
  EXPECT_THAT(error_of([&] { receive_one(world, -1); }), IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("the tag is -1")));
  EXPECT_THAT(error_of([&] { receive_one(world, 0, {.memory = Memory::cuda}); }),
              IsError(UNISONO_UNSUPPORTED, HasSubstr("from any source needs a buffer in host memory")));
  EXPECT_THAT(error_of([&] { world.receive_from(data, 0, 0, nullptr, &count, {.memory = Memory::cuda}); }),
              IsError(UNISONO_UNSUPPORTED, HasSubstr("may be shorter needs a buffer in host memory")));
  EXPECT_EQ(receive_one(world), std::pair(0, 3));
}

}  // namespace
}  // namespace unisono::testing
