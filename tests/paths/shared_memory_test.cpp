#include <sys/mman.h>
#include <unistd.h>

#include <cfenv>
#include <csignal>
#include <thread>

#include "support/conformance.h"

namespace unisono::testing {
namespace {

using ::testing::Each;

void random_calls(Communicator& world) {
  expect_random_calls_conform(world, world.size() <= 8 ? 360 : 54, world.size() <= 17 ? 2 * kMiB : kMiB);
}

class ThreadRanks : public ::testing::TestWithParam<int> {};
class ProcessRanks : public ::testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(, ThreadRanks, ::testing::Values(1, 2, 3, 5, 6, 8, 13, 64),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, ProcessRanks, ::testing::Values(2, 3, 4, 7, 8, 17, 64), ::testing::PrintToStringParamName());

TEST_P(ThreadRanks, RandomCallsConform) { run_threads(GetParam(), random_calls); }
TEST_P(ProcessRanks, RandomCallsConform) { run_processes(GetParam(), random_calls); }

TEST(SharedMemory, ThreadsOfSeveralProcessesConform) { run_processes(2, random_calls, 3); }

void every_short_count(Communicator& world) {
  for (const Kind kind : all_kinds()) {
    for (size_t count = 0; count <= 70; ++count)
      expect_conforms(world, {kind, count, UNISONO_INT16, UNISONO_SUM, 4, count});
  }
}

TEST(ThreadCollectives, EveryShortCountConforms) { run_threads(5, every_short_count); }
TEST(SharedMemory, EveryShortCountConforms) { run_processes(5, every_short_count); }

TEST(SharedMemory, ReduceConformsWhetherItsRootStaysOrMoves) {
  run_processes(5, [](Communicator& world) {
    for (uint64_t call = 0; call < 200; ++call) {
      const size_t count = std::array{820, 2048, 2049, 30'000}[call / 7 % 4];
      expect_conforms(world, {Kind::reduce, count, UNISONO_FLOAT32, UNISONO_SUM, int(call * call / 9 % 5), call});
    }
  });
}

// Each call is made three times, so that its senders leave early. A late rank then finds any slot that is used too
// soon.
TEST(SharedMemory, TwoRanksTradeTheirSlotsInStepWhateverTheCalls) {
  run_processes(2, [](Communicator& world) {
    const auto kinds = all_kinds();
    std::mt19937_64 random(7);
    for (uint64_t call = 0; call < 900; call += 3) {
      const Kind kind = kinds[random() % kinds.size()];
      const size_t count = std::array{1, 1025, 5000, 32'768, 32'769, 100'000}[random() % 6];
      for (uint64_t again = 0; again < 3; ++again) {
        if (random() % 8 == uint64_t(world.rank())) std::this_thread::sleep_for(500us);
        expect_conforms(world, {kind, count, UNISONO_FLOAT32, UNISONO_SUM, int(random() % 2), call + again});
      }
    }
  });
}

TEST(SharedMemory, CountsAroundEveryPowerOfTwoConform) {
  for (const int ranks : {2, 4}) {
    run_processes(ranks, [](Communicator& world) {
      for (const Kind kind : all_kinds()) {
        for (size_t power = 64; power <= 64 * kKiB; power *= 2) {
          for (const size_t count : {power - 1, power, power + 1})
            expect_conforms(world, {kind, count, UNISONO_FLOAT32, UNISONO_SUM, 1, count});
        }
      }
    });
  }
}

TEST(SharedMemory, RootThatDiesHalfwayThroughAPieceIsNamed) {
  const Id id = create_id();
  expect_success(in_processes(3, [&](int rank) {
    constexpr size_t kBytes = 128 * kKiB;
    Communicator world(id, rank, 3);
    auto* const data =
        static_cast<char*>(mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    if (rank == 1) {
      mprotect(data + kBytes / 2, kBytes / 2, PROT_NONE);
      std::signal(SIGSEGV, [](int) { _exit(0); });
    }
    EXPECT_THAT(error_of([&] { world.broadcast(std::span(data, kBytes), 1); }),
                IsError(UNISONO_RANK_LOST, ::testing::ContainsRegex("rank 1 .* died")));
  }));
}

TEST(ThreadCollectives, RootThatRunsAheadOverwritesNothing) {
  run_threads(3, [](Communicator& world) {
    for (int call = 0; call < 1000; ++call) {
      const int root = call / 70 % 3;
      std::vector<int> data(call % 7 * 170, world.rank() == root ? call : -1);
      if (call % 40 == world.rank()) std::this_thread::sleep_for(2ms);
      world.broadcast(data, root);
      ASSERT_THAT(data, Each(call));
    }
  });
}

void beyond_the_cache(Communicator& world) {
  for (const Kind kind : all_kinds()) expect_conforms(world, {kind, 3 * kMiB + 5, UNISONO_FLOAT32, UNISONO_AVERAGE, 1});
}

TEST(SharedMemory, MessagesBeyondTheCacheConform) {
  run_processes(2, beyond_the_cache);
  run_processes(3, beyond_the_cache);
  run_threads(3, beyond_the_cache);
}

TEST(SharedMemory, CountsAbove2To31AreWhole) {
  run_processes(2, [](Communicator& world) {
    std::vector<uint8_t> data((size_t{1} << 31) + 1001, uint8_t(world.rank() + 1));
    data.back() = 100;
    world.all_reduce(data, Op::sum);
    EXPECT_EQ(std::count(data.begin(), data.end(), 3), data.size() - 1);
    EXPECT_EQ(data.back(), 200);

    const std::span words(reinterpret_cast<int32_t*>(data.data()), size_t{1} << 29);
    if (world.rank() == 1) std::fill(words.begin(), words.end(), -7);
    world.broadcast(words, 1);
    EXPECT_EQ(std::count(words.begin(), words.end(), -7), words.size());
  });
}

TEST(ThreadCollectives, BarrierWaitsForTheLastRank) {
  std::atomic<int> arrived = 0;
  run_threads(4, [&](Communicator& world) {
    for (int round = 1; round <= 8; ++round) {
      if (world.rank() == round % 4) std::this_thread::sleep_for(5ms);
      ++arrived;
      world.barrier();
      EXPECT_GE(arrived, 4 * round);
    }
  });
}

TEST(ThreadCollectives, BFloat16IsRoundedOnceAtTheEnd) {
  run_threads(9, [](Communicator& world) {
    // 256 + 1 is 256 in bfloat16, so rounding along the way would lose the ones.
    const BFloat16 sum = world.all_reduce(BFloat16{uint16_t(world.rank() == 0 ? 0x4380 : 0x3f80)}, Op::sum);
    EXPECT_EQ(sum.bits, 0x4384);  // 264
  });
}

TEST(ThreadCollectives, CallersRoundingModeNeitherMattersNorChanges) {
  run_threads(2, [](Communicator& world) {
    std::vector<float> data(5000, world.rank() == 0 ? 1 : 0x1p-30F);
    std::fesetround(FE_UPWARD);
    world.all_reduce(data, Op::sum);
    EXPECT_EQ(std::fegetround(), FE_UPWARD);
    EXPECT_THAT(data, Each(1));
  });
}

TEST(SharedMemory, OwnMemoryStaysSmallWhateverTheMessage) {
  const Id id = create_id();
  expect_success(in_processes(8, [&](int rank) {
    std::vector<float> data(16 * kMiB, 1);
    const size_t before = proportional_memory();
    Communicator world(id, rank, 8);
    world.all_reduce(data, Op::sum);
    world.all_to_all(data, data);
    world.broadcast(data, 0);
    const std::span own = std::span(data).subspan(rank * data.size() / 8, data.size() / 8);
    for (int root = 0; root < 8; ++root) {
      world.gather(own, data, root);
      world.scatter(data, own, root);
    }
    world.reduce(data, Op::sum, 0);
    world.scan(data, Op::sum);
    EXPECT_GT(before, 64 * kMiB);
    EXPECT_LT(proportional_memory(), before + 16 * kMiB);
    world.barrier();
  }));
}

// A member still asks where the root's buffer is while the root fills the pipes. ThreadSanitizer sees if the two meet.
TEST(ThreadPipes, ScattervConforms) {
  run_threads(3, [](Communicator& world) {
    const std::vector<size_t> counts{1, 5000, 100'000};
    for (uint8_t call = 1; call <= 200; ++call) {
      std::vector<uint8_t> out(counts[world.rank()]);
      world.scatterv(std::vector<uint8_t>(105'001, call), {counts}, out, 0);
      ASSERT_EQ(std::ranges::count(out, call), out.size());
    }
  });
}

}  // namespace
}  // namespace unisono::testing
