// Contexts and device memory.

#include <thread>

#include "../../src/capi/drop_ins.h"
#include "support/gpu.h"

namespace unisono::testing {
namespace {

using Gpu = GpuTest;
// These read how much of the GPU's memory is free, so nothing else may use it meanwhile.
using GpuAlone = GpuTest;

CUcontext current_context() {
  CUcontext context = nullptr;
  check(UNISONO_DRIVER(cuCtxGetCurrent)(&context));
  return context;
}

// All ranks of `world` get the same answer.
ptrdiff_t free_memory(Communicator& world) {
  check(cudaDeviceSynchronize());
  world.barrier();
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total));
  return world.broadcast(ptrdiff_t(free), 0);
}

TEST_F(Gpu, EightThreadsWithEightContextsConform) {
  GpuJob{"", 1, 8}.run([](Communicator& world) {
    CUcontext own = create_context();
    GpuBuffers buffers;
    expect_random_calls_conform(world, 2 * kKindCount, kMiB, buffers);
    EXPECT_EQ(current_context(), own);
    EXPECT_EQ(world.counter(UNISONO_STAGED_BYTES), 0);
    unsigned flags = 0;
    int has_primary = 0;
    check(UNISONO_DRIVER(cuDevicePrimaryCtxGetState)(0, &flags, &has_primary));
    EXPECT_EQ(has_primary, 0);
  });
}

TEST_F(Gpu, ContextsMayComeAndGo) {
  for (const GpuJob& job : {kSharedBoth, kStaged}) {
    job.run([](Communicator& world) {
      for (uint64_t round = 0; round < 2; ++round) {
        CUcontext own = create_context();
        {
          GpuBuffers buffers;
          expect_random_calls_conform(world, 8, kMiB, buffers, round);
        }
        world.barrier();
        check(UNISONO_DRIVER(cuCtxDestroy)(own));
      }
    });
  }
}

TEST_F(Gpu, CallerNeedsNoCurrentContext) {
  run_processes(2, [](Communicator& world) {
    GpuBuffers buffers;
    const auto data = buffers.upload(std::vector<float>(100, 1));
    in_threads(1, [&](int /*index*/) {
      check(UNISONO_DRIVER(cuCtxSetCurrent)(nullptr));
      world.all_reduce(std::span(data.get(), 100), Op::sum);
      EXPECT_EQ(current_context(), nullptr);
    });
    EXPECT_THAT(buffers.download(data.get(), 100), AllAre(2));
  });
}

TEST_F(Gpu, AddressesThatComeBackWorkAcrossCommunicators) {
  for (const GpuJob& job : {kSharedProcesses, kAheadShared}) {
    job.run([&](Communicator& world) {
      Communicator other = world.duplicate();
      GpuBuffers buffers;
      for (size_t round = 0; round < 12; ++round) {
        expect_conforms(round % 2 == 0 ? world : other, {.count = size_t{300} << (round % 3 * 6), .seed = round},
                        buffers);
      }
    });
  }
}

TEST_F(Gpu, ExpandableSegmentsAreMappedAndMayBeReplaced) {
  for (const GpuJob& job : {kSharedProcesses, kAheadShared}) {
    job.run([&](Communicator& world) {
      constexpr size_t kCount = 7 * kMiB;
      GpuBuffers buffers(Allocator::expandable);
      const auto memory = buffers.upload(std::vector<float>(kCount, 0));
      for (size_t round = 0; round < 4; ++round) {
        const std::vector<float> values(kCount, float(round + world.rank()));
        check(
            cudaMemcpyAsync(memory.get(), values.data(), kCount * sizeof(float), cudaMemcpyDefault, buffers.stream()));
        const std::span part = std::span(memory.get(), kCount).subspan(round == 0 ? 3 * kMiB : 1);
        world.all_reduce(part, Op::sum, {.stream = buffers.stream()});
        EXPECT_TRUE(buffers.download(part.data(), part.size()) ==
                    std::vector<float>(part.size(), float(3 * round + 3)));
        map_anew(memory.get() + (round + world.rank()) * kMiB);
      }
      EXPECT_EQ(unisono_private_device_bytes(world.get()), 0);
    });
  }
}

TEST_F(GpuAlone, FreedBuffersAreReleasedThoughNoCallFollows) {
  for (const bool ahead : {false, true}) {
    GpuJob{.name = "", .processes = 2, .ahead = ahead}.run([](Communicator& world) {
      GpuBuffers buffers;
      const auto small = buffers.upload(std::vector<float>(100, 0));
      world.all_reduce(std::span(small.get(), 100), Op::sum);
      const ptrdiff_t before = free_memory(world);
      for (const Allocator allocator : {Allocator::plain, Allocator::expandable}) {
        const size_t on_gpu = allocator == Allocator::plain ? 12'288 * kMiB : 256 * kMiB;
        const size_t bytes = is_on_model() ? 16 * kMiB : on_gpu;
        world.all_reduce(std::span(GpuBuffers(allocator).allocate(bytes).get(), bytes), Op::max);
        for (int tries = 0; tries < 100 && before - free_memory(world) >= ptrdiff_t(8 * kMiB); ++tries)
          std::this_thread::sleep_for(50ms);
        EXPECT_LT(before - free_memory(world), ptrdiff_t(8 * kMiB));
      }
    });
  }
}

// Rank 1 finds out that the buffer is gone while one of its streams waits for the answer to a send that is yet to come.
TEST_F(Gpu, BufferThatAPeerFreesHoldsUpNoLaterSend) {
  GpuJob{.name = "", .processes = 2, .ahead = true}.run([](Communicator& world) {
    GpuBuffers asking;
    GpuBuffers answering;
    const auto words = asking.upload(std::vector<float>{1, 0});
    const std::span question(words.get(), 1);
    const std::span answer(words.get() + 1, 1);
    auto mapped = asking.upload(std::vector<float>(2 * kMiB, 0));
    const std::span all(mapped.get(), 2 * kMiB);
    world.rank() == 0 ? world.send(all, 1, 0, {.stream = asking.stream()})
                      : world.receive(all, 0, 0, {.stream = asking.stream()});
    check(cudaDeviceSynchronize());
    Request answered;
    if (world.rank() == 1) world.receive(answer, 0, 0, {.stream = answering.stream(), .request = &answered});
    world.barrier();
    if (world.rank() == 0) {
      mapped.reset();
      world.receive(answer, 1, 0, {.stream = asking.stream()});
      world.send(answer, 1, 0, {.stream = asking.stream()});
    } else {
      std::this_thread::sleep_for(300ms);
      world.send(question, 0, 0, {.stream = asking.stream()});
      answered.wait();
    }
    check(cudaDeviceSynchronize());
    EXPECT_THAT(asking.download(answer.data(), 1), AllAre(1));
  });
}

TEST_F(Gpu, BounceBufferOfACallThatWentAheadIsGivenBack) {
  kAheadShared.run([](Communicator& world) {
    GpuBuffers buffers(Allocator::pool);
    const auto data = buffers.upload(std::vector<float>(5 * kMiB, 1));
    world.all_reduce(std::span(data.get(), 5 * kMiB), Op::sum);
    EXPECT_LE(unisono_private_device_bytes(world.get()), 20 * kMiB);
    for (int tries = 0; tries < 100 && unisono_private_device_bytes(world.get()) != 0; ++tries)
      std::this_thread::sleep_for(50ms);
    EXPECT_EQ(unisono_private_device_bytes(world.get()), 0);
  });
}

TEST_F(GpuAlone, CommunicatorsHoldLittleMemory) {
  run_processes(2, [](Communicator& world) {
    GpuBuffers buffers(Allocator::mapping);
    const std::shared_ptr<std::byte> memory = buffers.allocate(64 * kMiB);
    const std::span data(memory.get(), 64 * kMiB);
    const auto use_everything = [&](Communicator& comm) {
      comm.all_reduce(data, Op::max);
      comm.scan(data, Op::max);
      group([&] {
        comm.send(data.first(32 * kMiB), comm.size() - 1 - comm.rank());
        comm.receive(data.last(32 * kMiB), comm.size() - 1 - comm.rank());
      });
    };
    const ptrdiff_t at_first = free_memory(world);
    Communicator idle = world.duplicate();
    Communicator alone = world.split(world.rank());
    alone.all_reduce(data, Op::max);
    const ptrdiff_t with_small = free_memory(world);
    use_everything(world);
    const ptrdiff_t with_busy = free_memory(world);
    EXPECT_LT(at_first - with_small, 2 * 4 * kMiB);
    EXPECT_LE(with_small - with_busy, 2 * 32 * kMiB);
  });
}

TEST_F(GpuAlone, RunningOutOfMemoryIsAnErrorOnAllRanks) {
  run_processes(2, [](Communicator& world) {
    GpuBuffers buffers(Allocator::mapping);
    const auto data = buffers.upload(std::vector<float>(1000, 1));
    world.barrier({.stream = buffers.stream()});
    buffers.synchronize();
    world.barrier();
    for (size_t bytes = size_t{64} << 30; bytes >= 4 * kMiB && world.rank() == 1;) {
      void* taken = nullptr;
      if (cudaMalloc(&taken, bytes) != cudaSuccess) bytes /= 2;
    }
    world.barrier();
    EXPECT_THAT(error_of([&] { world.all_reduce(std::span(data.get(), 1000), Op::sum); }),
                IsError(UNISONO_OUT_OF_MEMORY, HasSubstr("rank 1")));
  });
}

}  // namespace
}  // namespace unisono::testing
