// What becomes of streams when a call fails.

#include <csignal>
#include <thread>

#include "support/gpu.h"

namespace unisono::testing {
namespace {

using ::testing::internal::CaptureStderr;
using ::testing::internal::GetCapturedStderr;
using Gpu = GpuTest;
using GpuFailures = GpuJobTest;
INSTANTIATE_TEST_SUITE_P(Gpu, GpuFailures, ::testing::Values(kSharedProcesses, kNcclTwo, kAheadShared, kAheadNcclThree),
                         kJobName);

constexpr size_t kOnes = 1000;

// A rank whose GPU is joined, with kOnes ones.
struct Joined {
  explicit Joined(Communicator& world) { world.all_reduce(data, Op::max); }

  GpuBuffers buffers;
  std::shared_ptr<float> memory = buffers.upload(std::vector<float>(kOnes, 1));
  std::span<float> data{memory.get(), kOnes};
  Options on_stream{.stream = buffers.stream()};
};

void expect_only_death_of(int victim, const std::vector<int>& statuses) {
  for (int rank = 0; rank < std::ssize(statuses); ++rank)
    EXPECT_EQ(statuses[rank], rank == victim ? 128 + SIGKILL : 0) << "rank " << rank;
}

// The victim's stream never gets to the call that all have enqueued.
void die_after_enqueueing(Communicator& world, Joined& own, int victim, const Milestone& have_enqueued) {
  if (world.rank() == victim) hold(own.buffers.stream(), Milestone());
  world.all_reduce(own.data, Op::sum, own.on_stream);
  have_enqueued.reach();
  have_enqueued.await(world.size());
  std::this_thread::sleep_for(50ms);
  if (world.rank() == victim) raise(SIGKILL);
}

TEST_F(Gpu, DeadRankReleasesTheSurvivorsStreamsAndThatIsLogged) {
  for (const auto& [job, victim] : {std::pair{kSharedProcesses, 0},
                                    {kSharedProcesses, 2},
                                    {kStaged, 1},
                                    {kNcclTwo, 1},
                                    {kAheadShared, 0},
                                    {kAheadShared, 2},
                                    {kAheadNcclTwo, 1}}) {
    SCOPED_TRACE(job.name);
    const Milestone have_enqueued;
    expect_only_death_of(victim, job.run_to_failure({}, [&, victim = victim](Communicator& world) {
      Joined own(world);
      if (world.rank() != victim) CaptureStderr();
      die_after_enqueueing(world, own, victim, have_enqueued);
      own.buffers.synchronize();
      const std::string name = "rank " + std::to_string(victim);
      EXPECT_THAT(error_of([&] { world.check(); }), IsError(UNISONO_RANK_LOST, HasSubstr(name)));
      world.abort();
      std::this_thread::sleep_for(100ms);
      EXPECT_THAT(GetCapturedStderr(), AllOf(HasSubstr("gets no result"), HasSubstr(name)));
    }));
  }
}

TEST_P(GpuFailures, CancelledCallDoesNotCountAsFinished) {
  const Milestone have_enqueued;
  const int victim = GetParam().processes - 1;
  if (victim == 1) GTEST_SKIP() << "one of two ranks is no majority";
  expect_only_death_of(victim, GetParam().run_to_failure({}, [&](Communicator& world) {
    Joined own(world);
    world.all_reduce(own.data, Op::sum, own.on_stream);
    own.buffers.synchronize();
    die_after_enqueueing(world, own, victim, have_enqueued);
    own.buffers.synchronize();
    EXPECT_EQ(world.shrink().finished_by_all, 2);
  }));
}

TEST_P(GpuFailures, StuckStreamIsNamedAtTheTimeout) {
  const Milestone is_named;
  expect_success(GetParam().run_to_failure({}, [&](Communicator& world) {
    Joined own(world);
    world.barrier();
    if (world.rank() == 1) hold(own.buffers.stream(), is_named);
    world.all_reduce(own.data, Op::sum, {.stream = own.buffers.stream(), .timeout = 1s});
    own.buffers.synchronize();
    is_named.reach();
    EXPECT_THAT(
        error_of([&] { world.check(); }),
        IsError(UNISONO_TIMED_OUT, ContainsRegex("rank 1: has made the call, but its stream has not reached it")));
  }));
}

TEST_P(GpuFailures, StuckSendersStreamTimesOutTheReceivers) {
  const Milestone is_named;
  expect_success(GetParam().run_to_failure({}, [&](Communicator& world) {
    Joined own(world);
    const auto pass = [&](const Options& options) {
      if (world.rank() < 2)
        world.rank() == 1 ? world.send(own.data, 0, 0, options) : world.receive(own.data, 1, 0, options);
    };
    pass({});
    world.barrier();
    if (world.rank() == 1) hold(own.buffers.stream(), is_named);
    pass({.stream = own.buffers.stream(), .timeout = 1s});
    if (world.rank() == 0) own.buffers.synchronize(), is_named.reach();
    is_named.await();
    EXPECT_THAT(error_of([&] { world.check(); }),
                IsError(UNISONO_TIMED_OUT, ContainsRegex("the stream of rank 0 .*rank 1")));
  }));
}

TEST_P(GpuFailures, RankWhoseContextFailsIsNamedAtOnce) {
  const Milestone have_enqueued;
  const Milestone is_named;
  expect_success(GetParam().run_to_failure({}, [&](Communicator& world) {
    Joined own(world);
    if (world.rank() == 1) trap_after(have_enqueued, own.buffers.stream());
    world.all_reduce(own.data, Op::sum, own.on_stream);
    if (world.rank() == 1) return have_enqueued.reach(), is_named.await(world.size() - 1), _exit(0);
    own.buffers.synchronize();
    EXPECT_THAT(error_of([&] { world.check(); }),
                IsError(UNISONO_CUDA_ERROR, ContainsRegex("the CUDA context of rank 1 .* has failed")));
    is_named.reach();
  }));
}

// Each replay ends by copying its result out, as a training step would use it.
TEST_P(GpuFailures, ReplaysStopWithTheContextAndUseNoUnreducedResult) {
  for (const char* queues : {"1", "8"}) {
    const ScopedVariable number("CUDA_DEVICE_MAX_CONNECTIONS", queues);
    expect_only_death_of(1, GetParam().run_to_failure({.stops_streams = true}, [&](Communicator& world) {
      Joined own(world);
      const auto sums = own.buffers.upload(std::vector<float>(kOnes, 0));
      const auto used = std::reinterpret_pointer_cast<float>(GpuBuffers(Allocator::pinned).allocate(sizeof(float)));
      const auto graph = capture(own.buffers.stream(), [&] {
        check(cudaMemcpyAsync(sums.get(), own.data.data(), own.data.size_bytes(), cudaMemcpyDefault,
                              own.buffers.stream()));
        world.all_reduce(std::span(sums.get(), kOnes), Op::sum, own.on_stream);
        check(cudaMemcpyAsync(used.get(), sums.get(), sizeof(float), cudaMemcpyDefault, own.buffers.stream()));
      });
      int steps = 0;
      if (world.rank() != 1) CaptureStderr();
      for (; steps < 100 && cudaGraphLaunch(graph.get(), own.buffers.stream()) == cudaSuccess; ++steps) {
        if (cudaStreamSynchronize(own.buffers.stream()) != cudaSuccess) break;
        if (world.rank() == 1 && steps == 4) std::this_thread::sleep_for(200ms), raise(SIGKILL);
      }
      EXPECT_THAT(GetCapturedStderr(), AllOf(ContainsRegex("rank 1 .* died"), HasSubstr("context is ended")));
      EXPECT_EQ(steps, 5);
      EXPECT_EQ(*used, world.size());
      _exit(int{::testing::Test::HasFailure()});
    }));
  }
  set_variable("CUDA_DEVICE_MAX_CONNECTIONS", "8");
}

TEST_P(GpuFailures, HeldStreamGoesOnOnceTheProgramKnows) {
  const Milestone have_enqueued;
  expect_only_death_of(1, GetParam().run_to_failure({.stops_streams = true}, [&](Communicator& world) {
    Joined own(world);
    die_after_enqueueing(world, own, 1, have_enqueued);
    std::this_thread::sleep_for(700ms);
    EXPECT_EQ(cudaStreamQuery(own.buffers.stream()), cudaErrorNotReady);
    while (unisono_comm_check(world.get()) == UNISONO_OK) std::this_thread::sleep_for(1ms);
    own.buffers.synchronize();
    std::this_thread::sleep_for(2s);
    EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  }));
}

TEST_F(Gpu, MismatchThatWentAheadTouchesNothing) {
  using Call = std::function<void(Communicator & world, Joined & own)>;
  const std::array<Call, 3> calls{[](Communicator& world, Joined& own) {
                                    world.all_reduce(own.data.first(10 + world.rank()), Op::sum, own.on_stream);
                                  },
                                  [](Communicator& world, Joined& own) {
                                    const std::vector<size_t> sent{1, 1, world.rank() == 1 ? size_t{2} : 1};
                                    const std::vector<size_t> expected{1, 1, 1};
                                    world.all_to_allv(own.data.first(10), {sent}, own.data.last(10), {expected},
                                                      own.on_stream);
                                  },
                                  [](Communicator& world, Joined& own) {
                                    if (world.rank() == 0) world.send(own.data.first(9), 1, 0, own.on_stream);
                                    if (world.rank() == 1) world.receive(own.data.first(10), 0, 0, own.on_stream);
                                  }};
  for (const Call& call : calls) {
    expect_success(kAheadShared.run_to_failure({}, [&](Communicator& world) {
      Joined own(world);
      if (world.rank() < 2)
        world.rank() == 0 ? world.send(own.data.first(10), 1) : world.receive(own.data.first(10), 0);
      const std::vector<float> before(kOnes, float(7 + world.rank()));
      check(cudaMemcpy(own.data.data(), before.data(), own.data.size_bytes(), cudaMemcpyDefault));
      check(cudaDeviceSynchronize());
      world.barrier();
      const auto until_it_is_known = [&] {
        call(world, own);
        for (const auto end = std::chrono::steady_clock::now() + kPatience; std::chrono::steady_clock::now() < end;)
          world.barrier();
      };
      EXPECT_EQ(error_of(until_it_is_known).status(), UNISONO_MISMATCH);
      EXPECT_EQ(own.buffers.download(own.data.data(), kOnes), before);
    }));
  }
}

// The leader's kernel takes over a second, since it works across the bus.
TEST_F(Gpu, FailedCallReturnsOnlyOnceItsKernelIsOver) {
  const size_t count = is_on_model() ? 24 * kMiB : 1024 * kMiB;
  GpuJob{"", 1, 2}.run([&](Communicator& parent) {
    Communicator world = parent.duplicate();
    GpuBuffers buffers(Allocator::pinned);
    const auto memory = buffers.allocate(count + 1);
    // Bytes at odd addresses are slow.
    const std::span data(reinterpret_cast<uint8_t*>(memory.get()) + 1, count);
    std::ranges::fill(data, 1);
    world.all_reduce(data.first(1), Op::max, {.memory = Memory::cuda});
    const std::jthread aborter([&] {
      for (int tries = 0; tries < 100'000 && std::atomic_ref(data.front()) == 1; ++tries)
        std::this_thread::sleep_for(100us);
      world.abort();
    });
    EXPECT_EQ(error_of([&] { world.all_reduce(data, Op::sum, {.memory = Memory::cuda}); }).status(), UNISONO_ABORTED);
    EXPECT_EQ(data.back(), 2);
  });
}

TEST_F(Gpu, RefusalsOfCudaAndNcclLeadToStagingWithAWarning) {
  if (!is_on_model()) GTEST_SKIP() << "only the model can be made to refuse";
  for (const auto& [job, variable] : {std::pair{kSharedProcesses, "GPU_MODEL_REFUSES_IPC"},
                                      {kAheadShared, "GPU_MODEL_REFUSES_IPC"},
                                      {kNcclTwo, "GPU_MODEL_REFUSES_NCCL"},
                                      {kAheadNcclTwo, "GPU_MODEL_REFUSES_NCCL"}}) {
    job.run([variable = variable](Communicator& world) {
      set_variable(variable, "1");
      GpuBuffers buffers;
      const auto data = buffers.upload({float(world.rank())});
      CaptureStderr();
      expect_random_calls_conform(world, 4, kMiB, buffers);
      if (world.rank() < 2)
        world.rank() == 1 ? world.send(std::span(data.get(), 1), 0) : world.receive(std::span(data.get(), 1), 1);
      const std::string log = GetCapturedStderr();
      if (world.rank() != 0) return;
      EXPECT_THAT(log, AllOf(ContainsRegex("GPU calls .* are staged"), ContainsRegex("GPU messages .* are staged")));
      EXPECT_THAT(buffers.download(data.get(), 1), AllAre(1));
    });
  }
}

// As it does under MIG.
TEST_F(Gpu, RealNcclThatRefusesToStartLeadsToStaging) {
  if (is_on_model()) GTEST_SKIP() << "the model has no such setting";
  for (const GpuJob& job : {kNcclTwo, kAheadNcclTwo}) {
    job.run([](Communicator& world) {
      set_variable("NCCL_NET", "none");
      GpuBuffers buffers;
      expect_conforms(world, {.count = 1000}, buffers);
      EXPECT_EQ(world.counter(UNISONO_STAGED_BYTES), 4000);
    });
  }
}

}  // namespace
}  // namespace unisono::testing
