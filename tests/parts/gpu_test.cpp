#include "support/gpu.h"
#include "parts/checked_parts.h"

namespace unisono::testing {
namespace {

using GpuParts = GpuJobTest;
INSTANTIATE_TEST_SUITE_P(, GpuParts,
                         ::testing::Values(kSharedProcesses, kSharedThreads, kStagedTcp, kNcclTwo, kAheadShared,
                                           kAheadNcclThree),
                         kJobName);

TEST_P(GpuParts, RandomCutsEqualTheReference) {
  run([](Communicator& world) {
    for (const Ordering ordering : {Ordering::own_stream, Ordering::legacy_stream, Ordering::blocking}) {
      GpuBuffers buffers(Allocator::plain, ordering);
      expect_random_parts_conform(world, 64, 20'000, buffers);
    }
    EXPECT_NE(world.counter(GetParam().path()), 0);
  });
}

TEST_P(GpuParts, LongPartsBetweenOtherCallsEqualTheReference) {
  run([](Communicator& world) {
    GpuBuffers buffers;
    Random random(1);
    for (const unisono_type out_type : {UNISONO_FLOAT32, UNISONO_BFLOAT16}) {
      expect_conforms(world, {.count = 1'000'003}, buffers);
      expect_parts_conform(
          world, {.cuts = random_cuts(world.size(), 11, random), .count = 2'000'003, .out_type = out_type}, buffers);
    }
    EXPECT_EQ(world.counter(UNISONO_DEVICE_TO_HOST_BYTES) != 0, GetParam().path() == UNISONO_STAGED_BYTES);
  });
}

TEST_P(GpuParts, EvenCutsEqualTheReference) {
  run([](Communicator& world) {
    GpuBuffers buffers;
    std::vector<size_t> cuts(world.size() + 1);
    std::ranges::generate(cuts, [rank = size_t{0}]() mutable { return 4 * rank++; });
    for (const bool scatters : {false, true}) {
      for (const unisono_op op : {UNISONO_SUM, UNISONO_AVERAGE}) {
        for (const auto& [type, out_type] : {std::pair{UNISONO_FLOAT32, UNISONO_FLOAT32},
                                             {UNISONO_FLOAT32, UNISONO_BFLOAT16},
                                             {UNISONO_FLOAT16, UNISONO_FLOAT16}})
          expect_parts_conform(
              world, {.cuts = cuts, .scatters = scatters, .count = 1003, .type = type, .out_type = out_type, .op = op},
              buffers);
      }
    }
  });
}

using GpuPartsAlone = GpuTest;

TEST_F(GpuPartsAlone, WithMixedPlacementSomeRanksMayHaveHostMemory) {
  const RankBody body = [](Communicator& world) {
    GpuBuffers on_gpu;
    Buffers on_host;
    expect_random_parts_conform(world, 16, 20'000, world.rank() % 2 == 0 ? on_gpu : on_host);
  };
  run_processes(3, body, 1, {.mixed_placement = true});
}

TEST_F(GpuPartsAlone, SixteenRanksAndPartsThatPassInPiecesEqualTheReference) {
  GpuJob{"", 2, 8}.run([](Communicator& world) {
    GpuBuffers buffers;
    expect_random_parts_conform(world, 64, 2000, buffers);
  });
  GpuJob{"", 2}.run([](Communicator& world) {
    GpuBuffers buffers;
    expect_parts_conform(world, {.cuts = {0, 1, 4}, .count = 18 * kMiB + 5}, buffers);
  });
}

TEST_F(GpuPartsAlone, AnAccumulatorRefusesDeviceMemory) {
  run_processes(1, [](Communicator& /*world*/) {
    const std::shared_ptr<float> part = GpuBuffers().upload({1, 2});
    EXPECT_THAT(error_of([&] { Accumulator<float>(2, Op::sum, 0).add(std::span(part.get(), 2)); }),
                IsError(UNISONO_UNSUPPORTED, HasSubstr("only host memory")));
  });
}

}  // namespace
}  // namespace unisono::testing
