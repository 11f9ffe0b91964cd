// Communicators with enqueue_ahead, in what NCCL's interface cannot say.

#include <dlfcn.h>

#include "support/gpu.h"

namespace unisono::testing {
namespace {

using Gpu = GpuTest;
using GpuAhead = GpuJobTest;
INSTANTIATE_TEST_SUITE_P(Gpu, GpuAhead, ::testing::Values(kAheadShared, kAheadNcclThree), kJobName);

constexpr size_t kLong = 2 * kMiB;

int count_in_model(const char* what) { return reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, what))(); }

// As PyTorch makes them: each on a stream of its own, and all receives first.
void exchange_singly(Communicator& world, size_t count, Allocator allocator = Allocator::plain) {
  std::vector<GpuBuffers> streams(2 * world.size());
  GpuBuffers buffers(allocator);
  const auto out = buffers.upload(std::vector<float>(count, float(world.rank())));
  const auto in = buffers.upload(std::vector<float>(count * world.size(), -1));
  std::vector<Request> requests(streams.size());
  for (int place = 0; place < std::ssize(streams); ++place) {
    const int peer = place % world.size();
    const Options options{.stream = streams[place].stream(), .request = &requests[place]};
    place < world.size() ? world.receive(std::span(in.get() + peer * count, count), peer, 0, options)
                         : world.send(std::span(out.get(), count), peer, 0, options);
  }
  for (Request& request : requests) request.wait();
  check(cudaDeviceSynchronize());
  for (int peer = 0; peer < world.size(); ++peer)
    EXPECT_THAT(buffers.download(in.get() + peer * count, count), AllAre(peer));
}

TEST_P(GpuAhead, EveryCollectiveReturnsBeforeItsPeersHaveMadeIt) {
  struct Early final : Buffers {
    std::shared_ptr<std::byte> allocate(size_t bytes) override { return gpu.allocate(bytes); }
    void copy(std::byte* to, const std::byte* from, size_t bytes) override {
      if (is_in_call) has_returned->reach();
      gpu.copy(to, from, bytes);
      is_in_call = false;
    }
    void synchronize() override { gpu.synchronize(); }
    unisono_options options() override {
      has_returned->await(turn);
      is_in_call = true;
      return gpu.options();
    }

    GpuBuffers gpu;
    const Milestone* has_returned = nullptr;
    int turn = 0;
    bool is_in_call = false;
  };
  const Milestone has_returned;
  run([&](Communicator& world) {
    Early buffers;
    buffers.has_returned = &has_returned;
    // NCCL holds the first call that needs a connection.
    for (const Kind kind : all_kinds()) expect_conforms(world, {.kind = kind, .count = 3000, .root = 1}, buffers.gpu);
    for (int call = 0; call < 2 * kKindCount; ++call) {
      buffers.turn = call * world.size() + (call < kKindCount ? world.rank() : world.size() - 1 - world.rank());
      expect_conforms(world, {.kind = Kind(call % kKindCount), .count = 3000, .root = 1, .seed = uint64_t(call)},
                      buffers);
    }
  });
}

TEST_P(GpuAhead, ThreadMayRunThousandsOfCallsAhead) {
  const int calls = GetParam().gpus == 1 || is_on_model() ? 3000 : 20;
  run([&](Communicator& world) {
    GpuBuffers buffers;
    const auto data = buffers.upload(std::vector<float>(calls, float(world.rank())));
    for (int call = 0; call < calls; ++call)
      world.all_reduce(std::span(data.get() + call, 1), Op::sum, {.stream = buffers.stream()});
    EXPECT_THAT(buffers.download(data.get(), calls), AllAre(3));
  });
}

TEST_P(GpuAhead, SingleMessagesPassEachOtherWithAnyNumberOfQueues) {
  for (const char* queues : {"1", "8"}) {
    const ScopedVariable number("CUDA_DEVICE_MAX_CONNECTIONS", queues);
    run([](Communicator& world) {
      for (const size_t count : {size_t{5}, kLong, size_t{100'000}, size_t{7}}) exchange_singly(world, count);
    });
  }
  set_variable("CUDA_DEVICE_MAX_CONNECTIONS", "8");
}

TEST_F(Gpu, SingleMessagesOfEightRanksOutnumberTheQueues) {
  GpuJob{.name = "", .processes = 8, .ahead = true}.run([](Communicator& world) {
    for (const size_t count : {size_t{5}, kMiB + 1, size_t{7}}) exchange_singly(world, count);
  });
}

// With all queues busy, the send that a receive waits for could get the queue that this receive blocks.
TEST_F(Gpu, SingleSendsBehindSlowWorkLeaveAQueueForTheLast) {
  constexpr int kRanks = 8;
  const char* const queues = secure_getenv("CUDA_DEVICE_MAX_CONNECTIONS");
  const bool has_one_queue = queues != nullptr && std::stoi(queues) == 1;
  GpuJob{.name = "", .processes = kRanks, .ahead = true}.run([&](Communicator& world) {
    exchange_singly(world, 1);
    for (int round = 0; round < 10; ++round) {
      std::array<GpuBuffers, size_t{2} * kRanks> streams;
      GpuBuffers slow;
      const auto data = slow.upload(std::vector<float>(kRanks + 1, float(world.rank())));
      const Milestone all_are_made;
      hold(slow.stream(), all_are_made);
      CUevent is_computed = nullptr;
      check(UNISONO_DRIVER(cuEventCreate)(&is_computed, CU_EVENT_DISABLE_TIMING));
      check(UNISONO_DRIVER(cuEventRecord)(is_computed, slow.stream()));
      std::array<Request, streams.size()> requests;
      const auto single = [&](int place) {
        return Options{.stream = streams[place].stream(), .request = &requests[place]};
      };
      for (int peer = 0; peer < kRanks; ++peer) world.receive(std::span(data.get() + peer, 1), peer, 0, single(peer));
      for (int peer = kRanks - 1; peer >= 0; --peer) {
        check(UNISONO_DRIVER(cuStreamWaitEvent)(streams[kRanks + peer].stream(), is_computed, 0));
        world.send(std::span(data.get() + kRanks, 1), peer, 0, single(kRanks + peer));
      }
      const auto is_enqueued = [](Request& request) { return request.test(); };
      EXPECT_EQ(std::ranges::count_if(std::span(requests).first(kRanks), is_enqueued), has_one_queue ? 0 : 4);
      EXPECT_EQ(std::ranges::count_if(requests, is_enqueued), has_one_queue ? kRanks : 7);
      world.barrier();  // Until all have counted, no send may let a receive finish.
      all_are_made.reach();
      for (Request& request : requests) request.wait();
      check(cudaDeviceSynchronize());
      check(UNISONO_DRIVER(cuEventDestroy)(is_computed));
      ASSERT_THAT(slow.download(data.get(), kRanks), ::testing::ElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
    }
  });
}

// While cudaFree waits for the stream, no thread of the process can launch. So the gates must open without that.
TEST_P(GpuAhead, ProgramMayFreeMemoryWhileItsCallsWaitForAPeer) {
  run([](Communicator& world) {
    const int next = (world.rank() + 1) % world.size();
    const int previous = (world.rank() + world.size() - 1) % world.size();
    for (int round = 0; round < 5; ++round) {
      const size_t count = round % 2 == 0 ? 2 * kMiB : 5;
      GpuBuffers buffers(round < 3 ? Allocator::plain : Allocator::pool);
      const auto data = buffers.upload(std::vector<float>(2 * count, 1));
      auto other = GpuBuffers().allocate(1);
      const Options options{.stream = buffers.stream()};
      world.barrier();
      if (world.rank() == round % world.size()) std::this_thread::sleep_for(50ms);
      world.all_reduce(std::span(data.get(), count), Op::sum, options);
      group([&] {
        world.send(std::span(data.get(), count), next, 0, options);
        world.receive(std::span(data.get() + count, count), previous, 0, options);
      });
      other.reset();
      EXPECT_THAT(buffers.download(data.get(), 2 * count), AllAre(world.size()));
    }
  });
}

TEST_P(GpuAhead, MessagesTakeEveryKindOfMemory) {
  run([](Communicator& world) {
    for (const Allocator allocator : {Allocator::pool, Allocator::managed, Allocator::pinned, Allocator::expandable}) {
      for (const size_t count : {size_t{5}, kMiB + 1}) exchange_singly(world, count, allocator);
    }
  });
}

TEST_P(GpuAhead, SingleReceiveLetsACollectivePass) {
  run([](Communicator& world) {
    std::array<GpuBuffers, 2> buffers;
    const auto data = buffers[0].upload(std::vector<float>(20, float(world.rank())));
    for (int round = 0; round < 3; ++round) {
      Request request;
      const Options single{.stream = buffers[1].stream(), .request = &request};
      if (world.rank() == 0) world.receive(std::span(data.get(), 10), 1, 0, single);
      world.all_reduce(std::span(data.get() + 10, 10), Op::max, {.stream = buffers[0].stream()});
      EXPECT_THAT(buffers[0].download(data.get() + 10, 10), AllAre(2));
      if (world.rank() == 1) world.send(std::span(data.get(), 10), 0, 0, single);
      request.wait();
      EXPECT_THAT(buffers[1].download(data.get(), 10), AllAre(std::max(1, world.rank())));
    }
  });
}

TEST_P(GpuAhead, OtherTagsAreMatchedInAnyOrderAndMayMixMemory) {
  run([](Communicator& world) {
    GpuBuffers buffers;
    const auto data = buffers.upload({float(world.rank()), float(10 + world.rank()), float(20 + world.rank())});
    const Options on_stream{.stream = buffers.stream()};
    if (world.rank() == 2) return world.barrier(on_stream);
    std::array on_host{0.0F};
    group([&] {
      for (const int tag : world.rank() == 0 ? std::array{0, 1, 2} : std::array{2, 1, 0}) {
        const std::span one(data.get() + tag, 1);
        world.rank() == 0 ? world.send(one, 1, tag, on_stream) : world.receive(one, 0, tag, on_stream);
      }
      world.barrier(on_stream);
    });
    world.rank() == 0 ? world.send(std::span(data.get() + 2, 1), 1, 5, on_stream) : world.receive(on_host, 0, 5);
    EXPECT_THAT(buffers.download(data.get(), 3), ::testing::ElementsAre(0, 10, 20));
    EXPECT_EQ(on_host[0], 20 * world.rank());
  });
}

TEST_P(GpuAhead, TagZeroMixesMemoryOnlyUntilItHasGoneAhead) {
  const auto body = [](Communicator& world) {
    GpuBuffers buffers;
    const auto data = buffers.upload({float(world.rank() + 1)});
    const std::span on_gpu(data.get(), 1);
    std::array on_host{0.0F};
    const auto pass = [&](std::span<float> to) {
      if (world.rank() == 0) world.send(on_gpu, 1, 0, {.stream = buffers.stream()});
      if (world.rank() == 1) world.receive(to, 0);
      buffers.synchronize();
      world.barrier();
    };
    pass(on_host);
    EXPECT_EQ(on_host[0], world.rank() == 1 ? 1 : 0);
    world.barrier({.stream = buffers.stream()});
    pass(on_gpu);
    // NCCL itself would wait for the receive.
    if (GetParam().gpus == 1) {
      EXPECT_THAT(error_of([&] { pass(on_host); }),
                  IsError(UNISONO_MISMATCH, HasSubstr("Give such messages another tag")));
    }
  };
  expect_success(GetParam().run_to_failure({}, body));
}

TEST_F(Gpu, FirstGroupBetweenGpusJoinsAllRanksOrDoesWithoutThem) {
  for (const int ranks_that_come : {3, 2}) {
    kAheadNcclThree.run([&](Communicator& world) {
      if (world.rank() >= ranks_that_come) return;
      GpuBuffers buffers;
      const auto data = buffers.upload(std::vector<float>(2, float(world.rank())));
      const int previous = (world.rank() + ranks_that_come - 1) % ranks_that_come;
      for (int round = 0; round < 2; ++round) {
        group([&] {
          world.send(std::span(data.get(), 1), (world.rank() + 1) % ranks_that_come, 0, {.stream = buffers.stream()});
          world.receive(std::span(data.get() + 1, 1), previous, 0, {.stream = buffers.stream()});
        });
      }
      EXPECT_THAT(buffers.download(data.get() + 1, 1), AllAre(previous));
      if (is_on_model()) {
        EXPECT_EQ(count_in_model("gpu_model_nccl_communicators"), ranks_that_come == 3 ? 1 : 2);
      }
    });
  }
}

TEST_F(Gpu, FloatSumsTakeTheNumberOfNcclCallsThatTheManualGives) {
  if (!is_on_model()) GTEST_SKIP() << "only the model counts them";
  for (const auto& [ranks, bytes, calls] :
       {std::tuple{2, 40 * kMiB, 1}, {4, kMiB / 4, 1}, {4, kMiB / 4 + 4, 2}, {4, 21 * kMiB, 2}, {4, 22 * kMiB, 3}}) {
    GpuJob{.name = "", .processes = ranks, .gpus = ranks, .ahead = true}.run(
        [bytes = bytes, calls = calls](Communicator& world) {
          GpuBuffers buffers;
          const auto data = buffers.upload(std::vector<float>(bytes / sizeof(float), 1));
          const std::span values(data.get(), bytes / sizeof(float));
          world.all_reduce(values, Op::sum);
          EXPECT_EQ(count_in_model("gpu_model_nccl_launches"), calls) << bytes << " bytes";
          EXPECT_THAT(buffers.download(&values.back() - 8, 9), AllAre(world.size()));
        });
  }
}

TEST_F(Gpu, GroupsThatWaitForTheirPeersHaveOneOrderToo) {
  for (const GpuJob& job : {kSharedProcesses, kNcclTwo}) {
    job.run([&](Communicator& world) {
      Communicator other = world.duplicate();
      GpuBuffers buffers;
      const Options on_stream{.stream = buffers.stream()};
      const auto data = buffers.upload(std::vector<float>(4, float(world.rank())));
      for (int round = 0; round < (job.gpus == 1 || is_on_model() ? 200 : 20); ++round) {
        group([&] {
          world.send(std::span(data.get() + 2, 1), (world.rank() + 1) % world.size(), 0, on_stream);
          for (const int which : {(world.rank() + round) % 2, (world.rank() + round + 1) % 2})
            (which == 0 ? world : other).all_reduce(std::span(data.get() + which, 1), Op::max, on_stream);
          world.receive(std::span(data.get() + 3, 1), (world.rank() + world.size() - 1) % world.size(), 0, on_stream);
        });
      }
      EXPECT_THAT(buffers.download(data.get(), 2), AllAre(world.size() - 1));
    });
  }
}

TEST_F(Gpu, GroupMeetsCallsThatAreMadeOneByOneInAnyOrder) {
  run_processes(2, [](Communicator& world) {
    Communicator other = world.duplicate();
    GpuBuffers buffers;
    const auto data = buffers.upload(std::vector<float>(2, 1));
    for (const int first : {0, 1}) {
      const auto calls = [&] {
        for (const int which : {first, 1 - first})
          (which == 0 ? world : other)
              .all_reduce(std::span(data.get() + which, 1), Op::sum, {.stream = buffers.stream()});
      };
      world.rank() == 0 ? group(calls) : calls();
    }
    EXPECT_THAT(buffers.download(data.get(), 2), AllAre(4));
  });
}

TEST_F(Gpu, EnqueueAheadMustBeOnAllRanksAndExcludesMixedPlacement) {
  const Id id = create_id();
  in_threads(2, [&](int rank) {
    EXPECT_THAT(error_of([&] { Communicator(id, rank, 2, {.enqueue_ahead = rank == 0}); }).what(),
                HasSubstr("enqueue_ahead"));
  });
  EXPECT_THAT(error_of([] { Communicator({.mixed_placement = true, .enqueue_ahead = true}); }),
              IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("mixed_placement")));
}

}  // namespace
}  // namespace unisono::testing
