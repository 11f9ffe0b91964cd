#include "support/gpu.h"
#include "parts/checked_parts.h"

namespace unisono::testing {
namespace {

using GpuParts = GpuJobTest;
INSTANTIATE_TEST_SUITE_P(, GpuParts, ::testing::Values(kSharedProcesses, kSharedThreads, kStagedTcp, kNcclTwo),
                         kJobName);

TEST_P(GpuParts, RandomCutsEqualTheReference) {
  run([](Communicator& world) {
    for (const Ordering ordering : {Ordering::own_stream, Ordering::legacy_stream, Ordering::blocking}) {
      GpuBuffers buffers(Allocator::plain, ordering);
      expect_random_parts_conform(world, 64, 20'000, buffers);
    }
    EXPECT_NE(world.counter(UNISONO_DEVICE_TO_HOST_BYTES), 0);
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
  });
}

TEST_P(GpuParts, SomeRanksMayHaveHostMemory) {
  run([](Communicator& world) {
    GpuBuffers on_gpu;
    Buffers on_host;
    expect_random_parts_conform(world, 16, 20'000, world.rank() % 2 == 0 ? on_gpu : on_host);
  });
}

TEST_P(GpuParts, AnAccumulatorRefusesDeviceMemory) {
  run([](Communicator& /*world*/) {
    const std::shared_ptr<float> part = GpuBuffers().upload({1, 2});
    EXPECT_THAT(error_of([&] { Accumulator<float>(2, Op::sum, 0).add(std::span(part.get(), 2)); }),
                IsError(UNISONO_UNSUPPORTED, HasSubstr("only host memory")));
  });
}

}  // namespace
}  // namespace unisono::testing
