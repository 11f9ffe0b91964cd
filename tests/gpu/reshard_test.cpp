#include <cmath>
#include <csignal>
#include <numeric>
#include <thread>

#include "support/gpu.h"
#include "support/random_layouts.h"

namespace unisono::testing {
namespace {

using Gpu = GpuTest;
using GpuReshard = GpuJobTest;
INSTANTIATE_TEST_SUITE_P(Gpu, GpuReshard,
                         ::testing::Values(kSharedProcesses, kSharedBoth, kStaged, kStagedTcp, kNcclClusters),
                         kJobName);

TEST_P(GpuReshard, RandomLayoutsGiveExactWeights) {
  run([](Communicator& world) {
    GpuBuffers gpu;
    Buffers host;
    const std::array<Buffers*, 2> mixed{&gpu, &host};
    uint64_t sent = 0;
    for (uint64_t seed = 0; seed < 3; ++seed) {
      sent += expect_exact_weights(world, seed, {6, 3000}, std::span(mixed).first(1));
      expect_exact_weights(world, 10 + seed, {6, 3000}, mixed);
    }
    sent += expect_exact_weights(world, 13, {4, 150000}, std::span(mixed).first(1));
    expect_exact_weights(world, 13, {4, 150000}, mixed);
    EXPECT_EQ(world.all_reduce(sent, Op::sum) == 0, GetParam().path() == UNISONO_SHARED_GPU_BYTES);
  });
}

TEST_F(Gpu, ReshardingTakesEveryKindOfMemoryAndManyDimensions) {
  kSharedProcesses.run([](Communicator& world) {
    GpuBuffers expandable(Allocator::expandable, Ordering::blocking);
    GpuBuffers pool(Allocator::pool, Ordering::blocking);
    GpuBuffers managed(Allocator::managed, Ordering::blocking);
    GpuBuffers mapping(Allocator::mapping, Ordering::blocking);
    GpuBuffers pinned(Allocator::pinned, Ordering::blocking);
    GpuBuffers plain(Allocator::plain, Ordering::blocking);
    const std::array<Buffers*, 6> all{&expandable, &plain, &pool, &managed, &mapping, &pinned};
    EXPECT_EQ(expect_exact_weights(world, 1, {10, 3000}, std::span(all).first(2)), 0);
    expect_exact_weights(world, 2, {12, 3000}, all);
    expect_exact_weights(world, 3, {12, 70000, 9}, std::span(all).subspan(1, 2));
  });
}

TEST_F(Gpu, ReshardingOfAThousandSmallTensorsIsExact) {
  for (const GpuJob& job : {GpuJob{"shared", 2}, GpuJob{.name = "staged", .processes = 2, .transports = "shm"}}) {
    job.run([](Communicator& world) {
      constexpr size_t kTensors = 1000;
      constexpr size_t kLength = 7;
      GpuBuffers gpu;
      std::vector<float> values(kTensors * (kLength + 1));
      std::iota(values.begin(), values.end(), world.rank() == 0 ? 0.0F : -1e6F);
      const auto memory = gpu.upload(values);
      std::vector<Shard> shards;
      shards.reserve(kTensors);
      for (size_t index = 0; index < kTensors; ++index) {
        shards.emplace_back(std::to_string(index), std::span(memory.get() + index * (kLength + 1), kLength),
                            ShardLayout{{kLength}});
      }
      (world.rank() == 0 ? world.reshard(shards, {}) : world.reshard({}, shards)).run();
      for (size_t index = 0; index < values.size(); ++index)
        values[index] = index % (kLength + 1) != kLength ? float(index) : values[index];
      EXPECT_EQ(gpu.download(memory.get(), values.size()), values);
    });
  }
}

template <class Narrow>
void expect_the_cpus_rounding(Communicator& world) {
  std::vector<float> values{-0.0F, 1.00390625F, 1.01171875F, 65520.0F, -INFINITY, 0x1p-24F, 0x1.8p-133F, NAN, -NAN};
  for (uint32_t index = 0; index < 10000; ++index) values.push_back(std::bit_cast<float>(index * 2654435761U));
  GpuBuffers gpu;
  const auto source = gpu.upload(values);
  const auto target = gpu.allocate(values.size() * sizeof(Narrow));
  std::vector<Narrow> by_cpu(values.size());
  std::vector<Narrow> by_gpu(values.size());
  const ShardLayout layout{{values.size()}};
  world
      .reshard(
          {{"cpu", values, layout}, {"gpu", std::span(source.get(), values.size()), layout}},
          {{"cpu", by_cpu, layout}, {"gpu", std::span(reinterpret_cast<Narrow*>(target.get()), values.size()), layout}})
      .run();
  check(cudaMemcpy(by_gpu.data(), target.get(), values.size() * sizeof(Narrow), cudaMemcpyDefault));
  EXPECT_EQ(first_difference(TypeOf<Narrow>::value, std::as_bytes(std::span(by_gpu)), std::as_bytes(std::span(by_cpu))),
            values.size());
}

TEST_F(Gpu, ReshardingCastsAsTheCpuDoes) {
  run_processes(1, [](Communicator& world) {
    expect_the_cpus_rounding<BFloat16>(world);
    expect_the_cpus_rounding<Float16>(world);
  });
}

TEST_F(Gpu, ReshardingFollowsTheStreamAndRefusesWhatItCannotUse) {
  const Milestone may_write;
  run_processes(2, [&](Communicator& world) {
    GpuBuffers gpu;
    const auto memory = gpu.upload(std::vector<float>(100, 0));
    const auto ones = gpu.upload(std::vector<float>(100, 1));
    const auto plan_for = [&](size_t count) {
      const std::vector<Shard> own{{"w", std::span(memory.get(), count), {{count}}}};
      return world.rank() == 0 ? world.reshard(own, {}) : world.reshard({}, own);
    };
    EXPECT_THAT(error_of([&] { plan_for(16 * kMiB); }),
                IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("shard of \"w\" needs")));
    ReshardPlan plan = plan_for(100);
    capture(gpu.stream(), [&] {
      EXPECT_THAT(error_of([&] { plan.run(false, {.stream = gpu.stream()}); }),
                  IsError(UNISONO_UNSUPPORTED, HasSubstr("captured")));
    });
    if (world.rank() == 0) {
      hold(gpu.stream(), may_write);
      check(cudaMemcpyAsync(memory.get(), ones.get(), 100 * sizeof(float), cudaMemcpyDefault, gpu.stream()));
    }
    const std::jthread later([&] { std::this_thread::sleep_for(200ms), may_write.reach(); });
    plan.run(false, {.stream = gpu.stream()});
    EXPECT_THAT(gpu.download(memory.get(), 100), AllAre(1));
  });
}

TEST_F(Gpu, ReshardingNamesADeadTrainer) {
  const std::vector<int> statuses = GpuJob{"", 2}.run_to_failure({}, [](Communicator& world) {
    GpuBuffers gpu;
    const auto memory = gpu.upload(std::vector<float>(100, 0));
    const std::vector<Shard> own{{"w", std::span(memory.get(), 100), {{100}}}};
    ReshardPlan plan = world.rank() == 0 ? world.reshard(own, {}) : world.reshard({}, own);
    plan.run();
    if (world.rank() == 0) std::this_thread::sleep_for(100ms), raise(SIGKILL);
    EXPECT_THAT(error_of([&] { plan.run(); }), IsError(UNISONO_RANK_LOST, ContainsRegex("rank 0 .* died")));
  });
  EXPECT_THAT(statuses, ::testing::ElementsAre(128 + SIGKILL, 0));
}

}  // namespace
}  // namespace unisono::testing
