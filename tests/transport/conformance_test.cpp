// One suite for every transport. Each result is compared with the same reference, so all give the same bits.

#include <sys/resource.h>

#include <numeric>
#include <thread>

#include "support/conformance.h"
#include "support/networks.h"

namespace unisono::testing {
namespace {

using ::testing::Each;

// Between them, these name every algorithm.
constexpr std::array kTunings{
    "all_reduce:doubling; reduce_scatter:halving; reduce_scatterv:halving; all_gather:doubling; all_gatherv:doubling;"
    "reduce:tree; broadcast:tree; gather:tree; scatter:tree; all_to_all:direct; barrier:doubling",
    "all_reduce:direct; reduce_scatter:direct; reduce_scatterv:direct; all_gather:direct; all_gatherv:direct;"
    "reduce:direct; broadcast:chain; gather:direct; scatter:direct",
    "all_reduce:halving; reduce:halving",
    "all_reduce:two_level; reduce_scatter:two_level; reduce_scatterv:two_level; all_gather:two_level;"
    "all_gatherv:two_level; reduce:two_level; broadcast:two_level",
    "all_reduce:two_level_doubling",
};

UNISONO_ON_EVERY_TRANSPORT(Transport);

TEST_P(Transport, EveryAlgorithmGivesTheReferenceBits) {
  for (const char* tuning : kTunings) {
    const ScopedVariable tune("UNISONO_TUNE", tuning);
    for (const int ranks : {3, 5, 6, 8}) {
      SCOPED_TRACE(tuning);
      run(ranks, [](Communicator& world) {
        expect_random_calls_conform(world, 2 * kKindCount, kMiB);
        // Several pieces of every block, with partial results that are wider than the elements.
        for (const Kind kind : {Kind::all_reduce, Kind::reduce, Kind::scan}) {
          expect_conforms(world, {kind, kMiB + 3, UNISONO_BFLOAT16, UNISONO_AVERAGE, 1, 4});
        }
      });
    }
  }
}

TEST_P(Transport, DefaultChoicesGiveTheReferenceBits) {
  for (const int ranks : {2, 7})
    run(ranks, [](Communicator& world) { expect_random_calls_conform(world, 5 * kKindCount, 4 * kMiB); });
}

TEST_P(Transport, MessagesOfAllSizesCrossBetweenAllRanksInAGroup) {
  run(4, [](Communicator& world) {
    for (const size_t count : {0, 1, 4096, 4097, 700001}) {
      const std::vector<int> mine(count, world.rank());
      std::vector<std::vector<int>> theirs(4, std::vector<int>(count, -1));
      group([&] {
        for (int peer = 0; peer < 4; ++peer) world.send(mine, peer);
        for (int peer = 0; peer < 4; ++peer) world.receive(theirs[peer], peer);
      });
      for (int peer = 0; peer < 4; ++peer) EXPECT_EQ(theirs[peer], std::vector<int>(count, peer));
    }
  });
}

TEST_P(Transport, WhatWasSentOutlivesItsSender) {
  run(2, [](Communicator& world) {
    std::vector<int> large(3 * kMiB, world.rank());
    std::vector<int> small(100, world.rank());
    if (world.rank() == 1) {
      world.send(large, 0);
      world.send(small, 0);
      return world.close();
    }
    world.receive(large, 1);
    std::this_thread::sleep_for(300ms);
    world.receive(small, 1);
    EXPECT_EQ(std::accumulate(large.begin(), large.end(), size_t{0}), large.size());
    EXPECT_THAT(small, Each(1));
  });
}

TEST_P(Transport, SplitCommunicatorsWork) {
  run(5, [](Communicator& world) {
    Communicator part = world.split(world.rank() % 2, -world.rank());
    EXPECT_EQ(part.all_reduce(world.rank(), Op::sum), world.rank() % 2 == 0 ? 6 : 4);
    EXPECT_EQ(part.broadcast(world.rank(), 0), world.rank() % 2 == 0 ? 4 : 3);
  });
}

// Memory is compared on the warm communicator, with one buffer that both calls use.
TEST(Scratch, DoesNotGrowFrom128MiBTo1280MiB) {
  const ScopedVariable transports("UNISONO_TRANSPORTS", "tcp");
  run_processes(2, [](Communicator& world) {
    std::vector<float> data(320 * kMiB, 1);
    const auto peak = [] {
      rusage usage{};
      getrusage(RUSAGE_SELF, &usage);
      return size_t(usage.ru_maxrss) << 10;
    };
    world.all_reduce(std::span(data).first(32 * kMiB), Op::sum);
    const size_t before = peak();
    world.all_reduce(data, Op::sum);
    // Timing decides how much of its bounds a connection has used before: 4 MiB for a receive that is not posted yet,
    // and 7 MiB each for copies to resend and for segments that come early.
    EXPECT_LT(peak(), before + (4 + 7 + 7 + 4) * kMiB);
    EXPECT_EQ(data.front() + data.back(), 4 + 2);
  });
}

TEST(ManyRanks, FinishWithinTheDefaultDescriptorLimit) {
  for (const char* transport : {"shm", "tcp"}) {
    const ScopedVariable transports("UNISONO_TRANSPORTS", transport);
    const int status = Child([] {
                         const rlimit usual{1024, 1024};
                         ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &usual), 0);
                         run_processes(256, [](Communicator& world) {
                           for (const size_t count : {1, 100000}) {
                             std::vector<int> data(count, world.rank());
                             world.all_reduce(data, Op::sum);
                             EXPECT_EQ(data, std::vector<int>(count, 255 * 128));
                           }
                         });
                       }).wait();
    EXPECT_EQ(status, 0) << transport;
  }
}

}  // namespace
}  // namespace unisono::testing
