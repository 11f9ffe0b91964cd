#include "support/gpu.h"

namespace unisono::testing {
namespace {

using Gpu = GpuTest;
using GpuGraphs = GpuJobTest;
INSTANTIATE_TEST_SUITE_P(Gpu, GpuGraphs,
                         ::testing::Values(kSharedProcesses, kNcclTwo, kNcclClusters, kAheadShared, kAheadNcclThree),
                         kJobName);

constexpr size_t kCount = 1000;

TEST_P(GpuGraphs, ReplaysMixWithEagerCalls) {
  run([](Communicator& world) {
    for (const Allocator allocator : {Allocator::plain, Allocator::mapping, Allocator::expandable}) {
      GpuBuffers buffers(allocator);
      const auto memory = buffers.upload(std::vector<float>(kCount, 1));
      const std::span data(memory.get(), kCount);
      const Options on_stream{.stream = buffers.stream()};
      const auto graph = capture(buffers.stream(), [&] {
        world.all_reduce(data, Op::sum, on_stream);
        world.scan(data, Op::max, on_stream);
      });
      EXPECT_THAT(buffers.download(memory.get(), kCount), AllAre(1));
      for (int round = 0; round < 3; ++round) {
        check(cudaGraphLaunch(graph.get(), buffers.stream()));
        if (round != 0) world.all_reduce(data, Op::sum, on_stream);
      }
      EXPECT_THAT(buffers.download(memory.get(), kCount), AllAre(std::pow(world.size(), 5)));
      world.check();
    }
  });
}

TEST_P(GpuGraphs, MessagesAreReplayed) {
  run([](Communicator& world) {
    GpuBuffers buffers;
    const auto memory = buffers.upload(std::vector<float>(2 * kCount, float(world.rank())));
    const std::span held(memory.get(), kCount);
    const std::span arriving(memory.get() + kCount, kCount);
    const auto graph = capture(buffers.stream(), [&] {
      group([&] {
        world.send(held, (world.rank() + world.size() - 1) % world.size(), 0, {.stream = buffers.stream()});
        world.receive(arriving, (world.rank() + 1) % world.size(), 0, {.stream = buffers.stream()});
      });
      check(cudaMemcpyAsync(held.data(), arriving.data(), held.size_bytes(), cudaMemcpyDefault, buffers.stream()));
    });
    for (int round = 0; round < 5; ++round) check(cudaGraphLaunch(graph.get(), buffers.stream()));
    EXPECT_THAT(buffers.download(memory.get(), kCount), AllAre((world.rank() + 5) % world.size()));
    world.check();
  });
}

TEST_P(GpuGraphs, CommunicatorMayGoBeforeItsGraph) {
  run([](Communicator& world) {
    GpuBuffers buffers;
    const auto memory = buffers.upload(std::vector<float>(kCount, 1));
    const auto graph = capture(buffers.stream(), [&] {
      world.all_reduce(std::span(memory.get(), kCount), Op::sum, {.stream = buffers.stream()});
    });
    check(cudaGraphLaunch(graph.get(), buffers.stream()));
    const int ranks = world.size();
    world.close();
    EXPECT_THAT(buffers.download(memory.get(), kCount), AllAre(ranks));
  });
}

TEST_F(Gpu, ReplayingDifferentGraphsIsAMismatch) {
  run_processes(2, [](Communicator& world) {
    GpuBuffers buffers;
    const auto memory = buffers.upload(std::vector<float>(kCount, 1));
    const auto graph_of = [&](Op op) {
      return capture(buffers.stream(),
                     [&] { world.all_reduce(std::span(memory.get(), kCount), op, {.stream = buffers.stream()}); });
    };
    const std::array graphs{graph_of(Op::sum), graph_of(Op::max)};
    check(cudaGraphLaunch(graphs.at(world.rank()).get(), buffers.stream()));
    buffers.synchronize();
    EXPECT_THAT(error_of([&] { world.check(); }), IsError(UNISONO_MISMATCH, HasSubstr("replayed")));
  });
}

TEST_F(Gpu, StagingRefusesCapture) {
  kStaged.run([](Communicator& world) {
    GpuBuffers buffers;
    const auto memory = buffers.upload(std::vector<float>(kCount, 1));
    const auto call = [&] { world.all_reduce(std::span(memory.get(), kCount), Op::sum, {.stream = buffers.stream()}); };
    capture(buffers.stream(), [&] {
      EXPECT_THAT(error_of(call), IsError(UNISONO_UNSUPPORTED, HasSubstr("cannot be captured in a CUDA graph")));
    });
    call();
    EXPECT_THAT(buffers.download(memory.get(), kCount), AllAre(world.size()));
  });
}

}  // namespace
}  // namespace unisono::testing
