#include <csignal>
#include <future>
#include <thread>

#include "support/gpu.h"
#include "support/shell.h"

namespace unisono::testing {
namespace {

using ::testing::Each;

constexpr size_t kMiB = size_t{1} << 20;

struct Placement {
  int processes;
  int threads_each;
};

class GpuRanks : public GpuTest, public ::testing::WithParamInterface<Placement> {
 protected:
  static void run(const RankBody& body) { run_processes(GetParam().processes, body, GetParam().threads_each); }
};

INSTANTIATE_TEST_SUITE_P(Placements, GpuRanks, ::testing::Values(Placement{3, 1}, Placement{1, 5}, Placement{2, 2}),
                         [](const auto& info) {
                           return std::to_string(info.param.processes) + "x" + std::to_string(info.param.threads_each);
                         });

TEST_P(GpuRanks, EveryTypeAndOperatorGivesTheReferenceBits) {
  run([](Communicator& world) {
    GpuBuffers buffers;
    for (const unisono_type type : all_types()) {
      for (const unisono_op op : ops_of(type)) {
        for (const bool aligned : {true, false}) {
          expect_conforms(world, {.count = 1531, .type = type, .op = op, .aligned = aligned}, buffers);
        }
      }
    }
  });
}

TEST_P(GpuRanks, RandomCallsConformWithEveryAllocatorAndStream) {
  run([](Communicator& world) {
    for (const Allocator allocator : {Allocator::plain, Allocator::pool, Allocator::managed, Allocator::pinned}) {
      for (const Ordering ordering :
           {Ordering::own_stream, Ordering::legacy_stream, Ordering::per_thread_stream, Ordering::blocking}) {
        SCOPED_TRACE(::testing::Message() << "allocator " << int(allocator) << ", ordering " << int(ordering));
        GpuBuffers buffers(allocator, ordering);
        expect_random_calls_conform(world, allocator == Allocator::plain ? 48 : 12, 4 * kMiB, buffers);
      }
    }
  });
}

TEST_P(GpuRanks, LargePoolBuffersPassInPieces) {
  run([](Communicator& world) {
    GpuBuffers buffers(world.rank() == 2 ? Allocator::plain : Allocator::pool);
    for (const Kind kind : kBasicKinds)
      expect_conforms(world, {.kind = kind, .count = 2 * kMiB + 77, .root = 1}, buffers);
  });
}

TEST_P(GpuRanks, CallsReturnWhileTheStreamIsBusyAndRunAfterIt) {
  run([](Communicator& world) {
    GpuBuffers buffers;
    const auto data = buffers.upload(std::vector<float>(1000, 0));
    const auto ones = buffers.upload(std::vector<float>(1000, 1));
    world.all_reduce(std::span(data.get(), 1000), Op::sum);
    world.barrier();

    std::promise<void> gate;
    std::future<void> opened = gate.get_future();
    if (world.rank() == 1) {
      const auto block = [](void* future) { static_cast<std::future<void>*>(future)->wait_for(20s); };
      check(cudaLaunchHostFunc(buffers.stream(), block, &opened));
    }
    check(cudaMemcpyAsync(data.get(), ones.get(), 1000 * sizeof(float), cudaMemcpyDefault, buffers.stream()));
    for (int i = 0; i < 3; ++i) world.all_reduce(std::span(data.get(), 1000), Op::sum, {.stream = buffers.stream()});
    EXPECT_EQ(cudaStreamQuery(buffers.stream()), cudaErrorNotReady);
    world.barrier();
    gate.set_value();
    EXPECT_THAT(buffers.download(data.get(), 1000), Each(world.size() * world.size() * world.size()));
  });
}

TEST_P(GpuRanks, CallsOnAlternatingStreamsDoNotMix) {
  run([](Communicator& world) {
    std::array<GpuBuffers, 2> buffers;
    const std::array data{buffers[0].upload(std::vector<float>(kMiB, 1)), buffers[1].upload(std::vector<float>(10, 2))};
    world.barrier();
    for (int i = 0; i < 8; ++i) {
      world.all_reduce(std::span(data[i % 2].get(), i % 2 == 0 ? kMiB : 10), Op::sum,
                       {.stream = buffers[i % 2].stream()});
    }
    EXPECT_THAT(buffers[0].download(data[0].get(), kMiB), Each(std::pow(world.size(), 4)));
    EXPECT_THAT(buffers[1].download(data[1].get(), 10), Each(2 * std::pow(world.size(), 4)));
  });
}

using Gpu = GpuTest;

TEST_F(Gpu, RankCountsFromOneTo64Conform) {
  for (const Placement placement : {Placement{1, 1}, {8, 1}, {1, 13}, {4, 16}}) {
    run_processes(
        placement.processes,
        [](Communicator& world) {
          GpuBuffers buffers;
          expect_random_calls_conform(world, 24, kMiB, buffers);
        },
        placement.threads_each);
  }
}

TEST_F(Gpu, AddressesThatComeBackWorkAcrossCommunicators) {
  const Id other_id = create_id();
  run_processes(2, [&](Communicator& world) {
    Communicator other(other_id, world.rank(), 2);
    GpuBuffers buffers;
    for (size_t round = 0; round < 12; ++round) {
      expect_conforms(round % 2 == 0 ? world : other, {.count = size_t{300} << (round % 3 * 6), .seed = round},
                      buffers);
    }
  });
}

TEST_F(Gpu, CountsAbove2To31AreWhole) {
  run_processes(2, [](Communicator& world) {
    GpuBuffers buffers;
    expect_conforms(world, {.count = (size_t{1} << 31) + 1001, .type = UNISONO_UINT8}, buffers);
  });
}

TEST_F(Gpu, HostAgainstDeviceBuffersIsAMismatch) {
  run_processes(2, [](Communicator& world) {
    std::vector<float> host(4, 1);
    GpuBuffers buffers;
    const auto device = buffers.upload(host);
    EXPECT_THAT(
        error_of([&] { world.all_reduce(std::span(world.rank() == 0 ? device.get() : host.data(), 4), Op::sum); }),
        IsError(UNISONO_MISMATCH, HasSubstr("all_reduce(count=4, float32, sum) on the GPU")));
  });
}

TEST_F(Gpu, CountBeyondTheAllocationIsRefused) {
  run_processes(1, [](Communicator& world) {
    GpuBuffers buffers;
    const auto data = buffers.upload(std::vector<float>(1000, 1));
    EXPECT_THAT(error_of([&] { world.all_reduce(std::span(data.get(), kMiB), Op::sum); }),
                IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("its allocation ends after 4000")));
  });
}

TEST_F(Gpu, DeadRankReleasesTheSurvivorsStreams) {
  for (const int victim : {0, 2}) {
    const Id id = create_id();
    const std::vector<int> statuses = in_processes(3, [&](int rank) {
      Communicator world(id, rank, 3, {.timeout = kPatience});
      GpuBuffers buffers;
      const auto data = buffers.upload(std::vector<float>(1000, 1));
      world.all_reduce(std::span(data.get(), 1000), Op::sum);
      if (rank == victim)
        check(cudaLaunchHostFunc(buffers.stream(), [](void*) { std::this_thread::sleep_for(30s); }, nullptr));
      world.all_reduce(std::span(data.get(), 1000), Op::sum, {.stream = buffers.stream()});
      world.barrier();
      if (rank == victim) raise(SIGKILL);
      buffers.synchronize();
      EXPECT_THAT(error_of([&] { world.check(); }),
                  IsError(UNISONO_RANK_LOST, HasSubstr("rank " + std::to_string(victim))));
    });
    for (int rank = 0; rank < 3; ++rank) EXPECT_EQ(statuses[rank], rank == victim ? 128 + SIGKILL : 0);
  }
}

TEST_F(Gpu, SolverAndBenchmarkRun) {
  const Outcome outcome = shell(R"(set -e
    unisono run -n 3 -- unisono-poisson --gpu --grid 64
    unisono bench -n 2 -m cuda -s 1K,1M all_reduce,all_to_all
    unisono bench -n 3 -m cuda -s 1K --threads --compute)");
  EXPECT_EQ(outcome.status, 0) << outcome.output;
  EXPECT_THAT(outcome.output, AllOf(ContainsRegex("GPU memory: .*: right"), HasSubstr("copy rate")));
}

}  // namespace
}  // namespace unisono::testing
