#include <future>
#include <thread>

#include "support/gpu.h"
#include "support/hosts.h"
#include "support/shell.h"

namespace unisono::testing {
namespace {

using GpuRanks = GpuJobTest;
INSTANTIATE_TEST_SUITE_P(Gpu, GpuRanks,
                         ::testing::Values(kSharedProcesses, kSharedThreads, kSharedBoth, kStaged, kStagedThreads,
                                           kStagedTcp, kNcclTwo, kNcclFour, kNcclClusters, kAheadShared, kAheadThreads,
                                           kAheadNcclTwo, kAheadNcclThree, kAheadNcclClusters),
                         kJobName);

TEST_P(GpuRanks, EveryTypeAndOperatorGivesTheReferenceBits) {
  run([](Communicator& world) {
    GpuBuffers buffers;
    for (const unisono_type type : all_types()) {
      for (const unisono_op op : ops_of(type)) {
        expect_conforms(world, {.count = 1531, .type = type, .op = op, .aligned = (type + int(op)) % 2 == 0}, buffers);
      }
    }
  });
}

TEST_P(GpuRanks, RandomCallsConformWithEveryStream) {
  run([](Communicator& world) {
    for (const Ordering ordering :
         {Ordering::own_stream, Ordering::legacy_stream, Ordering::per_thread_stream, Ordering::blocking}) {
      SCOPED_TRACE(int(ordering));
      GpuBuffers buffers(Allocator::plain, ordering);
      expect_random_calls_conform(world, 2 * kKindCount, 4 * kMiB, buffers, int(ordering));
    }
  });
}

TEST_P(GpuRanks, RandomCallsConformWithEveryAllocator) {
  run([](Communicator& world) {
    for (const Allocator allocator : {Allocator::pool, Allocator::managed, Allocator::pinned, Allocator::mapping,
                                      Allocator::pageable, Allocator::expandable}) {
      SCOPED_TRACE(int(allocator));
      GpuBuffers buffers(world.rank() == 1 && allocator == Allocator::pageable ? Allocator::plain : allocator);
      expect_random_calls_conform(world, kKindCount, 4 * kMiB, buffers, 10 + int(allocator));
    }
  });
}

TEST_P(GpuRanks, OnlyStagingCopiesThroughTheHost) {
  run([](Communicator& world) {
    constexpr size_t kCount = 3 * kMiB + 5;
    GpuBuffers buffers;
    expect_conforms(world, {.count = kCount}, buffers);
    const size_t copied = GetParam().path() == UNISONO_STAGED_BYTES ? kCount * sizeof(float) : 0;
    EXPECT_EQ(world.counter(UNISONO_CALLS), 1);
    EXPECT_EQ(world.counter(GetParam().path()), kCount * sizeof(float));
    EXPECT_EQ(world.counter(UNISONO_DEVICE_TO_HOST_BYTES), copied);
    EXPECT_EQ(world.counter(UNISONO_HOST_TO_DEVICE_BYTES), copied);
  });
}

TEST_P(GpuRanks, MessagesGoRoundARing) {
  run([](Communicator& world) {
    const int next = (world.rank() + 1) % world.size();
    const int previous = (world.rank() + world.size() - 1) % world.size();
    for (const Allocator allocator : {Allocator::plain, Allocator::pool}) {
      GpuBuffers buffers(allocator);
      for (const size_t count : {size_t{3}, 2 * kMiB + 1}) {
        const auto out = buffers.upload(std::vector<float>(count, float(world.rank())));
        const auto in = buffers.upload(std::vector<float>(2 * count, -1));
        const Options options{.stream = count == 3 ? nullptr : buffers.stream()};
        group([&] {
          world.send(std::span(out.get(), count), next, 1, options);
          world.receive(std::span(in.get() + count, count), world.rank(), 2, options);
          world.receive(std::span(in.get(), count), previous, 1, options);
          world.send(std::span(out.get(), count), world.rank(), 2, options);
        });
        EXPECT_THAT(buffers.download(in.get(), count), AllAre(previous));
        EXPECT_THAT(buffers.download(in.get() + count, count), AllAre(world.rank()));
      }
    }
    EXPECT_GT(world.counter(GetParam().path()) + (GetParam().gpus > 1 ? world.counter(UNISONO_SHARED_GPU_BYTES) : 0),
              0);
    EXPECT_EQ(world.counter(UNISONO_HOST_TO_DEVICE_BYTES) != 0, GetParam().path() == UNISONO_STAGED_BYTES);
  });
}

// Equal base pointers alone are not in place: the blocks that come in lie behind those that go out.
TEST_P(GpuRanks, AllToAllvMovesDisjointBlocksOfOneBuffer) {
  run([](Communicator& world) {
    GpuBuffers buffers;
    const int rank = world.rank();
    for (const auto& [unit, slope] : {std::pair<size_t, int>{1, 1}, {1, 0}, {20011, 1}, {20011, 0}}) {
      std::vector<size_t> in_counts;
      std::vector<size_t> out_counts;
      std::vector<size_t> out_offsets;
      std::vector<float> expected;
      for (int peer = 0; peer < world.size(); ++peer) {
        in_counts.push_back(unit * (1 + slope * (rank + 2 * peer)));
        expected.insert(expected.end(), in_counts.back(), float(10 * rank + peer));
      }
      std::vector<float> before = expected;
      for (int peer = 0; peer < world.size(); ++peer) {
        out_counts.push_back(unit * (1 + slope * (peer + 2 * rank)));
        out_offsets.push_back(expected.size());
        expected.insert(expected.end(), out_counts.back(), float(10 * peer + rank));
      }
      before.resize(expected.size(), -1);
      const auto data = buffers.upload(before);
      const std::span all(data.get(), before.size());
      world.all_to_allv(all, {in_counts}, all, {out_counts, out_offsets}, {.stream = buffers.stream()});
      EXPECT_TRUE(buffers.download(data.get(), all.size()) == expected) << "unit " << unit << ", slope " << slope;
      world.check();
    }
  });
}

TEST_P(GpuRanks, OwnOperatorsAndSplitsWork) {
  run([](Communicator& world) {
    GpuBuffers buffers;
    const auto data = buffers.upload(std::vector<float>(kMiB, float(world.rank() + 1)));
    const std::span all(data.get(), kMiB);
    world.all_reduce(all, Operator::of<float>([](float /*left*/, float right) { return right; }),
                     {.stream = buffers.stream()});
    EXPECT_THAT(buffers.download(data.get(), kMiB), AllAre(world.size()));
    world.all_reduce(all, Operator::scaled_sum(world.rank() == 1 ? 0.5F : 0.0F), {.stream = buffers.stream()});
    EXPECT_THAT(buffers.download(data.get(), kMiB), AllAre(world.size() * 0.5));
    reduce_local(all, all, Op::sum, {.stream = buffers.stream()});
    EXPECT_THAT(buffers.download(data.get(), kMiB), AllAre(world.size()));

    Communicator part = world.split(world.rank() % 2, -world.rank());
    expect_conforms(part, {.count = 5000}, buffers);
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
    if (GetParam().path() == UNISONO_STAGED_BYTES && GetParam().threads_each > 1) return;

    std::promise<void> gate;
    std::future<void> opened = gate.get_future();
    if (world.rank() == 1) {
      const auto block = [](void* future) { static_cast<std::future<void>*>(future)->wait_for(20s); };
      check(cudaLaunchHostFunc(buffers.stream(), block, &opened));
    }
    check(cudaMemcpyAsync(data.get(), ones.get(), 1000 * sizeof(float), cudaMemcpyDefault, buffers.stream()));
    for (int i = 0; i < 3; ++i) world.all_reduce(std::span(data.get(), 1000), Op::sum, {.stream = buffers.stream()});
    if (world.rank() == 1 || GetParam().path() != UNISONO_STAGED_BYTES) {
      EXPECT_EQ(cudaStreamQuery(buffers.stream()), cudaErrorNotReady);
    }
    // A barrier would queue behind the host's half of a staged call.
    if (GetParam().path() != UNISONO_STAGED_BYTES) world.barrier();
    gate.set_value();
    EXPECT_THAT(buffers.download(data.get(), 1000), AllAre(world.size() * world.size() * world.size()));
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
    EXPECT_THAT(buffers[0].download(data[0].get(), kMiB), AllAre(std::pow(world.size(), 4)));
    EXPECT_THAT(buffers[1].download(data[1].get(), 10), AllAre(2 * std::pow(world.size(), 4)));
  });
}

using Gpu = GpuTest;

TEST_F(Gpu, RankCountsFromOneTo64Conform) {
  for (const auto& [processes, threads_each] : {std::pair{1, 1}, {8, 1}, {1, 13}, {4, 16}}) {
    GpuJob{"", processes, threads_each}.run([](Communicator& world) {
      GpuBuffers buffers;
      expect_random_calls_conform(world, kKindCount, kMiB, buffers);
    });
  }
}

TEST_F(Gpu, MixedPlacementConforms) {
  const Id id = create_id();
  expect_success(in_processes(3, [&](int rank) {
    Communicator world(id, rank, 3, {.timeout = kPatience, .mixed_placement = true});
    GpuBuffers device;
    Buffers host;
    for (int on_device = 0; on_device <= 3; ++on_device) {
      expect_random_calls_conform(world, 2 * kKindCount, 8 * kMiB, rank < on_device ? device : host, on_device);
      // The way of a reduce depends on the root before.
      for (const auto& [count, root] : {std::pair<size_t, int>{2000, 0}, {2000, 1}, {50'000, 2}, {2000, 2}, {2000, 2}})
        expect_conforms(world, {.kind = Kind::reduce, .count = count, .root = root}, rank < on_device ? device : host);
    }
  }));
}

// Rank 0 scatters from host memory, to rank 1's host memory and rank 2's GPU. Returns this rank's block.
std::vector<float> scatter_to_both(Communicator& world, size_t sent, size_t expected_on_gpu, float first) {
  std::vector<float> in(3 * sent);
  std::iota(in.begin(), in.end(), first);
  const std::vector<size_t> counts(3, sent);
  std::vector<float> out(world.rank() == 2 ? expected_on_gpu : sent);
  if (world.rank() != 2) {
    world.scatterv(in, {counts}, out, 0);
    return out;
  }
  GpuBuffers buffers;
  const auto on_gpu = buffers.upload(out);
  world.scatterv(in, {counts}, std::span(on_gpu.get(), out.size()), 0);
  return buffers.download(on_gpu.get(), out.size());
}

TEST_F(Gpu, MixedScattervReachesAGpuAfterItsRootHasReturned) {
  const ScopedVariable through_pipes("UNISONO_KERNEL_COPY", "off");  // A root waits for those that read its buffer.
  constexpr size_t kMostUnasked = 64 * kKiB / 3 / sizeof(float);
  const Milestone has_returned;
  const auto body = [&](Communicator& world) {
    int returns = 0;
    for (const size_t count : {size_t{1}, size_t{500}, kMostUnasked, kMostUnasked + 1}) {
      for (const float first : {1.0F, 2.0F}) {
        const bool root_goes_first = first == 2 && count <= kMostUnasked;
        if (root_goes_first && world.rank() != 0) has_returned.await(++returns);
        std::vector<float> expected(count);
        std::iota(expected.begin(), expected.end(), first + float(world.rank() * count));
        EXPECT_EQ(scatter_to_both(world, count, count, first), expected);
        if (root_goes_first && world.rank() == 0) has_returned.reach();
      }
    }
  };
  run_processes(3, body, 1, {.mixed_placement = true});
}

TEST_F(Gpu, MixedScattervNamesAWrongCountOnAGpu) {
  for (const size_t expected : {size_t{0}, size_t{7}, size_t{9}, kMiB}) {
    const Id id = create_id();
    expect_success(in_processes(3, [&](int rank) {
      Communicator world(id, rank, 3, {.timeout = kPatience, .mixed_placement = true});
      const auto scatter = [&] {
        scatter_to_both(world, 8, expected, 0);
        world.barrier();
      };
      EXPECT_THAT(error_of(scatter), IsError(UNISONO_MISMATCH, HasSubstr("expects " + std::to_string(expected))));
    }));
  }
}

TEST_F(Gpu, MulticastIsExact) {
  const ScopedVariable use("UNISONO_MULTICAST", "force");
  Hosts::run(3, false, [](const Hosts& hosts) {
    hosts.run_ranks({0, 1, 2, 1}, [](Communicator& world) {
      GpuBuffers buffers;
      for (const Kind kind : {Kind::broadcast, Kind::all_gather, Kind::all_gatherv}) {
        expect_conforms(world, {.kind = kind, .count = 3 * kMiB + 1, .root = 3, .seed = uint64_t(kind)}, buffers);
      }
      EXPECT_GT(world.counter(UNISONO_MULTICAST_BYTES), 60 * kMiB);
    });
  });
}

TEST_F(Gpu, InputAndOutputMayLieApart) {
  run_processes(2, [](Communicator& world) {
    GpuBuffers buffers;
    std::vector<float> host(kMiB, 1);
    const auto device = buffers.upload(std::vector<float>(kMiB, 7));
    const std::span on_device(device.get(), kMiB);
    world.all_reduce(host, on_device, Op::sum);
    EXPECT_EQ(world.counter(UNISONO_DEVICE_TO_HOST_BYTES), 0);
    world.all_reduce(on_device, host, Op::sum);
    EXPECT_THAT(host, AllAre(4));
    world.rank() == 0 ? world.send(on_device, 1) : world.receive(host, 0);
    world.rank() == 1 ? world.send(host, 0) : world.receive(host, 1);
    EXPECT_THAT(host, AllAre(2));
  });
}

TEST_F(Gpu, WithoutNcclStagingTakesOver) {
  const ScopedVariable missing("UNISONO_NCCL_LIBRARY", "/nonexistent/libnccl.so.2");
  kNcclTwo.run([](Communicator& world) {
    GpuBuffers buffers;
    ::testing::internal::CaptureStderr();
    expect_conforms(world, {.count = 1000}, buffers);
    const std::string log = ::testing::internal::GetCapturedStderr();
    EXPECT_EQ(log.find("cannot use NCCL") != std::string::npos, world.rank() == 0) << log;
    EXPECT_EQ(world.counter(UNISONO_STAGED_BYTES), 4000);
  });
}

// Two ranks have only one order, so NCCL must match the reference where its arithmetic does.
TEST_F(Gpu, EveryEntryOfNcclsTableOfTypesIsRight) {
  const ScopedVariable any_order("UNISONO_REPRODUCIBLE", "0");
  kNcclTwo.run([](Communicator& world) {
    GpuBuffers buffers;
    for (const unisono_type type : all_types()) {
      for (const unisono_op op : ops_of(type)) {
        // NCCL divides before it adds, which rounds otherwise.
        if (op != UNISONO_AVERAGE) expect_conforms(world, {.count = 1531, .type = type, .op = op}, buffers);
      }
    }
    const auto data = buffers.upload(std::vector<float>(100, world.rank() == 0 ? 1 : 4));
    world.all_reduce(std::span(data.get(), 100), Op::average);
    EXPECT_THAT(buffers.download(data.get(), 100), AllAre(2.5));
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

TEST_F(Gpu, DoctorTriesThePathsThatOneGpuHas) {
  const Outcome outcome = shell("CUDA_VISIBLE_DEVICES=0 unisono doctor");
  EXPECT_EQ(outcome.status, 0) << outcome.output;
  EXPECT_THAT(outcome.output, AllOf(ContainsRegex("shared GPU +works"), ContainsRegex("NCCL +not tried"),
                                    ContainsRegex("staged +works")));
}

TEST_F(Gpu, SolverAndBenchmarkRun) {
  const Outcome outcome = shell(R"(set -e
    unisono run -n 3 -- unisono-poisson --gpu --grid 64
    unisono bench -n 2 -m cuda -s 1K,1M all_reduce,all_to_all
    unisono bench -n 2 -m cuda -s 1K,1M -i 2 all
    unisono bench -n 2 -m cuda -s 64K -i 2 --calls nonblocking all
    unisono bench -n 3 -m cuda -s 1K --threads --compute)");
  EXPECT_EQ(outcome.status, 0) << outcome.output;
  EXPECT_THAT(outcome.output, AllOf(ContainsRegex("GPU memory: .*: right"), HasSubstr("copy rate")));
}

}  // namespace
}  // namespace unisono::testing
