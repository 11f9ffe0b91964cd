#include <thread>

#include "support/job.h"

namespace unisono::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

TEST(ThreadMessages, TagsAreTakenInAnyOrderAndEachKeepsItsOwn) {
  run_threads(2, [](Communicator& world) {
    // Short and long messages alternate, and together overrun the receiver's window.
    constexpr int kMessages = 60;
    const auto length = [](int i) { return i % 4 == 0 ? 50000 : 1000; };
    std::vector<std::vector<int>> data(kMessages);
    std::vector<Request> requests(kMessages);
    for (int i = 0; i < kMessages; ++i) data[i].assign(length(i), world.rank() == 0 ? i : -1);
    for (int i = 0; i < kMessages && world.rank() == 0; ++i) world.send(data[i], 1, i % 3, {.request = &requests[i]});
    for (int tag = 2; tag >= 0 && world.rank() == 1; --tag) {
      for (int i = tag; i < kMessages; i += 3) world.receive(data[i], 0, tag);
    }
    for (int i = 0; i < kMessages; ++i) {
      requests[i].wait();
      EXPECT_EQ(data[i], std::vector<int>(length(i), i));
    }
  });
}

TEST(ThreadMessages, LongExchangeOfShortMessagesKeepsFlowing) {
  run_threads(2, [](Communicator& world) {
    for (int i = 0; i < 3000; ++i) {
      std::array value{world.rank() == 0 ? i : -1};
      world.rank() == 0 ? world.send(value, 1) : world.receive(value, 0);
      ASSERT_EQ(value[0], i);
    }
  });
}

TEST(ThreadMessages, RankSendsToItself) {
  Communicator world;
  for (const size_t count : {3, 500000}) {
    const std::vector<double> sent(count, 2.5);
    std::vector<double> received(count);
    Request receive;
    world.receive(received, 0, 7, {.request = &receive});
    world.send(sent, 0, 7);
    receive.wait();
    EXPECT_EQ(received, sent);
  }
}

TEST(ThreadMessages, OneThreadReceivesWhileAnotherSendsAndAThirdReduces) {
  run_threads(2, [](Communicator& world) {
    in_threads(3, [&](int role) {
      for (int i = 0; i < 30; ++i) {
        std::vector<int> data(30000, role == 0 ? i : 1);
        if (role == 0) world.send(data, 1 - world.rank());
        if (role == 1) world.receive(data, 1 - world.rank());
        if (role == 2) world.scan(data, Op::sum);
        EXPECT_EQ(data.back(), role == 2 ? world.rank() + 1 : i);
      }
    });
  });
}

TEST(ThreadMessages, OtherCountOrTypeIsAMismatchAndWritesNothing) {
  run_threads(2, [](Communicator& world) {
    std::vector<float> data(4, 1);
    const Error error = error_of([&] {
      world.rank() == 0 ? world.send(std::vector<int>(5), 1, 9) : world.receive(data, 0, 9);
      world.barrier();
    });
    EXPECT_THAT(error, IsError(UNISONO_MISMATCH,
                               ContainsRegex("tag 9.*rank 0: send.count=5, int32.*rank 1: receive.count=4, float32")));
    EXPECT_THAT(data, Each(1));
  });
}

TEST(ThreadMessages, BadPeersAndTagsAreRefused) {
  Communicator world;
  std::array<int, 1> data{};
  EXPECT_THAT(error_of([&] { world.send(data, 1); }), IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("the peer is 1")));
  EXPECT_THAT(error_of([&] { world.receive(data, 0, -1); }),
              IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("the tag is -1")));
}

TEST(ThreadGroups, OneThreadDrivesAllRanksInAnyOrder) {
  std::vector<Communicator> ranks = Communicator::create_all(4);
  std::vector<std::vector<int>> sums(4, std::vector<int>(300000, 1));
  std::vector<std::vector<int>> mine(4);
  std::vector<std::vector<int>> received(4, std::vector<int>(300000));
  group([&] {
    for (const int rank : {2, 0, 3, 1}) {
      mine[rank].assign(300000, rank);
      ranks[rank].receive(received[rank], (rank + 3) % 4);
      group([&] { ranks[rank].all_reduce(sums[rank], Op::sum); });
      ranks[rank].send(mine[rank], (rank + 1) % 4);
      ranks[rank].scan(sums[rank], Op::sum);
    }
  });
  for (int rank = 0; rank < 4; ++rank) {
    EXPECT_EQ(sums[rank], std::vector<int>(300000, 4 * (rank + 1)));
    EXPECT_EQ(received[rank], mine[(rank + 3) % 4]);
  }
}

TEST(ThreadGroups, RanksMayOrderTwoCommunicatorsDifferently) {
  run_threads(2, [](Communicator& world) {
    Communicator copy = world.duplicate();
    std::array<std::array<int, 1>, 2> data{{{1}, {10}}};
    group([&] {
      for (const int which : {world.rank(), 1 - world.rank()})
        (which == 0 ? world : copy).all_reduce(data[which], Op::sum);
    });
    EXPECT_THAT(data, ElementsAre(ElementsAre(2), ElementsAre(20)));
  });
}

TEST(ThreadGroups, GroupThatThrowsRunsNothing) {
  Communicator world;
  std::array<int, 1> in{5};
  std::array<int, 1> out{};
  const Error error = error_of([&] {
    group([&] {
      world.all_reduce(in, out, Op::sum);
      std::ignore = world.all_reduce(1, Op::sum);
    });
  });
  EXPECT_THAT(error, IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("cannot be part of a group")));
  EXPECT_EQ(out[0], 0);
  EXPECT_EQ(unisono_group_end(nullptr), UNISONO_INVALID_ARGUMENT);
}

}  // namespace
}  // namespace unisono::testing
