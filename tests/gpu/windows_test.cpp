#include <csignal>
#include <numeric>
#include <thread>

#include "support/gpu.h"

namespace unisono::testing {
namespace {

using Gpu = GpuTest;
using GpuWindows = GpuJobTest;
INSTANTIATE_TEST_SUITE_P(Gpu, GpuWindows,
                         ::testing::Values(kSharedProcesses, kSharedBoth, kStaged, kStagedTcp, kNcclClusters),
                         kJobName);

constexpr GpuJob kPair{"pair", 2};

// A window of zeros on the GPU, and so many ones beside it.
struct GpuWindow {
  static constexpr size_t kCount = 100;

  explicit GpuWindow(Communicator& world)
      : peer(1 - world.rank()), window(world.window(std::span(memory.get(), kCount))) {}

  [[nodiscard]] std::span<const float> ones() const { return {source.get(), kCount}; }

  GpuBuffers buffers;
  Options on_stream{.stream = buffers.stream()};
  std::shared_ptr<float> memory = buffers.upload(std::vector<float>(kCount, 0));
  std::shared_ptr<float> source = buffers.upload(std::vector<float>(kCount, 1));
  int peer;
  Window<float> window;
};

// Each rank puts a block into every window, and reads it back.
void expect_blocks_to_arrive(Communicator& world, GpuBuffers& for_window, GpuBuffers& for_data) {
  constexpr size_t kLongest = kMiB / sizeof(float) + 3;
  const auto memory = for_window.upload(std::vector<float>(kLongest * world.size(), 0));
  Window window = world.window(std::span(memory.get(), kLongest * world.size()));
  const Options options{.stream = for_data.options().stream};
  for (const size_t count : {size_t{0}, size_t{2}, kLongest}) {
    const auto block = [&](int from) {
      std::vector<float> values(count + 1);
      std::iota(values.begin(), values.end(), float(count % 7 + 1000 * from));
      return values;
    };
    const auto data = for_data.upload(block(world.rank()));
    const auto back = for_data.upload(std::vector<float>(count + 1, -1));
    for (int peer = 0; peer < world.size(); ++peer) {
      window.put({data.get(), count}, peer, kLongest * world.rank(), options);
      window.signal(peer, options);
    }
    for (int peer = 0; peer < world.size(); ++peer) {
      window.wait(peer, options);
      EXPECT_TRUE(std::ranges::equal(for_data.download(memory.get() + kLongest * peer, count),
                                     std::span<const float>(block(peer)).first(count)))
          << count << " from " << peer;
    }
    window.get({back.get(), count}, (world.rank() + 1) % world.size(), kLongest * world.rank(), options);
    std::vector<float> expected = block(world.rank());
    expected.back() = -1;
    EXPECT_TRUE(for_data.download(back.get(), count + 1) == expected) << count;
    world.barrier();
  }
  window.close();
}

TEST_P(GpuWindows, BlocksArriveBetweenAnyMemories) {
  run([](Communicator& world) {
    GpuBuffers on_stream;
    GpuBuffers blocking(Allocator::plain, Ordering::blocking);
    GpuBuffers host(Allocator::pageable, Ordering::blocking);
    GpuBuffers host_on_stream(Allocator::pageable);
    GpuBuffers expandable(Allocator::expandable);
    GpuBuffers pool(Allocator::pool);
    expect_blocks_to_arrive(world, on_stream, on_stream);
    expect_blocks_to_arrive(world, expandable, blocking);
    expect_blocks_to_arrive(world, pool, on_stream);
    expect_blocks_to_arrive(world, on_stream, host);
    expect_blocks_to_arrive(world, host, on_stream);
    expect_blocks_to_arrive(world, world.rank() == 0 ? host : on_stream,
                            world.rank() == 1 ? host_on_stream : on_stream);
  });
}

TEST_P(GpuWindows, OnlyThoseOfOneGpuAreMapped) {
  run([](Communicator& world) {
    GpuBuffers buffers;
    const auto memory = buffers.upload(std::vector<float>(3, float(world.rank())));
    const Window window = world.window(std::span(memory.get(), 3));
    const auto gpu_of = [&](int rank) { return rank * GetParam().gpus / world.size(); };
    for (int peer = 0; peer < world.size(); ++peer) {
      const bool shares = GetParam().path() != UNISONO_STAGED_BYTES && gpu_of(peer) == gpu_of(world.rank());
      const std::span mapped = window.map(peer);
      EXPECT_EQ(mapped.size(), shares || peer == world.rank() ? 3 : 0);
      EXPECT_THAT(buffers.download(mapped.data(), mapped.size()), AllAre(peer));
    }
    world.barrier();
  });
}

TEST_F(Gpu, WindowCallsOnStreamsHoldNoThreadAndKeepTheirOrder) {
  const Milestone have_enqueued;
  const Milestone may_go;
  kPair.run([&](Communicator& world) {
    GpuWindow own(world);
    const GpuBuffers other;
    if (world.rank() == 0) {
      hold(own.buffers.stream(), may_go);
      own.window.put(own.ones(), 1, 0, own.on_stream);
      own.window.signal(1, {.stream = other.stream()});
    } else {
      own.window.wait(0, own.on_stream);
    }
    have_enqueued.reach();
    have_enqueued.await(2);
    if (world.rank() == 1) {
      std::this_thread::sleep_for(100ms);
      EXPECT_EQ(cudaStreamQuery(own.buffers.stream()), cudaErrorNotReady);
      may_go.reach();
      EXPECT_THAT(own.buffers.download(own.memory.get(), GpuWindow::kCount), AllAre(1));
    }
    // Signals of streams and of threads are counted together.
    for (int round = 0; round < 300; ++round) {
      own.window.signal(own.peer, round % 3 == 0 ? Options{} : own.on_stream);
      own.window.wait(own.peer, round % 5 == 0 ? Options{} : own.on_stream);
    }
    own.buffers.synchronize();
    world.barrier();
  });
}

TEST_F(Gpu, ClosingAWindowWaitsForAPutThatIsOnAStream) {
  const Milestone has_enqueued;
  const Milestone may_go;
  kPair.run([&](Communicator& world) {
    GpuWindow own(world);
    if (world.rank() == 0) {
      hold(own.buffers.stream(), may_go);
      own.window.put(own.ones(), 1, 0, own.on_stream);
      has_enqueued.reach();
      std::this_thread::sleep_for(200ms);
      may_go.reach();
    }
    has_enqueued.await();
    own.window.close();
    EXPECT_THAT(own.buffers.download(own.memory.get(), GpuWindow::kCount), AllAre(world.rank()));
  });
}

TEST_F(Gpu, WindowRefusesWhatTheGpuCannotDo) {
  kPair.run([](Communicator& world) {
    GpuWindow own(world);
    const auto refused = [](const char* text) { return IsError(UNISONO_INVALID_ARGUMENT, HasSubstr(text)); };
    EXPECT_THAT(error_of([&] { own.window.put(own.ones(), own.peer, 1, own.on_stream); }),
                refused("outside the window"));
    EXPECT_THAT(error_of([&] { own.window.put({own.memory.get(), 2}, world.rank(), 1); }), refused("overlaps"));
    EXPECT_THAT(error_of([&] { std::ignore = world.window(std::span(own.memory.get(), 16 * kMiB)); }),
                refused("its allocation ends"));
    capture(own.buffers.stream(), [&] {
      EXPECT_THAT(error_of([&] { own.window.signal(own.peer, own.on_stream); }),
                  IsError(UNISONO_UNSUPPORTED, HasSubstr("captured")));
    });
    own.window.signal(own.peer);
    own.window.wait(own.peer);
  });
}

TEST_F(Gpu, WindowRefusesAStreamOfAnotherContext) {
  kPair.run([](Communicator& world) {
    GpuWindow own(world);
    CUcontext second = create_context();
    {
      const GpuBuffers other;
      EXPECT_THAT(error_of([&] { own.window.signal(own.peer, {.stream = other.stream()}); }),
                  IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("another CUDA context")));
    }
    check(UNISONO_DRIVER(cuCtxDestroy)(second));
    own.window.signal(own.peer, own.on_stream);
    own.window.wait(own.peer, own.on_stream);
    own.buffers.synchronize();
    world.barrier();
  });
}

TEST_F(Gpu, WindowsWorkWith64RanksOnAHostAndWithMore) {
  for (const int ranks : {64, 65}) {
    GpuJob{"", 1, ranks}.run([&](Communicator& world) {
      GpuWindow own(world);
      const int ahead = (world.rank() + 1) % ranks;
      own.window.put(own.ones(), ahead, 0, own.on_stream);
      own.window.signal(ahead, own.on_stream);
      own.window.wait((world.rank() + ranks - 1) % ranks, own.on_stream);
      EXPECT_THAT(own.buffers.download(own.memory.get(), GpuWindow::kCount), AllAre(1));
      world.barrier();
    });
  }
}

enum class Absence : uint8_t { dies, closes, is_late, aborts };

void stay_away(Communicator& world, GpuWindow& own, Absence how) {
  if (how == Absence::dies) raise(SIGKILL);
  if (how == Absence::closes) own.window.close();
  if (how == Absence::aborts) world.abort("enough");
}

TEST_F(Gpu, StreamThatWaitsInAWindowIsReleasedAndThePeerNamed) {
  for (const auto& [how, text] : {std::pair{Absence::dies, "rank 1 .* died"},
                                  {Absence::closes, "rank 1 .* destroyed its window"},
                                  {Absence::is_late, "window_wait.*rank 1.*not reached its signal"},
                                  {Absence::aborts, "enough"}}) {
    const Milestone has_enqueued;
    const Milestone is_over;
    const std::vector<int> statuses = kPair.run_to_failure({}, [&, how = how, text = text](Communicator& world) {
      GpuWindow own(world);
      if (world.rank() == 1) {
        has_enqueued.await();
        stay_away(world, own, how);
        return is_over.await();
      }
      own.window.wait(1, {.stream = own.buffers.stream(), .timeout = how == Absence::is_late ? 500ms : kPatience});
      has_enqueued.reach();
      own.buffers.synchronize();
      EXPECT_THAT(error_of([&] { world.check(); }).what(), ContainsRegex(text));
      is_over.reach();
    });
    EXPECT_THAT(statuses, ::testing::ElementsAre(0, how == Absence::dies ? 128 + SIGKILL : 0)) << text;
  }
}

TEST_F(Gpu, StreamThatWaitsInAWindowIsHeldUntilTheProgramKnows) {
  const Milestone has_enqueued;
  const std::vector<int> statuses = kPair.run_to_failure({.stops_streams = true}, [&](Communicator& world) {
    GpuWindow own(world);
    if (world.rank() == 1) has_enqueued.await(), raise(SIGKILL);
    own.window.wait(1, own.on_stream);
    has_enqueued.reach();
    std::this_thread::sleep_for(700ms);
    EXPECT_EQ(cudaStreamQuery(own.buffers.stream()), cudaErrorNotReady);
    while (unisono_comm_check(world.get()) == UNISONO_OK) std::this_thread::sleep_for(1ms);
    own.buffers.synchronize();
    std::this_thread::sleep_for(2s);
    EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  });
  EXPECT_THAT(statuses, ::testing::ElementsAre(0, 128 + SIGKILL));
}

}  // namespace
}  // namespace unisono::testing
